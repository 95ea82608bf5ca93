"""Kernels for greedy k-means++, on a batch of up to `BATCH_SIZE` candidate rows.

D is a row's squared distance to its nearest centre so far, and Σ w·D is the potential. A candidate's gain is the
decrease of the potential if it becomes a centre. A candidate mask has one bit per index in the batch. A row's mask
has the bits of the candidates that may be nearer than D, according to the distance filter.
"""

from typing import NamedTuple

import numpy as np

from fastml._linalg.transpose import prefetch_row
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import copy_rows, fill_zeros, get_span
from fastml._runtime.simd import (
    LANES,
    add_in_any_order,
    cast_like,
    find_lowest_bit,
    fma,
    full,
    get_lane_count,
    get_lane_indices,
    is_not_greater,
    load,
    load_as,
    load_padded,
    select,
    store,
    store_where,
    sum_lanes,
    zeros,
)
from fastml._runtime.weights import get_weight
from fastml.cluster.kernels.distance_filter import (
    bound_relative_error,
    bound_scores,
    compute_error_coefficients,
    compute_rounding_margin,
)
from fastml.cluster.kernels.distances import compute_squared_distance
from fastml.cluster.kernels.tiles import NEGATIVE_SCALE, NORM_PLANE, TILE_SIZE, PackedCenters

BATCH_SIZE = 32  # The bits of a uint32 mask.
# The potential is kept for each segment of this many rows, so that a draw scans only one segment.
SEGMENT_SIZE = 1024
# Gains within this factor of each other differ only by rounding. They count as a tie, which the earlier draw wins.
TIE_FACTOR = 1 - 1e-12
# Bounds are summed in float32 within a segment, so the sums are widened by this fraction.
_SUM_ROUNDING = 2.0**-13
_PREFETCH_DISTANCE = 8


class SeedingRows(NamedTuple):
    """A block of rows, and their state."""

    values: Array  # (rows, features)
    min_distances: Array  # (rows,), D.
    masks: Array  # (rows,), uint32 candidate masks.


@kernel
def bound_gains(
    tiles: Array,
    dtype_tag: Array,
    candidates: PackedCenters,
    prescale: float,
    min_distances: Array,
    weights: Array | None,
    new_indices: Array,
    retained_mask: int,
    min_scores: Array,
    lane_sums: Array,
    row_masks: Array,
    gain_bounds: Array,
) -> None:
    """Add lower and upper bounds on the gains of the candidates at `new_indices` to `gain_bounds` (2, new).

    It also writes their bits in `row_masks`, and clears any other bit that is not in `retained_mask`.

    `tiles` has shape (tiles, tile length). `min_distances`, `weights` and `row_masks` have shape (tiles * TILE_SIZE,);
    the first two are padded with zeros, and weights are at most 1. The scratch array `min_scores` has shape
    ((BATCH_SIZE + CENTER_UNROLL) * TILE_SIZE,), and `lane_sums` (2 * new * LANES,).
    """
    width = candidates.exact.shape[1]
    lane_count = get_lane_count(min_scores)
    zero = full(min_scores, 0)
    coefficients = compute_error_coefficients(candidates.statistics, width)
    like_float64 = zeros(np.float64, LANES)
    error_plane = BATCH_SIZE * TILE_SIZE  # The rows' error bounds are stored after the candidates' planes.
    fill_zeros(lane_sums, lane_sums.size)
    for tile_index in range(len(tiles)):
        tile = get_span(tiles, tile_index * tiles.shape[1], tiles.shape[1])
        _, error_bounds = bound_scores(tile, dtype_tag, candidates, coefficients, new_indices, min_scores)
        store(min_scores, error_plane, error_bounds)
        for offset in range(0, TILE_SIZE, lane_count):
            row = tile_index * TILE_SIZE + offset
            norm = load(tile, NORM_PLANE * TILE_SIZE + offset)
            scaled_distance = load_as(like_float64, min_distances, row) * full(like_float64, prescale)
            half_distance = cast_like(zero, scaled_distance * full(like_float64, prescale / 2))
            # The score of the row's nearest centre, D/2 - |x|²/2, and a bound on its rounding error.
            current_score = fma(norm, norm * full(zero, -0.5), half_distance)
            norm_error = norm * full(zero, bound_relative_error(width))
            margin = fma(norm_error, norm, compute_rounding_margin(norm, half_distance) * full(zero, 2))
            error_range = load(min_scores, error_plane + offset) * full(zero, 2)
            masks = load(row_masks, row) & full(row_masks, retained_mask)
            weight = full(zero, 1) if weights is None else load_as(zero, weights, row)
            for index in range(new_indices.size):
                candidate = new_indices[index]
                max_gain = current_score + margin - load(min_scores, index * TILE_SIZE + offset)
                negative_scale = full(zero, candidates.statistics[candidate, NEGATIVE_SCALE])
                min_gain = fma(error_range, negative_scale, max_gain - margin - margin)
                may_gain = is_not_greater(zero, max_gain)
                masks = select(may_gain, masks | full(row_masks, 1 << candidate), masks)
                min_offset = 2 * index * lane_count
                max_offset = min_offset + lane_count
                min_gain = select(zero < min_gain, min_gain, zero)
                store(lane_sums, min_offset, fma(min_gain, weight, load(lane_sums, min_offset)))
                max_gain = select(may_gain, max_gain, zero)
                store(lane_sums, max_offset, fma(max_gain, weight, load(lane_sums, max_offset)))
            store(row_masks, row, masks)
        if (tile_index + 1) * TILE_SIZE % SEGMENT_SIZE == 0 or tile_index + 1 == len(tiles):
            _flush_lane_sums(lane_sums, new_indices.size, prescale, gain_bounds)


