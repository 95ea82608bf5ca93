"""The exact solvers, on real tables with raw columns, against other exact methods."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, sparse
from sklearn import datasets, linear_model

import fastml
from benchmarks.workloads.real_tables import load_table
from fastml import estimators
from fastml.linear import fit_regularization_path, gradient_descent
from fastml.linear._exact import curvature, path, solver, strategy
from tests.reference.linear import compute_objective

DENSE_AND_SPARSE = pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
CHEMICAL = "modeldata", "chem_proc_yield", "yield"
CARS = "modeldata", "car_prices", "Price"
CREDIT = "AER", "CreditCard", "card"


def assert_is_optimal(fit, X, y, optimum, *arguments, **options):
    assert fit.converged
    assert compute_objective(X, y, fit.coef, fit.intercept, *arguments, **options) <= optimum * (1 + 2e-4)


@DENSE_AND_SPARSE
@pytest.mark.parametrize(
    "table", [("datasets", "longley", "Employed"), CHEMICAL, ("modeldata", "permeability_qsar", "permeability")]
)
def test_ridge_on_collinear_and_wide_tables(table, convert):
    X, y = load_table(*table)
    exact = linear_model.Ridge(1e-4 * len(y), solver="svd").fit(X, y)
    optimum = compute_objective(X, y, exact.coef_, exact.intercept_, "squared")
    assert_is_optimal(gradient_descent(convert(X), y, loss="squared"), X, y, optimum, "squared")


def solve_linear_program(X, y, loss, l1):
    """Each variable is split into two that are not negative."""
    row_count, width = X.shape
    design = np.c_[X, -X, np.ones(row_count), -np.ones(row_count)]
    costs = np.r_[np.full(2 * width, l1), 0, 0, np.full(row_count, 1 / row_count)]
    slack = -np.eye(row_count)
    if loss == "hinge":
        return optimize.linprog(costs, np.c_[(1 - 2 * y[:, np.newaxis]) * design, slack], -np.ones(row_count)).fun
    return optimize.linprog(costs, np.block([[design, slack], [-design, slack]]), np.r_[y, -y]).fun


@pytest.mark.parametrize(("convert", "uses_interior_point"), [(np.asarray, True), (sparse.csr_array, False)])
@pytest.mark.parametrize(
    ("table", "loss"), [(CREDIT, "hinge"), (("ISLR", "Smarket", "Direction"), "hinge"), (CARS, "absolute")]
)
def test_nonsmooth_losses_against_a_linear_program(monkeypatch, table, loss, convert, uses_interior_point):
    monkeypatch.setattr(solver, "suits_interior_point", lambda _: uses_interior_point)
    X, y = load_table(*table)
    X = X[:400]
    y = y[:400]
    fit = gradient_descent(convert(X), y, loss=loss, penalty="l1")
    assert_is_optimal(fit, X, y, solve_linear_program(X, y, loss, 1e-4), loss, 1e-4, 0)


@pytest.mark.parametrize("name", ["auto", "newton", "lbfgs", "cd"])
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_each_solver_on_nearly_separable_classes(load, name):
    X, y = load(return_X_y=True)
    exact = linear_model.LogisticRegression(alpha=1e-4 * len(y), solver="newton-cholesky", tol=1e-10).fit(X, y)
    optimum = compute_objective(X, y, exact.coef_, exact.intercept_, "logistic")
    assert_is_optimal(gradient_descent(X, y, loss="logistic", solver=name), X, y, optimum, "logistic")


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_conjugate_gradients_agree_with_a_matrix(monkeypatch, penalty):
    X, y = load_table("ISLR", "OJ", "Purchase")
    strengths = (1e-2, 0) if penalty == "l1" else (0, 1e-2)
    options = {"loss": "logistic", "penalty": penalty, "alpha": 1e-2}
    exact = gradient_descent(X, y, tol=1e-9, **options)
    monkeypatch.setattr(curvature, "MAX_GRAM_SIZE", 0)
    optimum = compute_objective(X, y, exact.coef, exact.intercept, "logistic", *strengths)
    assert_is_optimal(gradient_descent(X, y, **options), X, y, optimum, "logistic", *strengths)


@DENSE_AND_SPARSE
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("class_count", "alpha"), [(2, 1e-6), (3, 1), (10, 0.1)])
def test_dual_ascent_agrees_with_newton_steps(monkeypatch, rng, class_count, alpha, fit_intercept, convert):
    X, y = datasets.load_digits(return_X_y=True)
    X = X[:300]
    y = y[:300]
    y = y == 0 if class_count == 2 else y % class_count  # The digit 0 is separable.
    weights = rng.integers(0, 3, len(y))
    options = {"loss": "hinge", "alpha": alpha, "fit_intercept": fit_intercept, "sample_weight": weights}
    exact = gradient_descent(X, y, **options)
    monkeypatch.setattr(strategy, "MAX_GRAM_SIZE", 0)
    monkeypatch.setattr(strategy, "NewtonSolver", None)
    fit = gradient_descent(convert(X), y, **options)
    X = X.repeat(weights, axis=0)
    y = y.repeat(weights).astype(int)
    assert_is_optimal(
        fit, X, y, compute_objective(X, y, exact.coef, exact.intercept, "hinge", 0, alpha), "hinge", 0, alpha
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_column_sweeps_agree_with_a_matrix(monkeypatch, rng, fit_intercept):
    X = sparse.random_array((600, 900), density=0.004, format="csr", rng=rng)
    y = (X @ rng.normal(0, 9, 900) + rng.logistic(size=600) > 1).astype(int)
    options = {"loss": "logistic", "penalty": "l1", "fit_intercept": fit_intercept}
    fit = gradient_descent(X, y, **options)
    monkeypatch.setattr(solver, "_MIN_GRAM_EXPANSION", np.inf)
    exact = gradient_descent(X, y, tol=1e-8, **options)
    assert_is_optimal(
        fit, X, y, compute_objective(X, y, exact.coef, exact.intercept, "logistic", 1e-4, 0), "logistic", 1e-4, 0
    )


def test_a_sample_that_misses_a_rare_feature_gives_the_optimum_on_any_thread_count(rng):
    X = np.c_[rng.lognormal(size=(60_000, 5)), np.arange(60_000) % 6000 == 1]
    y = (X[:, 0] - 9 * X[:, 5] + rng.logistic(size=60_000) > 1).astype(int)
    exact = linear_model.LogisticRegression(alpha=6, solver="newton-cholesky", tol=1e-10).fit(X, y)
    fits = []
    for thread_count in 1, 3:
        fastml.set_num_threads(thread_count)
        fits.append(gradient_descent(X, y, loss="logistic"))
    assert_is_optimal(fits[0], X, y, compute_objective(X, y, exact.coef_, exact.intercept_, "logistic"), "logistic")
    assert pickle.dumps(fits[0]) == pickle.dumps(fits[1])


@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_predictions_follow_the_unit_of_the_target(loss, penalty):
    X, y = load_table(*CARS)
    model = estimators.SGDRegressor(loss, penalty=penalty)
    expected = 1000 * model.fit(X, y / 1000).predict(X)
    assert_allclose(model.fit(X, y).predict(X), expected, rtol=1e-5)
    assert model.score(X, y) > 0.85


def test_a_plateau_above_the_optimum_is_not_convergence():
    X, y = load_table("datasets", "longley", "Employed")
    with pytest.warns(fastml.ConvergenceWarning):
        assert not gradient_descent(sparse.csr_array(X), y, loss="squared", solver="sgd", random_state=0).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "newton", "batch_size": 4}, "batch_size=4 needs solver='sgd'"),
        ({"solver": "newton", "penalty": "l1"}, "an L1 penalty needs solver='cd'"),
        ({"solver": "lbfgs", "loss": "hinge"}, "needs the logistic or the squared loss"),
    ],
)
def test_options_that_a_solver_cannot_take(options, message):
    with pytest.raises(ValueError, match=message):
        gradient_descent([[0], [1]], [0, 1], **{"loss": "logistic"} | options)


@DENSE_AND_SPARSE
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_the_path_against_scikit_learn(convert, l1_ratio):
    X, y = load_table("MASS", "Boston", "medv")
    result = fit_regularization_path(convert(X), y, l1_ratio=l1_ratio, alphas=12, eps=1e-5)
    options = {"l1_ratio": l1_ratio, "alphas": 12, "eps": 1e-5, "tol": 1e-12, "max_iter": 100_000}
    alphas, coefs, _ = linear_model.enet_path(X - X.mean(axis=0), y - y.mean(), **options)
    assert_allclose(result.alphas, alphas, rtol=1e-8)
    assert_allclose(result.coefs, coefs.T, rtol=1e-3, atol=1e-5)
    assert_allclose(result.intercepts, y.mean() - result.coefs @ X.mean(axis=0))
    assert result.converged.all()


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_sparse_path_by_columns_agrees_with_a_gram_matrix(monkeypatch, rng, fit_intercept):
    X, y = load_table(*CARS)
    X /= X.max(axis=0)
    options = {"l1_ratio": 0.99, "alphas": 20, "fit_intercept": fit_intercept, "tol": 1e-8}
    options["sample_weight"] = rng.integers(0, 3, len(y))
    expected = fit_regularization_path(X, y, **options)
    monkeypatch.setattr(path, "MAX_GRAM_SIZE", 0)
    actual = fit_regularization_path(sparse.csr_array(X), y, **options)
    assert actual.converged.all()
    assert_allclose(actual.coefs, expected.coefs, rtol=1e-3, atol=1)
    assert_allclose(actual.intercepts, expected.intercepts, rtol=1e-3)


@pytest.mark.parametrize("name", ["Ridge", "Lasso"])
@pytest.mark.parametrize("target_count", [1, 3])
def test_several_targets_against_scikit_learn(name, target_count):
    X, y = datasets.load_linnerud(return_X_y=True)
    y = y[:, :target_count]
    actual = getattr(estimators, name)().fit(X, y)
    expected = getattr(linear_model, name)(tol=1e-12, max_iter=100_000).fit(X, y)
    assert_allclose(actual.coef_, expected.coef_, rtol=1e-4, strict=True)
    assert_allclose(actual.intercept_, expected.intercept_, rtol=1e-4, strict=True)
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-6, strict=True)
    assert actual.score(X, y) == approx(expected.score(X, y))


def test_a_logistic_path_starts_where_the_coefficients_leave_zero():
    X, y = datasets.load_wine(return_X_y=True)
    result = fit_regularization_path(X, y, loss="logistic", alphas=30)
    assert not result.coefs[0].any()
    assert result.coefs[1].any()
    fit = gradient_descent(X, y, loss="logistic", penalty="l1", alpha=result.alphas[-1])
    optimum = compute_objective(X, y, result.coefs[-1], result.intercepts[-1], "logistic", result.alphas[-1], 0)
    assert compute_objective(X, y, fit.coef, fit.intercept, "logistic", result.alphas[-1], 0) == approx(
        optimum, rel=2e-4
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Ridge", {"alpha": 30}),
        ("Lasso", {"alpha": 0.2}),
        ("ElasticNet", {"alpha": 0.2, "fit_intercept": False}),
        ("LogisticRegression", {"alpha": 3, "class_weight": {True: 4}, "solver": "newton-cholesky"}),
        ("LogisticRegression", {"class_weight": "balanced", "solver": "newton-cholesky"}),
    ],
)
def test_alpha_means_what_it_does_in_scikit_learn(rng, name, options):
    X, y = load_table("MASS", "Boston", "medv")
    y = y > 30 if name == "LogisticRegression" else y
    weights = rng.integers(0, 5, len(y))
    actual = getattr(estimators, name)(**options).fit(X, y, sample_weight=weights)
    expected = getattr(linear_model, name)(**options, tol=1e-12, max_iter=100_000).fit(X, y, sample_weight=weights)
    assert_allclose(actual.coef_, expected.coef_, rtol=1e-3, atol=1e-5, strict=True)
    assert_allclose(actual.intercept_, expected.intercept_, rtol=1e-3, strict=True)


@pytest.mark.parametrize("estimator", [estimators.SGDClassifier, estimators.LogisticRegression])
def test_a_warm_start_names_a_new_class(estimator):
    model = estimator(warm_start=True).fit([[0], [1]], ["a", "b"])
    with pytest.raises(ValueError, match=r"warm_start needs the classes of the last fit, \['a', 'b'\]"):
        model.fit([[0], [1]], ["a", "c"])


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_digits])
def test_a_stream_of_raw_correlated_sparse_rows_learns(rng, load):
    X, y = load(return_X_y=True)
    model = estimators.SGDClassifier("log_loss", random_state=0)
    for rows in np.array_split(np.tile(rng.permutation(len(y)), 3), 12):
        model.partial_fit(sparse.csr_array(X[rows]), y[rows], classes=np.unique(y))
    assert model.score(X, y) > 0.9
