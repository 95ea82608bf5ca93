"""A permutation test of AUC, as one compiled loop that calls fastml."""

import numba
import numpy as np

from fastml import compiled


@numba.njit
def compute_p_value(y, scores, permutation_count, rng):
    """The probability that shuffled labels give an AUC at least as high as the observed one."""
    observed_auc = compiled.roc_auc_score(y, scores)
    shuffled = y.copy()
    exceedance_count = 0
    for _ in range(permutation_count):
        rng.shuffle(shuffled)
        exceedance_count += compiled.roc_auc_score(shuffled, scores) >= observed_auc
    return (exceedance_count + 1) / (permutation_count + 1)


rng = np.random.default_rng(1)
y = rng.integers(0, 2, 300)
scores_by_name = {"useful": y + 2 * rng.normal(size=y.size), "noise": rng.normal(size=y.size)}
for name, scores in scores_by_name.items():
    auc = compiled.roc_auc_score(y, scores)
    p_value = compute_p_value(y, scores, 20_000, rng)
    print(f"{name}: AUC {auc:.3f}, p-value {p_value:.5f}")
