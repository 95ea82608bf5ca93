"""Threshold counts for any number of rows: partition the rows into buckets by score, and count each separately."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastml._ranking.kernels.areas import AreaKernel, Totals, sum_all_thresholds
from fastml._ranking.kernels.packed_keys import count_segment_labels, pack_keys
from fastml._ranking.kernels.weighted_targets import Labels, WeightedTargets, sum_segments
from fastml._ranking.score_counts import ZERO_TOTALS, ScoreCounts, count_packed_keys, count_scores
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._runtime.pool import map_tasks
from fastml._sorting.kernels.keys import get_key_dtype
from fastml._sorting.partition import BucketedRows

# The depth of a metric that has no cutoff.
ALL_ITEMS = 1 << 62
# With this many rows, a bucket's working arrays fit a 1 MB L2 cache.
_BUCKET_ROWS = 1 << 16
# Unweighted rows are only packed keys, so this many bytes of them fit the same cache.
_MAX_PACKED_BYTES = 1 << 20
_PACKED_KEYS_BUFFER = ScratchBuffer()
_BUCKET_BUFFER = ScratchBuffer()


def is_single_bucket(scores: Array, weighted_targets: WeightedTargets) -> bool:
    """Whether one single-threaded sort is faster than partitioning, which is so while the rows fit in cache."""
    if not isinstance(weighted_targets, Labels):
        return scores.size <= _BUCKET_ROWS
    key_bytes = 8 if scores.itemsize == 8 else 4
    return scores.size * key_bytes <= _MAX_PACKED_BYTES


class Area(NamedTuple):
    """A metric's results for a batch of segments. Each field has shape (segments,)."""

    area: Array
    full_area: Array  # The divisor of `area`. Zero means that the metric is undefined.
    positives: Array
    negatives: Array


class ScoreBuckets:
    """Rows partitioned by score, with the highest scores in the first bucket.

    For each bucket, `sizes` has its row count and `totals_above` the totals of all earlier buckets.
    `totals` covers all rows.
    """

    def __init__(self, scores: Array, weighted_targets: WeightedTargets) -> None:
        self._scores = scores
        self._weighted_targets = weighted_targets
        if isinstance(weighted_targets, Labels):
            self._rows = BucketedRows(scores, [get_key_dtype(scores)], _BUCKET_ROWS)
        else:
            self._rows = BucketedRows(scores, [column.dtype for column in (scores, *weighted_targets)], _BUCKET_ROWS)
        self._bucket_totals = np.sum(map_tasks(self._add_block, self._rows.blocks), axis=0)
        self.sizes = self._rows.get_bucket_sizes()
        cumulative_totals: list[Totals] = [ZERO_TOTALS, *map(tuple, np.cumsum(self._bucket_totals, axis=0).tolist())]
        self.totals_above = cumulative_totals[:-1]
        self.totals = cumulative_totals[-1]

    def _add_block(self, block: slice) -> Array:
        """Partition one block, and sum it while it is in cache. Return its totals, of shape (buckets, 2)."""
        scores = self._scores[block]
        weighted_targets = self._weighted_targets
        totals = np.empty((self._rows.buckets.first_keys.size, 2))
        if isinstance(weighted_targets, Labels):
            packed_keys = _PACKED_KEYS_BUFFER.get_array(scores.size, get_key_dtype(scores))
            pack_keys(scores, weighted_targets.positive[block], packed_keys)
            (stored_keys,), offsets = self._rows.add_block(block, (packed_keys,))
            count_segment_labels(stored_keys, offsets, totals)
        else:
            target_columns = [column[block] for column in weighted_targets]
            (_, *stored_targets), offsets = self._rows.add_block(block, (scores, *target_columns))
            sum_segments(type(weighted_targets)(*stored_targets), offsets, totals)
        return totals

    def count_bucket(self, bucket: int, with_keys: bool = False) -> ScoreCounts:
        """The counts of a non-empty bucket, in scratch."""
        buckets = self._rows.buckets
        if buckets.is_single[bucket]:
            return self._count_single_score(bucket)
        row_count = self.sizes[bucket]
        if row_count >= 1 << 32:
            raise MemoryError(f"a bucket of scores has {row_count:,} rows, which is too many to count in 32 bits")
        columns = self._rows.read_bucket(bucket, row_count, _BUCKET_BUFFER)
        if isinstance(self._weighted_targets, Labels):
            (packed_keys,) = columns
            has_top_bit = buckets.first_keys[bucket] >> (8 * packed_keys.itemsize - 1)
            top_bit_start = 0 if has_top_bit else row_count
            return count_packed_keys(packed_keys, top_bit_start, with_keys)
        scores, *target_columns = columns
        weighted_targets = type(self._weighted_targets)(*map(as_readonly, target_columns))
        return count_scores(scores, weighted_targets, with_keys)

    def _count_single_score(self, bucket: int) -> ScoreCounts:
        """The counts of a bucket whose rows all tie, from its totals."""
        totals = self._bucket_totals[bucket]
        positives, negatives = totals
        threshold_count = 1 if totals.any() else 0
        keys = self._rows.buckets.first_keys[bucket : bucket + 1]
        return ScoreCounts(threshold_count, np.array([0.0, positives]), np.array([0.0, negatives]), keys)

    def map_buckets[Result](self, process_bucket: Callable[[int], Result], depth: int = ALL_ITEMS) -> list[Result]:
        """Call `process_bucket`, in parallel, with the index of each bucket that has any of the top `depth` rows."""
        starts = np.cumsum([0, *self.sizes])
        buckets = [bucket for bucket, size in enumerate(self.sizes) if size and starts[bucket] < depth]
        return map_tasks(process_bucket, buckets)


