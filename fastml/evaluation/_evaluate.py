"""`evaluate`: validate the options, scan the data, run the passes and build the report."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from fastml._inference.estimates import IntervalMethod
from fastml._inputs.matrices import Random, as_random
from fastml._inputs.options import as_count, as_positive, check_choice
from fastml._tables.csv_header import check_delimiter
from fastml.evaluation._batches import Roles
from fastml.evaluation._binding import BoundMetric, bind_metrics, parse_requests
from fastml.evaluation._class_codes import ClassUse
from fastml.evaluation._curves import compute_curves
from fastml.evaluation._footprint import estimate_footprint
from fastml.evaluation._measure import Measurement
from fastml.evaluation._readers import DaskClient, DataSource, open_reader
from fastml.evaluation._report import Report
from fastml.evaluation._results import build_report
from fastml.evaluation._samples import concatenate_samples
from fastml.evaluation._schema import Schema
from fastml.evaluation._schema_inference import get_class_use, scan_with_one_schema

# 1 GB of resampled values for each metric.
_MAX_RESAMPLED_VALUES = 1 << 27
_MAX_RESAMPLES = 1 << 20
_MAX_MESSAGE_LENGTH = 200


def evaluate(
    data: DataSource,
    *,
    label: str,
    scores: str | Sequence[str],
    metrics: str | Sequence[str] | None = None,
    weight: str | None = None,
    group: str | None = None,
    by: str | Sequence[str] | None = None,
    baseline: str | None = None,
    confidence: float | None = 0.95,
    interval: Literal["auto", "bootstrap", "normal"] = "auto",
    n_resamples: int = 1000,
    random_state: int | Random | None = 0,
    missing: Literal["raise", "drop"] = "raise",
    delimiter: str | None = None,
    memory: int | str | None = None,
    client: DaskClient | None = None,
    positive: object = None,
    curves: bool | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Measure some score columns against a label, overall and in slices, with intervals and paired differences.

    Parameters
    ----------
    data : path, directory, glob, list of those, table or dict
        Parquet, Arrow, CSV, TSV or JSON Lines files; a Delta table; "-" for standard input; a pandas, Polars, Arrow
        or Dask table; or a dict of columns.
    label : str
    scores : str or list of str
        Columns of scores, probabilities, predicted numbers or predicted classes. A name such as ``p[1]`` or
        ``scores.click`` selects an element of a list or a struct.
    metrics : str or list of str, optional
        Registered names, such as "auc", "ndcg@10" or "f1@0.3". By default, a set that suits the label.
    weight : str, optional
        A row counts by its weight in a value, and as one observation in an interval.
    group : str, optional
        Such as a user. Grouped metrics are means over it, and intervals allow for correlation among its rows.
    by : str or list of str, optional
        Each combination of these columns' values is a slice.
    baseline : str, optional
        The score that the others are compared with.
    confidence : float in (0, 1), or None
        None skips the intervals.
    interval : {"auto", "bootstrap", "normal"}
        "auto" is analytic wherever a metric allows it, with adjustments that keep its level on rare events and
        dominant groups. "normal" is the symmetric textbook form. "bootstrap" resamples the groups or the rows.
    n_resamples : int
    random_state : int, Generator or RandomState
    missing : {"raise", "drop"}
        What to do about a row that lacks a value. Dropped rows are dropped for all the scores.
    delimiter : str, optional
        The character between the fields of a text file. By default, the header shows whether it is a comma, a tab, a
        semicolon or a vertical bar.
    memory : int or str, optional
        The limit on the memory of the process, such as "2GB". Beyond it, rows go to temporary files. By default,
        it may take half of the memory that is free.
    client : distributed.Client, optional
        Run on this Dask cluster, whose workers must see the same files.
    positive : optional
        The positive class, where the labels are not 0 and 1.
    curves : bool, optional
        Whether to find the curves that `Report.to_html` draws. By default, it does unless `confidence` is None.
    progress : callable, optional
        Called with a short description at the start of each pass.

    Examples
    --------
    >>> log = {"clicked": [0, 1, 0, 1], "score": [0.1, 0.4, 0.5, 0.8]}
    >>> evaluate(log, label="clicked", scores="score", metrics="auc").to_dicts()[0]["value"]
    0.75
    """
    check_choice(missing, "missing", ("raise", "drop"))
    score_names = _as_names(scores, "scores")
    if baseline is not None and baseline not in score_names:
        score_names.insert(0, baseline)
    requests = None if metrics is None else parse_requests(_as_names(metrics, "metrics"))
    slice_names = [] if by is None else _as_names(by, "by", may_be_empty=True)
    may_predict_classes = get_class_use(requests) is not ClassUse.NO
    roles = Roles(label, score_names, weight, group, slice_names, may_predict_classes)
    _check_column_names(roles)
    baseline_index = None if baseline is None else score_names.index(baseline)
    method = _build_interval_method(confidence, interval, n_resamples, random_state, baseline_index)
    report_progress = progress or (lambda _: None)

    report_progress("Reading")
    reader = open_reader(data, roles, check_delimiter(delimiter), memory, client)
    scan, roles = scan_with_one_schema(reader.scan, roles, requests, drops_missing=missing == "drop")
    schema = Schema(roles, scan, positive)
    bound_metrics = bind_metrics(requests, schema)
    _require_interval_columns(schema, bound_metrics, method)
    source = reader.build_partitions(schema, estimate_footprint(scan, schema, bound_metrics, method))
    samples = concatenate_samples(scan, schema)

    measurement = Measurement(source, schema, bound_metrics, method, samples)
    has_curves = confidence is not None if curves is None else curves
    with np.errstate(all="ignore"):  # An undefined value is NaN, which the report explains.
        measurement.run(report_progress)
        curve_points = compute_curves(source, schema, samples) if has_curves else {}
        return build_report(measurement, schema, bound_metrics, method, scan.dropped_count, curve_points)


