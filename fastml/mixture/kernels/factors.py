"""Small computations on a mixture's parameters. In NumPy, their call overhead would dominate a small fit.

Covariances and their factors are stacks of shape (components, features, columns). Each item is a square matrix, or a
single column that holds a diagonal.
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import kernel
from fastml._runtime.memory import fill_zeros, get_span
from fastml._runtime.simd import add_in_any_order, select


@kernel
def center_moments(sums: Array, floors: Array, shifts: Array, covariances: Array) -> float:
    """Write each component's mean minus its centre, and its covariance. A component without rows gets zeros.

    `sums` is the output of `add_tile`, `floors` is (features,), `shifts` is (components, features), and `covariances`
    is a stack. Returns the maximum of shift² / (variance + floor), the factor of precision lost to cancellation.
    """
    component_count, width, column_count = covariances.shape
    max_ratio = 0.0
    for component in range(component_count):
        total_weight = sums[component, 0, 0] or np.inf
        for row in range(width):
            shift = sums[component, row + 1, 0] / total_weight
            shifts[component, row] = shift
            diagonal = min(row, column_count - 1)
            for column in range(diagonal):
                covariance = sums[component, row + 1, column + 1] / total_weight - shift * shifts[component, column]
                covariances[component, row, column] = covariance
                covariances[component, column, row] = covariance
            variance = max(sums[component, row + 1, diagonal + 1] / total_weight - shift * shift, 0.0)
            covariances[component, row, diagonal] = variance
            max_ratio = max(max_ratio, select(shift == 0, 0.0, shift * shift / (variance + floors[row])))
    return max_ratio


@kernel
def write_inflations(cholesky_factors: Array, whiteners: Array, precisions: Array, out: Array) -> float:
    """Write each covariance's largest variance inflation factor to `out`, (components,), and return the maximum.

    That is the ratio of a feature's variance to its variance given the other features, and is the factor of precision
    that products lose. It is infinite if a factor has NaN. The inputs are stacks; `precisions` is scratch, (features,).
    """
    component_count, width, column_count = cholesky_factors.shape
    max_inflation = 0.0
    for component in range(component_count):
        fill_zeros(precisions, width)
        for feature in range(width):
            row = get_span(whiteners, (component * width + feature) * column_count, column_count)
            row_precisions = get_span(precisions, select(column_count > 1, 0, feature), column_count)
            for column in range(column_count):
                row_precisions[column] += row[column] * row[column]
        out[component] = 0
        for feature in range(width):
            row = get_span(cholesky_factors, (component * width + feature) * column_count, column_count)
            variance = 0.0
            for column in range(column_count):
                variance = add_in_any_order(variance, row[column] * row[column])
            inflation = variance * precisions[feature]
            out[component] = max(out[component], select(inflation < np.inf, inflation, np.inf))
        max_inflation = max(max_inflation, out[component])
    return max_inflation


@kernel
def write_log_constants(weights: Array, whiteners: Array, out: Array) -> None:
    """Write the log of each weight times its density at the mean.

    `weights` and `out` are (components,). `whiteners` is a stack, with one item if the covariance is tied.
    """
    whitener_count, width, column_count = whiteners.shape
    for component in range(weights.size):
        out[component] = np.log(weights[component]) - width / 2 * np.log(2 * np.pi)
        for feature in range(width):
            diagonal_entry = whiteners[min(component, whitener_count - 1), feature, min(feature, column_count - 1)]
            out[component] += np.log(diagonal_entry)
