"""ROC and precision-recall curves."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.categories import as_categories
from fastml._inputs.containers import EXACT_INTEGERS, as_column, check_same_rows
from fastml._inputs.labels import build_default_one_rule, find_positive_rows, find_rows_with_label
from fastml._inputs.numbers import as_scores_and_levels, as_values, as_weights, check_finite, compute_value_range
from fastml._ranking.curves import Curve
from fastml._ranking.kernels.curves import sum_trapezoids
from fastml._ranking.kernels.weighted_targets import build_label_targets
from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_tasks, split_blocks
from fastml._warnings import warn

# A dtype that represents infinity and every 64-bit integer exactly.
_WIDE_FLOAT_DTYPE = np.longdouble if np.finfo(np.longdouble).nmant >= 63 else object


def confusion_matrix_at_thresholds(
    y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Any = None, sample_weight: ArrayLike | None = None
) -> tuple[Array, Array, Array, Array, Array]:
    """The confusion matrix at each distinct score, predicting positive where score ≥ threshold.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        Class labels.
    y_score : array-like of shape (n_rows,)
        Scores, higher for the positive class.
    pos_label : label, optional
        The positive class; all others are negative. Needed unless the labels are 0 and 1, or -1 and 1.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Returns
    -------
    tns, fps, fns, tps : ndarray of float64
        True negatives, false positives, false negatives and true positives.
    thresholds : ndarray
        The distinct scores, in decreasing order.

    Examples
    --------
    >>> tns, fps, fns, tps, thresholds = confusion_matrix_at_thresholds([0, 1, 1], [0.2, 0.2, 0.9])
    >>> tps, fps, thresholds
    (array([1., 2.]), array([0., 1.]), array([0.9, 0.2]))
    """
    curve, threshold_dtype, distinct_scores = _build_curve(y_true, y_score, pos_label, sample_weight, None)
    total_positives, total_negatives = curve.totals
    true_negatives = np.empty(curve.size)
    false_positives = np.empty(curve.size)
    false_negatives = np.empty(curve.size)
    true_positives = np.empty(curve.size)
    thresholds = np.empty(curve.size, threshold_dtype)

    def write_points(points: slice, tps: Array, fps: Array, scores: Array) -> None:
        true_positives[points] = tps
        false_positives[points] = fps
        thresholds[points] = _decode_scores(scores, distinct_scores)
        np.subtract(total_positives, tps, out=false_negatives[points])
        np.subtract(total_negatives, fps, out=true_negatives[points])

    curve.read_points(write_points)
    return true_negatives, false_positives, false_negatives, true_positives, thresholds


def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = True,
) -> tuple[Array, Array, Array]:
    """The ROC curve: the origin, then FP / (FP + TN) and TP / (TP + FN) at each distinct score.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `confusion_matrix_at_thresholds`.
    drop_intermediate : bool
        Omit points that lie midway between their neighbours. The area is unchanged.

    Returns
    -------
    fpr, tpr : ndarray of float64
        The rates, in increasing order. If a class has no rows, its rate is NaN, with an `UndefinedMetricWarning`.
    thresholds : ndarray
        Infinity, then the scores, in decreasing order. They are float64 unless that would round them.

    Examples
    --------
    >>> roc_curve([0, 1, 1], [0.2, 0.2, 0.9])
    (array([0., 0., 1.]), array([0. , 0.5, 1. ]), array([inf, 0.9, 0.2]))
    """
    thinning: Literal["roc"] | None = "roc" if drop_intermediate else None
    curve, threshold_dtype, distinct_scores = _build_curve(
        y_true, y_score, pos_label, sample_weight, thinning, needs_infinity=True
    )
    total_positives, total_negatives = curve.totals
    tpr_divisor = total_positives or np.nan
    fpr_divisor = total_negatives or np.nan
    fpr = np.empty(curve.size + 1)
    tpr = np.empty(curve.size + 1)
    thresholds = np.empty(curve.size + 1, threshold_dtype)
    fpr[0] = 0 / fpr_divisor
    tpr[0] = 0 / tpr_divisor
    thresholds[0] = np.inf

    def write_points(points: slice, tps: Array, fps: Array, scores: Array) -> None:
        np.divide(fps, fpr_divisor, out=fpr[1:][points])
        np.divide(tps, tpr_divisor, out=tpr[1:][points])
        thresholds[1:][points] = _decode_scores(scores, distinct_scores)

    curve.read_points(write_points)
    if not total_positives:
        warn("y_true holds no positives, so the true positive rate is undefined and is given as NaN")
    if not total_negatives:
        warn("y_true holds no negatives, so the false positive rate is undefined and is given as NaN")
    return fpr, tpr, thresholds


def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = False,
) -> tuple[Array, Array, Array]:
    """Precision, TP / (TP + FP), and recall, TP / (TP + FN), at each distinct score.

    Parameters
    ----------
    y_true, y_score, pos_label, sample_weight
        As in `confusion_matrix_at_thresholds`.
    drop_intermediate : bool
        Omit the interior points of each run of equal recall.

    Returns
    -------
    precision, recall : ndarray of float64
        One value for each threshold, then a last point with precision 1 and recall 0. Without positives,
        recall is 1 at every threshold, with an `UndefinedMetricWarning`.
    thresholds : ndarray
        The distinct scores, in increasing order.

    Examples
    --------
    >>> precision_recall_curve([0, 1, 0, 1], [0.2, 0.2, 0.2, 0.9])
    (array([0.5, 1. , 1. ]), array([1. , 0.5, 0. ]), array([0.2, 0.9]))
    """
    thinning: Literal["pr"] | None = "pr" if drop_intermediate else None
    curve, threshold_dtype, distinct_scores = _build_curve(y_true, y_score, pos_label, sample_weight, thinning)
    total_positives, _ = curve.totals
    precision = np.empty(curve.size + 1)
    recall = np.empty(curve.size + 1)
    thresholds = np.empty(curve.size, threshold_dtype)
    precision[-1] = 1
    recall[-1] = 0

    def write_points(points: slice, tps: Array, fps: Array, scores: Array) -> None:
        # Compute in the scratch arrays and then reverse, because NumPy only vectorises positive strides.
        predicted_positives = np.add(tps, fps, out=fps)
        precision[-2::-1][points] = np.divide(tps, predicted_positives, out=fps)
        recall[-2::-1][points] = np.divide(tps, total_positives, out=tps) if total_positives else 1
        thresholds[::-1][points] = _decode_scores(scores, distinct_scores)

    curve.read_points(write_points)
    if not total_positives:
        warn("y_true holds no positives, so recall is undefined and is given as 1")
    return precision, recall, thresholds


def auc(x: ArrayLike, y: ArrayLike) -> float:
    """The area under any curve, by the trapezoidal rule: Σ |xᵢ₊₁ - xᵢ| (yᵢ + yᵢ₊₁) / 2.

    For a precision-recall curve, trapezoids overstate the area: use `pr_auc_score`.

    Parameters
    ----------
    x : array-like of shape (n_points,)
        At least two finite values that are non-decreasing or non-increasing.
    y : array-like of shape (n_points,)
        Finite values.

    Examples
    --------
    >>> auc([0, 0.5, 1], [0, 1, 1])
    0.75
    """
    x_values = as_values(as_column(x, "x"), "x")
    y_values = as_values(as_column(y, "y"), "y")
    check_same_rows(x=x_values, y=y_values)
    if x_values.size < 2:
        raise ValueError("x has one point, but an area needs at least two")
    # Consecutive blocks overlap by one point, so that each trapezoid is in exactly one block.
    blocks = [slice(block.start, block.stop + 1) for block in split_blocks(x_values.size - 1)]
    block_results = map_tasks(lambda block: sum_trapezoids(x_values[block], y_values[block]), blocks)
    doubled_areas, increases, decreases = zip(*block_results, strict=True)
    area = sum(doubled_areas) / 2
    if not math.isfinite(area):
        check_finite(x_values, "x")
        check_finite(y_values, "y")
    if any(increases) and any(decreases):
        first_increase = np.argmax(x_values[:-1] < x_values[1:])
        first_decrease = np.argmax(x_values[1:] < x_values[:-1])
        reversal_row = max(first_increase, first_decrease) + 1
        raise ValueError(f"x must be non-decreasing or non-increasing, but it turns back at row {reversal_row}")
    return float(area)


def _build_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    pos_label: object,
    sample_weight: ArrayLike | None,
    thinning: Literal["roc", "pr"] | None,
    needs_infinity: bool = False,
) -> tuple[Curve, np.dtype, Array | None]:
    """Return the curve, the dtype of its thresholds, and the distinct scores if the curve's scores index them.

    With `needs_infinity`, the dtype can also represent the ROC curve's first threshold.
    """
    labels = as_categories(y_true, "y_true")
    raw_scores = as_column(y_score, "y_score")
    weights = as_weights(sample_weight)
    check_same_rows(y_true=labels.codes, y_score=raw_scores, sample_weight=weights)
    is_positive = find_positive_rows(labels, build_default_one_rule(pos_label), weights)
    if is_positive is None:
        if pos_label is None:
            raise ValueError("y_true has more than two classes, so pass pos_label")
        is_positive = find_rows_with_label(labels, pos_label)
    scores, distinct_scores = as_scores_and_levels(raw_scores, "y_score")
    is_converted = raw_scores.dtype == object and distinct_scores is None
    dtype = scores.dtype if is_converted else raw_scores.dtype.newbyteorder("=")
    if needs_infinity and distinct_scores is None:
        is_64_bit_integer = dtype.kind in "iu" and dtype.itemsize == 8
        would_round = is_64_bit_integer and max(map(abs, compute_value_range(scores))) >= EXACT_INTEGERS
        dtype = np.dtype(_WIDE_FLOAT_DTYPE if would_round else np.float64)
    return Curve(scores, build_label_targets(is_positive, weights), thinning), dtype, distinct_scores


def _decode_scores(scores: Array, distinct_scores: Array | None) -> Array:
    return scores if distinct_scores is None else distinct_scores[scores]
