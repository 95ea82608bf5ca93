"""Compute, invert and apply Cholesky factors.

A matrix has shape (width, width). A diagonal matrix may instead be stored as its diagonal, with shape (width, 1).
The diagonal entry of row i is then in column 0, so in both layouts it is in column ``min(i, column_count - 1)``.
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import kernel
from fastml._runtime.memory import fill_zeros, get_span
from fastml._runtime.simd import add_in_any_order, select


@kernel
def compute_cholesky(covariances: Array, factors: Array) -> None:
    """Write the lower Cholesky factor of each matrix. The factor contains NaN if it is not positive definite.

    Both arrays have shape (matrices, width, width or 1).
    """
    matrix_count, width, column_count = factors.shape
    fill_zeros(factors, factors.size)
    for matrix in range(matrix_count):
        for i in range(width):
            row_i = get_span(factors, (matrix * width + i) * column_count, column_count)
            diagonal = min(i, column_count - 1)
            for j in range(diagonal + 1):
                row_j = get_span(factors, (matrix * width + i - diagonal + j) * column_count, column_count)
                dot_product = 0.0
                for column in range(j):
                    dot_product = add_in_any_order(dot_product, row_i[column] * row_j[column])
                residual = covariances[matrix, i, j] - dot_product
                row_i[j] = residual / row_j[j] if j < diagonal else np.sqrt(select(residual > 0, residual, np.nan))


@kernel
def invert_lower(factors: Array, inverses: Array) -> None:
    """Write the inverse of each lower triangular matrix. Both arrays have shape (matrices, width, width or 1)."""
    matrix_count, width, column_count = factors.shape
    fill_zeros(inverses, inverses.size)
    for matrix in range(matrix_count):
        for i in range(width):
            row_i = get_span(inverses, (matrix * width + i) * column_count, column_count)
            diagonal = min(i, column_count - 1)
            row_i[diagonal] = 1 / factors[matrix, i, diagonal]
            for j in range(diagonal):
                row_j = get_span(inverses, (matrix * width + j) * column_count, column_count)
                multiplier = factors[matrix, i, j] * row_i[diagonal]
                for column in range(j + 1):
                    row_i[column] -= multiplier * row_j[column]


@kernel
def apply_cholesky_factor(rows: Array, factor: Array, mean: Array) -> None:
    """Replace each row of standard normal values by ``factor @ row + mean``.

    `rows` has shape (rows, width), `factor` (width, width or 1), and `mean` (width,).
    """
    width, column_count = factor.shape
    for row_index in range(len(rows)):
        row = get_span(rows, row_index * width, width)
        for i in range(width - 1, -1, -1):  # Backwards, because output i reads the inputs up to i.
            coefficients = get_span(factor, i * column_count, min(i + 1, column_count))
            dot_product = 0.0
            values = get_span(row, i + 1 - coefficients.size, coefficients.size)
            for j in range(coefficients.size):
                dot_product = add_in_any_order(dot_product, coefficients[j] * values[j])
            row[i] = dot_product + mean[i]
