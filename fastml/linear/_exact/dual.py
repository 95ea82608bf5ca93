"""Dual coordinate ascent for the hinge with an L2 penalty (Hsieh and others, 2008), for many coefficients.

The dual has no term for an unpenalized intercept, and is badly conditioned under a weak penalty. So each iteration adds
a proximal term about the last model. The certificate is the duality gap of the objective without that term.
Scores have the shape (rows, classes), and that of a row's true class has the margin of 1 subtracted.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml.linear._exact.hessians import compute_dot
from fastml.linear._exact.matrix import build_matrix
from fastml.linear._exact.objective import MeanLoss
from fastml.linear._problem import Model, Problem
from fastml.linear.kernels.dual_hinge import DualRows, DualState, sweep_rows
from fastml.linear.kernels.newton import sum_row_squares

# The square of the constant feature that stands for the intercept, over the mean squared norm of the rows.
_INTERCEPT_SCALE = 0.05
# An iteration's sweeps compute this many times as many scores as a pass over all the rows and classes.
_SWEEP_WORK = 2
_MAX_SWEEPS = 50
# The sweeps aim at a margin larger by this fraction of `tol`, so that rows of separable classes end with no loss.
_EXTRA_MARGIN = 1 / 8


class Gap(NamedTuple):
    """The objective, and the two terms of the bound on its distance from the optimum."""

    objective: float
    complementarity: float
    stationarity: float


class DualSolver:
    """Two classes get a row of coefficients each, whose difference is the model."""

    step_length = 1.0

    def __init__(self, problem: Problem, l2: float, has_intercept: bool) -> None:
        self._is_binary = problem.output_count == 1
        self._l2 = 2 * l2 if self._is_binary else l2
        self._has_intercept = has_intercept
        self._matrix = build_matrix(problem.design, has_intercept)
        weights = MeanLoss(problem).row_weights
        self._means = self._matrix.sum_rows(weights[np.newaxis])[0] * has_intercept  # Zeros without an intercept.
        self._rows, self._intercept_scale = self._build_dual_rows(problem, weights)
        class_count = max(problem.output_count, 2)
        self._is_target = self._rows.targets[:, np.newaxis] == np.arange(class_count)
        self._coef = np.zeros((class_count, self._means.size))
        self._intercepts = np.zeros(class_count)  # For the centred rows.
        self._multipliers = np.zeros(self._is_target.shape)
        # At this penalty, a step on a typical row moves its multipliers through their full range.
        balanced_l2 = compute_dot(self._rows.squared_norms, weights) / problem.row_count / 3
        self._proximal_weight = max(balanced_l2 - self._l2, 0)
        self._max_proximal_weight = 10 * self._proximal_weight
        self._random = np.random.default_rng(0)

    def _build_dual_rows(self, problem: Problem, weights: Array) -> tuple[DualRows, float]:
        squares = np.empty(problem.row_count)
        sum_row_squares(self._matrix.rows, np.zeros(self._means.size), squares)
        if not squares.max() < 1e200:
            problem.design.check_values()
        mean_products = self._matrix.multiply(self._means[np.newaxis])[0]
        mean_square = compute_dot(self._means, self._means)
        centered_squares = np.maximum(squares - 2 * mean_products + mean_square, 1e-14 * squares) + 1e-100
        scale = _INTERCEPT_SCALE * compute_dot(centered_squares, weights) if self._has_intercept else 0.0
        factors = scale + mean_square - mean_products
        targets = problem.targets.astype(np.int64)
        return DualRows(targets, weights, mean_products, factors, centered_squares + scale), scale

    @property
    def model(self) -> Model:
        """Copies of the coefficients and intercepts, for the design as it was given."""
        intercepts = self._intercepts - np.einsum("kj,j->k", self._coef, self._matrix.offsets + self._means)
        if self._is_binary:
            return Model(np.diff(self._coef, axis=0), np.diff(intercepts))
        return Model(self._coef.copy(), intercepts)

    def solve(self, tol: float, max_iter: int, observe: Callable[[float], bool]) -> bool:
        """As `NewtonSolver.solve`."""
        scores = -self._is_target.astype(np.float64)
        is_candidate = np.ones(scores.shape, bool)
        gradient = np.zeros(self._coef.shape)
        objective = 1.0
        for _ in range(max_iter):
            self._run_sweeps(is_candidate, gradient, 1 + _EXTRA_MARGIN * tol)
            gradient = self._matrix.sum_rows(self._multipliers.T) - np.outer(self._multipliers.sum(axis=0), self._means)
            previous_scores = scores
            scores = self._compute_scores()
            gap = self._compute_gap(scores, gradient)
            is_certified = bool(gap.complementarity + gap.stationarity <= tol * gap.objective)
            if observe(objective) or is_certified:
                return is_certified
            objective = gap.objective
            changes = np.abs(scores - previous_scores)
            lowest = self._find_lowest_supports(scores)
            is_candidate = scores >= lowest[:, np.newaxis] - changes.mean()
            violations = np.maximum(scores.max(axis=1) - lowest - _EXTRA_MARGIN * tol, 0)
            is_active = (scores >= lowest[:, np.newaxis]).sum(axis=1) > 1
            self._adjust_proximal_weight(float(violations.sum()), float(changes[is_active].mean(axis=1).sum()), gap)
        return False

    def _compute_scores(self) -> Array:
        intercepts = self._intercepts - np.einsum("kj,j->k", self._coef, self._means)
        return np.ascontiguousarray(self._matrix.multiply(self._coef).T + intercepts - self._is_target)

    def _find_lowest_supports(self, scores: Array) -> Array:
        """Each row's lowest score among the classes whose multiplier can decrease. At the optimum, none is higher."""
        can_decrease = self._multipliers + self._is_target * self._rows.weights[:, np.newaxis] > 0
        return np.asarray(scores.min(axis=1, where=can_decrease, initial=np.inf))

    def _compute_gap(self, scores: Array, gradient: Array) -> Gap:
        loss = compute_dot(scores.max(axis=1) - scores[self._is_target], self._rows.weights)
        objective = loss + self._l2 * compute_dot(self._coef, self._coef) / 2
        # The intercepts are taken to be within the scores' deviation of their optimum.
        intercept_gap = 0.0
        if self._has_intercept:
            intercept_gap = np.abs(self._multipliers.sum(axis=0)).sum() * max(1, scores.std())
        residual = gradient + self._l2 * self._coef
        complementarity = loss - compute_dot(self._multipliers, scores)
        return Gap(objective, complementarity, intercept_gap + compute_dot(residual, residual) / (2 * self._l2))

    def _adjust_proximal_weight(self, total_violation: float, total_change: float, gap: Gap) -> None:
        """A larger proximal term makes the sweeps converge sooner, and the iterations later."""
        if total_violation < 0.3 * total_change or gap.stationarity > 30 * gap.complementarity:
            self._proximal_weight /= 2
        elif total_violation > total_change:
            self._proximal_weight = min(1.3 * (self._proximal_weight + self._l2 / 10), self._max_proximal_weight)

    def _run_sweeps(self, is_candidate: Array, gradient: Array, margin: float) -> None:
        """Start from the model that the multipliers imply under the new proximal term."""
        step = 1 / (self._l2 + self._proximal_weight)
        coef = step * (self._proximal_weight * self._coef - gradient)
        intercepts = self._intercepts - step * self._intercept_scale * self._multipliers.sum(axis=0)
        intercepts -= np.einsum("kj,j->k", coef, self._means)
        state = DualState(coef, np.zeros(len(coef)), intercepts, self._multipliers, is_candidate)
        candidate_counts = is_candidate.sum(axis=1)
        active = np.flatnonzero(candidate_counts > 1)
        scores_per_sweep = candidate_counts[active].sum() + 1
        for _ in range(min(_SWEEP_WORK * is_candidate.size // scores_per_sweep + 1, _MAX_SWEEPS)):
            sweep_rows(self._matrix.rows, self._rows, state, self._random.permutation(active), step, margin)
        self._coef = coef - np.outer(state.mean_factors, self._means)
        self._intercepts = intercepts + np.einsum("kj,j->k", self._coef, self._means)
