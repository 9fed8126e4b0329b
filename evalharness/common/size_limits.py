"""Input size limits. Each `max_size` exceeds realistic input, and is below a size that would stall a run."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
from pydantic import Field

from evalharness.common.errors import InputError


class SizeLimit(NamedTuple):
    max_size: int
    unit: str
    hint: str = ""

    def validate_size(self, size: float, subject: object) -> None:
        if size > self.max_size:
            raise InputError(f"{subject} has more than the limit of {self.max_size:,} {self.unit}{self.hint}")


FILE = SizeLimit(1_000_000_000, "bytes, decompressed", "; it is loaded into memory, so pass a sample of it")
COLUMN = SizeLimit(10_000_000_000, "bytes", FILE.hint)
CELLS = SizeLimit(100_000_000, "cells", "; remove unused rows or columns")
TEXT = SizeLimit(10_000_000, "characters")
CLASSES = SizeLimit(10_000, "classes")
YAML_FILE = SizeLimit(1_000_000, "bytes")
YAML_VALUES = SizeLimit(1_000_000, "values, after alias expansion")

_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

Dimension = Annotated[int, Field(gt=0, le=10_000)]  # the vector dimension of a model that this package trains
Seed = Annotated[int, Field(ge=0, lt=2**32)]  # the range of NumPy's RandomState


def require_memory(required_bytes: float, subject: str, hint: str) -> None:
    if (required_gb := required_bytes / 1e9) > (limit_gb := _get_memory_limit() / 1e9):
        message = f"{subject} needs about {required_gb:,.1f} GB, and the memory limit is {limit_gb:,.1f} GB"
        raise InputError(f"{message}; {hint}")


def _get_memory_limit() -> float:
    """Return the minimum of physical memory, the cgroup limit, and the free address space under `ulimit -v`."""
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.rss)):
            if (soft_limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                limits.append(soft_limit - used_bytes)
    return min(limits)
