"""Exact metrics for models' predictions. Names shared with scikit-learn take the same arguments."""

from fastml._counting.class_totals import ClassTotals
from fastml._counting.entropies import Entropies
from fastml.metrics._areas import average_precision_score, pr_auc_score, roc_auc_score
from fastml.metrics._calibration import calibration_curve, expected_calibration_error
from fastml.metrics._confusion import accuracy_score, confusion_matrix, zero_one_loss
from fastml.metrics._curves import auc, confusion_matrix_at_thresholds, precision_recall_curve, roc_curve
from fastml.metrics._dcg import dcg_score, ndcg_score
from fastml.metrics._group_auc import GroupAUC, group_auc_score
from fastml.metrics._matthews import matthews_corrcoef
from fastml.metrics._metric import Metric, Parameter
from fastml.metrics._mutual_info import mutual_info_score, normalized_mutual_info_score
from fastml.metrics._precision_recall import (
    f1_score,
    fbeta_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
)
from fastml.metrics._regression import huber_loss, mean_absolute_error, mean_squared_error, root_mean_squared_error
from fastml.metrics._report import classification_report
from fastml.metrics._retrieval import (
    mean_average_precision,
    mean_reciprocal_rank,
    precision_at_k,
    recall_at_k,
)
from fastml.metrics._scored_losses import brier_score_loss, hinge_loss, log_loss, normalized_entropy
from fastml.metrics._statistics import Matches, Moments

__all__ = [
    "ClassTotals",
    "Entropies",
    "GroupAUC",
    "Matches",
    "Metric",
    "Moments",
    "Parameter",
    "accuracy_score",
    "auc",
    "average_precision_score",
    "brier_score_loss",
    "calibration_curve",
    "classification_report",
    "confusion_matrix",
    "confusion_matrix_at_thresholds",
    "dcg_score",
    "expected_calibration_error",
    "f1_score",
    "fbeta_score",
    "group_auc_score",
    "hinge_loss",
    "huber_loss",
    "log_loss",
    "matthews_corrcoef",
    "mean_absolute_error",
    "mean_average_precision",
    "mean_reciprocal_rank",
    "mean_squared_error",
    "mutual_info_score",
    "ndcg_score",
    "normalized_entropy",
    "normalized_mutual_info_score",
    "pr_auc_score",
    "precision_at_k",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "recall_at_k",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "root_mean_squared_error",
    "zero_one_loss",
]
