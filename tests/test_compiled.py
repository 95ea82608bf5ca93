"""`fastml.compiled`, called from a user's Numba code."""

import numba
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal
from pytest import approx

from fastml import cluster, compiled, information, metrics
from tests.samples import (
    FEATURE_DISTRIBUTIONS,
    LENGTHS,
    SCORE_DISTRIBUTIONS,
    draw_weighted_rows,
    generate_labels,
    run_python,
)

# Numba compiles each caller again in every run, with all the kernels that it links.
pytestmark = pytest.mark.slow


def create_numba_caller(name):
    """Wrap a function of `compiled` in an `njit` caller for each argument count."""
    function = getattr(compiled, name)
    callers = {
        1: numba.njit(lambda first: function(first)),
        2: numba.njit(lambda first, second: function(first, second)),
        3: numba.njit(lambda first, second, third: function(first, second, third)),
    }
    return lambda *arguments: callers[len(arguments)](*arguments)


CALLERS = {name: create_numba_caller(name) for name in compiled.__all__}
AREA_METRICS = "roc_auc_score", "average_precision_score"


@pytest.mark.parametrize("name", AREA_METRICS)
@given(draw_weighted_rows())
def test_areas_on_ties_and_extremes(name, rows):
    y, scores, weights = rows
    assert CALLERS[name](y, scores, weights) == approx(getattr(metrics, name)(y, scores, sample_weight=weights))


