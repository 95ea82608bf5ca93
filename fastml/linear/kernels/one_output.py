"""The margins and the gradient of one output, for a dense matrix in C or Fortran order.

A tile is a range of consecutive rows that stays in cache between the two. `coef` and `gradient` have the shape
(stride,), in the padded layout that `rows.py` describes.
"""

from typing import NamedTuple

import numpy as np

from fastml._inputs.kernels.features import Dense
from fastml._losses.kernels.losses import RowLoss, compute_loss, compute_loss_derivative
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, implements, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import Lanes, fma, full, load_as, load_padded_as, store, sum_four_vectors, sum_lanes, zeros
from fastml._runtime.vector_math import SUM_LANES, load_weights


class ColumnMajor(NamedTuple):
    """A matrix of shape (rows, features) in Fortran order."""

    values: Array


def write_tile_margins(
    rows: Dense | ColumnMajor, start: int, row_count: int, coef: Array, intercept: float, margins: Array
) -> None:
    """Write the margins of `row_count` rows from `start` on. Only kernels call this.

    It pads `margins` with finite values up to a multiple of `SUM_LANES`.
    """
    raise NotImplementedError


def add_tile_gradient(
    rows: Dense | ColumnMajor, start: int, row_count: int, derivatives: Array, gradient: Array
) -> None:
    """Add `row_count` rows from `start` on, times `derivatives`, whose padding is 0. Only kernels call this."""
    raise NotImplementedError


@inline
def _multiply_four_rows(values: Array, first_row: int, last_row: int, coef: Array) -> Lanes:
    """The products of `coef` with four rows from `first_row` on. Row indices are clamped to `last_row`."""
    width = values.shape[1]
    zero = zeros(np.float64, 4)
    offset_0 = first_row * width
    offset_1 = min(first_row + 1, last_row) * width
    offset_2 = min(first_row + 2, last_row) * width
    offset_3 = min(first_row + 3, last_row) * width
    sums_0 = sums_1 = sums_2 = sums_3 = zero
    for feature in range(0, width, 4):  # Lanes past a row's end are multiplied by zero coefficients.
        factors = load_as(zero, coef, feature)
        sums_0 = fma(load_padded_as(zero, values, offset_0 + feature), factors, sums_0)
        sums_1 = fma(load_padded_as(zero, values, offset_1 + feature), factors, sums_1)
        sums_2 = fma(load_padded_as(zero, values, offset_2 + feature), factors, sums_2)
        sums_3 = fma(load_padded_as(zero, values, offset_3 + feature), factors, sums_3)
    products: Lanes = sum_four_vectors(sums_0, sums_1, sums_2, sums_3)
    return products


@implements(write_tile_margins, Dense)
def _write_row_major_margins(
    rows: Dense, start: int, row_count: int, coef: Array, intercept: float, margins: Array
) -> None:
    last_row = start + row_count - 1
    padded_count = row_count + -row_count % SUM_LANES
    for row in range(0, padded_count, 4):
        products = _multiply_four_rows(rows.values, min(start + row, last_row), last_row, coef)
        store(margins, row, products + full(products, intercept))


@implements(add_tile_gradient, Dense)
def _add_row_major_gradient(rows: Dense, start: int, row_count: int, derivatives: Array, gradient: Array) -> None:
    width = rows.values.shape[1]
    zero = zeros(np.float64, 4)
    for feature in range(0, width, 12):  # Lanes past a row's end are added to the gradient's padding.
        sums_0 = sums_1 = sums_2 = zero
        for row in range(row_count):
            offset = (start + row) * width + feature
            derivative = full(zero, derivatives[as_unsigned(row)])
            sums_0 = fma(load_padded_as(zero, rows.values, offset), derivative, sums_0)
            sums_1 = fma(load_padded_as(zero, rows.values, offset + 4), derivative, sums_1)
            sums_2 = fma(load_padded_as(zero, rows.values, offset + 8), derivative, sums_2)
        for index, sums in enumerate((sums_0, sums_1, sums_2)):
            column = feature + 4 * index
            if column < width:
                store(gradient, column, load_as(zero, gradient, column) + sums)


@inline
def _get_four_columns(values: Array, feature: int, start: int, row_count: int) -> tuple[Array, Array, Array, Array]:
    """A tile's rows of four columns from `feature` on. Column indices are clamped to the last."""
    last_feature = values.shape[1] - 1
    return (
        get_span(values[:, feature], start, row_count),
        get_span(values[:, min(feature + 1, last_feature)], start, row_count),
        get_span(values[:, min(feature + 2, last_feature)], start, row_count),
        get_span(values[:, min(feature + 3, last_feature)], start, row_count),
    )


