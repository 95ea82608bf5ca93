"""The E-step on a strip of rows: a plane of log(weight · density) for each component.

Each row's deviation from the mean is computed first, so data far from the origin loses no precision.
A whitener is the inverse of a covariance's lower Cholesky factor.
"""

from typing import NamedTuple, Protocol

from fastml._linalg.planes import load_plane, store_plane
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, implements, inline
from fastml._runtime.memory import get_item_bits, get_span
from fastml._runtime.simd import Lanes, fma, full, select

# Products are accumulated for this many rows of a matrix at once, as two triples, which fills the registers.
REGISTER_BLOCK = 6

type Triple = tuple[Lanes, Lanes, Lanes]


class KernelModel(Protocol):
    """A NamedTuple of a mixture's parameters that implements `convert_to_terms`, `write_log_joints` and `add_tile`."""

    @property
    def log_constants(self) -> Array:
        """The constant term of each component's log(weight · density), in the dtype of the computation."""


class TriangularModel(NamedTuple):
    """Components with a full or tied covariance. A whitened row is ``whitener @ (row - mean) + bias``."""

    log_constants: Array  # (components,). The log of each weight times its density at the mean.
    means: Array  # (components, features)
    biases: Array  # (components, features). They compensate for the rounding of the means to float32.
    whiteners: Array  # (components or 1, features, features). Lower triangles, in the layout of `pack_whiteners`.


class DiagonalModel(NamedTuple):
    """As `TriangularModel`, for diagonal or spherical covariances."""

    log_constants: Array  # (components,)
    means: Array  # (components, features)
    biases: Array  # (components, features)
    whiteners: Array  # (components, features, 1). The reciprocals of the standard deviations.


def convert_to_terms(model: KernelModel, like: Lanes, terms: Array) -> int:
    """Replace the planes of features in `terms` by the model's terms, and return their count. For kernels only."""
    raise NotImplementedError


def write_log_joints(model: KernelModel, like: Lanes, terms: Array, deviations: Array, out: Array) -> None:
    """Write a plane of log(weight · density) to `out` for each component. For kernels only.

    `terms` is the output of `convert_to_terms`, and `deviations` is scratch for a plane of each feature.
    """
    raise NotImplementedError


@implements(convert_to_terms, TriangularModel, DiagonalModel)
def _keep_features(model: TriangularModel | DiagonalModel, like: Lanes, terms: Array) -> int:
    return int(model.means.shape[1])


@implements(write_log_joints, TriangularModel)
def _write_triangular_log_joints(
    model: TriangularModel, like: Lanes, terms: Array, deviations: Array, out: Array
) -> None:
    component_count, width = model.means.shape
    for component in range(component_count):
        mean = get_span(model.means, component * width, width)
        bias = get_span(model.biases, component * width, width)
        for feature in range(width):
            store_plane(deviations, feature, load_plane(like, terms, feature) - full(like, mean[feature]))
        squared_norm = whiten_planes(like, model.whiteners, component, bias, deviations, None)
        _store_log_joint(model, component, squared_norm, out)


@implements(write_log_joints, DiagonalModel)
def _write_diagonal_log_joints(model: DiagonalModel, like: Lanes, terms: Array, deviations: Array, out: Array) -> None:
    component_count, width = model.means.shape
    # Four independent sums hide the latency of addition. The last component is repeated as padding.
    for first in range(0, component_count, 4):
        second = min(first + 1, component_count - 1)
        third = min(first + 2, component_count - 1)
        fourth = min(first + 3, component_count - 1)
        first_sum = second_sum = third_sum = fourth_sum = full(like, 0)
        for feature in range(width):
            values = load_plane(like, terms, feature)
            first_sum = _add_diagonal_square(model, values, first * width + feature, first_sum)
            second_sum = _add_diagonal_square(model, values, second * width + feature, second_sum)
            third_sum = _add_diagonal_square(model, values, third * width + feature, third_sum)
            fourth_sum = _add_diagonal_square(model, values, fourth * width + feature, fourth_sum)
        _store_log_joint(model, first, first_sum, out)
        _store_log_joint(model, second, second_sum, out)
        _store_log_joint(model, third, third_sum, out)
        _store_log_joint(model, fourth, fourth_sum, out)


