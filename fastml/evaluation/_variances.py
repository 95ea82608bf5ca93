"""Analytic variances from influence functions, which is the delta method or infinitesimal jackknife.

A row's influence is its weight times the derivative of the metric by that weight. A sampling unit is a row, or a group,
whose influence is the sum of its rows' influences. The variance is the sum of the units' squared influences.

For adjusted intervals, each influence is divided by 1 less the unit's leverage, which is its fraction of the weight.
That is the jackknife's value for a mean.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fastml._counting.kernels.cells import choose_table_copies
from fastml._inference.estimates import IntervalMethod, Variances
from fastml._inference.intervals import Variance, estimate_degrees_of_freedom
from fastml._inference.kernels.terms import sum_influence_powers
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk
from fastml.evaluation._area_reducer import AreaReducer
from fastml.evaluation._grouping_sets import Estimates, GroupingSet, ValueKey
from fastml.evaluation._slice_totals import SliceTotals
from fastml.evaluation._summed_reducers import BinaryTotalsReducer, SummedReducer
from fastml.evaluation._terms import WEIGHT_TERM, compute_influences, get_weights

# A greater leverage is 1 but for rounding.
_MAX_LEVERAGE = 1 - 1e-9


class PowerSums(NamedTuple):
    """Sums over sampling units of the influences' squares and fourth powers. Each has the shape (slices, 2)."""

    value: Array
    delta: Array  # Of the differences from the baseline's influences. Zeros if there is nothing to compare.


class UnitLayout(NamedTuple):
    """The sampling units of one grouping set. Each array has the shape (units,)."""

    slice_indices: Array | None
    weights: Array | None = None  # None for rows without weights.
    positive_weights: Array | None = None  # For groups, if a metric needs two classes.


class _Linearization(NamedTuple):
    """One metric for one score, to first order in the sums of the reducer's terms."""

    reducer: SummedReducer | AreaReducer
    gradients: dict[GroupingSet, Array]  # (slices, cells)


