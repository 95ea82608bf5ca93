"""Validate a mixture's parameters, and convert between scikit-learn's shapes and the stacks of `_components`."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import as_contiguous
from fastml._inputs.counts import as_counts, check_counts
from fastml._inputs.numbers import check_finite
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml.mixture._components import FactoredCovariances, factorize_covariances, from_whiteners

type CovarianceType = Literal["full", "tied", "diag", "spherical"]

# For each covariance type, the index into a stack that gives the public shape.
_PUBLIC_INDICES: dict[str, tuple[int | slice, ...]] = {
    "full": (slice(None),),
    "tied": (0,),
    "diag": np.s_[:, :, 0],
    "spherical": np.s_[:, 0, 0],
}
# The tolerance of the checks for symmetry and for a sum of 1.
_TOLERANCE = 1e-5


def get_public_shape(covariance_type: str, component_count: int, width: int) -> tuple[int, ...]:
    """The shape of the covariances in the public interface, for `width` features."""
    shapes = {
        "full": (component_count, width, width),
        "tied": (width, width),
        "diag": (component_count, width),
        "spherical": (component_count,),
    }
    check_choice(covariance_type, "covariance_type", shapes)
    return shapes[covariance_type]


def to_public_shape(stack: Array, covariance_type: str) -> Array:
    """A copy of a stack in the public shape."""
    return np.array(stack[_PUBLIC_INDICES[covariance_type]], order="C")


def as_covariances(
    value: ArrayLike, name: str, covariance_type: str, component_count: int, width: int
) -> FactoredCovariances:
    """Validate and factorise covariances in the public shape."""
    stack = _as_stack(value, name, covariance_type, component_count, width)
    return _factorize_checked(stack, name)


def invert_precisions(
    value: ArrayLike, name: str, covariance_type: str, component_count: int, width: int
) -> FactoredCovariances:
    """Validate precisions in the public shape, and convert them to covariances.

    With the order of the features reversed, a precision's Cholesky factor is the transpose of the whitener.
    """
    stack = _as_stack(value, name, covariance_type, component_count, width)
    reversed_factors = _factorize_checked(stack[:, ::-1, ::-1].copy(), name).cholesky_factors
    return from_whiteners(transpose_factors(reversed_factors[:, ::-1, ::-1]))


def as_whiteners(value: ArrayLike, name: str, covariance_type: str, component_count: int, width: int) -> Array:
    """A stack of whiteners from any factors U for which U·Uᵀ is the precision. Users often set lower triangles."""
    whiteners = transpose_factors(_as_stack(value, name, covariance_type, component_count, width))
    if whiteners.shape[2] > 1 and np.triu(whiteners, 1).any():
        whiteners = np.asarray(np.linalg.qr(whiteners[:, :, ::-1], mode="r"))[:, ::-1, ::-1]
    diagonals = whiteners if whiteners.shape[2] == 1 else whiteners.diagonal(0, 1, 2)[:, :, np.newaxis]
    signs = np.sign(diagonals)
    if not signs.all():
        raise ValueError(f"{name} is singular")
    return np.ascontiguousarray(whiteners * signs)


def as_mixing_weights(value: ArrayLike, name: str, component_count: int) -> Array:
    """A float64 probability for each component."""
    weights = as_counts(value, name).astype(np.float64)
    if weights.shape != (component_count,):
        raise ValueError(f"{name} must have shape {(component_count,)}, not {weights.shape}")
    check_counts(weights, name)
    total = weights.sum()
    if abs(total - 1) > _TOLERANCE:
        raise ValueError(f"{name} must sum to 1, not {total}")
    return weights


def transpose_factors(stack: Array) -> Array:
    """A copy with each matrix transposed. A stack of diagonals is unchanged."""
    return (stack if stack.shape[2] == 1 else stack.mT).copy()


def _as_stack(value: ArrayLike, name: str, covariance_type: str, component_count: int, width: int) -> Array:
    """A float64 stack, copied from covariances, precisions or their factors in the public shape."""
    array = as_contiguous(as_counts(value, name), np.float64)
    expected_shape = get_public_shape(covariance_type, component_count, width)
    if array.shape != expected_shape:
        raise ValueError(
            f"{name} must have shape {expected_shape} for covariance_type={covariance_type!r}, not {array.shape}"
        )
    check_finite(array, name)
    if covariance_type in ("full", "tied"):
        return array.reshape(-1, width, width).copy()
    return np.broadcast_to(array.reshape(component_count, -1, 1), (component_count, width, 1)).copy()


def _factorize_checked(stack: Array, name: str) -> FactoredCovariances:
    """Raise unless each matrix is symmetric and positive definite."""
    factored = factorize_covariances(stack)
    is_invalid = np.isinf(factored.inflations)
    if stack.shape[2] > 1 and not is_invalid.any():
        scales = np.sqrt(stack.diagonal(0, 1, 2))
        tolerances = _TOLERANCE * scales[:, np.newaxis] * scales[:, :, np.newaxis]
        is_invalid = (np.abs(stack - stack.mT) > tolerances).any(axis=(1, 2))
    if is_invalid.any():
        raise ValueError(f"{name} is not symmetric and positive definite, for component {is_invalid.argmax()}")
    return factored
