"""The pass over a table that is shuffled by group.

It computes the grouped metrics, and the variances of all other metrics with the groups as the sampling units. A
partition normally contains complete groups. An oversized group is spread over several, and is processed separately.
"""

from typing import NamedTuple

import numpy as np

from fastml._inference.estimates import Estimate, IntervalMethod, SampleSizes, Variances
from fastml._inference.resampling import build_full_batch
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk
from fastml._tables.shuffle.partitions import Partitions, add_sums
from fastml.evaluation._group_areas import Groups, OversizedGroup, OversizedGroupSlices, PartitionGroups
from fastml.evaluation._group_moments import GroupMoments, compute_group_moments
from fastml.evaluation._group_reducers import GroupAucReducer, GroupReducer
from fastml.evaluation._grouping_sets import EstimateKey, Estimates, GroupingSet, ValueKey
from fastml.evaluation._sampling_units import find_sampling_units
from fastml.evaluation._slice_totals import sum_slice_totals
from fastml.evaluation._terms import WEIGHT_TERM, Term, get_column, get_weights, resample_terms, sum_by_index
from fastml.evaluation._variances import InfluenceFunctions, PowerSums, UnitLayout, compute_jackknife_scales


class GroupSums(NamedTuple):
    """What some complete groups contribute. `add_sums` combines two of these."""

    group_counts: dict[GroupingSet, Array]  # (slices,)
    squared_weights: dict[GroupingSet, Array]  # (slices,). Of the groups.
    power_sums: dict[ValueKey, PowerSums]  # For the metrics that are not grouped.
    moments: dict[EstimateKey, GroupMoments]  # For the grouped metrics.
    # For the grouped metrics' bootstrap: (slices, 1 + scores, resamples). The total weight precedes the scores' sums.
    resampled: dict[EstimateKey, Array]

    @classmethod
    def create_empty(cls) -> GroupSums:
        """The sums of no groups."""
        return cls(group_counts={}, squared_weights={}, power_sums={}, moments={}, resampled={})


