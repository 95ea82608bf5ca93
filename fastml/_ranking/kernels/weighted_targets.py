"""Weighted targets: the columns that define what each row adds to its threshold's positive and negative totals.

Every column has shape (rows,).
"""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, implements, kernel
from fastml._runtime.memory import load_byte
from fastml._runtime.simd import add_in_any_order


class Labels(NamedTuple):
    """Each row adds 1 to the total of its class."""

    positive: Array


class WeightedLabels(NamedTuple):
    """Each row adds its weight to the total of its class."""

    positive: Array
    weights: Array


class Gains(NamedTuple):
    """For DCG: each row adds its gain to the positive total, and 1 to the negative total."""

    gains: Array


type WeightedTargets = Labels | WeightedLabels | Gains


def build_label_targets(positive: Array, weights: Array | None = None) -> Labels | WeightedLabels:
    """The weighted targets for a boolean column and optional weights."""
    return Labels(positive) if weights is None else WeightedLabels(positive, weights)


def get_row_weights(weighted_targets: WeightedTargets, row: int) -> tuple[float, float]:
    """What a row adds to the positive and the negative total. Only kernels can call this."""
    raise NotImplementedError


@implements(get_row_weights, Labels)
def _get_unit_weights(weighted_targets: Labels, row: int) -> tuple[float, float]:
    positive_weight = np.float64(load_byte(weighted_targets.positive, row))
    return positive_weight, 1.0 - positive_weight


@implements(get_row_weights, WeightedLabels)
def _get_class_weights(weighted_targets: WeightedLabels, row: int) -> tuple[float, float]:
    weight = np.float64(weighted_targets.weights[row])
    positive_weight = weight * load_byte(weighted_targets.positive, row)  # Multiplying by the label avoids a branch.
    return positive_weight, weight - positive_weight


@implements(get_row_weights, Gains)
def _get_gain_and_count(weighted_targets: Gains, row: int) -> tuple[float, float]:
    return weighted_targets.gains[row], 1.0


@kernel
def sum_segments(weighted_targets: WeightedTargets, offsets: Array, totals: Array) -> None:
    """Write each segment's positive and negative total to its row of `totals`.

    `offsets` has shape (segments + 1,), and `totals` (segments, 2).
    """
    for segment in range(offsets.size - 1):
        total_positives = total_negatives = 0.0
        for row in range(offsets[segment], offsets[segment + 1]):
            positive_weight, negative_weight = get_row_weights(weighted_targets, as_unsigned(row))
            total_positives = add_in_any_order(total_positives, positive_weight)
            total_negatives = add_in_any_order(total_negatives, negative_weight)
        totals[segment, 0] = total_positives
        totals[segment, 1] = total_negatives
