"""Ranking metrics as sums over thresholds. A threshold is one distinct score, with all the rows that tie at it.

To add a metric, define an `AreaKernel`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature

from fastml._runtime.arrays import Array
from fastml._runtime.jit import implements, intrinsic, kernel
from fastml._runtime.simd import add_in_any_order, select

# The total weight of the positives, and that of the negatives. It is a plain tuple, which Numba dispatches on fastest.
Totals = tuple[float, float]

# The rows of a result matrix, which has one column per segment. They match the fields of `bucketed_counts.Area`.
AREA_ROW, FULL_AREA_ROW, POSITIVES_ROW, NEGATIVES_ROW = range(4)
RESULT_ROW_COUNT = 4


class AreaKernel(Protocol):
    """A NamedTuple of parameters that implements `compute_threshold_area` and `compute_full_area`."""

    @property
    def _fields(self) -> tuple[str, ...]: ...


def compute_threshold_area(metric: AreaKernel, above: Totals, tied: Totals, totals: Totals) -> float:
    """One threshold's term of the area, from the totals of the rows `above` it, of those `tied` at it, and of all rows.

    A threshold may have no rows, and its term is then zero.
    """
    raise NotImplementedError


def compute_full_area(metric: AreaKernel, totals: Totals) -> float:
    """The divisor of the sum of the thresholds' terms. Zero means that the metric is undefined."""
    raise NotImplementedError


@kernel
def sum_thresholds(
    metric: AreaKernel, positives: Array, negatives: Array, threshold_count: int, above: Totals, totals: Totals
) -> tuple[float, float]:
    """One bucket's contribution to a metric's area, and the full area.

    `positives` and `negatives` are the bucket's cumulative counts: a zero, and then one item per threshold.
    `above` holds the totals of all higher buckets, and `totals` those of all rows.
    """
    positives_above, negatives_above = above
    area = 0.0
    for i in range(threshold_count):
        positives_before = np.float64(positives[i])
        negatives_before = np.float64(negatives[i])
        tied = (positives[i + 1] - positives_before, negatives[i + 1] - negatives_before)
        above_threshold = (positives_above + positives_before, negatives_above + negatives_before)
        area = add_in_any_order(area, compute_threshold_area(metric, above_threshold, tied, totals))
    return area, compute_full_area(metric, totals)


@kernel
def sum_all_thresholds(
    metric: AreaKernel, positives: Array, negatives: Array, threshold_count: int
) -> tuple[float, float, float, float]:
    """As `sum_thresholds`, for counts that cover all rows. It also returns the positive and the negative total."""
    total_positives = np.float64(positives[threshold_count])
    total_negatives = np.float64(negatives[threshold_count])
    totals = (total_positives, total_negatives)
    area, divisor = sum_thresholds(metric, positives, negatives, threshold_count, (0.0, 0.0), totals)
    return area, divisor, total_positives, total_negatives


@intrinsic
def _invert_exponent(typing_context: Context, total_type: types.Float) -> tuple[Signature, Callable[..., ir.Value]]:
    """The power of two that scales a total to near 1. The scaling is exact, and prevents overflow and underflow."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        (total,) = args
        bits_type = context.get_value_type(types.uint64)
        exponent = builder.and_(builder.bitcast(total, bits_type), bits_type(0x7FF << 52))
        negated_exponent = builder.sub(bits_type(0x7FE << 52), exponent)  # 0x7FE is twice the exponent's bias.
        return builder.bitcast(negated_exponent, total.type)

    return types.float64(types.float64), emit


_get_scale: Callable[[float], float] = _invert_exponent


class RocArea(NamedTuple):
    """The area under the ROC curve."""


@implements(compute_threshold_area, RocArea)
def _compute_roc_trapezoid(metric: RocArea, above: Totals, tied: Totals, totals: Totals) -> float:
    """Twice the area of the threshold's trapezoid."""
    positives_above, _ = above
    tied_positives, tied_negatives = tied
    total_positives, total_negatives = totals
    width = tied_negatives * _get_scale(total_negatives)
    height_sum = (2.0 * positives_above + tied_positives) * _get_scale(total_positives)
    return width * height_sum


