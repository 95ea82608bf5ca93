"""The greedy assignment of groups to stratified folds."""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import kernel


@kernel
def assign_groups(sizes: Array, order: Array, fractions: Array, loads: Array, fold_indices: Array) -> None:
    """Give each group, in `order`, to the fold where it adds least to Σ load² / fraction. Each fold first gets one.

    `sizes`, of shape (groups, classes), has each group's fraction of each class. `fractions`, of shape (folds,), are
    the folds' targets. `loads` is zeros of shape (folds, classes). `fold_indices` has the shape (groups,).
    """
    for rank, group in enumerate(order):
        best_fold = rank
        least_cost = np.inf
        for fold in range(fractions.size if rank >= fractions.size else 0):
            cost = 0.0
            for label in range(sizes.shape[1]):
                cost += sizes[group, label] * (2 * loads[fold, label] + sizes[group, label]) / fractions[fold]
            if cost < least_cost:
                best_fold = fold
                least_cost = cost
        fold_indices[group] = best_fold
        for label in range(sizes.shape[1]):
            loads[best_fold, label] += sizes[group, label]
