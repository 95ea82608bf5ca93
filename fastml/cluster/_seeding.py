"""Greedy k-means++ (Arthur and Vassilvitskii, 2007).

Each step draws a few candidate rows with probability proportional to w·D, where D is the squared distance to the
nearest centre so far, and keeps the one that lowers the potential Σ w·D most.

One pass of the distance filter bounds the gains of a batch of candidates, for several steps. A candidate that was
drawn before D fell is accepted with probability D_now / D_then. This rejection sampling makes it an exact draw from
the current distribution. Candidates that are too few for a step stay pending, and the next pass does not filter them
again.
"""

from collections.abc import Callable

import numpy as np

from fastml._inputs.matrices import Random
from fastml._linalg.transpose import RowBlock
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import choose_block_size, map_tasks, split_blocks
from fastml._runtime.simd import LANES
from fastml.cluster._distance_filter import split_filter_blocks
from fastml.cluster._tiled_rows import TiledRows
from fastml.cluster.kernels.distances import write_assigned_distances
from fastml.cluster.kernels.seeding import (
    BATCH_SIZE,
    SEGMENT_SIZE,
    TIE_FACTOR,
    SeedingRows,
    add_best_center,
    add_center,
    add_exact_gains,
    bound_gains,
    draw_rows,
    sum_potentials,
)
from fastml.cluster.kernels.tiles import CENTER_UNROLL, TILE_SIZE

# Up to this many multiplications per step, exact distances cost less than the calls that the filter needs.
_MAX_EXHAUSTIVE_PRODUCTS = 150_000
# It holds both scratch arrays of `bound_gains`, and is large enough for `ScratchBuffer` to align it.
_BOUNDS_SCRATCH_SIZE = 8192
_BOUNDS_BUFFER = ScratchBuffer()
_ROW_INDICES_BUFFER = ScratchBuffer()


def choose_seed_rows(
    tiled_rows: TiledRows, weights: Array | None, center_count: int, trial_count: int, random: Random
) -> Array:
    """Return the indices of `center_count` rows to start from. Each step compares `trial_count` candidates."""
    seeder = Seeder(tiled_rows, weights)
    chosen_rows = seeder.draw_rows(random.random(1)).tolist()
    seeder.set_first_center(chosen_rows[0])
    row_count, width = tiled_rows.filter.rows.shape
    is_small = row_count * (width + 8) * trial_count <= _MAX_EXHAUSTIVE_PRODUCTS
    while len(chosen_rows) < center_count and seeder.has_potential():
        if is_small:
            drawn_rows = seeder.draw_rows(random.random(trial_count))
            chosen_rows.append(seeder.choose_exhaustively(drawn_rows))
            continue
        remaining_count = center_count - len(chosen_rows)
        draw_count = _choose_draw_count(len(chosen_rows), remaining_count, trial_count, len(seeder.pending))
        drawn_rows = seeder.draw_rows(random.random(draw_count))
        chosen_rows += seeder.choose_centers(drawn_rows, random.random(draw_count), trial_count, remaining_count)
    # With fewer distinct rows than centres, the remaining centres repeat the first.
    return np.array(chosen_rows + [chosen_rows[0]] * (center_count - len(chosen_rows)))


