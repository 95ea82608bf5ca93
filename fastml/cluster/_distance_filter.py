"""Pack rows and centres for the distance filter (`kernels.distance_filter`), and choose the dtype to quantise to.

A narrower dtype has faster dot products but wider error bounds, so it needs more exact distances. The filter starts
with the narrowest that may pay off, and widens it when a cost model says so. The dtype never changes a result.
"""

import itertools
import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from fastml._inputs.kernels.features import MAX_FEATURE_VALUE
from fastml._inputs.matrices import Rows
from fastml._linalg.transpose import NO_ORDER, RowBlock
from fastml._runtime.arrays import Array, ScratchBuffer, allocate_aligned, as_readonly
from fastml._runtime.pool import choose_block_size, map_blocks, split_blocks
from fastml._runtime.simd import FAST_DOT_DTYPES, LANES
from fastml.cluster.kernels.assign import AssignmentOutputs, AssignmentScratch, YinyangBounds, assign_rows
from fastml.cluster.kernels.tiles import (
    CENTER_UNROLL,
    HEADER_PLANES,
    INT8_HEADER_PLANES,
    MAX_NORM,
    STATISTIC_COUNT,
    TILE_SIZE,
    PackedCenters,
    Quantizer,
    pack_centers,
    pack_rows,
)
from fastml.cluster.kernels.two_best import MAX_TWO_BEST_FEATURES, TERM_COUNT

# Empty arguments, which turn off the corresponding work in `assign_rows`.
NO_MOVES = np.empty((0, 2), np.int64)
NO_SORT_KEYS = np.empty(0, np.int32)
NO_BOUNDS = YinyangBounds(np.empty((0, 0), np.float32), np.empty(0, np.float32), tiles_per_group=1 << 20)

# Up to this width, the sum of a row's int8 values is exact in float32, and its norm is precise enough to scale int16.
_MAX_INTEGER_WIDTH = 1 << 15
_HEADER_PLANES_BY_DTYPE = {"int8": INT8_HEADER_PLANES, "int16": HEADER_PLANES, "float32": HEADER_PLANES}
_CALIBRATION_ROWS = 256
# A multiple of `TILE_SIZE` on every CPU, and of the seeding kernels' `SEGMENT_SIZE`.
_BLOCK_MULTIPLE = 1024
_ROW_SCRATCH_BUFFER = ScratchBuffer()
_CENTER_SCRATCH_BUFFER = ScratchBuffer()
_TILES_BUFFER = ScratchBuffer()


