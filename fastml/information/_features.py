"""Mutual information of a table's columns, with a target or with each other."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.axes import Axis, build_indexed_axis, propose_label_axes
from fastml._counting.column_pairs import MAX_LEVELS, compute_joint_entropies, encode_as_bytes
from fastml._counting.count_rows import count_rows, index_rows
from fastml._counting.entropies import Entropies, compute_entropies
from fastml._counting.histogram import MAX_TABLE_CELLS
from fastml._inputs.categories import as_categories
from fastml._inputs.columns import Table, TableColumn
from fastml._inputs.containers import as_contiguous, check_same_rows
from fastml._inputs.numbers import as_weights
from fastml._inputs.options import as_non_negative
from fastml._runtime.arrays import Array, as_readonly, view_booleans_as_bytes
from fastml._runtime.pool import BLOCK_VALUES, map_tasks, split_blocks
from fastml.information._bins import Binning, BinsArgument, Strategy
from fastml.information._histogram import check_has_weight
from fastml.information._units import Correction, compute_nats_per_unit, is_bias_corrected

# A column with up to this many distinct values is exempt from `max_bias`.
_MAX_UNCHECKED_VALUES = 20


class _IndexedColumn(NamedTuple):
    """A column whose indices are computed once, because it is counted against many others."""

    axis: Axis  # It reads `indices`.
    indices: Array  # (rows,), in the narrowest unsigned dtype.


def information_gain(
    X: ArrayLike,
    y: ArrayLike,
    *,
    bins: BinsArgument = None,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    base: float | None = None,
    correction: Correction = None,
    max_bias: float | None = 0.1,
) -> Array:
    """The mutual information of each column with the labels `y`: H(y) - H(y | column).

    It serves as a score function for scikit-learn's `SelectKBest`; set `bins` through `functools.partial`.

    Parameters
    ----------
    X : array-like or data frame of shape (n_rows, n_columns)
        Labels, or numbers to put in bins. A data frame's columns may differ in type.
    y : array-like of shape (n_rows,)
    bins, strategy, sample_weight
        As for `histogram`, for the columns of `X`.
    base, correction
        As for `mutual_information`.
    max_bias : float or None
        A column such as an id has so many values that noise alone would get a high gain. One of over 20 values is
        refused if that gain, (values - 1)(classes - 1) / (2·rows), is over this fraction of H(y). None accepts all.

    Examples
    --------
    >>> information_gain([[0, 5], [0, 7], [1, 5], [1, 7]], ["a", "a", "b", "b"], base=2).tolist()
    [1.0, 0.0]
    """
    table = Table(X)
    labels = as_categories(y, "y")
    weights = as_weights(sample_weight)
    check_same_rows(X=table, y=labels.codes, sample_weight=weights)
    binning = Binning(table.column_count, bins, None, strategy, weights)
    nats_per_unit = compute_nats_per_unit(base)
    is_corrected = is_bias_corrected(correction)
    target = _index_column(propose_label_axes(labels, "y"), len(table))
    max_bias = None if max_bias is None else as_non_negative(max_bias, "max_bias")
    # Integer weights may represent repeated rows, but fractional weights do not reduce the sample size.
    sample_size = len(table) if weights is None else max(int(np.count_nonzero(weights)), float(weights.sum()))

    def compute_gain(column: TableColumn) -> float:
        candidates = binning.propose_axes(column.column_index, column.values, column.name)
        joint = count_rows([candidates, iter([target.axis])], len(table), weights)
        entropies = compute_entropies(check_has_weight(joint), is_corrected)
        if max_bias is not None and joint.edges[0] is None:
            _check_bias(joint.shape, sample_size, max_bias * entropies.y, _describe_column(X, column))
        return float(entropies.mutual_information)

    return np.asarray(np.array(_map_columns(compute_gain, table)) / nats_per_unit)


def _describe_column(X: object, column: TableColumn) -> str:
    """The column's name in error messages, with its header if `X` is a data frame."""
    headers = getattr(X, "column_names", None) or getattr(X, "columns", None)
    return column.name if headers is None else f"{column.name}, {headers[column.column_index]!r},"


def _check_bias(shape: tuple[int, ...], row_count: float, allowed_nats: float, name: str) -> None:
    """Raise if the expected gain of an independent column, whose joint table has `shape`, exceeds `allowed_nats`."""
    value_count, class_count = shape
    if value_count > _MAX_UNCHECKED_VALUES and (value_count - 1) * (class_count - 1) / (2 * row_count) > allowed_nats:
        raise ValueError(
            f"{name} has {value_count:,} distinct values in {row_count:,.0f} rows, so chance alone would give it a high"
            " gain; drop it, bin it if it holds numbers, or set max_bias=None for the plug-in value"
        )


