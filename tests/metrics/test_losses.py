import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from sklearn import calibration
from sklearn import metrics as sklearn_metrics

import fastml
from fastml import metrics
from tests.samples import LENGTHS, generate_labels

ROW_COUNTS = [*LENGTHS, 1023, 1025, 2**17 + 1]


def call_both_libraries(name, *arguments, **options):
    """Return the results of fastml and of scikit-learn, which gets float64 instead of float32."""
    float64_arguments = [array.astype(float) if array.dtype == np.float32 else array for array in arguments]
    return getattr(metrics, name)(*arguments, **options), getattr(sklearn_metrics, name)(*float64_arguments, **options)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("output_shape", [(), (3,)])
def test_regression(rng, output_shape, dtype, is_weighted):
    multioutput_values = ["uniform_average", "raw_values"]
    if output_shape:
        multioutput_values.append([1, 0, 3])
    for row_count in ROW_COUNTS:
        y_true, y_pred = rng.normal(size=(2, row_count, *output_shape)).astype(dtype)
        for multioutput in multioutput_values:
            options = {"sample_weight": rng.random(row_count) if is_weighted else None, "multioutput": multioutput}
            for name in "mean_squared_error", "root_mean_squared_error", "mean_absolute_error":
                assert_allclose(*call_both_libraries(name, y_true, y_pred, **options), rtol=1e-12, strict=True)
            huber_losses = special.huber(0.7, y_true.astype(float) - y_pred)
            expected = sklearn_metrics.mean_absolute_error(huber_losses, np.zeros_like(huber_losses), **options)
            assert_allclose(metrics.huber_loss(y_true, y_pred, delta=0.7, **options), expected, rtol=1e-12)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("classes", [(False, True), (0, 1), (-1.0, 1.0), (7, 2**60), ("no", "yes")])
def test_two_classes(rng, classes, is_weighted):
    for row_count in ROW_COUNTS:
        y = np.take(classes, generate_labels(rng, row_count))
        logits = rng.normal(0, 3, row_count).astype("f4")
        y_proba = special.expit(logits.astype(float))
        options = {"sample_weight": rng.random(row_count) if is_weighted else None}
        actual, expected = call_both_libraries("log_loss", y, y_proba, **options)
        assert actual == approx(expected, rel=1e-12)
        assert metrics.log_loss(y, logits, from_logits=True, **options) == approx(expected, rel=1e-9)
        positive_rate = np.average(y == classes[1], weights=options["sample_weight"])
        entropy = stats.entropy([positive_rate, 1 - positive_rate])
        assert metrics.normalized_entropy(y, y_proba, **options) == approx(expected / entropy)
        assert_allclose(*call_both_libraries("log_loss", y, y_proba, normalize=False, **options), rtol=1e-12)
        assert_allclose(*call_both_libraries("hinge_loss", y, logits, **options), rtol=1e-12)
        for pos_label in classes:
            actual, expected = call_both_libraries("brier_score_loss", y, y_proba, pos_label=pos_label, **options)
            assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("class_count", [2, 3, 4, 5, 8, 9, 33])
def test_several_classes(rng, class_count, is_weighted):
    indices = np.arange(class_count)
    for row_count, classes in (1, indices), (37, np.sort(indices.astype(str))), (9000, indices**5):
        y = rng.choice(classes, row_count)
        logits = rng.normal(0, 3, (row_count, class_count))
        y_proba = special.softmax(logits, 1)
        options = {"sample_weight": rng.random(row_count) if is_weighted else None, "labels": classes}
        actual, expected = call_both_libraries("log_loss", y, y_proba, **options)
        assert actual == approx(expected, rel=1e-12)
        assert metrics.log_loss(y, logits + 1e3, from_logits=True, **options) == approx(expected, rel=1e-9)
        one_hot = y[:, np.newaxis] == classes
        assert metrics.log_loss(one_hot, y_proba.astype("f4"), **options) == approx(expected, rel=1e-5)
        for scale_by_half in "auto", True, False:
            actual, expected = call_both_libraries(
                "brier_score_loss", y, y_proba, scale_by_half=scale_by_half, **options
            )
            assert_allclose(actual, expected, rtol=1e-12)
        if class_count > 2 or row_count > 1:
            decisions = logits if class_count > 2 else np.diff(logits)[:, 0]
            expected = sklearn_metrics.hinge_loss(y, decisions, **options)
            assert metrics.hinge_loss(y, logits, **options) == approx(expected, rel=1e-12)


