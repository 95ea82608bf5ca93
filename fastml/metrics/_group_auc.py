"""Group AUC: the weighted mean of the ROC AUC within each group."""

from dataclasses import dataclass
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column, check_same_rows
from fastml._inputs.groups import as_groups
from fastml._inputs.labels import LARGER_LABEL, find_positive_rows
from fastml._inputs.numbers import as_scores, as_weights
from fastml._inputs.options import check_choice
from fastml._ranking.bucketed_counts import Area
from fastml._ranking.kernels.areas import RocArea
from fastml._ranking.kernels.weighted_targets import build_label_targets
from fastml._ranking.segments import compute_segment_areas, map_groups
from fastml._runtime.arrays import Array
from fastml.metrics._averaging import compute_weighted_mean, normalize_areas
from fastml.metrics._registry import register_metric
from fastml.metrics._statistics import PerGroup

type Weighting = Literal["rows", "uniform", "positives", "pairs"]
# Lower than the binary exponent of any product of two float64 values.
_MIN_EXPONENT = -(1 << 12)


@dataclass(frozen=True)
class GroupAUC:
    """Group AUC with each group's contribution. The arrays have one entry for each group, in key order.

    Attributes
    ----------
    value : float
        The group AUC: the sum of `auc` times `share` over the groups that are not skipped.
    groups : ndarray
        The keys.
    auc : ndarray
        Each group's AUC, or NaN if it is skipped.
    share : ndarray
        Each group's weight in the mean. The weights sum to 1, and a skipped group's is 0.
    positives, negatives : ndarray
        Each group's row count for the two classes, or their total weight.
    skipped : ndarray of bool
        Whether the group has only one class.
    """

    value: float
    groups: Array
    auc: Array
    share: Array
    positives: Array
    negatives: Array
    skipped: Array


@register_metric(
    "group_auc",
    PerGroup,
    prediction="score",
    bounds=(0, 1),
    undefined_reason="no group in it has both classes",
    convention="groups count by their rows' weight",
)
def define_group_auc() -> PerGroup:
    """Each group's ROC area divided by its full area."""
    return PerGroup(RocArea(), is_list=False)


@overload
def group_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    groups: ArrayLike,
    *,
    weighting: Weighting = ...,
    per_group: Literal[False] = ...,
    sample_weight: ArrayLike | None = ...,
) -> float: ...
@overload
def group_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    groups: ArrayLike,
    *,
    weighting: Weighting = ...,
    per_group: Literal[True],
    sample_weight: ArrayLike | None = ...,
) -> GroupAUC: ...
def group_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    groups: ArrayLike,
    *,
    weighting: Weighting = "rows",
    per_group: bool = False,
    sample_weight: ArrayLike | None = None,
) -> float | GroupAUC:
    """The weighted mean of each group's AUC, Σ c·AUC / Σ c, over the groups that have both classes.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        Two class labels, of which the larger is positive.
    y_score : array-like of shape (n_rows,)
        Scores, higher for the positive class.
    groups : array-like of shape (n_rows,)
        Each row's key, such as a user's id or name. Rows may come in any order.
    weighting : {"rows", "uniform", "positives", "pairs"}
        A group's weight c: its rows, 1, its positives, or its positives times its negatives.
    per_group : bool
        Return a `GroupAUC`, with every group's value and the skipped groups.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Returns
    -------
    float or GroupAUC
        NaN, with an `UndefinedMetricWarning`, if no group has both classes.

    Examples
    --------
    >>> clicked, score, user = [0, 1, 1, 0, 1], [0.1, 0.4, 0.2, 0.7, 0.9], ["a", "a", "b", "b", "c"]
    >>> group_auc_score(clicked, score, user)
    0.5
    >>> result = group_auc_score(clicked, score, user, per_group=True)
    >>> result.auc, result.groups[result.skipped].tolist()
    (array([ 1.,  0., nan]), ['c'])
    """
    check_choice(weighting, "weighting", ("rows", "uniform", "positives", "pairs"))
    labels = as_categories(y_true, "y_true")
    scores = as_scores(as_column(y_score, "y_score"), "y_score")
    keys = as_groups(groups)
    weights = as_weights(sample_weight)
    check_same_rows(y_true=labels.codes, y_score=scores, groups=keys.codes, sample_weight=weights)
    is_positive = find_positive_rows(labels, LARGER_LABEL, weights)
    if is_positive is None:
        raise ValueError("y_true has more than two classes, but group AUC is for two")

    columns = (scores, *build_label_targets(is_positive, weights))
    group_codes, area_matrix = map_groups(_compute_group_areas, keys.codes, columns)
    has_both_classes = Area(*area_matrix).full_area > 0
    defined_areas = Area(*area_matrix.compress(has_both_classes, axis=1))
    if not defined_areas.full_area.size:
        define_group_auc.warn_undefined()
    aucs = normalize_areas(RocArea(), defined_areas)
    value = compute_weighted_mean(aucs, _compute_group_weights(defined_areas, weighting))
    return _build_per_group_result(value, keys.decode(group_codes), area_matrix, weighting) if per_group else value


define_group_auc.register_function(group_auc_score)


def _compute_group_areas(offsets: Array, scores: Array, is_positive: Array, weights: Array | None = None) -> Array:
    """A matrix of shape (4, groups), whose rows are the fields of `Area`."""
    return compute_segment_areas(RocArea(), offsets, scores, build_label_targets(is_positive, weights))


def _compute_group_weights(areas: Area, weighting: Weighting) -> Array:
    """Each group's weight, up to a common factor. Every group must have both classes."""
    if weighting == "pairs":
        # Multiply mantissas and add exponents, because the product of two weights may overflow or underflow float64.
        positive_mantissas, positive_exponents = np.frexp(areas.positives)
        negative_mantissas, negative_exponents = np.frexp(areas.negatives)
        exponents = positive_exponents + negative_exponents
        relative_exponents = exponents - exponents.max(initial=_MIN_EXPONENT)
        return np.asarray(np.ldexp(positive_mantissas * negative_mantissas, relative_exponents))
    if weighting == "uniform":
        return np.ones(areas.full_area.size)
    return np.asarray(areas.positives + areas.negatives if weighting == "rows" else areas.positives)


def _build_per_group_result(value: float, keys: Array, area_matrix: Array, weighting: Weighting) -> GroupAUC:
    """Sort the groups by key, and drop those whose total weight is 0."""
    unsorted_areas = Area(*area_matrix)
    nonempty_indices = np.flatnonzero(unsorted_areas.positives + unsorted_areas.negatives)
    order = nonempty_indices[np.argsort(keys[nonempty_indices])]
    sorted_matrix = area_matrix.take(order, axis=1)
    areas = Area(*sorted_matrix)
    is_skipped = areas.full_area == 0
    group_weights = _compute_group_weights(Area(*sorted_matrix[:, ~is_skipped]), weighting)
    fractions = np.zeros(order.size)
    fractions[~is_skipped] = group_weights / group_weights.sum()
    return GroupAUC(
        value=value,
        groups=keys[order],
        auc=normalize_areas(RocArea(), areas),
        share=fractions,
        positives=areas.positives,
        negatives=areas.negatives,
        skipped=is_skipped,
    )
