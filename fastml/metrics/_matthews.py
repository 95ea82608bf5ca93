"""The Matthews correlation coefficient, in Gorodkin's (2004) form for any number of classes."""

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.class_totals import ClassTotals
from fastml._runtime.arrays import Array
from fastml.metrics._registry import register_metric


@register_metric(
    "matthews_corrcoef",
    ClassTotals,
    aliases=["mcc"],
    bounds=(-1, 1),
    is_symmetric=True,
    undefined_reason="its labels or its predictions have only one class",
    undefined_value=0.0,
)
def compute_mcc(totals: ClassTotals) -> Array:
    """The correlation of the one-hot labels with the one-hot predictions."""
    true = _normalize(totals.true)
    predicted = _normalize(totals.predicted)
    covariance = totals.correct.sum(axis=-1) / totals.true.sum(axis=-1) - (true * predicted).sum(axis=-1)
    deviations = np.sqrt(_compute_variance(true) * _compute_variance(predicted))
    return np.where(deviations > 0, np.clip(covariance / deviations, -1, 1), np.nan)


@compute_mcc.register_gradient
def derive_mcc(totals: ClassTotals) -> ClassTotals:
    """The total weight is taken as the sum of `true`."""
    total_weight = totals.true.sum(axis=-1, keepdims=True)
    true = totals.true / total_weight
    predicted = totals.predicted / total_weight
    true_variance = _compute_variance(true)[..., np.newaxis]
    predicted_variance = _compute_variance(predicted)[..., np.newaxis]
    value = compute_mcc.formula(totals)[..., np.newaxis]
    by_covariance = 1 / np.sqrt(true_variance * predicted_variance)
    accuracy = totals.correct.sum(axis=-1, keepdims=True) / total_weight
    by_true = (accuracy - predicted) * by_covariance - value * ((1 - true) / true_variance + 1 / predicted_variance)
    by_predicted = value * predicted / predicted_variance - true * by_covariance
    return totals._replace(
        correct=np.broadcast_to(by_covariance / total_weight, true.shape),
        true=by_true / total_weight,
        predicted=by_predicted / total_weight,
    )


def _normalize(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _compute_variance(fractions: Array) -> Array:
    """The total variance of the one-hot classes. It is exactly 0 for one class."""
    return np.asarray((fractions * (1 - fractions)).sum(axis=-1))


@compute_mcc.register_function
def matthews_corrcoef(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The correlation of true and predicted classes, from -1 to 1. Random predictions give 0, at any class balance.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Returns
    -------
    float
        0, with an `UndefinedMetricWarning`, if either column has only one class.

    Examples
    --------
    >>> round(matthews_corrcoef([1, 1, 1, 0], [1, 0, 1, 1]), 4)
    -0.3333
    """
    return compute_mcc.compute_from_rows(y_true, y_pred, sample_weight)
