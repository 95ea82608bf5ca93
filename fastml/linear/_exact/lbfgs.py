"""L-BFGS for smooth objectives, preconditioned by the Hessian of a sample of the rows.

An iteration is one fused pass over the data, where Newton's method takes several and a Gram matrix. The Hessian of
all the rows is at least the sample's contribution to it, so the sample's Newton decrement, divided by its fraction
of the weight, is a certificate. A point has the shape (outputs, features + 1), with the intercepts last.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from fastml._runtime.arrays import Array
from fastml.linear._exact.hessians import GramHessian, compute_dot
from fastml.linear._exact.solver import NewtonSolver
from fastml.linear._problem import Model, Problem
from fastml.linear.kernels.rows import GROUP_SIZE

_HISTORY_LENGTH = 10
_MAX_HALVINGS = 6
# The preconditioner is computed again once the margins have moved this far, in root mean square.
_MAX_MARGIN_SHIFT = 0.5


class HessianPreconditioner:
    """The inverse of the Hessian at a solver's current model, or of its diagonal if it is too large for a matrix."""

    def __init__(self, solver: NewtonSolver, l2: float) -> None:
        self._matrix = solver.matrix
        self._curvature = solver.compute_curvature()
        self._hessian = self._curvature.build_hessian(solver.matrix, l2, solver.variances)
        self.margins = solver.margins.copy()
        self.is_exact = isinstance(self._hessian, GramHessian)

    def apply(self, gradient: Array) -> Array:
        """The inverse times a gradient."""
        matrix = self._matrix
        intercept_gradient = gradient[:, -1]
        _, margin_changes = self._curvature.fit_intercepts(intercept_gradient)
        derivative_changes = self._curvature.derivatives.multiply(margin_changes)
        reduced = (
            gradient[:, :-1] - intercept_gradient[:, np.newaxis] * matrix.offsets + matrix.sum_rows(derivative_changes)
        )
        if self.is_exact:
            coef = self._hessian.solve(reduced.ravel(), np.ones(reduced.size, bool), 0).reshape(reduced.shape)
        else:
            coef = reduced / self._hessian.diagonal.reshape(reduced.shape)
        intercept_step, _ = self._curvature.fit_intercepts(intercept_gradient, -matrix.multiply(coef))
        return np.column_stack([coef, -intercept_step - np.einsum("kj,j->k", coef, matrix.offsets)])


class LbfgsSolver:
    """`sample` solves the same problem on a `sample_fraction` of the weight, and holds the start."""

    def __init__(self, problem: Problem, l2: float, sample: NewtonSolver, sample_fraction: float) -> None:
        self._problem = problem
        self._l2 = l2
        self._sample = sample
        self._sample_fraction = sample_fraction
        self._preconditioner = HessianPreconditioner(sample, l2)
        self._history: deque[tuple[Array, Array]] = deque(maxlen=_HISTORY_LENGTH)
        self._point = np.column_stack(sample.model)
        self.step_length = 1.0

    @property
    def model(self) -> Model:
        """Copies of the coefficients and intercepts."""
        return Model(self._point[:, :-1].copy(), self._point[:, -1].copy())

    def step_on_sample(self) -> None:
        """A Newton step on the sample, from a start near its optimum. It costs a fraction of a pass."""
        _, gradient = self._evaluate(self._sample.problem, self._point)
        self._point -= self._preconditioner.apply(gradient)

    def _evaluate(self, problem: Problem, point: Array) -> tuple[float, Array]:
        coef = point[:, :-1]
        with np.errstate(all="ignore"):
            loss, padded_gradient = problem.compute_loss_and_gradient(Model(coef, point[:, -1]))
        gradient = np.column_stack(
            [padded_gradient[:, : coef.shape[1]] + self._l2 * coef, padded_gradient[:, -GROUP_SIZE]]
        )
        return loss + self._l2 * compute_dot(coef, coef) / 2, gradient

    def solve(self, tol: float, max_iter: int, observe: Callable[[float], bool]) -> bool:
        """As `NewtonSolver.solve`. It also stops where no step descends, or where it cannot certify a result."""
        objective, gradient = self._evaluate(self._problem, self._point)
        if not np.isfinite(objective + gradient.sum()):
            self._problem.design.check_values()
        for _ in range(max_iter):
            direction = self._find_direction(gradient)
            if self._is_certified(gradient, tol * objective):
                self._point += direction
                observe(objective)
                return True
            is_flat = -compute_dot(direction, gradient) <= 1e-3 * tol * objective * self._sample_fraction
            result = None if is_flat else self._search_line(objective, gradient, direction)
            if result is None or observe(objective):
                break
            objective, gradient = result
        return False

    def _is_certified(self, gradient: Array, allowed_gap: float) -> bool:
        if not self._preconditioner.is_exact:
            return False
        self._sample.set_model(self.model)
        margin_shifts = self._sample.margins - self._preconditioner.margins
        if (
            not self._sample.is_quadratic
            and compute_dot(margin_shifts, margin_shifts) > _MAX_MARGIN_SHIFT**2 * margin_shifts.size
        ):
            self._preconditioner = HessianPreconditioner(self._sample, self._l2)
        decrement = compute_dot(gradient, self._preconditioner.apply(gradient))
        return decrement <= allowed_gap * min(2 * self._sample_fraction, 0.1)

    def _find_direction(self, gradient: Array) -> Array:
        """The two-loop recursion (Nocedal, 1980)."""
        vector = gradient.copy()
        factors = []
        for step, gradient_change in reversed(self._history):
            factors.append(compute_dot(step, vector) / compute_dot(step, gradient_change))
            vector -= factors[-1] * gradient_change
        vector = self._preconditioner.apply(vector)
        if self._history and not self._preconditioner.is_exact:
            step, gradient_change = self._history[-1]
            vector *= compute_dot(step, gradient_change) / compute_dot(
                gradient_change, self._preconditioner.apply(gradient_change)
            )
        for (step, gradient_change), factor in zip(self._history, reversed(factors), strict=True):
            vector += (factor - compute_dot(gradient_change, vector) / compute_dot(step, gradient_change)) * step
        return -vector

    def _search_line(self, objective: float, gradient: Array, direction: Array) -> tuple[float, Array] | None:
        """Move by Armijo's rule, and return the new objective and gradient."""
        for halvings in range(_MAX_HALVINGS):
            self.step_length = 4.0**-halvings
            step = self.step_length * direction
            new_objective, new_gradient = self._evaluate(self._problem, self._point + step)
            if new_objective <= objective + 1e-4 * compute_dot(step, gradient):
                self._point += step
                if compute_dot(step, new_gradient - gradient) > 0:
                    self._history.append((step, new_gradient - gradient))
                return new_objective, new_gradient
        return None
