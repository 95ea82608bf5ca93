"""Slices, by one text for each distinct value, so that every format and type of a table gives the same ones."""

import contextlib
import datetime
import decimal
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastml._runtime.arrays import Array
from fastml._tables.batches import BadValueError, Column
from fastml._tables.columns import drop_unused_values, find_missing_rows, is_dictionary, is_text

# It joins the texts of several columns, none of which can hold it, since they are UTF-8.
_SEPARATOR = b"\xff"
# The text of a missing value, which is not UTF-8 either.
_MISSING = b"\xfe"
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,38})(\.0)?")
# Strings from a typed source become integers only if JSON's readers keep them exact.
_SHORT_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6}0*)?(Z|[+-][\d:]+)?")

type SliceValue = str | int | float | bool | None
# The index of an ordered category, or the fields of a value. Keys of one column are mutually comparable.
type SortKey = tuple[Any, ...]


class SliceColumn(NamedTuple):
    """What is known of a column beyond its texts."""

    has_typed_strings: bool  # Such strings are never parsed as floats, booleans or timestamps.
    sort_keys: dict[str, SortKey]  # For ordered categories, and for types whose text sorts wrongly.

    def merge(self, other: SliceColumn) -> SliceColumn:
        """A file may lack some categories, which can only lower the others' indices, so the highest index counts."""
        if other.sort_keys in ({}, self.sort_keys):
            sort_keys = self.sort_keys
        else:
            highest_keys = {text: max(key, self.sort_keys.get(text, key)) for text, key in other.sort_keys.items()}
            sort_keys = self.sort_keys | highest_keys
        return SliceColumn(self.has_typed_strings or other.has_typed_strings, sort_keys)


class SliceKeys(NamedTuple):
    """Each row's index into `combinations`, which are the columns' joined texts, and may repeat."""

    codes: Array
    combinations: Column
    columns: list[SliceColumn]


class EncodedColumn(NamedTuple):
    """One column's contribution to `SliceKeys`."""

    codes: Array
    texts: Column
    description: SliceColumn


def encode_slice_column(column: Column, is_untyped: bool) -> EncodedColumn:
    """From a plain array. Its missing values share the last code."""
    is_missing = find_missing_rows(column)
    if is_missing is None:
        return _encode_present_values(column, is_untyped)
    missing_text = pa.array([_MISSING], pa.large_binary())
    if is_missing.all():
        return EncodedColumn(np.zeros(is_missing.size, np.int32), missing_text, SliceColumn(False, {}))
    present = _encode_present_values(column.filter(~is_missing), is_untyped)
    codes = np.full(is_missing.size, len(present.texts), np.int32)
    codes[~is_missing] = present.codes
    return present._replace(codes=codes, texts=pa.concat_arrays([present.texts, missing_text]))


def _encode_present_values(column: Column, is_untyped: bool) -> EncodedColumn:
    encoded = column if is_dictionary(column) else _encode_dictionary(column)
    sort_keys = {}
    if encoded.type.ordered:
        sort_keys = {text: (index,) for index, text in enumerate(_format_values(encoded.dictionary).to_pylist())}
    encoded = drop_unused_values(encoded)
    texts = _format_values(encoded.dictionary)
    if not sort_keys and _needs_sort_keys(encoded.dictionary):
        sort_keys = dict(zip(texts.to_pylist(), _get_sort_keys(encoded.dictionary), strict=True))
    description = SliceColumn(is_text(column) and not is_untyped, sort_keys)
    return EncodedColumn(encoded.indices.to_numpy(), texts.cast(pa.large_binary()), description)


def combine_slice_columns(columns: list[EncodedColumn]) -> SliceKeys:
    """The combinations that occur."""
    codes = columns[0].codes
    combinations = columns[0].texts
    for column in columns[1:]:
        pairs = pa.array(codes.astype(np.int64) * len(column.texts) + column.codes).dictionary_encode()
        left, right = np.divmod(pairs.dictionary.to_numpy(), len(column.texts))
        separator = pa.scalar(_SEPARATOR, pa.large_binary())
        combinations = compute.binary_join_element_wise(combinations.take(left), column.texts.take(right), separator)
        codes = pairs.indices.to_numpy()
    return SliceKeys(codes, combinations, [column.description for column in columns])


def _encode_dictionary(column: Column) -> Column:
    """Arrow cannot hash extension types or structs, so those are encoded by their storage or their fields."""
    storage = _get_storage(column)
    if pa.types.is_struct(storage.type) and not any(field.null_count for field in storage.flatten()):
        fields = [encode_slice_column(field, False) for field in storage.flatten()]
        storage = pa.array(combine_slice_columns(fields).codes)
    elif pa.types.is_nested(storage.type):
        raise BadValueError(0, f"values of the type {column.type}, which cannot be keys,")
    elif storage is column:
        return column.dictionary_encode()
    encoded = storage.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, column.take(compute.index_in(encoded.dictionary, storage)))


