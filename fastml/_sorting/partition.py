"""Partition rows into buckets by one column's sort keys, so that each bucket can be processed separately, in cache."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from fastml._runtime.arrays import CACHE_LINE, Array, Columns, ScratchBuffer, as_readonly
from fastml._runtime.pool import BLOCK_VALUES, choose_block_size, map_tasks, split_blocks
from fastml._sorting.kernels.partition import find_buckets, gather_bucket, scatter_rows
from fastml._sorting.splitters import choose_buckets

# A block and its working arrays fit a 1 MB L2 cache.
_BLOCK_ROWS = 1 << 16
# From this many buckets on, the length of a bucket's slice of a block matters more, so blocks are larger.
_MIN_BUCKETS_FOR_LARGE_BLOCKS = 256
_LARGE_BLOCK_ROWS = 4 * _BLOCK_ROWS
_BLOCKS_PER_GATHER_TASK = 4
_BUCKET_INDICES_BUFFER = ScratchBuffer()


class BucketedRows:
    """Columns in which each block of rows is reordered by bucket, within the block's own row span.

    That reads the input once and writes memory sequentially. A bucket is then one slice of every block.
    Call `add_block` for each of `blocks`, from any threads, before `get_bucket_sizes` or `read_bucket`.
    """

    def __init__(self, sort_column: Array, dtypes: Sequence[DTypeLike], bucket_rows: int) -> None:
        self.buckets = choose_buckets(sort_column, bucket_rows)
        self._sort_column = sort_column
        row_count = sort_column.size
        bucket_count = self.buckets.first_keys.size
        max_block_rows = _BLOCK_ROWS if bucket_count < _MIN_BUCKETS_FOR_LARGE_BLOCKS else _LARGE_BLOCK_ROWS
        self._block_rows = choose_block_size(row_count, max_block_rows)
        self.blocks = split_blocks(row_count, self._block_rows)
        self._columns = tuple(np.empty(row_count, dtype) for dtype in dtypes)
        self._offset_count = bucket_count + 1
        # The padding prevents false sharing between the threads that process adjacent blocks.
        self._offsets = np.empty((len(self.blocks), self._offset_count + CACHE_LINE), np.uint32)

    def add_block(self, block: slice, columns: Columns) -> tuple[Columns, Array]:
        """Store one block's columns. Return them in bucket order, and the buckets' offsets within the block."""
        bucket_indices = _BUCKET_INDICES_BUFFER.get_array(block.stop - block.start, np.uint16)
        offsets = self._offsets[block.start // self._block_rows, : self._offset_count]
        find_buckets(self.buckets.finder, as_readonly(self._sort_column[block]), bucket_indices, offsets[1:])
        stored_columns = tuple(column[block] for column in self._columns)
        scatter_rows(bucket_indices, tuple(map(as_readonly, columns)), stored_columns, offsets)
        return stored_columns, offsets

    def get_bucket_sizes(self) -> list[int]:
        """The row count of each bucket."""
        total_offsets = self._offsets[:, : self._offset_count].sum(axis=0, dtype=np.int64)
        sizes: list[int] = np.diff(total_offsets).tolist()
        return sizes

    def read_bucket(self, bucket: int, row_count: int, buffer: ScratchBuffer, first_column: int = 0) -> Columns:
        """Copy a bucket's `row_count` rows to `buffer`, in their original order, from `first_column` on."""
        sources = self._columns[first_column:]
        targets = tuple(buffer.get_array(row_count, column.dtype, i) for i, column in enumerate(sources))
        if row_count <= BLOCK_VALUES:
            gather_bucket(sources, self._offsets, self._block_rows, bucket, targets)
            return targets

        slice_sizes = self._offsets[:, bucket + 1] - self._offsets[:, bucket]
        target_offsets = np.cumsum(slice_sizes, dtype=np.int64) - slice_sizes

        def gather_blocks(block_slice: slice) -> None:
            first_block = block_slice.start
            task_sources = tuple(column[first_block * self._block_rows :] for column in sources)
            task_targets = tuple(column[target_offsets[first_block] :] for column in targets)
            gather_bucket(task_sources, self._offsets[block_slice], self._block_rows, bucket, task_targets)

        map_tasks(gather_blocks, split_blocks(len(self.blocks), _BLOCKS_PER_GATHER_TASK))
        return targets
