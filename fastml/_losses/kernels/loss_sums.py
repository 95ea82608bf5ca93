"""Sum a loss over rows, in float64, and validate the values in the same pass."""

import numpy as np

from fastml._linalg.planes import load_plane
from fastml._linalg.transpose import transpose_to_columns
from fastml._losses.kernels.class_losses import Loss, compute_class_loss, write_one_hot_targets
from fastml._losses.kernels.losses import LogLoss, RowLoss, compute_loss, multiply_ignoring_zero
from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline, kernel
from fastml._runtime.memory import get_item_bits, get_span
from fastml._runtime.simd import (
    Lanes,
    absolute,
    cast_like,
    count_true_lanes,
    fma,
    full,
    get_lane_count,
    load_as,
    load_padded_as,
    log_in_range,
    select,
    store,
    sum_lanes,
    with_dtype,
    zeros,
)
from fastml._runtime.vector_math import (
    SUM_LANES,
    are_valid_weights,
    clamp,
    find_max_lane,
    is_within,
    load_weights,
    maximum,
    minimum,
)
from fastml._runtime.weights import MAX_TOTAL_WEIGHT, get_weight

# The minimum prediction, the maximum prediction, and the maximum absolute target. They must allow zero, the padding.
Bounds = tuple[float, float, float]
# Partial sums of this many rows keep the rounding error of a long sum near that of a short one.
_PARTIAL_SUM_ROWS = 1024
# `sum_log_losses` multiplies 16 probabilities in each lane. If each is at least 2**-60, the product cannot underflow.
PRODUCT_ROWS = 16 * SUM_LANES
# The `LogLoss.max_loss` below which that holds: exp(-41) > 2**-60.
MAX_PRODUCT_LOSS = 41


@inline
def _decode_targets(zero: Lanes, labels: Lanes, label_pair: Array | None) -> tuple[Lanes, Lanes]:
    """Returns the targets in the dtype of `zero`, and the mask of the valid lanes.

    The two labels of `label_pair` become 0 and 1, and any other is invalid. Without a pair, the labels are the targets.
    """
    if label_pair is None:
        return cast_like(zero, labels), zero == full(zero, 0)
    is_positive = labels == full(labels, label_pair[1])
    return select(is_positive, full(zero, 1), zero), is_positive | (labels == full(labels, label_pair[0]))


@kernel
def sum_losses(
    loss: RowLoss,
    bounds: Bounds | None,
    labels: Array,
    label_pair: Array | None,
    predictions: Array,
    weights: Array | None,
    row_losses: Array | None,
) -> tuple[float, float, bool]:
    """Return Σ weight · loss, Σ weight, and whether all the values are valid.

    `labels`, `predictions` and `weights` are (rows,). `row_losses`, of shape (rows + SUM_LANES,), receives each loss.
    `label_pair`, of shape (2,), is as in `_decode_targets`, and requires `bounds`. Without `bounds`, the values are
    valid if the sum is finite, which costs nothing to check.
    """
    row_count = predictions.size
    labels = get_span(labels, 0, row_count)  # With equal sizes, the padded loads need only one bounds test.
    zero = zeros(np.float64, SUM_LANES)
    labels_like = with_dtype(zero, labels.dtype)
    min_prediction = max_prediction = max_target = min_weight = zero
    are_labels_valid = zero == zero
    unweighted_total = weighted_total = total_weight = 0.0
    for start in range(0, row_count, _PARTIAL_SUM_ROWS):
        unweighted_sums = weighted_sums = weight_sums = zero
        for row in range(start, min(start + _PARTIAL_SUM_ROWS, row_count), SUM_LANES):
            target, is_label_valid = _decode_targets(zero, load_padded_as(labels_like, labels, row), label_pair)
            prediction = load_padded_as(zero, predictions, row)
            value = compute_loss(loss, target, prediction)
            if row_count - row < SUM_LANES:
                unit_weights = load_weights(None, zero, row, row_count)  # Zero in the padding lanes.
                value = multiply_ignoring_zero(unit_weights, value)
                is_label_valid = is_label_valid | (unit_weights == zero)
            unweighted_sums = unweighted_sums + value
            are_labels_valid = are_labels_valid & is_label_valid
            if bounds is not None:
                min_prediction = minimum(min_prediction, prediction)
                max_prediction = maximum(max_prediction, prediction)
                if label_pair is None and get_item_bits(labels) > 8:
                    max_target = maximum(max_target, absolute(target))
            if weights is not None:
                weight = load_padded_as(zero, get_span(weights, 0, row_count), row)
                if bounds is None:
                    weighted_sums = fma(weight, value, weighted_sums)
                else:
                    weighted_sums = weighted_sums + multiply_ignoring_zero(weight, value)
                weight_sums = weight_sums + weight
                min_weight = minimum(min_weight, weight)
            if row_losses is not None:
                store(row_losses, row, value)
        unweighted_total += sum_lanes(unweighted_sums)
        weighted_total += sum_lanes(weighted_sums)
        total_weight += sum_lanes(weight_sums)
    is_valid = (unweighted_total if weights is None else weighted_total) < np.inf
    if bounds is not None:
        is_in_bounds = _is_in_bounds(bounds, min_prediction, max_prediction, max_target)
        has_no_nan = unweighted_total == unweighted_total  # Every loss propagates NaN.
        is_valid = has_no_nan & (count_true_lanes(is_in_bounds & are_labels_valid) == SUM_LANES)
    if weights is None:
        return unweighted_total, float(row_count), is_valid
    return weighted_total, total_weight, is_valid & are_valid_weights(min_weight, total_weight)


