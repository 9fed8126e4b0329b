"""An exact change of basis for sparse features that have many more columns than rows.

Under an L2 penalty the optimal coefficients lie in the span of the training rows. In an orthonormal basis of that
span, the problem has at most one column for each row, and the columns are uncorrelated, so it is well conditioned.
"""

import numpy as np

from evalharness.common.arrays import Array, Vectors

_MAX_ROW_COUNT = 3000  # the eigendecomposition is cubic in the row count
_DENSE_SPEEDUP = 40  # speed of a dense product relative to a sparse product, per stored value
_NEGLIGIBLE_EIGENVALUE = 1e-9  # relative to the largest


def is_row_space_faster(features: Vectors) -> bool:
    row_count, column_count = features.shape
    if row_count > min(_MAX_ROW_COUNT, column_count - 1):
        return False
    return row_count**2 < _DENSE_SPEEDUP * (features.nnz + column_count)


class RowSpace:
    """The last column of both `features` and `self.features` is all ones, for the intercept."""

    def __init__(self, features: Vectors) -> None:
        self._rows = features[:, :-1].astype(np.float64)
        gram = (self._rows @ self._rows.T).toarray()
        self._row_means = gram.mean(axis=0)
        # The rows are centred, which only shifts the intercept.
        eigenvalues, eigenvectors = np.linalg.eigh(gram - self._row_means - self._row_means[:, None] + gram.mean())
        is_kept = eigenvalues > _NEGLIGIBLE_EIGENVALUE * max(eigenvalues[-1], gram.diagonal().mean())
        eigenvectors, lengths = eigenvectors[:, is_kept], np.sqrt(eigenvalues[is_kept])
        self._to_row_weights = (eigenvectors / lengths).T
        self.features = np.column_stack([eigenvectors * lengths, np.ones(len(gram))]).astype(np.float32)

    def restore_coefficients(self, coefficients: Array) -> Array:
        """Convert (outputs, columns of `self.features`) to (outputs, columns of the original features)."""
        row_weights = coefficients[:, :-1] @ self._to_row_weights
        row_weights -= row_weights.mean(axis=1, keepdims=True)
        intercepts = coefficients[:, -1] - row_weights @ self._row_means
        return np.column_stack([row_weights @ self._rows, intercepts]).astype(np.float32)
