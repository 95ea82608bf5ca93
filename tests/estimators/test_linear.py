import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml.estimators import ElasticNet, Lasso, LogisticRegression, Ridge, SGDClassifier, SGDRegressor


@pytest.mark.filterwarnings("ignore::fastml.ConvergenceWarning")
@parametrize_with_checks(
    [SGDClassifier(), SGDClassifier("log_loss"), SGDRegressor(), LogisticRegression(), Ridge(), Lasso(), ElasticNet()]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_default_regressor_on_unscaled_features():
    x = np.arange(100.0, 200)[:, np.newaxis]
    assert_allclose(SGDRegressor().fit(x, 2 * x[:, 0] + 1).coef_, [2], rtol=1e-5)


@pytest.mark.parametrize("class_count", [2, 3])
def test_predictions_follow_the_coefficients(class_count):
    X, y = load_wine(return_X_y=True)
    model = pickle.loads(pickle.dumps(SGDClassifier("log_loss", alpha=0.1, dropout=0.2).fit(X, y % class_count)))
    scores = X @ model.coef_.T + model.intercept_
    expected = special.softmax(scores if class_count > 2 else np.c_[0 * scores, scores], axis=1)
    for rows in X, sparse.csc_array(X):
        assert_allclose(model.predict_proba(rows), expected, rtol=1e-9)
        assert_array_equal(model.predict(rows), expected.argmax(1))
    assert not hasattr(SGDClassifier(), "predict_proba")


@pytest.mark.parametrize(
    "convert", [np.asarray, np.asfortranarray, np.int32, np.int8, lambda X: np.float32(X)[::-1][::-1]]
)
@pytest.mark.parametrize("output_count", [1, 3, 8, 9, 17])
def test_margins_in_every_layout(rng, convert, output_count):
    for row_count, width in (1, 1), (6, 3), (70_003, 5), (1027, 70), (50, 400):
        X = rng.integers(-9, 9, (row_count, width)).astype(float)
        model = SGDClassifier()
        model.coef_ = rng.normal(size=(output_count, width))
        model.intercept_ = rng.normal(size=output_count)
        model.classes_ = np.arange(max(output_count, 2))
        model.n_features_in_ = width
        expected = X @ model.coef_.T + model.intercept_
        assert_allclose(model.decision_function(convert(X)).reshape(row_count, -1), expected, atol=1e-11)
        assert_array_equal(model.predict(convert(X)), expected.argmax(1) if output_count > 1 else expected[:, 0] > 0)


@pytest.mark.parametrize("batch_size", [1, 50, 2000])
def test_a_stream_of_unscaled_batches(rng, batch_size):
    X = rng.normal(size=(2000 if batch_size == 1 else 20_000, 3)) * [1, 100, 0.1] + 1e3
    y = X @ [1, 0.02, 30] + 0.1 * rng.normal(size=len(X))
    model = SGDRegressor(random_state=0)
    for start in range(0, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
    assert model.score(X, y) > 0.99
    pickle_before = pickle.dumps(model)
    with pytest.raises(ValueError, match="missing"):
        model.partial_fit(X[:2] * np.nan, y[:2])
    assert pickle.dumps(model) == pickle_before


def test_classes_that_come_late_in_a_stream(rng):
    X = rng.normal(size=(6000, 3))
    y = np.array(["a", "b", "c"])[X.argmax(1)]
    model = SGDClassifier(random_state=0)
    model.partial_fit(X[y == "b"][:5], y[y == "b"][:5], classes=["c", "b", "a"])
    for rows in np.split(np.arange(6000), 20):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > 0.95


def test_a_warm_start_continues_from_the_last_fit(rng):
    X = rng.normal(size=(500, 3))
    model = SGDRegressor(warm_start=True, max_iter=3, tol=None, random_state=0)
    first_history = model.fit(X, X[:, 0]).history_
    assert model.fit(X, X[:, 0]).history_[0] < first_history[-1]


def test_a_grid_search_over_a_pipeline(rng):
    x = rng.normal(size=(300, 1))
    grid = {"polynomialfeatures__degree": [1, 2], "sgdregressor__alpha": [1e-4, 10]}
    search = GridSearchCV(make_pipeline(PolynomialFeatures(), SGDRegressor(random_state=0)), grid).fit(x, x[:, 0] ** 2)
    assert list(search.best_params_.values()) == [2, 1e-4]


def test_a_stream_follows_a_change_of_optimizer(rng):
    X = rng.normal(size=(3000, 3))
    models = [SGDRegressor(optimizer="adam", random_state=0).partial_fit(X, X[:, 0]) for _ in range(2)]
    models[1].set_params(optimizer="plain")
    assert [type(model.partial_fit(X, X[:, 0])._optimizer_state.rule).__name__ for model in models] == ["Adam", "Plain"]
