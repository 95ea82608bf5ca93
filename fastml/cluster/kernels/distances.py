"""Exact Euclidean distances. Coordinates are subtracted in float64 before squaring, which avoids cancellation."""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_unsigned, inline, kernel
from fastml._runtime.memory import copy_rows, get_span
from fastml._runtime.simd import VECTOR_BYTES, fma, full, load_as, select, sqrt, store, sum_lanes, zeros

# Four registers of float64, so that each row has four independent sums in the pipeline.
CENTER_BLOCK = VECTOR_BYTES // 2


@inline
def compute_squared_distance(rows: Array, row: int, centers: Array, center: int) -> float:
    """Return the squared distance from ``rows[row]`` to ``centers[center]``.

    Terms are added in eight lanes on every CPU. Up to 128 features, that is also NumPy's order of summation.
    """
    width = rows.shape[1]
    total = 0.0
    row_values = get_span(rows, row * width, width)
    center_values = get_span(centers, center * width, width)
    tail_start = width & ~7
    if tail_start:
        sums = zeros(np.float64, 8)
        for i in range(tail_start >> 3):
            differences = load_as(sums, row_values, 8 * i) - load_as(sums, center_values, 8 * i)
            sums = sums + differences * differences
        total = sum_lanes(sums)
    for i in range(width & 7):
        feature = as_unsigned(tail_start + i)
        difference = np.float64(row_values[feature]) - center_values[feature]
        total += difference * difference
    return total


@kernel
def label_exactly(rows: Array, centers: Array, labels: Array, distances: Array) -> None:
    """Write each row's nearest centre and squared distance, by exhaustive search. A tie goes to the lowest index.

    `rows` has shape (rows, features), `centers` (centres, features), and `labels` and `distances` (rows,).
    """
    for row in range(len(rows)):
        label = 0
        min_distance = np.inf
        for center in range(len(centers)):
            distance = compute_squared_distance(rows, row, centers, center)
            is_nearer = distance < min_distance
            label = select(is_nearer, center, label)
            min_distance = select(is_nearer, distance, min_distance)
        labels[row] = label
        distances[row] = min_distance


@kernel
def write_assigned_distances(rows: Array, centers: Array, labels: Array, distances: Array) -> None:
    """Write each row's squared distance to ``centers[labels[row]]``. The shapes are those of `label_exactly`."""
    for row in range(len(rows)):
        distances[row] = compute_squared_distance(rows, row, centers, labels[row])


@kernel
def write_all_distances(rows: Array, center_blocks: Array, scratch: Array, out: Array) -> None:
    """Write each row's distance (not squared) to every centre, for two rows at a time.

    `rows` has shape (rows, features), `center_blocks` (blocks, features, CENTER_BLOCK), `scratch`
    (2 * blocks * CENTER_BLOCK,), and `out` (rows, centres).
    """
    width = rows.shape[1]
    center_count = out.shape[1]
    padded_count = len(center_blocks) * CENTER_BLOCK
    zero = zeros(np.float64, CENTER_BLOCK)
    for first_row in range(0, len(rows), 2):
        second_row = min(first_row + 1, len(rows) - 1)
        first_values = get_span(rows, first_row * width, width)
        second_values = get_span(rows, second_row * width, width)
        for block_index in range(len(center_blocks)):
            first_sums = second_sums = zero
            for feature in range(width):
                center_values = load_as(zero, center_blocks, (block_index * width + feature) * CENTER_BLOCK)
                first_differences = full(zero, first_values[feature]) - center_values
                second_differences = full(zero, second_values[feature]) - center_values
                first_sums = fma(first_differences, first_differences, first_sums)
                second_sums = fma(second_differences, second_differences, second_sums)
            store(scratch, block_index * CENTER_BLOCK, sqrt(first_sums))
            store(scratch, padded_count + block_index * CENTER_BLOCK, sqrt(second_sums))
        copy_rows((scratch,), 0, (out,), first_row * center_count, center_count)
        copy_rows((scratch,), padded_count, (out,), second_row * center_count, center_count)