@inline
def _add_diagonal_square(model: DiagonalModel, values: Lanes, offset: int, squared_norm: Lanes) -> Lanes:
    """Whiten one feature and add its square. `offset` is the flat index of the component and the feature."""
    mean = get_span(model.means, offset, 1)[0]
    scale = get_span(model.whiteners, offset, 1)[0]
    bias = get_span(model.biases, offset, 1)[0]
    deviation = values - full(values, mean)
    if get_item_bits(model.means) == 32:
        whitened = fma(deviation, full(deviation, scale), full(deviation, bias))
    else:  # float64 means are not rounded, so the bias is zero.
        whitened = deviation * full(deviation, scale)
    total: Lanes = fma(whitened, whitened, squared_norm)
    return total


@inline
def _store_log_joint(model: KernelModel, component: int, squared_norm: Lanes, out: Array) -> None:
    log_constant = full(squared_norm, model.log_constants[as_unsigned(component)])
    store_plane(out, component, fma(squared_norm, full(squared_norm, -0.5), log_constant))


@inline
def whiten_planes(
    like: Lanes, whiteners: Array, component: int, bias: Array, deviations: Array, out: Array | None
) -> Lanes:
    """Compute ``whitener @ deviations + bias`` for a component, and return its squared norm.

    `whiteners` is as in `TriangularModel`, and `bias` is (features,). `deviations` has a plane for each feature,
    as has `out`, which receives the whitened planes unless it is None.
    """
    width = bias.size
    squared_norm: Lanes = full(like, 0)
    whitener = get_span(whiteners, select(len(whiteners) > 1, component, 0) * width * width, width * width)
    # The triangle's shortest rows are multiplied one at a time, and the rest in register blocks.
    for row in range(width % REGISTER_BLOCK):
        whitened = full(like, bias[row])
        for column in range(row + 1):
            deviation = load_plane(like, deviations, column)
            whitened = fma(deviation, full(like, whitener[as_unsigned(row * width + column)]), whitened)
        squared_norm = _record_whitened(out, row, whitened, squared_norm)
    for row in range(width % REGISTER_BLOCK, width, REGISTER_BLOCK):
        block = get_span(whitener, row * width, REGISTER_BLOCK * width)
        low = broadcast_triple(like, bias, row)
        high = broadcast_triple(like, bias, row + 3)
        for column in range(row + 3):
            low = accumulate_triple(load_plane(like, deviations, column), block, REGISTER_BLOCK * column, low)
            high = accumulate_triple(load_plane(like, deviations, column), block, REGISTER_BLOCK * column + 3, high)
        for offset in range(3):  # The low rows are zero in these columns.
            column = row + 3 + offset
            high = accumulate_triple(load_plane(like, deviations, column), block, REGISTER_BLOCK * column + 3, high)
        squared_norm = _record_whitened_triple(out, row, low, squared_norm)
        squared_norm = _record_whitened_triple(out, row + 3, high, squared_norm)
    return squared_norm


@inline
def _record_whitened(out: Array | None, index: int, whitened: Lanes, squared_norm: Lanes) -> Lanes:
    """Store a whitened plane unless `out` is None, and return `squared_norm` plus its square."""
    if out is not None:
        store_plane(out, index, whitened)
    total: Lanes = fma(whitened, whitened, squared_norm)
    return total


@inline
def _record_whitened_triple(out: Array | None, start: int, whitened: Triple, squared_norm: Lanes) -> Lanes:
    first, second, third = whitened
    squared_norm = _record_whitened(out, start, first, squared_norm)
    squared_norm = _record_whitened(out, start + 1, second, squared_norm)
    return _record_whitened(out, start + 2, third, squared_norm)


@inline
def broadcast_triple(like: Lanes, values: Array, offset: int) -> Triple:
    """A vector for each of ``values[offset : offset + 3]``."""
    span = get_span(values, offset, 3)
    return full(like, span[0]), full(like, span[1]), full(like, span[2])


@inline
def accumulate_triple(vector: Lanes, coefficients: Array, offset: int, totals: Triple) -> Triple:
    """``totals[i] + vector * coefficients[offset + i]`` for each of the three totals."""
    first, second, third = broadcast_triple(vector, coefficients, offset)
    return fma(vector, first, totals[0]), fma(vector, second, totals[1]), fma(vector, third, totals[2])
