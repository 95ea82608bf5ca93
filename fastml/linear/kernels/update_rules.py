"""Update rules and the L1 penalty, on one vector of coefficients.

A rule's arrays are flat, with a value for each coefficient in the padded layout. Pickles store its fields by position.
"""

from typing import NamedTuple

from fastml._runtime.arrays import Array
from fastml._runtime.jit import implements, inline
from fastml._runtime.simd import Lanes, fma, full, load_as, negate, select, sqrt, store
from fastml._runtime.vector_math import maximum, minimum

_ADAM_SECOND_MOMENT_DECAY = 0.999


class Plain(NamedTuple):
    """Steps along the gradient."""


class Momentum(NamedTuple):
    """Nesterov's momentum: steps along the gradient plus `decay` times the velocity."""

    decay: float
    velocities: Array


class AdaGrad(NamedTuple):
    """Divides each gradient by the root of the sum of its squares so far."""

    square_sums: Array


class Adam(NamedTuple):
    """Divides the gradient's moving average by the root of the moving average of its square."""

    decay: float
    first_moments: Array
    second_moments: Array
    total_weights: Array  # The bias corrections: those of the first moments, and then those of the second.


type UpdateRule = Plain | Momentum | AdaGrad | Adam


def compute_direction(rule: UpdateRule, gradient: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    """Update the rule's state at `offset`, and return the step for a rate of 1, and the rule's gain.

    The gain is the step that a constant gradient of 1 would get. Only kernels call this.
    """
    raise NotImplementedError


@implements(compute_direction, Plain)
def _compute_plain_direction(rule: Plain, gradient: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    return gradient, full(gradient, 1)


@implements(compute_direction, Momentum)
def _compute_momentum_direction(rule: Momentum, gradient: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    velocity = fma(load_as(gradient, rule.velocities, offset), full(gradient, rule.decay), gradient)
    store(rule.velocities, offset, velocity)
    return fma(velocity, full(gradient, rule.decay), gradient), full(gradient, 1 / (1 - rule.decay))


@implements(compute_direction, AdaGrad)
def _compute_adagrad_direction(rule: AdaGrad, gradient: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    square_sums = fma(gradient, gradient, load_as(gradient, rule.square_sums, offset))
    store(rule.square_sums, offset, square_sums)
    gain = _compute_inverse_root(square_sums)
    return gradient * gain, gain


@implements(compute_direction, Adam)
def _compute_adam_direction(rule: Adam, gradient: Lanes, offset: int) -> tuple[Lanes, Lanes]:
    one = full(gradient, 1)
    first_moment = _update_moving_average(rule.first_moments, offset, rule.decay, gradient)
    mean = first_moment / _update_moving_average(rule.total_weights, offset, rule.decay, one)
    second_moment = _update_moving_average(rule.second_moments, offset, _ADAM_SECOND_MOMENT_DECAY, gradient * gradient)
    second_offset = rule.first_moments.size + offset
    second_weight = _update_moving_average(rule.total_weights, second_offset, _ADAM_SECOND_MOMENT_DECAY, one)
    gain = _compute_inverse_root(second_moment / second_weight)
    return mean * gain, gain


@inline
def _compute_inverse_root(squares: Lanes) -> Lanes:
    """1 / sqrt(squares), or 0 where `squares` is 0."""
    result: Lanes = select(full(squares, 0) < squares, full(squares, 1) / sqrt(squares), full(squares, 0))
    return result


@inline
def _update_moving_average(averages: Array, offset: int, decay: float, value: Lanes) -> Lanes:
    average: Lanes = fma(load_as(value, averages, offset) - value, full(value, decay), value)
    store(averages, offset, average)
    return average


@inline
def apply_cumulative_l1(coef: Lanes, shrinkage: Lanes, max_credit: Lanes, credits: Array, offset: int) -> Lanes:
    """Soft-threshold `coef` by `shrinkage` plus the credit from earlier steps.

    Shrinkage that a coefficient at zero does not use is saved, up to `max_credit`, so that gradient noise cannot make
    it nonzero. The first half of `credits` is for positive coefficients, and the second for negative ones.
    """
    negative_offset = credits.size // 2 + offset
    max_decrease = minimum(load_as(coef, credits, offset) + shrinkage, max_credit)
    max_increase = minimum(load_as(coef, credits, negative_offset) + shrinkage, max_credit)
    decrease: Lanes = maximum(minimum(coef, max_decrease), negate(max_increase))
    store(credits, offset, max_decrease - decrease)
    store(credits, negative_offset, max_increase + decrease)
    return coef - decrease
