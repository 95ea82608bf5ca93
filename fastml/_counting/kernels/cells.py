"""Find each row's cell in a table, one axis at a time, and count the rows in each cell.

Each ``index_*`` kernel takes `values` of shape (rows,), writes their indices along one axis to `indices` of shape
(rows,), and returns whether every value has an index.
"""

import numpy as np

from fastml._inputs.kernels.checks import has_nan
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, inline, kernel
from fastml._runtime.memory import fill_zeros, get_span
from fastml._runtime.simd import (
    LANES,
    Lanes,
    absolute,
    cast_like,
    count_true_lanes,
    fma,
    full,
    gather_as,
    get_lane_indices,
    load_as,
    load_padded_as,
    select,
    store,
    store_padded,
    with_dtype,
    zeros,
)
from fastml._runtime.vector_math import convert_to_index, maximum, minimum
from fastml._runtime.weights import get_weight
from fastml._sorting.kernels.keys import get_bit_length

# A binary search takes each iteration for this many rows together, so that their loads overlap.
_SEARCH_ROWS = 256
# A bound on the rounding error of a position among 2**24 bins.
_POSITION_ROUNDING_ERROR = 1e-7


@kernel
def index_integers(values: Array, lowest: int, size: int, indices: Array) -> bool:
    """Index integers in [`lowest`, `lowest` + `size`). It returns False if their dtype cannot hold that range."""
    value_type = values.dtype.type
    low = value_type(lowest)
    high = value_type(as_unsigned(lowest) + as_unsigned(size - 1))
    half = values.size // 2
    min_value = max_value = low
    for i in range(half):  # Two streams of reads get much more memory bandwidth than one.
        first = values[as_unsigned(i)]
        second = values[as_unsigned(half + i)]
        indices[as_unsigned(i)] = first - low
        indices[as_unsigned(half + i)] = second - low
        min_value = minimum(min_value, minimum(first, second))
        max_value = maximum(max_value, maximum(first, second))
    last = values[values.size - 1]
    indices[values.size - 1] = last - low
    return bool((minimum(min_value, last) >= low) & (maximum(max_value, last) <= high))


@kernel
def index_integral_floats(values: Array, lowest: int, size: int, indices: Array) -> bool:
    """As `index_integers`, for floats within ±2²⁴."""
    like = with_dtype(zeros(np.int32, LANES), values.dtype)
    are_all_valid = like == like
    for start in range(0, values.size, LANES):
        vector = load_padded_as(like, values, start)
        if values.size - start < LANES:  # Fill the padding lanes with a valid value.
            vector = select(get_lane_indices(like) < full(like, values.size - start), vector, full(like, lowest))
        integers, is_valid = convert_to_index(vector, lowest, lowest + size - 1)
        store_padded(indices, start, integers - full(integers, lowest))
        are_all_valid = are_all_valid & is_valid
    return bool(count_true_lanes(are_all_valid) == LANES)


@inline
def _search_sorted(values: Array, sorted_values: Array, ranks: Array) -> None:
    """Write to `ranks` how many of `sorted_values` are at most each value, by a branch-free binary search."""
    sorted_count = as_unsigned(sorted_values.size)
    fill_zeros(ranks, values.size)
    for start in range(0, values.size, _SEARCH_ROWS):
        block_size = min(_SEARCH_ROWS, values.size - start)
        block_values = get_span(values, start, block_size)
        block_ranks = get_span(ranks, start, block_size)
        for bit in range(get_bit_length(sorted_count) - 1, -1, -1):
            for i in range(block_size):
                probe = as_unsigned(block_ranks[i]) + as_unsigned(1 << bit)
                probe = select(probe < sorted_count, probe, sorted_count)
                block_ranks[i] = select(sorted_values[probe - as_unsigned(1)] <= block_values[i], probe, block_ranks[i])


@kernel
def index_known_values(values: Array, known_values: Array, indices: Array) -> bool:
    """Index values that are among the sorted `known_values`, of shape (labels,)."""
    _search_sorted(values, get_span(known_values, 1, known_values.size - 1), indices)
    has_unknown = False
    for i in range(values.size):
        has_unknown |= known_values[indices[i]] != values[i]
    return not has_unknown


@kernel
def measure_spacing(thresholds: Array) -> tuple[float, float]:
    """A scale for which ``(thresholds[i] - thresholds[0]) * scale`` is close to i, and a bound on the error.

    `thresholds` is sorted, of shape (thresholds,). The scale is 0 if they are too uneven for an error below 1/4.
    """
    scale = (thresholds.size - 1) / (thresholds[-1] - thresholds[0])
    max_error = 0.0
    for i in range(thresholds.size):
        max_error = maximum(max_error, abs((thresholds[i] - thresholds[0]) * scale - i))
    is_uniform = (max_error < 0.24) & (scale < np.inf)
    return select(is_uniform, scale, 0.0), max_error + _POSITION_ROUNDING_ERROR


@inline
def _estimate_positions(values: Lanes, thresholds: Array, scale: float) -> Lanes:
    """Each value's fractional bin index, clamped. Bin 0 is for values below the first threshold, and for NaN."""
    positions = fma(values - full(values, thresholds[0]), full(values, scale), full(values, 1))
    clamped: Lanes = minimum(full(values, thresholds.size + 0.25), maximum(full(values, 0.75), positions))
    return clamped


