"""An upper estimate of the memory that an evaluation's passes need, from the results of the scan."""

from typing import NamedTuple

from fastml._inference.estimates import FIELDS, IntervalMethod
from fastml._tables.shuffle.chunks import ColumnName
from fastml.evaluation._area_reducer import AreaReducer
from fastml.evaluation._binding import BoundMetric, Reducer
from fastml.evaluation._group_reducers import GroupReducer
from fastml.evaluation._scan import Scan
from fastml.evaluation._schema import Schema

_FLOAT_BYTES = 8
_INDEX_BYTES = 4
# Any other optional column counts as a float. The group includes its second hash.
_COLUMN_BYTES: frozendict[ColumnName, int] = frozendict({"positive": 1, "group": 12})
# A row's temporary arrays, in addition to its columns, while its partition is sorted.
_SORTING_BYTES = 96
# A slice's Python objects in the schema and in the report, for each column of `by`.
_SLICE_OBJECT_BYTES = 450
# The fields of one result, which are copied up to three times.
_RESULT_BYTES = 3 * len(FIELDS) * _FLOAT_BYTES
# The Python object of one sample's array.
_ARRAY_OBJECT_BYTES = 128
# A grouped metric's moments of one score, for each group or slice.
_MOMENT_COUNT = 12


class Footprint(NamedTuple):
    """The size of an evaluation."""

    row_count: int
    slice_count: int
    row_bytes: int  # Of a row in a shuffle.
    working_row_bytes: int  # Of a row while a thread processes its partition.
    fixed_bytes: int  # Held throughout: the slices, the samples and the results.
    partition_result_bytes: int  # Of the sums that one partition returns.
    bucket_bytes: int  # Of the totals that are kept for each bucket of a score.


def estimate_footprint(scan: Scan, schema: Schema, metrics: list[BoundMetric], method: IntervalMethod) -> Footprint:
    """`schema.required_columns` must be complete."""
    score_count = len(schema.scores)
    slice_count = schema.grouping_sets[-1].slice_count
    reducers = [metric.reducer for metric in metrics]
    analytic_reducers = [reducer for reducer in reducers if method.is_analytic(reducer)]
    analytic_area_count = sum(isinstance(reducer, AreaReducer) for reducer in analytic_reducers)
    row_bytes = _count_row_bytes(schema, derivative_count=analytic_area_count * len(schema.grouping_sets))

    cell_count = sum(map(_count_cells, reducers))
    resampled_count = sum(map(method.uses_bootstrap, reducers)) * method.n_resamples
    partition_result_bytes = slice_count * score_count * _FLOAT_BYTES * (cell_count + resampled_count)
    fixed_bytes = 3 * partition_result_bytes + slice_count * score_count * len(metrics) * _RESULT_BYTES
    fixed_bytes += slice_count * len(schema.roles.by) * _SLICE_OBJECT_BYTES + 5 * scan.slice_combinations.nbytes
    fixed_bytes += sum(2 * sample.nbytes + _ARRAY_OBJECT_BYTES for samples in scan.samples for sample in samples)

    temporary_count = len(analytic_reducers) * len(schema.grouping_sets)
    if any(isinstance(reducer, GroupReducer) for reducer in reducers):
        temporary_count += _MOMENT_COUNT
    return Footprint(
        row_count=scan.row_count,
        slice_count=slice_count,
        row_bytes=row_bytes,
        working_row_bytes=2 * row_bytes + _SORTING_BYTES + score_count * temporary_count * _FLOAT_BYTES,
        fixed_bytes=fixed_bytes,
        partition_result_bytes=partition_result_bytes,
        bucket_bytes=slice_count * 2 * _FLOAT_BYTES * (4 + 2 * analytic_area_count),
    )


def _count_cells(reducer: Reducer) -> int:
    """The number of sums for one score in one slice."""
    return _MOMENT_COUNT if isinstance(reducer, GroupReducer) else reducer.cell_count


def _count_row_bytes(schema: Schema, derivative_count: int) -> int:
    """`derivative_count` is the number of derivative columns for each score."""
    score_bytes = [
        _INDEX_BYTES if dtype is None else dtype.itemsize + _FLOAT_BYTES * derivative_count
        for dtype in schema.score_dtypes
    ]
    shuffles_all_scores = derivative_count > 0 or schema.has_groups
    shuffled_score_bytes = sum(score_bytes) if shuffles_all_scores else max(score_bytes)
    optional_bytes = sum(_COLUMN_BYTES.get(name, _FLOAT_BYTES) for name in schema.required_columns)
    weight_bytes = 0 if schema.roles.weight is None else _FLOAT_BYTES
    slice_bytes = _INDEX_BYTES
    return shuffled_score_bytes + optional_bytes + weight_bytes + slice_bytes
