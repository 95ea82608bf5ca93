"""Pack rows and centres for the distance filter: centre them, scale them, quantise them, and transpose them.

A tile holds `TILE_SIZE` rows, one per vector lane, as consecutive planes of `TILE_SIZE` float32 values:

- the rows' norms;
- for int8 only, their scales, the norms of their quantisation errors, and the sums of their quantised values;
- one plane per word. A word is 32 bits, and holds one float32, two int16 or four int8 features.

A row is approximately its scale times its quantised values.
"""

from typing import NamedTuple

import numpy as np

from fastml._linalg.planes import load_plane
from fastml._linalg.transpose import RowBlock, transpose_to_strip
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, inline, kernel
from fastml._runtime.memory import copy_rows, get_item_bits, get_span
from fastml._runtime.simd import (
    LANES,
    WIDE,
    Lanes,
    absolute,
    add_in_any_order,
    count_true_lanes,
    flip_bits,
    fma,
    full,
    load,
    pack_quantized,
    select,
    sqrt,
    store,
    zeros,
)

TILE_SIZE = WIDE * LANES
# The filter multiplies a tile by this many centres at once. Their sums fill half of the registers.
CENTER_UNROLL = 4

# The header planes of a tile. Only int8 tiles have all four.
NORM_PLANE = 0
SCALE_PLANE = 1
ERROR_PLANE = 2
SUM_PLANE = 3
HEADER_PLANES = 1
INT8_HEADER_PLANES = 4

# The columns of `PackedCenters.statistics`.
HALF_SQUARED_NORM = 0
NEGATIVE_SCALE = 1
NORM_OVER_SCALE = 2
ERROR_OVER_SCALE = 3
STATISTIC_COUNT = 4

# An int16 row is scaled to this norm, so neither a value nor the int32 dot product of two rows can overflow.
INT16_NORM = 32000.0
# Within these limits, a product of two norms or scales stays in float32's range. A row with a larger norm is given
# an infinite one, so the filter rejects no centre for it.
MAX_NORM = 2.0**50
MIN_SCALE = 2.0**-60


class Quantizer(NamedTuple):
    """The map from a row to its packed form: ``(row - origin) * prescale``, quantised to the dtype of `dtype_tag`."""

    origin: Array  # (features + LANES,), padded with zeros.
    prescale: float  # A power of two, common to all rows.
    dtype_tag: Array  # An empty int8, int16 or float32 array. Its type selects the code at compile time.


class PackedCenters(NamedTuple):
    """The centres, in the forms that the filter and the exact distances read."""

    exact: Array  # (centres, features), float64.
    quantized: Array  # (centres, words), stored as float32.
    statistics: Array  # (centres, STATISTIC_COUNT), float32.


@inline
def count_header_planes(dtype_tag: Array) -> int:
    """Return the number of planes that precede a tile's words."""
    return select(get_item_bits(dtype_tag) == 8, INT8_HEADER_PLANES, HEADER_PLANES)


@inline
def count_words(dtype_tag: Array, width: int) -> int:
    """Return the number of words that hold `width` features."""
    return (width * as_signed(get_item_bits(dtype_tag)) + 31) // 32


@inline
def compute_scale(dtype_tag: Array, norm: Lanes) -> Lanes:
    """Return the scale of float32 or int16 rows. It is a function of their norm, so tiles do not store it."""
    scale = norm * full(norm, select(get_item_bits(dtype_tag) == 16, 1 / INT16_NORM, 1.0))
    clamped: Lanes = select(scale < full(norm, MIN_SCALE), full(norm, MIN_SCALE), scale)
    return clamped


@inline
def _pack_tile(width: int, dtype_tag: Array, strip: Array, tile: Array) -> int:
    """Quantise `strip` (features * TILE_SIZE,) into `tile`. Return the number of rows that are NaN or too large."""
    features_per_word = 32 // as_signed(get_item_bits(dtype_tag))
    is_int8 = features_per_word == 4
    zero = zeros(np.float32, TILE_SIZE)
    squared_norm = max_magnitude = squared_error = quantized_sum = zero
    for feature in range(width):
        values = load_plane(zero, strip, feature)
        squared_norm = fma(values, values, squared_norm)
        max_magnitude = select(max_magnitude < absolute(values), absolute(values), max_magnitude)
    norm = sqrt(squared_norm)
    norm = select(norm < full(zero, MAX_NORM), norm, full(zero, np.inf))
    scale = compute_scale(dtype_tag, select(is_int8, max_magnitude * full(zero, 1 / 127), norm))
    inverse_scale = full(zero, 1) / scale
    for word_index in range(count_words(dtype_tag, width)):
        word = zero
        for position in range(features_per_word):
            if word_index * features_per_word + position < width:
                values = load_plane(zero, strip, word_index * features_per_word + position) * inverse_scale
                word, rounded = pack_quantized(dtype_tag, word, position, values)
                squared_error = fma(values - rounded, values - rounded, squared_error)
                quantized_sum = quantized_sum + rounded
        store(tile, (count_header_planes(dtype_tag) + word_index) * TILE_SIZE, word)
    store(tile, NORM_PLANE * TILE_SIZE, norm)
    if is_int8:
        store(tile, SCALE_PLANE * TILE_SIZE, scale)
        store(tile, ERROR_PLANE * TILE_SIZE, sqrt(squared_error) * scale)
        store(tile, SUM_PLANE * TILE_SIZE, quantized_sum)
    return int(TILE_SIZE - count_true_lanes(norm < full(zero, np.inf)))


