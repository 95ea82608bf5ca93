"""Validate and convert columns inside compiled code."""

import numpy as np
from numba import extending, types

from fastml._inputs.kernels.checks import has_nan
from fastml._runtime.arrays import Array
from fastml._runtime.jit import allocating_kernel
from fastml._runtime.weights import MAX_TOTAL_WEIGHT
from fastml._sorting.kernels.keys import write_keys
from fastml._sorting.kernels.ranks import RANK_MARGIN, rank_by_radix, rank_short_segments


@allocating_kernel
def as_column(values: Array, row_count: int) -> Array:
    """A contiguous array of shape (row_count,), from `values` of that shape or of (row_count, 1)."""
    if values.size != len(values):
        raise ValueError("each argument must be one column, not a matrix")
    if len(values) != row_count:
        raise ValueError("the arguments have different numbers of rows")
    if not row_count:
        raise ValueError("the arguments have no rows")
    return np.ascontiguousarray(values).ravel()


@allocating_kernel
def as_numeric_column(values: Array, row_count: int) -> Array:
    """As `as_column`, with booleans viewed as bytes, which vectors can load."""
    column = as_column(values, row_count)
    if isinstance(column.flat[0], bool):
        return column.view(np.uint8)
    return column


def as_weights(sample_weight: Array | None, row_count: int) -> Array | None:
    """None, or a validated float64 copy of shape (row_count,). For compiled code only."""
    raise NotImplementedError


# Numba requires this signature to equal those of the lambdas, so it cannot have annotations.
@extending.overload(as_weights)
def _select_weights_conversion(sample_weight, row_count):  # type: ignore[no-untyped-def]
    if isinstance(sample_weight, types.NoneType | types.Omitted):
        return lambda sample_weight, row_count: None
    if isinstance(sample_weight, types.Optional):  # Whether it is None is only known at run time.
        return lambda sample_weight, row_count: (
            np.ones(row_count) if sample_weight is None else _copy_valid_weights(sample_weight[:], row_count)
        )
    return lambda sample_weight, row_count: _copy_valid_weights(sample_weight, row_count)


@allocating_kernel
def _copy_valid_weights(sample_weight: Array, row_count: int) -> Array:
    weights = as_column(sample_weight, row_count).astype(np.float64)
    total_weight = 0.0
    for weight in weights:
        total_weight += weight if weight >= 0 else np.nan
    if not 0 < total_weight <= MAX_TOTAL_WEIGHT:
        raise ValueError("sample_weight has a negative or missing value, is zero in every row, or has too large a sum")
    return weights


@allocating_kernel
def as_positive_mask(y_true: Array) -> Array:
    """A boolean for each row, from labels of 0 and 1, or of -1 and 1."""
    labels = as_numeric_column(y_true, len(y_true))
    has_zero = has_minus_one = has_other = False
    for label in labels:
        has_zero |= label == 0
        has_minus_one |= label == -1
        has_other |= (label != 0) & (label != 1) & (label != -1)
    if has_other or (has_zero and has_minus_one):
        raise ValueError("y_true must hold 0 and 1, or -1 and 1")
    return labels > 0


@allocating_kernel
def compute_ranks(values: Array) -> Array:
    """For each of `values`, of shape (rows,), the uint32 count of rows with a higher value."""
    row_count = values.size
    if row_count >= 1 << 32:
        raise ValueError("a compiled function ranks fewer than 2**32 rows")
    if has_nan(values):
        raise ValueError("the scores or labels have a missing value (NaN)")
    key_buffers = np.empty((2, row_count + RANK_MARGIN), np.uint64)
    index_buffers = np.empty((3, row_count + RANK_MARGIN), np.uint32)
    keys = key_buffers[0]
    scratch_keys = key_buffers[1]
    ranks: Array = index_buffers[0]
    indices = index_buffers[1]
    scratch_indices = index_buffers[2]
    write_keys(values, keys)
    offsets = np.array([0, row_count], np.uint32)
    # For a few rows, comparing all pairs is faster than a sort. A longer column is left unranked by this call.
    if rank_short_segments(keys, offsets, None, (scratch_keys, indices), ranks, scratch_indices):
        rank_by_radix(row_count, (keys, scratch_keys), (indices, scratch_indices), np.empty(256, np.uint32), ranks)
    return ranks[:row_count]
