"""The bytes of one file: decompressed, and checked to be from the version that was listed."""

import contextlib
import os
import platform
import shutil
import stat
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from types import ModuleType
from typing import BinaryIO, NamedTuple, NoReturn
lazy from compression import bz2, gzip, lzma, zstd

import pyarrow as pa

_HOST_NAME = platform.node()
_COPY_BYTES = 1 << 20

type PartitionValues = frozendict[str, str | None]


class DataFile(NamedTuple):
    """A file as it was when it was listed."""

    name: str  # For errors.
    path: str
    size: int
    inode: int
    is_pipe: bool
    timestamps: tuple[int, int]
    host_name: str
    partition_values: PartitionValues  # From the directories named ``key=value`` in its path.
    spool: _Spool | None = None  # Keeps a pipe's temporary copy open.


def describe_file(name: str, path: str, status: os.stat_result, partition_values: PartitionValues) -> DataFile:
    """From the result of `os.stat`."""
    is_pipe = not stat.S_ISREG(status.st_mode)
    timestamps = status.st_mtime_ns, status.st_ctime_ns
    return DataFile(name, path, status.st_size, status.st_ino, is_pipe, timestamps, _HOST_NAME, partition_values)


class _Spool:
    """A temporary file with no name, which the system removes however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pipe's copy cannot be sent to another process")


def spool_pipe(file: DataFile) -> DataFile:
    """Copy a pipe to a temporary file, because it can be read only once."""
    spool = _Spool()
    is_standard_input = file.path == "/dev/stdin"  # It may be a socket, which cannot be opened by name.
    with wrap_errors(file), open(0 if is_standard_input else file.path, "rb", closefd=not is_standard_input) as pipe:
        shutil.copyfileobj(pipe, spool.file, _COPY_BYTES)
        spool.file.flush()
    descriptor = spool.file.fileno()
    copy = describe_file(file.name, f"/dev/fd/{descriptor}", os.fstat(descriptor), file.partition_values)
    return copy._replace(spool=spool)


def check_unchanged(file: DataFile, status: os.stat_result) -> None:
    """Another machine may hold a copy of the file, so only the size must match there."""
    has_same_timestamps = (status.st_mtime_ns, status.st_ctime_ns) == file.timestamps or file.host_name != _HOST_NAME
    if status.st_size != file.size or not has_same_timestamps:
        raise ValueError(f"{file.name} changed while it was being read")


@contextlib.contextmanager
def wrap_errors(file: DataFile) -> Iterator[None]:
    """Turn a library's or the system's error into one line that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ValueError(f"cannot read {file.name}: {cause}") from None


@contextlib.contextmanager
def open_file(file: DataFile) -> Iterator[pa.NativeFile]:
    """Open `file` for pyarrow. A change before or during the block raises an error, which replaces any other."""
    with wrap_errors(file), pa.OSFile(os.fsencode(file.path)) as source:
        check_unchanged(file, os.fstat(source.fileno()))
        try:
            yield source
        finally:
            check_unchanged(file, os.fstat(source.fileno()))


def read_range(file: DataFile, start: int, stop: int) -> bytes:
    """The stored bytes from `start` to `stop`. For a small file, this takes a fraction of the time of `open_file`."""
    try:
        descriptor = os.open(file.path, os.O_RDONLY)
        try:
            content = os.pread(descriptor, stop - start, start)
            check_unchanged(file, os.fstat(descriptor))
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(f"cannot read {file.name}: {error.strerror}") from None
    return content


def is_compressed(head: bytes) -> bool:
    """Whether a file's first bytes are those of gzip, Zstandard, bzip2 or xz."""
    return _find_codec(head) is not None


def _find_codec(head: bytes) -> ModuleType | None:
    if head.startswith(b"\x1f\x8b"):
        return gzip
    if head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):  # pzstd starts with a skippable frame.
        return zstd
    if head.startswith(b"\xfd7zXZ"):
        return lzma
    return bz2 if head.startswith(b"BZh") and head[4:10] == b"1AY&SY" else None


@contextlib.contextmanager
def open_text(file: DataFile) -> Iterator[BinaryIO]:
    """The decompressed bytes. Each codec verifies its checksum at the end of the stream."""
    codec = _find_codec(read_range(file, 0, 10))
    with open_file(file) as source, contextlib.nullcontext(source) if codec is None else codec.open(source) as stream:
        yield stream


def describe_line(file: DataFile, offset: int) -> str:
    """The line that holds an offset in the decompressed text. Lines end in LF, CRLF or CR."""
    line_number = 1
    previous_byte = b""
    with open_text(file) as stream:
        while offset and (block := stream.read(min(offset, _COPY_BYTES))):
            line_number += block.count(b"\n") + block.count(b"\r") - (previous_byte + block).count(b"\r\n")
            previous_byte = block[-1:]
            offset -= len(block)
    return f"line {line_number} of {file.name}"
