"""Extreme or malformed input gives the correct result or an early ValueError, in bounded memory.

This module is also run with Numba's bounds checks enabled.
"""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from fastml import cluster, estimators, information, linear, metrics, mixture, streaming, validation

Y = np.arange(6) % 2
PROBABILITIES = np.linspace(0.1, 0.9, 6)
X = np.arange(12.0).reshape(6, 2) ** 2
HUGE_COUNT = 10**12
DISTINCT_LABELS = np.arange(70_000)


@pytest.fixture(autouse=True)
def check_peak_memory():
    tracemalloc.start()
    yield
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 400e6  # This includes the memory for compiling kernels.


def fit_and_override(model, **attributes):
    """Fit `model`, and then overwrite its fitted `attributes`."""
    model.set_params(random_state=0).fit(X, Y)
    vars(model).update(attributes)
    return model


def build_malformed_csr(**arrays):
    """A CSR matrix with the shape of `X`, whose internal `arrays` are replaced without validation."""
    matrix = sparse.csr_array(X + 1)
    vars(matrix).update({name: np.array(values) for name, values in arrays.items()})
    return matrix


INVALID_CALLS = {
    "bins": lambda: information.histogram(PROBABILITIES, bins=HUGE_COUNT),
    "negative bins": lambda: information.histogram(PROBABILITIES, bins=-1),
    "dense histogram cells": lambda: (
        information.histogram(PROBABILITIES, PROBABILITIES, PROBABILITIES, bins=1000).counts
    ),
    "calibration bins": lambda: metrics.calibration_curve(Y, PROBABILITIES, n_bins=HUGE_COUNT),
    "streamed bins": lambda: streaming.Calibration(HUGE_COUNT),
    "classes of a matrix": lambda: metrics.confusion_matrix(DISTINCT_LABELS, DISTINCT_LABELS),
    "listed classes": lambda: metrics.confusion_matrix(Y, Y, labels=DISTINCT_LABELS),
    "columns of all pairs": lambda: information.mutual_information_matrix(np.ones((2, 70_000), "u1")),
    "k": lambda: metrics.precision_at_k([Y], [PROBABILITIES], k=-1),
    "clusters": lambda: cluster.k_means(X, HUGE_COUNT),
    "trials": lambda: cluster.kmeans_plusplus(X, 2, n_local_trials=HUGE_COUNT),
    "centres with too few features": lambda: cluster.nearest_center(X, X[:, :1]),
    "no centres": lambda: cluster.nearest_center(X, X[:0]),
    "too few initial centres": lambda: cluster.k_means(X, 3, init=X[:2]),
    "replaced centres": lambda: fit_and_override(estimators.KMeans(2), cluster_centers_=np.eye(3)).transform(X),
    "more centres in partial_fit": lambda: fit_and_override(estimators.KMeans(2), cluster_centers_=X).partial_fit(X),
    "components": lambda: mixture.gaussian_mixture(X, HUGE_COUNT),
    "weights of components": lambda: mixture.e_step(X, [1], X[:2], [np.eye(2)] * 2),
    "replaced means": lambda: fit_and_override(estimators.GaussianMixture(2), means_=X).predict(X),
    "samples": lambda: estimators.GaussianMixture().fit(X).sample(HUGE_COUNT),
    "replaced coefficients": lambda: fit_and_override(estimators.SGDClassifier(), coef_=np.ones((1, 3))).predict(X),
    "replaced intercepts": lambda: fit_and_override(estimators.SGDClassifier(), intercept_=np.ones(3)).predict(X),
    "more coefficients than classes": lambda: fit_and_override(estimators.SGDClassifier(), coef_=X).predict(X),
    "more features in partial_fit": lambda: fit_and_override(estimators.SGDRegressor()).partial_fit(
        np.c_[X, X], PROBABILITIES
    ),
    "classes of a linear model": lambda: linear.gradient_descent(
        sparse.eye_array(70_000), DISTINCT_LABELS, loss="hinge"
    ),
    "CSR columns": lambda: linear.gradient_descent(build_malformed_csr(indices=[0, 2**40] * 6), Y, loss="hinge"),
    "CSR columns in a prediction": lambda: fit_and_override(estimators.SGDRegressor()).predict(
        build_malformed_csr(indices=[0, -1] * 6)
    ),
    "CSR offsets": lambda: linear.loss_and_gradient(
        build_malformed_csr(indptr=[0, 2, 4, 6, 8, 10, 99]), PROBABILITIES, [1, 1], 0, loss="huber"
    ),
    "CSR with short data": lambda: linear.gradient_descent(build_malformed_csr(data=[1.0]), Y, loss="hinge"),
    "CSR with fractional columns": lambda: linear.gradient_descent(
        build_malformed_csr(indices=[0, 0.5] * 6), Y, loss="hinge"
    ),
    "copies": lambda: validation.augment(X, Y, copies=HUGE_COUNT),
    "folds": lambda: validation.cross_validate(estimators.SGDClassifier(), X, Y, cv=HUGE_COUNT),
    "rows of a fold": lambda: validation.cross_validate(estimators.SGDClassifier(), X, Y, cv=[([0, 1], [99])]),
}


