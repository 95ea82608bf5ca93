"""Grouped metrics: make each group's rows a contiguous segment, and finalise the segments in cache-sized batches.

A batch is described by `offsets`, of shape (segments + 1,): segment i is ``offsets[i]:offsets[i + 1]`` of each column.
"""

import itertools
from collections.abc import Callable

import numpy as np

from fastml._ranking.bucketed_counts import ALL_ITEMS, compute_area
from fastml._ranking.kernels.areas import AREA_ROW, RESULT_ROW_COUNT, AreaKernel, RocArea
from fastml._ranking.kernels.cumulative_counts import write_segment_areas
from fastml._ranking.kernels.mann_whitney import write_mann_whitney_counts
from fastml._ranking.kernels.weighted_targets import Labels, WeightedTargets
from fastml._ranking.score_counts import get_count_buffers
from fastml._runtime.arrays import Array, Columns, ScratchBuffer, as_readonly
from fastml._runtime.pool import BLOCK_VALUES, choose_block_size, map_blocks, map_tasks
from fastml._runtime.simd import VECTOR_BYTES
from fastml._sorting.kernels.hash_table import encode_keys
from fastml._sorting.kernels.keys import write_values
from fastml._sorting.kernels.partition import scatter_rows
from fastml._sorting.partition import BucketedRows
from fastml._sorting.ranks import rank_rows
from fastml._sorting.splitters import compute_keys

# Takes a batch's offsets and its columns, and returns a matrix with one column per segment.
type BatchFinalizer = Callable[..., Array]

# Larger batches do not fit the L2 cache, and smaller ones cause contention for the GIL.
_BATCH_ROWS = 3 << 15
# A segment with this many rows amortises a separate call, which sorts narrower integers.
_MIN_LONG_SEGMENT_ROWS = 1 << 13
# A prefix of this length rejects most unsorted keys without a full pass.
_SORTED_PREFIX_ROWS = 1024
_CLASS_KEYS_BUFFER = ScratchBuffer()
_GROUP_CODES_BUFFER = ScratchBuffer()
_GROUP_KEYS_BUFFER = ScratchBuffer()
_GROUP_SIZES_BUFFER = ScratchBuffer()
_HASH_TABLE_BUFFER = ScratchBuffer()
_SEGMENTS_BUFFER = ScratchBuffer()
_BUCKET_BUFFER = ScratchBuffer()


def compute_segment_areas(
    metric: AreaKernel, offsets: Array, scores: Array, weighted_targets: WeightedTargets
) -> Array:
    """The fields of `Area` for each segment of a batch, as a matrix of shape (RESULT_ROW_COUNT, segments)."""
    segment_count = offsets.size - 1
    if segment_count == 1 and scores.size >= _MIN_LONG_SEGMENT_ROWS:
        return np.array(compute_area(metric, scores, weighted_targets))[:, np.newaxis]
    if isinstance(metric, RocArea) and isinstance(weighted_targets, Labels):
        return _compute_unweighted_roc_areas(offsets, scores, weighted_targets.positive)
    depth = getattr(metric, "depth", ALL_ITEMS)
    ranks, _ = rank_rows(scores, offsets, depth if depth < scores.size else None)
    positive_bins, negative_bins = get_count_buffers(scores.size, np.float64)
    results = np.empty((RESULT_ROW_COUNT, segment_count))
    write_segment_areas(metric, depth, ranks, weighted_targets, offsets, positive_bins, negative_bins, results)
    return results


def _compute_unweighted_roc_areas(offsets: Array, scores: Array, positive: Array) -> Array:
    """Use Mann-Whitney counts, and sort only the segments that have too many pairs for that."""
    keys = compute_keys(scores, VECTOR_BYTES)
    class_keys = _CLASS_KEYS_BUFFER.get_array(keys.size, keys.dtype)
    results = np.empty((RESULT_ROW_COUNT, offsets.size - 1))
    write_mann_whitney_counts(keys, positive, offsets, class_keys, results)
    (skipped_segments,) = np.isnan(results[AREA_ROW]).nonzero()
    for segment in skipped_segments:
        row_slice = slice(offsets[segment], offsets[segment + 1])
        results[:, segment] = compute_area(RocArea(), scores[row_slice], Labels(positive[row_slice]))
    return results


