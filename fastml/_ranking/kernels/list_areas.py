"""Each threshold's term of the metrics for ranked lists. A term is the mean over all orders of the tied items.

Every metric here has a `depth`: only that many of the top-ranked items count. Positives are the relevant items.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._ranking.kernels.areas import AreaKernel, Totals, compute_full_area, compute_threshold_area
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, implements, inline, kernel
from fastml._runtime.simd import count_true_lanes, full, get_lane_count, get_lane_indices, load_padded, select

# Numba embeds these tables in the compiled code. Each deeper rank costs a logarithm.
_DISCOUNTS = 1 / np.log2(np.arange(4096) + 2)
_CUMULATIVE_DISCOUNTS = np.append(0, _DISCOUNTS.cumsum())
# Terms with a lower probability are below the rounding error, and would reach the slow subnormal range.
_MIN_PROBABILITY = 1e-20


@inline
def _sum_discounts(first_rank: int, item_count: int, depth: int) -> float:
    """The sum of DCG's discounts for `item_count` items from the zero-based `first_rank` on, up to `depth`."""
    total = 0.0
    end_rank = first_rank + item_count
    for rank in range(first_rank, select(end_rank < depth, end_rank, depth)):
        total += _DISCOUNTS[as_unsigned(rank)] if rank < _DISCOUNTS.size else 1.0 / math.log2(rank + 2.0)
    return total


@inline
def _count_within_depth(above: Totals, tied: Totals, depth: int) -> float:
    """The number of tied items within `depth`. It is negative if they start beyond it."""
    positives_above, negatives_above = above
    tied_positives, tied_negatives = tied
    available_ranks = depth - positives_above - negatives_above
    tied_count = tied_positives + tied_negatives
    return select(available_ranks < tied_count, available_ranks, tied_count)


class Dcg(NamedTuple):
    """Discounted cumulative gain. Its weighted targets are `Gains`, whose totals are a gain and an item count."""

    depth: int


@implements(compute_threshold_area, Dcg)
def _compute_discounted_gain(metric: Dcg, above: Totals, tied: Totals, totals: Totals) -> float:
    _, first_rank = above
    tied_gain, tied_count = tied
    if (tied_count == 1.0) & (first_rank < metric.depth) & (first_rank < _DISCOUNTS.size):  # Most items have no tie.
        discount: float = _DISCOUNTS[as_unsigned(as_signed(first_rank))]
        return tied_gain * discount
    mean_gain = select(tied_count > 1.0, tied_gain / tied_count, tied_gain)
    return mean_gain * _sum_discounts(int(first_rank), int(tied_count), metric.depth)


class Hits(NamedTuple):
    """The number of relevant items."""

    depth: int


@implements(compute_threshold_area, Hits)
def _compute_expected_hits(metric: Hits, above: Totals, tied: Totals, totals: Totals) -> float:
    tied_positives, tied_negatives = tied
    included_count = _count_within_depth(above, tied, metric.depth)
    return select(included_count > 0.0, tied_positives * included_count / (tied_positives + tied_negatives), 0.0)


class ReciprocalRank(NamedTuple):
    """The reciprocal of the first relevant item's one-based rank."""

    depth: int


@implements(compute_threshold_area, ReciprocalRank)
def _compute_expected_reciprocal_rank(metric: ReciprocalRank, above: Totals, tied: Totals, totals: Totals) -> float:
    positives_above, negatives_above = above
    tied_positives, tied_negatives = tied
    expectation = 0.0
    miss_probability = 1.0  # That none of the first i tied items is relevant.
    tied_count = tied_positives + tied_negatives
    if positives_above == 0.0 and tied_positives > 0.0:
        for i in range(int(_count_within_depth(above, tied, metric.depth))):
            first_hit_probability = miss_probability * tied_positives / (tied_count - i)
            expectation += first_hit_probability / (negatives_above + i + 1)
            miss_probability *= (tied_negatives - i) / (tied_count - i)
            if miss_probability < _MIN_PROBABILITY:
                break
    return expectation


class PrecisionSum(NamedTuple):
    """The sum of the precision at each relevant item."""

    depth: int


@implements(compute_threshold_area, PrecisionSum)
def _compute_expected_precision_sum(metric: PrecisionSum, above: Totals, tied: Totals, totals: Totals) -> float:
    positives_above, negatives_above = above
    tied_positives, tied_negatives = tied
    precision_sum = 0.0
    tied_count = tied_positives + tied_negatives
    # The probability that a tied item is relevant, given that another specific one is.
    hit_probability = select(tied_count > 1.0, (tied_positives - 1.0) / (tied_count - 1.0), 0.0)
    for i in range(int(_count_within_depth(above, tied, metric.depth))):
        expected_hits = positives_above + 1.0 + i * hit_probability
        precision_sum += expected_hits / (positives_above + negatives_above + i + 1)
    return select(tied_count > 1.0, precision_sum * tied_positives / tied_count, precision_sum * tied_positives)


@implements(compute_full_area, Dcg, Hits, ReciprocalRank, PrecisionSum)
def _get_unit_divisor(metric: AreaKernel, totals: Totals) -> float:
    return 1.0  # The caller normalises, because the divisor may depend on items that were not retrieved.


@kernel
def write_ideal_dcg(grades: Array, offsets: Array, gains: Array, depth: int, ideal_dcg: Array) -> None:
    """Write each segment's maximum DCG, by counting its items of each grade instead of sorting them.

    The items with at least a given grade occupy the top ranks, and each adds that grade's increase in gain.
    `grades` has shape (rows,), and indexes `gains`, which increases from zero. `offsets` has shape (segments + 1,),
    and `ideal_dcg` (segments,).
    """
    lane_count = get_lane_count(grades)
    for segment in range(offsets.size - 1):
        start = as_signed(offsets[segment])
        end = as_signed(offsets[segment + 1])
        dcg = 0.0
        tail_discount = 0.0  # The sum of the discounts from the end of the table up to `tail_end`.
        tail_end = _DISCOUNTS.size
        for grade in range(gains.size - 1, 0, -1):
            item_count = 0
            row = start
            while row < end:
                valid_lane_count = select(end - row < lane_count, end - row, lane_count)
                is_in_segment = get_lane_indices(grades) < full(grades, valid_lane_count)
                item_count += count_true_lanes((full(grades, grade) <= load_padded(grades, row)) & is_in_segment)
                row += lane_count
            item_count = select(item_count < depth, item_count, depth)
            if item_count > tail_end:
                tail_discount += _sum_discounts(tail_end, item_count - tail_end, depth)
                tail_end = item_count
            table_index = select(item_count < _DISCOUNTS.size, item_count, _DISCOUNTS.size)
            table_discount = _CUMULATIVE_DISCOUNTS[as_unsigned(table_index)]
            gain_increase = gains[as_unsigned(grade)] - gains[as_unsigned(grade - 1)]
            dcg += gain_increase * (table_discount + tail_discount)
        ideal_dcg[segment] = dcg
