"""Convert a mixture's parameters to the dtype and the layout that the E-step's kernels read."""

import numpy as np
from numpy.typing import DTypeLike

from fastml._runtime.arrays import Array
from fastml.mixture._components import DensityParameters
from fastml.mixture.kernels.densities import REGISTER_BLOCK, DiagonalModel, TriangularModel
from fastml.mixture.kernels.factors import write_log_constants


def build_kernel_model(parameters: DensityParameters, dtype: DTypeLike) -> TriangularModel | DiagonalModel:
    """The model that centres the rows on each component's mean, in float32 or float64."""
    log_constants = compute_log_constants(parameters)
    if parameters.whiteners.shape[2] == 1:
        return _build_diagonal_model(log_constants, parameters.means, parameters.whiteners, dtype)
    return _build_triangular_model(log_constants, parameters.means, parameters.whiteners, dtype)


def _build_diagonal_model(log_constants: Array, means: Array, whiteners: Array, dtype: DTypeLike) -> DiagonalModel:
    if len(whiteners) < len(means):  # A tied covariance of one feature.
        whiteners = whiteners.repeat(len(means), axis=0)
    if dtype == np.float64:
        return DiagonalModel(log_constants, means, np.zeros(means.shape), whiteners)
    with np.errstate(over="ignore", invalid="ignore"):  # After an overflow, the pass fails and is repeated in float64.
        rounded_means = means.astype(dtype)
        biases = whiteners[:, :, 0] * (rounded_means - means)
        return DiagonalModel(log_constants.astype(dtype), rounded_means, biases.astype(dtype), whiteners.astype(dtype))


def _build_triangular_model(log_constants: Array, means: Array, whiteners: Array, dtype: DTypeLike) -> TriangularModel:
    if dtype == np.float64:
        return TriangularModel(log_constants, means, np.zeros(means.shape), pack_whiteners(whiteners, dtype))
    with np.errstate(over="ignore", invalid="ignore"):  # As in `_build_diagonal_model`.
        rounded_means = means.astype(dtype)
        biases = np.einsum("...ij,...j->...i", whiteners, rounded_means - means)
        packed = pack_whiteners(whiteners, dtype)
        return TriangularModel(log_constants.astype(dtype), rounded_means, biases.astype(dtype), packed)


def compute_log_constants(parameters: DensityParameters) -> Array:
    """The log of each weight times its density at the mean."""
    log_constants = np.empty(parameters.weights.size)
    write_log_constants(parameters.weights, parameters.whiteners, log_constants)
    return log_constants


def pack_whiteners(whiteners: Array, dtype: DTypeLike) -> Array:
    """A copy in which each `REGISTER_BLOCK` rows, counted from the last, are transposed for sequential access."""
    count, width, _ = whiteners.shape
    packed = whiteners.astype(dtype)
    if width >= REGISTER_BLOCK:
        start = width % REGISTER_BLOCK
        blocks = whiteners[:, start:].reshape(count, -1, REGISTER_BLOCK, width)
        packed[:, start:] = blocks.mT.reshape(count, -1, width)
    return packed
