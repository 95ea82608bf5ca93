"""Conditions on a report, such as ``auc.delta_low>0``, or that no model is worse than the baseline."""

import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from fastml._inference.estimates import FIELDS
from fastml._tables.selection import suggest_name
from fastml.evaluation._formats import Row
from fastml.evaluation._report_data import Check, ReportData
from fastml.metrics._registry import parse_request

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT_PATTERN = re.compile(
    r"\s*(?:(?P<score>.+):)?(?P<metric>[^:]+)\.(?P<field>[A-Za-z_]+)"
    r"\s*(?P<comparison>>=|<=|>|<)"
    r"\s*(?P<bound>[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"
)
_FIELDS = [name for name in FIELDS if name != "p_holm"]


class Checks(list[Check]):
    """The verdicts of some requirements. It is true only if there are some, and all are met."""

    def __bool__(self) -> bool:
        return len(self) > 0 and all(check.is_met for check in self)


class Comparison(NamedTuple):
    """A comparison that the overall result of each of `scores` must satisfy."""

    text: str
    scores: list[str]
    metric: str
    field: str
    comparison: str
    bound: float

    def check_row(self, row: Row) -> tuple[str, bool]:
        """A description, and whether the row passes. An undefined value fails."""
        condition = f"{self.metric}.{self.field} {self.comparison} {self.bound:g} for {row['score']}"
        value = row[self.field]
        if value is None:
            return f"{condition}, where it is undefined", False
        is_met = _COMPARISONS[self.comparison](value, self.bound)
        return f"{condition}, where it is {value:.6g}{self._build_remark(row)}", is_met

    def _build_remark(self, row: Row) -> str:
        higher_is_better = parse_request(self.metric).metric.higher_is_better
        if self.field == "p_value":
            is_worse = row["delta"] < 0 if higher_is_better else row["delta"] > 0
            return " (it is two-sided, and this score is the worse one)" if is_worse else ""
        return " (this asks for a worse model)" if self.comparison.startswith(">") != higher_is_better else ""


class NotWorse(NamedTuple):
    """No score of `scores` may be worse than the baseline."""

    text: str
    scores: list[str]
    metric: str
    tolerance: float | None

    def check_row(self, row: Row) -> tuple[str, bool]:
        """A description, and whether the row passes. Without an interval it fails."""
        subject = f"{self.metric} for {row['score']}"
        low = row["delta_low"]
        high = row["delta_high"]
        if low is None:
            return f"{subject} may be worse, since the delta has no interval", False
        higher_is_better = parse_request(self.metric).metric.higher_is_better
        least_gain, greatest_gain = (low, high) if higher_is_better else (-high, -low)
        if self.tolerance is None:
            is_met = greatest_gain >= 0
            verdict = "is not significantly worse" if is_met else "is significantly worse"
        else:
            is_met = least_gain >= -self.tolerance
            verdict = f"{'is not' if is_met else 'may be'} worse by more than {self.tolerance:g}"
        return f"{subject} {verdict}, where the delta is from {low:.4g} to {high:.4g}", is_met


type Requirement = Comparison | NotWorse


def check_report(report: ReportData, requirements: Sequence[Requirement]) -> Checks:
    """A verdict for each requirement and score."""
    checks = Checks()
    for requirement in requirements:
        request = parse_request(requirement.metric)
        rows = {row["score"]: row for row in report.overall() if parse_request(row["metric"]) == request}
        if not rows:
            name = requirement.metric
            raise ValueError(f"a requirement is about {name}, which is not measured; add --metric {name}")
        for score in requirement.scores:
            description, is_met = requirement.check_row(rows[score])
            if report.dropped:
                description += f", on {rows[score]['rows']:,} rows after dropping {report.dropped:,}"
            checks.append(Check(description, is_met, requirement.text, score))
    return checks


def parse_requirements(
    comparisons: Sequence[str],
    fail_if_worse: Sequence[str],
    scores: list[str],
    baseline: str | None,
    has_intervals: bool,
) -> list[Requirement]:
    """It needs no data, so the command can refuse a bad requirement before it reads any."""
    parsed: list[Requirement] = [_parse_comparison(text, scores, baseline, has_intervals) for text in comparisons]
    return parsed + [_parse_not_worse(text, scores, baseline, has_intervals) for text in fail_if_worse]


def _parse_not_worse(text: str, scores: list[str], baseline: str | None, has_intervals: bool) -> NotWorse:
    """Parse ``METRIC[:TOLERANCE]``."""
    metric, separator, suffix = text.partition(":")
    parse_request(metric)  # Raises for an unknown metric.
    try:
        tolerance = float(suffix) if separator else None
    except ValueError:
        tolerance = math.nan
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ValueError(f"--fail-if-worse {text!r} needs a tolerance of at least 0 after the colon, as in auc:0.002")
    compared_scores = [name for name in scores if name != baseline]
    if baseline is None or not compared_scores:
        raise ValueError(f"--fail-if-worse {text!r} needs a --baseline, and another score to compare with it")
    if not has_intervals:
        raise ValueError(f"--fail-if-worse {text!r} needs intervals")
    return NotWorse(f"not worse: {text}", compared_scores, metric.strip().lower(), tolerance)


def _parse_comparison(text: str, scores: list[str], baseline: str | None, has_intervals: bool) -> Comparison:
    """Parse ``[SCORE:]METRIC.FIELD>NUMBER``. Without a score, it applies to all `scores` except `baseline`."""
    match = _REQUIREMENT_PATTERN.fullmatch(text)
    if not match:
        raise ValueError(f"--require {text!r} must be like 'auc.delta_low>0' or 'new:log_loss.value<=0.3'")
    score = match["score"]
    metric = match["metric"].strip().lower()
    field = match["field"].lower()
    parse_request(metric)  # Raises for an unknown metric.
    if field not in _FIELDS:
        raise ValueError(f"--require {text!r} has no field {field!r}, only {', '.join(_FIELDS)}")
    if score is None:
        checked_scores = [name for name in scores if name != baseline] or scores
    elif score in (*scores, baseline):
        checked_scores = [score]
    else:
        raise ValueError(f"--require {text!r} names {score!r}, which is not a score{suggest_name(score, scores)}")
    if field.startswith(("delta", "p_")) and (baseline is None or baseline in checked_scores):
        raise ValueError(f"--require {text!r} needs a --baseline, and another score to compare with it")
    if field not in ("value", "delta") and not has_intervals:
        raise ValueError(f"--require {text!r} needs intervals")
    return Comparison(text, checked_scores, metric, field, match["comparison"], float(match["bound"]))


def add_required_metrics(names: list[str], requirements: list[Requirement]) -> list[str]:
    """`names`, followed by the metrics of `requirements` that are not among them under any alias."""
    requested = set(map(parse_request, names))
    required_names = [requirement.metric for requirement in requirements]
    return names + [name for name in required_names if parse_request(name) not in requested]
