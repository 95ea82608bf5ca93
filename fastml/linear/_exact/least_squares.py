"""The squared loss with an L1 penalty, from a start near its minimum, without the passes of Newton's method.

Both forms are glmnet's (Friedman, Hastie and Tibshirani, 2010). Coefficients have the shape (features,).
"""

from typing import Protocol

import numpy as np

from fastml._runtime.arrays import Array
from fastml.linear._exact.hessians import GramHessian, compute_dot
from fastml.linear._exact.matrix import Matrix
from fastml.linear._exact.objective import Penalty
from fastml.linear._exact.quadratic import minimize_quadratic
from fastml.linear.kernels.newton import Columns, sweep_columns

# Features that need more sweeps than this are so correlated that Newton's method is faster.
_MAX_SWEEPS = 100
_MAX_ACTIVE_SET_UPDATES = 4


class LeastSquares(Protocol):
    """A solver that keeps its data from one penalty to the next."""

    def minimize(self, penalty: Penalty, tolerance: float, coef: Array) -> Array:
        """In place, until no violation is over `tolerance`. Returns the gradient of the loss and the L2 penalty."""


class GramLeastSquares:
    """On the Gram matrix of the centred features."""

    def __init__(self, gram: Array, null_gradient: Array) -> None:
        self._hessian = GramHessian(gram, 0.0)
        self._null_gradient = null_gradient
        self._l2 = 0.0

    def minimize(self, penalty: Penalty, tolerance: float, coef: Array) -> Array:
        """See `LeastSquares`."""
        if penalty.l2 != self._l2:
            self._l2 = penalty.l2
            self._hessian.set_ridge(penalty.l2)
        gradient = self._null_gradient + self._hessian.multiply(coef)
        minimize_quadratic(self._hessian, penalty.l1, tolerance, 0, coef, gradient)
        return np.asarray(gradient)


class SparseLeastSquares:
    """On a transposed copy of a sparse matrix."""

    def __init__(
        self, matrix: Matrix, row_weights: Array, null_gradient: Array, means: Array, variances: Array
    ) -> None:
        self._entries = matrix.transpose_sparse(row_weights)
        zeros = np.zeros(matrix.shape[0])
        self._transpose = Matrix(self._entries, matrix.shape[::-1], zeros, zeros)
        self._means = means
        self._variances = variances + np.finfo(float).tiny
        self._null_gradient = null_gradient
        self._loss_gradient = null_gradient

    def minimize(self, penalty: Penalty, tolerance: float, coef: Array) -> Array:
        """See `LeastSquares`. The active set starts with the features whose last gradient is near the penalty."""
        columns = Columns(self._entries, self._means, self._variances + penalty.l2, np.full(coef.size, penalty.l2))
        residuals = np.append(self._transpose.sum_rows(coef[np.newaxis])[0], compute_dot(coef, self._means))
        is_active = (coef != 0) | (np.abs(self._loss_gradient) > 0.9 * penalty.l1)
        for _ in range(_MAX_ACTIVE_SET_UPDATES):
            active = np.flatnonzero(is_active)
            has_converged = any(
                sweep_columns(columns, active, penalty.l1, tolerance, self._null_gradient, coef, residuals)
                for _ in range(_MAX_SWEEPS)
            )
            products = self._transpose.multiply(residuals[np.newaxis, :-1])[0]
            self._loss_gradient = self._null_gradient + products - self._means * residuals[-1]
            is_entering = ~is_active & (np.abs(self._loss_gradient) > penalty.l1 + tolerance)
            if not (has_converged and is_entering.any()):
                break
            is_active |= is_entering
        return np.asarray(self._loss_gradient + penalty.l2 * coef)
