"""The order of an evaluation's passes over the rows.

1. Sum the slices' totals, and the metrics that are functions of sums.
2. Shuffle by each score, for the areas under curves and for the edges of calibration bins.
3. Sum the calibration bins, and resample the summed metrics that use the bootstrap.
4. Shuffle by group, for the grouped metrics and the variances. Without groups, sum the variances over the rows.
"""

from collections.abc import Callable

from fastml._inference.estimates import Estimate, IntervalMethod, SampleSizes
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.partitions import Partitions
from fastml.evaluation._area_pass import AreaPass
from fastml.evaluation._area_reducer import AreaReducer
from fastml.evaluation._binding import BoundMetric
from fastml.evaluation._calibration_edges import find_bin_edges
from fastml.evaluation._group_pass import GroupPass
from fastml.evaluation._group_reducers import GroupReducer
from fastml.evaluation._grouping_sets import Estimates, GroupingSet
from fastml.evaluation._ranking import Ranking
from fastml.evaluation._samples import Samples
from fastml.evaluation._schema import Schema
from fastml.evaluation._slice_totals import SliceTotals
from fastml.evaluation._sum_pass import SumPass, sum_in_blocks
from fastml.evaluation._summed_reducers import CalibrationReducer, SummedReducer
from fastml.evaluation._variances import InfluenceFunctions

# An oversized group needs shuffles of its own, so a group is only spread if it fills this many partitions.
_MIN_GROUP_SPREAD = 4


class Measurement:
    """Measures `metrics` on the rows of `source`. `run` fills in the attributes.

    Attributes
    ----------
    estimates : dict
        An `Estimate` for each metric name and grouping set.
    slice_totals : dict
        The `SliceTotals` of each grouping set.
    group_counts : dict
        For each grouping set, the `SampleSizes` of the groups in each slice. It is empty if the groups were not needed.
    """

    def __init__(
        self, source: Partitions, schema: Schema, metrics: list[BoundMetric], method: IntervalMethod, samples: Samples
    ) -> None:
        self._source = source
        self._schema = schema
        self._method = method
        self._samples = samples
        self._grouping_sets = schema.grouping_sets
        self._score_count = len(schema.scores)
        self._influence_functions = InfluenceFunctions(method, units_are_groups=schema.has_groups)

        # The reducers by metric name.
        self._area_reducers: dict[str, AreaReducer] = {}
        self._group_reducers: dict[str, GroupReducer] = {}
        self._summed_reducers: dict[str, SummedReducer] = {}
        self._calibration_reducers: dict[str, CalibrationReducer] = {}  # These are among the summed reducers too.
        for metric in metrics:
            self._add_reducer(metric)

        self.estimates: Estimates = {
            (metric.name, grouping_set): Estimate(self._score_count, grouping_set.slice_count)
            for metric in metrics
            for grouping_set in self._grouping_sets
        }
        self.slice_totals: dict[GroupingSet, SliceTotals] = {}
        self.group_counts: dict[GroupingSet, SampleSizes] = {}
        self._unit_weights: dict[GroupingSet, Array] = {}

    def _add_reducer(self, metric: BoundMetric) -> None:
        reducer = metric.reducer
        if isinstance(reducer, AreaReducer):
            self._area_reducers[metric.name] = reducer
        elif isinstance(reducer, SummedReducer):
            self._summed_reducers[metric.name] = reducer
            if isinstance(reducer, CalibrationReducer):
                self._calibration_reducers[metric.name] = reducer
        else:
            self._group_reducers[metric.name] = reducer

    def run(self, report_progress: Callable[[str], None]) -> None:
        """Run all passes. `report_progress` gets a short description before each."""
        report_progress("Summing")
        sum_pass = SumPass(
            self._source,
            self._grouping_sets,
            self._score_count,
            self._method,
            self.estimates,
            self._influence_functions,
        )
        self._sum_source(sum_pass)

        area_pass = AreaPass(
            self._area_reducers,
            self._schema,
            self._method,
            self.slice_totals,
            self.estimates,
            self._influence_functions,
        )
        # Each shuffle's result replaces `rows`, which frees the storage of the previous shuffle.
        rows = self._source
        if self._area_reducers or self._calibration_reducers:
            for score_index, score_name in enumerate(self._schema.roles.scores):
                report_progress(f"Ranking by {score_name}")
                rows = self._rank_score(rows, score_index, area_pass)

        if self._calibration_reducers:
            sum_pass.measure_per_grouping_set(self._calibration_reducers, self.slice_totals)
        for name, reducer in self._summed_reducers.items():
            if self._method.uses_bootstrap(reducer):
                report_progress(f"Resampling {name}")
                sum_pass.resample_metric(name, reducer)

        if self._schema.has_groups:  # The bootstrap needs this pass too, for the group counts.
            report_progress("Grouping")
            rows = rows.shuffle("group", None, self._samples.groups, min_spread=_MIN_GROUP_SPREAD)
            area_pass.measure_deferred(rows)
            self._measure_groups(rows)
        elif not self._influence_functions.is_empty:
            report_progress("Finding the intervals")
            self._compute_row_variances(rows)

    def _sum_source(self, sum_pass: SumPass) -> None:
        """The calibration metrics must wait for their bin edges, which need the unit weights."""
        reducers = {
            name: reducer for name, reducer in self._summed_reducers.items() if name not in self._calibration_reducers
        }
        self.slice_totals = sum_pass.measure_with_totals(reducers)
        self._influence_functions.slice_totals = self.slice_totals
        if self._calibration_reducers:
            self._unit_weights = sum_pass.find_unit_weights()

    def _rank_score(self, rows: Partitions, score_index: int, area_pass: AreaPass) -> Partitions:
        """Measure one score, and return the rows for the next shuffle, with any derivatives added."""
        shuffled = rows
        if self._needs_shuffle(rows):
            names = area_pass.list_required_columns(score_index)
            shuffled = rows.shuffle(score_index, names, self._samples.scores[score_index])
        ranking = Ranking(shuffled, score_index, self._grouping_sets)
        for reducer in self._calibration_reducers.values():
            for grouping_set in self._grouping_sets:
                edges = find_bin_edges(ranking, grouping_set, self._unit_weights[grouping_set], reducer.bin_count)
                reducer.edges[score_index, grouping_set] = edges
        area_pass.measure_score(ranking, score_index)
        return area_pass.add_derivatives(ranking) if area_pass.needs_derivatives else rows

    def _needs_shuffle(self, rows: Partitions) -> bool:
        """For only the overall areas of a single chunk, `compute_partial_areas` divides the work among threads."""
        needs_only_overall_areas = (
            self._method.confidence is None and not self._calibration_reducers and len(self._grouping_sets) == 1
        )
        return not (rows.is_single_chunk and needs_only_overall_areas)

    def _measure_groups(self, rows: Partitions) -> None:
        group_pass = GroupPass(
            self._group_reducers, self._grouping_sets, self._score_count, self._method, self._influence_functions
        )
        self.group_counts = group_pass.run(rows, self.estimates)

    def _compute_row_variances(self, rows: Partitions) -> None:
        squares = sum_in_blocks(rows, self._influence_functions.sum_row_powers)
        row_counts = {grouping_set: totals.row_count for grouping_set, totals in self.slice_totals.items()}
        self._influence_functions.set_variances(self.estimates, squares, row_counts)
