import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture as sklearn_mixture
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.estimators import GaussianMixture
from tests.reference.mixture import as_matrices

each_covariance_type = pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])


@pytest.mark.filterwarnings("ignore::fastml.ConvergenceWarning")
@parametrize_with_checks([GaussianMixture(), GaussianMixture(2, covariance_type="diag")])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@each_covariance_type
@pytest.mark.parametrize("load_dataset", [load_iris, load_wine])
def test_it_matches_scikit_learn_on_real_data(load_dataset, covariance_type):
    X = load_dataset().data
    initial = GaussianMixture(3, covariance_type=covariance_type, max_iter=0, random_state=0).fit(X)
    options = {
        "covariance_type": covariance_type,
        "reg_covar": 1e-6,
        "weights_init": initial.weights_,
        "means_init": initial.means_,
        "precisions_init": initial.precisions_,
    }
    fitted = GaussianMixture(3, **options).fit(X)
    actual = pickle.loads(pickle.dumps(fitted))
    expected = sklearn_mixture.GaussianMixture(3, **options).fit(X)
    fitted_attributes = [name for name in vars(expected) if name.endswith("_")]
    for name in fitted_attributes:
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-8, strict=True)
    for name in "predict", "predict_proba", "score_samples", "score", "aic", "bic":
        assert_allclose(getattr(actual, name)(X), getattr(expected, name)(X), rtol=1e-7, atol=1e-300, strict=True)


@pytest.mark.filterwarnings("ignore:.*did not converge")
@each_covariance_type
def test_a_warm_start_continues_the_previous_fit(covariance_type):
    X = load_iris().data
    options = {"covariance_type": covariance_type, "tol": 0, "random_state": 0}
    resumed = GaussianMixture(3, max_iter=3, warm_start=True, **options).fit(X).fit(X)
    assert_allclose(resumed.covariances_, GaussianMixture(3, max_iter=6, **options).fit(X).covariances_, rtol=1e-12)
    with pytest.raises(ValueError, match="means_ must have shape"):
        resumed.set_params(n_components=4).fit(X)


@each_covariance_type
def test_samples_have_the_mixtures_moments(covariance_type):
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(load_iris().data)
    rows, labels = model.sample(200_000)
    assert_allclose(np.bincount(labels) / labels.size, model.weights_, atol=0.005)
    for component, covariance in enumerate(as_matrices(model.covariances_, covariance_type, 2, 4)):
        assert_allclose(rows[labels == component].mean(0), model.means_[component], atol=0.01)
        assert_allclose(np.cov(rows[labels == component].T), covariance, atol=0.01)


def test_assigned_parameters_with_lower_triangular_factors():
    X = load_iris().data
    fitted = GaussianMixture(3, random_state=0).fit(X)
    model = GaussianMixture(3)
    model.weights_ = fitted.weights_
    model.means_ = fitted.means_
    model.n_features_in_ = 4
    model.precisions_cholesky_ = np.linalg.cholesky(fitted.precisions_)
    assert_allclose(model.score_samples(X), fitted.score_samples(X), atol=1e-11)


def test_a_grid_search_finds_the_number_of_components(rng):
    X = rng.normal(size=(600, 2)) + 9 * rng.integers(0, 3, (600, 1))
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 3, 30]}).fit(X)
    assert search.best_params_ == {"n_components": 3}
