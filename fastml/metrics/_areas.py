"""Areas under the ROC and precision-recall curves."""

from typing import Any, Literal

from numpy.typing import ArrayLike

from fastml._inputs.categories import Categories, as_categories, detect_matrix
from fastml._inputs.containers import as_array, as_column, check_same_rows, check_same_shape, is_column
from fastml._inputs.labels import (
    LARGER_LABEL,
    as_indicators,
    build_pos_label_rule,
    check_discrete_labels,
    find_class_codes,
    find_positive_rows,
)
from fastml._inputs.numbers import as_scores, as_weights, check_class_probabilities
from fastml._inputs.options import as_positive, check_choice
from fastml._ranking.kernels.areas import AreaKernel, PartialRocArea
from fastml._runtime.arrays import Array
from fastml.metrics._area_metrics import AUC, AVERAGE_PRECISION, PR_AUC
from fastml.metrics._averaging import (
    AVERAGES,
    Average,
    build_one_hot_matrix,
    compute_binary_area,
    compute_multilabel_area,
    compute_one_vs_one_auc,
)

_ROC_AREA = AUC.formula().kernel


@AUC.register_function
def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: Average = "macro",
    sample_weight: ArrayLike | None = None,
    max_fpr: float | None = None,
    multi_class: Literal["raise", "ovr", "ovo"] = "raise",
    labels: ArrayLike | None = None,
) -> Any:
    """The area under the ROC curve: P(s⁺ > s⁻) + P(s⁺ = s⁻) / 2 for a random positive and negative row.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or (n_rows, n_labels)
        Class labels, or a multilabel matrix of 0 and 1. Of two classes, the larger label is positive.
    y_score : array-like of shape (n_rows,) or (n_rows, n_classes)
        Scores, higher for the positive class. For several classes, probabilities in sorted label order.
    average : {"macro", "weighted", "micro", "samples"} or None
        The mean over a matrix's columns, unweighted or weighted by their positives; the area of all its entries
        pooled; or the mean over its rows. None gives each column's value.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    max_fpr : float in (0, 1], optional
        Use the curve up to this false positive rate only, rescaled so that chance is 0.5 and the best 1.
    multi_class : {"raise", "ovr", "ovo"}
        For several classes: one-vs-rest or one-vs-one.
    labels : array-like, optional
        The classes of `y_score`'s columns, sorted, if `y_true` lacks some.

    Returns
    -------
    float, or ndarray of shape (n_classes,) for a matrix with ``average=None``
        NaN, with an `UndefinedMetricWarning`, where there is only one class.

    Examples
    --------
    >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    check_choice(average, "average", AVERAGES)
    check_choice(multi_class, "multi_class", ("raise", "ovr", "ovo"))
    is_full_curve = max_fpr is None or as_positive(max_fpr, "max_fpr", 1) == 1
    kernel = _ROC_AREA if is_full_curve else PartialRocArea(float(max_fpr or 1))
    targets, raw_scores, weights = _read_inputs(y_true, y_score, sample_weight)
    if not isinstance(targets, Categories):
        if labels is not None:
            raise ValueError("labels does not apply to a multilabel y_true")
        return compute_multilabel_area(kernel, targets, as_scores(raw_scores, "y_score"), weights, average)
    if is_column(raw_scores):
        is_positive = _require_binary(find_positive_rows(targets, LARGER_LABEL, weights))
        if labels is not None:
            find_class_codes(targets, labels)  # Validates `labels` against `y_true`.
        scores = as_scores(as_column(raw_scores, "y_score"), "y_score")
        return compute_binary_area(kernel, is_positive, scores, weights)

    one_hot = _encode_classes(targets, raw_scores, labels)
    if not is_full_curve:
        raise ValueError("max_fpr does not apply to several classes")
    return _compute_multiclass_auc(one_hot, raw_scores, weights, average, multi_class)


def _compute_multiclass_auc(
    one_hot: Array, probabilities: Array, weights: Array | None, average: Average, multi_class: str
) -> float | Array:
    if multi_class == "raise":
        raise ValueError("y_score has several classes, so pass multi_class='ovr' or 'ovo'")
    allowed_averages = ("macro", "weighted", "micro", None) if multi_class == "ovr" else ("macro", "weighted")
    check_choice(average, f"with multi_class={multi_class!r}, average", allowed_averages)
    check_class_probabilities(probabilities, "y_score")
    scores = as_scores(probabilities, "y_score")
    if multi_class == "ovo":
        return compute_one_vs_one_auc(one_hot, scores, weights, by_prevalence=average == "weighted")
    return compute_multilabel_area(_ROC_AREA, one_hot, scores, weights, average)


@AVERAGE_PRECISION.register_function
def average_precision_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: Average = "macro",
    pos_label: Any = 1,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """Average precision: Σ (Rₙ - Rₙ₋₁) Pₙ, with the recall R and precision P at each distinct score.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or (n_rows, n_labels)
        Class labels, or a multilabel matrix of 0 and 1.
    y_score : array-like of shape (n_rows,) or (n_rows, n_classes)
        Scores, higher for the positive class. For several classes, a column for each in sorted label order.
    average : {"macro", "weighted", "micro", "samples"} or None
        As in `roc_auc_score`.
    pos_label : label
        The positive class of a binary `y_true`.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Returns
    -------
    float, or ndarray of shape (n_classes,) for a matrix with ``average=None``
        0, with an `UndefinedMetricWarning`, where there are no positives.

    Examples
    --------
    >>> round(average_precision_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), 4)
    0.8333
    """
    kernel = AVERAGE_PRECISION.formula().kernel
    return _compute_precision_area(kernel, y_true, y_score, average, pos_label, sample_weight)


@PR_AUC.register_function
def pr_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: Average = "macro",
    pos_label: Any = 1,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The exact area under the precision-recall curve, ∫ P dR, as Davis and Goadrich interpolate it.

    Between thresholds, true and false positives grow linearly, so precision follows a curve. A constant
    score gets the positive rate, where trapezoids would give about 0.5. The parameters and the result are
    those of `average_precision_score`.

    Examples
    --------
    >>> pr_auc_score([0, 0, 0, 1], [0.5, 0.5, 0.5, 0.5])
    0.25
    """
    kernel = PR_AUC.formula().kernel
    return _compute_precision_area(kernel, y_true, y_score, average, pos_label, sample_weight)


