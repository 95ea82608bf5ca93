"""The M-step: a mixture's parameters from the sums about each component's centre."""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml.mixture._components import (
    Components,
    FactoredCovariances,
    factorize_covariances,
    from_factors,
    invert_factors,
    multiply_by_transposes,
)
from fastml.mixture.kernels.factors import center_moments

# Above this variance inflation factor, a covariance's entries hold under ten digits of its smallest eigenvalue.
MAX_INFLATION = 1e6
_EPSILON = 2.0**-52
# A whitened row has only float64's precision, so no conditional standard deviation may be below this fraction of the
# feature's standard deviation.
_MIN_DEVIATION_FRACTION = 2.0**-36


class MStepResult(NamedTuple):
    """The updated mixture, with diagnostics."""

    mixture: Components
    max_squared_shift: float  # Of a mean from the centre of its sums, in variances.
    empty_components: tuple[int, ...]  # Those with no weight, which keep their centre and their covariance.


def run_m_step(
    previous: FactoredCovariances, sums: Array, centers: Array, is_whitened: bool, covariance_type: str, floors: Array
) -> MStepResult:
    """Estimate a mixture from the `sums` of `add_tile` about `centers`, and add `floors` to its variances.

    With `is_whitened`, the sums are of deviations that were multiplied by the `previous` whiteners.
    """
    total_weights = sums[:, 0, 0]
    column_count = previous.matrices.shape[2]
    shifts = np.empty(centers.shape)
    matrices = np.empty((*centers.shape, column_count))
    shift_floors = np.full_like(floors, _EPSILON) if is_whitened else floors
    max_squared_shift = center_moments(sums, shift_floors, shifts, matrices)
    if covariance_type == "tied":
        matrices = np.einsum("k,kij->ij", total_weights / total_weights.sum(), matrices)[np.newaxis]
    elif covariance_type == "spherical":
        matrices[:] = matrices.mean(axis=1, keepdims=True)

    if is_whitened:
        shifts = np.einsum("...ij,...j->...i", previous.cholesky_factors, shifts)
        covariances = _factorize_ill_conditioned(matrices, previous.cholesky_factors, floors)
    else:
        covariances = factorize_covariances(matrices.copy(), floors)
        if covariances.max_inflation > MAX_INFLATION and column_count > 1:
            covariances = _factorize_ill_conditioned(matrices, None, floors)

    empty_components: list[int] = []
    if np.count_nonzero(total_weights) < total_weights.size:
        empty_components = np.flatnonzero(total_weights == 0).tolist()
        if covariance_type != "tied":
            covariances = _restore_covariances(covariances, previous, empty_components)
    mixture = Components(compute_mixing_weights(total_weights), centers + shifts, covariances)
    return MStepResult(mixture, max_squared_shift, tuple(empty_components))


def compute_mixing_weights(total_weights: Array) -> Array:
    """Normalise the components' total responsibilities. As in scikit-learn, no weight is exactly zero."""
    weights = np.maximum(total_weights, 10 * _EPSILON)
    return np.asarray(weights / weights.sum())


def _factorize_ill_conditioned(matrices: Array, bases: Array | None, floors: Array) -> FactoredCovariances:
    """Factorise ``bases @ matrices @ bases.mT + diag(floors)``, where None stands for the identity.

    It takes the QR decomposition of the stacked square roots, which needs half as many digits as the sum would.
    """
    square_roots = _compute_square_roots(matrices)
    if bases is not None:
        square_roots = bases @ square_roots
    min_deviations = _MIN_DEVIATION_FRACTION * np.linalg.norm(square_roots, axis=2, keepdims=True)
    floor_deviations = np.maximum(np.sqrt(floors)[:, np.newaxis], min_deviations)
    width = matrices.shape[1]
    identity = np.eye(width)
    stacked = np.concatenate([square_roots, floor_deviations * identity], axis=2)
    lower = np.asarray(np.linalg.qr(stacked.mT, mode="r")).mT
    cholesky_factors = np.ascontiguousarray(lower * np.sign(lower.diagonal(0, 1, 2))[:, np.newaxis])
    # The diagonal is enlarged so that rounding cannot make the reported covariance singular.
    covariances = multiply_by_transposes(cholesky_factors) * (1 + 4 * width * _EPSILON * identity)
    return from_factors(covariances, cholesky_factors, invert_factors(cholesky_factors))


def _compute_square_roots(matrices: Array) -> Array:
    """For each covariance, an S with S·Sᵀ equal to it, from the eigendecomposition of the correlation matrix."""
    deviations = np.sqrt(matrices.diagonal(0, 1, 2))[:, :, np.newaxis]
    divisors = np.where(deviations > 0, deviations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(matrices / divisors / divisors.mT)
    return np.asarray(deviations * eigenvectors * np.sqrt(eigenvalues.clip(0))[:, np.newaxis])


def _restore_covariances(
    updated: FactoredCovariances, previous: FactoredCovariances, components: list[int]
) -> FactoredCovariances:
    """Copy the `previous` covariances of `components` into `updated`, and recompute the inflations."""
    updated.matrices[components] = previous.matrices[components]
    updated.cholesky_factors[components] = previous.cholesky_factors[components]
    updated.whiteners[components] = previous.whiteners[components]
    return from_factors(updated.matrices, updated.cholesky_factors, updated.whiteners)
