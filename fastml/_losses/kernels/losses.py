"""The value and the derivative of each loss with one prediction per row, on vectors. Metrics and solvers use both.

In the formulas, y is the target and f is the prediction. Two classes have the targets 0 and 1.
"""

import math
from typing import NamedTuple

from fastml._runtime.jit import implements, inline
from fastml._runtime.simd import Lanes, absolute, exp, fma, full, log_of_sum, negate, select
from fastml._runtime.vector_math import clamp, maximum


class Squared(NamedTuple):
    """factor · (f - y)²."""

    factor: float = 1.0


class Absolute(NamedTuple):
    """|f - y|."""


class Huber(NamedTuple):
    """For the residual r = f - y: r²/2 up to |r| = δ, and δ|r| - δ²/2 beyond."""

    delta: float


class Hinge(NamedTuple):
    """max(0, 1 - f) for the positive class, and max(0, 1 + f) for the negative class."""


class Logistic(NamedTuple):
    """Cross-entropy, where f is a logit. Targets may be soft."""


class LogLoss(NamedTuple):
    """Cross-entropy, where f is a probability. Each -log p is clipped to [min_loss, max_loss]."""

    min_loss: float
    max_loss: float


class SoftLogLoss(NamedTuple):
    """As `LogLoss`, for soft targets, which need two logarithms."""

    min_loss: float
    max_loss: float


type RowLoss = Squared | Absolute | Huber | Hinge | Logistic | LogLoss | SoftLogLoss


def compute_loss(loss: RowLoss, target: Lanes, prediction: Lanes) -> Lanes:
    """The loss of each lane. For kernels only."""
    raise NotImplementedError


def compute_loss_derivative(loss: RowLoss, target: Lanes, prediction: Lanes) -> Lanes:
    """The derivative of `compute_loss` with respect to `prediction`. For kernels only."""
    raise NotImplementedError


@inline
def multiply_ignoring_zero(weight: Lanes, value: Lanes) -> Lanes:
    """``weight * value`` where `weight` is positive, and otherwise 0, even if `value` is infinite or NaN."""
    zero = full(weight, 0)
    return select(zero < weight, weight * value, zero)


@implements(compute_loss, Squared)
def _compute_squared(loss: Squared, target: Lanes, prediction: Lanes) -> Lanes:
    residual = prediction - target
    factor: Lanes = full(prediction, loss.factor)
    return residual * residual * factor


@implements(compute_loss_derivative, Squared)
def _compute_squared_derivative(loss: Squared, target: Lanes, prediction: Lanes) -> Lanes:
    curvature: Lanes = full(prediction, 2 * loss.factor)
    return (prediction - target) * curvature


@implements(compute_loss, Absolute)
def _compute_absolute(loss: Absolute, target: Lanes, prediction: Lanes) -> Lanes:
    distance: Lanes = absolute(prediction - target)
    return distance


@implements(compute_loss_derivative, Absolute)
def _compute_absolute_derivative(loss: Absolute, target: Lanes, prediction: Lanes) -> Lanes:
    one: Lanes = full(prediction, 1)
    return select(target < prediction, one, select(prediction < target, full(prediction, -1), full(prediction, 0)))


@implements(compute_loss, Huber)
def _compute_huber(loss: Huber, target: Lanes, prediction: Lanes) -> Lanes:
    distance = absolute(prediction - target)
    clipped = clamp(distance, 0, loss.delta)
    value: Lanes = clipped * fma(clipped, full(prediction, -0.5), distance)
    return value


@implements(compute_loss_derivative, Huber)
def _compute_huber_derivative(loss: Huber, target: Lanes, prediction: Lanes) -> Lanes:
    clipped: Lanes = clamp(prediction - target, -loss.delta, loss.delta)
    return clipped


@implements(compute_loss, Hinge)
def _compute_hinge(loss: Hinge, target: Lanes, prediction: Lanes) -> Lanes:
    one = full(prediction, 1)
    negated_sign = fma(target, full(prediction, -2), one)
    value: Lanes = maximum(fma(negated_sign, prediction, one), full(prediction, 0))
    return value


@implements(compute_loss_derivative, Hinge)
def _compute_hinge_derivative(loss: Hinge, target: Lanes, prediction: Lanes) -> Lanes:
    zero = full(prediction, 0)
    is_violated = zero < compute_loss(loss, target, prediction)
    negated_sign: Lanes = fma(target, full(prediction, -2), full(prediction, 1))
    return select(is_violated, negated_sign, zero)


@implements(compute_loss, Logistic)
def _compute_logistic(loss: Logistic, target: Lanes, prediction: Lanes) -> Lanes:
    """Computed as m·|f| + log(1 + exp(-|f|)), where m is the target of the less probable class. It cannot overflow."""
    one = full(prediction, 1)
    misclassified = select(prediction < full(prediction, 0), target, one - target)
    magnitude = absolute(prediction)
    linear_term = multiply_ignoring_zero(misclassified, magnitude)
    log_term: Lanes = log_of_sum(one, exp(negate(magnitude)))
    return linear_term + log_term


@implements(compute_loss_derivative, Logistic)
def _compute_logistic_derivative(loss: Logistic, target: Lanes, prediction: Lanes) -> Lanes:
    return _compute_sigmoid(prediction) - target


@inline
def _compute_sigmoid(logits: Lanes) -> Lanes:
    one = full(logits, 1)
    probabilities: Lanes = one / (one + exp(negate(logits)))
    return probabilities


@implements(compute_loss, LogLoss)
def _compute_log_loss(loss: LogLoss, target: Lanes, prediction: Lanes) -> Lanes:
    return _compute_negative_log(loss, target, prediction)


@implements(compute_loss, SoftLogLoss)
def _compute_soft_log_loss(loss: SoftLogLoss, target: Lanes, prediction: Lanes) -> Lanes:
    one = full(prediction, 1)
    positive_term = multiply_ignoring_zero(target, _compute_negative_log(loss, one, prediction))
    negative_term = multiply_ignoring_zero(one - target, _compute_negative_log(loss, full(prediction, 0), prediction))
    return positive_term + negative_term


@inline
def _compute_negative_log(loss: LogLoss | SoftLogLoss, target: Lanes, prediction: Lanes) -> Lanes:
    """-log f where `target` is 1, and -log(1 - f) where it is 0, clipped to the bounds of `loss`."""
    signed = select(target == full(prediction, 0), negate(prediction), prediction)
    log_probability = log_of_sum(full(prediction, 1) - target, signed)
    clipped: Lanes = clamp(negate(log_probability), loss.min_loss, loss.max_loss)
    return clipped


def compute_log_loss_bounds(eps: float) -> tuple[float, float]:
    """The minimum and the maximum of -log p, for p clipped to [eps, 1 - eps]."""
    min_loss = -math.log1p(-eps)
    max_loss = -math.log(eps) if eps else math.inf
    return min_loss, max_loss
