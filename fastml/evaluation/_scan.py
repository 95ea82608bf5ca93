"""The scan: the first pass, which collects statistics of each column over all batches."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._inputs.categories import Categories
from fastml._inputs.kernels.labels import has_fraction
from fastml._inputs.labels import find_distinct_values
from fastml._inputs.numbers import compute_value_range
from fastml._runtime.arrays import Array
from fastml._tables.columns import DistinctValues
from fastml._tables.group_keys import KeyType
from fastml._tables.numbers import TextContent
from fastml._tables.shuffle.router import sample_values
from fastml._tables.slice_keys import SliceColumn
from fastml.evaluation._batches import MAX_CLASSES, Batch, RowLocation, ValueMetadata, ValueProblem

MAX_SLICES = 1 << 18
# A search first tries this many rows, which usually contain a match if there is one.
_PROBE_ROWS = 256


class ColumnStatistics(NamedTuple):
    """Statistics of the label or a score. The defaults are those of no rows."""

    dtypes: frozenset[np.dtype] = frozenset()  # Of the batches that were read as numbers.
    is_text: bool = False  # Whether any batch was read as classes of text.
    lowest: float = math.inf
    highest: float = -math.inf
    integer_magnitude: int = 0  # The largest in the batches of integers.
    has_fractions: bool = False
    classes: frozenset[Any] | None = frozenset()  # None if there are fractions, or too many.
    # See `ValueMetadata`.
    spellings: frozenset[str] | None = frozenset()
    first_non_number: ValueProblem | None = None
    has_typed_numbers: bool = False
    first_non_probability: RowLocation | None = None  # The first row outside [0, 1].

    def is_within(self, lowest: float, highest: float) -> bool:
        """Whether the column has numbers, and all of them are from `lowest` to `highest`."""
        return lowest <= self.lowest <= self.highest <= highest

    def merge(self, later: Self) -> ColumnStatistics:
        """The statistics of these rows followed by those of `later`."""
        return ColumnStatistics(
            dtypes=self.dtypes | later.dtypes,
            is_text=self.is_text or later.is_text,
            lowest=min(self.lowest, later.lowest),
            highest=max(self.highest, later.highest),
            integer_magnitude=max(self.integer_magnitude, later.integer_magnitude),
            has_fractions=self.has_fractions or later.has_fractions,
            classes=_merge_classes(self.classes, later.classes),
            spellings=_merge_classes(self.spellings, later.spellings),
            first_non_number=self.first_non_number or later.first_non_number,
            has_typed_numbers=self.has_typed_numbers or later.has_typed_numbers,
            first_non_probability=self.first_non_probability or later.first_non_probability,
        )


def _merge_classes[Item](first: frozenset[Item] | None, second: frozenset[Item] | None) -> frozenset[Item] | None:
    if first is None or second is None:
        return None
    merged = first | second
    return merged if len(merged) <= MAX_CLASSES else None


def _compute_statistics(batch: Batch, values: Array | Categories | None, metadata: ValueMetadata) -> ColumnStatistics:
    statistics = ColumnStatistics(
        spellings=metadata.spellings,
        first_non_number=metadata.first_non_number,
        has_typed_numbers=metadata.has_typed_numbers,
    )
    if values is None:
        return statistics._replace(is_text=metadata.first_non_number is not None)
    if isinstance(values, Categories):
        return statistics._replace(is_text=True, classes=frozenset(np.asarray(values.levels).tolist()))
    lowest = values.min().item()
    highest = values.max().item()
    has_fractions = values.dtype.kind == "f" and (has_fraction(values[:_PROBE_ROWS]) or has_fraction(values))
    are_probabilities = 0 <= lowest <= highest <= 1
    return statistics._replace(
        dtypes=frozenset([values.dtype]),
        lowest=lowest,
        highest=highest,
        integer_magnitude=0 if values.dtype.kind == "f" else max(-lowest, highest),
        has_fractions=has_fractions,
        classes=None if has_fractions else _find_classes(values, lowest, highest),
        first_non_probability=None if are_probabilities else batch.locate_kept_row(_find_non_probability(values)),
    )


def _find_non_probability(values: Array) -> int:
    """The index of the first value outside [0, 1], which must exist."""
    masks = ((prefix < 0) | (prefix > 1) for prefix in (values[:_PROBE_ROWS], values))
    return next(int(mask.argmax()) for mask in masks if mask.any())


def _find_classes(values: Array, lowest: float, highest: float) -> frozenset[int] | None:
    """The distinct values of a column without fractions, or None if there are more than `MAX_CLASSES`."""
    if highest - lowest <= 1:
        return frozenset([int(lowest), int(highest)])
    if find_distinct_values(values[: 4 * MAX_CLASSES]).size > MAX_CLASSES:
        return None
    distinct = find_distinct_values(values)
    return frozenset(map(int, distinct.tolist())) if distinct.size <= MAX_CLASSES else None


class Scan:
    """The statistics of all the batches so far."""

    def __init__(self) -> None:
        self.row_count = 0
        self.source_row_count = 0  # Including the rows that are dropped or have weight 0.
        self.dropped_count = 0
        self.first_missing: ValueProblem | None = None
        self.statistics: list[ColumnStatistics] = []
        self.samples: list[list[Array]] = []  # For each batch: of the scores, and then of the groups.
        self.min_weight = math.inf
        self.max_weight = 0.0
        self.group_key_types: frozenset[KeyType] = frozenset()
        self.has_group_checks = False
        self.key_contents: list[TextContent] = []
        self.slice_combinations = DistinctValues()
        self.slice_columns: list[SliceColumn] = []
        self.wide_decimals = DistinctValues()

    @classmethod
    def from_batches(cls, batches: Iterable[Batch], check_size: Callable[[Self], None] = lambda _: None) -> Self:
        """Scan consecutive batches. `check_size` is called after each."""
        scan = cls()
        for batch in batches:
            scan.merge(cls._from_batch(batch))
            check_size(scan)
        return scan

    @classmethod
    def _from_batch(cls, batch: Batch) -> Self:
        scan = cls()
        scan.row_count = batch.size
        scan.source_row_count = len(batch.source_rows)
        scan.dropped_count = batch.dropped_count
        scan.first_missing = batch.first_missing
        columns: Sequence[Array | Categories | None] = batch.values or [None] * len(batch.metadata)
        scan.statistics = [
            _compute_statistics(batch, values, metadata)
            for values, metadata in zip(columns, batch.metadata, strict=True)
        ]
        scan.key_contents = batch.key_contents
        scan.wide_decimals.add(
            metadata.wide_decimals for metadata in batch.metadata if metadata.wide_decimals is not None
        )
        if not batch.size:
            return scan
        scan.samples = [_sample_batch(batch)]
        if batch.weights is None:
            scan.min_weight = 1.0
            scan.max_weight = 1.0
        else:
            scan.min_weight, scan.max_weight = compute_value_range(batch.weights)
        if batch.groups:
            scan.group_key_types = frozenset([batch.groups.key_type])
            scan.has_group_checks = batch.groups.checks is not None
        if batch.slices:
            scan.slice_combinations.add([batch.slices.combinations])
            scan.slice_columns = batch.slices.columns
        return scan

    def merge(self, later: Self) -> None:
        """Add the statistics of the batches that follow."""
        self.row_count += later.row_count
        self.source_row_count += later.source_row_count
        self.dropped_count += later.dropped_count
        self.first_missing = self.first_missing or later.first_missing
        self.statistics = _merge_pairwise(self.statistics, later.statistics, ColumnStatistics.merge)
        self.samples += later.samples
        self.min_weight = min(self.min_weight, later.min_weight)
        self.max_weight = max(self.max_weight, later.max_weight)
        self.group_key_types |= later.group_key_types
        self.has_group_checks |= later.has_group_checks
        self.key_contents = _merge_pairwise(self.key_contents, later.key_contents, operator.or_)
        self.slice_combinations.add(later.slice_combinations.arrays)
        self.slice_columns = _merge_pairwise(self.slice_columns, later.slice_columns, SliceColumn.merge)
        self.wide_decimals.add(later.wide_decimals.arrays)
        check_slice_count(self.slice_combinations.known_count)


def _sample_batch(batch: Batch) -> list[Array]:
    """A sample of each score, which is empty for text, and then one of the group keys if there are any."""
    _, *scores = batch.values
    samples = [np.empty(0) if isinstance(score, Categories) else sample_values(score) for score in scores]
    if batch.groups:
        samples.append(sample_values(batch.groups.keys))
    return samples


def _merge_pairwise[Item](earlier: list[Item], later: list[Item], merge: Callable[[Item, Item], Item]) -> list[Item]:
    if not (earlier and later):
        return earlier or later
    return [*map(merge, earlier, later, strict=True)]


def check_slice_count(slice_count: int) -> None:
    """Raise if `slice_count` exceeds `MAX_SLICES`."""
    if slice_count > MAX_SLICES:
        raise ValueError(f"by gives over {MAX_SLICES:,} slices; for a column of ids, pass it as the group")
