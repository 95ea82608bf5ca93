"""Metrics that are the mean of one loss."""

import math
from typing import Any

import numpy as np

from fastml._runtime.arrays import Array
from fastml.metrics._metric import Metric
from fastml.metrics._registry import register_metric
from fastml.metrics._statistics import Moments, RowTerm


def _get_mean(moments: Moments, **_: object) -> Array:
    return moments.means[..., 0]


def _derive_mean(moments: Moments, **_: object) -> Moments:
    return Moments(np.ones_like(moments.means))


def register_mean_loss(name: str, term: RowTerm, upper_bound: float = math.inf, **fields: Any) -> Metric:
    """`fields` are further arguments of `register_metric`."""
    fields |= {
        "terms": [term],
        "bounds": (0, upper_bound),
        "higher_is_better": False,
    }
    metric = register_metric(name, Moments, **fields)(_get_mean)
    metric.register_gradient(_derive_mean)
    return metric
