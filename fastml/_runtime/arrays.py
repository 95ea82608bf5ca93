"""The array types that every layer passes around, and the allocation of working arrays."""

import ctypes
import itertools
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Array = NDArray[Any]
type Columns = tuple[Array, ...]

CACHE_LINE = 64
# Up to this many items, malloc returns cached memory faster than the lookup of a scratch allocation.
_MAX_UNCACHED_ITEMS = 4096
# Larger buffers are not retained, so that an idle thread holds little memory.
_MAX_RETAINED_BYTES = 4 << 20


def as_readonly(array: Array) -> Array:
    """A read-only view. Numba compiles writable and read-only arrays separately, so kernels get their data as this."""
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # The keyword `write` would add 50% to the time.
    return view


def view_booleans_as_bytes(array: Array) -> Array:
    """The array, or a view of its booleans as bytes, which vectors can load."""
    return array.view(np.uint8) if array.dtype.char == "?" else array


def allocate_aligned(size: int, dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no aligned vector load crosses one."""
    byte_count = size * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))  # `buffer.ctypes` is four times as slow.
    return np.ndarray(size, dtype, buffer, -address % CACHE_LINE)


def allocate_aligned_zeros(sizes: list[int], dtype: DTypeLike) -> list[Array]:
    """Several arrays of zeros, from one allocation, that each start on a cache line."""
    starts = [0, *itertools.accumulate(-(-size // CACHE_LINE) * CACHE_LINE for size in sizes)]
    total_size = starts.pop()
    allocation = allocate_aligned(total_size, dtype)
    allocation.fill(0)
    return [allocation[start : start + size] for start, size in zip(starts, sizes, strict=True)]


class ScratchBuffer(threading.local):
    """Working memory that each thread reuses: the page faults of new memory cost more than a task's computation."""

    def __init__(self) -> None:
        self._allocations: dict[int, Array] = {}

    def get_array(self, size: int, dtype: DTypeLike, index: int = 0) -> Array:
        """An uninitialised array, valid until this thread next asks this buffer for the same `index`."""
        if size <= _MAX_UNCACHED_ITEMS:
            return np.empty(size, dtype)
        byte_count = size * np.dtype(dtype).itemsize
        if byte_count > _MAX_RETAINED_BYTES:
            return allocate_aligned(size, dtype)
        allocation = self._allocations.get(index)
        if allocation is None or allocation.size < byte_count:
            allocation = allocate_aligned(byte_count + byte_count // 4, np.uint8)
            self._allocations[index] = allocation
        return np.ndarray(size, dtype, allocation)

    def __reduce__(self) -> tuple[type[ScratchBuffer], tuple[()]]:
        """A closure that is sent to a Dask worker gets an empty buffer."""
        return ScratchBuffer, ()
