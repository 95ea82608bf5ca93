"""From the `scoring` argument to scorers, each of which knows which predictions its metric takes."""

import importlib.util
import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from sklearn.metrics import cluster, get_scorer, get_scorer_names

from fastml._counting.class_totals import ClassTotals
from fastml._counting.entropies import Entropies
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import get_library_name
from fastml._inputs.labels import build_default_one_rule, find_rows_with_label
from fastml._runtime.arrays import Array
from fastml.metrics._metric import Metric
from fastml.metrics._registry import MetricRequest, describe_unknown_metric, find_request
from fastml.metrics._statistics import Matches, Moments, PerGroup
from fastml.validation._dataset import Dataset, take_rows
from fastml.validation._models import get_estimator_type, has_class_scores, is_unsupervised
from fastml.validation._predictions import Predictions

# For each type of prediction, the model's methods that give it, in order of preference.
_METHODS = frozendict(
    {
        "class": ("predict",),
        "number": ("predict",),
        "score": ("predict_proba", "decision_function", "predict"),
        "probability": ("predict_proba",),
        "margin": ("decision_function",),
    }
)
_CLUSTER_ID_ERROR = "{} has no meaning for cluster ids; use 'nmi', or leave scoring as None"
_SCIKIT_LEARN_NAME = re.compile(
    r"(?P<negation>neg_)?(?P<metric>.+?)(?:_(?P<multi_class>ovr|ovo))?(?:_(?P<average>micro|macro|weighted|samples))?"
)


class Scorer(Protocol):
    """A metric of a fitted model."""

    @property
    def is_row_mean(self) -> bool:
        """Whether it is known to be meaningful on rows of one class."""

    def score(self, predictions: Predictions, dataset: Dataset) -> float:
        """On the predictions' rows."""


class MetricScorer(NamedTuple):
    """A registered metric. `function` computes it, and `options` are that function's keyword arguments."""

    request: MetricRequest
    function: Callable[..., Any]
    options: dict[str, Any]
    sign: int = 1

    @property
    def is_row_mean(self) -> bool:
        """See `Scorer`."""
        metric = self.request.metric
        return metric.statistic is Matches or (metric.statistic is Moments and len(metric.terms) == 1)

    def score(self, predictions: Predictions, dataset: Dataset) -> float:
        """See `Scorer`."""
        if dataset.y is None:
            raise ValueError(f"{self.request.metric.name} needs y")
        method = self._choose_method(predictions)
        y_true = take_rows(dataset.y, predictions.rows)
        y_pred = predictions.get_result(method)
        options = self._add_row_options(predictions, dataset)
        parameters = inspect.signature(self.function).parameters
        class_count = 0 if dataset.classes is None else len(dataset.classes)
        lacks_pos_label = self.request.metric.function is None and self.request.metric.prediction == "class"
        if class_count == 2 and (method != "predict" or lacks_pos_label):
            y_true, y_pred = self._select_positive(y_true, y_pred, method, dataset)
            options.pop("pos_label", None)
            if "labels" in parameters and self.request.threshold is None:
                options["labels"] = [False, True]
        elif class_count > 2 and self.request.threshold is not None:
            raise ValueError(f"a threshold after {self.request.metric.name}@ needs two classes, not {class_count}")
        elif class_count and method != "predict" and "labels" in parameters:
            options.setdefault("labels", dataset.classes)  # A small fold may lack some classes.
            if "multi_class" in parameters:
                options.setdefault("multi_class", "ovr")
        elif class_count and lacks_pos_label and self.request.metric.statistic is ClassTotals:
            options["labels"] = dataset.classes
        elif class_count > 2 and "average" in parameters and parameters["average"].default == "binary":
            options.setdefault("average", "macro")
        if self.request.threshold is not None:
            y_pred = self.request.predict_positive(y_pred)
        return self.sign * float(self.function(y_true, y_pred, **options))

    def _choose_method(self, predictions: Predictions) -> str:
        metric = self.request.metric
        methods = _METHODS[metric.prediction if self.request.threshold is None else "score"]
        if self.options.get("from_logits"):
            methods = _METHODS["margin"]
        for method in methods:
            if method in predictions.methods:
                return method
        raise ValueError(
            f"{metric.name} needs the model's {methods[0]}, which {type(predictions.model).__name__} lacks"
        )

    def _add_row_options(self, predictions: Predictions, dataset: Dataset) -> dict[str, Any]:
        options = self.options | _get_weighting(predictions, dataset)
        if self.request.metric.statistic is PerGroup and dataset.groups is not None:
            options["groups"] = take_rows(dataset.groups, predictions.rows)
        elif self.request.metric.statistic is PerGroup and np.ndim(dataset.y) == 1:
            raise ValueError(f"{self.request.metric.name} needs groups")
        return options

    def _select_positive(self, y_true: Any, y_pred: Array, method: str, dataset: Dataset) -> tuple[Any, Array]:
        """Whether each row is of the positive class of two, and the predictions for that class."""
        classes = np.asarray(dataset.classes).tolist()
        pos_label = self._choose_pos_label(classes)
        y_pred = _recode_binary(y_pred, method, classes, pos_label)
        if y_pred.ndim == 2:
            y_pred = y_pred[:, 1]
        if self.request.metric.statistic is PerGroup and "pos_label" not in self.options:
            return y_true, y_pred  # The labels may be grades of relevance.
        return find_rows_with_label(as_categories(y_true, "y"), pos_label), y_pred

    def _choose_pos_label(self, classes: list[Any]) -> Any:
        """The given one, or else the function's default, or else the larger class unless that would be a guess."""
        parameter = inspect.signature(self.function).parameters.get("pos_label")
        pos_label = self.options.get("pos_label", None if parameter is None else parameter.default)
        if self.request.metric.function is None and not self.request.metric.is_symmetric:
            return build_default_one_rule(pos_label).choose_positive(classes)
        return classes[1] if pos_label is None else pos_label


