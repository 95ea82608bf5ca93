"""Run the assignment step over all blocks, and decide when to sort the rows and to widen the filter's dtype."""

from collections.abc import Callable

import numpy as np

from fastml._linalg.transpose import RowBlock
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import map_blocks
from fastml._runtime.simd import LANES
from fastml.cluster._distance_filter import NO_BOUNDS, NO_MOVES, NO_SORT_KEYS, split_filter_blocks
from fastml.cluster._search import compute_assigned_distances
from fastml.cluster._tiled_rows import TiledRows
from fastml.cluster.kernels.assign import AssignmentCounts, AssignmentOutputs, YinyangBounds, assign_rows
from fastml.cluster.kernels.fused_iterations import run_fused_iterations
from fastml.cluster.kernels.moments import CenterUpdate, ClusterState
from fastml.cluster.kernels.tiles import TILE_SIZE

# The cost per row of sorting, and of the non-sequential reads that follow.
_SORTING_CYCLES = 100
# With fewer rows per centre, tiles span too many clusters for their Yinyang bounds to stay positive.
_MIN_ROWS_PER_CENTER_TO_SORT = 32
_MIN_ROWS_TO_SORT = 1 << 14
# A pass with this many multiplications takes tens of microseconds.
_MAX_FUSED_PRODUCTS = 1 << 21
# Ctrl-C is only handled between kernel calls.
_MAX_FUSED_ITERATIONS = 256
_MOVES_BUFFER = ScratchBuffer()


