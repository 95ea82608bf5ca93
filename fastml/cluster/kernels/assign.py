"""The assignment step: label each row of a block with its nearest centre.

`assign_rows` does the following for each tile group:

1. It lists the active centres, which the group's Yinyang bounds do not exclude. Without bounds, all are active.
2. For each tile, `bound_scores` bounds the score of every row and active centre, which leaves a few candidates.
3. `_label_unambiguous_rows` labels the rows with one candidate, and `_resolve_ambiguous_rows` computes exact
   distances for the others.
4. `_store_labels` stores the labels that changed, and lists them as moves for the update step.
5. It recomputes the group's bounds.

A lane mask is an unsigned integer with one bit per lane of a tile. ``mask & (mask - 1)`` clears its lowest set bit.
"""

from typing import NamedTuple

import numpy as np

from fastml._linalg.transpose import RowBlock, get_row_index, prefetch_row
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import get_item_bits, get_span
from fastml._runtime.simd import (
    Lanes,
    find_lowest_bit,
    full,
    is_not_greater,
    load_as,
    load_padded_as,
    pack_mask_bits,
    select,
    store,
    zeros,
)
from fastml.cluster.kernels.distance_filter import bound_scores, compute_error_coefficients, compute_rounding_margin
from fastml.cluster.kernels.distances import compute_squared_distance
from fastml.cluster.kernels.tiles import NORM_PLANE, TILE_SIZE, PackedCenters
from fastml.cluster.kernels.two_best import MAX_TWO_BEST_FEATURES, TERM_COUNT, label_by_two_best, write_score_terms
from fastml.cluster.kernels.yinyang_bounds import (
    apply_center_shifts,
    reset_lower_bounds,
    update_score_gaps,
    update_squared_radii,
    write_sort_keys,
)

# Labels must be exact in float32, and sort keys, which are `MARGIN_BINS` times as large, must fit int32.
MAX_CENTERS = 1 << 22


class YinyangBounds(NamedTuple):
    """The state that lets tile groups skip centres. The centre axis is padded to a multiple of `LANES`."""

    lower_bounds: Array  # (tile groups, centres), float32. If it is empty, no centre is skipped.
    center_shifts: Array  # (centres,), float32. The prescaled distance that each moved since the previous pass.
    tiles_per_group: int


class AssignmentScratch(NamedTuple):
    """One thread's working arrays. The shapes omit their padding."""

    min_scores: Array  # (centres * TILE_SIZE,), a plane of lower bounds for each active centre.
    active_centers: Array  # (centres,)
    score_gaps: Array  # (centres * TERM_COUNT,). Without Yinyang bounds, it holds the two-best filter's terms instead.
    candidates: Array  # (2 * centres,), pairs of a centre and the mask of the lanes for which it is a candidate.
    lane_labels: Array  # (TILE_SIZE,), the current tile's new labels.
    lane_distances: Array  # (TILE_SIZE,), the smallest exact squared distances so far.


class AssignmentOutputs(NamedTuple):
    """The arrays that `assign_rows` updates. `moves` and `sort_keys` are not written if they are empty."""

    block_labels: Array  # (block size,), by position in the block. A view of `labels` unless the rows are sorted.
    labels: Array  # (rows,), by row index.
    moves: Array  # (block size, 2). The index and the previous label of each row whose label changed.
    sort_keys: Array  # (block size + TILE_SIZE,), from `write_sort_keys`.


class AssignmentCounts(NamedTuple):
    """The work that one call of `assign_rows` did."""

    move_count: int
    exact_distance_count: int
    filtered_pair_count: int  # Pairs of a tile and a centre.


