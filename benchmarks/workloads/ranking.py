"""Workloads for ranking metrics: AUC, average precision, curves, group AUC and NDCG."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from .workload import FirstCall, Workload, build_contender, build_sklearn_workload

ROW_COUNT = 10_000_000


def make_binary_scores(row_count=ROW_COUNT, positive_rate=0.1, dtype="f4", transform=lambda scores: scores):
    """Boolean labels, and probabilities with an AUC of about 0.76, to which `transform` is applied."""
    rng = np.random.default_rng(0)
    y = rng.random(row_count) < positive_rate
    probabilities = 1 / (1 + np.exp(2 - y - rng.normal(size=row_count)))
    return y, transform(probabilities).astype(dtype)


def make_weighted_scores():
    y, scores = make_binary_scores()
    weights = np.random.default_rng(1).exponential(size=ROW_COUNT).astype("f4")
    return y, scores, weights


def make_sorted_scores():
    y, scores = make_binary_scores()
    order = np.argsort(scores)
    return y[order], scores[order]


def make_logits(row_count, positive_rate, dtype):
    y, scores = make_binary_scores(row_count, positive_rate, dtype, lambda p: np.log(p / (1 - p)) + 2)
    return y.astype(int), scores


def make_grouped_scores(is_graded=False, dominant_fraction=0.0, row_count=ROW_COUNT, group_count=400_000):
    """Shuffled rows of groups with log-normal sizes. `dominant_fraction` of the rows are moved into one group."""
    rng = np.random.default_rng(2)
    y, scores = make_binary_scores(row_count)
    popularity = rng.lognormal(0, 1.2, group_count)
    is_in_dominant_group = rng.random(row_count) < dominant_fraction
    groups = rng.choice(group_count, row_count, p=popularity / popularity.sum())
    groups = np.where(is_in_dominant_group, group_count // 2, groups)
    if is_graded:
        y = rng.choice(5, row_count, p=[0.6, 0.2, 0.1, 0.06, 0.04])
    return y, scores, groups


def make_hashed_user_scores():
    y, scores = make_binary_scores(3_300_000, 0.25, "f8")
    user_ids = np.random.default_rng(3).zipf(1.2, y.size) % 90_000 * 6364136223846793005
    return y, scores, user_ids


def make_ranked_lists():
    rng = np.random.default_rng(0)
    relevance = rng.integers(0, 5, (100_000, 100))
    return relevance, relevance + 3 * rng.normal(size=relevance.shape)


def make_class_probabilities():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 10, 1_000_000)
    odds = np.exp(np.eye(10)[y] + rng.normal(size=(y.size, 10)))
    return y, odds / odds.sum(axis=1, keepdims=True)


def prepare_polars_group_auc(y, scores, groups):
    """The Mann-Whitney formula per group, averaged with the groups' row counts as weights."""
    import polars as pl

    frame = pl.DataFrame({"y": y, "score": scores, "group": groups})
    aggregates = {
        "rank_sum": pl.col("score").rank().filter("y").sum(),
        "positive_count": pl.sum("y").cast(float),
        "row_count": pl.len(),
    }
    positive_count = pl.col("positive_count")
    row_count = pl.col("row_count")
    mann_whitney_count = pl.col("rank_sum") - positive_count * (positive_count + 1) / 2
    auc = mann_whitney_count / (positive_count * (row_count - positive_count))
    mean_auc = (auc * row_count).sum() / row_count.sum()

    def compute_group_auc():
        totals = frame.group_by("group").agg(**aggregates)
        return totals.filter(positive_count > 0, positive_count < row_count).select(mean_auc).item()

    return compute_group_auc


def prepare_polars_ndcg(relevance, scores, groups):
    """The fastest of four formulations, by a factor of 1.5. It does not average over ties."""
    import polars as pl

    frame = pl.DataFrame({"gain": relevance, "score": scores, "group": groups})
    ranked = pl.col("gain").sort_by("score", descending=True)
    ideal = pl.col("gain").sort(descending=True)

    def build_dcg(column_name):
        gains = pl.col(column_name).list
        return pl.sum_horizontal(gains.get(rank, null_on_oob=True) / np.log2(rank + 2) for rank in range(10))

    mean_ndcg = (build_dcg("ranked") / build_dcg("ideal")).fill_nan(0).mean()
    return lambda: frame.group_by("group").agg(ranked=ranked.head(10), ideal=ideal.head(10)).select(mean_ndcg).item()


def build_scors_peer(metric):
    def prepare(y, scores, *weights):
        keywords = ["weights"] if weights else []
        return build_contender(f"scors.{metric}", keywords)(y, scores, *weights)

    return prepare


def build_rust_peers(metric):
    return {"rapidstats": build_contender(f"rapidstats.metrics.{metric}"), "scors": build_scors_peer(metric)}


def build_startup_contender(package):
    """Time a new process's import and first AUC. The warm-up call fills the kernel and bytecode caches."""

    def prepare():
        bytecode_directory = tempfile.TemporaryDirectory()
        code = f"from {package}.metrics import roc_auc_score; print(roc_auc_score([0, 1, 1], [0.2, 0.4, 0.1]))"

        def run_process():
            environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode_directory.name}
            return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

        return run_process

    return prepare


