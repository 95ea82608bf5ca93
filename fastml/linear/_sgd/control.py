"""The decisions between epochs: how to change the rate, when to stop, and how to recover from divergence."""

import math
from collections.abc import Callable

from fastml.linear._problem import Model, Problem
from fastml.linear._sgd.preconditioner import sample_rows
from fastml.linear._sgd.settings import Schedule
from fastml.linear._sgd.solver import SgdSolver

_DEFAULT_TOL = 1e-4
_RATE_DIVISOR = 4
_RATE_GROWTH = 1.25
# The automatic rate grows after this many consecutive epochs of improvement.
_MIN_IMPROVEMENTS_FOR_GROWTH = 3
# An objective this many times the best means that the automatic rate has grown too far.
_OVERSHOOT_RATIO = 1.2
# Small data gives noisy objectives but cheap epochs, so a plateau takes more of them. The same holds for epochs of
# few steps, in which momentum does not reach its steady state.
_MAX_SMALL_DATA_ROWS = 50_000
_MAX_PLATEAU_EPOCHS = 10
_VALIDATION_PLATEAU_EPOCHS = 10
# An objective this many times the null model's has diverged: during the run, and at its end.
_DIVERGENCE_RATIO = 100
_FINAL_DIVERGENCE_RATIO = 2
_SAMPLE_ROWS = 2048


class PlateauDetector:
    """Counts the epochs since a value last fell by the fraction `tol` of itself.

    Below `floor_fraction` times the first value, the required decrease stays constant.
    """

    def __init__(self, tol: float, plateau_epochs: int, floor_fraction: float) -> None:
        self._tol = tol
        self._plateau_epochs = plateau_epochs
        self._floor_fraction = floor_fraction
        self._floor = 0.0
        self.best_value = math.inf  # As of the last sufficient decrease.
        self.stalled_epochs = 0

    def record_value(self, value: float) -> bool:
        """Returns whether `value` completes a plateau."""
        if math.isinf(self.best_value):
            self._floor = self._floor_fraction * value
        if value + self._tol * max(value, self._floor) < self.best_value:
            self.best_value = value
            self.stalled_epochs = 0
        else:
            self.stalled_epochs += 1
        return self.stalled_epochs >= self._plateau_epochs


