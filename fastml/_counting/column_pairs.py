"""The joint entropy of every pair of columns that have at most 256 levels.

With few levels and no weights, each level is a bitmap of its rows, and a cell of a pair's contingency table is the
population count of the intersection of two bitmaps. Otherwise, each pair's table is filled by a bincount.
"""

import itertools

import numpy as np

from fastml._counting.kernels.column_pairs import (
    COLUMNS_PER_PASS,
    TRANSPOSE_ROWS,
    compute_bincount_entropies,
    compute_bitmap_entropies,
    count_intersections,
    find_max_codes,
    transpose_to_bytes,
    write_bitmaps,
)
from fastml._inputs.kernels.checks import find_min_max
from fastml._runtime.arrays import Array, ScratchBuffer, allocate_aligned, as_readonly
from fastml._runtime.pool import BLOCK_VALUES, map_blocks, map_tasks, split_blocks
from fastml._runtime.simd import BITS_PER_CYCLE

MAX_LEVELS = 256
# The bitmaps on each side of one task. Their chunks stay in the L2 cache.
_TASK_BITMAPS = 48
# The table increments in one bincount task.
_TASK_INCREMENTS = 1 << 23
_TRANSPOSE_BUFFER = ScratchBuffer()
_PAIR_TABLES_BUFFER = ScratchBuffer()


def encode_as_bytes(matrix: Array) -> Array | None:
    """Byte codes of shape (columns, rows) for a contiguous integer matrix, or None if its range is too wide."""
    flat = matrix.ravel()
    column_count = matrix.shape[1]
    codes = np.empty(matrix.shape[::-1], np.uint8)
    block_rows = max(BLOCK_VALUES // column_count // TRANSPOSE_ROWS, 1) * TRANSPOSE_ROWS

    def try_encoding(lowest: int) -> bool:
        def encode_block(block: slice) -> int:
            scratch = _TRANSPOSE_BUFFER.get_array(TRANSPOSE_ROWS * column_count, np.uint8)
            return transpose_to_bytes(matrix[block], lowest, block.start, scratch, codes)

        return max(map_blocks(encode_block, len(matrix), block_rows)) < MAX_LEVELS

    # The minimum is first guessed from a prefix, which usually saves a pass.
    prefix_min, prefix_max = find_min_max(flat[: 1 << 14])
    if prefix_max - prefix_min >= MAX_LEVELS or prefix_max >= 2**63:
        return None
    if try_encoding(prefix_min):
        return codes
    exact_min = min(map_blocks(lambda block: find_min_max(flat[block])[0], flat.size))
    return codes if try_encoding(exact_min) else None


def compute_joint_entropies(codes: Array, weights: Array | None, is_corrected: bool) -> Array:
    """The symmetric matrix of joint entropies of `codes`, of shape (columns, rows). Its diagonal has their entropies.

    `is_corrected` applies the Miller-Madow correction.
    """
    column_count, row_count = codes.shape
    max_codes = np.empty(column_count, np.int64)
    map_blocks(
        lambda block: find_max_codes(codes[block], max_codes[block]), column_count, 4 * BLOCK_VALUES // row_count
    )
    entropies = np.zeros((column_count, column_count))
    # Per row of a pair, a bincount takes about one cycle, and bitmaps take one bit for each pair of levels.
    if weights is None and max_codes.mean() ** 2 < BITS_PER_CYCLE and row_count >= 256:
        _fill_by_bitmaps(as_readonly(codes), max_codes, is_corrected, entropies)
    else:
        _fill_by_bincount(as_readonly(codes), max_codes + 1, weights, is_corrected, entropies)
    return np.asarray(np.triu(entropies) + np.triu(entropies, 1).T)


def _build_bitmaps(codes: Array, offsets: Array) -> tuple[Array, Array]:
    """A bitmap for each nonzero code of each column, and its population count. `offsets` delimits the columns."""
    column_count, row_count = codes.shape
    bitmap_size = -(-row_count // 512) * 8  # In uint64, rounded up to a multiple of 512 bits.
    bitmaps = allocate_aligned(offsets[-1] * bitmap_size, np.uint64).reshape(-1, bitmap_size)
    bitmaps[:, -8:] = 0
    bit_counts = np.empty(offsets[-1], np.int64)

    def write_columns(columns: slice) -> None:
        for column in range(columns.start, columns.stop):
            bitmap_slice = slice(offsets[column], offsets[column + 1])
            write_bitmaps(codes[column], bitmaps[bitmap_slice], bit_counts[bitmap_slice])

    map_blocks(write_columns, column_count, 2 * BLOCK_VALUES // row_count)
    return bitmaps, bit_counts


def _fill_by_bitmaps(codes: Array, max_codes: Array, is_corrected: bool, entropies: Array) -> None:
    """Fill the upper triangle of `entropies`. Each task intersects the bitmaps of two groups of columns."""
    column_count, row_count = codes.shape
    offsets = np.r_[0, max_codes.cumsum()]
    bitmaps, bit_counts = _build_bitmaps(codes, offsets)

    def fill_tile(tile: tuple[slice, slice]) -> None:
        first_columns, second_columns = tile
        first_offsets = offsets[first_columns.start : first_columns.stop + 1]
        second_offsets = offsets[second_columns.start : second_columns.stop + 1]
        first_bitmaps = bitmaps[first_offsets[0] : first_offsets[-1]]
        second_bitmaps = bitmaps[second_offsets[0] : second_offsets[-1]]
        intersections = np.zeros((len(first_bitmaps) + 1, len(second_bitmaps) + 1), np.int64)
        count_intersections(first_bitmaps, second_bitmaps, intersections)
        table = _PAIR_TABLES_BUFFER.get_array((max_codes.max() + 1) ** 2, np.float64)
        tile_entropies = np.empty(entropies[tile].shape)
        compute_bitmap_entropies(
            intersections, first_offsets, second_offsets, bit_counts, row_count, is_corrected, table, tile_entropies
        )
        entropies[tile] = tile_entropies

    # A task takes fewer bitmaps if they are long, which bounds its duration.
    task_bitmaps = min(_TASK_BITMAPS, max(2**13 // int(bitmaps.shape[1] ** 0.5), 2))
    column_groups = split_blocks(column_count, int(task_bitmaps / max(max_codes.mean(), 1)))
    map_tasks(fill_tile, list(itertools.combinations_with_replacement(column_groups, 2)))


def _fill_by_bincount(
    codes: Array, level_counts: Array, weights: Array | None, is_corrected: bool, entropies: Array
) -> None:
    """Fill the upper triangle of `entropies`. Each task pairs one column with several consecutive columns."""
    column_count, row_count = codes.shape
    total_weight = float(row_count if weights is None else weights.sum(dtype=np.float64))
    dtype = np.int32 if weights is None and row_count < 2**31 else np.float64
    task_columns = max(_TASK_INCREMENTS // row_count // COLUMNS_PER_PASS, 1) * COLUMNS_PER_PASS
    scratch_size = COLUMNS_PER_PASS * int(level_counts.max()) ** 2

    def run_task(task: tuple[int, int]) -> None:
        column, start = task
        tables = _PAIR_TABLES_BUFFER.get_array(scratch_size, dtype)
        out = entropies[column, start : start + task_columns]
        compute_bincount_entropies(codes, level_counts, column, start, weights, total_weight, is_corrected, tables, out)

    tasks = [(column, start) for column in range(column_count) for start in range(column, column_count, task_columns)]
    if column_count * column_count * row_count < BLOCK_VALUES:  # Too little work to justify waking a thread.
        for task in tasks:
            run_task(task)
    else:
        map_tasks(run_task, tasks)
