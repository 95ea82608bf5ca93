"""Confidence intervals, p-values and their adjustment. Most arrays have the shape (slices,)."""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastml._runtime.arrays import Array

# A variance up to this many times the binomial one is still consistent with the count of trials.
_MAX_DISPERSION = 1.25
# The Cornish-Fisher term of a studentized mean, (2 z**2 + 1) / (6 z) at z = 1.96.
_SKEWNESS_COEFFICIENT = 0.74


class Interval(NamedTuple):
    """A confidence interval, and the two-sided p-value for a true value of zero."""

    low: Array
    high: Array
    p_value: Array


class Variance(NamedTuple):
    """An estimated sampling variance, and the degrees of freedom of Student's t. Infinity gives the normal."""

    estimate: Array
    degrees_of_freedom: Array


def estimate_degrees_of_freedom(squares: Array, fourth_powers: Array, unit_counts: Array) -> Array:
    """Satterthwaite's (1946), from sums over the units' influences. It is small where a few units dominate."""
    ratio = squares / fourth_powers * squares
    return np.asarray(np.fmax(np.fmin(np.where(fourth_powers > 0, ratio, np.nan), unit_counts - 1), 1))


def add_pseudo_observations(variance: Variance, resolution: Array) -> Variance:
    """Add half a disagreement in each direction (Agresti and Min, 2005), so that a few equal ones prove nothing.

    `resolution` is the change that one row causes.
    """
    estimate = variance.estimate + resolution**2
    fourth_powers = variance.estimate**2 / variance.degrees_of_freedom + resolution**4 / 2
    return Variance(estimate, np.where(resolution > 0, estimate**2 / fourth_powers, variance.degrees_of_freedom))


def add_binomial_trial(variance: Variance, center: Array, bounds: tuple[float, float], step: Array) -> Variance:
    """Add that of a trial that moves the value by `step`. A class of one row has no influence, but is not certain."""
    width = bounds[1] - bounds[0]
    if np.isinf(width):
        return variance
    fraction = np.clip((center - bounds[0]) / width, 0, 1)
    trial_variance = np.where(variance.estimate == 0, 0, fraction * (1 - fraction) * step**2)
    return variance._replace(estimate=variance.estimate + trial_variance)


def _compute_half_width(variance: Variance, confidence: float) -> Array:
    # The quantile function is slow, and many slices may have the same degrees of freedom.
    distinct_degrees, inverse_indices = np.unique(variance.degrees_of_freedom, return_inverse=True)
    critical_values = special.stdtrit(distinct_degrees, (1 + confidence) / 2)[inverse_indices]
    return np.asarray(np.sqrt(variance.estimate) * critical_values)


def compute_t_interval(center: Array, variance: Variance, confidence: float) -> Interval:
    """Student's t interval around `center`."""
    half_width = _compute_half_width(variance, confidence)
    t_statistic = np.where((center == 0) & (variance.estimate == 0), 0, np.abs(center) / np.sqrt(variance.estimate))
    p_value = 2 * special.stdtr(variance.degrees_of_freedom, -t_statistic)
    return Interval(center - half_width, center + half_width, p_value)


def compute_bounded_interval(
    center: Array, variance: Variance, bounds: tuple[float, float], trial_counts: Array, confidence: float
) -> Interval:
    """Student's t interval on a scale without bounds: logit for two of them, and logarithmic for a lower one.

    With two bounds, it is no wider than the exact interval of a proportion from `trial_counts` trials, which also
    serves where the variance is 0.
    """
    lowest, highest = bounds
    if np.isinf(lowest):
        return compute_t_interval(center, variance, confidence)
    no_test = np.full(center.size, np.nan)
    if np.isinf(highest):
        log_half_width = _compute_half_width(variance, confidence) / (center - lowest)
        # A sample usually lacks a loss's rare large values. The estimator's skewness is at most 1 / sqrt(degrees).
        skewness_factor = 1 + _SKEWNESS_COEFFICIENT / np.sqrt(variance.degrees_of_freedom)
        high = lowest + (center - lowest) * np.exp(log_half_width * skewness_factor)
        return Interval(lowest + (center - lowest) * np.exp(-log_half_width), high, no_test)
    width = highest - lowest
    fraction = np.clip((center - lowest) / width, 0, 1)
    low, high = _bound_fraction(fraction, _compute_half_width(variance, confidence) / width)
    is_overdispersed = (trial_counts - 1) * variance.estimate / width**2 > _MAX_DISPERSION * fraction * (1 - fraction)
    exact_low, exact_high = _compute_clopper_pearson(fraction, trial_counts, confidence)
    low = np.where(is_overdispersed, low, np.fmax(low, exact_low))
    high = np.where(is_overdispersed, high, np.fmin(high, exact_high))
    return Interval(np.minimum(lowest + width * low, center), np.maximum(lowest + width * high, center), no_test)