class SgdFit:
    """One run. An epoch measures the objective that the previous one reached, so decisions lag by one epoch."""

    def __init__(self, solver: SgdSolver, schedule: Schedule, held_out: Problem | None) -> None:
        self._solver = solver
        self._schedule = schedule
        self._held_out = held_out
        self.rate = schedule.initial_rate or solver.automatic_rate
        self.has_stopped = False
        self.converged = False  # A plateau does not prove convergence, so the caller sets this.
        self.history: list[float] = []
        self.validation_history: list[float] = []

        problem = solver.problem
        tol = _DEFAULT_TOL if schedule.tol is None else schedule.tol
        # An exact fit's loss never stops falling: a regression's into rounding, and a classifier's as its margins grow.
        floor_fraction = 1e-12 if problem.targets.dtype.kind == "f" else 0.05
        self._training_plateau = PlateauDetector(tol, self._choose_plateau_epochs(), floor_fraction)
        validation_epochs = schedule.plateau_epochs or _VALIDATION_PLATEAU_EPOCHS
        self._validation_plateau = PlateauDetector(tol, validation_epochs, floor_fraction)
        self._sample = problem
        if problem.row_count > _SAMPLE_ROWS:
            self._sample = problem._replace(subset=sample_rows(problem, _SAMPLE_ROWS))

        self._best_model = solver.model
        self._best_validation_model = self._best_model
        self._best_objective = math.inf
        self._reference_objective = 0.0  # Divergence is relative to this.
        self._objective_at_last_reduction = math.inf
        self._consecutive_improvements = 0
        self._ineffective_reductions = 0  # Consecutive reductions of the rate without an improvement.
        self._max_ineffective_reductions = self._choose_max_ineffective_reductions()

    def _choose_plateau_epochs(self) -> int:
        """For the training objective. With early stopping, the user's number applies to the held-out loss instead."""
        if self._schedule.plateau_epochs and not self._held_out:
            return self._schedule.plateau_epochs
        epoch_count = max(_MAX_SMALL_DATA_ROWS // self._solver.problem.row_count, 32 // self._solver.steps_per_epoch, 1)
        return min(epoch_count, _MAX_PLATEAU_EPOCHS)

    def _choose_max_ineffective_reductions(self) -> int:
        if self._solver.problem.row_count <= _MAX_SMALL_DATA_ROWS:
            return 2
        is_automatic = self._schedule.initial_rate is None
        return 0 if self._solver.is_unbiased_at_initial_rate and is_automatic and not self._held_out else 1

    def run(self, observe: Callable[[SgdFit], bool] | None) -> Model:
        """Run to the end, or until `observe`, which is called after each epoch, returns True."""
        schedule = self._schedule
        for epoch in range(1, schedule.max_epochs + 1):
            self._run_epoch(self.rate / epoch**schedule.power if schedule.policy == "invscaling" else self.rate)
            if (observe and observe(self)) or self.has_stopped:
                break
        if self._held_out and self.validation_history:
            return self._best_validation_model
        return self._choose_final_model()

    def _run_epoch(self, rate: float) -> None:
        solver = self._solver
        evaluated_model = solver.model
        objective = solver.run_epoch(rate)
        if not self.history:
            self._reference_objective = max(objective, solver.compute_null_loss(self._sample))
        self.history.append(objective)
        if objective < self._best_objective:
            self._best_model = evaluated_model
            self._best_objective = objective
        if self._held_out:
            self._record_validation_loss(solver.compute_loss(self._held_out))
        self._adjust_rate(objective)

    def _record_validation_loss(self, loss: float) -> None:
        if loss < min(filter(math.isfinite, self.validation_history), default=math.inf):
            self._best_validation_model = self._solver.model
        self.validation_history.append(loss)
        self.has_stopped = self._validation_plateau.record_value(loss if math.isfinite(loss) else math.inf)

    def _adjust_rate(self, objective: float) -> None:
        plateau = self._training_plateau
        may_grow = self._schedule.initial_rate is None and self._schedule.policy == "adaptive"
        if not objective <= _DIVERGENCE_RATIO * self._reference_objective:  # NaN counts as divergence.
            if self._schedule.initial_rate is not None:
                raise self._build_divergence_error()
            self._restart_from_best(_RATE_DIVISOR)
        elif plateau.record_value(objective):
            self._handle_plateau(objective)
        elif may_grow and objective > _OVERSHOOT_RATIO * self._best_objective:
            self._restart_from_best(2)
        elif may_grow and not plateau.stalled_epochs and self._consecutive_improvements >= _MIN_IMPROVEMENTS_FOR_GROWTH:
            self.rate *= _RATE_GROWTH  # Steady progress means that the curvature here is below its maximum.
        self._consecutive_improvements = 0 if plateau.stalled_epochs else self._consecutive_improvements + 1

    def _handle_plateau(self, objective: float) -> None:
        """Reduce the rate, and stop once reductions no longer improve the objective."""
        plateau = self._training_plateau
        has_improved = plateau.best_value < self._objective_at_last_reduction
        self._ineffective_reductions = 0 if has_improved else self._ineffective_reductions + 1
        is_adaptive = self._schedule.policy == "adaptive"
        if is_adaptive:
            should_stop = self._ineffective_reductions >= self._max_ineffective_reductions
        else:
            should_stop = not self._held_out
        if should_stop and self._schedule.tol is not None:
            self.has_stopped = True
        elif is_adaptive and self._schedule.initial_rate is None and objective > 1.01 * self._best_objective:
            self._restart_from_best(_RATE_DIVISOR)
        elif is_adaptive:
            self.rate /= _RATE_DIVISOR
        self._objective_at_last_reduction = plateau.best_value
        plateau.stalled_epochs = -1  # The next objective still results from the old rate.

    def _restart_from_best(self, rate_divisor: float) -> None:
        self.rate /= rate_divisor
        self._solver.set_model(self._best_model)
        self._solver.reset_momentum()

    def _choose_final_model(self) -> Model:
        """The last model, or the best if that is clearly better. No epoch has evaluated the last, so a sample does."""
        solver = self._solver
        last_model = solver.model
        last_objective = solver.compute_loss(self._sample) + solver.penalty
        solver.set_model(self._best_model)
        best_objective = solver.compute_loss(self._sample) + solver.penalty
        is_automatic = self._schedule.initial_rate is None
        if not is_automatic:
            max_objective = _FINAL_DIVERGENCE_RATIO * max(best_objective, solver.compute_null_loss(self._sample))
            if not last_objective <= max_objective:
                raise self._build_divergence_error()
            if last_objective < math.inf:
                return last_model
        max_ratio = 1 if is_automatic and self._sample is solver.problem else 1.05  # Allows for sampling error.
        return last_model if last_objective <= best_objective * max_ratio else self._best_model

    def _build_divergence_error(self) -> ValueError:
        return ValueError(
            f"descent diverged with eta0={self._schedule.initial_rate:g}; lower it, or leave it as None for the rate"
            f" that suits this data and batch size, {self._solver.automatic_rate:.2g}"
        )
