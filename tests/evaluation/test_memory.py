import errno
import os
import tempfile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastml
from fastml.evaluation import _budget
from tests.evaluation.engines import use_small_partitions
from tests.evaluation.logs import get_numeric_fields, make_log
from tests.samples import run_python


@pytest.mark.slow
def test_the_peak_stays_under_the_budget(rng, tmp_path):
    row_count = 8_000_000
    path = tmp_path / "log.parquet"
    labels = np.sort(rng.random(row_count) < 0.1)
    log = {
        "y": labels,
        "s": np.where(rng.random(row_count) < 1 / 3, 0.5, rng.random(row_count) + labels / 4),
        "user": rng.integers(0, 9999, row_count) * (rng.random(row_count) < 0.5),
    }
    parquet.write_table(pa.table(log), path)
    code = f"""
import fastml
roles = dict(label="y", scores="s", group="user")
report = fastml.evaluate({str(path)!r}, **roles, metrics=["auc", "group_auc"], memory="600MB")
peak_kibibytes = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(*(row["value"] for row in report.to_dicts()), peak_kibibytes)
"""
    auc, group_auc, peak_kibibytes = map(float, run_python(code, TMPDIR=tmp_path).split())
    assert auc == pytest.approx(fastml.metrics.roc_auc_score(labels, log["s"]))
    assert group_auc == pytest.approx(fastml.metrics.group_auc_score(labels, log["s"], log["user"]))
    assert peak_kibibytes * 1024 < 600e6
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError(errno.ENOSPC, "No space left"), "No space left; free some space"), (KeyboardInterrupt(), None)],
)
def test_a_full_disk_or_an_interrupt_leaves_no_files(rng, tmp_path, monkeypatch, error, message):
    def raise_error(*_):
        raise error

    use_small_partitions(monkeypatch, spills_to_disk=True, keeps_batches=True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "pwrite", raise_error)
    with pytest.raises(type(error), match=message):
        fastml.evaluate(make_log(rng, 5000), label="y", scores="new")
    assert not list(tmp_path.iterdir())


def build_long_keys(rng):
    keys = pa.array([f"{index}{'/path' * 200}" for index in range(50_000)])
    return {"s0": rng.random(600_000), "key": keys.take(rng.integers(0, 50_000, 600_000))}, "--group key"


def build_many_slices(rng):
    return {"s0": rng.random(10**6), "key": rng.integers(0, 170_000, 10**6)}, "--by key --format json"


def build_many_scores(rng):
    columns = {f"s{index}": rng.random(150_000) for index in range(200)}
    return columns, " ".join(["--interval none", *(f"--score {name}" for name in columns)])


@pytest.mark.slow
@pytest.mark.parametrize("build_case", [build_long_keys, build_many_slices, build_many_scores])
def test_the_limit_holds_or_the_error_suggests_a_sufficient_one(rng, tmp_path, build_case):
    columns, arguments = build_case(rng)
    parquet.write_table(pa.table(columns | {"y": rng.random(columns["s0"].size) < 0.3}), tmp_path / "a.parquet")
    arguments = f"evaluate {tmp_path}/a.parquet --label y --score s0 --metric auc --output /dev/null {arguments}"

    def run_with_limit(megabytes):
        """Returns the limit that the error suggests, or None on success."""
        code = f"""
import sys
from fastml.cli._commands import run
sys.stderr = sys.stdout
status = run({arguments.split()} + ["--memory", "{megabytes}MB"])
print(status, next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
        *output_tokens, status, peak_kibibytes = run_python(code).split()
        assert int(peak_kibibytes) * 1024 < megabytes * 1e6
        return int(output_tokens[-1].removesuffix("MB")) if int(status) else None

    required_megabytes = run_with_limit(700)
    if required_megabytes:
        assert run_with_limit(required_megabytes) is None


def test_many_scores_are_spooled_by_column_with_the_same_results(rng, monkeypatch):
    log = make_log(rng, 3000).assign(third=rng.random(3000), fourth=rng.random(3000))
    options = {"label": "y", "scores": ["old", "new", "third", "fourth"], "by": "country", "confidence": None}
    expected = get_numeric_fields(fastml.evaluate(log, **options))
    monkeypatch.setattr(_budget, "_MAX_BATCH_ROWS", 1024)
    use_small_partitions(monkeypatch, spills_to_disk=True, keeps_batches=False)
    np.testing.assert_allclose(get_numeric_fields(fastml.evaluate(log, **options)), expected, rtol=1e-12)
