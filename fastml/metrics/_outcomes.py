"""Count true and predicted classes, for all the metrics that compare them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.class_totals import ClassTotals, compute_class_totals, compute_indicator_totals
from fastml._counting.count_rows import count_labels
from fastml._counting.histogram import Histogram
from fastml._inputs.categories import as_categories, detect_matrix, is_plain_column
from fastml._inputs.containers import as_array, as_column, as_readable, check_same_rows, check_same_shape
from fastml._inputs.kernels.labels import sum_match_weights
from fastml._inputs.kernels.strings import match_rows
from fastml._inputs.labels import as_class_list
from fastml._inputs.numbers import as_unchecked_weights, as_values, as_weights
from fastml._inputs.strings import view_text_bytes
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._runtime.pool import map_blocks
from fastml._runtime.weights import MAX_TOTAL_WEIGHT

_BLOCK_BYTES = 1 << 20
_MATCHES_BUFFER = ScratchBuffer()


class Outcomes(NamedTuple):
    """The totals of the requested classes, and the classes that occur in the input."""

    totals: ClassTotals
    present_classes: list[Any]
    # For multilabel input only: a histogram of each row's counts of correct, true and predicted labels.
    row_histogram: Histogram | None = None

    def compute_row_totals(self) -> tuple[ClassTotals, Array]:
        """Each distinct combination of a row's three counts, and the total weight of the rows that have it."""
        assert self.row_histogram is not None
        cells, weights = self.row_histogram.nonzero()
        axes = zip(self.row_histogram.labels, cells, strict=True)
        counts_by_axis = [np.asarray(labels).take(indices) for labels, indices in axes]
        correct, true, predicted = counts_by_axis
        return ClassTotals([], correct, true, predicted), weights


def count_pairs(y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None) -> Histogram:
    """The joint histogram of two columns of labels."""
    columns = {
        "y_true": as_categories(y_true, "y_true", as_readable),
        "y_pred": as_categories(y_pred, "y_pred", as_readable),
    }
    return count_labels(columns, sample_weight)


def count_outcomes(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None, labels: ArrayLike | None = None
) -> Outcomes:
    """Count two columns of labels, or two multilabel matrices. `labels` selects the classes."""
    y_true, is_true_matrix = detect_matrix(y_true, "y_true")
    y_pred, is_predicted_matrix = detect_matrix(y_pred, "y_pred")
    classes = None if labels is None else as_class_list(labels)
    if is_true_matrix or is_predicted_matrix:
        return _count_multilabel_outcomes(y_true, y_pred, sample_weight, classes)
    totals = compute_class_totals(count_pairs(y_true, y_pred, sample_weight))
    return Outcomes(totals if classes is None else totals.only(classes), totals.classes)


def _count_multilabel_outcomes(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None, classes: list[Any] | None
) -> Outcomes:
    true = as_array(y_true, "y_true")
    predicted = as_array(y_pred, "y_pred")
    weights = as_weights(sample_weight)
    check_same_shape(true, predicted, "y_pred")
    check_same_rows(y_true=true, sample_weight=weights)
    all_columns = list(range(true.shape[1]))
    if classes is not None and not set(classes) <= set(all_columns):
        raise ValueError(
            f"labels must be columns of the multilabel matrices, from 0 to {all_columns[-1]}, not {classes}"
        )
    selected_columns = slice(None) if classes is None else np.array(classes, np.intp)
    totals, row_histogram = compute_indicator_totals(true, predicted, weights, selected_columns)
    return Outcomes(totals, all_columns, row_histogram)


def count_matches(y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None) -> tuple[float, float]:
    """The weights of the correct and the incorrect rows. In a multilabel matrix, the entire row must match."""
    match_weights = _try_direct_comparison(y_true, y_pred, sample_weight)
    if match_weights is not None:
        return match_weights
    outcomes = count_outcomes(y_true, y_pred, sample_weight)
    if outcomes.row_histogram is None:
        totals = outcomes.totals
        return float(totals.correct.sum()), float((totals.true - totals.correct).sum())
    totals, weights = outcomes.compute_row_totals()
    is_correct = (totals.correct == totals.true) & (totals.correct == totals.predicted)
    return float(weights[is_correct].sum()), float(weights[~is_correct].sum())


def _try_direct_comparison(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[float, float] | None:
    """The fast path of `count_matches`, which compares the rows without encoding the classes.

    Returns None unless both arguments are plain columns of one dtype, and all labels and weights are valid.
    """
    if not (is_plain_column(y_true) and is_plain_column(y_pred)):
        return None
    true = as_column(y_true, "y_true")
    predicted = as_column(y_pred, "y_pred")
    if true.dtype != predicted.dtype:
        return None
    weights = as_unchecked_weights(sample_weight)
    check_same_rows(y_true=true, y_pred=predicted, sample_weight=weights)

    def sum_block(block: slice) -> tuple[float, float, bool]:
        true_values, predicted_values = _as_numeric_pair(true[block], predicted[block])
        return sum_match_weights(true_values, predicted_values, None if weights is None else weights[block])

    block_results = map_blocks(sum_block, true.size, _BLOCK_BYTES // true.itemsize)
    correct_weights, incorrect_weights, is_valid = zip(*block_results, strict=True)
    correct = sum(correct_weights)
    incorrect = sum(incorrect_weights)
    if all(is_valid) and 0 < correct + incorrect <= MAX_TOTAL_WEIGHT:
        return correct, incorrect
    return None


def _as_numeric_pair(true: Array, predicted: Array) -> tuple[Array, Array]:
    """Two numeric columns that are equal in exactly the rows where the arguments are."""
    if true.dtype.kind not in "US":
        return as_values(true, "y_true"), as_values(predicted, "y_pred")
    true_bytes, true_stride = view_text_bytes(true)
    predicted_bytes, predicted_stride = view_text_bytes(predicted)
    matches = _MATCHES_BUFFER.get_array(true.size, np.uint8)
    match_rows(true_bytes, predicted_bytes, true.itemsize, (true_stride, predicted_stride), matches)
    return as_readonly(matches), as_readonly(np.ones_like(matches))
