"""The interface that CSV and JSON Lines implement for `text_files`, which holds their shared logic."""

from typing import NamedTuple, Protocol

from fastml._runtime.arrays import Array
from fastml._tables.batches import Column

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class BadRecordError(ValueError):
    """An error at a byte offset in a block. The caller knows the block's file, and so the line."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(offset, problem)
        self.offset = offset
        self.problem = problem


class ParsedBlock(NamedTuple):
    """A block's columns, by requested name."""

    columns: dict[str, Column]
    skipped_records: tuple[int, ...] = ()  # The indices of the records that are not rows, such as a repeated header.


class TextFormat(Protocol):
    """The layout of one file's records. A block is complete records, from one or more files of the same format."""

    @property
    def header_size(self) -> int:
        """The offset of the first record."""

    @property
    def constants(self) -> dict[str, str | None]:
        """The requested columns that come from Hive partitions."""

    @property
    def has_multiline_records(self) -> bool:
        """Whether a line feed may lie inside a record."""

    def is_format_of(self, head: bytes) -> bool:
        """Whether another file, which starts with `head`, certainly has this format too."""

    def find_records_end(self, text: bytes, is_last: bool) -> int:
        """The size of the complete records in text that starts at a record. `is_last` means that the file ends here."""

    def parse_block(self, block: bytes) -> ParsedBlock:
        """Columns of float64, where the text is plainly that, and otherwise of strings."""

    def find_record_offsets(self, block: bytes) -> Array:
        """The offset at which each record starts. Empty lines are not records."""
