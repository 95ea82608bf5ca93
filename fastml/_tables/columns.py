"""Arrow's many layouts reduced to a few, and the operations that all column conversions share."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastml._inputs.kernels.checks import has_nan
from fastml._runtime.arrays import Array, as_readonly
from fastml._tables.batches import BadValueError, Column
from fastml._tables.kernels import is_tidy_ascii

_PLAIN_TYPES = frozendict(
    {
        pa.string_view(): pa.large_string(),
        pa.binary_view(): pa.large_binary(),
        pa.float16(): pa.float32(),
        pa.null(): pa.float64(),
    }
)


def is_text(column: Column) -> bool:
    """Whether a column holds strings, as themselves or in a dictionary."""
    return get_value_type(column) in (pa.string(), pa.large_string())


def is_dictionary(column: Column) -> bool:
    """Whether a column holds indices into its distinct values."""
    return bool(pa.types.is_dictionary(column.type))


def get_value_type(column: Column) -> pa.DataType:
    """A column's type, or that of its dictionary's values."""
    return column.type.value_type if is_dictionary(column) else column.type


def to_plain_array(column: Column) -> Column:
    """One array, without views, runs or half floats. A dictionary stays one, with its nulls in the indices."""
    if isinstance(column, pa.ChunkedArray):
        return _join_chunks([to_plain_array(chunk) for chunk in column.chunks or [column.combine_chunks()]])
    if pa.types.is_run_end_encoded(column.type):
        return to_plain_array(compute.run_end_decode(column))
    if is_dictionary(column):
        return map_distinct(column, to_plain_array)
    if isinstance(column, pa.ExtensionArray) and column.type.extension_name == "arrow.bool8":
        return column.storage.cast(pa.bool_())
    is_extension = isinstance(column, pa.ExtensionArray)  # Some are not hashable.
    if not is_extension and column.type in _PLAIN_TYPES:
        return column.cast(_PLAIN_TYPES[column.type])
    return column


def _join_chunks(chunks: list[Column]) -> Column:
    if len(chunks) == 1:
        return chunks[0]
    if is_dictionary(chunks[0]):  # The unified dictionary may overflow narrow indices.
        wide_type = pa.dictionary(pa.int32(), chunks[0].type.value_type, chunks[0].type.ordered)
        chunks = [chunk.cast(wide_type) for chunk in chunks]
    return pa.concat_arrays(chunks)


def copy_numeric_columns(table: pa.Table) -> pa.Table:
    """A table whose numeric columns have separate buffers. A shared buffer would keep the text in memory with them."""
    columns = [
        pa.concat_arrays(column.chunks) if pa.types.is_primitive(column.type) and column.chunks else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, schema=table.schema)


def map_distinct(column: Column, convert: Callable[[Column], Column]) -> Column:
    """Convert a column, or only its dictionary if it has one. That may then hold a value twice."""
    if not is_dictionary(column):
        return convert(column)
    try:
        dictionary = convert(column.dictionary)
    except BadValueError as error:
        raise type(error)(compute.index(column.indices, error.row).as_py(), error.problem) from None
    indices = column.indices
    if dictionary.null_count:
        indices = compute.if_else(dictionary.is_valid().take(indices), indices, None)
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=column.type.ordered, safe=False)


def decode_dictionary(column: Column) -> Column:
    """The column's values, one for each row."""
    return column.dictionary.take(column.indices) if is_dictionary(column) else column


def drop_unused_values(column: Column) -> Column:
    """A dictionary column whose dictionary has only the values that occur."""
    value_count = len(column.dictionary)
    # The first rows usually contain every value of a short dictionary.
    for indices in column.indices[: 256 * value_count], column.indices:
        used = compute.unique(indices).drop_null()
        if len(used) == value_count:
            return column
    return pa.DictionaryArray.from_arrays(compute.index_in(column.indices, used), column.dictionary.take(used))


def find_missing_rows(column: Column) -> Array | None:
    """Which rows are null or NaN, or None if none is."""
    if is_dictionary(column) and pa.types.is_floating(column.type.value_type):
        column = decode_dictionary(column)
    is_float = pa.types.is_floating(column.type)
    if not (column.null_count or (is_float and has_nan(as_readonly(column.to_numpy())))):
        return None
    return np.asarray(compute.is_null(column, nan_is_null=is_float))


def get_text_buffers(strings: Column) -> tuple[Array, Array]:
    """The bytes of strings or binary values, and the offsets of their starts and of the end."""
    _, offsets, data = strings.buffers()
    offset_type = np.int64 if strings.type in (pa.large_string(), pa.large_binary()) else np.int32
    slice_offsets = np.frombuffer(offsets, offset_type)[strings.offset : strings.offset + len(strings) + 1]
    return as_readonly(np.frombuffer(data or b"", np.uint8)), as_readonly(slice_offsets)


def tidy_text(strings: Column) -> Column:
    """Trim whitespace, normalise to Unicode NFC, and replace empty strings with null."""
    if not len(strings) or is_tidy_ascii(*get_text_buffers(strings)):
        return strings
    strings = compute.utf8_trim_whitespace(strings)
    if not compute.all(compute.string_is_ascii(strings)).as_py():
        strings = compute.utf8_normalize(strings, "NFC")
    is_empty = compute.equal(compute.binary_length(strings), 0)
    return compute.if_else(is_empty, None, strings) if compute.any(is_empty).as_py() else strings


def strip_zero_fractions(strings: Column) -> Column:
    """Write ``7.0`` as ``7``. pandas writes the first for a column of integers that has a missing value."""
    if not compute.any(compute.ends_with(strings, ".0")).as_py():
        return strings
    return compute.replace_substring_regex(strings, r"^(0|-?[1-9][0-9]*)\.0$", r"\1")


class DistinctValues:
    """The distinct values of many arrays. Repeats are removed whenever the arrays have doubled, for linear time."""

    def __init__(self) -> None:
        self.arrays: list[Column] = []
        self.known_count = 0  # At the last compaction, so it is a lower bound.
        self._count = 0

    def add(self, arrays: Iterable[Column]) -> None:
        """Add `arrays`, which may have different types."""
        for array in arrays:
            self.arrays.append(array)
            self._count += len(array)
        if len(self.arrays) > 1 and self._count > 2 * self.known_count:
            self.compact()

    def compact(self) -> list[Column]:
        """An array without repeats for each type."""
        types = dict.fromkeys(array.type for array in self.arrays)
        by_type = ([array for array in self.arrays if array.type == value_type] for value_type in types)
        self.arrays = [compute.unique(pa.chunked_array(arrays)) for arrays in by_type]
        self._count = sum(map(len, self.arrays))
        self.known_count = self._count
        return self.arrays

    @property
    def nbytes(self) -> int:
        """The memory that the arrays hold."""
        return sum(array.nbytes for array in self.arrays)
