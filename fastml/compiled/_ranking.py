"""The areas under the ROC and precision-recall curves, for two classes."""

import numpy as np

from fastml._ranking.kernels.areas import AreaKernel, AveragePrecision, RocArea, sum_all_thresholds
from fastml._ranking.kernels.cumulative_counts import accumulate_counts, bincount_by_rank
from fastml._ranking.kernels.weighted_targets import Labels, WeightedLabels
from fastml._runtime.arrays import Array
from fastml._runtime.jit import allocating_kernel, always_inline
from fastml.compiled._columns import as_numeric_column, as_positive_mask, as_weights, compute_ranks
from fastml.compiled._errors import call_kernel


@allocating_kernel
def _bincount_classes(
    ranks: Array, is_positive: Array, weights: Array | None, positives: Array, negatives: Array
) -> None:
    """Write each class's weight at each rank. The inputs are (rows,), and the outputs are (rows + 1,)."""
    if weights is None:
        bincount_by_rank(ranks, Labels(is_positive), 0, positives, negatives)
    else:
        bincount_by_rank(ranks, WeightedLabels(is_positive, weights), 0, positives, negatives)


@allocating_kernel
def _compute_area(
    metric: AreaKernel, y_true: Array, y_score: Array, sample_weight: Array | None, undefined_value: float
) -> float:
    """Each array is one column, with the same row count."""
    weights = as_weights(sample_weight, len(y_true))
    is_positive = as_positive_mask(y_true)
    ranks = compute_ranks(as_numeric_column(y_score, len(y_true)))
    positives = np.empty(ranks.size + 1)
    negatives = np.empty(ranks.size + 1)
    _bincount_classes(ranks, is_positive, weights, positives, negatives)
    threshold_count = accumulate_counts(positives, negatives, ranks.size, None)
    area, max_area, _, _ = sum_all_thresholds(metric, positives, negatives, threshold_count)
    return min(area / max_area, 1.0) if max_area else undefined_value


@always_inline
def roc_auc_score(y_true: Array, y_score: Array, sample_weight: Array | None = None) -> float:
    """P(s⁺ > s⁻) + P(s⁺ = s⁻) / 2, for labels of 0 and 1, or of -1 and 1. With one class, it is NaN.

    Examples
    --------
    >>> roc_auc_score(np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.35, 0.8]))
    0.75
    """
    return call_kernel(_compute_area, (RocArea(), y_true, y_score, sample_weight, np.nan))


@always_inline
def average_precision_score(y_true: Array, y_score: Array, sample_weight: Array | None = None) -> float:
    """Σ (Rₙ - Rₙ₋₁) Pₙ over the distinct scores, for the labels of `roc_auc_score`. With no positives, it is 0."""
    return call_kernel(_compute_area, (AveragePrecision(), y_true, y_score, sample_weight, 0.0))
