"""Group ids as int64 keys that agree between files, formats and types wherever the ids are the same."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastml._inputs.containers import as_contiguous
from fastml._runtime.arrays import Array, as_readonly
from fastml._tables.batches import BadValueError, Column
from fastml._tables.columns import (
    drop_unused_values,
    get_text_buffers,
    get_value_type,
    is_dictionary,
    is_text,
    strip_zero_fractions,
    to_plain_array,
)
from fastml._tables.decimals import format_decimals
from fastml._tables.kernels import write_text_keys

_NANOSECONDS = frozendict({"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1})
_TIMESTAMP = r"^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:(\.\d*[1-9])0*|\.0+)?(Z|[+-][\d:]+)?$"


class KeyType(StrEnum):
    """The type of the ids behind a batch's keys. `are_comparable` defines which types can be mixed."""

    INTEGER = "integers"
    TEXT = "text"
    FRACTION = "fractions"
    LARGE_INTEGER = "unsigned integers past 2**63"
    BYTES = "bytes"
    INSTANT = "dates or timestamps"
    DURATION = "durations"


_COMPARABLE_WITH_INTEGERS = frozenset([KeyType.TEXT, KeyType.FRACTION, KeyType.LARGE_INTEGER])


class GroupKeys(NamedTuple):
    """A key for each row. Two rows are in one group if their keys and their checks are equal."""

    keys: Array
    checks: Array | None  # None stands for zeros.
    key_type: KeyType


def are_comparable(key_types: frozenset[KeyType]) -> bool:
    """Whether one id would have the same key in batches of each of `key_types`."""
    others = key_types - {KeyType.INTEGER}
    return len(key_types) <= 1 or (len(others) == 1 and others <= _COMPARABLE_WITH_INTEGERS)


def compute_group_keys(column: Column, is_untyped: bool) -> GroupKeys:
    """From a plain array without nulls. Text must be tidy already."""
    if is_dictionary(column):
        column = drop_unused_values(column)
        distinct = compute_group_keys(column.dictionary, is_untyped)
        codes = column.indices.to_numpy()
        row_checks = None if distinct.checks is None else as_readonly(distinct.checks.take(codes))
        return distinct._replace(keys=as_readonly(distinct.keys.take(codes)), checks=row_checks)
    column_type = get_value_type(column)
    if isinstance(column, pa.ExtensionArray):
        is_uuid = column_type.extension_name == "arrow.uuid"
        return _hash_uuids(column.storage) if is_uuid else compute_group_keys(to_plain_array(column.storage), False)
    if is_text(column):
        return _hash_text(_normalize_spelling(column) if is_untyped else column)
    if pa.types.is_integer(column_type) or pa.types.is_boolean(column_type):
        keys = as_contiguous(np.asarray(column), np.int64)
        is_large = column_type == pa.uint64() and keys.min() < 0
        return GroupKeys(keys, None, KeyType.LARGE_INTEGER if is_large else KeyType.INTEGER)
    if pa.types.is_floating(column_type):
        return _convert_floats(column.to_numpy().astype(np.float64))
    if pa.types.is_decimal(column_type):
        return _hash_text(format_decimals(column))
    if pa.types.is_temporal(column_type) and not pa.types.is_interval(column_type):
        return _convert_times(column)
    return _hash_text(_to_bytes(column))._replace(key_type=KeyType.BYTES)


def _normalize_spelling(strings: Column) -> Column:
    if compute.any(compute.match_substring(strings, ":")).as_py():  # One instant has more zeros in a finer unit.
        strings = compute.replace_substring_regex(strings, _TIMESTAMP, r"\1T\2\3\4")
    return strip_zero_fractions(strings)


def _hash_text(strings: Column) -> GroupKeys:
    keys = np.empty(len(strings), np.int64)
    checks = np.empty(len(strings), np.uint32)
    write_text_keys(*get_text_buffers(strings.cast(pa.large_binary())), keys, checks)
    if checks.any():
        return GroupKeys(as_readonly(keys), as_readonly(checks), KeyType.TEXT)
    return GroupKeys(as_readonly(keys), None, KeyType.INTEGER)


def _hash_uuids(storage: Column) -> GroupKeys:
    """As their usual text, which is what a CSV file of the same table holds."""
    data = np.frombuffer(storage.buffers()[1], np.uint8, 16 * len(storage), 16 * storage.offset)
    digits = np.frombuffer(data.data.hex().encode(), np.uint8).reshape(-1, 32)
    text = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return _hash_text(pa.Array.from_buffers(pa.binary(36), len(text), [None, pa.py_buffer(text)]))


def _convert_floats(values: Array) -> GroupKeys:
    is_integer = (values == np.floor(values)) & (np.abs(values) < 2**63)
    integers = np.where(is_integer, values, 0).astype(np.int64)
    if is_integer.all():
        return GroupKeys(as_readonly(integers), None, KeyType.INTEGER)
    keys = np.where(is_integer, integers, values.view(np.int64))
    return GroupKeys(as_readonly(keys), as_readonly((~is_integer).astype(np.uint32)), KeyType.FRACTION)


def _convert_times(column: Column) -> GroupKeys:
    """In nanoseconds, whatever the unit. An instant past their range, such as the year 9999, is in microseconds."""
    is_instant = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    column = column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
    counts = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64()).to_numpy().astype(np.int64)
    factor = _NANOSECONDS[column.type.unit]
    is_out_of_range = np.abs(counts) > (2**63 - 1) // factor
    keys = counts * np.where(is_out_of_range, factor // 1000, factor)
    checks = as_readonly(is_out_of_range.astype(np.uint32)) if is_out_of_range.any() else None
    return GroupKeys(as_readonly(keys), checks, KeyType.INSTANT if is_instant else KeyType.DURATION)


def _to_bytes(column: Column) -> Column:
    """Binary values unchanged, and the concatenated fields of an interval or a struct."""
    if pa.types.is_interval(column.type):
        return column.view(pa.binary(column.type.byte_width))
    if pa.types.is_struct(column.type) and not any(field.null_count for field in column.flatten()):
        fields = [compute_group_keys(to_plain_array(field), False) for field in column.flatten()]
        checks = [np.zeros(len(column), np.int64) if field.checks is None else field.checks for field in fields]
        records = np.column_stack([*(field.keys for field in fields), *checks])
        return pa.Array.from_buffers(pa.binary(records[0].nbytes), len(records), [None, pa.py_buffer(records)])
    if pa.types.is_nested(column.type):
        raise BadValueError(0, f"values of the type {column.type}, which cannot be keys,")
    return column
