"""Metrics for ranked lists with binary relevance."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.numbers import as_relevance
from fastml._inputs.options import as_count
from fastml._ranking.kernels.list_areas import Hits, PrecisionSum, ReciprocalRank
from fastml._ranking.kernels.weighted_targets import Labels, sum_segments
from fastml._ranking.segments import compute_segment_areas
from fastml._runtime.arrays import Array, as_readonly
from fastml.metrics._lists import Empty, ListMeasure, as_depth, average_over_lists, register_list_metric
from fastml.metrics._statistics import PerGroup


@register_list_metric("mrr")
def define_mrr(k: int | None) -> PerGroup:
    """The reciprocal rank, without normalization."""
    return PerGroup(ReciprocalRank(as_depth(k)), divisor=1)


@register_list_metric("map")
def define_map(k: int | None) -> PerGroup:
    """The sum of precisions, divided by the number of relevant items."""
    return PerGroup(PrecisionSum(as_depth(k)))


@register_list_metric("precision_at_k", is_depth_required=True)
def define_precision_at_k(k: int) -> PerGroup:
    """The hits, divided by `k`."""
    return PerGroup(Hits(as_depth(as_count(k, "k"))), divisor=k)


@register_list_metric("recall_at_k", is_depth_required=True)
def define_recall_at_k(k: int) -> PerGroup:
    """The hits, divided by the number of relevant items."""
    return PerGroup(Hits(as_depth(as_count(k, "k"))))


@define_mrr.register_function
def mean_reciprocal_rank(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    k: int | None = None,
    sample_weight: ArrayLike | None = None,
    empty: Empty = "zero",
    ideal: tuple[ArrayLike, ArrayLike] | None = None,
) -> float:
    """The mean over lists of 1 / the rank of the first relevant item, or 0 if none is in the top k.

    An item is relevant if `y_true` is above 0. Tied scores give the mean over all their orders. The
    parameters are those of `ndcg_score`.

    Examples
    --------
    >>> mean_reciprocal_rank([1, 0, 0, 1], [0.9, 0.1, 0.8, 0.3], groups=["a", "a", "b", "b"])
    0.75
    """
    measure = _build_measure(define_mrr.formula(k))
    return average_over_lists(measure, y_true, y_score, groups, sample_weight, empty, ideal)


@define_map.register_function
def mean_average_precision(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    k: int | None = None,
    sample_weight: ArrayLike | None = None,
    empty: Empty = "zero",
    ideal: tuple[ArrayLike, ArrayLike] | None = None,
) -> float:
    """The mean over lists of Σ (precision at each relevant item in the top k) / all the relevant items.

    An item is relevant if `y_true` is above 0. Tied scores give the mean over all their orders, whereas
    `average_precision_score` takes a tie as one threshold. The parameters are those of `ndcg_score`.

    Examples
    --------
    >>> mean_average_precision([[1, 0, 0, 1]], [[0.9, 0.7, 0.5, 0.3]])
    0.75
    """
    measure = _build_measure(define_map.formula(k))
    return average_over_lists(measure, y_true, y_score, groups, sample_weight, empty, ideal)


@define_precision_at_k.register_function
def precision_at_k(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    k: int,
    sample_weight: ArrayLike | None = None,
    empty: Empty = "zero",
    ideal: tuple[ArrayLike, ArrayLike] | None = None,
) -> float:
    """The mean over lists of the relevant items in the top k, divided by k even if the list is shorter.

    An item is relevant if `y_true` is above 0. Tied scores give the mean over all their orders. The
    parameters are those of `ndcg_score`.

    Examples
    --------
    >>> precision_at_k([[1, 0, 0, 1]], [[0.9, 0.7, 0.5, 0.3]], k=2)
    0.5
    """
    measure = _build_measure(define_precision_at_k.formula(k))
    return average_over_lists(measure, y_true, y_score, groups, sample_weight, empty, ideal)


@define_recall_at_k.register_function
def recall_at_k(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    k: int,
    sample_weight: ArrayLike | None = None,
    empty: Empty = "zero",
    ideal: tuple[ArrayLike, ArrayLike] | None = None,
) -> float:
    """The mean over lists of the relevant items in the top k, divided by all the relevant items.

    An item is relevant if `y_true` is above 0. Tied scores give the mean over all their orders. The
    parameters are those of `ndcg_score`.

    Examples
    --------
    >>> recall_at_k([[1, 0, 0, 1]], [[0.9, 0.7, 0.5, 0.3]], k=3)
    0.5
    """
    measure = _build_measure(define_recall_at_k.formula(k))
    return average_over_lists(measure, y_true, y_score, groups, sample_weight, empty, ideal)


def _build_measure(statistic: PerGroup) -> ListMeasure:
    def evaluate_lists(offsets: Array, scores: Array, is_relevant: Array) -> tuple[Array, Array]:
        areas, _, relevant_counts, _ = compute_segment_areas(statistic.kernel, offsets, scores, Labels(is_relevant))
        return areas / (statistic.divisor or 1), relevant_counts

    return ListMeasure(_read_binary_relevance, evaluate_lists, _count_relevant_items, statistic.divisor is None)


def _read_binary_relevance(array: Array, name: str) -> Array:
    return as_readonly(as_relevance(array, name, -math.inf, math.inf, "") > 0)


def _count_relevant_items(offsets: Array, is_relevant: Array) -> Array:
    totals = np.empty((offsets.size - 1, 2))
    sum_segments(Labels(is_relevant), offsets, totals)
    relevant_counts, _ = totals.T
    return relevant_counts
