"""The objective as a function of the margins and the coefficients."""

from typing import NamedTuple

import numpy as np

from fastml._losses.loss_sums import compute_class_loss_sums, compute_loss_sums
from fastml._runtime.arrays import Array, as_readonly
from fastml._runtime.pool import map_blocks
from fastml.linear._exact.derivatives import Derivatives, bound_losses, compute_derivatives
from fastml.linear._exact.hessians import compute_dot
from fastml.linear._problem import Problem

# NumPy's temporaries for this many values stay in cache.
_BLOCK_VALUES = 1 << 14


class Penalty(NamedTuple):
    """l1·‖coef‖₁ + l2·‖coef‖²/2."""

    l1: float
    l2: float

    def evaluate(self, coef: Array) -> float:
        """The penalty of `coef`."""
        return float(self.l1 * np.abs(coef).sum() + self.l2 * compute_dot(coef, coef) / 2)


class MeanLoss:
    """The weighted mean loss over all the rows of a problem's design."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._row_count = problem.row_count
        self._block_rows = max(_BLOCK_VALUES // problem.output_count, 256)
        self.row_weights = (
            np.ones(problem.row_count) if problem.weights is None else problem.weights
        ) / problem.row_count

    def evaluate(self, margins: Array) -> float:
        """The mean loss at `margins`, of shape (outputs, rows), without smoothing."""
        problem = self._problem
        if problem.output_count == 1:
            sums = compute_loss_sums(problem.loss, None, problem.targets, as_readonly(margins[0]), problem.weights)
        else:
            scores = as_readonly(np.ascontiguousarray(margins.T))
            sums = compute_class_loss_sums(
                problem.loss, (-np.inf, np.inf, np.inf), problem.targets, scores, problem.weights
            )
        return float(sums.total / sums.weight)

    def _compute_row_derivatives(self, rows: slice, margins: Array, temperature: float) -> Derivatives:
        return compute_derivatives(self._problem.loss, self._problem.targets[rows], margins, temperature)

    def compute_derivatives(self, margins: Array, temperature: float) -> Derivatives:
        """Each row's derivatives, times its weight."""
        is_multiclass = self._problem.output_count > 1
        first, curvatures, *probabilities = np.empty((3 if is_multiclass else 2, *margins.shape))

        def write_block(rows: slice) -> None:
            block = self._compute_row_derivatives(rows, margins[:, rows], temperature)
            np.multiply(block.first, self.row_weights[rows], out=first[:, rows])
            np.multiply(block.curvatures, self.row_weights[rows], out=curvatures[:, rows])
            if is_multiclass:
                probabilities[0][:, rows] = block.probabilities

        map_blocks(write_block, self._row_count, self._block_rows)
        return Derivatives(first, curvatures, *probabilities)

    def compute_directional_derivative(
        self, margins: Array, margin_changes: Array, length: float, temperature: float
    ) -> float:
        """The derivative with respect to the `length` of a step along `margin_changes`."""

        def sum_block(rows: slice) -> float:
            derivatives = self._compute_row_derivatives(
                rows, margins[:, rows] + length * margin_changes[:, rows], temperature
            ).first
            return float(np.einsum("kn,kn,n->", derivatives, margin_changes[:, rows], self.row_weights[rows]))

        return sum(map_blocks(sum_block, self._row_count, self._block_rows))

    def compute_lower_bound(self, margins: Array, weighted_derivatives: Array) -> tuple[float, float]:
        """The weighted means of `bound_losses`."""

        def sum_block(rows: slice) -> Array:
            weights = self.row_weights[rows]
            derivatives = weighted_derivatives[:, rows] / weights
            results = bound_losses(self._problem.loss, self._problem.targets[rows], margins[:, rows], derivatives)
            return np.array([compute_dot(result, weights) for result in results])

        bound, excess = np.sum(map_blocks(sum_block, self._row_count, self._block_rows), axis=0)
        return float(bound), float(excess)
