"""Convert any container to a NumPy array of the required shape, and raise errors that name the first invalid row."""

from collections.abc import Callable, Sized
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from fastml._extras import require_module
from fastml._runtime.arrays import CACHE_LINE, Array, as_readonly
from fastml._runtime.pool import BLOCK_VALUES, map_blocks

# A user's column or matrix, from any library. It is duck-typed, so that no optional library has to be imported.
type Container = Any
# `as_contiguous` or `as_readable`.
LayoutConverter = Callable[..., Array]

# Above this magnitude, float64 cannot represent every integer.
EXACT_INTEGERS = 2**53
MISSING = "a missing value (NaN, null or masked)"
_FRAME_LIBRARIES = "pandas", "polars"
# A shorter strided column is copied, which avoids compiling kernels for strided arrays.
_MIN_STRIDED_SIZE = 1 << 13
# Arrow cannot decode a dictionary of views, which Polars' categoricals export, so those are cast first.
_VIEW_TO_OFFSET_TYPE = {"string_view": "large_string", "binary_view": "large_binary"}


def raise_for_first_invalid(
    name: str, values: Array, is_invalid: Callable[[Array], Array], problem: str, advice: str = ""
) -> NoReturn:
    """Raise for the first entry in the mask ``is_invalid(values)``. `problem` may contain ``{}`` for its value."""
    index = np.unravel_index(np.argmax(is_invalid(values)), values.shape)
    if values.ndim < 3:
        location = ", ".join(f"{axis} {position}" for axis, position in zip(("row", "column"), index, strict=False))
    else:
        location = str(tuple(map(int, index)))
    raise ValueError(f"{name} has {problem.format(values[index])} at {location}{advice}")


def as_array(value: Container, name: str, max_ndim: int = 2) -> Array:
    """A non-empty array with 1 to `max_ndim` dimensions. Nulls become NaN, NaT or None, for the caller to check."""
    array = value if type(value) is np.ndarray else _convert_to_numpy(value, name)
    if not 1 <= array.ndim <= max_ndim:
        description = type(value).__name__ if array.ndim == 0 else f"an array of shape {array.shape}"
        raise ValueError(f"{name} must be a column or a matrix, not {description}")
    if not array.size:
        raise ValueError(f"{name} has no {'columns' if len(array) else 'rows'}")
    return array


def _convert_to_numpy(value: Container, name: str) -> Array:
    if get_library_name(value) in _FRAME_LIBRARIES and hasattr(value, "to_numpy"):
        return np.asarray(value.to_numpy())  # Ten times as fast as `np.asarray(value)`, or as any test below.
    if hasattr(value, "tocsr"):
        raise ValueError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if np.ma.is_masked(value) and value.ndim:
        raise_for_first_invalid(name, value, np.ma.getmaskarray, MISSING)
    value = convert_foreign_array(value)
    if get_library_name(value) == "pyarrow":
        value = decode_dictionaries(value)
        if getattr(value, "num_chunks", 0) > 1 and str(value.type).startswith(("int", "uint", "float", "double")):
            value = value.combine_chunks()  # Twice as fast as the concatenation that `np.asarray` triggers.
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a column or a matrix with rows of one length: {error}") from error
    # NumPy converts a list of mixed types to strings, NaN included, or to floats that round its large integers.
    if isinstance(value, list | tuple) and array.size:
        dtype_kind = array.dtype.kind
        if dtype_kind in "US" or (dtype_kind == "f" and (np.abs(array[np.isfinite(array)]) >= EXACT_INTEGERS).any()):
            return np.array(value, object)
    return array


def convert_foreign_array(value: Container) -> Container:
    """Convert a tensor to NumPy, and an exporter of Arrow data to pyarrow, without a copy. Return others unchanged."""
    if get_library_name(value) in ("numpy", "builtins", "pandas", "polars"):
        return value
    if hasattr(value, "requires_grad"):  # NumPy supports neither PyTorch's gradients nor bfloat16.
        value = value.detach()
        return np.asarray(value.float() if "bfloat16" in str(value.dtype) else value)
    if hasattr(value, "__array__"):
        return value
    if hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__"):
        pyarrow = require_module("pyarrow", "reading Arrow data")
        column = pyarrow.chunked_array(value if hasattr(value, "__arrow_c_stream__") else [pyarrow.array(value)])
        return pyarrow.Table.from_struct_array(column) if pyarrow.types.is_struct(column.type) else column
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") else value


