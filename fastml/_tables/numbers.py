"""From Arrow columns of numbers, or of text that spells them, to NumPy arrays, without rounding an integer."""

import contextlib
import re
from enum import Flag, auto

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastml._inputs.containers import EXACT_INTEGERS, as_contiguous
from fastml._inputs.numbers import compute_value_range
from fastml._runtime.arrays import Array, as_readonly
from fastml._tables.batches import BadValueError, Column
from fastml._tables.columns import decode_dictionary, drop_unused_values, is_dictionary, map_distinct

# In lower case. Among numbers these are missing values; among classes they are classes.
NULL_TOKENS = frozenset(["", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "\\n"])
_NULL_WORD_ARRAY = pa.array(sorted(NULL_TOKENS))
_NUMBER = r"^[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_INTEGER = r"^[+-]?\d+(\.0*)?$"
# Arrow is slow over each value that fails a cast, so it first tries this many.
_PROBE_ROWS = 64


class NotANumberError(BadValueError):
    """Text that may still be a class."""


class TextContent(Flag):
    """The classes of values that a text column holds. If OTHER is set, the other flags are not computed."""

    NUMBERS = auto()
    NULL_TOKENS = auto()
    OTHER = auto()


def classify_text(column: Column) -> TextContent:
    """Classify a plain array of tidy text."""
    strings = (drop_unused_values(column).dictionary if is_dictionary(column) else column).drop_null()
    if _find_non_number(strings[:_PROBE_ROWS]) >= 0:
        return TextContent.OTHER
    others = strings.filter(compute.invert(compute.ascii_is_decimal(strings)))
    if _find_non_number(others) >= 0:
        return TextContent.OTHER
    null_count = _normalize_tokens(others).null_count
    content = TextContent.NULL_TOKENS if null_count else TextContent(0)
    return content | TextContent.NUMBERS if null_count < len(strings) else content


def replace_null_tokens(strings: Column) -> Column:
    """Replace each of the `NULL_TOKENS` with null."""
    return compute.if_else(_normalize_tokens(strings).is_valid(), strings, None)


def parse_numbers(column: Column) -> Column:
    """Text as float64, or as 64-bit integers where that would round. True and false are 1 and 0."""
    if not is_dictionary(column):
        return _parse_strings(column)
    return decode_dictionary(map_distinct(drop_unused_values(column), _parse_dictionary))


def _parse_dictionary(strings: Column) -> Column:
    """Labels are mostly small integers, which as bytes take an eighth of the memory and of the time."""
    numbers = _parse_strings(strings)
    small_integers = try_cast(numbers, pa.int8())
    return numbers if small_integers is None else small_integers


def _parse_strings(strings: Column) -> Column:
    numbers = try_cast(strings, pa.float64())
    if numbers is None:
        _check_are_numbers(strings[:_PROBE_ROWS])  # Non-numeric text usually fails in its first rows.
        tokens = _replace_decimal_commas(_normalize_tokens(strings), strings)
        numbers = try_cast(tokens, pa.float64())
        if numbers is None:
            _check_are_numbers(strings)
            numbers = tokens.cast(pa.float64())
        strings = tokens
    return _keep_large_integers(strings, numbers)


def try_cast(strings: Column, target_type: pa.DataType) -> Column | None:
    """The values in another type, or None if one of them does not fit it."""
    with contextlib.suppress(pa.ArrowInvalid):
        strings[:_PROBE_ROWS].cast(target_type)
        return strings.cast(target_type)
    return None


def _normalize_tokens(strings: Column) -> Column:
    """Trimmed and in lower case, with null for each of the `NULL_TOKENS`, and 1 and 0 for true and false."""
    tokens = compute.ascii_lower(compute.utf8_trim_whitespace(strings))
    tokens = compute.if_else(compute.is_in(tokens, _NULL_WORD_ARRAY.cast(tokens.type)), None, tokens)
    for boolean, digit in ("true", "1"), ("false", "0"):
        is_boolean = compute.equal(tokens, boolean)
        if compute.any(is_boolean).as_py():
            tokens = compute.if_else(is_boolean, pa.scalar(digit, tokens.type), tokens)
    return tokens