def _recode_binary(result: Array, method: str, classes: list[Any], pos_label: Any) -> Array:
    """A method's result for two `classes`, as if the classes were False and True, with `pos_label` as True."""
    if pos_label not in classes:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {classes}; pass pos_label")
    if method == "predict":
        return find_rows_with_label(as_categories(result, "the predictions"), pos_label)
    if pos_label == classes[1]:
        return result
    if result.ndim == 2:
        return result[:, ::-1]
    return 1 - result if method == "predict_proba" else -result


class FunctionScorer(NamedTuple):
    """A function of the targets and the result of `predict`, for a model that has no other predictions."""

    function: Callable[..., Any]
    is_row_mean: bool = False

    def score(self, predictions: Predictions, dataset: Dataset) -> float:
        """See `Scorer`."""
        options = _get_weighting(predictions, dataset)
        if dataset.groups is not None and "groups" in inspect.signature(self.function).parameters:
            options["groups"] = take_rows(dataset.groups, predictions.rows)
        return float(
            self.function(take_rows(dataset.y, predictions.rows), predictions.get_result("predict"), **options)
        )


class ScikitLearnScorer(NamedTuple):
    """A result of `make_scorer` or `get_scorer`. With `pos_label`, it gets the classes False and True."""

    scorer: Callable[..., Any]
    pos_label: Any = None
    is_row_mean: bool = False

    def score(self, predictions: Predictions, dataset: Dataset) -> float:
        """See `Scorer`."""
        y_true = take_rows(dataset.y, predictions.rows)
        if self.pos_label is not None and dataset.classes is not None and len(dataset.classes) == 2:
            y_true = find_rows_with_label(as_categories(y_true, "y"), self.pos_label)
            predictions = self._recode_predictions(predictions, dataset.classes.tolist())
        return float(self.scorer(predictions, None, y_true, **_get_weighting(predictions, dataset)))

    def _recode_predictions(self, predictions: Predictions, classes: list[Any]) -> Predictions:
        def recode_result(method: str) -> Array:
            return _recode_binary(predictions.get_result(method), method, classes, self.pos_label)

        recoded = Predictions(predictions.model, np.array([False, True]), predictions.rows, recode_result)
        recoded.methods = predictions.methods
        return recoded


class ModelScorer:
    """The model's own `score`."""

    is_row_mean = True

    def score(self, predictions: Predictions, dataset: Dataset) -> float:
        """See `Scorer`."""
        return float(predictions.get_result("score").mean())


def _get_weighting(predictions: Predictions, dataset: Dataset) -> dict[str, Any]:
    return {} if dataset.weights is None else {"sample_weight": dataset.weights[predictions.rows]}


