"""The default penalty and Huber threshold of a regression, which follow the scale of its target."""

import numpy as np

from fastml._counting.quantiles import compute_quantiles
from fastml._runtime.arrays import Array, as_readonly
from fastml.linear._problem import Problem

DEFAULT_ALPHA = 1e-4
# The median absolute deviation of a normal distribution, in standard deviations.
_NORMAL_MAD = 0.6744897501960817


def compute_target_scale(problem: Problem) -> float:
    """A deviation that outliers do not inflate. If most targets are equal, it is the mean distance from those."""
    rows = problem.subset if problem.subset.size else slice(None)
    targets = as_readonly(problem.targets[rows])
    weights = None if problem.weights is None else as_readonly(problem.weights[rows])
    center = _compute_median(targets, weights)
    distances = as_readonly(np.abs(targets - center))
    deviation = _compute_median(distances, weights) / _NORMAL_MAD
    return deviation or float(np.average(distances, weights=weights)) or abs(center) or 1.0


def _compute_median(values: Array, weights: Array | None) -> float:
    if weights is None:
        return float(compute_quantiles(values, None, np.array([0.5]))[0])
    order = values.argsort()
    cumulative_weights = weights[order].cumsum()
    # The weights are scaled to a mean of 1, so a tie at half of the total is exact only up to rounding.
    median_ranks = cumulative_weights.searchsorted(cumulative_weights[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[median_ranks]].mean())
