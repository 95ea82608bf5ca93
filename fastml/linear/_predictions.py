"""A linear model's margins, a block of rows at a time."""

from collections.abc import Callable

import numpy as np

from fastml._inputs.design import Design
from fastml._runtime.arrays import Array, ScratchBuffer
from fastml._runtime.pool import choose_block_size, map_blocks
from fastml.linear._problem import (
    TASK_PRODUCTS,
    allocate_coefficients,
    allocate_planes,
    as_kernel_matrix,
    choose_tile_rows,
)
from fastml.linear.kernels.one_output import predict_tiles
from fastml.linear.kernels.predictions import predict_outputs, predict_rows
from fastml.linear.kernels.rows import GROUP_SIZE

# Writes the margins of a slice of rows to an array, and returns whether all are finite.
type MarginWriter = Callable[[slice, Array], bool]

# With more coefficients, `predict_rows` is faster than `predict_outputs`, as it reads each row once for two outputs.
_MAX_TRANSPOSED_COEFFICIENTS = 1024
_MARGINS_BUFFER = ScratchBuffer()


def map_margins(design: Design, coef: Array, intercept: Array, finalize: Callable[[Array], Array] | None) -> Array:
    """``X @ coef.T + intercept``, with `finalize` applied to each block of rows. It checks the rows' values."""
    row_count = design.shape[0]
    output_count = len(coef)
    write_margins = _build_margin_writer(design, coef, intercept)
    entries_per_row = design.rows.values.size / row_count
    max_block_rows = int(TASK_PRODUCTS * min(16 / output_count, 4) / (entries_per_row + 8)) + GROUP_SIZE
    block_rows = choose_block_size(row_count, max_block_rows)

    def fill_margins(row_slice: slice, margins: Array) -> Array:
        if not write_margins(row_slice, margins):
            design.check_values()
            raise ValueError("X times the coefficients overflows")
        return margins

    if finalize is None:
        out = np.empty((row_count, output_count))
        map_blocks(lambda row_slice: fill_margins(row_slice, out[row_slice]), row_count, block_rows)
        return out
    if row_count <= block_rows:
        return finalize(fill_margins(slice(0, row_count), np.empty((row_count, output_count))))
    prototype = finalize(np.zeros((1, output_count)))
    out = np.empty((row_count, *prototype.shape[1:]), prototype.dtype)

    def finalize_block(row_slice: slice) -> None:
        scratch = _MARGINS_BUFFER.get_array((row_slice.stop - row_slice.start) * output_count, np.float64)
        out[row_slice] = finalize(fill_margins(row_slice, scratch.reshape(-1, output_count)))

    map_blocks(finalize_block, row_count, block_rows)
    return out


def _build_margin_writer(design: Design, coef: Array, intercept: Array) -> MarginWriter:
    """Choose the fastest kernel for the shape and the memory order, and convert the coefficients to its layout."""
    output_count, width = coef.shape
    values = design.zero_copy_matrix
    if values is not None and output_count > 2 and width * output_count <= _MAX_TRANSPOSED_COEFFICIENTS:
        transposed_coefs = np.zeros((width + 1, -(-output_count // GROUP_SIZE) * GROUP_SIZE))
        transposed_coefs[:-1, :output_count] = coef.T
        transposed_coefs[-1, :output_count] = intercept
        return lambda row_slice, out: predict_outputs(values, row_slice.start, transposed_coefs, out)
    coefs = allocate_coefficients(output_count + output_count % 2, width)
    coefs[:output_count, :width] = coef
    if values is not None and output_count == 1 and (tile_rows := choose_tile_rows(values)):
        matrix = as_kernel_matrix(values)

        def write_tiles(row_slice: slice, out: Array) -> bool:
            return predict_tiles(matrix, row_slice.start, coefs[0], intercept[0], np.empty(tile_rows), out.ravel())

        return write_tiles

    def write_rows(row_slice: slice, out: Array) -> bool:
        rows, start = design.convert_block(row_slice)
        row_indices = np.empty(2 * GROUP_SIZE, np.int64)
        return predict_rows(rows, start, coefs, intercept, row_indices, allocate_planes(output_count), out)

    return write_rows
