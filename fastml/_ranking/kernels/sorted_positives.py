"""Threshold counts from packed keys, without sorting the negatives.

Merging adjacent thresholds that have no positives does not change an area. So only the positives are sorted, and a
table of equal-width cells gives the number of distinct positives before each cell. That resolves every row in a cell
without positives, and a short SIMD search resolves each other row.
"""

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, kernel
from fastml._runtime.memory import fill_zeros
from fastml._runtime.simd import (
    compute_prefix_sum,
    count_true_lanes,
    full,
    get_lane_count,
    get_lane_indices,
    load,
    load_padded,
    select,
    store,
    store_where,
    sum_lanes,
)
from fastml._sorting.kernels.keys import get_bit_length

# Each distinct positive key has four bins: its positives, the negatives that tie with it, the negatives between it and
# the previous one, and a dummy for the rows that the table cannot resolve. The kernels rely on these values.
_POSITIVE_BIN, _TIED_BIN, _ABOVE_BIN, _UNRESOLVED_BIN = range(4)
BINS_PER_POSITIVE = 4
# If a cell has more vectors of positives than this, a full sort is faster than the linear search.
_MAX_VECTORS_PER_CELL = 4


@kernel
def extract_positives(packed_keys: Array, positive_keys: Array) -> int:
    """Copy the positives' packed keys to `positive_keys`, and return their number.

    `packed_keys` has shape (rows,), and `positive_keys` has one more vector of padding.
    """
    one = full(packed_keys, 1)
    positive_count = 0
    for row in range(0, packed_keys.size, get_lane_count(packed_keys)):
        row_keys = load_padded(packed_keys, row)
        positive_count = store_where(positive_keys, positive_count, row_keys, (row_keys & one) == one)
    return positive_count


@kernel
def build_cell_table(
    packed_keys: Array, sorted_positives: Array, positive_count: int, cell_table: Array, origin: Array
) -> tuple[int, int]:
    """Deduplicate the first `positive_count` of `sorted_positives`, and write each cell's bin index to `cell_table`.

    Return the number of distinct positives, or -1 if they are so dense that a full sort would be faster, and the base-2
    logarithm of a cell's width. `origin` has shape (1,), and receives the first cell's first key. `packed_keys` has
    shape (rows,). The size of `cell_table` is a power of two, plus one vector of padding.
    """
    min_key = max_key = packed_keys[0]
    for row in range(packed_keys.size):
        min_key = select(packed_keys[row] < min_key, packed_keys[row], min_key)
        max_key = select(max_key < packed_keys[row], packed_keys[row], max_key)
    # Cell edges are even, so that a negative is in the same cell as a positive that it ties with.
    first_key = min_key - (min_key & as_unsigned(1))
    excess_bits = get_bit_length(max_key - first_key) - get_bit_length(cell_table.size) + 1
    cell_bits = as_unsigned(select(excess_bits > 1, excess_bits, 1))
    lane_count = get_lane_count(packed_keys)

    fill_zeros(cell_table, cell_table.size)
    distinct_count = previous_key = as_unsigned(0)  # No positive's packed key is zero.
    for i in range(positive_count):
        key = sorted_positives[i]
        is_new = as_unsigned(key != previous_key)
        sorted_positives[distinct_count] = key
        cell_table[(key - first_key) >> cell_bits] += is_new
        distinct_count += is_new
        previous_key = key
    store(sorted_positives, distinct_count, full(packed_keys, -1))  # A sentinel for scores below all the positives.

    preceding_count = 0
    dense_cell_count = 0
    for cell in range(0, as_signed((max_key - first_key) >> cell_bits) + 1, get_lane_count(cell_table)):
        cell_sizes = load(cell_table, cell)
        dense_cell_count += count_true_lanes(full(cell_table, _MAX_VECTORS_PER_CELL * lane_count) < cell_sizes)
        first_ranks = compute_prefix_sum(cell_sizes) - cell_sizes + full(cell_table, preceding_count)
        is_empty = cell_sizes == full(cell_table, 0)
        bin_offsets = select(is_empty, full(cell_table, _ABOVE_BIN), full(cell_table, _UNRESOLVED_BIN))
        store(cell_table, cell, first_ranks * full(cell_table, BINS_PER_POSITIVE) + bin_offsets)
        preceding_count += as_signed(sum_lanes(cell_sizes))
    origin[0] = first_key
    return select(dense_cell_count > 0, -1, as_signed(distinct_count)), as_signed(cell_bits)


