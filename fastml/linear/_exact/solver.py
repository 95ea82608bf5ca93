"""Proximal Newton steps with a line search, until a certificate shows that the optimum is near.

For a smooth loss the certificate is the Newton decrement. For a non-smooth one it is a duality gap: the derivatives
that a step predicts make its end point stationary, so their linear bounds on the losses bound the optimum from below.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._losses.kernels.class_losses import ClassHinge
from fastml._losses.kernels.losses import Hinge, Squared
from fastml._runtime.arrays import Array
from fastml.linear._exact.curvature import MAX_GRAM_SIZE, Curvature
from fastml.linear._exact.derivatives import is_nonsmooth
from fastml.linear._exact.hessians import Hessian, ImplicitHessian, compute_dot
from fastml.linear._exact.interior import InteriorPoint, suits_interior_point
from fastml.linear._exact.matrix import Matrix, build_matrix
from fastml.linear._exact.objective import MeanLoss, Penalty
from fastml.linear._exact.quadratic import compute_violations, minimize_quadratic
from fastml.linear._problem import Model, Problem

# With L1, more features than this are narrowed to a working set.
_MIN_WORKING_SET = 64
_MIN_GRAM_EXPANSION = 30
_COOLING_FACTOR = 4
_WARM_START_COOLING_FACTOR = 8
# See `Curvature`.
_MIN_DAMPING = 1e-15
_FIRST_DAMPING = 1e-6
# An objective under this fraction of the null model's counts as an exact fit, for which only rounding is left.
_EXACT_FIT = 1e-14
_UNPENALIZED_EXACT_FIT = 1e-9
_MAX_SEARCH_STEPS = 40
# A run stops after this many consecutive iterations that each change the objective by this fraction of `tol`.
_MAX_STALLS = 20
_STALL_FRACTION = 1e-2


class Step(NamedTuple):
    """The changes that lead to the minimum of the quadratic model."""

    coef: Array
    intercept: Array
    margins: Array
    derivatives: Array  # The first derivatives that the model predicts at the step's end.
    gain: float  # The decrease of the objective's linearization, which is the squared Newton decrement without L1.


class NewtonSolver:
    """It keeps its coefficients, so that a later `solve` with another penalty starts from them."""

    def __init__(self, problem: Problem, has_intercept: bool, start: Model | None) -> None:
        self.problem = problem
        self._has_intercept = has_intercept
        self.matrix = build_matrix(problem.design, has_intercept)
        self.loss = MeanLoss(problem)
        self.means, self.variances = self._compute_moments()
        self.is_quadratic = isinstance(problem.loss, Squared)
        null_model = Model(np.zeros((problem.output_count, problem.design.shape[1])), self._fit_null_intercepts())
        null_margins = np.repeat(null_model.intercept[:, np.newaxis], problem.row_count, axis=1)
        self._null_loss = self.loss.evaluate(null_margins)
        self._margin_scale = 1.0
        if problem.targets.dtype.kind == "f":
            self._margin_scale = compute_dot(np.abs(null_margins - problem.targets), self.loss.row_weights) or 1.0
        self.temperature = self._margin_scale
        self._penalty = Penalty(0, 0)
        self._damping = _MIN_DAMPING
        self._quadratic_gram: Array | None = None
        self._interior: InteriorPoint | None = None
        self.step_length = 1.0
        self.set_model(start or null_model)

    def _fit_null_intercepts(self) -> Array:
        """The intercepts that are optimal, or nearly so, without features."""
        problem = self.problem
        if not self._has_intercept or isinstance(problem.loss, Hinge | ClassHinge):
            return np.zeros(problem.output_count)
        if problem.targets.dtype.kind == "f":
            mean = compute_dot(problem.targets, self.loss.row_weights)
            return np.array(
                [mean if self.is_quadratic else np.median(problem.targets[:: problem.row_count // 4096 + 1])]
            )
        fractions = np.bincount(problem.targets, self.loss.row_weights, max(problem.output_count, 2))
        logits = np.log(np.maximum(fractions, 0.1 / problem.row_count))
        return logits if problem.output_count > 1 else np.diff(logits)

    def cool_for_warm_start(self) -> None:
        """Start from a temperature that suits a model near the optimum."""
        self.temperature = self._margin_scale / _WARM_START_COOLING_FACTOR

    def compute_curvature(self) -> Curvature:
        """At the current margins."""
        return Curvature(
            self.loss.compute_derivatives(self.margins, self.temperature), self._has_intercept, self._damping
        )

    def _compute_moments(self) -> tuple[Array, Array]:
        """Of the matrix's columns. Without an intercept, they are taken about 0."""
        weights = self.loss.row_weights[np.newaxis]
        squares = self.matrix.sum_rows(weights, 2)[0]
        if not squares.max() < 1e200:
            self.problem.design.check_values()
        means = self.matrix.sum_rows(weights)[0] if self._has_intercept else np.zeros(squares.size)
        return means, np.maximum(squares - means**2, 1e-14 * squares)

    def set_model(self, model: Model) -> None:
        """Start from `model`."""
        self._coef = np.array(model.coef, np.float64)
        self._intercept = model.intercept + np.einsum("kj,j->k", self._coef, self.matrix.offsets)
        self.margins = self.matrix.multiply(self._coef) + self._intercept[:, np.newaxis]

    @property
    def model(self) -> Model:
        """Copies of the coefficients and intercepts, for the design as it was given."""
        return Model(self._coef.copy(), self._intercept - np.einsum("kj,j->k", self._coef, self.matrix.offsets))

    def compute_objective(self) -> float:
        """At the current coefficients."""
        return self.loss.evaluate(self.margins) + self._penalty.evaluate(self._coef)

    def solve(self, penalty: Penalty, tol: float, max_iter: int, observe: Callable[[float], bool]) -> bool:
        """Returns whether the objective is certified to be within the fraction `tol` of the optimum.

        `observe` gets the objective from before each iteration, once that has run, and ends the run with True.
        """
        self._penalty = penalty
        objective_floor = self._null_loss * (_EXACT_FIT if any(penalty) else _UNPENALIZED_EXACT_FIT)
        stall_count = 0
        if suits_interior_point(self.problem):
            self._interior = InteriorPoint(self.problem, self.loss.row_weights, self.margins, self.temperature)
        objective = self.compute_objective()
        for _ in range(max_iter):
            is_certified = objective <= tol * objective_floor or self._iterate(
                max(objective, objective_floor), objective_floor, tol
            )
            if observe(objective) or is_certified:
                return is_certified
            new_objective = self.compute_objective()
            stall_count = stall_count + 1 if abs(objective - new_objective) <= _STALL_FRACTION * tol * objective else 0
            if stall_count >= _MAX_STALLS:
                break
            objective = new_objective
        return False

    def _iterate(self, objective: float, objective_floor: float, tol: float) -> bool:
        """Take one step, and return whether its end is certified."""
        if self._interior is None:
            curvature = self.compute_curvature()
        else:
            curvature = Curvature(
                self._interior.compute_derivatives(tol * objective / 10), self._has_intercept, _MIN_DAMPING
            )
        step = self._find_step(curvature, objective, tol)
        if is_nonsmooth(self.problem.loss):
            is_certified = self._has_small_gap(step, objective_floor, tol)
        else:
            is_certified = self._has_small_decrement(step, objective, tol)
        if is_certified:
            self._apply_step(step, 1.0)
        elif self._interior is not None:
            self._apply_step(step, self._interior.advance(step.margins))
        else:
            should_cool = is_nonsmooth(self.problem.loss) and self._should_cool(step, curvature, tol * objective)
            self._apply_step(step, self._search_line(step))
            if should_cool:
                self.temperature /= _COOLING_FACTOR
        return is_certified

    def _has_small_decrement(self, step: Step, objective: float, tol: float) -> bool:
        """The decrement estimates twice the gap. The margin covers a loss that flattens, as on separable rows."""
        if step.gain <= tol * objective / 10:
            return self._bound_residual_gap(step) <= tol * objective / 2
        return self.is_quadratic and self._is_exact(step, tol)

    def _has_small_gap(self, step: Step, objective_floor: float, tol: float) -> bool:
        margins = self.margins + step.margins
        loss = self.loss.evaluate(margins)
        bound, excess = self.loss.compute_lower_bound(margins, step.derivatives)
        gap = loss - bound + excess * self._get_margin_range()
        allowed_gap = tol * max(loss + self._penalty.evaluate(self._coef + step.coef), objective_floor)
        return gap <= allowed_gap and gap + self._bound_residual_gap(step) <= allowed_gap

    def _should_cool(self, step: Step, curvature: Curvature, allowed_gap: float) -> bool:
        """Whether smoothing dominates the gap. Damping shrinks the gain, so the residual must be small too."""
        bound, _ = self.loss.compute_lower_bound(self.margins, curvature.derivatives.first)
        gap = self.loss.evaluate(self.margins) - bound
        return gap > max(2 * step.gain, allowed_gap / 2) and self._bound_residual_gap(step) <= 10 * gap

    def _is_exact(self, step: Step, tol: float) -> bool:
        """A quadratic model of the squared loss is exact, so only the error of its solution counts."""
        objective = self.loss.evaluate(self.margins + step.margins) + self._penalty.evaluate(self._coef + step.coef)
        return self._bound_residual_gap(step) <= tol * objective / 100

    def _get_margin_range(self) -> float:
        """How far the margins are taken to be from their optimum, at most."""
        return max(self._margin_scale, float(self.margins.std()))

    def _bound_residual_gap(self, step: Step) -> float:
        """The gap that remains because damping, rounding, an inexact solve or a working set prevent stationarity."""
        l1, l2 = self._penalty
        coef = self._coef + step.coef
        intercept_gradient = step.derivatives.sum(axis=1)
        gradient = self.compute_gradient(step.derivatives) + l2 * coef
        violations = np.abs(compute_violations(l1, coef, gradient))
        margin_range = self._get_margin_range()
        deviations = np.where(self.variances > 0, np.sqrt(self.variances), np.inf)  # A constant moves no margin.
        with np.errstate(over="ignore"):
            gaps = violations * (np.abs(coef) + margin_range / deviations)
            gap = (np.minimum(gaps, violations**2 / (2 * l2)) if l2 else gaps).sum()
        if l1:  # No coefficients as good as these have a larger norm than the objective over l1.
            gap = min(gap, 2 * violations.max() * self.compute_objective() / l1)
        if self._has_intercept:
            gap += np.abs(intercept_gradient).sum() * margin_range
        return float(gap)

    def _find_step(self, curvature: Curvature, objective: float, tol: float) -> Step:
        l1, l2 = self._penalty
        derivatives = curvature.derivatives
        intercept_gradient = derivatives.first.sum(axis=1)
        _, changes_from_intercepts = curvature.fit_intercepts(intercept_gradient)
        gradient = self.compute_gradient(derivatives.first + derivatives.multiply(changes_from_intercepts))
        gradient += l2 * self._coef
        columns = self._choose_working_set(gradient)
        matrix = self.matrix if columns.size == self.matrix.shape[1] else self.matrix.select_columns(columns)
        if self._suits_column_sweeps(matrix):
            hessian = curvature.build_column_hessian(matrix, l2, self.variances[columns])
        else:
            gram = self._get_cached_gram(curvature, matrix)
            hessian = curvature.build_hessian(matrix, l2, self.variances[columns], gram)
        coef = np.zeros(gradient.shape)
        coef[:, columns] = self._solve_model(hessian, self._coef[:, columns], gradient[:, columns], objective, tol)
        shifts = np.einsum("kj,j->k", coef, self.matrix.centers)
        intercept, margin_changes = curvature.fit_intercepts(
            intercept_gradient, matrix.multiply(coef[:, columns]) - shifts[:, np.newaxis]
        )
        penalty_change = (
            l2 * compute_dot(self._coef, coef) + l1 * (np.abs(self._coef + coef) - np.abs(self._coef)).sum()
        )
        predicted_derivatives = derivatives.first + derivatives.multiply(margin_changes)
        gain = -compute_dot(derivatives.first, margin_changes) - penalty_change
        return Step(coef, intercept - shifts, margin_changes, predicted_derivatives, gain)

    def _suits_column_sweeps(self, matrix: Matrix) -> bool:
        """With L1 and a smooth loss, where a Gram matrix would be far larger than the sparse one."""
        if (
            not (self._penalty.l1 and matrix.is_sparse)
            or self.problem.output_count > 1
            or is_nonsmooth(self.problem.loss)
        ):
            return False
        width = matrix.shape[1]
        return width > MAX_GRAM_SIZE or width**2 > _MIN_GRAM_EXPANSION * matrix.rows.values.size

    def compute_gradient(self, derivatives: Array) -> Array:
        """The loss's gradient with respect to the coefficients of the centred features."""
        return np.asarray(
            self.matrix.sum_rows(derivatives) - derivatives.sum(axis=1, keepdims=True) * self.matrix.centers
        )

    def _get_cached_gram(self, curvature: Curvature, matrix: Matrix) -> Array | None:
        """The Gram matrix of the squared loss is constant, so it is cached."""
        if not (self.is_quadratic and matrix is self.matrix and matrix.shape[1] <= MAX_GRAM_SIZE):
            return None
        if self._quadratic_gram is None:
            self._quadratic_gram = curvature.compute_gram(matrix)
        return self._quadratic_gram

    def _choose_working_set(self, gradient: Array) -> Array:
        """With L1, the nonzero features, and as many again of those with the largest violations."""
        width = gradient.shape[1]
        if not self._penalty.l1 or width <= _MIN_WORKING_SET:
            return np.arange(width)
        is_used = self._coef.any(axis=0)
        excess = np.abs(gradient).max(axis=0) - 0.8 * self._penalty.l1
        priorities = np.where(is_used, np.inf, excess / (np.sqrt(self.variances) + 1e-150))
        size = min(2 * int(is_used.sum()) + _MIN_WORKING_SET, max(int((priorities > 0).sum()), 1))
        return np.sort(np.argpartition(-priorities, size - 1)[:size])

    def _solve_model(self, hessian: Hessian, coef: Array, gradient: Array, objective: float, tol: float) -> Array:
        l1 = self._penalty.l1
        gradient = gradient.flatten()
        # Far from the optimum, an iterative solve need not be exact (Dembo, Eisenstat and Steihaug, 1982).
        violations = compute_violations(l1, coef.ravel(), gradient)
        accuracy = min(max(math.sqrt(compute_dot(violations, violations / hessian.diagonal) / objective), 1e-2), 0.1)
        if not l1:
            return -hessian.solve(gradient, np.ones(gradient.size, bool), accuracy).reshape(coef.shape)
        minimum = coef.flatten()
        accuracy = accuracy if isinstance(hessian, ImplicitHessian) else 0
        minimize_quadratic(hessian, l1, tol * l1 / 100, accuracy, minimum, gradient)
        return np.asarray(minimum.reshape(coef.shape) - coef)

    def _search_line(self, step: Step) -> float:
        """A length up to 1 at which the objective has fallen and is nearly flat. It needs only derivatives."""
        l1, l2 = self._penalty

        def compute_derivative_at(length: float) -> float:
            coef = self._coef + length * step.coef
            signs = np.where(coef == 0, -np.sign(step.coef), np.sign(coef))
            penalty_derivative = compute_dot(l2 * coef + l1 * signs, step.coef)
            return (
                self.loss.compute_directional_derivative(self.margins, step.margins, length, self.temperature)
                + penalty_derivative
            )

        if not step.gain > 0:
            return 0.0
        end_derivative = compute_derivative_at(1.0)
        # By convexity, the mean of the derivatives at 1/2 and 1 bounds the change of the objective from above.
        if end_derivative <= 1e-3 * step.gain or (
            end_derivative < step.gain / 4 and compute_derivative_at(0.5) + end_derivative < 0
        ):
            return 1.0
        low = 0.0
        high = 1.0
        for _ in range(_MAX_SEARCH_STEPS):
            length = math.sqrt(low * high) if low else high * min(high, 0.5)
            derivative = compute_derivative_at(length) if length else 0
            if derivative <= 0:
                low = length
            else:
                high = length
            if -step.gain / 4 <= derivative <= 0 or high < 1.2 * low:
                break
        return low

    def _apply_step(self, step: Step, length: float) -> None:
        """Take the fraction `length` of a step, and adapt the damping to it, as Levenberg and Marquardt do."""
        self.step_length = length
        if length:
            self._coef += length * step.coef
            self._intercept += length * step.intercept
            self.margins += length * step.margins
        if length < 0.2:
            self._damping = min(max(self._damping * 10, _FIRST_DAMPING), 1e3)
        elif length > 0.7:
            self._damping = max(self._damping / (10 if self._damping > _FIRST_DAMPING else 1000), _MIN_DAMPING)
