"""The per-class totals behind precision and recall, from a confusion histogram or from multilabel indicators."""

from typing import NamedTuple

import numpy as np

from fastml._counting.axes import propose_label_axes
from fastml._counting.count_rows import count_rows
from fastml._counting.histogram import Histogram, merge_histograms, unite_labels
from fastml._counting.kernels.cells import accumulate_indicators
from fastml._inputs.categories import Categories
from fastml._inputs.labels import Label, as_indicators
from fastml._runtime.arrays import Array, as_readonly
from fastml._runtime.pool import map_blocks

_BLOCK_VALUES = 1 << 18


class ClassTotals(NamedTuple):
    """For each class, the weight of the rows that are correctly predicted as it, truly of it, and predicted as it.

    Each array has the shape (..., classes). `positive_index` is that of the positive class of two, or else None.
    """

    classes: list[Label]
    correct: Array
    true: Array
    predicted: Array
    positive_index: int | None = None

    def only(self, classes: list[Label]) -> ClassTotals:
        """The totals of `classes`, in that order. A class that does not occur has totals of 0."""
        indices = find_class_indices(self.classes, classes)

        def select_totals(totals: Array) -> Array:
            return np.append(totals, 0)[indices]  # The index -1 selects the appended 0.

        return ClassTotals(
            classes, select_totals(self.correct), select_totals(self.true), select_totals(self.predicted)
        )


def find_class_indices(known_classes: list[Label], classes: list[Label]) -> list[int]:
    """The index of each of `classes` in `known_classes`, or -1 if it is absent."""
    index_by_label = {label: index for index, label in enumerate(known_classes)}
    return [index_by_label.get(label, -1) for label in classes]


def is_square(histogram: Histogram) -> bool:
    """Whether a histogram is already a confusion matrix: dense, with the same labels on both axes."""
    row_labels, column_labels = histogram.labels
    return histogram.cells is None and row_labels.tolist() == column_labels.tolist()  # type: ignore[union-attr]


def compute_class_totals(histogram: Histogram) -> ClassTotals:
    """The totals of every label on either axis of a histogram of true and predicted labels."""
    if is_square(histogram):
        table = histogram.values
        classes = histogram.labels[0].tolist()  # type: ignore[union-attr]
        return ClassTotals(classes, table.diagonal(), table.sum(1), table.sum(0))
    all_labels, (class_of_row, class_of_column) = unite_labels(list(histogram.labels))
    (rows, columns), counts = histogram.nonzero()
    correct, true, predicted = np.zeros((3, all_labels.size), counts.dtype)
    is_correct = class_of_row[rows] == class_of_column[columns]
    correct[class_of_row[rows[is_correct]]] = counts[is_correct]
    true[class_of_row] = histogram.margin(0)
    predicted[class_of_column] = histogram.margin(1)
    return ClassTotals(all_labels.tolist(), correct, true, predicted)


def compute_indicator_totals(
    truth: Array, predicted: Array, weights: Array | None, columns: slice | Array
) -> tuple[ClassTotals, Histogram]:
    """The totals of `columns` of two multilabel matrices, and the histogram of the same three totals per row."""
    classes = np.arange(truth.shape[1])[columns].tolist()

    def read_indicators(matrix: Array, block: slice) -> Array:
        return as_readonly(np.ascontiguousarray(as_indicators(matrix[block])[:, columns]).view(np.uint8))

    def count_block(block: slice) -> tuple[Array, Histogram]:
        try:
            block_truth = read_indicators(truth, block)
            block_predicted = read_indicators(predicted, block)
        except ValueError:
            # These raise with the argument's name, and the row's index in the entire matrix.
            as_indicators(truth, "y_true")
            as_indicators(predicted, "y_pred")
            raise
        block_weights = None if weights is None else weights[block]
        label_totals = np.zeros((3, len(classes)), np.int64 if weights is None else np.float64)
        row_totals = np.empty((3, block.stop - block.start), np.int32)
        accumulate_indicators(block_truth, block_predicted, block_weights, label_totals, row_totals)
        return label_totals, _count_row_totals(row_totals, block_weights)

    results = map_blocks(count_block, len(truth), _BLOCK_VALUES // truth.shape[1])
    block_totals, histograms = zip(*results, strict=True)
    return ClassTotals(classes, *np.sum(block_totals, axis=0)), merge_histograms(histograms)


def _count_row_totals(row_totals: Array, weights: Array | None) -> Histogram:
    """The histogram, with three axes, of `row_totals` of shape (3, rows)."""
    candidates = [propose_label_axes(Categories(as_readonly(totals)), "totals") for totals in row_totals]
    return count_rows(candidates, row_totals.shape[1], weights)
