"""Validation passes for which NumPy allocates a temporary, or has too much overhead on small arrays."""

from typing import Any

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline, kernel
from fastml._runtime.simd import (
    Lanes,
    count_true_lanes,
    create_wide_zeros,
    extract_lane,
    full,
    get_lane_count,
    load_as,
)
from fastml._runtime.vector_math import maximum, minimum

# A scalar of an input array's dtype.
type Scalar = Any


@kernel
def has_nan(values: Array) -> bool:
    """Whether `values`, of shape (rows,), contains NaN."""
    contains_nan = False
    for i in range(values.size):
        contains_nan |= values[i] != values[i]
    return contains_nan


@kernel
def find_min_max(values: Array) -> tuple[Scalar, Scalar]:
    """The minimum and maximum of `values`, of shape (rows,) with rows > 0. Both are NaN if it contains NaN."""
    like = create_wide_zeros(values)
    lowest = values[0]
    highest = lowest
    tail_start = values.size - values.size % get_lane_count(like)
    if tail_start:
        minima = maxima = full(like, lowest)
        is_not_nan = like == like
        for start in range(0, tail_start, get_lane_count(like)):
            vector = load_as(like, values, start)
            minima = minimum(minima, vector)
            maxima = maximum(maxima, vector)
            is_not_nan = is_not_nan & (vector == vector)
        lowest, highest = _reduce_min_max(minima, maxima, lowest)
        # After a NaN, the scalar loop restarts from row 0 and returns it.
        tail_start *= count_true_lanes(is_not_nan) == get_lane_count(like)
    for i in range(tail_start, values.size):
        value = values[as_unsigned(i)]
        if value != value:
            return value, value
        lowest = minimum(lowest, value)
        highest = maximum(highest, value)
    return lowest, highest


@inline
def _reduce_min_max(minima: Lanes, maxima: Lanes, initial: Scalar) -> tuple[Scalar, Scalar]:
    """The lowest lane of `minima` and the highest lane of `maxima`."""
    lowest = highest = initial
    for lane in range(get_lane_count(minima)):
        lowest = minimum(lowest, extract_lane(minima, lane))
        highest = maximum(highest, extract_lane(maxima, lane))
    return lowest, highest
