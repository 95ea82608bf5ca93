"""Check a linear model's data arguments, and convert them to a `Problem` and a `Model`."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.axes import build_indexed_axis, propose_label_axes
from fastml._counting.class_totals import find_class_indices
from fastml._counting.count_rows import count_rows, index_rows
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import (
    LayoutConverter,
    as_array,
    as_column,
    as_contiguous,
    check_same_rows,
    raise_for_first_invalid,
)
from fastml._inputs.design import MAX_COEFFICIENTS, Design
from fastml._inputs.kernels.features import MAX_FEATURE_VALUE
from fastml._inputs.matrices import Random
from fastml._inputs.numbers import as_floats, as_weights, check_finite, check_within
from fastml._inputs.options import as_non_negative, as_positive, check_choice
from fastml._losses.kernels.class_losses import ClassHinge, Loss, Softmax
from fastml._losses.kernels.losses import Absolute, Hinge, Huber, Logistic, Squared
from fastml._runtime.arrays import Array, as_readonly
from fastml.linear._problem import Model, Problem

type LossName = Literal["logistic", "softmax", "hinge", "squared", "absolute", "huber"]
type ClassWeight = Mapping[Any, float] | str | None
type RandomSeed = int | Random | None

CLASSIFICATION_LOSSES = ("logistic", "softmax", "hinge", "log_loss")
REGRESSION_LOSSES = ("squared", "absolute", "huber", "squared_error", "absolute_error")
# From scikit-learn's names.
_LOSS_ALIASES = {"log_loss": "logistic", "squared_error": "squared", "absolute_error": "absolute"}


class InitialModel(NamedTuple):
    """Coefficients and intercepts as the user gave them. None stands for zeros."""

    coef: ArrayLike | None = None
    intercept: ArrayLike | None = None


class _EncodedClasses(NamedTuple):
    codes: Array  # (rows,). Indices into `classes`.
    classes: Array  # (classes,), sorted.
    total_weights: Array  # (classes,)


def as_problem(
    design: Design,
    y: ArrayLike,
    loss: str,
    delta: float,
    sample_weight: ArrayLike | None,
    class_weight: ClassWeight = None,
    classes: Array | None = None,
    layout: LayoutConverter = as_contiguous,
) -> tuple[Problem, Array | None]:
    """The problem, and its sorted classes if `loss` is for classification. Rows of weight 0 are excluded."""
    check_choice(loss, "loss", CLASSIFICATION_LOSSES + REGRESSION_LOSSES)
    loss_name = _LOSS_ALIASES.get(loss, loss)
    weights = as_weights(sample_weight)
    check_same_rows(X=range(design.shape[0]), sample_weight=weights)
    if loss in REGRESSION_LOSSES:
        if class_weight is not None:
            raise ValueError(f"class_weight does not apply to loss={loss!r}")
        problem = Problem(
            design, _build_regression_loss(loss_name, delta), 1, _as_regression_targets(y, design, layout)
        )
        return problem.with_weights(weights), None
    codes, classes, total_weights = _encode_classes(y, design, weights, classes)
    if classes.size < 2:
        raise ValueError(f"y has only 1 class with weight, {classes.tolist()[0]!r}, and a classifier needs two")
    output_count = classes.size if classes.size > 2 or loss_name == "softmax" else 1
    if output_count * design.shape[1] > MAX_COEFFICIENTS:
        raise ValueError(
            f"{output_count} classes of {design.shape[1]} features are over the limit of 2**27 coefficients"
        )
    if class_weight is not None:
        factors = _compute_class_factors(class_weight, classes, total_weights).take(codes)
        weights = as_weights(factors if weights is None else factors * weights, name="class_weight")
    problem = Problem(design, _build_classification_loss(loss_name, output_count), output_count, codes)
    return problem.with_weights(weights), classes


def _build_regression_loss(name: str, delta: float) -> Loss:
    if name == "huber":
        return Huber(as_positive(delta, "delta"))
    return Squared(0.5) if name == "squared" else Absolute()


def _build_classification_loss(name: str, output_count: int) -> Loss:
    if name == "hinge":
        return ClassHinge() if output_count > 1 else Hinge()
    return Softmax() if output_count > 1 else Logistic()


def _as_regression_targets(y: ArrayLike, design: Design, layout: LayoutConverter) -> Array:
    targets = layout(as_floats(as_column(y, "y"), "y", layout), np.float64)
    check_same_rows(X=range(design.shape[0]), y=targets)
    check_within(targets, "y", -MAX_FEATURE_VALUE, MAX_FEATURE_VALUE, "an infinite or too large value, {},")
    if design.shape[1] > MAX_COEFFICIENTS:
        raise ValueError(f"{design.shape[1]} features are over the limit of 2**27 coefficients")
    return targets


def _encode_classes(y: ArrayLike, design: Design, weights: Array | None, classes: Array | None) -> _EncodedClasses:
    """By default, `classes` is the labels that have weight."""
    column = as_categories(y, "y")
    row_count = design.shape[0]
    check_same_rows(X=range(row_count), y=column.codes)
    candidate_axes = propose_label_axes(column, "y", "; continuous targets need a regression loss")
    axis, codes = index_rows(candidate_axes, row_count)
    label_totals = count_rows([iter([build_indexed_axis(axis, as_readonly(codes))])], row_count, weights)
    assert axis.labels is not None
    weighted_labels = np.asarray(label_totals.labels[0])
    classes = weighted_labels if classes is None else classes
    # A label that is not among the classes has the class index -1.
    class_indices = np.array(find_class_indices(classes.tolist(), axis.labels.tolist()))
    weighted_class_indices = find_class_indices(classes.tolist(), weighted_labels.tolist())
    if -1 in weighted_class_indices:
        is_unknown = (class_indices[codes] < 0) & (True if weights is None else weights > 0)
        raise_for_first_invalid(
            "y", axis.labels[codes], lambda _: is_unknown, "a label that is not among the classes, {},"
        )
    if not np.array_equal(class_indices, np.arange(class_indices.size)):
        codes = class_indices.clip(0).astype(np.uint32).take(codes)
    total_weights = np.bincount(weighted_class_indices, label_totals.values, classes.size)
    return _EncodedClasses(as_readonly(codes), classes, total_weights)


def _compute_class_factors(class_weight: ClassWeight, classes: Array, total_weights: Array) -> Array:
    """The factor for the weights of each class's rows."""
    if not isinstance(class_weight, Mapping):
        check_choice(class_weight, "class_weight", ("balanced", None))
        mean_total = total_weights.sum() / np.count_nonzero(total_weights)
        return np.asarray(mean_total / np.where(total_weights > 0, total_weights, np.inf))
    labels = classes.tolist()
    # As in scikit-learn, unknown keys are an error only if some class has no weight.
    unknown_keys = [key for key in class_weight if key not in labels]
    if unknown_keys and not set(labels) <= set(class_weight):
        raise ValueError(f"class_weight has the keys {unknown_keys}, which are not among the classes {labels}")
    return np.array([as_non_negative(class_weight.get(label, 1), "each class_weight") for label in labels])


