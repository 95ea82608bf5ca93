"""Every registered metric, under each of its names, on every interface."""

import json
import pickle
from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import datasets
from sklearn import metrics as sklearn_metrics
from sklearn.linear_model import LogisticRegression

import fastml
from fastml import metrics, streaming, validation
from fastml.cli._commands import run
from fastml.metrics import _registry
from fastml.metrics._statistics import PerGroup
from fastml.streaming._requests import get_accumulator_name
from tests.samples import ROOT

X, Y = datasets.load_breast_cancer(return_X_y=True)
X = (X[:, :2] - X[:, :2].mean(axis=0)) / X[:, :2].std(axis=0)
TRAIN = np.arange(0, len(Y), 2)
TEST = np.arange(1, len(Y), 2)
GROUPS = np.arange(len(Y)) // 24
WEIGHTS = 1.0 + GROUPS % 3
MODEL = LogisticRegression().fit(X[TRAIN], Y[TRAIN], WEIGHTS[TRAIN])
PROBABILITIES = MODEL.predict_proba(X[TEST])[:, 1]
TABLE = {
    "y": Y[TEST],
    "group": GROUPS[TEST],
    "weight": WEIGHTS[TEST],
    "class": MODEL.predict(X[TEST]),
    "number": MODEL.predict(X[TEST]),
    "score": PROBABILITIES,
    "probability": PROBABILITIES,
    "margin": MODEL.decision_function(X[TEST]),
}
METRICS = _registry.list_metrics()
every_metric = pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)


def add_parameter(metric, name):
    return name if metric.parameter is None else f"{name}@3"


def call_function(metric, table=TABLE):
    options = {} if metric.parameter is None else {metric.parameter.keyword: 3}
    if metric.statistic is PerGroup:
        options["groups"] = table["group"]
    return metric(table["y"], table[metric.prediction], sample_weight=table["weight"], **options)


def evaluate_table(metric, name, table=TABLE, **options):
    if metric.statistic is PerGroup:
        options["group"] = "group"
    report = fastml.evaluate(table, label="y", scores=metric.prediction, weight="weight", metrics=name, **options)
    return report.to_dicts()[0]


def accumulate_batches(metric, name):
    accumulator_type = getattr(streaming, get_accumulator_name(metric))
    accumulator = accumulator_type(name) if accumulator_type is streaming.Loss else accumulator_type()
    columns = ["y", metric.prediction]
    if metric.statistic is PerGroup:
        columns.append("group")
    columns.append("weight")
    for batch in slice(100), slice(100, None):
        accumulator.update(*(TABLE[column][batch] for column in columns))
        accumulator = pickle.loads(pickle.dumps(accumulator))
    return accumulator.compute() if accumulator_type is streaming.Loss else accumulator.compute(name)


def cross_validate_split(name):
    options = {"cv": [(TRAIN, TEST)], "groups": GROUPS, "sample_weight": WEIGHTS, "scoring": {"metric": name}}
    return validation.cross_validate(LogisticRegression(), X, Y, **options).validation["metric"].mean


def assert_interfaces_agree(metric, expected):
    for name in map(partial(add_parameter, metric), metric.names):
        assert evaluate_table(metric, name, confidence=None)["value"] == approx(expected), name
        assert accumulate_batches(metric, name) == approx(expected), name
        assert cross_validate_split(name) == approx(expected), name


@every_metric
def test_every_name_gives_the_functions_value_on_every_interface(metric):
    expected = call_function(metric)
    assert metric.bounds[0] <= expected <= metric.bounds[1]
    assert_interfaces_agree(metric, expected)


