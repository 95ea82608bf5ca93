import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import fastml
from fastml import metrics
from fastml.evaluation import _budget
from tests.evaluation.engines import use_small_partitions
from tests.evaluation.logs import ALL_METRICS, LIST_METRICS, compute_expected_value, get_numeric_fields, make_log

ROLES = {"label": "y", "scores": ["old", "new"], "group": "user", "by": "country"}


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("row_count", [300, 150_000])
def test_every_metric_equals_its_function(rng, row_count, weight):
    log = make_log(rng, row_count)
    rows = fastml.evaluate(log, **ROLES, metrics=list(ALL_METRICS), weight=weight, confidence=None).to_dicts()
    assert [row["slice"] for row in rows[:: 2 * len(ALL_METRICS)]] == [
        {},
        *({"country": country} for country in ("NA", "de", "fr")),
    ]
    for row in rows:
        assert row["value"] == approx(compute_expected_value(log, row, weight=weight), rel=1e-11), row
    assert rows[0]["rows"] == row_count


def test_graded_lists_with_text_keys_in_combined_slices(rng):
    log = make_log(rng, 3000).astype({"user": str}).assign(half=np.arange(3000) % 2)
    options = ROLES | {"label": "grade", "by": ["half", "country"]}
    rows = fastml.evaluate(log, **options, metrics=list(LIST_METRICS)).to_dicts()
    assert len(rows) == 7 * 2 * len(LIST_METRICS)
    assert [row["value"] for row in rows] == approx([compute_expected_value(log, row, "grade") for row in rows])


@pytest.mark.parametrize("interval", ["auto", "bootstrap"])
@pytest.mark.parametrize("group", [None, "user"])
@pytest.mark.parametrize("spills_to_disk", [False, True])
def test_small_partitions_with_a_skewed_score_and_group_give_the_same_report(
    rng, monkeypatch, spills_to_disk, group, interval
):
    log = make_log(rng, 40_000)
    log.loc[::3, "old"] = 0.25
    log.loc[rng.random(40_000) < 0.5, "user"] = 7
    log = log.sort_values("new")
    metric_names = ["auc", "average_precision", "pr_auc", "log_loss", "ece"]
    if group:
        metric_names += ["group_auc", "ndcg@3", "map@5"]
    options = ROLES | {
        "group": group,
        "metrics": metric_names,
        "weight": "w",
        "baseline": "old",
        "interval": interval,
        "n_resamples": 20,
    }
    expected = fastml.evaluate(log, **options)
    monkeypatch.setattr(_budget, "_MAX_BATCH_ROWS", 4096)
    use_small_partitions(monkeypatch, spills_to_disk, keeps_batches=True)
    # The degrees of freedom of a grouped metric come from sums of fourth powers, which partly cancel.
    tolerances = {"rtol": 1e-5 if group and interval == "auto" else 1e-7, "atol": 1e-12}
    assert_allclose(get_numeric_fields(fastml.evaluate(log, **options)), get_numeric_fields(expected), **tolerances)


def test_results_are_identical_for_any_thread_count(rng):
    log = make_log(rng, 200_000)
    results = set()
    for thread_count in 1, 2, 7:
        fastml.set_num_threads(thread_count)
        results.add(fastml.evaluate(log, **ROLES, weight="w", baseline="old").to_json())
    assert len(results) == 1


