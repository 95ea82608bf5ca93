"""ROC and precision-recall curves, confusion matrices at thresholds, and the trapezoidal `auc`."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from sklearn import metrics as sk

import fastml
from fastml.metrics import (
    auc,
    confusion_matrix_at_thresholds,
    precision_recall_curve,
    roc_auc_score,
    roc_curve,
)
from tests.reference import ranking as naive
from tests.samples import LENGTHS, SCORE_DISTRIBUTIONS, draw_weighted_rows, generate_labels


@given(draw_weighted_rows())
def test_confusion_matrices_count_the_rows(rows):
    y, scores, weights = rows
    *counts, thresholds = confusion_matrix_at_thresholds(y, scores, sample_weight=weights)
    assert thresholds.tolist() == sorted(set(scores[weights > 0]), reverse=True)
    predicted = scores >= thresholds[:, np.newaxis]
    true_negatives = (~predicted & ~y) @ weights
    false_positives = (predicted & ~y) @ weights
    false_negatives = (~predicted & y) @ weights
    true_positives = (predicted & y) @ weights
    assert_array_equal(counts, [true_negatives, false_positives, false_negatives, true_positives])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_every_length_and_score_distribution(rng, distribution, dtype):
    for row_count in [*LENGTHS, 400_000]:
        y = generate_labels(rng, row_count)
        scores = SCORE_DISTRIBUTIONS[distribution](rng, row_count).astype(dtype)
        for weights in None, np.r_[1, rng.integers(0, 3, row_count - 1)]:
            result = confusion_matrix_at_thresholds(y, scores, sample_weight=weights)
            _, false_positives, _, true_positives, thresholds = result
            actual_columns = (thresholds, true_positives, false_positives)
            for actual, expected in zip(actual_columns, naive.count_at_thresholds(y, scores, weights), strict=True):
                assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("curve_name", ["roc_curve", "precision_recall_curve"])
@pytest.mark.parametrize("drop_intermediate", [False, True])
@pytest.mark.parametrize("distribution", ["both signs", "few values", "constant", "one frequent value"])
def test_curves_match_scikit_learn(rng, curve_name, drop_intermediate, distribution):
    for row_count in 2, 3, 50, 400_000:
        y = generate_labels(rng, row_count, 0.05)
        scores = SCORE_DISTRIBUTIONS[distribution](rng, row_count).astype("f4")
        min_weight = 1 if row_count < 100 else 0  # Otherwise a class of a small sample could have no weight.
        for weights in None, rng.integers(0, 3, row_count) + min_weight:
            options = {"sample_weight": weights, "drop_intermediate": drop_intermediate}
            *rates, thresholds = getattr(fastml.metrics, curve_name)(y, scores, **options)
            # scikit-learn rounds its counts to the dtype of the scores, so it gets them as float64.
            *expected_rates, _ = getattr(sk, curve_name)(y, scores.astype(float), **options)
            assert_array_equal(rates, expected_rates, strict=True)
            *_, expected_thresholds = getattr(sk, curve_name)(y, scores, **options)
            assert_array_equal(thresholds, expected_thresholds, strict=True)


def test_a_weighted_curve_is_monotonic_and_ends_at_one(rng):
    y = generate_labels(rng, 500_000, 0.001)
    scores = rng.random(500_000)
    weights = rng.lognormal(0, 5, 500_000)
    fpr, tpr, _ = roc_curve(y, scores, sample_weight=weights)
    assert min(np.diff(fpr).min(), np.diff(tpr).min()) >= 0
    assert fpr[-1] == tpr[-1] == 1
    assert auc(fpr, tpr) == approx(roc_auc_score(y, scores, sample_weight=weights), abs=1e-12)


@pytest.mark.parametrize("compute_curve", [roc_curve, precision_recall_curve, confusion_matrix_at_thresholds])
@pytest.mark.parametrize("scores", [2**60 + np.arange(4), [2**70 + i for i in range(4)]])
def test_large_integers_stay_distinct_thresholds(compute_curve, scores):
    *_, thresholds = compute_curve([0, 1, 0, 1], scores)
    assert {int(threshold) for threshold in thresholds if threshold != np.inf} == set(map(int, scores))


def test_pos_label_takes_one_class_against_the_rest(rng):
    y = rng.choice(["x", "y", "z"], 40)
    scores = rng.random(40)
    actual_curve = roc_curve(y, scores, pos_label="y")
    expected_curve = sk.roc_curve(y, scores, pos_label="y")
    for actual, expected in zip(actual_curve, expected_curve, strict=True):
        assert_allclose(actual, expected)


@pytest.mark.parametrize("y", [[1, 2, 1], ["a", "b", "a"], [0, 1, 2]])
def test_ambiguous_labels_require_pos_label(y):
    with pytest.raises(ValueError, match="pass pos_label"):
        roc_curve(y, [1, 2, 3])


def test_a_missing_class_warns():
    with pytest.warns(fastml.UndefinedMetricWarning, match="no negatives"):
        fpr, tpr, _ = roc_curve([1, 1], [1, 2])
    assert_array_equal([fpr, tpr], [[np.nan] * 3, [0, 0.5, 1]])
    with pytest.warns(fastml.UndefinedMetricWarning, match="no positives"):
        precision, recall, _ = precision_recall_curve([0, 0], [1, 2])
    assert_array_equal([precision, recall], [[0, 0, 1], [1, 1, 0]])


@pytest.mark.parametrize("point_count", [2, 17, 2**19 + 1, 2**19 + 2])
def test_auc_matches_scikit_learn_in_both_directions(rng, point_count):
    x = np.sort(rng.random(point_count))
    y = rng.normal(size=point_count)
    assert auc(x, y) == approx(sk.auc(x, y), abs=1e-12)
    assert auc(x[::-1], y[::-1]) == approx(sk.auc(x, y), abs=1e-12)


def test_auc_does_not_overflow_or_round_integers():
    assert auc(np.uint8([200, 10]), np.uint8([200, 100])) == 190 * 150
    assert auc(np.int8([-100, 100]), [1, 1]) == 200
    assert auc(2**60 + np.arange(3), [1, 1, 1]) == 2


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0, 2, 1], [1, 1, 1], "turns back at row 2"),
        ([0], [1], "at least two"),
        ([0, np.nan], [1, 1], "x has a missing value .* row 1"),
        ([0, 0], [np.inf, 1], "y has an infinite value at row 0"),
    ],
)
def test_auc_rejects_invalid_points(x, y, message):
    with pytest.raises(ValueError, match=message):
        auc(x, y)
