"""Run a fit from unchecked options: choose the solver, report its progress, and build the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.design import Design, as_design
from fastml._inputs.matrices import Random, as_random
from fastml._inputs.options import as_positive
from fastml._inputs.splits import choose_holdout
from fastml._progress import open_progress_bar
from fastml._runtime.arrays import Array
from fastml._warnings import warn
from fastml.linear._arguments import InitialModel, as_model, as_problem
from fastml.linear._exact.strategy import ExactFit, ExactPlan
from fastml.linear._options import (
    DescentOptions,
    apply_defaults,
    build_schedule,
    build_step_settings,
    choose_solver,
    describe_failure,
)
from fastml.linear._problem import Model, Problem, to_kernel_layout
from fastml.linear._sgd.control import SgdFit
from fastml.linear._sgd.optimizer_state import OptimizerState
from fastml.linear._sgd.settings import Schedule
from fastml.linear._sgd.solver import SgdSolver

# Mini-batch steps count as converged within this fraction of the optimum.
_SGD_GAP = 1e-3
_MAX_CHECK_ITERATIONS = 400


@dataclass(frozen=True)
class DescentResult:
    """A linear model, in the units of `X` and `y`.

    Attributes
    ----------
    coef : ndarray of shape (n_features,), or (n_classes, n_features)
        One row serves a regression, and two classes unless the loss is "softmax". It scores the larger label.
    intercept : float, or ndarray of shape (n_classes,)
    classes : ndarray or None
        The sorted labels.
    history : ndarray of shape (n_epochs,)
        The objective on the training rows at the start of each epoch.
    validation_history : ndarray
        With early stopping, the mean loss on the held-out rows at the end of each epoch.
    n_epochs : int
        The epochs, or an exact solver's iterations.
    converged : bool
        Whether a certificate shows that the objective is within 0.1% of the optimum, or `tol` for an exact solver.
    rate : float
        The latest rate, before any inverse scaling; or the length of an exact solver's latest step.
    target_scale : float
        The unit of `y` that the default `alpha` and `delta` were taken in. It is 1 if neither depends on it.
    """

    coef: Array
    intercept: Any
    classes: Array | None
    history: Array
    validation_history: Array
    n_epochs: int
    converged: bool
    rate: float
    target_scale: float = 1.0


class FitOutcome(NamedTuple):
    """A result, and the state that a stream needs to continue from it."""

    result: DescentResult
    optimizer_state: OptimizerState | None


class StreamState(NamedTuple):
    """What earlier calls of `partial_fit` determined. Passing one limits a fit to one epoch."""

    classes: Array | None = None
    optimizer_state: OptimizerState | None = None
    target_scale: float | None = None


@dataclass
class Monitor:
    """Reports each iteration to the progress bar and to the user's callback."""

    callback: Callable[[DescentResult], bool | None] | None
    advance_progress: Callable[[str, float], None] | None
    classes: Array | None
    target_scale: float
    is_stopped: bool = False

    def observe(self, fit: SgdFit | ExactFit, get_model: Callable[[], Model]) -> bool:
        """Returns whether the callback stops the fit."""
        if self.advance_progress:
            self.advance_progress("objective", fit.history[-1])
        self.is_stopped = bool(self.callback and self.callback(self.build_result(fit, get_model())))
        return self.is_stopped

    def build_result(self, fit: SgdFit | ExactFit, model: Model) -> DescentResult:
        """With one output, the result has no axis for the outputs."""
        is_multiclass = len(model.coef) > 1
        return DescentResult(
            coef=model.coef if is_multiclass else model.coef[0],
            intercept=model.intercept if is_multiclass else model.intercept.item(),
            classes=self.classes,
            history=np.array(fit.history),
            validation_history=np.array(fit.validation_history),
            n_epochs=len(fit.history),
            converged=fit.converged,
            rate=fit.rate,
            target_scale=self.target_scale,
        )