def compute_area(
    metric: AreaKernel, scores: Array, weighted_targets: WeightedTargets
) -> tuple[float, float, float, float]:
    """One metric over all rows. Return the fields of `Area` as a plain tuple, which is faster for small inputs."""
    if is_single_bucket(scores, weighted_targets):
        threshold_count, positives, negatives, _ = count_scores(scores, weighted_targets)
        return sum_all_thresholds(metric, positives, negatives, threshold_count)
    buckets = ScoreBuckets(scores, weighted_targets)

    def compute_bucket_area(bucket: int) -> tuple[float, float]:
        return buckets.count_bucket(bucket).compute_area(metric, buckets.totals_above[bucket], buckets.totals)

    results = buckets.map_buckets(compute_bucket_area, getattr(metric, "depth", ALL_ITEMS))
    area = math.fsum(bucket_area for bucket_area, _ in results)
    _, full_area = results[0]  # The same for every bucket.
    return area, full_area, *buckets.totals


def compute_partial_areas(
    metrics: Sequence[AreaKernel], scores: Array, weighted_targets: WeightedTargets, above: Array, totals: Array
) -> Array:
    """One partition's contribution to each metric's area, where the partitions are intervals of scores.

    `above` holds the totals of the partitions with higher scores, and `totals` those of all rows. Both have shape (2,).
    """

    def compute_bucket_areas(counts: ScoreCounts, above_in_partition: Totals) -> list[float]:
        above_bucket = tuple((above + above_in_partition).tolist())
        results = [counts.compute_area(metric, above_bucket, tuple(totals.tolist())) for metric in metrics]
        return [area for area, _ in results]

    if is_single_bucket(scores, weighted_targets):
        return np.array(compute_bucket_areas(count_scores(scores, weighted_targets), ZERO_TOTALS))
    buckets = ScoreBuckets(scores, weighted_targets)
    areas = buckets.map_buckets(
        lambda bucket: compute_bucket_areas(buckets.count_bucket(bucket), buckets.totals_above[bucket])
    )
    return np.asarray(np.sum(areas, axis=0))
