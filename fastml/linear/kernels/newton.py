"""Products with a design matrix, weighted Gram matrices, and solves with them.

Coefficients have the shape (outputs, features), and values for each row the shape (outputs, rows).
"""

from typing import NamedTuple

import numpy as np

from fastml._inputs.kernels.features import Dense, Sparse
from fastml._linalg.gemm_kernels import LINE_STRIDE, TILE_ROWS, accumulate_gemm
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, implements, inline, kernel
from fastml._runtime.memory import fill_zeros, get_span
from fastml._runtime.simd import LANES, add_in_any_order, select
from fastml.linear.kernels.rows import get_row_extent


@inline
def _compute_dot(left: Array, right: Array) -> float:
    total = 0.0
    for index in range(left.size):
        total = add_in_any_order(total, left[index] * right[index])
    return total


@inline
def _add_multiple(factor: float, source: Array, target: Array) -> None:
    for index in range(source.size):
        target[index] += factor * source[index]


def multiply_row(rows: Dense | Sparse, row: int, coef: Array) -> float:
    """One row's product with `coef`, of shape (features,). Only kernels call this."""
    raise NotImplementedError


def add_row(rows: Dense | Sparse, row: int, factor: float, power: int, sums: Array) -> None:
    """Add ``factor * X[row]**power`` to `sums`, of shape (features,). `power` is 1 or 2. Only kernels call this."""
    raise NotImplementedError


@implements(multiply_row, Dense)
def _multiply_dense_row(rows: Dense, row: int, coef: Array) -> float:
    return _compute_dot(get_span(rows.values, row * coef.size, coef.size), coef)


@implements(multiply_row, Sparse)
def _multiply_sparse_row(rows: Sparse, row: int, coef: Array) -> float:
    first_entry, entry_count = get_row_extent(rows, row)
    columns = get_span(rows.columns, first_entry, entry_count)
    values = get_span(rows.values, first_entry, entry_count)
    total = 0.0
    for index in range(columns.size):
        total = add_in_any_order(total, values[index] * coef[as_unsigned(columns[index])])
    return total


@implements(add_row, Dense)
def _add_dense_row(rows: Dense, row: int, factor: float, power: int, sums: Array) -> None:
    values = get_span(rows.values, row * sums.size, sums.size)
    if power == 1:
        _add_multiple(factor, values, sums)
    else:
        for index in range(sums.size):
            sums[index] += factor * values[index] * values[index]


@implements(add_row, Sparse)
def _add_sparse_row(rows: Sparse, row: int, factor: float, power: int, sums: Array) -> None:
    first_entry, entry_count = get_row_extent(rows, row)
    columns = get_span(rows.columns, first_entry, entry_count)
    values = get_span(rows.values, first_entry, entry_count)
    for index in range(columns.size):
        value = np.float64(values[index])
        sums[as_unsigned(columns[index])] += factor * value * select(power == 1, 1.0, value)


@kernel
def multiply_rows(rows: Dense | Sparse, start: int, stop: int, coef: Array, margins: Array) -> None:
    """Write ``coef @ X.T`` to `margins`, of shape (outputs, rows), for the rows from `start` to `stop`."""
    width = coef.shape[1]
    for row in range(start, stop):
        for output in range(len(coef)):
            margins[output, as_unsigned(row)] = multiply_row(rows, row, get_span(coef, output * width, width))


@kernel
def add_rows(rows: Dense | Sparse, start: int, stop: int, factors: Array, power: int, sums: Array) -> None:
    """Add ``factors @ X**power`` over a range of rows to `sums`, (outputs, features). `power` is 1 or 2."""
    width = sums.shape[1]
    for row in range(start, stop):
        for output in range(len(sums)):
            if factors[output, as_unsigned(row)]:
                add_row(rows, row, factors[output, as_unsigned(row)], power, get_span(sums, output * width, width))


