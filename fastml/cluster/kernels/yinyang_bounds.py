"""Skip centres with triangle-inequality bounds, as in Hamerly (2010) and Yinyang K-Means (Ding et al., 2015).

Each tile group (a few consecutive tiles) keeps one lower bound per centre, on how much farther that centre is from
each of the group's rows than the row's nearest centre. When the centres move, the bound falls by at most its centre's
shift plus the largest shift of the rows' nearest centres. While it is positive, the centre is not the nearest for any
row of the group, and is skipped. The other centres are active, and always include the rows' nearest.

The bounds are only tight if a group's rows are close together, so the rows are first sorted by their two nearest
centres.
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline, kernel
from fastml._runtime.simd import (
    LANES,
    Lanes,
    absolute,
    cast_like,
    find_min_lane,
    fma,
    full,
    get_lane_indices,
    is_not_greater,
    load,
    load_as,
    select,
    sqrt,
    store,
    store_where,
    zeros,
)
from fastml._runtime.vector_math import find_max_lane, maximum
from fastml.cluster.kernels.distance_filter import bound_relative_error
from fastml.cluster.kernels.tiles import TILE_SIZE

# Several times the relative float32 rounding error of each computation below.
_ROUNDING = 2.0**-20
# Rows with the same two nearest centres are sorted into this many bins by their margin, so that few tile groups
# contain rows near the boundary between the two.
MARGIN_BINS = 16


@inline
def apply_center_shifts(lower_bounds: Array, center_shifts: Array, center_count: int, active_centers: Array) -> int:
    """Subtract the shifts from a tile group's bounds. Write the active centres' indices, and return their count.

    All arrays have one item per centre, padded to a multiple of `LANES`; `center_shifts` is padded with zeros.
    """
    zero = max_active_shift = full(lower_bounds, 0)
    for offset in range(0, center_count, LANES):
        shifts = load(center_shifts, offset)
        was_active = is_not_greater(load(lower_bounds, offset), zero)
        max_active_shift = select(was_active & (max_active_shift < shifts), shifts, max_active_shift)
    max_active_shift = full(lower_bounds, find_max_lane(max_active_shift))
    active_count = 0
    for offset in range(0, center_count, LANES):
        decrease = (load(center_shifts, offset) + max_active_shift) * full(lower_bounds, 1 + _ROUNDING)
        bounds = load(lower_bounds, offset) * full(lower_bounds, 1 - _ROUNDING) - decrease
        store(lower_bounds, offset, bounds)
        indices = get_lane_indices(active_centers) + full(active_centers, offset)
        is_active = is_not_greater(bounds, zero) & (indices < full(active_centers, center_count))
        active_count = store_where(active_centers, active_count, indices, is_active)
    return active_count


@inline
def update_score_gaps(
    active_count: int, min_scores: Array, threshold: Lanes, score_gaps: Array, is_first_tile: bool
) -> None:
    """Keep each active centre's minimum of ``min_score - threshold`` over the rows of a tile group.

    `threshold` is an upper bound on each row's best score. `min_scores` has shape (active * TILE_SIZE,), and
    `score_gaps` (active,).
    """
    zero = full(threshold, 0)
    for index in range(active_count):
        gaps = load_as(threshold, min_scores, index * TILE_SIZE) - threshold
        min_gap = find_min_lane(select(zero < gaps, gaps, zero))  # NaN counts as 0.
        score_gaps[index] = select(is_first_tile | (min_gap < score_gaps[index]), min_gap, score_gaps[index])


@inline
def update_squared_radii(threshold: Lanes, norm: Lanes, width: int, squared_radii: Lanes) -> Lanes:
    """Return the maximum of `squared_radii` and a bound on each row's squared distance to its nearest centre."""
    bounds = fma(norm * full(threshold, 1 + bound_relative_error(width)), norm, threshold + threshold)
    bounds = select(bounds < full(threshold, np.inf), absolute(bounds), full(threshold, np.inf))
    updated: Lanes = maximum(squared_radii, bounds)
    return updated


@inline
def reset_lower_bounds(lower_bounds: Array, active_centers: Array, score_gaps: Array, squared_radii: Lanes) -> None:
    """Recompute a tile group's bounds for its active centres. `score_gaps` (active + LANES,) is overwritten.

    At distance D from the nearest centre, a score gap g is a distance gap of sqrt(D² + 2g) - D. So the smallest g
    and the largest D give a bound for the entire group.
    """
    radius = full(score_gaps, np.sqrt(find_max_lane(squared_radii)) * (1 + _ROUNDING))
    for offset in range(0, active_centers.size, LANES):
        gaps = load(score_gaps, offset)
        bounds = (gaps + gaps) / (sqrt(fma(radius, radius, gaps + gaps)) + radius)  # This form has no cancellation.
        store(score_gaps, offset, bounds * full(score_gaps, 1 - _ROUNDING) - radius * full(score_gaps, _ROUNDING))
    for index in range(active_centers.size):
        lower_bounds[active_centers[index]] = score_gaps[index]


@inline
def write_sort_keys(
    center_count: int, min_scores: Array, best: Lanes, norm: Lanes, labels: Array, sort_keys: Array
) -> None:
    """Write each row's approximate second nearest centre times `MARGIN_BINS`, plus the bin of its margin.

    `min_scores` has shape (centres * TILE_SIZE,), and `labels` and `sort_keys` (TILE_SIZE,).
    """
    zero = full(best, 0)
    one = full(best, 1)
    nearest_center = load_as(zero, labels, 0)
    second_score = full(zero, np.inf)
    second_center = zero
    for center in range(center_count):
        is_nearest = nearest_center == full(zero, center)
        score = select(is_nearest, second_score, load_as(zero, min_scores, center * TILE_SIZE))
        is_lower = score < second_score
        second_score = select(is_lower, score, second_score)
        second_center = select(is_lower, full(zero, center), second_center)
    margin = (second_score - best) / fma(norm, norm * full(zero, 0.5), second_score)  # 1 - D₁² / D₂²
    margin = select((zero < margin) & (margin < one), margin, select(one <= margin, one, zero))  # NaN becomes 0.
    like_int32 = zeros(np.int32, TILE_SIZE)
    bin_index = cast_like(like_int32, margin * full(zero, MARGIN_BINS - 0.5))
    store(sort_keys, 0, cast_like(like_int32, second_center) * full(like_int32, MARGIN_BINS) + bin_index)


@kernel
def sort_by_key(keys: Array, row_indices: Array, offsets: Array, out: Array) -> None:
    """Write `row_indices` to `out`, both (size,), in the order of ``keys[row_indices]``, by a stable counting sort.

    `offsets` is scratch of shape (possible keys + 1,), and must be zero.
    """
    for i in range(row_indices.size):
        offsets[as_unsigned(keys[row_indices[i]] + 1)] += 1
    for key in range(offsets.size - 1):
        offsets[key + 1] += offsets[key]
    for i in range(row_indices.size):
        key = as_unsigned(keys[row_indices[i]])
        out[offsets[key]] = row_indices[i]
        offsets[key] += 1
