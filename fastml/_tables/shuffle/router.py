"""Range partitioning, as in a sample sort: a sample of a column gives the splitters between buckets of its values."""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._sorting.kernels.partition import find_buckets, spread_rows
from fastml._sorting.splitters import KeyBuckets, choose_buckets, sample_indices
from fastml._tables.shuffle.chunks import Chunk, ColumnName, Routing, compute_routing

_ROWS_PER_SAMPLED_VALUE = 512
_SAMPLES_PER_BUCKET = 128
# The frequent values together are spread over about this many partitions at most.
_MAX_SPREAD_PARTITIONS = 1024
_INDICES_BUFFER = ScratchBuffer()


class Router(NamedTuple):
    """Assigns rows to partitions by buckets of `column`, from its highest value to its lowest.

    A bucket has one partition, unless it is a single very frequent value, which is spread over several.
    """

    column: ColumnName
    buckets: KeyBuckets
    partition_offsets: Array  # (buckets + 1,). Each bucket's first partition, and then the partition count.

    @property
    def partition_count(self) -> int:
        """The number of partitions, including any that get no rows."""
        return int(self.partition_offsets[-1])

    def route(self, chunk: Chunk) -> Routing:
        """The permutation that orders the chunk's rows by partition."""
        values = as_readonly(chunk[self.column])
        bucket_count = self.partition_offsets.size - 1
        indices = _INDICES_BUFFER.get_array(values.size, np.uint16)
        sizes = np.empty(bucket_count, np.uint32)
        find_buckets(self.buckets.finder, values, indices, sizes)
        if self.partition_count > bucket_count:
            # Replace the bucket indices by partition indices, in place.
            sizes = np.empty(self.partition_count, np.uint32)
            spread_rows(indices, self.partition_offsets, np.diff(self.partition_offsets), indices, sizes)
        return compute_routing(indices, sizes)


def sample_values(values: Array) -> Array:
    """An evenly spread sample for `build_router`."""
    return np.asarray(values[sample_indices(values.size // _ROWS_PER_SAMPLED_VALUE + 1, values.size)])


def build_router(column: ColumnName, sample: Array, partition_count: float, min_spread: int) -> Router:
    """A router to about `partition_count` partitions. It spreads a value that fills at least `min_spread` of them."""
    samples_per_partition = max(int(sample.size / max(partition_count, 1)), 1)
    buckets = choose_buckets(as_readonly(sample), samples_per_partition, samples_per_bucket=_SAMPLES_PER_BUCKET)
    sample_counts = np.empty(buckets.first_keys.size, np.uint32)
    find_buckets(buckets.finder, as_readonly(sample), np.empty(sample.size, np.uint16), sample_counts)

    samples_per_partition = max(samples_per_partition, sample.size // _MAX_SPREAD_PARTITIONS)
    is_spread = buckets.is_single & (sample_counts >= min_spread * samples_per_partition) & (partition_count > 1)
    filled_partitions = -(-sample_counts.astype(np.int64) // samples_per_partition)  # Rounded up.
    partitions_per_bucket = np.where(is_spread, filled_partitions, 1)
    return Router(column, buckets, np.r_[0, partitions_per_bucket.cumsum()].astype(np.uint64))
