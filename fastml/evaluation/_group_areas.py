"""Ranking within groups: for the many groups of one partition, or for one group that fills several partitions."""

from typing import NamedTuple, Protocol

import numpy as np

from fastml._ranking.kernels.areas import AreaKernel
from fastml._ranking.kernels.list_areas import Dcg, write_ideal_dcg
from fastml._ranking.segments import compute_segment_areas
from fastml._ranking.slice_counts import compute_full_areas
from fastml._runtime.arrays import Array, as_readonly
from fastml._sorting.kernels.partition import write_destinations
from fastml._tables.shuffle.chunks import Chunk, ColumnName, get_row_count, scatter_into
from fastml._tables.shuffle.partitions import Partitions
from fastml.evaluation._grouping_sets import GroupingSet
from fastml.evaluation._ranking import Ranking, TargetBuilder
from fastml.evaluation._sampling_units import SamplingUnits
from fastml.evaluation._terms import drop_weights, sum_weights


class GroupAreas(NamedTuple):
    """Each array has the shape (groups,)."""

    areas: Array
    full_areas: Array
    positives: Array
    negatives: Array


class Groups(Protocol):
    """Groups whose rows can be ranked. A group with rows in several slices counts once in each.

    Each array has the shape (groups,).
    """

    keys: Array
    slice_indices: Array
    mean_weights: Array

    def compute_areas(self, kernel: AreaKernel, score_column: ColumnName, build_targets: TargetBuilder) -> GroupAreas:
        """Each group's area when its rows are ranked by `score_column`."""

    def compute_ideal_dcg(self, kernel: AreaKernel, target_column: str, build_targets: TargetBuilder) -> Array:
        """Each group's area when its rows are ranked by their relevance, which is in `target_column`."""


class PartitionGroups:
    """The `Groups` of one chunk, with the rows reordered so that each group is a contiguous segment."""

    def __init__(self, chunk: Chunk, units: SamplingUnits) -> None:
        self.keys = units.group_keys
        self.slice_indices = units.slice_indices
        self.mean_weights: Array = np.bincount(units.codes, chunk.get("weight")) / units.row_counts
        self._offsets = np.r_[0, units.row_counts.cumsum()].astype(np.uint32)
        destinations = np.empty(get_row_count(chunk), np.uint32)
        write_destinations(units.codes, self._offsets.copy(), destinations)
        self._chunk: Chunk = {
            name: scatter_into(column, destinations, np.empty_like(column))
            for name, column in chunk.items()
            if isinstance(name, int) or name in ("positive", "label", "weight")  # A score's name is its index.
        }

    def compute_areas(self, kernel: AreaKernel, score_column: ColumnName, build_targets: TargetBuilder) -> GroupAreas:
        """See `Groups`."""
        scores = as_readonly(self._chunk[score_column])
        return GroupAreas(*compute_segment_areas(kernel, self._offsets, scores, build_targets(self._chunk)))

    def compute_ideal_dcg(self, kernel: AreaKernel, target_column: str, build_targets: TargetBuilder) -> Array:
        """See `Groups`. With only two grades of relevance, it needs no sort."""
        if target_column != "positive":
            return self.compute_areas(kernel, target_column, build_targets).areas
        assert isinstance(kernel, Dcg)
        grades = as_readonly(self._chunk["positive"].view(np.uint8))
        gains = np.array([0.0, 1.0])
        ideal_dcg = np.empty(self.keys.size)
        write_ideal_dcg(grades, self._offsets, gains, kernel.depth, ideal_dcg)
        return ideal_dcg


class _SliceSizes(NamedTuple):
    """Each array has the shape (slices,)."""

    row_counts: Array
    total_weights: Array


class OversizedGroup:
    """One group that is spread over several partitions. It is shuffled by score and ranked like a complete table."""

    def __init__(self, partitions: Partitions, grouping_sets: list[GroupingSet]) -> None:
        def sum_sizes(_: int, chunk: Chunk) -> dict[GroupingSet, _SliceSizes]:
            return {
                grouping_set: _SliceSizes(
                    row_counts=sum_weights(drop_weights(chunk), grouping_set),
                    total_weights=sum_weights(chunk, grouping_set),
                )
                for grouping_set in grouping_sets
            }

        self._grouping_sets = grouping_sets
        self._partitions = partitions.with_transform(_add_grade_column)
        self._cached_areas: dict[tuple[type, AreaKernel, ColumnName], dict[GroupingSet, GroupAreas]] = {}
        self.key = max(partitions.map(lambda _, chunk: chunk["group"][0], ["group"]))
        self.sizes = partitions.sum(sum_sizes)

    def compute_areas(
        self, kernel: AreaKernel, score_column: ColumnName, build_targets: TargetBuilder
    ) -> dict[GroupingSet, GroupAreas]:
        """The group's areas in every slice. One shuffle serves all grouping sets, so the result is cached."""
        cache_key = type(kernel), kernel, score_column  # Kernels of different types can be equal as tuples.
        if cache_key not in self._cached_areas:
            shuffled = self._partitions.shuffle(score_column, None)
            ranking = Ranking(shuffled, score_column, self._grouping_sets, build_targets)
            results = {}
            for grouping_set, (areas,) in ranking.compute_areas([kernel]).items():
                totals = ranking.totals[grouping_set].overall
                results[grouping_set] = GroupAreas(areas, compute_full_areas(kernel, totals), *totals.T)
            self._cached_areas[cache_key] = results
        return self._cached_areas[cache_key]


def _add_grade_column(_: int, chunk: Chunk) -> Chunk:
    """Add "positive" as numbers, which can be ranked."""
    if "positive" not in chunk:
        return chunk
    return {**chunk, "grade": chunk["positive"].view(np.uint8)}


class OversizedGroupSlices:
    """An `OversizedGroup` as `Groups`, with one entry for each slice in which it has rows."""

    def __init__(self, group: OversizedGroup, grouping_set: GroupingSet) -> None:
        self._group = group
        self._grouping_set = grouping_set
        sizes = group.sizes[grouping_set]
        self.slice_indices: Array = np.flatnonzero(sizes.row_counts)
        self.keys: Array = np.full(self.slice_indices.size, group.key)
        self.mean_weights: Array = sizes.total_weights[self.slice_indices] / sizes.row_counts[self.slice_indices]

    def compute_areas(self, kernel: AreaKernel, score_column: ColumnName, build_targets: TargetBuilder) -> GroupAreas:
        """See `Groups`."""
        all_slices = self._group.compute_areas(kernel, score_column, build_targets)[self._grouping_set]
        return GroupAreas(*(field[self.slice_indices] for field in all_slices))

    def compute_ideal_dcg(self, kernel: AreaKernel, target_column: str, build_targets: TargetBuilder) -> Array:
        """See `Groups`."""
        score_column = "grade" if target_column == "positive" else target_column
        return self.compute_areas(kernel, score_column, build_targets).areas
