"""The confusion matrix, accuracy and the 0-1 loss."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.class_totals import find_class_indices, is_square
from fastml._counting.histogram import Histogram, build_dense_table, unite_labels
from fastml._inputs.labels import as_class_list
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml._warnings import warn
from fastml.metrics._outcomes import count_matches, count_pairs
from fastml.metrics._registry import register_metric
from fastml.metrics._statistics import Matches

_AXIS_BY_NORMALIZE = {"true": 1, "pred": 0, "all": None}


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    normalize: Literal["true", "pred", "all"] | None = None,
) -> Array:
    """The total weight for each true class (row) and predicted class (column): [[TN, FP], [FN, TP]].

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
    labels : array-like, optional
        The classes to include, in order. By default, all that occur, sorted.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    normalize : {"true", "pred", "all"}, optional
        Make each row, each column or the entire matrix sum to 1.

    Examples
    --------
    >>> confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"]).tolist()
    [[1, 1], [0, 1]]
    """
    matrix = finalize_matrix(count_pairs(y_true, y_pred, sample_weight), labels, normalize)
    if sample_weight is None or normalize:
        return matrix
    # Integer weights give integer counts, as in scikit-learn, provided that float64 represents the counts exactly.
    has_integer_weights = np.asarray(sample_weight).dtype.kind in "biu"
    return matrix.astype(np.int64) if has_integer_weights and matrix.max() < 2**53 else matrix


def finalize_matrix(histogram: Histogram, labels: ArrayLike | None, normalize: str | None) -> Array:
    """`confusion_matrix`, from the histogram of true and predicted labels."""
    check_choice(normalize, "normalize", (*_AXIS_BY_NORMALIZE, None))
    matrix = histogram.values if labels is None and is_square(histogram) else _build_square_matrix(histogram, labels)
    if matrix.size == 1 and labels is None:
        warn("only one label occurs; pass all the classes as labels for a matrix of the full shape", UserWarning)
    if normalize is None:
        return matrix
    totals = matrix.sum(axis=_AXIS_BY_NORMALIZE[normalize], keepdims=True)
    return np.asarray(matrix / np.where(totals > 0, totals, 1))


def _build_square_matrix(histogram: Histogram, labels: ArrayLike | None) -> Array:
    """A dense matrix over `labels`, or by default over the union of both axes' labels."""
    # Each map takes an index along the histogram's axis to an index in the matrix, or to -1 for an excluded class.
    classes, (row_map, column_map) = unite_labels(list(histogram.labels))
    class_count = classes.size
    if labels is not None:
        requested_classes = as_class_list(labels)
        class_count = len(requested_classes)
        requested_indices = np.array(find_class_indices(requested_classes, classes.tolist()))
        row_map = requested_indices[row_map]
        column_map = requested_indices[column_map]
        if row_map.max() < 0:
            raise ValueError(f"none of the labels {requested_classes} occurs in y_true")
    (true_indices, predicted_indices), counts = histogram.nonzero()
    rows = row_map[true_indices]
    columns = column_map[predicted_indices]
    is_included = (rows >= 0) & (columns >= 0)
    cells = (rows[is_included], columns[is_included])
    advice = "fastml.information.histogram keeps only the cells that are not empty"
    return build_dense_table((class_count, class_count), cells, counts[is_included], advice)


@register_metric("accuracy", Matches, bounds=(0, 1), is_symmetric=True)
def compute_accuracy(matches: Matches) -> Any:
    """The fraction of the weight that is correct."""
    return matches.correct / (matches.correct + matches.incorrect)


@compute_accuracy.register_gradient
def derive_accuracy(matches: Matches) -> Matches:
    """The derivatives with respect to the correct and the incorrect weight."""
    total_weight = matches.correct + matches.incorrect
    return Matches(matches.incorrect / total_weight / total_weight, -matches.correct / total_weight / total_weight)


@register_metric("zero_one", Matches, bounds=(0, 1), higher_is_better=False, is_symmetric=True)
def compute_error_rate(matches: Matches) -> Any:
    """The fraction of the weight that is incorrect. 1 - accuracy would lose precision for a small rate."""
    return matches.incorrect / (matches.correct + matches.incorrect)


@compute_error_rate.register_gradient
def derive_error_rate(matches: Matches) -> Matches:
    """The derivatives with respect to the correct and the incorrect weight."""
    by_correct, by_incorrect = derive_accuracy(matches)
    return Matches(-by_correct, -by_incorrect)


@compute_accuracy.register_function
def accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, normalize: bool = True, sample_weight: ArrayLike | None = None
) -> float:
    """The fraction of the rows that are predicted correctly. In a multilabel matrix, the entire row must match.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_labels)
    normalize : bool
        False gives their total weight instead of their fraction.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Examples
    --------
    >>> accuracy_score([0, 1, 2, 2], [0, 1, 2, 0])
    0.75
    """
    matches = Matches(*count_matches(y_true, y_pred, sample_weight))
    return float(compute_accuracy.formula(matches) if normalize else matches.correct)


@compute_error_rate.register_function
def zero_one_loss(
    y_true: ArrayLike, y_pred: ArrayLike, *, normalize: bool = True, sample_weight: ArrayLike | None = None
) -> float:
    """The fraction of the rows whose prediction differs from the label. The arguments are as for `accuracy_score`.

    Examples
    --------
    >>> zero_one_loss([0, 1, 2, 2], [0, 1, 2, 0])
    0.25
    """
    matches = Matches(*count_matches(y_true, y_pred, sample_weight))
    return float(compute_error_rate.formula(matches) if normalize else matches.incorrect)
