"""Convert and validate numeric columns and matrices: scores, weights, probabilities and relevance.

A "readable" array is a result of `as_contiguous` or `as_readable`, which kernels accept.
"""

import contextlib
import math
import sys
from decimal import Decimal
from numbers import Real

import numpy as np

from fastml._inputs.containers import (
    MISSING,
    Container,
    LayoutConverter,
    as_column,
    as_contiguous,
    as_readable,
    is_null,
    raise_for_first_invalid,
)
from fastml._inputs.kernels.checks import find_min_max, has_nan
from fastml._inputs.kernels.labels import narrow_grades
from fastml._runtime.arrays import Array, as_readonly, view_booleans_as_bytes
from fastml._runtime.pool import BLOCK_VALUES, map_blocks
from fastml._runtime.weights import MAX_TOTAL_WEIGHT

MAX_FLOAT = sys.float_info.max
_FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
# Relevance up to this is counted by grade. The cost per list grows with the grades, so more would not be faster.
_MAX_GRADE = 31
# How far the sum of a row's class probabilities may be from 1. It matches scikit-learn's tolerance.
_PROBABILITY_SUM_TOLERANCE = 1.001e-5


def check_real(array: Array, name: str) -> None:
    """Raise unless the array's dtype, or each of its objects, is a real number."""
    if array.dtype.kind == "O":
        is_real = np.vectorize(lambda item: isinstance(item, Real | Decimal | np.bool_), [bool])
        is_invalid = np.vectorize(is_null, [bool])(array) | ~is_real(array)
        if is_invalid.any():
            problem = MISSING if is_null(array.flat[is_invalid.argmax()]) else "a value that is not a number, {!r},"
            raise_for_first_invalid(name, array, lambda _: is_invalid, problem)
    elif array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")


def check_no_nan(array: Array, name: str) -> None:
    """Raise if a readable float32 or float64 array contains NaN."""
    flat = array if array.ndim == 1 else array.ravel()
    if flat.size <= BLOCK_VALUES:
        contains_nan = has_nan(flat)
    else:
        contains_nan = any(map_blocks(lambda block: has_nan(flat[block]), flat.size))
    if contains_nan:
        raise_for_first_invalid(name, array, np.isnan, MISSING)


def as_scores(array: Array, name: str) -> Array:
    """Values with exactly the order and the ties of `array`, in a dtype that kernels accept."""
    dtype_char = array.dtype.char
    if dtype_char in "fde":
        scores = as_contiguous(array, np.float32 if dtype_char == "e" else None)
        check_no_nan(scores, name)
        return scores
    if array.dtype.kind in "biu":
        return as_contiguous(array, np.uint8 if dtype_char == "?" else None)
    scores, _ = as_scores_and_levels(array, name)
    return scores


def as_scores_and_levels(array: Array, name: str) -> tuple[Array, Array | None]:
    """As `as_scores`. Values too precise for float64 become indices into the levels, their sorted distinct values."""
    dtype_kind = array.dtype.kind
    if dtype_kind in "biu" or array.dtype.char in "fde":
        return as_scores(array, name), None
    check_real(array, name)
    if dtype_kind == "f" and np.isnan(array).any():
        raise_for_first_invalid(name, array, np.isnan, MISSING)
    with contextlib.suppress(OverflowError), np.errstate(over="ignore"):
        floats = array.astype(np.float64)
        if (floats == array).all():
            return as_contiguous(floats), None
    levels, indices = np.unique(array, return_inverse=True)
    return as_readonly(indices.reshape(array.shape)), levels


def compute_value_range(array: Array) -> tuple[float, float]:
    """The minimum and maximum of a readable array. Both are NaN if it contains NaN."""
    flat = view_booleans_as_bytes(array if array.ndim == 1 else array.ravel())
    if flat.flags.writeable:
        flat = as_readonly(flat)
    if flat.size <= BLOCK_VALUES:
        lowest, highest = find_min_max(flat)
        return float(lowest), float(highest)
    block_extremes = map_blocks(lambda block: find_min_max(flat[block]), flat.size)
    return float(np.min(block_extremes)), float(np.max(block_extremes))


def check_within(array: Array, name: str, low: float, high: float, problem: str) -> tuple[float, float]:
    """Raise for the first value that is NaN or outside [`low`, `high`]. Return the array's minimum and maximum."""
    lowest, highest = compute_value_range(array)
    if not low <= lowest <= highest <= high:
        is_invalid = ~((np.float64(low) <= array) & (array <= np.float64(high)))
        is_missing = math.isnan(array.flat[is_invalid.argmax()])
        raise_for_first_invalid(name, array, lambda _: is_invalid, MISSING if is_missing else problem)
    return lowest, highest


