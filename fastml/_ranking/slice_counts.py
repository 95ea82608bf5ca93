"""The threshold counts of any slices, from one sort of a partition's rows.

See `kernels/slice_counts.py` for the meaning of `totals_above` and `totals`.
"""

import functools

import numpy as np

from fastml._counting.kernels.cells import choose_table_copies
from fastml._inference.resampling import ResampleBatch
from fastml._ranking.kernels.areas import AreaKernel
from fastml._ranking.kernels.cumulative_counts import bincount_by_rank
from fastml._ranking.kernels.slice_counts import (
    AREA,
    NEGATIVES_ABOVE,
    POSITIVES_ABOVE,
    STATE_ROWS,
    RankedRows,
    SliceThresholds,
    accumulate_slice_totals,
    assign_thresholds,
    gather_row_derivatives,
    order_by_rank,
    resample_areas,
    sum_slice_areas,
    write_full_areas,
    write_threshold_derivatives,
)
from fastml._ranking.kernels.weighted_targets import Gains, WeightedLabels, WeightedTargets, sum_segments
from fastml._ranking.score_counts import get_count_buffers
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._sorting.ranks import rank_rows

_DERIVATIVES_BUFFER = ScratchBuffer()
_ORDER_BUFFER = ScratchBuffer()
_TIE_COUNTS_BUFFER = ScratchBuffer()
_THRESHOLD_INDICES_BUFFER = ScratchBuffer()
_ASSIGNMENT_BUFFER = ScratchBuffer()


def compute_slice_totals(slice_indices: Array | None, slice_count: int, weighted_targets: WeightedTargets) -> Array:
    """Each slice's positive and negative total, with the shape (slices, 2)."""
    row_count = (weighted_targets.gains if isinstance(weighted_targets, Gains) else weighted_targets.positive).size
    if slice_indices is None:
        totals = np.empty((1, 2))
        sum_segments(weighted_targets, np.array([0, row_count], np.uint32), totals)
        return totals
    copies = np.zeros((choose_table_copies(slice_count), slice_count, 2))
    accumulate_slice_totals(slice_indices, weighted_targets, row_count, copies)
    return np.asarray(copies.sum(axis=0))


def compute_full_areas(metric: AreaKernel, totals: Array) -> Array:
    """The divisors of the areas, with the shape (...), for `totals` of shape (..., 2)."""
    full_areas = np.empty(totals.shape[:-1])
    write_full_areas(metric, np.ascontiguousarray(totals).reshape(-1, 2), full_areas.ravel())
    return full_areas


class SliceCounts:
    """The slices' thresholds, and each row's index among them. The arrays may be scratch buffers."""

    def __init__(self, thresholds: SliceThresholds, threshold_indices: Array) -> None:
        self.thresholds = thresholds
        self.threshold_indices = threshold_indices

    @classmethod
    def from_tied_totals(cls, totals: Array, slice_indices: Array | None = None) -> SliceCounts:
        """For rows that all have one score, so that each slice has at most one threshold, with the slice's index.

        `slice_indices` has each row's slice. By default, each slice is treated as one row.
        """
        starts = np.arange(len(totals))
        thresholds = SliceThresholds(totals[:, 0].copy(), totals[:, 1].copy(), starts, starts + totals.any(axis=1))
        return cls(thresholds, starts if slice_indices is None else slice_indices)

    def compute_areas(self, metric: AreaKernel, totals_above: Array, totals: Array) -> Array:
        """What these thresholds add to each slice's area."""
        areas = np.empty(len(totals_above))
        sum_slice_areas(
            metric, self.thresholds, np.ascontiguousarray(totals_above), np.ascontiguousarray(totals), areas
        )
        return areas

    def compute_derivatives(self, metric: AreaKernel, totals_above: Array, derivatives_below: Array) -> Array:
        """The result of `write_threshold_derivatives`, in a scratch buffer. It updates `derivatives_below`."""
        derivatives = _DERIVATIVES_BUFFER.get_array(2 * self.thresholds.positives.size, np.float64).reshape(-1, 2)
        write_threshold_derivatives(metric, self.thresholds, totals_above, derivatives_below, derivatives)
        return derivatives

    def compute_row_derivatives(
        self, metric: AreaKernel, totals_above: Array, derivatives_below: Array, is_positive: Array
    ) -> Array:
        """The unnormalised area's derivative by each row's weight."""
        row_derivatives = np.empty(is_positive.size)
        derivatives = self.compute_derivatives(metric, totals_above, derivatives_below.copy())
        gather_row_derivatives(derivatives, self.threshold_indices, is_positive.view(np.uint8), row_derivatives)
        return row_derivatives

    def list_highest_scores(self, scores: Array, count: int) -> Array:
        """Each slice's highest distinct scores, padded with -inf to the shape (slices, count)."""
        threshold_count = self.thresholds.positives.size
        threshold_scores = np.full(threshold_count + 1, -np.inf)  # The last entry is the padding.
        threshold_scores[self.threshold_indices] = scores
        occupied = np.append(np.flatnonzero(~np.isneginf(threshold_scores)), threshold_count)
        positions = occupied.searchsorted(self.thresholds.starts)[:, np.newaxis] + np.arange(count)
        indices = occupied[np.minimum(positions, occupied.size - 1)]
        is_in_slice = indices < self.thresholds.ends[:, np.newaxis]
        return np.asarray(threshold_scores[np.where(is_in_slice, indices, -1)])

    def find_scores_at_depths(self, scores: Array, depths: Array) -> Array:
        """The scores at which each slice's cumulative weight, from the top, first exceeds `depths` (slices, depths).

        A depth beyond the slice's rows gives its lowest score. A negative depth or an empty slice gives NaN.
        """
        positives, negatives, starts, ends = self.thresholds
        weights = positives + negatives
        slice_indices = np.arange(starts.size).repeat(np.diff(starts, append=weights.size))
        # Scale each slice's total weight to about 1, or a heavy slice would absorb the precision of the later ones.
        _, exponents = np.frexp(np.bincount(slice_indices, weights, starts.size))
        cumulative_weights = np.r_[0, np.ldexp(weights, -exponents[slice_indices]).cumsum()]
        scaled_depths = np.ldexp(depths, -exponents[:, np.newaxis])

        first_indices = starts[:, np.newaxis]
        last_indices = ends[:, np.newaxis] - 1
        indices = cumulative_weights.searchsorted(cumulative_weights[first_indices] + scaled_depths, "right") - 1
        indices = np.minimum(indices, last_indices).clip(0)
        threshold_scores = np.empty(weights.size)
        threshold_scores[self.threshold_indices] = scores
        return np.where((depths >= 0) & (last_indices >= first_indices), threshold_scores[indices], np.nan)


