"""Each slice's rows and weight by class, and the effective sample sizes and leverages that follow from them."""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk
from fastml.evaluation._grouping_sets import GroupingSet
from fastml.evaluation._terms import Term, drop_weights, get_column, get_weights, sum_terms


class SliceTotals(NamedTuple):
    """Each array has the shape (slices, 2), for the negatives and the positives.

    If no metric needs two classes, every row counts as negative.
    """

    counts: Array
    weights: Array
    squared_weights: Array

    @property
    def row_count(self) -> Array:
        """The number of rows in each slice."""
        return np.asarray(self.counts.sum(axis=1))

    @property
    def total_weight(self) -> Array:
        """The weight of each slice."""
        return np.asarray(self.weights.sum(axis=1))

    def sum_slices(self) -> SliceTotals:
        """The totals of all rows as one slice."""
        return SliceTotals(*(field.sum(axis=0, keepdims=True) for field in self))

    def compute_typical_weights(self, by_class: bool) -> Array:
        """The weighted mean of the weights: (slices, 2) by class, or else (slices,). An absent class gets 0."""
        if by_class:
            return np.asarray(self.squared_weights / np.where(self.weights > 0, self.weights, 1))
        return np.asarray(self.squared_weights.sum(axis=1) / self.total_weight)

    def count_effective_rows(self, by_class: bool) -> Array:
        """Kish's effective sample size, of shape (slices,). By class, it is that of the rarer one."""
        weights = self.weights if by_class else self.total_weight
        counts = weights / self.compute_typical_weights(by_class)
        return np.asarray(counts.min(axis=1) if by_class else counts)


def sum_slice_totals(chunk: Chunk, grouping_set: GroupingSet) -> SliceTotals:
    """Those of one chunk."""
    classes = get_column(chunk, "positive") if "positive" in chunk else None
    counts = sum_terms([Term(0, classes)], drop_weights(chunk), grouping_set, 2)
    if "weight" not in chunk:
        return SliceTotals(counts, counts, counts)
    sums = sum_terms([Term(0, classes), Term(2, classes, get_weights(chunk))], chunk, grouping_set, 4)
    return SliceTotals(counts, sums[:, :2], sums[:, 2:])
