"""The design matrix of a linear model: a dense matrix, or a SciPy sparse matrix in CSR format."""

from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.containers import Container, as_contiguous
from fastml._inputs.kernels.features import MAX_FEATURE_VALUE, Dense, Sparse
from fastml._inputs.matrices import as_features, as_matrix
from fastml._inputs.numbers import as_floats, compute_value_range
from fastml._runtime.arrays import Array, as_readonly

# At this limit, each of the several coefficient arrays that a fit keeps takes 1 GB.
MAX_COEFFICIENTS = 1 << 27


class Design(NamedTuple):
    """A design matrix whose values are unchecked. The first pass over them calls `check_values` if it fails."""

    rows: Any  # `Dense` or `Sparse`. Callers branch on `is_sparse`, which a type checker cannot follow.
    shape: tuple[int, int]

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are in CSR format."""
        return isinstance(self.rows, Sparse)

    @property
    def zero_copy_matrix(self) -> Array | None:
        """The dense matrix, if the kernels that accept C or Fortran order can read it without a copy."""
        values = self.rows.values
        is_readable = not self.is_sparse and values.flags.forc and values.flags.aligned and values.dtype.isnative
        return as_readonly(values) if is_readable and values.dtype.char in "fdilq" else None

    def convert_all_rows(self) -> Design:
        """The design with all its rows converted to C-contiguous floats, which every kernel accepts."""
        if self.is_sparse:
            return self
        rows, _ = self.convert_block(slice(0, None))
        return self._replace(rows=rows)

    def convert_block(self, row_slice: slice) -> tuple[Any, int]:
        """`Dense` or `Sparse` rows that every kernel accepts, and the index among them at which `row_slice` starts."""
        if self.is_sparse:
            return self.rows, row_slice.start
        return Dense(as_floats(self.rows.values[row_slice], "X")), 0

    def check_values(self) -> None:
        """Raise for the first value that is missing, infinite or too large."""
        if not self.is_sparse:
            as_features(self.rows.values)
            return
        is_invalid = ~(np.abs(self.rows.values) <= np.float64(MAX_FEATURE_VALUE))
        if is_invalid.any():
            entry = is_invalid.argmax()
            row = self.rows.offsets.searchsorted(entry, "right") - 1
            location = f"row {row}, column {self.rows.columns[entry]}"
            raise ValueError(f"X has a NaN, infinite or too large value, {self.rows.values[entry]}, at {location}")


def as_design(value: Container) -> Design:
    """A design that every kernel accepts. Contiguous float32 and float64 values, dense or CSR, are not copied."""
    return as_design_in_blocks(value).convert_all_rows()


def as_design_in_blocks(value: Container) -> Design:
    """As `as_design`, but dense rows stay unconverted, so kernels must get them through the methods of `Design`."""
    if hasattr(value, "tocsr"):
        return _as_sparse_design(value)
    matrix = as_matrix(value)
    return Design(Dense(matrix), (len(matrix), matrix.shape[1]))


def _as_sparse_design(matrix: Container) -> Design:
    """Convert to CSR and validate its structure, since kernels do not check bounds."""
    if len(matrix.shape) != 2 or not all(matrix.shape):
        raise ValueError(f"X must be a matrix with rows and columns, not of shape {matrix.shape}")
    csr = matrix.tocsr()
    if csr.indices.dtype.kind not in "iu" or csr.indptr.dtype.kind not in "iu":
        raise ValueError("X's indices and indptr must be integers")
    row_count = int(csr.shape[0])
    column_count = int(csr.shape[1])
    offsets = as_contiguous(csr.indptr)
    stored_count = min(csr.indices.size, csr.data.size)
    if offsets.size != row_count + 1 or offsets[0] or offsets[-1] > stored_count or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("X's indptr must rise from 0 to its number of entries, with one step for each row")
    columns = as_contiguous(csr.indices[: offsets[-1]])
    values = as_floats(csr.data[: offsets[-1]], "X")
    if columns.size:
        lowest, highest = compute_value_range(columns)
        if lowest < 0 or highest >= column_count:
            raise ValueError(
                f"X's indices must be from 0 to {column_count - 1}, but run from {lowest:.0f} to {highest:.0f}"
            )
    return Design(Sparse(values, columns, offsets), (row_count, column_count))
