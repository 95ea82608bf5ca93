"""Convert the `bins`, `range` and `strategy` arguments to each column's histogram axis."""

import math
from collections.abc import Iterator
from numbers import Integral, Number
from typing import Any, Literal

import numpy as np

from fastml._counting.axes import Axis, propose_bin_axes, propose_label_axes
from fastml._counting.quantiles import compute_quantiles
from fastml._inputs.categories import Categories
from fastml._inputs.containers import EXACT_INTEGERS, as_column, as_contiguous
from fastml._inputs.kernels.checks import Scalar
from fastml._inputs.labels import find_distinct_values
from fastml._inputs.numbers import as_numbers, as_values, check_finite, check_no_nan, compute_value_range
from fastml._inputs.options import as_count, check_choice
from fastml._runtime.arrays import Array
from fastml._runtime.pool import map_blocks

type Strategy = Literal["uniform", "quantile"]
# An unvalidated `bins`: None, a bin count, an array of edges, or a list with one of those per column.
type BinsArgument = Any
# An unvalidated `range`: None, a pair of bounds, or a list with one of those per column.
type RangeArgument = Any

MAX_BINS = 1 << 24
BINS_ADVICE = "; pass bins to count numbers in bins"


class Binning:
    """The binning options of several columns. A single value applies to all numeric columns, and a list to each."""

    def __init__(
        self, column_count: int, bins: BinsArgument, ranges: RangeArgument, strategy: Strategy, weights: Array | None
    ) -> None:
        check_choice(strategy, "strategy", ("uniform", "quantile"))
        self._strategy = strategy
        self._weights = weights
        self._has_bins_per_column = _is_bins_per_column(bins, column_count)
        self._bins = list(bins) if self._has_bins_per_column else [bins] * column_count
        self._ranges = list(ranges) if _is_range_per_column(ranges) else [ranges] * column_count
        if len(self._ranges) != column_count:
            raise ValueError(f"range must be one pair, or one for each of the {column_count} columns, not {ranges!r}")
        if bins is None and (ranges is not None or strategy != "uniform"):
            raise ValueError("range and strategy need a number of bins; pass bins")

    def propose_axes(self, column_index: int, column: Categories, name: str) -> Iterator[Axis]:
        """The candidate axes of one column, to try in order."""
        bins = self._bins[column_index]
        bounds = self._ranges[column_index]
        if bins is None or not (self._has_bins_per_column or _is_numeric(column)):
            return propose_label_axes(column, name, BINS_ADVICE)
        values = column.codes if column.levels is None else column.levels[column.codes]
        values = as_values(values, name)
        if type(bins) is int or np.ndim(bins) == 0:
            edges = self._compute_edges(values, as_count(bins, "bins", highest=MAX_BINS), bounds, name)
        elif bounds is not None or self._strategy != "uniform":
            raise ValueError("bins gives the edges, so range and strategy cannot be set too")
        else:
            edges = _as_edges(bins)
        return propose_bin_axes(values, edges, name)

    def _compute_edges(self, values: Array, bin_count: int, bounds: RangeArgument, name: str) -> Array:
        if self._strategy == "quantile" and bounds is not None:
            raise ValueError("quantile bins span all the values, so range cannot be set")
        low, high = _find_weighted_range(values, self._weights, name) if bounds is None else _as_bounds(bounds)
        if self._strategy == "quantile" and low < high:
            return _compute_quantile_edges(as_contiguous(values), self._weights, bin_count, low, high)
        if math.isinf(float(high) - float(low)):
            raise ValueError(f"{name} spans too wide a range for uniform bins, from {low} to {high}")
        if bounds is None:
            low, high = np.array([low, high], values.dtype)
        edges = _compute_uniform_edges(low, high, bin_count, values.dtype)
        if not (edges[:-1] < edges[1:]).all():
            raise ValueError(f"{name}'s {values.dtype} cannot hold {bin_count} bins from {low} to {high}")
        return edges


def _is_bins_per_column(bins: BinsArgument, column_count: int) -> bool:
    if not isinstance(bins, (list, tuple, np.ndarray)) or len(bins) != column_count:
        return False
    return all(item is None or isinstance(item, Integral) or np.iterable(item) for item in bins)


