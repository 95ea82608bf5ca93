"""Ranking metrics for many slices from one sort of their rows, with their derivatives and bootstrap resamples.

A threshold is one distinct score within one slice. The rows are one bucket of a larger table's scores, so the kernels
also take `totals_above`, of the higher buckets, and `totals`, of all buckets. Unless stated otherwise, those have the
shape (slices, 2), with the positive total before the negative total.
"""

from typing import NamedTuple

import numpy as np

from fastml._inference.kernels.bootstrap import draw_poisson
from fastml._inference.kernels.terms import get_index
from fastml._ranking.kernels.areas import (
    AreaKernel,
    AveragePrecision,
    PrArea,
    RocArea,
    Totals,
    compute_full_area,
    compute_threshold_area,
)
from fastml._ranking.kernels.weighted_targets import WeightedTargets, get_row_weights
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, implements, inline, kernel
from fastml._runtime.memory import fill_zeros, get_span
from fastml._runtime.simd import select
from fastml._runtime.weights import get_weight

# The rows of one slice's state in `resample_areas`. "Pending" totals are not yet included in the area.
AREA = 0
POSITIVES_ABOVE = 1
NEGATIVES_ABOVE = 2
_PENDING_NEGATIVES = 3
_PENDING_POSITIVES = 4  # It follows the negatives, so that a row's class is an offset from those.
STATE_ROWS = 5


class SliceThresholds(NamedTuple):
    """A slice's thresholds have the indices from its start up to its end, in order of decreasing score."""

    positives: Array  # (thresholds,). The positive total at each threshold.
    negatives: Array  # (thresholds,)
    starts: Array  # (slices,)
    ends: Array  # (slices,)


class ThresholdDerivatives(NamedTuple):
    """The derivatives of one threshold's unnormalised area by its totals, and by those of the higher thresholds."""

    by_positives: float
    by_negatives: float
    by_positives_above: float
    by_negatives_above: float


class RankedRows(NamedTuple):
    """Each array has the shape (rows,)."""

    order: Array  # The row indices, in order of decreasing score.
    threshold_indices: Array
    is_positive: Array  # As uint8.
    sampling_units: Array


@kernel
def order_by_rank(ranks: Array, tie_counts: Array, order: Array) -> None:
    """Write the row indices to `order`, sorted by `ranks`. All have the shape (rows,), and `tie_counts` is scratch."""
    fill_zeros(tie_counts, ranks.size)
    for row in range(ranks.size):
        rank = ranks[row]
        order[rank + tie_counts[rank]] = row
        tie_counts[rank] += 1


@kernel
def accumulate_slice_totals(
    slice_indices: Array | None, weighted_targets: WeightedTargets, row_count: int, totals: Array
) -> None:
    """Add each row to `totals` (copies, slices, 2). The copy count is a power of two, and the rows use them in turn."""
    for row in range(row_count):
        positive, negative = get_row_weights(weighted_targets, row)
        copy_index = row & len(totals) - 1
        slice_totals = get_span(totals, (copy_index * totals.shape[1] + get_index(slice_indices, row)) * 2, 2)
        slice_totals[0] += positive
        slice_totals[1] += negative


@kernel
def assign_thresholds(
    order: Array,
    ranks: Array,
    slice_indices: Array,
    starts: Array,
    ends: Array,
    scratch: Array,
    threshold_indices: Array,
) -> None:
    """Write each row's threshold index, and the `starts` and `ends` of `SliceThresholds`.

    `scratch` has the shape (2 * rows + slices,). The other arrays have the shape (rows,).
    """
    row_count = order.size
    sorted_slice_indices = get_span(scratch, 0, row_count)
    sorted_ranks = get_span(scratch, row_count, row_count)
    previous_ranks = get_span(scratch, 2 * row_count, ends.size)
    for position in range(row_count):  # In a separate loop, these loads need not wait for the stores below.
        slice_index = slice_indices[order[position]]
        rank = ranks[order[position]]
        sorted_slice_indices[position] = slice_index
        sorted_ranks[position] = rank

    # Reserve one threshold for each row. Until then, `ends` holds the slices' row counts.
    fill_zeros(ends, ends.size)
    for row in range(row_count):
        ends[slice_indices[row]] += 1
    start = 0
    for index in range(ends.size):
        next_start = start + ends[index]
        starts[index] = start
        ends[index] = start
        previous_ranks[index] = row_count  # No row has this rank.
        start = next_start

    for position in range(row_count):
        current_slice = sorted_slice_indices[position]
        current_rank = sorted_ranks[position]
        end = ends[current_slice] + (current_rank != previous_ranks[current_slice])  # A new rank adds a threshold.
        ends[current_slice] = end
        previous_ranks[current_slice] = current_rank
        threshold_indices[order[position]] = end - 1


