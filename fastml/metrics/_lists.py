"""The common steps of the ranked-list metrics: read the lists, evaluate each one, and average the values."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import as_array, as_column, check_same_rows, check_same_shape, is_column
from fastml._inputs.groups import as_groups
from fastml._inputs.numbers import as_scores, as_weights
from fastml._inputs.options import as_count, check_choice
from fastml._ranking.bucketed_counts import ALL_ITEMS
from fastml._ranking.segments import map_groups, map_rows
from fastml._runtime.arrays import Array, Columns, as_readonly
from fastml._warnings import warn
from fastml.metrics._averaging import compute_weighted_mean
from fastml.metrics._metric import Metric, Parameter
from fastml.metrics._registry import register_metric
from fastml.metrics._statistics import PerGroup

type Empty = Literal["zero", "one", "skip"]
# The relative rounding error allowed when ideal values that were summed in different orders are compared.
_IDEAL_TOLERANCE = 1e-9


class ListMeasure(NamedTuple):
    """The functions that define one metric on a batch of lists. `offsets` has the shape (lists + 1,)."""

    # (array, argument name) -> validated relevance.
    read_relevance: Callable[[Array, str], Array]
    # (offsets, scores, relevance) -> each list's value and its ideal value.
    evaluate_lists: Callable[[Array, Array, Array], tuple[Array, Array]]
    # (offsets, relevance) -> each list's ideal value, which is 0 if no item is relevant.
    compute_ideal: Callable[[Array, Array], Array]
    # Whether each list's value is divided by its ideal value.
    is_ratio: bool


class _ListResults(NamedTuple):
    """Each array has the shape (lists,)."""

    values: Array
    ideal_values: Array
    weights: Array | None
    decode_keys: Callable[[], Array]  # Lazy, because only calls with `ideal` need the keys.


def register_list_metric(
    name: str, upper_bound: float = 1, is_depth_required: bool = False
) -> Callable[[Callable[..., PerGroup]], Metric]:
    """Decorate a function from the depth `k` to the metric's `PerGroup` statistic."""
    parameter = Parameter("k", is_integer=True, is_required=is_depth_required)
    return register_metric(name, PerGroup, prediction="score", parameter=parameter, bounds=(0, upper_bound))


def as_depth(k: int | None) -> int:
    """Validate `k`, and return the number of top-ranked items to evaluate in each list."""
    return ALL_ITEMS if k is None else min(as_count(k, "k"), ALL_ITEMS)


def average_over_lists(
    measure: ListMeasure,
    y_true: ArrayLike,
    y_score: ArrayLike,
    groups: ArrayLike | None,
    sample_weight: ArrayLike | None,
    empty: Empty,
    ideal: tuple[ArrayLike, ArrayLike] | None,
) -> float:
    """A measure's mean over the rows of two matrices, or over the groups of two columns."""
    check_choice(empty, "empty", ("zero", "one", "skip"))
    if groups is None:
        results = _evaluate_matrix_rows(measure, y_true, y_score, sample_weight)
    else:
        results = _evaluate_groups(measure, y_true, y_score, groups, sample_weight)
    ideal_values = results.ideal_values if ideal is None else _compute_ideal_values(measure, ideal, results)
    is_empty = ideal_values == 0
    values = results.values
    weights = results.weights
    if measure.is_ratio:
        values = np.minimum(values / np.where(is_empty, 1, ideal_values), 1)
    if empty == "one":
        values[is_empty] = 1
    elif empty == "skip":
        weights = np.where(is_empty, 0.0, 1.0 if weights is None else weights)
        if not weights.any():
            warn("no list has a relevant item, so with empty='skip' the mean is undefined and is given as NaN")
    return compute_weighted_mean(values, weights)


def _build_batch_evaluator(measure: ListMeasure) -> Callable[..., Array]:
    """A callback for `map_rows` and `map_groups`, which returns a matrix with a column for each list.

    The rows are the values and the ideal values and then, with weights, each list's minimum and maximum weight.
    """

    def evaluate_batch(offsets: Array, scores: Array, relevance: Array, weights: Array | None = None) -> Array:
        rows = list(measure.evaluate_lists(offsets, scores, relevance))
        if weights is not None:
            starts = offsets[:-1].astype(np.intp)
            rows.append(np.minimum.reduceat(weights, starts))
            rows.append(np.maximum.reduceat(weights, starts))
        return np.array(rows, np.float64)

    return evaluate_batch


