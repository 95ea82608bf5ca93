"""Precision, recall and F-beta."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.class_totals import ClassTotals
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml._warnings import warn
from fastml.metrics._averaging import AVERAGES, compute_weighted_mean
from fastml.metrics._fbeta import F1, FBETA, PRECISION, RECALL, compute_denominators
from fastml.metrics._outcomes import Outcomes, count_outcomes

type Average = Literal["binary", "micro", "macro", "samples", "weighted"] | None
type ZeroDivision = Literal["warn"] | float
SCORE_NAMES = ("precision", "recall", "f-score")
_FIXED_BETAS = {"precision": 0.0, "recall": math.inf}
_DENOMINATOR_NAMES = {"precision": "predicted", "recall": "true", "f-score": "true or predicted"}


def precision_recall_fscore_support(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float = 1.0,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: Average = None,
    warn_for: Collection[str] = SCORE_NAMES,
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> tuple[Any, Any, Any, Array | None]:
    """Precision TP / (TP + FP), recall TP / (TP + FN), F-beta, and the support TP + FN.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,) or (n_rows, n_labels)
        Class labels, or multilabel matrices of 0 and 1.
    beta : float
        The weight of recall relative to precision, in F-beta.
    labels : array-like, optional
        The classes or columns to score, in order. By default, all that occur, sorted.
    pos_label
        The class that ``average="binary"`` scores.
    average : {"binary", "micro", "macro", "weighted", "samples"} or None
        Score one class; pool the classes; take their mean, unweighted or weighted by support; take the mean
        over a matrix's rows; or give each class's value.
    warn_for : collection of {"precision", "recall", "f-score"}
        The scores that may warn.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.
    zero_division : {"warn", 0, 1, NaN}
        The score where its denominator is 0. "warn" gives 0 and a warning. Means exclude NaN.

    Returns
    -------
    precision, recall, fbeta : float, or ndarray of shape (n_classes,) with ``average=None``
    support : ndarray of shape (n_classes,), or None with an `average`

    Examples
    --------
    >>> precision_recall_fscore_support([1, 1, 0, 0], [1, 1, 1, 1], average="binary")
    (0.5, 1.0, 0.6666666666666666, None)
    """
    outcomes = _count_for_average(y_true, y_pred, labels, pos_label, average, sample_weight)
    precision = compute_class_score(outcomes, "precision", beta, average, zero_division, "precision" in warn_for)
    recall = compute_class_score(outcomes, "recall", beta, average, zero_division, "recall" in warn_for)
    fbeta = compute_class_score(outcomes, "f-score", beta, average, zero_division, "f-score" in warn_for)
    support = outcomes.totals.true if average is None else None
    return precision, recall, fbeta, support


@PRECISION.register_function
def precision_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: Average = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Any:
    """TP / (TP + FP): the fraction of the predictions of a class that are correct.

    The arguments are as for `precision_recall_fscore_support`, but `average` is "binary" by default.

    Examples
    --------
    >>> precision_score([1, 1, 1, 0], [1, 0, 0, 0])
    1.0
    """
    outcomes = _count_for_average(y_true, y_pred, labels, pos_label, average, sample_weight)
    return compute_class_score(outcomes, "precision", 1, average, zero_division)


@RECALL.register_function
def recall_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: Average = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Any:
    """TP / (TP + FN): the fraction of a class's rows that are predicted correctly.

    The arguments are as for `precision_recall_fscore_support`, but `average` is "binary" by default.

    Examples
    --------
    >>> recall_score([1, 1, 1, 0], [1, 0, 0, 0])
    0.3333333333333333
    """
    outcomes = _count_for_average(y_true, y_pred, labels, pos_label, average, sample_weight)
    return compute_class_score(outcomes, "recall", 1, average, zero_division)


@F1.register_function
def f1_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: Average = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Any:
    """2TP / (2TP + FN + FP): the harmonic mean of precision and recall.

    The arguments are as for `precision_recall_fscore_support`, but `average` is "binary" by default.

    Examples
    --------
    >>> f1_score([1, 1, 1, 0], [1, 0, 0, 0])
    0.5
    """
    outcomes = _count_for_average(y_true, y_pred, labels, pos_label, average, sample_weight)
    return compute_class_score(outcomes, "f-score", 1, average, zero_division)


@FBETA.register_function
def fbeta_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float,
    labels: ArrayLike | None = None,
    pos_label: Any = 1,
    average: Average = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Any:
    """(1 + β²)TP / ((1 + β²)TP + β²FN + FP).

    The arguments are as for `precision_recall_fscore_support`, but `average` is "binary" by default.

    Examples
    --------
    >>> fbeta_score([1, 1, 1, 0], [1, 0, 0, 0], beta=0)
    1.0
    """
    outcomes = _count_for_average(y_true, y_pred, labels, pos_label, average, sample_weight)
    return compute_class_score(outcomes, "f-score", beta, average, zero_division)


def _count_for_average(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    labels: ArrayLike | None,
    pos_label: object,
    average: Average,
    sample_weight: ArrayLike | None,
) -> Outcomes:
    """Count the outcomes of the classes that `average` applies to. Raise if it does not suit the input."""
    check_choice(average, "average", ("binary", *AVERAGES))
    outcomes = count_outcomes(y_true, y_pred, sample_weight, labels)
    if average == "binary":
        return _select_positive_class(outcomes, pos_label)
    if average == "samples" and outcomes.row_histogram is None:
        raise ValueError("average='samples' needs multilabel matrices")
    if pos_label not in (None, 1):
        warn(f"pos_label only applies to average='binary'; pass labels=[{pos_label!r}] instead", UserWarning)
    return outcomes


def _select_positive_class(outcomes: Outcomes, pos_label: object) -> Outcomes:
    classes = outcomes.present_classes
    is_multilabel = outcomes.row_histogram is not None
    if is_multilabel or len(classes) > 2:
        target_type = "multilabel" if is_multilabel else "multiclass"
        raise ValueError(f"the labels are {target_type}, so average cannot be 'binary'; pass another, such as 'macro'")
    if len(classes) == 2 and pos_label not in classes:
        raise ValueError(f"pos_label={pos_label!r} is not one of the labels, {classes}")
    if pos_label in classes and pos_label not in outcomes.totals.classes:
        raise ValueError(f"labels leaves out pos_label={pos_label!r}, which average='binary' scores")
    return Outcomes(outcomes.totals.only([pos_label]), classes)


def compute_class_score(
    outcomes: Outcomes,
    score_name: str,
    beta: float,
    average: Average,
    zero_division: ZeroDivision,
    should_warn: bool = True,
) -> Any:
    """One of `SCORE_NAMES`: a float, or an array of shape (classes,) if `average` is None."""
    if zero_division not in ("warn", 0, 1) and not (isinstance(zero_division, Real) and math.isnan(zero_division)):
        raise ValueError(f"zero_division must be 'warn', 0, 1 or NaN, not {zero_division!r}")
    if not isinstance(beta, Real) or not beta >= 0:
        raise ValueError(f"beta must be a number of at least 0, not {beta!r}")
    totals = outcomes.totals
    weights = None
    if average == "samples":
        totals, weights = outcomes.compute_row_totals()
    elif average == "weighted":
        weights = totals.true
    elif average == "micro":
        totals = _pool_classes(totals)
    denominators = compute_denominators(totals, _FIXED_BETAS.get(score_name, float(beta)))
    if np.count_nonzero(denominators) == denominators.size:
        scores = totals.correct / denominators
    else:
        if zero_division == "warn" and should_warn:
            _warn_zero_division(score_name, average)
        scores = np.full(denominators.size, 0.0 if zero_division == "warn" else float(zero_division))
        np.divide(totals.correct, denominators, out=scores, where=denominators > 0)
    return scores if average is None else _average_scores(scores, weights)


def _pool_classes(totals: ClassTotals) -> ClassTotals:
    correct = totals.correct.sum(keepdims=True)
    true = totals.true.sum(keepdims=True)
    predicted = totals.predicted.sum(keepdims=True)
    return ClassTotals([], correct, true, predicted)


def _warn_zero_division(score_name: str, average: Average) -> None:
    denominator = _DENOMINATOR_NAMES[score_name]
    scope = f"rows with no {denominator} labels" if average == "samples" else f"classes with no {denominator} rows"
    warn(f"{score_name} is undefined, and set to 0, for {scope}; see zero_division")


def _average_scores(scores: Array, weights: Array | None) -> float:
    """The mean of the scores that are not NaN, clipped to 1."""
    if weights is None:
        total = float(scores.sum())
        if not math.isnan(total):
            return min(total / scores.size, 1.0)
    is_defined = ~np.isnan(scores)
    # If no remaining class has support, the mean is unweighted, as in scikit-learn.
    defined_weights = weights[is_defined] if weights is not None and weights[is_defined].any() else None
    return min(compute_weighted_mean(scores[is_defined], defined_weights), 1.0)
