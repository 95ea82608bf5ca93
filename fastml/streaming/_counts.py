"""Accumulators whose state is a histogram."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml import information
from fastml._counting.class_totals import is_square
from fastml._counting.entropies import Entropies, compute_entropies
from fastml._counting.histogram import Histogram, from_cells, have_same_cells, merge_histograms, unite_labels
from fastml.information._histogram import check_has_weight
from fastml.metrics._confusion import finalize_matrix
from fastml.metrics._outcomes import count_pairs
from fastml.metrics._registry import find_request
from fastml.streaming._base import Accumulator, State, check_has_rows, is_empty_batch
from fastml.streaming._requests import find_function, resolve_function

# The fixed cost of a pending histogram, as a number of cells.
_HISTOGRAM_OVERHEAD_CELLS = 1000
# Pending histograms are merged in groups of at least this many cells, even if the total is smaller.
_MIN_MERGE_CELLS = 16_000


class _HistogramAccumulator(Accumulator):
    """Buffers histograms until they have as many cells as the total, so that it is not rebuilt for every batch."""

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._total: Histogram | None = None
        self._pending_histograms: list[Histogram] = []
        self._pending_cell_count = 0

    def _add_histogram(self, histogram: Histogram) -> None:
        if self._total is None:
            self._total = histogram
            return
        if not self._pending_histograms and have_same_cells(self._total, histogram):
            self._total += histogram
            return
        _check_mergeable(self._total, histogram)
        self._pending_histograms.append(histogram)
        self._pending_cell_count += histogram.values.size + _HISTOGRAM_OVERHEAD_CELLS
        if self._pending_cell_count >= max(self._total.values.size, _MIN_MERGE_CELLS):
            self._merge_pending()

    def _merge_pending(self) -> Histogram:
        """Merge the pending histograms into the total, and return it."""
        check_has_rows(self._total is not None)
        assert self._total is not None
        self._total = merge_histograms([self._total, *self._pending_histograms])
        self._pending_histograms = []
        self._pending_cell_count = 0
        return self._total

    def _get_state(self) -> State:
        if self._total is None:
            return {}
        histogram = self._merge_pending()
        cells, counts = histogram.nonzero()
        state = {f"labels {axis}": labels for axis, labels in enumerate(histogram.labels) if labels is not None}
        state |= {f"edges {axis}": edges for axis, edges in enumerate(histogram.edges) if edges is not None}
        state |= {"outside": np.array(histogram.outside), "below": np.array(histogram.below)}
        return state | {"cells": np.array(cells), "counts": counts}

    def _merge_state(self, state: State) -> None:
        arrays = {name: array.copy() for name, array in state.items()}
        cells = tuple(arrays["cells"])
        labels = tuple(arrays.get(f"labels {axis}") for axis in range(len(cells)))
        edges = tuple(arrays.get(f"edges {axis}") for axis in range(len(cells)))
        below = arrays["below"].item() if "below" in arrays else np.nan
        self._add_histogram(from_cells(labels, edges, cells, arrays["counts"], arrays["outside"].item(), below))


def _copy_histogram(histogram: Histogram) -> Histogram:
    """A deep copy. `copy.deepcopy` would take longer than a small update."""
    labels = tuple([None if array is None else array.copy() for array in histogram.labels])
    edges = tuple([None if array is None else array.copy() for array in histogram.edges])
    cells = None if histogram.cells is None else tuple([indices.copy() for indices in histogram.cells])
    return Histogram(labels, edges, histogram.values.copy(), cells, histogram.outside, histogram.below)


def _check_mergeable(first: Histogram, second: Histogram) -> None:
    """Raise now the error that merging would raise later, by adding two empty histograms."""
    _ = _build_empty_like(first) + _build_empty_like(second)


def _build_empty_like(histogram: Histogram) -> Histogram:
    """An empty histogram with the same edges and label types."""
    first_labels = tuple(None if labels is None else labels[:1] for labels in histogram.labels)
    cells = (np.empty(0, np.intp),) * len(first_labels)
    return Histogram(first_labels, histogram.edges, np.empty(0), cells)


class Confusion(_HistogramAccumulator):
    """The confusion matrix and all its scores, for one label in each row. Any batch may add new classes.

    Examples
    --------
    >>> confusion = Confusion().update(["a", "a"], ["a", "b"]).update(["c"], ["c"])
    >>> confusion.compute().tolist(), confusion.compute("recall", average=None, zero_division=0).tolist()
    ([[1, 1, 0], [0, 0, 0], [0, 0, 1]], [0.5, 0.0, 1.0])
    """

    def __init__(self) -> None:
        super().__init__()

    def update(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch."""
        if is_empty_batch(y_true, sample_weight):
            return self
        histogram = count_pairs(y_true, y_pred, sample_weight)
        if not is_square(histogram):  # Raises if one column is text and the other is numeric.
            unite_labels([np.asarray(labels)[:1] for labels in histogram.labels])
        self._add_histogram(histogram)
        return self

    def compute(self, metric: Any = "confusion_matrix", **options: Any) -> Any:
        """A metric or a function of true and predicted labels, or its name, on all the rows."""
        histogram = self._merge_pending()
        if metric == "confusion_matrix" and not options:
            return finalize_matrix(histogram, None, None).copy()
        function = resolve_function(metric, "Confusion", ["class", "number"])
        # Each non-empty cell becomes one row, weighted by its count.
        (true_indices, predicted_indices), counts = histogram.nonzero()
        true_labels, predicted_labels = histogram.labels
        y_true = np.asarray(true_labels).take(true_indices)
        y_pred = np.asarray(predicted_labels).take(predicted_indices)
        return function(y_true, y_pred, sample_weight=counts, **options)


class Information(_HistogramAccumulator):
    """A histogram of one or more columns, and its entropy or mutual information.

    `bins` and `range` are as for `fastml.information.histogram`. Every batch must get the same edges, so a
    number of bins needs a range.

    Examples
    --------
    >>> accumulator = Information(bins=2, range=(0, 1)).update(["a"], [0.1]).update(["b"], [0.9])
    >>> accumulator.compute().counts.tolist(), accumulator.compute("mutual_information", base=2)
    ([[1, 0], [0, 1]], 1.0)
    """

    def __init__(self, bins: Any = None, range: Any = None) -> None:
        super().__init__(bins=bins, range=range)
        if range is None and bins is not None and not np.iterable(bins):
            raise ValueError("a stream's range is not known in advance, so a number of bins needs range")

    def update(self, *columns: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch."""
        if not (columns and is_empty_batch(columns[0], sample_weight)):
            self._add_histogram(information.histogram(*columns, sample_weight=sample_weight, **self._settings))
        return self

    def compute(self, metric: Any = None, **options: Any) -> Any:
        """The `Histogram`; or a function of `fastml.information` that takes one, or its name, on it."""
        histogram = self._merge_pending()
        if not isinstance(metric, str):  # The caller, or the caller's function, may modify it.
            histogram = _copy_histogram(histogram)
        if metric is None:
            return histogram
        function = find_function(metric, information)
        if function is not None:
            return function(histogram, **options)
        request = find_request(metric)
        if request is None or request.metric.statistic is not Entropies or len(histogram.shape) != 2:
            raise ValueError(f"fastml.information has no function {metric!r}")
        entropies = compute_entropies(check_has_weight(histogram))
        return request.metric.finalize(entropies, request.options | options)
