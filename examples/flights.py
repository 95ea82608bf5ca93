"""Which column best predicts a late arrival? Exact metrics on real flights, then AUC on 10 million scores."""

import time
from pathlib import Path

import numpy as np

import fastml
from fastml import metrics

SCORE_COLUMNS = ["departure_delay", "hour", "distance"]
columns = [("late", "i1"), *((name, "f4") for name in SCORE_COLUMNS), ("aircraft", "U6"), ("airport", "U3")]
flights = np.loadtxt(Path(__file__).with_name("flights.csv.gz"), columns, delimiter=",", skiprows=1)

print(f"{flights.size:,} flights from New York in 2013, of which {flights['late'].mean():.1%} arrived late.")
print("Group AUC and NDCG rank each aircraft's own flights. The first run also compiles the kernels.\n")
print(f"{'airport':9}{'score':17}{'AUC':>8}{'PR-AUC':>9}{'group AUC':>11}{'NDCG@10':>9}")
for airport in ["all", *np.unique(flights["airport"])]:
    rows = flights if airport == "all" else flights[flights["airport"] == airport]
    late = rows["late"]
    aircraft = rows["aircraft"]
    for name in SCORE_COLUMNS:
        auc = metrics.roc_auc_score(late, rows[name])
        pr_auc = metrics.pr_auc_score(late, rows[name])
        group_auc = metrics.group_auc_score(late, rows[name], aircraft)
        ndcg = metrics.ndcg_score(late, rows[name], groups=aircraft, k=10, empty="skip")
        print(f"{airport:9}{name:17}{auc:8.4f}{pr_auc:9.4f}{group_auc:11.4f}{ndcg:9.4f}")

rng = np.random.default_rng(0)
clicked = rng.random(10_000_000) < 0.05
scores = (1 / (1 + np.exp(3 - clicked - rng.normal(size=clicked.size)))).astype(np.float32)
seconds = []
for _ in range(7):
    start = time.perf_counter()
    auc = metrics.roc_auc_score(clicked, scores)
    seconds.append(time.perf_counter() - start)
timing = f"{np.median(seconds) * 1e3:.0f} ms on {fastml.get_num_threads()} threads (median of {len(seconds)})"
print(f"\nExact AUC of {scores.size:,} simulated scores: {auc:.6f} in {timing}")
