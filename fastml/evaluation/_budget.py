"""An evaluation's memory budget, and the batch sizes and the engine that fit within it."""

import math
import re
from numbers import Real
from typing import NoReturn

import psutil

from fastml._runtime.cgroups import get_available_memory
from fastml._runtime.threads import get_num_threads
from fastml._tables.shuffle.local import LocalEngine
from fastml.evaluation._footprint import Footprint

_MB = 1 << 20
# For modules and kernels that are loaded later, and for freed memory that allocators retain.
_RESERVED_BYTES = 288 * _MB
_MIN_AVAILABLE_BYTES = 64 * _MB
_MAX_BATCH_ROWS = 1 << 20
_MAX_BATCH_BYTES = 32 * _MB
# A batch is held in several forms at once: this many bytes for each value, and this many copies of its text.
_BATCH_VALUE_BYTES = 64
_BATCH_TEXT_COPIES = 6
# Sorting distinct values takes this many times their size.
_DISTINCT_VALUE_COPIES = 8
_CACHED_PARTITION_ROWS = 3 << 15
_SPILLED_PARTITION_ROWS = 1 << 18
_MIN_PARTITION_ROWS = 1 << 12
# A shuffle has at most this many buckets.
_MAX_BUCKETS = 1024
# A spilled partition needs one read for every batch, so partitions grow to stay within this count if memory allows.
_PREFERRED_BUCKETS = 256


def as_bytes(memory: object) -> int:
    """From a number of bytes, or text such as "2GB" or "512 MiB"."""
    if isinstance(memory, Real) and not isinstance(memory, bool) and 0 < float(memory) < math.inf:
        return int(float(memory))
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", str(memory).lower())
    if match is None:
        raise ValueError(f"memory must be a size such as '2GB' or '512MiB', not {memory!r}")
    amount, prefix, binary_marker = match.groups()
    base = 1024 if binary_marker else 1000
    exponent = 1 + "kmgt".index(prefix) if prefix else 0
    return int(float(amount) * base**exponent)


