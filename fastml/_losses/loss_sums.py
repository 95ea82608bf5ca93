"""Compute a loss's weighted sum and the total weight, in parallel over blocks of rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.targets import PairedLabels, Targets
from fastml._linalg.transpose import NO_ORDER
from fastml._losses.kernels.class_losses import Loss
from fastml._losses.kernels.loss_sums import (
    MAX_PRODUCT_LOSS,
    PRODUCT_ROWS,
    Bounds,
    sum_binary_weights,
    sum_class_losses,
    sum_columns,
    sum_log_losses,
    sum_losses,
)
from fastml._losses.kernels.losses import LogLoss, RowLoss
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import choose_block_size, map_blocks
from fastml._runtime.simd import LANES
from fastml._runtime.vector_math import SUM_LANES

_BLOCK_VALUES = 1 << 17
# `sum_log_losses` rounds 1 - p, which would be a significant error in a mean loss below this.
_MIN_MEAN_LOG_LOSS = 1e-3
_LOSSES_BUFFER = ScratchBuffer()


class LossSums(NamedTuple):
    """Sums over a set of rows. They are meaningless unless `is_valid`."""

    total: Any  # A float, or an array with one for each output.
    weight: float
    is_valid: bool
    sum_error: float = 0.0  # For a matrix of scores, the maximum of |Σ row's scores - 1|.


# Takes a block's targets, predictions and weights.
type _BlockSummer = Callable[[Array, Array, Array | None], LossSums]


def compute_loss_sums(
    loss: RowLoss, bounds: Bounds | None, targets: Array | PairedLabels, predictions: Array, weights: Array | None
) -> LossSums:
    """Sum a loss over `predictions` of shape (rows,)."""
    if isinstance(targets, PairedLabels):
        labels, label_pair = targets
    else:
        labels = targets
        label_pair = None

    def sum_block(labels: Array, predictions: Array, weights: Array | None) -> LossSums:
        if isinstance(loss, LogLoss) and loss.max_loss < MAX_PRODUCT_LOSS and predictions.size >= 8 * PRODUCT_ROWS:
            sums = _sum_log_loss_block(loss, bounds, labels, label_pair, predictions, weights)
            if sums is not None:
                return sums
        return LossSums(*sum_losses(loss, bounds, labels, label_pair, predictions, weights, None))

    if predictions.size <= _BLOCK_VALUES:
        return sum_block(labels, predictions, weights)
    return _sum_blocks(sum_block, labels, predictions, weights)


def _sum_log_loss_block(
    loss: LogLoss,
    bounds: Bounds | None,
    labels: Array,
    label_pair: Array | None,
    predictions: Array,
    weights: Array | None,
) -> LossSums | None:
    """Use `sum_log_losses`, and `sum_losses` for the remainder. Returns None if the result would be inaccurate."""
    split = predictions.size - predictions.size % PRODUCT_ROWS
    head_weights = None if weights is None else weights[:split]
    total, total_weight, is_valid = sum_log_losses(
        loss, labels[:split], label_pair, predictions[:split], head_weights, np.empty(PRODUCT_ROWS)
    )
    if not total > _MIN_MEAN_LOG_LOSS * total_weight:  # Also true for NaN.
        return None
    tail_weights = None if weights is None else weights[split:]
    tail_total, tail_weight, is_tail_valid = sum_losses(
        loss, bounds, labels[split:], label_pair, predictions[split:], tail_weights, None
    )
    return LossSums(total + tail_total, total_weight + tail_weight, is_valid and is_tail_valid)


def compute_output_loss_sums(
    loss: RowLoss, bounds: Bounds | None, targets: Array, predictions: Array, weights: Array | None
) -> LossSums:
    """Sum a loss over matrices of shape (rows, outputs), with a total for each output. `weights` is not validated."""

    def sum_block(targets: Array, predictions: Array, weights: Array | None) -> LossSums:
        row_count, output_count = predictions.shape
        losses = _LOSSES_BUFFER.get_array(predictions.size + SUM_LANES, np.float64)
        _, _, is_valid = sum_losses(loss, bounds, targets.ravel(), None, predictions.ravel(), None, losses)
        totals = np.zeros(output_count)
        sum_columns(losses, weights, row_count, totals)
        total_weight = row_count if weights is None else float(weights.sum(dtype=np.float64))
        return LossSums(totals, total_weight, is_valid)

    return _sum_blocks(sum_block, targets, predictions, weights)


def compute_class_loss_sums(
    loss: Loss, bounds: Bounds, targets: Targets, scores: Array, weights: Array | None
) -> LossSums:
    """Sum a multiclass loss over `scores` of shape (rows, classes)."""

    def sum_block(targets: Array, scores: Array, weights: Array | None) -> LossSums:
        scratch = np.zeros((3, (scores.shape[1] + LANES) * LANES // 2))  # A float64 vector has LANES // 2 lanes.
        return LossSums(*sum_class_losses(loss, bounds, targets, scores, weights, scratch, NO_ORDER))

    return _sum_blocks(sum_block, targets, scores, weights)


def compute_class_weights(targets: Targets | PairedLabels, predictions: Array, weights: Array | None) -> Array:
    """The total weight of each class, for inputs that a loss has validated. Only the shape of `predictions` is used."""
    labels: Targets
    if isinstance(targets, PairedLabels):
        labels, label_pair = targets
    else:
        labels = targets
        label_pair = None

    def sum_block(labels: Array, predictions: Array, weights: Array | None) -> LossSums:
        if predictions.ndim == 1:
            return LossSums(sum_binary_weights(labels, label_pair, weights), 0.0, True)
        if labels.ndim == 1:
            return LossSums(np.bincount(labels, weights, predictions.shape[1]), 0.0, True)
        row_weights = np.ones(len(labels)) if weights is None else weights
        return LossSums(np.einsum("i,ij->j", row_weights, labels, dtype=np.float64), 0.0, True)

    return np.asarray(_sum_blocks(sum_block, labels, predictions, weights).total, np.float64)


def _sum_blocks(sum_block: _BlockSummer, targets: Targets, predictions: Array, weights: Array | None) -> LossSums:
    def sum_slice(row_slice: slice) -> LossSums:
        block_targets = targets(row_slice) if callable(targets) else targets[row_slice]
        block_weights = None if weights is None else weights[row_slice]
        return sum_block(block_targets, predictions[row_slice], block_weights)

    values_per_row = math.prod(predictions.shape[1:])
    block_rows = choose_block_size(len(predictions), max(_BLOCK_VALUES // values_per_row, LANES))
    return _merge_sums(map_blocks(sum_slice, len(predictions), block_rows))


def _merge_sums(block_sums: list[LossSums]) -> LossSums:
    if len(block_sums) == 1:
        return block_sums[0]
    totals, weights, validities, sum_errors = zip(*block_sums, strict=True)
    with np.errstate(over="ignore", invalid="ignore"):
        return LossSums(np.add.reduce(totals), float(np.add.reduce(weights)), all(validities), max(sum_errors))
