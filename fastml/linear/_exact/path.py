"""Fits for a decreasing sequence of penalties, each warm-started from the previous one."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from fastml._runtime.arrays import Array
from fastml.linear._exact.curvature import MAX_GRAM_SIZE
from fastml.linear._exact.hessians import compute_dot
from fastml.linear._exact.least_squares import GramLeastSquares, LeastSquares, SparseLeastSquares
from fastml.linear._exact.objective import Penalty
from fastml.linear._exact.solver import NewtonSolver
from fastml.linear._problem import Model

# A penalty this large keeps every coefficient at 0, whatever the scale of the features.
_NULL_PENALTY = Penalty(1e150, 0)


class PathSolver:
    """Solves for one penalty after another. The constructor fits the intercepts alone."""

    def __init__(self, solver: NewtonSolver, tol: float, max_iter: int) -> None:
        self._solver = solver
        self._tol = tol
        self._max_iter = max_iter
        if not solver.is_quadratic:
            solver.solve(_NULL_PENALTY, min(tol, 1e-8), max_iter, lambda _: False)
        self._curvature = solver.compute_curvature()
        self._null_gradient = solver.compute_gradient(self._curvature.derivatives.first)

    @property
    def max_l1(self) -> float:
        """The smallest L1 penalty at which every coefficient is 0."""
        return float(np.abs(self._null_gradient).max())

    def solve(self, penalties: list[Penalty]) -> Iterator[tuple[Model, bool]]:
        """Each model, and whether it is certified."""
        least_squares = self._build_least_squares()
        if least_squares is None:
            return map(self._solve_on_rows, penalties)
        return self._solve_least_squares(least_squares, penalties)

    def _build_least_squares(self) -> LeastSquares | None:
        solver = self._solver
        if solver.is_quadratic and solver.matrix.shape[1] <= MAX_GRAM_SIZE:
            return GramLeastSquares(self._curvature.compute_gram(solver.matrix), self._null_gradient[0])
        if solver.is_quadratic and solver.matrix.is_sparse:
            row_weights = solver.loss.row_weights
            return SparseLeastSquares(
                solver.matrix, row_weights, self._null_gradient[0], solver.means, solver.variances
            )
        return None

    def _solve_on_rows(self, penalty: Penalty) -> tuple[Model, bool]:
        self._solver.cool_for_warm_start()
        is_certified = self._solver.solve(penalty, self._tol, self._max_iter, lambda _: False)
        return self._solver.model, is_certified

    def _solve_least_squares(
        self, least_squares: LeastSquares, penalties: list[Penalty]
    ) -> Iterator[tuple[Model, bool]]:
        """Newton's method refines any fit that the duality gap does not certify."""
        solver = self._solver
        null_loss = solver.loss.evaluate(solver.margins)
        objective = null_loss
        null_intercept = solver.model.intercept
        means = solver.means + solver.matrix.offsets
        knots = deque([(self.max_l1, np.zeros(means.size))], maxlen=2)
        for penalty in penalties:
            coef = _extrapolate_path(knots, penalty.l1)
            # The gap is about the largest violation times the coefficients' L1 norm, plus its square.
            tolerance = min(self._tol * objective / (3 * np.abs(coef).sum() + 1e-300), self._tol**0.5 * penalty.l1 / 10)
            gradient = least_squares.minimize(penalty, float(tolerance), coef)
            objective, gap = _compute_objective_and_gap(null_loss, self._null_gradient[0], penalty.l1, coef, gradient)
            model = Model(coef[np.newaxis], null_intercept - compute_dot(coef, means))
            is_certified = gap <= self._tol * objective
            if not is_certified:
                solver.set_model(model)
                model, is_certified = self._solve_on_rows(penalty)
            knots.append((penalty.l1, model.coef[0]))
            yield model, is_certified


def _extrapolate_path(knots: Sequence[tuple[float, Array]], l1: float) -> Array:
    """From the last two L1 penalties and their coefficients. The lasso's path is linear until a sign changes."""
    older_l1, older_coef = knots[0]
    last_l1, last_coef = knots[-1]
    fraction = min((last_l1 - l1) / (older_l1 - last_l1), 1) if older_l1 > last_l1 else 0
    coef = last_coef + fraction * (last_coef - older_coef)
    return np.where(coef * last_coef > 0, coef, 0.0)


def _compute_objective_and_gap(
    null_loss: float, null_gradient: Array, l1: float, coef: Array, gradient: Array
) -> tuple[float, float]:
    """The lasso's duality gap, with the residuals scaled to be feasible. An L2 penalty counts as more rows."""
    smooth_term = null_loss + compute_dot(null_gradient + gradient, coef) / 2
    objective = smooth_term + l1 * float(np.abs(coef).sum())
    if not (l1 > 0 and objective > 1e-8 * null_loss):  # The difference above would have lost too many digits.
        return objective, np.inf
    scale = l1 / max(float(np.abs(gradient).max()), l1)
    dual_objective = scale * (2 * null_loss + compute_dot(null_gradient, coef)) - scale**2 * smooth_term
    return objective, objective - dual_objective
