"""The one table of metrics, and the names that select from it, such as ``ndcg@10`` and ``f1@0.3``."""

import copyreg
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml.metrics._metric import Metric, Parameter, Prediction
from fastml.metrics._statistics import CLASS_STATISTICS, STATISTICS, Moments, RowTerm

# Shorter names, such as mape, map and mae, are often other metrics and not each other's typos.
_MIN_TYPO_LENGTH = 6
_metrics: dict[str, Metric] = {}


def register_metric(
    name: str,
    statistic: type,
    *,
    aliases: Sequence[str] = (),
    prediction: Prediction | None = None,
    parameter: Parameter | None = None,
    terms: Sequence[RowTerm] = (),
    bounds: tuple[float, float] = (-math.inf, math.inf),
    higher_is_better: bool = True,
    is_symmetric: bool = False,
    undefined_reason: str = "",
    undefined_value: float = math.nan,
    convention: str = "",
) -> Callable[[Callable[..., Any]], Metric]:
    """Decorate a formula, to make it a metric of `evaluate`, the accumulators and `cross_validate`.

    The formula takes the statistic, works on the last axis of its arrays, and gives NaN where it is undefined.
    Registering a user-defined name again replaces its metric.

    Parameters
    ----------
    name, aliases
        Lower-case letters, digits and underscores.
    statistic : type
        `ClassTotals`, `Matches`, `Entropies` or `Moments`, from `fastml.metrics`.
    prediction : {"class", "number", "probability", "margin"}, optional
        What the model must predict. It is "class" for the first three statistics, and by default "number" for
        `Moments`. With the last two, the target is 1 for the positive class and 0 for the other.
    parameter : Parameter, optional
        The number that may follow ``@``. Without one, that of a class metric is a threshold for scores.
    terms : sequence of callable
        For `Moments`: functions from float64 arrays of targets and predictions to a value for each row.
    bounds : (float, float)
        The minimum and the maximum value, to which intervals are clipped.
    higher_is_better : bool
    is_symmetric : bool
        For predicted classes: whether the value is the same whichever of two classes is positive.
    undefined_reason : str
        Why a slice may have no value, such as "it has no positives".
    undefined_value : float
        What a call gives then, with a warning. A report gives None.
    convention : str
        A note for reports. It may hold the parameter's keyword in braces.

    Returns
    -------
    A decorator, which returns a `Metric`.
    """
    if statistic not in STATISTICS:
        raise ValueError(f"statistic must be ClassTotals, Matches, Entropies or Moments, not {statistic!r}")
    if (statistic is Moments) != bool(terms):
        raise ValueError("Moments needs terms, and no other statistic takes them")
    takes_classes = statistic in CLASS_STATISTICS
    chosen_prediction = prediction or ("class" if takes_classes else "number")
    allowed = [option for option in get_args(Prediction.__value__) if (option == "class") == takes_classes]
    check_choice(chosen_prediction, f"for {statistic.__name__}, prediction", allowed)
    alias_names = (aliases,) if isinstance(aliases, str) else tuple(aliases)
    _check_names_are_free(name, alias_names)

    def register(formula: Callable[..., Any]) -> Metric:
        _metrics[name] = Metric(
            name=name,
            statistic=statistic,
            formula=formula,
            aliases=alias_names,
            prediction=chosen_prediction,
            parameter=parameter,
            terms=tuple(terms),
            bounds=bounds,
            higher_is_better=higher_is_better,
            is_symmetric=is_symmetric,
            undefined_reason=undefined_reason,
            undefined_value=undefined_value,
            convention=convention,
        )
        return _metrics[name]

    return register


def _check_names_are_free(name: str, aliases: tuple[str, ...]) -> None:
    for candidate in name, *aliases:
        if not (isinstance(candidate, str) and re.fullmatch(r"[a-z][a-z0-9_]*", candidate)):
            raise ValueError(f"a metric's name must be lower-case letters, digits and underscores, not {candidate!r}")
        owner = _find_metric(candidate)
        if owner is not None and (owner.is_built_in or owner.name != name):
            raise ValueError(f"the name {candidate!r} already belongs to the metric {owner.name}")


def list_metrics() -> list[Metric]:
    """Every registered metric, in order of name."""
    return [_metrics[name] for name in sorted(_metrics)]


def _find_metric(name: str) -> Metric | None:
    return _metrics.get(name) or next((metric for metric in _metrics.values() if name in metric.names), None)


def _get_metric(name: str) -> Metric:
    return _metrics[name]


def _reduce_metric(metric: Metric) -> tuple[Any, ...]:
    """A Dask worker has the built-in metrics already, and gets a user-defined metric by value."""
    return (_get_metric, (metric.name,)) if metric.is_built_in else (object.__new__, (Metric,), vars(metric))


copyreg.pickle(Metric, _reduce_metric)


