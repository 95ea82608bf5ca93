"""Read a matrix or a data frame column by column, so that each column keeps its dtype."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastml._inputs.categories import Categories, as_categories
from fastml._inputs.containers import Container, as_array, as_contiguous, convert_foreign_array, get_library_name
from fastml._runtime.arrays import Array


class TableColumn(NamedTuple):
    """One encoded column of a `Table`."""

    column_index: int
    values: Categories
    name: str  # For error messages.


class Table:
    """The argument `X`. `matrix` is None for a data frame."""

    def __init__(self, value: Container) -> None:
        value = convert_foreign_array(value)
        self._frame = value
        self._library = get_library_name(value)
        is_frame = self._library in ("pandas", "polars", "pyarrow") and hasattr(value, "columns") and all(value.shape)
        self.matrix: Array | None = None if is_frame else as_array(value, "X")
        shape = value.shape if self.matrix is None else self.matrix.shape
        if len(shape) != 2:
            raise ValueError("X must be a matrix; for one column, pass np.reshape(X, (-1, 1))")
        self._row_count = int(shape[0])
        self.column_count = int(shape[1])

    def __len__(self) -> int:
        return self._row_count

    def iterate_columns(self, column_slice: slice) -> Iterator[TableColumn]:
        """Encode and yield each column in `column_slice`."""
        indices = range(column_slice.start, column_slice.stop)
        columns: Iterable[Container]
        if self.matrix is None:
            columns = map(self._get_frame_column, indices)
        else:
            transposed = self.matrix[:, column_slice].T
            columns = as_contiguous(transposed) if transposed.dtype.kind in "biuf" else transposed
        for index, column in zip(indices, columns, strict=True):
            name = f"column {index} of X"
            yield TableColumn(index, as_categories(column, name), name)

    def _get_frame_column(self, index: int) -> Container:
        if self._library == "pandas":
            return self._frame.iloc[:, index]
        return self._frame.to_series(index) if self._library == "polars" else self._frame.column(index)
