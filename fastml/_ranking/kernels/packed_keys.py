"""Unweighted rows as packed keys: a score's sort key shifted left by one bit, with the label in the lowest bit.

One integer sort then orders scores and labels together. The shift drops the key's top bit, which is set for negative
scores, so the keys with and without that bit are sorted separately.
"""

from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, kernel
from fastml._runtime.memory import get_item_bits, get_segment, get_span
from fastml._runtime.simd import (
    VECTOR_BYTES,
    compute_prefix_sum,
    count_true_lanes,
    full,
    get_lane_count,
    get_lane_indices,
    load_padded,
    select,
    store_where,
)
from fastml._sorting.kernels.keys import to_sort_key

_ONE = as_unsigned(1)
# Padding of output arrays, for the leading zero and for the full vector that is stored at the last threshold.
OUTPUT_MARGIN = VECTOR_BYTES


@kernel
def pack_keys(scores: Array, positive: Array, packed_keys: Array) -> int:
    """Write each row's packed key, and return the number of keys without the top bit. All shapes are (rows,)."""
    top_bit_count = as_unsigned(0)
    for row in range(scores.size):
        key = to_sort_key(scores[row])
        packed_keys[row] = (key << _ONE) | positive[row]
        top_bit_count += key >> (get_item_bits(packed_keys) - _ONE)
    return scores.size - as_signed(top_bit_count)


@kernel
def pack_keys_by_top_bit(scores: Array, positive: Array, packed_keys: Array) -> None:
    """As `pack_keys`, but keys without the top bit fill `packed_keys` from the front, and the others from the back."""
    front = as_unsigned(0)
    back = as_unsigned(scores.size - 1)
    for row in range(scores.size):
        key = to_sort_key(scores[row])
        packed_key = (key << _ONE) | positive[row]
        packed_keys[front] = packed_key  # Storing to both ends avoids a branch.
        packed_keys[back] = packed_key
        top_bit = key >> (get_item_bits(packed_keys) - _ONE)
        front = front + _ONE - top_bit
        back -= top_bit


@kernel
def count_segment_labels(packed_keys: Array, offsets: Array, totals: Array) -> None:
    """Write each segment's counts of positives and negatives to its row of `totals`.

    `packed_keys` has shape (rows,), `offsets` (segments + 1,), and `totals` (segments, 2).
    """
    for segment in range(offsets.size - 1):
        segment_keys = get_segment(packed_keys, offsets, segment)
        positive_count = 0
        for i in range(segment_keys.size):
            positive_count += segment_keys[i] & 1
        totals[segment, 0] = positive_count
        totals[segment, 1] = segment_keys.size - positive_count


@kernel
def accumulate_packed_keys(
    packed_keys: Array, top_bit_start: int, positives: Array, negatives: Array, keys: Array | None
) -> int:
    """Write the cumulative counts and the sort key at each threshold, and return the number of thresholds.

    `packed_keys` has shape (rows,). Those from `top_bit_start` on had the top bit, and each of the two spans is sorted.
    The outputs have shape (rows + OUTPUT_MARGIN,), and the counts start with a zero.
    """
    positives[0] = 0
    negatives[0] = 0
    threshold_count = positive_count = 0
    one = full(packed_keys, 1)
    for top_bit in range(2):
        start = top_bit * top_bit_start
        span = get_span(packed_keys, start, select(top_bit > 0, packed_keys.size - top_bit_start, top_bit_start))
        end = full(packed_keys, start + span.size)
        top_bit_mask = full(packed_keys, as_unsigned(top_bit) << (get_item_bits(packed_keys) - _ONE))
        for i in range(0, span.size, get_lane_count(packed_keys)):
            current_keys = load_padded(span, i)
            cumulative_rows = get_lane_indices(packed_keys) + full(packed_keys, start + i + 1)
            differs_from_next = one < (current_keys ^ load_padded(span, i + 1))  # In a bit other than the label.
            ends_threshold = (differs_from_next & (cumulative_rows < end)) | (cumulative_rows == end)
            labels = current_keys & one
            cumulative_positives = compute_prefix_sum(labels) + full(packed_keys, positive_count)
            positive_count += count_true_lanes(labels == one)
            if keys is not None:
                store_where(keys, threshold_count, (current_keys >> one) | top_bit_mask, ends_threshold)
            store_where(negatives, threshold_count + 1, cumulative_rows - cumulative_positives, ends_threshold)
            threshold_count = store_where(positives, threshold_count + 1, cumulative_positives, ends_threshold) - 1
    return threshold_count
