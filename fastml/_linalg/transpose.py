"""Transpose rows of a matrix into one vector per feature, so that each lane processes a different row."""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline
from fastml._runtime.memory import get_item_bits, get_span, prefetch
from fastml._runtime.simd import (
    WIDE,
    full,
    gather_as,
    get_lane_count,
    get_lane_indices,
    load,
    load_as,
    load_padded_as,
    select,
    store,
    transpose_square,
    with_dtype,
)

NO_ORDER = np.empty(0, np.uint32)
# With up to this many features, gathering each feature is faster than transposing in registers.
_MAX_GATHERED_FEATURES = 16
_CACHE_LINE_BITS = 512
_MAX_PREFETCHED_LINES = 8


class RowBlock(NamedTuple):
    """A subset of a matrix's rows. `get_row_index` maps a position in the block to a row of the matrix."""

    rows: Array  # (rows, features), the entire matrix.
    order: Array  # (size,), the row index at each position. `NO_ORDER` if the rows are consecutive.
    start: int  # The first row's index, if the rows are consecutive.
    size: int


# A `RowBlock`, or a plain tuple of its fields, which is cheaper to pass from Python to a kernel.
Block = tuple[Array, Array, int, int]


@inline
def get_row_index(order: Array, start: int, position: int) -> int:
    """Return the row index at a `position` of a block: from `order`, or counted from `start` if `order` is empty."""
    return as_signed(order[as_unsigned(position)]) if order.size else start + position


@inline
def prefetch_row(rows: Array, row: int) -> None:
    """Prefetch the first cache lines of a row of `rows` (rows, features). The hardware prefetcher loads the rest."""
    line_values = _CACHE_LINE_BITS // as_signed(get_item_bits(rows))
    max_values = _MAX_PREFETCHED_LINES * line_values
    for feature in range(0, select(rows.shape[1] < max_values, rows.shape[1], max_values), line_values):
        prefetch((rows,), row * rows.shape[1] + feature)


@inline
def transpose_to_columns(
    block: Block, first_position: int, origin: Array, scale: float, scratch: Array, columns: Array, stride: int
) -> None:
    """Write ``(row - origin) * scale``, computed in float64, for one vector of rows from `first_position` on.

    `columns` receives one vector per feature, `stride` values apart. Lanes past the end of the block repeat its last
    row. `origin` has shape (features + lanes,). `scratch` holds that many vectors, and may be `columns`.
    """
    rows, order, start, size = block
    width = rows.shape[1]
    lane_count = get_lane_count(columns)
    like_float64 = with_dtype(full(columns, 0), np.float64)
    if width <= _MAX_GATHERED_FEATURES and first_position + lane_count <= size:
        like_int64 = with_dtype(like_float64, np.int64)
        if order.size:
            row_indices = load_as(like_int64, order, first_position)
        else:
            row_indices = get_lane_indices(like_int64) + full(like_int64, start + first_position)
        row_offsets = row_indices * full(like_int64, width)
        for feature in range(width):
            values = gather_as(like_float64, get_span(rows, feature, rows.size - feature), row_offsets)
            centred = values - full(like_float64, origin[feature])
            store(columns, feature * stride, centred * full(like_float64, scale))
        return
    for lane in range(lane_count):
        position = first_position + lane
        row = get_row_index(order, start, select(position < size, position, size - 1))
        if position + lane_count < order.size:
            prefetch_row(rows, as_signed(order[position + lane_count]))
        for feature in range(0, width, lane_count):  # Values past the end of the row go to unused columns.
            values = load_padded_as(like_float64, rows, row * width + feature)
            centred = values - load_as(like_float64, origin, feature)
            store(scratch, (feature + lane) * lane_count, centred * full(like_float64, scale))
    for feature in range(0, width, lane_count):
        transpose_square(scratch, feature * lane_count)
    for feature in range(width):
        store(columns, feature * stride, load(scratch, feature * lane_count))


@inline
def transpose_to_strip(
    block: Block, first_position: int, origin: Array, scale: float, scratch: Array, strip: Array
) -> None:
    """As `transpose_to_columns`, for `WIDE` vectors of rows. `strip` has shape (features * WIDE * lanes,)."""
    lane_count = get_lane_count(strip)
    for vector_index in range(WIDE):
        offset = vector_index * lane_count
        columns = get_span(strip, offset, strip.size - offset)
        transpose_to_columns(block, first_position + offset, origin, scale, scratch, columns, WIDE * lane_count)