class GroupPass:
    """`reducers` has the grouped metrics by name. The object is sent to the workers, so it holds no rows or results."""

    def __init__(
        self,
        reducers: dict[str, GroupReducer],
        grouping_sets: list[GroupingSet],
        score_count: int,
        method: IntervalMethod,
        influence_functions: InfluenceFunctions,
    ) -> None:
        self._reducers = reducers
        self._grouping_sets = grouping_sets
        self._score_indices = range(score_count)
        self._method = method
        self._influence_functions = influence_functions

    def run(self, partitions: Partitions, estimates: Estimates) -> dict[GroupingSet, SampleSizes]:
        """Fill in `estimates`, and return the number of groups in each slice."""
        sums = self._sum_all_groups(partitions)
        self._influence_functions.set_variances(estimates, sums.power_sums, sums.group_counts)
        for key, moments in sums.moments.items():
            estimate = estimates[key]
            estimate.values[:] = moments.compute_means(moments.values)
            estimate.group_counts = moments.group_count
            if key in sums.resampled:
                self._set_resampled_values(estimate, sums.resampled[key])
            elif self._method.confidence is not None:
                self._set_variances(estimate, moments)
        return {
            grouping_set: SampleSizes(
                counts, self._get_total_weights(grouping_set) ** 2 / sums.squared_weights[grouping_set]
            )
            for grouping_set, counts in sums.group_counts.items()
        }

    def _get_total_weights(self, grouping_set: GroupingSet) -> Array:
        return self._influence_functions.slice_totals[grouping_set].total_weight

    def _sum_all_groups(self, partitions: Partitions) -> GroupSums:
        spread_buckets = [bucket for bucket in partitions.buckets if bucket.is_spread]
        spread_indices = {index for bucket in spread_buckets for index in bucket.partition_indices}

        def sum_unless_spread(partition_index: int, chunk: Chunk) -> GroupSums:
            return GroupSums.create_empty() if partition_index in spread_indices else self._sum_partition(chunk)

        sums = partitions.sum(sum_unless_spread)
        for bucket in spread_buckets:
            sums = add_sums(sums, self._sum_oversized_group(partitions.select_bucket(bucket)))
        return sums

    def _sum_partition(self, chunk: Chunk) -> GroupSums:
        """For a chunk that contains all the rows of its groups."""
        units_by_set = find_sampling_units(chunk, self._grouping_sets)
        unit_influences = {}
        for key, row_influences in self._influence_functions.iterate_row_influences(chunk):
            units = units_by_set[key.grouping_set]
            unit_influences[key] = sum_by_index(units.codes, row_influences, units.unit_count)

        sums = GroupSums.create_empty()
        layouts = {}
        for grouping_set, units in units_by_set.items():
            layouts[grouping_set] = _weigh_units(chunk, units.codes, units.slice_indices, units.row_counts)
            self._count_groups(sums, layouts[grouping_set], units.slice_indices, grouping_set)
            if self._reducers:
                self._add_grouped_metrics(sums, PartitionGroups(chunk, units), grouping_set)
        return sums._replace(power_sums=self._influence_functions.sum_powers(unit_influences, layouts))

    @staticmethod
    def _count_groups(sums: GroupSums, layout: UnitLayout, slice_indices: Array, grouping_set: GroupingSet) -> None:
        assert layout.weights is not None
        slice_count = grouping_set.slice_count
        sums.group_counts[grouping_set] = np.bincount(slice_indices[layout.weights > 0], minlength=slice_count)
        sums.squared_weights[grouping_set] = sum_by_index(slice_indices, layout.weights, slice_count, layout.weights)

    def _sum_oversized_group(self, partitions: Partitions) -> GroupSums:
        """For the partitions of one group, which is one sampling unit in each slice."""
        group = OversizedGroup(partitions, self._grouping_sets)
        # The influences of all the partitions must be added before they are squared.
        unit_influences = partitions.sum(self._sum_influences_by_slice)

        grouping_sets = self._grouping_sets
        group_totals = partitions.sum(lambda _, chunk: {each: sum_slice_totals(chunk, each) for each in grouping_sets})

        sums = GroupSums.create_empty()
        layouts = {}
        for grouping_set, totals in group_totals.items():
            slice_indices = np.arange(grouping_set.slice_count)
            positive_weights = totals.weights[:, 1]
            layouts[grouping_set] = UnitLayout(slice_indices, totals.total_weight, positive_weights)
            self._count_groups(sums, layouts[grouping_set], slice_indices, grouping_set)
            self._add_grouped_metrics(sums, OversizedGroupSlices(group, grouping_set), grouping_set)
        return sums._replace(power_sums=self._influence_functions.sum_powers(unit_influences, layouts))

    def _sum_influences_by_slice(self, _: int, chunk: Chunk) -> dict[ValueKey, Array]:
        return {
            key: sum_by_index(key.grouping_set.get_slice_indices(chunk), row_influences, key.grouping_set.slice_count)
            for key, row_influences in self._influence_functions.iterate_row_influences(chunk)
        }

    def _add_grouped_metrics(self, sums: GroupSums, groups: Groups, grouping_set: GroupingSet) -> None:
        """Set the entries of `sums.moments` and `sums.resampled` for one grouping set."""
        baseline_index = self._method.baseline_index or 0  # Without a baseline, the deltas are not used.
        for name, reducer in self._reducers.items():
            results = [reducer.compute_group_values(groups, score_index) for score_index in self._score_indices]
            values = np.array([result.values for result in results])
            deltas = values - values[baseline_index]
            weights = results[0].weights
            scaled_weights = weights
            if self._method.is_adjusted and isinstance(reducer, GroupAucReducer):
                leverages = weights / self._get_total_weights(grouping_set)[groups.slice_indices]
                scaled_weights = weights * compute_jackknife_scales(leverages)
            sums.moments[name, grouping_set] = compute_group_moments(
                values, deltas, weights, scaled_weights, groups.slice_indices, grouping_set.slice_count
            )
            if self._method.uses_bootstrap(reducer):
                sums.resampled[name, grouping_set] = self._resample_groups(groups, values, weights, grouping_set)

    def _resample_groups(self, groups: Groups, values: Array, weights: Array, grouping_set: GroupingSet) -> Array:
        """An entry of `GroupSums.resampled`, from `values` (scores, groups) and `weights` (groups,)."""
        one_row_per_group: Chunk = {"slice": groups.slice_indices, "weight": weights, "group": groups.keys}
        score_terms = [Term(1 + score_index, values=values[score_index]) for score_index in self._score_indices]
        terms = [WEIGHT_TERM, *score_terms]
        return resample_terms(terms, one_row_per_group, grouping_set, len(terms), build_full_batch(self._method))

    def _set_resampled_values(self, estimate: Estimate, resampled_sums: Array) -> None:
        total_weights, *weighted_sums = resampled_sums[..., : self._method.n_resamples].swapaxes(0, 1)
        for score_index in self._score_indices:
            estimate.resampled_values[score_index] = weighted_sums[score_index] / total_weights

    def _set_variances(self, estimate: Estimate, moments: GroupMoments) -> None:
        value_variances = moments.compute_variances(moments.values, self._method.is_adjusted)
        delta_variances = moments.compute_variances(moments.deltas, self._method.is_adjusted)
        estimate.variances = dict(enumerate(map(Variances, value_variances, delta_variances, strict=True)))


def _weigh_units(chunk: Chunk, codes: Array, slice_indices: Array, row_counts: Array) -> UnitLayout:
    """`codes` has each row's unit. The other arrays have the shape (units,)."""
    row_weights = get_weights(chunk)
    unit_count = row_counts.size
    weights = row_counts.astype(np.float64) if row_weights is None else sum_by_index(codes, row_weights, unit_count)
    if "positive" not in chunk:
        return UnitLayout(slice_indices, weights)
    return UnitLayout(
        slice_indices, weights, sum_by_index(codes, get_column(chunk, "positive"), unit_count, row_weights)
    )
