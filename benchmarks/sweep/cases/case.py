"""The record that defines a case, and the builders that the families have in common.

A contender takes one argument per role of its case, and `sample_weight` if the input format is weighted.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import metrics as sklearn_metrics

from benchmarks.sweep.data import get_positive_label
from benchmarks.sweep.timing import RustPeer

COLUMN_ROW_COUNT = 10_000_000
MATRIX_ROW_COUNT = 1_000_000

SCORE_ROLES = ("binary", "score")
PROBABILITY_ROLES = ("binary", "probability")
PREDICTION_ROLES = ("class", "predicted class")


class Case(NamedTuple):
    """A public function or method and its peers. `roles` names its arguments; see `data.generate_values`."""

    name: str
    roles: tuple[str, ...]
    call_fastml: Callable
    peers: dict[str, Callable]
    row_count: int = COLUMN_ROW_COUNT
    supports_weights: bool = True


def build_case(
    function,
    roles,
    peers=None,
    *,
    sklearn_module=sklearn_metrics,
    row_count=COLUMN_ROW_COUNT,
    supports_weights=True,
    **options,
):
    """Compare `function` with `peers`, and with the function of the same name in `sklearn_module`, if any."""
    name = function.__name__
    peers = dict(peers or {})
    if hasattr(sklearn_module, name):
        peers["scikit-learn"] = partial(getattr(sklearn_module, name), **options)
    return Case(f"{name}({', '.join(roles)})", roles, partial(function, **options), peers, row_count, supports_weights)


def build_numpy_peers(compute):
    """A NumPy expression without validation. If `compute` takes no weights, weighted formats skip it."""
    return {"NumPy": lambda *data, **weights: compute(*map(np.asarray, data), *map(np.asarray, weights.values()))}


def build_mean_peers(compute_losses):
    """The weighted or unweighted mean of the losses per row, in NumPy."""

    def compute_mean(y, predicted, weights=None):
        if weights is None:
            return compute_losses(y, predicted).mean()
        return compute_losses(y, predicted) @ weights / weights.sum()

    return build_numpy_peers(compute_mean)


def build_rust_peers(function_name):
    return {package: RustPeer(package, function_name) for package in ("scors", "rapidstats")}


def bind_positive_label(function):
    return lambda y, *columns, **options: function(y, *columns, pos_label=get_positive_label(y), **options)


def add_positive_label(case):
    """Pass `pos_label` to fastml and to scikit-learn, which require it for text labels."""
    peers = dict(case.peers)
    if "scikit-learn" in peers:
        peers["scikit-learn"] = bind_positive_label(peers["scikit-learn"])
    return case._replace(call_fastml=bind_positive_label(case.call_fastml), peers=peers)
