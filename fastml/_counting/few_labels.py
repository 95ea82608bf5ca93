"""The fast path for histograms of one or two columns of small labels. It needs no axes, and takes one pass."""

import math

import numpy as np

from fastml._counting.histogram import Histogram
from fastml._counting.kernels.few_labels import (
    MAX_LABELS,
    TABLE_SIZE,
    TILE_ROWS,
    bincount_few_labels,
    compact_tables,
)
from fastml._inputs.categories import Categories
from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks

_TASK_ROWS = 1 << 18
# Every task's tables are kept until all tasks are done, so this bounds their memory.
_MAX_TASKS = 256


def count_few_labels(columns: list[Categories], weights: Array | None) -> Histogram | None:
    """The histogram, or None unless every code is an integer in [0, `MAX_LABELS`) and the weights are clearly valid."""
    axis_count = len(columns)
    # A single column is counted in the first row of the two-dimensional table.
    row_codes = columns[0].numeric_codes if axis_count == 2 else None
    tables = _count_tables(columns[-1].numeric_codes, row_codes, weights)
    if tables is None:
        return None
    used_codes = np.empty((2, MAX_LABELS), np.int64)
    shape = compact_tables(tables, used_codes)[-axis_count:]
    if not shape[0]:
        return None
    table = tables[0, : math.prod(shape)].reshape(shape).copy()
    labels = []
    for axis, column in enumerate(columns):
        axis_labels = column.decode(used_codes[axis - axis_count, : shape[axis]])
        if column.levels is not None:
            order = axis_labels.argsort()
            table = table.take(order, axis)
            axis_labels = axis_labels[order]
        labels.append(axis_labels)
    return Histogram(tuple(labels), (None,) * axis_count, table)


def _count_tables(column_codes: Array, row_codes: Array | None, weights: Array | None) -> Array | None:
    """Partial tables of shape (copies, `TABLE_SIZE`), to be summed, or None if a code or a weight is out of range."""
    row_count = column_codes.size
    copy_count = 4 if row_count > 8 * TILE_ROWS else 1
    dtype = np.int64 if weights is None else np.float64

    def count_task(task: slice) -> Array | None:
        tables = np.zeros((copy_count, TABLE_SIZE), dtype)
        cells = np.empty(TILE_ROWS, np.uint32)
        is_valid = bincount_few_labels(column_codes, row_codes, weights, task.start, task.stop, cells, tables)
        return tables if is_valid else None

    if row_count <= _TASK_ROWS:
        return count_task(slice(0, row_count))
    if count_task(slice(0, TILE_ROWS)) is None:  # Fail on the first tile before waking any thread.
        return None
    results = map_blocks(count_task, row_count, max(_TASK_ROWS, row_count // _MAX_TASKS))
    task_tables = [tables for tables in results if tables is not None]
    return np.concatenate(task_tables) if len(task_tables) == len(results) else None
