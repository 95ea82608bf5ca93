"""Convert and validate group keys."""

import numpy as np

from fastml._inputs.arrow_text import as_arrow_text, convert_arrow_to_fixed_width
from fastml._inputs.categories import Categories, as_categories
from fastml._inputs.containers import Container, as_column
from fastml._inputs.numbers import check_no_nan
from fastml._runtime.arrays import Array

# In a fixed-width array, every row takes four bytes per character of the longest key.
_MAX_FIXED_WIDTH = 64


def as_groups(value: Container, name: str = "groups") -> Categories:
    """One key per row, with codes that can be sorted and hashed."""
    groups = as_categories(value, name)
    if groups.codes.dtype.kind == "f":
        check_no_nan(groups.codes, name)
    elif groups.codes.dtype.kind == "b":
        return Categories(groups.codes.view(np.uint8), np.array([False, True]))
    return groups


def as_row_keys(value: Container) -> Array:
    """The decoded key of each row, for storage. Short strings become fixed-width, which encodes faster than objects."""
    if type(value) is np.ndarray and value.dtype.kind in "US":
        return as_column(value, "groups")
    text = as_arrow_text(value)
    if text is not None:
        keys = convert_arrow_to_fixed_width(text)
        if keys is not None:
            return keys
    codes, levels = as_groups(value)
    return codes if levels is None else np.asarray(_try_fixed_width(levels)[codes])


def _try_fixed_width(keys: Array) -> Array:
    """`keys` as fixed-width strings if they are all short Python strings, and otherwise unchanged."""
    strings = keys.tolist() if keys.dtype == object else []
    if set(map(type, strings)) != {str}:
        return keys
    max_length = max(map(len, strings))
    if max_length > _MAX_FIXED_WIDTH or "\0" in "".join(strings):  # NumPy would strip trailing NULs.
        return keys
    return np.array(strings, f"U{max_length}")
