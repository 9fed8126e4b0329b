"""Selects the dtypes of a transformer. They are part of a result's key, so a rerun finds them without torch."""

import os
import platform
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from evalharness.backends.transformers.checkpoint import Checkpoint
from evalharness.common.digests import compute_digest, get_library_versions
from evalharness.common.errors import InputError, ModelLoadError
from evalharness.common.files import get_cache_directory, write_atomically

type DtypeRole = Literal["inference", "training", "finetuned_inference"]

DTYPE_ROLES: tuple[DtypeRole, ...] = ("inference", "training", "finetuned_inference")
_ACCELERATE_PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}
_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ACCELERATE_USE_CPU", "ACCELERATE_TORCH_DEVICE")


@dataclass(frozen=True)
class DtypeSelector:
    """Resolves each role's dtype once, so that cache keys, results and weights agree."""

    checkpoint: Checkpoint
    requested_dtypes: Mapping[DtypeRole, str]
    resolved_dtypes: dict[DtypeRole, str] = field(default_factory=dict, init=False)

    @classmethod
    def from_option(cls, checkpoint: Checkpoint, dtype: str | None) -> "DtypeSelector":
        # `accelerate launch` passes its configured precision in the environment.
        dtype = dtype or _ACCELERATE_PRECISIONS.get(os.environ.get("ACCELERATE_MIXED_PRECISION", ""))
        return cls(checkpoint, dict.fromkeys(DTYPE_ROLES, dtype) if dtype else {})

    def resolve_dtype(self, role: DtypeRole, device: str | None) -> str:
        if role not in self.resolved_dtypes:
            self.resolved_dtypes[role] = self._select_dtype(role, device)
        return self.resolved_dtypes[role]

    def verify_dtype(self, role: DtypeRole, device: str | None) -> str:
        """Return the dtype of `role`, or raise `ModelLoadError` if it was resolved from a stale detection."""
        dtype = self.resolve_dtype(role, device)
        import torch  # noqa: F401  # bypasses the cached detection

        if dtype != (current_dtype := self._select_dtype(role, device)):
            raise ModelLoadError(
                f"the default dtype of {self.checkpoint.source} on this machine changed from {dtype} to "
                f"{current_dtype}; rerun the command, or pass --dtype"
            )
        return dtype

    def _select_dtype(self, role: DtypeRole, device: str | None) -> str:
        if role in self.requested_dtypes:
            return self.requested_dtypes[role]
        if role == "training":
            return _detect_device_dtype(device)
        # A fine-tuned model is saved in float32. A float32 checkpoint needs no detection, which may import torch.
        if role == "finetuned_inference" or self.checkpoint.read_dtype() == "float32":
            return "float32"
        if (device_dtype := _detect_device_dtype(device)) == "float32":
            return "float32"
        dtype = self.checkpoint.read_dtype() or self.checkpoint.fetch_dtype()
        # A bfloat16 model's activations can overflow float16, so its fallback is float32.
        return dtype if dtype in ("float16", device_dtype) else "float32"


def _detect_device_dtype(device: str | None) -> str:
    """Return the preferred half-precision dtype if `device` resolves to a CUDA GPU, and else float32.

    The dtype is cached for each host. It is detected again whenever torch is already imported.
    """
    if device and not device.startswith(("auto", "cuda")):
        return "float32"
    gpus = sorted(map(str, Path("/proc/driver/nvidia/gpus").glob("*")))
    host = platform.node(), gpus, get_library_versions("torch"), [os.environ.get(name) for name in _DEVICE_VARIABLES]
    path = get_cache_directory() / "devices" / compute_digest(device, host)
    with suppress(OSError, ValueError):
        if "torch" not in sys.modules and (dtype := path.read_text()) in ("float32", "float16", "bfloat16"):
            return dtype
    from evalharness.backends.devices import detect_training_dtype

    try:
        dtype = detect_training_dtype(device)
    except InputError:  # the device is absent, which fails the task when the model loads
        return "float32"
    with write_atomically(path) as file:
        file.write(dtype.encode())
    return dtype