class MetricRequest(NamedTuple):
    """A metric, with the number that followed ``@``."""

    metric: Metric
    number: float | None = None

    @property
    def threshold(self) -> float | None:
        """The minimum score that predicts the positive class, if one was given."""
        return self.number if self.metric.parameter is None else None

    @property
    def options(self) -> dict[str, Any]:
        """The parameter as a keyword argument, if it was given."""
        parameter = self.metric.parameter
        if parameter is None or self.number is None:
            return {}
        return {parameter.keyword: int(self.number) if parameter.is_integer else self.number}

    def predict_positive(self, scores: Array) -> Array:
        """Whether each score reaches the threshold, compared in float64 whatever its dtype."""
        if (
            self.threshold is not None and 0 <= scores.min() <= scores.max() <= 1
        ):  # Other scores' folds may vary widely.
            check_threshold(f"{self.metric.name}@{self.threshold:g}", self.threshold, scores.min(), scores.max())
        return np.asarray(scores >= np.float64(self.threshold))


def check_threshold(name: str, threshold: float, lowest: float, highest: float) -> None:
    """Raise for a threshold outside the scores' range. Probabilities may have any threshold from 0 and under 1."""
    are_probabilities = 0 <= lowest <= highest <= 1
    if not (lowest <= threshold <= highest or (are_probabilities and 0 <= threshold < 1)):
        list_name = f"{name.partition('@')[0]}_at_k"
        advice = f"; for the top of each list, use {list_name}@{threshold:g}" if list_name in _metrics else ""
        raise ValueError(f"the threshold of {name} is outside the scores' range, {lowest:g} to {highest:g}{advice}")


def find_request(metric: object) -> MetricRequest | None:
    """From a name, a `Metric` or a metric's function. None if it is none of those."""
    if isinstance(metric, Metric):
        return MetricRequest(metric)
    if callable(metric):
        return next((MetricRequest(known) for known in _metrics.values() if known.function is metric), None)
    name, separator, suffix = str(metric).strip().lower().partition("@")
    known = _find_metric(name)
    if known is None:
        return None
    return MetricRequest(known, _parse_number(known, str(metric), suffix) if separator else None)


def parse_request(metric: object) -> MetricRequest:
    """As `find_request`, but it raises for an unknown metric."""
    request = find_request(metric)
    if request is None:
        raise ValueError(describe_unknown_metric(metric))
    return request


def _parse_number(metric: Metric, text: str, suffix: str) -> float:
    if metric.parameter is None and metric.prediction != "class":
        raise ValueError(f"the metric {text!r} must have nothing after {text.strip().partition('@')[0]}")
    try:
        number = float(suffix)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the metric {text!r} must have a number after @")
    if metric.parameter is not None and (number <= 0 or (metric.parameter.is_integer and not number.is_integer())):
        raise ValueError(f"{text} needs {metric.describe_parameter()}")
    return number


def describe_unknown_metric(metric: object) -> str:
    """An error message that lists the metrics, and suggests one only for a typo."""
    name = str(metric).strip().lower().partition("@")[0]
    matches = [known for record in list_metrics() for known in record.names if _is_typo(name, known)]
    suggestion = f"; did you mean {matches[0]!r}?" if matches else "."
    return f"there is no metric {metric!r}{suggestion} The metrics are {', '.join(sorted(_metrics))}"


def _is_typo(text: str, name: str) -> bool:
    """Whether they differ by separators, or by one letter that is added, dropped, changed or moved."""
    first = _remove_separators(text)
    second = _remove_separators(name)
    if min(len(first), len(second)) < _MIN_TYPO_LENGTH:
        return first == second
    return not _list_deletions(first).isdisjoint(_list_deletions(second))


def _remove_separators(text: str) -> str:
    return re.sub(r"[\W_]", "", text)


def _list_deletions(text: str) -> set[str]:
    return {text} | {text[:index] + text[index + 1 :] for index, letter in enumerate(text) if letter.isalpha()}


def format_metric_table() -> str:
    """The registry in Markdown."""
    header = "Name", "Aliases", "Takes", "After `@`", "Better", "If undefined, the function gives"
    rows = [header, ("---",) * len(header), *map(_describe_metric, list_metrics())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _describe_metric(metric: Metric) -> tuple[str, ...]:
    parameter = metric.parameter
    suffix = "threshold" if metric.prediction == "class" else ""
    if parameter is not None:
        default = "all" if parameter.default is None else f"{parameter.default:g}"
        requirement = "required" if parameter.is_required else f"{default} by default"
        suffix = f"`{parameter.keyword}`, {requirement}"
    undefined = f"{metric.undefined_value:g}, where {metric.undefined_reason}" if metric.undefined_reason else ""
    aliases = ", ".join(f"`{alias}`" for alias in metric.names[1:])
    inputs = f"{metric.prediction}, groups" if metric.statistic.__name__ == "PerGroup" else metric.prediction
    direction = "higher" if metric.higher_is_better else "lower"
    return f"`{metric.name}`", aliases, inputs, suffix, direction, undefined
