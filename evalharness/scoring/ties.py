"""Equal credit for choices that tie for the best score."""

import numpy as np

from evalharness.common.arrays import Array, to_object_array

type Ties = Array | None  # for each row, the list of its tied predictions, which is empty if it has no tie


def expand_ties(predictions: Array, ties: Array) -> tuple[Array, Array, Array]:
    """Return one entry for each tied prediction: its row index, its value, and its share of the row's weight."""
    tie_sizes = np.array([len(tie) or 1 for tie in ties])
    values = [
        value for prediction, tie in zip(predictions.tolist(), ties, strict=True) for value in tie or [prediction]
    ]
    row_indices = np.repeat(np.arange(len(predictions)), tie_sizes)
    return row_indices, to_object_array(values).astype(predictions.dtype), 1 / tie_sizes[row_indices]
