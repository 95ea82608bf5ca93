"""The distance filter: cheap bounds on the score s = |c|²/2 - x·c of each row x and centre c.

A row's nearest centre has its lowest score. A centre is a candidate for the row unless the lower bound on its score
exceeds the lowest upper bound of any centre.

With x = x̂ + a and c = ĉ + b, where x̂ and ĉ are the quantised values, Cauchy-Schwarz gives
|x·c - x̂·ĉ| ≤ |a||c| + (|x| + |a|)|b|. Rounding in float32 adds at most g|x||c|, with g = (d + 16) / 2²³ for d
features. As |c| and |b| are at most fixed multiples of the centre's scale, the total error is at most that scale
times a value that depends only on the row: its `error_bound`.

The remaining roundings are relative to |c|² or to s. For a centre that can be the nearest, |c|² ≤ 4|x|² + 4s, so
`compute_rounding_margin` covers them, and also the rounding of the exact float64 distances. A comparison with NaN
keeps the centre as a candidate.
"""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline
from fastml._runtime.memory import get_item_bits, get_span
from fastml._runtime.simd import (
    Lanes,
    absolute,
    add_dots,
    convert_dots_to_floats,
    convert_floats_to_dots,
    fma,
    full,
    load_as,
    select,
    store,
    zeros,
)
from fastml._runtime.vector_math import minimum
from fastml.cluster.kernels.tiles import (
    CENTER_UNROLL,
    ERROR_OVER_SCALE,
    ERROR_PLANE,
    HALF_SQUARED_NORM,
    NEGATIVE_SCALE,
    NORM_OVER_SCALE,
    NORM_PLANE,
    SCALE_PLANE,
    STATISTIC_COUNT,
    SUM_PLANE,
    TILE_SIZE,
    PackedCenters,
    compute_scale,
    count_header_planes,
)


class ErrorCoefficients(NamedTuple):
    """A row's `error_bound` is ``per_error * |a| + per_norm * |x|``, where a is its quantisation error."""

    per_error: float
    per_norm: float


class _RowTerms(NamedTuple):
    """The values of a tile's rows that convert a quantised dot product to bounds on a score."""

    scale: Lanes
    error_bound: Lanes


@inline
def bound_relative_error(width: int) -> float:
    """Bound the relative error of a float32 norm or dot product of `width` terms, including their conversion."""
    return (width + 16) * 2.0**-23


@inline
def compute_rounding_margin(norm: Lanes, score: Lanes) -> Lanes:
    """Return the margin to add to a bound on a score before it is compared."""
    margin: Lanes = fma(fma(norm, norm, absolute(score)), full(norm, 2.0**-20), full(norm, 2.0**-90))
    return margin


@inline
def compute_error_coefficients(statistics: Array, width: int) -> ErrorCoefficients:
    """Return coefficients that hold for every centre. `statistics` has shape (centres, STATISTIC_COUNT)."""
    max_norm = max_error = 0.0  # Both are relative to the centre's scale.
    for center in range(len(statistics)):
        norm = np.float64(statistics[center, NORM_OVER_SCALE])
        error = np.float64(statistics[center, ERROR_OVER_SCALE])
        max_norm = select(norm > max_norm, norm, max_norm)
        max_error = select(error > max_error, error, max_error)
    safety_factor = 1 + bound_relative_error(width)  # The norms and errors are themselves rounded.
    per_error = (max_norm + max_error) * safety_factor
    per_norm = (max_error + bound_relative_error(width) * max_norm) * safety_factor
    return ErrorCoefficients(per_error, per_norm)


