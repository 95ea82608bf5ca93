"""Compute a histogram from columns.

Each row gets an index along every axis, and those combine into a cell index. A small table is filled by a bincount,
with a private copy per task. For a large one, the cell indices are sorted and their runs are counted.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastml._counting.axes import Axis, propose_label_axes
from fastml._counting.compaction import compact_cells, compact_table
from fastml._counting.few_labels import count_few_labels
from fastml._counting.histogram import Histogram, compute_cell_keys
from fastml._counting.kernels.cells import bincount_cells, choose_table_copies, combine_indices
from fastml._inputs.categories import Categories
from fastml._inputs.containers import Container, as_column, as_contiguous, as_readable, check_same_rows
from fastml._inputs.labels import check_discrete_labels
from fastml._inputs.numbers import as_floats, as_weights
from fastml._runtime.arrays import Array, Columns, ScratchBuffer, as_readonly
from fastml._runtime.pool import map_blocks, map_tasks
from fastml._sorting.partition import BucketedRows

# A block's cell and axis indices stay in cache. With fewer rows, threads spend their time waiting for the GIL.
BLOCK_ROWS = 1 << 16
# With fewer rows, summing the copies of a table costs more than they save.
_MIN_ROWS_FOR_COPIES = 1 << 13
# The largest table of which each task gets a private copy.
_MAX_PRIVATE_CELLS = 1 << 24
_CELLS_BUFFER = ScratchBuffer()
_BUCKET_BUFFER = ScratchBuffer()
_INDICES_BUFFER = ScratchBuffer()


class _AxisMismatchError(Exception):
    """A row has no index along the axis `axis_index`."""

    def __init__(self, axis_index: int) -> None:
        super().__init__(axis_index)
        self.axis_index = axis_index


def count_labels(columns: dict[str, Categories], sample_weight: Container | None, advice: str = "") -> Histogram:
    """The histogram of label columns, which are keyed by their names in error messages. It validates all its input."""
    weights = None
    if sample_weight is not None:
        weights = as_floats(as_column(sample_weight, "sample_weight"), "sample_weight", as_readable)
    check_same_rows(**{name: column.codes for name, column in columns.items()}, sample_weight=weights)
    histogram = count_few_labels(list(columns.values()), weights) if len(columns) <= 2 else None
    if histogram is not None:
        for name, column in columns.items():
            if column.levels is not None:
                check_discrete_labels(column, name, advice)
        return histogram
    row_count = next(iter(columns.values())).codes.size
    candidates = [propose_label_axes(column, name, advice) for name, column in columns.items()]
    return count_rows(candidates, row_count, as_weights(weights, layout=as_readable))


def count_rows(candidates: Sequence[Iterator[Axis]], row_count: int, weights: Array | None) -> Histogram:
    """The histogram of columns, given each one's candidate axes. If a row does not fit an axis, the next is tried."""
    axes = [next(column_candidates) for column_candidates in candidates]
    while True:
        try:
            cell_count = math.prod([axis.size for axis in axes])
            if cell_count <= min(max(row_count, 1 << 14), _MAX_PRIVATE_CELLS):
                return compact_table(axes, _count_dense(axes, cell_count, row_count, weights))
            cells, counts = _count_sparse(axes, cell_count, row_count, weights)
            return compact_cells(axes, cells, counts)
        except _AxisMismatchError as error:
            axes[error.axis_index] = next(candidates[error.axis_index])


def index_rows(candidates: Iterator[Axis], row_count: int) -> tuple[Axis, Array]:
    """The first candidate axis that fits every row, and the rows' indices along it."""
    indices = np.empty(row_count, np.uint32)

    def try_axis(axis: Axis) -> bool:
        return all(map_blocks(lambda block: axis.write_indices(block, indices[block]), row_count, BLOCK_ROWS))

    return next(filter(try_axis, candidates)), indices


def _write_indices(axes: list[Axis], axis_index: int, block: slice, indices: Array) -> None:
    """Write the indices of `block` along one axis, or raise `_AxisMismatchError`."""
    if not axes[axis_index].write_indices(block, indices):
        raise _AxisMismatchError(axis_index)


