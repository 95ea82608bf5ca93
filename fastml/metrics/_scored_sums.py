"""Compute the mean of a classification loss from unchecked arguments, for the public functions and `streaming.Loss`.

For two classes, the fast path infers the labels from the first rows, and validates every row in the summing pass.
Only if that fails do separate passes validate the input, to report the invalid row.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.axes import build_known_axis
from fastml._counting.entropies import compute_entropy
from fastml._inputs.categories import Categories, as_categories, detect_matrix
from fastml._inputs.containers import as_array, as_readable, check_same_rows, check_same_shape, raise_for_first_invalid
from fastml._inputs.labels import (
    PositiveRule,
    as_sorted_classes,
    check_discrete_labels,
    find_class_codes,
    has_non_integers,
)
from fastml._inputs.numbers import as_unchecked_weights, as_values, as_weights, check_class_probabilities
from fastml._inputs.options import as_non_negative
from fastml._inputs.targets import (
    PairedLabels,
    Targets,
    as_checked_targets,
    build_larger_class_rule,
    build_larger_number_rule,
    guess_targets,
)
from fastml._losses.kernels.class_losses import ClassHinge, Loss, Softmax
from fastml._losses.kernels.loss_sums import Bounds
from fastml._losses.kernels.losses import (
    Hinge,
    Logistic,
    LogLoss,
    RowLoss,
    SoftLogLoss,
    Squared,
    compute_log_loss_bounds,
)
from fastml._losses.loss_sums import LossSums, compute_class_loss_sums, compute_class_weights, compute_loss_sums
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._warnings import warn
from fastml.metrics._loss_means import (
    FINITE_BOUNDS,
    LOGIT_BOUNDS,
    PROBABILITY_BOUNDS,
    SumFunction,
    as_outputs,
    check_predictions,
    compute_mean_loss,
)

EPSILON = 2.0**-52
# scikit-learn's tolerance for a row's sum of probabilities: the square root of the dtype's epsilon.
_FLOAT32_SUM_TOLERANCE = 2.0**-11.5
_FLOAT64_SUM_TOLERANCE = 2.0**-26
# Soft targets usually have a non-integer in this many leading rows, which saves a pass over the column.
_PROBE_ROWS = 1024
_CLASS_INDICES_BUFFER = ScratchBuffer()


class ClassLoss(NamedTuple):
    """The fields of `MeanLoss`, and the targets and predictions that the loss was summed over."""

    mean: float
    total: float
    total_weight: float
    targets: Targets | PairedLabels
    predictions: _Predictions

    def compute_class_weights(self) -> Array:
        """The total weight of each class."""
        return compute_class_weights(self.targets, self.predictions.values, self.predictions.weights)


class _Predictions(NamedTuple):
    """Unchecked predictions of shape (rows,) or (rows, classes), with the rows' unchecked weights."""

    values: Array
    argument_name: str
    bounds: Bounds
    weights: Array | None

    def check_values(self) -> None:
        """Raise for the first invalid prediction or weight."""
        check_predictions(self.values, self.argument_name, self.bounds)
        as_weights(self.weights)

    def check_row_count(self, y_true: Array) -> None:
        """Raise unless `y_true`, the predictions and the weights have the same length."""
        if self.weights is not None or len(y_true) != len(self.values):
            check_same_rows(y_true=y_true, **{self.argument_name: self.values}, sample_weight=self.weights)

    def build_sum_function(self, loss: Loss, targets: Targets | PairedLabels) -> SumFunction:
        """Bind every argument of the summing pass except the weights."""
        compute_sums: Callable[..., LossSums] = compute_loss_sums if self.values.ndim == 1 else compute_class_loss_sums
        return partial(compute_sums, loss, self.bounds, targets, self.values)

    def finalize(self, sums: LossSums, compute_sums: SumFunction, targets: Targets | PairedLabels) -> ClassLoss:
        """The result, from valid `sums`."""
        return ClassLoss(*compute_mean_loss(sums, compute_sums, self.weights), targets, self)


def _read_predictions(value: ArrayLike, name: str, bounds: Bounds, sample_weight: ArrayLike | None) -> _Predictions:
    return _Predictions(as_outputs(value, name), name, bounds, as_unchecked_weights(sample_weight))