@inline
def _flush_lane_sums(lane_sums: Array, candidate_count: int, prescale: float, gain_bounds: Array) -> None:
    """Convert `lane_sums` from prescaled scores to squared distances, add them to `gain_bounds`, and zero them."""
    lane_count = get_lane_count(lane_sums)
    for index in range(candidate_count):
        min_sum = sum_lanes(load(lane_sums, 2 * index * lane_count))
        max_sum = sum_lanes(load(lane_sums, (2 * index + 1) * lane_count))
        gain_bounds[0, index] += min_sum * (2 - 2 * _SUM_ROUNDING) / prescale / prescale
        gain_bounds[1, index] += max_sum * (2 + 2 * _SUM_ROUNDING) / prescale / prescale
    fill_zeros(lane_sums, lane_sums.size)


@inline
def _find_matching_rows(row_masks: Array, mask: int, row_indices: Array) -> int:
    """Write the indices of the rows whose mask intersects `mask` to `row_indices`, and return their count."""
    match_count = 0
    for offset in range(0, row_masks.size, get_lane_count(row_masks)):
        is_match = full(row_masks, 0) < (load_padded(row_masks, offset) & full(row_masks, mask))
        indices = get_lane_indices(row_masks) + full(row_masks, offset)
        match_count = store_where(row_indices, match_count, indices, is_match)
    return match_count


@kernel
def add_exact_gains(
    rows: SeedingRows, weights: Array | None, candidates: Array, selected_mask: int, row_indices: Array, gains: Array
) -> None:
    """Add the gain of each candidate in `selected_mask` to `gains` (BATCH_SIZE,).

    `weights` has shape (rows,), `candidates` (candidates, features), and the scratch `row_indices` (rows + LANES,).
    """
    match_count = _find_matching_rows(rows.masks, selected_mask, row_indices)
    for i in range(match_count):
        prefetch_row(rows.values, as_signed(row_indices[min(i + _PREFETCH_DISTANCE, match_count - 1)]))
        row = row_indices[i]
        mask = as_unsigned(rows.masks[row] & selected_mask)
        while mask:
            candidate = find_lowest_bit(mask)
            mask &= mask - as_unsigned(1)
            gain = rows.min_distances[row] - compute_squared_distance(
                rows.values, as_signed(row), candidates, candidate
            )
            gains[candidate] += select(gain > 0, gain, 0.0) * get_weight(weights, row)


