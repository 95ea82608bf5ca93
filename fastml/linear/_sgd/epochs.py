"""Run the steps of one epoch: draw its row order and its noise, and call the kernel that suits the batch size."""

from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.matrices import Random
from fastml._runtime.arrays import Array
from fastml._runtime.pool import split_blocks
from fastml._runtime.team import run_team
from fastml.linear._problem import Problem, allocate_coefficients, allocate_planes, pad_coefficients
from fastml.linear._sgd.batches import choose_partition_count
from fastml.linear._sgd.settings import StepSettings
from fastml.linear.kernels.batches import run_batches, run_parallel_batches, run_single_rows
from fastml.linear.kernels.gradient import EpochOrder, GradientInputs
from fastml.linear.kernels.rows import GROUP_SIZE, NOISE_BITS, Noise
from fastml.linear.kernels.steps import LazyUpdates, StepState
from fastml.linear.kernels.update_rules import UpdateRule

_FEATURES_PER_TASK = 1 << 15


class Batching(NamedTuple):
    """How an epoch is divided into steps."""

    steps_per_epoch: int
    batch_size: int  # The largest. Sizes differ by one at most.
    lazy_updates: LazyUpdates | None


class _KernelArguments(NamedTuple):
    """The leading arguments of every kernel in `kernels/batches.py`."""

    loss: Any  # As `Problem.loss`.
    inputs: GradientInputs
    weights: Array | None
    noise: Noise | None
    rule: UpdateRule
    state: StepState


class EpochRunner:
    """Updates `rule` and `state` in place. `variances`, of shape (features,), scales the Gaussian noise."""

    def __init__(
        self,
        problem: Problem,
        settings: StepSettings,
        batching: Batching,
        rule: UpdateRule,
        state: StepState,
        variances: Array,
        random: Random,
    ) -> None:
        self._problem = problem
        self._settings = settings
        self._batching = batching
        self._rule = rule
        self._state = state
        self._random = random
        # With the same batches in each epoch, the noise of a rare feature's steps cancels in their mean.
        self._should_reuse_order = problem.design.is_sparse and settings.batch_size is None and settings.should_average
        self._previous_order: EpochOrder | None = None
        self._partition_count = 1 if batching.lazy_updates else choose_partition_count(problem, batching.batch_size)
        gradients = allocate_coefficients(self._partition_count * problem.output_count, problem.design.shape[1])
        self._gradients = gradients.reshape(-1, *state.coef_sums.shape)
        self._planes = allocate_planes(problem.output_count)
        self._deviations = pad_coefficients(np.sqrt(variances)) if settings.has_input_noise else np.empty(0)

    def clear_gradients(self) -> None:
        """Remove any values that a diverged epoch left."""
        self._gradients.fill(0)

    def run_steps(self, rate: float) -> float:
        """Visit each row once, and return the total loss of the evaluated coefficients."""
        problem = self._problem
        state = self._state
        inputs = GradientInputs(problem.design.rows, problem.targets, state.coefs, state.intercepts)
        arguments = _KernelArguments(problem.loss, inputs, problem.weights, self._draw_noise(), self._rule, state)
        order = self._draw_order()
        is_one_margin_per_step = self._batching.batch_size == problem.output_count == 1
        if is_one_margin_per_step and not (problem.design.is_sparse or state.inverse_covariance.size):
            return self._run_single_rows(arguments, order, rate)
        if self._partition_count > 1:
            return self._run_in_parallel(arguments, order, rate)
        return self._run_serially(arguments, order, rate)

    def _draw_order(self) -> EpochOrder:
        """Shuffle chunks of consecutive rows, which are faster to read, if a batch still has hundreds of chunks."""
        problem = self._problem
        if not self._settings.should_shuffle or self._batching.steps_per_epoch == 1:
            return problem.build_order()
        if self._previous_order is None or not self._should_reuse_order:
            max_chunk_rows = int(min(self._batching.batch_size / 512, 1024 / (problem.entries_per_row + 1)))
            chunk_bits = max(max_chunk_rows.bit_length() - 1, 0)
            chunk_order = self._random.permutation(problem.row_count >> chunk_bits)
            self._previous_order = problem.build_order(chunk_order, chunk_bits)
        return self._previous_order

    def _draw_noise(self) -> Noise | None:
        if not self._settings.has_input_noise:
            return None
        dropout = self._settings.dropout
        noise = self._settings.noise
        pool_size = (1 << NOISE_BITS) + (0 if self._problem.design.is_sparse else self._deviations.size)
        factors = (self._random.random(pool_size) >= dropout) / (1 - dropout) if dropout else np.ones(pool_size)
        terms = self._random.normal(0, noise, pool_size) if noise else np.zeros(pool_size)
        centers = self._state.centers if self._state.centers.size else np.zeros(self._deviations.size)
        return Noise(factors, terms - terms.mean(), centers, self._deviations)

    def _compute_batch_offsets(self, steps: slice) -> Array:
        """The position at which the batch of each of `steps` starts, and then the end of the last."""
        min_size, remainder = divmod(self._problem.row_count, self._batching.steps_per_epoch)
        step_indices = np.arange(steps.start, steps.stop + 1)
        return np.asarray(step_indices * min_size + np.minimum(step_indices, remainder))

    def _split_steps(self) -> list[slice]:
        """The steps of each serial kernel call. Python handles Ctrl-C between the calls."""
        rows_per_call = min(16 * self._problem.rows_per_task, 1 << 16)
        return split_blocks(self._batching.steps_per_epoch, rows_per_call // self._batching.batch_size)

    def _run_single_rows(self, arguments: _KernelArguments, order: EpochOrder, rate: float) -> float:
        def run_block(steps: slice) -> float:
            row_indices = self._problem.list_rows(steps, order)
            return run_single_rows(*arguments, row_indices, steps.stop - steps.start, rate, self._planes)

        return sum(map(run_block, self._split_steps()))

    def _run_serially(self, arguments: _KernelArguments, order: EpochOrder, rate: float) -> float:
        lazy_updates = self._batching.lazy_updates
        total_loss = 0.0
        for steps in self._split_steps():
            offsets = self._compute_batch_offsets(steps)
            row_indices = self._problem.list_rows(slice(int(offsets[0]), int(offsets[-1])), order)
            batch_ends = offsets[1:] - offsets[0]
            total_loss += run_batches(
                *arguments, lazy_updates, row_indices, batch_ends, rate, self._planes, self._gradients
            )
        return total_loss

    def _run_in_parallel(self, arguments: _KernelArguments, order: EpochOrder, rate: float) -> float:
        step_count = self._batching.steps_per_epoch
        offsets = self._compute_batch_offsets(slice(0, step_count))
        max_tasks = 64 * self._problem.rows_per_task * self._partition_count // self._batching.batch_size + 1
        losses = np.empty((step_count, self._partition_count))
        padded_width = self._state.coefs.shape[1] - GROUP_SIZE
        are_features_coupled = self._state.centers.size or self._state.inverse_covariance.size
        features_per_task = padded_width if are_features_coupled else _FEATURES_PER_TASK

        def run_tasks(task_counters: Array) -> None:
            scratch = self._problem.allocate_scratch()
            run_parallel_batches(
                *arguments,
                order,
                offsets,
                rate,
                self._gradients,
                losses,
                features_per_task,
                max_tasks,
                scratch,
                task_counters,
            )

        tasks_per_step = self._partition_count + -(-padded_width // features_per_task)
        run_team(run_tasks, step_count * tasks_per_step, self._partition_count)
        return float(losses.sum())