@pytest.mark.parametrize("shape", SCORE_DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_areas_at_every_length(rng, shape, dtype):
    for row_count in LENGTHS:
        y = generate_labels(rng, row_count)
        scores = SCORE_DISTRIBUTIONS[shape](rng, row_count).astype(dtype)
        for name in AREA_METRICS:
            assert CALLERS[name](y, scores) == approx(getattr(metrics, name)(y, scores), rel=1e-14)


def test_large_integer_scores_and_one_class():
    y = np.array([-1, 1, -1, 1])
    scores = 2**60 + np.array([0, 2, 1, 3])
    assert compiled.roc_auc_score(y, scores) == 1
    assert np.isnan(compiled.roc_auc_score(y**2, scores))
    assert compiled.average_precision_score(0 * y, scores) == 0


@pytest.mark.parametrize("name", [name for name in compiled.__all__ if name.endswith(("loss", "error"))])
def test_losses(rng, name):
    for row_count in 2, 9, 2049:
        y = generate_labels(rng, row_count)
        predictions = rng.random(2 * row_count, "f4")[::2]
        tiny_weights = rng.random(row_count) * 1e-300
        for weights in None, tiny_weights:
            expected = getattr(metrics, name)(y, predictions, sample_weight=weights)
            assert CALLERS[name](y, predictions, weights) == approx(expected, rel=1e-13)


def test_keyword_arguments(rng):
    @numba.njit
    def compute_losses(y, scores):
        return compiled.log_loss(y, scores, from_logits=True), compiled.huber_loss(y, scores, delta=0.3)

    y = generate_labels(rng, 50)
    scores = rng.normal(size=50)
    expected = metrics.log_loss(y, scores, from_logits=True), metrics.huber_loss(y, scores, delta=0.3)
    assert compute_losses(y, scores) == expected


def test_information(rng):
    p = rng.integers(0, 9, 70)
    q = rng.random(70)
    assert CALLERS["entropy"](p) == information.entropy(p)
    for name in "cross_entropy", "kl_divergence", "js_divergence":
        assert CALLERS[name](p, q) == getattr(information, name)(p, q)
    y = p[::-1] % 3
    for x in p - 4, p * 2**59, p + 2**60, p * 1.0, p > 3:
        for weights in None, q:
            expected = information.mutual_information(x, y, sample_weight=weights)
            assert CALLERS["mutual_information"](x, y, weights) == approx(expected, abs=1e-14)


@pytest.mark.parametrize("shape", FEATURE_DISTRIBUTIONS)
def test_nearest_center_is_bitwise_identical(rng, shape):
    for width in 1, 8, 19:
        X = FEATURE_DISTRIBUTIONS[shape](rng, 300, width)
        assert_array_equal(CALLERS["nearest_center"](X, X[:12]), cluster.nearest_center(X, X[:12]))


LABELS = np.array([0.0, 1, 1])
SCORES = np.array([0.2, 0.4, 0.9])
SCORES_WITH_NAN = np.array([0.2, np.nan, 0.9])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("roc_auc_score", (LABELS, SCORES_WITH_NAN), "missing value"),
        ("roc_auc_score", (LABELS + 1, SCORES), "0 and 1"),
        ("roc_auc_score", (LABELS, SCORES[:2]), "different numbers of rows"),
        ("roc_auc_score", (LABELS[:0], SCORES[:0]), "no rows"),
        ("roc_auc_score", (LABELS, SCORES, -SCORES), "negative"),
        ("roc_auc_score", (LABELS, SCORES, 0 * SCORES), "zero in every row"),
        ("roc_auc_score", (LABELS, SCORES, SCORES[:2]), "different numbers of rows"),
        ("roc_auc_score", (LABELS, np.ones((3, 2))), "one column"),
        ("nearest_center", (np.ones((2, 2, 3)), np.eye(2)), "must be matrices"),
        ("nearest_center", (SCORES, np.eye(3)), "must be matrices"),
        ("log_loss", (LABELS, 2 * SCORES), "outside"),
        ("mean_squared_error", (LABELS, SCORES_WITH_NAN), "NaN"),
        ("mean_squared_error", (LABELS, np.full(3, 2**60)), "past 2"),
        ("kl_divergence", (SCORES, -SCORES), "negative"),
        ("kl_divergence", (SCORES, SCORES[:2]), "different numbers of rows"),
        ("mutual_information", (LABELS, SCORES), "fraction"),
        ("mutual_information", (np.arange(1e5), np.arange(1e5)), "over the limit"),
        ("nearest_center", (np.eye(2), np.eye(3)), "different numbers of features"),
        ("nearest_center", (np.eye(2), np.empty((0, 2))), "empty"),
        ("nearest_center", (np.eye(3), SCORES_WITH_NAN.reshape(1, 3)), "missing"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        CALLERS[name](*arguments)


def test_in_a_parallel_loop_bad_input_gives_nan_and_skips_no_other_iteration():
    code = """
import numba, numpy as np
from fastml import compiled
@numba.njit
def compute_log_loss(y, logits):
    return compiled.log_loss(y, logits, from_logits=True)
@numba.njit(parallel=True)
def score_rows(y, rows):
    out = np.zeros((len(rows), 3))
    for row in numba.prange(len(rows)):
        out[row, 0] = compiled.roc_auc_score(y, rows[row])
        out[row, 1] = compute_log_loss(y, rows[row])
        _, distances = compiled.nearest_center(rows[row : row + 1], rows[-1:])
        out[row, 2] = distances[0] + 1
    return out
y = np.array([0, 1])
rows = np.array([[0, np.nan], *[[0, 1]] * 5])
out = score_rows(y, rows)
print(np.isnan(out[0]).all(), (out[1:] > 0).all())
try:
    numba.njit(lambda y, scores: compiled.roc_auc_score(y, scores))(y, rows[0])
except ValueError:
    print("raised")
"""
    assert run_python(code).split() == ["True", "True", "raised"]


def test_optional_and_extreme_weights():
    @numba.njit
    def compute_auc(weights, is_weighted):
        return compiled.roc_auc_score(np.array([0, 1, 0]), SCORES, weights if is_weighted else None)

    weights = np.array([3e140, 1e-200, 1e140])
    assert compute_auc(weights, False) == approx(0.5)
    assert compute_auc(weights, True) == approx(0.75)


def test_a_caller_with_fastmath_keeps_the_checks_with_a_cold_and_a_warm_cache(tmp_path):
    code = """
import numba, numpy as np
from fastml.compiled import roc_auc_score
compute_auc = numba.njit(fastmath=True)(lambda y, scores: roc_auc_score(y, scores))
print(compute_auc(np.array([0, 1]), np.array([0.1, 0.2])))
try:
    compute_auc(np.array([0, 1]), np.array([0.1, np.nan]))
except ValueError as error:
    print(error)
"""
    for _ in range(2):
        assert run_python(code, FASTML_CACHE_DIR=tmp_path) == "1.0\nthe scores or labels have a missing value (NaN)"
