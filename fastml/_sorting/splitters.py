"""Choose a sample sort's splitters, so that the buckets between them have about equal row counts."""

from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._sorting.kernels.keys import get_key_dtype, write_keys
from fastml._sorting.kernels.partition import BucketFinder

# This oversampling factor keeps a bucket's size within about 20% of the target.
_SAMPLES_PER_BUCKET = 32
# With more, a bucket's slice of a block would be shorter than a few cache lines.
_MAX_BUCKETS = 1024
# An index into both halves of the cell table fits 16 bits, and the entries in use stay in the L1 and L2 caches.
_CELL_COUNT_BITS = 14
_INVERSE_GOLDEN_RATIO = 0.6180339887498949
_KEYS_BUFFER = ScratchBuffer()


class KeyBuckets(NamedTuple):
    """Consecutive intervals that cover all sort keys. The keys of one bucket have the same top bit."""

    first_keys: Array  # (buckets,)
    is_single: Array  # (buckets,). Whether a bucket is one frequent key, whose rows need no sorting or grouping.
    finder: BucketFinder


def compute_keys(values: Array, margin: int = 0) -> Array:
    """The values' sort keys, in scratch, followed by `margin` items of padding."""
    keys = _KEYS_BUFFER.get_array(values.size + margin, get_key_dtype(values))
    write_keys(as_readonly(values), keys)
    return keys


def sample_indices(sample_size: int, row_count: int) -> Array:
    """A golden-ratio sequence of row indices, which covers the rows evenly and does not alias with periodic data."""
    return (np.arange(sample_size) * _INVERSE_GOLDEN_RATIO % 1 * row_count).astype(np.intp)


def choose_buckets(values: Array, bucket_rows: int, samples_per_bucket: int = _SAMPLES_PER_BUCKET) -> KeyBuckets:
    """Buckets of about `bucket_rows` rows. The sample only affects speed: any splitters give the correct result."""
    bucket_count = min(max(values.size // bucket_rows, 2), _MAX_BUCKETS)
    sample_rows = sample_indices(bucket_count * samples_per_bucket, values.size)
    sample_keys = np.sort(compute_keys(values[sample_rows]))
    splitter_ranks = np.arange(1, bucket_count) * samples_per_bucket
    splitters = sample_keys[splitter_ranks]
    # A key that fills a bucket's entire sample gets a single-key bucket.
    frequent_keys = splitters[splitters == sample_keys[splitter_ranks + samples_per_bucket - 1]]

    min_key, max_key, cell_bits = _choose_cells(splitters)
    # Align each splitter to its cell's edge, unless that would move many rows into the next bucket.
    aligned_splitters = splitters >> cell_bits << cell_bits
    moved_counts = splitter_ranks - sample_keys.searchsorted(aligned_splitters)
    splitters = np.where(moved_counts < samples_per_bucket // 2, aligned_splitters, splitters)

    key_dtype = sample_keys.dtype
    largest_key = np.iinfo(key_dtype).max
    top_bit = largest_key // 2 + 1
    fixed_splitters = np.array([0, top_bit], key_dtype)
    first_keys = np.unique(np.concatenate([fixed_splitters, splitters, frequent_keys, frequent_keys + 1]))
    is_single = np.append(np.diff(first_keys) == 1, first_keys[-1] == largest_key)
    return KeyBuckets(first_keys, is_single, _build_finder(first_keys, top_bit, min_key, max_key, cell_bits))


def _choose_cells(splitters: Array) -> tuple[int, int, int]:
    """The lowest and the highest key that the cells cover, and the base-2 logarithm of a cell's width.

    Keys outside those bounds are clamped into the end cells, so the cells extend beyond the splitters.
    """
    first_splitter = int(splitters[0])
    max_key = min(int(splitters[-1]) + 1, np.iinfo(splitters.dtype).max)
    cell_bits = max((max_key - first_splitter).bit_length() - _CELL_COUNT_BITS, 0)
    min_key = max((first_splitter >> cell_bits) - 1, 0) << cell_bits
    return min_key, max_key, cell_bits


def _build_finder(first_keys: Array, top_bit: int, min_key: int, max_key: int, cell_bits: int) -> BucketFinder:
    """Tabulate the number of splitters at or before each cell's edge. Splitters inside cells need a binary search."""
    relative_splitters = first_keys[(first_keys != 0) & (first_keys != top_bit)] - min_key
    cell_count = ((max_key - min_key) >> cell_bits) + 1
    splitter_cells = (relative_splitters >> cell_bits).astype(np.intp)
    is_inside_cell = (relative_splitters & ((1 << cell_bits) - 1)) != 0
    cells_per_bucket = np.diff(splitter_cells + is_inside_cell, prepend=0, append=cell_count)
    max_splitters_per_cell = int(np.bincount(splitter_cells[is_inside_cell], minlength=1).max())
    splitter_counts = np.repeat(np.arange(cells_per_bucket.size, dtype=np.uint16), cells_per_bucket)
    # A key with the top bit also follows the fixed splitter at `top_bit`.
    first_buckets = np.concatenate([splitter_counts, splitter_counts + 1])
    bounds = np.array([min_key, max_key], first_keys.dtype)
    return BucketFinder(first_buckets, first_keys, bounds, cell_bits, max_splitters_per_cell.bit_length())
