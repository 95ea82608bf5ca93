"""Count one or two columns of labels in [0, `MAX_LABELS`), in a fixed table with a row and a column per label."""

import numpy as np

from fastml._counting.kernels.cells import add_to_cells
from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import LANES, Lanes, count_true_lanes, full, load_padded_as, select, store, with_dtype, zeros
from fastml._runtime.vector_math import convert_to_index

MAX_LABELS = 32
# The padding keeps the copies of a table from mapping to the same cache sets.
TABLE_SIZE = MAX_LABELS * MAX_LABELS + 8
# With short tiles, the hardware prefetches the next tile while this one is counted.
TILE_ROWS = 256
# Weights below this cannot sum to `MAX_TOTAL_WEIGHT`, so their sum needs no check.
_MAX_SAFE_WEIGHT = 1e280


@kernel
def bincount_few_labels(
    column_labels: Array,
    row_labels: Array | None,
    weights: Array | None,
    start: int,
    stop: int,
    cells: Array,
    tables: Array,
) -> bool:
    """Add the rows from `start` to `stop` to `tables`. Return whether all their labels and weights are in range.

    `column_labels` and `row_labels` select a row's cell in the table. They and `weights` are (rows,). `tables` is
    (copies, `TABLE_SIZE`), and `cells` is scratch of shape (`TILE_ROWS`,).
    """
    like = zeros(np.int32, LANES)
    for tile_start in range(start, stop, TILE_ROWS):
        tile_size = select(stop - tile_start < TILE_ROWS, stop - tile_start, TILE_ROWS)
        are_all_valid = like == like
        for offset in range(0, tile_size, LANES):
            cell_indices, is_valid = _load_labels(get_span(column_labels, tile_start, tile_size), offset)
            if row_labels is not None:
                row_indices, is_row_valid = _load_labels(get_span(row_labels, tile_start, tile_size), offset)
                cell_indices = cell_indices + row_indices * full(like, MAX_LABELS)
                is_valid = is_valid & is_row_valid
            if weights is not None:
                like_weight = with_dtype(like, weights.dtype)
                weight = load_padded_as(like_weight, get_span(weights, tile_start, tile_size), offset)
                is_valid = is_valid & (full(weight, 0) <= weight) & (weight < full(weight, _MAX_SAFE_WEIGHT))
            store(cells, offset, cell_indices)
            are_all_valid = are_all_valid & is_valid
        if count_true_lanes(are_all_valid) < LANES:
            return False
        add_to_cells(get_span(cells, 0, tile_size), weights, tile_start, tables)
    return True


@inline
def _load_labels(labels: Array, offset: int) -> tuple[Lanes, Lanes]:
    """A vector of labels as int32, and the mask of those that are integers in [0, `MAX_LABELS`)."""
    like = with_dtype(zeros(np.int32, LANES), labels.dtype)
    return convert_to_index(load_padded_as(like, labels, offset), 0, MAX_LABELS - 1)


@kernel
def compact_tables(tables: Array, used_labels: Array) -> tuple[int, int]:
    """Sum `tables`, (copies, `TABLE_SIZE`), and pack the non-empty rows and columns at the start of the first copy.

    Returns the packed shape. The labels of its rows and columns are written to `used_labels`, (2, `MAX_LABELS`).
    """
    table = tables[0]
    used_row_bits = 0
    used_column_bits = 0
    for copy in range(1, len(tables)):
        for cell in range(TABLE_SIZE):
            table[cell] += tables[copy, cell]
    for row in range(MAX_LABELS):
        occupied_bits = 0
        for column in range(MAX_LABELS):
            occupied_bits |= (table[row * MAX_LABELS + column] > 0) << column
        used_row_bits = used_row_bits | (occupied_bits != 0) << row
        used_column_bits = used_column_bits | occupied_bits
    height = _list_set_bits(used_row_bits, used_labels[0])
    width = _list_set_bits(used_column_bits, used_labels[1])
    for row in range(height):
        for column in range(width):
            table[row * width + column] = table[used_labels[0, row] * MAX_LABELS + used_labels[1, column]]
    return height, width


@inline
def _list_set_bits(bits: int, positions: Array) -> int:
    """Write the positions of the set bits to the start of `positions`, (`MAX_LABELS`,), and return their count."""
    count = 0
    for position in range(MAX_LABELS):
        positions[count] = position  # Branch-free: the next iteration overwrites this unless the bit is set.
        count = count + (bits >> position & 1)
    return count