def as_two_columns(probabilities):
    return np.c_[1 - probabilities, probabilities]


def test_soft_targets(rng):
    targets = rng.dirichlet([1, 1, 1], 3000)
    logits = rng.normal(size=(3000, 3))
    weights = rng.random(3000)
    targets[:2000] = np.eye(3)[rng.integers(0, 3, 2000)]
    probabilities = special.softmax(logits, 1)
    multiclass_case = (targets, probabilities, logits)
    binary_case = (targets[:, 0], probabilities[:, 0], special.logit(probabilities[:, 0]))
    for y_true, y_proba, y_logits in multiclass_case, binary_case:
        true_matrix = y_true if y_true.ndim == 2 else as_two_columns(y_true)
        predicted_matrix = y_proba if y_proba.ndim == 2 else as_two_columns(y_proba)
        expected = np.average(-special.xlogy(true_matrix, predicted_matrix).sum(1), weights=weights)
        assert metrics.log_loss(y_true, y_proba, sample_weight=weights) == approx(expected, rel=1e-12)
        from_logits = metrics.log_loss(y_true, y_logits, sample_weight=weights, from_logits=True)
        assert from_logits == approx(expected, rel=1e-12)
        entropy = stats.entropy(np.average(true_matrix, 0, weights))
        assert metrics.normalized_entropy(y_true, y_proba, sample_weight=weights) == approx(expected / entropy)


def test_arithmetic_never_overflows_or_rounds():
    y_true = np.uint8([10, 200])
    y_pred = np.uint8([30, 0])
    assert metrics.mean_squared_error(y_true, y_pred) == 20200
    assert metrics.mean_absolute_error(y_true, y_pred) == 110
    assert metrics.huber_loss(y_true, y_pred) == 109.5
    zeros = np.zeros((2_000_000, 2), "f4")
    for multioutput in "uniform_average", "raw_values":
        assert metrics.mean_squared_error(zeros, zeros + 0.1, multioutput=multioutput) == approx(0.0100000003, rel=1e-9)
    assert metrics.mean_absolute_error(np.int64([2**60 + 1, -(2**62)]), np.int64([2**60, 3 - 2**62])) == 2
    assert metrics.mean_absolute_error(np.uint64([2**63 + 1]), np.int64([2**63 - 1])) == 2
    assert metrics.mean_absolute_error([2**60 + 1], [2.0**60]) == 1
    for weight in 1e-320, 1e300:
        assert metrics.mean_squared_error([0, 0], [1e-9, 1e9], sample_weight=[weight] * 2) == approx(5e17, rel=1e-15)


def test_log_loss_at_extreme_probabilities():
    assert metrics.log_loss([0, 1], np.float32([1, 0])) == approx(52 * math.log(2))
    assert metrics.log_loss([0, 1], [1, 0], eps=0.01) == approx(math.log(100))
    assert metrics.log_loss([0, 1], [1, 1], eps=0) == math.inf
    assert metrics.log_loss([0, 1], [1, 1], eps=0, sample_weight=[0, 1]) == 0
    assert metrics.log_loss([0], [1e-30], labels=[0, 1], eps=0) == approx(1e-30, rel=1e-15, abs=0)
    assert metrics.log_loss([0, 1], [-np.inf, 100], from_logits=True) == approx(math.exp(-100) / 2, rel=1e-15, abs=0)
    assert metrics.log_loss([0, 1], [[0, -np.inf], [1000, 0]], from_logits=True) == 500
    with pytest.warns(UserWarning, match="do not sum to 1"):
        assert metrics.log_loss([0, 1], [[0.5, 0.4], [0.5, 0.5]]) == approx(math.log(2))
    with pytest.warns(fastml.UndefinedMetricWarning):
        assert math.isnan(metrics.normalized_entropy([1, 1], [0.5, 0.5], labels=[0, 1]))


def test_log_loss_at_extreme_probabilities_in_long_columns():
    y = np.arange(2**18) % 2
    assert metrics.log_loss(y, 1.0 - y) == approx(52 * math.log(2), rel=1e-14)
    assert metrics.log_loss(y, np.where(y, 1, 1e-13), eps=1e-17) == approx((1e-13 + 1e-17) / 2, rel=1e-12, abs=0)
    with pytest.raises(ValueError, match="at row 70000"):
        metrics.log_loss(y, np.where(np.arange(y.size) == 70_000, 1.5, 0.5))


