"""Entropy, divergences and mutual information, against identities, SciPy and scikit-learn."""

import math
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy import sparse, stats
from scipy.spatial.distance import jensenshannon
from sklearn import metrics as sk
from sklearn.feature_selection import SelectKBest

from fastml import information as info
from fastml import metrics
from tests.reference import information as naive
from tests.samples import LENGTHS

WEIGHTED_ROWS = st.lists(
    st.tuples(st.integers(0, 3), st.sampled_from("abc"), st.floats(1e-3, 1e3)), min_size=1, max_size=40
)
COUNTS = st.sampled_from([0, 5e-324, 1e-300, 1e300]) | st.floats(0, 10)


@given(WEIGHTED_ROWS)
def test_entropy_identities(rows):
    x, y, weights = map(np.array, zip(*rows, strict=True))
    approx_nats = partial(approx, abs=1e-14)
    table = info.histogram(x, y, sample_weight=weights)
    x_entropy = info.entropy(table.margin(0))
    y_entropy = info.entropy(table.margin(1))
    joint_entropy = info.joint_entropy(table)
    information = info.mutual_information(x, y, sample_weight=weights)
    assert joint_entropy == approx_nats(naive.compute_entropy(x, y, weights=weights)) == info.entropy(table)
    assert joint_entropy == approx_nats(x_entropy + info.conditional_entropy(table))
    assert max(x_entropy, y_entropy) - 1e-14 <= joint_entropy <= x_entropy + y_entropy + 1e-14
    assert 0 <= information == approx_nats(y_entropy - info.conditional_entropy(y, given=x, sample_weight=weights))
    assert information == approx_nats(info.mutual_information(y, x, sample_weight=weights))
    assert information == approx_nats(info.kl_divergence(table.counts, np.outer(table.margin(0), table.margin(1))))


@given(st.lists(st.tuples(COUNTS, COUNTS), max_size=20))
def test_divergence_bounds(pairs):
    p, q = np.array([(1, 1), *pairs]).T
    divergence = info.kl_divergence(p, q)
    assert divergence >= 0
    assert info.cross_entropy(p, q) == approx(info.entropy(p) + divergence, abs=1e-12)
    assert 0 <= info.js_divergence(p, q) == approx(info.js_divergence(q, p), abs=1e-15)
    assert info.js_divergence(p, q, base=2) <= 1 + 1e-15


@pytest.mark.parametrize(
    "shape", [*((size,) for size in [*LENGTHS, 300_001]), (7, 9), (3000, 33), (2, 270_000), (3, 4, 5)]
)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u1"])
def test_distributions_agree_with_scipy(rng, shape, dtype):
    p = rng.integers(1, 200, shape).astype(dtype)
    q = rng.integers(1, 200, shape).astype(dtype)
    p.flat[0] = 0
    for axis in None, *range(-1, len(shape)):
        scipy_p = (p.ravel() if axis is None else p).astype(np.float64)
        scipy_q = (q.ravel() if axis is None else q).astype(np.float64)
        scipy_axis = 0 if axis is None else axis
        expected_bits = stats.entropy(scipy_p, base=2, axis=scipy_axis)
        expected_kl = stats.entropy(scipy_p, scipy_q, axis=scipy_axis)
        expected_js = jensenshannon(scipy_p, scipy_q, axis=scipy_axis) ** 2
        assert_allclose(info.entropy(p, axis=axis, base=2), expected_bits, rtol=1e-13, strict=True)
        assert_allclose(info.kl_divergence(p, q, axis=axis), expected_kl, rtol=1e-12, atol=1e-15, strict=True)
        assert_allclose(info.cross_entropy(p, q, axis=axis), expected_bits * math.log(2) + expected_kl, rtol=1e-13)
        assert_allclose(info.js_divergence(p, q, axis=axis), expected_js, atol=1e-14)


def test_known_values():
    for scale in 10**9, 0.6:
        table = np.array([[4, 1], [1, 4]]) * scale
        assert info.mutual_information(table) == approx(0.1927447570)
        assert metrics.mutual_info_score(None, None, contingency=sparse.csr_array(table)) == approx(0.1927447570)
    assert info.kl_divergence([0.3, 0.7], [0.3 + 1e-9, 0.7 - 1e-9]) >= 0
    assert info.mutual_information([0.0, 1, 0, 1], [0.0, 1, 0, 1], bins=2) == approx(math.log(2))
    assert info.kl_divergence([1, 1], [1, 0]) == info.cross_entropy([1, 1], [1, -0.0]) == math.inf
    assert info.kl_divergence([1, 0], [1e-320, 1]) == approx(-math.log(1e-320))
    assert info.kl_divergence([[1, 0], [1, 1]], [1, 1], axis=1, base=2).tolist() == [1, 0]
    assert info.conditional_entropy([[1, 1], [0, 0]], base=2) == 1
    assert str(info.entropy([0, 5])) == "0.0"


def test_histograms_are_matched_by_label():
    assert info.kl_divergence(info.histogram(["b"]), info.histogram(["b", "a", "c", "c"]), base=2) == 2


