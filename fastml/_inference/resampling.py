"""Batches of bootstrap resamples, which bound the memory of one pass."""

from collections.abc import Iterator
from typing import NamedTuple

from fastml._inference.estimates import IntervalMethod
from fastml._inference.kernels.bootstrap import RESAMPLE_ALIGNMENT
from fastml._runtime.pool import split_blocks

# The number of resampled sums that one partition returns, or that all partitions' totals have together.
_MAX_BATCH_VALUES = 1 << 21
_MAX_BATCH_SIZE = 16 * RESAMPLE_ALIGNMENT


class ResampleBatch(NamedTuple):
    """`size` consecutive resamples from the index `start`. `size` is a multiple of `RESAMPLE_ALIGNMENT`."""

    seed: int
    start: int
    size: int


def build_full_batch(method: IntervalMethod) -> ResampleBatch:
    """All resamples in one batch. The caller discards the padding beyond `method.n_resamples`."""
    padding = -method.n_resamples % RESAMPLE_ALIGNMENT
    return ResampleBatch(method.seed, 0, method.n_resamples + padding)


def split_resamples(method: IntervalMethod, values_per_resample: int) -> Iterator[ResampleBatch]:
    """The resamples of `build_full_batch`, in batches of bounded memory."""
    batch_size = _MAX_BATCH_VALUES // values_per_resample // RESAMPLE_ALIGNMENT * RESAMPLE_ALIGNMENT
    batch_size = min(max(batch_size, RESAMPLE_ALIGNMENT), _MAX_BATCH_SIZE)
    for block in split_blocks(build_full_batch(method).size, batch_size):
        yield ResampleBatch(method.seed, block.start, block.stop - block.start)
