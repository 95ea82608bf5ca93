"""The joint entropy of every pair of columns, which are encoded in one byte per row.

With few levels, each nonzero code has a bitmap of its rows, and a cell of a contingency table is the population count
of the intersection of two bitmaps. With more levels, the tables are filled by a bincount.
"""

import numpy as np

from fastml._counting.kernels.entropies import compute_count_entropy
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import fill_zeros, get_span
from fastml._runtime.simd import (
    count_ones,
    full,
    get_lane_count,
    load,
    load_padded_as,
    pack_mask_bits,
    select,
    sum_lanes,
    zeros,
)

# One bincount pass pairs a column with this many others, which gives its loop that many independent stores.
COLUMNS_PER_PASS = 4
# The rows that are transposed together: one cache line of each output column.
TRANSPOSE_ROWS = 64
# Bitmaps are intersected in chunks of this many uint64, so that two chunks stay in the L1 cache.
_CHUNK_SIZE = 512


@kernel
def transpose_to_bytes(block: Array, lowest: int, first_row: int, scratch: Array, codes: Array) -> int:
    """Write ``(block - lowest).T`` to ``codes[:, first_row:]``. Return the bitwise OR of the untruncated differences.

    `block` is (block rows, columns), `codes` is (columns, rows), and `scratch` is (`TRANSPOSE_ROWS` * columns,).
    """
    column_count = block.shape[1]
    code_bits = as_unsigned(0)
    for start in range(0, len(block), TRANSPOSE_ROWS):
        row_count = min(TRANSPOSE_ROWS, len(block) - start)
        values = get_span(block, start * column_count, row_count * column_count)
        for i in range(values.size):
            code = as_unsigned(values[i]) - as_unsigned(lowest)
            code_bits = code_bits | code
            scratch[i] = code
        for column in range(column_count):
            column_codes = get_span(codes, column * codes.shape[1] + first_row + start, row_count)
            for i in range(row_count):
                column_codes[i] = scratch[as_unsigned(i * column_count + column)]
    return code_bits


@kernel
def find_max_codes(codes: Array, max_codes: Array) -> None:
    """Write each column's maximum to `max_codes`, of shape (columns,). `codes` is (columns, rows)."""
    for column in range(len(codes)):
        column_codes = get_span(codes, column * codes.shape[1], codes.shape[1])
        max_code = np.uint8(0)
        for i in range(column_codes.size):
            max_code = select(column_codes[i] > max_code, column_codes[i], max_code)
        max_codes[column] = max_code


