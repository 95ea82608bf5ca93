"""Text files as blocks of complete records: a large file gives many blocks, and many small files share one."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastml._runtime.pool import map_tasks
from fastml._tables.batches import Partition, RawBatch, ReadRequest
from fastml._tables.csv_format import detect_csv_format
from fastml._tables.files import DataFile, describe_line, is_compressed, open_text, read_range, wrap_errors
from fastml._tables.selection import add_partition_columns
from fastml._tables.text_format import BYTE_ORDER_MARK, BadRecordError, TextFormat
lazy from fastml._tables.json_format import detect_json_format

_HEAD_BYTES = 1 << 20
_LINE_SAMPLE_BYTES = 1 << 16
# A block has a fixed cost of about 2 ms. So there are 16 blocks until each has 12 MB, and 1,024 before they grow again.
_MIN_BLOCK_BYTES = 2 << 20
_PREFERRED_BLOCK_BYTES = 12 << 20
_MIN_BLOCK_COUNT = 16
_PREFERRED_BLOCK_COUNT = 1024
# Reading a file costs about as much as parsing this many bytes.
_FILE_COST_BYTES = 8 << 10
# The longest record, in blocks of the largest size.
_MAX_RECORD_BLOCKS = 8
_JSON_SUFFIXES = frozenset(["json", "jsonl", "ndjson"])
_DELIMITED_SUFFIXES = frozenset(["csv", "tsv"])
_UTF16_BOMS = b"\xff\xfe", b"\xfe\xff"


class Extent(NamedTuple):
    """Complete records of one file, as offsets in its decompressed text."""

    file: DataFile
    start: int
    stop: int


@dataclass(frozen=True)
class TextLocator:
    """The `Locator` of a block."""

    text_format: TextFormat
    extents: list[Extent]
    skipped_records: tuple[int, ...]

    def __call__(self, row: int) -> str:
        """See `Locator`."""
        block = _join_texts([_read_extent(extent) for extent in self.extents])
        offsets = np.delete(self.text_format.find_record_offsets(block), list(self.skipped_records))
        return _describe_offset(self.extents, int(offsets[row]))


def get_suffixes(file: DataFile) -> list[str]:
    """The last two suffixes of a file's name, in lower case."""
    return file.name.rpartition("/")[2].lower().split(".")[1:][-2:]


def has_delimited_suffix(file: DataFile) -> bool:
    """Whether a file's name marks it as CSV or TSV."""
    return not _DELIMITED_SUFFIXES.isdisjoint(get_suffixes(file))


def plan_text_partitions(files: Sequence[DataFile], request: ReadRequest) -> list[Partition]:
    """Blocks follow from the files' sizes, never from the thread count."""
    block_bytes = _choose_block_bytes(files, request)
    partitions: list[Partition] = []
    for is_splittable, run in itertools.groupby(files, lambda file: _is_splittable(file, block_bytes)):
        if is_splittable:
            partitions += [partition for file in run for partition in _split_file(file, request, block_bytes)]
        else:
            groups = _group_files(run, block_bytes)
            partitions += [functools.partial(_read_files, group, request, block_bytes) for group in groups]
    return partitions


