"""Kernels for one term of a statistic that is a sum over rows.

Each slice has some cells. A row adds ``weights[row] * values[row]`` to the cell ``first_cell + cell_indices[row]`` of
the slice ``slice_indices[row]``. Those four arrays have the shape (rows,). None stands for indices that are all 0, or
for values or weights that are all 1.
"""

from fastml._inference.kernels.bootstrap import draw_poisson
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import add_in_any_order
from fastml._runtime.weights import get_weight


@inline
def get_index(indices: Array | None, row: int) -> int:
    """``indices[row]``, or 0 if `indices` is None."""
    if indices is None:
        return 0
    return as_signed(indices[as_unsigned(row)])


@kernel
def accumulate_term(
    slice_indices: Array | None,
    first_cell: int,
    cell_indices: Array | None,
    values: Array | None,
    weights: Array | None,
    row_count: int,
    sums: Array,
) -> None:
    """Add each row's weighted value to `sums`, of shape (copies, slices, cells).

    The copy count is a power of two. Consecutive rows use different copies, so that their additions are independent.
    """
    copy_count, slice_count, cell_count = sums.shape
    flat_sums = get_span(sums, 0, sums.size)
    if slice_indices is None and cell_indices is None:
        total = 0.0
        for row in range(row_count):
            total = add_in_any_order(total, get_weight(weights, row) * get_weight(values, row))
        flat_sums[first_cell] += total
        return
    for row in range(row_count):
        copy_index = row & copy_count - 1
        slice_offset = (copy_index * slice_count + get_index(slice_indices, row)) * cell_count
        offset = slice_offset + first_cell + get_index(cell_indices, row)
        flat_sums[as_unsigned(offset)] += get_weight(weights, row) * get_weight(values, row)


@kernel
def add_influence(
    slice_indices: Array | None,
    first_cell: int,
    cell_indices: Array | None,
    values: Array | None,
    weights: Array | None,
    gradient: Array,
    influences: Array,
) -> None:
    """Add to `influences` (rows,) each row's weighted value times its cell's entry of `gradient` (slices, cells)."""
    flat_gradient = get_span(gradient, 0, gradient.size)
    for row in range(influences.size):
        offset = get_index(slice_indices, row) * gradient.shape[1] + first_cell + get_index(cell_indices, row)
        influences[row] += flat_gradient[as_unsigned(offset)] * get_weight(weights, row) * get_weight(values, row)


@kernel
def resample_term(
    slice_indices: Array | None,
    first_cell: int,
    cell_indices: Array | None,
    values: Array | None,
    weights: Array | None,
    sampling_units: Array,
    seed: int,
    first_resample: int,
    counts: Array,
    sums: Array,
) -> None:
    """Add each row's weighted value, times its count in each resample, to `sums` (slices, cells, resamples).

    `sampling_units` has the shape (rows,). `counts` is int32 scratch space of shape (resamples,).
    """
    for row in range(sampling_units.size):
        weighted_value = get_weight(weights, row) * get_weight(values, row)
        if weighted_value:
            draw_poisson(sampling_units[row], seed, first_resample, counts)
            cell = get_index(slice_indices, row) * sums.shape[1] + first_cell + get_index(cell_indices, row)
            cell_sums = get_span(sums, cell * counts.size, counts.size)
            for resample in range(counts.size):
                cell_sums[resample] += weighted_value * counts[resample]


@kernel
def bin_by_slice(slice_indices: Array | None, values: Array, edges: Array, bin_indices: Array) -> None:
    """Write to `bin_indices` (rows,) how many of its slice's `edges` (slices, bins - 1) are below each row's value."""
    for row in range(values.size):
        slice_edges = get_span(edges, get_index(slice_indices, row) * edges.shape[1], edges.shape[1])
        bin_index = 0
        for edge_index in range(slice_edges.size):
            bin_index += slice_edges[edge_index] < values[row]
        bin_indices[row] = bin_index


@kernel
def sum_influence_powers(
    slice_indices: Array | None, influences: Array, baseline: Array | None, scales: Array | None, sums: Array
) -> None:
    """Add the squares and the fourth powers of ``scales * (influences - baseline)``, which have the shape (units,).

    `sums` has the shape (copies, slices, 2), with a power of two of copies. None stands for zeros, or scales of 1.
    """
    copy_count, slice_count, _ = sums.shape
    flat_sums = get_span(sums, 0, sums.size)
    squares = fourth_powers = 0.0
    for unit in range(influences.size):
        influence = influences[unit] if baseline is None else influences[unit] - baseline[unit]
        square = (influence * get_weight(scales, unit)) ** 2
        if slice_indices is None:
            squares = add_in_any_order(squares, square)
            fourth_powers = add_in_any_order(fourth_powers, square * square)
        else:
            offset = as_unsigned(2 * ((unit & copy_count - 1) * slice_count + get_index(slice_indices, unit)))
            flat_sums[offset] += square
            flat_sums[offset + as_unsigned(1)] += square * square
    flat_sums[0] += squares
    flat_sums[1] += fourth_powers
