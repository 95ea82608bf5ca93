"""Decide when a diagonal, spherical or tied mixture can use `ExpandedModel`, build it, and decode its sums."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastml._runtime.arrays import Array
from fastml.mixture._components import DensityParameters
from fastml.mixture._kernel_models import compute_log_constants, pack_whiteners
from fastml.mixture.kernels.densities import REGISTER_BLOCK
from fastml.mixture.kernels.expanded import ExpandedModel

# By item size, the maximum squared distance of a mean from the centre, in standard deviations.
# It keeps a log density accurate to about 1e-5 in float32, and 1e-12 in float64.
_MAX_SQUARED_DISTANCE = {4: 128, 8: 4096}
# With fewer features times components, the products no longer dominate a row's cost.
_MIN_PRODUCTS = 48


class CenteredMoments(NamedTuple):
    """The M-step's estimates from the sums of an `ExpandedModel`."""

    total_weights: Array  # (components,)
    shifts: Array  # (components, features). Each mean minus the model's centre.
    covariances: Array  # A stack, without the floors.


def choose_expansion_center(parameters: DensityParameters, dtype: DTypeLike, is_start: bool = False) -> Array | None:
    """The mixture's mean in `dtype`, or None if the expansion is inapplicable, slower or inaccurate.

    With `is_start`, the covariances are placeholders, so the accuracy is not checked.
    """
    weights, means, whiteners = parameters
    is_full = len(whiteners) != 1 and whiteners.shape[2] != 1
    if is_full or min(means.shape) <= 2 or means.size < _MIN_PRODUCTS:
        return None
    with np.errstate(over="ignore"):
        center: Array = np.einsum("k,kf->f", weights / weights.sum(), means).astype(dtype)
    return center if is_start or measure_cancellation(means, whiteners, center) <= 1 else None


def measure_cancellation(means: Array, whiteners: Array, center: Array) -> float:
    """The size of the terms that cancel in a log density, as a fraction of the limit for the dtype of `center`."""
    precisions = np.einsum("kij,kij->kj" if whiteners.shape[2] > 1 else "kij,kij->ki", whiteners, whiteners)
    with np.errstate(over="ignore", invalid="ignore"):
        squared_distances = (np.square(means - center) * precisions).sum(axis=1)
        return float(squared_distances.max()) / _MAX_SQUARED_DISTANCE[center.itemsize]


def build_expanded_model(parameters: DensityParameters, center: Array, is_spherical: bool) -> ExpandedModel:
    """Expand the quadratic forms about `center`, in its dtype."""
    component_count = len(parameters.means)
    whiteners = parameters.whiteners
    dtype = center.dtype
    offsets = parameters.means - center
    if whiteners.shape[2] > 1:
        whitened_offsets = np.einsum("kj,ij->ki", offsets, whiteners[0])
        linear_coefficients = np.einsum("ki,ij->kj", whitened_offsets, whiteners[0])
        precisions = np.ones((component_count, 1))
        tied_whiteners = pack_whiteners(whiteners, dtype)
    else:
        precisions = np.square(whiteners[:, :1, 0] if is_spherical else whiteners[:, :, 0])
        linear_coefficients = offsets * precisions
        tied_whiteners = np.empty((0, 0, 0), dtype)
    log_constants = compute_log_constants(parameters) - np.einsum("kf,kf->k", offsets, linear_coefficients) / 2

    term_count = linear_coefficients.shape[1] + precisions.shape[1]
    block_count = (component_count + REGISTER_BLOCK - 1) // REGISTER_BLOCK
    padded = np.zeros((block_count * REGISTER_BLOCK, 1 + term_count), dtype)
    padded[:component_count] = np.column_stack([log_constants, linear_coefficients, -precisions / 2])
    coefficients = padded[:, 1:].reshape(block_count, REGISTER_BLOCK, term_count).mT.copy()
    return ExpandedModel(padded[:, 0].copy(), center, coefficients, tied_whiteners, np.zeros_like(center))


def center_expanded_sums(model: ExpandedModel, sums: Array, component_count: int) -> CenteredMoments:
    """Convert the sums of `add_tile`, which are about the model's centre, to moments about each mean."""
    width = model.center.size
    term_count = model.coefficients.shape[1]
    component_sums = sums[:component_count]
    total_weights = component_sums[:, term_count]
    shifts, mean_squares = np.hsplit(component_sums[:, :term_count] / total_weights[:, np.newaxis], [width])
    if len(model.whiteners):  # Tied.
        total_scatter = sums[component_count : component_count + width, :width]
        scatter = total_scatter - np.einsum("ki,kj->ij", component_sums[:, :width], shifts)
        return CenteredMoments(total_weights, shifts, (scatter + scatter.T)[np.newaxis] / (2 * total_weights.sum()))
    if term_count < 2 * width:  # Spherical.
        variances = (mean_squares - np.square(shifts).sum(axis=1, keepdims=True)).repeat(width, axis=1) / width
    else:
        variances = mean_squares - np.square(shifts)
    return CenteredMoments(total_weights, shifts, np.maximum(variances, 0)[:, :, np.newaxis])