@kernel
def sum_slice_areas(
    metric: AreaKernel, thresholds: SliceThresholds, totals_above: Array, totals: Array, areas: Array
) -> None:
    """Write to `areas` (slices,) what these thresholds add to each slice's area."""
    positives, negatives, starts, ends = thresholds
    for slice_index in range(ends.size):
        area = 0.0
        positives_above = totals_above[slice_index, 0]
        negatives_above = totals_above[slice_index, 1]
        slice_totals = totals[slice_index, 0], totals[slice_index, 1]
        for threshold in range(starts[slice_index], ends[slice_index]):
            positive = positives[as_unsigned(threshold)]
            negative = negatives[as_unsigned(threshold)]
            area += compute_threshold_area(
                metric, (positives_above, negatives_above), (positive, negative), slice_totals
            )
            positives_above += positive
            negatives_above += negative
        areas[slice_index] = area


@kernel
def write_full_areas(metric: AreaKernel, totals: Array, full_areas: Array) -> None:
    """Write to `full_areas` (slices,) the divisor of each slice's area."""
    for slice_index in range(full_areas.size):
        full_areas[slice_index] = compute_full_area(metric, (totals[slice_index, 0], totals[slice_index, 1]))


def derive_threshold_area(metric: AreaKernel, totals_above: Totals, threshold_totals: Totals) -> ThresholdDerivatives:
    """The derivatives of what one threshold adds to the unnormalised area. Only kernels call this."""
    raise NotImplementedError


@implements(derive_threshold_area, RocArea)
def _derive_roc_trapezoid(metric: RocArea, totals_above: Totals, threshold_totals: Totals) -> ThresholdDerivatives:
    positives_above, _ = totals_above
    positives, negatives = threshold_totals
    return ThresholdDerivatives(negatives / 2, positives_above + positives / 2, negatives, 0.0)


@inline
def _derive_precision_strip(
    totals_above: Totals, threshold_totals: Totals, position: float, width: float
) -> ThresholdDerivatives:
    """For ``width * positives * precision``, with the precision at the fraction `position` of the threshold's rows."""
    positives_above, negatives_above = totals_above
    positives, negatives = threshold_totals
    true_positives = positives_above + position * positives
    false_positives = negatives_above + position * negatives
    inverse = 1 / (true_positives + false_positives)
    by_true_positives = width * positives * inverse * false_positives * inverse
    by_false_positives = -width * positives * inverse * true_positives * inverse
    by_positives = width * true_positives * inverse + position * by_true_positives
    return ThresholdDerivatives(by_positives, position * by_false_positives, by_true_positives, by_false_positives)


@implements(derive_threshold_area, AveragePrecision)
def _derive_precision_rectangle(
    metric: AveragePrecision, totals_above: Totals, threshold_totals: Totals
) -> ThresholdDerivatives:
    return _derive_precision_strip(totals_above, threshold_totals, 1.0, 1.0)


@implements(derive_threshold_area, PrArea)
def _derive_precision_integral(metric: PrArea, totals_above: Totals, threshold_totals: Totals) -> ThresholdDerivatives:
    """By the midpoint rule, with more strips for a threshold whose total is large relative to the total above it."""
    positives_above, negatives_above = totals_above
    positives, negatives = threshold_totals
    strip_count = 1 + int(min(64 * (positives + negatives) / (positives_above + negatives_above), 255.0))
    by_positives = 0.0
    by_negatives = 0.0
    by_positives_above = 0.0
    by_negatives_above = 0.0
    for index in range(strip_count):
        strip = _derive_precision_strip(totals_above, threshold_totals, (index + 0.5) / strip_count, 1 / strip_count)
        by_positives += strip.by_positives
        by_negatives += strip.by_negatives
        by_positives_above += strip.by_positives_above
        by_negatives_above += strip.by_negatives_above
    return ThresholdDerivatives(by_positives, by_negatives, by_positives_above, by_negatives_above)


