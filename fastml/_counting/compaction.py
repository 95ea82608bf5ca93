"""Turn raw counts along axes into a `Histogram`: drop the outside bins and unused labels, and sort the labels."""

from collections.abc import Sequence

import numpy as np

from fastml._counting.axes import Axis
from fastml._counting.histogram import MAX_DENSE_CELLS, Histogram, compute_cell_keys, compute_sort_order, from_cells
from fastml._counting.kernels.cells import sum_margins
from fastml._runtime.arrays import Array, Columns
from fastml._runtime.pool import map_tasks


def compact_table(axes: list[Axis], table: Array) -> Histogram:
    """The histogram of a dense `table` that has one dimension per axis."""
    if table.size > MAX_DENSE_CELLS:
        cells = table.nonzero()
        return compact_cells(axes, cells, table[cells])
    labels = [axis.labels for axis in axes]
    edges = tuple([axis.edges for axis in axes])
    outside_weight = below_weight = 0
    for axis_index, axis_edges in enumerate(edges):
        if axis_edges is not None:
            leading_axes: tuple[slice | int, ...] = (slice(None),) * axis_index
            first_and_last = slice(None, None, len(axis_edges))
            outside_weight += np.add.reduce(table[(*leading_axes, first_and_last)], None).item()
            below_weight += np.add.reduce(table[(*leading_axes, 0)], None).item()
            table = table[(*leading_axes, slice(1, -1))].copy()
    for axis_index, (axis, margin) in enumerate(zip(axes, _compute_margins(table), strict=True)):
        if axis.labels is not None and not (axis.is_sorted and np.count_nonzero(margin) == margin.size):
            used_indices = _sort_used_indices(axis.labels, margin)
            table = table.take(used_indices, axis_index)
            labels[axis_index] = axis.labels[used_indices]
    return Histogram(tuple(labels), edges, table, None, outside_weight, below_weight)


def _compute_margins(table: Array) -> Sequence[Array]:
    """For each axis, the sums over all the other axes."""
    if table.ndim == 1:
        return [table]
    if table.ndim > 2:
        return [table.sum(axis=tuple(set(range(table.ndim)) - {axis})) for axis in range(table.ndim)]
    row_sums = np.empty(table.shape[0], table.dtype)
    column_sums = np.empty(table.shape[1], table.dtype)
    sum_margins(table, row_sums, column_sums)
    return row_sums, column_sums


def _sort_used_indices(labels: Array, margin: Array) -> Array:
    """The indices at which `margin` is nonzero, sorted by their labels."""
    used_indices = margin.nonzero()[0]
    return used_indices[compute_sort_order(labels[used_indices])]


def compact_cells(axes: list[Axis], cells: Columns, counts: Array) -> Histogram:
    """The histogram of distinct, sorted cells. `cells` has their indices along each axis."""
    is_inside = np.ones(counts.size, bool)
    below_weight = 0
    for axis, indices in zip(axes, cells, strict=True):
        if axis.edges is not None:
            below_weight += counts[is_inside & (indices == 0)].sum().item()
            is_inside &= (indices > 0) & (indices < axis.size - 1)
    outside_weight = counts[~is_inside].sum().item()
    is_kept = is_inside & (counts > 0)
    if not is_kept.all():
        cells = tuple(indices[is_kept] for indices in cells)
        counts = counts[is_kept]
    compacted_axes = map_tasks(lambda task: _compact_axis(*task), list(zip(axes, cells, strict=True)))
    labels, cells = zip(*compacted_axes, strict=True)
    if not all(axis.is_sorted for axis in axes):
        order = compute_cell_keys(cells, tuple(axis.size for axis in axes)).argsort()
        cells = tuple(indices[order] for indices in cells)
        counts = counts[order]
    return from_cells(labels, tuple(axis.edges for axis in axes), cells, counts, outside_weight, below_weight)


def _compact_axis(axis: Axis, indices: Array) -> tuple[Array | None, Array]:
    """The sorted labels that occur, or None for bins, and `indices` converted to indices into those."""
    if axis.labels is None:
        return None, indices - 1
    is_used = np.zeros(axis.size, bool)
    is_used[indices] = True
    used_indices = is_used.nonzero()[0] if axis.is_sorted else _sort_used_indices(axis.labels, is_used)
    labels = axis.labels[used_indices]
    if axis.is_sorted and used_indices.size == axis.size:
        return labels, indices
    new_indices = np.empty(axis.size, np.intp)
    new_indices[used_indices] = np.arange(used_indices.size)
    return labels, new_indices[indices]
