"""The counts of the Poisson bootstrap, in which each sampling unit occurs Poisson(1) times in each resample.

A count is a hash of the seed, the unit and the resample's index, so every partition and pass draws the same one.
"""

import math

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.hashing import mix_bits
from fastml._runtime.jit import as_unsigned, inline
from fastml._runtime.simd import count_true_lanes, full, get_lane_count, get_lane_indices, select, store

# Resamples are drawn in multiples of this, which fills complete vectors on every CPU.
RESAMPLE_ALIGNMENT = 16
# The Poisson(1) CDF, scaled to 31 bits: a uniform integer exceeds entry i with the probability that a count exceeds i.
_POISSON_CDF = (np.cumsum([2**31 / math.e / math.factorial(i) for i in range(12)]) - 0.5).astype(np.int32)
# Fewer than one count in 10,000 exceeds this, so the rest of the CDF is behind a branch.
_MAX_COMMON_COUNT = 6


@inline
def draw_poisson(unit: int, seed: int, first_resample: int, counts: Array) -> None:
    """Write the sampling unit's count in each resample from `first_resample` on. `counts` is int32 (resamples,)."""
    key = mix_bits(mix_bits(as_unsigned(unit)) + as_unsigned(seed))
    zero = full(counts, 0)
    one = full(counts, 1)
    for offset in range(0, counts.size, get_lane_count(counts)):
        resample_indices = get_lane_indices(counts) + full(counts, first_resample + offset)
        bits = resample_indices * full(counts, 0x9E3779B9) + full(counts, key)
        bits = (bits ^ bits >> full(counts, 16)) * full(counts, 0x6659FD93) ^ full(counts, key >> as_unsigned(32))
        bits = (bits ^ bits >> full(counts, 15)) * full(counts, 0x7F4A7C15) >> one
        # Invert the CDF without branches, by counting its entries below `bits`.
        drawn = zero
        for index in range(_MAX_COMMON_COUNT):
            drawn = select(full(counts, _POISSON_CDF[index]) < bits, drawn + one, drawn)
        if count_true_lanes(full(counts, _POISSON_CDF[_MAX_COMMON_COUNT]) < bits):
            for index in range(_MAX_COMMON_COUNT, _POISSON_CDF.size):
                drawn = select(full(counts, _POISSON_CDF[index]) < bits, drawn + one, drawn)
        store(counts, offset, drawn)
