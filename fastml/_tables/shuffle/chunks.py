"""Chunks, which are the unit of work on a table, and how to reorder and split their rows."""

import itertools
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._sorting.kernels.partition import scatter_column, write_destinations

type ColumnName = Hashable
# None selects every column.
type ColumnNames = Collection[ColumnName] | None
# A contiguous array for each column. The arrays of a shuffled partition may be scratch buffers.
type Chunk = dict[ColumnName, Array]

_DESTINATIONS_BUFFER = ScratchBuffer()


class Routing(NamedTuple):
    """The permutation that orders a chunk's rows by partition."""

    destinations: Array  # (rows,), in a scratch buffer. Each row's new index.
    offsets: Array  # (partitions + 1,). The new index of each partition's first row, and then the row count.


def get_row_count(chunk: Chunk) -> int:
    """The length of each column."""
    return len(next(iter(chunk.values())))


def compute_routing(partition_indices: Array, partition_sizes: Array) -> Routing:
    """A counting sort of `partition_indices`, whose bincount is `partition_sizes`."""
    offsets = np.zeros(partition_sizes.size + 1, np.int64)
    np.cumsum(partition_sizes, out=offsets[1:])
    destinations = _DESTINATIONS_BUFFER.get_array(partition_indices.size, np.uint32)
    write_destinations(partition_indices, offsets.astype(np.uint32), destinations)
    return Routing(destinations, offsets)


def split_chunk(chunk: Chunk, routing: Routing) -> list[Chunk]:
    """Copy the rows into one chunk for each partition."""
    ordered = {
        name: scatter_into(column, routing.destinations, np.empty_like(column)) for name, column in chunk.items()
    }
    bounds = itertools.pairwise(routing.offsets.tolist())
    return [{name: column[start:stop] for name, column in ordered.items()} for start, stop in bounds]


def split_by_codes(chunk: Chunk, codes: Array, code_count: int) -> list[Chunk]:
    """Copy the rows into one chunk for each code below `code_count`."""
    return split_chunk(chunk, compute_routing(codes, np.bincount(codes, minlength=code_count)))


def scatter_into(column: Array, destinations: Array, target: Array) -> Array:
    """Set ``target[destinations] = column``, and return `target`."""
    scatter_column(as_readonly(view_as_unsigned(column)), destinations, view_as_unsigned(target))
    return target


def view_as_unsigned(column: Array) -> Array:
    """A view as unsigned integers, so that a kernel that only moves items compiles once for each item size."""
    return column.view(f"u{column.itemsize}")
