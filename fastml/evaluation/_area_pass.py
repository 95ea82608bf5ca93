"""The passes that compute the areas under curves, with their gradients or their resampled values."""

import numpy as np

from fastml._inference.estimates import IntervalMethod
from fastml._inference.resampling import split_resamples
from fastml._ranking.kernels.areas import PrArea
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk, ColumnName, ColumnNames
from fastml._tables.shuffle.partitions import Partitions
from fastml.evaluation._area_reducer import AreaReducer, get_derivative_column_name
from fastml.evaluation._grouping_sets import Estimates, GroupingSet, ValueKey
from fastml.evaluation._ranking import CLASS_COLUMNS, Ranking
from fastml.evaluation._schema import Schema
from fastml.evaluation._slice_totals import SliceTotals
from fastml.evaluation._terms import sum_terms
from fastml.evaluation._variances import InfluenceFunctions

# With smaller weights, the derivatives by them may overflow or underflow.
_MIN_DEFERRABLE_WEIGHT = 1e-100


class AreaPass:
    """Fills in `estimates` and `influence_functions` for `reducers`, which has the areas by name, and may be empty.

    Analytic intervals need a sort to find the rows' derivatives. If a shuffle by group then stores those, the values
    are deferred: they follow from the stored derivatives, which saves a second sort.
    """

    def __init__(
        self,
        reducers: dict[str, AreaReducer],
        schema: Schema,
        method: IntervalMethod,
        slice_totals: dict[GroupingSet, SliceTotals],
        estimates: Estimates,
        influence_functions: InfluenceFunctions,
    ) -> None:
        self._reducers = reducers
        self._kernels = [reducer.kernel for reducer in reducers.values()]
        self._grouping_sets = schema.grouping_sets
        self._method = method
        self._slice_totals = slice_totals
        self._estimates = estimates
        self._influence_functions = influence_functions
        # All areas use the same interval method.
        self.needs_derivatives = any(map(method.is_analytic, reducers.values()))
        self._uses_bootstrap = any(map(method.uses_bootstrap, reducers.values()))
        self._defers_values = (
            self.needs_derivatives
            and schema.has_groups
            and schema.min_weight > _MIN_DEFERRABLE_WEIGHT
            and not any(isinstance(kernel, PrArea) for kernel in self._kernels)  # Its derivatives are approximate.
        )
        self._deferred_totals: dict[ValueKey, Array] = {}  # The class totals, with the shape (slices, 2).

    def list_required_columns(self, score_index: int) -> ColumnNames:
        """The columns that the shuffle by one score must keep. Rows with derivatives go on to later passes."""
        if self.needs_derivatives:
            return None
        names: set[ColumnName] = {score_index, *CLASS_COLUMNS}
        if self._uses_bootstrap:
            names.update(["group", "id"])
        return names

    def measure_score(self, ranking: Ranking, score_index: int) -> None:
        """Measure every area for one score, or defer it to `measure_deferred`."""
        if self._defers_values:
            for name in self._reducers:
                for grouping_set in self._grouping_sets:
                    key = ValueKey(name, score_index, grouping_set)
                    self._deferred_totals[key] = ranking.totals[grouping_set].overall
        elif self._reducers:
            for grouping_set, values_by_metric in ranking.compute_values(self._kernels).items():
                totals = ranking.totals[grouping_set].overall
                for name, values in zip(self._reducers, values_by_metric, strict=True):
                    self._set_values(ValueKey(name, score_index, grouping_set), values, totals)
        if self._uses_bootstrap:
            self._resample_score(ranking, score_index)

    def add_derivatives(self, ranking: Ranking) -> Partitions:
        """The ranking's rows, with the columns that the influence functions read."""
        return ranking.with_derivatives(self._kernels)

    def measure_deferred(self, partitions: Partitions) -> None:
        """Compute any deferred values from the derivatives that `partitions` stores."""
        if not self._deferred_totals:
            return
        reducers = {key: self._reducers[key.metric_name] for key in self._deferred_totals}

        def sum_derivatives(_: int, chunk: Chunk) -> dict[ValueKey, Array]:
            sums = {}
            for key, reducer in reducers.items():
                term = reducer.build_derivative_term(chunk, key.score_index, key.grouping_set)
                sums[key] = sum_terms([term], chunk, key.grouping_set, 2)
            return sums

        derivative_columns = [
            get_derivative_column_name(reducer.kernel, key.score_index, key.grouping_set)
            for key, reducer in reducers.items()
        ]
        derivative_sums = partitions.sum(sum_derivatives, {*CLASS_COLUMNS, *derivative_columns})
        for key, totals in self._deferred_totals.items():
            values = reducers[key].compute_values_from_derivatives(derivative_sums[key], totals)
            self._set_values(key, values, totals)

    def _set_values(self, key: ValueKey, values: Array, totals: Array) -> None:
        reducer = self._reducers[key.metric_name]
        self._estimates[key.metric_name, key.grouping_set].values[key.score_index] = values
        if not self._method.is_analytic(reducer):
            return
        gradient = reducer.compute_gradient(values, totals)
        if self._influence_functions.uses_delong(reducer):
            gradient *= _compute_delong_factors(self._slice_totals[key.grouping_set])
        self._influence_functions.add_gradient(key, reducer, gradient)

    def _resample_score(self, ranking: Ranking, score_index: int) -> None:
        partition_count = len(ranking.partitions.handles)
        for grouping_set in self._grouping_sets:
            # The two class totals of every partition are held at once.
            batches = split_resamples(self._method, 2 * grouping_set.slice_count * partition_count)
            batch_values = [ranking.resample_values(self._kernels, grouping_set, batch) for batch in batches]
            values_by_metric = np.concatenate(batch_values, axis=-1)[..., : self._method.n_resamples]
            for name, values in zip(self._reducers, values_by_metric, strict=True):
                self._estimates[name, grouping_set].resampled_values[score_index] = values


def _compute_delong_factors(totals: SliceTotals) -> Array:
    """The square root of Bessel's correction for the class of each cell of `AreaReducer`: (slices, 4)."""
    return np.tile(np.sqrt(totals.counts / (totals.counts - 1)), 2)
