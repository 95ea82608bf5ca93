"""A cache of all the rows in packed form, for algorithms that make many passes."""

from collections.abc import Callable

import numpy as np

from fastml._linalg.transpose import NO_ORDER, RowBlock
from fastml._runtime.arrays import Array, ScratchBuffer, allocate_aligned
from fastml._runtime.pool import map_blocks, map_tasks
from fastml.cluster._distance_filter import DistanceFilter
from fastml.cluster.kernels.tiles import TILE_SIZE
from fastml.cluster.kernels.yinyang_bounds import MARGIN_BINS, sort_by_key

_SORT_BUFFER = ScratchBuffer()


class TiledRows:
    """The tiles of a filter's rows. The first pass that needs them packs them.

    `order` holds the row index at each position of the tiles, and is empty while the rows are not sorted.
    """

    def __init__(self, distance_filter: DistanceFilter[Array]) -> None:
        self.filter = distance_filter
        self.order = NO_ORDER
        self._tiles: Array | None = None

    def discard_tiles(self) -> None:
        """Free the tiles. This is required after a change of dtype or order."""
        self._tiles = None

    def restore_order(self) -> None:
        """Return to the rows' original order."""
        if self.order.size:
            self.order = NO_ORDER
            self.discard_tiles()

    def sort(self, labels: Array, sort_keys: Array) -> None:
        """Order the rows by label, and then by their keys from `write_sort_keys`. `order` overwrites `sort_keys`."""
        self.discard_tiles()
        self.order = sort_keys.view(np.uint32)[: labels.size]
        center_count = self.filter.center_count

        def sort_block(row_slice: slice) -> None:
            row_indices = np.arange(row_slice.start, row_slice.stop, dtype=np.uint32)
            sorted_by_key = _SORT_BUFFER.get_array(row_indices.size, np.uint32)
            sort_by_key(sort_keys, row_indices, np.zeros(center_count * MARGIN_BINS + 1, np.uint32), sorted_by_key)
            sort_by_key(labels, sorted_by_key, np.zeros(center_count + 1, np.uint32), self.order[row_slice])

        # Sorting large blocks separately is parallel, and keeps the rows of a tile close together in memory.
        block_size = min(max(4096 * center_count, 1 << 17), 1 << 22)
        map_blocks(sort_block, labels.size, block_size)

    def map_blocks[Result](self, process: Callable[[RowBlock, Array], Result], blocks: list[slice]) -> list[Result]:
        """Call `process` in parallel on each block and its tiles. `blocks` must cover all positions."""
        rows = self.filter.rows
        tiles = self._tiles
        needs_packing = tiles is None
        if tiles is None:
            tile_count = -(-len(rows) // TILE_SIZE)
            tiles = allocate_aligned(tile_count * self.filter.tile_length, np.float32).reshape(tile_count, -1)

        def process_block(positions: slice) -> Result:
            block = RowBlock(rows, self.order[positions], positions.start, positions.stop - positions.start)
            block_tiles = tiles[positions.start // TILE_SIZE : -(-positions.stop // TILE_SIZE)]
            if needs_packing:
                self.filter.pack_rows(block, block_tiles)
            return process(block, block_tiles)

        results = map_tasks(process_block, blocks)
        self._tiles = tiles
        return results
