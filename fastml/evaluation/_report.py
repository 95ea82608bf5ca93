"""The result of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from fastml.evaluation._gates import Checks, check_report, parse_requirements
from fastml.evaluation._report_data import ReportData
from fastml.evaluation._writers import iterate_csv, iterate_json, iterate_table
lazy from fastml.evaluation._page import render_page, wrap_in_iframe

_MAX_PRINTED_ROWS = 60
# The other columns, except for the slice, are float64.
_ARROW_TYPES = frozendict({"score": pa.string(), "metric": pa.string(), "rows": pa.int64(), "note": pa.string()})


@dataclass(frozen=True, eq=False, repr=False)
class Report(ReportData):
    """Values, intervals and differences, for each slice, score and metric.

    Attributes
    ----------
    scores, baseline, confidence
        As given to `fastml.evaluate`.
    metrics : list
        Each has a `name`, and `is_loss` if lower is better.
    slices : list of dict
        The first is empty, and stands for all the rows.
    dropped : int
        The rows left out for missing values.
    skipped_groups : dict
        For group AUC, the groups that have only one class.
    notes : list of str
        Each convention used.
    curves : dict
        For "roc", "precision_recall" and "calibration", each score's x and y over all the rows.
    checks : list
        The verdicts of every call of `check_requirements`, which JSON and HTML record.
    """

    def check_requirements(self, *requirements: str, fail_if_worse: str | Sequence[str] = ()) -> Checks:
        """Test the overall results, as the command's ``--require`` and ``--fail-if-worse`` do.

        Parameters
        ----------
        *requirements : str
            ``[SCORE:]METRIC.FIELD>NUMBER``, such as "auc.delta_low>0".
        fail_if_worse : str or list of str
            ``METRIC[:TOLERANCE]``. With a tolerance, the delta's interval must exclude a greater loss. Without one,
            it fails only if a score is significantly worse than the baseline.

        Returns
        -------
        list
            A verdict for each requirement and score, with a `description` and `is_met`. The list is true only if
            all are met.
        """
        worse_texts = [fail_if_worse] if isinstance(fail_if_worse, str) else fail_if_worse
        parsed = parse_requirements(requirements, worse_texts, self.scores, self.baseline, self.confidence is not None)
        checks = check_report(self, parsed)
        self.checks.extend([check for check in checks if check not in self.checks])
        return checks

    def to_arrow(self) -> pa.Table:
        """`to_dicts` as a table. `slice` is a struct that is null for the overall rows."""
        rows = self.to_dicts()
        columns = {"slice": pa.array([row["slice"] or None for row in rows])}
        for name in rows[0]:
            if name != "slice":
                columns[name] = pa.array([row[name] for row in rows], _ARROW_TYPES.get(name, pa.float64()))
        return pa.table(columns)

    def to_json(self) -> str:
        """Strict JSON, with `format_version`, the rows as `results`, `notes`, and counts of what was left out."""
        return "".join(iterate_json(self)).removesuffix("\n")

    def to_csv(self) -> str:
        """`to_dicts` with each slice as text. Text that a spreadsheet would run gets a leading apostrophe."""
        return "".join(iterate_csv(self))

    def to_html(self, checks: Sequence[tuple[str, bool]] = ()) -> str:
        """One self-contained page. `checks` are further requirements to show, each with whether it holds."""
        return render_page(self, [*((check.description, check.is_met) for check in self.checks), *checks])

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())

    def to_text(self, most: int | None = None) -> str:
        """An aligned table of at most `most` rows, and the notes."""
        return "".join(iterate_table(self, most)).removesuffix("\n")

    def __repr__(self) -> str:
        return self.to_text(_MAX_PRINTED_ROWS)
