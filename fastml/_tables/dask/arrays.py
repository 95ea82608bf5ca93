"""The rows of Dask arrays, which are validated once and then kept on the workers."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.delayed import Delayed
from numpy.typing import ArrayLike

from fastml._inputs.containers import check_same_rows
from fastml._inputs.matrices import as_features, as_row_weights
from fastml._inputs.numbers import as_floats, check_within
from fastml._runtime.arrays import Array
from fastml._tables.dask.engine import DaskEngine

# A feature matrix, and its rows' weights if it has any.
type WeightedRows = tuple[Array, Array | None]
# A function of a chunk's index, its feature matrix and its weights.
type RowsFunction[Result] = Callable[[int, Array, Array | None], Result]

# The sample for initialisation has this many values, or this many rows for each centre if that is more.
_SAMPLE_VALUES = 1 << 22
_SAMPLE_ROWS_PER_CENTER = 32
_MAX_WEIGHT = 1e50


def align_chunks(arrays_by_name: Mapping[str, object]) -> list[Delayed]:
    """For each non-empty chunk of rows, a delayed tuple with those rows of every array. None stays None.

    All arrays get the row chunks of the first Dask array.
    """
    arrays = {name: _as_sized_array(value) for name, value in arrays_by_name.items() if value is not None}
    check_same_rows(**arrays)
    row_counts = next(
        array.chunks[0] for name, array in arrays.items() if dask.is_dask_collection(arrays_by_name[name])
    )
    blocks = {name: _split_rows(array, row_counts) for name, array in arrays.items()}
    chunks = [
        dask.delayed(tuple)([blocks[name][index] if name in blocks else None for name in arrays_by_name])
        for index, row_count in enumerate(row_counts)
        if row_count
    ]
    if not chunks:
        raise ValueError(f"{next(iter(arrays_by_name))} has no rows")
    return chunks


def _as_sized_array(value: object) -> dask.array.Array:
    array = dask.array.asarray(value)
    return array.compute_chunk_sizes() if np.isnan(array.size) else array


def _split_rows(array: dask.array.Array, row_counts: Sequence[int]) -> list[Delayed]:
    unsplit_axes = [-1] * (array.ndim - 1)
    return list(array.rechunk((row_counts, *unsplit_axes)).to_delayed().ravel())


def add_chunk_context[Result](function: Callable[..., Result]) -> Callable[[int, Sequence[object]], Result]:
    """A job that calls `function` on a chunk's arrays, and adds the chunk's index to the message of a ValueError."""
    return functools.partial(_call_with_chunk_context, function)


def _call_with_chunk_context[Result](function: Callable[..., Result], index: int, arrays: Sequence[object]) -> Result:
    try:
        return function(*arrays)
    except ValueError as error:
        raise ValueError(f"{error}, in chunk {index}") from None


def select_weighted_rows(sample_weight: ArrayLike | None) -> slice | Array:
    """An index that selects the rows of positive weight. One chunk may have none, unlike the complete array."""
    if sample_weight is None:
        return slice(None)
    weights = as_floats(np.asarray(sample_weight), "sample_weight")
    check_within(weights, "sample_weight", 0, _MAX_WEIGHT, "a negative, infinite or too large weight, {},")
    return slice(None) if weights.all() else weights > 0


def _validate_chunk(X: ArrayLike, sample_weight: ArrayLike | None) -> WeightedRows | None:
    """The rows of positive weight, or None if there are none."""
    all_rows = as_features(X)
    selection = select_weighted_rows(sample_weight)
    rows = all_rows[selection]
    if not len(rows):
        return None
    weights = None if sample_weight is None else as_row_weights(np.asarray(sample_weight)[selection], rows)
    return as_features(rows), weights


class _ChunkSummary(NamedTuple):
    row_count: int
    max_weight: float


def _summarize_chunk(_: int, chunk: WeightedRows | None) -> _ChunkSummary:
    if chunk is None:
        return _ChunkSummary(row_count=0, max_weight=0.0)
    rows, weights = chunk
    return _ChunkSummary(len(rows), 1.0 if weights is None else float(weights.max()))


class ChunkedRows:
    """A feature matrix and its weights. Only sums, and a bounded sample for initialisation, leave the workers.

    `size` is the number of rows of positive weight, and `heaviest` is the maximum weight.
    """

    def __init__(self, X: object, sample_weight: object) -> None:
        self._engine = DaskEngine()
        self.array = dask.array.asarray(X)
        aligned_chunks = align_chunks({"X": X, "sample_weight": sample_weight})
        chunks = self._engine.persist(add_chunk_context(_validate_chunk), aligned_chunks)
        summaries = self._engine.run(_summarize_chunk, chunks, None)
        self._chunks = [chunk for chunk, summary in zip(chunks, summaries, strict=True) if summary.row_count]
        if not self._chunks:
            raise ValueError("sample_weight is zero in every row, which leaves no rows")
        self.size = sum(summary.row_count for summary in summaries)
        self.max_weight = max(summary.max_weight for summary in summaries)

    def map[Result](self, function: RowsFunction[Result]) -> list[Result]:
        """The result of `function` on each chunk, in order."""
        return self._engine.run(lambda index, chunk: function(index, *chunk), self._chunks, None)

    def sum_chunks(self, function: RowsFunction[Any]) -> Any:
        """The sum of the results of `map`, by their ``+`` operator."""
        return functools.reduce(operator.add, self.map(function))

    def sample(self, center_count: object) -> WeightedRows:
        """A reproducible random sample to choose the initial centres from. `center_count` is not yet validated."""
        sample_size = _SAMPLE_VALUES // self.array.shape[1]
        if isinstance(center_count, int | np.integer):
            sample_size = max(sample_size, _SAMPLE_ROWS_PER_CENTER * center_count)
        fraction = min(sample_size / self.size, 1)

        def sample_chunk(index: int, rows: Array, weights: Array | None) -> WeightedRows:
            row_count = int(np.ceil(fraction * len(rows)))
            row_indices = np.sort(np.random.default_rng(index).choice(len(rows), row_count, replace=False))
            return rows[row_indices], None if weights is None else weights[row_indices]

        samples = self.map(sample_chunk)
        matrix = as_features(np.concatenate([rows for rows, _ in samples]))
        sampled_weights = [weights for _, weights in samples if weights is not None]
        return matrix, as_row_weights(np.concatenate(sampled_weights), matrix) if sampled_weights else None
