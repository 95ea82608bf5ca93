"""The report as one HTML page. This module prepares the data, and `page.html` lays it out and escapes it."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastml._extras import require_module
from fastml._runtime.arrays import Array
from fastml.evaluation._formats import Row, format_interval, format_number, format_p_value, format_slice
from fastml.evaluation._report_data import ReportData

jinja2 = require_module("jinja2", "an HTML report")
_MAX_PLOTTED_SLICES = 25
_MAX_TABLE_ROWS = 2000
_SCORE_COLORS = ["#1f6fb2", "#d9730d", "#7a52b3", "#0f8a7e", "#b8437e", "#7d6b1f"]
_BASELINE_COLOR = "#6b7280"
# The width and height of a curve's axes in the template, in SVG units.
_PLOT_SIZE = 240
_TICK_INTERVALS = 4
# A calibration plot's axes end at the first of these that contains its curves, or else at 1.
_CALIBRATION_AXIS_LIMITS = 0.004, 0.02, 0.04, 0.1, 0.2, 0.4


class _CurveLabels(NamedTuple):
    heading: str
    x_axis: str
    y_axis: str


_CURVE_LABELS = {
    "roc": _CurveLabels("ROC", "False positive rate", "True positive rate"),
    "precision_recall": _CurveLabels("Precision and recall", "Recall", "Precision"),
    "calibration": _CurveLabels("Calibration", "Mean score", "Rate of positives"),
}


class _CurvePlot(NamedTuple):
    curve_name: str
    labels: _CurveLabels
    points: dict[str, str]  # An SVG polyline for each score.
    ticks: list[str]


class _Verdict(NamedTuple):
    """One score's comparison with the baseline."""

    score: str
    outcome: str  # A finding, "mixed" or "untested".
    # The metrics with each finding over all rows.
    better: list[str]
    worse: list[str]
    unclear: list[str]
    worse_slice_count: int


class _ForestEntry(NamedTuple):
    """One slice in a forest plot. The positions are percentages of the plot's width."""

    row: Row
    center: float
    low_position: float
    center_position: float
    high_position: float


class _ForestPlot(NamedTuple):
    """One score and metric in each slice: the deltas, or without a baseline, the values."""

    score: str
    metric: str
    entries: list[_ForestEntry]
    reference_position: float  # Of zero, or of the overall value.
    omitted_count: int


class _PlotCandidate(NamedTuple):
    """A row that a forest plot may show. Tuple order is its priority, and never compares `row`."""

    is_overall: bool
    is_worse: bool
    row_count: int
    negated_index: int
    row: Row


@dataclass
class _SelectedRows:
    """The rows that the page shows, and counts of the others."""

    overall: list[Row] = field(default_factory=list)
    sliced: list[Row] = field(default_factory=list)
    # By score and metric: a min-heap of the rows to plot, and the number of rows that could be plotted.
    plotted: dict[tuple[str, str], list[_PlotCandidate]] = field(default_factory=lambda: defaultdict(list))
    defined_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    # By score: the names of the slices in which any metric is worse.
    worse_slices: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


def render_page(report: ReportData, checks: Sequence[tuple[str, bool]]) -> str:
    """See `Report.to_html`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": format_number, "interval": format_interval, "p_value": format_p_value}
    is_loss = {metric.name: metric.is_loss for metric in report.metrics}
    rows = _select_rows(report, is_loss)
    compared_scores = [score for score in report.scores if score != report.baseline]
    colors = {score: _SCORE_COLORS[index % len(_SCORE_COLORS)] for index, score in enumerate(compared_scores)}
    if report.baseline is not None:
        colors[report.baseline] = _BASELINE_COLOR
    page: str = environment.get_template("page.html").render(
        report=report,
        checks=checks,
        overall=rows.overall,
        is_loss=is_loss,
        colors=colors,
        verdicts=[_build_verdict(score, rows) for score in compared_scores] if report.baseline else [],
        forests=_build_forest_plots(rows, report, compared_scores),
        plots=[_build_curve_plot(name, curves) for name, curves in report.curves.items() if curves],
        sliced=rows.sliced,
        omitted_row_count=(len(report.slices) - 1) * len(rows.overall) - len(rows.sliced),
    )
    return page


def wrap_in_iframe(page: str) -> str:
    """Isolate the page's styles from those of a notebook."""
    iframe = '<iframe sandbox srcdoc="{{ page }}" style="width: 100%; height: 40em; border: 0"></iframe>'
    return str(jinja2.Environment(autoescape=True).from_string(iframe).render(page=page))


