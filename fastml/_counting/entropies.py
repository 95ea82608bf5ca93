"""Compute entropies and divergences, in nats, from counts."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._counting.histogram import Histogram
from fastml._counting.kernels.entropies import (
    CrossEntropy,
    Measure,
    compute_table_entropies,
    measure_rows,
    sum_counts,
    sum_terms,
)
from fastml._inputs.containers import as_contiguous
from fastml._runtime.arrays import Array, as_readonly
from fastml._runtime.pool import map_blocks

# A float, or an array of them. Which one depends on the input, so a union would force every caller to narrow it.
type FloatOrArray = Any

_BLOCK_VALUES = 1 << 16
ENTROPY = CrossEntropy()


class Entropies(NamedTuple):
    """H(X), H(Y) and H(X, Y). They are floats, or arrays that broadcast."""

    x: FloatOrArray
    y: FloatOrArray
    joint: FloatOrArray

    @property
    def mutual_information(self) -> FloatOrArray:
        """I(X; Y), clipped to [0, min(H(X), H(Y))], which rounding or a bias correction could exceed."""
        if type(self.joint) is float:
            return max(min(self.x + self.y - self.joint, self.x, self.y), 0.0)
        return np.clip(self.x + self.y - self.joint, 0, np.minimum(self.x, self.y))

    @property
    def conditional(self) -> float:
        """H(Y | X)."""
        return float(self.y - self.mutual_information)


def measure_distributions(measure: Measure, p: Array, q: Array | None) -> Array | None:
    """`measure` of each row of `p` against that row of `q`, or against itself. None if a row is not a distribution.

    The matrices may have any layout, because only one block at a time is made contiguous.
    """
    row_count, width = p.shape
    results = np.empty(row_count)
    if p.size <= _BLOCK_VALUES:
        is_valid = measure_rows(measure, as_contiguous(p), None if q is None else as_contiguous(q), results)
        return results if is_valid else None
    if width > 4 * _BLOCK_VALUES:
        for row in range(row_count):
            results[row] = _measure_long_row(measure, p[row], None if q is None else q[row])
        return None if np.isnan(results).any() else results

    def measure_block(block: slice) -> bool:
        q_block = None if q is None else as_contiguous(q[block])
        return measure_rows(measure, as_contiguous(p[block]), q_block, results[block])

    return results if all(map_blocks(measure_block, row_count, _BLOCK_VALUES // width)) else None


def _measure_long_row(measure: Measure, p: Array, q: Array | None) -> float:
    """`measure` of one distribution, computed in parallel blocks. NaN if the counts are invalid."""
    p_total = _sum_long_row(p)
    q_total = p_total if q is None else _sum_long_row(q)
    if not (0 < p_total < math.inf and 0 < q_total < math.inf):
        return math.nan

    def sum_block(block: slice) -> float:
        q_block = None if q is None else as_contiguous(q[block])
        return sum_terms(measure, as_contiguous(p[block]), q_block, p_total, q_total)

    return max(math.fsum(map_blocks(sum_block, p.size, _BLOCK_VALUES)), 0.0)


def _sum_long_row(counts: Array) -> float:
    return sum(map_blocks(lambda block: sum_counts(as_contiguous(counts[block])), counts.size, 2 * _BLOCK_VALUES))


def compute_miller_madow(counts: Array) -> Array:
    """The Miller-Madow bias correction to add to the entropy of each row of `counts`."""
    occupied_counts = np.count_nonzero(counts, axis=-1)
    totals = counts.sum(axis=-1, dtype=np.float64)
    if np.any(totals < occupied_counts):
        raise ValueError("the Miller-Madow correction needs counts of rows, not probabilities or small weights")
    return np.asarray((occupied_counts - 1) / (2 * totals))


def compute_entropy(counts: Array, is_corrected: bool = False) -> float:
    """The entropy of valid counts with a positive sum. `is_corrected` applies the Miller-Madow correction."""
    row = counts.reshape(1, -1)
    entropies = measure_distributions(ENTROPY, row, None)
    assert entropies is not None
    return float(entropies[0] + compute_miller_madow(row[0]) if is_corrected else entropies[0])


def compute_entropies(joint: Histogram, is_corrected: bool = False) -> Entropies:
    """The entropies of a histogram with two axes and a positive total weight."""
    table = joint.values
    if joint.cells is None and not is_corrected:
        return Entropies(*compute_table_entropies(as_readonly(table), np.empty(len(table)), np.empty(table.shape[1])))
    return Entropies(
        x=compute_entropy(joint.margin(0), is_corrected),
        y=compute_entropy(joint.margin(1), is_corrected),
        joint=compute_entropy(table, is_corrected),
    )
