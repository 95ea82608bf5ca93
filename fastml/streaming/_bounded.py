"""Approximate AUC in fixed memory, with guaranteed bounds.

Scores become sort keys, and keys that differ only in their low `shift` bits are in one bin. `shift` grows to keep the
number of bins bounded. Only pairs within a bin have an unknown order, so their weight bounds the error.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._inputs.containers import EXACT_INTEGERS, as_contiguous
from fastml._ranking.bucketed_counts import ScoreBuckets
from fastml._ranking.kernels.bins import compute_binned_auc, find_min_shift, merge_bins
from fastml._ranking.kernels.weighted_targets import build_label_targets
from fastml._ranking.score_counts import ScoreCounts, count_scores
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._sorting.kernels.keys import write_values
from fastml._warnings import warn
from fastml.streaming._base import Accumulator, State, check_has_rows, is_empty_batch
from fastml.streaming._rows import read_score_batch

# A bin takes 25 bytes.
_MAX_BINS = 45_000
# Covers the rounding error of summing millions of weights sequentially.
_ROUNDING_MARGIN = 1e-9
# The number of rows that are counted at once, which bounds the working memory.
_CHUNK_ROWS = 1 << 21
# A short first chunk determines the bins' width, so that each bucket of a later chunk gives few bins.
_FIRST_CHUNK_ROWS = 1 << 17
_MAX_PENDING_ROWS = 1 << 15
# The memory overhead of a pending batch's arrays, as a number of rows.
_BATCH_OVERHEAD_ROWS = 64
_KEY_BITS = 64
_BIN_TOTALS_BUFFER = ScratchBuffer()


@dataclass(frozen=True)
class AucBounds:
    """The exact AUC is from `low` to `high`. `value` is their midpoint."""

    value: float
    low: float
    high: float


class BoundedAuc(Accumulator):
    """Approximate AUC in about 1 MB, with guaranteed bounds, whatever the scores' range and the rate of positives.

    Scores are in the same bin if their leading bits are equal, and it keeps as many bits as fit. Only pairs within a
    bin of several distinct scores have an unknown order. The result does not depend on the order of the batches.

    Examples
    --------
    >>> BoundedAuc().update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).compute().value
    0.75
    """

    def __init__(self, pos_label: Any = None) -> None:
        super().__init__(pos_label=pos_label)
        # From the highest score down: "keys" (bins,) has one key of each bin, "is_single" (bins,) whether that is
        # its only key, and "totals" (bins, 2) its positive and negative weight. "shift" is a scalar.
        self._bins: State = {}
        # Small batches are buffered, because adding any number of rows takes a pass over all the bins.
        self._pending_batches: list[State] = []
        self._pending_row_count = 0

    def update(self, y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch."""
        if is_empty_batch(y_true, sample_weight):
            return self
        batch = read_score_batch(y_true, y_score, sample_weight, self._settings["pos_label"])
        if self._pending_batches and _get_dtypes(batch) != _get_dtypes(self._pending_batches[0]):
            self._flush_pending()
        pending_row_count = self._pending_row_count + batch["score"].size + _BATCH_OVERHEAD_ROWS
        if pending_row_count <= _MAX_PENDING_ROWS and self._bins:
            self._pending_batches.append({name: column.copy() for name, column in batch.items()})
            self._pending_row_count = pending_row_count
        else:
            self._bins = _add_rows(self._get_state(), batch)
        return self

    def compute(self) -> AucBounds:
        """The bounds. With only one class they are NaN, with an `UndefinedMetricWarning`."""
        bins = self._get_state()
        check_has_rows(bool(bins))
        positives, negatives = bins["totals"].T
        total_positives = positives.sum()
        total_negatives = negatives.sum()
        if not (total_positives and total_negatives):
            warn("y_true holds only one class, so ROC AUC is undefined and is given as NaN")
            return AucBounds(math.nan, math.nan, math.nan)
        auc, unordered_fraction = compute_binned_auc(
            bins["totals"], bins["is_single"], total_positives, total_negatives
        )
        max_error = unordered_fraction / 2 + _ROUNDING_MARGIN
        return AucBounds(value=min(auc, 1.0), low=max(auc - max_error, 0), high=min(auc + max_error, 1))

    def _merge_state(self, state: State) -> None:
        _check_bins(state)
        self._bins = _combine_bins(self._bins, state)

    def _get_state(self) -> State:
        self._flush_pending()
        return self._bins

    def _flush_pending(self) -> None:
        batches = self._pending_batches
        if not batches:
            return
        rows = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        self._bins = _add_rows(self._bins, rows)
        self._pending_batches = []
        self._pending_row_count = 0


