"""Encode strings in Arrow buffers, which Polars and pandas also use, without creating Python strings."""

import importlib.util
import os
from typing import Any

import numpy as np
lazy import pyarrow

from fastml._inputs.containers import Container, as_contiguous, get_extension_array, get_library_name
from fastml._inputs.kernels.strings import PADDING_BYTES, pad_strings, reindex_codes
from fastml._inputs.numbers import compute_value_range
from fastml._inputs.strings import BATCH_ROWS, MAX_SHORT_COLUMN_ROWS, encode_rows, find_example_rows
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._runtime.pool import map_blocks

# A `polars.Series`. Polars is optional, so its classes are recognised by name.
type PolarsSeries = Any

TEXT_TYPES = "string", "large_string", "string_view"
# Padding longer strings costs more than it saves.
_MAX_PADDED_BYTES = 64
# An Arrow string view stores a string of up to this many bytes inline, after its length.
_MAX_INLINE_BYTES = 12
_PADDED_STRINGS_BUFFER = ScratchBuffer()


class _StringBuffers:
    """The offsets and data buffers of an Arrow array of type ``string`` or ``large_string``."""

    def __init__(self, column: pyarrow.Array) -> None:
        _, offsets_buffer, data_buffer = column.buffers()
        offset_dtype = np.int64 if column.type == "large_string" else np.int32
        offsets = np.frombuffer(offsets_buffer, offset_dtype, column.offset + len(column) + 1)
        self.offsets = as_readonly(offsets[column.offset :])
        self._data = as_readonly(np.frombuffer(data_buffer or b"", np.uint8))
        self.max_length = int(max(map_blocks(self._find_max_length, len(column), 4 * BATCH_ROWS)))

    def _get_offsets(self, block: slice) -> Array:
        return self.offsets[block.start : block.stop + 1]

    def _find_max_length(self, block: slice) -> int:
        return int(np.diff(self._get_offsets(block)).max())

    def pad_block(self, block: slice) -> Array:
        """The strings of `block` in the layout of `pad_strings`, in a scratch buffer."""
        width = (self.max_length // PADDING_BYTES + 1) * PADDING_BYTES
        padded = _PADDED_STRINGS_BUFFER.get_array((block.stop - block.start) * width, np.uint8).reshape(-1, width)
        pad_strings(self._data, self._get_offsets(block), padded)
        return padded


def as_arrow_text(value: Container) -> pyarrow.Array | None:
    """A single Arrow array if `value` is a long, Arrow-backed string column without nulls, and otherwise None."""
    library = get_library_name(value)
    dtype = getattr(value, "dtype", None)
    if library == "pandas" and getattr(dtype, "storage", None) == "pyarrow":
        value = get_extension_array(value).__arrow_array__()
    elif library != "pyarrow" and not is_polars_text(value):
        return None
    column = pyarrow.chunked_array(value) if library == "polars" else value
    if not isinstance(column, pyarrow.Array | pyarrow.ChunkedArray) or column.type not in TEXT_TYPES:
        return None
    if column.null_count or len(column) <= MAX_SHORT_COLUMN_ROWS:
        return None
    if isinstance(column, pyarrow.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.cast("large_string").combine_chunks()
    return column.cast("large_string") if column.type == "string_view" else column


def encode_arrow_strings(column: pyarrow.Array) -> tuple[Array, pyarrow.Array] | None:
    """The codes and levels of an Arrow string array without nulls, or None if a string is too long to pad."""
    buffers = _StringBuffers(column)
    if buffers.max_length >= _MAX_PADDED_BYTES:
        return None
    codes, distinct = encode_rows(lambda block: as_readonly(buffers.pad_block(block).view(np.uint64)), len(column))
    return codes, column.take(find_example_rows(codes, len(distinct)))


def convert_arrow_to_fixed_width(column: pyarrow.Array) -> Array | None:
    """The strings as a fixed-width NumPy array, or None unless all are short and are ASCII without NUL."""
    buffers = _StringBuffers(column)
    width = buffers.max_length
    if not 0 < width < _MAX_PADDED_BYTES:
        return None
    characters = np.empty((len(column), width), np.uint32)

    def widen_block(block: slice) -> int:
        """Copy bytes to code points, and return how many of them are ASCII other than NUL."""
        padded = buffers.pad_block(block)
        characters[block] = padded[:, :width]
        padded[:, -1] = 0  # The length byte is not a character.
        return int(np.count_nonzero(padded.view(np.int8) > 0))

    ascii_byte_count = sum(map_blocks(widen_block, len(column), 2 * BATCH_ROWS))
    if ascii_byte_count != buffers.offsets[-1] - buffers.offsets[0]:
        return None
    return characters.view(f"U{width}")[:, 0]


def encode_arrow_dictionary(column: pyarrow.ChunkedArray) -> tuple[Array, pyarrow.Array] | None:
    """The codes and levels of dictionary-encoded strings.

    Returns None if there are nulls, if a level is duplicated, or if the dictionaries are longer than the column.
    """
    dictionaries = [chunk.dictionary for chunk in column.chunks]
    # Combining chunks copies each chunk's dictionary, even if all refer to the same one.
    if sum(map(len, dictionaries)) > len(column) or any(array.null_count for array in (column, *dictionaries)):
        return None
    if column.num_chunks > 1 or column.type.value_type == "string_view":
        # These types are wide enough for the union of the dictionaries.
        column = column.cast(pyarrow.dictionary("int32", "large_string"))
    combined = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    codes, first_rows = _reindex_by_first_appearance(combined.indices.to_numpy())
    levels = combined.dictionary.take(combined.indices.take(first_rows))
    return (codes, levels) if len(levels.unique()) == len(levels) else None


def _reindex_by_first_appearance(codes: Array) -> tuple[Array, Array]:
    """New codes for a categorical column, in order of first appearance, and the first row of each new code."""
    codes = as_contiguous(codes)
    lowest, highest = compute_value_range(codes)
    if not 0 <= lowest <= highest < 2**31 - 1:
        raise ValueError(f"a categorical column has codes from {lowest:.0f} to {highest:.0f}")
    table = np.zeros(int(highest) + 1, np.int32)
    new_codes = np.empty(codes.size, np.int32)
    first_rows = np.empty(min(table.size, codes.size), np.int64)
    level_count = reindex_codes(codes, table, new_codes, first_rows)
    return as_readonly(new_codes), first_rows[:level_count]


def encode_polars_strings(column: PolarsSeries) -> tuple[Array, Array]:
    """The codes and levels of a series without nulls, from its categorical codes, its inline views or its hashes."""
    if type(column.dtype).__name__ == "Categorical":
        codes, first_rows = _reindex_by_first_appearance(column.to_physical().to_numpy())
        return codes, column.gather(first_rows).to_numpy()
    views = _get_inline_views(column)
    if views is not None:
        codes, distinct = encode_rows(views.__getitem__, len(views))
        levels = column.gather(find_example_rows(codes, len(distinct)))
        # Levels repeat only if a view is not zero-padded, which violates the Arrow specification.
        if levels.n_unique() == len(levels):
            return codes, levels.to_numpy()
    while True:  # Retry with a new seed after a hash collision.
        seed = int.from_bytes(os.urandom(8))
        hashes = as_readonly(column.hash(seed).to_numpy()[:, np.newaxis])
        codes, distinct = encode_rows(hashes.__getitem__, len(hashes))
        levels = column.gather(find_example_rows(codes, len(distinct)))
        if (levels.gather(codes.view(np.uint32)) == column).all():
            return codes, levels.to_numpy()


def is_polars_text(value: object) -> bool:
    """Whether `value` is a Polars string series, and pyarrow is installed to expose its buffers."""
    is_text = get_library_name(value) == "polars" and type(getattr(value, "dtype", None)).__name__ == "String"
    return is_text and importlib.util.find_spec("pyarrow") is not None


def _get_inline_views(column: PolarsSeries) -> Array | None:
    """The 16-byte string views, as uint64 of shape (rows, 2), or None unless every string is stored inline."""
    if not is_polars_text(column):
        return None
    array = pyarrow.chunked_array(column.rechunk()).chunk(0)
    if array.type != "string_view":
        return None
    views = as_readonly(np.frombuffer(array.buffers()[1], np.uint64, 2 * len(array), 16 * array.offset).reshape(-1, 2))
    _, max_length = compute_value_range(views.view(np.int32)[:, 0])
    return views if max_length <= _MAX_INLINE_BYTES else None
