import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import sparse

from fastml.linear import gradient_descent, loss_and_gradient
from tests.reference import linear as naive

LOSSES = [
    ("logistic", 1),
    ("hinge", 1),
    ("softmax", 2),
    ("logistic", 3),
    ("hinge", 5),
    ("squared", 1),
    ("absolute", 1),
    ("huber", 1),
]
UNMODIFIED_SGD_OPTIONS = {
    "normalize": False,
    "average": False,
    "shuffle": False,
    "learning_rate": "constant",
    "tol": None,
}


@pytest.mark.parametrize(
    ("convert", "is_weighted"), [(np.asarray, False), (np.float32, True), (sparse.csr_array, True)]
)
@pytest.mark.parametrize(("loss", "output_count"), LOSSES)
def test_every_gradient_numerically(rng, loss, output_count, convert, is_weighted):
    for row_count, width in (5, 1), (8, 3), (9, 8), (23, 9), (1100, 17), (37, 261):
        X = (rng.normal(size=(row_count, width)) * (rng.random((row_count, width)) < 0.7)).astype("f4").astype(float)
        y = (
            rng.normal(size=row_count)
            if loss in ("squared", "absolute", "huber")
            else np.arange(row_count) % max(output_count, 2)
        )
        point = rng.normal(size=(output_count, width + 1)) / width**0.5
        weights = rng.random(row_count) if is_weighted else None

        def compute_objective(parameters, X=X, y=y, weights=weights):
            return naive.compute_objective(X, y, parameters[:, :-1], parameters[:, -1], loss, 0.03, 0.07, weights)

        options = {"loss": loss, "penalty": "elasticnet", "alpha": 0.1, "l1_ratio": 0.3, "sample_weight": weights}
        value, *gradient = loss_and_gradient(convert(X), y, point[:, :-1], point[:, -1], **options)
        assert value == approx(compute_objective(point), rel=1e-12)
        assert_allclose(np.c_[*gradient], naive.compute_numerical_gradient(compute_objective, point), atol=1e-7)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.int32, lambda X: np.asfortranarray(X, "f4")])
@pytest.mark.parametrize(
    ("row_count", "width"), [(3, 1), (129, 4), (1025, 5), (100_003, 16), (2049, 17), (71, 25), (99, 64), (9, 65)]
)
def test_every_layout_gives_the_gradient(rng, convert, row_count, width):
    X = rng.integers(-9, 9, (row_count, width)).astype(float)
    y = rng.normal(size=row_count)
    coef = rng.normal(size=width)
    for weights in np.ones(row_count), rng.random(row_count), np.arange(row_count) % 3:
        errors = X @ coef + 2 - y
        fractions = weights / weights.sum()
        value, *gradient = loss_and_gradient(convert(X), y, coef, 2, loss="squared", sample_weight=weights)
        assert value == approx(errors**2 @ fractions / 2, rel=1e-12)
        assert_allclose(np.r_[*gradient], errors * fractions @ np.c_[X, np.ones(row_count)], atol=1e-11)
    if convert is not np.int32:
        X[-1, -1] = np.nan
        with pytest.raises(ValueError, match=f"missing value .* at row {row_count - 1}, column {width - 1}"):
            loss_and_gradient(convert(X), y, 0 * coef, 2, loss="absolute")


@pytest.mark.parametrize("optimizer", ["plain", "momentum", "adagrad", "adam"])
@pytest.mark.parametrize(
    ("row_count", "width", "batch_size"), [(12, 3, 1), (12, 9, 4), (12, 3, 12), (40_000, 30, 20_000)]
)
def test_each_rule_matches_the_reference_update(rng, optimizer, row_count, width, batch_size):
    X = rng.normal(size=(row_count, width))
    y = np.arange(row_count) % 2
    point = np.zeros(width + 1)
    mean = 0
    squares = 0
    for step, start in enumerate([*range(0, row_count, batch_size)] * 2, start=1):
        rows = slice(start, start + batch_size)
        derivatives = 1 / (1 + np.exp(-X[rows] @ point[:-1] - point[-1])) - y[rows]
        gradient = np.r_[derivatives @ X[rows] / batch_size + 0.01 * point[:-1], derivatives.mean()]
        mean = 0.9 * mean + gradient * (0.1 if optimizer == "adam" else 1)
        squares = 0.999 * squares + 0.001 * gradient**2 if optimizer == "adam" else squares + gradient**2
        with np.errstate(invalid="ignore"):
            adam = mean / (1 - 0.9**step) / np.sqrt(squares / (1 - 0.999**step))
            directions = {
                "plain": gradient,
                "momentum": gradient + 0.9 * mean,
                "adagrad": gradient / np.sqrt(squares),
                "adam": adam,
            }
        point = point - 0.05 * np.nan_to_num(directions[optimizer])
    options = {"optimizer": optimizer, "batch_size": batch_size, "eta0": 0.05, "alpha": 0.01, "max_iter": 2}
    for rows in X, sparse.csr_array(X):
        result = gradient_descent(rows, y, loss="logistic", **options, **UNMODIFIED_SGD_OPTIONS)
        assert_allclose(np.r_[result.coef, result.intercept], point, atol=1e-9)


def test_inverse_scaling_divides_the_rate_by_the_epoch():
    options = UNMODIFIED_SGD_OPTIONS | {
        "learning_rate": "invscaling",
        "power_t": 1,
        "optimizer": "plain",
        "fit_intercept": False,
    }
    result = gradient_descent([[1]], [1], loss="squared", alpha=0, eta0=0.5, max_iter=3, **options)
    assert 1 - result.coef.item() == approx((1 - 0.5) * (1 - 0.5 / 2) * (1 - 0.5 / 3))
    assert result.history.tolist() == approx([0.5, 0.5**2 / 2, 0.375**2 / 2])
