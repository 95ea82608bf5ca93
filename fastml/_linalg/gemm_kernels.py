"""A register-blocked matrix product: the dot product of each line of one tile with each line of another.

A tile is a flat array of lines, `LINE_STRIDE` values apart. A line holds one variable's values for up to `TILE_ROWS`
data rows. The output is computed in square blocks of side `BLOCK_SIDE`, whose sums stay in registers.
"""

from fastml._runtime.arrays import Array
from fastml._runtime.jit import inline, kernel
from fastml._runtime.memory import get_span
from fastml._runtime.simd import LANES, Lanes, fma, full, get_lane_count, load, sum_lanes

# Large enough to amortise the final sum across lanes, and small enough to accumulate accurately in float32.
TILE_ROWS = 256
# The extra values hold a strip's padding, and keep the lines from mapping to the same cache sets.
LINE_STRIDE = TILE_ROWS + 4 * LANES + 16
# A block's nine sums and six operands fit the 16 registers of AVX2.
BLOCK_SIDE = 3
# This many lines of the left tile stay in the L1 cache while the lines of the right tile are streamed.
_PANEL_LINES = 3 * BLOCK_SIDE

# One vector for each column of a block.
type _BlockRow = tuple[Lanes, Lanes, Lanes]


@kernel
def multiply_tiles(left: Array, right: Array, size: int, sums: Array) -> None:
    """The entry point from Python to `accumulate_gemm`, whose docstring gives the shapes."""
    accumulate_gemm(left, right, size, False, sums)


@inline
def accumulate_gemm(left: Array, right: Array, size: int, is_triangle: bool, sums: Array) -> None:
    """Add the dot product of the first `size` values of line i of `left` and line j of `right` to ``sums[i, j]``.

    `sums` has shape (height, width), both multiples of `BLOCK_SIDE`. `left` has shape (height * LINE_STRIDE,), and
    `right` (width * LINE_STRIDE,). If `is_triangle`, the blocks above the diagonal are skipped.
    """
    height, width = sums.shape
    for panel_start in range(0, height, _PANEL_LINES):
        panel_stop = min(panel_start + _PANEL_LINES, height)
        for j in range(0, panel_stop if is_triangle else width, BLOCK_SIDE):
            for i in range(max(panel_start, j) if is_triangle else panel_start, panel_stop, BLOCK_SIDE):
                left_lines = get_span(left, i * LINE_STRIDE, BLOCK_SIDE * LINE_STRIDE)
                right_lines = get_span(right, j * LINE_STRIDE, BLOCK_SIDE * LINE_STRIDE)
                _accumulate_block(left_lines, right_lines, size, sums, i, j)


@inline
def _accumulate_block(left: Array, right: Array, size: int, sums: Array, i: int, j: int) -> None:
    """Add the products of three `left` lines and three `right` lines to the block that starts at ``sums[i, j]``."""
    zero = full(left, 0)
    first_row = second_row = third_row = (zero, zero, zero)
    for offset in range(0, size, get_lane_count(left)):
        operands = (load(right, offset), load(right, LINE_STRIDE + offset), load(right, 2 * LINE_STRIDE + offset))
        first_row = _add_scaled(operands, load(left, offset), first_row)
        second_row = _add_scaled(operands, load(left, LINE_STRIDE + offset), second_row)
        third_row = _add_scaled(operands, load(left, 2 * LINE_STRIDE + offset), third_row)
    _add_lane_sums(get_span(sums, i * sums.shape[1] + j, BLOCK_SIDE), first_row)
    _add_lane_sums(get_span(sums, (i + 1) * sums.shape[1] + j, BLOCK_SIDE), second_row)
    _add_lane_sums(get_span(sums, (i + 2) * sums.shape[1] + j, BLOCK_SIDE), third_row)


@inline
def _add_scaled(operands: _BlockRow, factor: Lanes, totals: _BlockRow) -> _BlockRow:
    """Return ``operands * factor + totals``, column by column."""
    return (
        fma(operands[0], factor, totals[0]),
        fma(operands[1], factor, totals[1]),
        fma(operands[2], factor, totals[2]),
    )


@inline
def _add_lane_sums(sums: Array, totals: _BlockRow) -> None:
    """Add the sum of each vector's lanes to its column of `sums`, which has shape (BLOCK_SIDE,)."""
    sums[0] += sum_lanes(totals[0])
    sums[1] += sum_lanes(totals[1])
    sums[2] += sum_lanes(totals[2])
