"""Add a group of rows, times the derivatives of their losses, to a gradient. `rows.py` describes the layout."""

import numpy as np

from fastml._inputs.kernels.features import Dense, Sparse
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, implements, inline
from fastml._runtime.memory import get_span, prefetch
from fastml._runtime.simd import fma, full, load_as, store, zeros
from fastml.linear.kernels.rows import (
    FEATURE_BLOCK_SIZE,
    GROUP_SIZE,
    Noise,
    apply_entry_noise,
    count_unrolled_rows,
    get_row_extent,
    load_features,
    prefetch_columns,
)


def add_gradient(
    rows: Dense | Sparse, noise: Noise | None, group: Array, upcoming: Array, derivatives: Array, gradient: Array
) -> None:
    """Add each row in `group`, times its derivative for each output, to `gradient`. Only kernels call this.

    `group` and `upcoming` are as for `write_margins`. `derivatives` has a plane for each output, and `gradient` the
    shape (outputs, stride).
    """
    raise NotImplementedError


@implements(add_gradient, Dense)
def _add_dense_gradient(
    rows: Dense, noise: Noise | None, group: Array, upcoming: Array, derivatives: Array, gradient: Array
) -> None:
    width = rows.values.shape[1]
    stride = gradient.shape[1]
    unrolled_count = count_unrolled_rows(rows, group)
    zero = zeros(np.float64, GROUP_SIZE)
    for block_start in range(0, width * (len(gradient) > 0), FEATURE_BLOCK_SIZE):  # No blocks for an empty gradient.
        for lane in range(0, unrolled_count, 4):
            lane_derivatives = get_span(derivatives, lane, derivatives.size - lane)
            row_indices = get_span(group, lane, 4)
            _add_four_rows(
                rows, noise, row_indices, get_span(upcoming, lane, 4), block_start, lane_derivatives, gradient
            )
    for lane in range(unrolled_count, group.size):
        for output in range(len(gradient)):
            derivative = full(zero, derivatives[output * GROUP_SIZE + lane])
            row = group[lane]
            sums = get_span(gradient, output * stride, stride)
            for feature in range(0, width, GROUP_SIZE):
                values = load_features(rows, noise, zero, row, feature, False)
                store(sums, feature, fma(values, derivative, load_as(zero, sums, feature)))


@inline
def _add_four_rows(
    rows: Dense,
    noise: Noise | None,
    row_indices: Array,
    upcoming: Array,
    block_start: int,
    derivatives: Array,
    gradient: Array,
) -> None:
    """Add one block of features. `row_indices` and `upcoming` have the shape (4,)."""
    width = rows.values.shape[1]
    stride = gradient.shape[1]
    zero = zeros(np.float64, GROUP_SIZE)
    row_0 = row_indices[0]
    row_1 = row_indices[1]
    row_2 = row_indices[2]
    row_3 = row_indices[3]
    prefetch_offsets = upcoming[2] * width, upcoming[3] * width  # `write_margins` prefetched the first two.
    for feature in range(block_start, min(block_start + FEATURE_BLOCK_SIZE, width), GROUP_SIZE):
        for row_offset in prefetch_offsets:
            prefetch((rows.values,), row_offset + feature + GROUP_SIZE - 1)
        values_0 = load_features(rows, noise, zero, row_0, feature, True)
        values_1 = load_features(rows, noise, zero, row_1, feature, True)
        values_2 = load_features(rows, noise, zero, row_2, feature, True)
        values_3 = load_features(rows, noise, zero, row_3, feature, True)
        for output in range(len(gradient)):
            factors = get_span(derivatives, output * GROUP_SIZE, 4)
            offset = output * stride + feature
            sums = fma(
                values_1, full(zero, factors[1]), fma(values_0, full(zero, factors[0]), load_as(zero, gradient, offset))
            )
            sums = fma(values_3, full(zero, factors[3]), fma(values_2, full(zero, factors[2]), sums))
            store(gradient, offset, sums)


@implements(add_gradient, Sparse)
def _add_sparse_gradient(
    rows: Sparse, noise: Noise | None, group: Array, upcoming: Array, derivatives: Array, gradient: Array
) -> None:
    for row in group:
        prefetch_columns(rows, row, gradient)
    for lane in range(group.size):
        start, entry_count = get_row_extent(rows, group[lane])
        columns = get_span(rows.columns, start, entry_count)
        values = get_span(rows.values, start, entry_count)
        for output in range(len(gradient)):
            sums = get_span(gradient, output * gradient.shape[1], gradient.shape[1])
            derivative = derivatives[output * GROUP_SIZE + lane]
            for entry in range(columns.size * (derivative != 0)):  # No iterations for a derivative of 0.
                column = as_unsigned(columns[entry])
                sums[column] += derivative * apply_entry_noise(noise, group[lane], entry, column, values[entry])
