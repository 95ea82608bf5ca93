"""Binds each requested metric to the reducer that computes it on one table."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fastml._counting.class_totals import ClassTotals
from fastml._counting.entropies import Entropies
from fastml.evaluation._area_reducer import AreaReducer
from fastml.evaluation._group_reducers import GroupAucReducer, GroupReducer, ListReducer
from fastml.evaluation._requirements import Requirements
from fastml.evaluation._schema import Schema
from fastml.evaluation._summed_reducers import (
    BinaryTotalsReducer,
    CalibrationReducer,
    ClassTotalsReducer,
    EntropiesReducer,
    MatchesReducer,
    MomentsReducer,
    Options,
    SummedReducer,
)
from fastml.metrics._metric import Metric
from fastml.metrics._registry import MetricRequest, parse_request
from fastml.metrics._statistics import CalibrationBins, Matches, Moments, PerGroup, ThresholdCounts

_MAX_CALIBRATION_BINS = 100
# Each slice and resample has a table with the square of this many cells.
_MAX_TABLE_CLASSES = 256
# By default, integer scores are predicted classes if the label has at most this many classes.
_MAX_DEFAULT_CLASSES = 20
# By default, a label of integers from 0 to this is a relevance grade, if there are groups.
_MAX_RELEVANCE_GRADE = 10

type Reducer = SummedReducer | AreaReducer | GroupReducer


class BoundMetric(NamedTuple):
    """A metric as it applies to one table."""

    name: str  # As it was requested.
    reducer: Reducer
    definition: Metric
    convention: str  # For the report's notes.


class _BindingContext(NamedTuple):
    """The argument of each `_bind_*` function, which returns the reducer and the convention."""

    metric: Metric
    options: Options
    requirements: Requirements
    schema: Schema

    @property
    def convention(self) -> str:
        return self.metric.convention.format(**self.options)


def _bind_threshold_counts(context: _BindingContext) -> tuple[Reducer, str]:
    context.requirements.require_scores()
    context.requirements.require_two_classes()
    return AreaReducer(context.metric.formula(**context.options).kernel), context.convention


def _bind_per_group(context: _BindingContext) -> tuple[Reducer, str]:
    requirements = context.requirements
    schema = context.schema
    statistic: PerGroup = context.metric.formula(**context.options)
    requirements.require_groups()
    if not statistic.is_list:
        requirements.require_two_classes()
        return GroupAucReducer(statistic.kernel), context.convention
    if schema.is_binary and (schema.is_positive_known or schema.label.is_text):
        target_column = requirements.require_two_classes()
    else:
        target_column = requirements.require_numeric_labels(lowest=0, description="relevance of at least 0")
    gain = "gain is linear" if statistic.uses_gains else "a label above 0 is relevant"
    convention = f"{gain}; ties are averaged; a list with nothing relevant scores 0"
    if schema.roles.weight is not None:
        convention += "; a list counts by its rows' mean weight"
    return ListReducer(statistic.kernel, target_column, statistic.divisor, statistic.uses_gains), convention


def _bind_moments(context: _BindingContext) -> tuple[Reducer, str]:
    requirements = context.requirements
    match context.metric.prediction:
        case "number":
            requirements.require_finite_scores("finite predictions")
            target_column = requirements.require_numeric_labels()
        case "probability":
            requirements.require_probabilities()
            target_column = requirements.require_soft_or_hard_labels()
        case _:
            requirements.require_finite_scores("finite scores")
            target_column = requirements.require_two_classes()
    return MomentsReducer(context.metric, context.options, target_column), context.convention


def _bind_calibration_bins(context: _BindingContext) -> tuple[Reducer, str]:
    context.requirements.require_probabilities()
    context.requirements.require_two_classes()
    if context.options["n_bins"] > _MAX_CALIBRATION_BINS:
        raise context.requirements.build_error(f"a whole number from 1 up to {_MAX_CALIBRATION_BINS} after @")
    return CalibrationReducer(context.metric, context.options), context.convention


def _bind_classes(context: _BindingContext) -> tuple[Reducer, str]:
    metric = context.metric
    classes = context.requirements.require_predicted_classes(metric.is_symmetric)
    if metric.statistic is Matches:
        return MatchesReducer(metric, context.options, classes), classes.convention
    if metric.statistic is Entropies:
        if (classes.class_count or 2) > _MAX_TABLE_CLASSES:
            raise context.requirements.build_error(f"at most {_MAX_TABLE_CLASSES} classes, not {classes.class_count}")
        convention = f"{classes.convention}; {context.convention}".removesuffix("; ")
        return EntropiesReducer(metric, context.options, classes), convention
    if classes.class_count is None:
        return BinaryTotalsReducer(metric, context.options, classes), classes.convention
    return ClassTotalsReducer(metric, context.options, classes), context.convention or classes.convention


_BINDERS: frozendict[type, Callable[[_BindingContext], tuple[Reducer, str]]] = frozendict(
    {
        ThresholdCounts: _bind_threshold_counts,
        PerGroup: _bind_per_group,
        Moments: _bind_moments,
        CalibrationBins: _bind_calibration_bins,
        Matches: _bind_classes,
        ClassTotals: _bind_classes,
        Entropies: _bind_classes,
    }
)


def parse_requests(metrics: Iterable[object]) -> dict[str, MetricRequest]:
    """The requests by their names in the report: a given string in lower case, or else the registered name."""
    requests = {}
    for metric in metrics:
        request = parse_request(metric)
        request.metric.fill_default(request.options)  # It raises if a required parameter is missing.
        requests[metric.strip().lower() if isinstance(metric, str) else request.metric.name] = request
    return requests


def bind_metrics(requests: dict[str, MetricRequest] | None, schema: Schema) -> list[BoundMetric]:
    """Bind the requested metrics, or the defaults for `schema`. Raises if the columns do not suit a metric."""
    bound_metrics = []
    for name, request in (requests or parse_requests(_choose_default_metrics(schema))).items():
        metric = request.metric
        requirements = Requirements(name, request.threshold, schema)
        context = _BindingContext(metric, metric.fill_default(request.options), requirements, schema)
        reducer, convention = _BINDERS[metric.statistic](context)
        bound_metrics.append(BoundMetric(name, reducer, metric, convention))
    return bound_metrics


def _choose_default_metrics(schema: Schema) -> list[str]:
    label = schema.label
    has_groups = schema.roles.group is not None
    if all(map(schema.has_predicted_classes, schema.scores)) and (
        label.is_text or len(schema.classes) <= _MAX_DEFAULT_CLASSES
    ):
        needs_positive = schema.is_binary and not schema.is_positive_known
        return ["accuracy"] if needs_positive else ["accuracy", "precision", "recall", "f1"]
    if not (schema.is_binary or label.is_text):
        is_graded = has_groups and bool(schema.classes) and label.is_within(0, _MAX_RELEVANCE_GRADE)
        if is_graded:
            return ["ndcg@10", "mrr", "map"]
        _check_scores_are_not_class_probabilities(schema)
        return ["mse", "rmse", "mae"]
    names = ["auc", "average_precision"]
    if has_groups:
        names.append("group_auc")
    if all(not score.is_text and score.is_within(0, 1) for score in schema.scores):
        names += ["log_loss", "brier"]
    return names


def _check_scores_are_not_class_probabilities(schema: Schema) -> None:
    if not 2 < len(schema.classes) <= _MAX_DEFAULT_CLASSES:
        return
    for name, score in zip(schema.roles.scores, schema.scores, strict=True):
        if not score.is_text and score.has_fractions and score.is_within(0, 1):
            raise ValueError(
                f"{name!r} looks like probabilities, but {schema.roles.label!r} has {len(schema.classes)} classes;"
                " set positive to the class that it predicts, or name the metrics"
            )
