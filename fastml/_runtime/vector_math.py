"""Small vector operations that several kernels share."""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline
from fastml._runtime.simd import (
    Lanes,
    cast_like,
    find_min_lane,
    full,
    get_lane_indices,
    load_padded_as,
    negate,
    select,
    with_dtype,
)
from fastml._runtime.weights import MAX_TOTAL_WEIGHT

# Sums use this many float64 lanes on every CPU, so that the order of additions is the same on all.
SUM_LANES = 8


@inline
def maximum[Operand: (Lanes, float)](first: Operand, second: Operand) -> Operand:
    """The larger of two scalars, or of each pair of lanes. NaN in `first` propagates."""
    return select(first < second, second, first)


@inline
def minimum[Operand: (Lanes, float)](first: Operand, second: Operand) -> Operand:
    """The smaller of two scalars, or of each pair of lanes. NaN in `first` propagates."""
    return select(second < first, second, first)


@inline
def clamp(vector: Lanes, low: float, high: float) -> Lanes:
    """Each lane limited to [`low`, `high`]."""
    lower_bounded: Lanes = maximum(vector, full(vector, low))
    clamped: Lanes = minimum(lower_bounded, full(vector, high))
    return clamped


@inline
def is_within(vector: Lanes, low: float, high: float) -> Lanes:
    """The mask of the lanes in [`low`, `high`]. It is false for NaN."""
    mask: Lanes = (full(vector, low) <= vector) & (vector <= full(vector, high))
    return mask


@inline
def convert_to_index(vector: Lanes, low: int, high: int) -> tuple[Lanes, Lanes]:
    """Each lane as an int32 in [`low`, `high`], and the mask of the lanes whose value that preserves."""
    clamped = minimum(full(vector, high), maximum(full(vector, low), vector))  # This order turns NaN into a bound.
    indices = cast_like(with_dtype(vector, np.int32), clamped)
    return indices, cast_like(vector, indices) == vector


@inline
def load_weights(weights: Array | None, like: Lanes, row: int, row_count: int) -> Lanes:
    """The vector at `row` of `weights`, which has shape (row_count,) or is None for ones. Lanes past the end are 0."""
    if weights is None:
        ones: Lanes = full(like, 1)
        return select(get_lane_indices(like) < full(like, row_count - row), ones, full(like, 0))
    row_weights: Lanes = load_padded_as(like, weights, row)
    return row_weights


@inline
def are_valid_weights(min_weights: Lanes, total_weight: float) -> bool:
    """Whether weights are non-negative and do not overflow, given the minimum in each lane and their sum."""
    return bool((find_min_lane(min_weights) >= 0) & (total_weight <= MAX_TOTAL_WEIGHT))


@inline
def find_max_lane(vector: Lanes) -> float:
    """The maximum of a float vector's lanes, none of which may be NaN."""
    max_value: float = -find_min_lane(negate(vector))
    return max_value