def _is_range_per_column(ranges: RangeArgument) -> bool:
    return ranges is not None and np.iterable(ranges) and all(item is None or np.iterable(item) for item in ranges)


def _is_numeric(column: Categories) -> bool:
    if column.levels is None:
        return column.codes.dtype.kind != "b"
    first_level = column.levels[0]
    return isinstance(first_level, Number) and not isinstance(first_level, bool | np.timedelta64)


def _compute_quantile_edges(values: Array, weights: Array | None, bin_count: int, low: Scalar, high: Scalar) -> Array:
    """Edges at the quantiles. Where those tie, an edge just above the tied value separates it from higher values."""
    inner_edges = compute_quantiles(values, weights, np.arange(1, bin_count) / bin_count)
    edges, repeat_counts = np.unique(np.r_[low, inner_edges, high], return_counts=True)
    if edges.size > bin_count:  # No ties.
        return edges
    distinct = _find_few_values(values if weights is None else values[weights > 0], bin_count)
    if distinct is not None:
        return np.append(distinct, high).astype(np.float64)
    tied_edges = edges[:-1][repeat_counts[:-1] > 1]
    edges = np.union1d(edges, np.nextafter(tied_edges, np.inf))
    return np.append(edges, high) if high in inner_edges else edges


def _find_few_values(values: Array, max_count: int) -> Array | None:
    """The sorted distinct values, or None if there are over `max_count`. A prefix usually suffices to show that."""
    if find_distinct_values(values[: 64 * max_count]).size > max_count:
        return None
    distinct = find_distinct_values(values)
    return None if distinct.size > max_count else distinct


@np.errstate(over="ignore", invalid="ignore")
def _compute_uniform_edges(low: Scalar, high: Scalar, bin_count: int, dtype: np.dtype) -> Array:
    """Bit-identical to `np.histogram_bin_edges`, which takes as long as counting 30,000 rows. float32 stays float32."""
    if low == high:
        low = low - 0.5
        high = high + 0.5
    float_type = np.result_type(low, high, 1.0).type
    bin_width = (float_type(high) - float_type(low)) / bin_count
    edges: Array = np.arange(bin_count + 1, dtype=float_type) * bin_width + float_type(low)
    edges[-1] = high
    return edges.astype(np.result_type(low, high, dtype, 1.0), copy=False)


def _find_weighted_range(values: Array, weights: Array | None, name: str) -> tuple[Scalar, Scalar]:
    """The exact minimum and maximum of the values with nonzero weight. Raises unless all values are finite."""
    low, high = compute_value_range(values)
    if not math.isfinite(low + high - high):
        check_finite(values, name)
    is_exact = values.dtype.kind == "f" or max(-low, high) < EXACT_INTEGERS
    if is_exact and (weights is None or _are_all_positive(weights)):
        return low, high

    def find_extremes(block: slice) -> Array:
        weighted_values = values[block] if weights is None else values[block][weights[block] > 0]
        return np.array([weighted_values.min(), weighted_values.max()]) if weighted_values.size else weighted_values

    extremes = np.concatenate(map_blocks(find_extremes, values.size, 1 << 16))
    return extremes.min(), extremes.max()


def _are_all_positive(weights: Array) -> bool:
    min_weight, _ = compute_value_range(weights)
    return min_weight > 0


def _as_bounds(bounds: RangeArgument) -> tuple[Scalar, Scalar]:
    """Validate the `range` of one column."""
    if np.shape(bounds) != (2,) or not -math.inf < bounds[0] <= bounds[1] < math.inf:
        raise ValueError(f"range must be a finite lowest and highest value, not {bounds!r}")
    return bounds[0], bounds[1]


def _as_edges(bins: BinsArgument) -> Array:
    """Validate and copy the explicit edges of one column."""
    edges = as_contiguous(as_numbers(as_column(bins, "bins"), "bins"), np.float64)
    check_no_nan(edges, "bins")
    if not 2 <= edges.size <= MAX_BINS + 1 or (edges[1:] < edges[:-1]).any():
        raise ValueError(f"bins must be a count, or from 2 to {MAX_BINS + 1:,} edges in rising order")
    return edges.copy()
