"""`Histogram`, the mergeable state behind the confusion matrix, entropy and mutual information."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.strings import MAX_SHORT_COLUMN_ROWS, encode_objects, encode_strings
from fastml._runtime.arrays import Array, Columns

# The labels, or the edges, of each axis of a histogram. An axis has exactly one of the two.
type AxisArrays = tuple[Array | None, ...]

# A histogram with more cells than this stores only its non-empty cells.
MAX_DENSE_CELLS = 1 << 20
# 2 GB of counts.
MAX_TABLE_CELLS = 1 << 28


@dataclass(frozen=True, eq=False)
class Histogram:
    """The weight of the rows at each combination of labels or bins. Histograms merge with ``+``.

    Attributes
    ----------
    labels : tuple
        For each axis, the sorted labels that occur, or None if it has bins.
    edges : tuple
        For each axis, the edges of its bins, or None if it has labels.
    values : ndarray
        The table of counts; or, if `cells` is not None, the count of each cell. They are int64 without
        weights, and float64 with them.
    cells : tuple of ndarray, or None
        For a table of over 2²⁰ cells, the indices along each axis of the non-empty cells, in sorted order.
    outside : int or float
        The weight of the rows that fell outside the bins.
    below : int or float
        The part of `outside` that is below the bins, along the first axis that it is outside of. NaN if unknown.
    """

    labels: tuple[Array | None, ...]
    edges: tuple[Array | None, ...]
    values: Array
    cells: tuple[Array, ...] | None = None
    outside: float = 0
    below: float = math.nan

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of labels or bins along each axis."""
        return _compute_shape(self.labels, self.edges)

    @property
    def is_sparse(self) -> bool:
        """Whether only the non-empty cells are stored."""
        return self.cells is not None

    @property
    def total(self) -> Any:
        """The total weight of all the cells: an int without weights, and a float with them."""
        return self.values.sum().item()

    @property
    def counts(self) -> Array:
        """The dense table, if it has at most 2²⁸ cells."""
        if self.cells is None:
            return self.values
        return build_dense_table(self.shape, self.cells, self.values, "use nonzero() for the cells that are not empty")

    def nonzero(self) -> tuple[tuple[Array, ...], Array]:
        """The indices along each axis of the non-empty cells, and their counts."""
        if self.cells is not None:
            return self.cells, self.values
        cells = self.values.nonzero()
        return cells, self.values[cells]

    def margin(self, axis: int) -> Array:
        """The counts along one axis, summed over the others."""
        if self.cells is None:
            other_axes = tuple(np.delete(np.arange(self.values.ndim), axis).tolist())
            return np.asarray(self.values.sum(axis=other_axes))
        totals = np.zeros(self.shape[axis], self.values.dtype)
        np.add.at(totals, self.cells[axis], self.values)
        return totals

    def __add__(self, other: Histogram) -> Histogram:
        return merge_histograms([self, other]) if isinstance(other, Histogram) else NotImplemented

    def __radd__(self, other: int) -> Histogram:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # `sum` starts from 0.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Histogram):
            return NotImplemented
        fields = _flatten_fields(self)
        other_fields = _flatten_fields(other)
        return len(fields) == len(other_fields) and all(map(np.array_equal, fields, other_fields, strict=True))


def _flatten_fields(histogram: Histogram) -> list[Any]:
    """All the histogram's arrays and scalars, in one list."""
    return [*histogram.labels, *histogram.edges, *(histogram.cells or ()), histogram.values, histogram.outside]


def _compute_shape(labels: Sequence[Any], edges: Sequence[Any]) -> tuple[int, ...]:
    """The shape of a histogram with these `AxisArrays`."""
    return tuple(
        len(axis_edges) - 1 if axis_labels is None else len(axis_labels)
        for axis_labels, axis_edges in zip(labels, edges, strict=True)
    )


def build_dense_table(shape: tuple[int, ...], cells: Columns, values: Array, advice: str = "") -> Array:
    """A table that has `values` in the distinct `cells`, and zeros elsewhere."""
    if math.prod(shape) > MAX_TABLE_CELLS:
        raise ValueError(f"a table of shape {shape} is over the limit of {MAX_TABLE_CELLS:,} cells; {advice}")
    table = np.zeros(shape, values.dtype)
    table[cells] = values
    return table


def from_cells(
    labels: AxisArrays, edges: AxisArrays, cells: Columns, values: Array, outside: float = 0, below: float = math.nan
) -> Histogram:
    """The histogram of distinct, sorted `cells`. It is dense if it has at most `MAX_DENSE_CELLS` cells."""
    shape = _compute_shape(labels, edges)
    if math.prod(shape) > MAX_DENSE_CELLS:
        return Histogram(labels, edges, values, cells, outside, below)
    return Histogram(labels, edges, build_dense_table(shape, cells, values), None, outside, below)


