"""The state of mini-batch descent between epochs."""

import numpy as np

from fastml._inputs.matrices import Random
from fastml._losses.kernels.class_losses import Softmax
from fastml._losses.kernels.losses import Logistic, Squared
from fastml._runtime.arrays import Array
from fastml.linear._problem import Model, Problem, allocate_coefficients, pad_coefficients, to_kernel_layout
from fastml.linear._sgd.batches import choose_batch_size
from fastml.linear._sgd.epochs import Batching, EpochRunner
from fastml.linear._sgd.optimizer_state import OptimizerState
from fastml.linear._sgd.preconditioner import Preconditioner, compute_feature_moments
from fastml.linear._sgd.settings import StepSettings
from fastml.linear._sgd.step_size import choose_preconditioner, compute_automatic_rate, estimate_target_statistics
from fastml.linear._sgd.update_rules import create_rule, reset_rule_momentum, restore_rule_state
from fastml.linear.kernels.rows import GROUP_SIZE
from fastml.linear.kernels.steps import LazyUpdates, StepState, finalize_epoch


class SgdSolver:
    """Holds the current coefficients, and the evaluated ones, which are the previous epoch's result.

    `previous_state` continues a stream. Without a `start`, it begins at the model that ignores the features.
    """

    def __init__(
        self,
        problem: Problem,
        settings: StepSettings,
        start: Model | None,
        random: Random,
        previous_state: OptimizerState | None,
    ) -> None:
        self.problem = problem
        self._settings = settings
        moments, entry_counts = compute_feature_moments(problem)
        total_row_count = problem.row_count
        if previous_state:
            moments = previous_state.moments + moments
            total_row_count += previous_state.row_count
        batching = _plan_batches(problem, settings, entry_counts)
        self.steps_per_epoch = batching.steps_per_epoch
        batch_size = batching.batch_size
        self._null_intercept, target_scale = estimate_target_statistics(problem, settings.has_intercept)

        preconditioner = choose_preconditioner(
            problem,
            settings,
            moments,
            entry_counts,
            target_scale,
            batch_size,
            has_lazy_updates=batching.lazy_updates is not None,
        )
        self.automatic_rate = compute_automatic_rate(problem, settings, preconditioner, batch_size)
        # With a smooth loss, whitened features and large batches, an epoch's mean is unbiased at the initial rate.
        is_whitened = preconditioner.inverse_covariance is not None
        is_smooth = isinstance(problem.loss, Logistic | Softmax | Squared)
        has_large_batches = 16 * preconditioner.squared_row_norm < batch_size
        self.is_unbiased_at_initial_rate = is_smooth and settings.should_average and is_whitened and has_large_batches

        self._state = self._build_step_state(preconditioner, target_scale)
        self._rule = create_rule(settings.optimizer, settings.momentum, self._state.coef_sums.size)
        if previous_state:
            restore_rule_state(self._rule, previous_state.rule)
        self.optimizer_state = OptimizerState(moments, None if is_whitened else self._rule, total_row_count)
        self._runner = EpochRunner(problem, settings, batching, self._rule, self._state, moments.variances, random)
        self.set_model(start or self._build_null_model())

    def _build_null_model(self) -> Model:
        return Model(np.zeros((self.problem.output_count, self.problem.design.shape[1])), self._null_intercept)

    def _build_step_state(self, preconditioner: Preconditioner, target_scale: float) -> StepState:
        settings = self._settings
        output_count = self.problem.output_count
        width = preconditioner.scales.size
        scales = pad_coefficients(preconditioner.scales)
        scales[-GROUP_SIZE] = settings.has_intercept
        if settings.has_adaptive_optimizer:
            np.sqrt(scales, out=scales)
        # Only the squared loss's gradient is proportional to the target, and adaptive optimizers cancel that too.
        is_scale_free = settings.has_adaptive_optimizer or not isinstance(self.problem.loss, Squared)
        if settings.should_normalize and is_scale_free:
            scales *= target_scale
        centers = np.empty(0)
        if preconditioner.centers is not None:
            centers = pad_coefficients(preconditioner.centers)[:-GROUP_SIZE]
        inverse_covariance: Array = np.empty((0, 0))
        if preconditioner.inverse_covariance is not None:
            inverse_covariance = pad_coefficients(preconditioner.inverse_covariance)
        return StepState(
            coefs=allocate_coefficients(2 * output_count, width),
            intercepts=np.zeros(2 * output_count),
            coef_sums=allocate_coefficients(output_count, width),
            l1_credits=allocate_coefficients(2 * output_count if settings.l1 else 0, width),
            centers=centers,
            scales=scales,
            inverse_covariance=inverse_covariance,
            scratch=np.zeros(inverse_covariance.shape[1]),
            l1=settings.l1,
            l2=settings.l2,
            steps_per_epoch=float(self.steps_per_epoch),
        )

    def set_model(self, model: Model) -> None:
        """Set both the current and the evaluated coefficients."""
        state = self._state
        output_count, width = model.coef.shape
        center_products = np.einsum("ij,j->i", model.coef, state.centers[:width]) if state.centers.size else 0
        state.coefs.fill(0)
        state.coefs[:output_count, :width] = model.coef
        state.coefs[:output_count, -GROUP_SIZE] = model.intercept + center_products
        state.intercepts[:output_count] = model.intercept
        self._l1_norm, self._squared_norm = finalize_epoch(state, False)

    def reset_momentum(self) -> None:
        """Clear what earlier steps would carry into the next: the momentum, the L1 credits and the gradients."""
        reset_rule_momentum(self._rule)
        self._state.l1_credits.fill(0)
        self._runner.clear_gradients()

    @property
    def model(self) -> Model:
        """A copy of the evaluated coefficients and intercepts."""
        output_count = self.problem.output_count
        coef = self._state.coefs[output_count:, : self.problem.design.shape[1]]
        return Model(coef.copy(), self._state.intercepts[output_count:].copy())

    @property
    def penalty(self) -> float:
        """The penalty of the evaluated coefficients."""
        return self._settings.l1 * self._l1_norm + self._settings.l2 * self._squared_norm / 2

    def compute_loss(self, problem: Problem) -> float:
        """The mean loss of the evaluated coefficients on the rows of `problem`."""
        return problem.compute_mean_loss(self._state.coefs, self._state.intercepts)

    def compute_null_loss(self, problem: Problem) -> float:
        """The mean loss on `problem` of the model that ignores the features."""
        return problem.compute_mean_loss(*to_kernel_layout(self._build_null_model()))

    def run_epoch(self, rate: float) -> float:
        """Visit each row once. Returns the objective of the model from before this epoch."""
        objective = self._runner.run_steps(rate) / self.problem.row_count + self.penalty
        self._l1_norm, self._squared_norm = finalize_epoch(self._state, self._settings.should_average)
        return objective


def _plan_batches(problem: Problem, settings: StepSettings, entry_counts: Array | None) -> Batching:
    """Updates are lazy if a sparse batch has far fewer entries than there are features."""
    step_count = -(-problem.row_count // (settings.batch_size or choose_batch_size(problem)))
    batch_size = -(-problem.row_count // step_count)
    width = problem.design.shape[1]
    lazy_updates = None
    if entry_counts is not None and 8 * batch_size * problem.entries_per_row < width and step_count > 1:
        lazy_updates = LazyUpdates(step_count / np.maximum(entry_counts, 1), np.zeros(width))
    return Batching(step_count, batch_size, lazy_updates)
