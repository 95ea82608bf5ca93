"""Assign rows to cross-validation folds or to a holdout set.

The sampling units are the rows or, if `groups` is given, the groups. `groups` has a code from 0 up for each row, and
`strata` has a class code for each sampling unit. If `random` is None, the units are not shuffled.
"""

import heapq
import math

import numpy as np

from fastml._inputs.matrices import Random
from fastml._runtime.arrays import Array


def _order_by_stratum(unit_count: int, strata: Array | None, random: Random | None) -> Array:
    """The units, shuffled and then stably sorted by stratum. Evenly spaced elements form a stratified sample."""
    order = np.arange(unit_count) if random is None else random.permutation(unit_count)
    if strata is None:
        return order
    narrow_strata = strata.astype(np.min_scalar_type(int(strata.max())))  # NumPy radix-sorts narrow integers.
    return np.asarray(order[np.argsort(narrow_strata[order], kind="stable")])


def choose_holdout(
    row_count: int, fraction: float, strata: Array | None, groups: Array | None, random: Random | None
) -> Array:
    """The row mask of a holdout set that has about `fraction` of the sampling units."""
    unit_count = row_count if groups is None else int(groups.max()) + 1
    holdout_count = math.ceil(round(fraction * unit_count, 9))
    if not 0 < holdout_count < unit_count:
        unit_name = "rows" if groups is None else "groups"
        raise ValueError(f"holding out {fraction:g} of {unit_count} {unit_name} leaves none on one side")
    order = _order_by_stratum(unit_count, strata, random)
    ranks = ((np.arange(holdout_count) + 0.5) * unit_count / holdout_count).astype(np.intp)
    is_held_out = np.zeros(unit_count, bool)
    is_held_out[order[ranks]] = True
    return is_held_out if groups is None else is_held_out[groups]


def assign_folds(
    row_count: int, fold_count: int, strata: Array | None, groups: Array | None, random: Random | None
) -> Array:
    """The fold index of each row. Groups are assigned largest first, each to the fold that has the fewest rows."""
    unit_count = row_count if groups is None else int(groups.max()) + 1
    if fold_count > unit_count:
        unit_name = "rows" if groups is None else "groups"
        raise ValueError(f"{fold_count} folds are more than the {unit_count} {unit_name}")
    folds = np.empty(unit_count, np.min_scalar_type(fold_count))
    order = _order_by_stratum(unit_count, strata, random)
    if groups is None:
        folds[order] = np.arange(unit_count) % fold_count
        return folds
    group_sizes = np.bincount(groups)
    order = order[np.argsort(-group_sizes[order], kind="stable")]
    fold_heap = [(0, fold) for fold in range(fold_count)]
    for group, group_size in zip(order.tolist(), group_sizes[order].tolist(), strict=True):
        fold_size, fold = fold_heap[0]
        folds[group] = fold
        heapq.heapreplace(fold_heap, (fold_size + group_size, fold))
    return np.asarray(folds[groups])