def test_predicted_classes(rng):
    log = {"y": rng.choice(list("abc"), 500), "predicted": rng.choice(list("abd"), 500)}
    values = {row["metric"]: row["value"] for row in fastml.evaluate(log, label="y", scores="predicted").to_dicts()}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        *log.values(), average="macro", zero_division=np.nan
    )
    accuracy = metrics.accuracy_score(*log.values())
    assert values == approx({"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1})


@pytest.mark.parametrize(
    ("label", "score", "expected"),
    [
        ([0, 1, 1], [0.1, 0.4, 0.9], ["auc", "average_precision", "log_loss", "brier"]),
        ([-1, 1, -1], [-1.5, 4, 0], ["auc", "average_precision"]),
        ([0.5, 3, 1], [1, 2, 2.5], ["mse", "rmse", "mae"]),
    ],
)
def test_default_metrics_depend_on_the_label(label, score, expected):
    assert [
        metric.name for metric in fastml.evaluate({"y": label, "s": score}, label="y", scores="s").metrics
    ] == expected


def test_the_positive_class_can_be_named():
    log = {"y": ["spam", "ok", "ok", "spam"], "s": [0.1, 0.4, 0.5, 0.45]}
    (row,) = fastml.evaluate(log, label="y", scores="s", metrics="average_precision", positive="ok").to_dicts()
    assert row["value"] == approx(5 / 6)


def test_undefined_slices_skipped_groups_and_dropped_rows():
    log = {"y": [0, 1, 1, 1, 0], "a": [0.1, 0.7, 0.4, 0.3, 0.9], "b": [0.3, 0.2, 0.5, 0.1, None], "g": list("xxyyy")}
    options = {"label": "y", "scores": ["a", "b"], "by": "g", "group": "g", "metrics": ["auc", "group_auc"]}
    with pytest.raises(ValueError, match="'b' has a missing value at row 4 of the table"):
        fastml.evaluate(log, **options)
    report = fastml.evaluate(log, **options, missing="drop")
    assert (report.dropped, report.skipped_groups) == (1, {"group_auc": 1})
    assert [report.to_dicts()[0][key] for key in ("value", "rows")] == [1, 4]
    assert [report.to_dicts()[-2][key] for key in ("value", "note")] == [None, "undefined: it has only one class"]
    assert "skipped 1 of 2 groups" in str(report)
    assert report.to_arrow().to_pylist()[-1] == report.to_dicts()[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "why"}, "no column 'why'; did you mean 'y'"),
        ({"metrics": "logloss"}, "did you mean 'log_loss'"),
        ({"metrics": "auc@3"}, "nothing after auc"),
        ({"metrics": "ndcg@0", "group": "y"}, "whole number"),
        ({"metrics": "group_auc"}, "needs a group column"),
        ({"metrics": "log_loss", "scores": "wide"}, "needs probabilities, but the column 'wide' runs from -2 to 7.5"),
        ({"metrics": "f1", "scores": "wide"}, "needs a threshold"),
        ({"metrics": "auc", "label": "wide"}, "needs two classes"),
        ({"metrics": "auc", "scores": "text"}, "not a number, 'oops', at row 1"),
        ({"metrics": "recall", "label": "text"}, "set positive"),
        ({"weight": "wide"}, "negative.* -2.0, at row 0"),
        ({"confidence": 95}, "confidence must be"),
        ({"memory": "lots"}, "memory must be a size"),
        ({"memory": "10MB"}, "too small"),
        ({"data": {"y": [], "s": []}}, "no rows"),
        ({"data": {"y": [1], "s": [1, 2]}}, "s has 2"),
    ],
)
def test_invalid_arguments_raise(options, message):
    log = {"y": [0, 1, 1], "s": [0.1, 0.4, 0.9], "wide": [-2, 0, 7.5], "text": ["1", "oops", "1"]}
    with pytest.raises(ValueError, match=message):
        fastml.evaluate(**{"data": log, "label": "y", "scores": "s"} | options)


@pytest.mark.parametrize("weight", [None, "w", "tiny"])
@pytest.mark.parametrize("row_count", [300, 150_000])
def test_areas_are_the_same_with_clustered_intervals(rng, row_count, weight):
    log = make_log(rng, row_count)
    log.loc[::3, "old"] = 0.25
    log["tiny"] = log["w"] * np.where(log["country"] == "fr", 1e-200, 1)
    options = ROLES | {"metrics": ["auc", "average_precision"], "weight": weight, "baseline": "old", "curves": False}
    report = fastml.evaluate(log, **options)
    for row in report.to_dicts():
        assert row["value"] == approx(compute_expected_value(log, row, weight=weight), rel=1e-11), row
    # With pr_auc, the areas come from a sort and not from their derivatives.
    report_with_pr_auc = fastml.evaluate(log, **options | {"metrics": [*options["metrics"], "pr_auc"]})
    expected = np.delete(get_numeric_fields(report_with_pr_auc), np.s_[2::3], axis=0)
    assert_allclose(get_numeric_fields(report), expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("weight", [None, "w"])
def test_one_long_batch_with_no_slices(rng, weight):
    log = make_log(rng, 300_000)
    options = {"metrics": ["auc", "pr_auc", "group_auc"], "weight": weight, "confidence": None}
    for row in fastml.evaluate(log, **ROLES | {"by": None}, **options).to_dicts():
        assert row["value"] == approx(compute_expected_value(log, row, weight=weight), rel=1e-11), row


def test_a_subnormal_weight_on_the_highest_score():
    log = {"y": [1, 0, 1, 0], "s": [0.9, 0.8, 0.7, 0.1], "user": [0, 1, 2, 3], "w": [1e-310, 1, 1, 1]}
    report = fastml.evaluate(log, label="y", scores="s", metrics="average_precision", group="user", weight="w")
    assert report.to_dicts()[0]["value"] == 0.5


def test_large_weights_in_one_slice_do_not_affect_the_others(rng):
    log = make_log(rng, 3000)
    log["w"] *= np.where(log["country"] == "NA", 2.0**60, 1)
    for row in fastml.evaluate(log, **ROLES, metrics=list(ALL_METRICS), weight="w", confidence=None).to_dicts():
        if row["slice"].get("country") in ("de", "fr"):
            assert row["value"] == approx(compute_expected_value(log, row, weight="w"), rel=1e-11), row
