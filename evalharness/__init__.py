"""Compare text vectors, from TF-IDF to transformers, on standard benchmarks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalharness.backends.base import Backend
    from evalharness.backends.capabilities import TokenVectors
    from evalharness.common.errors import InputError, NotApplicable
    from evalharness.gate.commands import check, update_baseline
    from evalharness.inference.adapter import Adapter
    from evalharness.inference.conformance import check_adapter
    from evalharness.inference.loading import load
    from evalharness.reports.comparison import compare
    from evalharness.reports.formats import leaderboard
    from evalharness.results.record import Result, Results
    from evalharness.results.store import read_results
    from evalharness.runner.execute import run
    from evalharness.tasks.column_inference import OwnData
    from evalharness.training.train_command import train

__all__ = [
    "Adapter",
    "Backend",
    "InputError",
    "NotApplicable",
    "OwnData",
    "Result",
    "Results",
    "TokenVectors",
    "check",
    "check_adapter",
    "compare",
    "leaderboard",
    "load",
    "read_results",
    "run",
    "train",
    "update_baseline",
]
_EXPORTS_BY_MODULE = {
    "backends.base": "Backend",
    "backends.capabilities": "TokenVectors",
    "common.errors": "InputError NotApplicable",
    "gate.commands": "check update_baseline",
    "inference.adapter": "Adapter",
    "inference.conformance": "check_adapter",
    "inference.loading": "load",
    "reports.comparison": "compare",
    "reports.formats": "leaderboard",
    "results.record": "Result Results",
    "results.store": "read_results",
    "runner.execute": "run",
    "tasks.column_inference": "OwnData",
    "training.train_command": "train",
}


def __getattr__(name: str) -> Any:
    # Import `name` lazily, which keeps `evalharness --help` fast.
    for module_name, exported_names in _EXPORTS_BY_MODULE.items():
        if name in exported_names.split():
            return getattr(import_module(f"evalharness.{module_name}"), name)
    raise AttributeError(f"module 'evalharness' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
