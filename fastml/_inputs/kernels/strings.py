"""Compare, hash and encode strings, which are given as bytes or as the rows of a matrix of unsigned integers."""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.hashing import GOLDEN_RATIO_MULTIPLIER
from fastml._runtime.jit import as_unsigned, inline, kernel
from fastml._runtime.memory import copy_rows, get_span, prefetch
from fastml._runtime.simd import (
    count_true_lanes,
    full,
    get_lane_count,
    get_lane_indices,
    load,
    load_padded,
    load_padded_as,
    select,
    store,
    zeros,
)

# One odd multiplier per matrix column. A tuple's length is known at compile time, so loops over it are unrolled.
type Multipliers = tuple[int, ...] | Array

# The width of padded strings is a multiple of this.
PADDING_BYTES = 16
# Enough rows to keep about a dozen cache misses in flight.
_PREFETCH_ROWS = 16
# A table with up to this many strings stays in cache, and needs no prefetching.
_MAX_CACHED_STRINGS = 256
_HALF_BITS = as_unsigned(32)


@inline
def _are_equal(first: Array, first_offset: int, second: Array, second_offset: int, width: int) -> bool:
    """Whether the `width` bytes of `first` from `first_offset` equal those of `second` from `second_offset`."""
    like = full(first, 0)
    tail_start = (width - 1) // get_lane_count(like) * get_lane_count(like)
    is_past_end = full(like, width - tail_start) <= get_lane_indices(like)
    first_tail = load_padded(first, first_offset + tail_start)
    second_tail = load_padded(second, second_offset + tail_start)
    is_equal = is_past_end | (first_tail == second_tail)
    for offset in range(0, tail_start, get_lane_count(like)):
        is_equal = is_equal & (load(first, first_offset + offset) == load(second, second_offset + offset))
    return bool(count_true_lanes(is_equal) == get_lane_count(like))


@kernel
def match_rows(first: Array, second: Array, width: int, strides: tuple[int, int], matches: Array) -> None:
    """Write to `matches`, of shape (rows,), whether each row's strings of `width` bytes are equal.

    `first` and `second` are flat arrays of bytes, and `strides` has the distance between rows in each.
    """
    for row in range(matches.size):
        matches[row] = _are_equal(first, row * strides[0], second, row * strides[1], width)


@kernel
def encode_string_pair(text: Array, stride: int, width: int, pair: Array, codes: Array) -> bool:
    """Write to `codes`, of shape (rows,), each row's index in `pair`. Return whether every row is in `pair`.

    `text` is flat bytes, with rows `stride` apart. `pair` is two strings of `width` bytes, followed by padding.
    """
    match_count = 0
    for row in range(codes.size):
        is_second = _are_equal(text, row * stride, pair, width, width)
        codes[row] = is_second
        match_count += is_second + _are_equal(text, row * stride, pair, 0, width)  # `or` would add a branch.
    return match_count == codes.size


@kernel
def hash_strings(strings: Array, multipliers: Multipliers, hashes: Array) -> None:
    """Write to `hashes`, (rows,), a random linear combination of each row of `strings`, (rows, len(multipliers))."""
    width = len(multipliers)
    for i in range(hashes.size):
        string = get_span(strings, i * width, width)
        total = as_unsigned(0)
        for j in range(width):
            item = as_unsigned(string[j])
            total += (item ^ item >> _HALF_BITS) * as_unsigned(multipliers[j])
        hashes[i] = (total ^ total >> _HALF_BITS) * GOLDEN_RATIO_MULTIPLIER >> _HALF_BITS


@kernel
def encode_hashed_strings(
    strings: Array,
    multipliers: Multipliers,
    hashes: Array,
    table: Array,
    distinct: Array,
    distinct_count: int,
    codes: Array,
) -> int:
    """Write each row's code, inserting new strings by linear probing. Return the new `distinct_count`.

    `strings` is (rows, width), where the width is ``len(multipliers)``, and `hashes` and `codes` are (rows,).
    `distinct` is (capacity, width), and must have an unused row for each row of `strings`. `table` is (2 * capacity,),
    a power of two. Each of its buckets holds a code plus 1, or 0 if it is empty.
    """
    width = len(multipliers)
    mask = table.size - 1
    needs_prefetch = distinct_count > _MAX_CACHED_STRINGS
    for i in range(hashes.size):
        if needs_prefetch and i + 2 * _PREFETCH_ROWS < hashes.size:
            prefetch((table,), hashes[i + 2 * _PREFETCH_ROWS] & mask)
            prefetch((distinct,), (table[hashes[i + _PREFETCH_ROWS] & mask] - 1) * width)
        string = get_span(strings, i * width, width)
        bucket = hashes[i] & mask
        while table[bucket]:
            candidate = get_span(distinct, (table[bucket] - 1) * width, width)
            difference = as_unsigned(0)
            for j in range(width):
                difference |= string[j] ^ candidate[j]
            if not difference:
                break
            bucket = (bucket + 1) & mask
        if not table[bucket]:
            copy_rows((string,), 0, (distinct,), distinct_count * width, width)
            distinct_count += 1
            table[bucket] = distinct_count
        codes[i] = table[bucket] - 1
    return distinct_count


@kernel
def pad_strings(data: Array, offsets: Array, padded: Array) -> None:
    """Copy Arrow strings to the bytes `padded`, of shape (rows, width): the string, zeros, and lastly its length.

    `data` is flat bytes, and `offsets` is (rows + 1,).
    """
    zero = zeros(np.uint8, PADDING_BYTES)
    width = padded.shape[1]
    for row in range(len(padded)):
        length = offsets[row + 1] - offsets[row]
        for offset in range(0, width, PADDING_BYTES):
            is_in_string = get_lane_indices(zero) + full(zero, offset) < full(zero, length)
            characters = load_padded_as(zero, data, offsets[row] + offset)
            store(padded, row * width + offset, select(is_in_string, characters, zero))
        padded[row, width - 1] = length


@kernel
def write_example_rows(codes: Array, first_row: int, example_rows: Array) -> None:
    """Write to `example_rows`, (levels,), a row that has each code. `codes`, (rows,), starts at `first_row`."""
    for i in range(codes.size):
        example_rows[as_unsigned(codes[i])] = first_row + i


@kernel
def reindex_codes(codes: Array, table: Array, new_codes: Array, first_rows: Array) -> int:
    """Write `new_codes` in order of first appearance, and the first row of each to `first_rows`. Return their count.

    `codes` and `new_codes` are (rows,). `table` has a zero for each possible code, and receives its new code plus 1.
    """
    level_count = 0
    for row in range(codes.size):
        code = as_unsigned(codes[row])
        if not table[code]:
            first_rows[level_count] = row
            level_count += 1
            table[code] = level_count
        new_codes[row] = table[code] - 1
    return level_count