def _choose_draw_count(chosen_count: int, remaining_count: int, trial_count: int, pending_count: int) -> int:
    """Return the number of new candidates for the next pass."""
    # An early centre lowers D for many rows, so most candidates that were drawn before it would be rejected.
    step_count = min(1 + chosen_count // 3, remaining_count)
    batch_size = trial_count
    if step_count > 1:  # A quarter more are drawn, to replace those that are rejected.
        batch_size = max(min(trial_count * step_count * 5 // 4, BATCH_SIZE), trial_count)
    draw_count = batch_size - pending_count
    # The filter's cost is per `CENTER_UNROLL` candidates, so round down if enough remain for a step.
    rounded_count = draw_count - draw_count % CENTER_UNROLL
    return rounded_count if rounded_count + pending_count >= trial_count else draw_count


class Seeder:
    """The state of k-means++: each row's D, each segment's potential, and a batch of candidates.

    Attributes
    ----------
    min_distances : ndarray
        D for each row, padded with zeros to a multiple of `TILE_SIZE`. It is 1 before the first centre is set.
    pending : list of int
        The batch indices of the candidates that are neither used nor rejected, in the order that they were drawn.
    """

    def __init__(self, tiled_rows: TiledRows, weights: Array | None) -> None:
        tiled_rows.restore_order()
        self._tiled_rows = tiled_rows
        self._rows = tiled_rows.filter.rows
        row_count, width = self._rows.shape
        padded_count = -(-row_count // TILE_SIZE) * TILE_SIZE
        self.min_distances = np.zeros(padded_count)
        self.min_distances[:row_count] = 1
        self._row_masks = np.empty(padded_count, np.uint32)
        self._weights: Array | None = None
        if weights is not None:
            self._weights = np.zeros(padded_count)
            np.divide(weights, weights.max(), out=self._weights[:row_count], dtype=np.float64)
        self._potentials = np.empty(-(-row_count // SEGMENT_SIZE))
        self._scan_order = np.arange(SEGMENT_SIZE) if row_count > SEGMENT_SIZE else _order_by_values(self._rows)
        # The exact passes read few rows, so their blocks are larger than the filter's.
        max_block_size = min(max(2**22 // width // SEGMENT_SIZE, 1), 64) * SEGMENT_SIZE
        self._blocks = split_blocks(row_count, choose_block_size(row_count, max_block_size, SEGMENT_SIZE))

        self.pending: list[int] = []
        self._candidate_rows = np.zeros(BATCH_SIZE, np.intp)
        self._rejection_distances = np.zeros(BATCH_SIZE)  # A candidate is rejected once its D falls to this.
        self._gain_bounds = np.zeros((2, BATCH_SIZE))  # Lower and upper.
        map_tasks(self._update_potentials, self._blocks)

    def set_first_center(self, row: int) -> None:
        """Set D to the squared distance from one `row`."""
        center = self._rows[row : row + 1].astype(np.float64)

        def measure_block(row_slice: slice) -> None:
            labels = np.zeros(row_slice.stop - row_slice.start, np.int32)
            write_assigned_distances(self._rows[row_slice], center, labels, self.min_distances[row_slice])
            self._update_potentials(row_slice)

        map_tasks(measure_block, self._blocks)

    def has_potential(self) -> bool:
        """Return whether any row of positive weight differs from every centre."""
        return bool(self._potentials.any())

    def draw_rows(self, uniforms: Array) -> Array:
        """Draw one row index for each value in `uniforms`, with probability proportional to w·D."""
        drawn_rows = np.empty(uniforms.size, np.intp)
        draw_rows(self.min_distances, self._weights, self._potentials.cumsum(), self._scan_order, uniforms, drawn_rows)
        return drawn_rows

    def choose_centers(self, drawn_rows: Array, uniforms: Array, trial_count: int, max_steps: int) -> list[int]:
        """Add `drawn_rows` to the batch, and run up to `max_steps` greedy steps. Return the chosen rows' indices.

        `uniforms` has one value per drawn row, for the rejection sampling.
        """
        if drawn_rows.size > BATCH_SIZE:  # One step has more trials than a batch holds, so run a tournament.
            batches = np.array_split(drawn_rows, -(-drawn_rows.size // BATCH_SIZE))
            winners = np.array([self._find_best_row(batch) for batch in batches])
            return self.choose_centers(winners, uniforms[: len(winners)], len(winners), max_steps=1)
        candidates, new_indices = self._add_candidates(drawn_rows)
        self._rejection_distances[new_indices] = uniforms * self.min_distances[drawn_rows]
        chosen_rows: list[int] = []
        while len(self.pending) >= trial_count and len(chosen_rows) < max_steps:
            best_index = self._find_best_candidate(candidates, self.pending[:trial_count])
            remaining = self.pending[trial_count:]
            chosen_rows.append(int(self._candidate_rows[best_index]))
            self._gain_bounds -= self._run_exact_pass(add_center, candidates, best_index, _to_mask(remaining))
            is_accepted = (self._rejection_distances < self.min_distances[self._candidate_rows]).tolist()
            self.pending = [index for index in remaining if is_accepted[index]]
        map_tasks(self._update_potentials, self._blocks)
        return chosen_rows

    def choose_exhaustively(self, drawn_rows: Array) -> int:
        """Run one greedy step without the filter. Return the chosen row's index."""
        scratch = np.empty(2 * len(self._rows))
        best_row = add_best_center(self._rows, self._weights, self.min_distances, drawn_rows, scratch)
        map_tasks(self._update_potentials, self._blocks)
        return best_row

    def _get_weights(self, row_slice: slice) -> Array | None:
        return None if self._weights is None else self._weights[row_slice]

    def _update_potentials(self, row_slice: slice) -> None:
        potentials = self._potentials[row_slice.start // SEGMENT_SIZE : -(-row_slice.stop // SEGMENT_SIZE)]
        sum_potentials(self.min_distances[row_slice], self._get_weights(row_slice), potentials)

    def _find_best_row(self, drawn_rows: Array) -> int:
        """Return the drawn row with the largest gain, without making it a centre. The batch is left empty."""
        candidates, new_indices = self._add_candidates(drawn_rows)
        self.pending = []
        return int(self._candidate_rows[self._find_best_candidate(candidates, new_indices)])

    def _add_candidates(self, drawn_rows: Array) -> tuple[Array, list[int]]:
        """Put `drawn_rows` at the lowest free batch indices. Return the batch's feature values, and those indices."""
        free_indices = [index for index in range(BATCH_SIZE) if index not in self.pending]
        new_indices = free_indices[: drawn_rows.size]
        retained_mask = _to_mask(self.pending)
        self._candidate_rows[new_indices] = drawn_rows
        self.pending = self.pending + new_indices
        candidates = self._rows[self._candidate_rows[: max(self.pending) + 1]].astype(np.float64)
        new_bounds = self._bound_gains(candidates, np.array(new_indices, np.uint32), retained_mask)
        self._gain_bounds[:, new_indices] = new_bounds
        return candidates, new_indices

    def _bound_gains(self, candidates: Array, new_indices: Array, retained_mask: int) -> Array:
        """Run the kernel `bound_gains` on all rows. Return the bounds, with shape (2, new)."""
        quantizer = self._tiled_rows.filter.quantizer
        packed_candidates = self._tiled_rows.filter.pack_centers(candidates)

        def bound_block(block: RowBlock, tiles: Array) -> Array:
            padded_slice = slice(block.start, block.start + len(tiles) * TILE_SIZE)
            scratch = _BOUNDS_BUFFER.get_array(_BOUNDS_SCRATCH_SIZE, np.float32)
            min_scores = scratch[: (BATCH_SIZE + CENTER_UNROLL) * TILE_SIZE]
            lane_sums = scratch[-2 * new_indices.size * LANES :]
            gain_bounds = np.zeros((2, new_indices.size))
            bound_gains(
                tiles,
                quantizer.dtype_tag,
                packed_candidates,
                quantizer.prescale,
                self.min_distances[padded_slice],
                self._get_weights(padded_slice),
                new_indices,
                retained_mask,
                min_scores,
                lane_sums,
                self._row_masks[padded_slice],
                gain_bounds,
            )
            return gain_bounds

        return _sum_arrays(self._tiled_rows.map_blocks(bound_block, split_filter_blocks(self._rows, BATCH_SIZE)))

    def _find_best_candidate(self, candidates: Array, indices: list[int]) -> int:
        """Return the one of `indices` with the largest gain. Exact gains are computed only if the bounds overlap."""
        min_gains, max_gains = self._gain_bounds.tolist()
        threshold = max(min_gains[index] for index in indices)
        # The negation keeps every candidate if a bound is NaN or infinite.
        finalists = [index for index in indices if not max_gains[index] < threshold < np.inf]
        if len(finalists) == 1:
            return finalists[0]
        gains = self._run_exact_pass(add_exact_gains, candidates, _to_mask(finalists))
        min_tied_gain = gains[finalists].max() * TIE_FACTOR
        return next(index for index in finalists if gains[index] >= min_tied_gain)

    def _run_exact_pass(self, kernel: Callable[..., None], candidates: Array, *arguments: int) -> Array:
        """Run `add_exact_gains` or `add_center` on all rows. Return its total for each batch index."""

        def run_block(row_slice: slice) -> Array:
            rows = SeedingRows(self._rows[row_slice], self.min_distances[row_slice], self._row_masks[row_slice])
            row_indices = _ROW_INDICES_BUFFER.get_array(len(rows.values) + LANES, np.uint32)
            totals = np.zeros(BATCH_SIZE)
            kernel(rows, self._get_weights(row_slice), candidates, *arguments, row_indices, totals)
            return totals

        return _sum_arrays(map_tasks(run_block, self._blocks))


def _to_mask(indices: list[int]) -> int:
    return sum(1 << index for index in indices)


def _sum_arrays(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.add.reduce(arrays)


def _order_by_values(rows: Array) -> Array:
    """Return an order of the rows that depends only on their values. It is used if they fit in one segment.

    The centres are then the same for any permutation of the rows, and for an integer weight as for repeated rows.
    """
    projection = np.sqrt(np.arange(2, rows.shape[1] + 2))
    return np.argsort(np.einsum("ij,j->i", rows, projection))
