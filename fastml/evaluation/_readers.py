"""Readers, which scan a source and then provide its rows as partitions, on this machine or on a Dask cluster."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastml._inputs.containers import get_library_name
from fastml._tables.batches import Partition, RawBatch, ReadRequest
from fastml._tables.frames import plan_frame_partitions
from fastml._tables.selection import select_columns
from fastml._tables.shuffle.chunks import Chunk, ColumnNames
from fastml._tables.shuffle.local import LocalEngine, spool_partitions
from fastml._tables.shuffle.partitions import Handle, Partitions
from fastml._tables.sources import plan_partitions
from fastml.evaluation._batches import Batch, Roles, read_batches
from fastml.evaluation._budget import Budget
from fastml.evaluation._footprint import Footprint
from fastml.evaluation._scan import MAX_SLICES, Scan
from fastml.evaluation._schema import Schema
lazy from fastml._tables.dask.engine import DaskEngine

# Each score has a pass that would read all the columns again. With more, they are copied to a temporary file once.
_MAX_REREAD_SCORES = 3
_CLUSTER_BATCH_BYTES = 128 << 20

# The argument `data` of `evaluate`: paths, or a table of any supported library.
type DataSource = Any
# A `distributed.Client`. Dask is an optional dependency, so its class is not imported.
type DaskClient = Any


def open_reader(
    data: DataSource, roles: Roles, delimiter: str | None, memory_limit: object, client: DaskClient | None
) -> LocalReader | ClusterReader:
    """The reader for the arguments of `evaluate`."""
    if client is None and get_library_name(data) != "dask":
        return LocalReader(data, roles, delimiter, memory_limit)
    if memory_limit is not None:
        raise ValueError("memory does not apply on Dask, whose workers have limits of their own")
    return ClusterReader(data, roles, delimiter, client)


def _build_request(roles: Roles, batch_rows: int, batch_bytes: int, delimiter: str | None) -> ReadRequest:
    text_names = {roles.label, *roles.key_names}  # The columns whose spelling can matter.
    if roles.may_predict_classes:
        text_names.update(roles.scores)
    number_names = frozenset(roles.names) - text_names
    category_names = frozenset([roles.label, *roles.by])
    key_names = frozenset(roles.key_names)
    return ReadRequest(roles.names, category_names, key_names, number_names, batch_rows, batch_bytes, delimiter)


def _merge_scans(scans: Iterable[Scan], check_size: Callable[[Scan], None] = lambda _: None) -> tuple[Scan, list[int]]:
    """The scan of all the partitions, and the index of each one's first row."""
    total = Scan()
    first_rows = []
    for scan in scans:
        first_rows.append(total.source_row_count)
        total.merge(scan)
        check_size(total)
    return total, first_rows


def _build_chunks(batches: Iterable[Batch], schema: Schema, first_row: int) -> Iterator[Chunk]:
    return (schema.build_chunk(batch, first_row) for batch in batches if batch.size)


