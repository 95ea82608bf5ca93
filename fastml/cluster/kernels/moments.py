"""The update step: keep each cluster's sums about its centre, and move the centre to the cluster's mean.

The sums are incremental, so only rows that change cluster are read. A cluster's row of `sums` holds Σ w(x - c) for
each feature, padding, and then the four totals below. Summing about the centre c preserves precision for data far
from the origin, and carries the rounding error of each update into the next.
"""

from typing import NamedTuple

import numpy as np

from fastml._linalg.transpose import prefetch_row
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import (
    Lanes,
    absolute,
    add_in_any_order,
    full,
    get_lane_indices,
    load_as,
    load_padded_as,
    select,
    store,
    sum_lanes,
    zeros,
)
from fastml._runtime.weights import get_weight

# The last columns of `sums`. An absolute total sums the magnitudes of all terms that were added or subtracted, and so
# bounds the rounding error of its signed total.
WEIGHT = -4  # Σ w
INERTIA = -3  # Σ w‖x - c‖²
ABSOLUTE_WEIGHT = -2
ABSOLUTE_INERTIA = -1
_TOTAL_COUNT = 4
# A cluster is stale, and must be summed again, once cancellation may have multiplied its relative error by this.
_MAX_CANCELLATION = 2.0**20
_PREFETCH_DISTANCE = 8
_SUM_LANES = 8  # Fixed, so that the sums are bit-identical on every CPU.


class ClusterState(NamedTuple):
    """The arrays that `move_centers` reads and updates."""

    sums: Array  # (clusters, get_sums_width(features))
    centers: Array  # (clusters, features)
    previous_centers: Array  # (clusters, features), the centres that the current labels were computed from.
    is_stale: Array  # (clusters,)


class CenterUpdate(NamedTuple):
    """The result of `move_centers`."""

    shift: float  # The sum of the centres' squared distances from `previous_centers`.
    stale_count: int
    empty_count: int


def get_sums_width(width: int) -> int:
    """Return the number of columns of `sums` for `width` features."""
    return -(-width // _SUM_LANES) * _SUM_LANES + _TOTAL_COUNT


@inline
def _add_deviations(like: Lanes, row: Array, offset: int, weight: float, center: Array, sums: Array) -> Lanes:
    """Add one vector of w(x - c), from feature `offset` on, to a cluster's `sums`. Return (x - c)²."""
    deviations: Lanes = load_padded_as(like, row, offset) - load_padded_as(like, center, offset)
    store(sums, offset, deviations * full(deviations, weight) + load_as(deviations, sums, offset))
    return deviations * deviations


@inline
def _add_row(row: Array, weight: float, center: Array, sums: Array) -> None:
    """Add `row` (features,) to one cluster's `sums`. A negative `weight` removes it."""
    if row.size <= 4:
        squared_distance = sum_lanes(_add_deviations(zeros(np.float64, 4), row, 0, weight, center, sums))
    else:
        squares = zeros(np.float64, _SUM_LANES)
        for offset in range(0, row.size, _SUM_LANES):
            squares = squares + _add_deviations(squares, row, offset, weight, center, sums)
        squared_distance = sum_lanes(squares)
    # Add (weight, inertia, |weight|, |inertia|) to the four totals, as one vector.
    like = zeros(np.float64, _TOTAL_COUNT)
    totals_offset = sums.size - _TOTAL_COUNT
    lanes = get_lane_indices(like)
    inertia = weight * squared_distance
    is_weight = (lanes == full(like, 0)) | (lanes == full(like, 2))
    terms = select(is_weight, full(like, weight), full(like, inertia))
    totals = load_as(like, sums, totals_offset)
    store(sums, totals_offset, totals + select(lanes < full(like, 2), terms, absolute(terms)))


@kernel
def add_moves(
    rows: Array, weights: Array | None, labels: Array, moves: Array, centers: Array, first_cluster: int, sums: Array
) -> None:
    """Add each moved row to the sums of its current cluster, and remove it from those of its previous cluster.

    `moves` has shape (moves, 2): a row index, and its previous label or -1. `rows` has shape (rows, features),
    `weights` and `labels` (rows,), and `centers` (clusters, features). `sums` has the rows of ``len(sums)`` clusters
    from `first_cluster` on, and other clusters are ignored.
    """
    width = rows.shape[1]
    sums_width = sums.shape[1]
    for i in range(len(moves)):
        prefetch_row(rows, moves[select(i + _PREFETCH_DISTANCE < len(moves), i + _PREFETCH_DISTANCE, i), 0])
        row = as_signed(moves[i, 0])
        weight = get_weight(weights, row)
        for is_removal in range(2):  # A loop, so that `_add_row` is inlined only once.
            cluster = select(is_removal == 0, as_signed(labels[row]), moves[i, 1])
            if first_cluster <= cluster < first_cluster + len(sums) and weight:
                row_values = get_span(rows, row * width, width)
                center = get_span(centers, cluster * width, width)
                signed_weight = weight * (1 - 2 * is_removal)
                cluster_sums = get_span(sums, (cluster - first_cluster) * sums_width, sums_width)
                _add_row(row_values, signed_weight, center, cluster_sums)


@inline
def _move_to_mean(center: Array, weight: float, sums: Array) -> None:
    """Move `center` (features,) to its cluster's mean, and re-centre the cluster's `sums` on it."""
    inertia_decrease = 0.0
    for feature in range(center.size):
        mean = center[feature] + sums[feature] / weight
        displacement = mean - center[feature]
        center[feature] = mean
        feature_decrease = displacement * (2 * sums[feature] - weight * displacement)
        inertia_decrease = add_in_any_order(inertia_decrease, feature_decrease)
        sums[feature] -= weight * displacement
    sums[INERTIA] -= inertia_decrease


@kernel
def move_centers(state: ClusterState) -> CenterUpdate:
    """Move each centre that has weight to its mean, and set `state.is_stale`. `ClusterState` gives the shapes."""
    width = state.centers.shape[1]
    sums_width = state.sums.shape[1]
    shift = 0.0
    stale_count = empty_count = 0
    for cluster in range(len(state.centers)):
        sums = get_span(state.sums, cluster * sums_width, sums_width)
        center = get_span(state.centers, cluster * width, width)
        previous_center = get_span(state.previous_centers, cluster * width, width)
        weight = sums[WEIGHT]
        has_weight = sums[ABSOLUTE_WEIGHT] < _MAX_CANCELLATION * weight
        if has_weight:
            _move_to_mean(center, weight, sums)
        for feature in range(width):
            shift = add_in_any_order(shift, (center[feature] - previous_center[feature]) ** 2)
        is_empty = sums[ABSOLUTE_WEIGHT] == 0
        is_valid = is_empty or (has_weight and sums[ABSOLUTE_INERTIA] <= _MAX_CANCELLATION * sums[INERTIA])
        state.is_stale[cluster] = not is_valid
        stale_count += state.is_stale[cluster]
        empty_count += is_empty
    return CenterUpdate(shift, stale_count, empty_count)