def _as_names(value: str | Iterable[str], parameter_name: str, may_be_empty: bool = False) -> list[str]:
    """The distinct names, in order."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        value = [value]
    names = list(dict.fromkeys(value))
    if not (names or may_be_empty):
        raise ValueError(f"{parameter_name} is empty")
    return names


def _check_column_names(roles: Roles) -> None:
    names = [*roles.value_names, *roles.key_names]
    if roles.weight is not None:
        names.append(roles.weight)
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"columns are given by their names, as strings, not as {name!r}"[:_MAX_MESSAGE_LENGTH])


def _build_interval_method(
    confidence: float | None,
    interval: Literal["auto", "bootstrap", "normal"],
    n_resamples: int,
    random_state: int | Random | None,
    baseline_index: int | None,
) -> IntervalMethod:
    check_choice(interval, "interval", ("auto", "bootstrap", "normal"))
    if confidence is not None and as_positive(confidence, "confidence") >= 1:
        raise ValueError(f"confidence must be below 1, as in 0.95, not {confidence!r}")
    return IntervalMethod(
        confidence=None if confidence is None else float(confidence),
        name=interval,
        n_resamples=as_count(n_resamples, "n_resamples", 2, _MAX_RESAMPLES),
        seed=int(as_random(random_state).random() * 2**53),
        baseline_index=baseline_index,
    )


def _require_interval_columns(schema: Schema, metrics: list[BoundMetric], method: IntervalMethod) -> None:
    """Add the column that identifies the sampling units to `schema.required_columns`."""
    if method.confidence is not None and schema.roles.group is not None:
        schema.required_columns.add("group")
    if any(method.uses_bootstrap(metric.reducer) for metric in metrics):
        _check_bootstrap_size(schema, method)
        if schema.roles.group is None:
            schema.required_columns.add("id")


def _check_bootstrap_size(schema: Schema, method: IntervalMethod) -> None:
    value_count = schema.grouping_sets[-1].slice_count * method.n_resamples * (len(schema.scores) + 1)
    if value_count > _MAX_RESAMPLED_VALUES:
        raise ValueError(
            f"the bootstrap would keep {value_count:,} values, over the limit of 2**27; use fewer slices or resamples"
        )
