import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from sklearn import cluster as sklearn_cluster
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.estimators import KMeans
from tests.reference import cluster as naive
from tests.samples import FEATURE_DISTRIBUTIONS


@pytest.mark.filterwarnings("ignore::fastml.ConvergenceWarning")
@parametrize_with_checks([KMeans()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_parameters_and_defaults_match_scikit_learn():
    assert KMeans().get_params() == sklearn_cluster.KMeans().get_params() | {"callback": None}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", ["noise", "offset", "outliers"])
@pytest.mark.parametrize(("row_count", "width", "center_count"), [(51, 3, 4), (4001, 40, 33)])
def test_the_methods_agree_with_the_fit(rng, shape, dtype, row_count, width, center_count):
    X = FEATURE_DISTRIBUTIONS[shape](rng, row_count, width).astype(dtype)
    weights = rng.random(row_count)
    fitted = KMeans(center_count, max_iter=5, random_state=0).fit(X, sample_weight=weights)
    model = pickle.loads(pickle.dumps(fitted))
    assert_array_equal(model.predict(X), model.labels_, strict=True)
    assert model.score(X, sample_weight=weights) == -model.inertia_
    expected = np.sqrt(naive.compute_squared_distances(X, model.cluster_centers_)).astype(dtype)
    assert_allclose(model.transform(X), expected, rtol=4 * np.finfo(dtype).eps, strict=True)


def test_partial_fit_keeps_running_means(rng):
    X = rng.normal(size=(900, 2)) + 20 * rng.integers(0, 2, (900, 1))
    weights = rng.random(900)
    initial_centers = [[0, 0], [20, 20]]
    expected_labels = X[:, 0] > 10
    streamed = KMeans(2, init=initial_centers)
    resumed = KMeans(2, init=initial_centers).fit(X[:100], sample_weight=weights[:100])
    for row_indices in np.split(np.arange(900), [1, 100, 101, 500]):
        streamed.partial_fit(X[row_indices], sample_weight=weights[row_indices])
    resumed.partial_fit(X[100:], sample_weight=weights[100:])
    for model in streamed, resumed:
        assert_allclose(model.cluster_centers_, naive.compute_means(X, expected_labels, weights, 2), atol=1e-12)
    assert_array_equal(streamed.labels_, expected_labels[500:])


def test_small_float32_updates_are_not_lost():
    model = KMeans(1).fit(np.full((100_000, 1), 1000, "f4"))
    for _ in range(500):
        model.partial_fit(np.float32([[1001]]))
    assert model.cluster_centers_[0, 0] == approx(1000 + 500 / 100_500, abs=1e-4)


def test_a_rejected_batch_or_fit_leaves_the_model_unchanged(rng):
    model = KMeans(2, random_state=0).fit(rng.normal(size=(20, 2)))
    original_state = pickle.dumps(model)
    with pytest.raises(ValueError, match="missing value"):
        model.partial_fit([[0, np.nan]])
    with pytest.raises(ValueError, match="more than the number of rows"):
        model.fit(np.zeros((1, 5)))
    assert pickle.dumps(model) == original_state


def test_pipelines_searches_and_feature_names(rng):
    frame = pd.DataFrame(rng.normal(size=(90, 2)), columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0)).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}).fit(frame)
    assert list(search.transform(frame)) == ["kmeans0", "kmeans1", "kmeans2"]
    with pytest.raises(ValueError, match="feature names should match"):
        KMeans(2).fit(frame).predict(frame[["b", "a"]])


def test_the_warning_is_scikit_learns_convergence_warning():
    with pytest.warns(ConvergenceWarning):
        KMeans(2).fit([[1], [1]])
