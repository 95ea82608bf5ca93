"""Resolve the `metric` argument of an accumulator to a function of its rows."""

from collections.abc import Callable, Collection
from functools import partial
from types import ModuleType
from typing import Any

from fastml import metrics
from fastml._runtime.arrays import Array
from fastml.metrics._metric import Metric
from fastml.metrics._registry import MetricRequest, describe_unknown_metric, find_request
from fastml.metrics._statistics import CLASS_STATISTICS, Moments, PerGroup


def find_function(metric: object, module: ModuleType) -> Callable[..., Any] | None:
    """`metric` itself if it is callable, or else the public function of `module` with that name, or None."""
    if callable(metric):
        return metric
    if not isinstance(metric, str) or metric not in module.__all__ or not metric.islower():
        return None
    function: Callable[..., Any] = getattr(module, metric)
    return function


def get_accumulator_name(metric: Metric) -> str:
    """The name of the accumulator class that can compute a metric's statistic."""
    if metric.statistic in CLASS_STATISTICS:
        return "Confusion"
    return {Moments: "Loss", PerGroup: "Grouped"}.get(metric.statistic, "Ranking")


def resolve_function(metric: object, accumulator_name: str, prediction_types: Collection[str]) -> Callable[..., Any]:
    """A registered metric, or a function such as a curve. `prediction_types` are those that the accumulator stores."""
    is_plain_function = callable(metric) and not isinstance(metric, Metric)
    request = None if is_plain_function else find_request(metric)
    if request is None:
        function = find_function(metric, metrics)
        if function is None:
            raise ValueError(describe_unknown_metric(metric))
        return function
    prediction_type = request.metric.prediction if request.threshold is None else "score"
    needs_groups = request.metric.statistic is PerGroup
    has_groups = accumulator_name == "Grouped"
    if prediction_type not in prediction_types or needs_groups != has_groups:
        expected = get_accumulator_name(request.metric) if request.threshold is None else "Ranking"
        raise ValueError(f"{accumulator_name} cannot compute {metric!r}; use streaming.{expected}")
    return partial(_compute_request, request)


def _compute_request(request: MetricRequest, y_true: Array, y_pred: Array, **options: object) -> Any:
    predictions = y_pred if request.threshold is None else request.predict_positive(y_pred)
    return request.metric(y_true, predictions, **request.metric.fill_default(request.options | options))
