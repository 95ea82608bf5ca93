"""The unweighted AUC of short segments as a Mann-Whitney count, which compares every positive with every negative."""

import numpy as np

from fastml._ranking.kernels.areas import AREA_ROW, FULL_AREA_ROW, NEGATIVES_ROW, POSITIVES_ROW
from fastml._runtime.arrays import Array
from fastml._runtime.jit import as_signed, as_unsigned, kernel
from fastml._runtime.memory import get_segment
from fastml._runtime.simd import full, get_lane_count, get_lane_indices, load, select, sum_lanes

# The cost of sorting a segment, in vector comparisons.
_SORT_COST_PER_CALL = 16384
_SORT_COST_PER_ROW = 8


@kernel
def write_mann_whitney_counts(keys: Array, positive: Array, offsets: Array, class_keys: Array, results: Array) -> None:
    """Write each segment's `RocArea` results to a column of `results`. The area is NaN if sorting would be faster.

    `positive` has shape (rows,). `keys` and the scratch array `class_keys` have one more vector of padding.
    `offsets` has shape (segments + 1,), and `results` (RESULT_ROW_COUNT, segments).
    """
    lane_count = get_lane_count(keys)
    one = full(keys, 1)
    zero = full(keys, 0)
    for segment in range(offsets.size - 1):
        segment_keys = get_segment(keys, offsets, segment)
        labels = get_segment(positive, offsets, segment)
        row_count = segment_keys.size
        positives_seen = as_unsigned(0)
        for i in range(row_count):
            # Positives fill `class_keys` from the front, and negatives from the back. Storing to both avoids a branch.
            key = segment_keys[i]
            class_keys[positives_seen] = key
            class_keys[as_unsigned(row_count - 1 - i) + positives_seen] = key
            positives_seen += as_unsigned(labels[i])
        positive_count = as_signed(positives_seen)
        negative_count = row_count - positive_count

        mann_whitney_count = 0.0  # Twice the U statistic: a correctly ordered pair adds 2, and a tie adds 1.
        row = positive_count
        if positive_count * negative_count > (_SORT_COST_PER_CALL + _SORT_COST_PER_ROW * row_count) * lane_count:
            mann_whitney_count = np.nan
            row = row_count  # Skips the loop.
        while row < row_count:
            is_in_segment = get_lane_indices(keys) < full(keys, row_count - row)
            negative_keys = load(class_keys, row)
            higher_counts = higher_or_tied_counts = zero
            for i in range(positive_count):
                positive_key = full(keys, class_keys[i])
                higher_counts = select(positive_key < negative_keys, higher_counts + one, higher_counts)
                is_higher_or_tied = positive_key <= negative_keys
                higher_or_tied_counts = select(is_higher_or_tied, higher_or_tied_counts + one, higher_or_tied_counts)
            mann_whitney_count += sum_lanes(select(is_in_segment, higher_counts + higher_or_tied_counts, zero))
            row += lane_count

        results[AREA_ROW, segment] = mann_whitney_count
        results[FULL_AREA_ROW, segment] = 2.0 * positive_count * negative_count
        results[POSITIVES_ROW, segment] = positive_count
        results[NEGATIVES_ROW, segment] = negative_count