@kernel
def bincount_by_cell(
    packed_keys: Array,
    weights: Array | None,
    cell_table: Array,
    origin: Array,
    cell_bits: int,
    bins: Array,
    bin_indices: Array,
    unresolved_rows: Array,
) -> int:
    """Add each row to its cell's bin. List the rows whose cells have positives, and return their number.

    `packed_keys`, `weights` and the output `bin_indices` have shape (rows,), and `unresolved_rows` has one more vector
    of padding. `bins` has shape (BINS_PER_POSITIVE * (distinct positives + 1),).
    """
    fill_zeros(bins, bins.size)
    first_key = origin[0]
    one = full(bin_indices, 1)
    unresolved_count = 0
    # Separate loops, so that no load waits for the address of an earlier row's store.
    for row in range(packed_keys.size):
        bin_indices[row] = cell_table[(packed_keys[row] - first_key) >> as_unsigned(cell_bits)]
    for row in range(packed_keys.size):
        bins[bin_indices[row]] += 1 if weights is None else weights[row]
    for row in range(0, packed_keys.size, get_lane_count(bin_indices)):
        rows = get_lane_indices(bin_indices) + full(bin_indices, row)
        is_unresolved = (load_padded(bin_indices, row) & one) == one  # `_UNRESOLVED_BIN` is odd, and `_ABOVE_BIN` even.
        unresolved_count = store_where(unresolved_rows, unresolved_count, rows, is_unresolved)
    return unresolved_count


@kernel
def bincount_unresolved_rows(
    packed_keys: Array,
    weights: Array | None,
    sorted_positives: Array,
    bin_indices: Array,
    unresolved_rows: Array,
    bins: Array,
) -> None:
    """Add each of `unresolved_rows` to a bin of the first positive whose packed key is not lower than the row's.

    The shapes are as in `bincount_by_cell`, but `unresolved_rows` has no unused items.
    """
    lane_count = get_lane_count(packed_keys)
    above_bin = as_unsigned(_ABOVE_BIN)
    for row in unresolved_rows:
        key = packed_keys[row]
        rank = as_signed(bin_indices[row] // as_unsigned(BINS_PER_POSITIVE))
        lower_count = count_true_lanes(load(sorted_positives, rank) < full(packed_keys, key))
        while lower_count == lane_count:
            rank += lane_count
            lower_count = count_true_lanes(load(sorted_positives, rank) < full(packed_keys, key))
        # The difference is 0 (`_POSITIVE_BIN`) for a positive, and 1 (`_TIED_BIN`) for a negative with the same score.
        difference = sorted_positives[as_unsigned(rank + lower_count)] - key
        first_bin = as_unsigned(BINS_PER_POSITIVE * (rank + lower_count))
        bin_indices[row] = first_bin + select(difference < above_bin, difference, above_bin)
    for row in unresolved_rows:
        bins[bin_indices[row]] += 1 if weights is None else weights[row]


@kernel
def accumulate_bins(bins: Array, distinct_count: int, positives: Array, negatives: Array) -> int:
    """Write cumulative counts, with one threshold above each distinct positive and one at it. Return their number.

    `bins` is as in `bincount_by_cell`. `positives` and `negatives` need ``2 * distinct_count + 3`` items.
    """
    positives[0] = 0
    negatives[0] = 0
    cumulative_positives = positives[0]
    cumulative_negatives = negatives[0]
    for rank in range(distinct_count + 1):
        cumulative_negatives += bins[as_unsigned(BINS_PER_POSITIVE * rank + _ABOVE_BIN)]
        positives[as_unsigned(2 * rank + 1)] = cumulative_positives
        negatives[as_unsigned(2 * rank + 1)] = cumulative_negatives
        cumulative_positives += bins[as_unsigned(BINS_PER_POSITIVE * rank + _POSITIVE_BIN)]
        cumulative_negatives += bins[as_unsigned(BINS_PER_POSITIVE * rank + _TIED_BIN)]
        positives[as_unsigned(2 * rank + 2)] = cumulative_positives
        negatives[as_unsigned(2 * rank + 2)] = cumulative_negatives
    return 2 * distinct_count + 2
