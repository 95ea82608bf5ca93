"""Workloads for the cost of updating an accumulator in batches, relative to one call."""

from .ranking import make_binary_scores, prepare_auc
from .workload import Workload

BATCH_SIZE = 10_000
BASELINE = "AUC, 10M rows in one call"


def prepare_batched_auc(y, scores):
    from fastml.streaming import Ranking

    def compute_auc():
        ranking = Ranking()
        for start in range(0, y.size, BATCH_SIZE):
            ranking.update(y[start : start + BATCH_SIZE], scores[start : start + BATCH_SIZE])
        return ranking.compute()

    return compute_auc


WORKLOADS = [
    Workload(BASELINE, make_binary_scores, prepare_auc),
    Workload("AUC, in batches of 10,000", make_binary_scores, prepare_batched_auc, target=1.5, relative_to=BASELINE),
]
