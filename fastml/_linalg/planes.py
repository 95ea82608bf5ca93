"""Operations on planes: a structure-of-arrays layout in which each vector lane holds a different data row.

A plane is one vector, with the values of one class, component or feature. A `planes` array is flat, and holds
`plane_count` of them consecutively, so it has shape (plane_count * lanes,). A `like` vector only supplies a type.
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline
from fastml._runtime.memory import get_item_bits
from fastml._runtime.simd import (
    Lanes,
    create_wide_zeros,
    exp_in_range,
    full,
    get_lane_count,
    load_as,
    log,
    select,
    store,
)
from fastml._runtime.vector_math import maximum


@inline
def load_plane(like: Lanes, planes: Array, index: int) -> Lanes:
    """Load the plane at `index`, with the dtype and lane count of `like`."""
    plane: Lanes = load_as(like, planes, index * get_lane_count(like))
    return plane


@inline
def store_plane(planes: Array, index: int, vector: Lanes) -> None:
    """Store `vector` as the plane at `index`."""
    store(planes, index * get_lane_count(vector), vector)


@inline
def find_plane_max(like: Lanes, planes: Array, plane_count: int) -> Lanes:
    """Return each lane's maximum over the planes."""
    maxima: Lanes = full(like, -np.inf)
    for index in range(plane_count):
        maxima = maximum(maxima, load_plane(like, planes, index))
    return maxima


@inline
def exponentiate_planes(maxima: Lanes, planes: Array, plane_count: int, floor: float) -> tuple[Lanes, Lanes]:
    """Replace each plane by ``exp(plane - maxima)``. Return the reciprocal and the logarithm of the planes' sum.

    `maxima` comes from `find_plane_max`. Exponents below `floor` give 0, because subnormal numbers are slow on many
    CPUs. `floor` must be in the domain of `exp_in_range`.
    """
    total = full(maxima, 0)
    min_exponent = full(maxima, floor)
    for index in range(plane_count):
        exponent = load_plane(maxima, planes, index) - maxima
        ratio = select(exponent < min_exponent, full(maxima, 0), exp_in_range(maximum(exponent, min_exponent)))
        store_plane(planes, index, ratio)
        total = total + ratio
    return full(maxima, 1) / total, log(total)


@inline
def get_exponent_floor(planes: Array) -> float:
    """Return a `floor` for `exponentiate_planes`.

    Its exponential is negligible in any sum, and is still a normal float when it is multiplied by a square.
    """
    return select(get_item_bits(planes) == 32, -50.0, -300.0)


@inline
def find_plane_index(values: Lanes, planes: Array, plane_count: int) -> Lanes:
    """Return, for each lane, the index of the first plane that equals `values`."""
    indices: Lanes = full(values, 0)
    for index in range(plane_count - 1, -1, -1):
        indices = select(load_plane(values, planes, index) == values, full(values, index), indices)
    return indices


@inline
def scale_planes(planes: Array, plane_count: int, factors: Lanes) -> None:
    """Multiply every plane by `factors`, lane by lane."""
    for index in range(plane_count):
        store_plane(planes, index, load_plane(factors, planes, index) * factors)


@inline
def write_planes_as_rows(planes: Array, plane_count: int, row_count: int, out: Array) -> None:
    """Transpose the first `row_count` lanes of wide planes into `out`, a flat matrix (row_count, plane_count)."""
    stride = get_lane_count(create_wide_zeros(planes))
    for index in range(plane_count):
        for row in range(row_count):
            out[as_unsigned(row * plane_count + index)] = planes[as_unsigned(index * stride + row)]
