"""The reducer of metrics that are an area under a curve over all rows, such as AUC and average precision."""

from typing import NamedTuple

import numpy as np

from fastml._ranking.kernels.areas import AreaKernel, RocArea
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk, ColumnName
from fastml.evaluation._grouping_sets import GroupingSet
from fastml.evaluation._terms import Term, get_column


class AreaReducer(NamedTuple):
    """`Ranking` computes the area. This class gives its influence function, from each row's derivative.

    The value is an unnormalised area divided by the positive total, and for ROC also by the negative total. So it
    depends on the rows through four cells: the weighted derivatives of the negatives and of the positives, and then the
    weights of the negatives and of the positives.

    `totals` has the shape (slices, 2), with the positive total before the negative total.
    """

    kernel: AreaKernel

    @property
    def has_gradient(self) -> bool:
        """Every area has analytic intervals."""
        return True

    @property
    def cell_count(self) -> int:
        """See the class."""
        return 4

    @property
    def is_roc(self) -> bool:
        """Whether it is the area under the ROC curve."""
        return isinstance(self.kernel, RocArea)

    def build_derivative_term(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> Term:
        """The term of the first two cells. `chunk` must come from `Ranking.with_derivatives`."""
        derivatives = get_column(chunk, get_derivative_column_name(self.kernel, score_index, grouping_set))
        return Term(0, get_column(chunk, "positive"), derivatives)

    def build_terms(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> list[Term]:
        """The terms of all four cells."""
        return [self.build_derivative_term(chunk, score_index, grouping_set), Term(2, get_column(chunk, "positive"))]

    def compute_values_from_derivatives(self, derivative_sums: Array, totals: Array) -> Array:
        """The values from the first two cells' sums (slices, 2), by Euler's theorem on homogeneous functions.

        The unnormalised ROC area has degree 1 in the positives' weights, and average precision in all the weights.
        """
        positives, negatives = totals.T
        if self.is_roc:
            _, sums_of_positives = derivative_sums.T
            return np.asarray(np.minimum(sums_of_positives / positives / negatives, 1))
        return np.asarray(np.minimum(derivative_sums.sum(axis=1) / positives, 1))

    def compute_gradient(self, values: Array, totals: Array) -> Array:
        """The derivatives of `values` by the cells, with the shape (slices, 4)."""
        positives, negatives = totals.T
        by_area = 1 / (positives * negatives if self.is_roc else positives)
        by_negatives = -values / negatives if self.is_roc else 0 * values
        by_positives = -values / positives
        return np.stack([by_area, by_area, by_negatives, by_positives], axis=1)


def get_derivative_column_name(kernel: AreaKernel, score_column: ColumnName, grouping_set: GroupingSet) -> ColumnName:
    """The chunks' column with the unnormalised area's derivative by each row's weight."""
    return "derivative", type(kernel).__name__, score_column, grouping_set.column
