"""The input conversion and the weighted mean that all losses use.

The summing pass also validates the values. They are read a second time only if it fails, to report the invalid row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import as_array
from fastml._inputs.numbers import MAX_FLOAT, as_values, as_weights, check_within
from fastml._losses.kernels.loss_sums import Bounds
from fastml._losses.loss_sums import LossSums
from fastml._runtime.arrays import Array, as_readonly

# Each is (minimum prediction, maximum prediction, maximum magnitude of a target).
PROBABILITY_BOUNDS = (0.0, 1.0, 1.0)
FINITE_BOUNDS = (-MAX_FLOAT, MAX_FLOAT, MAX_FLOAT)
LOGIT_BOUNDS = (-np.inf, np.inf, 1.0)
# Outside this range of total weights, the products of weights and losses may underflow or overflow.
MIN_UNSCALED_WEIGHT = 1e-30
MAX_UNSCALED_WEIGHT = 1e30

# Sums a loss over fixed targets and predictions, under the weights that it is passed.
type SumFunction = Callable[[Array | None], LossSums]


class MeanLoss(NamedTuple):
    """A loss's weighted mean and sum, each a float or an array of shape (outputs,), and the sum of the weights."""

    mean: Any
    total: Any
    total_weight: float


def as_outputs(value: ArrayLike, name: str) -> Array:
    """A numeric array of shape (rows,) or (rows, outputs). A matrix with one column becomes a column."""
    array = as_array(value, name)
    return as_values(array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array, name)


def check_predictions(values: Array, name: str, bounds: Bounds) -> None:
    """Raise for the first prediction that is out of bounds."""
    min_prediction, max_prediction, _ = bounds
    error_template = "a probability outside [0, 1], {}," if bounds == PROBABILITY_BOUNDS else "an infinite value"
    check_within(values, name, min_prediction, max_prediction, error_template)


def compute_mean_loss(sums: LossSums, compute_sums: SumFunction, weights: Array | None) -> MeanLoss:
    """The mean from valid `sums`. If the total weight is extreme, the loss is summed again with rescaled weights."""
    scaled_sums = sums
    if weights is not None and not MIN_UNSCALED_WEIGHT < sums.weight < MAX_UNSCALED_WEIGHT:
        as_weights(weights)  # Raises if the weights are invalid.
        scaled_weights = np.divide(weights, weights.max(), dtype=np.float64)
        scaled_sums = compute_sums(as_readonly(scaled_weights))
    return MeanLoss(scaled_sums.total / scaled_sums.weight, sums.total, sums.weight)
