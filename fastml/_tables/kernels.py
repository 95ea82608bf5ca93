"""Text kernels that pyarrow lacks: a scan of CSV quotes, a stable hash of keys, and a check for tidy ASCII.

`text` and `data` are uint8 arrays of shape (bytes,). Arrow's `offsets` into `data` have shape (rows + 1,).
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.hashing import GOLDEN_RATIO_MULTIPLIER, mix_bits
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import find_lowest_bit, full, load_padded_as, pack_mask_bits, zeros

_QUOTE, _CARRIAGE_RETURN, _LINE_FEED, _SPACE, _MINUS, _ZERO = b'"\r\n -0'
_MASK_LANES = 64
_ONE = as_unsigned(1)
_HALF_WORD_BITS = as_unsigned(32)
_MAX_INT64 = as_unsigned(2**63 - 1)
_MAX_INT64_DIGITS = 19


@inline
def _is_separator(byte: int, delimiter: int) -> bool:
    return bool((byte == delimiter) | (byte == _LINE_FEED) | (byte == _CARRIAGE_RETURN))


@inline
def _is_value_end(text: Array, index: int, delimiter: int) -> bool:
    """Whether there are only spaces between `index` and the end of its value."""
    while index < text.size and text[as_unsigned(index)] == _SPACE and delimiter != _SPACE:
        index += 1
    return index == text.size or _is_separator(text[as_unsigned(index)], delimiter)


@kernel
def scan_quotes(text: Array, delimiter: int, line_ends: Array | None) -> tuple[int, int, int]:
    """Follow the quoted values in CSV text that starts at the start of a record.

    A quote opens a value only at its start; elsewhere it is text, as pyarrow reads it. Returns the offset of the quote
    that opens an unfinished or malformed value, or -1; the offset of a closing quote that is followed by more text, or
    -1; and the number of CR and LF bytes outside quotes, whose offsets go to `line_ends` if that is given. It needs
    an item for each CR and LF byte of `text`.
    """
    like = zeros(np.uint8, _MASK_LANES)
    opening = -1
    escaped = -1
    line_end_count = 0
    for start in range(0, text.size, _MASK_LANES):
        vector = load_padded_as(like, text, start)
        is_event = vector == full(like, _QUOTE)
        if line_ends is not None:
            is_event = is_event | (vector == full(like, _LINE_FEED)) | (vector == full(like, _CARRIAGE_RETURN))
        events = pack_mask_bits(is_event)
        while events:
            index = start + find_lowest_bit(events)
            events &= events - _ONE
            if line_ends is not None and text[as_unsigned(index)] != _QUOTE:
                line_ends[as_unsigned(line_end_count)] = index
                line_end_count += opening < 0  # Branch-free: the next entry overwrites a quoted one.
            elif opening < 0:
                if index == 0 or _is_separator(text[as_unsigned(index - 1)], delimiter):
                    opening = index
            elif index != escaped:
                if index + 1 < text.size and text[as_unsigned(index + 1)] == _QUOTE:
                    escaped = index + 1
                elif _is_value_end(text, index + 1, delimiter):
                    opening = -1
                else:
                    return opening, index, line_end_count
    return opening, -1, line_end_count


@inline
def _parse_integer(text: Array) -> tuple[int, bool]:
    """The value, and whether the text is exactly how that int64 is written."""
    is_negative = text.size > 1 and text[0] == _MINUS
    first = as_signed(is_negative)
    if not 0 < text.size - first <= _MAX_INT64_DIGITS or (text[first] == _ZERO and text.size > 1):
        return 0, False
    magnitude = as_unsigned(0)
    for index in range(first, text.size):
        digit = as_unsigned(text[as_unsigned(index)]) - as_unsigned(_ZERO)
        if digit > as_unsigned(9):
            return 0, False
        magnitude = magnitude * as_unsigned(10) + digit
    value = -as_signed(magnitude) if is_negative else as_signed(magnitude)
    return value, magnitude <= _MAX_INT64 + as_unsigned(is_negative)


@inline
def _hash_text(text: Array) -> tuple[int, int]:
    """A 64-bit key and an odd 32-bit check, from two independent hash states."""
    first = as_unsigned(text.size)
    second = ~first
    for start in range(0, text.size, 8):
        word = as_unsigned(0)
        for index in range(start, min(start + 8, text.size)):
            word = word << as_unsigned(8) | text[as_unsigned(index)]
        first = mix_bits(first + GOLDEN_RATIO_MULTIPLIER) ^ word
        second = mix_bits(second + word * GOLDEN_RATIO_MULTIPLIER)
    return as_signed(mix_bits(first)), as_signed(second >> _HALF_WORD_BITS | _ONE)


@kernel
def write_text_keys(data: Array, offsets: Array, keys: Array, checks: Array) -> None:
    """Hash Arrow's strings into `keys` and `checks`, of shape (rows,), identically in every process.

    An integer is its own key and has the check 0, so it matches a column of integers. Other text has a 95-bit hash.
    """
    for row in range(keys.size):
        text = get_span(data, offsets[row], offsets[row + 1] - offsets[row])
        value, is_integer = _parse_integer(text)
        keys[row], checks[row] = (value, 0) if is_integer else _hash_text(text)


@kernel
def is_tidy_ascii(data: Array, offsets: Array) -> bool:
    """Whether Arrow's strings are all ASCII and not empty, with no space or control character at either end."""
    text = get_span(data, offsets[0], offsets[-1] - offsets[0])
    bits = np.uint8(0)
    for index in range(text.size):
        bits = np.uint8(bits | text[index])
    for row in range(offsets.size - 1):
        start = offsets[row]
        stop = offsets[row + 1]
        if start == stop or min(data[as_unsigned(start)], data[as_unsigned(stop - 1)]) <= _SPACE:
            return False
    return bool(bits < 0x80)
