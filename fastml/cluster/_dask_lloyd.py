"""Lloyd's iteration on a Dask array. The rows stay on the workers, and each pass returns only the clusters' sums."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.matrices import as_features
from fastml._runtime.arrays import Array
from fastml._runtime.pool import split_blocks
from fastml._tables.dask.arrays import ChunkedRows
from fastml.cluster._means import MAX_RECOMPUTATIONS, ClusterMeans, find_farthest_rows, make_insertions
from fastml.cluster._search import find_labels_and_inertia, find_nearest
from fastml.cluster.kernels.moments import INERTIA, WEIGHT, CenterUpdate, add_moves, get_sums_width

# Rows are added to the sums this many at a time, so that their list of moves stays in cache.
_ROWS_PER_BLOCK = 1 << 13

type _DaskArray = Any
# For each chunk index, a map from a row of the chunk to the empty cluster that it was moved to.
type _Refills = dict[int, dict[int, int]]


class _RefillCandidate(NamedTuple):
    """A row that may be moved to an empty cluster."""

    squared_distance: float
    chunk_index: int
    row: int  # Within the chunk.
    values: Array


class ChunkedLloyd(ClusterMeans):
    """The counterpart of `Lloyd` for chunked rows. It stores no labels: each pass recomputes them from the centres.

    The functions that it sends to the workers must not refer to `self`.
    """

    def __init__(self, chunks: ChunkedRows, origin: Array, dtype: np.dtype, centers: Array) -> None:
        super().__init__(centers, centers.copy(), origin)
        self._chunks = chunks
        self._dtype = dtype
        self._refills: _Refills = {}
        # Both are set by `finalize`.
        self.final_centers: Array | None = None
        self.used_cluster_count = 0

    @property
    def labels(self) -> _DaskArray:
        """The labels, as a lazy Dask array."""
        matrix = self._chunks.array.rechunk({1: -1})
        return matrix.map_blocks(_label_chunk, self._previous_centers.copy(), drop_axis=1, meta=np.empty(0, np.int32))

    def iterate(self, max_iterations: int, tol: float) -> tuple[int, float]:
        """Run one iteration. See `Lloyd.iterate`."""
        self._previous_centers[:] = self.centers
        self._refills = {}
        update = self._sum_and_move_centers()
        if update.empty_count and self._refill_empty_clusters():
            update = self._sum_and_move_centers()
        return 1, update.shift

    def finalize(self) -> tuple[Array, float]:
        """See `Lloyd.finalize`."""
        rounded_centers = self.centers.astype(self._dtype)
        centers = rounded_centers.astype(np.float64)
        self._previous_centers = centers

        def measure_chunk(_chunk_index: int, rows: Array, weights: Array | None) -> tuple[float, Array]:
            labels, inertia = find_labels_and_inertia(rows, weights, centers)
            return inertia, np.bincount(labels, minlength=len(centers))

        inertias, cluster_sizes = zip(*self._chunks.map(measure_chunk), strict=True)
        self.used_cluster_count = int(np.count_nonzero(np.sum(cluster_sizes, axis=0)))
        self.final_centers = rounded_centers
        return rounded_centers, math.fsum(inertias)

    def _sum_and_move_centers(self) -> CenterUpdate:
        """Sum the rows about the centres, and move the centres. Repeat while large shifts cause cancellation."""
        for _ in range(MAX_RECOMPUTATIONS):
            sum_chunk = _make_sum_task(self._previous_centers.copy(), self.centers.copy(), self._refills)
            self.sums = self._chunks.sum_chunks(sum_chunk)
            update = self._move_centers()
            if not update.stale_count:
                break
        return update

    def _refill_empty_clusters(self) -> bool:
        """Move the rows that are farthest from their centres to the empty clusters. Return whether any row moved."""
        empty_clusters = np.flatnonzero(self.sums[:, WEIGHT] == 0)
        has_inertia = self.sums[:, INERTIA] > 0
        centers = self._previous_centers

        def find_candidates(chunk_index: int, rows: Array, weights: Array | None) -> list[_RefillCandidate]:
            labels = find_nearest(rows, centers)
            indices, distances = find_farthest_rows(rows, weights, centers, labels, has_inertia, empty_clusters.size)
            return [
                _RefillCandidate(distance, chunk_index, row, rows[row])
                for row, distance in zip(indices.tolist(), distances.tolist(), strict=True)
            ]

        candidates = sorted(
            self._chunks.sum_chunks(find_candidates),
            key=lambda candidate: (-candidate.squared_distance, candidate.chunk_index, candidate.row),
        )
        for cluster, candidate in zip(empty_clusters, candidates, strict=False):
            self.centers[cluster] = candidate.values
            self._refills.setdefault(candidate.chunk_index, {})[candidate.row] = int(cluster)
        return bool(self._refills)


def _label_chunk(X: Array, centers: Array) -> Array:
    return find_nearest(as_features(X), centers) if len(X) else np.empty(0, np.int32)


def _make_sum_task(
    previous_centers: Array, centers: Array, refills: _Refills
) -> Callable[[int, Array, Array | None], Array]:
    """Return a function that labels a chunk by `previous_centers` and `refills`, and sums its rows about `centers`."""

    def sum_chunk(chunk_index: int, rows: Array, weights: Array | None) -> Array:
        labels = find_nearest(rows, previous_centers)
        for row, cluster in refills.get(chunk_index, {}).items():
            labels[row] = cluster
        sums = np.zeros((len(centers), get_sums_width(centers.shape[1])))
        insertions = make_insertions(np.arange(_ROWS_PER_BLOCK))
        for row_slice in split_blocks(len(rows), _ROWS_PER_BLOCK):
            block_weights = None if weights is None else weights[row_slice]
            moves = insertions[: row_slice.stop - row_slice.start]
            add_moves(rows[row_slice], block_weights, labels[row_slice], moves, centers, 0, sums)
        return sums

    return sum_chunk
