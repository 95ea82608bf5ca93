"""Areas under curves, over a table that is shuffled by one score.

An area is a sum over thresholds. A bucket of scores needs only the class totals of the higher buckets and of all
buckets, so each partition is sorted and summed independently. A bucket that is spread over several partitions has one
score, so its totals replace its rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastml._inference.resampling import ResampleBatch
from fastml._ranking.bucketed_counts import compute_partial_areas
from fastml._ranking.kernels.areas import AreaKernel, RocArea
from fastml._ranking.kernels.weighted_targets import WeightedTargets
from fastml._ranking.slice_counts import SliceCounts, SortedRows, compute_full_areas, compute_slice_totals
from fastml._runtime.arrays import Array, as_readonly
from fastml._tables.shuffle.chunks import Chunk, ColumnName, get_row_count, split_by_codes
from fastml._tables.shuffle.partitions import Partitions
from fastml.evaluation._area_reducer import get_derivative_column_name
from fastml.evaluation._grouping_sets import OVERALL, GroupingSet
from fastml.evaluation._terms import Term, build_class_targets, get_column, get_sampling_units, resample_terms

# Besides the score, a ranking of classes reads only these.
CLASS_COLUMNS = ("positive", "weight", "slice")
# If a partition's slices have fewer rows on average, one sort for all of them is faster than one call for each.
_MIN_ROWS_PER_SLICE = 1 << 12

type TargetBuilder = Callable[[Chunk], WeightedTargets]
# A function of a bucket's index, a grouping set, and the bucket's threshold counts in that grouping set.
type BucketFunction = Callable[[int, GroupingSet, SliceCounts], Array]
# From a bucket's index and rows to the results of a `BucketFunction`, or to None if it does not apply.
type FastPath = Callable[[int, Chunk], list[Array] | None]


class BucketTotals(NamedTuple):
    """The class totals in one grouping set. The last axis has the positive total and then the negative total."""

    within: Array  # (buckets, slices, 2). Of each bucket's rows.
    above: Array  # (buckets, slices, 2). Of the rows of all higher buckets.
    overall: Array  # (slices, 2). Of all rows.


class Ranking:
    """A table that is shuffled by `score_column`, and its buckets' class totals.

    The functions that it maps over partitions may be pickled, so they refer to local variables and never to `self`.
    """

    def __init__(
        self,
        partitions: Partitions,
        score_column: ColumnName,
        grouping_sets: list[GroupingSet],
        build_targets: TargetBuilder = build_class_targets,
    ) -> None:
        self.partitions = partitions
        self.score_column = score_column
        # Each partition's index into `partitions.buckets`.
        self.bucket_indices = [
            index for index, bucket in enumerate(partitions.buckets) for _ in bucket.partition_indices
        ]
        self._grouping_sets = grouping_sets
        self._build_targets = build_targets
        self._ranks_classes = build_targets is build_class_targets
        self.totals = self._compute_totals()

    def _compute_totals(self) -> dict[GroupingSet, BucketTotals]:
        finest = self._grouping_sets[-1]
        build_targets = self._build_targets

        def sum_partition(_: int, chunk: Chunk) -> Array:
            return compute_slice_totals(finest.get_slice_indices(chunk), finest.slice_count, build_targets(chunk))

        partition_totals = list(self.partitions.map(sum_partition, CLASS_COLUMNS if self._ranks_classes else None))
        totals = {finest: self._build_bucket_totals(partition_totals)}
        if finest != OVERALL:
            overall_totals = [slice_totals.sum(axis=0, keepdims=True) for slice_totals in partition_totals]
            totals[OVERALL] = self._build_bucket_totals(overall_totals)
        return totals

    def _build_bucket_totals(self, partition_totals: list[Array]) -> BucketTotals:
        within = self._sum_by_bucket(partition_totals)
        above = _sum_preceding(within)
        return BucketTotals(within, above, above[-1] + within[-1])

    def _sum_by_bucket(self, partition_sums: list[Array]) -> Array:
        first_partitions = [bucket.partition_indices.start for bucket in self.partitions.buckets]
        return np.add.reduceat(np.array(partition_sums), first_partitions)

    def _map_buckets(self, function: BucketFunction, fast_path: FastPath | None = None) -> Iterator[list[Array]]:
        """For each bucket in order, the result of `function` in each grouping set."""
        score_column = self.score_column
        grouping_sets = self._grouping_sets
        build_targets = self._build_targets
        buckets = self.partitions.buckets
        bucket_indices = self.bucket_indices

        def process_partition(partition_index: int, chunk: Chunk) -> list[Array] | None:
            bucket_index = bucket_indices[partition_index]
            if buckets[bucket_index].is_spread:
                return None
            results = None if fast_path is None else fast_path(bucket_index, chunk)
            if results is not None:
                return results
            rows = SortedRows(chunk[score_column], build_targets(chunk))
            return [
                function(bucket_index, grouping_set, count_thresholds(rows, chunk, grouping_set))
                for grouping_set in grouping_sets
            ]

        names = (score_column, *CLASS_COLUMNS) if self._ranks_classes else None
        for partition_index, results in enumerate(self.partitions.map(process_partition, names)):
            bucket_index = bucket_indices[partition_index]
            if results is not None:
                yield results
            elif partition_index == buckets[bucket_index].partition_indices.start:
                yield [self._process_spread_bucket(function, bucket_index, each) for each in grouping_sets]

    def _process_spread_bucket(self, function: BucketFunction, bucket_index: int, grouping_set: GroupingSet) -> Array:
        counts = SliceCounts.from_tied_totals(self.totals[grouping_set].within[bucket_index])
        return function(bucket_index, grouping_set, counts)

    def compute_areas(self, kernels: list[AreaKernel]) -> dict[GroupingSet, Array]:
        """The areas before division by the full areas, with the shape (kernels, slices)."""
        score_column = self.score_column
        grouping_sets = self._grouping_sets
        totals = self.totals

        def sum_thresholds(bucket_index: int, grouping_set: GroupingSet, counts: SliceCounts) -> Array:
            above = totals[grouping_set].above[bucket_index]
            return np.array([counts.compute_areas(kernel, above, totals[grouping_set].overall) for kernel in kernels])

        def sum_slices_separately(bucket_index: int, chunk: Chunk) -> list[Array] | None:
            if grouping_sets[-1].slice_count > max(get_row_count(chunk) // _MIN_ROWS_PER_SLICE, 1):
                return None
            return [
                _compute_areas_per_slice(kernels, chunk, score_column, grouping_set, totals[grouping_set], bucket_index)
                for grouping_set in grouping_sets
            ]

        areas = {grouping_set: np.zeros((len(kernels), grouping_set.slice_count)) for grouping_set in grouping_sets}
        for results in self._map_buckets(sum_thresholds, sum_slices_separately if self._ranks_classes else None):
            for grouping_set, bucket_areas in zip(grouping_sets, results, strict=True):
                areas[grouping_set] += bucket_areas
        return areas

    def compute_values(self, kernels: list[AreaKernel]) -> dict[GroupingSet, Array]:
        """The metrics' values, with the shape (kernels, slices). An undefined value is NaN."""
        values = {}
        for grouping_set, areas in self.compute_areas(kernels).items():
            full_areas = [compute_full_areas(kernel, self.totals[grouping_set].overall) for kernel in kernels]
            values[grouping_set] = np.minimum(areas / full_areas, 1)
        return values

    def _compute_derivatives_below(self, kernel: AreaKernel) -> dict[GroupingSet, Array]:
        """For each bucket, the derivatives of all lower buckets' area by its class totals: (buckets, slices, 2)."""
        totals = self.totals

        def derive_bucket(bucket_index: int, grouping_set: GroupingSet, counts: SliceCounts) -> Array:
            derivatives = np.zeros((grouping_set.slice_count, 2))
            counts.compute_derivatives(kernel, totals[grouping_set].above[bucket_index], derivatives)
            return derivatives

        if isinstance(kernel, RocArea):
            # A bucket's derivative by the positives above it is its negative total, and by the negatives it is 0.
            by_bucket = [totals[grouping_set].within[..., ::-1] * [1, 0] for grouping_set in self._grouping_sets]
        else:
            by_bucket = [np.array(results) for results in zip(*self._map_buckets(derive_bucket), strict=True)]
        return {
            grouping_set: _sum_preceding(derivatives[::-1])[::-1]
            for grouping_set, derivatives in zip(self._grouping_sets, by_bucket, strict=True)
        }

    def with_derivatives(self, kernels: list[AreaKernel]) -> Partitions:
        """The same rows, with a column of derivatives for each kernel and grouping set."""
        score_column = self.score_column
        grouping_sets = self._grouping_sets
        buckets = self.partitions.buckets
        bucket_indices = self.bucket_indices
        totals = self.totals
        derivatives_below = [self._compute_derivatives_below(kernel) for kernel in kernels]

        def add_derivatives(partition_index: int, chunk: Chunk) -> Chunk:
            bucket_index = bucket_indices[partition_index]
            is_spread = buckets[bucket_index].is_spread
            rows = None if is_spread else SortedRows(chunk[score_column], build_class_targets(chunk))
            result = chunk.copy()
            for grouping_set in grouping_sets:
                if rows is None:
                    counts = _count_tied_rows(chunk, grouping_set, totals[grouping_set].within[bucket_index])
                else:
                    counts = count_thresholds(rows, chunk, grouping_set)
                above = totals[grouping_set].above[bucket_index]
                for kernel, below in zip(kernels, derivatives_below, strict=True):
                    name = get_derivative_column_name(kernel, score_column, grouping_set)
                    result[name] = counts.compute_row_derivatives(
                        kernel, above, below[grouping_set][bucket_index], chunk["positive"]
                    )
            return result

        return self.partitions.with_transform(add_derivatives)

    def resample_values(self, kernels: list[AreaKernel], grouping_set: GroupingSet, batch: ResampleBatch) -> Array:
        """The metrics' values in each resample, with the shape (kernels, slices, resamples)."""
        score_column = self.score_column
        buckets = self.partitions.buckets
        bucket_indices = self.bucket_indices
        within, above, overall = self._resample_totals(grouping_set, batch)

        def resample_partition(partition_index: int, chunk: Chunk) -> Array:
            bucket_index = bucket_indices[partition_index]
            if buckets[bucket_index].is_spread:
                return np.zeros(())
            rows = SortedRows(chunk[score_column], build_class_targets(chunk))
            slice_indices = grouping_set.get_slice_indices(chunk)
            sampling_units = get_sampling_units(chunk)
            partition_areas = [
                rows.resample_areas(kernel, slice_indices, sampling_units, batch, above[bucket_index], overall)
                for kernel in kernels
            ]
            return np.array(partition_areas)

        areas = self.partitions.sum(resample_partition)
        for index, bucket in enumerate(buckets):
            if bucket.is_spread:
                areas = areas + _compute_resampled_tied_areas(kernels, within[index], above[index], overall)
        return np.asarray(areas / [compute_full_areas(kernel, overall.mT) for kernel in kernels])

    def _resample_totals(self, grouping_set: GroupingSet, batch: ResampleBatch) -> BucketTotals:
        """The totals, with an additional last axis for the resamples."""

        def resample_partition(_: int, chunk: Chunk) -> Array:
            class_sums = resample_terms([Term(0, get_column(chunk, "positive"))], chunk, grouping_set, 2, batch)
            return class_sums[:, ::-1]  # The positive total comes first.

        within = self._sum_by_bucket(list(self.partitions.map(resample_partition)))
        return BucketTotals(within, _sum_preceding(within), within.sum(axis=0))


