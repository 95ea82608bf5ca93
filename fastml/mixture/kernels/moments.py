"""The M-step's sums over a tile of rows, about a centre near each component's mean.

A component's sums are the lower triangle of Σ r·zzᵀ, where r is a row's responsibility, and z is 1 followed by the
row's deviations from the centre. For a diagonal covariance, they are that matrix's first column and its diagonal.
"""

import numpy as np

from fastml._linalg.gemm_kernels import LINE_STRIDE, accumulate_gemm
from fastml._linalg.planes import load_plane, store_plane
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, implements, inline
from fastml._runtime.memory import get_span
from fastml._runtime.simd import (
    Lanes,
    cast_like,
    count_true_lanes,
    create_wide_zeros,
    find_lowest_bit,
    fma,
    full,
    get_lane_count,
    load,
    load_as,
    pack_mask_bits,
    select,
    sqrt,
    store,
    sum_four_vectors,
    sum_lanes,
    with_dtype,
)
from fastml.mixture.kernels.densities import DiagonalModel, KernelModel, TriangularModel, whiten_planes
from fastml.mixture.kernels.scratch import StripScratch, TileScratch


def add_tile(
    model: KernelModel,
    row_count: int,
    centers: Array,
    max_gather_fraction: float,
    strips: StripScratch,
    tiles: TileScratch,
    sums: Array,
) -> None:
    """Add the first `row_count` rows of `tiles.terms` to the sums of all the components. For kernels only.

    `centers` is (components, features). If at most `max_gather_fraction` of the rows have a positive responsibility
    for a component, those rows are gathered first.
    """
    raise NotImplementedError


def add_component_moments(
    model: TriangularModel | DiagonalModel,
    component: int,
    features: Array,
    responsibilities: Array,
    center: Array,
    strips: StripScratch,
    tiles: TileScratch,
    sums: Array,
) -> None:
    """Add a tile of `features` to the `sums` of one component. For kernels only.

    `responsibilities` is (rows,), padded with zeros to a multiple of the strip size. `center` is (features,).
    """
    raise NotImplementedError


@implements(add_tile, TriangularModel, DiagonalModel)
def _add_tile_by_component(
    model: TriangularModel | DiagonalModel,
    row_count: int,
    centers: Array,
    max_gather_fraction: float,
    strips: StripScratch,
    tiles: TileScratch,
    sums: Array,
) -> None:
    component_count, width = centers.shape
    gathered = tiles.gathered
    for component in range(component_count):
        responsibilities = get_span(tiles.responsibilities, component * LINE_STRIDE, row_count)
        features = tiles.terms
        if _count_positive(responsibilities) <= max_gather_fraction * row_count:
            padded_count = _gather_positive_rows(tiles.terms, responsibilities, width, tiles.row_indices, gathered)
            responsibilities = get_span(gathered, gathered.size - LINE_STRIDE, padded_count)
            features = gathered
        if responsibilities.size:
            center = get_span(centers, component * width, width)
            add_component_moments(model, component, features, responsibilities, center, strips, tiles, sums[component])


@implements(add_component_moments, TriangularModel)
def _add_triangular_moments(
    model: TriangularModel,
    component: int,
    features: Array,
    responsibilities: Array,
    center: Array,
    strips: StripScratch,
    tiles: TileScratch,
    sums: Array,
) -> None:
    """`sums` is square, with features + 1 rows plus padding. It gains the Gram matrix of the lines of √r·z."""
    scaled = tiles.scaled_deviations
    zero_bias = tiles.zero_bias
    row_count = responsibilities.size
    like = create_wide_zeros(features)
    for row in range(0, row_count, get_lane_count(like)):
        store(scaled, row, sqrt(load_as(like, responsibilities, row)))
    # The bound is zero if the deviations are whitened.
    for feature in range(center.size * (not zero_bias.size)):
        source = get_span(features, feature * LINE_STRIDE, LINE_STRIDE)
        destination = get_span(scaled, (feature + 1) * LINE_STRIDE, LINE_STRIDE)
        feature_center = full(like, center[feature])
        for row in range(0, row_count, get_lane_count(like)):
            store(destination, row, (load_as(like, source, row) - feature_center) * load_as(like, scaled, row))
    # The bound is zero unless the deviations are whitened.
    for row in range(0, row_count * (zero_bias.size > 0), get_lane_count(like)):
        for feature in range(center.size):
            deviation = load_as(like, features, feature * LINE_STRIDE + row) - full(like, center[feature])
            store_plane(strips.deviations, feature, deviation)
        whiten_planes(like, model.whiteners, component, zero_bias, strips.deviations, strips.whitened)
        for feature in range(center.size):
            whitened = load_plane(like, strips.whitened, feature)
            store(scaled, (feature + 1) * LINE_STRIDE + row, whitened * load_as(like, scaled, row))
    accumulate_gemm(scaled, scaled, row_count, True, sums)


