"""The public functions and registry entries of the losses of class probabilities and scores."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._losses.kernels.losses import Hinge, LogLoss, SoftLogLoss, Squared, compute_log_loss_bounds
from fastml._runtime.arrays import Array
from fastml.metrics._loss_metrics import register_mean_loss
from fastml.metrics._registry import register_metric
from fastml.metrics._scored_sums import (
    EPSILON,
    compute_brier_loss,
    compute_hinge_loss,
    compute_log_loss,
    divide_by_entropy,
)
from fastml.metrics._statistics import CompiledLoss, Moments


def _build_log_loss(target_dtype: np.dtype) -> LogLoss | SoftLogLoss:
    loss_type = SoftLogLoss if target_dtype.kind == "f" else LogLoss
    return loss_type(*compute_log_loss_bounds(EPSILON))


LOG_LOSS = register_mean_loss(
    "log_loss",
    CompiledLoss(_build_log_loss),
    prediction="probability",
    convention="in nats, with probabilities clipped at 2.2e-16",
)
BRIER = register_mean_loss(
    "brier", CompiledLoss(lambda _: Squared()), upper_bound=1, aliases=["brier_score"], prediction="probability"
)
HINGE = register_mean_loss("hinge", CompiledLoss(lambda _: Hinge()), prediction="margin")


@register_metric(
    "normalized_entropy",
    Moments,
    prediction="probability",
    terms=[*LOG_LOSS.terms, lambda targets, _: targets],
    bounds=(0, math.inf),
    higher_is_better=False,
    undefined_reason="it has only one class",
    convention="log loss over the entropy of each slice's own mean label",
)
def compute_normalized_entropy(moments: Moments) -> Array:
    """The mean log loss divided by the entropy of the mean label, for two classes."""
    mean_loss = moments.means[..., 0]
    positive_rate = moments.means[..., 1]
    return np.asarray(mean_loss / _compute_binary_entropy(positive_rate))


@compute_normalized_entropy.register_gradient
def derive_normalized_entropy(moments: Moments) -> Moments:
    """The derivatives with respect to the mean loss and the mean label."""
    rate = moments.means[..., 1]
    by_loss = 1 / _compute_binary_entropy(rate)
    by_rate = -compute_normalized_entropy.formula(moments) * np.log((1 - rate) / rate) * by_loss
    return Moments(np.stack([by_loss, by_rate], axis=-1))


def _compute_binary_entropy(rate: Array) -> Array:
    """In nats. It is NaN where `rate` is 0 or 1."""
    return np.asarray(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate))


LOG_LOSS.register_batch_sum(compute_log_loss)
compute_normalized_entropy.register_batch_sum(compute_log_loss)
BRIER.register_batch_sum(compute_brier_loss)
HINGE.register_batch_sum(compute_hinge_loss)


@LOG_LOSS.register_function
def log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike | None = None,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    from_logits: bool = False,
    eps: float = EPSILON,
    y_pred: ArrayLike | None = None,
) -> float:
    """Cross-entropy: the mean of -log p(true class), in nats.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or (n_rows, n_classes)
        Class labels; or soft targets, as probabilities of the positive class or a matrix of distributions.
    y_proba : array-like of shape (n_rows,) or (n_rows, n_classes)
        Probabilities of the larger of two labels, or of each class in sorted order.
    normalize : bool
        False gives the sum instead of the mean.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    labels : array-like, optional
        All the classes, sorted, if `y_true` lacks some.
    from_logits : bool
        Read `y_proba` as logits, which need no clipping.
    eps : float in [0, 0.5)
        Probabilities are clipped to [eps, 1 - eps]. The default is float64's epsilon, whatever their dtype.
    y_pred : array-like, optional
        An alias of `y_proba`, as in scikit-learn.

    Examples
    --------
    >>> round(log_loss(["no", "yes"], [0.1, 0.8]), 4)
    0.1643
    >>> round(log_loss([0.25, 1], [-1.0, 2.0], from_logits=True), 4)
    0.3451
    """
    predictions = y_pred if y_proba is None else y_proba
    if predictions is None or (y_proba is not None and y_pred is not None):
        raise TypeError("log_loss takes the predictions once, as y_proba")
    loss = compute_log_loss(y_true, predictions, sample_weight, labels, from_logits, eps)
    return float(loss.mean if normalize else loss.total)


@compute_normalized_entropy.register_function
def normalized_entropy(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    from_logits: bool = False,
    eps: float = EPSILON,
) -> float:
    """`log_loss` divided by the entropy of the weighted mean label. Always predicting that mean gives 1.

    The arguments are as for `log_loss`. With only one class it is NaN, with an `UndefinedMetricWarning`.

    Examples
    --------
    >>> round(normalized_entropy([0, 0, 0, 1], [0.25] * 4), 12)
    1.0
    """
    loss = compute_log_loss(y_true, y_proba, sample_weight, labels, from_logits, eps)
    return divide_by_entropy(loss.mean, loss.compute_class_weights())


@BRIER.register_function
def brier_score_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    labels: ArrayLike | None = None,
    scale_by_half: bool | Literal["auto"] = "auto",
) -> float:
    """The mean over rows of Σ (probability - 1 for the true class)², halved by default for two classes.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
    y_proba : array-like of shape (n_rows,) or (n_rows, n_classes)
        Probabilities of the positive class, or of each class in sorted order.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    pos_label : optional
        The positive class of one column of probabilities. By default, the larger number.
    labels : array-like, optional
        All the classes, sorted, if `y_true` lacks some.
    scale_by_half : bool or "auto"
        Halving changes the range from [0, 2] to [0, 1].

    Examples
    --------
    >>> brier_score_loss([0, 1], [0.5, 1])
    0.125
    """
    return float(compute_brier_loss(y_true, y_proba, sample_weight, pos_label, labels, scale_by_half).mean)


@HINGE.register_function
def hinge_loss(
    y_true: ArrayLike,
    pred_decision: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean of max(0, 1 - margin).

    For two classes the margin is the score, negated for the smaller label. For several it is the true class's
    score minus the highest other score, as Crammer and Singer define it.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
    pred_decision : array-like of shape (n_rows,) or (n_rows, n_classes)
        Scores for the larger of two labels, or for each class in sorted order.
    labels : array-like, optional
        All the classes, sorted, if `y_true` lacks some.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Examples
    --------
    >>> hinge_loss([-1, 1], [-2.0, 0.5])
    0.25
    """
    return float(compute_hinge_loss(y_true, pred_decision, sample_weight, labels).mean)
