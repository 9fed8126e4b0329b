"""Feature matrices, as the solver uses them: through products with a few vectors at a time."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from evalharness.common.arrays import Array, Vectors
from evalharness.protocols.array_device import CPU, ArrayDevice, DeviceArray

_VALUES_PER_THREAD = 100_000
_MAX_UNBATCHED_VECTORS = 3  # up to this many vectors, SciPy multiplies them faster one at a time


class FeatureMatrix(Protocol):
    """Has the shape (rows, columns). The last column is all ones, for the intercept."""

    device: ArrayDevice
    shape: tuple[int, int]

    def combine_columns(self, coefficients: DeviceArray) -> DeviceArray:
        """Return `coefficients @ matrix.T`."""

    def combine_rows(self, weights: DeviceArray) -> DeviceArray:
        """Return `weights @ matrix`."""

    def get_rows(self, rows: slice) -> DeviceArray: ...


class StoredMatrix:
    def __init__(self, values: DeviceArray, device: ArrayDevice = CPU) -> None:
        self.values, self.device, self.shape = values, device, values.shape

    def combine_columns(self, coefficients: DeviceArray) -> DeviceArray:
        return coefficients @ self.values.T

    def combine_rows(self, weights: DeviceArray) -> DeviceArray:
        return weights @ self.values

    def get_rows(self, rows: slice) -> DeviceArray:
        return self.values[rows]


class SparseMatrix(StoredMatrix):
    def combine_columns(self, coefficients: Array) -> Array:
        return self._row_blocks.multiply_vectors(coefficients)

    def combine_rows(self, weights: Array) -> Array:
        return self._column_blocks.multiply_vectors(weights)

    @cached_property
    def _row_blocks(self) -> "_SparseBlocks":
        return _SparseBlocks(self.values)

    @cached_property
    def _column_blocks(self) -> "_SparseBlocks":
        return _SparseBlocks(self.values.T.tocsr())


class _SparseBlocks:
    """The `rows` of a CSR matrix, in one block per thread. SciPy's sparse product is single-threaded."""

    def __init__(self, rows: Vectors) -> None:
        thread_count = min(os.cpu_count() or 1, rows.nnz // _VALUES_PER_THREAD) or 1
        edges = [0, *np.searchsorted(rows.indptr, np.arange(1, thread_count) * rows.nnz / thread_count), rows.shape[0]]
        self._blocks = [rows[start:end] for start, end in pairwise(edges)]
        self._map = ThreadPoolExecutor(thread_count).map if thread_count > 1 else map

    def multiply_vectors(self, vectors: Array) -> Array:
        if len(vectors) <= _MAX_UNBATCHED_VECTORS:
            return np.hstack(list(self._map(lambda block: [block @ vector for vector in vectors], self._blocks)))
        columns = np.ascontiguousarray(vectors.T)
        return np.hstack([product.T for product in self._map(lambda block: block @ columns, self._blocks)])
