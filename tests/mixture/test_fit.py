import pickle
import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from sklearn import mixture as sklearn_mixture

import fastml
from fastml.mixture import e_step, gaussian_mixture

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
each_covariance_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")


def draw_clusters(rng, row_count, width, cluster_count, separation=2):
    """Gaussian clusters with correlated features. The centres' standard deviation is `separation`."""
    noise = rng.normal(size=(row_count, width))
    centers = separation * rng.normal(size=(cluster_count, width))
    labels = np.arange(row_count) % cluster_count
    return (noise + centers[labels]) @ (np.eye(width) + 1 / width)


def build_options(X, component_count, covariance_type, scale=1.0):
    """Options for five iterations from a fixed start, whose means are the first rows of `X`."""
    width = X.shape[1]
    matrix = np.eye(width) + 0.1
    precisions = {
        "full": [matrix] * component_count,
        "tied": matrix,
        "diag": np.ones((component_count, width)),
        "spherical": np.ones(component_count),
    }
    return {
        "covariance_type": covariance_type,
        "weights_init": np.full(component_count, 1 / component_count),
        "means_init": X[:component_count].astype(float),
        "precisions_init": np.divide(precisions[covariance_type], scale**2),
        "reg_covar": 1e-6,
        "tol": 0,
        "max_iter": 5,
    }


@each_covariance_type
@pytest.mark.parametrize(
    ("row_count", "width", "component_count", "separation"),
    [
        (31, 1, 2, 2),
        (255, 2, 1, 2),
        (257, 3, 4, 2),
        (600, 4, 3, 9),
        (513, 5, 2, 1),
        (3000, 17, 7, 9),
        (40_000, 7, 5, 1),
        (2049, 12, 6, 1),
        (1300, 4, 13, 1),
        (5000, 19, 3, 1),
    ],
)
def test_it_matches_scikit_learn(rng, row_count, width, component_count, separation, covariance_type):
    X = draw_clusters(rng, row_count, width, component_count, separation).astype("f4")
    options = build_options(X, component_count, covariance_type)
    reference = sklearn_mixture.GaussianMixture(component_count, **options).fit(X.astype(float))
    expected_fields = {
        "weights": reference.weights_,
        "means": reference.means_,
        "covariances": reference.covariances_,
        "precisions_cholesky": reference.precisions_cholesky_,
        "log_likelihood": reference.score(X.astype(float)),
        "history": reference.lower_bounds_,
    }
    for dtype, tolerance in ("f8", 1e-10), ("f4", 1e-4):
        result = gaussian_mixture(X.astype(dtype), component_count, **options)
        for name, expected in expected_fields.items():
            assert_allclose(getattr(result, name), expected, rtol=tolerance, atol=tolerance, strict=True)


@each_covariance_type
@pytest.mark.parametrize("width", [3, 16])
def test_integer_weights_equal_repeated_rows(rng, covariance_type, width):
    X = draw_clusters(rng, 300, width, 3)
    weights = rng.integers(0, 4, 300)
    X[weights == 0] = 1e9
    options = {"covariance_type": covariance_type, "random_state": 0}
    weighted = gaussian_mixture(X, 3, sample_weight=weights, **options)
    repeated = gaussian_mixture(X.repeat(weights, 0), 3, **options)
    for actual, expected in zip(astuple(weighted), astuple(repeated), strict=True):
        assert_allclose(actual, expected, atol=1e-11)


@given(
    st.integers(0, 10**6),
    st.sampled_from(COVARIANCE_TYPES),
    st.sampled_from(["kmeans", "k-means++", "random", "random_from_data"]),
    st.integers(1, 6),
    st.integers(1, 4),
)
def test_the_log_likelihood_never_decreases(seed, covariance_type, init, width, component_count):
    rng = np.random.default_rng(seed)
    X = draw_clusters(rng, 400, width, 3) * 10.0 ** rng.integers(0, 4, width) + 1e6
    result = gaussian_mixture(
        X, component_count, covariance_type=covariance_type, init_params=init, tol=0, max_iter=12, random_state=seed
    )
    assert np.diff([*result.history, result.log_likelihood]).min() > -1e-9