@implements(add_component_moments, DiagonalModel)
def _add_diagonal_moments(
    model: DiagonalModel,
    component: int,
    features: Array,
    responsibilities: Array,
    center: Array,
    strips: StripScratch,
    tiles: TileScratch,
    sums: Array,
) -> None:
    """`sums` is (features + 2, 2): Σ r, then Σ r·z and Σ r·z² for each feature, then a row of padding."""
    zero = create_wide_zeros(features)
    total_weight = zero
    for row in range(0, responsibilities.size, get_lane_count(zero)):
        total_weight = total_weight + load_as(zero, responsibilities, row)
    sums[0, 0] += sum_lanes(total_weight)
    # Two features at a time. The last odd one may be padding, whose sums are unused.
    for feature in range(0, center.size, 2):
        lines = get_span(features, feature * LINE_STRIDE, 2 * LINE_STRIDE)
        even_center = full(zero, center[feature])
        odd_center = full(zero, center[min(feature + 1, center.size - 1)])
        even_sum = odd_sum = even_squares = odd_squares = zero
        for row in range(0, responsibilities.size, get_lane_count(zero)):
            responsibility = load_as(zero, responsibilities, row)
            even_deviation = load_as(zero, lines, row) - even_center
            even_sum, even_squares = _add_deviation(even_deviation, responsibility, even_sum, even_squares)
            odd_deviation = load_as(zero, lines, LINE_STRIDE + row) - odd_center
            odd_sum, odd_squares = _add_deviation(odd_deviation, responsibility, odd_sum, odd_squares)
        tile_sums = sum_four_vectors(even_sum, even_squares, odd_sum, odd_squares)
        float64_like = with_dtype(tile_sums, np.float64)
        offset = 2 * feature + 2
        store(sums, offset, load_as(float64_like, sums, offset) + cast_like(float64_like, tile_sums))


@inline
def _add_deviation(deviation: Lanes, responsibility: Lanes, total: Lanes, squares: Lanes) -> tuple[Lanes, Lanes]:
    """Add r·z to `total`, and r·z² to `squares`."""
    weighted = deviation * responsibility
    return total + weighted, fma(weighted, deviation, squares)


@inline
def _count_positive(responsibilities: Array) -> int:
    count = 0
    for row in range(0, responsibilities.size, get_lane_count(responsibilities)):
        count += count_true_lanes(full(responsibilities, 0) < load(responsibilities, row))
    return count


@inline
def _gather_positive_rows(features: Array, responsibilities: Array, width: int, row_indices: Array, out: Array) -> int:
    """Copy the rows with a positive responsibility to the tile `out`, and the responsibilities to its last line.

    The lines are padded with zeros to a multiple of the strip size. Returns the padded row count.
    """
    count = 0
    zero = full(responsibilities, 0)
    strip_size = get_lane_count(create_wide_zeros(features))
    for row in range(0, responsibilities.size, get_lane_count(responsibilities)):
        bits = pack_mask_bits(zero < load(responsibilities, row))
        while bits:
            row_indices[count] = row + find_lowest_bit(bits)
            count += 1
            bits &= bits - as_unsigned(1)  # Clear the lowest set bit.
    for line in range(width + 1):
        source = responsibilities if line == width else get_span(features, line * LINE_STRIDE, responsibilities.size)
        destination = get_span(out, select(line == width, out.size - LINE_STRIDE, line * LINE_STRIDE), LINE_STRIDE)
        store(destination, count, create_wide_zeros(features))
        for index in range(count):
            destination[index] = source[row_indices[index]]
    return int((count + strip_size - 1) // strip_size * strip_size)
