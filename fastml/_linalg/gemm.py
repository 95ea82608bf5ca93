"""Small matrix products (GEMM) without BLAS.

BLAS threads keep spinning after a call and compete with fastml's pool, and BLAS results are not reproducible
bit for bit.
"""

import numpy as np

from fastml._linalg.cholesky import compute_cholesky, invert_lower
from fastml._linalg.gemm_kernels import BLOCK_SIDE, LINE_STRIDE, TILE_ROWS, multiply_tiles
from fastml._runtime.arrays import Array, allocate_aligned_zeros
from fastml._runtime.pool import sum_blocks
from fastml._runtime.simd import LANES


def round_up_to_block(size: int) -> int:
    """Round `size` up to a multiple of `BLOCK_SIDE`."""
    return -(-size // BLOCK_SIDE) * BLOCK_SIDE


def multiply_by_transpose(left: Array, right: Array) -> Array:
    """Compute ``left @ right.T`` in float64, for shapes (m, inner) and (n, inner)."""
    padded_shape = (round_up_to_block(len(left)), round_up_to_block(len(right)))

    def multiply_columns(column_slice: slice) -> Array:
        column_count = column_slice.stop - column_slice.start
        left_tile, right_tile = allocate_aligned_zeros([size * LINE_STRIDE for size in padded_shape], np.float64)
        left_tile.reshape(-1, LINE_STRIDE)[: len(left), :column_count] = left[:, column_slice]
        right_tile.reshape(-1, LINE_STRIDE)[: len(right), :column_count] = right[:, column_slice]
        sums = np.zeros(padded_shape)
        multiply_tiles(left_tile, right_tile, -(-column_count // LANES) * LANES, sums)
        return sums

    result_bytes = 8 * padded_shape[0] * padded_shape[1]
    product = sum_blocks(multiply_columns, left.shape[1], TILE_ROWS, result_bytes)
    return product[: len(left), : len(right)]


def compute_whitening_matrix(covariance: Array) -> Array:
    """Compute the inverse of a positive definite matrix's lower Cholesky factor."""
    factors = np.empty((1, *covariance.shape))
    inverses = np.empty_like(factors)
    compute_cholesky(covariance[np.newaxis], factors)
    invert_lower(factors, inverses)
    return np.asarray(inverses[0])