class DistanceFilter[Matrix: Rows]:
    """The quantisation of one matrix of rows, and of any centres that they are compared with.

    Attributes
    ----------
    dtypes : list of str
        The current dtype, followed by the wider ones that remain to be tried.
    quantizer : Quantizer
    tile_length : int
        The number of float32 values in a tile of the current dtype.
    """

    def __init__(self, rows: Matrix, center_count: int, dtypes: Sequence[str] | None = None) -> None:
        """By default, `dtypes` are those that are fast on this CPU."""
        self.rows = rows
        self.center_count = center_count
        self.width = int(rows.shape[1])
        origin, self._prescale = _choose_origin_and_prescale(rows)
        self._padded_origin = np.zeros(self.width + LANES)
        self.origin = self._padded_origin[: self.width]
        self.origin[:] = origin
        # A row whose packed norm is below `MAX_NORM` has no larger value than this.
        self._max_packed_value = np.abs(self.origin).max() + 2 * MAX_NORM / self._prescale
        self.dtypes = list(dtypes or self._choose_dtypes())
        self._apply_dtype()
        self._row_scratch_size = (self.width + LANES) * (TILE_SIZE + LANES)
        self._thread_state = threading.local()

    def _apply_dtype(self) -> None:
        """Set the attributes that depend on ``dtypes[0]``."""
        dtype_tag = np.empty(0, self.dtypes[0])
        self.quantizer = Quantizer(self._padded_origin, self._prescale, dtype_tag)
        self._word_count = -(-self.width * dtype_tag.itemsize // 4)
        self.tile_length = (_HEADER_PLANES_BY_DTYPE[self.dtypes[0]] + self._word_count) * TILE_SIZE

    def _choose_dtypes(self) -> list[str]:
        """List the integer dtypes that are clearly faster than the next wider one, and then float32."""
        dtypes = []
        # With few rows, calibration would cost more than an integer dtype saves.
        if len(self.rows) >= 8 * _CALIBRATION_ROWS and MAX_TWO_BEST_FEATURES < self.width <= _MAX_INTEGER_WIDTH:
            for dtype, wider_dtype in itertools.pairwise([*FAST_DOT_DTYPES, "float32"]):
                wider_cycles = self.estimate_cycles(wider_dtype, self.center_count)
                if self.estimate_cycles(dtype, self.center_count) < 0.85 * wider_cycles:
                    dtypes.append(dtype)
        return [*dtypes, "float32"]

    def estimate_cycles(self, dtype: str, center_count: float) -> float:
        """Estimate the cost of reading one row and filtering `center_count` centres, at two products per cycle."""
        word_count = math.ceil(self.width * np.dtype(dtype).itemsize / 4)
        return center_count * (word_count + 5) / (2 * LANES) + 0.7 * (word_count + _HEADER_PLANES_BY_DTYPE[dtype])

    @property
    def packing_cycles(self) -> float:
        """The estimated cost of packing one row."""
        return 10 + 1.5 * self.width

    def widen_if_faster(self, distances_per_row: float, centers_per_row: float, pass_count: int) -> bool:
        """Switch to the next dtype if that saves time over `pass_count` passes. Return whether it switched.

        `distances_per_row` counts exact distances, and `centers_per_row` the centres that were filtered.
        """
        current_cycles = self.estimate_cycles(self.dtypes[0], centers_per_row)
        wider_cycles = self.estimate_cycles(self.dtypes[1], centers_per_row)
        exact_distance_cycles = distances_per_row * (60 + 0.6 * self.width)
        if exact_distance_cycles <= wider_cycles - current_cycles + self.packing_cycles / pass_count:
            return False
        del self.dtypes[0]
        self._apply_dtype()
        return True

    def calibrate(self, centers: Array) -> None:
        """Try the dtypes on a sample of rows, so that no full pass runs in one that is far too coarse."""
        while len(self.dtypes) > 1:
            sample = as_readonly(self.rows[:: len(self.rows) // _CALIBRATION_ROWS].copy())
            distance_count = self.label_rows(sample, self.pack_centers(centers), np.empty(len(sample), np.int32))
            # No rows are packed yet, so switching is free: the large `pass_count` removes the cost of repacking.
            if not self.widen_if_faster(distance_count / len(sample), len(centers), pass_count=1 << 30):
                return

    def pack_rows(self, block: RowBlock, tiles: Array) -> bool:
        """Pack a block into `tiles` (tiles, tile_length). True proves that all its values are valid features."""
        scratch = _ROW_SCRATCH_BUFFER.get_array(self._row_scratch_size, np.float32)
        out_of_range_count = pack_rows(block, self.quantizer, scratch, tiles.ravel())
        return not out_of_range_count and self._max_packed_value < MAX_FEATURE_VALUE

    def allocate_packed_centers(self, centers: Array) -> PackedCenters:
        """Wrap float64 `centers` with uninitialised arrays for their packed form."""
        quantized = np.empty((len(centers), self._word_count), np.float32)
        statistics = np.empty((len(centers), STATISTIC_COUNT), np.float32)
        return PackedCenters(centers, quantized, statistics)

    def pack_centers(self, centers: Array) -> PackedCenters:
        """Pack float64 `centers`."""
        packed = self.allocate_packed_centers(centers)

        def pack_block(center_slice: slice) -> None:
            block = RowBlock(centers, NO_ORDER, center_slice.start, center_slice.stop - center_slice.start)
            scratch = self.get_center_scratch()
            pack_centers(
                block, self.quantizer, scratch, packed.quantized[center_slice], packed.statistics[center_slice]
            )

        tiles_per_block = max(2**17 // self.width // TILE_SIZE, 1)
        map_blocks(pack_block, len(centers), tiles_per_block * TILE_SIZE)
        return packed

    def get_center_scratch(self) -> Array:
        """Return the calling thread's scratch for the kernel `pack_centers`."""
        return _CENTER_SCRATCH_BUFFER.get_array(self.tile_length + self._row_scratch_size, np.float32)

    def get_scratch(self) -> AssignmentScratch:
        """Return the calling thread's scratch for `assign_rows`."""
        scratch: AssignmentScratch | None = getattr(self._thread_state, "scratch", None)
        if scratch is None:
            scratch = _allocate_scratch(self.center_count)
            self._thread_state.scratch = scratch
        return scratch

    def label_rows(
        self, rows: Array, centers: PackedCenters, labels: Array, validate: Callable[[Array], None] | None = None
    ) -> int:
        """Pack and label one block of `rows`, without keeping the tiles. Return the number of exact distances.

        `validate` is called on the rows unless packing proves that their values are valid.
        """
        block = RowBlock(rows, NO_ORDER, 0, len(rows))
        tile_count = -(-len(rows) // TILE_SIZE)
        tiles = _TILES_BUFFER.get_array(tile_count * self.tile_length, np.float32).reshape(-1, self.tile_length)
        is_valid = self.pack_rows(block, tiles)
        if validate and not is_valid:
            validate(rows)
        outputs = AssignmentOutputs(labels, labels, NO_MOVES, NO_SORT_KEYS)
        counts = assign_rows(block, tiles, self.quantizer.dtype_tag, centers, NO_BOUNDS, self.get_scratch(), outputs)
        return counts.exact_distance_count


def split_filter_blocks(rows: Rows, center_count: int) -> list[slice]:
    """Split the rows into blocks that each take about a millisecond to filter against `center_count` centres."""
    rows_per_millisecond = 2**27 // (center_count * (rows.shape[1] + 8))
    max_multiples = 32 if len(rows) < 1 << 20 else 64
    max_block_size = min(max(rows_per_millisecond // _BLOCK_MULTIPLE, 1), max_multiples) * _BLOCK_MULTIPLE
    return split_blocks(len(rows), choose_block_size(len(rows), max_block_size, _BLOCK_MULTIPLE))


def _allocate_scratch(center_count: int) -> AssignmentScratch:
    planes = allocate_aligned((center_count + CENTER_UNROLL + 1) * TILE_SIZE, np.float32)
    padded_count = center_count + 2 * LANES
    return AssignmentScratch(
        min_scores=planes[TILE_SIZE:],
        active_centers=np.empty(padded_count, np.uint32),
        score_gaps=np.zeros(TERM_COUNT * padded_count, np.float32),
        candidates=np.empty(2 * padded_count, np.uint64),
        lane_labels=planes[:TILE_SIZE].view(np.int32),
        lane_distances=np.empty(TILE_SIZE),
    )


def _choose_origin_and_prescale(rows: Rows) -> tuple[Array, float]:
    """Return a sample's median, and a power of two that brings its largest interquartile range near 1.

    Both are robust to outliers. If every interquartile range is 0, the largest full range is used.
    """
    sample = np.sort(rows[:: len(rows) // 64 + 1], axis=0).astype(np.float64)
    quartile_rank = len(sample) // 4
    spread = (sample[-1 - quartile_rank] - sample[quartile_rank]).max() or (sample[-1] - sample[0]).max()
    _, exponent = math.frexp(spread)
    return sample[len(sample) // 2], math.ldexp(1, min(-exponent, 500))
