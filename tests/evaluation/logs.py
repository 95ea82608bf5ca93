"""Synthetic prediction logs, and the metric functions that give a report's expected values."""

import numpy as np
import pandas as pd

from fastml import metrics


def make_log(rng, row_count, user_count=None):
    """The score "old" has many ties, and "new" is float32 and slightly better."""
    users = rng.integers(0, user_count or row_count // 10, row_count)
    labels = rng.random(row_count) < 0.3

    def draw_scores(separation):
        return 1 / (1 + np.exp(1 - separation * labels - rng.normal(size=row_count)))

    columns = {
        "y": labels,
        "old": draw_scores(1).round(2).clip(0.01, 0.99),
        "new": draw_scores(1.3).astype("f4"),
        "user": users,
        "w": rng.exponential(size=row_count),
        "country": rng.choice(["fr", "de", "NA"], row_count),
        "grade": labels * rng.integers(1, 4, row_count),
    }
    return pd.DataFrame(columns)


# Each adapter gives a function of the labels, the scores, the weights and the groups.
def adapt_score_metric(function, **options):
    return lambda labels, scores, weights, groups: function(labels, scores, sample_weight=weights, **options)


def adapt_class_metric(function, threshold):
    def compute_value(labels, scores, weights, groups):
        return function(labels, scores >= np.float64(threshold), sample_weight=weights)

    return compute_value


def adapt_list_metric(function, **options):
    def compute_value(labels, scores, weights, groups):
        mean_weights = None if weights is None else _average_within_groups(weights, groups)
        return function(labels, scores, groups=groups, sample_weight=mean_weights, **options)

    return compute_value


def _average_within_groups(values, groups):
    return pd.Series(values).groupby(np.asarray(groups)).transform("mean").to_numpy()


def _compute_group_auc(labels, scores, weights, groups):
    return metrics.group_auc_score(labels, scores, groups, sample_weight=weights)


DIFFERENTIABLE_METRICS = {
    "auc": adapt_score_metric(metrics.roc_auc_score),
    "average_precision": adapt_score_metric(metrics.average_precision_score),
    "pr_auc": adapt_score_metric(metrics.pr_auc_score),
    "log_loss": adapt_score_metric(metrics.log_loss),
    "normalized_entropy": adapt_score_metric(metrics.normalized_entropy),
    "brier": adapt_score_metric(metrics.brier_score_loss),
    "hinge": adapt_score_metric(metrics.hinge_loss),
    "rmse": adapt_score_metric(metrics.root_mean_squared_error),
    "mae": adapt_score_metric(metrics.mean_absolute_error),
    "huber@0.3": adapt_score_metric(metrics.huber_loss, delta=0.3),
    "accuracy": adapt_class_metric(metrics.accuracy_score, threshold=0.5),
    "precision@0.3": adapt_class_metric(metrics.precision_score, threshold=0.3),
    "recall": adapt_class_metric(metrics.recall_score, threshold=0.5),
    "f1": adapt_class_metric(metrics.f1_score, threshold=0.5),
}
LIST_METRICS = {
    "ndcg@3": adapt_list_metric(metrics.ndcg_score, k=3),
    "dcg": adapt_list_metric(metrics.dcg_score),
    "mrr": adapt_list_metric(metrics.mean_reciprocal_rank),
    "map@5": adapt_list_metric(metrics.mean_average_precision, k=5),
    "precision_at_k@2": adapt_list_metric(metrics.precision_at_k, k=2),
    "recall_at_k@2": adapt_list_metric(metrics.recall_at_k, k=2),
}
ALL_METRICS = {
    **DIFFERENTIABLE_METRICS,
    **LIST_METRICS,
    "group_auc": _compute_group_auc,
    "ece": adapt_score_metric(metrics.expected_calibration_error),
}


def select_slice(log, slice_values):
    for name, value in slice_values.items():
        log = log[log[name] == value]
    return log


def compute_expected_value(log, row, label="y", weight=None):
    """The value of one row of a report, from the metric's function."""
    log = select_slice(log, row["slice"])
    weights = None if weight is None else log[weight].to_numpy()
    function = ALL_METRICS[row["metric"]]
    return function(log[label].to_numpy(), log[row["score"]].to_numpy(), weights, log["user"].to_numpy())


def get_numeric_fields(report):
    return pd.DataFrame(report.to_dicts()).drop(columns=["slice", "score", "metric", "note"]).to_numpy(float)
