"""The engine for one machine, which shuffles through memory or through a temporary file."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import map_tasks, split_blocks
from fastml._sorting.kernels.partition import gather_bucket
from fastml._tables.shuffle.chunks import Chunk, ColumnName, ColumnNames, get_row_count, scatter_into, view_as_unsigned
from fastml._tables.shuffle.partitions import Job, Partitions, ShuffleResult
from fastml._tables.shuffle.router import Router
from fastml._tables.shuffle.temporary_file import TemporaryFile

# Reads a partition's contents, with at least the given columns.
type LocalHandle = Callable[[ColumnNames], Iterable[object]]

_PARTITION_BUFFER = ScratchBuffer()
_ROUTED_BUFFER = ScratchBuffer()
_CHANGED_DATA_MESSAGE = "the data changed while it was being read"


class _MemoryStore:
    """Stores chunks one after another, each ordered by partition. A partition is a slice of every stored chunk."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._row_count = 0
        self._lock = threading.Lock()
        self.offsets = np.empty((0, 0), np.int64)  # (chunks, partitions + 1), in rows from the start of the store.

    def add(self, chunk: Chunk, router: Router) -> Array:
        """Store a chunk, and return its row of `offsets`."""
        routing = router.route(chunk)
        with self._lock:
            if not self._row_count:
                self._allocate(chunk)
            start = self._row_count
            stop = start + get_row_count(chunk)
            self._row_count = stop
        if stop > self._capacity:
            raise ValueError(_CHANGED_DATA_MESSAGE)
        self._write(chunk, routing.destinations, start)
        return routing.offsets + start

    def _allocate(self, first_chunk: Chunk) -> None:
        self._columns = {name: np.empty(self._capacity, column.dtype) for name, column in first_chunk.items()}

    def _write(self, chunk: Chunk, destinations: Array, start: int) -> None:
        for name, column in chunk.items():
            scatter_into(column, destinations, self._columns[name][start : start + column.size])

    def read(self, partition_index: int, row_count: int, names: ColumnNames) -> list[Chunk]:
        """One partition, in scratch buffers."""
        chunk = {}
        for column_index, (name, column) in enumerate(self._columns.items()):
            if names is None or name in names:
                target = _PARTITION_BUFFER.get_array(row_count, column.dtype, column_index)
                gather_bucket(
                    (view_as_unsigned(column),), self.offsets, 0, partition_index, (view_as_unsigned(target),)
                )
                chunk[name] = target
        return [chunk]


class _FileStore(_MemoryStore):
    """Stores rows as records in a temporary file, so that one read gets all the columns of a slice."""

    def _allocate(self, first_chunk: Chunk) -> None:
        self._field_names = {name: str(index) for index, name in enumerate(first_chunk)}
        self._record_dtype = np.dtype([(self._field_names[name], column.dtype) for name, column in first_chunk.items()])
        self._file = TemporaryFile()

    def _write(self, chunk: Chunk, destinations: Array, start: int) -> None:
        records = np.empty(destinations.size, self._record_dtype)
        for name, field_name in self._field_names.items():
            buffer = _ROUTED_BUFFER.get_array(records.size, chunk[name].dtype)
            records[field_name] = scatter_into(chunk[name], destinations, buffer)
        self._file.write(records, start * records.itemsize)

    def read(self, partition_index: int, row_count: int, names: ColumnNames) -> list[Chunk]:
        """One partition, in new arrays."""
        records = np.empty(row_count, self._record_dtype)
        byte_ranges = self.offsets[:, partition_index : partition_index + 2] * records.itemsize
        self._file.read(records, byte_ranges.tolist())
        chunk = {
            name: records[field_name].copy()
            for name, field_name in self._field_names.items()
            if names is None or name in names
        }
        return [chunk]


class _ColumnLocation(NamedTuple):
    byte_offset: int
    dtype: np.dtype


class _ColumnSpool:
    """Stores chunks in a temporary file column by column, so that any subset of the columns can be read."""

    def __init__(self) -> None:
        self._file = TemporaryFile()
        self._byte_count = 0
        self._lock = threading.Lock()

    def add(self, _: int, chunk: Chunk) -> LocalHandle:
        """Store a chunk, and return its handle."""
        with self._lock:
            offset = self._byte_count
            self._byte_count += sum(column.nbytes for column in chunk.values())
        locations = {}
        for name, column in chunk.items():
            self._file.write(column, offset)
            locations[name] = _ColumnLocation(offset, column.dtype)
            offset += column.nbytes
        return functools.partial(self._read, locations, get_row_count(chunk))

    def _read(self, locations: dict[ColumnName, _ColumnLocation], row_count: int, names: ColumnNames) -> list[Chunk]:
        chunk = {}
        for name, location in locations.items():
            if names is None or name in names:
                column = np.empty(row_count, location.dtype)
                self._file.read(column, [(location.byte_offset, location.byte_offset + column.nbytes)])
                chunk[name] = column
        return [chunk]


def spool_partitions(partitions: Partitions) -> Partitions:
    """Read the rows once, and serve them from a temporary file afterwards."""
    handles = list(partitions.map(_ColumnSpool().add))
    return Partitions(partitions.engine, handles, partitions.row_count)


class LocalEngine:
    """An `Engine` that runs jobs on at most `worker_count` threads.

    It shuffles through a temporary file if `spills_to_disk`, and holds at most `max_pending_results` results at a time.
    """

    def __init__(self, partition_rows: int, worker_count: int, spills_to_disk: bool, max_pending_results: int) -> None:
        self.partition_rows = partition_rows
        self._worker_count = worker_count
        self._spills_to_disk = spills_to_disk
        self._max_pending_results = max_pending_results

    def run[Result](self, job: Job[Result], handles: Sequence[LocalHandle], names: ColumnNames) -> Iterable[Result]:
        """See `Engine`."""

        def run_job(index: int) -> Result:
            return job(index, handles[index](names))

        for block in split_blocks(len(handles), self._max_pending_results):
            yield from map_tasks(run_job, range(block.start, block.stop), self._worker_count)

    def shuffle(
        self,
        job: Job[Iterable[Chunk]],
        handles: Sequence[LocalHandle],
        names: ColumnNames,
        router: Router,
        row_count: int,
    ) -> ShuffleResult:
        """See `Engine`."""
        store = _FileStore(row_count) if self._spills_to_disk else _MemoryStore(row_count)

        def store_chunks(index: int, chunks: Iterable[Chunk]) -> list[Array]:
            return [store.add(chunk, router) for chunk in job(index, chunks)]

        offsets_by_partition = self.run(store_chunks, handles, names)
        store.offsets = np.array([offsets for chunk_offsets in offsets_by_partition for offsets in chunk_offsets])
        row_counts = np.diff(store.offsets.sum(axis=0))
        if row_counts.sum() != row_count:
            raise ValueError(_CHANGED_DATA_MESSAGE)
        new_handles = [functools.partial(store.read, index, size) for index, size in enumerate(row_counts.tolist())]
        return ShuffleResult(new_handles, row_counts)
