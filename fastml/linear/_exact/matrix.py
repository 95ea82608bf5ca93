"""A design matrix as the operations that Newton's method needs."""

import numpy as np
lazy from scipy import sparse

from fastml._inputs.design import Design
from fastml._inputs.kernels.features import Dense, Sparse
from fastml._linalg.gemm import round_up_to_block
from fastml._linalg.gemm_kernels import LINE_STRIDE, TILE_ROWS
from fastml._runtime.arrays import Array, allocate_aligned_zeros, as_readonly
from fastml._runtime.pool import choose_block_size, map_blocks, sum_blocks
from fastml._sorting.splitters import sample_indices
from fastml.linear.kernels import newton as kernels

# The multiplications in one task, which take a few tenths of a millisecond.
_TASK_PRODUCTS = 1 << 19
_SAMPLE_ROWS = 256
# A dense matrix with fewer entries off its columns' medians, as one-hot columns give, is faster as CSR.
_MAX_SPARSE_FRACTION = 0.3
# A sparse column whose mean is this many deviations from 0 is centred, or its squares would lose most of their digits.
_MAX_OFFSET_DEVIATIONS = 100


class Matrix:
    """Dense or CSR rows, from which `offsets` have been subtracted."""

    def __init__(self, rows: Dense | Sparse, shape: tuple[int, int], offsets: Array, centers: Array) -> None:
        self.rows = rows
        self.shape = shape
        self.offsets = offsets
        self.centers = centers  # Near the columns' means. A Gram matrix is taken about them.
        self.is_sparse = isinstance(rows, Sparse)
        self.entries_per_row = rows.values.size / shape[0]

    def _choose_block_rows(self, row_products: float, result_size: int = 0) -> int:
        """Enough rows that a task's work far outweighs its private copy of the result."""
        return choose_block_size(self.shape[0], int(max(_TASK_PRODUCTS, 8 * result_size) / (row_products + 8)) + 1)

    def multiply(self, coef: Array) -> Array:
        """``coef @ X.T``."""
        margins = np.empty((len(coef), self.shape[0]))
        coef = as_readonly(np.ascontiguousarray(coef))
        block_rows = self._choose_block_rows(len(coef) * self.entries_per_row)

        def multiply_block(rows: slice) -> None:
            kernels.multiply_rows(self.rows, rows.start, rows.stop, coef, margins)

        map_blocks(multiply_block, self.shape[0], block_rows)
        return margins

    def sum_rows(self, factors: Array, power: int = 1) -> Array:
        """``factors @ X**power``."""
        shape = len(factors), self.shape[1]
        factors = as_readonly(np.ascontiguousarray(factors))

        def sum_block(rows: slice) -> Array:
            sums = np.zeros(shape)
            kernels.add_rows(self.rows, rows.start, rows.stop, factors, power, sums)
            return sums

        size = shape[0] * shape[1]
        return sum_blocks(
            sum_block, self.shape[0], self._choose_block_rows(shape[0] * self.entries_per_row, size), 8 * size
        )

    def compute_gram(self, weights: Array) -> Array:
        """Σ weight·z·zᵀ, where z is a row less `centers`, followed by a 1. No weight is negative."""
        width = self.shape[1]
        size = round_up_to_block(width + 1)
        weights = as_readonly(np.ascontiguousarray(weights))

        def sum_block(rows: slice) -> Array:
            gram = np.zeros((size, size))
            if isinstance(self.rows, Sparse):
                kernels.add_sparse_gram(self.rows, rows.start, rows.stop, weights, width, gram)
            else:
                (tile,) = allocate_aligned_zeros([size * LINE_STRIDE], np.float64)
                kernels.add_dense_gram(self.rows, rows.start, rows.stop, weights, self.centers, tile, gram)
            return gram

        block_rows = self._choose_block_rows(self.entries_per_row**2 / (2 if self.is_sparse else 32), size * size)
        lower = sum_blocks(sum_block, self.shape[0], max(block_rows, 4 * TILE_ROWS), 8 * size * size)
        lower = np.tril(lower[: width + 1, : width + 1])
        return lower + np.tril(lower, -1).T

    def transpose_sparse(self, row_weights: Array) -> Sparse:
        """The columns of a sparse matrix as rows, with each entry times the root of its row's weight."""
        by_column = sparse.csr_array(tuple(self.rows), self.shape).tocsc()
        values = by_column.data * np.sqrt(row_weights)[by_column.indices]
        return as_readonly_sparse(values, by_column.indices, by_column.indptr)

    def select_columns(self, columns: Array) -> Matrix:
        """A copy of the given columns, whose indices increase."""
        shape = self.shape[0], columns.size
        rows: Dense | Sparse
        if not isinstance(self.rows, Sparse):
            rows = Dense(as_readonly(self.rows.values.take(columns, axis=1)))
        else:
            new_columns = np.full(self.shape[1], -1, np.int32)
            new_columns[columns] = np.arange(columns.size)
            selected = _allocate_sparse(self.rows.values.size + 1, shape[0] + 1)
            kernels.select_sparse_columns(self.rows, new_columns, selected)
            entry_count = selected.offsets[-1]
            rows = as_readonly_sparse(selected.values[:entry_count], selected.columns[:entry_count], selected.offsets)
        return Matrix(rows, shape, self.offsets[columns], self.centers[columns])


