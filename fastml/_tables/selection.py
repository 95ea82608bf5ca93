"""Which column a name means, and the element of it that a name such as ``scores.click`` or ``p[1]`` selects."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastml._tables.batches import Column, RawBatch, repeat_value
from fastml._tables.files import DataFile

_LAST_ACCESSOR = re.compile(r"(.+)(?:\[(\d{1,9})\]|\.([^.\[\]]+))", re.DOTALL)
_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_MAX_LISTED_NAMES = 12

type Accessors = tuple[str | int, ...]


class Selection(NamedTuple):
    """A column's index in a header, and the field names and list indices to follow within it."""

    column_index: int
    accessors: Accessors = ()


def suggest_name(name: str, choices: Sequence[str]) -> str:
    """A suggestion for an error message, or nothing."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.4)
    return "".join(f"; did you mean {folded[match]!r}?" for match in matches)


def fold_name(name: str) -> str:
    """A name without its letter case, outer spaces or byte order mark."""
    return name.lstrip("\ufeff").strip().casefold()


def find_selection(name: str, header: Sequence[str], source_name: str) -> Selection | None:
    """Letter case and outer spaces matter only where they distinguish two columns. A full name precedes accessors."""
    indices = [index for index, other in enumerate(header) if other == name]
    indices = indices or [index for index, other in enumerate(header) if fold_name(other) == fold_name(name)]
    if len(indices) > 1:
        raise ValueError(f"{source_name} has {len(indices)} columns named {name!r}")
    if indices:
        return Selection(indices[0])
    match = _LAST_ACCESSOR.fullmatch(name)
    if match is None:
        return None
    parent_name, list_index, field_name = match.groups()
    parent = find_selection(parent_name, header, source_name)
    if parent is None:
        return None
    accessor = int(list_index) if list_index else field_name
    return Selection(parent.column_index, (*parent.accessors, accessor))


def select_columns(names: Sequence[str], header: Sequence[object], source_name: str) -> dict[str, Selection]:
    """The selection for each name. It raises for one that the header lacks."""
    header_names = [str(name) for name in header]
    selections = {}
    for name in names:
        selection = find_selection(name, header_names, source_name)
        if selection is None:
            listed = ", ".join(repr(other[:60]) for other in header_names[:_MAX_LISTED_NAMES]) or "none"
            if len(header_names) > _MAX_LISTED_NAMES:
                listed += ", ..."
            suggestion = suggest_name(name, header_names) or "."
            raise ValueError(f"{source_name} has no column {name!r}{suggestion} It has {listed}")
        selections[name] = selection
    return selections


def split_partition_names(
    names: Sequence[str], header: Sequence[str], file: DataFile
) -> tuple[list[str], dict[str, str | None]]:
    """The names to read from a file, and the values of those that only its Hive partitions have."""
    keys = list(file.partition_values)
    constants = {}
    for name in names if keys else ():
        selection = find_selection(name, keys, file.name)
        if selection and not selection.accessors and find_selection(name, header, file.name) is None:
            constants[name] = file.partition_values[keys[selection.column_index]]
    if len(constants) == len(names):
        raise ValueError(f"{file.name} has none of the columns {', '.join(map(repr, names))} except as a partition")
    return [name for name in names if name not in constants], constants


def add_partition_columns(batch: RawBatch, constants: dict[str, str | None]) -> RawBatch:
    """Add the values from `split_partition_names` as untyped text."""
    columns = {name: repeat_value(value, pa.string(), batch.row_count) for name, value in constants.items()}
    return RawBatch(batch.columns | columns, batch.locate, batch.untyped_names.union(constants))


def extract_element(column: Column, accessors: Sequence[str | int], name: str, source_name: str) -> Column:
    """Follow the accessors. A row whose list is too short, or whose map lacks the key, gives null."""
    for accessor in accessors:
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        column = column.storage if isinstance(column, pa.ExtensionArray) else column
        is_struct = pa.types.is_struct(column.type)
        if pa.types.is_null(column.type):
            break
        if isinstance(accessor, str) and is_struct:
            selection = select_columns([accessor], column.type.names, f"the struct for {name!r} in {source_name}")
            column = compute.struct_field(column, selection[accessor].column_index)
        elif pa.types.is_map(column.type):
            key = accessor if pa.types.is_integer(column.type.key_type) else str(accessor)
            column = compute.map_lookup(column, pa.scalar(key).cast(column.type.key_type), "last")
        elif isinstance(accessor, int) and is_struct and column.type.names == _SPARK_VECTOR_FIELDS:
            column = _get_vector_element(column, accessor)
        elif isinstance(accessor, int) and pa.types.is_nested(column.type) and hasattr(column.type, "value_type"):
            column = _get_list_element(column, accessor)
        else:
            expected = "a list" if isinstance(accessor, int) else "a struct"
            raise ValueError(f"{name!r} needs {expected}, but {source_name} has values of the type {column.type} there")
    return column


def _get_list_element(lists: Column, index: int) -> Column:
    lengths = compute.list_value_length(lists).fill_null(0).to_numpy()
    starts = lengths.cumsum() - lengths
    return compute.list_flatten(lists).take(pa.array(starts + index, mask=lengths <= index))


def _get_vector_element(vectors: Column, index: int) -> Column:
    """Spark ML stores a dense vector as type 1, and a sparse one as type 0 with the indices of its values."""
    vector_types, sizes, indices, values = vectors.flatten()
    elements = _get_list_element(values, index).cast(pa.float64())
    is_sparse = compute.equal(vector_types, 0)
    if not compute.any(is_sparse).as_py():
        return elements
    is_match = compute.equal(compute.list_flatten(indices), index)
    rows = compute.list_parent_indices(indices).filter(is_match).to_numpy()
    sparse_elements = np.zeros(len(vectors))
    sparse_values = compute.list_flatten(values.filter(is_sparse)).filter(is_match)
    sparse_elements[rows] = sparse_values.to_numpy(zero_copy_only=False)
    within_size = compute.if_else(compute.greater(sizes, index), pa.array(sparse_elements), None)
    return compute.if_else(is_sparse, within_size, elements)
