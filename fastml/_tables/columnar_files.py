"""Parquet and Arrow files, of which only the requested columns are read."""

import functools
import importlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fastml._extras import require_module
from fastml._runtime.pool import split_blocks
from fastml._tables.batches import ArrowTable, Column, Partition, RawBatch, ReadPlan, ReadRequest, RowLocator
from fastml._tables.columns import copy_numeric_columns
from fastml._tables.files import DataFile, open_file, read_range
from fastml._tables.selection import (
    Selection,
    add_partition_columns,
    extract_element,
    select_columns,
    split_partition_names,
)

_READ_BUFFER_BYTES = 1 << 16
# A column's reader holds a page as stored, the page decompressed, and a dictionary. Writers aim at 1 MB for each.
_PAGE_BUFFERS = 3
_PAGE_BYTES = 1 << 20
# Text with more stored bytes per row has too many distinct values to be read as a dictionary, which never shrinks.
_MAX_DICTIONARY_ROW_BYTES = 32
_PROBE_ROWS = 1024
_MAX_CONCATENATED_FILES = 1024

type ArrowReader = pa.ipc.RecordBatchStreamReader | pa.ipc.RecordBatchFileReader


class Projection(NamedTuple):
    """The mapping from a source's columns to the requested columns."""

    source_name: str
    header: list[str]
    selections: dict[str, Selection]
    constants: dict[str, str | None]

    @property
    def stored_names(self) -> list[str]:
        """The source's columns to read, in its own order."""
        indices = {selection.column_index for selection in self.selections.values()}
        return [self.header[index] for index in sorted(indices)]

    def build_batches(self, tables: Iterable[ArrowTable], first_row: int) -> Iterator[RawBatch]:
        """From consecutive tables or record batches that have the `stored_names`."""
        for table in tables:
            columns = {
                name: extract_element(_get_column(table, self.header[index]), accessors, name, self.source_name)
                for name, (index, accessors) in self.selections.items()
            }
            yield add_partition_columns(RawBatch(columns, RowLocator(self.source_name, first_row)), self.constants)
            first_row += table.num_rows


