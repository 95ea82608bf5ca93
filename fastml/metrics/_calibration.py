"""Calibration: compare the mean predicted probability with the rate of positives, in bins of probabilities."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.calibration import compute_calibration_points, sum_calibration_bins
from fastml._counting.quantiles import bracket_quantiles, find_few_values, isolate_ties
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column, as_contiguous, as_readable, check_same_rows
from fastml._inputs.labels import build_default_one_rule, build_pos_label_rule
from fastml._inputs.numbers import as_floats, as_weights
from fastml._inputs.options import as_count, check_choice
from fastml._inputs.targets import as_checked_targets, guess_targets
from fastml._runtime.arrays import Array
from fastml.metrics._loss_means import PROBABILITY_BOUNDS, check_predictions
from fastml.metrics._metric import Parameter
from fastml.metrics._registry import register_metric
from fastml.metrics._statistics import CalibrationBins

MAX_BINS = 1 << 20


def calibration_curve(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    pos_label: Any = None,
    n_bins: int | Literal["cube_root"] = 5,
    strategy: Literal["uniform", "quantile"] = "uniform",
    sample_weight: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The rate of positives and the mean probability, in each non-empty bin of probabilities.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
    y_prob : array-like of shape (n_rows,)
        Probabilities of the positive class.
    pos_label : optional
        The positive class. It may be omitted if the labels are 0 and 1, or -1 and 1.
    n_bins : int or "cube_root"
        "cube_root" takes the cube root of the number of rows, or of their total weight, rounded up.
    strategy : {"uniform", "quantile"}
        Bins of equal width on [0, 1], or of equal weight. A bin includes its upper edge, so tied scores are in
        the same bin. A score that fills an entire bin of equal weight is the only score in it, and up to `n_bins`
        distinct scores have a bin each.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Examples
    --------
    >>> calibration_curve([0, 0, 1, 1], [0.1, 0.3, 0.2, 0.9], n_bins=2)
    (array([0.33333333, 1.        ]), array([0.2, 0.9]))
    """
    return compute_calibration_points(compute_bin_sums(y_true, y_prob, pos_label, n_bins, strategy, sample_weight))


@register_metric(
    "ece",
    CalibrationBins,
    prediction="probability",
    parameter=Parameter("n_bins", default=10, is_integer=True),
    bounds=(0, 1),
    higher_is_better=False,
    convention="{n_bins} bins of equal weight; resampling overstates it when it is near 0",
)
def compute_ece(bins: CalibrationBins, **_: object) -> Array:
    """The sum of the absolute gaps. No gradient is registered, because it is not differentiable at a gap of 0."""
    return np.asarray(np.abs(bins.gaps).sum(axis=-1))


def compute_calibration_error(bin_sums: Array) -> float:
    """The ECE from each bin's sums of weights, labels and scores, of shape (bins, 3)."""
    weight_sums, label_sums, score_sums = bin_sums.T
    gaps = (label_sums - score_sums) / weight_sums.sum()
    return float(compute_ece.formula(CalibrationBins(gaps)))


@compute_ece.register_function
def expected_calibration_error(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    pos_label: Any = None,
    n_bins: int | Literal["cube_root"] = 10,
    strategy: Literal["uniform", "quantile"] = "quantile",
    sample_weight: ArrayLike | None = None,
) -> float:
    """Σ (n_b / n)·|mean label - mean probability| over bins, which by default are ten of equal weight.

    The arguments are as for `calibration_curve`.

    Examples
    --------
    >>> expected_calibration_error([0, 0, 1, 1], [0.25, 0.25, 0.5, 1], n_bins=2)
    0.25
    """
    return compute_calibration_error(compute_bin_sums(y_true, y_prob, pos_label, n_bins, strategy, sample_weight))


def compute_bin_sums(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    pos_label: object,
    n_bins: int | str,
    strategy: str,
    sample_weight: ArrayLike | None,
) -> Array:
    """Validate the arguments, and return each bin's sums of weights, labels and scores, of shape (bins, 3)."""
    check_choice(strategy, "strategy", ("uniform", "quantile"))
    rule = build_default_one_rule(None) if pos_label is None else build_pos_label_rule(pos_label)
    layout = as_readable if strategy == "uniform" else as_contiguous
    labels = as_categories(y_true, "y_true", as_readable)
    scores = as_floats(as_column(y_prob, "y_prob"), "y_prob", layout)
    weights = as_weights(sample_weight, layout=layout)
    check_same_rows(y_true=labels.codes, y_prob=scores, sample_weight=weights)
    check_predictions(scores, "y_prob", PROBABILITY_BOUNDS)
    bin_count = _get_bin_count(n_bins, scores.size, weights)
    inner_edges = np.arange(1, bin_count) * (1 / bin_count)  # The same rounding as `np.linspace`.
    if strategy == "quantile" and bin_count > 1:
        inner_edges = _compute_quantile_edges(scores, weights, inner_edges)
    targets = guess_targets(labels, rule)
    bin_sums = None if targets is None else sum_calibration_bins(targets, scores, weights, inner_edges)
    if bin_sums is None:
        bin_sums = sum_calibration_bins(as_checked_targets(labels, rule, weights), scores, weights, inner_edges)
    assert bin_sums is not None
    return bin_sums


def _compute_quantile_edges(scores: Array, weights: Array | None, uniform_edges: Array) -> Array:
    """The inner edges of bins of equal weight, from the inner edges of as many bins of equal width."""
    fractions = np.append(uniform_edges * 100 / 100, 1)  # The same rounding as scikit-learn's percentiles.
    quantiles, floors = bracket_quantiles(scores, weights, fractions)
    has_tied_quantiles = (floors[:-1] == floors[1:]).any()
    distinct_scores = find_few_values(scores, weights, fractions.size) if has_tied_quantiles else None
    if distinct_scores is None:
        return isolate_ties(quantiles[:-1], floors)
    return distinct_scores[:-1].astype(np.float64)


def _get_bin_count(n_bins: int | str, row_count: int, weights: Array | None) -> int:
    if not isinstance(n_bins, str):
        return as_count(n_bins, "n_bins", highest=MAX_BINS)
    if n_bins != "cube_root":
        raise ValueError(f"n_bins must be a whole number or 'cube_root', not {n_bins!r}")
    total_weight = row_count if weights is None else float(weights.sum(dtype=np.float64))
    return min(math.ceil(total_weight ** (1 / 3)), MAX_BINS)
