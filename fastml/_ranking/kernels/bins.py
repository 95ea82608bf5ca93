"""AUC in bounded memory, from bins of sort keys that have the same leading bits.

A bin has a key, a row of `totals` (positives, negatives), and an `is_single` flag: whether all its rows have one score.
"""

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, kernel
from fastml._runtime.memory import fill_zeros
from fastml._runtime.simd import full, load_as, select, store, zeros
from fastml._sorting.kernels.keys import get_bit_length


@kernel
def find_min_shift(keys: Array, max_bins: int, boundary_counts: Array) -> int:
    """The minimum number of low bits to ignore so that the sorted `keys` form at most `max_bins` bins.

    `keys` has shape (bins,). `boundary_counts` is scratch of shape (65,).
    """
    fill_zeros(boundary_counts, 65)
    for i in range(keys.size - 1):  # Count adjacent pairs by their highest differing bit.
        boundary_counts[get_bit_length(keys[i] ^ keys[i + 1])] += 1
    bin_count = 1
    for shift in range(64, 0, -1):
        bin_count += boundary_counts[shift]
        if bin_count > max_bins:
            return shift
    return 0


@kernel
def compute_binned_auc(
    totals: Array, is_single: Array, total_positives: float, total_negatives: float
) -> tuple[float, float]:
    """The AUC with each bin treated as a tie, and the fraction of pairs whose order is unknown.

    Those are the pairs within a bin of several scores. `totals` has shape (bins, 2), and `is_single` (bins,).
    """
    true_positive_rate = area = unordered_fraction = 0.0
    for bin_index in range(is_single.size):
        positive_fraction = totals[bin_index, 0] / total_positives
        negative_fraction = totals[bin_index, 1] / total_negatives
        area += negative_fraction * (true_positive_rate + positive_fraction / 2)
        true_positive_rate += positive_fraction
        unordered_fraction += select(is_single[bin_index], 0.0, positive_fraction * negative_fraction)
    return area, unordered_fraction


@kernel
def merge_bins(keys: Array, is_single: Array, totals: Array, shift: int) -> int:
    """Merge, in place, adjacent bins whose keys differ only in the low `shift` bits. Return the number of bins.

    `keys` is sorted. It and `is_single` have shape (bins,), and `totals` has shape (bins, 2).
    """
    merged_index = as_unsigned(0)
    merged_key = keys[0]
    is_merged_single = is_single[0]
    merged_totals = load_as(zeros(np.float64, 2), totals, 0)
    false_lanes = zeros(np.int64, 2)
    for i in range(1, keys.size):
        bin_index = as_unsigned(i)
        # Too unpredictable for a branch, so every iteration stores the current merged bin.
        is_new_bin = (keys[bin_index] ^ merged_key) >> as_unsigned(shift) != 0
        is_merged_single = is_single[bin_index] & (is_new_bin | (is_merged_single & (keys[bin_index] == merged_key)))
        merged_index += as_unsigned(is_new_bin)
        merged_key = select(is_new_bin, keys[bin_index], merged_key)
        bin_totals = load_as(merged_totals, totals, 2 * i)
        is_same_bin = full(false_lanes, is_new_bin) == false_lanes
        merged_totals = bin_totals + select(is_same_bin, merged_totals, full(merged_totals, 0))
        keys[merged_index] = merged_key
        is_single[merged_index] = is_merged_single
        store(totals, 2 * as_signed(merged_index), merged_totals)
    return as_signed(merged_index) + 1