@kernel
def pack_rows(block: RowBlock, quantizer: Quantizer, scratch: Array, tiles: Array) -> int:
    """Pack a block into `tiles`. Return the number of lanes whose row is NaN or too large.

    `tiles` is flat, with shape (tiles * tile length,). `scratch` has shape ((features + LANES) * (TILE_SIZE + LANES),).
    """
    dtype_tag = quantizer.dtype_tag
    width = block.rows.shape[1]
    strip = get_span(scratch, 0, width * TILE_SIZE)
    transpose_scratch = get_span(scratch, width * TILE_SIZE, scratch.size - width * TILE_SIZE)
    tile_length = (count_header_planes(dtype_tag) + count_words(dtype_tag, width)) * TILE_SIZE
    out_of_range_count = 0
    for tile_index in range(tiles.size // tile_length):
        first_position = tile_index * TILE_SIZE
        transpose_to_strip(block, first_position, quantizer.origin, quantizer.prescale, transpose_scratch, strip)
        tile = get_span(tiles, tile_index * tile_length, tile_length)
        out_of_range_count += _pack_tile(width, dtype_tag, strip, tile)
    return out_of_range_count


@inline
def _convert_tile_for_centers(dtype_tag: Array, tile: Array) -> None:
    """Adapt a tile from `pack_rows` to hold centres."""
    is_int8 = get_item_bits(dtype_tag) == 8
    for offset in range(0, TILE_SIZE, LANES):
        if not is_int8:  # There is no plane of scales, so they overwrite the norms.
            store(tile, offset, compute_scale(dtype_tag, load(tile, offset)))
    if is_int8:  # The int8 dot product takes one unsigned operand, so 128 is added to each value of the centres.
        for offset in range(INT8_HEADER_PLANES * TILE_SIZE, tile.size, LANES):
            store(tile, offset, flip_bits(load(tile, offset), 0x80808080))


@inline
def _write_statistics(
    center: Array, quantizer: Quantizer, tile: Array, lane: int, statistics: Array, index: int
) -> None:
    """Write ``statistics[index]`` for `center` (features,), which is packed in a `lane` of `tile`."""
    is_int8 = get_item_bits(quantizer.dtype_tag) == 8
    is_int16 = get_item_bits(quantizer.dtype_tag) == 16
    squared_norm = 0.0
    for feature in range(center.size):
        scaled = (center[feature] - quantizer.origin[feature]) * quantizer.prescale
        squared_norm = add_in_any_order(squared_norm, scaled**2)
    scale_offset = select(is_int8, SCALE_PLANE, NORM_PLANE) * TILE_SIZE + lane
    # A centre that is too large gets a NaN scale, which makes it a candidate for every row.
    scale = select(tile[lane] < np.inf, np.float64(tile[scale_offset]), np.nan)
    # Rounding to int16 changes each value by at most 1/2. For float32, `is_int16` makes the error 0.
    error = tile[ERROR_PLANE * TILE_SIZE + lane] / scale if is_int8 else is_int16 * np.sqrt(center.size) / 2
    statistics[index, HALF_SQUARED_NORM] = squared_norm / 2
    statistics[index, NEGATIVE_SCALE] = -scale
    statistics[index, NORM_OVER_SCALE] = np.sqrt(squared_norm) / scale
    statistics[index, ERROR_OVER_SCALE] = error


@kernel
def pack_centers(block: RowBlock, quantizer: Quantizer, scratch: Array, quantized: Array, statistics: Array) -> None:
    """Pack a block of consecutive centres into `quantized` (size, words) and `statistics` (size, STATISTIC_COUNT).

    `scratch` is flat, and holds one tile followed by the scratch of `pack_rows`.
    """
    dtype_tag = quantizer.dtype_tag
    width = block.rows.shape[1]
    word_count = count_words(dtype_tag, width)
    tile_length = (count_header_planes(dtype_tag) + word_count) * TILE_SIZE
    tile = get_span(scratch, 0, tile_length)
    row_scratch = get_span(scratch, tile_length, scratch.size - tile_length)
    for index in range(len(statistics)):
        lane = index % TILE_SIZE
        if lane == 0:
            tile_block = RowBlock(block.rows, block.order, block.start + index, min(TILE_SIZE, len(statistics) - index))
            pack_rows(tile_block, quantizer, row_scratch, tile)
            _convert_tile_for_centers(dtype_tag, tile)
        for word_index in range(word_count):
            source_offset = (count_header_planes(dtype_tag) + word_index) * TILE_SIZE + lane
            copy_rows((tile,), source_offset, (quantized,), index * word_count + word_index, 1)
        center = get_span(block.rows, (block.start + index) * width, width)
        _write_statistics(center, quantizer, tile, lane, statistics, index)
