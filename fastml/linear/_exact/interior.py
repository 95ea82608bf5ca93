"""A primal-dual interior-point method for a loss that is the maximum of some linear pieces.

With few rows for each coefficient, a smoothed loss is still nearly non-smooth, and Newton's method converges slowly.
Here each piece of each row has a multiplier, and a slack below the maximum. Their products fall to 0 together.
Eliminating both leaves first and second derivatives with respect to the margins, like those of a smooth loss.
Arrays have the shape (pieces, rows).
"""

import numpy as np

from fastml._losses.kernels.class_losses import ClassHinge
from fastml._losses.kernels.losses import Absolute, Hinge
from fastml._runtime.arrays import Array
from fastml.linear._exact.derivatives import Derivatives, encode_one_hot, subtract_targets
from fastml.linear._exact.hessians import compute_dot
from fastml.linear._problem import Problem

_BOUNDARY_FRACTION = 0.99
# With more rows than both of these, smoothing is faster: it leaves most rows out of each Hessian.
_MAX_ROWS = 5000
_MAX_ROWS_PER_COEFFICIENT = 30


def suits_interior_point(problem: Problem) -> bool:
    """Whether the loss is piecewise linear, and the rows are few."""
    max_rows = max(_MAX_ROWS, _MAX_ROWS_PER_COEFFICIENT * problem.output_count * problem.design.shape[1])
    return isinstance(problem.loss, Hinge | ClassHinge | Absolute) and problem.row_count <= max_rows


class InteriorPoint:
    """The multipliers and slacks. It starts with each row's smallest slack at `first_slack`."""

    def __init__(self, problem: Problem, row_weights: Array, margins: Array, first_slack: float) -> None:
        self._row_weights = row_weights
        self._is_target: Array | None = None
        self._piece_derivatives: Array | None = None  # For one output.
        if isinstance(problem.loss, ClassHinge):
            self._is_target = encode_one_hot(problem.targets, margins)
            pieces = margins - self._is_target
        elif isinstance(problem.loss, Hinge):
            self._piece_derivatives = np.array([[0.0], [1.0]]) * (1 - 2.0 * problem.targets)
            pieces = np.array([[0.0], [1.0]]) + self._piece_derivatives * margins
        else:
            self._piece_derivatives = np.array([[-1.0], [1.0]])
            pieces = self._piece_derivatives * (margins - problem.targets)
        self._slacks = pieces.max(axis=0) - pieces + first_slack
        self._multipliers = 1 / self._slacks / (1 / self._slacks).sum(axis=0)
        self._step_length = 0.5
        self._target_product = 0.0
        self._multiplier_model = Derivatives(self._multipliers, self._multipliers)

    def compute_derivatives(self, min_gap: float) -> Derivatives:
        """Times the rows' weights. They aim at a smaller gap the longer the last step was, down to `min_gap`."""
        gap = compute_dot((self._multipliers * self._slacks).sum(axis=0), self._row_weights)
        centering = min(max((1 - self._step_length) ** 2, 0.1), 0.8)
        self._target_product = max(centering * gap, min_gap) / len(self._slacks)
        ratios = self._multipliers / self._slacks
        fractions = ratios / ratios.sum(axis=0)
        centered = self._target_product / self._slacks
        self._multiplier_model = Derivatives(centered - fractions * (centered.sum(axis=0) - 1), ratios, fractions)
        if self._piece_derivatives is None:
            assert self._is_target is not None
            derivatives = subtract_targets(self._multiplier_model.first, self._is_target)
            return Derivatives(derivatives * self._row_weights, ratios * self._row_weights, fractions)
        derivatives = (self._multiplier_model.first * self._piece_derivatives).sum(axis=0, keepdims=True)
        curvatures = ratios[0] * fractions[1] * np.diff(self._piece_derivatives, axis=0) ** 2
        return Derivatives(derivatives * self._row_weights, curvatures * self._row_weights)

    def advance(self, margin_changes: Array) -> float:
        """Follow as much of `margin_changes` as keeps everything positive, and return that length."""
        piece_changes = margin_changes if self._piece_derivatives is None else self._piece_derivatives * margin_changes
        multipliers = self._multiplier_model.first + self._multiplier_model.multiply(piece_changes)
        multiplier_steps = multipliers - self._multipliers
        slack_steps = (self._target_product - self._slacks * multipliers) / self._multipliers
        max_relative_decrease = -min((multiplier_steps / self._multipliers).min(), (slack_steps / self._slacks).min())
        self._step_length = _BOUNDARY_FRACTION / max(float(max_relative_decrease), _BOUNDARY_FRACTION)
        self._multipliers = self._multipliers + self._step_length * multiplier_steps
        self._slacks += self._step_length * slack_steps
        return self._step_length
