"""The memory layout that the gradient kernels share, and access to dense and sparse rows, with optional noise.

Coefficients and gradients have the shape (outputs, stride). In this *padded layout*, a row holds the features, then
zeros up to a multiple of `GROUP_SIZE`, then `GROUP_SIZE` more values, of which the first is the intercept.

Data rows are processed in groups of `GROUP_SIZE`. A *plane* is one output's value for each row of a group, so `planes`
is a flat array of (outputs, GROUP_SIZE) values.
"""

from typing import NamedTuple

import numpy as np

from fastml._inputs.kernels.features import Dense, Sparse
from fastml._runtime.arrays import Array
from fastml._runtime.hashing import GOLDEN_RATIO_MULTIPLIER
from fastml._runtime.jit import as_signed, as_unsigned, inline
from fastml._runtime.memory import get_segment, prefetch
from fastml._runtime.simd import Lanes, fma, load_as, load_padded_as, select
from fastml._runtime.vector_math import SUM_LANES

GROUP_SIZE = SUM_LANES
# Each row reads the noise pools from one of 2**NOISE_BITS offsets.
NOISE_BITS = 14
# This many features of a group's rows stay in the L1 cache during the loop over the outputs.
FEATURE_BLOCK_SIZE = 256


class Noise(NamedTuple):
    """Dropout and Gaussian noise. A value x becomes ``center + (x - center) * factor + deviation * term``."""

    factors: Array  # (pool size,). Random dropout factors.
    terms: Array  # (pool size,). Random normal values.
    centers: Array  # (padded features,)
    deviations: Array  # (padded features,)


@inline
def _get_noise_offset(row: int) -> int:
    """A hash of `row`, of `NOISE_BITS` bits."""
    mixed = as_unsigned(row) * GOLDEN_RATIO_MULTIPLIER
    return as_signed((mixed ^ mixed >> as_unsigned(29)) * GOLDEN_RATIO_MULTIPLIER >> as_unsigned(64 - NOISE_BITS))


@inline
def load_features(rows: Dense, noise: Noise | None, like: Lanes, row: int, feature: int, is_in_bounds: bool) -> Lanes:
    """A vector of a row's values, from `feature` on. Lanes past the row's end are multiplied by zero coefficients.

    `is_in_bounds` guarantees that the vector ends within the matrix.
    """
    offset = row * rows.values.shape[1] + feature
    values: Lanes = load_as(like, rows.values, offset) if is_in_bounds else load_padded_as(like, rows.values, offset)
    if noise is None:
        return values
    pool_offset = _get_noise_offset(row) + feature
    centers = load_as(like, noise.centers, feature)
    after_dropout = fma(values - centers, load_as(like, noise.factors, pool_offset), centers)
    deviations = load_as(like, noise.deviations, feature)
    noisy_values: Lanes = fma(deviations, load_as(like, noise.terms, pool_offset), after_dropout)
    return noisy_values


@inline
def _has_padding(rows: Dense, row: int) -> bool:
    """Whether a full vector can be read past the end of `row`."""
    return bool((row + 1) * rows.values.shape[1] + GROUP_SIZE <= rows.values.size)


@inline
def count_unrolled_rows(rows: Dense, group: Array) -> int:
    """How many rows of `group` are processed four at a time. It is 0 if any is too near the end of the matrix."""
    last_row = 0
    for row in group:
        last_row = select(row > last_row, row, last_row)
    return (group.size & ~3) * _has_padding(rows, last_row)  # Multiplying by the flag avoids a branch.


@inline
def get_row_extent(rows: Sparse, row: int) -> tuple[int, int]:
    """The offset of a row's first entry, and its number of entries."""
    start = as_signed(rows.offsets[as_unsigned(row)])
    return start, rows.offsets[as_unsigned(row + 1)] - start


@inline
def apply_entry_noise(noise: Noise | None, row: int, entry: int, column: int, value: float) -> float:
    """A sparse row's `value` as float64, with noise. `entry` is its index within the row."""
    if noise is None:
        return np.float64(value)
    pool_offset = (_get_noise_offset(row) + entry) & ((1 << NOISE_BITS) - 1)
    return float(value * noise.factors[pool_offset] + noise.deviations[column] * noise.terms[pool_offset])


@inline
def prefetch_columns(rows: Sparse, row: int, coefs: Array) -> None:
    """Prefetch the items of `coefs`, of shape (outputs, stride), in the columns that `row` has entries for."""
    for output in range(len(coefs)):
        for column in get_segment(rows.columns, rows.offsets, row):
            prefetch((coefs,), output * coefs.shape[1] + column)
