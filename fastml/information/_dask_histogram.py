"""Histograms of Dask arrays. Each chunk is counted on its worker, and only its histogram is transferred."""

from collections.abc import Callable, Sequence

import numpy as np

from fastml._counting.histogram import Histogram, merge_histograms
from fastml._inputs.containers import Container
from fastml._runtime.arrays import Array
from fastml._tables.dask.arrays import add_chunk_context, align_chunks, select_weighted_rows
from fastml._tables.dask.engine import DaskEngine
from fastml.information._bins import BinsArgument, RangeArgument, Strategy


def compute_dask_histogram(
    compute_histogram: Callable[..., Histogram],
    named_columns: dict[str, Container],
    bins: BinsArgument,
    ranges: RangeArgument,
    strategy: Strategy,
    sample_weight: Container | None,
) -> Histogram:
    """Apply `compute_histogram` to each chunk, and merge. With `bins`, an extra pass finds edges common to all."""
    if strategy != "uniform":
        raise ValueError("on Dask arrays, bins must be uniform or be given as edges")
    engine = DaskEngine()
    names = list(named_columns)
    chunks = align_chunks(named_columns | {"sample_weight": sample_weight})

    def map_weighted_chunks[Result](work: Callable[[Sequence[Array], Array | None], Result]) -> list[Result]:
        """``work(columns, weights)`` for each chunk that has a row with nonzero weight."""

        def run_chunk(*arrays: Array) -> Result | None:
            *columns, weights = arrays
            return work(columns, weights) if len(columns[0][select_weighted_rows(weights)]) else None

        results = [result for result in engine.run(add_chunk_context(run_chunk), chunks, None) if result is not None]
        if not results:
            raise ValueError("sample_weight is zero in every row, which leaves no rows")
        return results

    if bins is not None:
        extremes_by_column = zip(*map_weighted_chunks(_find_chunk_extremes), strict=True)
        extremes = dict(zip(names, map(np.concatenate, extremes_by_column), strict=True))
        bins = list(compute_histogram(extremes, bins, ranges, strategy, None).edges)
        ranges = None

    def count_chunk(columns: Sequence[Array], weights: Array | None) -> Histogram:
        return compute_histogram(dict(zip(names, columns, strict=True)), bins, ranges, strategy, weights)

    return merge_histograms(map_weighted_chunks(count_chunk))


def _find_chunk_extremes(columns: Sequence[Array], weights: Array | None) -> list[Array]:
    weighted_rows = select_weighted_rows(weights)
    return [_find_extremes(column[weighted_rows]) for column in columns]


def _find_extremes(values: Array) -> Array:
    """A numeric column's minimum and maximum, or any other's first value twice. The counting pass reports NaN."""
    if values.dtype.kind not in "iuf":
        return values[[0, 0]]
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
