"""The products of a group of rows with coefficients. `rows.py` describes the layout.

Two rows of coefficients, an even and an odd one, are handled together, so that each loaded value is used twice.
"""

import numpy as np

from fastml._inputs.kernels.features import Dense, Sparse
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, implements, inline
from fastml._runtime.memory import get_item_bits, get_span, prefetch
from fastml._runtime.simd import (
    Lanes,
    fma,
    full,
    get_lane_count,
    load,
    load_as,
    select,
    store,
    sum_four_vectors,
    sum_lanes,
    zeros,
)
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

# After this many cache lines of a row, the hardware prefetcher takes over.
_MAX_PREFETCH_LINES = 32
_CACHE_LINE_BITS = 512


def write_margins(
    rows: Dense | Sparse,
    noise: Noise | None,
    group: Array,
    upcoming: Array,
    has_gradient: bool,
    coefs: Array,
    planes: Array,
) -> None:
    """Write the margins of the rows in `group`, without intercepts, to `planes`. Only kernels call this.

    `group` and `upcoming` hold equally many row indices, at most `GROUP_SIZE`. `coefs` has the shape (outputs, stride),
    with an even number of outputs. The `upcoming` rows are prefetched. With `has_gradient`, half of them are left to
    `add_gradient`, which keeps the memory bus busy during both.
    """
    raise NotImplementedError


@implements(write_margins, Dense)
def _write_dense_margins(
    rows: Dense, noise: Noise | None, group: Array, upcoming: Array, has_gradient: bool, coefs: Array, planes: Array
) -> None:
    width = rows.values.shape[1]
    stride = coefs.shape[1]
    unrolled_count = count_unrolled_rows(rows, group)
    zero = zeros(np.float64, GROUP_SIZE)
    for lane in range(0, unrolled_count, 4):
        out = get_span(planes, lane, planes.size - lane)
        ahead = get_span(upcoming, lane, 4)
        second_pair = select(has_gradient, 0, 2)  # Repeating the first pair skips the second without a branch.
        prefetch_offsets = (
            ahead[0] * width,
            ahead[1] * width,
            ahead[second_pair] * width,
            ahead[second_pair + 1] * width,
        )
        _write_four_margins(rows, noise, get_span(group, lane, 4), prefetch_offsets, coefs, out)
    for lane in range(unrolled_count, group.size):
        for output in range(0, len(coefs), 2):
            coef_pair = get_span(coefs, output * stride, 2 * stride)
            even_sums = odd_sums = zero
            for feature in range(0, width, GROUP_SIZE):
                prefetch((rows.values,), upcoming[lane] * width + feature + GROUP_SIZE - 1)
                values = load_features(rows, noise, zero, group[lane], feature, False)
                even_coef = load_as(zero, coef_pair, feature)
                odd_coef = load_as(zero, coef_pair, stride + feature)
                even_sums, odd_sums = _add_products(values, even_coef, odd_coef, even_sums, odd_sums)
            planes[output * GROUP_SIZE + lane] = sum_lanes(even_sums)
            planes[(output + 1) * GROUP_SIZE + lane] = sum_lanes(odd_sums)
    for row in upcoming:
        prefetch((rows.values,), row * width)


@inline
def _write_four_margins(
    rows: Dense, noise: Noise | None, row_indices: Array, prefetch_offsets: tuple[int, ...], coefs: Array, out: Array
) -> None:
    """Write the first four lanes of each plane of `out`. `row_indices` has the shape (4,)."""
    width = rows.values.shape[1]
    stride = coefs.shape[1]
    zero = full(coefs, 0)
    row_0 = row_indices[0]
    row_1 = row_indices[1]
    row_2 = row_indices[2]
    row_3 = row_indices[3]
    for block_start in range(0, width, FEATURE_BLOCK_SIZE):
        for output in range(0, len(coefs), 2):
            coef_pair = get_span(coefs, output * stride, 2 * stride)
            even_0 = even_1 = even_2 = even_3 = zero
            odd_0 = odd_1 = odd_2 = odd_3 = zero
            for feature in range(block_start, min(block_start + FEATURE_BLOCK_SIZE, width), get_lane_count(zero)):
                # Spread over the loop, the prefetches overlap with the products. A burst would stall those.
                if not output:
                    for offset in prefetch_offsets:
                        prefetch((rows.values,), offset + feature + get_lane_count(zero) - 1)
                even_coef = load(coef_pair, feature)
                odd_coef = load(coef_pair, stride + feature)
                values = load_features(rows, noise, zero, row_0, feature, True)
                even_0, odd_0 = _add_products(values, even_coef, odd_coef, even_0, odd_0)
                values = load_features(rows, noise, zero, row_1, feature, True)
                even_1, odd_1 = _add_products(values, even_coef, odd_coef, even_1, odd_1)
                values = load_features(rows, noise, zero, row_2, feature, True)
                even_2, odd_2 = _add_products(values, even_coef, odd_coef, even_2, odd_2)
                values = load_features(rows, noise, zero, row_3, feature, True)
                even_3, odd_3 = _add_products(values, even_coef, odd_coef, even_3, odd_3)
            is_first_block = block_start == 0
            _store_or_add(out, output * GROUP_SIZE, sum_four_vectors(even_0, even_1, even_2, even_3), is_first_block)
            _store_or_add(out, (output + 1) * GROUP_SIZE, sum_four_vectors(odd_0, odd_1, odd_2, odd_3), is_first_block)


@inline
def _add_products(
    values: Lanes, even_coef: Lanes, odd_coef: Lanes, even_sums: Lanes, odd_sums: Lanes
) -> tuple[Lanes, Lanes]:
    return fma(values, even_coef, even_sums), fma(values, odd_coef, odd_sums)


@inline
def _store_or_add(out: Array, offset: int, sums: Lanes, is_first_block: bool) -> None:
    store(out, offset, sums if is_first_block else sums + load_as(sums, out, offset))


@implements(write_margins, Sparse)
def _write_sparse_margins(
    rows: Sparse, noise: Noise | None, group: Array, upcoming: Array, has_gradient: bool, coefs: Array, planes: Array
) -> None:
    stride = coefs.shape[1]
    for lane in range(group.size):
        start, entry_count = get_row_extent(rows, upcoming[lane])
        _prefetch_span(rows.columns, start, entry_count)
        _prefetch_span(rows.values, start, entry_count)
        prefetch_columns(rows, group[lane], coefs)
    for lane in range(group.size):
        start, entry_count = get_row_extent(rows, group[lane])
        columns = get_span(rows.columns, start, entry_count)
        values = get_span(rows.values, start, entry_count)
        for output in range(0, len(coefs), 2):
            even_coef = get_span(coefs, output * stride, stride)
            odd_coef = get_span(coefs, (output + 1) * stride, stride)
            even_sum = odd_sum = 0.0
            for entry in range(columns.size):
                column = as_unsigned(columns[entry])
                value = apply_entry_noise(noise, group[lane], entry, column, values[entry])
                even_sum += value * even_coef[column]
                odd_sum += value * odd_coef[column]
            planes[output * GROUP_SIZE + lane] = even_sum
            planes[(output + 1) * GROUP_SIZE + lane] = odd_sum


@inline
def _prefetch_span(values: Array, start: int, size: int) -> None:
    """Prefetch the first cache lines of ``values[start : start + size]``."""
    items_per_line = _CACHE_LINE_BITS // as_signed(get_item_bits(values))
    for offset in range(0, min(size + items_per_line - 1, _MAX_PREFETCH_LINES * items_per_line), items_per_line):
        prefetch((values,), start + offset)
