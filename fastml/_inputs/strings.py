"""Dictionary-encode strings by hashing, which is many times faster than the sort in `np.unique`.

Each thread encodes a range of rows with a private hash table, and the tables are then merged in row order. So the
codes are in order of first appearance, for any thread count.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from fastml._inputs.containers import as_contiguous
from fastml._inputs.kernels.strings import encode_hashed_strings, encode_string_pair, hash_strings, write_example_rows
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly
from fastml._runtime.pool import map_blocks, map_tasks, split_blocks
from fastml._runtime.simd import VECTOR_BYTES
from fastml._runtime.threads import get_num_threads

# Returns a block of strings as a matrix of unsigned integers, with one row per string.
type BlockReader = Callable[[slice], Array]

# Up to this many rows, a Python dict encodes strings in less time than any other method takes to set up.
MAX_SHORT_COLUMN_ROWS = 512
# Up to this many rows, Arrow strings are encoded by Arrow and objects by a dict, which need no set-up.
LONG_COLUMN_ROWS = 4096
# The rows between checks of a hash table's capacity. It also bounds the latency of Ctrl-C.
BATCH_ROWS = 1 << 14
# Each further dictionary repeats the work for the frequent strings, so more threads would gain little.
_MAX_DICTIONARIES = 8
# Kernels are specialised for each width of up to this many matrix columns.
_MAX_UNROLLED_WIDTH = 8
_STRING_HASHES_BUFFER = ScratchBuffer()


class _Dictionary:
    """A hash table of distinct strings, which are rows of a matrix, in order of first appearance."""

    def __init__(self, prototype: Array) -> None:
        """`prototype` is a matrix with the strings' width and dtype."""
        width = prototype.shape[1]
        self._string_count = 0
        self._table = np.zeros(0, np.int32)
        self._strings = np.empty((0, width), prototype.dtype)
        # The hash function is random so that no input is consistently slow. The codes do not depend on it.
        multipliers = np.frombuffer(os.urandom(8 * width), np.int64) | 1
        self._multipliers = tuple(multipliers) if width <= _MAX_UNROLLED_WIDTH else multipliers

    @property
    def distinct_strings(self) -> Array:
        """The strings inserted so far, indexed by code."""
        return as_readonly(self._strings[: self._string_count])

    def encode_slice(self, read_block: BlockReader, row_slice: slice, codes: Array) -> None:
        """Write ``codes[row_slice]``, and insert the strings that are new."""
        for start in range(row_slice.start, row_slice.stop, BATCH_ROWS):
            block = slice(start, min(start + BATCH_ROWS, row_slice.stop))
            row_count = block.stop - block.start
            required_capacity = self._string_count + row_count
            if required_capacity > len(self._strings):
                self._grow_table(1 << required_capacity.bit_length())
            strings = read_block(block)
            hashes = _STRING_HASHES_BUFFER.get_array(row_count, np.uint32)
            hash_strings(strings, self._multipliers, hashes)
            self._string_count = encode_hashed_strings(
                strings, self._multipliers, hashes, self._table, self._strings, self._string_count, codes[block]
            )

    def encode_matrix(self, strings: Array) -> Array:
        """The codes of all the rows of `strings`. New strings are inserted."""
        codes = np.empty(len(strings), np.int32)
        self.encode_slice(strings.__getitem__, slice(0, len(strings)), codes)
        return codes

    def _grow_table(self, capacity: int) -> None:
        if capacity > 1 << 31:
            raise ValueError("a column has over 2**31 distinct strings; pass integer codes instead")
        old_strings = self.distinct_strings
        self._string_count = 0
        self._table = np.zeros(2 * capacity, np.int32)
        self._strings = np.empty((capacity, old_strings.shape[1]), old_strings.dtype)
        self.encode_matrix(old_strings)


def _encode_with_dict(items: list[Hashable], dtype: DTypeLike = object) -> tuple[Array, Array]:
    """The codes and levels of any hashable values, in order of first appearance."""
    code_by_item: dict[Hashable, int] = defaultdict(itertools.count().__next__)
    codes = as_readonly(np.fromiter(map(code_by_item.__getitem__, items), np.int32, len(items)))
    return codes, np.fromiter(code_by_item, dtype, len(code_by_item))


def encode_objects(objects: Array) -> tuple[Array, Array]:
    """The codes and levels of Python objects.

    If rows refer to a few objects, as a classifier's predictions do, their addresses are encoded first.
    """
    if not has_repeated_objects(objects):
        return _encode_with_dict(objects.tolist())
    addresses = as_readonly(np.frombuffer(objects.tobytes(), np.uintp)[:, np.newaxis])
    address_codes, distinct_addresses = encode_rows(addresses.__getitem__, objects.size)
    distinct_objects = objects[find_example_rows(address_codes, len(distinct_addresses))]
    value_codes, levels = _encode_with_dict(distinct_objects.tolist())
    if len(levels) == value_codes.size:  # No two addresses hold equal values.
        return address_codes, levels
    return as_readonly(value_codes.take(address_codes)), levels


