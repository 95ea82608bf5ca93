"""Validate class labels, list the classes, and find the positive rows."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._inputs.categories import Categories, as_categories
from fastml._inputs.containers import MISSING, Container, as_contiguous, raise_for_first_invalid
from fastml._inputs.kernels.labels import has_fraction, mark_larger_label
from fastml._inputs.numbers import as_numbers, check_no_nan
from fastml._runtime.arrays import Array, as_readonly
from fastml._runtime.pool import BLOCK_VALUES, map_blocks, map_tasks, split_blocks

# A class label: any hashable scalar that can be sorted together with the other labels of its column.
type Label = Any
# An element of `Categories.codes`: a boolean, an integer or a float.
type Code = Any

_NOT_A_LABEL = "a value that is not a class label, {},"


class PositiveRule(NamedTuple):
    """A metric's rule for choosing the positive label."""

    # It takes the one or two sorted classes, and may return a label that is not among them.
    choose_positive: Callable[[list[Label]], Label]
    is_one_positive: bool  # Whether it chooses 1 from the classes 0 and 1.


# The rule of `roc_auc_score`. With one class the AUC is undefined, so the choice only decides which total is zero.
LARGER_LABEL = PositiveRule(lambda classes: 1 if classes in ([0], [-1]) else classes[-1], is_one_positive=True)


def build_default_one_rule(pos_label: Label) -> PositiveRule:
    """The rule of the curves: without `pos_label`, the labels must be 0 and 1, or -1 and 1."""

    def choose_positive(classes: list[Label]) -> Label:
        if pos_label is None and classes not in ([0, 1], [-1, 1], [0], [1], [-1]):
            raise ValueError(f"y_true has the labels {classes}, not 0 and 1 or -1 and 1, so pass pos_label")
        return 1 if pos_label is None else pos_label

    return PositiveRule(choose_positive, pos_label in (None, 1))


def build_pos_label_rule(pos_label: Label) -> PositiveRule:
    """The rule of `average_precision_score`: if there are two labels, one must be `pos_label`."""

    def choose_positive(classes: list[Label]) -> Label:
        if pos_label is None or (len(classes) == 2 and pos_label not in classes):
            raise ValueError(f"pos_label={pos_label!r} is not one of y_true's labels, {classes}")
        return pos_label

    return PositiveRule(choose_positive, pos_label == 1)


def find_positive_rows(labels: Categories, rule: PositiveRule, weights: Array | None) -> Array | None:
    """The mask of the positive rows, or None if the rows with nonzero weight have more than two classes."""
    codes = labels.codes
    # Labels that are already 0 and 1, with 1 positive, need no further checks.
    can_use_codes = labels.levels is None and rule.is_one_positive
    if can_use_codes and codes.dtype.kind == "b":
        return as_contiguous(codes)
    # Assume that the larger code of each block is the positive one, and correct the exceptions afterwards.
    is_positive = np.empty(codes.size, bool)
    summaries = map_blocks(lambda block: mark_larger_label(codes[block], is_positive[block]), codes.size)
    if can_use_codes and summaries.count((0, 1, False)) == len(summaries):
        return as_readonly(is_positive)
    distinct_codes = list({code for smaller, larger, _ in summaries for code in (smaller, larger)})
    if len(distinct_codes) > 2 or any(has_third_label for _, _, has_third_label in summaries):
        return _find_positive_among_weighted(labels, rule, weights)
    positive_code = _choose_positive_code(labels, distinct_codes, rule)
    marked_codes = [larger for _, larger, _ in summaries]
    if marked_codes.count(positive_code) != len(marked_codes):
        _correct_blocks(codes, marked_codes, positive_code, is_positive)
    return as_readonly(is_positive)


def _choose_positive_code(labels: Categories, distinct_codes: list[Code], rule: PositiveRule) -> Code | None:
    """The code of the positive label, or None if that label does not occur."""
    classes = distinct_codes if labels.levels is None else labels.decode(distinct_codes).tolist()
    if any(map(_is_fractional, classes)):
        check_discrete_labels(labels)
    positive_label = rule.choose_positive(sorted(classes))
    return distinct_codes[classes.index(positive_label)] if positive_label in classes else None


def _correct_blocks(codes: Array, marked_codes: list[Code], positive_code: Code | None, is_positive: Array) -> None:
    """Rewrite the blocks of `is_positive` that mark a code other than `positive_code`."""

    def correct_block(block: slice) -> None:
        is_positive[block] = False if positive_code is None else codes[block] == positive_code

    blocks = zip(split_blocks(codes.size), marked_codes, strict=True)
    map_tasks(correct_block, [block for block, marked_code in blocks if marked_code != positive_code])


