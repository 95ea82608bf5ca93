"""What the scan determines about a table: its classes, its slices, and how a batch is converted to a chunk.

A chunk has each numeric score under its index. It also has those of these columns that are required:

- "positive": whether the label is the positive class; "label": the label as a number.
- ("class", index): the class index that a score predicts, or for `LABEL_INDEX`, the label's.
- "weight"; and "slice": the slice index.
- "group": the group's key, with "check", a second hash, if the keys are hashed.
- "id": the row's index in the table, which the bootstrap uses if there are no groups.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pyarrow import compute

from fastml._inputs.categories import Categories
from fastml._inputs.containers import EXACT_INTEGERS
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk, ColumnName
from fastml._tables.slice_keys import SliceKeys, SliceValue, order_slices
from fastml.evaluation._batches import Batch, Roles
from fastml.evaluation._grouping_sets import OVERALL, GroupingSet
from fastml.evaluation._scan import ColumnStatistics, Scan, check_slice_count

# All classes of one column are integers, or all are strings.
type ClassLabel = Any

LABEL_INDEX = -1
# For these classes, the positive class is 1 by convention.
_CONVENTIONAL_CLASSES = [0, 1], [-1, 1], [0], [1], [-1]


class Schema:
    """It is sent to every worker that reads batches."""

    def __init__(self, roles: Roles, scan: Scan, positive: object) -> None:
        self.roles = roles
        self.label, *self.scores = scan.statistics
        # None for text.
        self.label_dtype, *self.score_dtypes = map(_choose_dtype, scan.statistics, roles.value_names, strict=True)
        self.slices: list[tuple[SliceValue, ...]] = []
        self.grouping_sets = [OVERALL]  # From the coarsest to the finest.
        if roles.by:
            self._add_slices(scan)

        self.classes: list[ClassLabel] = sorted(self.label.classes or ())
        self.is_binary = 1 <= len(self.classes) <= 2
        # Whether the positive class was given or is conventional, as most of scikit-learn's metrics require.
        self.is_positive_known = positive is not None or self.classes in _CONVENTIONAL_CLASSES
        self.positive = self._choose_default_positive() if positive is None else self._match_positive(positive)
        self.is_binary |= positive is not None
        self._check_positive_has_one_spelling()

        self._has_group_checks = scan.has_group_checks
        self.weight_scale = _choose_weight_scale(scan.max_weight)
        self.min_weight = scan.min_weight * self.weight_scale
        self.required_columns: set[ColumnName] = set()  # The optional columns that a metric or an interval needs.

    @property
    def has_groups(self) -> bool:
        """Whether the chunks have the column "group"."""
        return "group" in self.required_columns

    @property
    def all_classes(self) -> list[ClassLabel]:
        """The classes of the label and of the scores that are predicted classes."""
        predicted = (score.classes or () for score in self.scores if self.has_predicted_classes(score))
        return sorted(set(self.classes).union(*predicted))

    def _add_slices(self, scan: Scan) -> None:
        (self._combinations,) = scan.slice_combinations.compact()
        check_slice_count(len(self._combinations))
        self.slices, indices = order_slices(self._combinations, scan.slice_columns)
        self._slice_indices = indices.astype(np.min_scalar_type(len(self.slices)))
        self.grouping_sets.append(GroupingSet("slice", len(self.slices)))

    def _choose_default_positive(self) -> ClassLabel | None:
        if not self.is_binary:
            return None
        return 1 if self.is_positive_known else self.classes[-1]

    def _match_positive(self, positive: object) -> ClassLabel:
        """The class that the argument `positive` names. The command line passes it as text."""
        text = str(positive)
        if self.is_binary and text.lower() in ("true", "false") and set(self.classes) <= {0, 1}:
            return int(text.lower() == "true")
        candidates = [positive, text, *(label for label in self.classes if str(label).lower() == text.lower())]
        with contextlib.suppress(ValueError):
            candidates.append(float(text))
        for candidate in candidates:
            if candidate in self.classes:
                return self.classes[self.classes.index(candidate)]
        raise ValueError(
            f"positive={positive!r} is not one of the classes of {self.roles.label!r}, {self.classes[:12]}"
        )

    def _check_positive_has_one_spelling(self) -> None:
        spellings = [label for label in self.classes if str(label).casefold() == str(self.positive).casefold()]
        if len(self.classes) > 2 and len(spellings) > 1:
            raise ValueError(f"the column {self.roles.label!r} spells the positive class in several ways: {spellings}")

    def has_predicted_classes(self, score: ColumnStatistics) -> bool:
        """Whether a score column contains classes of the label's type."""
        if score.classes is None or not self.classes or score.is_text != self.label.is_text:
            return False
        return not self.is_binary or score.is_text or score.classes <= {*self.classes, self.positive}

    def check_classes_are_exact(self, score_index: int) -> None:
        """Raise if the label or the score has floats so large that the other's integers would have been rounded."""
        _check_floats_are_exact(self.label, self.roles.label, self.scores[score_index])
        _check_floats_are_exact(self.scores[score_index], self.roles.scores[score_index], self.label)

    def build_chunk(self, batch: Batch, first_row: int) -> Chunk:
        """Convert a batch. `first_row` is the index, in the table, of the first row of the batch's partition."""
        chunk = self._build_value_columns(batch)
        if batch.weights is not None:
            weights = batch.weights.astype(np.float64, copy=False)
            chunk["weight"] = weights if self.weight_scale == 1 else weights * self.weight_scale
        if batch.slices:
            chunk["slice"] = self._find_slice_indices(batch.slices)
        if batch.groups and self.has_groups:
            chunk["group"] = batch.groups.keys
            if self._has_group_checks:
                chunk["check"] = np.zeros(batch.size, np.uint32) if batch.groups.checks is None else batch.groups.checks
        if "id" in self.required_columns:
            offsets = np.arange(batch.size) if batch.kept_rows is None else batch.kept_rows
            chunk["id"] = first_row + batch.source_rows.start + offsets
        return chunk

    def _build_value_columns(self, batch: Batch) -> Chunk:
        """The columns that come from the label and the scores."""
        raw_label, *raw_scores = batch.values
        label = _cast_values(raw_label, self.label_dtype)
        scores = list(map(_cast_values, raw_scores, self.score_dtypes, strict=True))
        chunk: Chunk = {index: score for index, score in enumerate(scores) if not isinstance(score, Categories)}
        if "positive" in self.required_columns:
            chunk["positive"] = _map_values(raw_label, lambda values: values == self.positive)
        if "label" in self.required_columns:
            assert not isinstance(label, Categories)
            chunk["label"] = label
        if ("class", LABEL_INDEX) in self.required_columns:
            chunk["class", LABEL_INDEX] = self._find_class_indices(label, self.label)
        for index, score in enumerate(scores):
            if ("class", index) in self.required_columns:
                chunk["class", index] = self._find_class_indices(score, self.scores[index])
        return chunk

    def _find_class_indices(self, values: Array | Categories, column: ColumnStatistics) -> Array:
        """Each value's index in `all_classes`. The search uses the values' dtype, since another could round them."""
        column_classes = sorted(column.classes or ())
        index_by_class = {label: index for index, label in enumerate(self.all_classes)}
        class_indices = np.array([index_by_class[label] for label in column_classes], np.uint32)

        def look_up(labels: Array) -> Array:
            return np.asarray(class_indices.take(np.array(column_classes, labels.dtype).searchsorted(labels)))

        return _map_values(values, look_up)

    def _find_slice_indices(self, slices: SliceKeys) -> Array:
        positions = compute.index_in(slices.combinations, self._combinations).to_numpy()
        return np.asarray(self._slice_indices.take(positions).take(slices.codes))


