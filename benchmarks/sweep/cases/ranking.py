"""Cases for ranking metrics and curves."""

import numpy as np
import polars as pl

from benchmarks.sweep.cases.case import (
    MATRIX_ROW_COUNT,
    SCORE_ROLES,
    Case,
    add_positive_label,
    build_case,
    build_numpy_peers,
    build_rust_peers,
)
from benchmarks.sweep.data import get_positive_label
from benchmarks.workloads.ranking import prepare_polars_group_auc, prepare_polars_ndcg
from fastml import metrics

LIST_ROLES = ("class grades", "class scores")


def compute_polars_group_auc(y, scores, groups):
    labels = pl.Series(y)
    return prepare_polars_group_auc(labels == get_positive_label(labels), pl.Series(scores), pl.Series(groups))()


def compute_polars_ndcg(grades, scores, groups):
    return prepare_polars_ndcg(pl.Series(grades), pl.Series(scores), pl.Series(groups))()


def compute_grouped_ndcg(grades, scores, groups, **weights):
    return metrics.ndcg_score(grades, scores, groups=groups, k=10, **weights)


def find_top_hits(grades, scores):
    """Whether each list's three highest-scored items are relevant. It does not average over ties."""
    return np.take_along_axis(grades, np.argsort(-scores, axis=1)[:, :3], 1) > 0


def count_relevant_items(grades):
    """At least 1 per list, to avoid division by zero."""
    return (grades > 0).sum(1).clip(1)


def compute_precision(grades, scores):
    return find_top_hits(grades, scores).mean()


def compute_recall(grades, scores):
    return np.mean(find_top_hits(grades, scores).sum(1) / count_relevant_items(grades))


def compute_reciprocal_rank(grades, scores):
    hits = find_top_hits(grades, scores)
    return np.mean(hits.any(1) / (hits.argmax(1) + 1))


def compute_average_precision(grades, scores):
    hits = find_top_hits(grades, scores)
    return np.mean((hits.cumsum(1) * hits) @ [1, 1 / 2, 1 / 3] / count_relevant_items(grades))


def build_top_k_case(function, compute):
    return build_case(
        function, LIST_ROLES, build_numpy_peers(compute), sklearn_module=None, row_count=MATRIX_ROW_COUNT, k=3
    )


CASES = [
    build_case(metrics.roc_auc_score, SCORE_ROLES, build_rust_peers("roc_auc")),
    add_positive_label(build_case(metrics.average_precision_score, SCORE_ROLES, build_rust_peers("average_precision"))),
    add_positive_label(build_case(metrics.pr_auc_score, SCORE_ROLES, build_rust_peers("average_precision"))),
    add_positive_label(build_case(metrics.roc_curve, SCORE_ROLES)),
    add_positive_label(build_case(metrics.precision_recall_curve, SCORE_ROLES)),
    add_positive_label(build_case(metrics.confusion_matrix_at_thresholds, SCORE_ROLES)),
    build_case(metrics.roc_auc_score, ("class", "class probabilities"), row_count=MATRIX_ROW_COUNT, multi_class="ovr"),
    build_case(
        metrics.auc, ("rising", "score"), build_numpy_peers(lambda x, y: np.trapezoid(y, x)), supports_weights=False
    ),
    build_case(metrics.group_auc_score, (*SCORE_ROLES, "group"), {"Polars": compute_polars_group_auc}),
    Case(
        "ndcg_score(grade, score, group)",
        ("grade", "score", "group"),
        compute_grouped_ndcg,
        {"Polars": compute_polars_ndcg},
        supports_weights=False,
    ),
    build_case(metrics.dcg_score, LIST_ROLES, row_count=MATRIX_ROW_COUNT, ignore_ties=True),
    build_case(metrics.ndcg_score, LIST_ROLES, row_count=MATRIX_ROW_COUNT, ignore_ties=True),
    build_top_k_case(metrics.precision_at_k, compute_precision),
    build_top_k_case(metrics.recall_at_k, compute_recall),
    build_top_k_case(metrics.mean_reciprocal_rank, compute_reciprocal_rank),
    build_top_k_case(metrics.mean_average_precision, compute_average_precision),
]
