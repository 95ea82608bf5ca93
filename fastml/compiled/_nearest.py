"""Nearest-centre search."""

import numpy as np

from fastml._inputs.kernels.features import MAX_FEATURE_VALUE
from fastml._runtime.arrays import Array
from fastml._runtime.jit import allocating_kernel, always_inline
from fastml.cluster.kernels.distances import label_exactly
from fastml.compiled._columns import as_numeric_column
from fastml.compiled._errors import call_kernel


@allocating_kernel
def _as_features(matrix: Array) -> Array:
    """A validated, contiguous matrix of shape (rows, features)."""
    if (matrix.ndim != 2) | (matrix.size == 0):
        raise ValueError("X and centers must be matrices, and not empty")
    values = as_numeric_column(np.ascontiguousarray(matrix).ravel(), matrix.size)
    is_valid = True
    for value in values:
        is_valid &= abs(value) <= MAX_FEATURE_VALUE
    if not is_valid:
        raise ValueError("X or centers has a missing, infinite or too large value")
    return values.reshape(len(matrix), -1)


@allocating_kernel
def _assign_rows(X: Array, centers: Array, labels: Array, distances: Array) -> float:
    """Write `labels` and squared `distances`, of shape (rows,). It returns a float only because `call_kernel` does."""
    rows = _as_features(X)
    center_rows = _as_features(centers).astype(np.float64)
    if rows.shape[1] != center_rows.shape[1]:
        raise ValueError("X and centers have different numbers of features")
    label_exactly(rows, center_rows, labels, distances)
    return 0.0


@allocating_kernel
def _allocate_outputs(row_count: int) -> tuple[Array, Array]:
    """Labels of -1 and distances of NaN, which are the result of invalid input in parallel code."""
    return np.full(row_count, -1, np.int32), np.full(row_count, np.nan)


@always_inline
def nearest_center(X: Array, centers: Array) -> tuple[Array, Array]:
    """For each row of a matrix, the first centre with the minimum Σ (x - c)², and that sum.

    Examples
    --------
    >>> nearest_center(np.array([[1.0], [8.0]]), np.array([[0.0], [10.0]]))
    (array([0, 1], dtype=int32), array([1., 4.]))
    """
    labels, distances = _allocate_outputs(len(X))
    call_kernel(_assign_rows, (X, centers, labels, distances))
    return labels, distances
