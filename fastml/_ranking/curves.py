"""The points of a ROC or precision-recall curve: the concatenated threshold counts of all buckets."""

import itertools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from fastml._ranking.bucketed_counts import ScoreBuckets, is_single_bucket
from fastml._ranking.kernels.areas import Totals
from fastml._ranking.kernels.curves import drop_intermediate_thresholds
from fastml._ranking.kernels.weighted_targets import Labels, WeightedTargets
from fastml._ranking.score_counts import ZERO_TOTALS, ScoreCounts, count_scores
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import map_tasks
from fastml._sorting.kernels.keys import get_key_dtype, write_values

_TRUE_POSITIVES_BUFFER = ScratchBuffer()
_FALSE_POSITIVES_BUFFER = ScratchBuffer()
_THRESHOLDS_BUFFER = ScratchBuffer()


class Curve:
    """One point for each threshold, highest first. It may refer to scratch, so read it before counting other scores.

    `drop_intermediate` names the type of curve whose intermediate points are dropped, or is None to keep all points.
    `size` is the number of points, and `totals` holds the totals of all rows.
    """

    def __init__(
        self, scores: Array, weighted_targets: WeightedTargets, drop_intermediate: Literal["roc", "pr"] | None
    ) -> None:
        self._score_dtype = scores.dtype
        if is_single_bucket(scores, weighted_targets):
            bucket_counts = [count_scores(scores, weighted_targets, with_keys=True)]
        else:
            bucket_counts = _count_all_buckets(scores, weighted_targets)
        self._bucket_counts = [counts for counts in bucket_counts if counts.threshold_count]
        # Summed in the same order as the points, so that rounding cannot make a curve decrease between two buckets.
        bucket_totals = (counts.totals for counts in self._bucket_counts)
        self._totals_above = list(itertools.accumulate(bucket_totals, _add_totals, initial=ZERO_TOTALS))
        self.totals = self._totals_above.pop()
        if drop_intermediate:
            self._drop_intermediate_points(is_roc=drop_intermediate == "roc")
        self._offsets = [0, *itertools.accumulate(counts.threshold_count for counts in self._bucket_counts)]
        self.size = self._offsets[-1]

    def _drop_intermediate_points(self, is_roc: bool) -> None:
        # Read before the tasks start, because each task overwrites its bucket's counts.
        next_increments = [
            (float(counts.positives[1]), float(counts.negatives[1])) for counts in self._bucket_counts[1:]
        ]
        next_increments.append((math.nan, math.nan))

        def filter_bucket(bucket: int) -> ScoreCounts:
            threshold_count, positives, negatives, keys = self._bucket_counts[bucket]
            keep_first = bucket == 0
            kept_count = drop_intermediate_thresholds(
                keys[:threshold_count], positives, negatives, next_increments[bucket], keep_first, is_roc
            )
            return ScoreCounts(kept_count, positives, negatives, keys)

        self._bucket_counts = map_tasks(filter_bucket, range(len(self._bucket_counts)))

    def read_points(self, receive: Callable[[slice, Array, Array, Array], None]) -> None:
        """Call ``receive(point_slice, true_positives, false_positives, thresholds)`` for each bucket, in parallel.

        The arrays are scratch.
        """

        def read_bucket(bucket: int) -> None:
            threshold_count, positives, negatives, keys = self._bucket_counts[bucket]
            positives_above, negatives_above = self._totals_above[bucket]
            true_positives = _TRUE_POSITIVES_BUFFER.get_array(threshold_count, np.float64)
            true_positives[:] = positives[1 : threshold_count + 1]
            true_positives += positives_above
            false_positives = _FALSE_POSITIVES_BUFFER.get_array(threshold_count, np.float64)
            false_positives[:] = negatives[1 : threshold_count + 1]
            false_positives += negatives_above
            thresholds = _THRESHOLDS_BUFFER.get_array(threshold_count, self._score_dtype)
            write_values(keys[:threshold_count], thresholds)
            point_slice = slice(self._offsets[bucket], self._offsets[bucket + 1])
            receive(point_slice, true_positives, false_positives, thresholds)

        map_tasks(read_bucket, range(len(self._bucket_counts)))


def _add_totals(first: Totals, second: Totals) -> Totals:
    first_positives, first_negatives = first
    second_positives, second_negatives = second
    return first_positives + second_positives, first_negatives + second_negatives


def _count_all_buckets(scores: Array, weighted_targets: WeightedTargets) -> list[ScoreCounts]:
    """The counts and keys of every non-empty bucket, copied out of scratch."""
    buckets = ScoreBuckets(scores, weighted_targets)
    # One large allocation per column gets huge pages, and the pages that ties leave unused are never touched.
    offsets = [0, *itertools.accumulate(size + 1 for size in buckets.sizes)]
    count_dtype = np.uint32 if isinstance(weighted_targets, Labels) else np.float64
    allocations = [np.empty(offsets[-1], dtype) for dtype in (count_dtype, count_dtype, get_key_dtype(scores))]

    def count_bucket(bucket: int) -> ScoreCounts:
        threshold_count, *columns = buckets.count_bucket(bucket, with_keys=True)
        if threshold_count <= 1:  # This may be a single-score bucket, whose counts can exceed 32 bits.
            return ScoreCounts(threshold_count, *(column[:2].copy() for column in columns))
        start = offsets[bucket]
        copies = [allocation[start : start + threshold_count + 1] for allocation in allocations]
        for copy, column in zip(copies, columns, strict=True):
            copy[: column.size] = column[: threshold_count + 1]
        return ScoreCounts(threshold_count, *copies)

    return buckets.map_buckets(count_bucket)
