"""Runs one implementation of an array computation with NumPy on a CPU, or with torch on a GPU.

Callers use `xp` for the functions that both libraries define identically, and a method for each that differs.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from evalharness.backends.base import Backend, is_out_of_memory
from evalharness.common import progress
from evalharness.common.arrays import Array
from evalharness.common.parallel import map_in_threads

type DeviceArray = Any  # an ndarray, or a tensor on the device

_MIN_GPU_VALUE_COUNT = 2**20  # for fewer values, kernel launches cost more than the computation on a CPU
_MAX_FLOAT64_ORDER = 1024  # a larger eigendecomposition saves seconds in float32, which needs SciPy
_MAX_THREAD_COUNT = 8  # further threads would contend for the GIL


class ArrayDevice:
    """The CPU, through NumPy. Using it does not import torch."""

    name = "cpu"
    xp: Any = np
    block_value_count = 2**18  # the size of a temporary array that stays in the processor's cache

    def upload_array(self, array: Array) -> DeviceArray:
        return array

    def download_array(self, array: DeviceArray) -> Array:
        return array

    def create_ones(self, *shape: int) -> DeviceArray:
        return np.ones(shape, np.float32)

    def sum_products(self, subscripts: str, first: DeviceArray, second: DeviceArray) -> DeviceArray:
        """Sum `first * second` over the axes that the einsum `subscripts` omit from the output."""
        return np.einsum(subscripts, first, second)

    def select_largest(self, values: DeviceArray, count: int) -> DeviceArray:
        """Return the `count` largest `values` of each row, in any order."""
        return np.partition(values, -count, axis=1)[:, -count:].copy()  # a view would retain all of `values`

    def compute_distances(self, first: DeviceArray, second: DeviceArray, metric: str) -> DeviceArray:
        from sklearn.metrics import pairwise_distances

        return pairwise_distances(first, second, metric=metric)

    def decompose_symmetric(self, matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """Return the eigenvalues of the float32 `matrix` in ascending order, and its eigenvectors as columns."""
        if len(matrix) <= _MAX_FLOAT64_ORDER:
            return np.linalg.eigh(matrix)
        from scipy import linalg

        return linalg.eigh(matrix, driver="evd")

    def map_blocks[T, R](self, function: Callable[[T], R], blocks: Iterable[T]) -> Iterator[R]:
        """Map `function` over `blocks` in order. Threads replace those of BLAS, which small products cannot use."""
        blas = _find_blas_libraries()
        thread_count = min(max((library["num_threads"] for library in blas.info()), default=1), _MAX_THREAD_COUNT)
        with blas.limit(limits=1):
            yield from map_in_threads(function, blocks, thread_count) if thread_count > 1 else map(function, blocks)

    def use_full_precision(self) -> AbstractContextManager[None]:
        return nullcontext()


class TorchDevice(ArrayDevice):
    block_value_count = 2**24  # large enough to amortise a kernel launch

    def __init__(self, name: str) -> None:
        import torch

        self.name, self.xp = name, torch

    def upload_array(self, array: Array) -> DeviceArray:
        # Not through page-locked memory, which torch would retain at the size of `array`.
        return self.xp.from_numpy(np.require(array, requirements=["C", "W"])).to(self.name)

    def download_array(self, array: DeviceArray) -> Array:
        return array.cpu().numpy()

    def create_ones(self, *shape: int) -> DeviceArray:
        return self.xp.ones(shape, dtype=self.xp.float32, device=self.name)

    def sum_products(self, subscripts: str, first: DeviceArray, second: DeviceArray) -> DeviceArray:
        # Given two operands, torch's einsum would compute long dot products as inefficient 1x1 matrix products.
        return self.xp.einsum(subscripts.partition(",")[2], first * second)

    def select_largest(self, values: DeviceArray, count: int) -> DeviceArray:
        return values.topk(count, dim=1, sorted=False).values

    def compute_distances(self, first: DeviceArray, second: DeviceArray, metric: str) -> DeviceArray:
        return self.xp.cdist(first, second, p=1 if metric == "manhattan" else 2)

    def decompose_symmetric(self, matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        values, vectors = self.xp.linalg.eigh(matrix.double())  # in float32, a singular `matrix` may not converge
        return values.float(), vectors.float()

    def map_blocks[T, R](self, function: Callable[[T], R], blocks: Iterable[T]) -> Iterator[R]:
        return map(function, blocks)

    @contextmanager
    def use_full_precision(self) -> Iterator[None]:
        """Disable TF32 and autocast, which a model's code or the caller may have enabled."""
        torch, global_precision = self.xp, "highest"
        precisions = [(api, api.fp32_precision) for api in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)]
        with suppress(RuntimeError):  # raised if only the settings in `precisions` were changed
            global_precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("highest")
        try:
            with torch.autocast(torch.device(self.name).type, enabled=False):
                yield
        finally:
            torch.set_float32_matmul_precision(global_precision)
            for api, precision in precisions:
                api.fp32_precision = precision


CPU = ArrayDevice()


def select_device(backend: Backend, value_count: int) -> ArrayDevice:
    """Return the device for a computation on `value_count` values from `backend`, whose weights may not be loaded."""
    if value_count < _MIN_GPU_VALUE_COUNT:
        return CPU
    # Other accelerators may not support float64.
    device_name = _resolve_device_name(backend)
    return TorchDevice(device_name) if device_name.startswith("cuda") else CPU


def run_on_device[T](device: ArrayDevice, function: Callable[[ArrayDevice], T]) -> T:
    """Return `function(device)`, or `function(CPU)` if `device` runs out of memory."""
    try:
        with device.use_full_precision():
            return function(device)
    except Exception as error:
        if device is CPU or not is_out_of_memory(error):
            raise
    progress.log_message(f"Out of memory on {device.name}; retrying on the CPU")
    return function(CPU)


def _resolve_device_name(backend: Backend) -> str:
    requested_name = backend.runtime.device
    if requested_name in (None, "auto"):
        # `backend.device` is "cpu" until weights are loaded, which does not happen if all vectors are cached.
        is_detected = requested_name == "auto" or (backend.is_cacheable and "torch" in backend.libraries)
        if str(backend.device).startswith("cuda") or not (is_detected and _has_gpu_driver()):
            return str(backend.device)
    elif not requested_name.startswith("cuda"):
        return requested_name
    from evalharness.backends.devices import choose_device

    return str(choose_device(requested_name))


@cache
def _has_gpu_driver() -> bool:
    """Return whether a CUDA or ROCm driver is installed, without importing torch."""
    for library_name in ("libcuda.so.1", "nvcuda.dll"):
        with suppress(OSError):
            return bool(ctypes.CDLL(library_name))
    return Path("/dev/kfd").exists()


@cache
def _find_blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
