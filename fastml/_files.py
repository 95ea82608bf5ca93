"""Atomic file writes: a reader sees the old content or all of the new content."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_MAX_SYMLINKS = 40  # Linux's limit for one path.


def find_open_descriptor(path: str | os.PathLike[str]) -> int | None:
    """The descriptor that a `path` such as /dev/stdout names, or None. Replacing its file would lose earlier output."""
    link = Path(path).absolute()
    for _ in range(_MAX_SYMLINKS):
        if link.name.isdecimal() and link.parent.resolve() == Path("/dev/fd").resolve():
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


@contextlib.contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A temporary file that replaces `path` once it is complete. A device or a pipe is written directly."""
    descriptor = find_open_descriptor(path)
    if descriptor is not None:
        with os.fdopen(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
