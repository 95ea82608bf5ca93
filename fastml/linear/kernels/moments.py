"""Second moments of the rows: each feature's weighted sums, and the largest eigenvalue of a sample."""

import numpy as np

from fastml._inputs.kernels.features import Dense, Sparse
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, kernel
from fastml._runtime.memory import fill_zeros, get_span, prefetch
from fastml._runtime.simd import fma, full, load_as, load_padded_as, store, sum_lanes, zeros
from fastml._runtime.vector_math import SUM_LANES
from fastml._runtime.weights import get_weight
from fastml.linear.kernels.rows import get_row_extent

# The number of entries between the prefetch of a feature's sums and their use.
_PREFETCH_DISTANCE = 32


@kernel
def add_dense_moments(rows: Dense, weights: Array | None, row_indices: Array, origin: Array, sums: Array) -> None:
    """Add the weighted deviations from `origin`, of shape (features,), and their squares to `sums`, (2, features)."""
    width = origin.size
    deviation_sums = get_span(sums, 0, width)
    square_sums = get_span(sums, width, width)
    for row in row_indices:
        values = get_span(rows.values, row * width, width)
        weight = get_weight(weights, row)
        for feature in range(width):
            deviation = values[feature] - origin[feature]
            deviation_sums[feature] += weight * deviation
            square_sums[feature] += weight * deviation * deviation


@kernel
def add_sparse_moments(rows: Sparse, weights: Array | None, row_indices: Array, sums: Array) -> None:
    """Add the weighted values, their weighted squares and the number of entries to `sums`, of shape (features, 3)."""
    for row in row_indices:
        start, entry_count = get_row_extent(rows, row)
        weight = get_weight(weights, row)
        columns = get_span(rows.columns, start, entry_count)
        values = get_span(rows.values, start, entry_count)
        for entry in range(columns.size):
            upcoming_entry = min(start + entry + _PREFETCH_DISTANCE, rows.columns.size - 1)
            prefetch((sums,), 3 * rows.columns[as_unsigned(upcoming_entry)])
            feature_sums = get_span(sums, 3 * columns[entry], 3)
            value = np.float64(values[entry])
            feature_sums[0] += weight * value
            feature_sums[1] += weight * value * value
            feature_sums[2] += 1


@kernel
def run_power_iteration(rows: Array, iteration_count: int, vector: Array, product: Array) -> float:
    """Estimate the largest eigenvalue of ``rows.T @ rows / len(rows)``, for `rows` of shape (rows, features).

    `vector` is the start, padded with zeros to a multiple of `SUM_LANES`. `product` is scratch of the same shape.
    """
    width = rows.shape[1]
    max_norm = 0.0
    for _ in range(iteration_count):
        fill_zeros(product, product.size)
        for row in range(len(rows)):
            sums = zeros(np.float64, SUM_LANES)
            for feature in range(0, width, SUM_LANES):
                sums = fma(load_padded_as(sums, rows, row * width + feature), load_as(sums, vector, feature), sums)
            projection = full(sums, sum_lanes(sums))
            for feature in range(0, width, SUM_LANES):
                values = load_padded_as(projection, rows, row * width + feature)
                store(product, feature, fma(values, projection, load_as(projection, product, feature)))
        max_norm = 0.0
        for feature in range(width):
            max_norm = max(max_norm, abs(product[feature]))
        for feature in range(width):
            vector[feature] = product[feature] / max_norm if max_norm else 0.0
    return max_norm / len(rows)
