"""A mixture's parameters, always in float64, and the factorisation of its covariances.

Covariances and their factors are stacks of shape (components, features, features). A "tied" stack has one matrix.
A "diag" or "spherical" stack has the shape (components, features, 1), and holds only the diagonals.
"""

from typing import NamedTuple

import numpy as np

from fastml._linalg.cholesky import compute_cholesky, invert_lower
from fastml._runtime.arrays import Array
from fastml.mixture.kernels.factors import write_inflations

# Up to this variance inflation factor, float32 keeps at least three digits of a conditional variance.
_MAX_FLOAT32_INFLATION = 4096
# Standard deviations within this factor of 1 have squares in float32's range, even when multiplied by responsibilities.
_MAX_FLOAT32_SCALE = 1e9


class FactoredCovariances(NamedTuple):
    """A stack of covariances with its factors."""

    matrices: Array
    cholesky_factors: Array  # Lower triangular.
    whiteners: Array  # The inverses of the Cholesky factors.
    inflations: Array  # Each matrix's largest variance inflation factor. Infinite if it is not positive definite.
    max_inflation: float

    @property
    def suits_float32(self) -> bool:
        """Whether float32 has enough precision and range."""
        max_scale = max(np.abs(self.cholesky_factors).max(), np.abs(self.whiteners).max())
        return bool(self.max_inflation <= _MAX_FLOAT32_INFLATION and max_scale <= _MAX_FLOAT32_SCALE)


class DensityParameters(NamedTuple):
    """The parameters that a mixture's density depends on."""

    weights: Array  # (components,)
    means: Array  # (components, features)
    whiteners: Array  # A stack.

    def to_components(self) -> Components:
        """Recover the covariances."""
        return Components(self.weights, self.means, from_whiteners(self.whiteners))


class Components(NamedTuple):
    """A mixture, as EM updates it."""

    weights: Array  # (components,)
    means: Array  # (components, features)
    covariances: FactoredCovariances

    @property
    def density_parameters(self) -> DensityParameters:
        """The input of the E-step."""
        return DensityParameters(self.weights, self.means, self.covariances.whiteners)


def factorize_covariances(matrices: Array, floors: Array | float = 0.0) -> FactoredCovariances:
    """Add `floors`, of shape (features,), to the diagonals in place, and factorise the matrices."""
    variances = matrices[:, :, 0] if matrices.shape[2] == 1 else np.einsum("kii->ki", matrices)
    variances += floors
    cholesky_factors = np.empty(matrices.shape)
    compute_cholesky(matrices, cholesky_factors)
    return from_factors(matrices, cholesky_factors, invert_factors(cholesky_factors))


def from_factors(matrices: Array, cholesky_factors: Array, whiteners: Array) -> FactoredCovariances:
    """Complete the record with the variance inflation factors."""
    inflations = np.empty(len(cholesky_factors))
    scratch = np.empty(cholesky_factors.shape[1])
    max_inflation = write_inflations(cholesky_factors, whiteners, scratch, inflations)
    return FactoredCovariances(matrices, cholesky_factors, whiteners, inflations, max_inflation)


def from_whiteners(whiteners: Array) -> FactoredCovariances:
    """Recover the covariances and their Cholesky factors from a stack of whiteners."""
    cholesky_factors = invert_factors(whiteners)
    return from_factors(multiply_by_transposes(cholesky_factors), cholesky_factors, whiteners)


def invert_factors(factors: Array) -> Array:
    """The inverses of a stack of lower triangles or diagonals."""
    inverses = np.empty(factors.shape)
    invert_lower(factors, inverses)
    return inverses


def multiply_by_transposes(factors: Array) -> Array:
    """Each factor of a stack times its transpose."""
    return np.asarray(factors**2 if factors.shape[2] == 1 else factors @ factors.mT)