def count_thresholds(rows: SortedRows, chunk: Chunk, grouping_set: GroupingSet) -> SliceCounts:
    """The threshold counts of a chunk's sorted `rows`, in the slices of `grouping_set`."""
    return rows.count_thresholds(grouping_set.get_slice_indices(chunk), grouping_set.slice_count)


def _count_tied_rows(chunk: Chunk, grouping_set: GroupingSet, bucket_totals: Array) -> SliceCounts:
    """The threshold counts of a spread bucket, with the threshold indices of the rows in `chunk`."""
    slice_indices = grouping_set.get_slice_indices(chunk)
    if slice_indices is None:
        return SliceCounts.from_tied_totals(bucket_totals, np.zeros(get_row_count(chunk), np.uint32))
    return SliceCounts.from_tied_totals(bucket_totals, slice_indices.astype(np.uint32))


def _compute_areas_per_slice(
    kernels: list[AreaKernel],
    chunk: Chunk,
    score_column: ColumnName,
    grouping_set: GroupingSet,
    totals: BucketTotals,
    bucket_index: int,
) -> Array:
    """What a bucket adds to the areas (kernels, slices). Counting each slice separately avoids sorting all rows."""
    columns = {name: chunk[name] for name in (score_column, "positive", "weight") if name in chunk}
    slice_indices = grouping_set.get_slice_indices(chunk)
    slices = [columns] if slice_indices is None else split_by_codes(columns, slice_indices, grouping_set.slice_count)
    areas = np.zeros((len(kernels), grouping_set.slice_count))
    for slice_index, rows in enumerate(slices):
        if get_row_count(rows):
            scores = as_readonly(rows[score_column])
            above = totals.above[bucket_index, slice_index]
            areas[:, slice_index] = compute_partial_areas(
                kernels, scores, build_class_targets(rows), above, totals.overall[slice_index]
            )
    return areas


def _compute_resampled_tied_areas(kernels: list[AreaKernel], within: Array, above: Array, overall: Array) -> Array:
    """What a spread bucket adds to the areas (kernels, slices, resamples), from totals (slices, 2, resamples)."""
    slice_count, _, resample_count = overall.shape
    # Each pair of a slice and a resample is treated as one slice.
    counts = SliceCounts.from_tied_totals(within.mT.reshape(-1, 2))
    flat_above = above.mT.reshape(-1, 2)
    flat_overall = overall.mT.reshape(-1, 2)
    areas = [counts.compute_areas(kernel, flat_above, flat_overall) for kernel in kernels]
    return np.reshape(areas, (-1, slice_count, resample_count))


def _sum_preceding(values: Array) -> Array:
    """The exclusive prefix sum along the first axis."""
    return np.concatenate([np.zeros_like(values[:1]), values[:-1].cumsum(axis=0)])
