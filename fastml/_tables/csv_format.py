"""Delimited text, parsed by pyarrow.

pyarrow reads an unbalanced quote as the start of one long value, and so loses rows without an error. Each block's
quotes are therefore checked first, by the scan that also finds where a block may end.
"""

import contextlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from fastml._runtime.arrays import Array
from fastml._tables.batches import Column, ReadRequest
from fastml._tables.columns import decode_dictionary, is_dictionary, is_text, map_distinct, to_plain_array
from fastml._tables.csv_header import DETECTED_DELIMITERS, find_header, is_number, split_record
from fastml._tables.files import DataFile
from fastml._tables.kernels import scan_quotes
from fastml._tables.numbers import may_have_rounded
from fastml._tables.selection import Selection, extract_element, fold_name, select_columns, split_partition_names
from fastml._tables.text_format import BadRecordError, ParsedBlock

_CATEGORY_TYPE = pa.dictionary(pa.int32(), pa.string())
_PLAIN_FLOAT = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"
_PADDING = ' \t"\ufeff'


class CsvFormat(NamedTuple):
    """See `TextFormat`."""

    header_bytes: bytes  # With any lines above the header.
    header_names: list[str]
    delimiter: str
    selections: dict[str, Selection]
    constants: dict[str, str | None]
    float_indices: frozenset[int]  # The columns to try as float64 first, which is quicker than text and then a cast.
    category_indices: frozenset[int]
    comma_indices: frozenset[int]  # The columns of numbers, if the first row shows that the file has decimal commas.

    @property
    def header_size(self) -> int:
        """See `TextFormat`."""
        return len(self.header_bytes)

    @property
    def has_multiline_records(self) -> bool:
        """See `TextFormat`."""
        return True

    def is_format_of(self, head: bytes) -> bool:
        """See `TextFormat`."""
        return self.header_bytes.endswith(b"\n") and head.startswith(self.header_bytes)

    def find_records_end(self, text: bytes, is_last: bool) -> int:
        """See `TextFormat`."""
        size = len(text) if is_last else (text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1)
        opening, closing, _ = scan_quotes(np.frombuffer(text, np.uint8, size), ord(self.delimiter), None)
        if closing >= 0:
            problem = 'has an unbalanced quote, or text after a closing one; inside a quoted value, write " as ""'
            raise BadRecordError(opening, problem)
        if opening >= 0 and is_last:
            raise BadRecordError(opening, "has an unbalanced quote, which opens a value that is never closed")
        if opening < 0:
            return size
        return int(self._find_line_ends(text[:opening]).max(initial=-1)) + 1

    def _find_line_ends(self, text: bytes) -> Array:
        line_ends = np.empty(text.count(b"\n") + text.count(b"\r"), np.int64)
        _, _, count = scan_quotes(np.frombuffer(text, np.uint8), ord(self.delimiter), line_ends)
        return line_ends[:count]

    def find_record_offsets(self, block: bytes) -> Array:
        """See `TextFormat`."""
        line_ends = np.append(self._find_line_ends(block), len(block))
        starts = np.append(0, line_ends[:-1] + 1)
        return starts[starts < line_ends]

    def parse_block(self, block: bytes) -> ParsedBlock:
        """See `TextFormat`."""
        columns, blank_records = self._read_columns(block)
        self._check_no_thousands(block, columns, blank_records)
        skipped_rows, record_indices = self._find_skipped_rows(block, list(columns.values()), blank_records)
        if skipped_rows:
            kept_rows = np.delete(np.arange(len(next(iter(columns.values())))), skipped_rows)
            columns = {index: column.take(kept_rows) for index, column in columns.items()}
        selected = {
            name: extract_element(columns[selection.column_index], selection.accessors, name, "delimited text")
            for name, selection in self.selections.items()
        }
        return ParsedBlock(selected, (*blank_records, *record_indices))

    def _read_columns(self, block: bytes) -> tuple[dict[int, Column], list[int]]:
        """The columns by index, and the indices of the blank records of another width."""
        if self.float_indices:
            with contextlib.suppress(pa.ArrowInvalid):
                columns, blank_records = self._read_as_types(block, self.float_indices)
                if not any(may_have_rounded(columns[index]) for index in self.float_indices):
                    return columns, blank_records
        try:
            return self._read_as_types(block, frozenset())
        except pa.ArrowInvalid:
            _check_is_utf8(block)
            raise

    def _read_as_types(self, block: bytes, float_indices: frozenset[int]) -> tuple[dict[int, Column], list[int]]:
        blank_records: list[int] = []
        bad_rows: list[csv.InvalidRow] = []

        def handle_invalid_row(row: csv.InvalidRow) -> str:
            if row.text.strip(_PADDING + self.delimiter):
                bad_rows.append(row)
                return "error"
            blank_records.append(row.number - 1)
            return "skip"

        indices = sorted({selection.column_index for selection in self.selections.values()})
        types = {str(index): self._choose_type(index, float_indices) for index in indices}
        column_names = [str(index) for index in range(len(self.header_names))]
        try:
            table = csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=column_names, use_threads=False, block_size=len(block) + 1),
                csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
                ),
                csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""]),
            )
        except pa.ArrowInvalid:
            if not bad_rows:
                raise
            bad_row = bad_rows[0]
            problem = f"has {bad_row.actual_columns} fields, but the header has {len(self.header_names)}"
            raise BadRecordError(int(self.find_record_offsets(block)[bad_row.number - 1]), problem) from None
        return dict(zip(indices, map(to_plain_array, table.columns), strict=True)), blank_records

    def _choose_type(self, index: int, float_indices: frozenset[int]) -> pa.DataType:
        if index in float_indices:
            return pa.float64()
        return _CATEGORY_TYPE if index in self.category_indices else pa.string()

    def _check_no_thousands(self, block: bytes, columns: dict[int, Column], blank_records: list[int]) -> None:
        """Beside decimal commas, 1.234 is likely to be over a thousand, which its own column cannot show."""
        for index in sorted(self.comma_indices):
            is_ambiguous = compute.match_substring_regex(decode_dictionary(columns[index]), _THOUSANDS)
            row = compute.index(is_ambiguous, True).as_py()
            if row >= 0:
                offset = np.delete(self.find_record_offsets(block), blank_records)[row]
                value = columns[index][row].as_py()
                raise BadRecordError(int(offset), f"has {value!r}, in which the point may mark decimals or thousands")

    def _find_skipped_rows(
        self, block: bytes, columns: list[Column], blank_records: list[int]
    ) -> tuple[list[int], list[int]]:
        """The rows that are blank or repeat the header, and their indices among the block's records."""
        candidates = self._find_candidate_rows(columns)
        if not candidates:
            return [], []
        offsets = np.append(self.find_record_offsets(block), len(block)).tolist()
        record_indices = np.delete(np.arange(len(offsets) - 1), blank_records).tolist()
        rows = []
        for row in candidates:
            start, stop = offsets[record_indices[row] : record_indices[row] + 2]
            if self._is_skipped(block[start:stop], start):
                rows.append(row)
        return rows, [record_indices[row] for row in rows]

    def _find_candidate_rows(self, columns: list[Column]) -> list[int]:
        """The rows in which each column is empty or holds a header name. The first column usually excludes all."""
        folded_names = pa.array(["", *(name.strip(_PADDING).lower() for name in self.header_names)])

        def is_header_name(strings: Column) -> Column:
            return compute.is_in(compute.utf8_lower(compute.utf8_trim(strings, _PADDING)), folded_names)

        rows = None
        for column in sorted(columns, key=lambda column: (is_text(column), not is_dictionary(column))):
            column = column if rows is None else column.take(rows)
            is_candidate = (
                decode_dictionary(map_distinct(column, is_header_name)) if is_text(column) else column.is_null()
            )
            matches = compute.indices_nonzero(is_candidate)
            rows = matches if rows is None else rows.take(matches)
            if not len(rows):
                break
        return [] if rows is None else list(rows.to_pylist())

    def _is_skipped(self, record: bytes, offset: int) -> bool:
        fields, _ = split_record(record.splitlines(keepends=True), self.delimiter)
        fields = [fold_name(field) for field in fields]
        if fields and (not any(fields) or fields == [fold_name(name) for name in self.header_names]):
            return True
        selected = [fields[selection.column_index] for selection in self.selections.values()] if fields else [""]
        if all(selected) and len(set(selected)) == len(selected) > 1 and not any(map(is_number, fields)):
            raise BadRecordError(offset, "is another header, whose columns differ from the first one's")
        return False


