"""The state of a calibration curve: the sums of weights, targets and scores in each bin of scores."""

import numpy as np

from fastml._counting.axes import build_bin_indexer
from fastml._counting.kernels.cells import accumulate_calibration
from fastml._inputs.targets import PairedLabels
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import map_blocks

_BLOCK_ROWS = 1 << 17
_BIN_INDICES_BUFFER = ScratchBuffer()


def sum_calibration_bins(
    targets: Array | PairedLabels, scores: Array, weights: Array | None, inner_edges: Array, lowest: float = 0.0
) -> Array | None:
    """An array of shape (bins, 3): each bin's weight, its weight of positives, and its weighted sum of scores.

    A bin includes its upper edge. Returns None if `PairedLabels` contain a third label.
    """
    thresholds = np.concatenate([[lowest], np.nextafter(inner_edges, np.inf)])
    write_bin_indices = build_bin_indexer(scores, thresholds)

    def sum_block(block: slice) -> Array | None:
        block_targets = targets.read_targets(block) if isinstance(targets, PairedLabels) else targets[block]
        if block_targets is None:
            return None
        bin_indices = _BIN_INDICES_BUFFER.get_array(block_targets.size, np.uint32)
        write_bin_indices(block, bin_indices)
        block_weights = None if weights is None else weights[block]
        sums = np.zeros((2, thresholds.size + 1, 2, 2))
        accumulate_calibration(bin_indices, block_targets, scores[block], block_weights, sums)
        return sums

    results = map_blocks(sum_block, scores.size, max(_BLOCK_ROWS, 256 * thresholds.size))
    block_sums = [sums for sums in results if sums is not None]
    if len(block_sums) < len(results):
        return None
    totals = np.add.reduce(np.concatenate(block_sums))[1:]  # Index 0 is for scores below `lowest`.
    (negative_weights, negative_scores), (positive_weights, positive_scores) = totals.transpose(1, 2, 0)
    return np.array([negative_weights + positive_weights, positive_weights, negative_scores + positive_scores]).T


def compute_calibration_points(sums: Array) -> tuple[Array, Array]:
    """The fraction of positives and the mean score in each non-empty bin of `sum_calibration_bins`."""
    weights, positive_weights, score_sums = sums[sums[:, 0] > 0].T
    return positive_weights / weights, score_sums / weights
