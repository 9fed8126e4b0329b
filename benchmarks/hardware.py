"""The device's name, and its measured rate of matrix operations."""

import platform
import re
from functools import cache, partial
from pathlib import Path

from benchmarks.common import time_call
from benchmarks.options import get_options

_MATRIX_SIZES = {"cpu": 2048, "cuda": 8192}
_PRODUCTS_PER_ROUND, _ROUND_COUNT = 3, 4


def describe_device(device_name: str) -> str:
    import torch

    if (device := torch.device(device_name)).type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise SystemExit(f"--device {device_name} is unavailable; use --device cpu")
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpu_info = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: (.*)", cpu_info))
    name = fields.get("model name", platform.machine())
    if "cpu family" in fields:  # a virtual machine's model name may omit the generation
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    return f"{name}, {torch.get_num_threads()} thread(s), torch {torch.__version__}"


@cache
def measure_matrix_peak(device_name: str, dtype: str) -> float:
    """Return the highest operations per second of a large square product on `device_name` in `dtype`."""
    import torch

    device = torch.device(device_name)
    size = _MATRIX_SIZES[device.type]
    matrices = [torch.randn(size, size, device=device, dtype=getattr(torch, dtype))]
    if (device.type, dtype) == ("cpu", "float32") and torch.backends.mkldnn.is_available():
        matrices.append(matrices[0].to_mkldnn())  # oneDNN is faster than the default BLAS on some processors

    def multiply_matrix(matrix: torch.Tensor) -> None:
        for _ in range(_PRODUCTS_PER_ROUND):
            torch.nn.functional.linear(matrix, matrix)
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    seconds = min(time_call(partial(multiply_matrix, matrix))[0] for matrix in matrices * _ROUND_COUNT)
    return _PRODUCTS_PER_ROUND * 2 * size**3 / seconds


def format_peak_share(operation_count: float, seconds: float) -> str:
    options = get_options()
    peak = measure_matrix_peak(options.device, options.dtype)
    return f"{operation_count / seconds / peak:.1%} of {peak / 1e12:.3g} TFLOP/s"
