"""The statistics that metrics are defined over.

The arrays of a statistic may have leading axes, for slices and resamples. A formula works on the last axis.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.class_totals import ClassTotals, compute_class_totals
from fastml._counting.entropies import Entropies, compute_entropies
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column, as_contiguous, check_same_rows
from fastml._inputs.labels import Label, build_default_one_rule
from fastml._inputs.numbers import as_floats, as_weights, check_finite, shift_for_exact_difference
from fastml._inputs.targets import as_checked_targets
from fastml._losses.kernels.loss_sums import sum_losses
from fastml._losses.kernels.losses import RowLoss
from fastml._ranking.kernels.areas import AreaKernel
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._runtime.pool import sum_blocks
from fastml._runtime.vector_math import SUM_LANES
from fastml.metrics._loss_means import PROBABILITY_BOUNDS, check_predictions
from fastml.metrics._outcomes import count_matches, count_pairs
from fastml.metrics._scored_sums import has_soft_targets

# From the targets, the predictions and the metric's parameter, if it has one, to a value for each row.
type RowTerm = Callable[..., Array]
# NumPy's temporaries for this many rows stay in cache.
_BLOCK_ROWS = 1 << 15


class Matches(NamedTuple):
    """The weight of the rows whose predicted class is correct, and of the others. Each has the shape (...)."""

    correct: Any
    incorrect: Any


class Moments(NamedTuple):
    """The weighted mean of each of a metric's `terms`, with the shape (..., terms)."""

    means: Array


class CalibrationBins(NamedTuple):
    """Each bin's weighted sum of label minus probability, divided by the total weight. The shape is (..., bins)."""

    gaps: Array


class ThresholdCounts(NamedTuple):
    """A sum over the totals at each distinct score. `kernel` is a type from `_ranking/kernels/areas.py`."""

    kernel: AreaKernel


class PerGroup(NamedTuple):
    """A mean over groups of a sum over each group's threshold counts."""

    kernel: Any
    divisor: float | None = None  # None to divide by the group's ideal value.
    # A list counts by its rows' mean weight, and as 0 if nothing is relevant. Any other group counts by its total
    # weight, and only if it has both classes.
    is_list: bool = True
    uses_gains: bool = False  # If not, a label above 0 is relevant.


class CompiledLoss:
    """A `RowTerm` on a loss's kernel. `build_loss` takes the targets' dtype and the metric's parameter."""

    def __init__(self, build_loss: Callable[..., RowLoss]) -> None:
        self._build_loss = build_loss
        self._buffer = ScratchBuffer()

    def __call__(self, targets: Array, predictions: Array, **options: object) -> Array:
        """For checked values. The result is valid until this thread's next call."""
        loss = self._build_loss(targets.dtype, **options)
        are_integers = targets.dtype.kind in "iu" and predictions.dtype.kind in "iu"
        if are_integers and max(targets.itemsize, predictions.itemsize) == 8:
            targets, predictions = shift_for_exact_difference(targets, predictions)
        losses = self._buffer.get_array(predictions.size + SUM_LANES, np.float64)
        sum_losses(loss, None, targets, None, predictions, None, losses)
        return as_readonly(losses[: predictions.size])


def evaluate_term(term: RowTerm, targets: Array, predictions: Array, options: dict[str, Any]) -> Array:
    """Each row's value. A NumPy function gets float64, so that integer arithmetic cannot overflow."""
    if isinstance(term, CompiledLoss):
        return term(targets, predictions, **options)
    float_targets = as_readonly(np.asarray(targets, np.float64))
    float_predictions = as_readonly(np.asarray(predictions, np.float64))
    values = term(float_targets, float_predictions, **options)
    if np.shape(values) != targets.shape:
        raise ValueError(f"a metric's term must give one value for each row, not the shape {np.shape(values)}")
    return as_contiguous(np.asarray(values, np.float64))


def sum_terms(
    terms: Sequence[RowTerm],
    prediction: str,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None,
    options: dict[str, Any],
    pos_label: Label = None,
) -> tuple[Array, float]:
    """Each term's weighted sum, and the total weight, from unchecked columns."""
    predictions = as_floats(as_column(y_pred, "y_pred"), "y_pred")
    weights = as_weights(sample_weight)
    check_same_rows(y_true=as_column(y_true, "y_true"), y_pred=predictions, sample_weight=weights)
    check_finite(predictions, "y_pred")
    if prediction == "probability":
        check_predictions(predictions, "y_pred", PROBABILITY_BOUNDS)
    targets = _read_targets(y_true, prediction, weights, pos_label)

    def sum_block(block: slice) -> Array:
        rows: slice | Array = block if weights is None else block.start + np.flatnonzero(weights[block])
        values = [evaluate_term(term, targets[rows], predictions[rows], options) for term in terms]
        return np.array([(value if weights is None else value * weights[rows]).sum() for value in values])

    total_weight = predictions.size if weights is None else weights.sum(dtype=np.float64)
    return sum_blocks(sum_block, predictions.size, _BLOCK_ROWS, 8 * len(terms)), float(total_weight)


def _read_targets(y_true: ArrayLike, prediction: str, weights: Array | None, pos_label: Label) -> Array:
    """Numbers, probabilities, or 1 for the positive class and 0 for the other."""
    if prediction != "number":
        column = as_categories(y_true, "y_true")
        if prediction != "probability" or not has_soft_targets(column):
            return as_checked_targets(column, build_default_one_rule(pos_label), weights)
    targets = as_floats(as_column(y_true, "y_true"), "y_true")
    check_finite(targets, "y_true")
    if prediction == "probability":
        check_predictions(targets, "y_true", PROBABILITY_BOUNDS)
    return targets


def count_class_totals(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None, labels: ArrayLike | None = None
) -> ClassTotals:
    """As floats. Each of `labels` is a class even if it does not occur."""
    totals = compute_class_totals(count_pairs(y_true, y_pred, sample_weight))
    if labels is not None:
        classes = np.asarray(labels).tolist()
        if unlisted := [label for label in totals.classes if label not in classes]:
            raise ValueError(f"labels must list every class, but lacks {unlisted}")
        totals = totals.only(classes)
    return ClassTotals(totals.classes, *np.array([totals.correct, totals.true, totals.predicted], np.float64))


def order_binary_totals(totals: ClassTotals, pos_label: Label, is_symmetric: bool) -> ClassTotals:
    """One or two classes become the negative and the positive class. More stay as they are."""
    if len(totals.classes) > 2 and pos_label is None:
        return totals
    if pos_label is None and is_symmetric:
        pos_label = totals.classes[-1]
    positive = build_default_one_rule(pos_label).choose_positive(sorted(totals.classes))
    negatives = [label for label in totals.classes if label != positive]
    if len(negatives) > 1:
        raise ValueError(f"pos_label={pos_label!r} must be one of two classes, but the classes are {totals.classes}")
    return totals.only([negatives[0] if negatives else None, positive])._replace(positive_index=1)


# For each statistic of predicted classes, the function from `y_true`, `y_pred` and `sample_weight` to it.
CLASS_STATISTICS: frozendict[type, Callable[[ArrayLike, ArrayLike, ArrayLike | None], Any]] = frozendict(
    {
        ClassTotals: count_class_totals,
        Matches: lambda *rows: Matches(*count_matches(*rows)),
        Entropies: lambda *rows: compute_entropies(count_pairs(*rows)),
    }
)
STATISTICS = (*CLASS_STATISTICS, Moments, CalibrationBins, ThresholdCounts, PerGroup)