@kernel
def index_bins(values: Array, thresholds: Array, scale: float, max_error: float, indices: Array) -> bool:
    """Index each value by the number of `thresholds` that are at most it. Only NaN has no index.

    `scale` and `max_error` come from `measure_spacing`.
    """
    if not scale:
        _search_sorted(values, thresholds, indices)
        return not has_nan(values)
    like = zeros(np.float64, LANES)
    like_index = zeros(np.int32, LANES)
    rounding_offset = full(like, 2.0**52)  # Adding and subtracting this rounds to the nearest integer.
    is_not_nan = like == like
    for start in range(0, values.size, LANES):
        vector = load_padded_as(like, values, start)
        positions = _estimate_positions(vector, thresholds, scale)
        is_not_nan = is_not_nan & (vector == vector)
        nearest = positions + rounding_offset - rounding_offset
        # Within the error of a threshold, only a comparison with that threshold gives the exact bin.
        if count_true_lanes(absolute(positions - nearest) <= full(like, max_error)):
            nearest_thresholds = gather_as(like, thresholds, cast_like(like_index, nearest) - full(like_index, 1))
            positions = select(vector < nearest_thresholds, nearest - full(like, 1), nearest)
        store_padded(indices, start, cast_like(like_index, positions))
    return bool(count_true_lanes(is_not_nan) == LANES)


@kernel
def combine_indices(cells: Array, axis_size: int, indices: Array) -> None:
    """Extend the flat indices `cells` by one more axis, along which the rows have `indices`. Both are (rows,)."""
    cell_type = cells.dtype.type
    for i in range(indices.size):
        cells[i] = cell_type(cells[i] * cell_type(axis_size)) + indices[i]


def choose_table_copies(cell_count: int) -> int:
    """The number of `tables` for `add_to_cells`. Several copies are faster only while they fit in the L1 cache."""
    return 4 if cell_count <= 512 else 1


@kernel
def bincount_cells(cells: Array, weights: Array | None, tables: Array) -> None:
    """Add each row's weight to its cell. `cells` and `weights` are (rows,), and `tables` is (copies, cells)."""
    add_to_cells(cells, weights, 0, tables)


@inline
def add_to_cells(cells: Array, weights: Array | None, first_row: int, tables: Array) -> None:
    """Add ``weights[first_row + i]`` to ``cells[i]`` in one of `tables`, of shape (1, 2 or 4, cells).

    Rows use the tables round-robin, so that a run of equal cells is not one chain of dependent stores.
    """
    last_copy = len(tables) - 1
    tail_start = cells.size - cells.size % 4
    round_robin = tables[0], tables[1 & last_copy], tables[2 & last_copy], tables[last_copy]
    for start in range(0, tail_start, 4):
        for offset in range(4):
            _add_row(round_robin[offset], cells[as_unsigned(start + offset)], weights, first_row + start + offset)
    for row in range(tail_start, cells.size):
        _add_row(round_robin[0], cells[as_unsigned(row)], weights, first_row + row)


@inline
def _add_row(table: Array, cell: int, weights: Array | None, row: int) -> None:
    if weights is None:
        table[cell] += 1
    else:
        table[cell] += weights[as_unsigned(row)]


@kernel
def accumulate_calibration(
    bin_indices: Array, targets: Array, scores: Array, weights: Array | None, sums: Array
) -> None:
    """Add each row's weight and weighted score to ``sums[row % 2, bin_index, target]``.

    `sums` is (2, bins, 2, 2), and the other arrays are (rows,). Its two copies shorten chains of dependent stores.
    """
    zero_pair = zeros(np.float64, 2)
    copy_stride = 4 * sums.shape[1]
    for i in range(bin_indices.size):
        weight = get_weight(weights, i)
        offset = (i & 1) * copy_stride + 4 * as_signed(bin_indices[i]) + 2 * as_signed(targets[i])
        is_first_lane = get_lane_indices(zero_pair) == zero_pair
        terms = select(is_first_lane, full(zero_pair, weight), full(zero_pair, weight * scores[i]))
        store(sums, offset, load_as(zero_pair, sums, offset) + terms)


@kernel
def sum_margins(table: Array, row_sums: Array, column_sums: Array) -> None:
    """Write `row_sums`, (rows,), and `column_sums`, (columns,), of `table`, (rows, columns)."""
    fill_zeros(column_sums, column_sums.size)
    for row in range(row_sums.size):
        counts = get_span(table, row * column_sums.size, column_sums.size)
        total = row_sums.dtype.type(0)
        for column in range(column_sums.size):
            total += counts[column]
            column_sums[column] += counts[column]
        row_sums[row] = total


@kernel
def accumulate_indicators(
    truth: Array, predicted: Array, weights: Array | None, label_totals: Array, row_totals: Array
) -> None:
    """Count the correct, the true and the predicted entries of two 0/1 matrices of shape (rows, labels).

    The weighted counts are added to `label_totals`, (3, labels). The unweighted are written to `row_totals`, (3, rows).
    """
    label_count = truth.shape[1]
    correct_totals = get_span(label_totals, 0, label_count)
    true_totals = get_span(label_totals, label_count, label_count)
    predicted_totals = get_span(label_totals, 2 * label_count, label_count)
    for row in range(len(truth)):
        weight = label_totals.dtype.type(get_weight(weights, row))
        true_row = get_span(truth, row * label_count, label_count)
        predicted_row = get_span(predicted, row * label_count, label_count)
        correct_count = true_count = predicted_count = 0
        for label in range(label_count):
            is_true = as_signed(true_row[label])
            is_predicted = as_signed(predicted_row[label])
            correct_count = correct_count + (is_true & is_predicted)
            true_count = true_count + is_true
            predicted_count = predicted_count + is_predicted
            # `select` keeps the loop branch-free, so that it vectorises.
            correct_totals[label] += select((is_true & is_predicted) != 0, weight, 0)
            true_totals[label] += select(is_true != 0, weight, 0)
            predicted_totals[label] += select(is_predicted != 0, weight, 0)
        row_totals[0, row] = correct_count
        row_totals[1, row] = true_count
        row_totals[2, row] = predicted_count