def _compute_precision_area(
    kernel: AreaKernel,
    y_true: ArrayLike,
    y_score: ArrayLike,
    average: Average,
    pos_label: object,
    sample_weight: ArrayLike | None,
) -> float | Array:
    check_choice(average, "average", AVERAGES)
    targets, raw_scores, weights = _read_inputs(y_true, y_score, sample_weight)
    if isinstance(targets, Categories) and is_column(raw_scores):
        is_positive = _require_binary(find_positive_rows(targets, build_pos_label_rule(pos_label), weights))
        scores = as_scores(as_column(raw_scores, "y_score"), "y_score")
        return compute_binary_area(kernel, is_positive, scores, weights)
    if pos_label != 1:
        raise ValueError("pos_label does not apply to several classes or labels")
    indicators = _encode_classes(targets, raw_scores, None) if isinstance(targets, Categories) else targets
    return compute_multilabel_area(kernel, indicators, as_scores(raw_scores, "y_score"), weights, average)


def _read_inputs(
    y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Categories | Array, Array, Array | None]:
    """Return the class labels or a multilabel matrix, the unchecked scores, and the weights."""
    y_true, is_matrix = detect_matrix(y_true, "y_true")
    targets = as_indicators(as_array(y_true, "y_true")) if is_matrix else as_categories(y_true, "y_true")
    raw_scores = as_array(y_score, "y_score")
    weights = as_weights(sample_weight)
    target_rows = targets.codes if isinstance(targets, Categories) else targets
    if weights is not None or len(target_rows) != len(raw_scores):
        check_same_rows(y_true=target_rows, y_score=raw_scores, sample_weight=weights)
    if not isinstance(targets, Categories):
        check_same_shape(targets, raw_scores)
    return targets, raw_scores, weights


def _require_binary(is_positive: Array | None) -> Array:
    """Raise if `find_positive_rows` returned None."""
    if is_positive is None:
        raise ValueError("y_true has more than two classes, so y_score needs a column for each")
    return is_positive


def _encode_classes(targets: Categories, scores: Array, labels: ArrayLike | None) -> Array:
    """One-hot encode `targets`, after checking that `scores` has a column for each class."""
    check_discrete_labels(targets)
    class_codes = find_class_codes(targets, labels)
    column_count = scores.shape[1]
    if len(class_codes) <= 2 and column_count == 2:
        raise ValueError("with two classes, y_score must be the positive class's column alone: y_score[:, 1]")
    if len(class_codes) != column_count:
        argument_name = "y_true" if labels is None else "labels"
        raise ValueError(f"{argument_name} has {len(class_codes)} classes but y_score has {column_count} columns")
    return build_one_hot_matrix(targets.codes, class_codes)
