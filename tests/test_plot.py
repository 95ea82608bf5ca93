import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pytest import approx

from fastml import cluster, linear, metrics, plot, validation
from fastml.estimators import SGDClassifier
from tests.samples import SCORE_DISTRIBUTIONS, generate_labels


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.mark.parametrize("shape", ["probabilities", "few values", "one frequent value", "infinities"])
@pytest.mark.parametrize("row_count", [50, 400_000])
def test_thinned_curves_keep_their_areas(rng, ax, shape, row_count):
    y = generate_labels(rng, row_count)
    scores = SCORE_DISTRIBUTIONS[shape](rng, row_count) + 0.25 * y
    roc_axes = plot.roc(y, scores, ax=ax, label="model")
    plot.precision_recall(y, scores, ax=roc_axes)
    roc_line, _, precision_line = ax.lines
    assert len(roc_line.get_xdata()) < 1100
    assert metrics.auc(*roc_line.get_data()) == approx(metrics.roc_auc_score(y, scores), abs=1e-4)
    assert metrics.auc(*precision_line.get_data()) == approx(metrics.pr_auc_score(y, scores), abs=2e-3)


def test_calibration(ax):
    lines = plot.calibration([0, 1, 1, 1], [0.1, 0.3, 0.6, 0.8], n_bins=2, ax=ax).lines
    assert_allclose(lines[0].get_data(), [[0.2, 0.7], [0.5, 1]])


def test_the_confusion_matrix_shows_labels_as_text(ax):
    plot.confusion_matrix(["$a_$", "b", "b"], ["b", "b", "b"], ax=ax)
    assert [text.get_text() for text in (*ax.texts, *ax.get_xticklabels())] == ["0", "1", "0", "2", "$a_$", "b"]


def test_learning_curves_and_clusters(rng, ax):
    X = rng.normal(size=(300, 3))
    y = X[:, 0] + rng.normal(size=300) > 0
    curve = validation.learning_curve(SGDClassifier(random_state=0), X, y)
    fit = linear.gradient_descent(X, y, loss="logistic")
    curve_axes = plot.learning_curve(curve, ax=ax)
    plot.learning_curve(fit, ax=curve_axes)
    assert_allclose(ax.lines[1].get_ydata(), curve.validation["accuracy"].mean)
    assert_allclose(ax.lines[2].get_ydata(), fit.history)
    centers, cluster_labels, _ = cluster.k_means(X, 4)
    row_markers, center_markers = plot.clusters(X, cluster_labels, centers, ax=ax).collections[-2:]
    assert_allclose(
        np.mean(row_markers.get_offsets()[cluster_labels == 0], axis=0), center_markers.get_offsets()[0], atol=0.02
    )