def compute_log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    sample_weight: ArrayLike | None,
    labels: ArrayLike | None,
    from_logits: bool,
    eps: float,
) -> ClassLoss:
    """The arguments are those of `log_loss`."""
    if eps is not EPSILON and (as_non_negative(eps, "eps") >= 0.5 or (from_logits and eps not in (0, EPSILON))):
        raise ValueError(f"eps must be in [0, 0.5), and does not apply to logits, but is {eps!r}")
    true = _read_labels_or_distributions(y_true)
    loss_bounds = compute_log_loss_bounds(eps)
    prediction_bounds = LOGIT_BOUNDS if from_logits else PROBABILITY_BOUNDS
    predictions = _read_predictions(y_proba, "y_proba", prediction_bounds, sample_weight)
    if predictions.values.ndim == 2 or not isinstance(true, Categories):
        loss_type = LogLoss if isinstance(true, Categories) else SoftLogLoss
        multiclass_loss = Softmax() if from_logits else loss_type(*loss_bounds)
        return _compute_multiclass_loss(multiclass_loss, true, labels, predictions)
    binary_loss = Logistic() if from_logits else LogLoss(*loss_bounds)
    rule = build_larger_class_rule(labels)
    result = _try_single_pass(binary_loss, true, rule, predictions)
    if result is not None:
        return result
    if has_soft_targets(true):
        soft_loss = Logistic() if from_logits else SoftLogLoss(*loss_bounds)
        return _compute_soft_target_loss(soft_loss, true.codes, labels, predictions)
    return _validate_and_sum(binary_loss, true, rule, predictions)


def divide_by_entropy(mean_loss: float | Array, class_weights: Array) -> float:
    """The normalized entropy. With only one class it is NaN, with a warning."""
    entropy = compute_entropy(class_weights)
    if not entropy:
        warn("y_true has only one class, so normalized entropy is undefined")
        return math.nan
    return float(mean_loss / entropy)


def compute_brier_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    sample_weight: ArrayLike | None,
    pos_label: object,
    labels: ArrayLike | None,
    scale_by_half: bool | str,
) -> ClassLoss:
    """The arguments are those of `brier_score_loss`."""
    if scale_by_half not in (True, False, "auto"):
        raise ValueError(f"scale_by_half must be True, False or 'auto', not {scale_by_half!r}")
    predictions = _read_predictions(y_proba, "y_proba", PROBABILITY_BOUNDS, sample_weight)
    is_matrix = predictions.values.ndim == 2
    is_binary = not is_matrix or predictions.values.shape[1] == 2
    is_halved = is_binary if scale_by_half == "auto" else scale_by_half
    if is_matrix:
        if pos_label is not None:
            raise ValueError(
                "pos_label is for one column of probabilities; a matrix's columns follow the sorted labels"
            )
        true = _read_labels_or_distributions(y_true)
        return _compute_multiclass_loss(Squared(0.5 if is_halved else 1.0), true, labels, predictions)
    column = as_categories(y_true, "y_true", as_readable)
    if labels is not None and pos_label is not None:
        find_class_codes(column, labels)  # Validates `labels` against `y_true`.
    if labels is not None and pos_label is None:
        rule = build_larger_class_rule(labels)
    else:
        rule = build_larger_number_rule(pos_label)
    # Both classes have the same squared error, so one column gives half of the sum.
    return _compute_binary_loss(Squared(1.0 if is_halved else 2.0), column, rule, predictions)


def compute_hinge_loss(
    y_true: ArrayLike, pred_decision: ArrayLike, sample_weight: ArrayLike | None, labels: ArrayLike | None
) -> ClassLoss:
    """The arguments are those of `hinge_loss`."""
    column = as_categories(y_true, "y_true", as_readable)
    predictions = _read_predictions(pred_decision, "pred_decision", FINITE_BOUNDS, sample_weight)
    if predictions.values.ndim == 2:
        return _compute_multiclass_loss(ClassHinge(), column, labels, predictions)
    return _compute_binary_loss(Hinge(), column, build_larger_class_rule(labels), predictions)


def _read_labels_or_distributions(y_true: ArrayLike) -> Categories | Array:
    """A column of labels, or a matrix with a probability distribution in each row."""
    y_true, is_matrix = detect_matrix(y_true, "y_true")
    if not is_matrix:
        return as_categories(y_true, "y_true", as_readable)
    matrix = as_values(as_array(y_true, "y_true"), "y_true")
    check_class_probabilities(matrix, "y_true")
    return matrix


def has_soft_targets(column: Categories) -> bool:
    """Whether a column of targets is numeric and has a non-integer value."""
    return column.levels is None and (has_non_integers(column.codes[:_PROBE_ROWS]) or has_non_integers(column.codes))


def _compute_binary_loss(loss: RowLoss, column: Categories, rule: PositiveRule, predictions: _Predictions) -> ClassLoss:
    return _try_single_pass(loss, column, rule, predictions) or _validate_and_sum(loss, column, rule, predictions)


