"""The mini-batch update of `KMeans.partial_fit`: each centre is the running mean of the rows assigned to it."""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster._lloyd import Lloyd
from fastml.cluster._search import compute_assigned_distances
from fastml.cluster._tiled_rows import TiledRows
from fastml.cluster.kernels.moments import WEIGHT

# Unused centres are relocated only after this many rows per cluster. Before that, one may be empty by chance.
_MIN_ROWS_TO_RELOCATE = 10
# A centre is unused if it gets no row of a batch, and has at most this fraction of the largest cluster's weight.
_UNUSED_WEIGHT_FRACTION = 0.01


def sum_cluster_weights(labels: Array, weights: Array | None, cluster_count: int) -> Array:
    """Return the total weight of each cluster's rows."""

    def sum_block(row_slice: slice) -> Array:
        return np.bincount(labels[row_slice], None if weights is None else weights[row_slice], cluster_count)

    return np.asarray(sum(map_blocks(sum_block, labels.size, 1 << 16)), np.float64)


def update_from_batch(
    rows: Array, weights: Array | None, centers: Array, cluster_weights: Array
) -> tuple[Array, Array]:
    """Add each row to its nearest centre's running mean. Return the new `centers` and `cluster_weights`."""
    tiled_rows = TiledRows(DistanceFilter(rows, len(centers)))
    batch = _assign_batch(tiled_rows, weights, centers)
    batch_weights = batch.sums[:, WEIGHT]
    total_weights = cluster_weights + batch_weights
    estimated_row_count = total_weights.sum() / batch_weights.sum() * len(rows)
    is_unused = (batch_weights == 0) & (total_weights <= _UNUSED_WEIGHT_FRACTION * total_weights.max())
    if is_unused.any() and estimated_row_count >= _MIN_ROWS_TO_RELOCATE * len(centers):
        centers = _relocate_centers(rows, weights, centers, batch.labels, np.flatnonzero(is_unused))
        batch = _assign_batch(tiled_rows, weights, centers)
        total_weights = np.where(is_unused, 0, cluster_weights) + batch.sums[:, WEIGHT]
    deviation_sums = batch.sums[:, : rows.shape[1]]
    divisors = np.where(total_weights > 0, total_weights, 1)
    return centers + deviation_sums / divisors[:, np.newaxis], total_weights


def _assign_batch(tiled_rows: TiledRows, weights: Array | None, centers: Array) -> Lloyd:
    """Compute a batch's labels and sums, without moving the centres."""
    batch = Lloyd(tiled_rows, weights, centers, max_passes=1)
    batch.assign_rows()
    return batch


def _relocate_centers(rows: Array, weights: Array | None, centers: Array, labels: Array, unused: Array) -> Array:
    """Move each `unused` centre in turn to the row farthest from all centres, so that no two go to the same region."""
    distances = compute_assigned_distances(rows, centers, labels)
    if weights is not None:
        distances *= weights > 0
    centers = centers.copy()
    for cluster in unused:
        if not distances.any():
            break
        centers[cluster] = rows[distances.argmax()]
        new_distances = compute_assigned_distances(rows, centers, np.full_like(labels, cluster))
        np.minimum(distances, new_distances, out=distances)
    return centers
