"""The engine for a Dask cluster. A partition's handle is a delayed list of chunks."""

import functools
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from fastml._runtime.pool import run_serially
from fastml._tables.shuffle.chunks import Chunk, ColumnNames, get_row_count, split_chunk
from fastml._tables.shuffle.partitions import Job, ShuffleResult
from fastml._tables.shuffle.router import Router

# A `distributed.Client`. That package is not imported, since Dask's local schedulers work without it.
type Client = Any


def _run_task[Result](job: Job[Result], index: int, contents: object) -> Result:
    """Dask already runs one task on each core, so a task must not use the thread pool."""
    with run_serially(), np.errstate(all="ignore"):
        return job(index, contents)


def _as_graph_node(value: object) -> Delayed:
    """Wrap `value` as one node that tasks can refer to, and that Dask neither hashes nor traverses."""
    return value if dask.is_dask_collection(value) else dask.delayed(value, pure=False, traverse=False)


class DaskEngine:
    """An `Engine` that runs on `client`, or on Dask's default scheduler if that is None."""

    # A shuffle has a task for every pair of an old and a new partition, so partitions must be large.
    PARTITION_ROWS = 1 << 22

    def __init__(self, client: Client | None = None) -> None:
        self._client = client
        self.partition_rows = self.PARTITION_ROWS

    def build_tasks(self, job: Job[object], handles: Sequence[object]) -> list[Delayed]:
        """The delayed result of `job` on each partition. A handle is a delayed value or a plain one."""
        job_node = _as_graph_node(functools.partial(job))
        run_task = dask.delayed(_run_task, pure=False)
        return [run_task(job_node, index, _as_graph_node(handle)) for index, handle in enumerate(handles)]

    def persist(self, job: Job[object], handles: Sequence[object]) -> list[Delayed]:
        """As `build_tasks`, but the workers compute the results and keep them."""
        return self._persist_tasks(self.build_tasks(job, handles))

    def _persist_tasks(self, tasks: list[Delayed]) -> list[Delayed]:
        return list(dask.persist(*tasks) if self._client is None else self._client.persist(tasks))

    def run[Result](self, job: Job[Result], handles: Sequence[object], names: ColumnNames) -> list[Result]:
        """See `Engine`."""
        # Dask serializes a bare dict by msgpack, which would turn its NamedTuple keys into tuples.
        tasks = self.build_tasks(lambda index, contents: SimpleNamespace(value=job(index, contents)), handles)
        return [result.value for result in dask.compute(*tasks, scheduler=self._client)]

    def shuffle(
        self, job: Job[Iterable[Chunk]], handles: Sequence[object], names: ColumnNames, router: Router, row_count: int
    ) -> ShuffleResult:
        """See `Engine`."""
        routed = self.build_tasks(lambda index, chunks: _route_chunks(job(index, chunks), router), handles)
        concatenate = dask.delayed(_concatenate_chunks, pure=False)
        tasks = [concatenate([source[index] for source in routed]) for index in range(router.partition_count)]
        new_handles = self._persist_tasks(tasks)
        row_counts = self.run(lambda _, chunks: sum(map(get_row_count, chunks)), new_handles, None)
        return ShuffleResult(new_handles, np.array(row_counts))


def _route_chunks(chunks: Iterable[Chunk], router: Router) -> list[list[Chunk]]:
    """For each new partition, the non-empty chunks that it gets from one old partition."""
    chunks_by_partition: list[list[Chunk]] = [[] for _ in range(router.partition_count)]
    for chunk in chunks:
        for index, routed_chunk in enumerate(split_chunk(chunk, router.route(chunk))):
            if get_row_count(routed_chunk):
                chunks_by_partition[index].append(routed_chunk)
    return chunks_by_partition


def _concatenate_chunks(chunks_by_source: list[list[Chunk]]) -> list[Chunk]:
    """A new partition, which is one chunk, or none if it has no rows."""
    chunks = [chunk for source_chunks in chunks_by_source for chunk in source_chunks]
    if not chunks:
        return []
    return [{name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}]
