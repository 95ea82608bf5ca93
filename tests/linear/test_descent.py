import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import sparse
from sklearn import datasets, linear_model

import fastml
from fastml.linear import gradient_descent, loss_and_gradient
from tests.reference import linear as naive
from tests.samples import ROOT


def draw_labels(rng, X, strength=2):
    scores = (X - X.mean(0)) / X.std(0) @ rng.normal(size=X.shape[1])
    return (strength * scores / scores.std() + rng.logistic(size=len(X)) > 0).astype(int)


def compute_relative_gap(X, y, alpha=1e-4, weights=None, **options):
    """How far above the optimum a logistic fit ends, as a fraction of the optimum."""
    result = gradient_descent(X, y, loss="logistic", alpha=alpha, sample_weight=weights, random_state=0, **options)
    total_weight = len(y) if weights is None else weights.sum()
    centered = X if sparse.issparse(X) else X - X.mean(0, float)
    solver = "newton-cg" if sparse.issparse(X) else "newton-cholesky"
    exact = linear_model.LogisticRegression(alpha=alpha * total_weight, solver=solver, tol=1e-9).fit(
        centered, y, weights
    )
    optimum = naive.compute_objective(centered, y, exact.coef_, exact.intercept_, "logistic", 0, alpha, weights)
    return naive.compute_objective(X, y, result.coef, result.intercept, "logistic", 0, alpha, weights) / optimum - 1


FEATURE_TRANSFORMS = {
    "plain": lambda rng, X: X,
    "float32 far from the origin": lambda rng, X: (X + 1e4).astype("f4"),
    "unscaled": lambda rng, X: X * 10.0 ** rng.integers(-2, 4, X.shape[1]) + 1e6,
    "correlated": lambda rng, X: X + 20 * X[:, :1],
    "heavy tails": lambda rng, X: np.exp(2 * X),
    "rare and repeated": lambda rng, X: np.c_[X, X[:, :1], (X[:, 1:2] > 3.5).repeat(4, 1)],
}


@pytest.mark.parametrize("transform_name", FEATURE_TRANSFORMS)
def test_the_defaults_end_within_a_thousandth_of_the_optimum(rng, transform_name):
    X = FEATURE_TRANSFORMS[transform_name](rng, rng.normal(size=(60_000, 12)))
    y = draw_labels(rng, X)
    order = np.argsort(y)
    assert compute_relative_gap(X[order], y[order]) < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"batch_size": 60_000},
        {"optimizer": "plain"},
        {"optimizer": "adagrad"},
        {"optimizer": "adam"},
        {"learning_rate": "constant"},
        {"learning_rate": "invscaling"},
        {"average": False, "n_iter_no_change": 3},
    ],
    ids=str,
)
def test_each_sgd_option_ends_within_a_thousandth_of_the_optimum(rng, options):
    X = rng.normal(size=(60_000, 12)) * 10.0 ** rng.integers(-1, 4, 12) + 100
    assert compute_relative_gap(X, draw_labels(rng, X), weights=rng.exponential(size=60_000), **options) < 1e-3


def test_real_data():
    flights = pd.read_csv(ROOT / "examples/flights.csv.gz")
    X = np.c_[flights[["departure_delay", "hour", "distance"]], pd.get_dummies(flights["airport"])].astype(float)
    assert compute_relative_gap(X, flights["late"].to_numpy()) < 1e-4
    for load in datasets.load_breast_cancer, datasets.load_iris, datasets.load_wine:
        assert compute_relative_gap(*load(return_X_y=True)) < 0.05
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    result = gradient_descent(X, y, loss="squared", random_state=0)
    exact = linear_model.Ridge(1e-4 * len(y)).fit(X, y)
    optimum = naive.compute_objective(X, y, exact.coef_, exact.intercept_, "squared")
    assert naive.compute_objective(X, y, result.coef, result.intercept, "squared") == approx(optimum, rel=1e-3)