prepare_auc = build_contender("fastml.metrics.roc_auc_score")
prepare_weighted_auc = build_contender("fastml.metrics.roc_auc_score", ["sample_weight"])
prepare_average_precision = build_contender("fastml.metrics.average_precision_score")
prepare_group_auc = build_contender("fastml.metrics.group_auc_score")
prepare_ndcg = build_contender("fastml.metrics.ndcg_score", ["groups"], k=10)

AUC_PEERS = build_rust_peers("roc_auc")
GROUP_AUC_PEERS = {"Polars": prepare_polars_group_auc}
AUC_BASELINE = "AUC, 10M float32, 10% positive"
GROUP_AUC_BASELINE = "Group AUC, 10M rows, 400k groups"
NDCG_BASELINE = "NDCG@10, 10M rows, 400k groups"


def build_auc_workload(title, make_data, target=None):
    return Workload(title, make_data, prepare_auc, AUC_PEERS, target=target)


def build_relative_auc_workload(title, make_data, target=2):
    return Workload(title, make_data, prepare_auc, target=target, relative_to=AUC_BASELINE)


WORKLOADS = [
    build_auc_workload("AUC, 10M float32, 2% positive", partial(make_binary_scores, positive_rate=0.02), target=20),
    build_auc_workload(AUC_BASELINE, make_binary_scores, target=20),
    build_relative_auc_workload(
        "AUC, 100 distinct scores", partial(make_binary_scores, transform=lambda p: p.round(2))
    ),
    build_relative_auc_workload("AUC, sorted scores", make_sorted_scores),
    build_relative_auc_workload(
        "AUC, scores within 0.5 ± 0.001", partial(make_binary_scores, transform=lambda p: 0.499 + p / 500)
    ),
    build_relative_auc_workload("AUC, 100M rows", partial(make_binary_scores, 10 * ROW_COUNT), target=12),
    build_auc_workload("AUC, 10M float64", partial(make_binary_scores, dtype="f8"), target=15),
    build_auc_workload("AUC, 10M float32, balanced", partial(make_binary_scores, positive_rate=0.5), target=15),
    Workload(
        "Average precision, 10M",
        make_binary_scores,
        prepare_average_precision,
        build_rust_peers("average_precision"),
        target=15,
    ),
    Workload("Weighted AUC, 10M", make_weighted_scores, prepare_weighted_auc, AUC_PEERS, target=8, tolerance=1e-3),
    Workload(
        "AUC, 1,000 scores",
        partial(make_binary_scores, 1000),
        prepare_auc,
        {"scors": build_scors_peer("roc_auc")},
        target=2,
        call_count=2000,
    ),
    build_auc_workload("AUC, 730k float64 logits, int64 labels", partial(make_logits, 730_000, 0.3, "f8")),
    Workload(GROUP_AUC_BASELINE, make_grouped_scores, prepare_group_auc, GROUP_AUC_PEERS, target=10),
    Workload(
        "Group AUC, 90% in one group",
        partial(make_grouped_scores, dominant_fraction=0.9),
        prepare_group_auc,
        target=2,
        relative_to=GROUP_AUC_BASELINE,
    ),
    Workload("Group AUC, 3.3M float64, hashed Zipf ids", make_hashed_user_scores, prepare_group_auc, GROUP_AUC_PEERS),
    Workload(
        NDCG_BASELINE,
        partial(make_grouped_scores, is_graded=True),
        prepare_ndcg,
        {"Polars": prepare_polars_ndcg},
        target=10,
    ),
    Workload(
        "NDCG@10, 90% in one group",
        partial(make_grouped_scores, is_graded=True, dominant_fraction=0.9),
        prepare_ndcg,
        target=2,
        relative_to=NDCG_BASELINE,
    ),
    build_sklearn_workload("ROC curve, 10M", make_binary_scores, "roc_curve", target=20),
    build_sklearn_workload("Precision-recall curve, 10M", make_binary_scores, "precision_recall_curve", target=20),
    build_sklearn_workload("Dense NDCG, 100k x 100", make_ranked_lists, "ndcg_score", target=20),
    build_sklearn_workload("10-class AUC, 1M", make_class_probabilities, "roc_auc_score", target=20, multi_class="ovr"),
    Workload(
        "A new process's first AUC",
        tuple,
        build_startup_contender("fastml"),
        {"scikit-learn": build_startup_contender("sklearn")},
        target=2,
    ),
]
FIRST_CALLS = {
    "AUC": FirstCall("metrics.roc_auc_score(y, scores)", max_seconds=3),
    "Weighted AUC": FirstCall("metrics.roc_auc_score(y, scores, sample_weight=scores)", max_seconds=3),
    "ROC curve": FirstCall("metrics.roc_curve(y, scores)", max_seconds=3),
    "Group AUC": FirstCall("metrics.group_auc_score(y, scores, groups)", max_seconds=3),
    "NDCG@10": FirstCall("metrics.ndcg_score(y, scores, groups=groups, k=10)", max_seconds=3),
}
