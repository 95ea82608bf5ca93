"""Convert binary class labels to a loss's targets of 0 and 1, block by block so that the column is not copied."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._inputs.categories import Categories
from fastml._inputs.containers import Container
from fastml._inputs.kernels.labels import find_second_label, mark_second_label
from fastml._inputs.labels import (
    LARGER_LABEL,
    Label,
    PositiveRule,
    as_sorted_classes,
    build_default_one_rule,
    build_pos_label_rule,
    check_discrete_labels,
    find_positive_rows,
)
from fastml._runtime.arrays import Array, ScratchBuffer, as_readonly

_TARGETS_BUFFER = ScratchBuffer()


class PairedLabels(NamedTuple):
    """Unchecked `labels` that are expected to equal ``pair[0]`` or ``pair[1]``, which represent 0 and 1."""

    labels: Array
    pair: Array

    def read_targets(self, block: slice) -> Array | None:
        """The targets of `block`, in a scratch buffer, or None if it contains a third label."""
        targets = _TARGETS_BUFFER.get_array(block.stop - block.start, np.uint8)
        return as_readonly(targets) if mark_second_label(self.labels[block], self.pair, targets) else None


# The targets, or a function that returns those of a block in a scratch buffer.
type Targets = Array | Callable[[slice], Array]


def build_larger_class_rule(labels: Container | None) -> PositiveRule:
    """The rule of `log_loss` and `hinge_loss`: the larger of two classes. `labels` is required if only one occurs."""
    requested = None if labels is None else as_sorted_classes(labels)
    if requested is not None and len(requested) != 2:
        raise ValueError(f"labels has {len(requested)} classes, but one column of predictions is for two")

    def choose_positive(classes: list[Label]) -> Label:
        if requested is None:
            if len(classes) == 1:
                raise ValueError(f"y_true has only the label {classes[0]!r}; pass both classes as labels")
            return classes[-1]
        for label in classes:
            if label not in requested:
                raise ValueError(f"y_true has a label that is not in labels, {label!r}")
        return requested[-1]

    return PositiveRule(choose_positive, False)


def build_larger_number_rule(pos_label: Label) -> PositiveRule:
    """The rule of `brier_score_loss`: by default the larger of two numeric labels. Strings require `pos_label`."""
    if pos_label is not None:
        return build_pos_label_rule(pos_label)
    return PositiveRule(_choose_larger_numeric_label, True)


def _choose_larger_numeric_label(classes: list[Label]) -> Label:
    rule = build_default_one_rule(None) if isinstance(classes[0], str | bytes) else LARGER_LABEL
    return rule.choose_positive(classes)


def guess_targets(column: Categories, rule: PositiveRule) -> Array | PairedLabels | None:
    """The targets, assuming that the first two distinct labels are the only ones. None if `rule` rejects those."""
    codes = column.codes
    code_pair = [codes[0].item(), find_second_label(codes)]
    classes = code_pair if column.levels is None else column.decode(code_pair).tolist()
    if not all(label.is_integer() for label in classes if isinstance(label, float)):
        return None
    try:
        positive_label = rule.choose_positive(sorted(set(classes)))
    except ValueError:  # Rows of zero weight may be the cause. If not, `as_checked_targets` raises it again.
        return None
    numeric_codes = column.numeric_codes
    if codes.dtype.kind == "b" and positive_label == 1:
        return numeric_codes
    if positive_label not in classes:
        return None
    if classes[1] != positive_label:
        code_pair.reverse()
    return PairedLabels(numeric_codes, np.array(code_pair, numeric_codes.dtype))


def as_checked_targets(column: Categories, rule: PositiveRule, weights: Array | None) -> Array:
    """The targets as uint8. Raises if the labels are invalid or are not binary."""
    check_discrete_labels(column)
    is_positive = find_positive_rows(column, rule, weights)
    if is_positive is None:
        raise ValueError("y_true has more than two classes, but the predictions are one column")
    return is_positive.view(np.uint8)
