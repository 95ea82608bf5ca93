"""Each loss's first and second derivatives with respect to the margins, which have the shape (outputs, rows).

A non-smooth loss is a maximum of linear functions of the margins, one for each derivative in a feasible set. Its
derivatives here are those of the soft maximum at a `temperature` (Nesterov, 2005, "Smooth minimization of non-smooth
functions"). Any feasible derivative gives a lower bound on the loss itself, and those bounds give a duality gap.
"""

from typing import NamedTuple

import numpy as np

from fastml._losses.kernels.class_losses import ClassHinge, Loss, Softmax
from fastml._losses.kernels.losses import Absolute, Hinge, Huber, Logistic, Squared
from fastml._runtime.arrays import Array

# Past this, an exponential would be subnormal, and a product with it would be slow.
_MAX_EXPONENT = 300


class Derivatives(NamedTuple):
    """A row's Hessian is diag(curvatures), less curvatures·probabilitiesᵀ if there are several outputs."""

    first: Array
    curvatures: Array  # The second derivatives.
    probabilities: Array | None = None

    def multiply(self, margin_changes: Array) -> Array:
        """The change of the first derivatives for a change of the margins."""
        if self.probabilities is None:
            return np.asarray(self.curvatures * margin_changes)
        result = self.curvatures * (margin_changes - np.einsum("kn,kn->n", self.probabilities, margin_changes))
        return np.asarray(result - self.probabilities * result.sum(axis=0))  # The sum is the top class's rounding.


def is_nonsmooth(loss: Loss) -> bool:
    """Huber's loss counts, because its second derivative jumps to 0."""
    return isinstance(loss, Hinge | ClassHinge | Absolute | Huber)


def compute_derivatives(loss: Loss, targets: Array, margins: Array, temperature: float) -> Derivatives:
    """`temperature` is in the units of the margins, and applies only to a non-smooth loss."""
    match loss:
        case Squared():
            return Derivatives(margins - targets, np.ones(margins.shape))
        case Logistic():
            return _compute_logistic_derivatives(targets, margins)
        case Hinge():
            logistic = _compute_logistic_derivatives(targets, (margins - (2.0 * targets - 1)) / temperature)
            return Derivatives(logistic.first, logistic.curvatures / temperature)
        case Absolute():
            logistic = _compute_logistic_derivatives(0.5, (margins - targets) / temperature)
            return Derivatives(2 * logistic.first, 2 * logistic.curvatures / temperature)
        case Huber():
            return _compute_huber_derivatives(loss.delta, margins - targets, temperature)
        case Softmax():
            return _compute_softmax_derivatives(encode_one_hot(targets, margins), margins, 1.0)
    is_target = encode_one_hot(targets, margins)
    return _compute_softmax_derivatives(is_target, margins - is_target, temperature)


def _compute_logistic_derivatives(targets: Array | float, logits: Array) -> Derivatives:
    """Computed from the smaller probability, which keeps a tiny derivative precise."""
    tail = np.exp(-np.minimum(np.abs(logits), _MAX_EXPONENT))
    tail /= 1 + tail
    hard_errors: Array = (logits >= 0) - np.asarray(targets, np.float64)
    return Derivatives(hard_errors - np.copysign(tail, logits + 0.0), tail * (1 - tail))  # Adding 0.0 clears -0.0.


def _compute_huber_derivatives(delta: float, residuals: Array, temperature: float) -> Derivatives:
    """The derivative is clip(r, -δ, δ), which is a difference of two rectifiers. Each becomes a softplus."""
    distances = np.abs(residuals)
    inner = np.exp(-np.minimum(np.abs(distances - delta) / temperature, _MAX_EXPONENT))
    outer = np.exp(-np.minimum((distances + delta) / temperature, _MAX_EXPONENT))
    magnitudes = np.minimum(distances, delta) - temperature * (np.log1p(inner) - np.log1p(outer))
    curvatures = np.where(distances < delta, 1, inner) / (1 + inner) - outer / (1 + outer)
    return Derivatives(np.copysign(magnitudes, residuals), np.maximum(curvatures, 0))


def _compute_softmax_derivatives(is_target: Array, scores: Array, temperature: float) -> Derivatives:
    probabilities = np.exp(np.maximum((scores - scores.max(axis=0)) / temperature, -_MAX_EXPONENT))
    probabilities /= probabilities.sum(axis=0)
    return Derivatives(subtract_targets(probabilities, is_target), probabilities / temperature, probabilities)


def subtract_targets(probabilities: Array, is_target: Array) -> Array:
    """Computed from the other classes, because p - 1 would lose the precision of a tiny derivative."""
    others = np.where(is_target, 0, probabilities)
    return np.asarray(others - is_target * others.sum(axis=0))


def encode_one_hot(targets: Array, margins: Array) -> Array:
    """Whether each margin is that of its row's class."""
    return np.asarray(targets == np.arange(len(margins))[:, np.newaxis])


def bound_losses(loss: Loss, targets: Array, margins: Array, derivatives: Array) -> tuple[Array, Array]:
    """For a non-smooth loss: each row's linear lower bound, and its derivatives' distance from the feasible set."""
    if isinstance(loss, ClassHinge):
        is_target = encode_one_hot(targets, margins)
        others = np.where(is_target, 0, derivatives)
        feasible = np.maximum(others, 0)
        feasible /= np.maximum(feasible.sum(axis=0), 1)
        bounds = np.einsum("kn,kn->n", feasible, margins + 1 - (margins * is_target).sum(axis=0))
        return bounds, np.abs(others - feasible).sum(axis=0)
    if isinstance(loss, Hinge):
        signs = 2.0 * targets - 1
        fractions = -signs * derivatives[0]
        feasible = fractions.clip(0, 1)
        return feasible * (1 - signs * margins[0]), np.abs(fractions - feasible)
    limit = loss.delta if isinstance(loss, Huber) else 1
    feasible = derivatives[0].clip(-limit, limit)
    bounds = feasible * (margins[0] - targets)
    if isinstance(loss, Huber):
        bounds -= feasible**2 / 2
    return bounds, np.abs(derivatives[0] - feasible)