class LocalReader:
    """The scan keeps its batches until they take a third of the budget. Otherwise each pass reads the source again."""

    def __init__(self, data: DataSource, roles: Roles, delimiter: str | None, memory_limit: object) -> None:
        self._budget = Budget(memory_limit, len(roles.names))
        request = _build_request(roles, self._budget.batch_rows, self._budget.batch_bytes, delimiter)
        self._partitions, buffer_bytes = plan_partitions(data, request)
        self._budget.add_reading_bytes(buffer_bytes)
        self._kept_batches: dict[int, list[Batch]] = {}
        self._kept_bytes = 0
        self._first_rows: list[int] = []

    def scan(self, roles: Roles) -> Scan:
        """Read and validate all rows."""
        self._kept_batches = {}
        self._kept_bytes = 0
        lock = threading.Lock()

        def keep_batch(index: int, batch: Batch) -> Batch:
            with lock:
                self._kept_bytes += batch.nbytes
                if self._kept_bytes > self._budget.available_bytes / 3:
                    self._kept_batches.clear()
                elif batch.size:
                    self._kept_batches.setdefault(index, []).append(batch._replace(metadata=[]))
            return batch

        def scan_partition(index: int, batches: Iterable[Batch]) -> Scan:
            return Scan.from_batches((keep_batch(index, batch) for batch in batches), self._check_size)

        handles = [lambda _, partition=partition: read_batches(partition, roles) for partition in self._partitions]
        scans = self._budget.build_scan_engine().run(scan_partition, handles, None)
        scan, self._first_rows = _merge_scans(scans, self._check_size)
        return scan

    def _check_size(self, scan: Scan) -> None:
        slices = scan.slice_combinations
        combination_count = max(sum(map(len, slices.arrays)), 1)
        max_slice_bytes = slices.nbytes * MAX_SLICES // combination_count
        self._budget.check_distinct_bytes(slices.nbytes, max_slice_bytes, "by, whose values are long,")
        decimal_bytes = scan.wide_decimals.nbytes
        subject = "ranking decimals of over 15 digits exactly, in place of casting them to float64,"
        self._budget.check_distinct_bytes(decimal_bytes, decimal_bytes * len(self._partitions), subject)

    def build_partitions(self, schema: Schema, footprint: Footprint) -> Partitions:
        """The rows as chunks."""
        engine, may_keep = self._budget.build_engine(footprint, self._kept_bytes if self._kept_batches else 0)
        if self._kept_batches and may_keep:
            return self._convert_kept_batches(engine, schema, footprint.row_count)
        self._kept_batches.clear()
        handles = [
            functools.partial(_read_chunks, partition, first_row, schema)
            for partition, first_row in zip(self._partitions, self._first_rows, strict=True)
        ]
        partitions = Partitions(engine, handles, footprint.row_count)
        return spool_partitions(partitions) if len(schema.scores) > _MAX_REREAD_SCORES else partitions

    def _convert_kept_batches(self, engine: LocalEngine, schema: Schema, row_count: int) -> Partitions:
        """One partition for each batch. A batch is freed as soon as its chunk is built."""
        pending = dict(enumerate(self._pop_kept_batches()))
        if len(pending) == 1:
            return Partitions.from_chunk(engine, schema.build_chunk(*pending.pop(0)))
        handles = [lambda _, index=index: [schema.build_chunk(*pending.pop(index))] for index in pending]
        chunk_lists = engine.run(lambda _, chunks: chunks, handles, None)
        return Partitions(engine, [lambda _, chunks=chunks: chunks for chunks in chunk_lists], row_count)

    def _pop_kept_batches(self) -> Iterator[tuple[Batch, int]]:
        """Each batch in order, with the first row of its partition."""
        for index in sorted(self._kept_batches):
            for batch in self._kept_batches.pop(index):
                yield batch, self._first_rows[index]


def _read_chunks(partition: Partition, first_row: int, schema: Schema, _: ColumnNames) -> Iterator[Chunk]:
    return _build_chunks(read_batches(partition, schema.roles), schema, first_row)


class ClusterReader:
    """Each partition of the source, or of a Dask DataFrame, is read by a worker."""

    def __init__(self, data: DataSource, roles: Roles, delimiter: str | None, client: DaskClient | None) -> None:
        self._engine = DaskEngine(client)
        request = _build_request(roles, DaskEngine.PARTITION_ROWS, _CLUSTER_BATCH_BYTES, delimiter)
        self._partitions: list[Handle]
        if get_library_name(data) == "dask":
            header = list(data.columns)
            selections = select_columns(roles.names, header, "the table")
            indices = {selection.column_index for selection in selections.values()}
            frames = data[[header[index] for index in sorted(indices)]].to_delayed()
            self._partitions = self._engine.build_tasks(functools.partial(_plan_dask_partition, request), frames)
        else:
            self._partitions = plan_partitions(data, request, is_remote=True).partitions
        self._batches: list[Handle] = []
        self._first_rows: list[int] = []

    def scan(self, roles: Roles) -> Scan:
        """Read and validate all rows. The workers keep the batches."""
        self._batches = self._engine.persist(
            lambda _, partition: list(read_batches(partition, roles)), self._partitions
        )
        scans = self._engine.run(lambda _, batches: Scan.from_batches(batches), self._batches, None)
        scan, self._first_rows = _merge_scans(scans)
        return scan

    def build_partitions(self, schema: Schema, footprint: Footprint) -> Partitions:
        """The rows as chunks."""
        first_rows = self._first_rows
        chunks = self._engine.persist(
            lambda index, batches: list(_build_chunks(batches, schema, first_rows[index])), self._batches
        )
        self._batches = []
        return Partitions(self._engine, chunks, footprint.row_count)


def _plan_dask_partition(request: ReadRequest, index: int, frame: DataSource) -> Partition:
    def read_frame() -> Iterator[RawBatch]:
        for partition in plan_frame_partitions(frame, request, f"partition {index}"):
            yield from partition()

    return read_frame
