"""Metrics from the `evaluate` library. A module from the Hub is executed only with `trust_remote_code`."""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from evalharness.common.arrays import Array
from evalharness.common.digests import compute_digest, compute_file_digest
from evalharness.common.errors import InputError, build_unknown_name_error, format_error
from evalharness.common.files import get_cache_directory, require_path
from evalharness.scoring.metric import Direction, Metric, WeightedMetric


def load_evaluate_metric(
    source: str,
    config: str | None,
    key: str,
    arguments: Mapping[str, Any],
    scale: float,
    direction: Direction,
    trust_remote_code: bool,
) -> Metric:
    """Load the metric `source`, which is an absolute path or a repository name on the Hub."""
    files = []
    if (path := Path(source)).is_absolute():  # the module may import the other files in its directory
        files = sorted((path if require_path(path).is_dir() else path.parent).glob("*.py"))
    elif not trust_remote_code:
        raise InputError(f"the metric '{source}' is code from the Hub; to run it, set 'trust_remote_code: true'")
    module = _load_module(source, config, compute_digest(list(map(compute_file_digest, files))))

    def prepare_metric(targets: Array, predictions: Array, units: Array) -> WeightedMetric:
        def compute_metric(weights: Array) -> float:
            row_indices = np.repeat(np.arange(len(weights)), weights.astype(int))
            output = module.compute(
                predictions=predictions[row_indices].tolist(), references=targets[row_indices].tolist(), **arguments
            )
            if key not in output:
                raise build_unknown_name_error(f"output of {source}", key, output)
            value = float(output[key]) / scale
            if direction == "maximize" and 1 + 1e-6 < abs(value) < math.inf:
                raise InputError(f"{source} returned {value * scale:g} for '{key}'; set its 'scale' to the maximum")
            return value if math.isfinite(value) else math.nan

        return compute_metric

    return Metric(prepare_metric, direction, revision=type(module).__module__)  # `__module__` includes a code hash


@cache
def _load_module(source: str, config: str | None, code_digest: str) -> Any:
    import evaluate

    evaluate.logging.disable_progress_bar()
    try:
        return evaluate.load(source, config, keep_in_memory=True, cache_dir=str(get_cache_directory() / "metrics"))
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the metric '{source}': {format_error(error)}") from None