class LabelAssigner:
    """The labels of one run. If enough passes may follow, it sorts the rows once and then keeps Yinyang bounds."""

    def __init__(self, tiled_rows: TiledRows, centers: Array, max_passes: int) -> None:
        self._tiled_rows = tiled_rows
        self._filter = tiled_rows.filter
        self._remaining_passes = max_passes
        self.blocks = split_filter_blocks(self._filter.rows, len(centers))
        self.centers = centers.copy()  # Those of the latest pass.
        self.labels = np.full(len(self._filter.rows), -1, np.int32)
        self._sorted_labels = self.labels  # In the tiles' order. It is a separate array once the rows are sorted.
        self._lower_bounds = NO_BOUNDS.lower_bounds
        self._rows_per_group = _choose_rows_per_group(self._filter.width)
        tiled_rows.restore_order()
        initial_dtype = self._filter.dtypes[0]
        self._filter.calibrate(self.centers)
        if self._filter.dtypes[0] != initial_dtype:
            tiled_rows.discard_tiles()
        self._passes_until_sort = self._choose_sort_pass()

    def assign[Result](self, centers: Array, consume_moves: Callable[[Array], Result] | None) -> list[Result]:
        """Label the rows by `centers`. Call `consume_moves` for each block, and return its results other than None.

        Its argument has shape (moves, 2), as in `AssignmentOutputs`, and is only valid during the call.
        """
        packed_centers = self._filter.pack_centers(centers)
        center_shifts = self._compute_center_shifts(centers)
        should_sort = self._passes_until_sort == 0
        sort_keys = np.empty(self.labels.size + TILE_SIZE, np.int32) if should_sort else NO_SORT_KEYS
        dtype_tag = self._filter.quantizer.dtype_tag
        block_counts: list[AssignmentCounts] = []

        def assign_block(block: RowBlock, tiles: Array) -> Result | None:
            moves = _get_moves_buffer(block.size) if consume_moves else NO_MOVES
            block_labels = self._sorted_labels[block.start : block.start + block.size]
            outputs = AssignmentOutputs(block_labels, self.labels, moves, sort_keys[block.start :])
            lower_bounds = self._lower_bounds[block.start // self._rows_per_group :]
            bounds = YinyangBounds(lower_bounds, center_shifts, self._rows_per_group // TILE_SIZE)
            counts = assign_rows(block, tiles, dtype_tag, packed_centers, bounds, self._filter.get_scratch(), outputs)
            block_counts.append(counts)
            return consume_moves(moves[: counts.move_count]) if consume_moves else None

        results = self._tiled_rows.map_blocks(assign_block, self.blocks)
        self.centers[:] = centers
        self._passes_until_sort -= 1
        self._remaining_passes -= 1
        if len(self._filter.dtypes) > 1 and self._remaining_passes > 0:
            self._adapt_dtype(block_counts)
        if should_sort:
            self._sort_rows(sort_keys)
        return [result for result in results if result is not None]

    @property
    def can_fuse_iterations(self) -> bool:
        """Whether `run_fused_iterations` applies: there is one small block, and no sort or dtype change can follow."""
        is_never_sorted = self._passes_until_sort < 0 and not self._lower_bounds.size
        if not (is_never_sorted and len(self.blocks) == 1 and len(self._filter.dtypes) == 1):
            return False
        return self.labels.size * self._filter.center_count * (self._filter.width + 8) <= _MAX_FUSED_PRODUCTS

    def run_fused_iterations(
        self, weights: Array | None, state: ClusterState, max_iterations: int, shift_tolerance: float
    ) -> tuple[int, CenterUpdate]:
        """Run complete iterations in one call. See `kernels.fused_iterations`."""

        def iterate_block(block: RowBlock, tiles: Array) -> tuple[int, CenterUpdate]:
            return run_fused_iterations(
                block,
                tiles,
                weights,
                self._filter.quantizer,
                self._filter.allocate_packed_centers(state.centers),
                self._filter.get_center_scratch(),
                NO_BOUNDS,
                self._filter.get_scratch(),
                AssignmentOutputs(self.labels, self.labels, _get_moves_buffer(block.size), NO_SORT_KEYS),
                state,
                min(max_iterations, _MAX_FUSED_ITERATIONS),
                shift_tolerance,
            )

        return self._tiled_rows.map_blocks(iterate_block, self.blocks)[0]

    def override_labels(self, row_indices: Array, labels: Array) -> None:
        """Give rows labels other than those of their nearest centres, until the next pass."""
        self.labels[row_indices] = labels
        if self._lower_bounds.size:
            self._update_sorted_labels()

    def _choose_sort_pass(self) -> int:
        """Return the index of the pass after which to sort the rows, or -1 if sorting would not pay off."""
        distance_filter = self._filter
        center_count = distance_filter.center_count
        # The lower bounds may use half as much memory as the rows, or 16 bytes per row.
        available_bytes = max(distance_filter.rows[0].nbytes / 2, 16)
        if 4 * center_count / self._rows_per_group > available_bytes:
            return -1
        min_row_count = max(_MIN_ROWS_PER_CENTER_TO_SORT * center_count, _MIN_ROWS_TO_SORT)
        if not min_row_count <= self.labels.size < 1 << 32:  # The order is stored as uint32.
            return -1
        pass_cycles = distance_filter.estimate_cycles(distance_filter.dtypes[0], center_count)
        cost_in_passes = (_SORTING_CYCLES + distance_filter.packing_cycles) / pass_cycles
        if self._remaining_passes < 3 * cost_in_passes + 4:
            return -1
        # With few features, the first labels already group nearby rows. With many, later labels do so much better.
        delay = 2 if distance_filter.width > 8 else 0
        return int(cost_in_passes / 8) + delay

    def _adapt_dtype(self, block_counts: list[AssignmentCounts]) -> None:
        """Switch to a wider dtype if the latest pass needed too many exact distances."""
        row_count = self.labels.size
        distances_per_row = sum(counts.exact_distance_count for counts in block_counts) / row_count
        centers_per_row = sum(counts.filtered_pair_count for counts in block_counts) * TILE_SIZE / row_count
        if self._filter.widen_if_faster(distances_per_row, centers_per_row, self._remaining_passes):
            self._tiled_rows.discard_tiles()

    def _sort_rows(self, sort_keys: Array) -> None:
        """Sort the rows, and start the Yinyang bounds at 0, so that every centre is active in the next pass."""
        self._tiled_rows.sort(self.labels, sort_keys)
        group_count = -(-self.labels.size // self._rows_per_group)
        padded_center_count = -(-self._filter.center_count // LANES) * LANES
        self._lower_bounds = np.zeros((group_count, padded_center_count), np.float32)
        self._sorted_labels = np.empty_like(self.labels)
        self._update_sorted_labels()

    def _update_sorted_labels(self) -> None:
        order = self._tiled_rows.order

        def gather_block(positions: slice) -> None:
            self.labels.take(order[positions], out=self._sorted_labels[positions], mode="clip")

        map_blocks(gather_block, order.size, 1 << 16)

    def _compute_center_shifts(self, centers: Array) -> Array:
        """Return `YinyangBounds.center_shifts`, from the centres of the latest pass to `centers`."""
        if not self._lower_bounds.size:
            return NO_BOUNDS.center_shifts
        center_indices = np.arange(len(centers), dtype=np.int32)
        distances = np.sqrt(compute_assigned_distances(centers, self.centers, center_indices))
        shifts = np.zeros(self._lower_bounds.shape[1], np.float32)
        # Clipping to float32's range is safe: small shifts are rounded up, and 2**100 exceeds every lower bound.
        shifts[: len(centers)] = np.clip(distances * self._filter.quantizer.prescale, 2.0**-100, 2.0**100)
        return shifts


def _choose_rows_per_group(width: int) -> int:
    """A bound costs the same to maintain at any `width`, so rows that are cheap to filter form larger tile groups."""
    if width <= 8:
        return max(TILE_SIZE, 64)
    return max(TILE_SIZE, 32 if width <= 32 else 16)


def _get_moves_buffer(row_count: int) -> Array:
    return _MOVES_BUFFER.get_array(2 * row_count, np.int64).reshape(-1, 2)
