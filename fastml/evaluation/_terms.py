"""Statistics that are sums of terms over a chunk's rows: their sums, resampled sums and influence functions."""

from typing import NamedTuple

import numpy as np

from fastml._counting.kernels.cells import choose_table_copies
from fastml._inference.kernels.terms import accumulate_term, add_influence, resample_term
from fastml._inference.resampling import ResampleBatch
from fastml._ranking.kernels.weighted_targets import WeightedTargets, build_label_targets
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly, view_booleans_as_bytes
from fastml._tables.shuffle.chunks import Chunk, ColumnName, get_row_count
from fastml.evaluation._grouping_sets import GroupingSet

_INFLUENCE_BUFFER = ScratchBuffer()


class Term(NamedTuple):
    """Each row adds its weight times ``values[row]`` to its slice's cell ``first_cell + cell_indices[row]``."""

    first_cell: int
    cell_indices: Array | None = None  # None for all zeros.
    values: Array | None = None  # None for all ones.


# It sums the weights in cell 0.
WEIGHT_TERM = Term(0)


def get_column(chunk: Chunk, name: ColumnName) -> Array:
    """A column in the form that kernels take: read-only, with booleans as bytes."""
    return as_readonly(view_booleans_as_bytes(chunk[name]))


def get_weights(chunk: Chunk) -> Array | None:
    """The rows' weights, or None if they are unweighted."""
    return as_readonly(chunk["weight"]) if "weight" in chunk else None


def drop_weights(chunk: Chunk) -> Chunk:
    """The same rows without weights, so that a sum of weights counts them."""
    return {name: column for name, column in chunk.items() if name != "weight"}


def get_sampling_units(chunk: Chunk) -> Array:
    """The key by which each row is resampled: its group, or else its index in the table."""
    return as_readonly(chunk["group" if "group" in chunk else "id"])


def build_class_targets(chunk: Chunk) -> WeightedTargets:
    """Each row's class and weight, for the ranking kernels."""
    return build_label_targets(as_readonly(chunk["positive"]), get_weights(chunk))


def sum_terms(terms: list[Term], chunk: Chunk, grouping_set: GroupingSet, cell_count: int) -> Array:
    """The sums, with the shape (slices, cells)."""
    slice_indices = grouping_set.get_slice_indices(chunk)
    weights = get_weights(chunk)
    copy_count = choose_table_copies(grouping_set.slice_count * cell_count)
    copies = np.zeros((copy_count, grouping_set.slice_count, cell_count))
    for term in terms:
        accumulate_term(slice_indices, *term, weights, get_row_count(chunk), copies)
    return np.asarray(copies.sum(axis=0))


def sum_weights(chunk: Chunk, grouping_set: GroupingSet) -> Array:
    """Each slice's total weight."""
    return sum_terms([WEIGHT_TERM], chunk, grouping_set, 1)[:, 0]


def resample_terms(
    terms: list[Term], chunk: Chunk, grouping_set: GroupingSet, cell_count: int, batch: ResampleBatch
) -> Array:
    """The sums in each resample, with the shape (slices, cells, resamples)."""
    slice_indices = grouping_set.get_slice_indices(chunk)
    weights = get_weights(chunk)
    sampling_units = get_sampling_units(chunk)
    poisson_counts = np.empty(batch.size, np.int32)
    sums = np.zeros((grouping_set.slice_count, cell_count, batch.size))
    for term in terms:
        resample_term(slice_indices, *term, weights, sampling_units, batch.seed, batch.start, poisson_counts, sums)
    return sums


def compute_influences(terms: list[Term], chunk: Chunk, grouping_set: GroupingSet, gradient: Array) -> Array:
    """Each row's weight times the derivative of its slice's value by that weight, in a scratch buffer.

    `gradient` has the derivatives of the values by the sums, with the shape (slices, cells).
    """
    slice_indices = grouping_set.get_slice_indices(chunk)
    weights = get_weights(chunk)
    influences = _INFLUENCE_BUFFER.get_array(get_row_count(chunk), np.float64)
    influences.fill(0)
    for term in terms:
        add_influence(slice_indices, *term, weights, gradient, influences)
    return influences


def sum_by_index(indices: Array | None, values: Array, index_count: int, weights: Array | None = None) -> Array:
    """The sum of ``values * weights`` for each index below `index_count`. None stands for indices that are all 0."""
    copies = np.zeros((choose_table_copies(index_count), index_count, 1))
    weights = None if weights is None else as_readonly(weights)
    accumulate_term(indices, 0, None, as_readonly(values), weights, values.size, copies)
    sums = copies[0] if len(copies) == 1 else copies.sum(axis=0)
    return np.asarray(sums[:, 0])