def _select_rows(report: ReportData, is_loss: dict[str, bool]) -> _SelectedRows:
    """In one pass, since a report may have millions of rows. Each row gains the keys "name" and "finding"."""
    selected = _SelectedRows()
    for index, row in enumerate(report.iterate_rows()):
        row["name"] = format_slice(row["slice"], "All rows")
        row["finding"] = _classify_delta(row, is_loss[row["metric"]], report.confidence)
        is_overall = not row["slice"]
        is_worse = row["finding"] == "worse"
        if is_overall:
            selected.overall.append(row)
        elif len(selected.sliced) < _MAX_TABLE_ROWS:
            selected.sliced.append(row)
        if is_worse and not is_overall:
            selected.worse_slices[row["score"]].add(row["name"])
        if row["delta" if report.baseline else "value"] is not None:
            key = row["score"], row["metric"]
            selected.defined_counts[key] += 1
            heap = selected.plotted[key]
            push = heapq.heappush if len(heap) <= _MAX_PLOTTED_SLICES else heapq.heappushpop
            push(heap, _PlotCandidate(is_overall, is_worse, row["rows"], -index, row))
    return selected


def _classify_delta(row: Row, is_loss: bool, confidence: float | None) -> str:
    """The row's finding. It is only better or worse if that is significant after Holm's adjustment."""
    if row["delta_low"] is None or confidence is None:
        return ""
    if row["delta_low"] <= 0 <= row["delta_high"] or (row["p_holm"] or 0) > 1 - confidence:
        return "unclear"
    return "better" if (row["delta"] > 0) != is_loss else "worse"


def _build_verdict(score: str, rows: _SelectedRows) -> _Verdict:
    metrics_by_finding = {
        finding: [row["metric"] for row in rows.overall if row["score"] == score and row["finding"] == finding]
        for finding in ("better", "worse", "unclear")
    }
    if metrics_by_finding["better"] and metrics_by_finding["worse"]:
        outcome = "mixed"
    else:
        outcome = next((finding for finding, metrics in metrics_by_finding.items() if metrics), "untested")
    return _Verdict(
        score=score,
        outcome=outcome,
        better=metrics_by_finding["better"],
        worse=metrics_by_finding["worse"],
        unclear=metrics_by_finding["unclear"],
        worse_slice_count=len(rows.worse_slices[score]),
    )


def _build_forest_plots(rows: _SelectedRows, report: ReportData, scores: list[str]) -> list[_ForestPlot]:
    if len(report.slices) == 1:
        return []
    return [
        _build_forest_plot(rows, score, metric.name, shows_deltas=bool(report.baseline))
        for score in scores
        for metric in report.metrics
        if rows.plotted[score, metric.name]
    ]


def _build_forest_plot(rows: _SelectedRows, score: str, metric: str, shows_deltas: bool) -> _ForestPlot:
    candidates = sorted(rows.plotted[score, metric], key=lambda candidate: -candidate.negated_index)
    plotted_rows = [candidate.row for candidate in candidates]
    center_key = "delta" if shows_deltas else "value"
    keys = ("delta_low", "delta", "delta_high") if shows_deltas else ("low", "value", "high")
    # A row without an interval is plotted as a point.
    points = np.array([[row[center_key] if row[key] is None else row[key] for key in keys] for row in plotted_rows])
    reference = 0 if shows_deltas else plotted_rows[0][center_key]
    axis_start = min(points.min(), reference)
    axis_length = (max(points.max(), reference) - axis_start) or 1
    positions = ((points - axis_start) / axis_length * 100).round(2).tolist()
    entries = [
        _ForestEntry(row, row[center_key], *row_positions)
        for row, row_positions in zip(plotted_rows, positions, strict=True)
    ]
    return _ForestPlot(
        score=score,
        metric=metric,
        entries=entries,
        reference_position=(reference - axis_start) / axis_length * 100,
        omitted_count=rows.defined_counts[score, metric] - len(entries),
    )


def _build_curve_plot(curve_name: str, curves_by_score: dict[str, tuple[Array, Array]]) -> _CurvePlot:
    axis_limit = 1.0
    if curve_name == "calibration":
        highest = max(np.nanmax(curve, initial=0) for curve in curves_by_score.values())
        axis_limit = next((limit for limit in _CALIBRATION_AXIS_LIMITS if highest <= limit), 1.0)
    points = {score: _format_polyline(*curve, axis_limit) for score, curve in curves_by_score.items()}
    ticks = [f"{axis_limit * index / _TICK_INTERVALS:g}" for index in range(_TICK_INTERVALS + 1)]
    return _CurvePlot(curve_name, _CURVE_LABELS[curve_name], points, ticks)


def _format_polyline(x_values: Array, y_values: Array, axis_limit: float) -> str:
    """In SVG coordinates, whose y axis points down."""
    return " ".join(
        f"{_PLOT_SIZE * x / axis_limit:.1f},{_PLOT_SIZE - _PLOT_SIZE * y / axis_limit:.1f}"
        for x, y in zip(x_values, y_values, strict=True)
    )
