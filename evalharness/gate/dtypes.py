"""Runs a model in the dtypes that its baseline recorded."""

from copy import copy

from evalharness.backends.base import RuntimeOptions
from evalharness.backends.transformers.dtypes import DTYPE_ROLES, DtypeRole
from evalharness.backends.transformers.encoder import TransformerEncoderBackend
from evalharness.gate.baseline import Baseline
from evalharness.inference.adapter import Adapter
from evalharness.inference.loading import resolve_model


def apply_baseline_dtypes(adapter: Adapter, baseline: Baseline, model_name: str) -> Adapter:
    """Return `adapter`, a private copy, with the dtypes of `model_name` in `baseline`, unless it has a dtype option."""
    backend = adapter.engine.backend
    entries = [entry for entry in baseline.results if entry.model == model_name and entry.score is not None]
    if backend.runtime.dtype or not entries:
        return adapter
    if isinstance(backend, TransformerEncoderBackend):
        dtypes: dict[DtypeRole, str] = {}
        for entry in entries:
            if entry.dtype is None:  # the baseline predates the field, or its model has no dtype
                dtypes |= dict.fromkeys(DTYPE_ROLES, "float32")
            elif entry.training_dtype:
                dtypes |= {"training": entry.training_dtype, "finetuned_inference": entry.dtype}
            else:
                dtypes["inference"] = entry.dtype
        backend.request_dtypes(dtypes)
    elif (dtype := entries[0].dtype) and dtype != adapter.settings.get("dtype", "float32") and adapter.reload:
        return copy(resolve_model(adapter, RuntimeOptions(dtype=dtype)))
    return adapter