def map_rows(finalize: BatchFinalizer, matrices: Columns) -> Array:
    """Finalise each row of `matrices` as a segment. They must be C-contiguous and have the same shape."""
    row_count, column_count = matrices[0].shape
    offsets = np.arange(row_count + 1) * column_count
    return _map_segments(finalize, offsets, tuple(matrix.ravel() for matrix in matrices))


def map_groups(finalize: BatchFinalizer, keys: Array, columns: Columns) -> tuple[Array, Array]:
    """Finalise the rows of each key as a segment. Return the distinct keys, in unspecified order, and their results."""
    if keys.size <= _BATCH_ROWS:
        return _group_and_finalize(finalize, keys, columns)
    offsets = _find_offsets_if_sorted(keys)
    if offsets is not None:
        return keys[offsets[:-1]], _map_segments(finalize, offsets, columns)
    return _map_bucketed_groups(finalize, keys, columns)


def _map_bucketed_groups(finalize: BatchFinalizer, keys: Array, columns: Columns) -> tuple[Array, Array]:
    """As `map_groups`, for many unsorted rows: partition them by key, and process each bucket as a batch."""
    all_columns = (keys, *columns)
    rows = BucketedRows(keys, [column.dtype for column in all_columns], _BATCH_ROWS)
    map_tasks(lambda block: rows.add_block(block, tuple(column[block] for column in all_columns)), rows.blocks)
    bucket_sizes = rows.get_bucket_sizes()

    def finalize_bucket(bucket: int) -> tuple[Array, Array]:
        row_count = bucket_sizes[bucket]
        if not rows.buckets.is_single[bucket]:
            bucket_keys, *bucket_columns = rows.read_bucket(bucket, row_count, _BUCKET_BUFFER)
            return _group_and_finalize(finalize, bucket_keys, tuple(bucket_columns))
        group_key = np.empty(1, keys.dtype)
        write_values(rows.buckets.first_keys[bucket : bucket + 1], group_key)
        group_columns = rows.read_bucket(bucket, row_count, _BUCKET_BUFFER, first_column=1)
        return group_key, finalize(_build_single_segment_offsets(row_count), *map(as_readonly, group_columns))

    distinct_keys, results = zip(*_map_tasks_by_size(finalize_bucket, bucket_sizes), strict=True)
    return np.concatenate(distinct_keys), np.concatenate(results, axis=1)


