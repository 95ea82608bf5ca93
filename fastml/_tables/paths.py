"""From paths, directories and glob patterns to the data files and Delta tables that they name.

Code that runs for each file uses strings, because building a `Path` costs as much as reading a small file.
"""

import fnmatch
import functools
import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fastml._tables.files import DataFile, PartitionValues, describe_file

STANDARD_INPUT = "-"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# A shell's `directory/*` passes these as if the user had named them.
_JOB_MARKER = re.compile(r"_(SUCCESS|temporary|metadata|common_metadata|spark_metadata|(started|committed)_.*)")
# Anything else in a directory counts as data, so that a format that cannot be read is an error and not an omission.
_DOCUMENT = re.compile(r"(readme|licen[cs]e)(\.txt)?|.*\.(md|rst|html?|pdf|png|crc|md5|sha\d+|ya?ml|toml)", re.I)


class DeltaDirectory(NamedTuple):
    """The root of a Delta table."""

    name: str
    path: str


type Source = DataFile | DeltaDirectory


def list_sources(patterns: Iterable[object]) -> list[Source]:
    """In the order given, and within a directory or a glob by name. Paths are absolute, for Dask's workers."""
    lister = _SourceLister()
    sources = [source for pattern in patterns for source in lister.expand(pattern)]
    if not sources:
        raise ValueError("data names no files")
    _check_distinct(sources)
    return sources


class _SourceLister:
    """It examines each directory once, however many of the files are in it."""

    def __init__(self) -> None:
        self._working_directory = functools.cache(os.getcwd)
        self._check_directory = functools.cache(_check_not_in_table)
        self._get_partition_values = functools.cache(_parse_hive_partitions)

    def expand(self, pattern: object) -> list[Source]:
        if not isinstance(pattern, str | os.PathLike):
            raise ValueError(f"a list given as data must hold paths, not {type(pattern).__name__}")
        if pattern == STANDARD_INPUT:
            return [describe_file("standard input", "/dev/stdin", os.fstat(0), frozendict())]
        name = os.path.expanduser(pattern)
        if _JOB_MARKER.fullmatch(name.rpartition(os.sep)[2]):
            return []
        names = [name] if os.path.lexists(name) else _match_glob(name)
        # A recursive glob matches a directory and also the files in it.
        sources = {source.name: source for match in names for source in self._walk(match, frozenset())}
        if not sources:
            problem = f"the directory {name} has no data files" if names == [name] else f"no file matches {name!r}"
            raise FileNotFoundError(problem)
        return list(sources.values())

    def _walk(self, name: str, ancestors: frozenset[tuple[int, int]]) -> Iterator[Source]:
        path = name if os.path.isabs(name) else os.path.join(self._working_directory(), name)
        try:
            status = os.stat(path)
        except OSError as error:
            raise ValueError(f"cannot read {name}: {error.strerror}") from None
        if not stat.S_ISDIR(status.st_mode):
            directory = path.rpartition(os.sep)[0]
            self._check_directory(directory)
            yield describe_file(name, path, status, self._get_partition_values(directory))
        elif (status.st_dev, status.st_ino) in ancestors:
            raise ValueError(f"cannot read {name}: it is a symbolic link to a directory that contains it")
        elif Path(path, "_delta_log").is_dir():
            yield DeltaDirectory(name, path)
        else:
            self._check_directory(path)
            ancestors |= {(status.st_dev, status.st_ino)}
            for child in sorted(os.listdir(path)):
                is_document = _DOCUMENT.fullmatch(child) and not Path(path, child).is_dir()
                if not (_is_hidden(child) or is_document):
                    yield from self._walk(name.rstrip(os.sep) + os.sep + child, ancestors)


def _is_hidden(component: str) -> bool:
    """As in Spark, a partition may start with an underscore."""
    return component.startswith(".") or (component.startswith("_") and "=" not in component)


def _match_glob(pattern: str) -> list[str]:
    """A hidden component counts only where the pattern spells out its first character."""
    hidden_patterns = [component for component in pattern.split(os.sep) if component.startswith((".", "_"))]

    def is_skipped(component: str) -> bool:
        return _is_hidden(component) and not any(fnmatch.fnmatchcase(component, text) for text in hidden_patterns)

    matches = sorted(glob.glob(pattern, recursive=True))
    return [match for match in matches if not any(map(is_skipped, match.split(os.sep)))]


def _check_not_in_table(directory: str) -> None:
    """The files of these formats include deleted and replaced rows, which only the table's metadata identifies."""
    resolved = Path(directory or os.sep).resolve()
    for parent in resolved, *resolved.parents:
        if (parent / "_delta_log").is_dir():
            raise ValueError(f"{parent} is a Delta table, whose files include old versions; pass that directory itself")
        is_iceberg = any((parent / "metadata").glob("*.metadata.json*"))
        if is_iceberg or (parent / ".hoodie").is_dir():
            table_format = "an Iceberg" if is_iceberg else "a Hudi"
            raise ValueError(f"{parent} is {table_format} table, which fastml does not read; pass its rows as a table")


def _parse_hive_partitions(directory: str) -> PartitionValues:
    pairs = (component.split("=", 1) for component in Path(os.path.normpath(directory)).parts if "=" in component)
    return frozendict({unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs})


def _check_distinct(sources: list[Source]) -> None:
    """Only files with one inode can be the same file, so few paths need resolving. Hard links are distinct files."""
    inodes = [source.inode if isinstance(source, DataFile) else None for source in sources]
    inode_counts = Counter(inodes)
    names_by_path: dict[Path, str] = {}
    for source, inode in zip(sources, inodes, strict=True):
        if inode_counts[inode] > 1:
            resolved = Path(source.path).resolve()
            if resolved in names_by_path:
                names = f"{names_by_path[resolved]} and {source.name}"
                raise ValueError(f"data names a file twice, as {names}, which would count its rows twice")
            names_by_path[resolved] = source.name
