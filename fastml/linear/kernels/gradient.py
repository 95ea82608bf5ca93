"""The loss and its gradient over a list of rows.

There are two sets of coefficients. The *current* ones give the gradient, and the *evaluated* ones give the loss.
So one read of a row serves both the next step and the evaluation of the previous epoch's result.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._linalg.planes import load_plane, store_plane
from fastml._losses.kernels.class_losses import ClassHinge, Loss, Softmax, compute_class_loss, write_one_hot_targets
from fastml._losses.kernels.losses import (
    Absolute,
    Hinge,
    Huber,
    Logistic,
    RowLoss,
    Squared,
    compute_loss,
    compute_loss_derivative,
)
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, implements, inline, kernel
from fastml._runtime.memory import get_span, prefetch
from fastml._runtime.simd import (
    Lanes,
    full,
    gather_as,
    get_lane_indices,
    load_as,
    select,
    store,
    sum_lanes,
    with_dtype,
    zeros,
)
from fastml.linear.kernels.margins import write_margins
from fastml.linear.kernels.row_gradients import add_gradient
from fastml.linear.kernels.rows import GROUP_SIZE, Noise

# In rows. Rows of coefficients longer than `_MAX_NARROW_STRIDE` use half of this distance.
PREFETCH_DISTANCE = 2 * GROUP_SIZE
_MAX_NARROW_STRIDE = 128
# A list of row indices continues for this many valid rows past its end, for prefetches and vector loads.
PADDING_ROWS = PREFETCH_DISTANCE + GROUP_SIZE


class GradientInputs(NamedTuple):
    """The data and the model. The current coefficients of all outputs come first, and then the evaluated ones."""

    rows: Any  # `Dense` or `Sparse`. Some kernels accept only one of the two.
    targets: Array  # (rows,)
    coefs: Array  # (2 * outputs, stride)
    intercepts: Array  # (2 * outputs,), for uncentred rows.


class EpochOrder(NamedTuple):
    """The order in which an epoch visits rows. An empty array stands for 0, 1, 2 and so on."""

    chunk_order: Array  # A permutation of the complete chunks of consecutive positions.
    chunk_bits: int  # A chunk has 2**chunk_bits positions.
    subset: Array  # The row index of each position.
    row_count: int


class GradientScratch(NamedTuple):
    """One thread's working arrays for `sum_epoch_range`."""

    row_indices: Array  # Longer than `PADDING_ROWS`.
    planes: Array  # (3 * outputs * GROUP_SIZE,), finite.


def evaluate_group(loss: Loss, targets: Lanes, planes: Array, output_count: int) -> Lanes:
    """Replace the current margins by their derivatives, and return the evaluated margins' losses.

    `planes` has `output_count` planes each of current margins, evaluated margins and scratch. Only kernels call this.
    """
    raise NotImplementedError


@implements(evaluate_group, Squared, Absolute, Huber, Hinge, Logistic)
def _evaluate_one_output(loss: RowLoss, targets: Lanes, planes: Array, output_count: int) -> Lanes:
    store_plane(planes, 0, compute_loss_derivative(loss, targets, load_plane(targets, planes, 0)))
    losses: Lanes = compute_loss(loss, targets, load_as(targets, planes, GROUP_SIZE))
    return losses


@implements(evaluate_group, Softmax, ClassHinge)
def _evaluate_classes(loss: Softmax | ClassHinge, targets: Lanes, planes: Array, output_count: int) -> Lanes:
    one_hot = get_span(planes, 2 * output_count * GROUP_SIZE, output_count * GROUP_SIZE)
    losses = targets  # Only gives the variable its type.
    write_one_hot_targets(targets, one_hot, output_count)
    for model_index in range(2):  # Each call leaves derivatives in `margins`. The second call's losses are returned.
        margins = get_span(planes, model_index * output_count * GROUP_SIZE, output_count * GROUP_SIZE)
        losses = compute_class_loss(loss, targets, one_hot, margins, output_count)
    return losses