def has_repeated_objects(column: Array) -> bool:
    """Whether `column` is a long object array in which most rows refer to the same object as another row."""
    if column.dtype != object or column.size <= LONG_COLUMN_ROWS:
        return False
    sample = column[:: column.size // MAX_SHORT_COLUMN_ROWS]
    return 2 * len(set(map(id, sample))) < sample.size


def view_text_bytes(strings: Array) -> tuple[Array, int]:
    """The bytes from a column's first fixed-width string to the end of its last, and its stride in bytes."""
    if strings.strides[0] <= 0:
        strings = strings.copy()
    if strings.flags.c_contiguous:
        return as_readonly(strings.view(np.uint8)), strings.itemsize
    byte_count = (strings.size - 1) * strings.strides[0] + strings.itemsize
    return as_strided(strings[:1].view(np.uint8), (byte_count,), (1,), writeable=False), strings.strides[0]


def encode_strings(strings: Array) -> tuple[Array, Array]:
    """The codes and levels of fixed-width strings, in order of first appearance."""
    if strings.size <= MAX_SHORT_COLUMN_ROWS:
        return _encode_with_dict(strings.tolist(), strings.dtype)
    if encoded := _encode_binary_strings(strings):
        return encoded
    strings = as_contiguous(strings)
    # Use the widest integer that divides both the width and the address.
    item_bytes = next(size for size in (8, 4, 1) if strings.itemsize % size == strings.ctypes.data % size == 0)
    matrix = strings.view(f"u{item_bytes}").reshape(strings.size, -1)
    codes, distinct = encode_rows(matrix.__getitem__, strings.size)
    return codes, distinct.view(strings.dtype)[:, 0].copy()


def _encode_binary_strings(strings: Array) -> tuple[Array, Array] | None:
    """None unless there are exactly two levels. Comparing each row with both takes half as long as hashing."""
    sampled_levels = dict.fromkeys(strings[:16].tolist())
    if len(sampled_levels) <= 2:
        sampled_levels |= dict.fromkeys(strings[:: strings.size // 128].tolist())
    if len(sampled_levels) != 2:
        return None
    levels = np.array(list(sampled_levels), strings.dtype)
    codes = np.empty(strings.size, np.uint8)
    pair = as_readonly(np.frombuffer(levels.tobytes() + bytes(VECTOR_BYTES), np.uint8))  # Padded for full loads.

    def encode_block(block: slice) -> bool:
        text, stride = view_text_bytes(strings[block])
        return encode_string_pair(text, stride, strings.itemsize, pair, codes[block])

    return (as_readonly(codes), levels) if all(map_blocks(encode_block, codes.size, 8 * BATCH_ROWS)) else None


def find_example_rows(codes: Array, level_count: int) -> Array:
    """For each code below `level_count`, the index of a row that has it."""
    example_rows = np.full(level_count, -1)
    for block in split_blocks(codes.size, max(BATCH_ROWS, 4 * level_count)):
        write_example_rows(codes[block], block.start, example_rows)
        if example_rows.min() >= 0:
            break
    return example_rows


def encode_rows(read_block: BlockReader, row_count: int) -> tuple[Array, Array]:
    """The code of each row of the matrix that `read_block` reads, and its distinct rows."""
    codes = np.empty(row_count, np.int32)
    dictionary_count = min(get_num_threads(), _MAX_DICTIONARIES)
    partitions = split_blocks(row_count, max(-(-row_count // dictionary_count), 2 * BATCH_ROWS))
    dictionaries = [_Dictionary(read_block(slice(0, 1))) for _ in partitions]

    def run_task(task: tuple[_Dictionary, slice]) -> None:
        dictionary, row_slice = task
        dictionary.encode_slice(read_block, row_slice, codes)

    # The partitions are encoded in several rounds, so that no task runs for long.
    for window in split_blocks(partitions[0].stop, 64 * BATCH_ROWS):
        row_slices = [slice(rows.start + window.start, min(rows.start + window.stop, rows.stop)) for rows in partitions]
        map_tasks(run_task, list(zip(dictionaries, row_slices, strict=True)))
    merged = dictionaries[0]
    for dictionary, partition in zip(dictionaries[1:], partitions[1:], strict=True):
        _map_codes_in_place(codes[partition], merged.encode_matrix(dictionary.distinct_strings))
    return as_readonly(codes), merged.distinct_strings


def _map_codes_in_place(codes: Array, new_codes: Array) -> None:
    """Replace each code by ``new_codes[code]``."""
    map_blocks(lambda block: np.copyto(codes[block], new_codes.take(codes[block])), codes.size, 4 * BATCH_ROWS)
