"""F-beta as a formula over class totals. Precision and recall are its limits, at a beta of 0 and of infinity."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastml._counting.class_totals import ClassTotals
from fastml._runtime.arrays import Array
from fastml.metrics._metric import Metric, Parameter
from fastml.metrics._registry import register_metric


def compute_denominators(totals: ClassTotals, beta: float) -> Array:
    """Each class's F-beta is its correct weight divided by this weighted mean of its true and predicted weights."""
    recall_fraction, precision_fraction = _split_beta(beta)
    return np.asarray(recall_fraction * totals.true + precision_fraction * totals.predicted)


def _split_beta(beta: float) -> tuple[float, float]:
    """The weights of recall and of precision in their harmonic mean."""
    square = float(beta) * float(beta)
    return (1.0, 0.0) if math.isinf(square) else (square / (1 + square), 1 / (1 + square))


def _weigh_classes(totals: ClassTotals, denominators: Array) -> Array:
    """All the weight is on the positive class, or is shared by the classes with a defined score. NaN if none is."""
    is_counted = denominators > 0
    if totals.positive_index is not None:
        is_counted &= np.arange(denominators.shape[-1]) == totals.positive_index
    return np.asarray(is_counted / is_counted.sum(axis=-1, keepdims=True))


def _compute_fbeta(totals: ClassTotals, beta: float) -> Array:
    denominators = compute_denominators(totals, beta)
    scores = totals.correct / np.where(denominators > 0, denominators, np.inf)
    return np.asarray((scores * _weigh_classes(totals, denominators)).sum(axis=-1))


def _derive_fbeta(totals: ClassTotals, beta: float) -> ClassTotals:
    denominators = compute_denominators(totals, beta)
    nonzero_denominators = np.where(denominators > 0, denominators, np.inf)
    by_correct = _weigh_classes(totals, denominators) / nonzero_denominators
    by_denominators = -by_correct * (totals.correct / nonzero_denominators)
    recall_fraction, precision_fraction = _split_beta(beta)
    return totals._replace(
        correct=by_correct, true=by_denominators * recall_fraction, predicted=by_denominators * precision_fraction
    )


def _register_fbeta(name: str, undefined_reason: str, **fixed_options: Any) -> Metric:
    """If `fixed_options` has no `beta`, `beta` is the metric's parameter."""
    register = register_metric(
        name,
        ClassTotals,
        parameter=None if fixed_options else Parameter("beta", is_required=True),
        bounds=(0, 1),
        undefined_reason=undefined_reason,
        undefined_value=0.0,
        convention="the plain mean over the classes for which it is defined",
    )
    metric = register(lambda totals, **options: _compute_fbeta(totals, **options, **fixed_options))
    metric.register_gradient(partial(_derive_fbeta, **fixed_options))
    return metric


PRECISION = _register_fbeta("precision", "nothing in it is predicted positive", beta=0)
RECALL = _register_fbeta("recall", "it has no positives", beta=math.inf)
F1 = _register_fbeta("f1", "nothing in it is positive or predicted so", beta=1)
FBETA = _register_fbeta("fbeta", "nothing in it is positive or predicted so")
