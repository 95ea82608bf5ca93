"""Cumulative counts at each threshold of one cache-sized bucket: the state behind every ranking metric and curve.

There are three algorithms. If the positives are a minority and no keys are required, only the positives are sorted.
Other unweighted rows are sorted as packed keys. All remaining rows are ranked, and their weights summed by rank.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastml._ranking.kernels.areas import AreaKernel, Totals, sum_thresholds
from fastml._ranking.kernels.cumulative_counts import accumulate_counts, bincount_by_rank
from fastml._ranking.kernels.packed_keys import OUTPUT_MARGIN, accumulate_packed_keys, pack_keys, pack_keys_by_top_bit
from fastml._ranking.kernels.sorted_positives import (
    BINS_PER_POSITIVE,
    accumulate_bins,
    bincount_by_cell,
    bincount_unresolved_rows,
    build_cell_table,
    extract_positives,
)
from fastml._ranking.kernels.weighted_targets import Labels, WeightedLabels, WeightedTargets
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._sorting.kernels.keys import get_key_dtype
from fastml._sorting.ranks import rank_rows

ZERO_TOTALS: Totals = (0.0, 0.0)
# With fewer rows, the extra kernel calls cost more than sorting the negatives.
_MIN_ROWS_FOR_SORTED_POSITIVES = 1 << 13
# Above this fraction of positives, a full sort is faster. That sort costs more with 64-bit keys or with weights.
_MAX_POSITIVE_FRACTION = 0.6
_MAX_POSITIVE_FRACTION_UNWEIGHTED_32_BIT = 0.25
# With 8 to 16 cells per positive, the table resolves 90% of the negatives. A larger table does not fit in cache.
_MIN_CELLS_PER_POSITIVE = 8
_MIN_CELLS = 256
_MAX_CELLS = 1 << 16
_NO_KEYS = np.empty(0, np.uint32)
_PACKED_KEYS_BUFFER = ScratchBuffer()
_SORTED_POSITIVES_BUFFER = ScratchBuffer()
_CELL_TABLE_BUFFER = ScratchBuffer()
_BINS_BUFFER = ScratchBuffer()
_BIN_INDICES_BUFFER = ScratchBuffer()
_UNRESOLVED_ROWS_BUFFER = ScratchBuffer()
_THRESHOLD_KEYS_BUFFER = ScratchBuffer()
_POSITIVES_BUFFER = ScratchBuffer()
_NEGATIVES_BUFFER = ScratchBuffer()


class ScoreCounts(NamedTuple):
    """Cumulative counts of positives and negatives at each threshold of one bucket, highest score first.

    The counts start with a zero and cover only this bucket's rows. A bucket's contribution to an area also depends on
    the totals of the higher buckets and of all rows, but on nothing else, so buckets are finalised independently.
    Without `keys`, adjacent scores that have no positives may be merged, and a threshold may have no rows.
    """

    threshold_count: int  # The arrays may be longer.
    positives: Array
    negatives: Array
    keys: Array  # The thresholds' sort keys. Only curves need them, so the array is empty unless they are requested.

    @property
    def totals(self) -> Totals:
        """The totals of the bucket."""
        return float(self.positives[self.threshold_count]), float(self.negatives[self.threshold_count])

    def compute_area(self, metric: AreaKernel, above: Totals, totals: Totals) -> tuple[float, float]:
        """The bucket's contribution to a metric's area, and the full area that divides the sum of contributions."""
        return sum_thresholds(metric, self.positives, self.negatives, self.threshold_count, above, totals)


def count_scores(scores: Array, weighted_targets: WeightedTargets, with_keys: bool = False) -> ScoreCounts:
    """The counts of a cache-sized batch of rows, in scratch."""
    if isinstance(weighted_targets, Labels):
        packed_keys, top_bit_start = _pack_rows(scores, weighted_targets.positive)
        if 0 < top_bit_start < packed_keys.size:
            pack_keys_by_top_bit(scores, weighted_targets.positive, packed_keys)
        return count_packed_keys(packed_keys, top_bit_start, with_keys)
    if isinstance(weighted_targets, WeightedLabels) and not with_keys:
        packed_keys, top_bit_start = _pack_rows(scores, weighted_targets.positive)
        if top_bit_start in (0, packed_keys.size):
            counts = _count_by_sorted_positives(packed_keys, weighted_targets.weights)
            if counts is not None:
                return counts
    return _count_by_rank(scores, weighted_targets, with_keys)


def count_packed_keys(packed_keys: Array, top_bit_start: int, with_keys: bool) -> ScoreCounts:
    """The counts of `packed_keys`, which may be sorted in place. Those from `top_bit_start` on had the top bit."""
    row_count = packed_keys.size
    if 0 < top_bit_start < row_count:
        packed_keys[:top_bit_start].sort()
        packed_keys[top_bit_start:].sort()
    else:
        counts = None if with_keys else _count_by_sorted_positives(packed_keys, None)
        if counts is not None:
            return counts
        packed_keys.sort()
    positives, negatives = get_count_buffers(row_count, np.uint32)
    keys = _THRESHOLD_KEYS_BUFFER.get_array(row_count + OUTPUT_MARGIN, packed_keys.dtype) if with_keys else None
    threshold_count = accumulate_packed_keys(packed_keys, top_bit_start, positives, negatives, keys)
    return ScoreCounts(threshold_count, positives, negatives, _NO_KEYS if keys is None else keys)


def get_count_buffers(row_count: int, dtype: DTypeLike) -> tuple[Array, Array]:
    """Scratch arrays for the positive and the negative counts of `row_count` rows."""
    size = row_count + OUTPUT_MARGIN
    return _POSITIVES_BUFFER.get_array(size, dtype), _NEGATIVES_BUFFER.get_array(size, dtype)


def _pack_rows(scores: Array, positive: Array) -> tuple[Array, int]:
    """The rows' packed keys, in scratch, and the number of keys without the top bit."""
    packed_keys = _PACKED_KEYS_BUFFER.get_array(scores.size, get_key_dtype(scores))
    return packed_keys, pack_keys(scores, positive, packed_keys)


