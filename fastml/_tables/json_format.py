"""JSON Lines, parsed by DuckDB, which is about twice as fast at it as pyarrow or Polars."""

import contextlib
import functools
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastml._extras import require_module
from fastml._runtime.arrays import Array
from fastml._tables.batches import Column, ReadRequest
from fastml._tables.columns import copy_numeric_columns, to_plain_array
from fastml._tables.files import DataFile
from fastml._tables.numbers import may_have_rounded
from fastml._tables.selection import (
    Accessors,
    Selection,
    extract_element,
    find_selection,
    select_columns,
    split_partition_names,
)
from fastml._tables.text_format import BYTE_ORDER_MARK, BadRecordError, ParsedBlock, TextFormat

duckdb = require_module("duckdb", "reading JSON")
# An array of objects, or objects that are printed over several lines. Neither can be cut into blocks.
_DOCUMENT_START = re.compile(rb"\s*(\[|\{[ \t]*\r?\n)")
_RECORD_START = re.compile(rb"^[ \t\r]*[^\s]", re.MULTILINE)
_SPARK_VECTOR_TYPE = 'STRUCT("type" TINYINT, "size" INTEGER, "indices" INTEGER[], "values" DOUBLE[])'
_SAMPLE_BYTES = 1 << 16

type JsonObject = dict[str, object]
# A `duckdb.DuckDBPyConnection`. The package is optional, so its types cannot be imported.
type Connection = Any
# Applies a function to each block of the file, as a format cuts it.
type BlockMapper = Callable[[TextFormat, Callable[[bytes], list[str]]], Iterator[list[str]]]


class JsonFormat(NamedTuple):
    """See `TextFormat`."""

    header_size: int
    is_document: bool
    keys: list[str]
    selections: dict[str, Selection]
    constants: dict[str, str | None]
    text_keys: frozenset[str] = frozenset()  # Read as text in every block, so that an id has one spelling.

    @property
    def has_multiline_records(self) -> bool:
        """See `TextFormat`."""
        return self.is_document

    def is_format_of(self, head: bytes) -> bool:
        """See `TextFormat`."""
        if self.header_size or self.is_document or not head.startswith(b'{"'):
            return False
        return all(f'"{self.keys[selection.column_index]}"'.encode() in head for selection in self.selections.values())

    def find_records_end(self, text: bytes, is_last: bool) -> int:
        """See `TextFormat`."""
        if is_last:
            return len(text)
        return 0 if self.is_document else text.rfind(b"\n") + 1

    def find_record_offsets(self, block: bytes) -> Array:
        """See `TextFormat`."""
        if self.is_document:
            text = block.decode("latin-1")  # One character for each byte keeps the offsets.
            return np.array([offset for offset, _ in _iterate_objects(text)], np.int64)
        return np.array([match.start() for match in _RECORD_START.finditer(block)], np.int64)

    def parse_block(self, block: bytes) -> ParsedBlock:
        """See `TextFormat`."""
        sample = _parse_first_object(block)
        with self._open_block(block) as path:
            with contextlib.suppress(duckdb.InvalidInputException):
                columns = self._read_columns(path, len(block), sample, "DOUBLE")
                if not any(may_have_rounded(column) for column in columns.values() if column.type == pa.float64()):
                    return ParsedBlock(columns)
            return ParsedBlock(self._read_columns(path, len(block), sample, "VARCHAR"))

    def list_keys(self, block: bytes) -> list[str]:
        """Every key of the block's objects."""
        with self._open_block(block) as path, _connect(os.getpid()).cursor() as cursor:
            objects = cursor.read_json(path, columns={"item": "JSON"}, records="false", **self._get_options(len(block)))
            return sorted(key for (key,) in objects.select("unnest(json_keys(item))").distinct().fetchall())

    @contextlib.contextmanager
    def _open_block(self, block: bytes) -> Iterator[str]:
        """DuckDB reads only paths, so the block goes to a temporary file that has no name."""
        with tempfile.TemporaryFile() as file:
            block = _replace_byte_order_marks(block)
            file.write(block)
            file.seek(0)
            try:
                yield f"/dev/fd/{file.fileno()}"
            except duckdb.Error as error:
                raise self._locate_error(block, error) from None

    def _get_options(self, block_size: int) -> dict[str, object]:
        layout = "auto" if self.is_document else "newline_delimited"
        return {"format": layout, "maximum_object_size": block_size + 1024, "hive_partitioning": False}

    def _read_columns(self, path: str, block_size: int, sample: JsonObject, fraction_type: str) -> dict[str, Column]:
        accessors_by_key: dict[str, list[Accessors]] = {}
        for selection in self.selections.values():
            accessors_by_key.setdefault(self.keys[selection.column_index], []).append(selection.accessors)
        types = {
            key: _build_type(sample.get(key), paths, "VARCHAR" if key in self.text_keys else fraction_type)
            for key, paths in accessors_by_key.items()
        }
        with _connect(os.getpid()).cursor() as cursor:
            table = cursor.read_json(path, columns=types, **self._get_options(block_size)).to_arrow_table()
        columns = dict(zip(types, copy_numeric_columns(table).columns, strict=True))
        return {
            name: to_plain_array(extract_element(columns[self.keys[index]], accessors, name, "the JSON"))
            for name, (index, accessors) in self.selections.items()
        }

    def _locate_error(self, block: bytes, error: Exception) -> BadRecordError:
        """DuckDB's line numbers leave out blank lines, so Python's parser finds the line."""
        offsets = [0] if self.is_document else self.find_record_offsets(block).tolist()
        for start, stop in zip(offsets, [*offsets[1:], len(block)], strict=True):
            try:
                value = json.loads(block[start:stop].decode())
            except UnicodeDecodeError as cause:
                return BadRecordError(start + cause.start, "is not UTF-8 text; save the file as UTF-8")
            except json.JSONDecodeError as cause:
                offset = start + cause.pos if self.is_document else start
                return BadRecordError(offset, f"is not valid JSON: {cause.msg}")
            if not (self.is_document or isinstance(value, dict)):
                return BadRecordError(start, "is not a JSON object")
        match = re.search(r"in line (\d+): (.*)", str(error))
        if match and not self.is_document:
            line_text, message = match.groups()
            record_index = min(int(line_text), len(offsets)) - 1
            return BadRecordError(offsets[record_index], f"cannot be read: {message[:200]}")
        return BadRecordError(0, f"starts JSON that cannot be read: {str(error).splitlines()[0][:300]}")