def _evaluate_matrix_rows(
    measure: ListMeasure, y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None
) -> _ListResults:
    raw_relevance = as_array(y_true, "y_true")
    raw_scores = as_array(y_score, "y_score")
    if is_column(raw_relevance):
        raise ValueError("y_true is one column, so pass groups; or pass matrices with one list in each row")
    weights = as_weights(sample_weight)
    check_same_shape(raw_relevance, raw_scores)
    check_same_rows(y_true=raw_relevance, sample_weight=weights)
    scores = as_scores(raw_scores, "y_score")
    relevance = measure.read_relevance(raw_relevance, "y_true")
    values, ideal_values = map_rows(_build_batch_evaluator(measure), (scores, relevance))
    return _ListResults(values, ideal_values, weights, lambda: np.arange(len(raw_relevance)))


def _evaluate_groups(
    measure: ListMeasure, y_true: ArrayLike, y_score: ArrayLike, groups: ArrayLike, sample_weight: ArrayLike | None
) -> _ListResults:
    relevance = measure.read_relevance(as_column(y_true, "y_true"), "y_true")
    scores = as_scores(as_column(y_score, "y_score"), "y_score")
    keys = as_groups(groups)
    weights = as_weights(sample_weight)
    check_same_rows(y_true=relevance, y_score=scores, groups=keys.codes, sample_weight=weights)
    evaluate_batch = _build_batch_evaluator(measure)
    if weights is None:
        group_codes, (values, ideal_values) = map_groups(evaluate_batch, keys.codes, (scores, relevance))
        return _ListResults(values, ideal_values, None, lambda: keys.decode(group_codes))

    row_codes = keys.codes
    columns: Columns = (scores, relevance, weights)
    if not weights.all():
        has_weight = weights > 0
        row_codes = as_readonly(row_codes[has_weight])
        columns = tuple(as_readonly(column[has_weight]) for column in columns)
    group_codes, (values, ideal_values, min_weights, max_weights) = map_groups(evaluate_batch, row_codes, columns)
    has_unequal_weights = min_weights != max_weights
    if has_unequal_weights.any():
        key = keys.decode(group_codes[has_unequal_weights]).tolist()[0]
        raise ValueError(f"sample_weight must be constant in each list, but it varies within the group {key!r}")
    return _ListResults(values, ideal_values, min_weights, lambda: keys.decode(group_codes))


def _compute_ideal_values(measure: ListMeasure, ideal: tuple[ArrayLike, ArrayLike], results: _ListResults) -> Array:
    """Each list's ideal value, from all the items that `ideal` has for its group."""
    if not isinstance(ideal, tuple | list) or len(ideal) != 2:
        raise ValueError("ideal must be a pair of columns: (relevance, groups)")
    raw_relevance, raw_groups = ideal
    relevance = measure.read_relevance(as_column(raw_relevance, "ideal[0]"), "ideal[0]")
    groups = as_groups(raw_groups, "ideal[1]")
    check_same_rows(**{"ideal[0]": relevance, "ideal[1]": groups.codes})

    def evaluate_batch(offsets: Array, batch_relevance: Array) -> Array:
        return measure.compute_ideal(offsets, batch_relevance)[np.newaxis]

    group_codes, (group_values,) = map_groups(evaluate_batch, groups.codes, (relevance,))
    # Keys are matched as Python objects, which compare exactly even if the two dtypes differ.
    value_by_key = dict(zip(groups.decode(group_codes).tolist(), group_values.tolist(), strict=True))
    keys = results.decode_keys().tolist()
    ideal_values = np.array([value_by_key.get(key, 0.0) for key in keys])
    is_incomplete = ideal_values < results.ideal_values * (1 - _IDEAL_TOLERANCE)
    if is_incomplete.any():
        raise ValueError(f"ideal lacks relevant items that y_true has in the group {keys[is_incomplete.argmax()]!r}")
    return ideal_values
