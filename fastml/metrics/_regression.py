"""Regression losses, for one output or several."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import EXACT_INTEGERS, check_same_rows, check_same_shape
from fastml._inputs.numbers import MAX_FLOAT, as_unchecked_weights, as_weights, check_finite, shift_for_exact_difference
from fastml._inputs.options import as_positive, check_choice
from fastml._losses.kernels.losses import Absolute, Huber, RowLoss, Squared
from fastml._losses.loss_sums import LossSums, compute_loss_sums, compute_output_loss_sums
from fastml._runtime.arrays import Array
from fastml.metrics._averaging import compute_weighted_mean
from fastml.metrics._loss_means import FINITE_BOUNDS, MeanLoss, as_outputs, compute_mean_loss
from fastml.metrics._loss_metrics import register_mean_loss
from fastml.metrics._metric import Metric, Parameter
from fastml.metrics._registry import register_metric
from fastml.metrics._statistics import CompiledLoss, Moments

type Multioutput = Literal["uniform_average", "raw_values"] | ArrayLike
_SQUARED = Squared()
_ABSOLUTE = Absolute()
# The largest integer that float64 represents exactly, and that no other integer rounds to.
_MAX_EXACT_INTEGER = EXACT_INTEGERS - 1.0
# The `dtype.char` of each 64-bit integer type, whose values can exceed that.
_INT64_TYPE_CODES = "lLqQ"

MSE = register_mean_loss("mse", CompiledLoss(lambda _: _SQUARED))
MAE = register_mean_loss("mae", CompiledLoss(lambda _: _ABSOLUTE))
HUBER = register_mean_loss(
    "huber",
    CompiledLoss(lambda _, delta: Huber(delta)),
    parameter=Parameter("delta", default=1.0),
    convention="delta is {delta:g}",
)


@register_metric("rmse", Moments, terms=MSE.terms, bounds=(0, math.inf), higher_is_better=False)
def compute_rmse(moments: Moments) -> Array:
    """The root of the mean squared error."""
    return np.asarray(np.sqrt(moments.means[..., 0]))


@compute_rmse.register_gradient
def derive_rmse(moments: Moments) -> Moments:
    """Where every error is 0, the derivative is arbitrary but must be finite."""
    return Moments(0.5 / np.sqrt(np.where(moments.means > 0, moments.means, 1)))


@MSE.register_function
def mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Any:
    """The mean of (y_pred - y_true)², computed in float64 whatever the dtypes.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_outputs)
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    multioutput : {"uniform_average", "raw_values"} or array-like of shape (n_outputs,)
        The mean over the outputs, each output's value, or the mean under these weights.

    Examples
    --------
    >>> mean_squared_error([1, 2], [1, 4])
    2.0
    """
    return _evaluate_loss(_SQUARED, y_true, y_pred, sample_weight, multioutput)


@compute_rmse.register_function
def root_mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Any:
    """The square root of each output's `mean_squared_error`, whose arguments it takes.

    Examples
    --------
    >>> root_mean_squared_error([0, 0], [3, -3])
    3.0
    """
    squared_loss = compute_regression_loss(_SQUARED, y_true, y_pred, sample_weight)
    return finalize_outputs(compute_rmse, squared_loss.mean, multioutput)


@MAE.register_function
def mean_absolute_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Any:
    """The mean of |y_pred - y_true|. The arguments are as for `mean_squared_error`.

    Examples
    --------
    >>> mean_absolute_error([1, 2], [1, 4])
    1.0
    """
    return _evaluate_loss(_ABSOLUTE, y_true, y_pred, sample_weight, multioutput)


@HUBER.register_function
def huber_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    delta: float = 1.0,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Any:
    """The mean of r²/2 for errors r up to `delta`, and of delta·|r| - delta²/2 for larger ones.

    The other arguments are as for `mean_squared_error`.

    Examples
    --------
    >>> huber_loss([0, 0], [0.5, 3])
    1.3125
    """
    return _evaluate_loss(Huber(as_positive(delta, "delta")), y_true, y_pred, sample_weight, multioutput)


def _evaluate_loss(
    loss: RowLoss, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None, multioutput: Multioutput
) -> float | Array:
    may_pool_outputs = type(multioutput) is str and multioutput == "uniform_average"
    mean_loss = compute_regression_loss(loss, y_true, y_pred, sample_weight, may_pool_outputs)
    return _combine_outputs(mean_loss.mean, multioutput)


def compute_regression_loss(
    loss: RowLoss, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None, may_pool_outputs: bool = False
) -> MeanLoss:
    """The mean loss of each output. With `may_pool_outputs`, unweighted matrices are flattened to give one mean."""
    targets = as_outputs(y_true, "y_true")
    predictions = as_outputs(y_pred, "y_pred")
    weights = as_unchecked_weights(sample_weight)
    if targets.shape != predictions.shape or weights is not None:
        check_same_shape(targets, predictions, "y_pred")
        check_same_rows(y_true=targets, sample_weight=weights)
    if targets.ndim == 2 and may_pool_outputs and weights is None:
        targets = targets.ravel()
        predictions = predictions.ravel()
    elif targets.ndim == 2:
        weights = as_weights(weights)  # The kernel for several outputs does not validate them.
    sums = _sum_loss(loss, targets, predictions, weights)
    return compute_mean_loss(sums, lambda scaled: _sum_loss(loss, targets, predictions, scaled), weights)


def _sum_loss(loss: RowLoss, targets: Array, predictions: Array, weights: Array | None) -> LossSums:
    """Return valid sums, or raise for the first invalid value."""
    compute_sums = compute_loss_sums if targets.ndim == 1 else compute_output_loss_sums
    max_target = _MAX_EXACT_INTEGER if targets.dtype.char in _INT64_TYPE_CODES else MAX_FLOAT
    max_prediction = _MAX_EXACT_INTEGER if predictions.dtype.char in _INT64_TYPE_CODES else MAX_FLOAT
    bounds = None if max_target == max_prediction == MAX_FLOAT else (-max_prediction, max_prediction, max_target)
    sums = compute_sums(loss, bounds, targets, predictions, weights)
    if sums.is_valid:
        return sums
    check_finite(targets, "y_true")
    check_finite(predictions, "y_pred")
    as_weights(weights)
    # The input is valid, so the first pass failed only because some values are very large.
    shifted_targets, shifted_predictions = shift_for_exact_difference(targets, predictions)
    return compute_sums(loss, FINITE_BOUNDS, shifted_targets, shifted_predictions, weights)


def finalize_outputs(metric: Metric, means: float | Array, multioutput: Multioutput) -> float | Array:
    """Apply the metric's formula to each output's mean loss, and combine the results as `multioutput` specifies."""
    values = metric.formula(Moments(np.reshape(means, (-1, 1))))
    return _combine_outputs(values, multioutput)


def _combine_outputs(values: float | Array, multioutput: Multioutput) -> float | Array:
    """Each output's value, or their mean. `values` is a float or has the shape (outputs,)."""
    if isinstance(multioutput, str) and multioutput == "uniform_average":
        return float(values if isinstance(values, float) else values.sum() / values.size)
    output_values = np.atleast_1d(values)
    if isinstance(multioutput, str):
        check_choice(multioutput, "multioutput", ("uniform_average", "raw_values"))
        return output_values
    output_weights = as_weights(multioutput, name="multioutput")
    if output_weights is not None and output_weights.size != output_values.size:
        raise ValueError(f"multioutput has {output_weights.size} weights, but there are {output_values.size} outputs")
    return compute_weighted_mean(output_values, output_weights)


MSE.register_batch_sum(partial(compute_regression_loss, _SQUARED))
compute_rmse.register_batch_sum(partial(compute_regression_loss, _SQUARED))
MAE.register_batch_sum(partial(compute_regression_loss, _ABSOLUTE))
HUBER.register_batch_sum(lambda *batch, delta: compute_regression_loss(Huber(as_positive(delta, "delta")), *batch))
