"""What determines the size of a step: the choice of preconditioner, the target's scale and the automatic rate."""

import math
from typing import NamedTuple

import numpy as np

from fastml._losses.kernels.class_losses import ClassHinge, Softmax
from fastml._losses.kernels.losses import Absolute, Hinge, Huber, Logistic, Squared
from fastml._runtime.arrays import Array
from fastml.linear._problem import Problem
from fastml.linear._sgd.preconditioner import (
    MAX_WHITENED_FEATURES,
    FeatureMoments,
    Preconditioner,
    Scaling,
    build_dense_preconditioner,
    build_sparse_preconditioner,
    sample_rows,
)
from fastml.linear._sgd.settings import StepSettings

# Each loss's maximum second derivative. A non-smooth loss has about this much on average, once fitted.
_CURVATURES = {Logistic: 0.25, Softmax: 0.5, Hinge: 1.0, ClassHinge: 1.0, Squared: 1.0, Huber: 1.0, Absolute: 1.0}
# Steps are this many times smaller than a batch's noise would allow, so that their mean is nearly unbiased.
_NOISE_SAFETY_FACTOR = 4
_TARGET_SAMPLE_ROWS = 4096


class TargetStatistics(NamedTuple):
    """The location and the scale of the targets. For classes they are 0 and 1."""

    null_intercept: Array  # (outputs,). That of a model that ignores the features.
    scale: float  # The typical residual at which the loss's derivative saturates.


def estimate_target_statistics(problem: Problem, has_intercept: bool) -> TargetStatistics:
    """From a sample of the rows."""
    loss = problem.loss
    zeros = np.zeros(problem.output_count)
    if not isinstance(loss, Squared | Huber | Absolute):
        return TargetStatistics(zeros, 1.0)
    rows = sample_rows(problem, _TARGET_SAMPLE_ROWS)
    targets = problem.targets[rows]
    weights = None if problem.weights is None else problem.weights[rows]
    center = 0.0
    if has_intercept:
        center = np.average(targets, weights=weights) if isinstance(loss, Squared) else np.median(targets)
    distances = np.abs(targets - center)
    median_distance = 0 if isinstance(loss, Squared) else np.median(distances)
    scale = float(median_distance or np.average(distances, weights=weights) or 1)
    if isinstance(loss, Huber):
        scale = max(scale / loss.delta, 1.0)
    return TargetStatistics(zeros + center, scale)


def choose_preconditioner(
    problem: Problem,
    settings: StepSettings,
    moments: FeatureMoments,
    entry_counts: Array | None,
    target_scale: float,
    batch_size: int,
    has_lazy_updates: bool,
) -> Preconditioner:
    """`entry_counts` has each feature's number of entries, and is None for dense rows."""
    ridge = settings.l2 / _CURVATURES[type(problem.loss)]
    if settings.should_normalize and not isinstance(problem.loss, Squared):
        ridge *= target_scale
    scaling: Scaling = "scaled" if settings.should_normalize else "raw"
    if entry_counts is not None:
        # Centring updates every feature in each step, and dropout and noise apply only to the stored entries.
        can_center = not (has_lazy_updates or settings.has_input_noise)
        is_centered = can_center and settings.has_intercept and settings.should_normalize
        batch_variance = _compute_batch_variance(problem, settings, batch_size)
        return build_sparse_preconditioner(problem, moments, entry_counts, ridge, batch_variance, scaling, is_centered)
    if settings.should_normalize and _can_whiten(problem, settings, moments, batch_size):
        scaling = "whitened"
    return build_dense_preconditioner(problem, moments, ridge, settings.has_intercept, scaling)


def _can_whiten(problem: Problem, settings: StepSettings, moments: FeatureMoments, batch_size: int) -> bool:
    # Mixing features would break L1's zeros, the per-feature rules, and regularisation by noise or early stopping.
    if settings.l1 or settings.has_adaptive_optimizer or settings.has_input_noise or settings.has_early_stopping:
        return False
    # With few rows for each feature, the covariance is nearly singular, and its inverse would amplify rounding.
    max_width = min(MAX_WHITENED_FEATURES, 8 * batch_size, problem.row_count / 2)
    has_all_rows = moments.total_weight == problem.row_count  # False after the first batch of a stream.
    return moments.means.size <= max_width and has_all_rows


def compute_automatic_rate(
    problem: Problem, settings: StepSettings, preconditioner: Preconditioner, batch_size: int
) -> float:
    """The inverse of an estimate of a batch's largest curvature, or of its root for an adaptive optimizer."""
    momentum_gain = 1 / (1 - settings.momentum) if settings.optimizer == "momentum" else 1
    variance_inflation = 1 / (1 - settings.dropout) + settings.noise**2
    batch_variance = _compute_batch_variance(problem, settings, batch_size)
    noise_curvature = momentum_gain * _NOISE_SAFETY_FACTOR * preconditioner.squared_row_norm * batch_variance
    curvature = variance_inflation * (preconditioner.max_eigenvalue + noise_curvature) or 1
    if settings.has_adaptive_optimizer:
        return (1.0 if settings.optimizer == "adagrad" else 0.1) / math.sqrt(curvature)
    return 1 / (curvature * _CURVATURES[type(problem.loss)])


def _compute_batch_variance(problem: Problem, settings: StepSettings, batch_size: int) -> float:
    """The variance of a batch's mean, for rows of unit variance."""
    if settings.has_input_noise or problem.row_count == 1:
        return 1 / batch_size
    return 1 / batch_size - 1 / problem.row_count
