"""Defaults on columns with a dominant value, ids, indicators and mixed units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pytest import approx
from scipy import stats
from sklearn import datasets

import fastml
from fastml import estimators, information, metrics, mixture, streaming, validation


@pytest.mark.parametrize("counts", [(970, 30), (30, 970), (10, 970, 20), (980, 5, 5, 10)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_quantile_bins_keep_each_of_a_few_values(counts, dtype):
    codes = np.repeat(np.arange(len(counts)), counts)
    actual = information.mutual_information(codes.astype(dtype), codes, bins=10, strategy="quantile")
    assert actual == approx(stats.entropy(counts))


def test_a_dominant_zero_has_its_own_quantile_bin(rng):
    amounts = np.r_[np.zeros(960), rng.lognormal(size=40)]
    actual = information.mutual_information(amounts, amounts > 0, bins=10, strategy="quantile")
    assert actual == approx(stats.entropy([960, 40]))


@pytest.mark.parametrize("counts", [(50, 950), (950, 50), (20, 950, 30), (950, 25, 25), (25, 25, 950)])
def test_calibration_error_keeps_rare_scores_apart(rng, counts):
    values = [0.1, 0.8, 0.9][: len(counts)]
    score = np.repeat(values, counts)
    y = rng.random(1000) < np.where(score == 0.8, 0.75, 1 - score)
    expected = sum(abs((y - score)[score == value].sum()) for value in values) / 1000
    ranking = streaming.Ranking().update(y, score)
    report = fastml.evaluate({"y": y, "s": score}, label="y", scores="s", metrics="ece", confidence=None)
    assert metrics.expected_calibration_error(y, score) == approx(expected)
    assert ranking.compute("expected_calibration_error") == approx(expected)
    assert report.to_dicts()[0]["value"] == approx(expected)


def test_uniform_bins_do_not_answer_to_the_name_of_quantile_ones():
    with pytest.raises(ValueError, match="uniform_calibration_error"):
        streaming.Calibration().update([0, 1], [0.2, 0.7]).compute("expected_calibration_error")


@pytest.mark.parametrize("rows_per_id", [1, 4])
def test_information_gain_refuses_an_id_column(rng, rows_per_id):
    y = rng.integers(0, 2, 2000)
    X = pd.DataFrame({"state": rng.integers(0, 50, 2000), "user": np.arange(2000) // rows_per_id})
    with pytest.raises(ValueError, match=r"user.* distinct values in 2,000 rows"):
        information.information_gain(X, y)
    assert information.information_gain(X, y, max_bias=None)[1] == approx(information.mutual_information(X.user, y))


@pytest.mark.parametrize("init", [[0, 10, 1000], [0, 0, 0]])
def test_a_stream_revives_empty_centers(rng, init):
    model = estimators.KMeans(3, init=np.array(init, float)[:, np.newaxis])
    for _ in range(30):
        model.partial_fit(rng.choice([0, 10, 20], (300, 1)) + rng.normal(size=(300, 1)) / 10)
    assert np.sort(model.cluster_centers_.ravel()) == approx([0, 10, 20], abs=1)


def test_a_stream_recovers_from_a_distant_first_batch():
    X, _ = datasets.make_blobs(20_000, 5, centers=8, random_state=0)
    model = estimators.KMeans(8, random_state=0).partial_fit(X[:100] + 1000)
    for batch in np.split(X, 40):
        model.partial_fit(batch)
    assert model.score(X) > 3 * estimators.KMeans(8, random_state=0).fit(X).score(X)


def test_a_few_rows_leave_given_centers_in_place():
    model = estimators.KMeans(2, init=np.array([[0.0], [10]])).partial_fit([[1], [2], [3]])
    assert model.cluster_centers_.ravel().tolist() == [2, 10]


@pytest.mark.parametrize("method", ["noise", "mixture"])
def test_augment_copies_indicators_and_codes(rng, method):
    X = np.c_[np.r_[np.zeros(80), rng.random(20)], rng.integers(0, 2, 100), rng.integers(0, 9, 100)]
    y = rng.integers(0, 2, 100)
    copies = validation.augment(X, y, method=method, random_state=0)[0][100:]
    assert_array_equal(copies[:, 1:], X[:, 1:])
    assert (copies[:, 0] != X[:, 0]).all()
    assert (validation.augment(X, y, method=method, columns="all", random_state=0)[0][100:] != X).all()
    with pytest.warns(UserWarning, match="only whole numbers"):
        validation.augment(X[:, 1:], y, method=method)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_a_mixture_ignores_the_units_of_its_columns(covariance_type):
    X = datasets.load_wine().data
    scales = 10.0 ** np.arange(-6, 7)
    expected, actual = (
        mixture.gaussian_mixture(rows, 3, covariance_type=covariance_type, random_state=0) for rows in (X, X * scales)
    )
    assert actual.means / scales == approx(expected.means)
    assert actual.log_likelihood + np.log(scales).sum() == approx(expected.log_likelihood)


def test_a_sentinel_value_does_not_raise_the_floor_of_a_mixture(rng):
    values = np.r_[rng.normal(size=1000), np.full(5, 999_999_999)]
    fit = mixture.gaussian_mixture(values[:, np.newaxis], 2, random_state=0)
    assert fit.covariances.max() == approx(values[:1000].var(), rel=1e-4)
