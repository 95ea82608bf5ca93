"""What a metric requires of a table's columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk
from fastml.evaluation._scan import ColumnStatistics
from fastml.evaluation._schema import LABEL_INDEX, Schema
from fastml.metrics._registry import check_threshold

# From a chunk and a score's index to the true and the predicted classes: indices, or whether each is positive.
type ClassReader = Callable[[Chunk, int], tuple[Array, Array]]

# A larger magnitude counts as infinite.
_MAX_FINITE = 1e300
_DEFAULT_THRESHOLD = 0.5
_PREDICTED_CLASSES_NOTE = "the scores are predicted classes"


class PredictedClasses(NamedTuple):
    """The source of each row's true and predicted class."""

    read: ClassReader
    class_count: int | None  # None if `read` gives whether each class is the positive one.
    convention: str


class Requirements:
    """Each check raises if the columns do not suit the metric, and otherwise adds to `schema.required_columns`."""

    def __init__(self, metric_name: str, threshold: float | None, schema: Schema) -> None:
        self._metric_name = metric_name
        self._threshold = threshold
        self._schema = schema
        self._scores_by_name = dict(zip(schema.roles.scores, schema.scores, strict=True))

    def build_error(self, description: str) -> ValueError:
        """For a requirement that is not met."""
        return ValueError(f"{self._metric_name} needs {description}")

    def require_scores(self) -> None:
        """Every score column is numeric."""
        for name, statistics in self._scores_by_name.items():
            if statistics.is_text:
                raise self.build_error(_describe_text(statistics, name))

    def require_finite_scores(self, description: str) -> None:
        """No score is infinite."""
        self.require_scores()
        for name, statistics in self._scores_by_name.items():
            if max(-statistics.lowest, statistics.highest) > _MAX_FINITE:
                raise self.build_error(f"{description}, but {_describe_range(statistics, name)}")

    def require_probabilities(self) -> None:
        """Every score is from 0 to 1."""
        self.require_scores()
        for name, statistics in self._scores_by_name.items():
            location = statistics.first_non_probability
            if location is not None:
                raise self.build_error(f"probabilities, but {_describe_range(statistics, name)}; see {location}")

    def require_two_classes(self) -> str:
        """Returns the name of the chunks' target column."""
        schema = self._schema
        if not schema.is_binary:
            raise self.build_error(f"two classes, but the column {schema.roles.label!r} {_describe_classes(schema)}")
        if not schema.is_positive_known:
            raise self.build_error(f"to know which of {schema.classes} is the positive class; set positive")
        schema.required_columns.add("positive")
        return "positive"

    def require_numeric_labels(
        self, lowest: float = -_MAX_FINITE, highest: float = _MAX_FINITE, description: str = "finite labels"
    ) -> str:
        """Returns the name of the chunks' target column."""
        label = self._schema.label
        name = self._schema.roles.label
        if label.is_text:
            raise self.build_error(_describe_text(label, name))
        if not label.is_within(lowest, highest):
            raise self.build_error(f"{description}, but {_describe_range(label, name)}")
        self._schema.required_columns.add("label")
        return "label"

    def require_soft_or_hard_labels(self) -> str:
        """Probabilities or two classes. Returns the name of the chunks' target column."""
        if self._schema.classes or self._schema.label.is_text:
            return self.require_two_classes()
        return self.require_numeric_labels(0, 1, "two classes, or labels from 0 to 1")

    def require_groups(self) -> None:
        """A group column, and numeric scores."""
        self.require_scores()
        if self._schema.roles.group is None:
            raise self.build_error("a group column")
        self._schema.required_columns.add("group")

    def require_predicted_classes(self, is_symmetric: bool) -> PredictedClasses:
        """Scores that are classes, or for two classes, numbers to compare with a threshold."""
        schema = self._schema
        holds_classes = [self._threshold is None and schema.has_predicted_classes(score) for score in schema.scores]
        for score_index in range(len(schema.scores)):
            if holds_classes[score_index]:
                schema.check_classes_are_exact(score_index)
                schema.required_columns.add(("class", score_index))
        if all(holds_classes) and (is_symmetric or not schema.is_binary):
            schema.required_columns.add(("class", LABEL_INDEX))
            return PredictedClasses(_read_class_indices, len(schema.all_classes), _PREDICTED_CLASSES_NOTE)
        if not schema.is_binary and self._threshold is None:
            raise self.build_error(f"two classes and scores, or predicted classes like those of {schema.roles.label!r}")
        self.require_two_classes()
        for score_index, name in enumerate(schema.roles.scores):
            if not holds_classes[score_index]:
                self._require_threshold_applies(name)
        return self._build_binary_classes(holds_classes)

    def _require_threshold_applies(self, score_name: str) -> None:
        """The default threshold only applies to probabilities."""
        statistics = self._scores_by_name[score_name]
        if statistics.is_text or (self._threshold is None and not statistics.is_within(0, 1)):
            raise self.build_error(
                f"a threshold, as in {self._metric_name}@0, and numbers:"
                f" {score_name!r} holds neither probabilities nor classes that are all among {self._schema.classes}"
            )
        if self._threshold is not None:
            check_threshold(self._metric_name, self._threshold, statistics.lowest, statistics.highest)

    def _build_binary_classes(self, holds_classes: list[bool]) -> PredictedClasses:
        """`holds_classes` says for each score whether it is classes, or numbers to compare with the threshold."""
        threshold = np.float64(_DEFAULT_THRESHOLD if self._threshold is None else self._threshold)
        classes = self._schema.all_classes
        positive_index = classes.index(self._schema.positive) if self._schema.positive in classes else -1

        def read_outcomes(chunk: Chunk, score_index: int) -> tuple[Array, Array]:
            if holds_classes[score_index]:
                return chunk["positive"], chunk["class", score_index] == positive_index
            return chunk["positive"], chunk[score_index] >= threshold

        if all(holds_classes):
            return PredictedClasses(read_outcomes, None, _PREDICTED_CLASSES_NOTE)
        return PredictedClasses(read_outcomes, None, f"a score of at least {threshold:g} predicts positive")


def _read_class_indices(chunk: Chunk, score_index: int) -> tuple[Array, Array]:
    return chunk["class", LABEL_INDEX], chunk["class", score_index]


def _describe_classes(schema: Schema) -> str:
    if not schema.classes:
        return "has fractions or many values"
    description = f"has {len(schema.classes)}: {schema.classes[:6]}{' and others' if len(schema.classes) > 6 else ''}"
    has_text_among_numbers = schema.label.first_non_number and any(str(label).isdecimal() for label in schema.classes)
    return f"{description}; {schema.label.first_non_number}" if has_text_among_numbers else description


def _describe_text(column: ColumnStatistics, name: str) -> str:
    return f"numbers, but {column.first_non_number or f'the column {name!r} holds class codes'}"


def _describe_range(column: ColumnStatistics, name: str) -> str:
    return f"the column {name!r} runs from {column.lowest:g} to {column.highest:g}"
