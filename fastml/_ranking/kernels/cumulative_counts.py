"""From rows' ranks and weighted targets to cumulative counts at each threshold, and to each segment's area."""

import numpy as np

from fastml._ranking.kernels.areas import (
    AREA_ROW,
    FULL_AREA_ROW,
    NEGATIVES_ROW,
    POSITIVES_ROW,
    AreaKernel,
    Totals,
    compute_full_area,
    compute_threshold_area,
)
from fastml._ranking.kernels.weighted_targets import WeightedTargets, get_row_weights
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import fill_zeros, get_segment, get_span
from fastml._runtime.simd import select

# Zeroing the bins of each short segment separately would take longer than using them.
_MIN_ZEROED_BINS = 512


@kernel
def bincount_by_rank(
    ranks: Array, weighted_targets: WeightedTargets, first_row: int, positives: Array, negatives: Array
) -> Totals:
    """Sum the weighted targets of the rows from `first_row` on by rank, and return their totals.

    `ranks` has shape (rows,). `positives` and `negatives` need rows + 1 items: a zero, and then one bin per rank.
    """
    fill_zeros(positives, ranks.size + 1)
    fill_zeros(negatives, ranks.size + 1)
    return _add_to_bins(ranks, weighted_targets, first_row, positives, negatives)


@inline
def _add_to_bins(
    ranks: Array, weighted_targets: WeightedTargets, first_row: int, positives: Array, negatives: Array
) -> Totals:
    """As `bincount_by_rank`, for bins that are already zeroed."""
    total_positives = total_negatives = 0.0
    for i in range(ranks.size):
        positive_weight, negative_weight = get_row_weights(weighted_targets, as_unsigned(first_row + i))
        bin_index = ranks[i] + np.uint32(1)
        positives[bin_index] += positive_weight
        negatives[bin_index] += negative_weight
        total_positives += positive_weight
        total_negatives += negative_weight
    return total_positives, total_negatives


@kernel
def accumulate_counts(positives: Array, negatives: Array, rank_count: int, keys: Array | None) -> int:
    """Convert the output of `bincount_by_rank` to cumulative counts, in place. Return the number of thresholds.

    Ranks without weight are dropped, also from `keys`, which has shape (rank_count,).
    """
    threshold_count = as_unsigned(0)
    one = as_unsigned(1)
    cumulative_positives = cumulative_negatives = 0.0
    for rank in range(rank_count):
        has_weight = (positives[rank + 1] != 0.0) | (negatives[rank + 1] != 0.0)
        cumulative_positives += positives[rank + 1]
        cumulative_negatives += negatives[rank + 1]
        positives[threshold_count + one] = cumulative_positives
        negatives[threshold_count + one] = cumulative_negatives
        if keys is not None:
            keys[threshold_count] = keys[rank]
        threshold_count += as_unsigned(has_weight)  # Branch-free: the next rank overwrites one without weight.
    return as_signed(threshold_count)


@kernel
def write_segment_areas(
    metric: AreaKernel,
    depth: int,
    ranks: Array,
    weighted_targets: WeightedTargets,
    offsets: Array,
    positive_bins: Array,
    negative_bins: Array,
    results: Array,
) -> None:
    """Write each segment's area over its first `depth` ranks, its full area and its totals to a column of `results`.

    `ranks` has shape (rows,), `offsets` (segments + 1,), and `results` (RESULT_ROW_COUNT, segments). The bins are
    scratch of more than `rows` items. Most segments are short, so one scalar loop is faster than `accumulate_counts`
    followed by the vectorised `sum_thresholds`.
    """
    used_count = zeroed_count = 0
    for segment in range(offsets.size - 1):
        segment_ranks = get_segment(ranks, offsets, segment)
        row_count = segment_ranks.size
        if used_count + row_count >= zeroed_count:
            used_count = 0
            zeroed_count = max(min(_MIN_ZEROED_BINS, positive_bins.size), row_count + 1)
            fill_zeros(positive_bins, zeroed_count)
            fill_zeros(negative_bins, zeroed_count)
        positives = get_span(positive_bins, used_count, row_count + 1)
        negatives = get_span(negative_bins, used_count, row_count + 1)
        totals = _add_to_bins(segment_ranks, weighted_targets, as_signed(offsets[segment]), positives, negatives)
        used_count += row_count

        area = positives_above = negatives_above = 0.0
        for rank in range(select(depth < row_count, depth, row_count)):
            tied_positives = positives[rank + 1]
            tied_negatives = negatives[rank + 1]
            area += compute_threshold_area(
                metric, (positives_above, negatives_above), (tied_positives, tied_negatives), totals
            )
            positives_above += tied_positives
            negatives_above += tied_negatives

        divisor = compute_full_area(metric, totals)
        total_positives, total_negatives = totals
        results[AREA_ROW, segment] = area
        results[FULL_AREA_ROW, segment] = divisor
        results[POSITIVES_ROW, segment] = total_positives
        results[NEGATIVES_ROW, segment] = total_negatives
