"""Accumulators whose state is a fixed number of sums."""

import inspect
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.calibration import compute_calibration_points
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_array, as_readable, check_same_rows, is_column
from fastml._inputs.labels import build_default_one_rule
from fastml._inputs.numbers import MAX_FLOAT, as_unchecked_weights, as_weights
from fastml._inputs.options import as_count, check_choice
from fastml._inputs.targets import as_checked_targets
from fastml._runtime.arrays import Array
from fastml.metrics._calibration import MAX_BINS, compute_bin_sums, compute_calibration_error
from fastml.metrics._loss_means import MAX_UNSCALED_WEIGHT
from fastml.metrics._registry import parse_request
from fastml.metrics._regression import finalize_outputs
from fastml.metrics._scored_sums import divide_by_entropy, has_soft_targets
from fastml.metrics._statistics import Moments, sum_terms
from fastml.streaming._base import Accumulator, State, check_has_rows, is_empty_batch
from fastml.streaming._requests import get_accumulator_name

# The keyword arguments of a loss function that hold a batch's data.
_BATCH_ARGUMENTS = ("sample_weight", "y_pred")
# The keyword arguments of a loss function that are not options of its `sum_batch`.
_EXCLUDED_OPTIONS = {*_BATCH_ARGUMENTS, "normalize", "multioutput"}
# Below this total weight, the total loss is a subnormal float with few significant digits.
_MIN_TOTAL_WEIGHT = 1e-310
# The number of leading rows that are searched for the negative label.
_PROBE_ROWS = 32


class _SumAccumulator(Accumulator):
    """States merge by elementwise addition."""

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._sums: State = {}

    def _get_state(self) -> State:
        return self._sums

    def _merge_state(self, state: State) -> None:
        if not self._sums:
            self._sums = {name: sums.copy() for name, sums in state.items()}
            return
        shapes = [sums.shape for sums in state.values()]
        if shapes != [sums.shape for sums in self._sums.values()]:
            raise ValueError(
                f"the batches have different numbers of outputs or classes; this one's sums have the shapes {shapes}"
            )
        self._sums = {name: np.asarray(sums + self._sums[name]) for name, sums in state.items()}


