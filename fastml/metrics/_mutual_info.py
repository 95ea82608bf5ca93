"""Mutual information between two columns of labels, under scikit-learn's function names."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.count_rows import count_labels
from fastml._counting.entropies import Entropies, compute_entropies
from fastml._counting.joint_tables import as_joint_table
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_readable
from fastml._inputs.options import check_choice
from fastml._runtime.arrays import Array
from fastml.metrics._registry import register_metric

_MEAN_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "min": np.minimum,
    "geometric": lambda x, y: np.sqrt(x * y),
    "arithmetic": lambda x, y: (x + y) / 2,
    "max": np.maximum,
}


@register_metric(
    "mutual_info",
    Entropies,
    bounds=(0, math.inf),
    is_symmetric=True,
    convention="in nats; resampling overstates it when it is near 0",
)
def compute_mutual_info(entropies: Entropies) -> Any:
    """H(X) + H(Y) - H(X, Y)."""
    return entropies.mutual_information


@register_metric(
    "normalized_mutual_info",
    Entropies,
    aliases=["nmi"],
    bounds=(0, 1),
    is_symmetric=True,
    convention="over the mean of the two entropies; resampling overstates it when it is near 0",
)
def compute_nmi(entropies: Entropies, average_method: str = "arithmetic") -> Any:
    """The mutual information divided by a mean of the two entropies. Two constant columns give 1."""
    mean_entropy = _MEAN_FUNCTIONS[average_method](entropies.x, entropies.y)
    ratio = np.minimum(entropies.mutual_information / np.where(mean_entropy > 0, mean_entropy, 1), 1)
    return np.where(entropies.x + entropies.y == 0, 1.0, ratio)


@compute_mutual_info.register_function
def mutual_info_score(
    labels_true: ArrayLike | None,
    labels_pred: ArrayLike | None,
    *,
    contingency: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mutual information of two columns of labels, in nats. `fastml.information` has more options.

    Parameters
    ----------
    labels_true, labels_pred : array-like of shape (n_rows,)
    contingency : array-like or sparse matrix, optional
        Their contingency table. If it is given, the labels are ignored.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Examples
    --------
    >>> round(mutual_info_score([0, 0, 1, 1], ["b", "b", "a", "a"]), 4)
    0.6931
    """
    if contingency is None:
        return float(_compute_label_entropies(labels_true, labels_pred, sample_weight).mutual_information)
    if sample_weight is not None:
        raise ValueError("sample_weight applies to columns of labels, not to contingency")
    return float(compute_entropies(as_joint_table(contingency, "contingency")).mutual_information)


@compute_nmi.register_function
def normalized_mutual_info_score(
    labels_true: ArrayLike,
    labels_pred: ArrayLike,
    *,
    average_method: Literal["min", "geometric", "arithmetic", "max"] = "arithmetic",
    sample_weight: ArrayLike | None = None,
) -> float:
    """`mutual_info_score` divided by a mean of the two entropies, from 0 to 1. Two constant columns give 1.

    Examples
    --------
    >>> normalized_mutual_info_score([0, 0, 1, 1], ["b", "b", "a", "a"])
    1.0
    """
    check_choice(average_method, "average_method", _MEAN_FUNCTIONS)
    entropies = _compute_label_entropies(labels_true, labels_pred, sample_weight)
    return float(compute_nmi.formula(entropies, average_method))


def _compute_label_entropies(
    labels_true: ArrayLike | None, labels_pred: ArrayLike | None, sample_weight: ArrayLike | None
) -> Entropies:
    columns = {
        "labels_true": as_categories(labels_true, "labels_true", as_readable),
        "labels_pred": as_categories(labels_pred, "labels_pred", as_readable),
    }
    return compute_entropies(count_labels(columns, sample_weight))
