"""The reducers of statistics that are sums over the rows, for each slice and resample.

The last axis of `sums` has a statistic's cells. Cell 0 is the total weight.
"""

from typing import Any

import numpy as np
from scipy import special

from fastml._counting.class_totals import ClassTotals
from fastml._counting.entropies import Entropies
from fastml._inference.kernels.terms import bin_by_slice
from fastml._runtime.arrays import Array, as_readonly
from fastml._tables.shuffle.chunks import Chunk, get_row_count
from fastml.evaluation._grouping_sets import GroupingSet
from fastml.evaluation._requirements import PredictedClasses
from fastml.evaluation._slice_totals import SliceTotals
from fastml.evaluation._terms import Term, get_column
from fastml.metrics._fbeta import PRECISION
from fastml.metrics._metric import Metric
from fastml.metrics._statistics import CalibrationBins, Matches, Moments, evaluate_term

# The keyword arguments of a metric's formula.
type Options = dict[str, Any]
# The argument of a metric's formula. Each subclass of `SummedReducer` has its own type.
type Statistic = Any


class SummedReducer:
    """A subclass represents one statistic as `cell_count` sums."""

    cell_count: int

    def __init__(self, metric: Metric, options: Options) -> None:
        self._metric = metric
        self._options = options
        self.has_gradient = metric.gradient is not None

    def build_terms(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> list[Term]:
        """What each row adds to the cells after the first."""
        raise NotImplementedError

    def _build_statistic(self, sums: Array) -> Statistic:
        raise NotImplementedError

    def _derive_by_cells(self, derivatives: Statistic, sums: Array) -> list[Array]:
        """The chain rule, from the derivatives by the statistic. Gives the gradient in blocks of columns."""
        raise NotImplementedError

    def compute_values(self, sums: Array) -> Array:
        """The metric's values, with the shape (...), from `sums` of shape (..., cells)."""
        return self._metric.apply_formula(self._build_statistic(sums), self._options, sums.shape[:-1])

    def compute_gradient(self, sums: Array) -> Array:
        """The derivatives of the values by `sums`. Both have the shape (slices, cells)."""
        assert self._metric.gradient is not None
        derivatives = self._metric.gradient(self._build_statistic(sums), **self._options)
        return np.hstack(self._derive_by_cells(derivatives, sums))


class MomentsReducer(SummedReducer):
    """A cell for each term. `target_column` names the chunks' column of targets."""

    def __init__(self, metric: Metric, options: Options, target_column: str) -> None:
        super().__init__(metric, options)
        self._target_column = target_column
        self.cell_count = 1 + len(metric.terms)

    def build_terms(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> list[Term]:
        """See `SummedReducer`."""
        targets = get_column(chunk, self._target_column)
        predictions = get_column(chunk, score_index)
        return [
            Term(cell, None, evaluate_term(term, targets, predictions, self._options))
            for cell, term in enumerate(self._metric.terms, 1)
        ]

    def _build_statistic(self, sums: Array) -> Moments:
        return Moments(sums[..., 1:] / sums[..., :1])

    def _derive_by_cells(self, derivatives: Moments, sums: Array) -> list[Array]:
        by_terms = derivatives.means / sums[:, :1]
        by_total_weight = -(by_terms * self._build_statistic(sums).means).sum(axis=1, keepdims=True)
        return [by_total_weight, by_terms]


class ClassReducer(SummedReducer):
    """For a statistic of predicted classes."""

    def __init__(self, metric: Metric, options: Options, classes: PredictedClasses) -> None:
        super().__init__(metric, options)
        self._read_classes = classes.read
        self._class_count = classes.class_count or 2
        self.cell_count = 1 + self._count_class_cells()

    def _count_class_cells(self) -> int:
        raise NotImplementedError

    def compute_resolution(self, gradient: Array, totals: SliceTotals) -> Array:
        """How far one changed prediction moves each slice's value, from the result of `compute_gradient`."""
        raise NotImplementedError


class MatchesReducer(ClassReducer):
    """The correct rows, and then the incorrect ones."""

    def _count_class_cells(self) -> int:
        return 2

    def build_terms(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> list[Term]:
        """See `SummedReducer`."""
        true, predicted = self._read_classes(chunk, score_index)
        return [Term(1, as_readonly((true != predicted).view(np.uint8)))]

    def _build_statistic(self, sums: Array) -> Matches:
        return Matches(correct=sums[..., 1], incorrect=sums[..., 2])

    def _derive_by_cells(self, derivatives: Matches, sums: Array) -> list[Array]:
        return [np.column_stack([np.zeros(len(sums)), derivatives.correct, derivatives.incorrect])]

    def compute_resolution(self, gradient: Array, totals: SliceTotals) -> Array:
        """See `ClassReducer`."""
        _, by_correct, by_incorrect = gradient.T
        return np.asarray(np.abs(by_correct - by_incorrect) * totals.compute_typical_weights(by_class=False))


class ClassTotalsReducer(ClassReducer):
    """The correct, the true and the predicted weight of each of several classes."""

    def _count_class_cells(self) -> int:
        return 3 * self._class_count

    def build_terms(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> list[Term]:
        """See `SummedReducer`."""
        true, predicted = self._read_classes(chunk, score_index)
        is_correct = as_readonly((true == predicted).view(np.uint8))
        return [
            Term(1, as_readonly(true), is_correct),
            Term(1 + self._class_count, as_readonly(true)),
            Term(1 + 2 * self._class_count, as_readonly(predicted)),
        ]

    def _build_statistic(self, sums: Array) -> ClassTotals:
        correct, true, predicted = np.split(sums[..., 1:], 3, axis=-1)
        return ClassTotals(list(range(self._class_count)), correct, true, predicted)

    def _derive_by_cells(self, derivatives: ClassTotals, sums: Array) -> list[Array]:
        return [np.zeros((len(sums), 1)), derivatives.correct, derivatives.true, derivatives.predicted]

    def compute_omitted_fraction(self, sums: Array) -> Array:
        """The fraction of the classes that occur which macro precision leaves out, since they are never predicted."""
        totals = self._build_statistic(sums)
        is_omitted = (totals.true > 0) & (totals.predicted == 0) & (self._metric is PRECISION)
        return np.asarray(is_omitted.sum(axis=1) / np.count_nonzero(totals.true + totals.predicted, axis=1))

    def compute_resolution(self, gradient: Array, totals: SliceTotals) -> Array:
        """See `ClassReducer`. One prediction changes in each class, independently."""
        by_correct = gradient[:, 1 : 1 + self._class_count]
        return np.asarray(np.linalg.norm(by_correct, axis=1) * totals.compute_typical_weights(by_class=False))


class TableReducer(ClassReducer):
    """The confusion matrix, in row-major order."""

    def _count_class_cells(self) -> int:
        return self._class_count**2

    def build_terms(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> list[Term]:
        """See `SummedReducer`."""
        true, predicted = self._read_classes(chunk, score_index)
        return [Term(1, as_readonly(true * np.uint32(self._class_count) + predicted))]

    def _get_table(self, sums: Array) -> Array:
        return sums[..., 1:].reshape(*sums.shape[:-1], self._class_count, self._class_count)


class BinaryTotalsReducer(TableReducer):
    """The class totals of two classes, which four cells give in one pass."""

    def _build_statistic(self, sums: Array) -> ClassTotals:
        table = self._get_table(sums)
        return ClassTotals([0, 1], table.diagonal(axis1=-2, axis2=-1), table.sum(axis=-1), table.sum(axis=-2), 1)

    def _derive_by_cells(self, derivatives: ClassTotals, sums: Array) -> list[Array]:
        by_cells = derivatives.true[:, :, np.newaxis] + derivatives.predicted[:, np.newaxis]
        by_cells[:, [0, 1], [0, 1]] += derivatives.correct
        return [np.zeros((len(sums), 1)), by_cells.reshape(-1, 4)]

    def compute_resolution(self, gradient: Array, totals: SliceTotals) -> Array:
        """See `ClassReducer`. One prediction changes in each class."""
        by_flip = np.abs(np.diff(self._get_table(gradient), axis=-1))[..., 0]
        return np.asarray((by_flip * totals.compute_typical_weights(by_class=True)).sum(axis=1))


class EntropiesReducer(TableReducer):
    """Its intervals are always from the bootstrap: the derivative by an empty cell is infinite."""

    def __init__(self, metric: Metric, options: Options, classes: PredictedClasses) -> None:
        super().__init__(metric, options, classes)
        self.has_gradient = False

    def _build_statistic(self, sums: Array) -> Entropies:
        table = self._get_table(sums)
        true_entropy = _compute_entropy(table.sum(axis=-1))
        predicted_entropy = _compute_entropy(table.sum(axis=-2))
        joint_entropy = _compute_entropy(sums[..., 1:])
        return Entropies(true_entropy, predicted_entropy, joint_entropy)


def _compute_entropy(weights: Array) -> Array:
    return np.asarray(special.entr(weights / weights.sum(axis=-1, keepdims=True)).sum(axis=-1))


class CalibrationReducer(SummedReducer):
    """Bins of equal weight. `edges`, by score index and grouping set, must be set from `find_bin_edges` first."""

    def __init__(self, metric: Metric, options: Options) -> None:
        super().__init__(metric, options)
        self.bin_count: int = options["n_bins"]
        self.edges: dict[tuple[int, GroupingSet], Array] = {}
        self.cell_count = 1 + self.bin_count

    def build_terms(self, chunk: Chunk, score_index: int, grouping_set: GroupingSet) -> list[Term]:
        """See `SummedReducer`."""
        scores = get_column(chunk, score_index)
        bin_indices = np.empty(get_row_count(chunk), np.uint32)
        edges = self.edges[score_index, grouping_set]
        bin_by_slice(grouping_set.get_slice_indices(chunk), scores, edges, bin_indices)
        residuals = np.subtract(chunk["positive"], scores, dtype=np.float64)
        return [Term(1, as_readonly(bin_indices), as_readonly(residuals))]

    def _build_statistic(self, sums: Array) -> CalibrationBins:
        return CalibrationBins(sums[..., 1:] / sums[..., :1])
