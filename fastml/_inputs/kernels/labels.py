"""Passes over label columns: test for integers, mark the rows of one of two labels, and compare two columns."""

import numpy as np

from fastml._inputs.kernels.checks import Scalar
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import (
    Lanes,
    count_true_lanes,
    floor,
    full,
    get_lane_count,
    load_as,
    load_padded_as,
    select,
    store,
    sum_lanes,
    with_dtype,
    zeros,
)
from fastml._runtime.vector_math import SUM_LANES, are_valid_weights, load_weights, minimum


@inline
def _are_integers(labels: Array, vector: Lanes) -> Lanes:
    """The mask of the lanes of `vector` that are integers. `labels`, its source, gives the dtype at compile time."""
    if isinstance(labels[0], (float, np.float32)):
        is_integer: Lanes = floor(vector) - vector == full(vector, 0)  # For an infinity, the difference is NaN.
        return is_integer
    return vector <= vector  # True in every lane.


@kernel
def has_fraction(values: Array) -> bool:
    """Whether the floats `values`, of shape (rows,), contain a non-integer. NaN and the infinities count as such."""
    like = with_dtype(zeros(np.uint8, 16), values.dtype)
    is_integer = like == like
    for start in range(0, values.size, get_lane_count(like)):
        is_integer = is_integer & _are_integers(values, load_padded_as(like, values, start))
    return bool(count_true_lanes(is_integer) < get_lane_count(like))


@kernel
def narrow_grades(values: Array, max_grade: int, grades: Array) -> bool:
    """Copy `values` to the bytes `grades`, both (rows,). Return whether all are integers from 0 to `max_grade`."""
    value_type = values.dtype.type
    are_all_grades = True
    for i in range(values.size):
        value = values[i]
        is_in_range = (value_type(0) <= value) & (value <= value_type(max_grade))
        grade = np.int32(select(is_in_range, value, value_type(0)))
        are_all_grades = are_all_grades & (value_type(grade) == value)
        grades[i] = grade
    return are_all_grades


@kernel
def find_second_label(labels: Array) -> Scalar:
    """The first of `labels`, of shape (rows,), that differs from ``labels[0]``, or ``labels[0]`` if none does."""
    for i in range(labels.size):
        if labels[i] != labels[0]:
            return labels[i]
    return labels[0]


@kernel
def mark_second_label(labels: Array, pair: Array, is_second: Array) -> bool:
    """Write ``labels == pair[1]`` to the bytes `is_second`, both (rows,). Return whether all labels are in `pair`."""
    first = pair[0]
    second = pair[1]
    zero_bytes = zeros(np.uint8, 16)
    like = with_dtype(zero_bytes, labels.dtype)
    tail_start = labels.size - labels.size % get_lane_count(zero_bytes)
    is_in_pair = like == like
    for start in range(0, tail_start, get_lane_count(zero_bytes)):
        vector = load_as(like, labels, start)
        store(is_second, start, select(vector == full(like, second), full(zero_bytes, 1), zero_bytes))
        is_in_pair = is_in_pair & ((vector == full(like, first)) | (vector == full(like, second)))
    are_all_in_pair = count_true_lanes(is_in_pair) == get_lane_count(zero_bytes)
    for row in range(tail_start, labels.size):
        label = labels[as_unsigned(row)]
        are_all_in_pair = are_all_in_pair & ((label == first) | (label == second))
        is_second[as_unsigned(row)] = label == second
    return bool(are_all_in_pair)


@kernel
def mark_larger_label(labels: Array, is_larger: Array) -> tuple[Scalar, Scalar, bool]:
    """Mark in `is_larger` the rows that equal the larger of the first two distinct `labels`. Both are (rows,).

    Returns the smaller label, the larger label, and whether a third label occurs. If there is only one label, it is
    both the smaller and the larger. This compiles far faster than `mark_second_label`.
    """
    smaller = larger = labels[0]
    for i in range(labels.size):
        if labels[i] != smaller:
            if labels[i] < larger:
                smaller = labels[i]
            else:
                larger = labels[i]
            break
    has_third_label = False
    for i in range(labels.size):
        is_larger[i] = labels[i] == larger
        has_third_label |= (labels[i] != smaller) & (labels[i] != larger)
    return smaller, larger, has_third_label


@kernel
def sum_match_weights(first: Array, second: Array, weights: Array | None) -> tuple[float, float, bool]:
    """The total weight of the rows with equal labels, that of the other rows, and whether all input is valid.

    `first`, `second` and `weights` have shape (rows,).
    """
    zero = match_weights = mismatch_weights = min_weights = zeros(np.float64, SUM_LANES)
    like = with_dtype(zero, first.dtype)
    second = get_span(second, 0, first.size)
    match_count = -(-first.size % SUM_LANES)  # The padding lanes of the last vector will count as matches.
    is_integer = like == like
    for row in range(0, first.size, SUM_LANES):
        first_labels = load_padded_as(like, first, row)
        second_labels = load_padded_as(like, second, row)
        is_integer = is_integer & _are_integers(first, first_labels) & _are_integers(second, second_labels)
        if weights is None:
            match_count += count_true_lanes(first_labels == second_labels)
        else:
            row_weights = load_weights(get_span(weights, 0, first.size), zero, row, first.size)
            matched = select(first_labels == second_labels, row_weights, zero)
            match_weights = match_weights + matched
            mismatch_weights = mismatch_weights + (row_weights - matched)
            min_weights = minimum(min_weights, row_weights)
    are_labels_valid = count_true_lanes(is_integer) == SUM_LANES
    if weights is None:
        return float(match_count), float(first.size - match_count), are_labels_valid
    match_weight = sum_lanes(match_weights)
    mismatch_weight = sum_lanes(mismatch_weights)
    are_weights_valid = are_valid_weights(min_weights, sum_lanes(match_weights + mismatch_weights))
    return match_weight, mismatch_weight, are_labels_valid & are_weights_valid
