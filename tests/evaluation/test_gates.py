"""Requirements, and defaults that could let a bad model pass."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import spatial
from sklearn.metrics import precision_score

import fastml
from fastml import information, streaming
from fastml.cli._commands import run


@pytest.fixture
def log(rng):
    labels = rng.random(3000) < 0.4
    good = 1 / (1 + np.exp(-rng.normal(2 * labels - 1)))
    nearly_as_good = np.clip(good + rng.normal(0, 0.005, 3000), 0.001, 0.999)
    return pd.DataFrame({"y": labels, "old": good, "same": nearly_as_good, "bad": rng.random(3000)})


@pytest.mark.parametrize(
    ("score", "gate", "expected"),
    [
        ("bad", "auc", False),
        ("bad", "log_loss", False),
        ("bad", "log_loss:1", True),
        ("same", "roc_auc:0.002", True),
        ("same", "auc:0.0000001", False),
    ],
)
def test_fail_if_worse_knows_the_direction_and_the_tolerance(log, tmp_path, capsys, score, gate, expected):
    report = fastml.evaluate(log, label="y", scores=score, baseline="old")
    assert bool(report.check_requirements(fail_if_worse=gate)) is expected
    assert ("Met:" if expected else "Failed:") in report.to_html()
    log.to_csv(path := tmp_path / "log.csv")
    arguments = f"evaluate {path} --label y --score {score} --baseline old --fail-if-worse {gate} --format json"
    assert run(arguments.split()) == (0 if expected else 1)
    (recorded,) = json.loads(capsys.readouterr().out)["requirements"]
    assert (recorded["requirement"], recorded["score"], recorded["is_met"]) == (f"not worse: {gate}", score, expected)


def test_a_better_model_passes_and_a_backwards_requirement_is_remarked(log):
    report = fastml.evaluate(log, label="y", scores="old", baseline="bad")
    assert report.check_requirements("auc.delta_low>0", fail_if_worse=["auc", "log_loss:0"])
    assert not report.check_requirements()
    assert "asks for a worse model" in report.check_requirements("log_loss.delta_low>0")[0].description


@pytest.mark.parametrize(
    ("gate", "options", "message"),
    [
        ("auc:-1", {"baseline": "old"}, "a tolerance of at least 0"),
        ("auc", {}, "needs a --baseline"),
        ("auc", {"baseline": "old", "confidence": None}, "needs intervals"),
        ("mse", {"baseline": "old"}, "not measured"),
    ],
)
def test_a_gate_that_cannot_be_tested_is_refused(log, gate, options, message):
    with pytest.raises(ValueError, match=message):
        fastml.evaluate(log, label="y", scores="bad", **options).check_requirements(fail_if_worse=gate)


@pytest.mark.parametrize("metric", [None, "auc", "log_loss", "hinge", "accuracy", "mcc@0.5"])
@pytest.mark.parametrize("classes", [["good", "bad"], [2, 1]])
def test_the_positive_class_is_never_guessed(log, classes, metric):
    log["y"] = np.array(classes)[log["y"].astype(int)]
    with pytest.raises(ValueError, match="set positive"):
        fastml.evaluate(log, label="y", scores="old", metrics=metric)


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("values", [["de", "fr", None], [1.5, 2.0, np.nan]])
def test_a_missing_slice_value_is_a_slice(log, tmp_path, values, suffix, missing):
    log = log.assign(key=values * 1000, empty=None)
    getattr(log, f"to_{suffix}")(path := tmp_path / f"log.{suffix}")
    report = fastml.evaluate(path, label="y", scores="old", metrics="auc", by=["key", "empty"], missing=missing)
    assert [(row["slice"].get("key"), row["rows"]) for row in report.to_dicts()] == [
        (None, 3000),
        *((value, 1000) for value in [*values[:2], None]),
    ]
    assert report.to_dicts()[3]["value"] == approx(fastml.metrics.roc_auc_score(log["y"][2::3], log["old"][2::3]))
    assert "key is missing" in report.to_text()
    assert report.to_arrow().num_rows == 4


def test_a_depth_is_not_a_threshold(log):
    with pytest.raises(ValueError, match=r"outside the scores' range.*recall_at_k@10"):
        fastml.evaluate(log, label="y", scores="old", metrics="recall@10")
    with pytest.raises(ValueError, match="precision_at_k@1"):
        streaming.Ranking().update(log["y"], log["old"]).compute("precision@1")
    weak = log.assign(old=log["old"] / 10)
    assert fastml.evaluate(weak, label="y", scores="old", metrics="recall@0.5").to_dicts()[0]["value"] == 0


def test_macro_averages_leave_out_undefined_classes():
    columns = {"y": list("aaabbcc"), "s": list("aacbbcc"), "truth": list("aaabbcc")}
    rows = fastml.evaluate(columns, label="y", scores="s", by="truth", metrics="recall").to_dicts()
    assert [row["value"] for row in rows] == approx([8 / 9, 2 / 3, 1, 1])


def test_class_probabilities_are_not_regression_by_default(log):
    log["y"] = np.arange(3000) % 3
    with pytest.raises(ValueError, match="looks like probabilities, but 'y' has 3 classes"):
        fastml.evaluate(log, label="y", scores="old")
    assert fastml.evaluate(log, label="y", scores="old", metrics="mse").to_dicts()[0]["value"] > 0


def test_a_divergence_counts_each_side_outside_the_bins(tmp_path):
    before = np.repeat([-1, 0.2, 0.7], [3, 4, 3])
    after = np.repeat([0.2, 0.7, 5], [4, 3, 3])
    first = information.histogram(before, bins=2, range=(0, 1))
    streaming.Information(2, (0, 1)).update(after[:8]).update(after[8:]).save(tmp_path / "after.npz")
    expected = spatial.distance.jensenshannon([3, 4, 3, 0], [0, 4, 3, 3]) ** 2
    assert information.js_divergence(first, streaming.load(tmp_path / "after.npz").compute()) == approx(expected)


def test_macro_precision_gains_nothing_by_never_predicting_a_class(rng):
    labels = np.arange(4).repeat([1000, 1000, 1000, 40])
    old = np.where(rng.random(labels.size) < 0.02, 3, labels)
    table = {"y": labels, "old": old, "new": np.where(old == 3, 0, old)}
    report = fastml.evaluate(table, label="y", scores="new", baseline="old", metrics="precision")
    old_value, new_value = (
        precision_score(labels, table[name], average="macro", zero_division=0) for name in ("old", "new")
    )
    assert report.overall()[1]["delta_low"] < new_value - old_value < 0
    assert not report.check_requirements(fail_if_worse="precision:0.05")
    assert not report.check_requirements("precision.delta_low>0")


def test_a_verdict_states_the_outcome_and_the_dropped_rows(log):
    table = dict(log) | {"bad": np.r_[np.nan, np.asarray(log["bad"])[1:]]}
    report = fastml.evaluate(table, label="y", scores="bad", baseline="old", missing="drop")
    significance, worse, tolerance = report.check_requirements("auc.p_value<0.05", fail_if_worse=["auc", "auc:0.01"])
    assert "this score is the worse one" in significance.description
    assert "auc for bad is significantly worse" in worse.description
    assert "may be worse by more than 0.01" in tolerance.description
    assert worse.description.endswith("rows after dropping 1")
