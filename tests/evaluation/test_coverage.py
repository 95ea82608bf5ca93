"""The default intervals where the symmetric normal ones fail, by a short run of the simulation."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import fastml
from benchmarks.intervals import SCENARIOS, measure_rates, simulate_log
from fastml._inference.intervals import adjust_by_holm
from fastml.metrics._registry import parse_request


@pytest.mark.parametrize(
    ("title", "names"),
    [
        ("5 positives", ["auc", "recall", "precision", "f1"]),
        ("15 positives, AUC 0.97", ["auc", "recall", "mcc"]),
        ("Skewed weights", ["auc", "recall", "accuracy"]),
        ("One group with 50%", ["auc", "mae", "accuracy", "group_auc"]),
    ],
)
def test_intervals_hold_their_level(rng, title, names):
    log = simulate_log(SCENARIOS[title], 1000, rng)
    for name in names:
        coverage, false_alarm_rate = measure_rates(log, SCENARIOS[title], parse_request(name).metric)
        assert coverage >= 0.93, name
        assert false_alarm_rate <= 0.07, name


def test_macro_f1_over_long_tailed_classes_raises_few_false_alarms(rng):
    scenario = SCENARIOS["30 long-tailed classes"]
    log = simulate_log(scenario, 1000, rng)
    metric = parse_request("f1").metric
    coverage, false_alarm_rate = measure_rates(log, scenario, metric)
    assert coverage >= 0.93
    assert false_alarm_rate <= 0.08 < measure_rates(log, scenario, metric, interval="normal")[1]


def test_mutual_information_of_a_sparse_table_has_no_interval_and_a_reason(rng):
    log = simulate_log(SCENARIOS["30 long-tailed classes"], 1, rng)
    (row,) = fastml.evaluate(log, label="label", scores="new_class", metrics="nmi", n_resamples=50).to_dicts()
    assert row["low"] is None
    assert "too few for so many pairs of classes" in row["note"]


@pytest.mark.parametrize("prediction", ["probability", "class"])
def test_large_balanced_samples_are_nearly_as_narrow_as_the_normal_form(rng, prediction):
    log = simulate_log(SCENARIOS["2,000 balanced rows"], 1, rng)
    options = {"label": "label", "scores": f"new_{prediction}", "baseline": f"old_{prediction}"}
    adjusted, normal = (fastml.evaluate(log, **options, interval=name).to_dicts()[4:] for name in ("auto", "normal"))
    for row, normal_row in zip(adjusted, normal, strict=True):
        for low, high in ("low", "high"), ("delta_low", "delta_high"):
            assert row[high] - row[low] == approx(normal_row[high] - normal_row[low], rel=0.05)


@pytest.mark.parametrize(("name", "trial_count"), [("recall", 7), ("precision", 7), ("accuracy", 100)])
def test_a_perfect_proportion_has_the_exact_interval(name, trial_count):
    labels = np.arange(100) < 7
    (row,) = fastml.evaluate({"y": labels, "s": labels}, label="y", scores="s", metrics=name).to_dicts()
    assert (row["low"], row["high"]) == approx(stats.binomtest(trial_count, trial_count).proportion_ci())


def test_a_loss_without_variance_has_no_interval_and_a_reason():
    (row,) = fastml.evaluate({"y": np.arange(99.0)}, label="y", scores="y", metrics="mse").to_dicts()
    assert (row["value"], row["low"]) == (0, None)
    assert "no variance" in row["note"]


def test_holm_covers_the_models_and_the_slices(rng):
    log = {name: rng.random(300) for name in "abcd"} | {"y": rng.random(300) < 0.5, "half": np.arange(300) % 2}
    rows = fastml.evaluate(log, label="y", scores=list("abcd"), baseline="a", metrics="auc", by="half").to_dicts()
    for family in rows[1:4], rows[5:8] + rows[9:]:
        expected = adjust_by_holm(np.array([row["p_value"] for row in family]))
        assert [row["p_holm"] for row in family] == approx(expected)