@each_covariance_type
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [("f8", 1.7e12, 1), ("f4", 1e6, 1), ("f4", 0, 2.0**90), ("f4", 0, 2.0**-90), ("f8", 0, 2.0**380)],
)
@pytest.mark.parametrize(("width", "separation"), [(3, 2), (16, 1)])
def test_covariances_are_equivariant_to_offset_and_scale(rng, covariance_type, dtype, offset, scale, width, separation):
    X = (draw_clusters(rng, 2000, width, 3, separation) * 8).round() / 8
    transformed = (X * scale + offset).astype(dtype)
    expected = gaussian_mixture(X, 3, **build_options(X, 3, covariance_type) | {"reg_covar": 0})
    actual = gaussian_mixture(
        transformed, 3, **build_options(transformed, 3, covariance_type, scale) | {"reg_covar": 0}
    )
    tolerance = 1e-3 if dtype == "f8" and offset else 1e-5
    assert_allclose(actual.covariances / scale**2, expected.covariances, atol=tolerance)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES[1:])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-11), ("f4", 2e-5)])
@pytest.mark.parametrize("deviation", [0.3, 0.03, 1e-4])
def test_narrow_components_far_from_the_center_keep_precision(rng, covariance_type, dtype, tolerance, deviation):
    means = rng.normal(size=(4, 12))
    X = (means[np.arange(4000) % 4] + deviation * rng.normal(size=(4000, 12))).astype(dtype)
    options = build_options(X, 4, covariance_type, 0.1) | {"max_iter": 1, "reg_covar": 0}
    result = gaussian_mixture(X, 4, **options)
    clusters = [X[component::4].astype(float) for component in range(4)]
    variances = np.var(clusters, axis=1)
    expected = {"tied": variances.mean(0), "diag": variances, "spherical": variances.mean(1)}[covariance_type]
    actual = result.covariances.diagonal() if covariance_type == "tied" else result.covariances
    assert_allclose(actual, expected, rtol=tolerance)

    outlier_row = 7
    X[outlier_row] = 1e25  # Its squares overflow float32.
    parameters = result.weights, result.means, result.covariances
    responsibilities, log_densities = e_step(X, *parameters, covariance_type=covariance_type)
    # A small input always uses the float64 model without the expansion.
    _, expected_log_densities = e_step(X[:500].astype(float), *parameters, covariance_type=covariance_type)
    assert_allclose(
        np.delete(log_densities[:500], outlier_row),
        np.delete(expected_log_densities, outlier_row),
        rtol=tolerance,
        atol=10 * tolerance,
    )
    assert responsibilities[outlier_row].sum() == approx(1)


def test_a_distant_initial_mean_loses_no_precision():
    X = np.float32([[-1], [0], [1], [2]]) + 1e4
    assert gaussian_mixture(X, 1, covariance_type="diag").covariances.item() == approx(1.25, rel=1e-7)
    for initial_mean in 0, 1e100:
        options = {"weights_init": [1], "means_init": [[initial_mean]], "precisions_init": [[[1]]], "max_iter": 1}
        assert gaussian_mixture(X, 1, **options).covariances.item() == approx(1.25, rel=1e-7)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3, 1e5, 1e6, 2.0**40, 2.0**100])
def test_collinear_columns_fit_at_every_scale(covariance_type, dtype, scale):
    x = scale * np.arange(8)
    X = np.c_[x, x, 3 * x].astype(dtype)
    options = {"covariance_type": covariance_type, "tol": 0, "max_iter": 8}
    assert gaussian_mixture(X, 2, **options).weights.min() > 0.2
    options["reg_covar"] = 1e-6
    result = gaussian_mixture(X, 2, means_init=X[[1, 6]], **options)
    _, log_densities = e_step(X, result.weights, result.means, result.covariances, covariance_type=covariance_type)
    assert np.isfinite(log_densities).all()
    if 1 <= scale <= 1e6:  # Along the line it is a fit in one dimension, and across it each variance is the floor.
        projected = 11**0.5 * x[:, np.newaxis]
        projected_result = gaussian_mixture(projected, 2, means_init=projected[[1, 6]], **options)
        assert result.log_likelihood == approx(projected_result.log_likelihood - np.log(2e-6 * np.pi), abs=1e-6)
        assert np.diff(result.history).min() > -1e-6