def build_scorers(scoring: Any, model: Any, pos_label: Any) -> dict[str, Scorer]:
    """Each under its name in the results."""
    if scoring is None and is_unsupervised(model):
        return {"score": ModelScorer()}
    if scoring is None:
        scoring = "accuracy" if get_estimator_type(model) == "classifier" else "mean_squared_error"
    if not isinstance(scoring, Mapping):
        listed = [scoring] if isinstance(scoring, str) or callable(scoring) else list(scoring)
        scoring = {_get_name(item): item for item in listed}
        if len(scoring) < len(listed):
            raise ValueError("scoring has two metrics of one name; pass a dict")
    if not scoring:
        raise ValueError("scoring is empty")
    return {name: _build_scorer(item, model, pos_label) for name, item in scoring.items()}


def _get_name(item: Any) -> str:
    if isinstance(item, str | Metric):
        return item if isinstance(item, str) else item.name
    return _get_name(item.func) if isinstance(item, partial) else str(getattr(item, "__name__", "score"))


def _build_scorer(item: Any, model: Any, pos_label: Any) -> Scorer:
    scorer = _find_named_metric(item) if isinstance(item, str) else _find_function_metric(item)
    if scorer is not None:
        metric = scorer.request.metric
        if is_unsupervised(model) and metric.statistic is not Entropies:
            raise ValueError(_CLUSTER_ID_ERROR.format(metric.name))
        if pos_label is not None and _takes_pos_label(scorer):
            scorer.options.setdefault("pos_label", pos_label)
        return scorer
    if isinstance(item, str):
        if importlib.util.find_spec("sklearn") is None or item not in get_scorer_names():
            raise ValueError(describe_unknown_metric(item))
        if is_unsupervised(model) and item not in cluster.__all__:
            raise ValueError(_CLUSTER_ID_ERROR.format(item))
        return ScikitLearnScorer(get_scorer(item), pos_label)
    if get_library_name(item) == "sklearn":
        return ScikitLearnScorer(item)
    if not callable(item):
        raise ValueError(f"scoring must hold names, functions or scorers, not {item!r}")
    if list(inspect.signature(item).parameters)[1:3] == ["X", "y"]:
        raise ValueError(f"{_get_name(item)} must take (y_true, y_pred); scoring never passes the model and X")
    if has_class_scores(model):
        raise ValueError(
            f"scoring cannot tell whether {_get_name(item)} takes classes, scores or probabilities;"
            " wrap it in sklearn.metrics.make_scorer, or define it with fastml.register_metric"
        )
    return FunctionScorer(item)


def _takes_pos_label(scorer: MetricScorer) -> bool:
    metric = scorer.request.metric
    if metric.prediction != "class":
        return metric.prediction != "number"
    has_parameter = metric.function is None or "pos_label" in inspect.signature(scorer.function).parameters
    return has_parameter and scorer.options.get("average", "binary") == "binary"


def _find_named_metric(name: str) -> MetricScorer | None:
    """A registered name, or one with scikit-learn's prefix ``neg_`` or its suffix for an average."""
    if request := find_request(name):
        return _build_metric_scorer(request, {})
    match = _SCIKIT_LEARN_NAME.fullmatch(name)
    if match is None or (request := find_request(match["metric"])) is None:
        return None
    options = {keyword: match[keyword] for keyword in ("multi_class", "average") if match[keyword]}
    scorer = _build_metric_scorer(request, options)
    if not options.keys() <= inspect.signature(scorer.function).parameters.keys():
        return None
    return scorer._replace(sign=-1 if match["negation"] else 1)


def _find_function_metric(item: Any) -> MetricScorer | None:
    """A `Metric`, or a metric's function from fastml or scikit-learn, perhaps in a `functools.partial`."""
    function = item.func if isinstance(item, partial) else item
    options = item.keywords if isinstance(item, partial) else {}
    if callable(function) and (request := find_request(function)):
        return _build_metric_scorer(request, options)
    if inspect.isfunction(function) and function.__module__.startswith("sklearn.metrics"):
        request = find_request(function.__name__)
        if request is not None and getattr(request.metric.function, "__name__", None) == function.__name__:
            return MetricScorer(request, function, dict(options))
    return None


def _build_metric_scorer(request: MetricRequest, options: dict[str, Any]) -> MetricScorer:
    metric = request.metric
    return MetricScorer(request, metric.function or metric, metric.fill_default(request.options | options))