def _allocate_sparse(entry_count: int, offset_count: int) -> Sparse:
    return Sparse(np.empty(entry_count), np.empty(entry_count, np.int32), np.zeros(offset_count, np.int64))


def as_readonly_sparse(values: Array, columns: Array, offsets: Array) -> Sparse:
    """In one set of dtypes, so that the kernels compile once."""
    return Sparse(
        as_readonly(values.astype(np.float64, copy=False)),
        as_readonly(columns.astype(np.int32, copy=False)),
        as_readonly(offsets.astype(np.int64)),
    )


def to_scipy(design: Design) -> sparse.csr_array:
    """A sparse design as SciPy's CSR array. SciPy is installed, since the input was sparse."""
    return sparse.csr_array(tuple(design.rows), design.shape)


def select_rows(design: Design, rows: Array) -> Design:
    """A copy of the given rows."""
    shape = rows.size, design.shape[1]
    if not design.is_sparse:
        return Design(Dense(as_readonly(design.rows.values.take(rows, axis=0))), shape)
    selected = to_scipy(design)[rows]
    return Design(Sparse(*map(as_readonly, (selected.data, selected.indices, selected.indptr))), shape)


def sample_centers(values: Array) -> tuple[Array, bool]:
    """The columns' medians in a sample, and whether so many entries equal them that CSR is the faster form."""
    sample = values[sample_indices(min(_SAMPLE_ROWS, len(values)), len(values))]
    centers = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]
    return centers.astype(np.float64), bool(np.mean(sample != centers) < _MAX_SPARSE_FRACTION)


def build_matrix(design: Design, may_center: bool) -> Matrix:
    """In the form whose products are the fastest. An intercept absorbs the offsets, so they need one."""
    zeros = np.zeros(design.shape[1])
    if design.is_sparse:
        return _build_sparse_matrix(design, may_center)
    centers, is_mostly_constant = sample_centers(design.rows.values)
    centers = centers if may_center else zeros
    rows = _compress_to_csr(design, centers) if is_mostly_constant else None
    if rows is not None:
        return Matrix(rows, design.shape, centers, zeros)
    return Matrix(design.rows, design.shape, zeros, centers)


def _compress_to_csr(design: Design, centers: Array) -> Sparse | None:
    """None if the matrix is denser than its sample."""
    width = design.shape[1]

    def compress_block(rows: slice) -> Sparse | None:
        row_count = rows.stop - rows.start
        block = _allocate_sparse((row_count // 2 + 2) * width, row_count)
        count = kernels.compress_rows(design.rows, rows.start, rows.stop, centers, block)
        return None if count < 0 else Sparse(block.values[:count].copy(), block.columns[:count].copy(), block.offsets)

    results = map_blocks(compress_block, design.shape[0], max(_TASK_PRODUCTS // 2 // width, 16))
    blocks = [block for block in results if block is not None]
    if len(blocks) < len(results):
        return None
    starts = np.cumsum([0, *(block.values.size for block in blocks[:-1])])
    offsets = np.concatenate([[0], *(block.offsets + start for block, start in zip(blocks, starts, strict=True))])
    values = np.concatenate([block.values for block in blocks])
    columns = np.concatenate([block.columns for block in blocks])
    return as_readonly_sparse(values, columns, offsets)


def _build_sparse_matrix(design: Design, may_center: bool) -> Matrix:
    matrix = to_scipy(design)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    zeros = np.zeros(design.shape[1])
    result = Matrix(as_readonly_sparse(matrix.data, matrix.indices, matrix.indptr), design.shape, zeros, zeros)
    weights = np.full((1, design.shape[0]), 1 / design.shape[0])
    means = result.sum_rows(weights)[0]
    is_offset = means**2 > (1 - _MAX_OFFSET_DEVIATIONS**-2) * result.sum_rows(weights, 2)[0]
    if not (may_center and is_offset.any()):
        return result
    offsets = np.where(is_offset, matrix[[0]].toarray()[0], 0.0)
    matrix = matrix.astype(np.float64) - sparse.csr_array(np.ones((design.shape[0], 1))) @ sparse.csr_array([offsets])
    matrix.sort_indices()
    return Matrix(as_readonly_sparse(matrix.data, matrix.indices, matrix.indptr), design.shape, offsets, zeros)
