"""Any source of rows as partitions, which can be read independently."""

import itertools
import os

from fastml._extras import require_module
from fastml._tables.batches import ReadPlan, ReadRequest
from fastml._tables.columnar_files import plan_arrow_partitions, plan_parquet_partitions
from fastml._tables.files import DataFile, read_range, spool_pipe
from fastml._tables.frames import plan_frame_partitions
from fastml._tables.paths import DeltaDirectory, Source, list_sources
from fastml._tables.text_files import get_suffixes, has_delimited_suffix, plan_text_partitions
lazy from fastml._tables.delta_tables import plan_delta_partitions

# A CSV file below this size is not opened just to check its format, since there may be thousands.
_TRUSTED_SUFFIX_BYTES = 1 << 20


def plan_partitions(data: object, request: ReadRequest, is_remote: bool = False) -> ReadPlan:
    """From a table, or from a path, directory, glob or list of those. `is_remote` partitions go to other processes."""
    if not isinstance(data, str | os.PathLike | list | tuple):
        return ReadPlan(plan_frame_partitions(data, request))
    sources = list_sources(data if isinstance(data, list | tuple) else [data])
    sources = [_spool_if_pipe(source, is_remote) for source in sources]
    if not any(isinstance(source, DeltaDirectory) or source.size for source in sources):
        raise ValueError(f"{sources[0].name} is empty")
    plans = []
    for format_name, run in itertools.groupby(sources, _detect_format):
        if format_name == "text":
            plans.append(ReadPlan(plan_text_partitions([file for file in run if isinstance(file, DataFile)], request)))
        else:
            plans += [_plan_source(source, format_name, request) for source in run]
    partitions = [partition for plan in plans for partition in plan.partitions]
    return ReadPlan(partitions, max(plan.buffer_bytes for plan in plans))


def _spool_if_pipe(source: Source, is_remote: bool) -> Source:
    if isinstance(source, DeltaDirectory) or not source.is_pipe:
        return source
    if is_remote:
        raise ValueError(f"{source.name} is a pipe, which Dask's workers cannot read; save it to a file first")
    return spool_pipe(source)


def _detect_format(source: Source) -> str:
    if isinstance(source, DeltaDirectory):
        return "delta"
    if source.size < _TRUSTED_SUFFIX_BYTES and has_delimited_suffix(source):
        return "text"
    magic = read_range(source, 0, 6)
    if magic.startswith(b"PAR1") or get_suffixes(source)[-1:] == ["parquet"]:
        return "parquet"
    if magic.startswith(b"\xff\xff\xff\xff"):
        return "arrow stream"
    return "arrow" if magic == b"ARROW1" or get_suffixes(source)[-1:] in (["arrow"], ["feather"]) else "text"


def _plan_source(source: Source, format_name: str, request: ReadRequest) -> ReadPlan:
    if isinstance(source, DeltaDirectory):
        return ReadPlan(plan_delta_partitions(source, request))
    try:
        if format_name == "parquet":
            return plan_parquet_partitions(source, request)
        return plan_arrow_partitions(source, format_name == "arrow stream", request)
    except ValueError as error:
        if "Integers with more than 64 bits" not in str(error):
            raise
    # Only Polars writes 128-bit integers, and pyarrow cannot open such a file at all.
    polars = require_module("polars", f"reading the 128-bit integers of {source.name}")
    scan = polars.scan_parquet if format_name == "parquet" else polars.scan_ipc
    frame = scan(source.path, glob=False, hive_partitioning=True)
    return ReadPlan(plan_frame_partitions(frame, request, source.name))
