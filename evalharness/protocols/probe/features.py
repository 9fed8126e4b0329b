"""A probe's features: u for one text, and u, v, |u − v| and u · v for a pair.

The scaling is fitted on the training rows and normalises their mean squared norm to 1, so that one range of L2
penalties applies to every model. The last column is all ones, for the intercept.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from evalharness.common.arrays import Array, Vectors, is_dense
from evalharness.common.errors import InputError
from evalharness.protocols.array_device import CPU, ArrayDevice, DeviceArray
from evalharness.protocols.embeddings import IndexedEmbeddings
from evalharness.protocols.probe.matrices import FeatureMatrix, SparseMatrix, StoredMatrix

_MIN_IMPLICIT_ROW_COUNT = 100_000  # dense features of this many rows are recomputed instead of stored
_BLOCKS_PER_TASK = 16
_MAX_VALUE = 1e15  # the product of two values stays within float32's range
_MIN_RELATIVE_STD = 1e-5  # relative to the largest standard deviation of any dimension


def count_parts(text_count: int) -> int:
    return 1 if text_count == 1 else 4


def estimate_feature_bytes(row_count: int, text_count: int, dimension: int) -> int:
    """Return the size of the stored dense features, or else of the vectors from which they are recomputed."""
    return 4 * row_count * dimension * (count_parts(text_count) if row_count < _MIN_IMPLICIT_ROW_COUNT else text_count)


def _compute_parts(vectors: Vectors, indices: DeviceArray) -> list[Vectors]:
    parts = [vectors[column_indices] for column_indices in indices]
    return parts if len(parts) == 1 else [*parts, abs(parts[0] - parts[1]), parts[0] * parts[1]]


def _validate_range(vectors: Vectors) -> None:
    if (max_value := max(float(vectors.max()), -float(vectors.min()))) > _MAX_VALUE:
        raise InputError(f"a probe does not accept vectors with values over {_MAX_VALUE:g}, but got {max_value:g}")


class Scaling(NamedTuple):
    """Each array has the shape (parts, dimensions)."""

    mean: Array
    scale: Array


class ImplicitMatrix:
    """Dense features that each product recomputes from the vectors, one block of rows at a time."""

    def __init__(self, embeddings: IndexedEmbeddings, device: ArrayDevice, scaling: Scaling | None) -> None:
        self._vectors, self._indices = map(device.upload_array, embeddings)
        _validate_range(self._vectors)
        (text_count, row_count), dimension = embeddings.indices.shape, embeddings.vectors.shape[1]
        self.device, self.shape = device, (row_count, count_parts(text_count) * dimension + 1)
        block_size = max(device.block_value_count // dimension, 1)
        self._blocks = [slice(start, start + block_size) for start in range(0, row_count, block_size)]
        self.scaling = scaling or self._fit_scaling()
        self._mean, self._scale = map(device.upload_array, self.scaling)

    def _compute_parts(self, rows: slice) -> list[DeviceArray]:
        return _compute_parts(self._vectors, self._indices[:, rows])

    def _map_blocks[T](self, function: Callable[[list[slice]], T]) -> Iterator[T]:
        """Call `function` on consecutive groups of blocks, which do not depend on the thread count."""
        groups = [self._blocks[start:][:_BLOCKS_PER_TASK] for start in range(0, len(self._blocks), _BLOCKS_PER_TASK)]
        return self.device.map_blocks(function, groups) if len(groups) > 1 else map(function, groups)

    def _sum_blocks(self, function: Callable[[slice], DeviceArray]) -> DeviceArray:
        return sum(self._map_blocks(lambda blocks: sum(map(function, blocks))))

    def _fit_scaling(self) -> Scaling:
        def sum_moments(rows: slice) -> DeviceArray:
            moments = []
            for part, first_row in zip(self._compute_parts(rows), origin, strict=True):
                offsets = xp.asarray(part - first_row, dtype=xp.float64)
                moments.append(xp.stack([offsets.sum(axis=0), self.device.sum_products("nd,nd->d", offsets, offsets)]))
            return xp.stack(moments, axis=1)

        xp = self.device.xp
        origin = xp.concatenate(self._compute_parts(slice(1)))  # so that a large mean does not cancel the variance
        mean_offset, mean_square = self.device.download_array(self._sum_blocks(sum_moments)) / self.shape[0]
        std = np.sqrt(np.maximum(mean_square - mean_offset**2, 0))
        # Standardising a dimension that contains only rounding error would amplify noise.
        text_std = std[:2].max(axis=0)
        is_varying = (text_std > _MIN_RELATIVE_STD * text_std.max()) & (std > 1e-30)
        scale = np.divide(1, std * np.sqrt(is_varying.sum()), out=np.zeros_like(std), where=is_varying)
        return Scaling((self.device.download_array(origin) + mean_offset).astype(np.float32), scale.astype(np.float32))

    def get_rows(self, rows: slice) -> DeviceArray:
        indices = self._indices[:, rows]
        matrix = self.device.create_ones(indices.shape[1], self.shape[1])
        for block in self._blocks[: -(-len(matrix) // self._blocks[0].stop)]:
            values = self.device.xp.concatenate(_compute_parts(self._vectors, indices[:, block]), axis=1)
            values -= self._mean.reshape(-1)
            values *= self._scale.reshape(-1)
            matrix[block, :-1] = values
        return matrix

    # Both products apply the scaling to their small operand or result, which saves two passes over the features.
    def combine_columns(self, coefficients: DeviceArray) -> DeviceArray:
        def multiply_block(rows: slice) -> DeviceArray:
            return sum(weights[:, index] @ part.T for index, part in enumerate(self._compute_parts(rows)))

        xp, weights = self.device.xp, coefficients[:, :-1].reshape(-1, *self._scale.shape) * self._scale
        products = self._map_blocks(lambda blocks: xp.concatenate(list(map(multiply_block, blocks)), axis=1))
        intercepts = coefficients[:, -1] - (weights * self._mean).sum(axis=(1, 2))
        return xp.concatenate(list(products), axis=1) + intercepts[:, None]

    def combine_rows(self, weights: DeviceArray) -> DeviceArray:
        xp, totals = self.device.xp, weights.sum(axis=1, keepdims=True)
        sums = self._sum_blocks(
            lambda rows: xp.concatenate([weights[:, rows] @ part for part in self._compute_parts(rows)], axis=1)
        )
        return xp.concatenate([(sums - totals * self._mean.reshape(-1)) * self._scale.reshape(-1), totals], axis=1)


class DenseFeaturizer:
    """Standardises each column."""

    _scaling: Scaling | None = None

    def build_matrix(self, embeddings: IndexedEmbeddings, device: ArrayDevice = CPU) -> FeatureMatrix:
        """Return the features of `embeddings` on `device`. The first call fits the scaling."""
        matrix = ImplicitMatrix(embeddings, device, self._scaling)
        self._scaling = matrix.scaling
        is_implicit = matrix.shape[0] >= _MIN_IMPLICIT_ROW_COUNT
        return matrix if is_implicit else StoredMatrix(matrix.get_rows(slice(None)), device)


class SparseFeaturizer:
    """Scales each part by one factor, as standardising would destroy sparsity and cancel TF-IDF's weights."""

    _scales: list[float] | None = None

    def build_matrix(self, embeddings: IndexedEmbeddings, device: ArrayDevice = CPU) -> FeatureMatrix:
        """Return the features of `embeddings`, on the CPU for any `device`. The first call fits the scaling."""
        from scipy import sparse

        _validate_range(embeddings.vectors)
        parts = _compute_parts(*embeddings)
        if self._scales is None:
            norms = [np.sqrt(np.square(part.data, dtype=np.float64).sum() / part.shape[0]) for part in parts]
            self._scales = [float(1 / (norm * len(parts) ** 0.5)) if norm else 0.0 for norm in norms]
            self._columns = [np.unique(part.indices) for part in parts]  # other columns would get no weight
        triples = zip(parts, self._columns, self._scales, strict=True)
        ones = sparse.csr_array(np.ones((parts[0].shape[0], 1), np.float32))
        scaled_parts = [part[:, columns] * scale for part, columns, scale in triples]
        return SparseMatrix(sparse.hstack([*scaled_parts, ones], format="csr", dtype=np.float32))


def create_featurizer(embeddings: IndexedEmbeddings) -> DenseFeaturizer | SparseFeaturizer:
    return DenseFeaturizer() if is_dense(embeddings.vectors) else SparseFeaturizer()
