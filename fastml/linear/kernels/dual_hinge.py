"""Coordinate ascent on the dual of Crammer and Singer's hinge, a pair of classes at a time."""

from typing import NamedTuple

import numpy as np

from fastml._inputs.kernels.features import Dense, Sparse
from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline, kernel
from fastml._runtime.memory import get_span
from fastml.linear.kernels.newton import add_row, multiply_row


class DualRows(NamedTuple):
    """Constants of the rows, each of shape (rows,). Features are centred implicitly, about their means."""

    targets: Array
    weights: Array  # The minimum multiplier of a row's true class is minus its weight.
    mean_products: Array  # With the vector of means.
    intercept_factors: Array  # The change of a class's intercept when the centred row is added to its coefficients.
    squared_norms: Array  # Of the centred rows, with the constant feature that stands for the intercept.


class DualState(NamedTuple):
    """What a sweep updates. A class's coefficients are ``coef - mean_factors * means``."""

    coef: Array  # (classes, features)
    mean_factors: Array  # (classes,)
    intercepts: Array  # (classes,), for the uncentred rows.
    multipliers: Array  # (rows, classes). The derivatives of a row's weighted loss, which sum to 0.
    is_candidate: Array  # (rows, classes). Whether a multiplier may change.


@kernel
def sweep_rows(
    design: Dense | Sparse, rows: DualRows, state: DualState, order: Array, step: float, margin: float
) -> None:
    """One exact step for each row in `order`. `step` is the inverse of the L2 penalty."""
    for row in order:
        highest, lowest, violation = _find_violating_pair(design, rows, state, row, margin)
        change = min(violation / (2 * step * rows.squared_norms[row]), _compute_slack(rows, state, row, lowest))
        if change > 0:
            _update_multiplier(design, rows, state, row, highest, change, step)
            _update_multiplier(design, rows, state, row, lowest, -change, step)


@inline
def _update_multiplier(
    design: Dense | Sparse, rows: DualRows, state: DualState, row: int, label: int, change: float, step: float
) -> None:
    width = state.coef.shape[1]
    factor = -step * change
    state.multipliers[row, label] += change
    add_row(design, row, factor, 1, get_span(state.coef, label * width, width))
    state.mean_factors[label] += factor
    state.intercepts[label] += factor * rows.intercept_factors[row]


@inline
def _compute_slack(rows: DualRows, state: DualState, row: int, label: int) -> float:
    """How far a multiplier is above its lower bound."""
    slack: float = state.multipliers[row, label] + (label == rows.targets[row]) * rows.weights[row]
    return slack


@inline
def _find_violating_pair(
    design: Dense | Sparse, rows: DualRows, state: DualState, row: int, margin: float
) -> tuple[int, int, float]:
    """The candidate with the highest score, the lowest of those whose multiplier can decrease, and their difference."""
    width = state.coef.shape[1]
    highest = lowest = 0
    highest_score = -np.inf
    lowest_score = np.inf
    for label in range(len(state.coef)):
        if state.is_candidate[row, label]:
            score = multiply_row(design, row, get_span(state.coef, label * width, width))
            score += state.intercepts[label] - state.mean_factors[label] * rows.mean_products[row]
            score -= (label == rows.targets[row]) * margin
            if score > highest_score:
                highest = label
                highest_score = score
            if score < lowest_score and _compute_slack(rows, state, row, label) > 0:
                lowest = label
                lowest_score = score
    return highest, lowest, highest_score - lowest_score