@kernel
def sum_row_squares(rows: Dense | Sparse, scratch: Array, squares: Array) -> None:
    """Write each row's squared norm to `squares`, of shape (rows,). `scratch` is zeros of shape (features,)."""
    for row in range(squares.size):
        add_row(rows, row, 1.0, 1, scratch)
        squares[row] = multiply_row(rows, row, scratch)
        add_row(rows, row, -1.0, 1, scratch)


@kernel
def add_dense_gram(
    rows: Dense, start: int, stop: int, weights: Array, centers: Array, tile: Array, gram: Array
) -> None:
    """Add Σ weight·z·zᵀ to a lower triangle, where z is a row less `centers`, and then a 1. No weight is negative.

    `weights` has the shape (rows,) and `centers` (features,). `gram` is square, with a size of features + 1 rounded
    up to a GEMM block. `tile` is zeros, with `LINE_STRIDE` values for each row of `gram`.
    """
    width = centers.size
    count = 0
    for row in range(start, stop):
        if weights[as_unsigned(row)] > 0:
            root = np.sqrt(weights[as_unsigned(row)])
            values = get_span(rows.values, row * width, width)
            for feature in range(width):
                tile[as_unsigned(feature * LINE_STRIDE + count)] = root * (values[feature] - centers[feature])
            tile[as_unsigned(width * LINE_STRIDE + count)] = root
            count += 1
        if count == TILE_ROWS or (count and row == stop - 1):
            for feature in range(width + 1):
                fill_zeros(get_span(tile, feature * LINE_STRIDE + count, LANES), LANES)
            accumulate_gemm(tile, tile, count, True, gram)
            count = 0


@kernel
def add_sparse_gram(rows: Sparse, start: int, stop: int, weights: Array, width: int, gram: Array) -> None:
    """As `add_dense_gram`, without centres, for rows whose column indices increase."""
    stride = gram.shape[1]
    sums = get_span(gram, width * stride, stride)
    for row in range(start, stop):
        weight = weights[as_unsigned(row)]
        first_entry, entry_count = get_row_extent(rows, row)
        columns = get_span(rows.columns, first_entry, entry_count)
        values = get_span(rows.values, first_entry, entry_count)
        for outer in range(columns.size if weight > 0 else 0):
            factor = weight * values[outer]
            target = get_span(gram, as_signed(columns[outer]) * stride, stride)
            for inner in range(outer + 1):
                target[as_unsigned(columns[inner])] += factor * values[inner]
            sums[as_unsigned(columns[outer])] += factor
        sums[width] += weight


@kernel
def compress_rows(rows: Dense, start: int, stop: int, centers: Array, result: Sparse) -> int:
    """Write a range of rows less `centers`, (features,), as CSR. Returns the entry count, or -1 if it overflows."""
    width = centers.size
    count = 0
    for row in range(start, stop):
        if count + width > result.values.size:
            return -1
        values = get_span(rows.values, row * width, width)
        for feature in range(width):
            if values[feature] != centers[feature]:
                result.values[as_unsigned(count)] = values[feature] - centers[feature]
                result.columns[as_unsigned(count)] = feature
                count += 1
        result.offsets[as_unsigned(row - start)] = count
    return count


@kernel
def select_sparse_columns(rows: Sparse, new_columns: Array, result: Sparse) -> None:
    """Keep the entries whose index in `new_columns`, (features,), is not negative. `result` needs one extra entry."""
    count = 0
    for row in range(rows.offsets.size - 1):
        first_entry, entry_count = get_row_extent(rows, row)
        for index in range(first_entry, first_entry + entry_count):
            column = new_columns[as_unsigned(rows.columns[as_unsigned(index)])]
            result.values[as_unsigned(count)] = rows.values[as_unsigned(index)]
            result.columns[as_unsigned(count)] = column
            count += column >= 0  # Without a branch: the next entry overwrites a dropped one.
        result.offsets[row + 1] = count


@kernel
def solve_cholesky(root: Array, vector: Array) -> None:
    """Solve ``root @ root.T @ x = vector`` in place. `root` is lower triangular, (n, n), and `vector` is (n,)."""
    size = vector.size
    for row in range(size):
        vector[row] = (vector[row] - _compute_dot(get_span(root, row * size, row), vector)) / root[row, row]
    for row in range(size - 1, -1, -1):
        vector[row] /= root[row, row]
        _add_multiple(-vector[row], get_span(root, row * size, row), vector)