def _try_single_pass(
    loss: RowLoss, column: Categories, rule: PositiveRule, predictions: _Predictions
) -> ClassLoss | None:
    """The fast path. Returns None if the first two labels are not the only ones, or if a value is invalid."""
    predictions.check_row_count(column.codes)
    targets = guess_targets(column, rule)
    if targets is None:
        return None
    compute_sums = predictions.build_sum_function(loss, targets)
    sums = compute_sums(predictions.weights)
    return predictions.finalize(sums, compute_sums, targets) if sums.is_valid else None


def _validate_and_sum(loss: RowLoss, column: Categories, rule: PositiveRule, predictions: _Predictions) -> ClassLoss:
    """The slow path, which first raises for any invalid prediction, weight or label."""
    check_predictions(predictions.values, predictions.argument_name, predictions.bounds)
    targets = as_checked_targets(column, rule, as_weights(predictions.weights))
    compute_sums = predictions.build_sum_function(loss, targets)
    return predictions.finalize(compute_sums(predictions.weights), compute_sums, targets)


def _compute_soft_target_loss(
    loss: RowLoss, targets: Array, labels: ArrayLike | None, predictions: _Predictions
) -> ClassLoss:
    check_predictions(targets, "y_true", PROBABILITY_BOUNDS)
    if labels is not None and as_sorted_classes(labels) != [0, 1]:
        raise ValueError("y_true holds soft targets, so labels can only be 0 and 1")
    compute_sums = predictions.build_sum_function(loss, targets)
    sums = compute_sums(predictions.weights)
    if not sums.is_valid:
        predictions.check_values()
    return predictions.finalize(sums, compute_sums, targets)


def _compute_multiclass_loss(
    loss: Loss, true: Categories | Array, labels: ArrayLike | None, predictions: _Predictions
) -> ClassLoss:
    name = predictions.argument_name
    targets: Targets
    if isinstance(true, Categories):
        predictions.check_row_count(true.codes)
        targets = _build_class_index_reader(true, labels, predictions)
    else:
        check_same_shape(true, predictions.values, name)
        predictions.check_row_count(true)
        if labels is not None and len(as_sorted_classes(labels)) != true.shape[1]:
            raise ValueError(f"labels must name the {true.shape[1]} columns of y_true")
        targets = true
    compute_sums = predictions.build_sum_function(loss, targets)
    sums = compute_sums(predictions.weights)
    if not sums.is_valid:
        predictions.check_values()
        raise_for_first_invalid(name, predictions.values.max(axis=1), np.isinf, "a highest score that is infinite")
    tolerance = _FLOAT32_SUM_TOLERANCE if predictions.values.itemsize == 4 else _FLOAT64_SUM_TOLERANCE
    if predictions.bounds == PROBABILITY_BOUNDS and sums.sum_error > tolerance:
        warn(f"{name} has rows that do not sum to 1, by up to {sums.sum_error:.2g}; they are not rescaled", UserWarning)
    return predictions.finalize(sums, compute_sums, targets)


def _build_class_index_reader(column: Categories, labels: ArrayLike | None, predictions: _Predictions) -> Targets:
    """A function from a block of rows to the index of each row's class among the columns of the predictions."""
    check_discrete_labels(column)
    class_count = predictions.values.shape[1]
    if predictions.weights is not None and not predictions.weights.all():
        weights = as_weights(predictions.weights)
        assert weights is not None
        column = _replace_zero_weight_labels(column, labels, class_count, weights)
    class_codes = find_class_codes(column, labels)
    if len(class_codes) != class_count:
        source = "y_true" if labels is None else "labels"
        advice = "; pass all the classes as labels" if labels is None and len(class_codes) < class_count else ""
        name = predictions.argument_name
        raise ValueError(f"{source} has {len(class_codes)} classes, but {name} has {class_count} columns{advice}")
    code_index_pairs = sorted((code, index) for index, code in enumerate(class_codes) if code is not None)
    sorted_codes, class_indices = zip(*code_index_pairs, strict=True)
    axis = build_known_axis(column.codes, np.array(sorted_codes, column.codes.dtype))
    class_index_by_rank = np.array(class_indices, np.uint32)
    is_identity = class_indices == tuple(range(len(class_indices)))

    def read_class_indices(block: slice) -> Array:
        ranks = _CLASS_INDICES_BUFFER.get_array(block.stop - block.start, np.uint32)
        axis.write_indices(block, ranks)
        return as_readonly(ranks if is_identity else class_index_by_rank.take(ranks))

    return read_class_indices


def _replace_zero_weight_labels(
    column: Categories, labels: ArrayLike | None, class_count: int, weights: Array
) -> Categories:
    """Give rows of weight 0 the label of a row with weight, unless their labels are needed to reach `class_count`."""
    if labels is None and len(find_class_codes(column, None)) <= class_count:
        return column
    replacement_code = column.codes[weights.argmax()]
    return column._replace(codes=as_readonly(np.where(weights > 0, column.codes, replacement_code)))