@every_metric
def test_the_direction_prefers_the_model_to_shuffled_predictions(rng, metric):
    shuffled = call_function(metric, TABLE | {metric.prediction: rng.permutation(TABLE[metric.prediction])})
    if metric.name != "ece":  # Shuffling preserves the mean, which largely determines the ECE in three bins.
        assert (call_function(metric) > shuffled) == metric.higher_is_better
    row = evaluate_table(metric, add_parameter(metric, metric.name), n_resamples=50)
    assert metric.bounds[0] <= row["low"] <= row["value"] <= row["high"] <= metric.bounds[1]


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("metric", [metric for metric in METRICS if metric.gradient], ids=lambda metric: metric.name)
def test_the_gradient_gives_the_variance_that_finite_differences_give(rng, metric, class_count):
    table = {name: column[:60] for name, column in TABLE.items()}
    if metric.prediction == "class":
        table |= {"y": rng.integers(0, class_count, 60), "class": rng.integers(0, class_count, 60)}
    name = add_parameter(metric, metric.name)
    # Copy 0 of the table is unperturbed. Copy i + 1 has a slightly larger weight in row i.
    rows = np.tile(np.arange(60), 61)
    perturbed = {name: column[rows] for name, column in table.items()} | {"copy": np.arange(61).repeat(60)}
    perturbed["weight"][rows + 1 == perturbed["copy"]] *= 1 + 1e-6
    options = {"label": "y", "scores": metric.prediction, "weight": "weight", "metrics": name, "by": "copy"}
    _, unperturbed, *perturbed_rows = fastml.evaluate(
        perturbed, **options, confidence=0.5, interval="normal"
    ).to_dicts()
    influence_values = np.array([row["value"] - unperturbed["value"] for row in perturbed_rows]) / 1e-6
    t_quantile = 0.678671  # The upper quartile of Student's t with 59 degrees of freedom.
    half_width = t_quantile * np.sqrt(np.sum(influence_values**2) * 60 / 59)
    assert (unperturbed["high"] - unperturbed["low"]) / 2 == approx(half_width, rel=1e-4)


def test_a_threshold_works_wherever_there_are_scores():
    expected = sklearn_metrics.matthews_corrcoef(TABLE["y"], PROBABILITIES >= 0.3, sample_weight=TABLE["weight"])
    report = fastml.evaluate(TABLE, label="y", scores="score", weight="weight", metrics="mcc@0.3")
    assert report.to_dicts()[0]["value"] == approx(expected)
    assert streaming.Ranking().update(TABLE["y"], PROBABILITIES, TABLE["weight"]).compute("mcc@0.3") == approx(expected)
    assert cross_validate_split("mcc@0.3") == approx(expected)


def test_the_command_takes_every_name_and_matches_a_requirement_by_alias(tmp_path, capsys):
    path = tmp_path / "log.parquet"
    pd.DataFrame(TABLE).to_parquet(path)
    names = [add_parameter(metric, name) for metric in METRICS for name in metric.names]
    arguments = [
        "evaluate",
        str(path),
        "--label=y",
        "--score=score",
        "--group=group",
        "--interval=none",
        "--format=json",
    ]
    assert run([*arguments, *(f"--metric={name}" for name in names)]) == 0
    assert [row["metric"] for row in json.loads(capsys.readouterr().out)["results"]] == names
    assert run([*arguments, "--metric=roc_auc", "--require=auc.value>0.999"]) == 1
    assert len(json.loads(capsys.readouterr().out)["results"]) == 1


