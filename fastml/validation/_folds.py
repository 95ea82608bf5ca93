"""From the `cv` argument to the rows of each fold."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.categories import Categories
from fastml._inputs.options import as_count, as_positive
from fastml._inputs.splits import assign_folds, choose_holdout
from fastml._runtime.arrays import Array, as_readonly
from fastml.validation.kernels import assign_groups

_DEFAULT_FOLD_COUNT = 5
_MAX_GROUP_CLASS_CELLS = 1 << 28


class Split(NamedTuple):
    """Row indices."""

    train: Array
    validation: Array


# A split is built on demand, because those of all the folds may not fit in memory.
type Fold = Callable[[], Split]


def wrap_given_folds(pairs: Any, row_count: int) -> list[Fold]:
    """From pairs of training and validation rows, as indices or as masks."""
    return [partial(_check_split, train, validation, row_count) for train, validation in pairs]


def build_folds(cv: Any, row_count: int, strata: Array | None, groups: Array | None, random: Any) -> list[Fold]:
    """For a number, "loo" or None. `strata` and `groups` are codes from 0, with no gaps."""
    if isinstance(cv, Real) and not isinstance(cv, Integral):
        fraction = as_positive(cv, "cv", 1)
        if strata is not None and groups is not None:
            fold_indices = _stratify_groups(np.array([1 - fraction, fraction]), strata, groups, random)
        else:
            fold_indices = choose_holdout(row_count, fraction, strata, groups, random)
        return [partial(_select_fold, fold_indices, 1)]
    if cv == "loo":
        fold_indices = np.arange(row_count) if groups is None else groups
        fold_count = as_count(int(fold_indices.max()) + 1, "the number of rows or groups to leave out", 2)
    else:
        fold_count = _DEFAULT_FOLD_COUNT if cv is None else as_count(cv, "cv", 2)
        if strata is not None and groups is not None:
            fold_indices = _stratify_groups(np.full(fold_count, 1 / fold_count), strata, groups, random)
        else:
            fold_indices = assign_folds(row_count, fold_count, strata, groups, random)
    return [partial(_select_fold, fold_indices, fold_index) for fold_index in range(fold_count)]


def _stratify_groups(fractions: Array, strata: Array, groups: Array, random: Any) -> Array:
    """Each row's fold. A group's size is the norm of its fractions of each class, and the largest goes first."""
    group_count = int(groups.max()) + 1
    class_count = int(strata.max()) + 1
    if fractions.size > group_count or not fractions.all():
        raise ValueError(f"cv asks for {fractions.size} parts of {group_count} groups, which leaves one empty")
    if group_count * class_count > _MAX_GROUP_CLASS_CELLS:
        raise ValueError(f"{group_count} groups of {class_count} classes are over the limit of 2**28 for stratify")
    counts = np.bincount(groups * class_count + strata, minlength=group_count * class_count).reshape(group_count, -1)
    sizes = counts / counts.sum(axis=0)
    order = random.permutation(group_count)
    order = order[np.argsort(-np.einsum("gc,gc->g", sizes, sizes)[order], kind="stable")]
    fold_indices = np.empty(group_count, np.int64)
    assign_groups(as_readonly(sizes), order, fractions, np.zeros((fractions.size, class_count)), fold_indices)
    return np.asarray(fold_indices[groups])


def encode_densely(column: Categories) -> tuple[Array, Array]:
    """Codes from 0 with no gaps, in the order of the column's own, and the value of each."""
    codes = column.codes
    if codes.dtype.kind in "biu" and codes.min() >= 0 and codes.max() < codes.size:
        indices = codes.astype(np.intp)
        is_present = np.bincount(indices) > 0
        return (np.cumsum(is_present) - 1)[indices], column.decode(np.flatnonzero(is_present))
    distinct, indices = np.unique(codes, return_inverse=True)
    return indices, column.decode(distinct)


def _select_fold(fold_indices: Array, fold_index: int) -> Split:
    return Split(np.flatnonzero(fold_indices != fold_index), np.flatnonzero(fold_indices == fold_index))


def _check_split(train: Any, validation: Any, row_count: int) -> Split:
    rows = np.arange(row_count)
    if not (np.size(train) and np.size(validation)):
        raise ValueError("cv gives a fold with no training rows or no validation rows")
    try:
        return Split(rows[np.asarray(train)], rows[np.asarray(validation)])
    except IndexError as error:
        raise ValueError(f"cv gives rows that X does not have: {error}") from None
