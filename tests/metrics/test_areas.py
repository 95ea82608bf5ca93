"""ROC AUC, average precision and PR AUC, compared with their definitions and with scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from pytest import approx
from sklearn import metrics as sk

import fastml
from fastml.metrics import average_precision_score, pr_auc_score, roc_auc_score
from tests.reference import ranking as naive
from tests.samples import LARGE_LENGTHS, LENGTHS, SCORE_DISTRIBUTIONS, draw_weighted_rows, generate_labels

AREA_METRICS = [roc_auc_score, average_precision_score, pr_auc_score]


@pytest.mark.parametrize(
    ("y", "scores", "weights", "expected_auc", "expected_average_precision"),
    [
        ([1, 0, 1, 0, 0, 1], [0.7, 0.7, 0.2, 0.2, 0.7, 0.4], None, 7 / 18, 4 / 9),
        ([1, 0, 1, 0], [0.0, -0.0, 1, -1], None, 7 / 8, 5 / 6),
        ([1, 0, 1, 0, 0], [np.inf, np.inf, 1, -np.inf, 0], None, 3 / 4, 7 / 12),
        ([0, 1, 0, 1], 2**60 + np.array([0, 2, 1, 3]), None, 1, 1),
        ([0, 1, 0, 1], [0.9, 0.8, 0.6, 0.3], [0, 2, 1, 1], 2 / 3, 11 / 12),
        ([-1, 1, -1, 1], [0.1, 0.4, 0.5, 0.8], None, 3 / 4, 5 / 6),
    ],
)
def test_known_values(y, scores, weights, expected_auc, expected_average_precision):
    assert roc_auc_score(y, scores, sample_weight=weights) == expected_auc
    average_precision = average_precision_score(y, scores, sample_weight=weights)
    assert average_precision == approx(expected_average_precision, rel=1e-15)


@given(draw_weighted_rows())
def test_areas_match_their_definitions(rows):
    y, scores, weights = rows
    assert roc_auc_score(y, scores, sample_weight=weights) == approx(naive.compute_auc_by_pairs(*rows), abs=1e-14)
    expected = naive.compute_average_precision(*rows)
    assert average_precision_score(y, scores, sample_weight=weights) == approx(expected, abs=1e-14)
    assert pr_auc_score(y, scores, sample_weight=weights) == approx(naive.integrate_pr_auc(*rows), abs=1e-11)


@pytest.mark.parametrize("metric", AREA_METRICS)
@given(draw_weighted_rows())
def test_integer_weights_equal_repeated_rows(metric, rows):
    y, scores, weights = rows
    expected = metric(y.repeat(weights), scores.repeat(weights))
    assert metric(y, scores, sample_weight=weights) == approx(expected, abs=1e-14)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("distribution", SCORE_DISTRIBUTIONS)
def test_every_length_and_score_distribution(rng, distribution, dtype):
    for row_count in LENGTHS + LARGE_LENGTHS:
        y = generate_labels(rng, row_count, 0.1 if row_count % 2 else 0.5)
        scores = SCORE_DISTRIBUTIONS[distribution](rng, row_count).astype(dtype)
        for weights in None, rng.exponential(size=row_count):
            expected = naive.compute_auc(y, scores, weights)
            assert roc_auc_score(y, scores, sample_weight=weights) == approx(expected, abs=1e-12)
            expected = naive.compute_average_precision(y, scores, weights)
            assert average_precision_score(y, scores, sample_weight=weights) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_integer_scores_over_the_full_range_of_the_dtype(rng, dtype):
    limits = np.iinfo(dtype)
    for row_count in 100, 450_000:
        y = generate_labels(rng, row_count)
        scores = rng.integers(limits.min, limits.max, row_count, dtype, endpoint=True)
        scores[: row_count // 3] = limits.min
        scores[-row_count // 3 :] = limits.max
        assert roc_auc_score(y, scores) == approx(naive.compute_auc(y, scores), abs=1e-13)


def test_pr_auc_of_many_rows_matches_the_closed_form(rng):
    y = generate_labels(rng, 400_000)
    scores = rng.random(400_000).astype("f4")
    _, true_positives, false_positives = naive.count_at_thresholds(y, scores)
    true_positives = true_positives.astype(np.longdouble)
    predicted_positives = true_positives + false_positives
    added_positives = np.diff(true_positives)
    added_rows = np.diff(predicted_positives)
    tied_precision = added_positives / added_rows
    rows_above = predicted_positives[:-1]
    log_terms = (true_positives[:-1] - tied_precision * rows_above) * np.log1p(added_rows / rows_above)
    first_area = true_positives[0] ** 2 / predicted_positives[0]
    later_areas = tied_precision * (added_positives + log_terms)
    expected = (first_area + later_areas.sum()) / true_positives[-1]
    assert pr_auc_score(y, scores) == approx(expected, abs=1e-13)


def test_a_constant_score_gets_the_positive_rate():
    assert pr_auc_score(np.arange(100) < 7, np.zeros(100)) == approx(0.07)


@pytest.mark.parametrize("metric", AREA_METRICS)
@pytest.mark.parametrize("scale", [2.0**-1070, 1e-200, 2.0**40, 1e300])
def test_areas_are_invariant_to_the_scale_of_weights(rng, metric, scale):
    y = generate_labels(rng, 50)
    scores = rng.random(50)
    weights = rng.integers(1, 4, 50)
    expected = metric(y, scores, sample_weight=weights)
    assert metric(y, scores, sample_weight=weights * scale) == approx(expected, rel=1e-14)


@pytest.mark.parametrize("metric", AREA_METRICS)
@pytest.mark.parametrize("row_count", [100, 400_000])
def test_a_perfect_ranking_scores_one(rng, metric, row_count):
    scores = rng.random(row_count)
    assert metric(scores > 0.7, scores) == 1
    assert 1 - 1e-14 < metric(scores > 0.7, scores, sample_weight=rng.random(row_count)) <= 1


@pytest.mark.parametrize("max_fpr", [1e-3, 0.1, 0.5, 1])
@pytest.mark.parametrize("row_count", [20, 400_000])
def test_partial_auc_matches_scikit_learn(rng, max_fpr, row_count):
    y = generate_labels(rng, row_count)
    scores = rng.normal(size=row_count).round(1)
    for weights in None, rng.random(row_count):
        options = {"max_fpr": max_fpr, "sample_weight": weights}
        expected = sk.roc_auc_score(y, scores + y, **options)
        assert roc_auc_score(y, scores + y, **options) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("metric_name", ["roc_auc_score", "average_precision_score"])
@pytest.mark.parametrize("average", ["macro", "weighted", "micro", "samples", None])
@pytest.mark.parametrize("shape", [(40, 3), (30, 300), (9000, 3)])
def test_multilabel_matches_scikit_learn(rng, metric_name, average, shape):
    row_count, label_count = shape
    if average == "samples":
        row_count = min(row_count, 100)
    y = np.array([generate_labels(rng, label_count) for _ in range(row_count)])
    scores = rng.normal(size=(row_count, label_count)).round(1)
    for weights in None, rng.random(row_count):
        options = {"average": average, "sample_weight": weights}
        actual = getattr(fastml.metrics, metric_name)(y.astype(int), scores, **options)
        assert actual == approx(getattr(sk, metric_name)(y, scores, **options), abs=1e-12)


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
@pytest.mark.parametrize("row_count", [60, 20_000])
def test_multiclass_matches_scikit_learn(rng, average, row_count):
    y = rng.choice(list("dbca"), row_count, p=[0.1, 0.2, 0.3, 0.4])
    probabilities = rng.dirichlet([1] * 4, row_count)
    weights = rng.random(row_count)
    options = {"average": average, "sample_weight": weights}
    expected = sk.roc_auc_score(y, probabilities, multi_class="ovr", **options)
    assert roc_auc_score(y, probabilities, multi_class="ovr", **options) == approx(expected, abs=1e-12)
    expected = sk.average_precision_score(y, probabilities, **options)
    assert average_precision_score(y, probabilities, **options) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_one_vs_one_matches_scikit_learn_on_repeated_rows(rng, average):
    y = rng.choice(4, 200, p=[0.1, 0.2, 0.3, 0.4])
    weights = rng.integers(0, 4, 200)
    probabilities = rng.multinomial(10, [0.25] * 4, 200) / 10
    options = {"multi_class": "ovo", "average": average}
    expected = sk.roc_auc_score(y, probabilities, **options)
    assert roc_auc_score(y, probabilities, **options) == approx(expected, abs=1e-13)
    expected = sk.roc_auc_score(y.repeat(weights), probabilities.repeat(weights, axis=0), **options)
    assert roc_auc_score(y, probabilities, sample_weight=weights, **options) == approx(expected, abs=1e-13)


def test_a_class_without_rows(rng):
    y = rng.choice([0, 1, 3], 50)
    probabilities = rng.dirichlet([1] * 4, 50)
    with pytest.warns(fastml.UndefinedMetricWarning, match="1 of 4 classes .* index 2"):
        class_aucs = roc_auc_score(y, probabilities, multi_class="ovr", labels=range(4), average=None)
    assert np.isnan(class_aucs).tolist() == [False, False, True, False]
    weighted_auc = roc_auc_score(y, probabilities, multi_class="ovr", labels=range(4), average="weighted")
    assert weighted_auc == approx(np.nansum(class_aucs * np.bincount(y)) / 50)
    options = {"multi_class": "ovo", "labels": [0, 1, 2, 3]}
    assert roc_auc_score(y, probabilities, **options) == approx(sk.roc_auc_score(y, probabilities, **options))


@pytest.mark.parametrize(("y", "weights"), [([1, 1], None), ([0, 0], None), (["a", "a"], None), ([0, 1], [0, 1])])
def test_one_class_gives_nan_and_warns_at_the_caller(y, weights):
    with pytest.warns(fastml.UndefinedMetricWarning, match="only one class") as warning_records:
        assert np.isnan(roc_auc_score(y, [0.1, 0.2], sample_weight=weights))
    assert warning_records[0].filename == __file__


@pytest.mark.parametrize("metric", [average_precision_score, pr_auc_score])
def test_no_positives_gives_zero(metric):
    with pytest.warns(fastml.UndefinedMetricWarning, match="no positives"):
        assert metric([0, 0], [0.1, 0.2]) == 0


UNIFORM_PROBABILITIES = np.full((3, 3), 1 / 3)


@pytest.mark.parametrize(
    ("y", "scores", "options", "message"),
    [
        ([0, 1, 2], [1, 2, 3], {}, "needs a column for each"),
        ([0, 1, 2], UNIFORM_PROBABILITIES, {}, "pass multi_class"),
        ([0, 1, 2], UNIFORM_PROBABILITIES, {"multi_class": "ovr", "max_fpr": 0.5}, "max_fpr does not apply"),
        ([0, 1, 2], UNIFORM_PROBABILITIES, {"multi_class": "ovo", "average": None}, "average must be one of"),
        ([0, 1, 2], UNIFORM_PROBABILITIES * 2, {"multi_class": "ovr"}, "sum to 2.0, not 1, at row 0"),
        (
            [0, 1, 2],
            UNIFORM_PROBABILITIES + np.array([-1, 0, 1]),
            {"multi_class": "ovr"},
            r"outside \[0, 1\].* row 0, column 0",
        ),
        ([0, 1, 1], UNIFORM_PROBABILITIES, {"multi_class": "ovr"}, "2 classes but y_score has 3 columns"),
        ([0, 1, 1], UNIFORM_PROBABILITIES[:, :2], {}, r"y_score\[:, 1\]"),
        ([0, 1, 2], UNIFORM_PROBABILITIES, {"multi_class": "ovr", "labels": [2, 1, 0]}, "distinct and sorted"),
        ([0, 1, 5], UNIFORM_PROBABILITIES, {"multi_class": "ovr", "labels": [0, 1, 2]}, "not in labels, 5, at row 2"),
        ([[0, 1], [2, 0]], np.eye(2), {}, "other than 0 and 1, 2, at row 1, column 0"),
        ([[0, 1], [1, 0]], [1, 2], {}, "has shape"),
        ([0, 1], [1, 2], {"max_fpr": 0}, "max_fpr must be in"),
        ([0, 1], [1, 2], {"average": "mean"}, "average must be one of"),
    ],
)
def test_invalid_arguments_are_rejected(y, scores, options, message):
    with pytest.raises(ValueError, match=message):
        roc_auc_score(y, scores, **options)
