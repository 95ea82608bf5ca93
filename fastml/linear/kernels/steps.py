"""Update the coefficients from a batch's gradient. `rows.py` describes the layout.

The intercept in `coefs` is that of the centred features, which decouples it from the other coefficients.
`gradients` has the shape (partitions, outputs, stride), and holds sums over a batch's rows, which `inverse_batch_size`
converts to means. An update reads the first partition's, and resets it to zero.
"""

from typing import NamedTuple

import numpy as np

from fastml._inputs.kernels.features import Sparse
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline, kernel
from fastml._runtime.memory import copy_rows, fill_zeros, get_segment, get_span
from fastml._runtime.simd import Lanes, add_in_any_order, fma, full, load_as, select, store, sum_lanes, zeros
from fastml.linear.kernels.rows import GROUP_SIZE
from fastml.linear.kernels.update_rules import UpdateRule, apply_cumulative_l1, compute_direction


class StepState(NamedTuple):
    """Everything that a step reads and writes, except the update rule's state."""

    coefs: Array  # (2 * outputs, stride). The current coefficients, and then the evaluated ones.
    intercepts: Array  # (2 * outputs,), for uncentred rows.
    coef_sums: Array  # (outputs, stride). The sum of the current coefficients over the epoch's steps.
    l1_credits: Array  # (2 * outputs, stride), for `apply_cumulative_l1`. Empty without L1.
    centers: Array  # (padded features,). Empty if the features are not centred.
    scales: Array  # (stride,). Multiplies each coefficient's step.
    inverse_covariance: Array  # (features, stride). Multiplies the gradient first, unless it is empty.
    scratch: Array  # (stride,), for the product with `inverse_covariance`.
    l1: float
    l2: float
    steps_per_epoch: float


class LazyUpdates(NamedTuple):
    """For small batches of sparse rows, whose steps update only the features that the batch has entries for.

    Each entry stands for an equal fraction of its feature's steps in an epoch, and applies their penalty.
    """

    steps_per_entry: Array  # (features,)
    pending_steps: Array  # (features,). The sum of `steps_per_entry` over a batch. Zero between batches.


@inline
def update_coefficients(
    rule: UpdateRule,
    state: StepState,
    gradient: Lanes,
    offset: int,
    column: int,
    rate: float,
    step_count: float,
    l1: float,
) -> Lanes:
    """Update and return the vector of coefficients at the flat `offset`, which is in `column`.

    The update counts as `step_count` steps for the L1 penalty and for the epoch's mean.
    """
    scale = load_as(gradient, state.scales, column) * full(gradient, rate)
    direction, gain = compute_direction(rule, gradient, offset)
    coef: Lanes = load_as(gradient, state.coefs, offset) - scale * direction
    if l1:
        step_shrinkage = scale * gain * full(coef, l1)
        shrinkage = step_shrinkage * full(coef, step_count)
        max_credit = step_shrinkage * full(coef, state.steps_per_epoch)
        coef = apply_cumulative_l1(coef, shrinkage, max_credit, state.l1_credits, offset)
    store(state.coefs, offset, coef)
    store(state.coef_sums, offset, fma(coef, full(coef, step_count), load_as(coef, state.coef_sums, offset)))
    return coef


@inline
def _load_and_clear(like: Lanes, gradients: Array, offset: int) -> Lanes:
    gradient: Lanes = load_as(like, gradients, offset)
    store(gradients, offset, full(like, 0))
    return gradient


@inline
def _update_intercept(
    rule: UpdateRule, state: StepState, gradients: Array, output: int, rate: float, inverse_batch_size: float
) -> float:
    """Returns the intercept's mean gradient."""
    scalar = zeros(np.float64, 1)
    column = state.coefs.shape[1] - GROUP_SIZE
    offset = output * state.coefs.shape[1] + column
    gradient = _load_and_clear(scalar, gradients, offset) * full(scalar, inverse_batch_size)
    update_coefficients(rule, state, gradient, offset, column, rate, 1.0, 0.0)
    state.intercepts[output] = state.coefs[output, column]
    return float(sum_lanes(gradient))


@inline
def reduce_gradients(gradients: Array, start: int, stop: int) -> None:
    """Move the features from `start` to `stop` of each partition into the first. A `start` of 0 adds the intercept."""
    zero = zeros(np.float64, GROUP_SIZE)
    partition_count, output_count, stride = gradients.shape
    for partition in range(1, partition_count):
        for output in range(output_count):
            # A negative `feature` stands for the intercept, which saves a branch and a second loop body.
            for feature in range(start - GROUP_SIZE * (start == 0), stop, GROUP_SIZE):
                offset = output * stride + select(feature < 0, stride - GROUP_SIZE, feature)
                source_offset = partition * output_count * stride + offset
                sums = load_as(zero, gradients, offset) + _load_and_clear(zero, gradients, source_offset)
                store(gradients, offset, sums)


