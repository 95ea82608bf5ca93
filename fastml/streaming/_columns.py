"""Append-only columns with amortized growth, for the accumulators that store rows."""

import numpy as np

from fastml._inputs.containers import EXACT_INTEGERS
from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks
from fastml.streaming._base import State

# Broadcast over a batch that has no weights.
_UNIT_WEIGHT = np.ones(1)
# Pages that are never written use no physical memory, so a buffer grows fourfold below this size, and then twofold.
_FAST_GROWTH_ROWS = 1 << 26


class ColumnBuffer:
    """Named columns of equal length. Every batch has a "score" column. Rows without a "weight" get the weight 1."""

    def __init__(self) -> None:
        self._buffers: State = {}
        self.row_count = 0

    def view_columns(self) -> State:
        """The filled prefix of each buffer."""
        return {name: buffer[: self.row_count] for name, buffer in self._buffers.items()}

    def append(self, batch: State) -> None:
        """Copy a batch to the end, promoting dtypes as needed. If this raises, the columns are unchanged."""
        start = self.row_count
        stop = start + len(batch["score"])
        buffers = dict(self._buffers)
        if "weight" in buffers:
            batch = {"weight": _UNIT_WEIGHT} | batch
        elif "weight" in batch:
            buffers["weight"] = np.ones(start)
        for name, values in batch.items():
            buffer = buffers.get(name)
            if buffer is None or stop > buffer.size or values.dtype != buffer.dtype:
                if buffer is None:
                    buffer = values[:0]
                dtype = _find_common_dtype(name, buffer[:start], values)
                buffer = _reserve_rows(buffer, start, stop, dtype)
                buffers[name] = buffer
            buffer[start:stop] = values
        self._buffers = buffers
        self.row_count = stop


def _reserve_rows(buffer: Array, used_rows: int, required_rows: int, dtype: np.dtype) -> Array:
    """A buffer of `dtype` with capacity for `required_rows`, which starts with the first `used_rows` of `buffer`."""
    has_capacity = required_rows <= buffer.size
    if has_capacity and dtype == buffer.dtype:
        return buffer
    growth_factor = 4 if required_rows < _FAST_GROWTH_ROWS else 2
    new_buffer = np.empty(buffer.size if has_capacity else required_rows * growth_factor, dtype)
    map_blocks(lambda block: np.copyto(new_buffer[block], buffer[block], "unsafe"), used_rows)
    return new_buffer


def _find_common_dtype(name: str, old: Array, new: Array) -> np.dtype:
    """A dtype that represents the values of both arrays exactly. `name` is the column's name in error messages."""
    dtype_kinds = {old.dtype.kind, new.dtype.kind}
    if len(dtype_kinds) > 1 and not dtype_kinds <= set("biuf"):
        if any(isinstance(old[0], text_type) != isinstance(new[0], text_type) for text_type in (str, bytes)):
            raise ValueError(f"the {name}s of different batches have different types, as {old[0]!r} and {new[0]!r} do")
        return np.dtype(object)
    dtype = np.result_type(old, new)
    if dtype.kind == "f" and (_has_large_integers(old) or _has_large_integers(new)):
        raise ValueError(f"the {name}s of different batches mix floats with integers too large for them")
    return dtype


def _has_large_integers(values: Array) -> bool:
    """Whether any value is an integer that float64 may round."""
    if values.dtype.kind not in "iu" or not values.size:
        return False
    return max(-int(values.min()), int(values.max())) > EXACT_INTEGERS
