"""Calls that compile the kernels which most programs use, for small and for large input."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastml
from fastml._runtime.arrays import Array

# Large and small inputs use different kernels.
ROW_COUNTS = (600_000, 300)
DTYPES = ("float32", "float64")

type Function = Callable[..., object]


class Sample(NamedTuple):
    """Synthetic data. `X` may have fewer rows than the columns."""

    y: Array
    scores: Array
    groups: Array
    X: Array
    weights: Array | None


def build_sample(row_count: int, dtype: str, is_weighted: bool) -> Sample:
    """Generate a deterministic sample."""
    rng = np.random.default_rng(0)
    scores = rng.random(row_count).astype(dtype)
    groups = rng.integers(0, row_count // 20, row_count)
    features = rng.normal(size=(row_count, 16)) + groups[:, np.newaxis] % 5
    X = features.astype(dtype)[: max(row_count // 10, 300)]
    y = (rng.random(row_count) < scores / 3).astype(np.int64)
    weights = groups % 3 + 1.0 if is_weighted else None
    return Sample(y, scores, groups, X, weights)


def _run_ranking(y: Array, scores: Array, groups: Array, X: Array, weights: Array | None) -> list[object]:
    metrics = fastml.metrics
    ungrouped: list[Function] = [metrics.roc_auc_score, metrics.average_precision_score, metrics.roc_curve]
    grouped: list[Function] = [metrics.group_auc_score, metrics.ndcg_score, metrics.mean_reciprocal_rank]
    return [
        *(function(y, scores, sample_weight=weights) for function in ungrouped),
        *(function(y, scores, groups=groups, sample_weight=weights) for function in grouped),
        metrics.ndcg_score(y, scores, groups=groups, k=10, sample_weight=weights),
    ]


def _run_classification(y: Array, scores: Array, groups: Array, X: Array, weights: Array | None) -> list[object]:
    metrics = fastml.metrics
    score_losses: list[Function] = [
        metrics.log_loss,
        metrics.brier_score_loss,
        metrics.hinge_loss,
        metrics.expected_calibration_error,
    ]
    regression_losses: list[Function] = [metrics.mean_squared_error, metrics.mean_absolute_error, metrics.huber_loss]
    strided_scores = np.c_[1 - scores, scores][:, 1]
    return [
        metrics.confusion_matrix(y, groups % 2, sample_weight=weights),
        *(function(y, scores, sample_weight=weights) for function in score_losses),
        metrics.log_loss(y, strided_scores, sample_weight=weights),
        *(function(scores**2, scores, sample_weight=weights) for function in regression_losses),
    ]


def _run_information(y: Array, scores: Array, groups: Array, X: Array, weights: Array | None) -> list[object]:
    information = fastml.information
    return [
        information.entropy(scores),
        information.kl_divergence(scores, scores[::-1]),
        information.mutual_information(y, groups % 90, sample_weight=weights),
        information.mutual_information(scores, scores**2, bins=16, sample_weight=weights),
    ]


def _truncate_weights(weights: Array | None, X: Array) -> Array | None:
    return None if weights is None else weights[: len(X)]


def _run_cluster(y: Array, scores: Array, groups: Array, X: Array, weights: Array | None) -> list[object]:
    fit = fastml.cluster.k_means(X, 24, sample_weight=_truncate_weights(weights, X), random_state=0)
    return [fit.centers, fit.inertia, fastml.cluster.nearest_center(X, fit.centers)]


def _run_mixture(y: Array, scores: Array, groups: Array, X: Array, weights: Array | None) -> list[object]:
    results: list[object] = []
    for covariance_type in "full", "diag":
        fit = fastml.mixture.gaussian_mixture(
            X, 5, covariance_type=covariance_type, sample_weight=_truncate_weights(weights, X), random_state=0
        )
        results.append((fit.covariances, fit.log_likelihood))
    return results


def _run_linear(y: Array, scores: Array, groups: Array, X: Array, weights: Array | None) -> list[object]:
    fit_model = functools.partial(
        fastml.linear.gradient_descent, X, sample_weight=_truncate_weights(weights, X), random_state=0
    )
    labels = y[: len(X)]
    targets = scores[: len(X)]
    return [
        fit_model(labels, loss="logistic").coef,
        fit_model(labels, loss="logistic", solver="sgd", tol=None, max_iter=3).coef,
        fit_model(targets, loss="squared").coef,
        fit_model(targets, loss="squared", solver="sgd", tol=None, max_iter=3).coef,
    ]


# Each function takes the fields of a `Sample`, and returns the results of its calls.
FAMILIES: dict[str, Callable[..., list[object]]] = {
    "ranking": _run_ranking,
    "classification": _run_classification,
    "information": _run_information,
    "cluster": _run_cluster,
    "mixture": _run_mixture,
    "linear": _run_linear,
}