def test_labels_that_are_absent_or_have_zero_weight():
    assert metrics.hinge_loss([1, 1], [2.0, 3.0], labels=[-1, 1]) == 0
    assert metrics.hinge_loss([-1, -1], [2.0, 3.0], labels=[-1, 1]) == 3.5
    assert metrics.hinge_loss([5, 0, 1], [9, -1, 1], sample_weight=[0, 1, 1]) == 0
    assert metrics.hinge_loss([5, 0, 1], [[0, 0], [1, 0], [0, 1]], sample_weight=[0, 1, 1]) == 0
    assert metrics.brier_score_loss([0, 0], [0.5, 0.5]) == metrics.brier_score_loss([1, 1], [0.5, 0.5]) == 0.25


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
@pytest.mark.parametrize("n_bins", [1, 3, 10, 200])
@pytest.mark.parametrize("row_count", [5, 1001, 150_001])
def test_calibration(rng, row_count, n_bins, strategy):
    options = {"n_bins": n_bins, "strategy": strategy}
    for y_prob in rng.beta(1, 5, row_count), rng.integers(0, 11, row_count) / 10:
        y = rng.random(row_count) < y_prob
        weights = rng.integers(1, 4, row_count)
        expected = calibration.calibration_curve(y, y_prob, **options)
        assert_allclose(metrics.calibration_curve(y.astype(int), y_prob, **options), expected, rtol=1e-11)
        expected = calibration.calibration_curve(y.repeat(weights), y_prob.repeat(weights), **options)
        assert_allclose(metrics.calibration_curve(y, y_prob, sample_weight=weights, **options), expected, rtol=1e-11)
        edges = np.linspace(0, 1, n_bins + 1)
        if strategy == "quantile":
            edges = np.percentile(y_prob, edges * 100)
        bin_indices = edges[1:-1].searchsorted(y_prob)
        expected = np.abs(np.bincount(bin_indices, y - y_prob)).sum() / row_count
        assert metrics.expected_calibration_error(y, y_prob, **options) == approx(expected)