def _count_dense(axes: list[Axis], cell_count: int, row_count: int, weights: Array | None) -> Array:
    """The full table of counts, with one dimension per axis."""
    copy_count = choose_table_copies(cell_count) if row_count > _MIN_ROWS_FOR_COPIES else 1

    def count_block(block: slice, tables: Array) -> None:
        block_size = block.stop - block.start
        cells = _CELLS_BUFFER.get_array(block_size, np.uint32)
        _write_indices(axes, 0, block, cells)
        for axis_index in range(1, len(axes)):
            indices = _INDICES_BUFFER.get_array(block_size, np.uint32)
            _write_indices(axes, axis_index, block, indices)
            combine_indices(cells, axes[axis_index].size, indices)
        bincount_cells(cells, None if weights is None else weights[block], tables)

    def count_task(task: slice) -> Array:
        tables = np.zeros((copy_count, cell_count), np.int64 if weights is None else np.float64)
        for start in range(task.start, task.stop, BLOCK_ROWS):
            count_block(slice(start, min(start + BLOCK_ROWS, task.stop)), tables)
        return np.asarray(tables[0] if copy_count == 1 else np.add.reduce(tables))

    # A task takes enough rows to amortise its private table.
    task_rows = max(4 * BLOCK_ROWS, min(64 * cell_count, max(row_count // 2 + 1, cell_count)))
    table, *other_tables = map_blocks(count_task, row_count, task_rows)
    for other_table in other_tables:
        table += other_table
    return table.reshape([axis.size for axis in axes])


def _count_sparse(axes: list[Axis], cell_count: int, row_count: int, weights: Array | None) -> tuple[Columns, Array]:
    """The indices along each axis of the occupied cells, in sorted order, and their counts."""
    shape = tuple(axis.size for axis in axes)
    if cell_count >= 2**63:
        return _count_beyond_int64(axes, shape, row_count, weights)
    keys = np.zeros(row_count, np.int64)

    def write_keys(block: slice) -> None:
        indices = _INDICES_BUFFER.get_array(block.stop - block.start, np.uint32)
        for axis_index, axis in enumerate(axes):
            _write_indices(axes, axis_index, block, indices)
            combine_indices(keys[block], axis.size, indices)

    map_blocks(write_keys, row_count, BLOCK_ROWS)
    distinct_keys, counts = count_keys(keys, weights)
    return np.unravel_index(distinct_keys, shape), counts


def _count_beyond_int64(
    axes: list[Axis], shape: tuple[int, ...], row_count: int, weights: Array | None
) -> tuple[Columns, Array]:
    """`_count_sparse` for a table whose flat cell indices would overflow int64."""
    cells = [np.empty(row_count, np.uint32) for _ in axes]
    for axis_index, indices in enumerate(cells):
        _write_indices(axes, axis_index, slice(0, row_count), indices)
    _, first_rows, codes = np.unique(compute_cell_keys(cells, shape), return_index=True, return_inverse=True)
    return tuple(indices[first_rows].astype(np.intp) for indices in cells), np.bincount(codes, weights)


def count_keys(keys: Array, weights: Array | None) -> tuple[Array, Array]:
    """The sorted distinct keys, and the total weight of each. Long columns use a parallel sample sort."""
    columns = (keys,) if weights is None else (keys, as_contiguous(weights))
    if keys.size <= 8 * BLOCK_ROWS:
        return _count_by_sorting(*columns)
    bucketed = BucketedRows(as_readonly(keys), [column.dtype for column in columns], 2 * BLOCK_ROWS)
    map_tasks(lambda block: bucketed.add_block(block, tuple(column[block] for column in columns)), bucketed.blocks)
    bucket_sizes = bucketed.get_bucket_sizes()

    def count_bucket(bucket: int) -> tuple[Array, Array]:
        return _count_by_sorting(*bucketed.read_bucket(bucket, bucket_sizes[bucket], _BUCKET_BUFFER))

    # Bucket 0 has the highest keys.
    ascending_buckets = [bucket for bucket in reversed(range(len(bucket_sizes))) if bucket_sizes[bucket]]
    distinct_keys, counts = zip(*map_tasks(count_bucket, ascending_buckets), strict=True)
    return np.concatenate(distinct_keys), np.concatenate(counts)


def _count_by_sorting(keys: Array, weights: Array | None = None) -> tuple[Array, Array]:
    if weights is None:
        return np.unique(keys, return_counts=True)
    distinct_keys, codes = np.unique(keys, return_inverse=True)
    return distinct_keys, np.bincount(codes, weights)