def as_floats(array: Array, name: str, layout: LayoutConverter = as_contiguous) -> Array:
    """A float array: float32 stays float32, and other dtypes become float64. It is not checked for NaN."""
    if array.dtype in _FLOAT_DTYPES:
        return layout(array)
    check_real(array, name)
    return as_contiguous(array, np.float64)


def as_numbers(array: Array, name: str, layout: LayoutConverter = as_contiguous) -> Array:
    """As `as_floats`, but integers and booleans keep their dtype."""
    return layout(array) if array.dtype.kind in "biu" else as_floats(array, name, layout)


def as_values(array: Array, name: str) -> Array:
    """A readable numeric array, in a dtype that SIMD loads accept."""
    return view_booleans_as_bytes(as_numbers(array, name, as_readable))


def as_unchecked_weights(sample_weight: Container | None) -> Array | None:
    """Readable weights, for a kernel that validates them."""
    return None if sample_weight is None else as_values(as_column(sample_weight, "sample_weight"), "sample_weight")


def check_finite(array: Array, name: str) -> None:
    """Raise if a readable array contains NaN or an infinity."""
    check_within(array, name, -MAX_FLOAT, MAX_FLOAT, "an infinite value")


def as_weights(
    value: Container | None,
    max_weight: float = MAX_TOTAL_WEIGHT,
    name: str = "sample_weight",
    layout: LayoutConverter = as_contiguous,
) -> Array | None:
    """Weights from 0 to `max_weight`, whose sum is positive and at most `MAX_TOTAL_WEIGHT`."""
    if value is None:
        return None
    weights = as_floats(as_column(value, name), name, layout)
    _, highest = check_within(weights, name, 0, max_weight, "a negative, infinite or too large weight, {},")
    if highest == 0:
        raise ValueError(f"{name} is zero in every row, which leaves no rows")
    if highest * weights.size > MAX_TOTAL_WEIGHT and (weights / highest).sum() > MAX_TOTAL_WEIGHT / highest:
        raise ValueError(f"{name} sums to more than {MAX_TOTAL_WEIGHT}; scale it down")
    return weights


def check_class_probabilities(matrix: Array, name: str) -> None:
    """Raise unless each row is a probability distribution."""
    values = as_floats(matrix, name)
    check_within(values, name, 0, 1, "a probability outside [0, 1], {},")
    block_rows = BLOCK_VALUES // values.shape[1]
    if any(map_blocks(lambda block: _find_unnormalized_rows(values[block]).any(), len(values), block_rows)):
        sums = values.sum(axis=1, dtype=np.float64)
        problem = "class probabilities that sum to {}, not 1,"
        raise_for_first_invalid(name, sums, lambda _: _find_unnormalized_rows(values), problem)


def _find_unnormalized_rows(probabilities: Array) -> Array:
    """The mask of the rows that do not sum to 1."""
    sums: Array = np.einsum("ij->i", probabilities, dtype=np.float64)
    return np.abs(sums - 1) > _PROBABILITY_SUM_TOLERANCE


def as_relevance(array: Array, name: str, low: float, high: float, problem: str) -> Array:
    """Relevance in [`low`, `high`]: uint8 if all values are integers from 0 to `_MAX_GRADE`, and floats otherwise."""
    # A Fortran-ordered matrix is narrowed in storage order, so that only bytes have to be transposed.
    is_column_major = array.flags.fnc and array.dtype.kind != "O"
    values = as_values(array.T if is_column_major else array, name)
    flat = values if values.ndim == 1 else values.ravel()
    grades = np.empty(values.size, np.uint8)

    def narrow_block(block: slice) -> bool:
        return narrow_grades(flat[block], _MAX_GRADE, grades[block])

    # A short prefix rejects continuous relevance without a full pass.
    if narrow_block(slice(0, 64)) and all(map_blocks(narrow_block, flat.size)):
        return as_contiguous(grades.reshape(array.shape, order="F" if is_column_major else "C"))
    values = as_contiguous(values.T if is_column_major else values)
    check_within(values, name, low, high, problem)
    return as_floats(values, name)


def shift_for_exact_difference(targets: Array, predictions: Array) -> tuple[Array, Array]:
    """float64 targets and predictions with the same difference, even for integers too large for float64."""
    target_high, target_low = _split_high_low(targets)
    prediction_high, prediction_low = _split_high_low(predictions)
    with np.errstate(over="ignore"):
        shifted_targets = target_high - prediction_high
        shifted_predictions = np.subtract(prediction_low, target_low, dtype=np.float64)
    return as_readonly(shifted_targets), as_readonly(shifted_predictions)


def _split_high_low(values: Array) -> tuple[Array, Array]:
    """Two terms that sum to `values` and are exact in float64. The second is the low 32 bits of a 64-bit integer."""
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values.astype(np.float64), np.zeros(values.shape)
    low = values & 0xFFFFFFFF
    return (values - low).astype(np.float64), low
