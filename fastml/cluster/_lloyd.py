"""Lloyd's iteration on rows in memory: label each row with its nearest centre, then move each centre to its mean.

The labels are those of exact float64 distances, but most distances are never computed: quantised dot products with
proven error bounds exclude nearly all centres. Paths below are relative to `fastml/cluster/`.

`fit_kmeans` (`_kmeans.py`) gets the initial centres from `_starts.py`, and calls `Lloyd.iterate` until they converge.
One iteration is:

1. `Lloyd.assign_rows` calls `LabelAssigner.assign` (`_assignment.py`), which runs steps 2 and 3.
2. Packing. `DistanceFilter` (`_distance_filter.py`) quantises the centres. On the first pass, and when the
   quantised dtype widens, `TiledRows` (`_tiled_rows.py`) also has it quantise the rows, into tiles with one row per
   vector lane (`kernels/tiles.py`).
3. Assignment. The thread pool runs `assign_rows` (`kernels/assign.py`) on each block of rows. It skips the centres
   that the triangle inequality excludes (`kernels/yinyang_bounds.py`), bounds the distances to the others
   (`kernels/distance_filter.py`, or `kernels/two_best.py` for some inputs of up to four features), and computes exact
   distances only for rows with several candidates (`kernels/distances.py`).
   It lists the moves: the rows whose label changed.
4. Accumulation. `add_moves` (`kernels/moments.py`) transfers each moved row between its two clusters' sums: in a
   callback of `assign` for each block, or after it if sums for each block would take too much memory.
5. Update. `ClusterMeans._move_centers` (`_means.py`) calls `move_centers` (`kernels/moments.py`), which moves each
   centre to its mean and returns the total squared shift.
6. Repair, which is rare. `Lloyd` recomputes the sums that lost precision, and refills empty clusters.
7. `ClusterMeans.has_converged` compares the shift with the tolerance.

For small inputs, `kernels/fused_iterations.py` repeats steps 2 to 5 within one kernel call. `_dask_lloyd.py` is the
counterpart of this module for Dask arrays, and `_minibatch.py` for `partial_fit`.
"""

from functools import partial

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks, split_blocks
from fastml._runtime.threads import get_num_threads
from fastml.cluster._assignment import LabelAssigner
from fastml.cluster._means import MAX_RECOMPUTATIONS, ClusterMeans, find_farthest_rows, make_insertions
from fastml.cluster._search import compute_inertia
from fastml.cluster._tiled_rows import TiledRows
from fastml.cluster.kernels.moments import INERTIA, WEIGHT, CenterUpdate, add_moves

# Moves with no more feature values than this in total are added on one thread.
_MAX_SERIAL_VALUES = 1 << 16


