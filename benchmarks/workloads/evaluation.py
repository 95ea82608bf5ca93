"""Workloads for `fastml.evaluate` on files and with confidence intervals.

The data of a workload on files is a path or glob pattern, and the `TemporaryDirectory` that contains the files.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .ranking import ROW_COUNT, make_binary_scores
from .workload import Workload, build_contender

SCORE_COLUMNS = ["old", "new"]


def make_table(row_count, slice_count=5, seed=0):
    """Two correlated float32 probabilities, for users who have 25 rows on average."""
    import pyarrow as pa

    rng = np.random.default_rng(seed)
    y = rng.random(row_count) < 0.1
    common_noise = rng.standard_normal(row_count, "f4")
    scores = {}
    for index, name in enumerate(SCORE_COLUMNS):
        separation = np.float32(1 + index / 20)
        scores[name] = 1 / (1 + np.exp(2 - y * separation - common_noise - rng.standard_normal(row_count, "f4") / 4))
    country_names = pa.array([f"c{index:05}" for index in range(slice_count)])
    countries = country_names.take(rng.integers(0, slice_count, row_count))
    users = rng.integers(0, row_count // 25, row_count)
    return pa.table({"y": y, **scores, "country": countries, "user": users})


def write_parquet_file(row_count=ROW_COUNT, slice_count=5):
    from pyarrow import parquet

    directory = tempfile.TemporaryDirectory()
    path = Path(directory.name) / "log.parquet"
    parquet.write_table(make_table(row_count, slice_count), path)
    return str(path), directory


def write_text_files(suffix, row_count=4_000_000, file_count=1):
    """Two scores at full precision, and a quoted search query that no contender needs."""
    import polars as pl

    rng = np.random.default_rng(1)
    queries = np.array(["red shoes", "cheap flights, paris", "kids' toys", '"exact" match', "how to cook rice, fast"])
    frame = pl.from_arrow(make_table(row_count)).select(pl.col("y").cast(int), pl.col(SCORE_COLUMNS).cast(float))
    frame = frame.with_columns(query=pl.Series(queries).gather(rng.integers(0, queries.size, row_count)))
    directory = tempfile.TemporaryDirectory()
    for index, partition in enumerate(frame.iter_slices(row_count // file_count)):
        path = Path(directory.name) / f"{index:04}.{suffix}"
        if suffix == "csv":
            partition.write_csv(path, quote_style="non_numeric")
        else:
            partition.write_ndjson(path)
    return f"{directory.name}/*.{suffix}", directory


def attach_directory(call, directory):
    """Make `call` hold a reference to `directory`, which deletes its files when it is garbage-collected."""
    call.directory = directory
    return call


def extract_values(data, result):
    """The metric values of a fastml report, with 0 for an undefined one. A peer's result is returned unchanged."""
    if hasattr(result, "to_dicts"):
        return [row["value"] or 0 for row in result.to_dicts()]
    return result


def build_evaluate_contender(**options):
    def prepare(path, directory):
        call = build_contender("fastml.evaluate", label="y", scores=SCORE_COLUMNS, **options)(path)
        return attach_directory(call, directory)

    return prepare


def build_sliced_contender(**options):
    return build_evaluate_contender(metrics=["auc", "log_loss"], by="country", **options)


def prepare_polars_text(pattern, directory):
    import polars as pl
    from rapidstats.metrics import roc_auc

    scan_files = pl.scan_csv if pattern.endswith("csv") else pl.scan_ndjson

    def compute_aucs():
        frame = scan_files(pattern).select("y", *SCORE_COLUMNS).collect()
        return [roc_auc(frame["y"], frame[score]) for score in SCORE_COLUMNS]

    return attach_directory(compute_aucs, directory)


def prepare_polars_parquet(path, directory):
    import polars as pl
    from rapidstats.metrics import roc_auc

    def compute_metrics(frame, score):
        log_loss = -pl.when("y").then(score).otherwise(1 - pl.col(score)).cast(float).log().mean()
        return roc_auc(frame["y"], frame[score]), frame.select(log_loss).item()

    def evaluate_slices():
        frame = pl.read_parquet(path, columns=["y", *SCORE_COLUMNS, "country"])
        slices = [partition for _, partition in sorted(frame.partition_by("country", as_dict=True).items())]
        values = []
        for partition in [frame, *slices]:
            for score in SCORE_COLUMNS:
                values.extend(compute_metrics(partition, score))
        return values

    return attach_directory(evaluate_slices, directory)


