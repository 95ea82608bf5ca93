"""A linear model's data and loss, and the read-only passes over them. `kernels/rows.py` describes the padded layout."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.containers import as_contiguous
from fastml._inputs.design import Design
from fastml._inputs.kernels.features import Dense
from fastml._runtime.arrays import Array, ScratchBuffer, allocate_aligned, as_readonly
from fastml._runtime.pool import choose_block_size, sum_blocks
from fastml.linear.kernels.gradient import (
    PADDING_ROWS,
    EpochOrder,
    GradientInputs,
    GradientScratch,
    sum_epoch_range,
    write_row_indices,
)
from fastml.linear.kernels.one_output import ColumnMajor, sum_tiles
from fastml.linear.kernels.rows import GROUP_SIZE

ALL_ROWS = np.empty(0, np.int64)
# The multiplications in one task, which take about a tenth of a millisecond.
TASK_PRODUCTS = 1 << 18
_SCRATCH_ROWS = 1024
_ROW_INDEX_BUFFER = ScratchBuffer()


class Model(NamedTuple):
    """The parameters of a linear model."""

    coef: Array  # (outputs, features)
    intercept: Array  # (outputs,)


class Problem(NamedTuple):
    """The rows of `design` whose indices are in `subset`, or all of them if that is empty."""

    design: Design
    loss: Any  # A `Loss`; or None, for callers that only need the features' moments.
    output_count: int
    targets: Array  # For every row of `design`: floats, or class codes.
    weights: Array | None = None  # For every row of `design`, with a mean of 1 over the subset.
    subset: Array = ALL_ROWS

    @property
    def row_count(self) -> int:
        """The number of rows in the subset."""
        return self.subset.size or self.design.shape[0]

    @property
    def entries_per_row(self) -> float:
        """The mean number of stored values in a row."""
        return float(self.design.rows.values.size / self.design.shape[0])

    @property
    def rows_per_task(self) -> int:
        """Enough rows that their products far outweigh the task's private copy of the gradient."""
        product_count = max(TASK_PRODUCTS / self.output_count, self.design.shape[1] / 2)
        return int(product_count / (self.entries_per_row + 16)) + GROUP_SIZE

    def with_weights(self, weights: Array | None) -> Problem:
        """The same problem with `weights`, of shape (rows,). Rows of weight 0 are excluded."""
        if weights is None:
            return self
        is_included = weights > 0
        included_count = np.count_nonzero(is_included)
        max_weight = weights.max()
        problem = self._replace(subset=np.flatnonzero(is_included)) if included_count < weights.size else self
        if np.count_nonzero(weights == max_weight) == included_count:
            return problem
        scaled = np.divide(weights, max_weight, dtype=np.float64)
        return problem._replace(weights=as_readonly(scaled * (included_count / scaled.sum())))

    def check_excluded_rows(self) -> None:
        """No solver reads the rows of weight 0, but they must be finite too."""
        if self.subset.size:
            self.design.check_values()

    def with_subset(self, row_indices: Array) -> Problem:
        """The same problem on the given rows of the design."""
        weights = None if self.weights is None else as_readonly(self.weights / self.weights[row_indices].mean())
        return self._replace(subset=row_indices.astype(np.int64, copy=False), weights=weights)

    def build_order(self, chunk_order: Array = ALL_ROWS, chunk_bits: int = 0) -> EpochOrder:
        """An epoch over the subset. By default, it is sequential."""
        return EpochOrder(chunk_order, chunk_bits, self.subset, self.row_count)

    def list_rows(self, positions: slice, order: EpochOrder | None = None) -> Array:
        """The row indices at `positions` of an epoch, and `PADDING_ROWS` more. The next call overwrites them."""
        row_indices = _ROW_INDEX_BUFFER.get_array(positions.stop - positions.start + PADDING_ROWS, np.int64)
        write_row_indices(order or self.build_order(), positions.start, row_indices)
        return row_indices

    def allocate_scratch(self) -> GradientScratch:
        """One thread's working arrays."""
        return GradientScratch(np.empty(_SCRATCH_ROWS + PADDING_ROWS, np.int64), allocate_planes(self.output_count))

    def compute_mean_loss(self, coefs: Array, intercepts: Array, gradient: Array | None = None) -> float:
        """The mean loss of the evaluated coefficients. `gradient`, if given, gets the current ones' mean gradient."""
        inputs = GradientInputs(self.design.rows, self.targets, coefs, intercepts)
        order = self.build_order()
        gradient_shape = (0, 1) if gradient is None else gradient.shape
        gradient_size = math.prod(gradient_shape)

        def sum_block(positions: slice) -> Array:
            sums = np.zeros(1 + gradient_size)  # The loss, and then the gradient.
            block_gradient = sums[1:].reshape(gradient_shape)
            scratch = self.allocate_scratch()
            sums[0] = sum_epoch_range(
                self.loss, inputs, self.weights, None, order, positions.start, positions.stop, scratch, block_gradient
            )
            return sums

        means = sum_blocks(sum_block, self.row_count, 4 * self.rows_per_task, 8 * gradient_size) / self.row_count
        if gradient is not None:
            gradient[:] = means[1:].reshape(gradient_shape)
        return float(means[0])

    def compute_loss_and_gradient(self, model: Model) -> tuple[float, Array]:
        """The mean loss, and its gradient in the padded layout. The data may be in any memory order."""
        coefs, intercepts = to_kernel_layout(model)
        values = self.design.zero_copy_matrix
        can_tile = self.output_count == 1 and not self.subset.size
        tile_rows = choose_tile_rows(values) if can_tile and values is not None else 0
        if values is None or not tile_rows:
            gradient = np.empty((self.output_count, coefs.shape[1]))
            contiguous = self._replace(design=self.design.convert_all_rows(), targets=as_contiguous(self.targets))
            return contiguous.compute_mean_loss(coefs, intercepts, gradient), gradient
        coef = coefs[0]
        coef[-GROUP_SIZE] = model.intercept[0]
        matrix = as_kernel_matrix(values)

        def sum_block(rows: slice) -> Array:
            sums = np.zeros(1 + coef.size)  # The loss, and then the gradient.
            scratch = np.empty(tile_rows)
            sums[0] = sum_tiles(
                self.loss, matrix, self.targets, self.weights, rows.start, rows.stop, coef, scratch, sums[1:]
            )
            return sums

        block_rows = choose_block_size(self.row_count, max(8 * self.rows_per_task, tile_rows))
        means = sum_blocks(sum_block, self.row_count, block_rows, coef.nbytes) / self.row_count
        return float(means[0]), means[np.newaxis, 1:]