@kernel
def write_bitmaps(codes: Array, bitmaps: Array, bit_counts: Array) -> None:
    """Write the bitmap of ``codes == i + 1`` to ``bitmaps[i]``, and its population count to ``bit_counts[i]``.

    `codes` is one column, (rows,). `bitmaps` is uint64 of shape (max code, bitmap size), with its padding zeroed.
    """
    like = zeros(np.uint8, 64)
    for index in range(len(bitmaps)):
        bitmap = get_span(bitmaps, index * bitmaps.shape[1], bitmaps.shape[1])
        for offset in range((codes.size + 63) // 64):
            bitmap[offset] = pack_mask_bits(load_padded_as(like, codes, 64 * offset) == full(like, index + 1))
        totals = full(bitmap, 0)
        for offset in range(0, bitmap.size, get_lane_count(bitmap)):
            totals = totals + count_ones(load(bitmap, offset))
        bit_counts[index] = sum_lanes(totals)


@kernel
def count_intersections(first: Array, second: Array, intersections: Array) -> None:
    """Add the population count of ``first[i] & second[j]`` to ``intersections[i, j]``, in 2 x 2 register tiles.

    `first` is (m, bitmap size) and `second` is (n, bitmap size), where the size is a multiple of the vector width.
    `intersections` is (m + 1, n + 1). Its last row and column are padding, and receive meaningless values.
    """
    bitmap_size = first.shape[1]
    for start in range(0, bitmap_size, _CHUNK_SIZE):
        chunk_size = min(_CHUNK_SIZE, bitmap_size - start)
        for i in range(0, len(first), 2):
            first_0 = get_span(first, i * bitmap_size + start, chunk_size)
            first_1 = get_span(first, min(i + 1, len(first) - 1) * bitmap_size + start, chunk_size)
            for j in range(0, len(second), 2):
                second_0 = get_span(second, j * bitmap_size + start, chunk_size)
                second_1 = get_span(second, min(j + 1, len(second) - 1) * bitmap_size + start, chunk_size)
                counts_00 = counts_01 = counts_10 = counts_11 = full(first, 0)
                for offset in range(0, chunk_size, get_lane_count(first)):
                    counts_00 = counts_00 + count_ones(load(first_0, offset) & load(second_0, offset))
                    counts_01 = counts_01 + count_ones(load(first_0, offset) & load(second_1, offset))
                    counts_10 = counts_10 + count_ones(load(first_1, offset) & load(second_0, offset))
                    counts_11 = counts_11 + count_ones(load(first_1, offset) & load(second_1, offset))
                intersections[i, j] += as_signed(sum_lanes(counts_00))
                intersections[i, j + 1] += as_signed(sum_lanes(counts_01))
                intersections[i + 1, j] += as_signed(sum_lanes(counts_10))
                intersections[i + 1, j + 1] += as_signed(sum_lanes(counts_11))


@kernel
def compute_bitmap_entropies(
    intersections: Array,
    first_offsets: Array,
    second_offsets: Array,
    bit_counts: Array,
    row_count: int,
    is_corrected: bool,
    table: Array,
    entropies: Array,
) -> None:
    """Write the joint entropies of two groups of m and n columns to `entropies`, of shape (m, n).

    `first_offsets`, (m + 1,), and `second_offsets`, (n + 1,), delimit each column's bitmaps in `bit_counts`.
    `intersections` comes from `count_intersections`, and `table` is flat scratch for one contingency table.
    The code 0 has no bitmap, so its cells are the margins minus the cells of the other codes.
    """
    for i in range(first_offsets.size - 1):
        for j in range(second_offsets.size - 1):
            height = first_offsets[i + 1] - first_offsets[i] + 1
            width = second_offsets[j + 1] - second_offsets[j] + 1
            table[0] = row_count
            for second_code in range(1, width):
                table[second_code] = bit_counts[second_offsets[j] + second_code - 1]
                table[0] -= table[second_code]
            for first_code in range(1, height):
                table[first_code * width] = bit_counts[first_offsets[i] + first_code - 1]
                for second_code in range(1, width):
                    first_bitmap = first_offsets[i] - first_offsets[0] + first_code - 1
                    second_bitmap = second_offsets[j] - second_offsets[0] + second_code - 1
                    joint_count = intersections[first_bitmap, second_bitmap]
                    table[first_code * width + second_code] = joint_count
                    table[first_code * width] -= joint_count
                    table[second_code] -= joint_count
                table[0] -= table[first_code * width]
            entropies[i, j] = compute_count_entropy(get_span(table, 0, height * width), row_count, is_corrected)


@inline
def _add_row(table: Array, cell: int, weights: Array | None, row: int) -> None:
    if weights is None:
        table[cell] += table.dtype.type(1)
    else:
        table[cell] += weights[row]


@kernel
def compute_bincount_entropies(
    codes: Array,
    level_counts: Array,
    column: int,
    first_other: int,
    weights: Array | None,
    total_weight: float,
    is_corrected: bool,
    tables: Array,
    entropies: Array,
) -> None:
    """Write to ``entropies[i]`` the joint entropy of the columns `column` and ``first_other + i``.

    `codes` is (columns, rows), `level_counts` is (columns,) and `weights` is (rows,). `tables` is flat scratch for
    `COLUMNS_PER_PASS` contingency tables.
    """
    row_count = codes.shape[1]
    height = level_counts[column]
    last_other = first_other + entropies.size - 1
    column_codes = get_span(codes, column * row_count, row_count)
    for other_0 in range(first_other, last_other + 1, COLUMNS_PER_PASS):
        # The last pass repeats the last column to fill its four tables.
        other_1 = min(other_0 + 1, last_other)
        other_2 = min(other_0 + 2, last_other)
        other_3 = min(other_0 + 3, last_other)
        width = max(level_counts[other_0], level_counts[other_1], level_counts[other_2], level_counts[other_3])
        codes_0 = get_span(codes, other_0 * row_count, row_count)
        codes_1 = get_span(codes, other_1 * row_count, row_count)
        codes_2 = get_span(codes, other_2 * row_count, row_count)
        codes_3 = get_span(codes, other_3 * row_count, row_count)
        cell_count = height * width
        fill_zeros(tables, COLUMNS_PER_PASS * cell_count)
        table_0 = get_span(tables, 0, cell_count)
        table_1 = get_span(tables, cell_count, cell_count)
        table_2 = get_span(tables, 2 * cell_count, cell_count)
        table_3 = get_span(tables, 3 * cell_count, cell_count)
        for row in range(row_count):
            offset = as_unsigned(column_codes[row]) * as_unsigned(width)
            _add_row(table_0, offset + codes_0[row], weights, row)
            _add_row(table_1, offset + codes_1[row], weights, row)
            _add_row(table_2, offset + codes_2[row], weights, row)
            _add_row(table_3, offset + codes_3[row], weights, row)
        for index in range(min(COLUMNS_PER_PASS, last_other + 1 - other_0)):
            table = get_span(tables, index * cell_count, cell_count)
            entropies[other_0 + index - first_other] = compute_count_entropy(table, total_weight, is_corrected)
