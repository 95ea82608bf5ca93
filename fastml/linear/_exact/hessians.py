"""The Hessian with respect to the coefficients, with the intercepts at their optimum for each value of those.

Eliminating the intercepts centres the features under the rows' curvatures, whether they are dense or sparse.
Vectors are coefficients of the shape (outputs, features), flattened.
"""

import itertools
from typing import NamedTuple, Protocol

import numpy as np

from fastml._inputs.kernels.features import Dense
from fastml._linalg.cholesky import compute_cholesky
from fastml._runtime.arrays import Array, as_readonly
from fastml.linear._exact.derivatives import Derivatives
from fastml.linear._exact.matrix import Matrix
from fastml.linear.kernels.newton import (
    Columns,
    add_rows,
    delete_from_cholesky,
    solve_cholesky,
    sweep_columns,
    sweep_coordinates,
)

# Relative to the diagonal. The first is rounding, and each next is tried where a matrix is singular without it.
_JITTERS = (1e-14, 1e-12, 1e-10, 1e-8, 1e-5, 1e-2)
_MAX_CG_ITERATIONS = 500
_PROXIMAL_STEPS = 10
_COLUMN_SWEEPS = 40


class Hessian(Protocol):
    """A Hessian that includes a ridge on its diagonal."""

    diagonal: Array
    max_deletions: int  # The maximum number of consecutive solves, each with fewer coefficients.

    def multiply(self, vector: Array) -> Array:
        """The product with a vector."""

    def solve(self, vector: Array, is_free: Array, accuracy: float) -> Array:
        """The inverse of the free coefficients' block, times the vector. `accuracy` is the relative residual."""

    def relax(self, l1: float, tolerance: float, coef: Array, gradient: Array) -> None:
        """Take cheap steps on the quadratic plus l1·‖coef‖₁, in place, which find the coefficients that are 0."""


def compute_dot(left: Array, right: Array) -> float:
    """The sum of the products, without BLAS."""
    return float(np.einsum("i,i->", left.ravel(), right.ravel()))


def get_class_weights(derivatives: Derivatives, first: int, second: int) -> Array:
    """Minus each row's Hessian entry for two different outputs, which is not negative."""
    assert derivatives.probabilities is not None
    return np.asarray(derivatives.curvatures[first] * derivatives.probabilities[second])


def invert_intercept_hessian(derivatives: Derivatives, damping: float) -> Array:
    """Of the shape (outputs, outputs). Adding a constant to every class's intercept changes nothing."""
    if derivatives.probabilities is None:
        return np.asarray(1 / (derivatives.curvatures.sum(keepdims=True) + damping))
    couplings = np.einsum("kn,ln->kl", derivatives.curvatures, derivatives.probabilities)
    np.fill_diagonal(couplings, 0)
    totals = couplings.sum(axis=1)
    # Curvature along that direction keeps the inverse from magnifying the rounding of gradients, which sum to 0.
    scaled_totals = totals / np.sqrt(totals.sum() + damping)
    hessian = np.diag(totals * (1 + _JITTERS[1]) + damping) - couplings + np.outer(scaled_totals, scaled_totals)
    return np.linalg.inv(hessian)


class _CholeskyFactor(NamedTuple):
    is_free: Array  # The coefficients that it covers.
    root: Array  # Lower triangular.