def _find_positive_among_weighted(labels: Categories, rule: PositiveRule, weights: Array | None) -> Array | None:
    """`find_positive_rows` for a column with over two labels, of which some may occur only with zero weight."""
    check_discrete_labels(labels)
    if weights is None or weights.all():
        return None
    has_weight = weights > 0
    weighted_labels = labels._replace(codes=as_readonly(labels.codes[has_weight]))
    is_weighted_positive = find_positive_rows(weighted_labels, rule, None)
    if is_weighted_positive is None:
        return None
    is_positive = np.zeros(has_weight.size, bool)
    is_positive[has_weight] = is_weighted_positive
    return as_readonly(is_positive)


def check_discrete_labels(labels: Categories, name: str = "y_true", advice: str = "") -> None:
    """Raise if a column of labels contains NaN, an infinity or a fraction."""
    codes, levels = labels
    if levels is None:
        if has_non_integers(codes):
            check_no_nan(codes, name)
            is_invalid = (codes != np.rint(codes)) | np.isinf(codes)
            raise_for_first_invalid(name, codes, lambda _: is_invalid, _NOT_A_LABEL, advice)
        return
    if levels.dtype.kind not in "fO":
        return
    classes = levels.tolist()
    if set(map(type, classes)) == {str}:
        return
    is_invalid_level = np.array([_is_fractional(label) for label in classes])
    if is_invalid_level.any() and is_invalid_level[codes].any():
        raise_for_first_invalid(name, levels[codes], lambda _: is_invalid_level[codes], _NOT_A_LABEL, advice)


def _is_fractional(label: object) -> bool:
    return isinstance(label, (float, np.floating)) and not label.is_integer()


def has_non_integers(codes: Array) -> bool:
    """Whether a column contains a value that is not an integer."""
    return codes.dtype.kind == "f" and any(map_blocks(lambda block: has_fraction(codes[block]), codes.size))


def _map_labels_to_codes(labels: Categories) -> dict[Label, Code]:
    """The code of each label that occurs."""
    distinct_by_block = map_blocks(
        lambda block: find_distinct_values(labels.codes[block]), labels.codes.size, BLOCK_VALUES // 4
    )
    codes = find_distinct_values(np.concatenate(distinct_by_block))
    return dict(zip(labels.decode(codes).tolist(), codes, strict=True))


def find_distinct_values(codes: Array) -> Array:
    """The sorted distinct values."""
    ordered = np.sort(codes)  # With few distinct values, this is several times faster than `np.unique`.
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def as_class_list(value: Container) -> list[Label]:
    """The `labels` argument as a list of distinct classes, in the given order."""
    column = as_categories(value, "labels")
    classes: list[Label] = column.decode(column.codes).tolist()
    if len(set(classes)) != len(classes):
        raise ValueError(f"labels must be distinct, but are {classes}")
    return classes


def as_sorted_classes(value: Container) -> list[Label]:
    """The `labels` argument, where it names the columns of a score matrix. Unsorted labels would be ambiguous."""
    classes = as_class_list(value)
    if classes != sorted(classes):
        raise ValueError(f"labels must be distinct and sorted, as the scores' columns are, but are {classes}")
    return classes


def find_class_codes(labels: Categories, requested_classes: Container | None) -> list[Code]:
    """The code of each class, in sorted order of the classes. A requested class that has no rows gets None."""
    code_by_label = _map_labels_to_codes(labels)
    if requested_classes is None:
        return [code_by_label[label] for label in sorted(code_by_label)]
    classes = as_sorted_classes(requested_classes)
    unknown_codes = [code_by_label[label] for label in code_by_label.keys() - set(classes)]
    if unknown_codes:
        is_unknown = np.isin(labels.codes, unknown_codes)
        problem = "a label that is not in labels, {},"
        raise_for_first_invalid("y_true", labels.decode(labels.codes), lambda _: is_unknown, problem)
    return [code_by_label.get(label) for label in classes]


def find_rows_with_code(codes: Array, code: Code | None) -> Array:
    """The mask of the rows that equal `code`, which comes from `find_class_codes`."""
    is_match = np.zeros(codes.size, bool)
    if code is not None:
        map_blocks(lambda block: np.equal(codes[block], code, out=is_match[block]), codes.size)
    return as_readonly(is_match)


def find_rows_with_label(labels: Categories, label: Label) -> Array:
    """The mask of the rows that equal `label`."""
    return find_rows_with_code(labels.codes, _map_labels_to_codes(labels).get(label))


def as_indicators(matrix: Array, name: str = "y_true") -> Array:
    """A multilabel matrix of 0 and 1, or of -1 and 1, as booleans."""
    values = as_numbers(matrix, name)
    if values.dtype.kind == "b":
        return values
    with contextlib.suppress(ValueError):  # The error below also gives the row and the column.
        is_positive = find_positive_rows(Categories(values.ravel()), build_default_one_rule(None), None)
        if is_positive is not None:
            return is_positive.reshape(matrix.shape)
    negative_label = 0 if (values == 0).any() else -1
    is_invalid = (values != 1) & (values != negative_label)
    problem = MISSING if np.isnan(values.flat[is_invalid.argmax()]) else "a value other than 0 and 1, {},"
    raise_for_first_invalid(name, values, lambda _: is_invalid, problem)