@inline
def _is_in_bounds(bounds: Bounds, min_prediction: Lanes, max_prediction: Lanes, max_target: Lanes) -> Lanes:
    """The mask of the lanes whose extreme values satisfy `bounds`."""
    lower_bound, upper_bound, target_bound = bounds
    is_prediction_valid: Lanes = is_within(min_prediction, lower_bound, 0) & is_within(max_prediction, 0, upper_bound)
    is_target_valid: Lanes = is_within(max_target, 0, target_bound)
    return is_prediction_valid & is_target_valid


@kernel
def sum_log_losses(
    loss: LogLoss, labels: Array, label_pair: Array | None, predictions: Array, weights: Array | None, scratch: Array
) -> tuple[float, float, bool]:
    """As `sum_losses` for `LogLoss`, to within 2e-16 per row. The row count must be a multiple of `PRODUCT_ROWS`.

    Without weights, it takes one logarithm per product of probabilities, so `loss.max_loss` must be under
    `MAX_PRODUCT_LOSS`. With weights, the probabilities are stored in `scratch`, of shape (PRODUCT_ROWS,), and a
    separate loop takes their logarithms, so that neither loop spills registers.
    """
    zero = zeros(np.float64, SUM_LANES)
    one = full(zero, 1)
    labels_like = with_dtype(zero, labels.dtype)
    min_probability = np.exp(-loss.max_loss)
    max_probability = np.exp(-loss.min_loss)
    loss_sums = weight_sums = prediction_sums = zero
    min_prediction = max_prediction = min_weight = zero
    are_labels_valid = zero == zero
    for start in range(0, predictions.size, PRODUCT_ROWS):
        product = one
        weighted_logs = partial_weights = zero
        for row in range(start, start + PRODUCT_ROWS, SUM_LANES):
            target, is_label_valid = _decode_targets(zero, load_as(labels_like, labels, row), label_pair)
            prediction = load_as(zero, predictions, row)
            are_labels_valid = are_labels_valid & is_label_valid
            min_prediction = minimum(min_prediction, prediction)
            max_prediction = maximum(max_prediction, prediction)
            prediction_sums = prediction_sums + prediction  # Only to detect NaN.
            true_probability = clamp(absolute(prediction - (one - target)), min_probability, max_probability)
            if weights is None:
                product = product * true_probability
            else:
                weight = load_as(zero, weights, row)
                partial_weights = partial_weights + weight
                min_weight = minimum(min_weight, weight)
                store(scratch, row - start, true_probability)
        if weights is not None:
            for offset in range(0, PRODUCT_ROWS, SUM_LANES):
                weight = load_as(zero, weights, start + offset)
                weighted_logs = fma(weight, log_in_range(load_as(zero, scratch, offset)), weighted_logs)
        loss_sums = loss_sums - (log_in_range(product) if weights is None else weighted_logs)
        weight_sums = weight_sums + partial_weights
    is_in_bounds = is_within(min_prediction, 0, 0) & is_within(max_prediction, 0, 1)
    has_no_nan = prediction_sums == prediction_sums
    is_valid = count_true_lanes(is_in_bounds & has_no_nan & are_labels_valid) == SUM_LANES
    total = sum_lanes(loss_sums)
    if weights is None:
        return total, float(predictions.size), is_valid
    total_weight = sum_lanes(weight_sums)
    return total, total_weight, is_valid & are_valid_weights(min_weight, total_weight)