def compute_penalty_strengths(penalty: str | None, alpha: float, l1_ratio: float) -> tuple[float, float]:
    """The factors of ‖coef‖₁ and of ‖coef‖²/2."""
    check_choice(penalty, "penalty", ("l2", "l1", "elasticnet", None))
    strength = as_non_negative(alpha, "alpha")
    if penalty is None:
        return 0.0, 0.0
    ratio = as_fraction(l1_ratio, "l1_ratio", may_be_one=True) if penalty == "elasticnet" else float(penalty == "l1")
    return strength * ratio, strength * (1 - ratio)


def as_fraction(value: object, name: str, may_be_one: bool = False) -> float:
    """A float in [0, 1), or in [0, 1] with `may_be_one`."""
    fraction = as_non_negative(value, name)
    if fraction > 1 or (fraction == 1 and not may_be_one):
        interval = "[0, 1]" if may_be_one else "[0, 1)"
        raise ValueError(f"{name} must be in {interval}, not {value!r}")
    return fraction


def as_model(initial: InitialModel, problem: Problem, coef_name: str, intercept_name: str) -> Model:
    """A checked float64 copy. The names are for error messages."""
    coef = _as_parameter(initial.coef, coef_name, (problem.output_count, problem.design.shape[1]))
    intercept = _as_parameter(initial.intercept, intercept_name, (problem.output_count,))
    return Model(coef, intercept)


def _as_parameter(value: ArrayLike | None, name: str, shape: tuple[int, ...]) -> Array:
    """With one output, `value` may omit the first axis of `shape`."""
    array = np.zeros(shape) if value is None else as_floats(as_array(np.atleast_1d(value), name), name)
    is_single_output_vector = shape[0] == 1 and array.shape == shape[-1:]
    if array.shape != shape and not is_single_output_vector:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    check_finite(array, name)
    return array.reshape(shape).astype(np.float64)