def _count_by_sorted_positives(packed_keys: Array, weights: Array | None) -> ScoreCounts | None:
    """Counts with merged thresholds, or None if a full sort would be faster. All keys must have the same top bit."""
    row_count = packed_keys.size
    if row_count < _MIN_ROWS_FOR_SORTED_POSITIVES:
        return None
    sorted_positives = _SORTED_POSITIVES_BUFFER.get_array(row_count + OUTPUT_MARGIN, packed_keys.dtype)
    positive_count = extract_positives(packed_keys, sorted_positives)
    is_unweighted_32_bit = packed_keys.itemsize == 4 and weights is None
    max_fraction = _MAX_POSITIVE_FRACTION_UNWEIGHTED_32_BIT if is_unweighted_32_bit else _MAX_POSITIVE_FRACTION
    if positive_count > row_count * max_fraction:
        return None
    sorted_positives[:positive_count].sort()

    cell_count = min(max(_MIN_CELLS_PER_POSITIVE << positive_count.bit_length(), _MIN_CELLS), _MAX_CELLS)
    cell_table = _CELL_TABLE_BUFFER.get_array(cell_count + OUTPUT_MARGIN, np.uint32)
    origin = np.empty(1, packed_keys.dtype)
    distinct_count, cell_bits = build_cell_table(packed_keys, sorted_positives, positive_count, cell_table, origin)
    if distinct_count < 0:
        return None

    count_dtype = np.uint32 if weights is None else np.float64
    bins = _BINS_BUFFER.get_array(BINS_PER_POSITIVE * (distinct_count + 1), count_dtype)
    bin_indices = _BIN_INDICES_BUFFER.get_array(row_count, np.uint32)
    unresolved_rows = _UNRESOLVED_ROWS_BUFFER.get_array(row_count + OUTPUT_MARGIN, np.uint32)
    unresolved_count = bincount_by_cell(
        packed_keys, weights, cell_table, origin, cell_bits, bins, bin_indices, unresolved_rows
    )
    unresolved_rows = unresolved_rows[:unresolved_count]
    bincount_unresolved_rows(packed_keys, weights, sorted_positives, bin_indices, unresolved_rows, bins)
    positives, negatives = get_count_buffers(2 * distinct_count, count_dtype)
    threshold_count = accumulate_bins(bins, distinct_count, positives, negatives)
    return ScoreCounts(threshold_count, positives, negatives, _NO_KEYS)


def _count_by_rank(scores: Array, weighted_targets: WeightedTargets, with_keys: bool) -> ScoreCounts:
    ranks, row_keys = rank_rows(scores, np.array([0, scores.size], np.uint32))
    positives, negatives = get_count_buffers(scores.size, np.float64)
    bincount_by_rank(ranks, weighted_targets, 0, positives, negatives)
    keys = None
    if with_keys:
        keys = _THRESHOLD_KEYS_BUFFER.get_array(scores.size, row_keys.dtype)
        keys[ranks] = row_keys
    threshold_count = accumulate_counts(positives, negatives, scores.size, keys)
    return ScoreCounts(threshold_count, positives, negatives, _NO_KEYS if keys is None else keys)