def mutual_information_matrix(
    X: ArrayLike,
    *,
    bins: BinsArgument = None,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
    base: float | None = None,
    correction: Correction = None,
) -> Array:
    """The mutual information of every pair of columns. The diagonal holds each column's entropy.

    The arguments are as for `information_gain`. No column is refused for its number of values.

    Examples
    --------
    >>> mutual_information_matrix([[0, 5, 1], [0, 7, 1], [1, 5, 0], [1, 7, 0]], base=2).tolist()
    [[1.0, 0.0, 1.0], [0.0, 1.0, 0.0], [1.0, 0.0, 1.0]]
    """
    table = Table(X)
    weights = as_weights(sample_weight)
    check_same_rows(X=table, sample_weight=weights)
    binning = Binning(table.column_count, bins, None, strategy, weights)
    nats_per_unit = compute_nats_per_unit(base)
    is_corrected = is_bias_corrected(correction)
    if table.column_count**2 > MAX_TABLE_CELLS:
        raise ValueError(f"X has {table.column_count:,} columns, and the limit is {int(MAX_TABLE_CELLS**0.5):,}")
    # With weights, the correction must validate each table's counts, which the byte kernels do not do.
    can_use_bytes = weights is None or not is_corrected
    if can_use_bytes and bins is None and table.matrix is not None and table.matrix.dtype.kind in "biu":
        codes = encode_as_bytes(view_booleans_as_bytes(as_contiguous(table.matrix)))
        if codes is not None:
            return _compute_byte_matrix(codes, weights, is_corrected) / nats_per_unit

    def index_column(column: TableColumn) -> _IndexedColumn:
        return _index_column(binning.propose_axes(column.column_index, column.values, column.name), len(table))

    columns = _map_columns(index_column, table)
    matrix = np.full((table.column_count, table.column_count), np.nan)
    if can_use_bytes:
        _fill_byte_pairs(matrix, columns, weights, is_corrected)
    _fill_remaining_pairs(matrix, columns, weights, is_corrected)
    return np.asarray(matrix / nats_per_unit)


def _compute_byte_matrix(codes: Array, weights: Array | None, is_corrected: bool) -> Array:
    """The mutual information matrix, in nats, of byte `codes` of shape (columns, rows)."""
    joint_entropies = compute_joint_entropies(codes, weights, is_corrected)
    entropies = joint_entropies.diagonal()
    return np.asarray(Entropies(entropies[:, np.newaxis], entropies, joint_entropies).mutual_information)


def _fill_byte_pairs(matrix: Array, columns: list[_IndexedColumn], weights: Array | None, is_corrected: bool) -> None:
    """Fill the entries of `matrix` for the pairs of columns that can both be encoded as bytes."""
    selected = [index for index, column in enumerate(columns) if _can_encode_as_bytes(column)]
    if selected:
        codes = np.stack([_as_byte_codes(columns[index]) for index in selected])
        matrix[np.ix_(selected, selected)] = _compute_byte_matrix(codes, weights, is_corrected)


def _fill_remaining_pairs(
    matrix: Array, columns: list[_IndexedColumn], weights: Array | None, is_corrected: bool
) -> None:
    """Fill the entries of `matrix` that are still NaN, from one histogram per pair of columns."""
    row_count = columns[0].indices.size

    def fill_pair(pair: list[int]) -> None:
        first, second = pair
        joint = count_rows([iter([columns[first].axis]), iter([columns[second].axis])], row_count, weights)
        information = compute_entropies(check_has_weight(joint), is_corrected).mutual_information
        matrix[first, second] = information
        matrix[second, first] = information

    map_tasks(fill_pair, np.argwhere(np.triu(np.isnan(matrix))).tolist())


def _index_column(candidates: Iterator[Axis], row_count: int) -> _IndexedColumn:
    axis, indices = index_rows(candidates, row_count)
    indices = as_readonly(indices.astype(np.min_scalar_type(axis.size - 1), copy=False))
    return _IndexedColumn(build_indexed_axis(axis, indices), indices)


def _can_encode_as_bytes(column: _IndexedColumn) -> bool:
    """Rows outside the bins are dropped, which changes the other column's margin, so they require a histogram."""
    axis, indices = column
    if axis.edges is None:
        return axis.size <= MAX_LEVELS
    return bool(axis.size - 2 <= MAX_LEVELS and indices.min() > 0 and indices.max() < axis.size - 1)


def _as_byte_codes(column: _IndexedColumn) -> Array:
    """Codes from 0 up. On a binned axis, index 0 is below the first bin."""
    codes = column.indices if column.axis.edges is None else column.indices - 1
    return codes.astype(np.uint8, copy=False)


def _map_columns[Result](work: Callable[[TableColumn], Result], table: Table) -> list[Result]:
    """Apply `work` to each column. Columns are copied in small groups, which uses full cache lines but little RAM."""

    def run_group(column_slice: slice) -> list[Result]:
        return [work(column) for column in table.iterate_columns(column_slice)]

    groups = split_blocks(table.column_count, min(table.column_count // 8, 16))
    # Longer columns are parallelised over their rows instead.
    is_parallel = len(table) * table.column_count > BLOCK_VALUES and len(table) < 4 * BLOCK_VALUES
    group_results = map_tasks(run_group, groups) if is_parallel else map(run_group, groups)
    return list(itertools.chain.from_iterable(group_results))