def _get_storage(column: Column) -> Column:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _format_values(values: Column) -> Column:
    value_type = values.type
    if getattr(value_type, "extension_name", "").startswith("pandas."):
        return pa.array([str(value) for value in values.to_pandas()])
    if pa.types.is_floating(value_type):  # By way of text, a float32 keeps its short form.
        floats = values.cast(pa.string()).cast(pa.float64()).to_pylist()
        return pa.array([None if value is None else repr(value + 0.0) for value in floats], pa.string())
    if pa.types.is_timestamp(value_type) or pa.types.is_date(value_type):
        return _format_instants(values)
    if pa.types.is_integer(value_type) or pa.types.is_boolean(value_type) or is_text(values):
        return values.cast(pa.large_string())
    return pa.array([_format_value(value) for value in values.to_pylist()], pa.string())


def _format_instants(values: Column) -> Column:
    """DuckDB and PostgreSQL store an infinite date or timestamp as the extreme integer, which Arrow cannot format."""
    texts = values.cast(pa.large_string())
    highest = 2 ** (values.type.bit_width - 1) - 1
    counts = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    for count, text in (highest, "infinity"), (-highest, "-infinity"):
        texts = compute.if_else(compute.equal(counts, count), pa.scalar(text, texts.type), texts)
    return texts


def _format_value(value: object) -> str:
    if isinstance(value, decimal.Decimal):
        return format(value.normalize(decimal.Context(prec=80)), "f")
    if isinstance(value, pa.MonthDayNano):
        return f"{value.months} months {value.days} days {value.nanoseconds} ns"
    return str(value)


def _needs_sort_keys(values: Column) -> bool:
    value_type = _get_storage(values).type
    checks = pa.types.is_struct, pa.types.is_duration, pa.types.is_interval, pa.types.is_decimal
    return any(check(value_type) for check in checks) or getattr(values.type, "extension_name", "") == "pandas.period"


def _get_sort_keys(values: Column) -> list[SortKey]:
    items = _get_storage(values).to_pylist()
    return [tuple(item.values()) if isinstance(item, dict) else (item,) for item in items]


def order_slices(combinations: Column, columns: list[SliceColumn]) -> tuple[list[tuple[SliceValue, ...]], Array]:
    """The distinct slices in order, and the index among them of each of the distinct `combinations`."""
    rows = [combination.split(_SEPARATOR) for combination in combinations.to_pylist()]
    ranks = np.empty((len(rows), len(columns)), np.int64)
    ordered_values = []
    for index, column in enumerate(columns):
        texts = [None if row[index] == _MISSING else row[index].decode() for row in rows]
        values = _parse_values([text for text in dict.fromkeys(texts) if text is not None], column.has_typed_strings)
        ordered_values.append([*_sort_values(values, column.sort_keys), None])
        rank_by_value = {value: rank for rank, value in enumerate(ordered_values[-1])}
        ranks[:, index] = [rank_by_value[None if text is None else values[text]] for text in texts]
    distinct, indices = np.unique(ranks, axis=0, return_inverse=True)
    by_column = (
        [values[rank] for rank in column] for values, column in zip(ordered_values, distinct.T.tolist(), strict=True)
    )
    return list(zip(*by_column, strict=True)), indices


def _sort_values(values: dict[str, SliceValue], sort_keys: dict[str, SortKey]) -> list[SliceValue]:
    if values.keys() <= sort_keys.keys():
        return list(dict.fromkeys(values[text] for text in sorted(values, key=lambda text: (sort_keys[text], text))))
    distinct: set[Any] = set(values.values())  # They are of one type.
    return sorted(distinct)


def _parse_values(texts: list[str], has_typed_strings: bool) -> dict[str, SliceValue]:
    """The value of each text, by the first type that reads all of them without merging two spellings of a code."""
    parsers: Sequence[Callable[[list[str]], list[SliceValue]]]
    parsers = [_parse_short_integers] if has_typed_strings else [_parse_numbers, _parse_booleans, _parse_timestamps]
    for parse in parsers:
        with contextlib.suppress(ValueError, KeyError):
            return dict(zip(texts, parse(texts), strict=True))
    integers = set() if has_typed_strings else {text for text in texts if _INTEGER.fullmatch(text + ".0")}
    return {text: text.removesuffix(".0") if text.removesuffix(".0") in integers else text for text in texts}


def _parse_short_integers(texts: list[str]) -> list[SliceValue]:
    if not all(map(_SHORT_INTEGER.fullmatch, texts)):
        raise ValueError
    return [int(text) for text in texts]


def _parse_numbers(texts: list[str]) -> list[SliceValue]:
    return [_parse_number(text) for text in texts]


def _parse_number(text: str) -> int | float:
    """Only the shortest spelling of a float counts, so that the codes 1.1 and 1.10 stay text."""
    if match := _INTEGER.fullmatch(text):
        return int(match[1])
    if repr(float(text)) != text or not math.isfinite(float(text)):
        raise ValueError
    return float(text)


def _parse_booleans(texts: list[str]) -> list[SliceValue]:
    return [{"false": False, "true": True}[text.lower()] for text in texts]


def _parse_timestamps(texts: list[str]) -> list[SliceValue]:
    """One instant gets one name, whatever the unit or the time zone that a file has it in."""
    if not all(map(_TIMESTAMP.fullmatch, texts)):
        raise ValueError
    instants = [datetime.datetime.fromisoformat(text) for text in texts]
    names = {instant: instant.isoformat() for instant in sorted(instants, key=datetime.datetime.isoformat)}
    return [names[instant] for instant in instants]
