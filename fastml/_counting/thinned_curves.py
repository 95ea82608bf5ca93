"""Curves for plotting: exact points, at a limited number of thresholds."""

from typing import NamedTuple

import numpy as np

from fastml._counting.calibration import sum_calibration_bins
from fastml._runtime.arrays import Array

# The precision-recall curve is also evaluated at this many evenly spaced cumulative weights.
_INTERPOLATION_POINTS = 256


class ThinnedCurves(NamedTuple):
    """Curves from the sums in many narrow bins of scores, in ascending order."""

    sums: Array  # (bins, 3): the weight, the weight of positives, and the weighted sum of scores.

    def _get_occupied_sums(self) -> Array:
        bin_weights, _, _ = self.sums.T
        return np.asarray(self.sums[bin_weights > 0])

    def _accumulate_classes(self) -> tuple[Array, Array]:
        """The cumulative weights of the positives and of the negatives, from the highest bin down."""
        weights, positives, _ = self._get_occupied_sums()[::-1].T
        true_positives = positives.cumsum()
        return true_positives, np.maximum(weights.cumsum() - true_positives, 0)

    def compute_roc(self) -> tuple[Array, Array]:
        """The false and the true positive rates, starting from the origin."""
        true_positives, false_positives = self._accumulate_classes()
        return np.r_[0, false_positives / false_positives[-1]], np.r_[0, true_positives / true_positives[-1]]

    def compute_precision_recall(self) -> tuple[Array, Array]:
        """Recall and precision. The totals are interpolated linearly within a bin, so precision is not linear there."""
        true_positives, false_positives = self._accumulate_classes()
        bin_depths = true_positives + false_positives  # A depth is the weight that is predicted positive.
        depths = np.union1d(bin_depths, np.linspace(0, bin_depths[-1], _INTERPOLATION_POINTS + 1)[1:])
        interpolated_positives = np.interp(depths, np.r_[0, bin_depths], np.r_[0, true_positives])
        recall = interpolated_positives / true_positives[-1]
        precision = interpolated_positives / depths
        return np.r_[0, recall], np.r_[precision[0], precision]

    def compute_calibration(self, bin_count: int = 20) -> tuple[Array, Array]:
        """The mean score and the fraction of positives, in up to `bin_count` bins of about equal weight."""
        sums = self._get_occupied_sums()
        narrow_weights, _, _ = sums.T
        midpoints = narrow_weights.cumsum() - narrow_weights / 2
        bin_indices = (midpoints / narrow_weights.sum() * bin_count).astype(np.intp)
        bin_starts = np.flatnonzero(np.diff(bin_indices, prepend=-1))
        weights, positives, score_sums = np.add.reduceat(sums, bin_starts).T
        return score_sums / weights, positives / weights


def choose_thresholds(sample: Array, threshold_count: int) -> Array:
    """Thresholds at even ranks in a sample of scores, and denser among the highest, where precision changes fast."""
    scores = np.sort(sample).astype(np.float64)
    if scores.size > threshold_count:
        even_ranks = np.linspace(1, scores.size, threshold_count * 3 // 4)
        top_ranks = np.geomspace(1, scores.size, threshold_count // 4)
        scores = scores[-np.r_[even_ranks, top_ranks].astype(np.intp)]
    scores = np.sort(scores)
    repeated_scores = scores[1:][scores[1:] == scores[:-1]]
    with np.errstate(over="ignore"):  # An edge just below a frequent score gives it a separate bin.
        edges = np.union1d(scores, np.nextafter(repeated_scores, -np.inf))
    return np.asarray(edges[edges < np.finfo(np.float64).max])


def sum_curve_bins(targets: Array, scores: Array, weights: Array | None, thresholds: Array) -> Array:
    """`ThinnedCurves.sums` for validated targets. The sums of separate partitions can be added."""
    sums = sum_calibration_bins(targets, scores, weights, thresholds, -np.inf)
    assert sums is not None
    return sums