def _find_non_number(strings: Column) -> int:
    """The index of the first value that is neither a number nor missing, or -1."""
    is_numeric = compute.match_substring_regex(_normalize_tokens(strings), _NUMBER)
    return int(compute.index(is_numeric, False).as_py())


def _check_are_numbers(strings: Column) -> None:
    row = _find_non_number(strings)
    if row >= 0:
        raise NotANumberError(row, f"a value that is not a number, {_format_value(strings, row)},")


def _format_value(strings: Column, row: int) -> str:
    return repr(strings[row].as_py()[:80])


def _replace_decimal_commas(tokens: Column, strings: Column) -> Column:
    """A comma is the decimal mark, unless the column makes that ambiguous."""
    has_comma = compute.match_substring(tokens, ",")
    row = compute.index(has_comma, True).as_py()
    if row < 0:
        return tokens
    may_be_thousands = re.match(_THOUSANDS, tokens[row].as_py()) and (
        compute.all(compute.match_substring_regex(tokens.filter(has_comma), _THOUSANDS)).as_py()
    )
    if may_be_thousands or compute.any(compute.match_substring(tokens, ".")).as_py():
        _check_are_numbers(strings)
        raise BadValueError(row, f"{_format_value(strings, row)}, in which the comma may mark decimals or thousands,")
    return compute.replace_substring(tokens, ",", ".")


def may_have_rounded(numbers: Column) -> bool:
    """Whether some float64 values reach the range in which integers are not exact."""
    present = numbers.drop_null() if numbers.null_count else numbers
    lowest, highest = compute_value_range(as_readonly(present.to_numpy())) if len(present) else (0, 0)
    return not -EXACT_INTEGERS < lowest <= highest < EXACT_INTEGERS


def _keep_large_integers(tokens: Column, numbers: Column) -> Column:
    """`numbers`, or `tokens` as integers if float64 may have rounded one."""
    if not may_have_rounded(numbers):
        return numbers
    is_large = compute.greater_equal(compute.abs(numbers), float(EXACT_INTEGERS))
    rows = compute.indices_nonzero(compute.and_(is_large, compute.match_substring_regex(tokens, r"^[+-]?\d+$")))
    if not len(rows):
        return numbers
    digits = compute.if_else(compute.is_nan(numbers), None, tokens)
    if compute.all(compute.match_substring_regex(digits, _INTEGER)).as_py():
        digits = compute.replace_substring_regex(digits, r"^\+|\.0*$", "")
        for integer_type in pa.int64(), pa.uint64():
            integers = try_cast(digits, integer_type)
            if integers is not None:
                return integers
    for row in rows.to_pylist():
        if int(tokens[row].as_py()[:400]) != numbers[row].as_py():
            problem = (
                f"an integer that neither float64 nor its column's other values can hold, {_format_value(tokens, row)},"
            )
            raise NotANumberError(row, problem)
    return numbers


def to_number_array(column: Column) -> Array:
    """A read-only array of a column without nulls. Booleans become bytes."""
    if pa.types.is_boolean(column.type):
        bits = np.frombuffer(column.buffers()[1], np.uint8)[column.offset // 8 :]
        first_bit = column.offset % 8
        return as_readonly(np.unpackbits(bits, count=first_bit + len(column), bitorder="little")[first_bit:])
    return as_contiguous(column.to_numpy())


def check_is_numeric(column: Column) -> None:
    """Raise unless a plain array holds booleans, integers or floats."""
    if pa.types.is_nested(column.type):
        raise BadValueError(0, f"values of the type {column.type}, of which name[0] or name.field selects one,")
    if not (pa.types.is_boolean(column.type) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        raise BadValueError(0, f"values of the type {column.type}, not numbers or text,")