def test_the_docs_have_the_commands_table(capsys):
    assert run(["metrics"]) == 0
    assert capsys.readouterr().out in (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")


def test_every_scalar_function_is_registered():
    unregistered = {name for name in metrics.__all__ if name.islower()} - {
        metric.function.__name__ for metric in METRICS
    }
    curves = {"auc", "calibration_curve", "confusion_matrix_at_thresholds", "precision_recall_curve", "roc_curve"}
    assert unregistered == curves | {"classification_report", "confusion_matrix", "precision_recall_fscore_support"}


@pytest.mark.parametrize("name", ["mape", "rmsle", "median_absolute_error", "f2_score", "r2_score", "smape"])
def test_an_unregistered_metrics_name_gets_no_suggestion(name):
    with pytest.raises(ValueError, match=f"there is no metric '{name}'. The metrics are accuracy"):
        streaming.Loss(name)


@pytest.mark.parametrize(
    ("name", "expected"), [("acuracy", "accuracy"), ("logloss", "log_loss"), ("ROC-AUC", "roc_auc")]
)
def test_a_typo_gets_a_suggestion(name, expected):
    with pytest.raises(ValueError, match=f"did you mean '{expected}'"):
        streaming.Loss(name)


def test_an_unsupported_metric_names_the_accumulator_to_use():
    with pytest.raises(ValueError, match=r"Confusion cannot compute 'auc'; use streaming\.Ranking"):
        streaming.Confusion().update([0, 1], [0, 1]).compute("auc")
    with pytest.raises(ValueError, match=r"use streaming\.Grouped"):
        streaming.Loss("ndcg")


def test_a_users_metrics_work_on_every_interface():
    @fastml.register_metric("specificity", metrics.ClassTotals, aliases=["tnr"], bounds=(0, 1))
    def compute_specificity(totals):
        return totals.correct[..., 0] / totals.true[..., 0]

    parameter = metrics.Parameter("power", default=2)
    terms = [lambda y, p, power: np.abs(y - p) ** power, lambda y, p, power: y]

    @fastml.register_metric(
        "relative_error", metrics.Moments, prediction="probability", parameter=parameter, terms=terms
    )
    def compute_relative_error(moments, power):
        return moments.means[..., 0] / moments.means[..., 1]

    y = TABLE["y"]
    weights = TABLE["weight"]
    assert_interfaces_agree(
        compute_specificity, sklearn_metrics.recall_score(y, TABLE["class"], pos_label=0, sample_weight=weights)
    )
    assert_interfaces_agree(compute_relative_error, (np.abs(y - PROBABILITIES) ** 3 @ weights) / (y @ weights))
    row = evaluate_table(compute_specificity, "tnr")
    assert row["low"] < row["value"] < row["high"]
    assert call_function(pickle.loads(cloudpickle.dumps(compute_specificity))) == call_function(compute_specificity)
    with pytest.warns(fastml.UndefinedMetricWarning, match="specificity is undefined"):
        assert np.isnan(compute_specificity([1, 1], [1, 1]))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("roc_auc", {}, "already belongs to the metric auc"),
        ("F 2", {}, "lower-case letters"),
        ("new", {"statistic": metrics.Moments}, "Moments needs terms"),
        ("new", {"prediction": "score"}, "prediction must be"),
        ("new", {"statistic": dict}, "statistic must be"),
    ],
)
def test_an_invalid_definition_is_rejected(name, options, message):
    with pytest.raises(ValueError, match=message):
        fastml.register_metric(name, **{"statistic": metrics.ClassTotals} | options)


def register_miss_rate():
    @fastml.register_metric("miss_rate", metrics.ClassTotals)
    def compute_miss_rate(totals):
        return (totals.true - totals.correct)[..., totals.positive_index] / totals.true.sum(axis=-1)

    return compute_miss_rate


def test_an_asymmetric_metric_never_guesses_the_positive_class():
    compute_miss_rate = register_miss_rate()
    y_true = ["fraud", "fraud", "fraud", "ok"]
    y_pred = ["ok"] * 4
    accumulator = streaming.Confusion().update(y_true, y_pred)
    labels = np.array(["fraud", "ok"])[Y]
    cross_validate = partial(
        validation.cross_validate, LogisticRegression(), X, cv=[(TRAIN, TEST)], scoring="miss_rate"
    )
    for compute in partial(compute_miss_rate, y_true, y_pred), partial(accumulator.compute, "miss_rate"):
        assert compute(pos_label="fraud") == 0.75
        with pytest.raises(ValueError, match="pass pos_label"):
            compute()
    with pytest.raises(ValueError, match="pass pos_label"):
        cross_validate(labels)
    actual = cross_validate(labels, pos_label="fraud").validation["miss_rate"].mean
    assert actual == cross_validate(1 - Y).validation["miss_rate"].mean
    assert compute_miss_rate(["ok"], ["ok"], pos_label="fraud") == 0
    with pytest.raises(ValueError, match="must be one of two classes"):
        compute_miss_rate(y_true, y_pred, pos_label="Fraud")
    with pytest.raises(ValueError, match="positive_index, which is None for 3 classes"):
        compute_miss_rate([0, 1, 2], [0, 1, 1])


def test_a_class_keeps_its_index_in_a_fold_that_lacks_another():
    fastml.register_metric("first_weight", metrics.ClassTotals)(lambda totals: totals.true[..., 0])
    features, labels = datasets.load_iris(return_X_y=True)
    groups = np.arange(150) % np.where(labels == 0, 2, 3)
    model = LogisticRegression(max_iter=999)
    result = validation.cross_validate(model, features, labels, scoring="first_weight", cv="loo", groups=groups)
    assert sorted(result.validation["first_weight"].values) == [0, 25, 25]
