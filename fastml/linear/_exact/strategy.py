"""Choose the exact method for a problem, and its start."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._losses.kernels.class_losses import ClassHinge
from fastml._losses.kernels.losses import Hinge
from fastml._runtime.arrays import Array, as_readonly
from fastml.linear._exact.curvature import MAX_GRAM_SIZE
from fastml.linear._exact.derivatives import is_nonsmooth
from fastml.linear._exact.dual import DualSolver
from fastml.linear._exact.lbfgs import LbfgsSolver
from fastml.linear._exact.matrix import sample_centers, select_rows
from fastml.linear._exact.objective import Penalty
from fastml.linear._exact.solver import NewtonSolver
from fastml.linear._problem import Model, Problem
from fastml.linear._sgd.preconditioner import sample_rows

# A sample with this many rows for each coefficient has a Hessian within about 20% of that of all the rows.
_HESSIAN_ROWS = 100
_START_ROWS = 12
_MIN_SAMPLE_ROWS = 2048
# A sample only saves time if it is under this fraction of the rows.
_MAX_SAMPLE_FRACTION = 1 / 6
_SAMPLE_TOL = 1e-2
# Rounding leaves no tighter certificate.
MIN_TOL = 1e-12
_MAX_SAMPLE_ITERATIONS = 30
# Where a sample misleads L-BFGS, as on rare features, Newton's method takes over after this many iterations.
_MAX_AUTOMATIC_LBFGS_ITERATIONS = 8
# Likewise after dual coordinate ascent, which is slow where the features have very different scales.
_MAX_DUAL_ITERATIONS = 200


class ExactPlan(NamedTuple):
    """The checked options of an exact fit."""

    solver: str
    penalty: Penalty
    has_intercept: bool
    tol: float
    max_iter: int


class ExactFit:
    """One run, whose attributes an observer may read after each iteration."""

    def __init__(self, problem: Problem, plan: ExactPlan) -> None:
        self._problem = problem
        self._plan = plan._replace(tol=max(plan.tol, MIN_TOL))
        self._coefficient_count = problem.output_count * (problem.design.shape[1] + 1)
        self._solver: NewtonSolver | LbfgsSolver | DualSolver
        self._is_stopped = False
        self.history: list[float] = []
        self.validation_history: list[float] = []
        self.converged = False

    @property
    def model(self) -> Model:
        """Adding a constant to every class's score changes nothing, so the intercepts are centred."""
        coef, intercept = self._solver.model
        if len(coef) == 1:
            return Model(coef, intercept)
        if not self._plan.penalty.l1:
            coef = coef - coef.mean(axis=0)
        return Model(coef, intercept - intercept.mean())

    @property
    def rate(self) -> float:
        """The length of the latest step."""
        return self._solver.step_length

    def run(self, start: Model | None, observe: Callable[[], bool]) -> Model:
        """Run to the end, or until `observe` returns True."""

        def record_objective(objective: float) -> bool:
            self.history.append(objective)
            self._is_stopped = observe()
            return self._is_stopped

        plan = self._plan
        sample_solver = self._solve_small_sample() if start is None else None
        start = sample_solver.model if sample_solver else start
        if plan.solver == "lbfgs" or (plan.solver == "auto" and self._suits_lbfgs()):
            self._solver = self._build_lbfgs(start, is_start_from_sample=sample_solver is not None)
            iteration_limit = (
                plan.max_iter if plan.solver == "lbfgs" else min(plan.max_iter, _MAX_AUTOMATIC_LBFGS_ITERATIONS)
            )
            self.converged = self._solver.solve(plan.tol, iteration_limit, record_objective)
            start = self._solver.model
        elif start is None and self._suits_dual():
            self._solver = DualSolver(copy_included_rows(self._problem), plan.penalty.l2, plan.has_intercept)
            self.converged = self._solver.solve(plan.tol, min(plan.max_iter, _MAX_DUAL_ITERATIONS), record_objective)
            start = self._solver.model
        if not (self.converged or self._is_stopped) and len(self.history) < plan.max_iter:
            self._solver = NewtonSolver(copy_included_rows(self._problem), plan.has_intercept, start)
            if start is not None:
                self._solver.cool_for_warm_start()
            self.converged = self._solver.solve(
                plan.penalty, plan.tol, plan.max_iter - len(self.history), record_objective
            )
        return self.model

    def _choose_sample(self, rows_per_coefficient: int) -> Array | None:
        size = max(rows_per_coefficient * self._coefficient_count, _MIN_SAMPLE_ROWS)
        is_small = size <= _MAX_SAMPLE_FRACTION * self._problem.row_count and self._coefficient_count <= MAX_GRAM_SIZE
        return sample_rows(self._problem, size) if is_small else None

    def _suits_lbfgs(self) -> bool:
        """Many rows whose Gram matrix is dense, and a smooth objective."""
        problem = self._problem
        if self._plan.penalty.l1 or is_nonsmooth(problem.loss) or self._choose_sample(_HESSIAN_ROWS) is None:
            return False
        if problem.design.is_sparse:
            return False
        _, is_mostly_constant = sample_centers(problem.design.rows.values)
        return not is_mostly_constant

    def _suits_dual(self) -> bool:
        """The hinge with an L2 penalty, and too many coefficients for a Gram matrix."""
        l1, l2 = self._plan.penalty
        is_hinge = isinstance(self._problem.loss, Hinge | ClassHinge)
        return self._plan.solver != "newton" and is_hinge and l1 == 0 < l2 and self._coefficient_count > MAX_GRAM_SIZE

    def _solve_small_sample(self) -> NewtonSolver | None:
        """A start for a large problem."""
        rows = self._choose_sample(_START_ROWS)
        if rows is None or (self._problem.targets.dtype.kind == "f" and not is_nonsmooth(self._problem.loss)):
            return None
        solver = NewtonSolver(copy_rows(self._problem, rows), self._plan.has_intercept, None)
        solver.solve(self._plan.penalty, _SAMPLE_TOL, _MAX_SAMPLE_ITERATIONS, lambda _: False)
        return solver

    def _build_lbfgs(self, start: Model | None, is_start_from_sample: bool) -> LbfgsSolver:
        problem = self._problem
        rows = self._choose_sample(_HESSIAN_ROWS)
        sample = copy_included_rows(problem) if rows is None else copy_rows(problem, rows)
        sample_weight = sample.row_count if rows is None or problem.weights is None else problem.weights[rows].sum()
        sample_solver = NewtonSolver(sample, self._plan.has_intercept, start)
        solver = LbfgsSolver(problem, self._plan.penalty.l2, sample_solver, sample_weight / problem.row_count)
        if rows is not None and (is_start_from_sample or start is None):
            solver.step_on_sample()
        return solver


def copy_rows(problem: Problem, rows: Array) -> Problem:
    """The problem on a copy of the given rows, whose values are checked."""
    design = select_rows(problem.design, rows)
    try:
        design.check_values()
    except ValueError:
        problem.design.check_values()  # This reports the row's index in the user's matrix.
        raise
    weights = None if problem.weights is None else as_readonly(problem.weights[rows] / problem.weights[rows].mean())
    targets = as_readonly(np.ascontiguousarray(problem.targets[rows]))
    return Problem(design, problem.loss, problem.output_count, targets, weights)


def copy_included_rows(problem: Problem) -> Problem:
    """The problem without its rows of weight 0."""
    return copy_rows(problem, problem.subset) if problem.subset.size else problem