@implements(write_tile_margins, ColumnMajor)
def _write_column_major_margins(
    rows: ColumnMajor, start: int, row_count: int, coef: Array, intercept: float, margins: Array
) -> None:
    zero = zeros(np.float64, SUM_LANES)
    for feature in range(0, rows.values.shape[1], 4):
        column_0, column_1, column_2, column_3 = _get_four_columns(rows.values, feature, start, row_count)
        coef_0 = full(zero, coef[feature])
        coef_1 = full(zero, coef[feature + 1])
        coef_2 = full(zero, coef[feature + 2])
        coef_3 = full(zero, coef[feature + 3])
        for row in range(0, row_count, SUM_LANES):
            sums = load_as(zero, margins, row) if feature else full(zero, intercept)
            sums = fma(load_padded_as(zero, column_0, row), coef_0, sums)
            sums = fma(load_padded_as(zero, column_1, row), coef_1, sums)
            sums = fma(load_padded_as(zero, column_2, row), coef_2, sums)
            sums = fma(load_padded_as(zero, column_3, row), coef_3, sums)
            store(margins, row, sums)


@implements(add_tile_gradient, ColumnMajor)
def _add_column_major_gradient(
    rows: ColumnMajor, start: int, row_count: int, derivatives: Array, gradient: Array
) -> None:
    for feature in range(0, rows.values.shape[1], 4):
        column_0, column_1, column_2, column_3 = _get_four_columns(rows.values, feature, start, row_count)
        zero = zeros(np.float64, SUM_LANES)
        sums_0 = sums_1 = sums_2 = sums_3 = zero
        for row in range(0, row_count, SUM_LANES):
            factors = load_as(zero, derivatives, row)
            sums_0 = fma(load_padded_as(zero, column_0, row), factors, sums_0)
            sums_1 = fma(load_padded_as(zero, column_1, row), factors, sums_1)
            sums_2 = fma(load_padded_as(zero, column_2, row), factors, sums_2)
            sums_3 = fma(load_padded_as(zero, column_3, row), factors, sums_3)
        products = sum_four_vectors(sums_0, sums_1, sums_2, sums_3)
        store(gradient, feature, load_as(products, gradient, feature) + products)


@kernel
def predict_tiles(
    rows: Dense | ColumnMajor, start: int, coef: Array, intercept: float, scratch: Array, out: Array
) -> bool:
    """Fill the vector `out` with the margins of the rows from `start` on, and return whether all are finite.

    `scratch` has the shape (tile rows,), which is a multiple of `SUM_LANES`.
    """
    is_finite = True
    for tile_start in range(0, out.size, scratch.size):
        tile_out = get_span(out, tile_start, min(scratch.size, out.size - tile_start))
        write_tile_margins(rows, start + tile_start, tile_out.size, coef, intercept, scratch)
        for index in range(tile_out.size):
            margin = scratch[index]
            is_finite &= abs(margin) < np.inf
            tile_out[index] = margin
    return is_finite


@kernel
def sum_tiles(
    loss: RowLoss,
    rows: Dense | ColumnMajor,
    targets: Array,
    weights: Array | None,
    start: int,
    stop: int,
    coef: Array,
    scratch: Array,
    gradient: Array,
) -> float:
    """Add the rows from `start` to `stop` to `gradient`, and return their total loss.

    `targets` and `weights` have the shape (rows,). `coef` includes the intercept. `scratch` is as for `predict_tiles`.
    """
    zero = losses = derivative_sums = zeros(np.float64, SUM_LANES)
    for tile_start in range(start, stop, scratch.size):
        row_count = min(scratch.size, stop - tile_start)
        write_tile_margins(rows, tile_start, row_count, coef, coef[-SUM_LANES], scratch)
        for row in range(0, row_count, SUM_LANES):
            row_targets = load_padded_as(zero, targets, tile_start + row)
            margins = load_as(zero, scratch, row)
            row_weights = load_weights(None, zero, row, row_count)
            if weights is not None:
                row_weights = row_weights * load_padded_as(zero, weights, tile_start + row)
            derivatives = row_weights * compute_loss_derivative(loss, row_targets, margins)
            losses = fma(row_weights, compute_loss(loss, row_targets, margins), losses)
            derivative_sums = derivative_sums + derivatives
            store(scratch, row, derivatives)
        add_tile_gradient(rows, tile_start, row_count, scratch, gradient)
    gradient[-SUM_LANES] += sum_lanes(derivative_sums)
    return float(sum_lanes(losses))