def _get_dtypes(batch: State) -> list[np.dtype]:
    return [column.dtype for column in batch.values()]


def _check_bins(bins: State) -> None:
    """Validate bins that may come from a file, because the kernels do not check their input."""
    bin_count = bins["keys"].size
    expected_layouts: dict[str, object] = {
        "keys": ((bin_count,), np.uint64),
        "is_single": ((bin_count,), np.bool_),
        "totals": ((bin_count, 2), np.float64),
        "shift": ((), np.uint64),
    }
    layouts = {name: (bins[name].shape, bins[name].dtype) for name in expected_layouts}
    if not bin_count or layouts != expected_layouts or bins["shift"] >= _KEY_BITS:
        raise ValueError("the bins are damaged")


def _add_rows(bins: State, rows: State) -> State:
    """New bins that also count `rows`."""
    row_count = rows["score"].size
    start = 0
    while start < row_count:
        stop = start + (_CHUNK_ROWS if bins else _FIRST_CHUNK_ROWS)
        chunk = {name: as_contiguous(column[start:stop]) for name, column in rows.items()}
        bucket_bins = _bin_chunk(chunk, int(bins["shift"]) if bins else 0)
        bins = _combine_bins(bins, *bucket_bins) if bins else bucket_bins[0]  # The first chunk is a single bucket.
        start = stop
    return bins


def _bin_chunk(chunk: State, min_shift: int) -> list[State]:
    """The bins of each bucket of the chunk's scores."""
    scores = as_contiguous(chunk["score"], np.float64)
    weighted_targets = build_label_targets(chunk["positive"], chunk.get("weight"))
    has_integer_scores = chunk["score"].dtype.kind != "f"
    if scores.size <= _FIRST_CHUNK_ROWS:  # Combining several buckets' bins would cost more than threads save.
        counts = count_scores(scores, weighted_targets, with_keys=True)
        return [_bin_score_counts(counts, has_integer_scores, min_shift)]
    buckets = ScoreBuckets(scores, weighted_targets)

    def bin_bucket(bucket_index: int) -> State:
        return _bin_score_counts(buckets.count_bucket(bucket_index, with_keys=True), has_integer_scores, min_shift)

    return buckets.map_buckets(bin_bucket)


def _bin_score_counts(counts: ScoreCounts, has_integer_scores: bool, min_shift: int) -> State:
    """Start with a bin for each distinct score, and coarsen the bins."""
    threshold_count, cumulative_positives, cumulative_negatives, key_buffer = counts
    if not threshold_count:
        return {}
    keys = key_buffer[:threshold_count]
    totals = _BIN_TOTALS_BUFFER.get_array(2 * threshold_count, np.float64).reshape(-1, 2)
    for column, cumulative in enumerate((cumulative_positives, cumulative_negatives)):
        np.subtract(cumulative[1 : threshold_count + 1], cumulative[:threshold_count], out=totals[:, column])
    if has_integer_scores:  # Distinct large integers may round to the same float.
        scores = np.empty(threshold_count)
        write_values(keys, scores)
        is_single = np.abs(scores) < EXACT_INTEGERS
    else:
        is_single = np.ones(threshold_count, bool)
    return _coarsen_bins(keys, is_single, totals, min_shift)


def _combine_bins(*states: State) -> State:
    """The union of several sets of bins, of which any may be empty."""
    nonempty_states = [state for state in states if state]
    if not nonempty_states:
        return {}
    keys = np.concatenate([state["keys"] for state in nonempty_states])
    is_single = np.concatenate([state["is_single"] for state in nonempty_states])
    totals = np.concatenate([state["totals"] for state in nonempty_states])
    if (keys[1:] < keys[:-1]).any():
        order = keys.argsort(kind="stable")
        keys = keys[order]
        is_single = is_single[order]
        totals = totals.take(order, axis=0)
    min_shift = max(int(state["shift"]) for state in nonempty_states)
    return _coarsen_bins(keys, is_single, totals, min_shift)


def _coarsen_bins(keys: Array, is_single: Array, totals: Array, min_shift: int) -> State:
    """Merge adjacent sorted bins until there are at most `_MAX_BINS`. It overwrites the arrays, and returns copies."""
    bit_length_counts = np.empty(_KEY_BITS + 1, np.int64)
    shift = max(min_shift, find_min_shift(keys, _MAX_BINS, bit_length_counts))
    bin_count = merge_bins(keys, is_single, totals, shift)
    return {
        "keys": keys[:bin_count].copy(),
        "is_single": is_single[:bin_count].copy(),
        "totals": totals[:bin_count].copy(),
        "shift": np.array(shift, np.uint64),
    }
