"""The distribution step of a sample sort: move rows into buckets of keys, one cache-sized block at a time."""

from typing import NamedTuple

from fastml._runtime.arrays import Array, Columns
from fastml._runtime.hashing import GOLDEN_RATIO_MULTIPLIER
from fastml._runtime.jit import as_signed, as_unsigned, kernel
from fastml._runtime.memory import copy_rows, fill_zeros, get_item_bits, get_span, prefetch
from fastml._runtime.simd import select
from fastml._sorting.kernels.keys import to_sort_key

# Far enough ahead to hide the memory latency, when a bucket's slice of a block is a few cache lines.
_PREFETCH_BLOCKS = 4
# A scatter writes more streams than the hardware prefetcher tracks. Software prefetching halves its time.
_PREFETCH_ROWS = 24
# The same distance for one column of any width: 24 items of 32 bits.
_PREFETCH_BITS = 768


class BucketFinder(NamedTuple):
    """Maps a key to its bucket. A table of equal-width cells gives the first candidate, and a binary search follows."""

    first_buckets: Array  # (2 * cells,). For keys without the top bit, and then for keys with it.
    first_keys: Array  # (buckets,)
    bounds: Array  # (2,). The first key of the first cell, and the last key of the last cell.
    cell_bits: int  # The base-2 logarithm of a cell's width.
    search_iterations: int  # Usually 0, because splitters are aligned to cell edges where possible.


@kernel
def find_buckets(finder: BucketFinder, values: Array, bucket_indices: Array, counts: Array) -> None:
    """Write each value's bucket to `bucket_indices`, and each bucket's row count to `counts`.

    `values` and `bucket_indices` have shape (rows,), and `counts` has shape (buckets,).
    """
    min_key = finder.bounds[0]
    max_key = finder.bounds[1]
    # Numba widens all arithmetic to 64 bits. Narrowing each result lets LLVM undo that.
    narrow = finder.bounds.dtype.type
    key_bits = as_signed(get_item_bits(finder.bounds))
    first_buckets = finder.first_buckets
    cell_bits = narrow(finder.cell_bits & (key_bits - 1))
    cell_count = narrow(first_buckets.size // 2)
    for row in range(values.size):
        key = to_sort_key(values[row])
        clamped_key = select(key < min_key, min_key, select(key < max_key, key, max_key))
        cell = narrow(narrow(clamped_key - min_key) >> cell_bits)
        top_bit = narrow(key >> as_unsigned(key_bits - 1))
        bucket_indices[row] = narrow(cell + narrow(top_bit * cell_count))
    for row in range(values.size):
        bucket_indices[row] = first_buckets[bucket_indices[row]]

    last_bucket = as_unsigned(counts.size - 1)
    for row in range(values.size if finder.search_iterations else 0):  # Skipped if the table is exact.
        key = to_sort_key(values[row])
        bucket = as_unsigned(bucket_indices[row])
        for bit in range(finder.search_iterations - 1, -1, -1):
            probe = bucket + as_unsigned(1 << bit)
            probe = select(probe < last_bucket, probe, last_bucket)
            bucket = select(key < finder.first_keys[probe], bucket, probe)
        bucket_indices[row] = bucket

    fill_zeros(counts, counts.size)
    for row in range(values.size):  # A separate loop, so that no load waits for the address of a count's store.
        counts[bucket_indices[row]] += 1


@kernel
def scatter_rows(bucket_indices: Array, sources: Columns, targets: Columns, offsets: Array) -> None:
    """Copy the rows of `sources` to `targets` in bucket order, as a stable counting sort.

    `bucket_indices` and all columns have shape (rows,), and `offsets` has shape (buckets + 1,).
    ``offsets[1:]`` holds each bucket's row count on entry, and its end offset on return.
    """
    cursors = get_span(offsets, 1, offsets.size - 1)
    offsets[0] = 0
    start = 0
    for bucket in range(cursors.size):
        row_count = cursors[bucket]
        cursors[bucket] = start
        start += row_count
    for row in range(bucket_indices.size):
        row_bucket = bucket_indices[row]
        destination = cursors[row_bucket]
        cursors[row_bucket] = destination + 1
        copy_rows(sources, row, targets, destination, 1)
        prefetch(targets, destination + _PREFETCH_ROWS)


@kernel
def gather_bucket(sources: Columns, offsets: Array, block_rows: int, bucket: int, targets: Columns) -> None:
    """Concatenate one bucket's slice of every block of `sources` into `targets`.

    `offsets` has shape (blocks, at least buckets + 1), and is relative to each block's first row.
    """
    copied_count = 0
    block_count = offsets.shape[0]
    for block in range(block_count):
        prefetched_block = block + _PREFETCH_BLOCKS
        if prefetched_block < block_count:
            prefetch(sources, prefetched_block * block_rows + offsets[prefetched_block, bucket])
        start = offsets[block, bucket]
        row_count = offsets[block, bucket + 1] - start
        copy_rows(sources, block * block_rows + start, targets, copied_count, row_count)
        copied_count += row_count


@kernel
def spread_rows(
    bucket_indices: Array, first_partitions: Array, partition_counts: Array, partition_indices: Array, row_counts: Array
) -> None:
    """Distribute each bucket's rows evenly over its consecutive partitions, and count each partition's rows.

    `bucket_indices` and the output `partition_indices` have shape (rows,), and may be the same array.
    `first_partitions` and `partition_counts` are indexed by bucket. The output `row_counts` has shape (partitions,).
    """
    fill_zeros(row_counts, row_counts.size)
    for row in range(bucket_indices.size):
        bucket = bucket_indices[row]
        first_partition = first_partitions[bucket]
        row_hash = as_unsigned(row) * GOLDEN_RATIO_MULTIPLIER >> as_unsigned(32)
        partition = first_partition + row_hash * partition_counts[bucket] // as_unsigned(1 << 32)
        partition_indices[row] = partition
        row_counts[partition] += 1


@kernel
def write_destinations(partition_indices: Array, cursors: Array, destinations: Array) -> None:
    """Write each row's index after a stable sort by partition.

    `partition_indices` and `destinations` have shape (rows,). `cursors` holds each partition's start offset on entry,
    and its end offset on return.
    """
    for row in range(partition_indices.size):
        destinations[row] = cursors[partition_indices[row]]
        cursors[partition_indices[row]] += 1


@kernel
def scatter_column(source: Array, destinations: Array, target: Array) -> None:
    """Compute ``target[destinations] = source``, where `source` and `destinations` have shape (rows,).

    Unlike `scatter_rows`, it compiles once per item width, for any number of columns.
    """
    for row in range(source.size):
        target[destinations[row]] = source[row]
        prefetch((target,), destinations[row] + _PREFETCH_BITS // get_item_bits(source))