def _get_column(table: ArrowTable, name: str) -> Column:
    """Until pandas registers its types, pyarrow reads a period as its ordinal and an interval as a struct."""
    field = table.schema.field(name)
    if not (field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas."):
        return table.column(name)
    require_module("pandas", f"reading the periods or intervals of {name!r}")
    importlib.import_module("pandas.core.arrays.arrow.extension_types")
    registered_field = pa.ipc.read_schema(pa.schema([field]).serialize()).field(0)
    return table.column(name).cast(registered_field.type)


def _project_file(file: DataFile, schema: pa.Schema, request: ReadRequest) -> Projection:
    names, constants = split_partition_names(request.names, schema.names, file)
    return Projection(file.name, schema.names, select_columns(names, schema.names, file.name), constants)


def _check_not_concatenated(file: DataFile, magic: bytes) -> None:
    """Among concatenated files of equal size, the last footer fits the first file, which alone would be read."""
    for file_count in range(2, min(_MAX_CONCATENATED_FILES, file.size // len(magic)) + 1):
        file_size, remainder = divmod(file.size, file_count)
        if not remainder and read_range(file, file_size - len(magic), file_size + len(magic)) == 2 * magic:
            raise ValueError(f"{file.name} is several files concatenated, which its format forbids; pass each one")


def plan_parquet_partitions(file: DataFile, request: ReadRequest) -> ReadPlan:
    """Runs of row groups, of about one batch each."""
    _check_not_concatenated(file, b"PAR1")
    with open_file(file) as source:
        reader = parquet.ParquetFile(source)
        projection = _project_file(file, reader.schema_arrow, request)
    metadata = reader.metadata
    # Asking for a dictionary where the file has one already would lose the order of its categories.
    request = request._replace(category_names=request.category_names - _find_dictionaries(reader, projection))
    first_rows = np.cumsum([0, *(metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))])
    first_groups = np.flatnonzero(np.diff(first_rows[:-1] // request.batch_rows, prepend=-1)).tolist()
    partitions: list[Partition] = []
    for first, stop in itertools.pairwise([*first_groups, metadata.num_row_groups]):
        row_groups = range(first, stop)
        first_row = int(first_rows[first])
        partitions.append(functools.partial(_read_parquet, file, metadata, row_groups, first_row, projection, request))
    max_group_rows = int(np.diff(first_rows).max(initial=0))
    column_bytes = _PAGE_BUFFERS * min(_PAGE_BYTES, 16 * max_group_rows)
    return ReadPlan(partitions, len(projection.stored_names) * column_bytes)


def _find_dictionaries(reader: parquet.ParquetFile, projection: Projection) -> set[str]:
    types = reader.schema_arrow.types
    return {name for name, (index, _) in projection.selections.items() if pa.types.is_dictionary(types[index])}


def _read_parquet(
    file: DataFile,
    metadata: parquet.FileMetaData,
    row_groups: range,
    first_row: int,
    projection: Projection,
    request: ReadRequest,
) -> Iterator[RawBatch]:
    names = projection.stored_names
    stored_bytes = _measure_stored_row_bytes(metadata, row_groups, names)
    categories = [
        projection.header[index]
        for name, (index, accessors) in projection.selections.items()
        if name in request.category_names and not accessors
        if stored_bytes[projection.header[index]] < _MAX_DICTIONARY_ROW_BYTES
    ]
    options = {"buffer_size": _READ_BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    with open_file(file) as source:
        reader = parquet.ParquetFile(source, metadata=metadata, read_dictionary=categories, **options)
        batch_rows = int(request.batch_bytes / _estimate_text_row_bytes(reader, row_groups, stored_bytes))
        batch_rows = min(max(batch_rows, 1), request.batch_rows)
        tables = reader.iter_batches(batch_rows, list(row_groups), names, use_threads=False)
        yield from projection.build_batches(tables, first_row)


def _measure_stored_row_bytes(metadata: parquet.FileMetaData, row_groups: range, names: list[str]) -> dict[str, float]:
    """For each column, the maximum over the row groups of its uncompressed bytes per row, summed over its leaves."""
    paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    groups = [group for group in map(metadata.row_group, row_groups) if group.num_rows]
    row_bytes = {}
    for name in names:
        leaves = [index for index, path in enumerate(paths) if path == name or path.startswith(f"{name}.")]
        sizes = (sum(group.column(i).total_uncompressed_size for i in leaves) / group.num_rows for group in groups)
        row_bytes[name] = max(sizes, default=0.0)
    return row_bytes


def _estimate_text_row_bytes(reader: parquet.ParquetFile, row_groups: range, stored_bytes: dict[str, float]) -> float:
    """The stored size misses what a dictionary expands to, and a probe of the first rows misses longer ones later."""
    schema = reader.schema_arrow
    types = {name: schema.field(name).type for name in stored_bytes}
    names = [name for name in types if not (pa.types.is_primitive(types[name]) or pa.types.is_dictionary(types[name]))]
    probe = None
    if names:
        probe = next(reader.iter_batches(_PROBE_ROWS, list(row_groups), names, use_threads=False), None)
    probed_bytes = probe.nbytes / probe.num_rows if probe else 0
    return max(sum(stored_bytes[name] for name in names), probed_bytes, 1)


def plan_arrow_partitions(file: DataFile, is_stream: bool, request: ReadRequest) -> ReadPlan:
    """One partition, from an IPC file or stream. A record batch is read in full."""
    _check_not_concatenated(file, b"ARROW1")
    with open_file(file) as source:
        reader = _open_arrow(source, is_stream)
        projection = _project_file(file, reader.schema, request)
        column_bytes = 0 if is_stream else file.size // max(reader.num_record_batches * len(projection.header), 1)
    partition = functools.partial(_read_arrow, file, is_stream, projection, request)
    return ReadPlan([partition], 2 * len(projection.stored_names) * column_bytes)


def _open_arrow(source: pa.NativeFile, is_stream: bool, indices: list[int] | None = None) -> ArrowReader:
    options = pa.ipc.IpcReadOptions(included_fields=indices, use_threads=False)
    open_reader = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    return open_reader(source, options=options)


def _read_arrow(file: DataFile, is_stream: bool, projection: Projection, request: ReadRequest) -> Iterator[RawBatch]:
    with open_file(file) as source:
        reader = _open_arrow(source, is_stream, sorted({index for index, _ in projection.selections.values()}))
        batches = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        yield from projection.build_batches(resize_batches(batches, request), 0)
        if is_stream and source.tell() < file.size:
            raise ValueError(f"{file.name} has more data after its Arrow stream; pass each stream as its own file")


def resize_batches(batches: Iterable[pa.RecordBatch], request: ReadRequest) -> Iterator[pa.Table]:
    """Record batches of any size as tables of about the requested size."""
    pending = []
    fill_fraction = 0.0
    for batch in batches:
        batch_fraction = max(batch.num_rows / request.batch_rows, batch.nbytes / request.batch_bytes)
        for row_slice in split_blocks(batch.num_rows, int(batch.num_rows / max(batch_fraction, 1))):
            pending.append(batch[row_slice])
            fill_fraction += batch_fraction * (row_slice.stop - row_slice.start) / batch.num_rows
            if fill_fraction >= 0.5:
                yield copy_numeric_columns(pa.Table.from_batches(pending))
                pending = []
                fill_fraction = 0.0
    if pending:
        yield copy_numeric_columns(pa.Table.from_batches(pending))
