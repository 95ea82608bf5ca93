"""The destination and the format of the command's results."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from fastml._files import find_open_descriptor, open_atomically
from fastml._tables.paths import list_sources

_SUFFIX_FORMATS = frozendict({".json": "json", ".csv": "csv", ".html": "html", ".htm": "html"})
# Characters that could control a terminal, or reorder its text. Tabs and line feeds are part of the formats.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def choose_format(requested: str | None, path: Path | None) -> str:
    """The `requested` format, or else the one that the suffix of `path` implies, or else "table"."""
    suffix = path.suffix.lower() if path else ""
    return requested or _SUFFIX_FORMATS.get(suffix, "table")


def check_output_paths(paths: list[Path], inputs: list[str]) -> None:
    """Raise before the evaluation, which may be long, for a path that cannot or must not be written."""
    if not paths:
        return
    used_paths = {Path(source.path).resolve() for source in list_sources(inputs)}
    for path in paths:
        if path.resolve() in used_paths:
            raise ValueError(f"{path} is an input or another output, and would be overwritten")
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a directory")
        if not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: its directory does not exist")
        used_paths.add(path.resolve())


def write_output(chunks: Iterable[str], path: Path | None) -> None:
    """Write to `path`, or to stdout if it is None. A stream may be a terminal, so it gets escaped control codes."""
    if path is None or find_open_descriptor(path) == 1:
        sys.stdout.writelines(map(_escape_controls, chunks))
        sys.stdout.flush()
        return
    is_stream = find_open_descriptor(path) is not None or (path.exists() and not path.is_file())
    if is_stream:
        chunks = map(_escape_controls, chunks)
    with open_atomically(path) as file:
        file.writelines(chunk.encode() for chunk in chunks)


def _escape_controls(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
