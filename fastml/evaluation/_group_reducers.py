"""The reducers of metrics that are a weighted mean of one value for each group."""

from typing import NamedTuple

import numpy as np

from fastml._ranking.kernels.areas import AreaKernel
from fastml._ranking.kernels.weighted_targets import Gains, Labels, WeightedTargets
from fastml._runtime.arrays import Array, as_readonly
from fastml._tables.shuffle.chunks import Chunk
from fastml.evaluation._group_areas import Groups
from fastml.evaluation._terms import build_class_targets


class GroupValues(NamedTuple):
    """Each array has the shape (groups,)."""

    values: Array
    weights: Array  # In the mean over groups. They are the same for every score.


class GroupAucReducer(NamedTuple):
    """Each group's AUC. A group counts by its total weight if it has both classes, and is otherwise skipped."""

    kernel: AreaKernel

    @property
    def has_gradient(self) -> bool:
        """A mean over groups has analytic intervals."""
        return True

    def compute_group_values(self, groups: Groups, score_index: int) -> GroupValues:
        """Each group's value and weight."""
        areas, full_areas, positives, negatives = groups.compute_areas(self.kernel, score_index, build_class_targets)
        has_both_classes = full_areas > 0
        return GroupValues(_normalize_areas(areas, full_areas), (positives + negatives) * has_both_classes)


class ListReducer(NamedTuple):
    """A metric of ranked lists. A list counts by the mean weight of its rows, and scores 0 if nothing is relevant."""

    kernel: AreaKernel
    target_column: str
    divisor: float | None  # None for the list's maximum attainable area.
    uses_gains: bool

    @property
    def has_gradient(self) -> bool:
        """A mean over groups has analytic intervals."""
        return True

    def compute_group_values(self, groups: Groups, score_index: int) -> GroupValues:
        """Each group's value and weight."""
        result = groups.compute_areas(self.kernel, score_index, self.build_targets)
        if self.divisor is not None:
            return GroupValues(result.areas / self.divisor, groups.mean_weights)
        if self.uses_gains:
            max_areas = groups.compute_ideal_dcg(self.kernel, self.target_column, self.build_targets)
        else:
            max_areas = result.positives
        return GroupValues(_normalize_areas(result.areas, max_areas), groups.mean_weights)

    def build_targets(self, chunk: Chunk) -> WeightedTargets:
        """The gains for DCG, and otherwise whether each row is relevant."""
        relevance = chunk[self.target_column]
        if self.uses_gains:
            return Gains(as_readonly(relevance.astype(np.float64)))
        return Labels(as_readonly(relevance > 0))


# Not a `type` statement, so that `isinstance` accepts it.
GroupReducer = GroupAucReducer | ListReducer


def _normalize_areas(areas: Array, max_areas: Array) -> Array:
    """``areas / max_areas``, limited to 1 against rounding. Where `max_areas` is 0, so are the area and the result."""
    return np.asarray(np.minimum(areas / np.where(max_areas > 0, max_areas, 1), 1))