def get_library_name(value: object) -> str:
    """The top-level package of `value`'s class, which identifies a container without importing its library."""
    return type(value).__module__.partition(".")[0]


def get_extension_array(value: Container) -> Container:
    """The array that backs a pandas series or index, or `value` itself if it is already such an array."""
    return getattr(value, "array", value)


def decode_dictionaries(value: Container) -> Container:
    """An Arrow column or table with its dictionaries decoded. Converting them to NumPy directly would lose nulls."""
    if hasattr(value, "schema"):
        return value.from_arrays([decode_dictionaries(column) for column in value.columns], value.column_names)
    if not hasattr(value.type, "index_type"):
        return value
    offset_type = _VIEW_TO_OFFSET_TYPE.get(str(value.type.value_type))
    if offset_type is None:
        return value.cast(value.type.value_type)
    chunks = [chunk.dictionary.cast(offset_type).take(chunk.indices) for chunk in getattr(value, "chunks", [value])]
    return require_module("pyarrow", "reading Arrow data").chunked_array(chunks, offset_type)


def is_column(array: Array) -> bool:
    """Whether `array` has one value per row."""
    return array.ndim == 1 or array.shape[1] == 1


def as_column(value: Container, name: str) -> Array:
    """A one-dimensional array. A matrix with one column is accepted too."""
    if type(value) is np.ndarray and value.ndim == 1 and value.size:
        return value
    array = as_array(value, name)
    if not is_column(array):
        raise ValueError(f"{name} must be one column, not a matrix of shape {array.shape}")
    return array if array.ndim == 1 else array[:, 0]


def as_contiguous(array: Array, dtype: DTypeLike | None = None) -> Array:
    """A read-only, C-contiguous, aligned array in native byte order. It is copied only if necessary."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative and (dtype is None or array.dtype == dtype):
        return as_readonly(array) if flags.writeable else array
    if dtype is None:
        dtype = array.dtype.newbyteorder("=")
    if array.size < _MIN_STRIDED_SIZE:
        return as_readonly(array.astype(dtype, "C"))
    copy = np.empty(array.shape, dtype)
    # Split along the longer axis, so that a transposed array is read in blocks that stay in cache.
    is_wide = array.shape[0] < array.shape[-1]
    target = copy.T if is_wide else copy
    source = array.T if is_wide else array
    block_rows = BLOCK_VALUES // (2 if array.ndim == 1 else 8) * len(source) // source.size
    map_blocks(lambda block: np.copyto(target[block], source[block], "unsafe"), len(source), block_rows)
    return as_readonly(copy)


def as_readable(array: Array, dtype: DTypeLike | None = None) -> Array:
    """As `as_contiguous`, but a long column with a short stride, such as ``matrix[:, 1]``, is not copied.

    For kernels that read the column only once or twice, strided loads are faster than a copy.
    """
    can_keep_stride = array.size >= _MIN_STRIDED_SIZE and array.ndim == 1 and 0 < array.strides[0] <= CACHE_LINE
    if can_keep_stride and array.flags.aligned and array.dtype.isnative and (dtype is None or array.dtype == dtype):
        return as_readonly(array)
    return as_contiguous(array, dtype)


def is_null(item: object) -> bool:
    """Whether a Python object represents a missing value."""
    # NaN and NaT are unequal to themselves. Comparing pandas' NA or NumPy's masked constant returns that same object.
    comparison = item == item
    return item is None or (comparison is item and not isinstance(item, bool | np.bool_)) or not np.all(comparison)


def check_same_rows(**columns: Sized | None) -> None:
    """Raise unless all the arguments that are not None have the same row count."""
    row_count = -1
    for name, column in columns.items():
        if column is not None and len(column) != row_count:
            if row_count >= 0:
                mismatch = f"{next(iter(columns))} has {row_count} rows but {name} has {len(column)}"
                raise ValueError(f"{mismatch}: row {min(row_count, len(column))} is missing from one of them")
            row_count = len(column)


def check_same_shape(y_true: Array, predicted: Array, name: str = "y_score") -> None:
    """Raise unless `y_true` and `predicted` have the same shape. `name` is the argument name of `predicted`."""
    check_same_rows(y_true=y_true, **{name: predicted})
    if y_true.shape != predicted.shape:
        raise ValueError(f"y_true has shape {y_true.shape} but {name} has shape {predicted.shape}")
