"""A partitioned table with map, sum and shuffle, so that an evaluation is written once for all engines."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk, ColumnName, ColumnNames, get_row_count
from fastml._tables.shuffle.router import Router, build_router, sample_values

# An engine's reference to one partition. Each engine has its own type.
type Handle = Any
# A function of a partition's index and its contents, which are chunks except during the scan.
type Job[Result] = Callable[[int, Any], Result]
# A function of a partition's index and one of its chunks.
type ChunkFunction[Result] = Callable[[int, Chunk], Result]
# An array or a number, or a dict or a NamedTuple of `Sums`.
type Sums = Any


class ShuffleResult(NamedTuple):
    """The partitions that a shuffle produces, including the empty ones."""

    handles: list[Handle]
    row_counts: Array


class Engine(Protocol):
    """Stores partitions and runs jobs on them."""

    partition_rows: int  # The target size of a shuffled partition.

    def run[Result](self, job: Job[Result], handles: Sequence[Handle], names: ColumnNames) -> Iterable[Result]:
        """Each partition's result, in order. `job` reads only the columns in `names`."""

    def shuffle(
        self, job: Job[Iterable[Chunk]], handles: Sequence[Handle], names: ColumnNames, router: Router, row_count: int
    ) -> ShuffleResult:
        """Route the chunks that `job` yields, which have `row_count` rows in total, to new partitions."""


class Bucket(NamedTuple):
    """The consecutive partitions that hold one interval of the shuffled column's values."""

    partition_indices: range
    is_spread: bool  # Whether it is a single very frequent value. Any other bucket has exactly one partition.


class Partitions:
    """A table's rows. A shuffled partition is one chunk, while a partition of a source may be many.

    `buckets` and `row_counts` are only set on the result of `shuffle` or `from_chunk`.
    """

    def __init__(
        self, engine: Engine, handles: Sequence[Handle], row_count: int, transform: ChunkFunction[Chunk] | None = None
    ) -> None:
        self.engine = engine
        self.handles = handles
        self.row_count = row_count
        self._transform = transform
        self.buckets: list[Bucket] = []
        self.row_counts: Array = np.empty(0, np.int64)  # Of each partition.
        self.is_single_chunk = False  # Whether all rows are one chunk in this process's memory.

    @classmethod
    def from_chunk(cls, engine: Engine, chunk: Chunk) -> Partitions:
        """One chunk in memory. As a single bucket, it is already shuffled by every column."""
        partitions = cls(engine, [lambda _: [chunk]], get_row_count(chunk))
        partitions.buckets = [Bucket(range(1), is_spread=False)]
        partitions.row_counts = np.array([partitions.row_count])
        partitions.is_single_chunk = True
        return partitions

    def with_transform(self, transform: ChunkFunction[Chunk]) -> Partitions:
        """Apply `transform` to each chunk whenever it is read. A single chunk is transformed immediately."""
        if self.is_single_chunk:
            (chunk,) = self.map(transform)
            return Partitions.from_chunk(self.engine, chunk)
        previous = self._transform
        if previous is None:
            return Partitions(self.engine, self.handles, self.row_count, transform)

        def apply_both(index: int, chunk: Chunk) -> Chunk:
            return transform(index, previous(index, chunk))

        return Partitions(self.engine, self.handles, self.row_count, apply_both)

    def select_bucket(self, bucket: Bucket) -> Partitions:
        """The partitions of one of `buckets`."""
        indices = list(bucket.partition_indices)
        return Partitions(self.engine, [self.handles[index] for index in indices], int(self.row_counts[indices].sum()))

    def map[Result](self, function: ChunkFunction[Result], names: ColumnNames = None) -> Iterable[Result]:
        """The result of `function` on each chunk, in order. It reads only the columns in `names`."""
        job = self._prepend_transform(lambda index, chunks: [function(index, chunk) for chunk in chunks])
        return itertools.chain.from_iterable(self.engine.run(job, self.handles, self._get_names_to_read(names)))

    def sum[Result](self, function: ChunkFunction[Result], names: ColumnNames = None) -> Result:
        """The sum of the results of `map`, by `add_sums`."""
        total: Result = functools.reduce(add_sums, self.map(function, names))
        return total

    def shuffle(
        self, column: ColumnName, names: ColumnNames, sample: Array | None = None, min_spread: int = 2
    ) -> Partitions:
        """Repartition by buckets of `column`, from its highest value to its lowest, keeping the columns in `names`.

        `sample` comes from `sample_values`. A value that fills at least `min_spread` partitions is spread over several.
        """
        if self.is_single_chunk and self.row_count <= self.engine.partition_rows:
            return self
        if sample is None:
            sample = np.concatenate(list(self.map(lambda _, chunk: sample_values(chunk[column]), [column])))
        router = build_router(column, sample, self.row_count / self.engine.partition_rows, min_spread)
        job = self._prepend_transform(lambda _, chunks: _select_columns(chunks, names))
        shuffled = self.engine.shuffle(job, self.handles, self._get_names_to_read(names), router, self.row_count)

        nonempty_indices = np.flatnonzero(shuffled.row_counts)
        partitions = Partitions(self.engine, [shuffled.handles[index] for index in nonempty_indices], self.row_count)
        partitions.buckets = _list_buckets(router, nonempty_indices)
        partitions.row_counts = shuffled.row_counts[nonempty_indices]
        return partitions

    def _get_names_to_read(self, names: ColumnNames) -> ColumnNames:
        """A transform may read any column."""
        return names if self._transform is None else None

    def _prepend_transform[Result](self, job: Job[Result]) -> Job[Result]:
        transform = self._transform  # A job may be pickled, so it must not refer to `self`.
        if transform is None:
            return job
        return lambda index, chunks: job(index, (transform(index, chunk) for chunk in chunks))


def _select_columns(chunks: Iterable[Chunk], names: ColumnNames) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk if names is None else {name: column for name, column in chunk.items() if name in names}


def _list_buckets(router: Router, nonempty_indices: Array) -> list[Bucket]:
    """The buckets that have rows, with their partitions renumbered to skip the empty ones."""
    bounds = itertools.pairwise(nonempty_indices.searchsorted(router.partition_offsets).tolist())
    partition_counts = np.diff(router.partition_offsets).tolist()
    return [
        Bucket(range(start, stop), is_spread=partition_count > 1)
        for (start, stop), partition_count in zip(bounds, partition_counts, strict=True)
        if start < stop
    ]


def add_sums(first: Sums, second: Sums) -> Sums:
    """Add arrays, dicts key by key, or NamedTuples field by field. A key that one dict lacks counts as zero."""
    if isinstance(first, dict):
        return first | {key: add_sums(first[key], value) if key in first else value for key, value in second.items()}
    if isinstance(first, tuple):
        return type(first)(*map(add_sums, first, second, strict=True))
    return first + second