@kernel
def delete_from_cholesky(root: Array, index: int, rotations: Array, result: Array) -> None:
    """Write the lower factor of the same matrix without row and column `index`, by Givens rotations.

    `root` has the shape (n, n), `result` (n - 1, n - 1), and the scratch `rotations` (n, 2).
    """
    for row in range(len(result)):
        source = get_span(root, (row + (row >= index)) * len(root), len(root))
        target = get_span(result, row * len(result), len(result))
        for column in range(min(index, row + 1)):
            target[column] = source[column]
        if row >= index:
            remainder = source[index]
            for column in range(as_unsigned(index), as_unsigned(row)):
                value = source[column + as_unsigned(1)]
                target[column] = rotations[column, 0] * value + rotations[column, 1] * remainder
                remainder = rotations[column, 0] * remainder - rotations[column, 1] * value
            target[row] = np.hypot(source[row + 1], remainder)
            rotations[row, 0] = source[row + 1] / target[row]
            rotations[row, 1] = remainder / target[row]


@inline
def _apply_soft_threshold(value: float, threshold: float) -> float:
    result: float = np.sign(value) * max(abs(value) - threshold, 0.0)
    return result


@inline
def _update_coordinate(hessian: Array, index: int, l1: float, coef: Array, gradient: Array) -> float:
    """Minimise over one coefficient, and return by how much it violated its optimality condition."""
    curvature = hessian[index, index]
    updated = _apply_soft_threshold(curvature * coef[index] - gradient[index], l1) / curvature
    change = updated - coef[index]
    if change:
        coef[index] = updated
        _add_multiple(change, get_span(hessian, index * coef.size, coef.size), gradient)
    violation: float = abs(change) * curvature
    return violation


@kernel
def sweep_coordinates(
    hessian: Array, l1: float, tolerance: float, max_sweeps: int, coef: Array, gradient: Array
) -> None:
    """Cyclic coordinate descent on a quadratic plus l1·‖coef‖₁.

    `hessian` has the shape (n, n). `coef` and the quadratic's `gradient`, both (n,), are updated in place.
    """
    for _ in range(max_sweeps):
        violation = 0.0
        for index in range(coef.size):
            if coef[index] or abs(gradient[index]) > l1:
                violation = max(violation, _update_coordinate(hessian, index, l1, coef, gradient))
        if violation <= tolerance:
            break


class Columns(NamedTuple):
    """A quadratic whose Hessian is that of least squares plus a diagonal. Arrays have the shape (features,)."""

    entries: Sparse  # The transpose of the design, times the roots of the rows' weights.
    means: Array  # They centre the columns implicitly, under weights that sum to 1.
    diagonal: Array  # With the ridge.
    ridge: Array


@kernel
def sweep_columns(
    columns: Columns, active: Array, l1: float, tolerance: float, offsets: Array, coef: Array, residuals: Array
) -> bool:
    """One pass of coordinate descent. Returns whether no violation was over `tolerance`.

    `residuals` has the shape (rows + 1,): the weighted margins, and then their mean. `offsets`, of shape (features,),
    is the term of the gradient that comes from neither those nor the ridge.
    """
    violation = 0.0
    for feature in active:
        gradient = multiply_row(columns.entries, feature, residuals) - columns.means[feature] * residuals[-1]
        gradient += offsets[feature] + columns.ridge[feature] * coef[feature]
        curvature = columns.diagonal[feature]
        updated = _apply_soft_threshold(curvature * coef[feature] - gradient, l1) / curvature
        change = updated - coef[feature]
        coef[feature] = updated
        if change:
            add_row(columns.entries, feature, change, 1, residuals)
        residuals[-1] += change * columns.means[feature]
        violation = max(violation, abs(change) * curvature)
    return violation <= tolerance