@kernel
def assign_rows(
    block: RowBlock,
    tiles: Array,
    dtype_tag: Array,
    centers: PackedCenters,
    bounds: YinyangBounds,
    scratch: AssignmentScratch,
    outputs: AssignmentOutputs,
) -> AssignmentCounts:
    """Update the labels of a block. `tiles` has shape (tiles, tile length), and comes from `pack_rows`."""
    center_count, width = centers.exact.shape
    lower_bounds = bounds.lower_bounds
    tiles_per_group = bounds.tiles_per_group
    min_scores = scratch.min_scores
    lane_labels = scratch.lane_labels
    coefficients = compute_error_coefficients(centers.statistics, width)
    active_centers = get_span(scratch.active_centers, 0, center_count)
    for center in range(center_count):
        scratch.active_centers[center] = center

    # The two-best filter writes no `min_scores`, which the Yinyang bounds and the sort keys need.
    needs_only_labels = lower_bounds.size + outputs.sort_keys.size == 0
    uses_two_best = (get_item_bits(dtype_tag) == 32) & (width <= MAX_TWO_BEST_FEATURES) & needs_only_labels
    terms = get_span(scratch.score_gaps, 0, center_count * TERM_COUNT * uses_two_best)  # Empty if it is not used.
    error_per_norm = coefficients.per_norm * write_score_terms(centers, terms) if uses_two_best else 0.0

    move_count = exact_distance_count = filtered_pair_count = 0
    for group in range((len(tiles) + tiles_per_group - 1) // tiles_per_group):
        group_bounds = get_span(lower_bounds, group * lower_bounds.shape[1], lower_bounds.shape[1])
        squared_radii = zeros(np.float32, TILE_SIZE)
        if lower_bounds.size:
            active_count = apply_center_shifts(group_bounds, bounds.center_shifts, center_count, scratch.active_centers)
            active_centers = get_span(scratch.active_centers, 0, active_count)
            if active_count == 1:  # That centre was the nearest for every row of the group, and still is.
                continue
        first_tile = group * tiles_per_group
        for tile_index in range(first_tile, min((group + 1) * tiles_per_group, len(tiles))):
            tile = get_span(tiles, tile_index * tiles.shape[1], tiles.shape[1])
            tile_start = tile_index * TILE_SIZE
            valid_mask = _make_lane_mask(block.size - tile_start)
            if not (uses_two_best and label_by_two_best(tile, width, terms, error_per_norm, lane_labels)):
                best, _ = bound_scores(tile, dtype_tag, centers, coefficients, active_centers, min_scores)
                norm = load_as(best, tile, NORM_PLANE * TILE_SIZE)
                threshold = best + compute_rounding_margin(norm, best)
                ambiguous_mask = _label_unambiguous_rows(active_centers, threshold, scratch) & valid_mask
                if ambiguous_mask:
                    exact_distance_count += _resolve_ambiguous_rows(
                        block, tile_start, centers.exact, active_centers, threshold, ambiguous_mask, scratch
                    )
                if lower_bounds.size:
                    is_first_tile = tile_index == first_tile
                    update_score_gaps(active_centers.size, min_scores, threshold, scratch.score_gaps, is_first_tile)
                    squared_radii = update_squared_radii(threshold, norm, width, squared_radii)
                if outputs.sort_keys.size:
                    tile_keys = get_span(outputs.sort_keys, tile_start, TILE_SIZE)
                    write_sort_keys(center_count, min_scores, best, norm, lane_labels, tile_keys)
            move_count = _store_labels(block, tile_start, valid_mask, lane_labels, outputs, move_count)
            filtered_pair_count += active_centers.size
        if lower_bounds.size:
            reset_lower_bounds(group_bounds, active_centers, scratch.score_gaps, squared_radii)
    return AssignmentCounts(move_count, exact_distance_count, filtered_pair_count)


@inline
def _make_lane_mask(row_count: int) -> int:
    """Return the mask of a tile's first `row_count` lanes, or of all its lanes if `row_count` is larger."""
    return ~as_unsigned(0) >> as_unsigned(64 - select(row_count < TILE_SIZE, row_count, TILE_SIZE))


@inline
def _label_unambiguous_rows(active_centers: Array, threshold: Lanes, scratch: AssignmentScratch) -> int:
    """Write each lane's last candidate to `scratch.lane_labels`. Return the mask of lanes with several candidates.

    A centre is a candidate unless the lower bound on its score exceeds `threshold`.
    """
    lane_labels = scratch.lane_labels
    zero = candidate_counts = last_candidates = indices = zeros(np.int32, TILE_SIZE)
    one = full(zero, 1)
    for index in range(active_centers.size):
        is_candidate = is_not_greater(load_as(threshold, scratch.min_scores, index * TILE_SIZE), threshold)
        candidate_counts = select(is_candidate, candidate_counts + one, candidate_counts)
        last_candidates = select(is_candidate, indices, last_candidates)
        indices = indices + one
    store(lane_labels, 0, last_candidates)
    # If any centre was skipped, indices into `active_centers` differ from labels.
    if active_centers[active_centers.size - 1] >= active_centers.size:
        for lane in range(TILE_SIZE):
            lane_labels[lane] = active_centers[as_unsigned(lane_labels[lane])]
    return as_unsigned(pack_mask_bits(one < candidate_counts))


@inline
def _resolve_ambiguous_rows(
    block: RowBlock,
    tile_start: int,
    centers: Array,
    active_centers: Array,
    threshold: Lanes,
    ambiguous_mask: int,
    scratch: AssignmentScratch,
) -> int:
    """Label the lanes in `ambiguous_mask` by exact distances to their candidates. Return the number of distances."""
    candidates = scratch.candidates
    lane_labels = scratch.lane_labels
    lane_distances = scratch.lane_distances

    mask = ambiguous_mask
    while mask:
        lane = find_lowest_bit(mask)
        mask &= mask - as_unsigned(1)
        prefetch_row(block.rows, get_row_index(block.order, block.start, tile_start + lane))
        lane_distances[lane] = np.inf

    candidate_count = 0
    for index in range(active_centers.size):
        is_candidate = is_not_greater(load_as(threshold, scratch.min_scores, index * TILE_SIZE), threshold)
        mask = pack_mask_bits(is_candidate) & ambiguous_mask
        candidates[as_unsigned(2 * candidate_count)] = active_centers[index]
        candidates[as_unsigned(2 * candidate_count + 1)] = mask
        candidate_count += mask != 0  # Branch-free: the next pair overwrites one with an empty mask.

    distance_count = 0
    for index in range(candidate_count):  # In ascending order, so that a tie goes to the lowest label.
        center = as_signed(candidates[2 * index])
        mask = candidates[2 * index + 1]
        while mask:
            lane = find_lowest_bit(mask)
            mask &= mask - as_unsigned(1)
            distance_count += 1
            row = get_row_index(block.order, block.start, tile_start + lane)
            distance = compute_squared_distance(block.rows, row, centers, center)
            is_nearer = distance < lane_distances[lane]
            lane_distances[lane] = select(is_nearer, distance, lane_distances[lane])
            lane_labels[lane] = select(is_nearer, center, lane_labels[lane])
    return distance_count


@inline
def _store_labels(
    block: RowBlock, tile_start: int, valid_mask: int, lane_labels: Array, outputs: AssignmentOutputs, move_count: int
) -> int:
    """Store a tile's changed labels, and append them to `outputs.moves`. Return the new `move_count`."""
    block_labels = outputs.block_labels
    moves = outputs.moves
    new_labels = load_as(zeros(np.int32, TILE_SIZE), lane_labels, 0)
    if not (len(moves) or block.order.size) and tile_start + TILE_SIZE <= block.size:
        store(block_labels, tile_start, new_labels)  # The rows are not sorted, so this also updates `outputs.labels`.
        return move_count
    changed_mask = ~pack_mask_bits(new_labels == load_padded_as(new_labels, block_labels, tile_start)) & valid_mask
    while changed_mask:
        lane = find_lowest_bit(changed_mask)
        changed_mask &= changed_mask - as_unsigned(1)
        row = get_row_index(block.order, block.start, tile_start + lane)
        position = as_unsigned(tile_start + lane)
        if len(moves):
            previous_label = block_labels[position]
            moves[as_unsigned(move_count), 0] = row
            moves[as_unsigned(move_count), 1] = previous_label
            move_count += 1
        label = lane_labels[as_unsigned(lane)]
        block_labels[position] = label
        outputs.labels[as_unsigned(row)] = label
    return move_count
