"""Confidence intervals and p-values, from a metric's values and either their variances or their bootstrap resamples.

A delta is a score's value minus the baseline score's value on the same rows.
"""

from typing import Literal, NamedTuple, Protocol

import numpy as np

from fastml._inference.intervals import (
    Interval,
    Variance,
    add_binomial_trial,
    add_pseudo_observations,
    compute_bounded_interval,
    compute_percentile_interval,
    compute_t_interval,
    extend_by_bias,
    mask_interval,
    unite_intervals,
    widen_to_student,
)
from fastml._runtime.arrays import Array

# With fewer independent sampling units, an interval of zero width is a coincidence.
_MIN_SAMPLING_UNITS = 30
# A delta or a standard error below this fraction of the values may be rounding error, and counts as zero.
_RELATIVE_TOLERANCE = 1e-12
# How far one unit moves a continuous metric, relative to a proportion. It is set by the simulation of AUC.
_CONTINUOUS_STEP = 1 / 3


class ResultFields(NamedTuple):
    """The results of one metric and one score. Each has the shape (slices,), and is NaN where it does not apply."""

    value: Array
    low: Array
    high: Array
    delta: Array
    delta_low: Array
    delta_high: Array
    p_value: Array
    p_holm: Array


FIELDS: tuple[str, ...] = ResultFields._fields


class Variances(NamedTuple):
    """Those of one score's value and of its delta."""

    value: Variance
    delta: Variance


class Differentiable(Protocol):
    """What `IntervalMethod` needs to know about a metric's reducer."""

    @property
    def has_gradient(self) -> bool:
        """Whether the metric has an influence function, which analytic intervals require."""


class IntervalMethod(NamedTuple):
    """The options of `evaluate` that concern intervals."""

    confidence: float | None  # None for no intervals.
    name: Literal["auto", "bootstrap", "normal"]
    n_resamples: int
    seed: int
    baseline_index: int | None  # Among the scores.

    @property
    def is_adjusted(self) -> bool:
        """Whether intervals allow for bounds, for few events and for dominant units."""
        return self.confidence is not None and self.name == "auto"

    def uses_bootstrap(self, reducer: Differentiable) -> bool:
        """Whether a metric's intervals come from the bootstrap."""
        return self.confidence is not None and (self.name == "bootstrap" or not reducer.has_gradient)

    def is_analytic(self, reducer: Differentiable) -> bool:
        """Whether a metric's intervals come from its influence function."""
        return self.confidence is not None and not self.uses_bootstrap(reducer)


class Estimate:
    """One metric in one grouping set, which the passes fill in.

    Attributes
    ----------
    values : array of shape (scores, slices)
    variances : dict
        By score index, for analytic intervals.
    resolutions : dict of arrays of shape (slices,)
        By score index, for a metric of predicted classes: how far one changed prediction moves the value.
    occupied_cell_counts : dict of arrays of shape (slices,)
        By score index, for a metric of entropies: the number of non-empty cells of the confusion matrix.
    omitted_fractions : dict of arrays of shape (slices,)
        By score index, for a macro average: the fraction of the classes that it leaves out, although they occur.
    resampled_values : dict of arrays of shape (slices, resamples)
        By score index, for bootstrap intervals.
    group_counts : array of shape (slices,), or None
        For a grouped metric, the number of groups in its mean.
    """

    def __init__(self, score_count: int, slice_count: int) -> None:
        self.values: Array = np.full((score_count, slice_count), np.nan)
        self.variances: dict[int, Variances] = {}
        self.resolutions: dict[int, Array] = {}
        self.occupied_cell_counts: dict[int, Array] = {}
        self.omitted_fractions: dict[int, Array] = {}
        self.resampled_values: dict[int, Array] = {}
        self.group_counts: Array | None = None


class SampleSizes(NamedTuple):
    """Each has the shape (slices,)."""

    unit_counts: Array  # The independent observations.
    effective_counts: Array  # As many equal observations would carry the same information (Kish, 1965).


