"""The arguments and results that all readers share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

# An Array or a ChunkedArray. pyarrow has no type annotations.
type Column = Any
# Anything with a schema and columns.
type ArrowTable = pa.Table | pa.RecordBatch
# Describes where a batch's row is in its source, for an error. It may read the file again, so it is called late.
type Locator = Callable[[int], str]


class ReadRequest(NamedTuple):
    """What to read, and how much at a time."""

    names: list[str]  # Distinct.
    category_names: frozenset[str]  # Columns with few distinct values, which are best read as dictionaries.
    key_names: frozenset[str]  # Columns that only identify groups of rows.
    number_names: frozenset[str]  # Columns whose spelling does not matter if they are numeric.
    batch_rows: int
    batch_bytes: int  # The limit for text, whose size `batch_rows` does not bound.
    delimiter: str | None = None


class RawBatch(NamedTuple):
    """Consecutive rows, with a column for each requested name."""

    columns: dict[str, Column]
    locate: Locator
    # The columns from a format without types. Their text may spell numbers or dates.
    untyped_names: frozenset[str] = frozenset()

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(next(iter(self.columns.values())))


# Consecutive rows that one thread or Dask task reads. It can be pickled, and called any number of times.
type Partition = Callable[[], Iterator[RawBatch]]


class ReadPlan(NamedTuple):
    """A source's partitions, in order."""

    partitions: list[Partition]
    buffer_bytes: int = 0  # The maximum memory that a partition's reader needs in addition to its batch.


@dataclass(frozen=True)
class RowLocator:
    """The `Locator` of a source that has rows but no lines."""

    source_name: str
    first_row: int

    def __call__(self, row: int) -> str:
        """See `Locator`."""
        return f"row {self.first_row + row} of {self.source_name}, counting from 0"


class BadValueError(ValueError):
    """A value that cannot be converted. The caller knows the column's name and the batch's `Locator`."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem


def repeat_value(value: object, value_type: pa.DataType, row_count: int) -> Column:
    """A constant column, stored as a dictionary of one value."""
    indices = pa.repeat(pa.scalar(None if value is None else 0, pa.int8()), row_count)
    return pa.DictionaryArray.from_arrays(indices, pa.array([] if value is None else [value], value_type))
