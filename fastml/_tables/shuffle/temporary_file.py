"""An anonymous temporary file for arrays."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fastml._runtime.arrays import Array


class TemporaryFile:
    """The file has no name, so the system removes it however the process ends. It is thread-safe."""

    def __init__(self) -> None:
        with _add_error_advice():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, array: Array, offset: int) -> None:
        """Write the bytes of `array` at the byte `offset`."""
        remaining = array.view(np.uint8)
        with _add_error_advice():
            while remaining.size:
                written_bytes = os.pwrite(self._file.fileno(), remaining.data, offset)
                remaining = remaining[written_bytes:]
                offset += written_bytes

    def read(self, array: Array, byte_ranges: Iterable[Sequence[int]]) -> None:
        """Fill `array` with the concatenation of `byte_ranges`, each of which is a start and a stop."""
        buffer = array.view(np.uint8).data
        read_bytes = 0
        for start, stop in byte_ranges:
            if stop > start:
                read_bytes += os.preadv(self._file.fileno(), [buffer[read_bytes : read_bytes + stop - start]], start)
        if read_bytes != len(buffer):
            raise OSError("a temporary file is shorter than what was written to it")


@contextlib.contextmanager
def _add_error_advice() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "free some space, set TMPDIR to another directory, or allow more memory"
        message = f"cannot write temporary files in {tempfile.gettempdir()}: {error.strerror}; {advice}"
        raise OSError(error.errno, message) from None