class Estimator:
    """Computes the results of an `Estimate`, for a metric whose values lie within `bounds`."""

    def __init__(
        self, estimate: Estimate, method: IntervalMethod, bounds: tuple[float, float], sizes: SampleSizes
    ) -> None:
        self._estimate = estimate
        self._method = method
        self._bounds = bounds
        self._width = bounds[1] - bounds[0]
        self._sizes = sizes
        self._max_degrees = np.fmax(sizes.effective_counts - 1, 1)
        self._missing = np.full(sizes.unit_counts.size, np.nan)

    def compute_fields(self, score_index: int) -> ResultFields:
        """The results of one score. `p_holm` is left as NaN, since it depends on the other scores."""
        missing = self._missing
        baseline_index = None if self._method.baseline_index == score_index else self._method.baseline_index
        value = self._estimate.values[score_index]
        baseline_value = missing if baseline_index is None else self._estimate.values[baseline_index]
        # Relative to the smaller value, so that a much larger one does not hide its standard error.
        tolerance = _RELATIVE_TOLERANCE * np.fmin(np.abs(value), np.abs(baseline_value))
        delta = _flush_to_zero(value - baseline_value, tolerance)

        value_interval = delta_interval = Interval(missing, missing, missing)
        confidence = self._method.confidence
        if confidence is not None:
            value_interval = _clip(self._compute_value_interval(score_index, confidence, tolerance), *self._bounds)
            value_interval = self._mask_invalid(value_interval, value, tolerance, self._method.is_adjusted)
        if confidence is not None and baseline_index is not None:
            delta_interval = self._compute_delta_interval(score_index, baseline_index, delta, confidence, tolerance)
            delta_interval = self._mask_invalid(delta_interval, delta, tolerance, requires_width=False)
        return ResultFields(value, value_interval.low, value_interval.high, delta, *delta_interval, p_holm=missing)

    def _compute_value_interval(self, score_index: int, confidence: float, tolerance: Array) -> Interval:
        value = self._estimate.values[score_index]
        if self._estimate.resampled_values:
            return self._compute_bootstrap_interval(score_index, confidence)
        variance = _flush_variance(self._estimate.variances[score_index].value, tolerance)
        if not self._method.is_adjusted:
            return compute_t_interval(value, variance, confidence)
        step = self._estimate.resolutions.get(
            score_index, _CONTINUOUS_STEP * self._width / self._sizes.effective_counts
        )
        variance = self._limit_degrees_of_freedom(add_binomial_trial(variance, value, self._bounds, step))
        return compute_bounded_interval(value, variance, self._bounds, self._count_trials(score_index), confidence)

    def _limit_degrees_of_freedom(self, variance: Variance) -> Variance:
        """A dominant group, or each of a few positives, may have a small influence by chance."""
        return variance._replace(degrees_of_freedom=np.minimum(variance.degrees_of_freedom, self._max_degrees))

    def _compute_bootstrap_interval(self, score_index: int, confidence: float) -> Interval:
        value = self._estimate.values[score_index]
        resampled = self._estimate.resampled_values[score_index]
        interval = compute_percentile_interval(value, resampled, confidence)
        if not self._method.is_adjusted:
            return interval
        interval = extend_by_bias(widen_to_student(interval, value, self._max_degrees, confidence), value, resampled)
        # An entropy's bias is about cells / (2 rows) (Miller, 1955), and its standard error about 1 / sqrt(rows).
        cell_counts = self._estimate.occupied_cell_counts.get(score_index, np.zeros(value.size))
        return mask_interval(interval, (cell_counts > 4) & (cell_counts**2 > self._sizes.unit_counts))

    def _count_trials(self, score_index: int) -> Array:
        """The number of trials of a proportion that is as coarse as the metric."""
        resolution = self._estimate.resolutions.get(score_index)
        if resolution is None:
            return self._sizes.effective_counts
        return np.asarray(np.fmin(self._width / resolution, self._sizes.effective_counts))

    def _compute_delta_interval(
        self, score_index: int, baseline_index: int, delta: Array, confidence: float, tolerance: Array
    ) -> Interval:
        resampled_values = self._estimate.resampled_values
        if resampled_values:
            resampled_deltas = resampled_values[score_index] - resampled_values[baseline_index]
            return compute_percentile_interval(delta, _flush_to_zero(resampled_deltas, tolerance[:, None]), confidence)
        variance = _flush_variance(self._estimate.variances[score_index].delta, tolerance)
        if not self._method.is_adjusted:
            return compute_t_interval(delta, variance, confidence)
        resolution = np.fmax(*(self._get_resolution(index, tolerance) for index in (score_index, baseline_index)))
        variance = self._limit_degrees_of_freedom(add_pseudo_observations(variance, resolution))
        interval = compute_t_interval(delta, variance, confidence)
        if fractions := self._estimate.omitted_fractions:
            # A score must not gain by never predicting a class, so also cover the delta with such classes as 0.
            gain, baseline_gain = (
                self._estimate.values[index] * fractions[index] for index in (score_index, baseline_index)
            )
            interval = unite_intervals(interval, compute_t_interval(delta - gain + baseline_gain, variance, confidence))
        return _clip(interval, -self._width, self._width)

    def _get_resolution(self, score_index: int, tolerance: Array) -> Array:
        """A continuous metric has one only where its rows show no variance, such as at an AUC of 1."""
        if score_index in self._estimate.resolutions:
            return self._estimate.resolutions[score_index]
        variance = _flush_variance(self._estimate.variances[score_index].value, tolerance)
        is_degenerate = (variance.estimate == 0) & np.isfinite(self._width)
        return np.where(is_degenerate, self._width / self._sizes.effective_counts, 0)

    def _mask_invalid(self, interval: Interval, center: Array, tolerance: Array, requires_width: bool) -> Interval:
        """Remove the interval where `center` is undefined, or where the sampling units cannot support one."""
        unit_counts = self._sizes.unit_counts
        width = _flush_to_zero(interval.high - interval.low, tolerance)
        is_coincidence = (width == 0) & (requires_width | (unit_counts < _MIN_SAMPLING_UNITS))
        return mask_interval(interval, is_coincidence | ~np.isfinite(width) | (unit_counts < 2) | np.isnan(center))


def _clip(interval: Interval, lowest: float, highest: float) -> Interval:
    return interval._replace(low=np.clip(interval.low, lowest, highest), high=np.clip(interval.high, lowest, highest))


def _flush_to_zero(values: Array, tolerance: Array) -> Array:
    """Replace the values whose magnitude is below `tolerance` by zero."""
    return np.where(np.abs(values) < tolerance, 0.0, values)


def _flush_variance(variance: Variance, tolerance: Array) -> Variance:
    return variance._replace(estimate=np.where(np.sqrt(variance.estimate) < tolerance, 0.0, variance.estimate))
