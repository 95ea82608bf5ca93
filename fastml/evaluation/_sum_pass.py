"""The passes over the source that compute the slices' totals, and the metrics that are functions of sums."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fastml._inference.estimates import IntervalMethod
from fastml._inference.resampling import ResampleBatch, split_resamples
from fastml._runtime.arrays import Array
from fastml._runtime.pool import split_blocks
from fastml._tables.shuffle.chunks import Chunk, get_row_count
from fastml._tables.shuffle.partitions import Partitions, add_sums
from fastml.evaluation._grouping_sets import OVERALL, Estimates, GroupingSet, ValueKey
from fastml.evaluation._slice_totals import SliceTotals, sum_slice_totals
from fastml.evaluation._summed_reducers import ClassReducer, ClassTotalsReducer, EntropiesReducer, SummedReducer
from fastml.evaluation._terms import WEIGHT_TERM, resample_terms, sum_terms
from fastml.evaluation._variances import InfluenceFunctions

# The temporary arrays for this many rows stay in cache.
_BLOCK_ROWS = 1 << 16


class _FirstPassSums(NamedTuple):
    totals: SliceTotals
    cells: dict[ValueKey, Array]  # (slices, cells)


def sum_in_blocks[Result](partitions: Partitions, sum_block: Callable[[Chunk], Result]) -> Result:
    """As `Partitions.sum`, but `sum_block` gets at most `_BLOCK_ROWS` rows at a time."""
    return partitions.sum(lambda _, chunk: _sum_chunk_blocks(chunk, sum_block))


def _sum_chunk_blocks[Result](chunk: Chunk, sum_block: Callable[[Chunk], Result]) -> Result:
    row_slices = split_blocks(get_row_count(chunk), _BLOCK_ROWS)
    blocks = ({name: column[row_slice] for name, column in chunk.items()} for row_slice in row_slices)
    total: Result = functools.reduce(add_sums, map(sum_block, blocks))
    return total


class SumPass:
    """Fills in `estimates` and `influence_functions` for reducers that are given by their metrics' names.

    The functions that it maps over partitions may be pickled, so they refer to local variables and never to `self`.
    """

    def __init__(
        self,
        source: Partitions,
        grouping_sets: list[GroupingSet],
        score_count: int,
        method: IntervalMethod,
        estimates: Estimates,
        influence_functions: InfluenceFunctions,
    ) -> None:
        self._source = source
        self._grouping_sets = grouping_sets
        self._score_indices = range(score_count)
        self._method = method
        self._estimates = estimates
        self._influence_functions = influence_functions

    def measure_with_totals(self, reducers: Mapping[str, SummedReducer]) -> dict[GroupingSet, SliceTotals]:
        """Measure metrics whose terms are the same in every grouping set, and return the slices' totals.

        Only the finest grouping set is summed over the rows. The overall sums are the sums of its slices.
        """
        finest = self._grouping_sets[-1]
        keys = self._list_keys(reducers, [finest])

        def sum_block(chunk: Chunk) -> _FirstPassSums:
            return _FirstPassSums(sum_slice_totals(chunk, finest), _sum_cells(chunk, reducers, keys))

        sums = sum_in_blocks(self._source, sum_block)
        totals = {finest: sums.totals, OVERALL: sums.totals.sum_slices()}
        for key, cells in sums.cells.items():
            reducer = reducers[key.metric_name]
            if finest != OVERALL:
                overall_cells = cells.sum(axis=0, keepdims=True)
                self._set_values(key._replace(grouping_set=OVERALL), reducer, overall_cells, totals[OVERALL])
            self._set_values(key, reducer, cells, totals[finest])
        return totals

    def measure_per_grouping_set(
        self, reducers: Mapping[str, SummedReducer], totals: dict[GroupingSet, SliceTotals]
    ) -> None:
        """Measure metrics whose terms depend on the grouping set, as calibration bins do."""
        keys = self._list_keys(reducers, self._grouping_sets)
        cells = sum_in_blocks(self._source, lambda chunk: _sum_cells(chunk, reducers, keys))
        for key in keys:
            self._set_values(key, reducers[key.metric_name], cells[key], totals[key.grouping_set])

    def _list_keys(self, reducers: Mapping[str, SummedReducer], grouping_sets: list[GroupingSet]) -> list[ValueKey]:
        return [
            ValueKey(name, score_index, grouping_set)
            for name in reducers
            for score_index in self._score_indices
            for grouping_set in grouping_sets
        ]

    def _set_values(self, key: ValueKey, reducer: SummedReducer, cells: Array, totals: SliceTotals) -> None:
        sums = np.column_stack([totals.total_weight, cells[:, 1:]])  # All reducers have the total weight in cell 0.
        estimate = self._estimates[key.metric_name, key.grouping_set]
        estimate.values[key.score_index] = reducer.compute_values(sums)
        if isinstance(reducer, ClassTotalsReducer):
            estimate.omitted_fractions[key.score_index] = reducer.compute_omitted_fraction(sums)
        if isinstance(reducer, EntropiesReducer):
            estimate.occupied_cell_counts[key.score_index] = np.count_nonzero(cells[:, 1:], axis=1)
        if self._method.is_analytic(reducer):
            gradient = reducer.compute_gradient(sums)
            self._influence_functions.add_gradient(key, reducer, gradient)
            if isinstance(reducer, ClassReducer):
                estimate.resolutions[key.score_index] = reducer.compute_resolution(gradient, totals)

    def find_unit_weights(self) -> dict[GroupingSet, Array]:
        """The weight that counts as one row in each slice's quantiles: the minimum weight, or 1 if that is less."""
        finest = self._grouping_sets[-1]

        def find_in_chunk(_: int, chunk: Chunk) -> Array:
            min_weights = np.ones(finest.slice_count)
            if "weight" in chunk:
                slice_indices = chunk["slice"] if "slice" in chunk else np.zeros(get_row_count(chunk), np.intp)
                np.minimum.at(min_weights, slice_indices, chunk["weight"].astype(np.float64))
            return min_weights

        unit_weights = np.min(list(self._source.map(find_in_chunk)), axis=0)
        return {finest: unit_weights, OVERALL: unit_weights.min(keepdims=True)}

    def resample_metric(self, name: str, reducer: SummedReducer) -> None:
        """Set one metric's resampled values, with one pass for each grouping set and batch of resamples."""
        for grouping_set in self._grouping_sets:
            values_per_resample = grouping_set.slice_count * reducer.cell_count * len(self._score_indices)
            batch_values = []
            for batch in split_resamples(self._method, values_per_resample):
                sum_block = functools.partial(_resample_cells, reducer, self._score_indices, grouping_set, batch)
                batch_values.append(reducer.compute_values(sum_in_blocks(self._source, sum_block).mT))
            values = np.concatenate(batch_values, axis=-1)[..., : self._method.n_resamples]
            self._estimates[name, grouping_set].resampled_values = dict(enumerate(values))


def _sum_cells(chunk: Chunk, reducers: Mapping[str, SummedReducer], keys: list[ValueKey]) -> dict[ValueKey, Array]:
    """For each key, the sums with the shape (slices, cells). Cell 0 is left as zero."""
    sums = {}
    for key in keys:
        reducer = reducers[key.metric_name]
        terms = reducer.build_terms(chunk, key.score_index, key.grouping_set)
        sums[key] = sum_terms(terms, chunk, key.grouping_set, reducer.cell_count)
    return sums


def _resample_cells(
    reducer: SummedReducer, score_indices: range, grouping_set: GroupingSet, batch: ResampleBatch, chunk: Chunk
) -> Array:
    """The sums, with the shape (scores, slices, cells, resamples)."""
    sums_by_score = []
    for score_index in score_indices:
        terms = reducer.build_terms(chunk, score_index, grouping_set)
        sums_by_score.append(resample_terms(terms, chunk, grouping_set, reducer.cell_count, batch))
    sums = np.array(sums_by_score)
    sums[:, :, 0] = resample_terms([WEIGHT_TERM], chunk, grouping_set, 1, batch)[:, 0]
    return sums
