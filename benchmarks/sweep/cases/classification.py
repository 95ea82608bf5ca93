"""Cases for metrics of predicted classes, classification losses and calibration."""

import numpy as np
from sklearn import calibration as sklearn_calibration
from sklearn import metrics as sklearn_metrics

from benchmarks.sweep.cases.case import (
    MATRIX_ROW_COUNT,
    PREDICTION_ROLES,
    PROBABILITY_ROLES,
    SCORE_ROLES,
    add_positive_label,
    build_case,
    build_mean_peers,
    build_numpy_peers,
)
from benchmarks.sweep.data import CLASS_COUNT
from benchmarks.workloads.losses import compute_mse
from fastml import metrics


def compute_confusion_matrix(y, predicted, weights=None):
    counts = np.bincount(y.astype(int) * CLASS_COUNT + predicted.astype(int), weights, CLASS_COUNT**2)
    return counts.reshape(CLASS_COUNT, CLASS_COUNT)


def build_macro_peers(recall_weight):
    """The macro F-score, which is precision for a `recall_weight` of 0 and recall for 1."""

    def compute_score(*columns):
        counts = compute_confusion_matrix(*columns)
        return np.mean(counts.diagonal() / (recall_weight * counts.sum(1) + (1 - recall_weight) * counts.sum(0)))

    return build_numpy_peers(compute_score)


def compute_bin_totals(y, probabilities, weights=None):
    """The total weight, label and probability in each of ten uniform bins."""
    bin_indices = (probabilities * 10).astype(int)
    columns = (np.ones(probabilities.size), y, probabilities)
    return [np.bincount(bin_indices, column if weights is None else column * weights) for column in columns]


def compute_log_losses(y, probabilities):
    return -np.log(np.where(y, probabilities, 1 - probabilities))


def compute_hinge_losses(y, scores):
    return np.maximum(1 - (2 * y - 1) * scores, 0)


LOG_LOSS_PEERS = build_mean_peers(compute_log_losses)
CALIBRATION_PEERS = build_numpy_peers(compute_bin_totals)
CASES = [
    build_case(metrics.confusion_matrix, PREDICTION_ROLES, build_numpy_peers(compute_confusion_matrix)),
    build_case(metrics.accuracy_score, PREDICTION_ROLES, build_mean_peers(np.equal)),
    build_case(metrics.zero_one_loss, PREDICTION_ROLES, build_mean_peers(np.not_equal)),
    build_case(metrics.precision_score, PREDICTION_ROLES, build_macro_peers(recall_weight=0), average="macro"),
    build_case(metrics.recall_score, PREDICTION_ROLES, build_macro_peers(recall_weight=1), average="macro"),
    build_case(metrics.fbeta_score, PREDICTION_ROLES, build_macro_peers(recall_weight=0.8), average="macro", beta=2),
    add_positive_label(build_case(metrics.f1_score, ("binary", "predicted binary"))),
    build_case(metrics.precision_recall_fscore_support, PREDICTION_ROLES),
    build_case(metrics.classification_report, PREDICTION_ROLES),
    build_case(metrics.log_loss, PROBABILITY_ROLES, LOG_LOSS_PEERS),
    build_case(metrics.log_loss, ("class", "class probabilities"), row_count=MATRIX_ROW_COUNT),
    build_case(
        metrics.normalized_entropy, PROBABILITY_ROLES, {"scikit-learn": sklearn_metrics.log_loss} | LOG_LOSS_PEERS
    ),
    add_positive_label(build_case(metrics.brier_score_loss, PROBABILITY_ROLES, build_numpy_peers(compute_mse))),
    build_case(metrics.hinge_loss, SCORE_ROLES, build_mean_peers(compute_hinge_losses)),
    build_case(metrics.hinge_loss, ("class", "class scores"), row_count=MATRIX_ROW_COUNT),
    add_positive_label(
        build_case(
            metrics.calibration_curve,
            PROBABILITY_ROLES,
            CALIBRATION_PEERS,
            sklearn_module=sklearn_calibration,
            n_bins=10,
        )
    ),
    add_positive_label(
        build_case(metrics.expected_calibration_error, PROBABILITY_ROLES, CALIBRATION_PEERS, strategy="uniform")
    ),
]
