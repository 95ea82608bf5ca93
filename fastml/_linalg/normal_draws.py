"""Draw standard normal values in parallel. Each block has its own seed, so the thread count changes no value."""

from collections.abc import Callable

import numpy as np

from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks

_BLOCK_VALUES = 1 << 16


def draw_normals(
    out: Array, random: np.random.Generator | np.random.RandomState, finalize_block: Callable[[slice], None]
) -> None:
    """Fill a float matrix with standard normals, and call `finalize_block` on each row slice while it is in cache."""
    seed = int(random.random() * 2**53)

    def draw_block(row_slice: slice) -> None:
        generator = np.random.Generator(np.random.SFC64([seed, row_slice.start]))
        generator.standard_normal(dtype=out.dtype, out=out[row_slice])
        finalize_block(row_slice)

    map_blocks(draw_block, len(out), _BLOCK_VALUES // out.shape[1])