@each_covariance_type
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_constant_columns_duplicates_and_an_outlier(rng, covariance_type, dtype):
    X = np.r_[np.c_[rng.normal(size=3000), np.full(3000, 1234.5)], [[50, 7]] * 100, [[1e30, 0]]].astype(dtype)
    result = gaussian_mixture(X, 3, covariance_type=covariance_type, means_init=X[[0, 3000, -1]], reg_covar=1e-6)
    assert_allclose(result.weights * len(X), [3000, 100, 1])
    variance = X[:3000, 0].var(dtype=float)
    expected = {
        "full": [np.diag([variance, 0]), np.zeros((2, 2)), np.zeros((2, 2))] + 1e-6 * np.eye(2),
        "tied": np.diag([variance * 3000 / 3101 + 1e-6, 1e-6]),
        "diag": [[variance + 1e-6, 1e-6], [1e-6] * 2, [1e-6] * 2],
        "spherical": [variance / 2 + 1e-6, 1e-6, 1e-6],
    }
    assert_allclose(result.covariances, expected[covariance_type], rtol=1e-5, atol=1e-12)


@each_covariance_type
def test_an_empty_component_keeps_its_mean(rng, covariance_type):
    X = rng.normal(size=(100, 2))
    with pytest.warns(fastml.ConvergenceWarning, match=r"components \[1\] have no rows"):
        result = gaussian_mixture(X, 2, **build_options(np.array([[0, 0], [1e4, 0]]), 2, covariance_type))
    assert_allclose(result.means, [X.mean(0), [1e4, 0]])
    assert 0 < result.weights[1] < 1e-15
    assert np.isfinite(result.precisions_cholesky).all()


def test_stopping_and_restarts(rng):
    X = draw_clusters(rng, 500, 2, 3, 1)
    with pytest.warns(fastml.ConvergenceWarning, match="did not converge in max_iter=2"):
        assert not gaussian_mixture(X, 3, max_iter=2, tol=0).converged

    log_likelihoods = []

    def stop_after_three_iterations(intermediate):
        log_likelihoods.append(intermediate.log_likelihood)
        return intermediate.n_iter == 3

    result = gaussian_mixture(X, 3, tol=0, callback=stop_after_three_iterations)
    assert log_likelihoods == result.history.tolist()
    assert result.n_iter == 3

    one_start = gaussian_mixture(X, 9, init_params="random_from_data", n_init=1, random_state=1)
    eight_starts = gaussian_mixture(X, 9, init_params="random_from_data", n_init=8, random_state=1)
    assert one_start.history[-1] < eight_starts.history[-1]


def test_results_are_bitwise_identical_for_any_thread_count(rng):
    X = draw_clusters(rng, 60_000, 20, 6)
    weights = rng.random(60_000)
    pickles = set()
    for thread_count in 1, 2, 7:
        fastml.set_num_threads(thread_count)
        pickles.add(pickle.dumps(gaussian_mixture(X, 6, sample_weight=weights, max_iter=2, random_state=0)))
    assert len(pickles) == 1


def test_a_fit_allocates_no_array_of_rows_by_components(rng):
    fastml.set_num_threads(2)
    X = draw_clusters(rng, 1_500_000, 2, 16)
    options = build_options(X, 16, "full") | {"max_iter": 1}
    gaussian_mixture(X[:999], 16, **options)
    tracemalloc.start()
    try:
        gaussian_mixture(X, 16, **options)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < X.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 4}, "more than the number of rows"),
        ({"covariance_type": "round"}, "covariance_type must be"),
        ({"init_params": "best"}, "init_params must be"),
        ({"reg_covar": -1}, "reg_covar must be"),
        ({"reg_covar": 0}, "no variance left"),
        ({"weights_init": [0.5, 0.6]}, "must sum to 1"),
        ({"weights_init": [1]}, "must have shape"),
        ({"means_init": [[0], [1]]}, "must have shape"),
        ({"precisions_init": np.eye(2)}, "must have shape"),
        ({"precisions_init": [np.eye(2), [[1, 2], [2, 1]]]}, "positive definite, for component 1"),
        ({"precisions_init": [np.eye(2), [[1, 0.5], [0, 1]]]}, "not symmetric"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, "positive definite"),
        ({"precisions_init": [1e300] * 2, "means_init": np.eye(2) * 1e9, "covariance_type": "spherical"}, "overflows"),
        ({"X": np.zeros((2, 20_000))}, "over the limit"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        gaussian_mixture(**{"X": [[0, 1], [1, 1], [5, 1]], "n_components": 2} | options)
