"""Exact weighted quantiles without a full sort.

One pass sums the weight in each bucket of a sample sort. Only the buckets that contain a quantile are then sorted.
"""

import numpy as np

from fastml._counting.kernels.cells import bincount_cells
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import map_blocks, split_blocks
from fastml._sorting.kernels.partition import find_buckets
from fastml._sorting.splitters import KeyBuckets, choose_buckets

_BLOCK_ROWS = 1 << 16
_BUCKET_ROWS = 1 << 12
_BUCKET_INDICES_BUFFER = ScratchBuffer()


def compute_quantiles(values: Array, weights: Array | None, fractions: Array) -> Array:
    """NumPy's linear quantiles of `values`, which have no NaN. An integer weight counts as that many copies.

    If a positive weight is below 1, the smallest one counts as one copy.
    """
    quantiles, _ = bracket_quantiles(values, weights, fractions)
    return quantiles


def isolate_ties(upper_edges: Array, floors: Array) -> Array:
    """Move bin edges so that a value that fills an entire bin is separated from the rarer values below it.

    Along the last axis, `floors` has the highest value at or below each edge, followed by the maximum value.
    """
    is_tied = floors[..., :-1] == floors[..., 1:]
    edges = np.where(is_tied, np.nextafter(floors[..., :-1], -np.inf), upper_edges)
    return np.ascontiguousarray(np.minimum.accumulate(edges[..., ::-1], axis=-1)[..., ::-1])


def bracket_quantiles(values: Array, weights: Array | None, fractions: Array) -> tuple[Array, Array]:
    """The result of `compute_quantiles`, and the highest value at or below each quantile."""
    total_weight = float(values.size)
    copy_weight = 1.0
    if weights is not None:
        total_weight = float(weights.sum(dtype=np.float64))
        copy_weight = max(_find_min_positive_weight(weights), total_weight * 2.0**-40)
    max_rank = total_weight / copy_weight - 1
    ranks = fractions * max_rank
    lower_ranks = np.floor(ranks)
    upper_ranks = np.minimum(lower_ranks + 1, max_rank)
    # Target the middle of each copy, so that rounding in the cumulative weights cannot select its neighbour.
    target_weights = (np.r_[lower_ranks, upper_ranks] + 0.5) * copy_weight
    lower, upper = np.split(_select_by_weight(values, weights, target_weights).astype(np.float64), 2)
    remainders = ranks - lower_ranks
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = upper - lower
        interpolated = np.where(remainders < 0.5, lower + gaps * remainders, upper - gaps * (1 - remainders))
    return np.where(np.isfinite(interpolated), interpolated, lower), lower


def _find_min_positive_weight(weights: Array) -> float:
    """The smallest positive weight, or 1 if that is smaller."""
    return float(min(map_blocks(lambda block: weights[block].min(initial=1, where=weights[block] > 0), weights.size)))


def _select_by_weight(values: Array, weights: Array | None, target_weights: Array) -> Array:
    """For each of `target_weights`, the lowest value whose cumulative weight exceeds it."""
    if values.size <= _BLOCK_ROWS:
        return _select_by_sorting(values, weights, target_weights)
    buckets = choose_buckets(values, _BUCKET_ROWS)
    block_weights = map_blocks(
        lambda block: _sum_bucket_weights(buckets, values, weights, block), values.size, _BLOCK_ROWS
    )
    bucket_weights = np.sum(block_weights, axis=0)
    ascending_buckets = np.flatnonzero(bucket_weights)[::-1]  # Bucket 0 has the highest values.
    cumulative_weights = bucket_weights[ascending_buckets].cumsum()
    bucket_ranks = np.minimum(cumulative_weights.searchsorted(target_weights, "right"), ascending_buckets.size - 1)
    is_required = np.zeros(bucket_weights.size, bool)
    is_required[ascending_buckets[bucket_ranks]] = True
    candidates, candidate_weights = _gather_buckets(buckets, is_required, values, weights)
    skipped_weights = np.where(is_required[ascending_buckets], 0, bucket_weights[ascending_buckets]).cumsum()
    return _select_by_sorting(candidates, candidate_weights, target_weights - skipped_weights[bucket_ranks])


def _gather_buckets(
    buckets: KeyBuckets, is_required: Array, values: Array, weights: Array | None
) -> tuple[Array, Array]:
    """The values in the buckets that `is_required` marks, and their weights."""
    has_frequent_value = buckets.is_single[is_required].any()

    def gather_block(block: slice) -> tuple[Array, Array]:
        bucket_indices, _ = _assign_buckets(buckets, values[block])
        rows = np.flatnonzero(is_required.take(bucket_indices))
        row_weights = np.ones(rows.size) if weights is None else weights[block][rows]
        if not has_frequent_value:
            return values[block][rows], row_weights
        distinct, codes = np.unique(values[block][rows], return_inverse=True)  # Merging ties saves memory.
        return distinct, np.bincount(codes, row_weights, distinct.size)

    block_values, block_weights = zip(*map_blocks(gather_block, values.size, _BLOCK_ROWS), strict=True)
    return np.concatenate(block_values), np.concatenate(block_weights)


def _assign_buckets(buckets: KeyBuckets, values: Array) -> tuple[Array, Array]:
    """Each value's bucket index, in a scratch buffer, and each bucket's row count."""
    bucket_indices = _BUCKET_INDICES_BUFFER.get_array(values.size, np.uint16)
    row_counts = np.empty(buckets.first_keys.size, np.uint32)
    find_buckets(buckets.finder, values, bucket_indices, row_counts)
    return bucket_indices, row_counts


def _sum_bucket_weights(buckets: KeyBuckets, values: Array, weights: Array | None, block: slice) -> Array:
    """The weight of the rows of `block` in each bucket."""
    bucket_indices, row_counts = _assign_buckets(buckets, values[block])
    if weights is None:
        return row_counts.astype(np.float64)
    bucket_weights = np.zeros((1, row_counts.size))
    bincount_cells(bucket_indices, weights[block], bucket_weights)
    return np.asarray(bucket_weights[0])


def _select_by_sorting(values: Array, weights: Array | None, target_weights: Array) -> Array:
    """`_select_by_weight`, by a full sort."""
    if weights is None:
        return np.sort(values)[target_weights.astype(np.intp)]
    order = values.argsort()
    cumulative_weights = weights[order].cumsum(dtype=np.float64)
    last_weighted_rank = cumulative_weights.searchsorted(cumulative_weights[-1])
    ranks = np.minimum(cumulative_weights.searchsorted(target_weights, "right"), last_weighted_rank)
    return np.asarray(values[order[ranks]])


def find_few_values(values: Array, weights: Array | None, max_count: int) -> Array | None:
    """The sorted distinct values with nonzero weight, or None if there are more than `max_count`."""
    distinct = values[:0]
    for block in split_blocks(values.size, _BLOCK_ROWS):
        weighted_values = values[block] if weights is None else values[block][weights[block] > 0]
        distinct = np.union1d(distinct, weighted_values[~np.isin(weighted_values, distinct)])
        if distinct.size > max_count:
            return None
    return distinct