@inline
def _bound_score(
    dtype_tag: Array, dots: Lanes, terms: _RowTerms, centers: PackedCenters, center: int, min_scores: Array, index: int
) -> Lanes:
    """Write the lower bound on one centre's score to plane `index` of `min_scores`, and return the upper bound."""
    statistics = get_span(centers.statistics, center * STATISTIC_COUNT, STATISTIC_COUNT)
    negative_scale = full(dots, statistics[NEGATIVE_SCALE])
    half_squared_norm = full(dots, statistics[HALF_SQUARED_NORM])
    max_product = fma(convert_dots_to_floats(dtype_tag, dots), terms.scale, terms.error_bound)
    min_score = fma(max_product, negative_scale, half_squared_norm)
    store(min_scores, index * TILE_SIZE, min_score)
    max_score: Lanes = fma(terms.error_bound * full(dots, -2), negative_scale, min_score)
    return max_score


@inline
def bound_scores(
    tile: Array,
    dtype_tag: Array,
    centers: PackedCenters,
    coefficients: ErrorCoefficients,
    active_centers: Array,
    min_scores: Array,
) -> tuple[Lanes, Lanes]:
    """Write a plane of lower bounds for each active centre. Return each row's lowest upper bound and `error_bound`.

    `active_centers` has shape (active,), and `min_scores` at least ((active + CENTER_UNROLL) * TILE_SIZE,).
    """
    quantized = centers.quantized
    last = active_centers.size - 1
    zero = zeros(np.float32, TILE_SIZE)
    norm = load_as(zero, tile, NORM_PLANE * TILE_SIZE)
    initial_dots = zero
    scale = compute_scale(dtype_tag, norm)
    # Rounding to int16 changes each value by at most 1/2. For float32, the comparison makes the error 0.
    error = scale * full(zero, (get_item_bits(dtype_tag) == 16) * np.sqrt(centers.exact.shape[1]) / 2)
    if get_item_bits(dtype_tag) == 8:
        scale = load_as(zero, tile, SCALE_PLANE * TILE_SIZE)
        error = load_as(zero, tile, ERROR_PLANE * TILE_SIZE)
        # This cancels the 128 that `pack_centers` added to each value of the centres.
        initial_dots = convert_floats_to_dots(load_as(zero, tile, SUM_PLANE * TILE_SIZE), -128)
    error_bound = fma(error, full(zero, coefficients.per_error), norm * full(zero, coefficients.per_norm))
    terms = _RowTerms(scale, error_bound)
    best = full(zero, np.inf)
    for index in range(0, active_centers.size, CENTER_UNROLL):
        # Indices past the end repeat the last centre.
        center_0 = active_centers[as_unsigned(index)]
        center_1 = active_centers[as_unsigned(select(index + 1 < last, index + 1, last))]
        center_2 = active_centers[as_unsigned(select(index + 2 < last, index + 2, last))]
        center_3 = active_centers[as_unsigned(select(index + 3 < last, index + 3, last))]
        dots_0 = dots_1 = dots_2 = dots_3 = initial_dots
        for word_index in range(quantized.shape[1]):
            row_word = load_as(zero, tile, (count_header_planes(dtype_tag) + word_index) * TILE_SIZE)
            dots_0 = add_dots(dtype_tag, dots_0, row_word, full(zero, quantized[center_0, word_index]))
            dots_1 = add_dots(dtype_tag, dots_1, row_word, full(zero, quantized[center_1, word_index]))
            dots_2 = add_dots(dtype_tag, dots_2, row_word, full(zero, quantized[center_2, word_index]))
            dots_3 = add_dots(dtype_tag, dots_3, row_word, full(zero, quantized[center_3, word_index]))
        best = minimum(best, _bound_score(dtype_tag, dots_0, terms, centers, center_0, min_scores, index))
        best = minimum(best, _bound_score(dtype_tag, dots_1, terms, centers, center_1, min_scores, index + 1))
        best = minimum(best, _bound_score(dtype_tag, dots_2, terms, centers, center_2, min_scores, index + 2))
        best = minimum(best, _bound_score(dtype_tag, dots_3, terms, centers, center_3, min_scores, index + 3))
    return best, error_bound