@inline
def _compute_weighted_derivatives(
    loss: Loss,
    inputs: GradientInputs,
    weights: Array | None,
    group: Array,
    row_count: int,
    planes: Array,
    gradient: Array,
) -> Lanes:
    """Replace the margins in `planes` by weighted derivatives, and return the weighted losses.

    It also adds to the intercepts' gradient. `group` has `GROUP_SIZE` row indices, of which `row_count` are used.
    """
    zero = zeros(np.float64, GROUP_SIZE)
    row_indices = load_as(with_dtype(zero, np.int64), group, 0)
    is_used = get_lane_indices(zero) < full(zero, row_count)
    for output in range(len(inputs.coefs)):
        margins = load_as(zero, planes, output * GROUP_SIZE) + full(zero, inputs.intercepts[output])
        store(planes, output * GROUP_SIZE, select(is_used, margins, zero))
    row_weights = select(is_used, full(zero, 1) if weights is None else gather_as(zero, weights, row_indices), zero)
    targets = gather_as(zero, inputs.targets, row_indices)
    losses: Lanes = row_weights * evaluate_group(loss, targets, planes, len(inputs.coefs) // 2)
    for output in range(len(gradient)):
        derivatives = row_weights * load_as(zero, planes, output * GROUP_SIZE)
        store(planes, output * GROUP_SIZE, derivatives)
        gradient[output, as_unsigned(gradient.shape[1] - GROUP_SIZE)] += sum_lanes(derivatives)
    return losses


@inline
def sum_gradient(
    loss: Loss,
    inputs: GradientInputs,
    weights: Array | None,
    noise: Noise | None,
    row_indices: Array,
    row_count: int,
    planes: Array,
    gradient: Array,
) -> Lanes:
    """Add the first `row_count` rows of `row_indices` to `gradient`, and return partial sums of their losses.

    `row_indices` has at least `PADDING_ROWS` more. `planes` is as in `GradientScratch`. `gradient` has the shape
    (outputs, stride), or no rows if only the loss is needed.
    """
    losses: Lanes = zeros(np.float64, GROUP_SIZE)
    for start in range(0, row_count, GROUP_SIZE):
        group = get_span(row_indices, start, min(GROUP_SIZE, row_count - start))
        distance = select(inputs.coefs.shape[1] > _MAX_NARROW_STRIDE, GROUP_SIZE, PREFETCH_DISTANCE)
        upcoming = get_span(row_indices, start + distance, group.size)
        for row in upcoming:
            prefetch((inputs.targets,), row)
        write_margins(inputs.rows, noise, group, upcoming, len(gradient) > 0, inputs.coefs, planes)
        padded_group = get_span(row_indices, start, GROUP_SIZE)
        losses = losses + _compute_weighted_derivatives(
            loss, inputs, weights, padded_group, group.size, planes, gradient
        )
        add_gradient(inputs.rows, noise, group, upcoming, planes, gradient)
    return losses


@kernel
def sum_epoch_range(
    loss: Loss,
    inputs: GradientInputs,
    weights: Array | None,
    noise: Noise | None,
    order: EpochOrder,
    start: int,
    stop: int,
    scratch: GradientScratch,
    gradient: Array,
) -> float:
    """As `sum_gradient`, for the positions of an epoch from `start` to `stop`. Returns the total loss."""
    row_indices, planes = scratch
    losses = zeros(np.float64, GROUP_SIZE)
    for block_start in range(start, stop, row_indices.size - PADDING_ROWS):
        row_count = min(row_indices.size - PADDING_ROWS, stop - block_start)
        write_row_indices(order, block_start, get_span(row_indices, 0, row_count + PADDING_ROWS))
        losses = losses + sum_gradient(loss, inputs, weights, noise, row_indices, row_count, planes, gradient)
    return float(sum_lanes(losses))


@kernel
def write_row_indices(order: EpochOrder, start: int, row_indices: Array) -> None:
    """Fill the vector `row_indices` with an epoch's rows from position `start` on. Past the end, the last repeats."""
    chunk_order, chunk_bits, subset, row_count = order
    for index in range(row_indices.size):
        position = min(start + index, row_count - 1)
        if position >> chunk_bits < chunk_order.size:
            chunk_start = as_signed(chunk_order[as_unsigned(position >> chunk_bits)]) << chunk_bits
            position = chunk_start | (position & ((1 << chunk_bits) - 1))
        row_indices[index] = subset[as_unsigned(position)] if subset.size else position
