"""The axes of a histogram. An axis maps each row of one column to an index.

An axis is first guessed from a sample: an integer range or a short sorted list. If a row does not fit the guess, the
caller moves on to the next proposal, and the last proposal fits every row.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastml._counting.kernels.cells import (
    index_bins,
    index_integers,
    index_integral_floats,
    index_known_values,
    measure_spacing,
)
from fastml._inputs.categories import Categories
from fastml._inputs.containers import as_contiguous
from fastml._inputs.kernels.checks import find_min_max
from fastml._inputs.kernels.labels import has_fraction
from fastml._inputs.labels import check_discrete_labels, find_distinct_values
from fastml._inputs.numbers import check_no_nan
from fastml._inputs.strings import encode_strings
from fastml._runtime.arrays import Array, as_readonly, view_booleans_as_bytes
from fastml._runtime.pool import map_blocks

# Writes the indices of a block of rows to an array, and returns whether every row has an index.
type Indexer = Callable[[slice, Array], bool]

_SAMPLE_ROWS = 4096
# A range of up to this many integers is used as an axis, however few of them occur.
_SHORT_RANGE_SIZE = 64
_MAX_RANGE_SIZE = 1 << 31
_FLOAT_TYPES = float, np.floating


class Axis(NamedTuple):
    """A mapping from the rows of one column to indices below `size`."""

    write_indices: Indexer
    size: int
    labels: Array | None = None  # The label of each index. They need not all occur.
    edges: Array | None = None  # Instead of labels. The first and last indices are then for values outside the bins.
    is_sorted: bool = True


def propose_label_axes(column: Categories, name: str, advice: str = "") -> Iterator[Axis]:
    """Axes for a column of labels, to try in order. The first is guessed from a sample, and the last cannot fail."""
    codes = column.numeric_codes
    if column.levels is not None:
        check_discrete_labels(column, name, advice)
        yield _build_encoded_axis(codes, column.levels)
        return
    is_float = codes.dtype.kind == "f"
    sample = codes
    if codes.size > _SAMPLE_ROWS:
        sample = as_readonly(codes[:: codes.size // _SAMPLE_ROWS | 1].copy())
    if not (is_float and has_fraction(sample)):
        yield from _guess_axis(codes, sample, column.codes.dtype)
    if is_float:
        check_discrete_labels(column, name, advice)
    block_extremes = np.array(map_blocks(lambda block: find_min_max(codes[block]), codes.size), codes.dtype)
    yield from _guess_axis(codes, np.append(sample, block_extremes), column.codes.dtype)
    # As a last resort, hash the values' bytes.
    keys = codes + 0 if is_float else as_contiguous(codes)  # Adding zero turns -0.0 into 0.0.
    indices, levels = encode_strings(keys.view(f"S{keys.itemsize}"))
    yield _build_encoded_axis(indices, levels.view(codes.dtype))


def _build_encoded_axis(codes: Array, labels: Array) -> Axis:
    """An axis for codes that are already indices into `labels`."""
    return Axis(_build_copying_indexer(codes, len(labels)), len(labels), labels, is_sorted=False)


def build_indexed_axis(axis: Axis, indices: Array) -> Axis:
    """A copy of `axis` that reads its precomputed `indices`."""
    return axis._replace(write_indices=_build_copying_indexer(indices, axis.size))


def _build_copying_indexer(codes: Array, size: int) -> Indexer:
    return lambda block, indices: index_integers(codes[block], 0, size, indices)


def build_known_axis(codes: Array, known_codes: Array) -> Axis:
    """An axis for `codes` that are expected to be among the sorted `known_codes`."""
    codes = view_booleans_as_bytes(codes)
    known_codes = view_booleans_as_bytes(known_codes)
    lowest = known_codes[0]
    highest = known_codes[-1]
    if int(highest) - int(lowest) + 1 == known_codes.size and _is_exact_range(lowest, highest):
        return _build_range_axis(codes, lowest.item(), known_codes.size, known_codes.dtype)
    return Axis(
        lambda block, indices: index_known_values(codes[block], known_codes, indices), known_codes.size, known_codes
    )


def _guess_axis(codes: Array, sample: Array, dtype: np.dtype) -> Iterator[Axis]:
    """Yield an axis that fits `sample`, or nothing if its labels are too many and too sparse."""
    lowest, highest = find_min_max(sample)
    range_size = int(highest) - int(lowest) + 1
    if range_size <= _SHORT_RANGE_SIZE and _is_exact_range(lowest, highest):
        yield _build_range_axis(codes, lowest, range_size, dtype)
        return
    known_codes = find_distinct_values(sample)
    # If most of the sample is distinct, so many labels occur that the gaps in their range matter little.
    is_high_cardinality = 2 * known_codes.size > _SAMPLE_ROWS
    max_range_size = min(4 * codes.size if is_high_cardinality else 2 * known_codes.size, _MAX_RANGE_SIZE)
    if range_size <= max_range_size and _is_exact_range(lowest, highest):
        yield _build_range_axis(codes, lowest, range_size, dtype)
    elif not is_high_cardinality or sample is codes:
        yield build_known_axis(codes, known_codes)


def _is_exact_range(lowest: float, highest: float) -> bool:
    """Whether their type represents every integer from `lowest` to `highest`. All floats get float32's limit."""
    return not isinstance(lowest, _FLOAT_TYPES) or -(2**24) <= lowest <= highest <= 2**24


def _build_range_axis(codes: Array, lowest: float, size: int, dtype: np.dtype) -> Axis:
    """An axis of the `size` consecutive integers from `lowest`, with labels of type `dtype`."""
    start = int(lowest)
    if dtype.kind == "f":
        labels = np.arange(start, start + size).astype(dtype)
        return Axis(lambda block, indices: index_integral_floats(codes[block], start, size, indices), size, labels)
    signed_start = start - 2**64 if start >= 2**63 else start  # The int64 with the same bits.
    labels = np.arange(size).astype(dtype) if start == 0 else (np.arange(size) + signed_start).astype(dtype)
    return Axis(lambda block, indices: index_integers(codes[block], signed_start, size, indices), size, labels)


def propose_bin_axes(values: Array, edges: Array, name: str) -> Iterator[Axis]:
    """As `propose_label_axes`, for binned values. A bin includes its lower edge, and the last bin its upper edge."""
    thresholds = edges.astype(np.float64)
    thresholds[-1] = math.nextafter(thresholds[-1], math.inf)
    if math.isinf(edges[-1]):  # No value is above this edge, so it needs no threshold.
        thresholds = thresholds[:-1]
    yield Axis(build_bin_indexer(values, thresholds), edges.size + 1, None, edges)
    check_no_nan(values, name)  # Only NaN makes the axis fail, so this raises.


def build_bin_indexer(values: Array, thresholds: Array) -> Indexer:
    """An indexer that maps each value to the number of sorted `thresholds` that are at most that value."""
    scale, max_error = measure_spacing(thresholds)
    return lambda block, indices: index_bins(values[block], thresholds, scale, max_error, indices)