def build_exact_sql(score, slice_key, group_by):
    """AUC by running totals over the distinct scores, and log loss from the same counts.

    In the query, `k` is the slice's key, `s` a distinct score, and `p` and `n` count its positives and negatives.
    """
    return f"""
        SELECT sum(n * (above + p / 2)) / sum(p) / sum(n),
               -sum(p * ln(s::DOUBLE) + n * ln(1 - s::DOUBLE)) / sum(p + n)
        FROM (SELECT *, sum(p) OVER (PARTITION BY k ORDER BY s DESC ROWS UNBOUNDED PRECEDING) - p AS above
              FROM (SELECT {slice_key} AS k, {score} AS s, count_if(y)::BIGINT AS p, count_if(NOT y)::BIGINT AS n
                    FROM read_parquet($1) GROUP BY {group_by}))
        GROUP BY k ORDER BY k"""


def prepare_duckdb(path, directory):
    import duckdb

    def query_grouping_set(slice_key, group_by):
        """An array of shape (n_slices, n_scores, n_metrics)."""
        results = [
            duckdb.execute(build_exact_sql(score, slice_key, group_by), [path]).fetchall() for score in SCORE_COLUMNS
        ]
        return np.transpose(results, (1, 0, 2))

    def evaluate_slices():
        overall = query_grouping_set(slice_key="1", group_by="s")
        by_country = query_grouping_set(slice_key="country", group_by="k, s")
        return np.concatenate([overall, by_country]).ravel()

    return attach_directory(evaluate_slices, directory)


def prepare_fastml_bootstrap(y, scores):
    from fastml import evaluate

    columns = {"y": y, "s": scores}

    def compute_interval():
        report = evaluate(
            columns, label="y", scores="s", metrics="auc", interval="bootstrap", n_resamples=200, curves=False
        )
        row = report.to_dicts()[0]
        return row["low"], row["high"]

    return compute_interval


def prepare_rapidstats_bootstrap(y, scores):
    from rapidstats import Bootstrap

    def compute_interval():
        low, _, high = Bootstrap(200, sampling_method="poisson", seed=0).roc_auc(y, scores)
        return low, high

    return compute_interval


prepare_fastml_text = build_evaluate_contender(metrics="auc", confidence=None)
prepare_fastml_parquet = build_sliced_contender(confidence=None)


def build_parquet_workload(title, make_data, target=None):
    peers = {"Polars with rapidstats": prepare_polars_parquet, "DuckDB": prepare_duckdb}
    return Workload(
        title, make_data, prepare_fastml_parquet, peers, target=target, tolerance=1e-5, extract_answer=extract_values
    )


def build_text_workload(title, make_data, target=None):
    peers = {"Polars with rapidstats": prepare_polars_text}
    return Workload(title, make_data, prepare_fastml_text, peers, target=target, extract_answer=extract_values)


PARQUET_BASELINE = "Evaluate, 10M rows, 5 slices"
CSV_BASELINE = "CSV, 4M rows"
WORKLOADS = [
    build_parquet_workload(PARQUET_BASELINE, write_parquet_file, target=10),
    build_parquet_workload("Evaluate, 1.3M rows, 40 slices", partial(write_parquet_file, 1_300_000, 40)),
    build_text_workload(CSV_BASELINE, partial(write_text_files, "csv"), target=2.5),
    build_text_workload("JSON Lines, 4M rows", partial(write_text_files, "jsonl"), target=2),
    build_text_workload("CSV, 350k rows", partial(write_text_files, "csv", 350_000)),
    build_text_workload("JSON Lines, 350k rows", partial(write_text_files, "jsonl", 350_000)),
    Workload(
        "5,000 CSV files",
        partial(write_text_files, "csv", file_count=5000),
        prepare_fastml_text,
        target=5,
        relative_to=CSV_BASELINE,
        extract_answer=extract_values,
    ),
    Workload(
        "With paired intervals, clustered, normal form",
        write_parquet_file,
        build_sliced_contender(group="user", baseline="old", curves=False, interval="normal"),
        relative_to=PARQUET_BASELINE,
        extract_answer=extract_values,
    ),
    Workload(
        "With paired intervals, clustered",
        write_parquet_file,
        build_sliced_contender(group="user", baseline="old", curves=False),
        target=3,
        relative_to=PARQUET_BASELINE,
        extract_answer=extract_values,
    ),
    Workload(
        "With 10,000 slices",
        partial(write_parquet_file, slice_count=10_000),
        prepare_fastml_parquet,
        target=2,
        relative_to=PARQUET_BASELINE,
        extract_answer=extract_values,
    ),
    Workload(
        "200 resamples of AUC, 1M rows",
        partial(make_binary_scores, 1_000_000),
        prepare_fastml_bootstrap,
        {"rapidstats (Poisson)": prepare_rapidstats_bootstrap},
        target=20,
        tolerance=2e-3,
    ),
]
