"""Convert a user's contingency table to a histogram."""

import numpy as np

from fastml._counting.histogram import Histogram
from fastml._inputs.containers import Container, as_contiguous
from fastml._inputs.counts import as_counts, check_counts


def as_joint_table(value: Histogram | Container, name: str) -> Histogram:
    """A histogram with two axes, from such a histogram or from a dense or SciPy sparse matrix of counts."""
    if isinstance(value, Histogram):
        _check_two_axes(value.shape, name)
        return value
    if hasattr(value, "tocoo"):
        matrix = value.tocoo(copy=True)
        matrix.sum_duplicates()
        cells = (matrix.row, matrix.col)
        counts = as_counts(matrix.data, name)
        shape = matrix.shape
    else:
        cells = None
        counts = as_counts(value, name)
        shape = counts.shape
    _check_two_axes(shape, name)
    check_counts(counts, name)
    return Histogram(tuple(map(np.arange, shape)), (None, None), as_contiguous(counts, np.float64), cells)


def _check_two_axes(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(f"{name} alone must be a joint table with two axes, not of shape {shape}; or pass two columns")
