"""The size of a pass's blocks of rows, and the allocation of their scratch arrays."""

import numpy as np
from numpy.typing import DTypeLike

from fastml._linalg.gemm_kernels import BLOCK_SIDE, LINE_STRIDE, TILE_ROWS
from fastml._runtime.arrays import allocate_aligned_zeros
from fastml._runtime.simd import LANES, VECTOR_BYTES, WIDE
from fastml.mixture.kernels.densities import REGISTER_BLOCK
from fastml.mixture.kernels.scratch import StripScratch, TileScratch

# The cost of normalising one responsibility, in products.
NORMALIZATION_PRODUCTS = 30
# About a millisecond of work.
_BLOCK_PRODUCTS = 2**24
# With this many tiles, a block's rows cost much more than allocating and merging its sums.
_MIN_BLOCK_TILES = 4
_MAX_BLOCK_TILES = 128


def choose_block_rows(products_per_row: int) -> int:
    """The row count of a block, which is a multiple of `TILE_ROWS`."""
    tile_count = _BLOCK_PRODUCTS // products_per_row // TILE_ROWS
    return min(max(tile_count, _MIN_BLOCK_TILES), _MAX_BLOCK_TILES) * TILE_ROWS


def allocate_strip_scratch(component_count: int, width: int, dtype: DTypeLike) -> StripScratch:
    """Zeroed scratch for the E-step on rows of `width` features."""
    strip_size = WIDE * VECTOR_BYTES // np.dtype(dtype).itemsize
    terms_size = (2 * width + LANES) * strip_size
    log_joints_size = (component_count + REGISTER_BLOCK) * strip_size
    sizes = [terms_size, terms_size, terms_size, log_joints_size]
    terms, deviations, whitened, log_joints = allocate_aligned_zeros(sizes, dtype)
    return StripScratch(terms, deviations, whitened, log_joints, np.zeros(width + LANES))


def allocate_tile_scratch(component_count: int, width: int, dtype: DTypeLike, should_whiten: bool) -> TileScratch:
    """Scratch for the M-step's sums. Each tile has `BLOCK_SIDE` lines of padding, which the GEMM kernel reads."""
    line_counts = [2 * width, width + 1, width + 1, component_count + width]
    sizes = [(line_count + BLOCK_SIDE) * LINE_STRIDE for line_count in line_counts]
    terms, gathered, scaled_deviations, responsibilities = allocate_aligned_zeros(sizes, dtype)
    row_indices = np.empty(TILE_ROWS, np.uint32)
    zero_bias = np.zeros(width if should_whiten else 0, dtype)
    return TileScratch(terms, gathered, scaled_deviations, responsibilities, row_indices, zero_bias)
