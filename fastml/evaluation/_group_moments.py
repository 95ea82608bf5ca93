"""The mean over groups, and its variance, from sums that partitions can compute independently.

For group values x with weights w, the mean is m = sum(w x) / sum(w). A group's influence is w (x - m) / sum(w), and the
variance is the sum of the squared influences. Expanding the square gives sums that do not depend on m, and likewise
for the fourth powers, which give the degrees of freedom. In those sums, v is w with any jackknife scale.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._inference.intervals import Variance, estimate_degrees_of_freedom
from fastml._runtime.arrays import Array
from fastml.evaluation._terms import sum_by_index

# A sum of powers of deviations below this fraction of the sum of the same powers is cancellation error.
_CANCELLATION_TOLERANCE = 1e-13


class ValueSums(NamedTuple):
    """Sums over groups."""

    weighted: Array  # Of w x: (scores, slices).
    second_order: Array  # Of v**2 x**k for k from 0 to 2: (3, scores, slices).
    fourth_order: Array  # Of v**4 x**k for k from 0 to 4: (5, scores, slices).


class GroupMoments(NamedTuple):
    """One grouped metric's sums over groups. The first two have the shape (slices,)."""

    group_count: Array  # Of the groups with positive weight.
    total_weight: Array
    values: ValueSums
    deltas: ValueSums  # Of each value minus the baseline's value for the same group.

    def compute_means(self, sums: ValueSums) -> Array:
        """The weighted means (scores, slices). `sums` is `values` or `deltas`."""
        return np.asarray(sums.weighted / self.total_weight)

    def compute_variances(self, sums: ValueSums, is_adjusted: bool) -> list[Variance]:
        """For each score, the variance of its mean, with Bessel's correction."""
        means = self.compute_means(sums)
        squares = _sum_deviation_powers(sums.second_order, means)
        squares[squares <= _CANCELLATION_TOLERANCE * sums.second_order[-1]] = 0
        estimates = squares / self.total_weight**2 * self.group_count / (self.group_count - 1)
        degrees = np.broadcast_to(self.group_count - 1, means.shape)
        if is_adjusted:
            # An upper bound on a sum that cancelled gives too few degrees of freedom, and so a wider interval.
            fourth_powers = _sum_deviation_powers(sums.fourth_order, means)
            fourth_powers = np.maximum(fourth_powers, _CANCELLATION_TOLERANCE * sums.fourth_order[-1])
            degrees = estimate_degrees_of_freedom(squares, fourth_powers, self.group_count)
        return list(map(Variance, estimates, degrees, strict=True))


def _sum_deviation_powers(power_sums: Array, means: Array) -> Array:
    """sum(v**n (x - m)**n) by the binomial theorem, where n is the highest power in `power_sums`."""
    order = len(power_sums) - 1
    total = sum(math.comb(order, power) * (-means) ** (order - power) * sums for power, sums in enumerate(power_sums))
    return np.asarray(total)


def compute_group_moments(
    values: Array, deltas: Array, weights: Array, scaled_weights: Array, slice_indices: Array, slice_count: int
) -> GroupMoments:
    """`values` and `deltas` have the shape (scores, groups), and the other arrays (groups,)."""

    def sum_by_slice(terms: Array) -> Array:
        return sum_by_index(slice_indices, terms.astype(np.float64, copy=False), slice_count)

    def sum_powers(by_score: Array, order: int) -> Array:
        terms = np.tile(np.square(scaled_weights) ** (order // 2), (len(by_score), 1))
        sums = []
        for _ in range(order + 1):
            sums.append([sum_by_slice(row) for row in terms])
            terms *= by_score
        return np.array(sums)

    def sum_values(by_score: Array) -> ValueSums:
        weighted = np.array([sum_by_slice(row * weights) for row in by_score])
        return ValueSums(weighted, sum_powers(by_score, 2), sum_powers(by_score, 4))

    return GroupMoments(sum_by_slice(weights > 0), sum_by_slice(weights), sum_values(values), sum_values(deltas))
