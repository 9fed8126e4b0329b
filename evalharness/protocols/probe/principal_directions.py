"""Estimates the principal directions of dense features from a sample of rows, to precondition the solver.

The estimate affects the number of steps, and not the optimum.
"""

import numpy as np

from evalharness.protocols.array_device import DeviceArray
from evalharness.protocols.probe.matrices import FeatureMatrix, StoredMatrix

_LEADING_DIRECTION_COUNT = 256
_SAMPLE_ROW_COUNT = 8192
_MIN_VARIANCE = 1e-6
# All directions are computed only where that costs a few passes over the features. The cost is cubic in the columns.
_MIN_ROWS_PER_COLUMN, _MAX_COLUMN_COUNT = 40, 5000
_SAMPLE_ROWS_PER_COLUMN = 10


def compute_principal_directions(features: FeatureMatrix) -> tuple[StoredMatrix, DeviceArray]:
    """Return the leading principal directions of `features` as columns, and their variances, in ascending order."""
    row_count, column_count = features.shape
    is_tall = _LEADING_DIRECTION_COUNT < column_count <= min(row_count / _MIN_ROWS_PER_COLUMN, _MAX_COLUMN_COUNT)
    variances, directions = (_compute_all_directions if is_tall else _compute_leading_directions)(features)
    return StoredMatrix(directions, features.device), features.device.xp.clip(variances, _MIN_VARIANCE, None)


def _compute_all_directions(features: FeatureMatrix) -> tuple[DeviceArray, DeviceArray]:
    row_count, column_count = features.shape
    stride = row_count // (_SAMPLE_ROWS_PER_COLUMN * column_count)
    batch_length = stride * _SAMPLE_ROW_COUNT
    batches = (
        features.get_rows(slice(start, start + batch_length, stride)) for start in range(0, row_count, batch_length)
    )
    return features.device.decompose_symmetric(sum(batch.T @ batch for batch in batches) / -(-row_count // stride))


def _compute_leading_directions(features: FeatureMatrix) -> tuple[DeviceArray, DeviceArray]:
    device, sample = features.device, features.get_rows(slice(None, None, -(-features.shape[0] // _SAMPLE_ROW_COUNT)))
    shape = sample.shape[1], _LEADING_DIRECTION_COUNT
    basis = device.upload_array(np.random.default_rng(0).standard_normal(shape, np.float32))
    for _ in range(2):
        basis = device.xp.linalg.qr(sample.T @ (sample @ basis))[0]
    projected_sample = sample @ basis
    variances, rotation = device.decompose_symmetric(projected_sample.T @ projected_sample / len(sample))
    return variances, basis @ rotation