class PartialRocArea(NamedTuple):
    """The area under the ROC curve, up to a false positive rate."""

    max_fpr: float


@implements(compute_threshold_area, PartialRocArea)
def _compute_clipped_roc_trapezoid(metric: PartialRocArea, above: Totals, tied: Totals, totals: Totals) -> float:
    """Twice the area of the threshold's trapezoid, clipped at `max_fpr`."""
    positives_above, negatives_above = above
    tied_positives, tied_negatives = tied
    total_positives, total_negatives = totals
    negative_scale = _get_scale(total_negatives)
    available_width = metric.max_fpr * (total_negatives * negative_scale) - negatives_above * negative_scale
    width = tied_negatives * negative_scale
    fraction = select(available_width < width, available_width / width, 1.0)
    clipped_width = fraction * width
    height_sum = (2.0 * positives_above + fraction * tied_positives) * _get_scale(total_positives)
    return select(available_width > 0.0, clipped_width * height_sum, 0.0)


@implements(compute_full_area, RocArea, PartialRocArea)
def _compute_full_roc_area(metric: RocArea | PartialRocArea, totals: Totals) -> float:
    """Twice the total weight of the positive-negative pairs, scaled as the terms are."""
    positives, negatives = totals
    return 2.0 * (positives * _get_scale(positives)) * (negatives * _get_scale(negatives))


class AveragePrecision(NamedTuple):
    """The precision at each threshold, weighted by the increase in recall there."""


@implements(compute_threshold_area, AveragePrecision)
def _compute_precision_rectangle(metric: AveragePrecision, above: Totals, tied: Totals, totals: Totals) -> float:
    positives_above, negatives_above = above
    tied_positives, tied_negatives = tied
    total_positives, _ = totals
    true_positives = positives_above + tied_positives
    width = tied_positives * _get_scale(total_positives)
    precision = true_positives / (true_positives + negatives_above + tied_negatives)
    return select(tied_positives > 0.0, width * precision, 0.0)


class PrArea(NamedTuple):
    """The area under the precision-recall curve, with both counts interpolated linearly between thresholds."""


@implements(compute_threshold_area, PrArea)
def _integrate_precision(metric: PrArea, above: Totals, tied: Totals, totals: Totals) -> float:
    positives_above, negatives_above = above
    tied_positives, tied_negatives = tied
    total_positives, _ = totals
    if tied_positives <= 0.0:
        return 0.0
    weight_above = positives_above + negatives_above
    tied_weight = tied_positives + tied_negatives
    growth = tied_weight / weight_above
    # The mean precision is a weighted mean of the precision above the threshold and that of the tied rows. The former's
    # fraction is log(1 + growth) / growth. For small growth, its series is exact to rounding, and much faster.
    if growth < 1e-4:
        fraction = 1.0 - growth * (1 / 2 - growth * (1 / 3 - growth / 4))
    elif growth < math.inf:
        fraction = math.log1p(growth) / growth
    else:
        fraction = 0.0
    tied_precision = tied_positives / tied_weight
    precision_above = positives_above / weight_above  # NaN at the first threshold, where `fraction` is 0.
    blended_precision = tied_precision + fraction * (precision_above - tied_precision)
    mean_precision = select(fraction > 0.0, blended_precision, tied_precision)
    return tied_positives * _get_scale(total_positives) * mean_precision


@implements(compute_full_area, AveragePrecision, PrArea)
def _compute_full_precision_area(metric: AveragePrecision | PrArea, totals: Totals) -> float:
    """The total weight of the positives, scaled as the terms are."""
    positives, _ = totals
    return positives * _get_scale(positives)
