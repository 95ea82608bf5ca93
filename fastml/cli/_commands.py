"""The subcommands: each parses its arguments, calls the library and prints the result."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track
from rich.text import Text

import fastml
from fastml._extras import require_module
from fastml.cli._process import exit_if_interrupted
from fastml.cli._warmup import DTYPES, FAMILIES, ROW_COUNTS, build_sample
lazy from fastml._runtime.cache import check_writable, get_cache_directory
lazy from fastml.cli._info import describe_environment
lazy from fastml.cli._output import check_output_paths, choose_format, write_output
lazy from fastml.evaluation import Report
lazy from fastml.evaluation._formats import escape_control_characters
lazy from fastml.evaluation._gates import add_required_metrics, parse_requirements
lazy from fastml.evaluation._report_data import Check
lazy from fastml.evaluation._writers import iterate_csv, iterate_json, iterate_table
lazy from fastml.metrics._registry import format_metric_table

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
Format = StrEnum("Format", ["table", "json", "csv", "html"])
Interval = StrEnum("Interval", ["auto", "bootstrap", "normal", "none"])
Family = StrEnum("Family", list(FAMILIES))  # type: ignore[misc]
Missing = StrEnum("Missing", ["raise", "drop"])
_CONNECT_TIMEOUT_SECONDS = 10


def _define_option(help_text: str, *names: str, metavar: str = "COLUMN") -> object:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False)


@app.callback()
def _describe_app() -> None:
    """Fast, exact evaluation of models' predictions."""


@app.command()
def evaluate(
    files: Annotated[
        list[str],
        typer.Argument(
            help="Parquet, Arrow, CSV, TSV or JSON Lines: files, directories, quoted patterns, or - for stdin."
        ),
    ],
    label: Annotated[str, _define_option("The true labels or numbers.")],
    score: Annotated[list[str], _define_option("A model's predictions. Repeat it for several.")],
    metric: Annotated[
        list[str] | None, _define_option("Such as auc or ndcg@10; see `fastml metrics`. Repeatable.", metavar="NAME")
    ] = None,
    baseline: Annotated[str | None, _define_option("The score to compare the others with.")] = None,
    group: Annotated[
        str | None, _define_option("Such as a user: rows that share their errors, or form a list.")
    ] = None,
    by: Annotated[
        list[str] | None, _define_option("Also report each of its values. Repeat it for combinations.")
    ] = None,
    weight: Annotated[str | None, _define_option("Each row's importance.")] = None,
    positive: Annotated[
        str | None, _define_option("The positive class, if the labels are not 0 and 1.", metavar="LABEL")
    ] = None,
    require_: Annotated[
        list[str] | None,
        _define_option("Exit with 1 unless this holds, as in 'auc.delta_low>0'.", "--require", metavar="TEST"),
    ] = None,
    fail_if_worse: Annotated[
        list[str] | None,
        _define_option("Exit with 1 if a score is worse than the baseline, as in auc or auc:0.002.", metavar="METRIC"),
    ] = None,
    confidence: Annotated[float, typer.Option(help="The confidence level of the intervals.")] = 0.95,
    interval: Annotated[Interval, typer.Option(help="Adjusted, resampled, the textbook form, or skipped.")] = Interval[
        "auto"
    ],
    n_resamples: Annotated[int, typer.Option(help="The number of bootstrap resamples.")] = 1000,
    random_state: Annotated[int, typer.Option(help="The bootstrap's seed.")] = 0,
    missing: Annotated[Missing, typer.Option(help="What to do about a row that lacks a value.")] = Missing["raise"],
    delimiter: Annotated[
        str | None,
        _define_option("The delimiter of text files, if not a comma, tab, semicolon or bar.", metavar="CHARACTER"),
    ] = None,
    memory: Annotated[
        str | None, _define_option("The memory limit, such as 2GB. The excess spills to disk.", metavar="SIZE")
    ] = None,
    scheduler: Annotated[str | None, _define_option("Run on this Dask cluster.", metavar="ADDRESS")] = None,
    format_: Annotated[
        Format | None, typer.Option("--format", help="By default, inferred from the suffix of --output, or a table.")
    ] = None,
    output: Annotated[
        Path | None, _define_option("Write the results here instead of printing them.", metavar="FILE")
    ] = None,
    html: Annotated[Path | None, _define_option("Also write a self-contained page.", metavar="FILE")] = None,
) -> int:
    """Measure scores against a label, overall and in slices, with intervals and paired differences."""
    requirements = parse_requirements(require_ or (), fail_if_worse or (), score, baseline, interval != "none")
    check_output_paths([path for path in (output, html) if path], files)
    with _open_progress_display() as progress, _connect_client(scheduler) as client:
        report = fastml.evaluate(
            files,
            label=label,
            scores=score,
            metrics=add_required_metrics(metric, requirements) if metric else None,
            weight=weight,
            group=group,
            by=by,
            baseline=baseline,
            confidence=None if interval == "none" else confidence,
            interval="bootstrap" if interval == "bootstrap" else "normal" if interval == "normal" else "auto",
            n_resamples=n_resamples,
            random_state=random_state,
            missing="drop" if missing == "drop" else "raise",
            delimiter=delimiter,
            memory=memory,
            client=client,
            positive=positive,
            curves=html is not None,
            progress=progress,
        )
    checks = report.check_requirements(*require_ or (), fail_if_worse=fail_if_worse or ())
    if html is not None:
        write_output([report.to_html()], html)
    _write_report(report, choose_format(format_, output), output)
    _print_checks(checks)
    return 0 if all(check.is_met for check in checks) else 1


