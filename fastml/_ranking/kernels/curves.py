"""Passes over the points of a curve: dropping intermediate thresholds, and the trapezoidal rule."""

import numpy as np

from fastml._ranking.kernels.areas import Totals
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import (
    Lanes,
    absolute,
    cast_like,
    load_padded_as,
    pack_mask_bits,
    sum_lanes,
    with_dtype,
    zeros,
)
from fastml._runtime.vector_math import SUM_LANES, maximum, minimum


@kernel
def drop_intermediate_thresholds(
    keys: Array, positives: Array, negatives: Array, next_bucket_increments: Totals, keep_first: bool, is_roc: bool
) -> int:
    """Drop thresholds in place by scikit-learn's `drop_intermediate` rules, and return the number that remain.

    A ROC point is dropped if its increments equal the next threshold's. A precision-recall point is dropped if neither
    it nor the next adds a positive. `next_bucket_increments` are those of the threshold after the last, or NaN.
    `keys` has shape (thresholds,). `positives` and `negatives` are cumulative counts, with a leading zero.
    """
    kept_count = as_unsigned(0)
    one = as_unsigned(1)
    added_positives: float = np.float64(positives[1])
    added_negatives: float = np.float64(negatives[1])
    is_required = keep_first
    for i in range(keys.size):
        cumulative_positives = positives[i + 1]
        cumulative_negatives = negatives[i + 1]
        next_positives, next_negatives = next_bucket_increments
        if i + 1 < keys.size:
            next_positives = positives[i + 2] - np.float64(cumulative_positives)
            next_negatives = negatives[i + 2] - np.float64(cumulative_negatives)
        if is_roc:
            is_corner = (added_positives != next_positives) | (added_negatives != next_negatives)
        else:
            is_corner = (added_positives != 0.0) | (next_positives != 0.0)
        keys[kept_count] = keys[i]
        positives[kept_count + one] = cumulative_positives
        negatives[kept_count + one] = cumulative_negatives
        kept_count += as_unsigned(is_corner | is_required)  # Branch-free: the next point overwrites a dropped one.
        added_positives = next_positives
        added_negatives = next_negatives
        is_required = False
    return as_signed(kept_count)


@inline
def _compute_widths(x: Array, left: Lanes, right: Lanes) -> Lanes:
    """``abs(right - left)`` as float64. 64-bit integers are subtracted before conversion, to preserve their digits."""
    float_lanes = with_dtype(left, np.float64)
    if isinstance(x[0], (np.int64, np.uint64)):
        differences = cast_like(with_dtype(left, np.uint64), maximum(left, right) - minimum(left, right))
        integer_widths: Lanes = cast_like(float_lanes, differences)
        return integer_widths
    widths: Lanes = absolute(cast_like(float_lanes, right) - cast_like(float_lanes, left))
    return widths


@kernel
def sum_trapezoids(x: Array, y: Array) -> tuple[float, bool, bool]:
    """Twice the area under a curve, whether `x` ever increases, and whether it ever decreases.

    `x` and `y` have shape (points,).
    """
    areas = zeros(np.float64, SUM_LANES)
    interval_count = x.size - 1
    x_lanes = with_dtype(areas, x.dtype)
    increase_bits = decrease_bits = as_unsigned(0)
    for i in range(0, interval_count, SUM_LANES):
        left_x = load_padded_as(x_lanes, get_span(x, 0, interval_count), i)
        right_x = load_padded_as(x_lanes, get_span(x, 1, interval_count), i)
        left_y = load_padded_as(areas, get_span(y, 0, interval_count), i)
        right_y = load_padded_as(areas, get_span(y, 1, interval_count), i)
        height_sums = left_y + right_y
        areas = areas + _compute_widths(x, left_x, right_x) * height_sums
        increase_bits |= pack_mask_bits(left_x < right_x)
        decrease_bits |= pack_mask_bits(right_x < left_x)
    return sum_lanes(areas), increase_bits > 0, decrease_bits > 0