class InfluenceFunctions:
    """The influence functions of the metrics that have analytic intervals and are not grouped.

    The earlier passes call `add_gradient`. A last pass over the rows then sums the squared influences.
    """

    def __init__(self, method: IntervalMethod, units_are_groups: bool) -> None:
        self._baseline_index = method.baseline_index
        self._is_adjusted = method.is_adjusted
        self.slice_totals: dict[GroupingSet, SliceTotals] = {}  # Set after the first pass.
        self._units_are_groups = units_are_groups
        self._linearizations: dict[tuple[str, int], _Linearization] = {}  # By metric name and score index.

    @property
    def is_empty(self) -> bool:
        """Whether no gradient has been added."""
        return not self._linearizations

    def uses_delong(self, reducer: SummedReducer | AreaReducer) -> bool:
        """Whether the variance is DeLong's (1988), which applies to AUC if the rows are independent.

        It has Bessel's correction for each class, which must be part of the gradient.
        """
        return isinstance(reducer, AreaReducer) and reducer.is_roc and not self._units_are_groups

    def add_gradient(self, key: ValueKey, reducer: SummedReducer | AreaReducer, gradient: Array) -> None:
        """Record the derivatives of the values by the reducer's cells, with the shape (slices, cells)."""
        linearization = self._linearizations.setdefault((key.metric_name, key.score_index), _Linearization(reducer, {}))
        linearization.gradients[key.grouping_set] = np.ascontiguousarray(gradient)

    def iterate_row_influences(self, chunk: Chunk) -> Iterator[tuple[ValueKey, Array]]:
        """The rows' influences for each key. Each array is a scratch buffer, which the next one overwrites."""
        for (metric_name, score_index), (reducer, gradients) in self._linearizations.items():
            terms = None
            for grouping_set, gradient in gradients.items():
                if isinstance(reducer, AreaReducer):
                    terms = reducer.build_terms(chunk, score_index, grouping_set)
                elif terms is None:  # These terms are the same in every grouping set.
                    terms = [WEIGHT_TERM, *reducer.build_terms(chunk, score_index, grouping_set)]
                key = ValueKey(metric_name, score_index, grouping_set)
                yield key, compute_influences(terms, chunk, grouping_set, gradient)

    def sum_powers(
        self, unit_influences: dict[ValueKey, Array], layouts: Mapping[GroupingSet, UnitLayout]
    ) -> dict[ValueKey, PowerSums]:
        """Sum by slice. Each array of `unit_influences` has the shape (units,)."""
        compute_scales = functools.cache(lambda key, by_class: self._compute_scales(layouts[key], key, by_class))
        sums = {}
        for key, influences in unit_influences.items():
            reducer = self._linearizations[key.metric_name, key.score_index].reducer
            scales = compute_scales(key.grouping_set, isinstance(reducer, AreaReducer | BinaryTotalsReducer))
            sum_by_slice = functools.partial(
                _sum_powers, layouts[key.grouping_set], key.grouping_set, influences, scales
            )
            if self._baseline_index is None or self._baseline_index == key.score_index:
                delta_sums = np.zeros((key.grouping_set.slice_count, 2))
            else:
                delta_sums = sum_by_slice(unit_influences[key._replace(score_index=self._baseline_index)])
            sums[key] = PowerSums(sum_by_slice(None), delta_sums)
        return sums

    def _compute_scales(self, layout: UnitLayout, grouping_set: GroupingSet, by_class: bool) -> Array | None:
        """1 / (1 - leverage). By class, the leverage is the greater of a unit's fractions of the two classes."""
        if not self._is_adjusted or layout.weights is None:
            return None
        totals = self.slice_totals[grouping_set]
        slice_indices = 0 if layout.slice_indices is None else layout.slice_indices
        if by_class and layout.positive_weights is not None:
            negatives, positives = totals.weights[slice_indices].T
            leverages = np.fmax(
                (layout.weights - layout.positive_weights) / negatives, layout.positive_weights / positives
            )
        else:
            leverages = layout.weights / totals.total_weight[slice_indices]
        return compute_jackknife_scales(leverages)

    def sum_row_powers(self, chunk: Chunk) -> dict[ValueKey, PowerSums]:
        """`sum_powers` with each row as a sampling unit."""
        row_influences = {key: influences.copy() for key, influences in self.iterate_row_influences(chunk)}
        layouts = {each: UnitLayout(each.get_slice_indices(chunk), get_weights(chunk)) for each in self.slice_totals}
        return self.sum_powers(row_influences, layouts)

    def set_variances(
        self, estimates: Estimates, sums: dict[ValueKey, PowerSums], unit_counts: dict[GroupingSet, Array]
    ) -> None:
        """Set the variances and degrees of freedom. `unit_counts` has each slice's number of sampling units."""
        for key, power_sums in sums.items():
            reducer = self._linearizations[key.metric_name, key.score_index].reducer
            variances = (self._build_variance(each, unit_counts[key.grouping_set], reducer) for each in power_sums)
            estimates[key.metric_name, key.grouping_set].variances[key.score_index] = Variances(*variances)

    def _build_variance(self, sums: Array, unit_counts: Array, reducer: SummedReducer | AreaReducer) -> Variance:
        squares, fourth_powers = sums.T
        correction = unit_counts / (unit_counts - 1)  # Bessel's.
        if self.uses_delong(reducer):
            variance = Variance(squares, np.full(squares.size, np.inf))
        elif self._is_adjusted and self._units_are_groups:
            variance = Variance(squares / correction, unit_counts - 1)  # The scales apply the correction twice.
        else:
            variance = Variance(squares * correction, unit_counts - 1)
        if not self._is_adjusted:
            return variance
        return variance._replace(degrees_of_freedom=estimate_degrees_of_freedom(squares, fourth_powers, unit_counts))


def compute_jackknife_scales(leverages: Array) -> Array:
    """1 / (1 - leverage). A unit that holds all the weight leaves no variance to estimate, which gives NaN."""
    return np.where(leverages < _MAX_LEVERAGE, 1 / (1 - leverages), np.nan)


def _sum_powers(
    layout: UnitLayout, grouping_set: GroupingSet, influences: Array, scales: Array | None, baseline: Array | None
) -> Array:
    copies = np.zeros((choose_table_copies(2 * grouping_set.slice_count), grouping_set.slice_count, 2))
    sum_influence_powers(layout.slice_indices, influences, baseline, scales, copies)
    return np.asarray(copies.sum(axis=0))
