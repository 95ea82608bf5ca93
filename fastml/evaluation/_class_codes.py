"""Decides whether the label and the predictions are classes of text, even if they look like numbers.

Codes such as 0389 and 389, or 1.10 and 1.1, differ only as text, and a class may be called None. No single batch can
tell, so this is decided from the complete scan.
"""

import math
import re
from enum import Enum, auto

from fastml._tables.numbers import NULL_TOKENS
from fastml.evaluation._batches import Roles
from fastml.evaluation._scan import ColumnStatistics

_ZERO_PADDED = re.compile(r"0\d+(\.\d+)?")
# Codes with leading or trailing zeros, which are lost if a tool parses them as numbers and writes them again.
_LOSSY_CODE = re.compile(r"0\d+(\.\d+)?|\d+\.\d*[1-9]0+")


class ClassUse(Enum):
    """Whether the metrics compare predicted classes with the label."""

    NO = auto()
    POSSIBLE = auto()  # No metric is named, so the columns decide.
    REQUESTED = auto()


def choose_text_indices(
    statistics: list[ColumnStatistics], class_use: ClassUse, needs_numeric_label: bool
) -> frozenset[int]:
    """The columns to read as text in every batch, as indices into `Roles.value_names`."""
    label, *scores = statistics
    predictions = {}
    if class_use is not ClassUse.NO:
        predictions = {index: score for index, score in enumerate(scores, 1) if _has_matching_classes(score, label)}
    text_indices = frozenset([0, *predictions])
    if label.is_text or (not needs_numeric_label and _has_ambiguous_padding(label)):
        return text_indices
    has_text_predictions = any(column.is_text for column in predictions.values())
    are_codes = _has_padding(label) or (_has_only_null_words(label) and has_text_predictions)
    if class_use is ClassUse.REQUESTED:
        are_codes |= label.has_fractions or has_text_predictions or any(map(_has_padding, predictions.values()))
    return text_indices if are_codes and predictions else frozenset()


def _get_spellings(column: ColumnStatistics) -> set[str] | None:
    """The column's texts, and those of its typed numbers. None if it cannot be classes."""
    if column.spellings is None or (column.has_typed_numbers and column.classes is None):
        return None
    spellings = set(column.spellings)
    if column.has_typed_numbers:
        spellings.update(map(str, column.classes or ()))
    return spellings


def _parse_value(spelling: str) -> int | float | str:
    try:
        value = int(spelling) if spelling.isdecimal() else float(spelling)
    except ValueError:
        return spelling
    return value if math.isfinite(value) else spelling


def _parse_values(spellings: set[str]) -> set[int | float | str]:
    return {_parse_value(spelling) for spelling in spellings if spelling.lower() not in NULL_TOKENS}


def _has_matching_classes(score: ColumnStatistics, label: ColumnStatistics) -> bool:
    """Whether a score holds classes like the label's. A probability can equal a class by chance, but most do not."""
    score_spellings = _get_spellings(score)
    label_spellings = _get_spellings(label)
    if score_spellings is None or label_spellings is None:
        return False
    values = _parse_values(score_spellings)
    unknown_values = values - _parse_values(label_spellings)
    unknown_fractions = [value for value in unknown_values if isinstance(value, float) and not value.is_integer()]
    if 2 * len(unknown_fractions) > len(values):
        return False
    return score.is_text or _has_only_null_words(score) or unknown_values != values


def _has_only_null_words(column: ColumnStatistics) -> bool:
    return bool(column.spellings) and not column.has_typed_numbers and not _parse_values(set(column.spellings or ()))


def _has_padding(column: ColumnStatistics) -> bool:
    return any(map(_ZERO_PADDED.fullmatch, column.spellings or ()))


def _has_ambiguous_padding(column: ColumnStatistics) -> bool:
    """Whether it spells one integer with different numbers of leading zeros."""
    codes = {spelling for spelling in column.spellings or () if spelling.isascii() and spelling.isdecimal()}
    return len({code.lstrip("0") for code in codes}) < len(codes)


def check_codes_match(statistics: list[ColumnStatistics], roles: Roles) -> None:
    """Raise if one column, in any file, seems to have lost the zeros that another column's codes have."""
    label = statistics[0]
    for index in sorted(roles.text_indices):
        name = roles.value_names[index]
        column = statistics[index]
        _check_zeros_kept(label, roles.label, column, name)
        _check_zeros_kept(column, name, label, roles.label)


def _check_zeros_kept(coded: ColumnStatistics, coded_name: str, other: ColumnStatistics, other_name: str) -> None:
    other_spellings = _get_spellings(other) or set()
    if not other.has_typed_numbers and any(map(_LOSSY_CODE.fullmatch, other_spellings)):
        return
    for code in sorted(filter(_LOSSY_CODE.fullmatch, coded.spellings or ())):
        canonical_spelling = str(_parse_value(code))
        if canonical_spelling in other_spellings and (
            other.has_typed_numbers or canonical_spelling not in (coded.spellings or ())
        ):
            raise ValueError(
                f"the classes cannot be matched safely: the column {coded_name!r} has the code {code!r}, but"
                f" {other_name!r} has the number {canonical_spelling}; write both as text, spelled alike"
            )
