"""The record that defines a metric."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fastml._counting.class_totals import ClassTotals
from fastml._inputs.labels import Label
from fastml._runtime.arrays import Array
from fastml._warnings import warn
from fastml.metrics._statistics import (
    CLASS_STATISTICS,
    Moments,
    RowTerm,
    count_class_totals,
    order_binary_totals,
    sum_terms,
)

# A "score" only ranks the rows. A "margin" is a finite score whose sign gives the class.
type Prediction = Literal["class", "score", "probability", "margin", "number"]


class Parameter(NamedTuple):
    """The positive number that may follow ``@`` in a metric's name. The formula and the terms take it as `keyword`."""

    keyword: str
    default: float | None = None
    is_integer: bool = False
    is_required: bool = False


@dataclass(eq=False, repr=False)
class Metric:
    """A registered metric. `register_metric` documents its fields.

    Calling it with `y_true`, `y_pred` and optionally `sample_weight` gives its value.
    """

    name: str
    statistic: type
    formula: Callable[..., Any]
    aliases: tuple[str, ...]
    prediction: Prediction
    parameter: Parameter | None
    terms: Sequence[RowTerm]
    bounds: tuple[float, float]
    higher_is_better: bool
    is_symmetric: bool
    undefined_reason: str
    undefined_value: float
    convention: str
    gradient: Callable[..., Any] | None = None
    function: Callable[..., Any] | None = None
    sum_batch: Callable[..., Any] | None = None

    def register_gradient[Gradient: Callable[..., Any]](self, gradient: Gradient) -> Gradient:
        """Decorate the formula's derivative, which gives analytic intervals instead of the bootstrap.

        It takes the formula's arguments, and returns the statistic with each array replaced by its partial derivatives.
        """
        self.gradient = gradient
        return gradient

    def register_function[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Decorate the metric's public function. Its name becomes an alias, with and without ``_score``."""
        self.function = function
        return function

    def register_batch_sum[Function: Callable[..., Any]](self, sum_batch: Function) -> Function:
        """Decorate the pass that `streaming.Loss` shares with the public function. It returns a `MeanLoss`."""
        self.sum_batch = sum_batch
        return sum_batch

    @property
    def names(self) -> list[str]:
        """The name, and then every alias."""
        function_name = self.name if self.function is None else self.function.__name__
        return list(dict.fromkeys([self.name, *self.aliases, function_name.removesuffix("_score"), function_name]))

    @property
    def is_built_in(self) -> bool:
        """Whether fastml defines it."""
        return str(getattr(self.formula, "__module__", "")).startswith("fastml.")

    def fill_default(self, options: dict[str, Any]) -> dict[str, Any]:
        """`options`, with the parameter's default if they lack it."""
        parameter = self.parameter
        if parameter is None or parameter.keyword in options:
            return options
        if parameter.is_required:
            raise ValueError(f"{self.name} needs {self.describe_parameter()}")
        return options | {parameter.keyword: parameter.default}

    def describe_parameter(self) -> str:
        """What must follow ``@``, for error messages."""
        assert self.parameter is not None
        if self.parameter.is_integer:
            return f"a whole number from 1 after @, as in {self.name}@10"
        return (
            f"a value of {self.parameter.keyword} above 0 after @, as in {self.name}@{self.parameter.default or 0.5:g}"
        )

    def compute_from_rows(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, *, pos_label: Label = None, **options: Any
    ) -> float:
        """The formula on the statistic of two columns. A metric of `ClassTotals` also takes `labels`."""
        options = self.fill_default(options)
        if self.statistic is Moments:
            sums, weight = sum_terms(self.terms, self.prediction, y_true, y_pred, sample_weight, options, pos_label)
            return self.finalize(Moments(sums / weight), options)
        if self.statistic is ClassTotals:
            totals = count_class_totals(y_true, y_pred, sample_weight, options.pop("labels", None))
            return self.finalize(order_binary_totals(totals, pos_label, self.is_symmetric), options)
        return self.finalize(CLASS_STATISTICS[self.statistic](y_true, y_pred, sample_weight), options)

    def apply_formula(self, state: Any, options: dict[str, Any], shape: tuple[int, ...]) -> Array:
        """The formula's values, which must have `shape`: that of the statistic's leading axes."""
        values = np.asarray(self.formula(state, **options), np.float64)
        if values.shape != shape:
            message = f"the formula of {self.name} must reduce only the last axis; use axis=-1"
            if self.statistic is ClassTotals and state.positive_index is None:
                message += f", and not positive_index, which is None for {state.true.shape[-1]} classes"
            raise ValueError(message)
        return values

    def finalize(self, state: Any, options: dict[str, Any]) -> float:
        """The formula on one statistic. Where that is NaN, it warns and gives `undefined_value`."""
        with np.errstate(invalid="ignore", divide="ignore"):
            value = float(self.apply_formula(state, options, ()))
        return self.warn_undefined() if math.isnan(value) else value

    def warn_undefined(self, scope: str = "the input") -> float:
        """Warn that the metric is undefined for `scope`, and return `undefined_value`."""
        reason = f": {self.undefined_reason}" if self.undefined_reason else ""
        warn(f"{self.name} is undefined for {scope}, and is given as {self.undefined_value:g}{reason}")
        return self.undefined_value

    def __call__(self, y_true: Any, y_pred: Any, **options: Any) -> Any:
        """The public function, or else `compute_from_rows`."""
        return (self.function or self.compute_from_rows)(y_true, y_pred, **options)

    def __repr__(self) -> str:
        return f"<Metric {self.name}>"