def _bound_fraction(fraction: Array, half_width: Array) -> tuple[Array, Array]:
    """By the delta method on the logit. Without a variance, the interval is all of [0, 1]."""
    logit_half_width = half_width / (fraction * (1 - fraction))
    is_informative = (half_width != 0) & (fraction > 0) & (fraction < 1)
    low = special.expit(special.logit(fraction) - logit_half_width)
    high = special.expit(special.logit(fraction) + logit_half_width)
    return np.where(is_informative, low, 0), np.where(is_informative, high, 1)


def _compute_clopper_pearson(fraction: Array, trial_counts: Array, confidence: float) -> tuple[Array, Array]:
    successes = fraction * trial_counts
    failures = (1 - fraction) * trial_counts
    tail = (1 - confidence) / 2
    low = np.where(successes > 0, special.betaincinv(successes, failures + 1, tail), 0)
    high = np.where(failures > 0, special.betaincinv(successes + 1, failures, 1 - tail), 1)
    return low, high


def compute_percentile_interval(center: Array, resampled: Array, confidence: float) -> Interval:
    """The bootstrap percentile interval, widened if necessary to contain `center`.

    `resampled` has the shape (slices, resamples). Its NaNs are ignored, but a slice has no interval unless more than
    half of its resamples are defined.
    """
    resampled = np.sort(resampled)
    defined_counts = np.count_nonzero(~np.isnan(resampled), axis=1)
    low = _compute_quantiles(resampled, defined_counts, (1 - confidence) / 2)
    high = _compute_quantiles(resampled, defined_counts, (1 + confidence) / 2)
    tail_counts = np.minimum((resampled <= 0).sum(axis=1), (resampled >= 0).sum(axis=1))
    p_value = np.minimum(2 * (tail_counts + 1) / (defined_counts + 1), 1)
    interval = Interval(np.minimum(low, center), np.maximum(high, center), p_value)
    return mask_interval(interval, 2 * defined_counts <= resampled.shape[1])


def _compute_quantiles(sorted_values: Array, defined_counts: Array, probability: float) -> Array:
    """One quantile of the first `defined_counts` values of each row, by linear interpolation."""
    row_indices = np.arange(defined_counts.size)
    positions = probability * np.maximum(defined_counts - 1, 0)
    below = sorted_values[row_indices, np.floor(positions).astype(np.intp)]
    above = sorted_values[row_indices, np.ceil(positions).astype(np.intp)]
    return np.asarray(below + (above - below) * (positions % 1))


def widen_to_student(interval: Interval, center: Array, degrees_of_freedom: Array, confidence: float) -> Interval:
    """Percentiles treat the variance as known. Scale them by the ratio of Student's quantile to the normal one."""
    critical_values = _compute_half_width(Variance(np.ones(center.size), degrees_of_freedom), confidence)
    factor = critical_values / special.ndtri((1 + confidence) / 2)
    low = center - factor * (center - interval.low)
    return interval._replace(low=low, high=center + factor * (interval.high - center))


def extend_by_bias(interval: Interval, center: Array, resampled: Array) -> Interval:
    """Percentiles carry an estimator's bias twice, and resamples show only part of it, so allow for thrice that."""
    is_defined = ~np.isnan(resampled)
    bias = resampled.sum(axis=1, where=is_defined) / is_defined.sum(axis=1) - center
    return interval._replace(low=interval.low - 3 * np.fmax(bias, 0), high=interval.high - 3 * np.fmin(bias, 0))


def unite_intervals(first: Interval, second: Interval) -> Interval:
    """The narrowest interval that contains both. Its p-value is 1 if they are centred on opposite sides of zero."""
    are_opposite = (first.low + first.high) * (second.low + second.high) < 0
    p_value = np.where(are_opposite, 1, np.maximum(first.p_value, second.p_value))
    return Interval(np.minimum(first.low, second.low), np.maximum(first.high, second.high), p_value)


def mask_interval(interval: Interval, is_masked: Array) -> Interval:
    """With NaN where `is_masked`."""
    return Interval(*(np.where(is_masked, np.nan, field) for field in interval))


def adjust_by_holm(p_values: Array) -> Array:
    """Holm's (1979) step-down adjustment, which controls the family-wise error rate. NaN is not counted as a test."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:test_count]
    scaled = p_values[order] * np.arange(test_count, 0, -1)
    adjusted = np.full(p_values.size, np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted
