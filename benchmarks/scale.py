"""Time out-of-core and Dask evaluation, each run in a separate process, and rewrite the table in the docs.

Usage: python -m benchmarks.scale [rows of the largest run, in millions]
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.workloads.evaluation import build_exact_sql

ROWS_PER_FILE = 10_000_000
BASE_ROW_COUNT = 100_000_000


class Measurement(NamedTuple):
    answer: list[float]
    seconds: float
    peak_bytes: int


def write_files(directory, row_count):
    import pyarrow as pa
    from pyarrow import parquet

    for index in range(row_count // ROWS_PER_FILE):
        rng = np.random.default_rng(index)
        y = rng.random(ROWS_PER_FILE, "f4") < 0.1
        scores = 1 / (1 + np.exp(np.float32(2) - y - rng.standard_normal(ROWS_PER_FILE, "f4")))
        partition = pa.table({"y": y, "new": scores})
        parquet.write_table(partition, directory / f"{index:03}.parquet", use_dictionary=False, compression="none")


def evaluate_with_fastml(files, **options):
    import fastml

    report = fastml.evaluate(files, label="y", scores="new", metrics=["auc", "log_loss"], confidence=None, **options)
    return [row["value"] for row in report.to_dicts()]


def evaluate_with_duckdb(files, memory_limit):
    import duckdb

    with tempfile.TemporaryDirectory() as spill_directory:
        config = {"memory_limit": memory_limit, "temp_directory": spill_directory, "preserve_insertion_order": False}
        query = build_exact_sql("new", slice_key="1", group_by="s")
        return duckdb.connect(config=config).execute(query, [files]).fetchone()


def time_call(call, warm_up):
    """Run `warm_up`, then return the result of `call` and its seconds."""
    warm_up()
    start = time.perf_counter()
    answer = call()
    return answer, time.perf_counter() - start


def time_evaluation(evaluate_files, files):
    return time_call(lambda: evaluate_files(files), warm_up=lambda: evaluate_files(files[:1]))


def start_dask_client():
    from distributed import Client

    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def time_fastml(files, memory_limit=None):
    return time_evaluation(partial(evaluate_with_fastml, memory=memory_limit), files)


def time_duckdb(files, memory_limit):
    return time_evaluation(partial(evaluate_with_duckdb, memory_limit=memory_limit), files)


def time_fastml_on_dask(files):
    with start_dask_client() as client:
        return time_evaluation(partial(evaluate_with_fastml, client=client), files)


def time_k_means_on_dask(package):
    import dask.array as da
    from dask_ml.cluster import KMeans

    from benchmarks.workloads.cluster import make_blobs
    from fastml.cluster import k_means

    X, initial_centers = make_blobs(4_000_000, 16, 64)
    with start_dask_client():
        rows = da.from_array(X, (1_000_000, -1)).persist()

        def fit_fastml():
            return [float(k_means(rows, 64, init=initial_centers, max_iter=10, tol=0).centers.std())]

        def fit_dask_ml():
            return [float(KMeans(64, init=initial_centers, max_iter=10, tol=0).fit(rows).cluster_centers_.std())]

        if package == "fastml":
            return time_call(fit_fastml, warm_up=fit_fastml)
        return time_call(fit_dask_ml, warm_up=lambda: KMeans(64, init=initial_centers, max_iter=1).fit(rows))


JOBS = {"fastml": time_fastml, "duckdb": time_duckdb, "dask": time_fastml_on_dask, "k-means": time_k_means_on_dask}


def read_peak_bytes():
    """The peak resident set size of this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    peak_line = next(line for line in lines if line.startswith("VmHWM"))
    _, kibibytes, _ = peak_line.split()
    return 1024 * int(kibibytes)


def run_job(job_name, options):
    """The entry point of a subprocess. It prints a `Measurement` as JSON."""
    answer, seconds = JOBS[job_name](**options)
    print(json.dumps(Measurement(answer, seconds, read_peak_bytes())))


def measure_in_subprocess(job_name, **options):
    command = [sys.executable, "-m", "benchmarks.scale", "--one", json.dumps([job_name, options])]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout
    file_count = len(options.get("files", []))
    print(job_name, file_count, options.get("memory_limit", options.get("package")), output.strip(), flush=True)
    return Measurement(*json.loads(output))


def format_row(title, measurement, ratio="", target="", show_peak=True):
    peak = f"{measurement.peak_bytes / 1e9:.2f} GB" if show_peak else ""
    return [title, f"{measurement.seconds:.1f} s", peak, ratio, target]


def measure_evaluation(max_row_count):
    """The table's rows for `evaluate`."""
    with tempfile.TemporaryDirectory() as directory:
        write_files(Path(directory), max_row_count)
        all_files = sorted(map(str, Path(directory).iterdir()))
        base_files = all_files[: BASE_ROW_COUNT // ROWS_PER_FILE]
        unlimited = measure_in_subprocess("fastml", files=base_files)
        limited = measure_in_subprocess("fastml", files=base_files, memory_limit="1GB")
        duckdb = measure_in_subprocess("duckdb", files=base_files, memory_limit="1GB")
        dask = measure_in_subprocess("dask", files=base_files)
        small = measure_in_subprocess("fastml", files=base_files, memory_limit="2GB")
        large = measure_in_subprocess("fastml", files=all_files, memory_limit="2GB")
    for measurement in limited, duckdb, dask:
        np.testing.assert_allclose(measurement.answer, unlimited.answer, rtol=1e-9)
    per_row_ratio = large.seconds / small.seconds * BASE_ROW_COUNT / max_row_count
    return [
        format_row("100M rows in memory", unlimited),
        format_row(
            "100M rows under 1 GB",
            limited,
            ratio=f"{limited.seconds / unlimited.seconds:.2f}x the time in memory",
            target="at most 2x",
        ),
        format_row(
            "DuckDB's exact SQL under 1 GB",
            duckdb,
            ratio=f"{duckdb.seconds / limited.seconds:.2f}x our time under 1 GB",
            target="5x",
        ),
        format_row("100M rows under 2 GB", small),
        format_row(
            f"{max_row_count // 10**6:,}M rows under 2 GB",
            large,
            ratio=f"{per_row_ratio:.2f}x the time a row of 100M",
            target="at most 1.5x",
        ),
        format_row(
            "100M rows on two Dask workers",
            dask,
            ratio=f"{dask.seconds / unlimited.seconds:.2f}x the time in memory",
            target="at most 2.5x",
            show_peak=False,
        ),
    ]


def measure_k_means():
    """The table's row for K-Means."""
    fastml = measure_in_subprocess("k-means", package="fastml")
    dask_ml = measure_in_subprocess("k-means", package="dask-ml")
    np.testing.assert_allclose(fastml.answer, dask_ml.answer, rtol=0.01)
    ratio = f"{dask_ml.seconds / fastml.seconds:.2f}x as fast as dask-ml"
    return format_row("K-Means on a Dask array", fastml, ratio=ratio, target="5x", show_peak=False)


def main(max_row_count):
    # Imported here, so that Matplotlib does not count toward a subprocess's peak memory.
    from benchmarks.report import format_table, rewrite_sections

    rows = [*measure_evaluation(max_row_count), measure_k_means()]
    rewrite_sections({"scale": format_table(["Work", "Time", "Peak memory", "Ratio", "Target"], rows)})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--one", job]:
            run_job(*json.loads(job))
        case [millions, *_]:
            main(int(millions) * 10**6)
        case []:
            main(10 * BASE_ROW_COUNT)
