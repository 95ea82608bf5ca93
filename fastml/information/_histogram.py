"""The public `histogram` function, which counts columns of labels or binned numbers."""

from numpy.typing import ArrayLike

from fastml._counting.count_rows import count_labels, count_rows
from fastml._counting.histogram import Histogram
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import Container, as_readable, check_same_rows, get_library_name
from fastml._inputs.numbers import as_weights
from fastml.information._bins import BINS_ADVICE, Binning, BinsArgument, RangeArgument, Strategy
lazy from fastml.information._dask_histogram import compute_dask_histogram

_MAX_COLUMNS = 32


def histogram(
    *columns: ArrayLike,
    bins: BinsArgument = None,
    range: RangeArgument = None,
    strategy: Strategy = "uniform",
    sample_weight: ArrayLike | None = None,
) -> Histogram:
    """Count the rows at each combination of the columns' labels or bins.

    Parameters
    ----------
    *columns : array-like of shape (n_rows,)
        Labels (booleans, integers of any range, strings or categoricals), or numbers to put in bins.
        They may be Dask arrays.
    bins : int, array-like or list, optional
        A number of bins, or their edges, for every column of numbers; or a list with one of those, or None,
        for each column. A bin holds its lower edge, and the last its upper edge too, as in `numpy.histogram`.
    range : (float, float) or list, optional
        What uniform bins span, for all columns or for each. By default, the lowest to the highest value.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal weight. Quantiles that tie give fewer bins.
    sample_weight : array-like of shape (n_rows,), optional
        A row counts as this many copies of itself.

    Examples
    --------
    >>> table = histogram(["b", "a", "b"], [0.0, 0.2, 1.0], bins=2)
    >>> table.labels[0].tolist(), table.edges[1].tolist(), table.counts.tolist()
    (['a', 'b'], [0.0, 0.5, 1.0], [[1, 0], [1, 1]])
    >>> (table + histogram(["c"], [0.9], bins=2, range=(0, 1))).counts.tolist()
    [[1, 0], [1, 1], [0, 1]]
    """
    if not 1 <= len(columns) <= _MAX_COLUMNS:
        raise ValueError(f"histogram takes from 1 to {_MAX_COLUMNS} columns, not {len(columns)}")
    named_columns = {f"column {index}": column for index, column in enumerate(columns)}
    return compute_histogram(named_columns, bins, range, strategy, sample_weight)


def compute_histogram(
    named_columns: dict[str, Container],
    bins: BinsArgument,
    ranges: RangeArgument,
    strategy: Strategy,
    sample_weight: ArrayLike | None,
) -> Histogram:
    """`histogram` of columns that are keyed by their names in error messages."""
    if any(get_library_name(value) == "dask" for value in named_columns.values()):
        return compute_dask_histogram(compute_histogram, named_columns, bins, ranges, strategy, sample_weight)
    columns = {name: as_categories(value, name, as_readable) for name, value in named_columns.items()}
    if bins is None and ranges is None and strategy == "uniform":
        return count_labels(columns, sample_weight, BINS_ADVICE)
    weights = as_weights(sample_weight, layout=as_readable)
    check_same_rows(**{name: column.codes for name, column in columns.items()}, sample_weight=weights)
    binning = Binning(len(columns), bins, ranges, strategy, weights)
    candidates = [binning.propose_axes(index, column, name) for index, (name, column) in enumerate(columns.items())]
    row_count = next(iter(columns.values())).codes.size
    return count_rows(candidates, row_count, weights)


def check_has_weight(table: Histogram) -> Histogram:
    """Return `table`, or raise if all its weight is outside the bins."""
    if table.outside and not table.values.any():
        raise ValueError("every row lies outside the bins")
    return table