def as_kernel_matrix(values: Array) -> Dense | ColumnMajor:
    """Wrap a matrix in the type that selects the tile kernels for its memory order."""
    return Dense(values) if values.flags.c_contiguous else ColumnMajor(values)


def choose_tile_rows(values: Array) -> int:
    """The number of rows in a tile that stays in cache, or 0 if the kernels for lists of rows are faster."""
    if values.flags.fnc:
        return 512 // values.itemsize if values.shape[1] < 16 else 4096
    return 0 if values.shape[1] > 64 else 256 // values.shape[1] * GROUP_SIZE


def allocate_planes(output_count: int) -> Array:
    """Scratch for `sum_gradient`."""
    return np.zeros(3 * output_count * GROUP_SIZE)


def allocate_coefficients(row_count: int, width: int) -> Array:
    """Zeros of shape (row_count, stride), for `width` features in the padded layout."""
    stride = -(-width // GROUP_SIZE) * GROUP_SIZE + GROUP_SIZE
    coefs = allocate_aligned(row_count * stride, np.float64).reshape(row_count, stride)
    coefs.fill(0)
    return coefs


def pad_coefficients(values: Array) -> Array:
    """A copy of a vector or a matrix, with its last axis in the padded layout."""
    width = values.shape[-1]
    padded = allocate_coefficients(values.size // width, width)
    padded[:, :width] = values
    return padded if values.ndim == 2 else padded[0]


def to_kernel_layout(model: Model) -> tuple[Array, Array]:
    """The `coefs` and `intercepts` of `GradientInputs`, with `model` as both the current and the evaluated one."""
    output_count, width = model.coef.shape
    coefs = allocate_coefficients(2 * output_count, width)
    coefs[:output_count, :width] = model.coef
    coefs[output_count:, :width] = model.coef
    return coefs, np.concatenate([model.intercept, model.intercept])