@pytest.mark.parametrize(
    "name", ["log_loss", "hinge_loss", "mean_squared_error", "expected_calibration_error", "f1_score"]
)
def test_no_temporary_of_the_inputs_size(rng, name):
    fastml.set_num_threads(2)
    y_true = rng.integers(0, 2, 6_000_000)
    y_pred = rng.random(6_000_000)
    if name == "f1_score":
        y_pred = y_pred.round()
    function = getattr(metrics, name)
    function(y_true, y_pred)  # Compiles the kernels and allocates the scratch buffers.
    tracemalloc.start()
    try:
        function(y_true, y_pred)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < y_true.size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.log_loss(["z", "a"], [[0.9, 0.1], [0.2, 0.8]], labels=["z", "a"]), "sorted"),
        (lambda: metrics.log_loss([1, 1], [0.5, 0.5]), "only the label 1"),
        (lambda: metrics.log_loss([0, 1, 2], [0.5] * 3), "more than two classes"),
        (lambda: metrics.log_loss([0, 2], [0.5] * 2, labels=[0, 1]), "not in labels, 2"),
        (lambda: metrics.log_loss([0, 1], np.eye(3)[:2]), "2 classes, but y_proba has 3 columns; pass all"),
        (lambda: metrics.log_loss([0, 1], [0.5, 1.5]), r"y_proba has a probability outside \[0, 1\], 1.5, at row 1"),
        (lambda: metrics.log_loss([0, 1], [[1, 0], [2, -1]]), "2, at row 1, column 0"),
        (lambda: metrics.log_loss([0.5, 1.5], [0.5, 0.5]), "y_true has a probability outside"),
        (lambda: metrics.log_loss([[1, 1], [0, 1]], np.eye(2)), "y_true has class probabilities that sum to 2"),
        (lambda: metrics.log_loss([0, 1], [[0, 1], [np.inf, 0]], from_logits=True), "infinite at row 1"),
        (lambda: metrics.log_loss([0, 1], [0, 1], eps=0.5), "eps must be"),
        (lambda: metrics.brier_score_loss(["a", "b"], [0, 1]), "pass pos_label"),
        (lambda: metrics.brier_score_loss([0, 1], [0, 1], pos_label=2), "not one of"),
        (lambda: metrics.hinge_loss([0, 1], [0, np.inf]), "pred_decision has an infinite value at row 1"),
        (lambda: metrics.mean_squared_error([0, np.inf], [0, np.inf]), "y_true has an infinite value at row 1"),
        (lambda: metrics.mean_squared_error([[0, 1]], [[0, 1, 2]]), "shape"),
        (lambda: metrics.mean_squared_error([[0, 1]], [[0, 1]], multioutput=[1]), "multioutput has 1"),
        (lambda: metrics.mean_squared_error([0], [0], multioutput="mean"), "multioutput must be"),
        (lambda: metrics.huber_loss([0], [0], delta=0), "delta must be"),
        (lambda: metrics.calibration_curve([0, 1], [0, 1], n_bins=10**10), "n_bins must be"),
        (lambda: metrics.calibration_curve([0, 1, 2], [0, 1, 1]), "more than two classes"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("row_count", [2047, 2048, 2049, 140_001])
@pytest.mark.parametrize("logit_scale", [1, 30])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_log_loss_is_accurate_in_long_columns(rng, row_count, logit_scale, is_weighted):
    y_proba = 1 / (1 + np.exp(-logit_scale * rng.normal(size=row_count)))
    y = rng.random(row_count) < y_proba
    weights = None
    if is_weighted:
        weights = rng.gamma(1, size=row_count)
        weights[rng.random(row_count) >= 0.9] = 0
    clipped = y_proba.clip(2.0**-52, 1 - 2.0**-52)
    row_losses = -np.where(y, np.log(clipped), np.log1p(-clipped))
    expected = np.average(row_losses, weights=weights)
    assert metrics.log_loss(y, y_proba, sample_weight=weights) == approx(expected, rel=1e-13)
    for invalid_probability in -1e-300, 1 + 2.0**-52, np.inf:
        y_proba[1000] = invalid_probability
        with pytest.raises(ValueError, match="at row 1000"):
            metrics.log_loss(y, y_proba, sample_weight=weights)


@pytest.mark.parametrize("name", ["mean_squared_error", "mean_absolute_error", "huber_loss"])
def test_only_a_row_with_weight_can_overflow_a_loss(name):
    function = getattr(metrics, name)
    y_true = [1e308, 0]
    y_pred = [-1e308, 1]
    assert function(y_true, y_pred) == np.inf
    assert function(y_true, y_pred, sample_weight=[0, 1]) == function([0], [1])
    with pytest.raises(ValueError, match="y_true has an infinite value at row 0"):
        function([np.inf, 0], y_pred, sample_weight=[0, 1])


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 0.7])
def test_equal_weights_do_not_accumulate_rounding_error(rng, weight):
    y_proba = rng.random(1 << 17)
    y = rng.random(y_proba.size) < y_proba
    expected = math.fsum(-np.where(y, np.log(y_proba), np.log1p(-y_proba))) / y_proba.size
    assert metrics.log_loss(y, y_proba, sample_weight=np.full(y_proba.size, weight)) == approx(
        expected, rel=3e-14, abs=0
    )


@pytest.mark.parametrize("row_count", [9, 1025, 2**17 + 1])
@pytest.mark.parametrize("dominant_class", [0, 1])
def test_normalized_entropy_counts_a_class_of_tiny_relative_weight(rng, row_count, dominant_class):
    y = np.arange(row_count) % 2
    y_proba = rng.uniform(0.1, 0.9, row_count)
    weights = rng.uniform(1, 2, row_count) * np.where(y == dominant_class, 1e18, 1)
    class_weights = [math.fsum(weights[y == label]) for label in (0, 1)]
    expected = sklearn_metrics.log_loss(y, y_proba, sample_weight=weights) / stats.entropy(class_weights)
    matrix = as_two_columns(y_proba)
    for y_true, y_pred in (y, y_proba), (2 * y - 1, y_proba), (y, matrix), (np.eye(2)[y], matrix):
        assert metrics.normalized_entropy(y_true, y_pred, sample_weight=weights) == approx(expected, rel=1e-9)


def test_cube_root_bins_count_a_weight_as_copies(rng):
    y = generate_labels(rng, 100)
    y_proba = rng.random(100)
    weights = rng.integers(1, 9, 100)
    actual = metrics.calibration_curve(y, y_proba, n_bins="cube_root", sample_weight=weights)
    expected = calibration.calibration_curve(
        y.repeat(weights), y_proba.repeat(weights), n_bins="cube_root", strategy="uniform"
    )
    assert_allclose(actual, expected, rtol=1e-12)
    with pytest.raises(ValueError, match="n_bins must be a whole number or 'cube_root', not 'sqrt'"):
        metrics.calibration_curve(y, y_proba, n_bins="sqrt")
