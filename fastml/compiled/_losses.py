"""Mean losses, with one prediction for each row. Two classes are 0 and 1, or -1 and 1."""

import math
import sys

import numpy as np

from fastml._losses.kernels.loss_sums import Bounds, sum_losses
from fastml._losses.kernels.losses import (
    Absolute,
    Hinge,
    Huber,
    Logistic,
    LogLoss,
    RowLoss,
    Squared,
    compute_log_loss_bounds,
)
from fastml._runtime.arrays import Array
from fastml._runtime.jit import allocating_kernel, always_inline
from fastml.compiled._columns import as_numeric_column, as_positive_mask, as_weights
from fastml.compiled._errors import call_kernel

_MAX_FLOAT = sys.float_info.max
_MAX_EXACT_INTEGER = 2.0**53 - 1
_MIN_LOG_LOSS, _MAX_LOG_LOSS = compute_log_loss_bounds(sys.float_info.epsilon)
_PROBABILITY_BOUNDS = (0.0, 1.0, 1.0)
_LOGIT_BOUNDS = (-math.inf, math.inf, 1.0)
_MARGIN_BOUNDS = (-_MAX_FLOAT, _MAX_FLOAT, 1.0)


@allocating_kernel
def _normalize_weights(weights: Array | None) -> None:
    """Scale `weights` in place to a maximum of 1, which keeps their products with losses in range."""
    if weights is not None:
        weights /= weights.max()


@allocating_kernel
def _compute_mean_loss(
    loss: RowLoss, bounds: Bounds, y_true: Array, y_pred: Array, sample_weight: Array | None
) -> float:
    """Each array is one column, with the same row count."""
    row_count = len(y_true)
    targets = as_numeric_column(y_true, row_count)
    predictions = as_numeric_column(y_pred, row_count)
    weights = as_weights(sample_weight, row_count)
    _normalize_weights(weights)
    total, total_weight, is_valid = sum_losses(loss, bounds, targets, None, predictions, weights, None)
    if not is_valid:
        raise ValueError("a value is NaN, infinite, an integer past 2**53, or a probability outside [0, 1]")
    return total / total_weight


@allocating_kernel
def _get_max_magnitude(values: Array) -> float:
    """The magnitude up to which float64 represents the dtype of `values` exactly."""
    return _MAX_FLOAT if isinstance(values.flat[0], (float, np.float32)) else _MAX_EXACT_INTEGER


@allocating_kernel
def _compute_regression_loss(loss: RowLoss, y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    targets = as_numeric_column(y_true, len(y_true))
    predictions = as_numeric_column(y_pred, len(y_true))
    max_prediction = _get_max_magnitude(predictions)
    bounds = (-max_prediction, max_prediction, _get_max_magnitude(targets))
    return _compute_mean_loss(loss, bounds, targets, predictions, sample_weight)


@allocating_kernel
def _compute_binary_loss(
    loss: RowLoss, bounds: Bounds, y_true: Array, y_pred: Array, sample_weight: Array | None
) -> float:
    return _compute_mean_loss(loss, bounds, as_positive_mask(y_true), y_pred, sample_weight)


@allocating_kernel
def _compute_huber_loss(delta: float, y_true: Array, y_pred: Array, sample_weight: Array | None) -> float:
    if not 0 < delta < math.inf:
        raise ValueError("delta must be a finite number above 0")
    return _compute_regression_loss(Huber(np.float64(delta)), y_true, y_pred, sample_weight)


@always_inline
def mean_squared_error(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """The mean of (y_pred - y_true)².

    Examples
    --------
    >>> mean_squared_error(np.array([1.0, 2.0]), np.array([1.0, 4.0]))
    2.0
    """
    return call_kernel(_compute_regression_loss, (Squared(1.0), y_true, y_pred, sample_weight))


@always_inline
def mean_absolute_error(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """The mean of |y_pred - y_true|."""
    return call_kernel(_compute_regression_loss, (Absolute(), y_true, y_pred, sample_weight))


@always_inline
def huber_loss(y_true: Array, y_pred: Array, sample_weight: Array | None = None, delta: float = 1.0) -> float:
    """The mean of r²/2 for errors r up to `delta`, and of delta·|r| - delta²/2 for larger ones."""
    return call_kernel(_compute_huber_loss, (delta, y_true, y_pred, sample_weight))


@always_inline
def log_loss(y_true: Array, y_proba: Array, sample_weight: Array | None = None, from_logits: bool = False) -> float:
    """The mean of -log p(true class), with probabilities clipped at float64's epsilon."""
    if from_logits:
        return call_kernel(_compute_binary_loss, (Logistic(), _LOGIT_BOUNDS, y_true, y_proba, sample_weight))
    loss = LogLoss(_MIN_LOG_LOSS, _MAX_LOG_LOSS)
    return call_kernel(_compute_binary_loss, (loss, _PROBABILITY_BOUNDS, y_true, y_proba, sample_weight))


@always_inline
def brier_score_loss(y_true: Array, y_proba: Array, sample_weight: Array | None = None) -> float:
    """The mean of (y_proba - y)², where y is 1 for the positive class and otherwise 0."""
    return call_kernel(_compute_binary_loss, (Squared(1.0), _PROBABILITY_BOUNDS, y_true, y_proba, sample_weight))


@always_inline
def hinge_loss(y_true: Array, pred_decision: Array, sample_weight: Array | None = None) -> float:
    """The mean of max(0, 1 - margin)."""
    return call_kernel(_compute_binary_loss, (Hinge(), _MARGIN_BOUNDS, y_true, pred_decision, sample_weight))
