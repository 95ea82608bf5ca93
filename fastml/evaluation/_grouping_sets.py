"""Grouping sets, as in SQL: a report has results for all rows together, and for each combination of `by`."""

from typing import NamedTuple

from fastml._inference.estimates import Estimate
from fastml._runtime.arrays import Array, as_readonly
from fastml._tables.shuffle.chunks import Chunk


class GroupingSet(NamedTuple):
    """A division of the rows into slices."""

    column: str | None  # The chunks' column of slice indices, or None if all rows are one slice.
    slice_count: int

    def get_slice_indices(self, chunk: Chunk) -> Array | None:
        """Each row's slice index. Kernels take None as all zeros."""
        return None if self.column is None else as_readonly(chunk[self.column])


OVERALL = GroupingSet(None, 1)

# A metric's name and a grouping set.
type EstimateKey = tuple[str, GroupingSet]
type Estimates = dict[EstimateKey, Estimate]


class ValueKey(NamedTuple):
    """Identifies the values of one metric for one score, in the slices of one grouping set."""

    metric_name: str
    score_index: int
    grouping_set: GroupingSet