def _check_is_utf8(block: bytes) -> None:
    try:
        block.decode()
    except UnicodeDecodeError as error:
        raise BadRecordError(error.start, "is not UTF-8 text; save the file as UTF-8") from None


def detect_csv_format(head: bytes, file: DataFile, request: ReadRequest) -> CsvFormat:
    """From a file's first bytes."""
    lines = head.splitlines(keepends=True)
    header = find_header(lines, request.names, request.delimiter, file)
    try:
        names, constants = split_partition_names(request.names, header.names, file)
        selections = select_columns(names, header.names, file.name)
    except ValueError as error:
        _check_is_utf8(b"".join(lines[: header.stop_line]))
        if len(header.names) == 1 and request.delimiter is None:
            raise ValueError(
                f"{error}. For a delimiter that is none of {DETECTED_DELIMITERS!r}, set delimiter"
            ) from None
        raise
    first_row, _ = split_record(lines[header.stop_line :], header.delimiter)
    fields = dict(enumerate(first_row))

    def get_indices(subset: Iterable[str]) -> frozenset[int]:
        return frozenset(selections[name].column_index for name in subset if name in selections)

    value_indices = get_indices(names) - get_indices(request.key_names)
    has_decimal_commas = any(_DECIMAL_COMMA.fullmatch(fields.get(index, "")) for index in value_indices)
    numeric_indices = get_indices(names) - get_indices(set(names) - request.number_names)
    float_indices = frozenset(index for index in numeric_indices if _PLAIN_FLOAT.fullmatch(fields.get(index, "")))
    return CsvFormat(
        header_bytes=b"".join(lines[: header.stop_line]),
        header_names=header.names,
        delimiter=header.delimiter,
        selections=selections,
        constants=constants,
        float_indices=frozenset() if has_decimal_commas else float_indices,
        category_indices=get_indices(request.category_names),
        comma_indices=value_indices if has_decimal_commas else frozenset(),
    )