@inline
def _consume_gradient(
    state: StepState, gradients: Array, offset: int, feature: int, inverse_batch_size: float, intercept_gradient: float
) -> Lanes:
    """A vector of the mean gradient for centred features, with the L2 penalty. It clears the source."""
    zero = zeros(np.float64, GROUP_SIZE)
    coef = load_as(zero, state.coefs, offset)
    l2 = full(zero, state.l2)
    gradient: Lanes = fma(coef, l2, _load_and_clear(zero, gradients, offset) * full(zero, inverse_batch_size))
    if state.centers.size:
        gradient = fma(load_as(zero, state.centers, feature), full(zero, -intercept_gradient), gradient)
    return gradient


@inline
def update_features(
    rule: UpdateRule, state: StepState, gradients: Array, start: int, stop: int, rate: float, inverse_batch_size: float
) -> None:
    """Update the features from `start` to `stop`, and the intercept too if `start` is 0.

    With `centers` or `inverse_covariance`, the range must cover all the features.
    """
    for output in range(gradients.shape[1]):
        output_offset = output * state.coefs.shape[1]
        center_products = zeros(np.float64, GROUP_SIZE)
        intercept_gradient = (
            0.0 if start else _update_intercept(rule, state, gradients, output, rate, inverse_batch_size)
        )
        # The product with `inverse_covariance` needs the complete gradient. Without one, this range is empty.
        for feature in range(start, stop * (state.inverse_covariance.size > 0), GROUP_SIZE):
            offset = output_offset + feature
            gradient = _consume_gradient(state, gradients, offset, feature, inverse_batch_size, intercept_gradient)
            store(state.scratch, feature, gradient)
        for feature in range(start, stop, GROUP_SIZE):
            offset = output_offset + feature
            if state.inverse_covariance.size:
                gradient = _multiply_by_inverse(state, feature)
            else:
                gradient = _consume_gradient(state, gradients, offset, feature, inverse_batch_size, intercept_gradient)
            coef = update_coefficients(rule, state, gradient, offset, feature, rate, 1.0, state.l1)
            if state.centers.size:
                center_products = fma(load_as(center_products, state.centers, feature), coef, center_products)
        if state.centers.size:
            state.intercepts[output] -= sum_lanes(center_products)


@inline
def _multiply_by_inverse(state: StepState, feature: int) -> Lanes:
    """The vector of ``scratch @ inverse_covariance`` that starts at `feature`."""
    matrix = state.inverse_covariance
    sums: Lanes = zeros(np.float64, GROUP_SIZE)
    for row in range(len(matrix)):
        sums = fma(load_as(sums, matrix, row * matrix.shape[1] + feature), full(sums, state.scratch[row]), sums)
    return sums


@inline
def update_features_lazily(
    rule: UpdateRule,
    state: StepState,
    lazy_updates: LazyUpdates,
    rows: Sparse,
    batch: Array,
    gradients: Array,
    rate: float,
    inverse_batch_size: float,
) -> None:
    """Update the intercepts, and the features that have an entry in the rows whose indices are in `batch`."""
    scalar = zeros(np.float64, 1)
    for row in batch:
        for column in get_segment(rows.columns, rows.offsets, row):
            lazy_updates.pending_steps[as_unsigned(column)] += lazy_updates.steps_per_entry[as_unsigned(column)]
    for row in batch:
        for column in get_segment(rows.columns, rows.offsets, row):
            step_count = lazy_updates.pending_steps[as_unsigned(column)]
            lazy_updates.pending_steps[as_unsigned(column)] = 0
            for output in range(gradients.shape[1] * (step_count > 0)):  # No iterations for a repeated column.
                offset = output * state.coefs.shape[1] + column
                l2_gradient = load_as(scalar, state.coefs, offset) * full(scalar, state.l2 * step_count)
                gradient = fma(
                    _load_and_clear(scalar, gradients, offset), full(scalar, inverse_batch_size), l2_gradient
                )
                update_coefficients(rule, state, gradient, offset, column, rate, step_count, state.l1)
    for output in range(gradients.shape[1]):
        _update_intercept(rule, state, gradients, output, rate, inverse_batch_size)


@kernel
def finalize_epoch(state: StepState, should_average: bool) -> tuple[float, float]:
    """Set the evaluated coefficients to the epoch's mean, or to its last. Return their L1 and squared L2 norms."""
    output_count, stride = state.coef_sums.shape
    l1_norm = squared_norm = 0.0
    for output in range(output_count):
        current = get_span(state.coefs, output * stride, stride)
        evaluated = get_span(state.coefs, (output_count + output) * stride, stride)
        sums = get_span(state.coef_sums, output * stride, stride)
        center_product = 0.0
        copy_rows((current,), 0, (evaluated,), 0, stride)
        for feature in range(stride * should_average):  # No iterations without averaging.
            # A zero from the L1 step stays exact, and a feature without entries keeps its value.
            if sums[feature] != 0 and (current[feature] != 0 or not state.l1):
                evaluated[feature] = sums[feature] / state.steps_per_epoch
        fill_zeros(sums, stride)
        for feature in range(stride - GROUP_SIZE):
            l1_norm = add_in_any_order(l1_norm, abs(evaluated[feature]))
            squared_norm = add_in_any_order(squared_norm, evaluated[feature] ** 2)
        for feature in range(state.centers.size):
            center_product = add_in_any_order(center_product, state.centers[feature] * evaluated[feature])
        state.intercepts[output_count + output] = evaluated[stride - GROUP_SIZE] - center_product
    return l1_norm, squared_norm