def compute_cell_keys(cells: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """One int64 key per cell, in the cells' lexicographic order. `cells` has their indices along each axis."""
    keys = np.zeros(len(cells[0]), np.int64)
    key_count = 1
    for indices, axis_size in zip(cells, shape, strict=True):
        if key_count * axis_size >= 2**63:  # Replace the keys by their ranks, to avoid overflow.
            distinct_keys, keys = np.unique(keys, return_inverse=True)
            key_count = distinct_keys.size
        keys = keys * axis_size + indices
        key_count *= axis_size
    return keys


class _CellUnion(NamedTuple):
    """The union of the non-empty cells of several histograms."""

    labels: AxisArrays
    cells: Columns  # The sorted union, as indices along each axis.
    cell_codes: Array  # The index in the union of every input cell, histogram after histogram.
    input_counts: list[Array]  # For each histogram, the counts of its non-empty cells.


def align_histograms(*histograms: Histogram) -> list[Array]:
    """Each histogram's counts in the union of all their non-empty cells, matched by label."""
    union = _unite_cells(histograms)
    boundaries = np.cumsum([len(counts) for counts in union.input_counts])[:-1]
    return [
        build_dense_table(union.cells[0].shape, (codes,), counts)
        for codes, counts in zip(np.split(union.cell_codes, boundaries), union.input_counts, strict=True)
    ]


def _unite_cells(histograms: Sequence[Histogram]) -> _CellUnion:
    first = histograms[0]
    axis_counts = [len(histogram.edges) for histogram in histograms]
    if len(set(axis_counts)) > 1:
        raise ValueError(f"the histograms have different numbers of axes: {axis_counts}")
    input_cells, input_counts = zip(*(histogram.nonzero() for histogram in histograms), strict=True)
    labels = []
    cells = []
    for axis, edges in enumerate(first.edges):
        if not all(np.array_equal(histogram.edges[axis], edges) for histogram in histograms):  # type: ignore[arg-type]
            raise ValueError(f"the histograms' edges differ on axis {axis}; make both with the same edges or range")
        input_indices = [histogram_cells[axis] for histogram_cells in input_cells]
        axis_labels = None
        if edges is None:
            axis_labels, index_maps = unite_labels([histogram.labels[axis] for histogram in histograms])
            input_indices = [index_map[indices] for index_map, indices in zip(index_maps, input_indices, strict=True)]
        labels.append(axis_labels)
        cells.append(np.concatenate(input_indices))
    keys = compute_cell_keys(cells, _compute_shape(labels, first.edges))
    _, first_occurrences, cell_codes = np.unique(keys, return_index=True, return_inverse=True)
    distinct_cells = tuple(indices[first_occurrences] for indices in cells)
    return _CellUnion(tuple(labels), distinct_cells, cell_codes, list(input_counts))


def merge_histograms(histograms: Sequence[Histogram]) -> Histogram:
    """The histogram of the rows of all `histograms`."""
    first = histograms[0]
    if len(histograms) == 1:
        return first
    outside = sum(histogram.outside for histogram in histograms)
    below = sum(histogram.below for histogram in histograms if histogram.outside)
    if all(have_same_cells(first, histogram) for histogram in histograms[1:]):
        table = sum(histogram.values for histogram in histograms)
        return Histogram(first.labels, first.edges, table, None, outside, below)  # type: ignore[arg-type]
    union = _unite_cells(histograms)
    counts = np.concatenate(union.input_counts)
    sum_dtype = counts[:0].sum().dtype  # NumPy widens narrow integers when it sums them.
    totals = np.zeros(union.cells[0].size, sum_dtype)
    np.add.at(totals, union.cell_codes, counts)
    return from_cells(union.labels, first.edges, union.cells, totals, outside, below)


def have_same_cells(first: Histogram, second: Histogram) -> bool:
    """Whether two histograms are dense and have the same axes, as is usual for the batches of a stream."""
    if first.is_sparse or second.is_sparse or first.values.shape != second.values.shape:
        return False
    pairs = zip(first.labels + first.edges, second.labels + second.edges, strict=True)
    return all(
        left is right or (left is not None and right is not None and _are_identical(left, right))
        for left, right in pairs
    )


def _are_identical(first: Array, second: Array) -> bool:
    """Comparing bytes is faster, but those of an object array are only addresses, so values are compared next."""
    return first.dtype == second.dtype and (first.tobytes() == second.tobytes() or bool((first == second).all()))


def unite_labels(label_arrays: list[Any]) -> tuple[Array, list[Array]]:
    """The sorted union of `label_arrays`, and for each array the indices of its labels in that union."""
    non_empty = [labels for labels in label_arrays if len(labels)] or label_arrays
    dtype_kinds = {labels.dtype.kind for labels in non_empty}
    # NumPy's promotion would turn numbers into strings beside strings, and round large integers beside floats.
    is_promotion_exact = len(dtype_kinds) == 1 or (
        dtype_kinds <= set("biuf") and all(np.abs(labels * 1.0).max() < 2**53 for labels in non_empty)
    )
    try:
        union, indices = _encode_sorted(np.concatenate(non_empty, dtype=None if is_promotion_exact else object))
    except TypeError:
        examples = " and ".join(repr(labels[:1].tolist()[0]) for labels in non_empty)
        raise ValueError(f"labels of different types are mixed, such as {examples}") from None
    boundaries = np.cumsum([len(labels) for labels in label_arrays])[:-1]
    return union, np.split(indices, boundaries)


def _encode_sorted(labels: Array) -> tuple[Array, Array]:
    """``np.unique(labels, return_inverse=True)``. Strings are slow to sort, so they are deduplicated first."""
    if labels.dtype.kind not in "USO" or labels.size <= MAX_SHORT_COLUMN_ROWS:
        return np.unique(labels, return_inverse=True)
    codes, levels = encode_objects(labels) if labels.dtype == object else encode_strings(labels)
    order = compute_sort_order(levels)
    ranks = np.empty(levels.size, np.intp)
    ranks[order] = np.arange(order.size)
    return levels[order], ranks.take(codes)


def compute_sort_order(labels: Array) -> Array:
    """``labels.argsort()``. For an object array, Python's sort is faster than NumPy's."""
    if labels.dtype != object:
        return labels.argsort()
    return np.array(sorted(range(labels.size), key=labels.tolist().__getitem__), np.intp)
