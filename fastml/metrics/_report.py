"""A table of precision, recall and F1 for each class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from fastml._inputs.options import as_count
from fastml.metrics._outcomes import Outcomes, count_outcomes
from fastml.metrics._precision_recall import SCORE_NAMES, Average, ZeroDivision, compute_class_score

_HEADINGS = ("precision", "recall", "f1-score", "support")


class _ReportLine(NamedTuple):
    """A class or an average. The accuracy line has no precision or recall, and its value is in `f1`."""

    name: str
    precision: float | None
    recall: float | None
    f1: float
    support: float


def classification_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    target_names: Sequence[str] | None = None,
    sample_weight: ArrayLike | None = None,
    digits: int = 2,
    output_dict: bool = False,
    zero_division: ZeroDivision = "warn",
) -> Any:
    """Each class's precision, recall, F1 and support, and their averages, in scikit-learn's format.

    Parameters
    ----------
    y_true, y_pred, labels, sample_weight, zero_division
        As for `precision_recall_fscore_support`.
    target_names : sequence of str, optional
        A display name for each class.
    digits : int
        The number of decimal places in the text.
    output_dict : bool
        Return a dict of dicts instead of text.

    Examples
    --------
    >>> classification_report(["a", "a", "b"], ["a", "b", "b"], output_dict=True)["b"]
    {'precision': 0.5, 'recall': 1.0, 'f1-score': 0.6666666666666666, 'support': 1.0}
    """
    digits = as_count(digits, "digits", 0, 100)
    outcomes = count_outcomes(y_true, y_pred, sample_weight, labels)
    classes = outcomes.totals.classes
    names = [str(name) for name in (classes if target_names is None else target_names)]
    if len(names) != len(classes):
        raise ValueError(f"target_names has {len(names)} names, but there are {len(classes)} classes")
    class_lines = _build_class_lines(outcomes, names, zero_division)
    average_lines = _build_average_lines(outcomes, zero_division)
    if output_dict:
        return _to_dict(class_lines + average_lines)
    return _format_report(class_lines, average_lines, digits)


def _build_class_lines(outcomes: Outcomes, names: list[str], zero_division: ZeroDivision) -> list[_ReportLine]:
    score_columns = [compute_class_score(outcomes, name, 1, None, zero_division).tolist() for name in SCORE_NAMES]
    supports = outcomes.totals.true.tolist()
    return [_ReportLine._make(cells) for cells in zip(names, *score_columns, supports, strict=True)]


def _build_average_lines(outcomes: Outcomes, zero_division: ZeroDivision) -> list[_ReportLine]:
    support = outcomes.totals.true.sum().item()
    is_multilabel = outcomes.row_histogram is not None
    averages: list[Average] = ["micro", "macro", "weighted"]
    if is_multilabel:
        averages.append("samples")
    lines = []
    for average in averages:
        should_warn = average == "samples"  # For the other averages, the class lines have already warned.
        scores = [compute_class_score(outcomes, name, 1, average, zero_division, should_warn) for name in SCORE_NAMES]
        precision, recall, f1 = scores
        if average == "micro" and not is_multilabel and set(outcomes.present_classes) <= set(outcomes.totals.classes):
            # Over all the classes, the three micro averages equal the accuracy.
            lines.append(_ReportLine("accuracy", None, None, f1, support))
        else:
            lines.append(_ReportLine(f"{average} avg", precision, recall, f1, support))
    return lines


def _to_dict(lines: list[_ReportLine]) -> dict[str, float | dict[str, float]]:
    report: dict[str, float | dict[str, float]] = {}
    for line in lines:
        if line.name in report:
            raise ValueError("two lines of the report have the same name; pass other target_names")
        if line.precision is None or line.recall is None:
            report[line.name] = line.f1
        else:
            values = (line.precision, line.recall, line.f1, line.support)
            report[line.name] = dict(zip(_HEADINGS, map(float, values), strict=True))
    return report


def _format_report(class_lines: list[_ReportLine], average_lines: list[_ReportLine], digits: int) -> str:
    name_width = max(digits, *(len(line.name) for line in class_lines + average_lines))

    def format_row(name: str, cells: Sequence[str | float]) -> str:
        aligned_cells = "".join(f" {cell:>9}" for cell in cells)
        return f"{name.rjust(name_width)} {aligned_cells}\n"

    def format_line(line: _ReportLine) -> str:
        scores = ["" if score is None else f"{score:.{digits}f}" for score in (line.precision, line.recall, line.f1)]
        return format_row(line.name, [*scores, line.support])

    header = format_row("", _HEADINGS)
    class_section = "".join(map(format_line, class_lines))
    average_section = "".join(map(format_line, average_lines))
    return "\n".join([header, class_section, average_section])
