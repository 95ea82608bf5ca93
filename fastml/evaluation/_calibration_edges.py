"""The edges of calibration bins of equal weight, which are weighted quantiles of a score in each slice."""

from typing import NamedTuple

import numpy as np

from fastml._counting.quantiles import isolate_ties
from fastml._ranking.slice_counts import SortedRows
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk
from fastml.evaluation._grouping_sets import GroupingSet
from fastml.evaluation._ranking import CLASS_COLUMNS, Ranking, count_thresholds
from fastml.evaluation._terms import build_class_targets

# The weight that counts as one row is at least this fraction of the total, so that row positions stay exact.
_MIN_UNIT_FRACTION = 2.0**-40


class _PartitionScores(NamedTuple):
    """Each array has a row for each slice."""

    quantiles: Array  # NaN for a quantile that lies in a higher bucket.
    highest_distinct: Array  # Padded with -inf.


def find_bin_edges(ranking: Ranking, grouping_set: GroupingSet, unit_weights: Array, bin_count: int) -> Array:
    """The upper edge of every bin but the last, with the shape (slices, bin_count - 1).

    `unit_weights` has the weight that counts as one row in each slice, as in `_counting/quantiles.py`.
    """
    # The mapped function may be pickled, so it must not refer to `ranking`.
    score_column = ranking.score_column
    buckets = ranking.partitions.buckets
    bucket_indices = ranking.bucket_indices
    totals = ranking.totals[grouping_set]
    depths = _compute_quantile_depths(totals.overall.sum(axis=1, keepdims=True), unit_weights, bin_count)

    def find_scores(partition_index: int, chunk: Chunk) -> _PartitionScores:
        bucket_index = bucket_indices[partition_index]
        bucket = buckets[bucket_index]
        scores = chunk[score_column]
        bucket_depths = depths - totals.above[bucket_index].sum(axis=1, keepdims=True)
        if bucket.is_spread:
            tied_score = np.float64(scores[0])
            has_rows = totals.within[bucket_index].any(axis=1, keepdims=True)
            is_first_partition = partition_index == bucket.partition_indices.start
            return _PartitionScores(
                quantiles=np.where((bucket_depths >= 0) & has_rows, tied_score, np.nan),
                highest_distinct=np.where(has_rows & is_first_partition, tied_score, -np.inf),
            )
        counts = count_thresholds(SortedRows(scores, build_class_targets(chunk)), chunk, grouping_set)
        return _PartitionScores(
            quantiles=counts.find_scores_at_depths(scores, bucket_depths),
            highest_distinct=counts.list_highest_scores(scores, bin_count + 1),
        )

    quantiles = np.full(depths.shape, np.nan)
    highest_distinct = np.full((grouping_set.slice_count, bin_count + 1), -np.inf)
    for partition in ranking.partitions.map(find_scores, (score_column, *CLASS_COLUMNS)):
        quantiles = np.fmin(quantiles, partition.quantiles)  # The last bucket that starts above a depth contains it.
        highest_distinct = np.sort(np.hstack([highest_distinct, partition.highest_distinct]))[:, -bin_count - 1 :]
    # A slice with at most `bin_count` distinct scores gets one bin for each.
    has_few_scores = np.isneginf(highest_distinct[:, :1])
    return np.where(has_few_scores, highest_distinct[:, 1:-1], isolate_ties(quantiles[:, :-1], quantiles))


def _compute_quantile_depths(total_weights: Array, unit_weights: Array, bin_count: int) -> Array:
    """The weight above each bin's upper edge, with the shape (slices, bins), from `total_weights` (slices, 1)."""
    unit_weights = np.maximum(unit_weights[:, np.newaxis], total_weights * _MIN_UNIT_FRACTION)
    # The conversion to percentages and back reproduces the rounding of `np.percentile`.
    fractions = np.append(np.arange(1, bin_count) * (1 / bin_count) * 100 / 100, 1)
    row_positions = np.floor(fractions * (total_weights / unit_weights - 1))
    return np.asarray(total_weights - (row_positions + 0.5) * unit_weights)