def test_miller_madow_removes_90_percent_of_the_bias(rng):
    samples = rng.multinomial(60, [0.1] * 10, 2000)
    uncorrected = info.entropy(samples, axis=1).mean()
    corrected = info.entropy(samples, axis=1, correction="miller-madow").mean()
    assert abs(corrected - math.log(10)) < 0.1 * abs(uncorrected - math.log(10))
    table = [[40, 10], [10, 40]]
    assert info.mutual_information(table, correction="miller-madow") == approx(0.1927447570 - 1 / 200)


@pytest.mark.parametrize("level_count", [1, 2, 30, 3000])
def test_mutual_info_scores_agree_with_scikit_learn(rng, level_count):
    x = rng.integers(0, level_count, 3000)
    y = np.where(rng.random(3000) < 0.5, x, rng.integers(0, level_count, 3000)).astype(str)
    assert metrics.mutual_info_score(x, y) == approx(sk.mutual_info_score(x, y), rel=1e-12)
    for method in "min", "geometric", "arithmetic", "max":
        actual = metrics.normalized_mutual_info_score(x, y, average_method=method)
        assert actual == approx(sk.normalized_mutual_info_score(x, y, average_method=method), rel=1e-12)
    assert metrics.normalized_mutual_info_score(x, np.zeros(3000)) == (level_count == 1)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("row_count", [5, 255, 256, 513, 33_000])
@pytest.mark.parametrize("level_counts", [[1, 1], [2, 1, 4, 3, 2], [4] * 19, [40, 2, 256, 9, 33, 7], [3, 300, 5]])
def test_every_pair_of_columns(rng, level_counts, row_count, is_weighted):
    X = (rng.integers(0, 300, (row_count, 1)) * (rng.random((row_count, len(level_counts))) < 0.5)) % level_counts
    X[-1, 0] -= 1  # The minimum is in the last row, so a prefix does not contain it.
    weights = rng.random(row_count) if is_weighted else None
    for correction in (None,) if is_weighted else (None, "miller-madow"):
        options = {"sample_weight": weights, "base": 2, "correction": correction}
        expected = [[info.mutual_information(x, y, **options) for y in X.T] for x in X.T]
        for container in X, X.astype("f4"), pd.DataFrame(X):
            assert_allclose(info.mutual_information_matrix(container, **options), expected, atol=1e-12)
            assert_allclose(
                info.information_gain(container, X[:, -1], max_bias=None, **options), expected[-1], atol=1e-12
            )
    assert info.mutual_information(X[:, 0], X[:, -1], sample_weight=weights) == approx(
        naive.compute_mutual_information(X[:, 0], X[:, -1], weights), abs=1e-13
    )


@pytest.mark.parametrize(
    "options", [{"bins": 4}, {"bins": 256}, {"bins": 5, "strategy": "quantile"}, {"bins": [-1.0, 0, 1, 2]}]
)
@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_with_numeric_and_string_columns(rng, create_frame, options):
    x = rng.normal(size=900)
    columns = {"x": x, "side": np.where(x > 0, "up", "down"), "noisy": x + rng.normal(size=900)}
    expected = [
        [info.mutual_information(first, second, **options) for second in columns.values()] for first in columns.values()
    ]
    assert_allclose(info.mutual_information_matrix(create_frame(columns), **options), expected, atol=1e-13)
    assert_allclose(info.information_gain(create_frame(columns), columns["side"], **options), expected[1], atol=1e-13)


def test_select_k_best(rng):
    X = rng.normal(size=(2000, 20))
    y = X[:, 3] + X[:, 17] ** 2 > 1
    for score_function, features in (partial(info.information_gain, bins=8), X), (info.information_gain, X.round()):
        assert SelectKBest(score_function, k=2).fit(features, y).get_support(indices=True).tolist() == [3, 17]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: info.entropy([1, -1]), "p has a negative .* at row 1"),
        (lambda: info.entropy(np.r_[np.ones(300_000), np.nan]), "p has a missing value .* at row 300000"),
        (lambda: info.entropy([0, 0]), "p has only zeros"),
        (lambda: info.entropy([1e308, 1e308]), "too large a sum"),
        (lambda: info.entropy([]), "p has no rows"),
        (lambda: info.entropy([1], axis=1), "axis 1 is out of bounds"),
        (lambda: info.entropy([1], base=1), "base must be"),
        (lambda: info.entropy([0.5, 0.5], correction="miller-madow"), "needs counts"),
        (lambda: info.kl_divergence(np.ones((2, 2)), [[1, 1], [0, 0]], axis=1), "q has .* only zeros at row 1"),
        (lambda: info.kl_divergence([1, 1], [1, np.inf]), "q has .* infinite"),
        (lambda: info.kl_divergence([1, 1], [1], axis=0), "shape"),
        (lambda: info.kl_divergence(info.histogram([1]), [1]), "another Histogram"),
        (lambda: info.mutual_information([1, 2]), "joint table with two axes"),
        (lambda: info.mutual_information([[1, -2]]), "negative"),
        (lambda: info.mutual_information([[1, 2]], bins=2), "not to a joint table"),
        (lambda: info.mutual_information([1, 2], [1]), "y has 1"),
        (lambda: info.mutual_information([1], [1], bins=2, range=(5, 6)), "outside the bins"),
        (lambda: info.information_gain([[1, 0.5]], [1]), "column 1 of X .* pass bins"),
        (lambda: info.mutual_information_matrix(np.zeros((1, 20_000))), "limit is 16,384"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
