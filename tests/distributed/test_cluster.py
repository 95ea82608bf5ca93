import gc
import json
import os
import signal
import threading
from dataclasses import astuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numba.core.dispatcher import Dispatcher
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml import cluster, information, mixture
from fastml._tables.dask.engine import DaskEngine
from fastml.cli._commands import run
from tests.evaluation.logs import get_numeric_fields, make_log

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]
OPTIONS = {
    "label": "y",
    "scores": ["old", "new"],
    "baseline": "old",
    "group": "user",
    "by": "country",
    "weight": "w",
    "metrics": ["auc", "average_precision", "log_loss", "group_auc"],
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("cluster")}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as local_cluster,
        Client(local_cluster) as connected,
    ):
        yield connected


@pytest.fixture
def log(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(DaskEngine, "PARTITION_ROWS", 4000)
    log = make_log(rng, 24_000)
    log.loc[::3, "old"] = 0.25
    log.to_parquet(tmp_path / "log.parquet", row_group_size=4000)
    return log


def test_evaluate_equals_the_run_in_memory(client, log, tmp_path, capsys):
    expected = get_numeric_fields(fastml.evaluate(log, **OPTIONS))
    file_report = fastml.evaluate(tmp_path / "log.parquet", **OPTIONS, client=client)
    assert_allclose(get_numeric_fields(file_report), expected, rtol=1e-8, atol=1e-13)
    frame_report = fastml.evaluate(dd.from_pandas(log, 5), **OPTIONS)
    assert_allclose(get_numeric_fields(frame_report), expected, rtol=1e-8, atol=1e-13)
    arguments = f"--label y --score old --weight w --metric auc --format json --scheduler {client.scheduler.address}"
    assert run(["evaluate", str(tmp_path / "log.parquet"), *arguments.split()]) == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["value"] == pytest.approx(expected[0, 0])

    def has_pool_threads():
        return any(thread.name.startswith("fastml") for thread in threading.enumerate())

    assert not any(client.run(has_pool_threads).values())


def test_a_group_that_fills_several_partitions(client, log):
    log.loc[log.index % 6 > 0, "user"] = 7
    expected = get_numeric_fields(fastml.evaluate(log, **OPTIONS))
    actual = get_numeric_fields(fastml.evaluate(dd.from_pandas(log, 5), **OPTIONS, client=client))
    assert_allclose(actual, expected, rtol=1e-7, atol=1e-12)


def test_one_csv_file_at_a_relative_path_is_read_in_several_tasks(client, log, tmp_path, monkeypatch):
    log.assign(note="two\nlines").astype({"new": float}).to_csv(tmp_path / "log.csv")
    monkeypatch.chdir(tmp_path)
    with get_task_stream(client) as stream:
        report = fastml.evaluate("log.csv", label="y", scores="new", metrics="mse", confidence=None, client=client)
    assert len(stream.data) > 12
    assert report.to_dicts()[0]["value"] == pytest.approx(np.mean((log["y"] - log["new"].astype(float)) ** 2))


def test_evaluate_survives_a_killed_worker(client, log, tmp_path):
    def kill_one_worker(stage):
        if stage == "Ranking by new":
            worker_pid = next(iter(client.run(os.getpid).values()))
            os.kill(worker_pid, signal.SIGKILL)

    report = fastml.evaluate(tmp_path / "log.parquet", **OPTIONS, client=client, progress=kill_one_worker)
    assert_allclose(
        get_numeric_fields(report), get_numeric_fields(fastml.evaluate(log, **OPTIONS)), rtol=1e-8, atol=1e-13
    )


def test_k_means(client, rng):
    X = rng.normal(size=(6000, 5)) + 1e6
    weights = rng.random(6000) * (np.arange(6000) >= 1500)
    options = {"init": np.r_[X[:5], X[:1] + 50], "sample_weight": weights, "max_iter": 8}
    actual = cluster.k_means(da.from_array(X, (1500, 2)), 6, **options)
    expected = cluster.k_means(X, 6, **options)
    assert_allclose(actual.centers, expected.centers, rtol=1e-14)
    assert_array_equal(actual.labels.compute(), expected.labels)
    assert (actual.inertia, actual.n_iter) == pytest.approx((expected.inertia, expected.n_iter))

    def list_cache_classes():
        kernels = [item for item in gc.get_objects() if issubclass(type(item), Dispatcher)]
        return {type(item._cache).__name__ for item in kernels if item.py_func.__name__ == "add_moves"}

    assert set().union(*client.run(list_cache_classes).values()) == {"KernelCache"}
    X[4000, 1] = np.nan
    with pytest.raises(ValueError, match="at row 1000, column 1, in chunk 2"):
        cluster.k_means(da.from_array(X, (1500, 5)), 6)


def test_a_mixture(client, rng):
    X = rng.normal(size=(6000, 3)) + 3 * rng.integers(0, 2, (6000, 1))
    initial_means = [[0] * 3, [1] * 3]
    actual = mixture.gaussian_mixture(da.from_array(X, 2000), 2, means_init=initial_means)
    expected = mixture.gaussian_mixture(X, 2, means_init=initial_means)
    for actual_field, expected_field in zip(astuple(actual), astuple(expected), strict=True):
        assert_allclose(actual_field, expected_field, atol=1e-12)


def test_a_histogram(client, rng):
    x = np.sort(rng.integers(0, 9, 5000))
    y = rng.normal(size=5000).astype("f4")
    actual = information.histogram(da.from_array(x, 700), da.from_array(y, 2000), bins=[None, 7])
    assert actual == information.histogram(x, y, bins=[None, 7])