def _replace_byte_order_marks(block: bytes) -> bytes:
    """`cat` leaves each file's mark at the start of a line. Spaces keep the offsets, and one byte is quick to find."""
    if BYTE_ORDER_MARK[:1] not in block:
        return block
    return (b"\n" + block).replace(b"\n" + BYTE_ORDER_MARK, b"\n   ")[1:]


@functools.cache
def _connect(process_id: int) -> Connection:
    """One database for each process, since a connection takes 15 ms. Each query runs on its caller's thread."""
    settings = {
        "threads": 1,
        "temp_directory": "",
        "autoinstall_known_extensions": False,
    }
    return duckdb.connect(config=settings)


def _iterate_objects(text: str) -> Iterator[tuple[int, JsonObject]]:
    """The offset and value of each top-level object, up to the first that is malformed or cut off."""
    decoder = json.JSONDecoder()
    stop = 0
    with contextlib.suppress(ValueError):
        while (start := text.find("{", stop)) >= 0:
            value, stop = decoder.raw_decode(text, start)
            yield start, value


def _parse_first_object(text: bytes) -> JsonObject:
    sample_bytes = max(_SAMPLE_BYTES, text.find(b"\n"))
    objects = _iterate_objects(text[:sample_bytes].decode(errors="replace"))
    return next((value for _, value in objects), {})


def _build_type(sample: object, paths: list[Accessors], fraction_type: str) -> str:
    """The DuckDB type that reaches each path's element. Only a sampled fraction makes that anything but text."""
    if not all(paths):
        return fraction_type if isinstance(sample, float) else "VARCHAR"
    fields = sample if isinstance(sample, dict) else {}
    if isinstance(paths[0][0], int):
        if {"type", "values"} <= fields.keys():
            return _SPARK_VECTOR_TYPE
        item = sample[0] if isinstance(sample, list) and sample else None
        return _build_type(item, [path[1:] for path in paths], fraction_type) + "[]"
    paths_by_field: dict[str, list[Accessors]] = {}
    for field, *rest in paths:
        selection = find_selection(str(field), list(fields), "a JSON object")
        stored_field = list(fields)[selection.column_index] if selection else str(field)
        paths_by_field.setdefault(stored_field, []).append(tuple(rest))
    types = {field: _build_type(fields.get(field), rest, fraction_type) for field, rest in paths_by_field.items()}
    return str(duckdb.struct_type(types))


def detect_json_format(head: bytes, file: DataFile, request: ReadRequest, map_blocks: BlockMapper) -> JsonFormat:
    """From the keys of a file's first object, and of as many blocks as it takes to find the requested ones."""
    header_size = len(BYTE_ORDER_MARK) if head.startswith(BYTE_ORDER_MARK) else 0
    is_document = _DOCUMENT_START.match(head, header_size) is not None
    keys = list(_parse_first_object(head))
    if not _has_names(keys, file, request):
        keyless_format = JsonFormat(header_size, is_document, [], {}, {})
        for block_keys in map_blocks(keyless_format, keyless_format.list_keys):
            keys = list(dict.fromkeys(keys + block_keys))
            if _has_names(keys, file, request):
                break
    names, constants = split_partition_names(request.names, keys, file)
    selections = select_columns(names, keys, file.name)
    text_keys = frozenset(keys[selections[name].column_index] for name in request.key_names.intersection(names))
    return JsonFormat(header_size, is_document, keys, selections, constants, text_keys)


def _has_names(keys: list[str], file: DataFile, request: ReadRequest) -> bool:
    headers = keys, list(file.partition_values)
    return all(any(find_selection(name, header, file.name) for header in headers) for name in request.names)