@kernel
def write_threshold_derivatives(
    metric: AreaKernel, thresholds: SliceThresholds, totals_above: Array, derivatives_below: Array, derivatives: Array
) -> None:
    """Write to `derivatives` (thresholds, 2) the area's derivatives by each threshold's negative and positive total.

    `derivatives_below` (slices, 2) has the derivatives of the lower buckets' area by the positive and the negative
    total above them. On return, it includes this bucket too.
    """
    positives, negatives, starts, ends = thresholds
    for slice_index in range(ends.size):
        positives_above = totals_above[slice_index, 0]
        negatives_above = totals_above[slice_index, 1]
        by_positives = derivatives_below[slice_index, 0]
        by_negatives = derivatives_below[slice_index, 1]
        # The forward pass stores the totals above each threshold in `derivatives`.
        for threshold in range(starts[slice_index], ends[slice_index]):
            derivatives[as_unsigned(threshold), 0] = positives_above
            derivatives[as_unsigned(threshold), 1] = negatives_above
            positives_above += positives[as_unsigned(threshold)]
            negatives_above += negatives[as_unsigned(threshold)]
        # The backward pass replaces them by the derivatives.
        for threshold in range(ends[slice_index] - 1, starts[slice_index] - 1, -1):
            entry = get_span(derivatives, 2 * threshold, 2)
            stored_totals = entry[0], entry[1]
            threshold_totals = positives[as_unsigned(threshold)], negatives[as_unsigned(threshold)]
            local = derive_threshold_area(metric, stored_totals, threshold_totals)
            entry[1] = local.by_positives + by_positives
            entry[0] = local.by_negatives + by_negatives
            by_positives += local.by_positives_above
            by_negatives += local.by_negatives_above
        derivatives_below[slice_index, 0] = by_positives
        derivatives_below[slice_index, 1] = by_negatives


@kernel
def gather_row_derivatives(
    derivatives: Array, threshold_indices: Array, is_positive: Array, row_derivatives: Array
) -> None:
    """Write each row's entry of `derivatives` (thresholds, 2). The other arrays have the shape (rows,)."""
    for row in range(row_derivatives.size):
        row_derivatives[row] = derivatives[threshold_indices[row], as_unsigned(is_positive[row])]


@inline
def _flush_pending_totals(metric: AreaKernel, state: Array, totals: Array, resample_count: int) -> None:
    """Add a slice's pending totals to its area.

    `state` (STATE_ROWS, resamples) and `totals` (2, resamples) are flattened.
    """
    areas = get_span(state, AREA * resample_count, resample_count)
    positives_above = get_span(state, POSITIVES_ABOVE * resample_count, resample_count)
    negatives_above = get_span(state, NEGATIVES_ABOVE * resample_count, resample_count)
    pending_negatives = get_span(state, _PENDING_NEGATIVES * resample_count, resample_count)
    pending_positives = get_span(state, _PENDING_POSITIVES * resample_count, resample_count)
    for resample in range(resample_count):
        pending_totals = pending_positives[resample], pending_negatives[resample]
        areas[resample] += compute_threshold_area(
            metric,
            (positives_above[resample], negatives_above[resample]),
            pending_totals,
            (totals[resample], totals[as_unsigned(resample_count + resample)]),
        )
    for resample in range(resample_count):
        positives_above[resample] += pending_positives[resample]
    for resample in range(resample_count):
        negatives_above[resample] += pending_negatives[resample]
    fill_zeros(get_span(state, _PENDING_NEGATIVES * resample_count, 2 * resample_count), 2 * resample_count)


@kernel
def resample_areas(
    metric: AreaKernel,
    rows: RankedRows,
    slice_indices: Array | None,
    weights: Array | None,
    threshold_positives: Array,
    seed: int,
    first_resample: int,
    totals: Array,
    counts: Array,
    pending_thresholds: Array,
    states: Array,
) -> None:
    """Accumulate each slice's area in each resample, in the row `AREA` of `states` (slices, STATE_ROWS, resamples).

    `states` starts as zeros, except for the totals above. `slice_indices` and `weights` have the shape (rows,),
    `threshold_positives` (thresholds,), and `totals` (slices, 2, resamples). `counts` (resamples,) is int32 scratch
    space, and `pending_thresholds` (slices,) starts as -1.
    """
    order, threshold_indices, is_positive, sampling_units = rows
    resample_count = totals.shape[2]
    state_size = STATE_ROWS * resample_count
    totals_size = 2 * resample_count
    for row in order:
        slice_index = get_index(slice_indices, row)
        threshold = threshold_indices[row]
        state = get_span(states, state_size * slice_index, state_size)
        # Branch-free: a slice's first row has no previous threshold, and uses its own.
        previous = select(pending_thresholds[slice_index] < 0, np.int64(threshold), pending_thresholds[slice_index])
        # Consecutive thresholds without positives can be merged without changing the area.
        if previous != threshold and threshold_positives[previous] + threshold_positives[threshold] > 0:
            slice_totals = get_span(totals, totals_size * slice_index, totals_size)
            _flush_pending_totals(metric, state, slice_totals, resample_count)
        pending_thresholds[slice_index] = threshold
        draw_poisson(sampling_units[row], seed, first_resample, counts)
        pending = get_span(state, (_PENDING_NEGATIVES + is_positive[row]) * resample_count, resample_count)
        weight = get_weight(weights, row)
        for resample in range(resample_count):
            pending[resample] += weight * counts[resample]
    for slice_index in range(len(states)):
        state = get_span(states, state_size * slice_index, state_size)
        slice_totals = get_span(totals, totals_size * slice_index, totals_size)
        _flush_pending_totals(metric, state, slice_totals, resample_count)
