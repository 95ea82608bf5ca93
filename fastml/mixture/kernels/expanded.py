"""Components whose quadratic forms are expanded about one centre, which makes both steps of EM matrix products.

With z a row's deviation from that centre, its terms are z, then each z² or one squared norm, then 1. A log density
is linear in those terms, and so are the M-step's sums. Cancellation is severe unless all means are near the centre.
"""

from typing import NamedTuple

from fastml._linalg.gemm_kernels import LINE_STRIDE, accumulate_gemm
from fastml._linalg.planes import load_plane, store_plane
from fastml._runtime.arrays import Array
from fastml._runtime.jit import implements, inline
from fastml._runtime.memory import get_span
from fastml._runtime.simd import Lanes, fma, full, get_lane_count, load, store
from fastml.mixture.kernels.densities import (
    REGISTER_BLOCK,
    Triple,
    accumulate_triple,
    broadcast_triple,
    convert_to_terms,
    whiten_planes,
    write_log_joints,
)
from fastml.mixture.kernels.moments import add_tile
from fastml.mixture.kernels.scratch import StripScratch, TileScratch


class ExpandedModel(NamedTuple):
    """Diagonal, spherical or tied components, padded to a multiple of `REGISTER_BLOCK`."""

    log_constants: Array  # (padded components,). The log of each weight times its density at the centre.
    center: Array  # (features,)
    coefficients: Array  # (blocks, terms, REGISTER_BLOCK), for all the terms except the constant 1.
    whiteners: Array  # If tied, (1, features, features), and the norm is of the whitened deviation. Otherwise empty.
    zero_bias: Array  # (features,)


@implements(convert_to_terms, ExpandedModel)
def _expand_features(model: ExpandedModel, like: Lanes, terms: Array) -> int:
    width = model.center.size
    term_count = model.coefficients.shape[1]
    squared_norm = full(like, 0)
    for feature in range(width):
        deviation = load_plane(like, terms, feature) - full(like, model.center[feature])
        store_plane(terms, feature, deviation)
        squared_norm = fma(deviation, deviation, squared_norm)
        if term_count == 2 * width:
            store_plane(terms, width + feature, deviation * deviation)
    if len(model.whiteners):
        squared_norm = whiten_planes(like, model.whiteners, 0, model.zero_bias, terms, None)
    if term_count < 2 * width:
        store_plane(terms, width, squared_norm)
    return int(term_count)


@implements(write_log_joints, ExpandedModel)
def _write_expanded_log_joints(model: ExpandedModel, like: Lanes, terms: Array, deviations: Array, out: Array) -> None:
    term_count = model.coefficients.shape[1]
    for start in range(0, model.log_constants.size, REGISTER_BLOCK):
        block = get_span(model.coefficients, start * term_count, REGISTER_BLOCK * term_count)
        low = broadcast_triple(like, model.log_constants, start)
        high = broadcast_triple(like, model.log_constants, start + 3)
        for term in range(term_count):
            low = accumulate_triple(load_plane(like, terms, term), block, REGISTER_BLOCK * term, low)
            high = accumulate_triple(load_plane(like, terms, term), block, REGISTER_BLOCK * term + 3, high)
        _store_triple(out, start, low)
        _store_triple(out, start + 3, high)


@inline
def _store_triple(planes: Array, start: int, vectors: Triple) -> None:
    first, second, third = vectors
    store_plane(planes, start, first)
    store_plane(planes, start + 1, second)
    store_plane(planes, start + 2, third)


@implements(add_tile, ExpandedModel)
def _add_expanded_tile(
    model: ExpandedModel,
    row_count: int,
    centers: Array,
    max_gather_fraction: float,
    strips: StripScratch,
    tiles: TileScratch,
    sums: Array,
) -> None:
    """`sums` has a column for each term, and a row for each component, followed if tied by one for each feature."""
    terms = tiles.terms
    responsibilities = tiles.responsibilities
    component_count, width = centers.shape
    term_count = model.coefficients.shape[1]
    for row in range(0, row_count, get_lane_count(terms)):
        store(terms, term_count * LINE_STRIDE + row, full(terms, 1))
    # The bound is zero unless the covariance is tied. The weighted deviations then give the total scatter matrix.
    for row in range(0, row_count * len(model.whiteners), get_lane_count(terms)):
        row_weights = full(terms, 0)
        for component in range(component_count):
            row_weights = row_weights + load(responsibilities, component * LINE_STRIDE + row)
        for feature in range(width):
            weighted_deviation = row_weights * load(terms, feature * LINE_STRIDE + row)
            store(responsibilities, (component_count + feature) * LINE_STRIDE + row, weighted_deviation)
    accumulate_gemm(responsibilities, terms, row_count, False, sums)