class SortedRows:
    """Rows that are ranked once by decreasing score, and can then be counted by any slices."""

    def __init__(self, scores: Array, weighted_targets: WeightedTargets) -> None:
        self._weighted_targets = weighted_targets
        self._ranks, _ = rank_rows(as_readonly(scores), np.array([0, scores.size], np.uint32))

    @functools.cached_property
    def order(self) -> Array:
        """The row indices, in order of decreasing score."""
        order = _ORDER_BUFFER.get_array(self._ranks.size, np.uint32)
        order_by_rank(self._ranks, _TIE_COUNTS_BUFFER.get_array(order.size, np.uint32), order)
        return order

    def count_thresholds(self, slice_indices: Array | None, slice_count: int) -> SliceCounts:
        """The result is valid until this thread's next call."""
        row_count = self._ranks.size
        starts = np.zeros(slice_count, np.int64)
        ends = np.empty(slice_count, np.int64)
        if slice_indices is None:
            # A row's rank serves as its threshold index, which leaves empty thresholds after each tie.
            threshold_indices = self._ranks
            ends[0] = threshold_indices.max() + 1
        else:
            threshold_indices = _THRESHOLD_INDICES_BUFFER.get_array(row_count, np.uint32)
            scratch = _ASSIGNMENT_BUFFER.get_array(2 * row_count + slice_count, np.uint32)
            assign_thresholds(self.order, self._ranks, slice_indices, starts, ends, scratch, threshold_indices)
        positives, negatives = get_count_buffers(row_count, np.float64)
        bincount_by_rank(threshold_indices, self._weighted_targets, 0, positives, negatives)
        thresholds = SliceThresholds(positives[1 : row_count + 1], negatives[1 : row_count + 1], starts, ends)
        return SliceCounts(thresholds, threshold_indices)

    def resample_areas(
        self,
        metric: AreaKernel,
        slice_indices: Array | None,
        sampling_units: Array,
        batch: ResampleBatch,
        totals_above: Array,
        totals: Array,
    ) -> Array:
        """What these rows add to the areas, with the shape (slices, resamples), from totals (slices, 2, resamples)."""
        targets = self._weighted_targets
        assert not isinstance(targets, Gains)
        weights = targets.weights if isinstance(targets, WeightedLabels) else None
        slice_count = len(totals)
        slice_counts = self.count_thresholds(slice_indices, slice_count)
        rows = RankedRows(self.order, slice_counts.threshold_indices, targets.positive.view(np.uint8), sampling_units)
        states = np.zeros((slice_count, STATE_ROWS, batch.size))
        states[:, [POSITIVES_ABOVE, NEGATIVES_ABOVE]] = totals_above
        poisson_counts = np.empty(batch.size, np.int32)
        pending_thresholds = np.full(slice_count, -1)
        resample_areas(
            metric,
            rows,
            slice_indices,
            weights,
            slice_counts.thresholds.positives,
            batch.seed,
            batch.start,
            totals,
            poisson_counts,
            pending_thresholds,
            states,
        )
        return states[:, AREA]