class GramHessian:
    """An explicit matrix, with the Cholesky factor of its last solve."""

    def __init__(self, matrix: Array, ridge: Array | float) -> None:
        self._matrix = matrix.copy()
        self._base_diagonal = np.maximum(matrix.diagonal(), 0) + np.finfo(float).tiny
        self.max_deletions = len(matrix)
        self.set_ridge(ridge)

    def set_ridge(self, ridge: Array | float) -> None:
        """Replace what is added to the diagonal."""
        self.diagonal = self._base_diagonal + ridge
        np.fill_diagonal(self._matrix, self.diagonal)
        self._factor: _CholeskyFactor | None = None

    def multiply(self, vector: Array) -> Array:
        """See `Hessian`. The kernel skips the vector's zeros."""
        product = np.zeros((1, vector.size))
        add_rows(Dense(as_readonly(self._matrix)), 0, vector.size, as_readonly(vector[np.newaxis]), 1, product)
        return np.asarray(product[0])

    def solve(self, vector: Array, is_free: Array, accuracy: float = 0) -> Array:
        """See `Hessian`."""
        self._factor = _CholeskyFactor(is_free, self._update_factor(is_free))
        free_values = vector[is_free]
        solve_cholesky(self._factor.root, free_values)
        solution = np.zeros(vector.size)
        solution[is_free] = free_values
        return solution

    def _update_factor(self, is_free: Array) -> Array:
        """Deleting a few coefficients from the last factor takes quadratic time, and a new one cubic."""
        if self._factor is None or (is_free > self._factor.is_free).any():
            return self._factorize(is_free)
        was_free, root = self._factor
        deleted = np.flatnonzero(~is_free[was_free])
        if deleted.size > 1 + len(root) // 40:
            return self._factorize(is_free)
        for index in deleted[::-1].tolist():
            smaller = np.empty((len(root) - 1, len(root) - 1))
            delete_from_cholesky(root, index, np.empty((len(root), 2)), smaller)
            root = smaller
        return root

    def _factorize(self, is_free: Array) -> Array:
        block = self._matrix.compress(is_free, axis=0).compress(is_free, axis=1)
        root = np.empty((1, *block.shape))
        for jitter in _JITTERS:
            np.fill_diagonal(block, self.diagonal[is_free] * (1 + jitter))
            compute_cholesky(block[np.newaxis], root)
            if np.isfinite(root[0].diagonal()).all():
                return np.asarray(root[0])
        return np.diag(np.sqrt(self.diagonal[is_free]))

    def relax(self, l1: float, tolerance: float, coef: Array, gradient: Array) -> None:
        """See `Hessian`. It sweeps for about as long as a factorization would take."""
        sweep_coordinates(self._matrix, l1, tolerance, 20 + int(np.count_nonzero(coef)) // 3, coef, gradient)


def compute_gram_hessian(matrix: Matrix, derivatives: Derivatives, intercept_inverse: Array | None) -> Array:
    """For `GramHessian`. `intercept_inverse` is None if there are no intercepts."""
    output_count = len(derivatives.first)
    width = matrix.shape[1]
    blocks = np.zeros((output_count, width + 1, output_count, width + 1))
    if output_count == 1:
        blocks[0, :, 0] = matrix.compute_gram(derivatives.curvatures[0])
    for first, second in itertools.combinations(range(output_count), 2):
        gram = matrix.compute_gram(get_class_weights(derivatives, first, second))
        blocks[first, :, second] = blocks[second, :, first] = -gram
        blocks[first, :, first] += gram
        blocks[second, :, second] += gram
    size = output_count * width
    hessian = blocks[:, :width, :, :width].reshape(size, size)
    if intercept_inverse is None:
        return hessian
    couplings = blocks[:, :width, :, width].reshape(size, output_count)
    return np.asarray(hessian - np.einsum("ik,jk->ij", np.einsum("ik,kl->il", couplings, intercept_inverse), couplings))


class ImplicitHessian:
    """Products with the design matrix, for too many coefficients to store the Hessian."""

    def __init__(self, matrix: Matrix, derivatives: Derivatives, intercept_inverse: Array | None, ridge: Array) -> None:
        self._matrix = matrix
        self._derivatives = derivatives
        self._intercept_inverse = intercept_inverse
        self._ridge = ridge
        probabilities = derivatives.probabilities
        weights = derivatives.curvatures if probabilities is None else derivatives.curvatures * (1 - probabilities)
        squares = matrix.sum_rows(weights, 2)
        if intercept_inverse is not None:
            totals = weights.sum(axis=1, keepdims=True) + np.finfo(float).tiny
            squares = np.maximum(squares - matrix.sum_rows(weights) ** 2 / totals, _JITTERS[1] * squares)
        self.diagonal = squares.ravel() + ridge + np.finfo(float).tiny
        self.max_deletions = 1
        self._step = 1.0

    def multiply(self, vector: Array) -> Array:
        """See `Hessian`."""
        margin_changes = self._matrix.multiply(vector.reshape(len(self._derivatives.first), -1))
        derivative_changes = self._derivatives.multiply(margin_changes)
        if self._intercept_inverse is not None:
            intercepts = np.einsum("kl,l->k", self._intercept_inverse, derivative_changes.sum(axis=1))
            derivative_changes = self._derivatives.multiply(margin_changes - intercepts[:, np.newaxis])
        return np.asarray(self._matrix.sum_rows(derivative_changes).ravel() + self._ridge * vector)

    def solve(self, vector: Array, is_free: Array, accuracy: float) -> Array:
        """See `Hessian`. By conjugate gradients, with the diagonal as the preconditioner."""
        scales = is_free / self.diagonal
        solution = np.zeros(vector.size)
        residual = vector.copy()
        direction = scales * residual
        norm = first_norm = compute_dot(residual, direction)
        for _ in range(_MAX_CG_ITERATIONS):
            if norm <= accuracy**2 * first_norm:
                break
            product = self.multiply(direction)
            curvature = compute_dot(direction, product)
            if curvature <= 0:
                break
            solution += norm / curvature * direction
            residual -= norm / curvature * product
            scaled = scales * residual
            previous_norm = norm
            norm = compute_dot(residual, scaled)
            direction = scaled + norm / previous_norm * direction
        return solution

    def relax(self, l1: float, tolerance: float, coef: Array, gradient: Array) -> None:
        """See `Hessian`. By proximal gradient steps, scaled by the diagonal, with backtracking."""
        for _ in range(_PROXIMAL_STEPS):
            steps = self._step / self.diagonal
            shifted = coef - steps * gradient
            change = np.sign(shifted) * np.maximum(np.abs(shifted) - steps * l1, 0) - coef
            product = self.multiply(change)
            limit = compute_dot(change, change / steps)
            curvature = compute_dot(change, product)
            if curvature <= 1.9 * limit:
                coef += change
                gradient += product
            if curvature > 0:
                self._step = min(self._step * limit / curvature, 2 * self._step, 1.0)


class SparseColumnHessian(ImplicitHessian):
    """For one output and a sparse matrix, whose coordinate steps each read one column (Yuan, Ho and Lin, 2012)."""

    def relax(self, l1: float, tolerance: float, coef: Array, gradient: Array) -> None:
        """See `Hessian`."""
        matrix = self._matrix
        curvatures = self._derivatives.curvatures
        means = np.zeros(coef.size)
        if self._intercept_inverse is not None:
            means = matrix.sum_rows(curvatures)[0] * np.sqrt(self._intercept_inverse[0, 0])
        columns = Columns(matrix.transpose_sparse(curvatures[0]), means, self.diagonal, self._ridge)
        start = coef.copy()
        offsets = gradient - self._ridge * start
        residuals = np.zeros(matrix.shape[0] + 1)
        features = np.arange(coef.size)
        for _ in range(_COLUMN_SWEEPS):
            if sweep_columns(columns, features, l1, tolerance, offsets, coef, residuals):
                break
        gradient += self.multiply(coef - start)