class Loss(_SumAccumulator):
    """A loss, or any metric over `Moments`, by its name or as the function, with its keyword options.

    One batch may lack some classes, so `labels` defaults to 0 and 1 (or -1 and 1), or to a matrix's column indices.

    Examples
    --------
    >>> Loss("root_mean_squared_error").update([0], [3]).update([0, 0], [3, -3]).compute()
    3.0
    """

    def __init__(self, metric: Any = "log_loss", **options: Any) -> None:
        request = parse_request(metric)
        self._metric = request.metric
        if self._metric.statistic is not Moments:
            raise ValueError(
                f"metric must be a loss; for {metric!r}, use streaming.{get_accumulator_name(self._metric)}"
            )
        options = request.options | options
        for name in _BATCH_ARGUMENTS:
            if name in options:
                raise ValueError(f"{name} belongs to each batch; pass it to update")
        function = self._metric.function
        super().__init__(metric=self._metric.name if function is None else function.__name__, **options)
        settings = {name: value for name, value in self._settings.items() if name != "metric"}
        if function is not None and self._metric.sum_batch is not None:
            if options:
                inspect.signature(function).bind(None, None, **options)  # Raises for an unknown option.
            settings = (function.__kwdefaults__ or {}) | settings
            self._options = {name: value for name, value in settings.items() if name not in _EXCLUDED_OPTIONS}
        else:
            self._options = self._metric.fill_default(settings)

    def update(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch."""
        if is_empty_batch(y_true, sample_weight):
            return self
        metric = self._metric
        if metric.sum_batch is None:
            term_sums, total_weight = sum_terms(
                metric.terms, metric.prediction, y_true, y_pred, sample_weight, self._options
            )
            state = {"total": term_sums, "weight": np.array(total_weight)}
        elif metric.prediction == "number":
            loss = metric.sum_batch(y_true, y_pred, sample_weight, **self._options)
            state = _build_loss_state(np.atleast_1d(loss.mean), loss.total_weight)
        else:
            state = self._sum_class_loss(y_true, as_array(y_pred, "y_pred"), as_unchecked_weights(sample_weight))
        self._merge_state(state)
        return self

    def _sum_class_loss(self, y_true: ArrayLike, predictions: Array, weights: Array | None) -> State:
        options = dict(self._options)
        if options["labels"] is None and options.get("pos_label") is None:
            y_true, options["labels"] = _infer_labels(y_true, predictions, weights)
        assert self._metric.sum_batch is not None
        loss = self._metric.sum_batch(y_true, predictions, weights, **options)
        state = _build_loss_state(loss.mean, loss.total_weight)
        if len(self._metric.terms) > 1:  # Normalized entropy also needs each class's total weight.
            state["classes"] = loss.compute_class_weights()
        return state

    def compute(self) -> Any:
        """The loss over all the rows."""
        check_has_rows(bool(self._sums))
        total_weight = self._sums["weight"]
        if total_weight < _MIN_TOTAL_WEIGHT:
            raise ValueError(
                f"sample_weight sums to {total_weight:g}, which leaves the total loss few digits; scale it up"
            )
        mean = self._sums["total"] / total_weight
        if self._metric.sum_batch is None:
            return self._metric.finalize(Moments(mean), self._options)
        if self._metric.prediction == "number":
            return finalize_outputs(self._metric, mean, self._settings.get("multioutput", "uniform_average"))
        if "classes" in self._sums:
            return divide_by_entropy(mean, self._sums["classes"])
        return float(mean if self._settings.get("normalize", True) else self._sums["total"])


def _build_loss_state(mean: float | Array, total_weight: float) -> State:
    if total_weight > MAX_UNSCALED_WEIGHT and np.any((mean > MAX_FLOAT / total_weight) & (mean < np.inf)):
        raise ValueError(
            f"sample_weight sums to {total_weight:g}, which puts the total loss out of range; scale it down"
        )
    return {"total": np.asarray(mean * total_weight), "weight": np.array(total_weight, np.float64)}


def _infer_labels(y_true: ArrayLike, predictions: Array, weights: Array | None) -> tuple[ArrayLike, list[int]]:
    """Return the `y_true` and `labels` arguments for the loss of a batch, which may lack some classes."""
    if not is_column(predictions):
        return y_true, list(range(predictions.shape[1]))
    column = as_categories(y_true, "y_true", as_readable)
    check_same_rows(y_true=column.codes, sample_weight=weights)
    if column.levels is None:
        # One row with a nonzero weight determines the negative label. The loss then validates all the other rows.
        leading_labels = column.codes[:_PROBE_ROWS]
        if weights is not None:
            leading_labels = leading_labels[weights[:_PROBE_ROWS] > 0]
        negative_labels = set(leading_labels.tolist()) - {1}
        if negative_labels in ({0}, {-1}):
            return column.codes, [int(negative_labels.pop()), 1]
    try:
        if has_soft_targets(column):
            return column.codes, [0, 1]
        return as_checked_targets(column, build_default_one_rule(None), as_weights(weights)), [0, 1]
    except ValueError as error:
        raise ValueError(str(error).replace("pos_label", "labels")) from None


class Calibration(_SumAccumulator):
    """The calibration curve and error, in bins of equal width.

    `expected_calibration_error` has bins of equal weight, which need all the scores; `Ranking` computes that.

    Examples
    --------
    >>> Calibration(n_bins=2).update([0, 0], [0.25, 0.25]).update([1, 1], [0.75, 0.75]).compute()
    0.25
    """

    def __init__(self, n_bins: int = 10, pos_label: Any = None) -> None:
        super().__init__(n_bins=as_count(n_bins, "n_bins", highest=MAX_BINS), pos_label=pos_label)

    def update(self, y_true: ArrayLike, y_prob: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch."""
        if not is_empty_batch(y_true, sample_weight):
            sums = compute_bin_sums(y_true, y_prob, **self._settings, strategy="uniform", sample_weight=sample_weight)
            self._merge_state({"bins": sums})
        return self

    def compute(self, metric: Any = "uniform_calibration_error") -> Any:
        """By default, ``expected_calibration_error(strategy="uniform")``. `metric` may also be "calibration_curve"."""
        finalizers = {
            "uniform_calibration_error": compute_calibration_error,
            "calibration_curve": compute_calibration_points,
        }
        name = getattr(metric, "__name__", metric)
        check_choice(name, "metric", finalizers)
        check_has_rows(bool(self._sums))
        return finalizers[name](self._sums["bins"])
