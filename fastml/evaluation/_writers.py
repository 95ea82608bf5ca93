"""Streams a report as JSON, CSV or a text table, in memory that does not grow with the number of rows."""

import csv
import io
import itertools
import json
from collections.abc import Iterator

from fastml.evaluation._formats import (
    Row,
    escape_control_characters,
    format_interval,
    format_number,
    format_p_value,
    format_slice,
)
from fastml.evaluation._report_data import ReportData

FORMAT_VERSION = 1
# A longer cell overflows its column, and does not widen every other row.
_MAX_COLUMN_WIDTH = 60
_LEFT_ALIGNED = frozenset(["slice", "score", "metric", "note"])


def iterate_json(report: ReportData) -> Iterator[str]:
    """See `Report.to_json`."""
    encoder = json.JSONEncoder(indent=2, allow_nan=False)
    yield f'{{\n  "format_version": {FORMAT_VERSION},\n  "results": ['
    for index, row in enumerate(report.iterate_rows()):
        separator = "," if index else ""
        yield separator + f"\n{encoder.encode(row)}".replace("\n", "\n    ")
    metadata = {
        "notes": report.notes,
        "baseline": report.baseline,
        "confidence": report.confidence,
        "dropped": report.dropped,
        "skipped_groups": report.skipped_groups,
        "requirements": [check._asdict() for check in report.checks],
    }
    yield "\n  ]," + encoder.encode(metadata).removeprefix("{") + "\n"


def iterate_csv(report: ReportData) -> Iterator[str]:
    """See `Report.to_csv`."""
    line = io.StringIO()
    writer = csv.writer(line, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(next(report.iterate_rows()).keys())
    for row in report.iterate_rows():
        cells = (row | {"slice": format_slice(row["slice"], "")}).values()
        writer.writerow(f"'{cell}" if _is_formula(cell) else cell for cell in cells)
        yield line.getvalue()
        line.seek(0)
        line.truncate()


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def iterate_table(report: ReportData, max_rows: int | None = None) -> Iterator[str]:
    """See `Report.to_text`. A first pass finds the widths, and the columns that are empty throughout."""
    interval = f"{100 * (report.confidence or 0):g}% interval"
    header = ["slice", "rows", "score", "metric", "value", interval, "delta", interval, "p", "p (Holm)", "note"]

    def iterate_cells() -> Iterator[list[str]]:
        return map(_format_cells, itertools.islice(report.iterate_rows(), max_rows))

    widths = [0] * len(header)
    for cells in iterate_cells():
        lengths = (length if length <= _MAX_COLUMN_WIDTH else 1 for length in map(len, cells))
        widths = list(map(max, widths, lengths, strict=True))
    has_slices = len(report.slices) > 1
    is_shown = [has_slices if name == "slice" else width > 0 for name, width in zip(header, widths, strict=True)]
    alignments = ["<" if name in _LEFT_ALIGNED else ">" for name in header]
    format_specs = [
        f"{alignment}{max(width, len(name))}" for alignment, width, name in zip(alignments, widths, header, strict=True)
    ]
    for cells in itertools.chain([header], iterate_cells()):
        padded_cells = map(format, cells, format_specs, strict=True)
        yield "  ".join(itertools.compress(padded_cells, is_shown)).rstrip() + "\n"
    row_count = len(report.slices) * len(report.scores) * len(report.metrics)
    if max_rows is not None and row_count > max_rows:
        yield f"... and {row_count - max_rows:,} more rows\n"
    yield "\n" + "".join(f"{escape_control_characters(note)}\n" for note in report.notes)


def _format_cells(row: Row) -> list[str]:
    names = [
        escape_control_characters(format_slice(row["slice"])),
        f"{row['rows']:,}",
        escape_control_characters(row["score"]),
        row["metric"],
    ]
    values = [format_number(row["value"]), format_interval(row)]
    deltas = [format_number(row["delta"], "+"), format_interval(row, "delta_")]
    return [*names, *values, *deltas, format_p_value(row["p_value"]), format_p_value(row["p_holm"]), row["note"] or ""]
