"""Builds a report from a finished measurement."""

import numpy as np

from fastml._counting.entropies import Entropies
from fastml._inference.estimates import FIELDS, Estimator, IntervalMethod, SampleSizes
from fastml._inference.intervals import adjust_by_holm
from fastml._runtime.arrays import Array
from fastml.evaluation._area_reducer import AreaReducer
from fastml.evaluation._binding import BoundMetric
from fastml.evaluation._group_reducers import GroupAucReducer
from fastml.evaluation._grouping_sets import OVERALL, GroupingSet
from fastml.evaluation._measure import Measurement
from fastml.evaluation._notes import iterate_data_notes, iterate_interval_notes
from fastml.evaluation._report import Report
from fastml.evaluation._report_data import Curves, MetricInfo
from fastml.evaluation._schema import Schema
from fastml.evaluation._summed_reducers import BinaryTotalsReducer


def build_report(
    measurement: Measurement,
    schema: Schema,
    metrics: list[BoundMetric],
    method: IntervalMethod,
    dropped_count: int,
    curves: Curves,
) -> Report:
    """The overall results come first, and then the slices in order of their values."""
    score_names = schema.roles.scores
    row_counts = []
    unit_counts = []
    fields = []
    for grouping_set in schema.grouping_sets:
        sizes_by_metric = [_compute_sample_sizes(measurement, metric, grouping_set) for metric in metrics]
        fields_by_metric = [
            _compute_fields(measurement, metric, grouping_set, method, sizes)
            for metric, sizes in zip(metrics, sizes_by_metric, strict=True)
        ]
        row_counts.append(measurement.slice_totals[grouping_set].row_count)
        unit_counts.append(np.column_stack([sizes.unit_counts for sizes in sizes_by_metric]))
        fields.append(np.stack(fields_by_metric, axis=2))

    skipped_groups = _count_skipped_groups(measurement, metrics)
    notes = list(iterate_data_notes(schema, dropped_count))
    notes += [f"{metric.name}: {metric.convention}." for metric in metrics if metric.convention]
    for name, skipped_count in skipped_groups.items():
        group_count = measurement.group_counts[OVERALL].unit_counts.item()
        notes.append(f"{name} skipped {skipped_count:,} of {group_count:,} groups, which have only one class.")
    notes += iterate_interval_notes(schema.roles, metrics, method)

    return Report(
        scores=score_names,
        baseline=None if method.baseline_index is None else score_names[method.baseline_index],
        metrics=[_describe_metric(metric) for metric in metrics],
        slices=[{}, *(dict(zip(schema.roles.by, values, strict=True)) for values in schema.slices)],
        confidence=method.confidence,
        dropped=dropped_count,
        skipped_groups=skipped_groups,
        notes=notes,
        curves=curves,
        _numbers=np.concatenate(fields),
        _rows=np.concatenate(row_counts).astype(np.int64),
        _units=np.concatenate(unit_counts),
    )


def _describe_metric(metric: BoundMetric) -> MetricInfo:
    definition = metric.definition
    no_interval = "the observations show no variance, or one holds all the weight"
    if definition.statistic is Entropies:
        no_interval = "the observations show no variance, or are too few for so many pairs of classes"
    return MetricInfo(metric.name, not definition.higher_is_better, definition.undefined_reason, no_interval)


def _compute_sample_sizes(measurement: Measurement, metric: BoundMetric, grouping_set: GroupingSet) -> SampleSizes:
    """For an area, only the minority class's rows count."""
    totals = measurement.slice_totals[grouping_set]
    is_area = isinstance(metric.reducer, AreaReducer)
    unit_counts = totals.counts.min(axis=1) if is_area else totals.row_count
    # The resolution of a metric of two classes allows for each class's weights.
    is_binary = isinstance(metric.reducer, BinaryTotalsReducer)
    effective_counts = totals.row_count if is_binary else totals.count_effective_rows(by_class=is_area)
    if grouping_set in measurement.group_counts:
        groups = measurement.group_counts[grouping_set]
        unit_counts = np.minimum(unit_counts, groups.unit_counts)
        effective_counts = np.fmin(effective_counts, groups.effective_counts)
    included_counts = measurement.estimates[metric.name, grouping_set].group_counts
    if included_counts is not None:
        unit_counts = included_counts
    return SampleSizes(unit_counts, np.fmin(effective_counts, unit_counts))


def _compute_fields(
    measurement: Measurement, metric: BoundMetric, grouping_set: GroupingSet, method: IntervalMethod, sizes: SampleSizes
) -> Array:
    """One metric's `ResultFields`, with the shape (slices, scores, fields)."""
    estimate = measurement.estimates[metric.name, grouping_set]
    estimator = Estimator(estimate, method, metric.definition.bounds, sizes)
    score_count = len(estimate.values)
    fields = np.moveaxis(np.array([estimator.compute_fields(index) for index in range(score_count)]), -1, 0)
    if grouping_set != OVERALL or score_count > 2:
        p_values = fields[..., FIELDS.index("p_value")]
        fields[..., FIELDS.index("p_holm")] = adjust_by_holm(p_values.ravel()).reshape(p_values.shape)
    return fields


def _count_skipped_groups(measurement: Measurement, metrics: list[BoundMetric]) -> dict[str, int]:
    """For each group AUC metric, the number of groups that have only one class."""
    skipped_groups = {}
    for metric in metrics:
        included_counts = measurement.estimates[metric.name, OVERALL].group_counts
        if isinstance(metric.reducer, GroupAucReducer) and included_counts is not None:
            skipped_groups[metric.name] = int(
                measurement.group_counts[OVERALL].unit_counts.item() - included_counts.item()
            )
    return skipped_groups
