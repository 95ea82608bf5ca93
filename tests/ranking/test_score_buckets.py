"""Threshold counts of separate buckets: their areas add up, and their sizes and memory use are bounded."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx

import fastml
from fastml._ranking.bucketed_counts import ScoreBuckets, compute_area
from fastml._ranking.kernels.areas import AveragePrecision, PartialRocArea, PrArea, RocArea
from fastml._ranking.kernels.weighted_targets import Labels
from fastml._ranking.score_counts import ZERO_TOTALS, ScoreCounts, count_scores
from tests.samples import SCORE_DISTRIBUTIONS, generate_labels


@pytest.mark.parametrize("metric", [RocArea(), PartialRocArea(0.3), AveragePrecision(), PrArea()])
def test_bucket_areas_sum_to_the_total_area(rng, metric):
    y = generate_labels(rng, 1000)
    scores = rng.normal(size=1000).round(1)
    expected, _, total_positives, total_negatives = compute_area(metric, scores, Labels(y))
    bucket_areas = []
    for low, high in (0.5, 9), (-9, -1), (-1, 0.5):
        is_in_bucket = (low <= scores) & (scores < high)
        is_above = scores >= high
        above = (float((y & is_above).sum()), float((~y & is_above).sum()))
        counts = count_scores(scores[is_in_bucket], Labels(y[is_in_bucket]))
        bucket_area, _ = counts.compute_area(metric, above, (total_positives, total_negatives))
        bucket_areas.append(bucket_area)
    assert sum(bucket_areas) == approx(expected, rel=1e-14)


def test_pair_counts_do_not_overflow_int64():
    class_size = 4_000_000_000
    positives = np.uint32([0, class_size * 3 // 4, class_size])
    negatives = np.uint32([0, class_size // 4, class_size])
    counts = ScoreCounts(2, positives, negatives, keys=np.uint32([]))
    area, full_area = counts.compute_area(RocArea(), ZERO_TOTALS, counts.totals)
    assert area / full_area == 0.75


@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_every_large_bucket_has_a_single_score(rng, distribution):
    row_count = 2_000_000
    scores = SCORE_DISTRIBUTIONS[distribution](rng, row_count)
    buckets = ScoreBuckets(scores, Labels(generate_labels(rng, row_count)))
    assert sum(buckets.sizes) == row_count
    large_buckets = [bucket for bucket, size in enumerate(buckets.sizes) if size > row_count / 5]
    assert all(buckets.count_bucket(bucket).threshold_count == 1 for bucket in large_buckets)


@pytest.mark.parametrize("distribution", ["both signs", "one frequent value"])
def test_auc_allocates_at_most_one_and_a_half_times_the_size_of_the_scores(rng, distribution):
    fastml.set_num_threads(2)
    y = generate_labels(rng, 10**7).astype(int)
    scores = SCORE_DISTRIBUTIONS[distribution](rng, 10**7).astype("f4")
    fastml.metrics.roc_auc_score(y, scores)  # Compile the kernels and allocate scratch before tracing.
    tracemalloc.start()
    try:
        fastml.metrics.roc_auc_score(y, scores)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert scores.nbytes < peak_bytes < 1.5 * scores.nbytes
    finally:
        tracemalloc.stop()
