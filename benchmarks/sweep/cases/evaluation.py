"""Cases for `evaluate` and the plots."""

from functools import partial

from matplotlib.figure import Figure
from sklearn import metrics as sklearn_metrics
from sklearn.calibration import CalibrationDisplay

from benchmarks.sweep.cases.case import (
    PREDICTION_ROLES,
    PROBABILITY_ROLES,
    SCORE_ROLES,
    Case,
    add_positive_label,
    build_rust_peers,
)
from benchmarks.sweep.cases.classification import LOG_LOSS_PEERS
from benchmarks.sweep.data import POSITIVE_NAME, is_text
from fastml import evaluate, plot

# Every plot reuses these axes, because creating and rendering axes would take longer than most calls.
AXES = Figure().add_subplot()


def evaluate_columns(y, probabilities, **weights):
    return evaluate(
        {"y": y, "p": probabilities} | weights,
        label="y",
        scores="p",
        metrics=["auc", "log_loss"],
        confidence=None,
        curves=False,
        weight="sample_weight" if weights else None,
        positive=POSITIVE_NAME if is_text(y) else None,
    )


def combine_metrics(compute_auc, compute_log_loss):
    return lambda *data, **weights: (compute_auc(*data, **weights), compute_log_loss(*data, **weights))


def build_evaluate_peers():
    peers = {
        name: combine_metrics(compute_auc, LOG_LOSS_PEERS["NumPy"])
        for name, compute_auc in build_rust_peers("roc_auc").items()
    }
    peers["scikit-learn"] = combine_metrics(sklearn_metrics.roc_auc_score, sklearn_metrics.log_loss)
    return peers


def build_plot_contender(draw_plot):
    def draw_and_clear(*columns, **options):
        draw_plot(*columns, ax=AXES, **options)
        for artist in (*AXES.lines, *AXES.images, *AXES.texts, *AXES.collections):
            artist.remove()

    return draw_and_clear


def build_plot_case(function, roles, display_class, **sklearn_options):
    peers = {"scikit-learn": build_plot_contender(partial(display_class.from_predictions, **sklearn_options))}
    return Case(f"plot.{function.__name__}", roles, build_plot_contender(function), peers)


CASES = [
    Case("evaluate", PROBABILITY_ROLES, evaluate_columns, build_evaluate_peers()),
    add_positive_label(build_plot_case(plot.roc, SCORE_ROLES, sklearn_metrics.RocCurveDisplay)),
    add_positive_label(build_plot_case(plot.precision_recall, SCORE_ROLES, sklearn_metrics.PrecisionRecallDisplay)),
    add_positive_label(
        build_plot_case(plot.calibration, PROBABILITY_ROLES, CalibrationDisplay, n_bins=10, strategy="quantile")
    ),
    build_plot_case(plot.confusion_matrix, PREDICTION_ROLES, sklearn_metrics.ConfusionMatrixDisplay, colorbar=False),
]
