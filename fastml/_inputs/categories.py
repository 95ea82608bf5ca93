"""Encode columns of labels or group keys as numeric codes, which are equal exactly where the values are equal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import polars
lazy import pyarrow

from fastml._inputs.arrow_text import (
    TEXT_TYPES,
    as_arrow_text,
    encode_arrow_dictionary,
    encode_arrow_strings,
    encode_polars_strings,
)
from fastml._inputs.containers import (
    MISSING,
    Container,
    LayoutConverter,
    as_array,
    as_column,
    as_contiguous,
    convert_foreign_array,
    decode_dictionaries,
    get_extension_array,
    get_library_name,
    is_null,
    raise_for_first_invalid,
)
from fastml._inputs.strings import (
    LONG_COLUMN_ROWS,
    MAX_SHORT_COLUMN_ROWS,
    encode_objects,
    encode_strings,
    has_repeated_objects,
)
from fastml._runtime.arrays import Array, view_booleans_as_bytes


class Categories(NamedTuple):
    """An encoded column. If `levels` is None, `codes` are the values; otherwise they are indices into `levels`.

    The levels are distinct and in any order, and need not all occur. Float codes may still contain NaN.
    """

    codes: Array
    levels: Array | None = None

    @property
    def numeric_codes(self) -> Array:
        """The codes, with booleans viewed as bytes so that SIMD loads accept them."""
        return view_booleans_as_bytes(self.codes)

    def decode(self, codes: ArrayLike) -> Array:
        """The values that `codes` represent."""
        codes = np.asarray(codes, self.codes.dtype)
        return codes if self.levels is None else np.asarray(self.levels[codes])


def detect_matrix(value: Container, name: str) -> tuple[Container, bool]:
    """`value`, converted to an array if it has no shape, and whether it has several columns."""
    if type(value) is np.ndarray and value.ndim == 1:
        return value, False
    value = convert_foreign_array(value)
    shape: tuple[int, ...] = getattr(value, "shape", ())
    if not shape and not hasattr(value, "dictionary_encode"):
        value = as_array(value, name)
        shape = value.shape
    return value, len(shape) > 1 and shape[1] != 1


def is_plain_column(value: Container) -> bool:
    """Whether `value` is a column of fixed-width strings, or of a numeric dtype that kernels accept."""
    dtype = getattr(value, "dtype", None)
    if get_library_name(value) == "polars":
        return type(dtype).__name__ in ("Int8", "Int16", "Int32", "Int64", "Float32", "Float64")
    return isinstance(dtype, np.dtype) and (dtype.kind in "biuUS" or dtype.char in "fd") and value.ndim == 1


def as_categories(value: Container, name: str, layout: LayoutConverter = as_contiguous) -> Categories:
    """Encode a column of booleans, numbers, strings, dates or categoricals, from any container."""
    if type(value) is not np.ndarray and not is_plain_column(value):
        value = convert_foreign_array(value)
        encoded = _encode_natively(value)
        if encoded is not None:
            return _from_native_encoding(*encoded, name)
    array = as_column(value, name)
    dtype_kind = array.dtype.kind
    if dtype_kind in "biu" or (dtype_kind == "f" and array.itemsize <= 8):
        return Categories(layout(array, np.float32 if array.dtype.char == "e" else None))
    if dtype_kind in "US":
        return Categories(*encode_strings(array if array.dtype.isnative else as_contiguous(array)))
    if dtype_kind in "OT":
        return _validate_levels(_encode_objects(array, name), name)
    if dtype_kind in "fmM":
        levels, codes = np.unique(array, return_inverse=True)
        return _validate_levels(Categories(as_contiguous(codes), levels), name)
    raise ValueError(f"{name} must hold booleans, numbers or strings, not {array.dtype}")


def _from_native_encoding(native_codes: Container, native_levels: Container, name: str) -> Categories:
    """Convert and validate the result of `_encode_natively`."""
    codes = as_column(native_codes, name)
    if not codes.min() >= 0:
        raise_for_first_invalid(name, codes, lambda codes: ~(codes >= 0), MISSING)
    return _validate_levels(Categories(as_contiguous(codes), np.asarray(native_levels)), name)


def _encode_natively(value: Container) -> tuple[Container, Container] | None:
    """Encode a data frame library's strings from its buffers, which is far faster than through Python strings.

    Returns the codes, which are negative or NaN for nulls, and the levels. None leaves the column to NumPy.
    """
    library = get_library_name(value)
    if library == "pandas" and hasattr(getattr(value, "dtype", None), "categories"):
        return get_extension_array(value).codes, value.dtype.categories
    is_series = library in ("pandas", "polars") and len(getattr(value, "shape", ())) == 1
    if is_series and len(value) <= MAX_SHORT_COLUMN_ROWS:
        return None
    if library == "pandas" and hasattr(value, "factorize") and value.dtype.kind == "O":
        return _encode_pandas(value)
    if library == "polars" and getattr(value, "dtype", None) is not None and value.dtype.to_python() is str:
        return _encode_polars(value)
    if library == "pyarrow" and hasattr(value, "dictionary_encode"):
        return _encode_arrow(value)
    return None


def _encode_pandas(column: Container) -> tuple[Container, Container] | None:
    if getattr(column.dtype, "storage", None) == "pyarrow":
        return _encode_arrow(get_extension_array(column).__arrow_array__())
    if column.dtype == object and has_repeated_objects(column.to_numpy()):
        return None  # `encode_objects` is faster for these.
    codes, levels = column.factorize()
    return codes, levels


def _encode_polars(column: Container) -> tuple[Container, Container]:
    if column.dtype == polars.Enum:
        return column.to_physical(), column.dtype.categories.to_numpy()
    if column.has_nulls():
        return np.where(column.is_null(), -1, 0), None  # The caller only needs to locate the first null.
    return encode_polars_strings(column)


def _encode_arrow(column: pyarrow.Array | pyarrow.ChunkedArray) -> tuple[Container, Container] | None:
    column = pyarrow.chunked_array([column] if isinstance(column, pyarrow.Array) else column)
    if len(column) > LONG_COLUMN_ROWS:
        is_text_dictionary = pyarrow.types.is_dictionary(column.type) and column.type.value_type in TEXT_TYPES
        if is_text_dictionary and (encoded := encode_arrow_dictionary(column)):
            return encoded
        text = as_arrow_text(column)
        if text is not None and (encoded := encode_arrow_strings(text)):
            return encoded
    column = decode_dictionaries(column)  # An existing dictionary may contain duplicates and nulls.
    if pyarrow.types.is_primitive(column.type) or pyarrow.types.is_nested(column.type) or not len(column):
        return None
    dictionary_array = column.dictionary_encode().combine_chunks()
    return dictionary_array.indices, dictionary_array.dictionary


def _encode_objects(objects: Array, name: str) -> Categories:
    try:
        return Categories(*encode_objects(objects))
    except TypeError as error:
        raise ValueError(f"{name} must hold booleans, numbers or strings: {error}") from error


def _validate_levels(column: Categories, name: str) -> Categories:
    """Return `column`, or raise if a level is a missing value or the levels' types cannot be sorted together."""
    levels = np.asarray(column.levels)
    level_types = set(map(type, levels)) if levels.dtype == object else {levels.dtype}
    if level_types == {str}:
        return column
    is_missing = np.vectorize(is_null, [bool])(levels) if levels.dtype == object else levels != levels
    if is_missing.any():
        raise_for_first_invalid(name, column.codes, is_missing.__getitem__, MISSING)
    if len(level_types) > 1:
        try:
            np.sort(levels)
        except TypeError as error:
            raise ValueError(f"{name} mixes values of different types: {error}") from error
    return column
