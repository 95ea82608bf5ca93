"""Multiclass losses. `scores` and `targets` have a plane for each class, and a class label is a one-hot target."""

from typing import NamedTuple

import numpy as np

from fastml._linalg.planes import exponentiate_planes, find_plane_max, get_exponent_floor, load_plane, store_plane
from fastml._losses.kernels.losses import LogLoss, RowLoss, SoftLogLoss, Squared, compute_loss, multiply_ignoring_zero
from fastml._runtime.arrays import Array
from fastml._runtime.jit import implements, inline
from fastml._runtime.simd import Lanes, full, select
from fastml._runtime.vector_math import maximum


class Softmax(NamedTuple):
    """Cross-entropy, where the scores are logits."""


class ClassHinge(NamedTuple):
    """Crammer and Singer's hinge: max(0, 1 + the highest score of a wrong class - the score of the true class)."""


type Loss = RowLoss | Softmax | ClassHinge


def compute_class_loss(loss: Loss, like: Lanes, targets: Array, scores: Array, class_count: int) -> Lanes:
    """The loss of each lane. `Softmax` and `ClassHinge` overwrite `scores` with the derivatives. For kernels only."""
    raise NotImplementedError


@inline
def write_one_hot_targets(codes: Lanes, targets: Array, class_count: int) -> None:
    """Write the one-hot planes of `targets` for a vector of class codes."""
    for code in range(class_count):
        store_plane(targets, code, select(codes == full(codes, code), full(codes, 1), full(codes, 0)))


@inline
def _compute_true_score(like: Lanes, targets: Array, scores: Array, class_count: int) -> Lanes:
    """Σ target · score, which for one-hot targets is the score of the true class."""
    total: Lanes = full(like, 0)
    for code in range(class_count):
        total = total + multiply_ignoring_zero(load_plane(like, targets, code), load_plane(like, scores, code))
    return total


@implements(compute_class_loss, Softmax)
def _compute_softmax_loss(loss: Softmax, like: Lanes, targets: Array, scores: Array, class_count: int) -> Lanes:
    max_score = find_plane_max(like, scores, class_count)
    linear_term = full(like, 0)  # Σ target · (max_score - score)
    for code in range(class_count):
        target = load_plane(like, targets, code)
        linear_term = linear_term + multiply_ignoring_zero(target, max_score - load_plane(like, scores, code))
    scale, log_sum = exponentiate_planes(max_score, scores, class_count, get_exponent_floor(scores))
    for code in range(class_count):
        probability = load_plane(like, scores, code) * scale
        store_plane(scores, code, probability - load_plane(like, targets, code))
    value: Lanes = linear_term + log_sum
    return value


@implements(compute_class_loss, ClassHinge)
def _compute_class_hinge(loss: ClassHinge, like: Lanes, targets: Array, scores: Array, class_count: int) -> Lanes:
    zero = full(like, 0)
    one = full(like, 1)
    max_wrong_score = full(like, -np.inf)
    max_wrong_code = zero
    for code in range(class_count):
        score = load_plane(like, scores, code)
        is_new_max = (max_wrong_score < score) & (load_plane(like, targets, code) == zero)
        max_wrong_score = select(is_new_max, score, max_wrong_score)
        max_wrong_code = select(is_new_max, full(like, code), max_wrong_code)
    true_score = _compute_true_score(like, targets, scores, class_count)
    value: Lanes = maximum(one + (max_wrong_score - true_score), zero)
    for code in range(class_count):
        derivative = select(max_wrong_code == full(like, code), one, zero) - load_plane(like, targets, code)
        store_plane(scores, code, select(zero < value, derivative, zero))
    return value


@implements(compute_class_loss, LogLoss)
def _compute_class_log_loss(loss: LogLoss, like: Lanes, targets: Array, scores: Array, class_count: int) -> Lanes:
    return compute_loss(loss, full(like, 1), _compute_true_score(like, targets, scores, class_count))


@implements(compute_class_loss, SoftLogLoss)
def _compute_soft_class_log_loss(
    loss: SoftLogLoss, like: Lanes, targets: Array, scores: Array, class_count: int
) -> Lanes:
    total: Lanes = full(like, 0)
    hard_loss = LogLoss(loss.min_loss, loss.max_loss)
    for code in range(class_count):
        negative_log = compute_loss(hard_loss, full(like, 1), load_plane(like, scores, code))
        total = total + multiply_ignoring_zero(load_plane(like, targets, code), negative_log)
    return total


@implements(compute_class_loss, Squared)
def _compute_class_squared(loss: Squared, like: Lanes, targets: Array, scores: Array, class_count: int) -> Lanes:
    total: Lanes = full(like, 0)
    for code in range(class_count):
        total = total + compute_loss(loss, load_plane(like, targets, code), load_plane(like, scores, code))
    return total
