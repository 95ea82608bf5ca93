"""Find a delimited file's header and delimiter: the first line that, split at one, has the requested columns."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastml._tables.files import DataFile
from fastml._tables.selection import find_selection
from fastml._tables.text_format import BYTE_ORDER_MARK, BadRecordError

DETECTED_DELIMITERS = ",\t;|"
# The maximum number of lines of titles and comments above the header.
_MAX_PREAMBLE_LINES = 100
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")


class Header(NamedTuple):
    """A line that may be the header."""

    names: list[str]
    delimiter: str
    first_line: int
    stop_line: int  # A quoted name may hold a line break.


def check_delimiter(delimiter: object) -> str | None:
    """One ASCII character, or None to detect it. A shell makes a tab hard to type, so it has two other spellings."""
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is None:
        return None
    if not (isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()) or delimiter in '"\r\n\0':
        raise ValueError(f"delimiter must be one ASCII character other than a quote or a line break, not {delimiter!r}")
    return delimiter


def split_record(lines: Sequence[bytes], delimiter: str) -> tuple[list[str], int]:
    """The fields of the record that starts at the first line, and its number of lines."""
    texts = (line.removeprefix(BYTE_ORDER_MARK).decode(errors="replace") for line in lines)
    reader = csv.reader(texts, delimiter=delimiter)
    try:
        return next(reader, []), reader.line_num
    except csv.Error:  # A field is over the module's limit of 128 KB, which no name is.
        return [], 1


def is_number(field: str) -> bool:
    """Whether a field looks like a number."""
    return _NUMBER.fullmatch(field) is not None


class _HeaderRank(NamedTuple):
    """The sort key of candidate headers. Greater is better."""

    match_count: int
    has_several_columns: bool


def find_header(lines: list[bytes], names: list[str], delimiter: str | None, file: DataFile) -> Header:
    """The first line that has all of `names`, or else the best match, so that the caller can report the absent name."""
    partition_keys = list(file.partition_values)

    def rank_header(header: Header) -> _HeaderRank:
        header_matches = {name for name in names if find_selection(name, header.names, file.name)}
        partition_matches = {name for name in names if find_selection(name, partition_keys, file.name)}
        match_count = len(header_matches | partition_matches) if header_matches else 0
        return _HeaderRank(match_count, len(header.names) > 1)

    best_header = Header([], ",", 0, 1)
    best_rank = _HeaderRank(-1, False)
    for header in _iterate_candidates(lines, delimiter or DETECTED_DELIMITERS):
        rank = rank_header(header)
        if rank > best_rank:
            best_header = header
            best_rank = rank
        if best_rank.match_count == len(names):
            _check_preamble(lines, best_header)
            break
    return best_header


def _iterate_candidates(lines: list[bytes], delimiters: str) -> Iterator[Header]:
    for index in range(min(len(lines), _MAX_PREAMBLE_LINES + 1)):
        headers = []
        for delimiter in delimiters:
            fields, line_count = split_record(lines[index : index + _MAX_PREAMBLE_LINES], delimiter)
            headers.append(Header(fields, delimiter, index, index + line_count))
        yield from sorted(headers, key=lambda header: -len(header.names))


def _check_preamble(lines: list[bytes], header: Header) -> None:
    """Rows from a file without a header, put first by `cat`, must not be skipped as a title."""
    if not header.first_line:
        return

    def split_line(line: bytes) -> list[str]:
        fields, _ = split_record([line], header.delimiter)
        return fields

    data_lines = lines[header.stop_line : header.stop_line + _MAX_PREAMBLE_LINES]
    rows = [split_line(line) for line in data_lines if line.strip()]
    if not rows:
        return
    for index, line in enumerate(lines[: header.first_line]):
        if _is_similar_to_rows(split_line(line), rows):
            problem = f"looks like data, but the header comes after it, on line {header.first_line + 1}"
            raise BadRecordError(sum(map(len, lines[:index])), problem)


def _is_similar_to_rows(fields: list[str], rows: list[list[str]]) -> bool:
    """Whether the fields have numbers where the first row does or, if it has none, values that the rows have."""
    expected_pattern = [is_number(field) for field in rows[0]]
    if any(expected_pattern):
        return [is_number(field) for field in fields] == expected_pattern
    values = {field for row in rows for field in row if field}
    return len(fields) == len(rows[0]) and all(fields) and not values.isdisjoint(fields)