@pytest.mark.parametrize("case", INVALID_CALLS)
def test_an_invalid_call_raises_value_error(case):
    with pytest.raises(ValueError, match=r"\w"):
        INVALID_CALLS[case]()


@pytest.mark.parametrize("row_count", [6, 6000, 300_000])
@pytest.mark.parametrize(
    "label_pair",
    [np.int64([-(2**63), 2**63 - 1]), np.uint64([0, 2**64 - 1]), np.int8([-128, 127]), np.array([-1e308, 1e308])],
    ids=lambda label_pair: label_pair.dtype.name,
)
def test_results_do_not_depend_on_label_magnitudes(rng, row_count, label_pair):
    y = np.arange(row_count) % 2
    predicted = (np.arange(row_count) == row_count - 2).astype(int)
    scores = rng.random(row_count)
    for metric in metrics.confusion_matrix, metrics.accuracy_score, information.mutual_information:
        np.testing.assert_allclose(metric(label_pair[y], label_pair[predicted]), metric(y, predicted))
    for metric in metrics.roc_auc_score, metrics.log_loss:
        assert metric(label_pair[y], scores) == metric(y, scores)
    expected = metrics.ndcg_score(y, scores, groups=predicted)
    assert metrics.ndcg_score(y, scores, groups=label_pair[predicted]) == expected


@pytest.mark.parametrize("k", [2**31, 2**63, 10**30])
def test_a_huge_k_covers_the_entire_list(k):
    for metric in metrics.ndcg_score, metrics.recall_at_k, metrics.mean_average_precision, metrics.mean_reciprocal_rank:
        assert metric([Y], [PROBABILITIES], k=k) == metric([Y], [PROBABILITIES], k=6)
    assert metrics.precision_at_k([Y], [PROBABILITIES], k=k) == pytest.approx(3 / k)


def test_a_huge_max_iter_runs_until_convergence():
    assert cluster.k_means(X, 2, max_iter=10**30, init=X[:2]).n_iter < 9
    assert mixture.gaussian_mixture(X, 1, max_iter=10**30).converged
    assert linear.gradient_descent(X, PROBABILITIES, loss="squared", max_iter=10**30).converged


def test_a_saved_state_with_the_wrong_shape_is_rejected(tmp_path):
    path = tmp_path / "state.npz"
    streaming.BoundedAuc().update(Y, PROBABILITIES).save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays["totals"] = arrays["totals"][:, :1]
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="damaged"):
        streaming.load(path)


def test_a_huge_batch_size_equals_a_full_batch():
    options = {"loss": "squared", "max_iter": 5, "tol": None}
    expected = linear.gradient_descent(X, PROBABILITIES, batch_size=6, **options)
    actual = linear.gradient_descent(X, PROBABILITIES, batch_size=10**30, **options)
    assert actual.coef.tolist() == expected.coef.tolist()
