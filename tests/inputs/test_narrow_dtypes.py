"""Every public function gives its float64 result on narrow dtypes, at the width where a vector has the most lanes."""

import inspect
from dataclasses import astuple, is_dataclass

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import fastml
from fastml import cluster, compiled, estimators, information, linear, metrics, mixture, plot, streaming, validation
from fastml._runtime.simd import VECTOR_BYTES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(VECTOR_BYTES != 64, reason="needs FASTML_VECTOR_BYTES=64"),
    pytest.mark.filterwarnings("ignore::fastml.ConvergenceWarning"),
    pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "float16"]),
]
# Several vectors of 256 lanes and a remainder. Every value is 0 or 1, which every dtype represents.
ROW_COUNT = 1031
BITS = np.random.default_rng(0).integers(0, 2, (ROW_COUNT, 8))
FEATURES = BITS[:, :4]
LABELS = BITS[:, 0] ^ (BITS[:, 4] & BITS[:, 5])
PREDICTIONS = BITS[:, 0]
ARRAYS = {
    **dict.fromkeys(["y_true", "labels_true", "y", "p"], LABELS),
    **dict.fromkeys(["y_score", "y_proba", "y_prob", "y_pred", "labels_pred", "pred_decision"], PREDICTIONS),
    **dict.fromkeys(["x", "given"], np.sort(PREDICTIONS)),
    **dict.fromkeys(["X", "log_likelihood"], FEATURES),
    **dict.fromkeys(["centers", "means"], np.eye(2, 4)),
    "groups": BITS[:, 6],
    "sample_weight": BITS[:, 7] | BITS[:, 5],
    "q": LABELS | PREDICTIONS,
    "coef": np.ones(4),
    "prior": np.ones(4),
}
OPTIONS = {
    "k": 2,
    "beta": 2,
    "output_dict": True,
    "n_clusters": 2,
    "n_components": 2,
    "random_state": 0,
    "loss": "logistic",
    "intercept": 0.5,
    "weights": [0.5, 0.5],
    "covariances": [np.eye(4)] * 2,
    "model": estimators.SGDClassifier("log_loss", random_state=0),
    "cv": 2,
    "param_name": "alpha",
    "param_range": [1e-3],
    "columns": "all",
}
FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (metrics, information, cluster, mixture, linear, validation, compiled)
    for name in module.__all__
    if name.islower() and name != "histogram"
}


def flatten_result(result):
    if is_dataclass(result):
        result = astuple(result)
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return np.concatenate([[], *(flatten_result(item) for item in result if not isinstance(item, str | None))])
    return np.ravel(result).astype(float)


def assert_matches_float64(compute_result, dtype):
    """`compute_result` takes the function that converts an array."""
    actual = compute_result(lambda array: array.astype(dtype))
    expected = compute_result(lambda array: array.astype(float))
    # float16 rows are read as float32 by some functions, which then round their results to it.
    assert_allclose(flatten_result(actual), flatten_result(expected), rtol=1e-6 if dtype == "float16" else 1e-9)


def select_arguments(name, convert):
    names = set(inspect.signature(FUNCTIONS[name]).parameters)
    if "y_proba" in names:
        names.discard("y_pred")  # An alias of `y_proba`.
    if "k" in names:
        names.discard("sample_weight")  # Weights of ranked lists apply to entire lists.
    if "model" in names:
        names.discard("groups")
    arrays = {argument: convert(ARRAYS[argument]) for argument in names & ARRAYS.keys()}
    return arrays | {option: OPTIONS[option] for option in names & OPTIONS.keys()}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, dtype):
    if name.startswith("fastml.compiled") and dtype == "float16":
        pytest.skip("Numba has no float16 arrays")
    assert_matches_float64(lambda convert: FUNCTIONS[name](**select_arguments(name, convert)), dtype)


def test_histograms_and_many_classes(dtype):
    classes = np.arange(ROW_COUNT) % (2 if dtype == "bool" else 100)
    bins = None if dtype == "bool" else 7  # Booleans are never binned.

    def compute_result(convert):
        return [
            information.histogram(convert(classes), convert(LABELS)).counts,
            information.histogram(convert(classes), bins=bins, sample_weight=convert(PREDICTIONS)).counts,
            metrics.confusion_matrix(convert(classes), convert(classes[::-1])),
        ]

    assert_matches_float64(compute_result, dtype)


@pytest.mark.parametrize("name", estimators.__all__)
def test_estimator(name, dtype):
    def compute_result(convert):
        model = getattr(estimators, name)(random_state=0)
        model.fit(convert(FEATURES), convert(LABELS), sample_weight=convert(ARRAYS["sample_weight"]))
        return model.predict(convert(FEATURES)), model.score(convert(FEATURES), convert(LABELS))

    assert_matches_float64(compute_result, dtype)


@pytest.mark.parametrize(
    "name", ["Ranking", "BoundedAuc", "Confusion", "Information", "Loss", "Calibration", "Grouped"]
)
def test_accumulator(name, dtype):
    def compute_result(convert):
        columns = [LABELS, PREDICTIONS]
        if name == "Grouped":
            columns.append(ARRAYS["groups"])
        accumulator = getattr(streaming, name)()
        accumulator.update(*map(convert, columns), sample_weight=convert(ARRAYS["sample_weight"]))
        return accumulator.compute("entropy") if name == "Information" else accumulator.compute()

    assert_matches_float64(compute_result, dtype)


def test_evaluate(dtype):
    def compute_result(convert):
        table = {name: convert(ARRAYS[name]) for name in ("y", "y_score", "sample_weight", "groups", "x")}
        roles = {"label": "y", "scores": "y_score", "weight": "sample_weight", "group": "groups", "by": "x"}
        report = fastml.evaluate(table, **roles, metrics=["auc", "log_loss", "f1", "mse", "ndcg@3", "group_auc"])
        return [(row["value"], row["low"]) for row in report.to_dicts()]

    assert_matches_float64(compute_result, dtype)


@pytest.mark.parametrize("name", ["roc", "precision_recall", "calibration", "confusion_matrix", "clusters"])
def test_plot(name, dtype):
    def compute_result(convert):
        columns = (FEATURES, LABELS) if name == "clusters" else (LABELS, PREDICTIONS)
        axes = getattr(plot, name)(*map(convert, columns), ax=Figure().subplots())
        lines = [line.get_xydata() for line in axes.lines]
        images = [image.get_array() for image in axes.images]
        points = [collection.get_offsets() for collection in axes.collections]
        return lines, images, points

    assert_matches_float64(compute_result, dtype)
