"""Discounted cumulative gain."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.numbers import as_relevance
from fastml._inputs.options import as_positive, check_choice
from fastml._ranking.bucketed_counts import Area
from fastml._ranking.kernels.list_areas import Dcg, write_ideal_dcg
from fastml._ranking.kernels.weighted_targets import Gains
from fastml._ranking.segments import compute_segment_areas
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml.metrics._lists import Empty, ListMeasure, as_depth, average_over_lists, register_list_metric
from fastml.metrics._statistics import PerGroup

type Gain = Literal["linear", "exponential"]
# With gains up to 2**960, no list that fits in memory can sum to infinity.
_MAX_GAIN_EXPONENT = 960
_GAINS_BUFFER = ScratchBuffer()


@register_list_metric("dcg", upper_bound=math.inf)
def define_dcg(k: int | None) -> PerGroup:
    """The discounted gain, without normalization."""
    return PerGroup(Dcg(as_depth(k)), divisor=1, uses_gains=True)


@register_list_metric("ndcg")
def define_ndcg(k: int | None) -> PerGroup:
    """The discounted gain, divided by that of the ideal order."""
    return PerGroup(Dcg(as_depth(k)), uses_gains=True)


@define_dcg.register_function
def dcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    log_base: float = 2,
    sample_weight: ArrayLike | None = None,
    ignore_ties: bool = False,
    groups: ArrayLike | None = None,
    gain: Gain = "linear",
    empty: Empty = "zero",
    ideal: tuple[ArrayLike, ArrayLike] | None = None,
) -> float:
    """The mean over lists of DCG@k: Σ gain / log(rank + 1) over each list's k highest scores.

    Parameters
    ----------
    y_true, y_score, k, sample_weight, ignore_ties, groups, gain, empty, ideal
        As in `ndcg_score`, except that relevance may be negative. `ideal` only decides which lists are empty.
    log_base : float
        The base of the discount's logarithm.

    Examples
    --------
    >>> dcg_score([[3, 0, 1]], [[0.9, 0.5, 0.1]])
    3.5
    """
    base = as_positive(log_base, "log_base")
    if base == 1:
        raise ValueError("log_base cannot be 1")
    min_relevance = -(2.0**_MAX_GAIN_EXPONENT)
    measure = _build_measure(define_dcg.formula(k), gain, min_relevance, scale=math.log2(base))
    return average_over_lists(measure, y_true, y_score, groups, sample_weight, empty, ideal)


@define_ndcg.register_function
def ndcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_ties: bool = False,
    groups: ArrayLike | None = None,
    gain: Gain = "linear",
    empty: Empty = "zero",
    ideal: tuple[ArrayLike, ArrayLike] | None = None,
) -> float:
    """The mean over lists of NDCG@k: Σ gain / log₂(rank + 1) over the top k, divided by its maximum.

    Tied scores give the mean over all their orders.

    Parameters
    ----------
    y_true : array-like of shape (n_lists, n_items), or (n_rows,) with `groups`
        Each item's relevance, 0 or more.
    y_score : array-like of the same shape
        Scores, higher for items that rank first.
    k : int, optional
        Use only the top k items of each list.
    sample_weight : array-like with one entry for each row, optional
        Each list's weight in the mean. With `groups`, rows of weight 0 are excluded, and the other rows of a
        list must have equal weights.
    ignore_ties : bool
        Accepted for compatibility with scikit-learn. Ties take no extra time here, so they are always averaged.
    groups : array-like of shape (n_rows,), optional
        Each row's list, such as a query's id or text. Rows may come in any order.
    gain : {"linear", "exponential"}
        The gain of relevance r: r, or 2ʳ - 1.
    empty : {"zero", "one", "skip"}
        The value of a list with no relevant item.
    ideal : (relevance, groups), optional
        All items with a relevance judgement, if `y_true` holds only the retrieved ones. A matrix's groups are
        its row indices.

    Returns
    -------
    float
        NaN, with an `UndefinedMetricWarning`, if every list is skipped.

    Examples
    --------
    >>> round(ndcg_score([[3, 0, 1]], [[0.9, 0.5, 0.1]]), 4)
    0.9639
    >>> ndcg_score([1, 0, 0, 2, 0], [0.9, 0.1, 0.8, 0.3, 0.2], groups=["a", "a", "b", "b", "b"], k=1)
    0.5
    """
    measure = _build_measure(define_ndcg.formula(k), gain, min_relevance=0)
    return average_over_lists(measure, y_true, y_score, groups, sample_weight, empty, ideal)


def _build_measure(statistic: PerGroup, gain: Gain, min_relevance: float, scale: float = 1.0) -> ListMeasure:
    """`scale` multiplies each list's DCG, to change the base of the discount's logarithm."""
    check_choice(gain, "gain", ("linear", "exponential"))
    max_relevance = _MAX_GAIN_EXPONENT if gain == "exponential" else 2.0**_MAX_GAIN_EXPONENT
    if min_relevance < 0:
        error_template = "an infinite or too large relevance, {},"
    else:
        error_template = "a negative, infinite or too large relevance, {},"

    def read_relevance(array: Array, name: str) -> Array:
        return as_relevance(array, name, min_relevance, max_relevance, error_template)

    def compute_dcg(offsets: Array, scores: Array, relevance: Array) -> Array:
        gains = Gains(_compute_gains(relevance, gain))
        areas = compute_segment_areas(statistic.kernel, offsets, scores, gains)
        return Area(*areas).area

    def compute_ideal_dcg(offsets: Array, relevance: Array) -> Array:
        if relevance.dtype != np.uint8:
            return compute_dcg(offsets, relevance, relevance)
        gain_by_grade = _compute_gains(np.arange(relevance.max() + 1), gain)
        ideal_dcg = np.empty(offsets.size - 1)
        write_ideal_dcg(relevance, offsets, gain_by_grade, statistic.kernel.depth, ideal_dcg)
        return ideal_dcg

    is_ratio = statistic.divisor is None
    compute_ideal = compute_ideal_dcg if is_ratio else _has_relevant_item

    def evaluate_lists(offsets: Array, scores: Array, relevance: Array) -> tuple[Array, Array]:
        return compute_dcg(offsets, scores, relevance) * scale, compute_ideal(offsets, relevance)

    return ListMeasure(read_relevance, evaluate_lists, compute_ideal, is_ratio)


def _compute_gains(relevance: Array, gain: Gain) -> Array:
    """Each item's gain, in a scratch buffer."""
    gains = _GAINS_BUFFER.get_array(relevance.size, np.float64)
    gains[:] = relevance
    if gain == "exponential" and relevance.dtype.kind != "f":
        np.exp2(gains, out=gains)
        np.subtract(gains, 1, out=gains)
    elif gain == "exponential":  # Near 0, `expm1` avoids the cancellation in 2ʳ - 1.
        gains[:] = np.where(np.abs(gains) < 1, np.expm1(gains * math.log(2)), np.exp2(gains) - 1)
    return as_readonly(gains)


def _has_relevant_item(offsets: Array, relevance: Array) -> Array:
    """1.0 for each list that has a relevance above 0, and 0.0 for the others."""
    max_relevance = np.maximum.reduceat(relevance, offsets[:-1].astype(np.intp))
    return np.asarray(max_relevance > 0, np.float64)