@kernel
def add_center(
    rows: SeedingRows,
    weights: Array | None,
    candidates: Array,
    chosen: int,
    pending_mask: int,
    row_indices: Array,
    gain_decreases: Array,
) -> None:
    """Make ``candidates[chosen]`` a centre, and update `rows.min_distances`.

    That lowers the gains of the candidates in `pending_mask`, by amounts that are added to `gain_decreases`.
    The shapes are those of `add_exact_gains`.
    """
    match_count = _find_matching_rows(rows.masks, 1 << chosen, row_indices)
    for i in range(match_count):
        prefetch_row(rows.values, as_signed(row_indices[min(i + _PREFETCH_DISTANCE, match_count - 1)]))
        row = row_indices[i]
        old_distance = rows.min_distances[row]
        new_distance = compute_squared_distance(rows.values, as_signed(row), candidates, chosen)
        is_nearer = new_distance < old_distance
        rows.min_distances[row] = select(is_nearer, new_distance, old_distance)
        mask = select(is_nearer, as_unsigned(rows.masks[row] & pending_mask), 0)
        while mask:
            candidate = find_lowest_bit(mask)
            mask &= mask - as_unsigned(1)
            distance = compute_squared_distance(rows.values, as_signed(row), candidates, candidate)
            decrease = old_distance - select(new_distance < distance, distance, new_distance)
            gain_decreases[candidate] += select(decrease > 0, decrease, 0.0) * get_weight(weights, row)


@kernel
def sum_potentials(min_distances: Array, weights: Array | None, potentials: Array) -> None:
    """Write Σ w·D for each segment to `potentials` (segments,). The other arrays have shape (rows,)."""
    for segment in range(potentials.size):
        start = segment * SEGMENT_SIZE
        total = 0.0
        for row in range(start, min(start + SEGMENT_SIZE, min_distances.size)):
            potential = min_distances[as_unsigned(row)] * get_weight(weights, row)
            total = add_in_any_order(total, potential)
        potentials[segment] = total


@kernel
def draw_rows(
    min_distances: Array,
    weights: Array | None,
    cumulative_potentials: Array,
    scan_order: Array,
    uniforms: Array,
    drawn_rows: Array,
) -> None:
    """Draw row indices with probability proportional to w·D, by inverse transform. The potential must be positive.

    `min_distances` and `weights` have shape (rows,), `cumulative_potentials` (segments,), and `uniforms` and
    `drawn_rows` (draws,). `scan_order` is the order in which the rows of a segment are read.
    """
    for i in range(uniforms.size):
        target = uniforms[i] * cumulative_potentials[-1]
        # Bisect for the first segment past `target`, or the last with a positive potential if rounding leaves none.
        low = 0
        high = cumulative_potentials.size - 1
        while low < high:
            middle = (low + high) // 2
            cumulative = cumulative_potentials[middle]
            is_past = cumulative > target or cumulative == cumulative_potentials[-1]
            low = select(is_past, low, middle + 1)
            high = select(is_past, middle, high)
        segment = low
        remainder = target - (cumulative_potentials[segment - 1] if segment else 0.0)
        for position in range(scan_order.size):
            row = segment * SEGMENT_SIZE + scan_order[position]
            potential = min_distances[row] * get_weight(weights, row) if row < min_distances.size else 0.0
            if potential > 0:
                drawn_rows[i] = row
                remainder -= potential
                if remainder < 0:
                    break


@kernel
def add_best_center(rows: Array, weights: Array | None, min_distances: Array, drawn_rows: Array, scratch: Array) -> int:
    """Run one greedy step with exact distances only. Update `min_distances`, and return the chosen row's index.

    `rows` has shape (rows, features), `weights` and `min_distances` (rows,), and `drawn_rows` (draws,). `scratch` has
    shape (2 * rows,): one half holds D for the best candidate so far, and the other for the current candidate.
    """
    best_row = 0
    best_gain = -1.0
    best_half = 0
    row_count = len(rows)
    for candidate in drawn_rows:
        gain = 0.0
        new_distances = get_span(scratch, (1 - best_half) * row_count, row_count)
        for row in range(row_count):
            distance = compute_squared_distance(rows, row, rows, candidate)
            new_distances[row] = select(distance < min_distances[row], distance, min_distances[row])
            gain += (min_distances[row] - new_distances[row]) * get_weight(weights, row)
        if gain * TIE_FACTOR > best_gain:
            best_row = candidate
            best_gain = gain
            best_half = 1 - best_half
    copy_rows((scratch,), best_half * row_count, (min_distances,), 0, row_count)
    return best_row
