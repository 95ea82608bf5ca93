"""Input from other libraries, through the array and Arrow protocols that their objects implement."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column
from fastml._inputs.matrices import as_features
from fastml._inputs.numbers import as_scores
from fastml.estimators import GaussianMixture, KMeans, SGDClassifier, SGDRegressor
from tests.samples import EXPORTERS, build_exporter


@pytest.mark.parametrize("name", EXPORTERS)
def test_columns_are_not_copied(rng, name):
    scores = rng.random(1000, "f4")
    labels = rng.integers(0, 2, 1000)
    assert np.shares_memory(as_scores(as_column(EXPORTERS[name](scores), ""), ""), scores)
    assert np.shares_memory(as_categories(EXPORTERS[name](labels), "").codes, labels)


@pytest.mark.parametrize("name", ["__array__", "DLPack", "Arrow stream"])
def test_matrices(rng, name):
    X = rng.random((50, 3))
    y = np.arange(50) % 2
    assert name == "Arrow stream" or np.shares_memory(as_features(EXPORTERS[name](X)), X)
    for model in KMeans(2, random_state=0), GaussianMixture(2, random_state=0), SGDClassifier(random_state=0):
        assert_array_equal(model.fit(EXPORTERS[name](X), y).predict(EXPORTERS[name](X)), model.fit(X, y).predict(X))
    expected_gains = fastml.information.information_gain(X, y, bins=3)
    assert_array_equal(fastml.information.information_gain(EXPORTERS[name](X), y, bins=3), expected_gains)


def test_a_table_with_text_that_exports_arrow():
    table = pa.table({"y": ["a", "b", "a", "b"], "score": [1, 4, 3, 2]})
    report = fastml.evaluate(
        build_exporter(table, "__arrow_c_stream__"), label="y", scores="score", metrics=["auc"], positive="b"
    )
    assert report.to_dicts()[0]["value"] == 0.75
    assert fastml.metrics.roc_auc_score(build_exporter(table["y"], "__arrow_c_stream__"), table["score"]) == 0.75


def test_tensors():
    torch = pytest.importorskip("torch")
    scores = torch.tensor([1.0, 4, 3, 2], requires_grad=True)
    assert as_scores(as_column(scores, ""), "").ctypes.data == scores.data_ptr()
    for tensor in scores, scores.bfloat16(), scores.half():
        assert fastml.metrics.roc_auc_score(torch.tensor([0, 1, 0, 1]), tensor) == 0.75


@pytest.mark.parametrize(
    "model",
    [
        KMeans(9),
        GaussianMixture(2),
        SGDClassifier("log_loss", max_iter=5, tol=None),
        SGDRegressor(max_iter=5, tol=None),
    ],
    ids=lambda model: type(model).__name__,
)
def test_block_predictions_are_equal_in_any_layout_and_report_an_invalid_row(rng, model):
    X = rng.integers(0, 50, (70_001, 9)).astype(float)
    model.set_params(random_state=0).fit(X[:999], X[:999, 0] // 20)
    for converted in np.asfortranarray(X), X.astype("i2"), X.repeat(2, 0)[::2]:
        assert_allclose(model.predict(converted), model.predict(X), atol=1e-13)
    X[[69_000, 50_001], [0, 8]] = np.nan
    with pytest.raises(ValueError, match=r"missing value .* at row 50001, column 8"):
        model.predict(np.asfortranarray(X))