def _hash_groups(keys: Array) -> tuple[Array, Array, Array]:
    """As `encode_groups`, but the sizes follow one unused item, so that `scatter_rows` can turn them into offsets."""
    codes = _GROUP_CODES_BUFFER.get_array(keys.size, np.uint32)
    distinct_keys = _GROUP_KEYS_BUFFER.get_array(keys.size, keys.dtype)
    padded_sizes = _GROUP_SIZES_BUFFER.get_array(keys.size + 1, np.uint32)
    # Most batches have far fewer groups than rows, so a small table, which stays in cache, is tried first.
    small_table_size = 1 << (keys.size // 4).bit_length()
    sufficient_table_size = 2 << keys.size.bit_length()
    for table_size in small_table_size, sufficient_table_size:
        table = _HASH_TABLE_BUFFER.get_array(max(table_size, 2), np.uint32)
        group_count = encode_keys(as_readonly(keys), table, codes, distinct_keys, padded_sizes[1:])
        if group_count >= 0:
            break
    return codes, distinct_keys[:group_count], padded_sizes[: group_count + 1]


def encode_groups(keys: Array) -> tuple[Array, Array, Array]:
    """For one batch: each row's group code, each group's key, and each group's row count. All are scratch."""
    codes, distinct_keys, padded_sizes = _hash_groups(keys)
    return codes, distinct_keys, padded_sizes[1:]


def _group_and_finalize(finalize: BatchFinalizer, keys: Array, columns: Columns) -> tuple[Array, Array]:
    """As `map_groups`, for one batch."""
    codes, distinct_keys, offsets = _hash_groups(keys)
    grouped_columns = tuple(_SEGMENTS_BUFFER.get_array(keys.size, column.dtype, i) for i, column in enumerate(columns))
    scatter_rows(codes, tuple(map(as_readonly, columns)), grouped_columns, offsets)
    return distinct_keys.copy(), finalize(offsets, *map(as_readonly, grouped_columns))


def _find_offsets_if_sorted(keys: Array) -> Array | None:
    """The offsets of the runs of equal keys, or None unless `keys` is in ascending order, as it often is in logs."""

    def find_run_ends(block: slice) -> Array | None:
        block_keys = keys[block]
        next_keys = keys[block.start + 1 : block.stop + 1]
        if (next_keys < block_keys).any():
            return None
        block_ends: Array = np.flatnonzero(next_keys != block_keys) + block.start + 1
        return block_ends

    if find_run_ends(slice(0, _SORTED_PREFIX_ROWS)) is None:
        return None
    block_results = map_blocks(find_run_ends, keys.size - 1)
    run_ends = [block_ends for block_ends in block_results if block_ends is not None]
    if len(run_ends) < len(block_results):
        return None
    return np.concatenate([[0], *run_ends, [keys.size]])


def _map_segments(finalize: BatchFinalizer, offsets: Array, columns: Columns) -> Array:
    """Finalise contiguous segments in batches of about equal row counts. A long segment is a batch by itself."""
    boundaries = [0, offsets.size - 1]
    row_count = int(offsets[-1])
    if row_count > _MIN_LONG_SEGMENT_ROWS:
        long_segments = np.flatnonzero(np.diff(offsets) >= _MIN_LONG_SEGMENT_ROWS)
        regular_boundaries = offsets.searchsorted(np.arange(0, row_count, choose_block_size(row_count, _BATCH_ROWS)))
        all_boundaries = np.concatenate([boundaries, regular_boundaries, long_segments, long_segments + 1])
        boundaries = np.unique(all_boundaries).tolist()
    batches = [offsets[first : last + 1] for first, last in itertools.pairwise(boundaries)]

    def finalize_batch(batch_index: int) -> Array:
        batch_offsets = batches[batch_index]
        start = batch_offsets[0]
        end = batch_offsets[-1]
        if batch_offsets.size == 2:
            relative_offsets = _build_single_segment_offsets(end - start)
        else:
            relative_offsets = (batch_offsets - start).astype(np.uint32)
        return finalize(relative_offsets, *(as_readonly(column[start:end]) for column in columns))

    batch_sizes = [batch_offsets[-1] - batch_offsets[0] for batch_offsets in batches]
    return np.concatenate(_map_tasks_by_size(finalize_batch, batch_sizes), axis=1)


def _build_single_segment_offsets(row_count: int) -> Array:
    """The offsets of one segment: uint32 as for other batches, unless `row_count` does not fit."""
    return np.array([0, row_count], np.uint32 if row_count < 1 << 32 else np.int64)


def _map_tasks_by_size[Result](run_task: Callable[[int], Result], row_counts: list[int]) -> list[Result]:
    """Run the tasks that have rows. Small ones run in parallel. Large ones run in sequence, each using all threads."""
    small_tasks = [task for task, row_count in enumerate(row_counts) if 0 < row_count <= BLOCK_VALUES]
    small_results = dict(zip(small_tasks, map_tasks(run_task, small_tasks), strict=True))
    return [
        small_results[task] if task in small_results else run_task(task)
        for task, row_count in enumerate(row_counts)
        if row_count
    ]
