"""Rank the rows within each segment of a batch, by descending score."""

import numpy as np

from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._sorting.kernels.ranks import (
    RANK_MARGIN,
    find_false_ties,
    pack_long_segments,
    rank_long_segments,
    rank_short_segments,
)
from fastml._sorting.splitters import compute_keys

_RANKS_BUFFER = ScratchBuffer()
_CANDIDATE_KEYS_BUFFER = ScratchBuffer()
_CANDIDATE_RANKS_BUFFER = ScratchBuffer()
_ENTRIES_BUFFER = ScratchBuffer()
_TIED_ROWS_BUFFER = ScratchBuffer()
_RUN_OFFSETS_BUFFER = ScratchBuffer()


def rank_rows(scores: Array, offsets: Array, depth: int | None = None) -> tuple[Array, Array]:
    """Each row's rank (the number of higher scores in its segment) and its sort key, both in scratch.

    With a `depth`, a row whose rank is at least `depth` may get any rank from `depth` on.
    """
    keys = compute_keys(scores, RANK_MARGIN)
    ranks = _RANKS_BUFFER.get_array(keys.size, np.uint32)
    _rank_keys(keys, offsets, depth, ranks)
    return ranks[: scores.size], keys[: scores.size]


def _rank_keys(keys: Array, offsets: Array, depth: int | None, ranks: Array) -> None:
    """Write each key's rank within its segment. `keys` and `ranks` are padded by `RANK_MARGIN`."""
    long_segments = np.empty(offsets.size, np.uint32)
    candidate_keys = _CANDIDATE_KEYS_BUFFER.get_array(keys.size, keys.dtype)
    candidate_ranks = _CANDIDATE_RANKS_BUFFER.get_array(keys.size, np.uint32)
    long_count = rank_short_segments(keys, offsets, depth, (candidate_keys, candidate_ranks), ranks, long_segments)
    if not long_count:
        return

    long_segments = long_segments[:long_count]
    entries = _ENTRIES_BUFFER.get_array(keys.size, np.uint64)
    entry_count, is_truncated = pack_long_segments(keys, offsets, long_segments, entries)
    entries[:entry_count].sort()
    rank_long_segments(entries, offsets, long_segments, ranks)
    if not is_truncated:
        return

    tied_rows = _TIED_ROWS_BUFFER.get_array(entry_count, np.uint32)
    run_offsets = _RUN_OFFSETS_BUFFER.get_array(entry_count, np.uint32)
    run_count = find_false_ties(entries, keys, offsets, long_segments, tied_rows, run_offsets)
    if run_count:
        # Both are copied, because the recursive call reuses the buffers.
        rows = tied_rows[: run_offsets[run_count]].astype(np.intp)
        _resolve_false_ties(keys, rows, run_offsets[: run_count + 1].copy(), ranks)


def _resolve_false_ties(keys: Array, rows: Array, run_offsets: Array, ranks: Array) -> None:
    """Rank each run of `rows` as a separate segment. Its keys are close together, so fewer bits are truncated."""
    run_keys = np.append(keys[rows], np.zeros(RANK_MARGIN, keys.dtype))
    run_ranks = np.empty(run_keys.size, np.uint32)
    _rank_keys(run_keys, run_offsets, None, run_ranks)
    ranks[rows] += run_ranks[: rows.size]
