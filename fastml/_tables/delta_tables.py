"""A Delta table at the version that is current when it is first opened, through the `deltalake` package."""

import contextlib
import functools
from collections.abc import Iterator

import pyarrow as pa

from fastml._extras import require_module
from fastml._tables.batches import Partition, RawBatch, ReadRequest
from fastml._tables.columnar_files import Projection, resize_batches
from fastml._tables.paths import DeltaDirectory
from fastml._tables.selection import select_columns

deltalake = require_module("deltalake", "reading a Delta table")
# With one partition, the engine gives the rows in the same order on every pass.
_SESSION_CONFIG = {"datafusion.execution.target_partitions": "1"}


def plan_delta_partitions(directory: DeltaDirectory, request: ReadRequest) -> list[Partition]:
    """One partition. The library's scan applies deletion vectors and column mapping, which the files alone lack."""
    with _wrap_errors(directory):
        table = deltalake.DeltaTable(directory.path)
    header = [field.name for field in table.schema().fields]
    projection = Projection(directory.name, header, select_columns(request.names, header, directory.name), {})
    return [functools.partial(_read_delta, directory, table.version(), projection, request)]


def _read_delta(
    directory: DeltaDirectory, version: int, projection: Projection, request: ReadRequest
) -> Iterator[RawBatch]:
    with _wrap_errors(directory):
        table = deltalake.DeltaTable(directory.path, version)
        stream = table.scan(columns=projection.stored_names, session_config=_SESSION_CONFIG)
        batches = pa.RecordBatchReader.from_stream(stream)
        yield from projection.build_batches(resize_batches(batches, request), 0)


@contextlib.contextmanager
def _wrap_errors(directory: DeltaDirectory) -> Iterator[None]:
    try:
        yield
    except (deltalake.exceptions.DeltaError, pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ValueError(f"cannot read the Delta table {directory.name}: {cause}") from None