def _write_report(report: Report, format_name: str, path: Path | None) -> None:
    if format_name == "html":
        write_output([report.to_html()], path)
        return
    writers = {"table": iterate_table, "json": iterate_json, "csv": iterate_csv}
    write_output(writers[format_name](report), path)
    if format_name == "csv":  # The format has no field for the notes.
        print(*map(escape_control_characters, report.notes), sep="\n", file=sys.stderr)


def _print_checks(checks: list[Check]) -> None:
    for check in checks:
        styled_status = ("Met:", "green") if check.is_met else ("Failed:", "red")
        line = Text.assemble(styled_status, " ", escape_control_characters(check.description))
        Console(stderr=True, soft_wrap=True).print(line)


@app.command("warmup")
def warm_cache(
    families: Annotated[
        list[Family] | None, typer.Argument(help="By default, all of them.", show_default=False)
    ] = None,
    weighted: Annotated[bool, typer.Option("--weighted", help="Also compile the calls with sample weights.")] = False,
) -> None:
    """Compile the usual kernels into the cache, as when building a container image."""
    check_writable()
    variants = list(itertools.product(families or Family, DTYPES, {False, weighted}))
    console = Console(stderr=True, soft_wrap=True)
    for family, dtype, is_weighted in track(variants, "Compiling", console=console, transient=True):
        weighted_suffix = ", weighted" if is_weighted else ""
        console.print(f"{family}, {dtype}{weighted_suffix}", highlight=False)
        for row_count in ROW_COUNTS:
            FAMILIES[family](*build_sample(row_count, dtype, is_weighted))
    print(f"The kernels are in {get_cache_directory()}")


@app.command("metrics")
def print_metrics() -> None:
    """Print each metric's name, aliases and parameter, as a Markdown table."""
    print(format_metric_table())


@app.command("info")
def print_info() -> None:
    """Print the versions, the CPU's features, the number of threads and the cache directory."""
    for name, value in describe_environment().items():
        print(f"{name + ':':14}{value}")


@contextlib.contextmanager
def _open_progress_display() -> Iterator[Callable[[str], None] | None]:
    """A function that shows the current stage, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with Console(stderr=True).status("Starting") as status:
        yield lambda stage: status.update(Text(escape_control_characters(stage)))


@contextlib.contextmanager
def _connect_client(address: str | None) -> Iterator[object]:
    """A Dask client for the scheduler at `address`, or None without an address."""
    if address is None:
        yield None
        return
    distributed = require_module("distributed", "--scheduler", "'dask[distributed]'")
    with distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS) as client:
        yield client


def _format_error(error: Exception) -> str:
    """The message on one line, with a space for each character that is not printable."""
    # A MemoryError may have no message.
    message = error.format_message() if hasattr(error, "format_message") else str(error) or "out of memory"
    return "".join(character if character.isprintable() else " " for character in message)


def run(arguments: list[str]) -> int:
    """Run the subcommand that `arguments` name, and return the exit status."""
    try:
        status = app(arguments or ["--help"], prog_name="fastml", standalone_mode=False) or 0
        sys.stdout.flush()
    except (ValueError, OSError, MemoryError, typer.TyperException) as error:
        exit_if_interrupted()
        print("fastml:", _format_error(error), file=sys.stderr)
        return 2
    return int(status)
