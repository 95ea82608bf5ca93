"""Accumulators that store rows, and pass them to the functions of `fastml.metrics` in `compute`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._counting.count_rows import count_keys
from fastml._inputs.categories import as_categories
from fastml._inputs.containers import as_column, check_same_rows
from fastml._inputs.groups import as_row_keys
from fastml._inputs.labels import build_default_one_rule, find_distinct_values
from fastml._inputs.numbers import as_floats, as_scores_and_levels, as_weights, check_finite
from fastml._inputs.targets import as_checked_targets
from fastml._runtime.arrays import Array
from fastml._sorting.splitters import sample_indices
from fastml.streaming._base import Accumulator, State, check_has_rows, is_empty_batch
from fastml.streaming._columns import ColumnBuffer
from fastml.streaming._requests import resolve_function

# `Ranking` first samples its scores for duplicates at this row count.
_FIRST_CHECK_ROWS = 1 << 18
_SAMPLE_ROWS = 1 << 13
# Compaction pays off with more than this many rows for each distinct score.
_MIN_ROWS_PER_SCORE = 8
_PREDICTION_TYPES = ("score", "probability", "margin", "number", "class")


def read_score_batch(
    y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None, pos_label: object
) -> State:
    """Validate a batch, and return the columns "positive", "score" and, if there are weights, "weight"."""
    labels = as_categories(y_true, "y_true")
    scores = _read_scores(y_score)
    weights = as_weights(sample_weight)
    check_same_rows(y_true=labels.codes, y_score=scores, sample_weight=weights)
    is_positive = labels.codes
    if is_positive.dtype.kind != "b" or pos_label is not None:
        is_positive = as_checked_targets(labels, build_default_one_rule(pos_label), weights).view(bool)
    batch = {"positive": is_positive, "score": scores}
    if weights is not None:
        batch["weight"] = weights
    return batch


def _read_scores(y_score: ArrayLike) -> Array:
    scores, distinct_scores = as_scores_and_levels(as_column(y_score, "y_score"), "y_score")
    if distinct_scores is not None:
        raise ValueError("y_score has more digits than float64 or int64 holds, which an accumulator cannot keep")
    return scores


class Ranking(Accumulator):
    """Exact ROC and precision-recall curves and areas, and calibration in bins of equal weight, for two classes.

    It stores each row's score until many are duplicates, and then each distinct score's totals. `pos_label` is
    required unless the labels are 0 and 1, or -1 and 1.

    Examples
    --------
    >>> ranking = Ranking().update([0, 0], [0.1, 0.4]).update([1, 1], [0.35, 0.8])
    >>> ranking.compute(), round(ranking.compute("average_precision"), 4)
    (0.75, 0.8333)
    """

    def __init__(self, pos_label: Any = None) -> None:
        super().__init__(pos_label=pos_label)
        self._columns = ColumnBuffer()
        self._next_check_rows = _FIRST_CHECK_ROWS
        self._rows_after_compaction = 0

    def update(self, y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add a batch."""
        if not is_empty_batch(y_true, sample_weight):
            self._merge_state(read_score_batch(y_true, y_score, sample_weight, self._settings["pos_label"]))
        return self

    def compute(self, metric: Any = "roc_auc_score", **options: Any) -> Any:
        """A metric or a function of labels and scores, or its name, on all the rows."""
        columns = self._columns.view_columns()
        check_has_rows(bool(columns))
        function = resolve_function(metric, "Ranking", _PREDICTION_TYPES)
        return function(columns["positive"], columns["score"], sample_weight=columns.get("weight"), **options)

    def _merge_state(self, state: State) -> None:
        self._columns.append(state)
        if self._columns.row_count < self._next_check_rows:
            return
        should_compact = self._has_many_duplicates()
        if should_compact:
            self._compact_rows()
        growth_factor = 2 if should_compact else 4
        self._next_check_rows = max(growth_factor * self._columns.row_count, _FIRST_CHECK_ROWS)

    def _has_many_duplicates(self) -> bool:
        """Estimate the number of distinct scores D from a sample of size s, which has about s² / 2D duplicates."""
        row_count = self._columns.row_count
        sample = self._columns.view_columns()["score"][sample_indices(_SAMPLE_ROWS, row_count)]
        duplicate_count = sample.size - find_distinct_values(sample).size
        return bool(duplicate_count * row_count / _MIN_ROWS_PER_SCORE > sample.size**2 / 2)

    def _compact_rows(self) -> None:
        """Replace the rows that have the same class and score by one weighted row, if that saves memory."""
        columns = self._columns.view_columns()
        has_weights = "weight" in columns
        compacted = ColumnBuffer()
        for is_positive in False, True:
            is_in_class = columns["positive"] == is_positive
            if not is_in_class.any():
                continue
            weights = columns["weight"][is_in_class] if has_weights else None
            scores, totals = count_keys(columns["score"][is_in_class], weights)
            float_totals = totals * 1.0  # Converts integer counts.
            compacted.append({"positive": np.full(scores.size, is_positive), "score": scores, "weight": float_totals})
        # A new column of weights can make each row three times as large.
        if has_weights or 3 * compacted.row_count < self._columns.row_count:
            self._columns = compacted
        self._rows_after_compaction = self._columns.row_count

    def _get_state(self) -> State:
        return self._columns.view_columns()

    def _serialize(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self._columns.row_count > max(self._rows_after_compaction, _SAMPLE_ROWS) and self._has_many_duplicates():
            self._compact_rows()
        return super()._serialize()


class Grouped(Accumulator):
    """Group AUC and the metrics of ranked lists. A group's rows may be in any batches, so it stores all rows.

    Labels are numbers: two classes, or grades of relevance.

    Examples
    --------
    >>> grouped = Grouped().update([0, 1], [0.1, 0.9], ["a", "b"]).update([1, 0], [0.5, 0.95], ["a", "b"])
    >>> grouped.compute(), grouped.compute("mean_reciprocal_rank")
    (0.5, 0.75)
    """

    def __init__(self) -> None:
        super().__init__()
        self._columns = ColumnBuffer()

    def update(
        self, y_true: ArrayLike, y_score: ArrayLike, groups: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a batch."""
        if is_empty_batch(y_true, sample_weight):
            return self
        labels = as_floats(as_column(y_true, "y_true"), "y_true")
        scores = _read_scores(y_score)
        keys = as_row_keys(groups)
        weights = as_weights(sample_weight)
        check_finite(labels, "y_true")
        check_same_rows(y_true=labels, y_score=scores, groups=keys, sample_weight=weights)
        batch = {"label": labels, "score": scores, "group": keys}
        if weights is not None:
            batch["weight"] = weights
        self._merge_state(batch)
        return self

    def compute(self, metric: Any = "group_auc_score", **options: Any) -> Any:
        """A metric or a function that takes groups, or its name, on all the rows."""
        columns = self._columns.view_columns()
        check_has_rows(bool(columns))
        function = resolve_function(metric, "Grouped", ["score"])
        weights = columns.get("weight")
        return function(columns["label"], columns["score"], groups=columns["group"], sample_weight=weights, **options)

    def _merge_state(self, state: State) -> None:
        self._columns.append(state)

    def _get_state(self) -> State:
        return self._columns.view_columns()
