"""The loops over mini-batches: shared among threads, on one thread, or with one row in each batch.

In all of them, `weights` has the shape (rows,) and a mean of 1, and `rate` is the learning rate.
"""

import numpy as np

from fastml._inputs.kernels.features import Dense
from fastml._losses.kernels.class_losses import Loss
from fastml._losses.kernels.losses import RowLoss, compute_loss, compute_loss_derivative
from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline, kernel
from fastml._runtime.memory import get_span, prefetch
from fastml._runtime.simd import Lanes, fma, full, gather_as, load_as, sum_lanes, with_dtype, zeros
from fastml._runtime.team import claim_task, complete_task
from fastml._runtime.vector_math import load_weights
from fastml._runtime.weights import get_weight
from fastml.linear.kernels.gradient import EpochOrder, GradientInputs, GradientScratch, sum_epoch_range, sum_gradient
from fastml.linear.kernels.rows import GROUP_SIZE, Noise, load_features
from fastml.linear.kernels.steps import (
    LazyUpdates,
    StepState,
    reduce_gradients,
    update_coefficients,
    update_features,
    update_features_lazily,
)
from fastml.linear.kernels.update_rules import UpdateRule


@kernel
def run_parallel_batches(
    loss: Loss,
    inputs: GradientInputs,
    weights: Array | None,
    noise: Noise | None,
    rule: UpdateRule,
    state: StepState,
    order: EpochOrder,
    batch_offsets: Array,
    rate: float,
    gradients: Array,
    losses: Array,
    features_per_task: int,
    max_tasks: int,
    scratch: GradientScratch,
    task_counters: Array,
) -> None:
    """One thread's loop in `run_team`. It returns after `max_tasks`, so that Python can handle Ctrl-C.

    A batch has two phases: a gradient task for each partition of its rows, and then an update task for each block of
    `features_per_task` features. `batch_offsets` has the shape (batches + 1,), `gradients` (partitions, outputs,
    stride), and the output `losses` (batches, partitions).
    """
    partition_count = len(gradients)
    padded_width = state.coefs.shape[1] - GROUP_SIZE
    block_count = -(-padded_width // features_per_task)
    for _ in range(max_tasks):
        task = claim_task(task_counters, partition_count, block_count)
        if task < 0:
            break
        batch = task // (partition_count + block_count)
        task_in_batch = task % (partition_count + block_count)
        batch_start = batch_offsets[batch]
        batch_size = batch_offsets[batch + 1] - batch_offsets[batch]
        if task_in_batch < partition_count:
            start = batch_start + batch_size * task_in_batch // partition_count
            stop = batch_start + batch_size * (task_in_batch + 1) // partition_count
            gradient = gradients[task_in_batch]
            losses[batch, task_in_batch] = sum_epoch_range(
                loss, inputs, weights, noise, order, start, stop, scratch, gradient
            )
        else:
            start = (task_in_batch - partition_count) * features_per_task
            stop = min(start + features_per_task, padded_width)
            reduce_gradients(gradients, start, stop)
            update_features(rule, state, gradients, start, stop, rate, 1 / batch_size)
        complete_task(task_counters)


@kernel
def run_batches(
    loss: Loss,
    inputs: GradientInputs,
    weights: Array | None,
    noise: Noise | None,
    rule: UpdateRule,
    state: StepState,
    lazy_updates: LazyUpdates | None,
    row_indices: Array,
    batch_ends: Array,
    rate: float,
    planes: Array,
    gradients: Array,
) -> float:
    """Take one step for each batch, and return the total loss.

    `batch_ends`, of shape (batches,), holds offsets into `row_indices`. That and `planes` are as for `sum_gradient`.
    `gradients` is zeros of shape (1, outputs, stride).
    """
    losses = zeros(np.float64, GROUP_SIZE)
    start = 0
    gradient = gradients[0]
    for end in batch_ends:
        remaining = get_span(row_indices, start, row_indices.size - start)
        batch_size = end - start
        losses = losses + sum_gradient(loss, inputs, weights, noise, remaining, batch_size, planes, gradient)
        if lazy_updates is None:
            update_features(rule, state, gradients, 0, state.coefs.shape[1] - GROUP_SIZE, rate, 1 / batch_size)
        else:
            batch = get_span(remaining, 0, batch_size)
            update_features_lazily(rule, state, lazy_updates, inputs.rows, batch, gradients, rate, 1 / batch_size)
        start = end
    return float(sum_lanes(losses))


@kernel
def run_single_rows(
    loss: RowLoss,
    inputs: GradientInputs,
    weights: Array | None,
    noise: Noise | None,
    rule: UpdateRule,
    state: StepState,
    row_indices: Array,
    row_count: int,
    rate: float,
    evaluated_margins: Array,
) -> float:
    """As `run_batches`, for batches of one dense row, one output and a diagonal preconditioner.

    Each row depends on the previous step, so the gradient stays in registers, and the losses are computed a group at
    a time. `evaluated_margins` is finite scratch for `GROUP_SIZE` values.
    """
    rows, targets, _, intercepts = inputs
    zero = losses = zeros(np.float64, GROUP_SIZE)
    scalar = zeros(np.float64, 1)
    intercept_column = state.coefs.shape[1] - GROUP_SIZE
    current_sums = evaluated_sums = zero
    for feature in range(0, intercept_column, GROUP_SIZE):
        values = load_features(rows, noise, zero, row_indices[0], feature, False)
        coef = load_as(zero, state.coefs, feature)
        current_sums, evaluated_sums = _add_products(state, values, coef, feature, current_sums, evaluated_sums)
    for start in range(0, row_count, GROUP_SIZE):
        for lane in range(min(GROUP_SIZE, row_count - start)):
            row = row_indices[start + lane]
            next_row = row_indices[start + lane + 1]
            prefetch_row = row_indices[start + lane + GROUP_SIZE]
            prefetch((targets,), prefetch_row)
            margin = sum_lanes(current_sums) + state.coefs[0, intercept_column]
            evaluated_margins[lane] = sum_lanes(evaluated_sums)
            derivative = compute_loss_derivative(loss, full(scalar, targets[row]), full(scalar, margin))
            derivative = derivative * full(scalar, get_weight(weights, row))
            update_coefficients(rule, state, derivative, intercept_column, intercept_column, rate, 1.0, 0.0)
            current_sums, evaluated_sums = _update_from_row(
                rule, state, rows, noise, row, next_row, prefetch_row, sum_lanes(derivative), rate
            )
        group = load_as(with_dtype(zero, np.int64), row_indices, start)
        row_weights = load_weights(None, zero, start, row_count)
        margins = load_as(zero, evaluated_margins, 0) + full(zero, intercepts[1])
        if weights is not None:
            row_weights = row_weights * gather_as(zero, weights, group)
        losses = fma(row_weights, compute_loss(loss, gather_as(zero, targets, group), margins), losses)
    return float(sum_lanes(losses))


@inline
def _update_from_row(
    rule: UpdateRule,
    state: StepState,
    rows: Dense,
    noise: Noise | None,
    row: int,
    next_row: int,
    prefetch_row: int,
    derivative: float,
    rate: float,
) -> tuple[Lanes, Lanes]:
    """Take the step for `row`. The same loop computes the result: partial sums of the two margins of `next_row`."""
    zero = zeros(np.float64, GROUP_SIZE)
    current_sums = evaluated_sums = zero
    width = rows.values.shape[1]
    prefetch((rows.values,), prefetch_row * width)
    for feature in range(0, width, GROUP_SIZE):
        prefetch((rows.values,), prefetch_row * width + feature + GROUP_SIZE - 1)
        values = load_features(rows, noise, zero, row, feature, False)
        l2_gradient = load_as(zero, state.coefs, feature) * full(zero, state.l2)
        gradient = fma(_subtract_centers(state, values, feature), full(zero, derivative), l2_gradient)
        coef = update_coefficients(rule, state, gradient, feature, feature, rate, 1.0, state.l1)
        next_values = load_features(rows, noise, zero, next_row, feature, False)
        current_sums, evaluated_sums = _add_products(state, next_values, coef, feature, current_sums, evaluated_sums)
    return current_sums, evaluated_sums


@inline
def _subtract_centers(state: StepState, values: Lanes, feature: int) -> Lanes:
    return values - load_as(values, state.centers, feature) if state.centers.size else values


@inline
def _add_products(
    state: StepState, values: Lanes, coef: Lanes, feature: int, current_sums: Lanes, evaluated_sums: Lanes
) -> tuple[Lanes, Lanes]:
    """Add the centred `values` times the current `coef`, and the uncentred ones times the evaluated coefficients."""
    evaluated_coef = load_as(values, state.coefs, state.coefs.shape[1] + feature)
    centered = _subtract_centers(state, values, feature)
    return fma(centered, coef, current_sums), fma(values, evaluated_coef, evaluated_sums)