class Lloyd(ClusterMeans):
    """The centres, labels and sums of one run. The centres stay float64 until `finalize`."""

    def __init__(self, tiled_rows: TiledRows, weights: Array | None, centers: Array, max_passes: int) -> None:
        self._rows = tiled_rows.filter.rows
        self._weights = weights
        self._assigner = LabelAssigner(tiled_rows, centers, max_passes)
        # `assign` copies the centres into `self._assigner.centers`, so that array holds the previous centres.
        super().__init__(centers, self._assigner.centers, tiled_rows.filter.origin)
        self.labels = self._assigner.labels
        self._are_labels_current = False

    def iterate(self, max_iterations: int, tol: float) -> tuple[int, float]:
        """Run one iteration or, on a small input, up to `max_iterations` until the shift is near `tol`.

        Returns the number of iterations, and the centres' total squared shift in the last.
        """
        if self._assigner.can_fuse_iterations:
            # The variance is infinite until measured: that ends the first call after one iteration, and 0 * inf is NaN.
            shift_tolerance = tol * self._variance if tol else 0.0
            iteration_count, update = self._assigner.run_fused_iterations(
                self._weights, self._get_state(), max_iterations, shift_tolerance
            )
        else:
            self.assign_rows()
            update = self._move_centers()
            iteration_count = 1
        if update.stale_count:
            update = self._recompute_stale_sums()
        if update.empty_count and self._refill_empty_clusters():
            self._move_centers()
            update = self._recompute_stale_sums()
        self._are_labels_current = update.shift == 0
        return iteration_count, update.shift

    def assign_rows(self) -> None:
        """Label the rows by the current centres, and update `sums` for those whose label changes."""
        block_count = len(self._assigner.blocks)
        if block_count == 1:
            self._assigner.assign(self.centers, partial(self._add_moves, self.sums))
        elif block_count * self.sums.nbytes <= self._rows.nbytes // 16:  # Separate sums per block need little memory.
            block_sums = self._assigner.assign(self.centers, self._sum_moves)
            self.sums += np.sum(block_sums, axis=0)
        else:
            block_moves = self._assigner.assign(self.centers, np.copy)
            self._add_moves_in_parallel(np.concatenate(block_moves))

    def finalize(self) -> tuple[Array, float]:
        """Round the centres to the rows' dtype, and label by them. Return the rounded centres and the inertia."""
        rounded_centers = self.centers.astype(self._rows.dtype)
        if not (self._are_labels_current and (rounded_centers == self.centers).all()):
            self.centers[:] = rounded_centers
            self._assigner.assign(self.centers, None)
        return rounded_centers, compute_inertia(self._rows, self._weights, self.centers, self.labels)

    def _add_moves(self, sums: Array, moves: Array, first_cluster: int = 0) -> None:
        add_moves(self._rows, self._weights, self.labels, moves, self.centers, first_cluster, sums)

    def _sum_moves(self, moves: Array) -> Array:
        """Return the change that `moves` make to `sums`."""
        sums = np.zeros(self.sums.shape)
        self._add_moves(sums, moves)
        return sums

    def _add_moves_in_parallel(self, moves: Array) -> None:
        """Give each thread a range of clusters. Each reads the moves in order, so the thread count changes no sum."""
        cluster_count, width = self.centers.shape

        def add_to_clusters(batch: Array, cluster_slice: slice) -> None:
            self._add_moves(self.sums[cluster_slice], batch, cluster_slice.start)

        for move_slice in split_blocks(len(moves), 2**24 // (width + 16)):
            batch = moves[move_slice]
            thread_count = get_num_threads() if len(batch) * width > _MAX_SERIAL_VALUES else 1
            map_blocks(partial(add_to_clusters, batch), cluster_count, -(-cluster_count // thread_count))

    def _recompute_stale_sums(self) -> CenterUpdate:
        """Recompute the stale clusters' sums, until each centre is so near its mean that no precision is lost."""

        def find_stale_rows(row_slice: slice) -> Array:
            row_indices: Array = np.flatnonzero(self._is_stale.take(self.labels[row_slice])) + row_slice.start
            return row_indices

        for _ in range(MAX_RECOMPUTATIONS):
            self.sums[self._is_stale] = 0
            stale_rows = np.concatenate(map_blocks(find_stale_rows, len(self.labels)))
            self._add_moves_in_parallel(make_insertions(stale_rows))
            update = self._move_centers()
            if not update.stale_count:
                break
        return update

    def _refill_empty_clusters(self) -> bool:
        """Move the rows that are farthest from their centres to the empty clusters. Return whether any row moved."""
        empty_clusters = np.flatnonzero(self.sums[:, WEIGHT] == 0)
        has_inertia = self.sums[:, INERTIA] > 0
        farthest_rows, _ = find_farthest_rows(
            self._rows, self._weights, self._previous_centers, self.labels, has_inertia, empty_clusters.size
        )
        moves = np.stack([farthest_rows, self.labels[farthest_rows]], axis=1)
        refilled_clusters = empty_clusters[: farthest_rows.size]
        self.centers[refilled_clusters] = self._rows[farthest_rows]
        self._assigner.override_labels(farthest_rows, refilled_clusters)
        self._add_moves_in_parallel(moves)
        return bool(farthest_rows.size)