class Budget:
    """`available_bytes` is what may be allocated beyond what the process holds now."""

    def __init__(self, memory_limit: object, column_count: int) -> None:
        self._memory_limit = memory_limit
        self._resident_bytes = psutil.Process().memory_info().rss
        if memory_limit is None:
            free_bytes = min([psutil.virtual_memory().available, *get_available_memory()])
            self.available_bytes = max(free_bytes // 2, _MIN_AVAILABLE_BYTES)
        else:
            self.available_bytes = as_bytes(memory_limit) - self._resident_bytes - _RESERVED_BYTES
        if self.available_bytes < _MIN_AVAILABLE_BYTES:
            self._raise_too_small(
                f"this process, which holds {self._resident_bytes / 1e6:.0f}MB,", _MIN_AVAILABLE_BYTES
            )
        row_bytes = _BATCH_VALUE_BYTES * column_count
        self.batch_rows = min(_MAX_BATCH_ROWS, _round_batch_rows(self.available_bytes / 8 / row_bytes))
        self.batch_bytes = min(_MAX_BATCH_BYTES, self.available_bytes // 8 // _BATCH_TEXT_COPIES)
        self._reading_bytes = self.batch_rows * row_bytes + self.batch_bytes * _BATCH_TEXT_COPIES
        self._buffer_bytes = 0

    def add_reading_bytes(self, buffer_bytes: int) -> None:
        """Allow for what the source's reader holds beyond a batch."""
        self._buffer_bytes = buffer_bytes
        self._reading_bytes += buffer_bytes
        if 2 * buffer_bytes > self.available_bytes:
            self._raise_too_small("reading these columns", 2 * buffer_bytes)

    def _raise_too_small(self, subject: str, required_bytes: float) -> NoReturn:
        # The 5% margin covers variation in the initial size of a new process. The total is rounded up to 50MB.
        total_megabytes = math.ceil(1.05 * (self._resident_bytes + _RESERVED_BYTES + required_bytes) / 5e7) * 50
        limit = "half of the free memory" if self._memory_limit is None else f"memory={self._memory_limit!r}"
        raise ValueError(f"{limit} is too small: {subject} needs at least {total_megabytes}MB")

    def check_distinct_bytes(self, byte_count: int, final_byte_count: int, subject: str) -> None:
        """Raise if `byte_count` of distinct values cannot be sorted. The error allows for `final_byte_count`."""
        if _DISTINCT_VALUE_COPIES * byte_count > self.available_bytes:
            self._raise_too_small(subject, 2 * _DISTINCT_VALUE_COPIES * final_byte_count)

    def build_scan_engine(self) -> LocalEngine:
        """An engine for the scan, which does not shuffle."""
        worker_count = _count_workers(self.available_bytes / 2, self._reading_bytes)
        extra_result_count = (
            self.available_bytes // 16 // self.batch_bytes
        )  # A result may hold a batch of slice values.
        max_pending_results = worker_count + min(extra_result_count, 15 * worker_count)
        return LocalEngine(
            _CACHED_PARTITION_ROWS, worker_count, spills_to_disk=True, max_pending_results=max_pending_results
        )

    def build_engine(self, footprint: Footprint, kept_bytes: int) -> tuple[LocalEngine, bool]:
        """The engine, and whether it leaves memory for the `kept_bytes` of batches that the scan has kept."""
        if kept_bytes:
            engine = _plan_engine(footprint, self.available_bytes - kept_bytes, reading_bytes=0)
            if engine is not None:
                return engine, True
        engine = _plan_engine(footprint, self.available_bytes, self._reading_bytes)
        if engine is not None:
            return engine, False
        required_bytes = float(self.available_bytes)
        # Search for a sufficient budget. The batches grow with it, and take a quarter.
        while not _plan_engine(footprint, required_bytes, required_bytes / 4 + self._buffer_bytes):
            required_bytes *= 1.05
        self._raise_too_small(
            f"a table of {footprint.row_count:,} rows in {footprint.slice_count:,} slices", required_bytes
        )


def _plan_engine(footprint: Footprint, available_bytes: float, reading_bytes: float) -> LocalEngine | None:
    """An engine that shuffles through memory if that fits, and otherwise through files. None if neither fits."""
    free_bytes = available_bytes - footprint.fixed_bytes
    row_count = footprint.row_count
    cached_rows = max(_CACHED_PARTITION_ROWS, 16 * footprint.slice_count)
    store_bytes = 2 * row_count * footprint.row_bytes  # The stores of two shuffles exist at once.
    if store_bytes < 0.75 * free_bytes:
        engine = _fit_engine(footprint, cached_rows, free_bytes - store_bytes, reading_bytes, spills_to_disk=False)
        if engine is not None:
            return engine
    partition_rows = max(_SPILLED_PARTITION_ROWS, cached_rows, row_count // _PREFERRED_BUCKETS)
    # Shrink the partitions until three of twice the target size fit, and then try other sizes around that.
    partition_rows = min(partition_rows, max(int(free_bytes / 6 / footprint.working_row_bytes), _MIN_PARTITION_ROWS))
    for factor in 1, 1.4, 2, 0.7, 0.5:  # Larger partitions give fewer buckets, whose totals grow with the slices.
        engine = _fit_engine(footprint, int(factor * partition_rows), free_bytes, reading_bytes, spills_to_disk=True)
        if engine is not None:
            return engine
    return None


def _fit_engine(
    footprint: Footprint, partition_rows: int, free_bytes: float, reading_bytes: float, spills_to_disk: bool
) -> LocalEngine | None:
    """An engine with as many workers as fit in `free_bytes`, or None if not even one does."""
    bucket_count = min(footprint.row_count / partition_rows + 2, _MAX_BUCKETS)
    free_bytes -= bucket_count * footprint.bucket_bytes
    max_partition_rows = min(2 * max(partition_rows, footprint.row_count / _MAX_BUCKETS), footprint.row_count)
    partition_bytes = max(max_partition_rows * footprint.working_row_bytes, reading_bytes)
    # A worker also holds its sums, those of one block of rows, and the result of adding them.
    worker_bytes = partition_bytes + 4 * footprint.partition_result_bytes
    if worker_bytes > free_bytes:
        return None
    worker_count = _count_workers(free_bytes, worker_bytes)
    extra_result_count = int((free_bytes - worker_count * worker_bytes) / 2 / footprint.partition_result_bytes)
    max_pending_results = worker_count + min(extra_result_count, (3 if spills_to_disk else 31) * worker_count)
    return LocalEngine(partition_rows, worker_count, spills_to_disk, max_pending_results)


def _count_workers(free_bytes: float, worker_bytes: float) -> int:
    return max(min(int(free_bytes / worker_bytes), get_num_threads()), 1)


def _round_batch_rows(row_count: float) -> int:
    """Round down to a power of two, but to no less than 256."""
    return max(1 << (int(row_count).bit_length() - 1), 256)