@pytest.mark.parametrize("batch_size", [None, 16])
def test_sparse_rows(rng, batch_size):
    X = sparse.csr_array((np.ones(200_000), (np.arange(200_000) // 10, rng.zipf(1.3, 200_000) % 20_000)))
    y = (X @ rng.normal(0, 0.5, X.shape[1]) + rng.logistic(size=20_000) > 0).astype(int)
    assert compute_relative_gap(X, y, batch_size=batch_size) < 5e-3


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_a_line_is_fitted_at_any_target_scale(loss, scale):
    x = np.arange(100.0, 200)
    result = gradient_descent(x[:, np.newaxis], scale * (2 * x + 1), loss=loss, alpha=0, random_state=0)
    assert (result.coef.item(), result.intercept) == approx((2 * scale, scale), abs=0.01 * scale)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("penalty", "l1_ratio"), [("l1", 1), ("elasticnet", 0.5)])
def test_l1_gives_the_exact_solvers_zeros(rng, convert, penalty, l1_ratio):
    X = rng.normal(size=(20_000, 30))
    y = X[:, :5] @ [3, -2, 1, 0.5, -0.3] + rng.normal(size=20_000)
    result = gradient_descent(
        convert(X), y, loss="squared", penalty=penalty, l1_ratio=l1_ratio, alpha=0.1, random_state=0
    )
    exact = linear_model.ElasticNet(0.1, l1_ratio=l1_ratio).fit(X, y).coef_
    assert_array_equal(result.coef == 0, exact == 0)
    assert_allclose(result.coef, exact, atol=0.01)


def test_weights_of_rows_and_of_draw_labels(rng):
    X = rng.normal(size=(40, 3))
    y = np.where(X[:, 0] + rng.normal(size=40) > 1, "rare", "usual")
    weights = rng.integers(0, 4, 40)
    weighted = gradient_descent(X, y, loss="logistic", sample_weight=weights)
    assert_allclose(weighted.coef, gradient_descent(X.repeat(weights, 0), y.repeat(weights), loss="logistic").coef)
    factors = {label: 20 / np.sum(y == label) for label in ("rare", "usual")}
    expected = gradient_descent(X, y, loss="logistic", sample_weight=[factors[label] for label in y]).coef
    for class_weight in "balanced", factors:
        assert_allclose(gradient_descent(X, y, loss="logistic", class_weight=class_weight).coef, expected)


@pytest.mark.parametrize("width", [1, 8, 9, 30])
@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_plain_steps_match_the_reference_update(rng, width, batch_size):
    X = rng.normal(size=(7000, width))
    weights = rng.exponential(size=7000)
    y = draw_labels(rng, X)
    weights /= weights.mean()
    options = {"normalize": False, "average": False, "shuffle": False, "optimizer": "plain", "eta0": 0.01}
    options |= {"learning_rate": "constant", "max_iter": 2, "tol": None, "batch_size": batch_size, "alpha": 0.1}
    result = gradient_descent(X, y, loss="logistic", sample_weight=weights, **options)
    coef = np.zeros(width)
    intercept = 0.0
    objectives = []
    for _ in range(2):
        objectives.append(naive.compute_objective(X, y, coef, intercept, "logistic", 0, 0.1, weights))
        for rows in np.arange(7000).reshape(-1, batch_size):
            derivatives = weights[rows] * (1 / (1 + np.exp(-X[rows] @ coef - intercept)) - y[rows]) / batch_size
            coef -= 0.01 * (derivatives @ X[rows] + 0.1 * coef)
            intercept -= 0.01 * derivatives.sum()
    assert_allclose([*result.coef, result.intercept, *result.history], [*coef, intercept, *objectives], rtol=1e-9)


def test_the_automatic_rate_grows_with_the_batch(rng):
    X = rng.normal(size=(5000, 10))
    options = {"loss": "squared", "max_iter": 1, "tol": None}
    rates = [gradient_descent(X, X[:, 0], batch_size=size, **options).rate for size in (1, 10, 100, 1000)]
    assert (np.diff(rates) > 0).all()


@pytest.mark.parametrize("max_iter", [1, 2, 50])
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_divergence_raises(rng, loss, max_iter):
    X = rng.normal(size=(5000, 4))
    with pytest.raises(ValueError, match="diverged with eta0=1000; lower it"):
        gradient_descent(X, X[:, 0], loss=loss, eta0=1e3, max_iter=max_iter, tol=None)


def compute_log_loss(data, fit):
    loss, _, _ = loss_and_gradient(*data, fit.coef, fit.intercept, loss="logistic")
    return loss


def draw_overfitting_data(rng):
    X = rng.normal(size=(4200, 150)) + rng.normal(size=(4200, 1))
    y = (X[:, :3].sum(axis=1) / 2 + rng.logistic(size=4200) > 0).astype(int)
    return (X[:200], y[:200]), (X[200:], y[200:])


@pytest.mark.parametrize(
    "regularizer",
    [
        {"alpha": 0.3},
        {"penalty": "l1", "alpha": 0.04},
        {"early_stopping": True, "validation_fraction": 0.2},
        {"dropout": 0.7},
        {"noise": 2},
    ],
    ids=str,
)
def test_each_regularizer_lowers_the_held_out_loss(rng, regularizer):
    train, test = draw_overfitting_data(rng)
    baseline = gradient_descent(*train, loss="logistic", random_state=0)
    regularized = gradient_descent(*train, loss="logistic", random_state=0, **regularizer)
    repeated = gradient_descent(*train, loss="logistic", random_state=0, **regularizer)
    assert compute_log_loss(test, regularized) < min(0.5 * compute_log_loss(test, baseline), np.log(2))
    assert_array_equal(regularized.coef, repeated.coef)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("regularizer", [{"noise": 1}, {"dropout": 0.5}], ids=str)
def test_noise_and_dropout_shrink_by_the_theoretical_factor(rng, convert, regularizer):
    X = rng.normal(size=(100_000, 3)) * [1, 10, 100]
    result = gradient_descent(convert(X), X @ [1, 0.1, 0.01], loss="squared", random_state=0, **regularizer)
    assert_allclose(result.coef * [1, 10, 100], 0.5, atol=0.03)


def test_early_stopping_waits_ten_epochs_and_restores_the_best(rng):
    train, test = draw_overfitting_data(rng)
    result = gradient_descent(*train, loss="logistic", validation_data=test, random_state=0)
    assert result.n_epochs == result.validation_history.argmin() + 11
    assert compute_log_loss(test, result) == approx(result.validation_history.min())


def test_the_history_the_callback_and_the_warning(rng):
    X = rng.normal(size=(3000, 4))
    observed = []
    y = draw_labels(rng, X)
    result = gradient_descent(
        X, y, loss="logistic", solver="sgd", callback=lambda step: observed.append(step) or step.n_epochs == 3
    )
    expected = [naive.compute_objective(X, y, step.coef, step.intercept, "logistic") for step in observed[:2]]
    assert result.history.tolist() == approx([np.log(2), *expected])
    with pytest.warns(fastml.ConvergenceWarning, match="max_iter=2"):
        gradient_descent(X, y, loss="logistic", max_iter=2)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_results_are_bit_identical_on_any_thread_count(rng, convert):
    X = rng.normal(size=(100_000, 40))
    results = set()
    for thread_count in 1, 2, 7:
        fastml.set_num_threads(thread_count)
        options = {"batch_size": 50_000, "max_iter": 2, "tol": None, "random_state": 0}
        results.add(pickle.dumps(gradient_descent(convert(X), X[:, :3].argmax(1), loss="logistic", **options)))
    assert len(results) == 1


def test_the_rows_are_not_copied(rng):
    X = rng.standard_normal((200_000, 100), "f4")
    gradient_descent(X[:999], X[:999, 0] > 0, loss="hinge", max_iter=1, tol=None)
    tracemalloc.start()
    try:
        gradient_descent(X, X[:, 0] > 0, loss="hinge", max_iter=1, tol=None)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()


def build_corrupt_matrix(name, values):
    matrix = sparse.csr_array(np.eye(3))
    getattr(matrix, name)[:] = values
    return matrix


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": [[0], [np.nan], [1]]}, "X has a missing value .* at row 1, column 0"),
        ({"X": [[0], [np.inf], [1]], "sample_weight": [1, 0, 1]}, "X has an infinite"),
        ({"X": [[np.nan], [0], [1]]}, "X has a missing value"),
        ({"X": build_corrupt_matrix("data", [1, np.nan, 1])}, "nan, at row 1, column 1"),
        ({"X": build_corrupt_matrix("indices", [0, 1, 3])}, "indices must be from 0 to 2"),
        ({"X": build_corrupt_matrix("indices", [0, -1, 2])}, "indices must be from 0 to 2"),
        ({"X": build_corrupt_matrix("indptr", [0, 2, 1, 3])}, "indptr must rise"),
        ({"X": build_corrupt_matrix("indptr", [0, 1, 2, 9])}, "indptr must rise"),
        ({"X": sparse.csr_array((3, 2**30))}, "over the limit"),
        ({"y": [0, 1]}, "y has 2"),
        ({"y": [1, 1, 1]}, "only 1 class"),
        ({"y": [0, 0.5, 1]}, "need a regression loss"),
        ({"loss": "cubic"}, "loss must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"eta0": 0}, "eta0 must be"),
        ({"dropout": 1}, r"dropout must be in \[0, 1\)"),
        ({"class_weight": {5: 1}}, "not among the classes"),
        ({"coef_init": [1, 2]}, "coef_init must have shape"),
        ({"early_stopping": True, "validation_fraction": 0.9}, "leaves none"),
        ({"validation_data": ([[0]], [7])}, "not among the classes, 7"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        gradient_descent(**{"X": [[0], [1], [2]], "y": [0, 1, 1], "loss": "logistic"} | options)