def _choose_block_bytes(files: Sequence[DataFile], request: ReadRequest) -> int:
    total_bytes = sum(file.size for file in files)
    block_bytes = min(max(total_bytes // _MIN_BLOCK_COUNT, _MIN_BLOCK_BYTES), _PREFERRED_BLOCK_BYTES)
    block_bytes = max(block_bytes, total_bytes // _PREFERRED_BLOCK_COUNT)
    return min(block_bytes, request.batch_bytes, request.batch_rows * _measure_line_bytes(files))


def _measure_line_bytes(files: Sequence[DataFile]) -> int:
    """The mean length of the largest file's first lines."""
    with open_text(max(files, key=lambda file: file.size)) as stream:
        head = stream.read(_LINE_SAMPLE_BYTES)
    return max(len(head) // (max(head.count(b"\n"), head.count(b"\r")) + 1), 4)


def _is_splittable(file: DataFile, block_bytes: int) -> bool:
    return file.size > block_bytes and not is_compressed(read_range(file, 0, 10))


def _group_files(files: Iterable[DataFile], block_bytes: int) -> Iterator[list[DataFile]]:
    group: list[DataFile] = []
    group_bytes = 0
    for file in files:
        if group and group_bytes + file.size > block_bytes:
            yield group
            group = []
            group_bytes = 0
        group.append(file)
        group_bytes += file.size + _FILE_COST_BYTES
    yield group


def _split_file(file: DataFile, request: ReadRequest, block_bytes: int) -> list[Partition]:
    """Cut a plain file at the ends of records.

    Whether a line break ends a record depends on all the quotes before it. So threads first scan each block as if it
    began at a record, as it nearly always does, and only a block that began inside a quoted value is scanned again.
    """
    text_format = _detect_format(read_range(file, 0, _HEAD_BYTES), file, request)

    def find_stop(start: int, limit: int) -> int:
        with _locate_errors([Extent(file, start, limit)]):
            return start + text_format.find_records_end(read_range(file, start, limit), limit == file.size)

    def try_find_stop(bounds: tuple[int, int]) -> int | None:
        start, limit = bounds
        if not text_format.has_multiline_records and read_range(file, limit - 1, limit) == b"\n":
            return limit
        with contextlib.suppress(BadRecordError):
            return start + text_format.find_records_end(read_range(file, start, limit), limit == file.size)
        return None

    guesses = list(itertools.pairwise(_find_line_starts(file, text_format.header_size, block_bytes)))
    guessed_stops = dict(zip(guesses, map_tasks(try_find_stop, guesses), strict=True))
    partitions: list[Partition] = []
    start = text_format.header_size
    for _, limit in guesses:
        _check_record_size(Extent(file, start, limit - block_bytes), request)
        stop = guessed_stops.get((start, limit)) or find_stop(start, limit)
        if stop > start:
            partitions.append(functools.partial(_read_block, text_format, Extent(file, start, stop)))
        start = stop
    return partitions


def _find_line_starts(file: DataFile, first: int, block_bytes: int) -> list[int]:
    """Offsets about a block apart, each just after a line feed if one is near, and then the file's size."""
    window_bytes = min(1 << 14, block_bytes // 2)
    offsets = range(first + block_bytes, file.size - window_bytes, block_bytes)
    starts = [offset + read_range(file, offset, offset + window_bytes).find(b"\n") + 1 for offset in offsets]
    return [first, *starts, file.size]


def _check_record_size(incomplete: Extent, request: ReadRequest) -> None:
    max_bytes = _MAX_RECORD_BLOCKS * request.batch_bytes
    if incomplete.stop - incomplete.start > max_bytes:
        raise ValueError(
            f"{describe_line(incomplete.file, incomplete.start)} starts a record of over {max_bytes / 1e6:.0f}MB;"
            " look for an unbalanced quote, or write JSON as one object on each line"
        )


def _read_block(text_format: TextFormat, extent: Extent) -> Iterator[RawBatch]:
    yield _parse_block(text_format, [extent], read_range(*extent))


def _read_files(files: list[DataFile], request: ReadRequest, block_bytes: int) -> Iterator[RawBatch]:
    """Read entire files, and parse consecutive ones of the same format together."""
    pending_format: TextFormat | None = None
    extents: list[Extent] = []
    texts: list[bytes] = []
    pending_bytes = 0
    for text_format, extent, text in _iterate_extents(files, request, block_bytes):
        if pending_format and (text_format is not pending_format or pending_bytes + len(text) > block_bytes):
            yield _parse_block(pending_format, extents, _join_texts(texts))
            extents = []
            texts = []
            pending_bytes = 0
        pending_format = text_format
        extents.append(extent)
        texts.append(text)
        pending_bytes += len(text)
    if pending_format:
        yield _parse_block(pending_format, extents, _join_texts(texts))


def _iterate_extents(
    files: list[DataFile], request: ReadRequest, block_bytes: int
) -> Iterator[tuple[TextFormat, Extent, bytes]]:
    text_format: TextFormat | None = None
    partition_values = None
    for file in files:
        chunks = _iterate_chunks(file, block_bytes)
        head = next(chunks, b"")
        if not head or head.isspace():
            continue
        if not (text_format and file.partition_values == partition_values and text_format.is_format_of(head)):
            text_format = _detect_format(head[:_HEAD_BYTES], file, request)
            partition_values = file.partition_values
        for extent, text in _split_into_extents(text_format, file, itertools.chain([head], chunks), request):
            yield text_format, extent, text


def _iterate_chunks(file: DataFile, chunk_bytes: int) -> Iterator[bytes]:
    """The decompressed text. The first chunk is long enough to hold the header."""
    if file.size <= chunk_bytes:
        content = read_range(file, 0, file.size)
        if not is_compressed(content):
            yield content
            return
    with open_text(file) as stream:
        yield stream.read(max(chunk_bytes, _HEAD_BYTES))
        yield from iter(functools.partial(stream.read, chunk_bytes), b"")


def _split_into_extents(
    text_format: TextFormat, file: DataFile, chunks: Iterator[bytes], request: ReadRequest
) -> Iterator[tuple[Extent, bytes]]:
    start = text_format.header_size
    text = next(chunks)[start:]
    for next_chunk in itertools.chain(chunks, [b""]):
        try:
            size = text_format.find_records_end(text, not next_chunk)
        except BadRecordError as error:
            raise _to_value_error(error, [Extent(file, start, start + len(text))]) from None
        if size:
            yield Extent(file, start, start + size), text[:size]
        start += size
        _check_record_size(Extent(file, start, start + len(text) - size), request)
        text = text[size:] + next_chunk


def _detect_format(head: bytes, file: DataFile, request: ReadRequest) -> TextFormat:
    def map_blocks[Result](text_format: TextFormat, convert: Callable[[bytes], Result]) -> Iterator[Result]:
        chunks = _iterate_chunks(file, min(_PREFERRED_BLOCK_BYTES, request.batch_bytes))
        for extent, text in _split_into_extents(text_format, file, chunks, request):
            with _locate_errors([extent]):
                result = convert(text)
            yield result

    if head.startswith(_UTF16_BOMS):
        raise ValueError(f"cannot read {file.name}: it is UTF-16 text; save it as UTF-8")
    if b"\0" in head[:256].partition(b"\n")[0] or (head.startswith(b"ORC") and b"\0" in head[:256]):
        raise ValueError(f"cannot read {file.name}: it is not Parquet, Arrow or UTF-8 text; export or extract it first")
    starts_with_object = head.removeprefix(BYTE_ORDER_MARK).lstrip().startswith((b"{", b"[{"))
    has_json_suffix = not _JSON_SUFFIXES.isdisjoint(get_suffixes(file))
    with _locate_errors([Extent(file, 0, len(head))]):
        if has_json_suffix or (starts_with_object and not has_delimited_suffix(file)):
            return detect_json_format(head, file, request, map_blocks)
        return detect_csv_format(head, file, request)


def _parse_block(text_format: TextFormat, extents: list[Extent], block: bytes) -> RawBatch:
    with wrap_errors(extents[0].file), _locate_errors(extents):
        columns, skipped_records = text_format.parse_block(block)
    batch = RawBatch(columns, TextLocator(text_format, extents, skipped_records), frozenset(columns))
    return add_partition_columns(batch, text_format.constants)


def _join_texts(texts: list[bytes]) -> bytes:
    """A file's last record may lack its line break. An extra one makes an empty line, which is not a record."""
    return b"\n".join(texts)


def _read_extent(extent: Extent) -> bytes:
    with open_text(extent.file) as stream:
        stream.seek(extent.start)
        return stream.read(extent.stop - extent.start)


def _describe_offset(extents: list[Extent], offset: int) -> str:
    """The line at an offset in the result of `_join_texts`."""
    for extent in extents[:-1]:
        if offset <= extent.stop - extent.start:
            return describe_line(extent.file, extent.start + offset)
        offset -= extent.stop - extent.start + 1
    return describe_line(extents[-1].file, extents[-1].start + offset)


def _to_value_error(error: BadRecordError, extents: list[Extent]) -> ValueError:
    return ValueError(f"{_describe_offset(extents, error.offset)} {error.problem}")


@contextlib.contextmanager
def _locate_errors(extents: list[Extent]) -> Iterator[None]:
    try:
        yield
    except BadRecordError as error:
        raise _to_value_error(error, extents) from None
