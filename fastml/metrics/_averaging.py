"""Convert the sums of an area kernel to a metric's value, for one binary problem or as an average of several."""

import math
from typing import Any, Literal

import numpy as np

from fastml._inputs.containers import as_contiguous
from fastml._inputs.labels import find_rows_with_code
from fastml._inputs.numbers import as_weights
from fastml._ranking.bucketed_counts import Area, compute_area
from fastml._ranking.kernels.areas import AreaKernel, PartialRocArea, RocArea
from fastml._ranking.kernels.weighted_targets import build_label_targets
from fastml._ranking.segments import compute_segment_areas, map_rows
from fastml._runtime.arrays import Array, as_readonly
from fastml.metrics._area_metrics import METRIC_BY_KERNEL_TYPE

type Average = Literal["micro", "macro", "samples", "weighted"] | None
AVERAGES = ("micro", "macro", "samples", "weighted", None)


def compute_weighted_mean(values: Array, weights: Array | None) -> float:
    """The weighted mean of the values with a nonzero weight, or NaN if there are none."""
    if weights is None:
        return float(values.mean()) if values.size else math.nan
    if not weights.all():
        has_weight = weights > 0
        values = values[has_weight]
        weights = weights[has_weight]
    if not weights.size:
        return math.nan
    scaled_weights = np.divide(weights, weights.max(), dtype=np.float64)  # At most 1, so no product overflows.
    return float((values * scaled_weights).sum() / scaled_weights.sum())


def normalize_areas(kernel: AreaKernel, areas: Area) -> Array:
    """Each area as a fraction of its full area, or NaN where the full area is 0."""
    with np.errstate(invalid="ignore"):
        fractions = np.minimum(areas.area / areas.full_area, 1)
        return np.asarray(_standardize_partial_area(kernel, fractions))


def _standardize_partial_area(kernel: AreaKernel, fraction: float | Array) -> float | Array:
    """Apply McClish's correction to a partial ROC area, so that chance scores 0.5 and a perfect ranking 1."""
    if not isinstance(kernel, PartialRocArea):
        return fraction
    chance = kernel.max_fpr / 2
    return (1 + (fraction / kernel.max_fpr - chance) / (1 - chance)) / 2


def _warn_undefined(kernel: AreaKernel, location: str = "") -> float:
    """Warn, and return the metric's `undefined_value`."""
    return METRIC_BY_KERNEL_TYPE[type(kernel)].warn_undefined(f"y_true{location}")


def compute_binary_area(kernel: AreaKernel, is_positive: Array, scores: Array, weights: Array | None) -> float:
    """The metric's value for one column of scores."""
    area, full_area, _, _ = compute_area(kernel, scores, build_label_targets(is_positive, weights))
    if not full_area:
        return _warn_undefined(kernel)
    return float(_standardize_partial_area(kernel, min(area / full_area, 1.0)))


def compute_multilabel_area(
    kernel: AreaKernel, is_positive: Array, scores: Array, weights: Array | None, average: Average
) -> float | Array:
    """The value of each column, or their `average`. `is_positive` and `scores` have the shape (rows, classes)."""
    if average == "micro":
        entry_weights = None if weights is None else as_weights(weights.repeat(scores.shape[1]))
        return compute_binary_area(kernel, is_positive.ravel(), scores.ravel(), entry_weights)
    if average == "samples":
        row_areas = _compute_row_areas(kernel, is_positive, scores, None)
        return _average_areas(kernel, row_areas, weights, "rows")
    class_areas = _compute_row_areas(kernel, as_contiguous(is_positive.T), as_contiguous(scores.T), weights)
    if average is None:
        return _finalize_areas(kernel, class_areas, None, "classes")
    class_weights = class_areas.positives if average == "weighted" else None
    return _average_areas(kernel, class_areas, class_weights, "classes")


def _compute_row_areas(kernel: AreaKernel, is_positive: Array, scores: Array, column_weights: Array | None) -> Area:
    """The area of each row of two C-contiguous matrices."""

    def compute_batch_areas(offsets: Array, batch_scores: Array, batch_labels: Array) -> Array:
        weights = column_weights
        row_count = offsets.size - 1
        if weights is not None and row_count > 1:
            weights = as_readonly(np.tile(weights, row_count))
        return compute_segment_areas(kernel, offsets, batch_scores, build_label_targets(batch_labels, weights))

    return Area(*map_rows(compute_batch_areas, (scores, is_positive)))


def _finalize_areas(kernel: AreaKernel, areas: Area, weights: Array | None, axis_name: str) -> Array:
    """Normalize the areas. An undefined area with a nonzero weight gets `undefined_value`, with a warning."""
    values = normalize_areas(kernel, areas)
    is_undefined = areas.full_area == 0
    if weights is not None:
        is_undefined &= weights > 0
    indices = np.flatnonzero(is_undefined)
    if indices.size:
        location = f" in {indices.size} of {values.size} {axis_name} (the first has index {indices[0]})"
        values[indices] = _warn_undefined(kernel, location)
    return values


def _average_areas(kernel: AreaKernel, areas: Area, weights: Array | None, axis_name: str) -> float:
    if weights is not None and not weights.any():
        return _warn_undefined(kernel)
    return compute_weighted_mean(_finalize_areas(kernel, areas, weights, axis_name), weights)


def build_one_hot_matrix(codes: Array, class_codes: list[Any]) -> Array:
    """A boolean matrix of shape (rows, classes), in which each column is contiguous."""
    return np.stack([find_rows_with_code(codes, code) for code in class_codes]).T


def compute_one_vs_one_auc(one_hot: Array, scores: Array, weights: Array | None, by_prevalence: bool) -> float:
    """Hand and Till's mean AUC over ordered pairs of the classes that have rows.

    All of one class's pairs are a single weighted AUC, in which every other class gets its pair's fraction of
    the negative weight. That takes one sort for each class, instead of one for each pair.
    """
    row_classes = one_hot.argmax(axis=1)
    class_weights = np.bincount(row_classes, weights, one_hot.shape[1])
    present_classes = np.flatnonzero(class_weights)
    if present_classes.size < 2:
        return _warn_undefined(RocArea())
    divisors = np.where(class_weights > 0, class_weights, 1)
    fractions_of_class = (1 if weights is None else weights) / divisors[row_classes]
    aucs = np.empty(present_classes.size)
    auc_weights = np.empty(present_classes.size)
    for index, positive_class in enumerate(present_classes):
        if by_prevalence:
            pair_weights = (class_weights + class_weights[positive_class]) / class_weights.sum()
        else:
            pair_weights = np.ones(class_weights.size)
        row_weights = as_readonly(fractions_of_class * pair_weights[row_classes])
        is_positive = as_contiguous(one_hot[:, positive_class])
        class_scores = as_contiguous(scores[:, positive_class])
        aucs[index] = compute_binary_area(RocArea(), is_positive, class_scores, row_weights)
        auc_weights[index] = pair_weights[present_classes].sum() - pair_weights[positive_class]
    return compute_weighted_mean(aucs, auc_weights)