def fit_linear(
    design: Design,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    options: DescentOptions,
    initial: InitialModel,
    warning_category: type[Warning],
    validation_data: object = None,
    stream: StreamState | None = None,
    default_delta: float = 1.0,
) -> FitOutcome:
    """The implementation of `gradient_descent`. `default_delta` is Huber's threshold for a target of unit scale."""
    schedule = build_schedule(options)
    random = as_random(options.random_state)
    is_stream = stream is not None
    previous = stream or StreamState()
    problem, classes = as_problem(design, y, options.loss, 1.0, sample_weight, options.class_weight, previous.classes)
    problem.check_excluded_rows()
    problem, penalty, target_scale = apply_defaults(problem, options, default_delta, previous.target_scale)
    settings = build_step_settings(options, penalty, has_validation_data=validation_data is not None)
    solver_name = choose_solver(options, problem, penalty, is_incremental=validation_data is not None or is_stream)
    held_out = None
    if validation_data is not None:
        held_out = _as_validation_problem(validation_data, problem, classes, options)
    elif options.early_stopping:
        problem, held_out = _split_holdout(problem, options.validation_fraction, classes is not None, random)
    start = None
    if initial.coef is not None or initial.intercept is not None:
        start = as_model(initial, problem, "coef_init", "intercept_init")
    exact_plan = ExactPlan(solver_name, penalty, settings.has_intercept, schedule.tol or 0.0, schedule.max_epochs)

    with open_progress_bar(options.verbose, "Descent", schedule.max_epochs) as advance_progress:
        monitor = Monitor(options.callback, advance_progress, classes, target_scale)
        if solver_name == "sgd":
            solver = SgdSolver(problem, settings, start, random, previous.optimizer_state)
            sgd_fit = _build_sgd_fit(solver, schedule, held_out, is_stream)
            model = sgd_fit.run(lambda _: monitor.observe(sgd_fit, lambda: solver.model))
            is_successful = sgd_fit.has_stopped
            if sgd_fit.has_stopped and not (held_out or settings.has_input_noise):
                sgd_fit.converged = _is_near_optimum(problem, model, exact_plan)
                is_successful = sgd_fit.converged
            outcome = FitOutcome(monitor.build_result(sgd_fit, model), solver.optimizer_state)
        else:
            exact_fit = ExactFit(problem, exact_plan)
            model = exact_fit.run(start, lambda: monitor.observe(exact_fit, lambda: exact_fit.model))
            is_successful = exact_fit.converged
            outcome = FitOutcome(monitor.build_result(exact_fit, model), None)
    if not (is_successful or monitor.is_stopped or is_stream or schedule.tol is None):
        warn(describe_failure(solver_name, outcome.result.n_epochs, schedule.max_epochs), warning_category)
    return outcome


def _build_sgd_fit(solver: SgdSolver, schedule: Schedule, held_out: Problem | None, is_stream: bool) -> SgdFit:
    fit = SgdFit(solver, schedule._replace(max_epochs=1) if is_stream else schedule, held_out)
    if is_stream and schedule.policy != "constant":  # A stream has no plateau, so its rate decays with its length.
        fit.rate *= (solver.problem.row_count / solver.optimizer_state.row_count) ** schedule.power
    return fit


def _is_near_optimum(problem: Problem, model: Model, plan: ExactPlan) -> bool:
    """A plateau does not prove convergence, so compare `model` with an exact solver's optimum."""

    def compute_objective(candidate: Model) -> float:
        return problem.compute_mean_loss(*to_kernel_layout(candidate)) + plan.penalty.evaluate(candidate.coef)

    exact_fit = ExactFit(problem, plan._replace(solver="auto", tol=_SGD_GAP / 10, max_iter=_MAX_CHECK_ITERATIONS))
    optimum = exact_fit.run(None, lambda: False)
    return exact_fit.converged and compute_objective(model) <= (1 + 0.9 * _SGD_GAP) * compute_objective(optimum)


def _as_validation_problem(
    validation_data: object, problem: Problem, classes: Array | None, options: DescentOptions
) -> Problem:
    """The user's rows for early stopping, with the loss and the classes of `problem`."""
    if not isinstance(validation_data, tuple | list) or len(validation_data) not in (2, 3):
        raise ValueError("validation_data must be (X, y) or (X, y, sample_weight)")
    X, y, *optional_weights = validation_data
    sample_weight = optional_weights[0] if optional_weights else None
    design = as_design(X)
    design.check_values()
    if design.shape[1] != problem.design.shape[1]:
        raise ValueError(f"validation_data has {design.shape[1]} features, but X has {problem.design.shape[1]}")
    held_out, _ = as_problem(design, y, options.loss, 1.0, sample_weight, options.class_weight, classes)
    return held_out._replace(loss=problem.loss)


def _split_holdout(
    problem: Problem, validation_fraction: float, is_stratified: bool, random: Random
) -> tuple[Problem, Problem]:
    """The rows for training, and those held out for early stopping."""
    problem.design.check_values()
    rows = problem.subset if problem.subset.size else np.arange(problem.row_count)
    fraction = as_positive(validation_fraction, "validation_fraction", 1)
    strata = problem.targets[rows] if is_stratified else None
    is_held_out = choose_holdout(rows.size, fraction, strata, None, random)
    return problem.with_subset(rows[~is_held_out]), problem.with_subset(rows[is_held_out])