def _choose_weight_scale(max_weight: float) -> float:
    """A power of two that brings extreme weights near 1, so that products stay in range. Only their ratios matter."""
    if 2**-40 < max_weight < 2**40:
        return 1.0
    _, exponent = math.frexp(max_weight)
    return math.ldexp(1, min(-exponent, 1000))


def _choose_dtype(column: ColumnStatistics, name: str) -> np.dtype | None:
    """One dtype for the column in all files, in which its integers are exact. None for text."""
    if column.is_text:
        return None
    dtype = np.result_type(*column.dtypes)
    if dtype.kind != "f" or column.integer_magnitude <= EXACT_INTEGERS:
        return np.dtype(np.float32) if dtype.itemsize < 4 else dtype
    if not column.has_fractions:
        for limits in np.iinfo(np.int64), np.iinfo(np.uint64):
            if limits.min <= column.lowest <= column.highest <= limits.max:
                return np.dtype(limits.dtype)
    raise ValueError(
        f"the column {name!r} mixes integers past 2**53 with other numbers, and no one type holds them all"
    )


def _check_floats_are_exact(column: ColumnStatistics, name: str, other: ColumnStatistics) -> None:
    exact_limits = [2 ** (np.finfo(dtype).nmant + 1) for dtype in column.dtypes if dtype.kind == "f"]
    magnitude = max(-column.lowest, column.highest)
    if exact_limits and min(magnitude, other.integer_magnitude) >= min(exact_limits):
        raise ValueError(f"the classes cannot be matched safely: {name!r} holds floats too large to be exact")


def _cast_values(values: Array | Categories, dtype: np.dtype | None) -> Array | Categories:
    if dtype is None:
        return values
    assert not isinstance(values, Categories)
    return values.astype(dtype, copy=False)


def _map_values(values: Array | Categories, function: Callable[[Array], Array]) -> Array:
    """Apply an elementwise function. For `Categories`, it is evaluated once for each distinct value."""
    if isinstance(values, Categories):
        return np.asarray(function(np.asarray(values.levels)).take(values.codes))
    return np.asarray(function(values))