@kernel
def sum_binary_weights(labels: Array, label_pair: Array | None, weights: Array | None) -> tuple[float, float]:
    """The total weights of the negative and the positive class, for inputs that `sum_losses` has validated."""
    zero = zeros(np.float64, SUM_LANES)
    labels_like = with_dtype(zero, labels.dtype)
    negative_sums = positive_sums = zero
    for row in range(0, labels.size, SUM_LANES):
        target, _ = _decode_targets(zero, load_padded_as(labels_like, labels, row), label_pair)
        weight = load_weights(weights, zero, row, labels.size)
        negative_sums = fma(weight, full(zero, 1) - target, negative_sums)
        positive_sums = fma(weight, target, positive_sums)
    return sum_lanes(negative_sums), sum_lanes(positive_sums)


@kernel
def sum_columns(losses: Array, weights: Array | None, row_count: int, totals: Array) -> None:
    """Add weighted `losses`, a flattened (row_count, outputs), to `totals`, (outputs,). `weights` is (row_count,)."""
    for row in range(row_count):
        row_losses = get_span(losses, row * totals.size, totals.size)
        weight = get_weight(weights, row)
        if weight:
            for column in range(totals.size):
                totals[column] += weight * row_losses[column]


@kernel
def sum_class_losses(
    loss: Loss, bounds: Bounds, targets: Array, scores: Array, weights: Array | None, scratch: Array, order: Array
) -> tuple[float, float, bool, float]:
    """As `sum_losses`, for `scores` of shape (rows, classes). Also returns the maximum of |Σ row's scores - 1|.

    `targets` is class codes, (rows,), or soft targets, (rows, classes). `scratch` is three rows of zeros, each the size
    of one plane per class plus one plane per lane. `order` is empty.
    """
    row_count, class_count = scores.shape
    min_score, max_score, _ = bounds
    origin = scratch[0]
    target_planes = scratch[1]
    score_planes = scratch[2]
    zero = full(scratch, 0)
    lane_count = get_lane_count(zero)
    loss_sums = weight_sums = max_sum_error = zero
    is_valid = zero == zero
    for row in range(0, row_count, lane_count):
        transpose_to_columns((scores, order, 0, row_count), row, origin, 1.0, score_planes, score_planes, lane_count)
        if targets.ndim == 2:
            target_block = targets, order, 0, row_count
            transpose_to_columns(target_block, row, origin, 1.0, target_planes, target_planes, lane_count)
        else:
            write_one_hot_targets(load_padded_as(zero, targets, row), target_planes, class_count)
        row_sums = zero
        for code in range(class_count):
            score = load_plane(zero, score_planes, code)
            is_valid = is_valid & is_within(score, min_score, max_score)
            row_sums = row_sums + score
        weight = load_weights(weights, zero, row, row_count)
        value = compute_class_loss(loss, zero, target_planes, score_planes, class_count)
        is_valid = is_valid & is_within(weight, 0, MAX_TOTAL_WEIGHT) & (value == value)
        loss_sums = loss_sums + multiply_ignoring_zero(weight, value)
        weight_sums = weight_sums + weight
        max_sum_error = maximum(max_sum_error, absolute(row_sums - full(zero, 1)))
    are_all_valid = count_true_lanes(is_valid) == lane_count
    return sum_lanes(loss_sums), sum_lanes(weight_sums), are_all_valid, find_max_lane(max_sum_error)
