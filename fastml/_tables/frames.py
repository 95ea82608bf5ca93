"""Tables in memory: pandas, Polars and Arrow tables, and dicts of columns."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa

from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column, check_same_rows, convert_foreign_array, get_library_name
from fastml._runtime.arrays import Array
from fastml._runtime.pool import split_blocks
from fastml._tables.batches import Column, Partition, RawBatch, ReadRequest, RowLocator
from fastml._tables.columns import to_plain_array
from fastml._tables.numbers import try_cast
from fastml._tables.selection import Accessors, extract_element, fold_name, select_columns

_PROBE_ROWS = 256
# Arrow has no 128-bit integers.
_POLARS_WIDE_INTEGERS = ("Int128", "UInt128")

# A table, and one of its columns, from a library that may not be installed. They are identified by duck typing.
type Frame = Any
type FrameColumn = Any


class FramePartition:
    """Consecutive rows of a table. They become Arrow arrays only when they are read, which bounds the copy."""

    def __init__(self, columns: dict[str, FrameColumn], accessors: dict[str, Accessors], locate: RowLocator) -> None:
        self._columns = columns
        self._accessors = accessors
        self._locate = locate

    def __call__(self) -> Iterator[RawBatch]:
        """See `Partition`."""
        yield RawBatch({name: self._convert(name) for name in self._columns}, self._locate)

    def _convert(self, name: str) -> Column:
        column = _to_arrow(self._columns[name], name)
        return extract_element(column, self._accessors.get(name, ()), name, self._locate.source_name)

    def __reduce__(self) -> tuple[object, ...]:
        """An Arrow slice pickles with all of its parent's buffers, so it is copied first."""
        columns = {name: pa.concat_arrays([to_plain_array(self._convert(name))]) for name in self._columns}
        return FramePartition, (columns, {}, self._locate)


def plan_frame_partitions(table: Frame, request: ReadRequest, source_name: str = "the table") -> list[Partition]:
    """Slices of the requested columns."""
    table = _collect_columns(convert_foreign_array(table), request.names, source_name)
    header = list(table if isinstance(table, Mapping) else getattr(table, "column_names", None) or table.columns)
    selections = select_columns(request.names, header, source_name)
    columns = {name: _as_sliceable(table[header[index]], name) for name, (index, _) in selections.items()}
    accessors = {name: selection.accessors for name, selection in selections.items()}
    check_same_rows(**columns)
    row_count = len(next(iter(columns.values())))
    batch_rows = min(request.batch_rows, int(request.batch_bytes / _estimate_text_row_bytes(columns, row_count)))
    return [
        FramePartition(
            {name: _slice_rows(column, row_slice) for name, column in columns.items()},
            accessors,
            RowLocator(source_name, row_slice.start),
        )
        for row_slice in split_blocks(row_count, batch_rows)
    ]


def _collect_columns(table: Frame, names: list[str], source_name: str) -> Frame:
    if hasattr(table, "collect_schema") and hasattr(table, "collect"):  # Polars' lazy frame.
        header = table.collect_schema().names()
        indices = {selection.column_index for selection in select_columns(names, header, source_name).values()}
        return table.select([header[index] for index in sorted(indices)]).collect()
    if not (isinstance(table, Mapping) or hasattr(table, "column_names") or hasattr(table, "columns")):
        raise ValueError(f"data must be paths, a pandas, Polars or Arrow table, or a dict, not {type(table).__name__}")
    return _add_index_columns(table, names) if get_library_name(table) == "pandas" else table


def _add_index_columns(frame: Frame, names: list[str]) -> Frame:
    """The requested levels of a pandas index are columns, as they are in the frame's Parquet file."""
    absent_names = {*map(fold_name, names)} - {fold_name(str(name)) for name in frame.columns}
    levels = [level for level in frame.index.names if level is not None and fold_name(str(level)) in absent_names]
    return frame.reset_index(levels) if levels else frame


def _as_sliceable(column: FrameColumn, name: str) -> FrameColumn:
    if isinstance(column, Mapping | Set):
        raise ValueError(f"the column {name!r} must be a sequence of rows, not a {type(column).__name__}")
    column = convert_foreign_array(column)
    if isinstance(column, np.ndarray) and column.size and not np.ma.isMaskedArray(column):
        return column if column.ndim == 2 and name.endswith("]") else as_column(column, name)
    if get_library_name(column) in ("pandas", "polars", "pyarrow") or isinstance(column, list | tuple | np.ndarray):
        return column
    return _to_arrow(column, name)


def _slice_rows(column: FrameColumn, row_slice: slice) -> FrameColumn:
    return column.iloc[row_slice] if hasattr(column, "iloc") else column[row_slice]


def _estimate_text_row_bytes(columns: dict[str, FrameColumn], row_count: int) -> float:
    """From evenly spread rows of the columns that are not plain numbers. A short table needs no estimate."""
    row_bytes = 1.0
    step = row_count // _PROBE_ROWS
    if step <= 16:
        return row_bytes
    for name, column in columns.items():
        if getattr(getattr(column, "dtype", None), "kind", "O") not in "biuf":
            probe = to_plain_array(_to_arrow(_slice_rows(column, slice(None, None, step)), name))
            is_small = pa.types.is_primitive(probe.type) or pa.types.is_dictionary(probe.type)
            if not is_small:
                row_bytes += probe.nbytes / len(probe)
    return row_bytes


def _to_arrow(column: FrameColumn, name: str) -> Column:
    try:
        if get_library_name(column) == "pyarrow":
            return column
        if get_library_name(column) == "polars":
            return _convert_polars(column)
        if type(column) is np.ndarray or isinstance(column, np.memmap):
            return _convert_numpy(column, name)
        return _convert_objects(column.sparse.to_dense() if hasattr(column, "sparse") else column)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise ValueError(f"the column {name!r} must hold numbers or text, of one kind: {error}") from None


def _convert_polars(series: FrameColumn) -> Column:
    dtype_name = type(series.dtype).__name__
    if dtype_name == "Object":  # Arrow would get the objects' addresses.
        return _convert_objects(series.to_list())
    return _narrow_integers(series.cast(str).to_arrow()) if dtype_name in _POLARS_WIDE_INTEGERS else series.to_arrow()


def _convert_numpy(array: Array, name: str) -> Column:
    if array.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(_convert_numpy(array.ravel(), name), array.shape[1])
    if array.dtype.kind == "U":  # Arrow would transcode every row.
        codes, categories = as_categories(array, name)
        return pa.DictionaryArray.from_arrays(codes, pa.array(categories, pa.large_string()))
    if array.dtype.kind in "OT":
        return _convert_objects(array)
    return pa.array(array.astype(np.float64 if array.dtype.char == "g" else array.dtype.newbyteorder("="), copy=False))


def _convert_objects(values: FrameColumn) -> Column:
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:  # Python's integers may be past int64.
        if not all(value is None or isinstance(value, int) for value in values):
            raise
        return _narrow_integers(pa.array([None if value is None else str(value) for value in values]))


def _narrow_integers(digits: Column) -> Column:
    """Integers of any size, from their digits: as 64 bits if they fit, and otherwise as decimals."""
    for integer_type in pa.int64(), pa.uint64():
        integers = try_cast(digits, integer_type)
        if integers is not None:
            return integers
    return digits.cast(pa.decimal256(76, 0))
