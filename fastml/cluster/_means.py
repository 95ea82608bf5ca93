"""The parts of Lloyd's iteration that do not depend on where the rows are stored: the update and the stopping rule."""

import math

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_tasks, split_blocks
from fastml.cluster._search import compute_assigned_distances
from fastml.cluster.kernels.moments import INERTIA, WEIGHT, CenterUpdate, ClusterState, get_sums_width, move_centers

# Each recomputation of stale sums gains at least 30 bits, so this many suffice for any initial centre.
MAX_RECOMPUTATIONS = 40
# The stopping rule ignores clusters whose mean squared distance from the origin exceeds the median's by this factor.
_OUTLIER_RATIO = 1e3
# The centres are moved in tasks of about this many values.
_TASK_VALUES = 1 << 17


class ClusterMeans:
    """The centres, and each cluster's sums about its centre (see `kernels.moments`).

    `previous_centers` holds the centres that the latest labels were computed from, and the subclass keeps it current.
    `origin` is a point near the median of the rows.
    """

    def __init__(self, centers: Array, previous_centers: Array, origin: Array) -> None:
        cluster_count, width = centers.shape
        self.centers = centers.copy()
        self.sums = np.zeros((cluster_count, get_sums_width(width)))
        self._previous_centers = previous_centers
        self._origin = origin
        self._is_stale = np.empty(cluster_count, bool)
        self._variance = math.inf

    @property
    def inertia(self) -> float:
        """The inertia of the latest labels about the moved centres, computed from the sums."""
        return float(self.sums[:, INERTIA].sum())

    def has_converged(self, shift: float, tol: float) -> bool:
        """Return whether `shift` is at most `tol` times the features' mean variance, excluding outlier clusters."""
        if shift == 0 or tol == 0:
            return shift == 0
        # The variance is nearly constant, so its previous value decides most iterations.
        if shift > tol * self._variance:
            return False
        weights = self.sums[:, WEIGHT]
        inertias = self.sums[:, INERTIA]
        offsets = self.centers - self._origin
        self._variance = _compute_mean_variance(weights, inertias, offsets)
        if shift > tol * self._variance:
            return False
        is_inlier = _find_inliers(weights, inertias, offsets)
        if is_inlier.all():
            return True
        return bool(shift <= tol * _compute_mean_variance(weights[is_inlier], inertias[is_inlier], offsets[is_inlier]))

    def _get_state(self) -> ClusterState:
        return ClusterState(self.sums, self.centers, self._previous_centers, self._is_stale)

    def _move_centers(self) -> CenterUpdate:
        """Move each centre to its cluster's mean."""
        state = self._get_state()
        if self.centers.size <= _TASK_VALUES:
            return move_centers(state)

        def move_block(cluster_slice: slice) -> CenterUpdate:
            return move_centers(ClusterState._make(array[cluster_slice] for array in state))

        cluster_count, width = self.centers.shape
        updates = map_tasks(move_block, split_blocks(cluster_count, _TASK_VALUES // width))
        shift, stale_count, empty_count = np.sum(updates, axis=0)
        return CenterUpdate(shift, int(stale_count), int(empty_count))


def make_insertions(row_indices: Array) -> Array:
    """Return the moves, for `add_moves`, that add rows to their clusters without removing them from another."""
    return np.stack([row_indices, np.full(row_indices.size, -1)], axis=1)


def find_farthest_rows(
    rows: Array, weights: Array | None, centers: Array, labels: Array, has_inertia: Array, max_count: int
) -> tuple[Array, Array]:
    """Return the indices and squared distances of the rows that are farthest from their centres, farthest first.

    Rows of zero weight are excluded. So are those of clusters without `has_inertia`, which cannot be split.
    """
    distances = compute_assigned_distances(rows, centers, labels)
    distances[~has_inertia[labels]] = 0
    if weights is not None:
        distances[weights == 0] = 0
    cutoff = np.partition(distances, -max_count)[-max_count] if max_count < distances.size else 0
    candidates = np.flatnonzero((distances >= cutoff) & (distances > 0))
    farthest_rows = candidates[np.argsort(-distances[candidates], kind="stable")[:max_count]]
    return farthest_rows, distances[farthest_rows]


def _find_inliers(weights: Array, inertias: Array, offsets: Array) -> Array:
    """Return the mask of the clusters that are not outliers. `offsets` are the centres minus the origin."""
    mean_squares = np.einsum("ij,ij->i", offsets, offsets) + inertias / np.where(weights > 0, weights, 1)
    order = mean_squares.argsort()
    median_rank = weights[order].cumsum().searchsorted(weights.sum() / 2)
    is_inlier: Array = mean_squares <= _OUTLIER_RATIO * mean_squares[order[median_rank]]
    return is_inlier


def _compute_mean_variance(weights: Array, inertias: Array, centers: Array) -> float:
    """Return the features' mean variance, as the variance within clusters plus the variance between them."""
    fractions = weights / weights.sum()
    deviations = centers - np.einsum("i,ij->j", fractions, centers)
    within = inertias.sum() / weights.sum()
    between = np.einsum("i,ij,ij->", fractions, deviations, deviations)
    return float((within + between) / centers.shape[1])
