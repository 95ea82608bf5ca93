"""Converts a source's Arrow batches to validated arrays, according to the role of each column."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastml._inputs.categories import Categories, as_categories
from fastml._inputs.numbers import compute_value_range
from fastml._runtime.arrays import Array
from fastml._tables.batches import BadValueError, Column, Locator, Partition, RawBatch
from fastml._tables.columns import (
    decode_dictionary,
    drop_unused_values,
    find_missing_rows,
    get_value_type,
    is_dictionary,
    is_text,
    map_distinct,
    strip_zero_fractions,
    tidy_text,
    to_plain_array,
)
from fastml._tables.decimals import EXACT_DIGITS, DecimalOverrides, convert_decimals
from fastml._tables.group_keys import GroupKeys, compute_group_keys
from fastml._tables.numbers import (
    NotANumberError,
    TextContent,
    check_is_numeric,
    classify_text,
    parse_numbers,
    replace_null_tokens,
    to_number_array,
    try_cast,
)
from fastml._tables.slice_keys import SliceKeys, combine_slice_columns, encode_slice_column

MAX_CLASSES = 1 << 12
_MAX_WEIGHT = 1e300

# A boolean for each row, or `np.False_` for all of them.
type RowMask = Array | np.bool


class Roles(NamedTuple):
    """The columns' names, and the options for reading them. The label has the index 0, and the scores follow it."""

    label: str
    scores: list[str]
    weight: str | None
    group: str | None
    by: list[str]
    may_predict_classes: bool  # Whether the scores' spelling can matter.
    text_indices: frozenset[int] = frozenset()  # The columns that are classes of text, even if they look numeric.
    decimal_overrides: DecimalOverrides | None = None
    nullable_keys: frozenset[str] = frozenset()  # Keys that are numbers apart from words such as NA, which are missing.

    @property
    def value_names(self) -> list[str]:
        """The label and the scores."""
        return [self.label, *self.scores]

    @property
    def key_names(self) -> list[str]:
        """The group and the slices."""
        return list(self.by) if self.group is None else [self.group, *self.by]

    @property
    def names(self) -> list[str]:
        """The distinct names of all columns."""
        weight = [] if self.weight is None else [self.weight]
        return list(dict.fromkeys([*self.value_names, *weight, *self.key_names]))


class RowLocation(NamedTuple):
    """A row of a raw batch. Its description is built on demand, since that can require reading the file again."""

    locate: Locator
    row: int

    def __str__(self) -> str:
        return self.locate(self.row)


class ValueProblem(NamedTuple):
    """A value that may turn out to be an error."""

    column_name: str
    problem: str
    location: RowLocation

    def __str__(self) -> str:
        return f"the column {self.column_name!r} has {self.problem} at {self.location}"


class ValueMetadata(NamedTuple):
    """Information about the label or a score that its converted array does not retain."""

    spellings: frozenset[str] | None = frozenset()  # Of its text, missing rows included. None if too many, or unread.
    first_non_number: ValueProblem | None = None
    has_typed_numbers: bool = False
    wide_decimals: Column | None = None  # The distinct ones, if float64 may merge them.


class Batch(NamedTuple):
    """The rows of a raw batch that have no missing value and a positive weight."""

    values: list[Array | Categories]  # The label and the scores. Text becomes `Categories`.
    metadata: list[ValueMetadata]
    weights: Array | None
    groups: GroupKeys | None
    slices: SliceKeys | None
    source_rows: range  # Within the partition.
    kept_rows: Array | None  # Indices into `source_rows`, or None if all are kept.
    dropped_count: int
    first_missing: ValueProblem | None
    key_contents: list[TextContent]  # For each of `Roles.key_names`.
    locate: Locator

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.source_rows if self.kept_rows is None else self.kept_rows)

    def locate_kept_row(self, row: int) -> RowLocation:
        """The location in the source of an index into the arrays."""
        return RowLocation(self.locate, row if self.kept_rows is None else int(self.kept_rows[row]))

    @property
    def nbytes(self) -> int:
        """The size of its arrays."""
        arrays: list[Array | Column | None] = [self.weights, self.kept_rows]
        arrays += [values.codes if isinstance(values, Categories) else values for values in self.values]
        if self.groups:
            arrays += [self.groups.keys, self.groups.checks]
        if self.slices:
            arrays += [self.slices.codes, self.slices.combinations]
        return sum(array.nbytes for array in arrays if array is not None)


def read_batches(partition: Partition, roles: Roles) -> Iterator[Batch]:
    """Read and validate a partition."""
    first_row = 0
    for raw in partition():
        source_rows = range(first_row, first_row + raw.row_count)
        if source_rows:
            yield _BatchConverter(raw, roles).convert(source_rows)
        first_row = source_rows.stop


class _BatchConverter:
    """Converts one raw batch."""

    def __init__(self, raw: RawBatch, roles: Roles) -> None:
        self._raw = raw
        self._roles = roles
        self._columns = {
            name: self._convert_column(name, to_plain_array, column) for name, column in raw.columns.items()
        }

    def _convert_column[Result](self, name: str, convert: Callable[..., Result], *arguments: object) -> Result:
        """Call `convert`, and add the column's name and the row's location to its error."""
        try:
            return convert(*arguments)
        except BadValueError as error:
            raise ValueError(str(self._build_problem(name, error.problem, error.row))) from None
        except pa.ArrowException as error:
            raise ValueError(f"cannot convert the column {name!r} from {self._raw.locate(0)}: {error}") from None

    def _build_problem(self, name: str, problem: str, row: int) -> ValueProblem:
        return ValueProblem(name, problem, RowLocation(self._raw.locate, row))

    def convert(self, source_rows: range) -> Batch:
        roles = self._roles
        converted = [
            self._convert_column(name, self._convert_values, index) for index, name in enumerate(roles.value_names)
        ]
        values = [column for column, _ in converted]
        keys = {name: self._tidy_key(name) for name in roles.key_names}
        named_columns = [*zip(roles.value_names, values, strict=True)]
        if roles.group is not None:  # A missing value of `by` is a slice.
            named_columns.append((roles.group, keys[roles.group]))
        weights = None
        if roles.weight is not None:
            weights = self._convert_column(roles.weight, self._convert_weights, self._columns[roles.weight])
            named_columns.append((roles.weight, weights))
        is_missing, first_missing = self._find_missing(named_columns)
        is_excluded = is_missing if weights is None else is_missing | self._find_zero_weights(weights, is_missing)
        kept_rows = np.flatnonzero(~is_excluded) if is_excluded.any() else None
        batch = Batch(
            values=[],
            metadata=[column_metadata for _, column_metadata in converted],
            weights=None,
            groups=None,
            slices=None,
            source_rows=source_rows,
            kept_rows=kept_rows,
            dropped_count=int(is_missing.sum()),
            first_missing=first_missing,
            key_contents=[self._classify_key(name, keys[name]) for name in roles.key_names],
            locate=self._raw.locate,
        )
        return self._add_arrays(batch, values, weights, keys) if batch.size else batch

    def _add_arrays(self, batch: Batch, values: list[Column], weights: Column | None, keys: dict[str, Column]) -> Batch:
        def keep_rows(column: Column) -> Column:
            return column if batch.kept_rows is None else column.take(batch.kept_rows)

        def convert_keys[Result](name: str, convert: Callable[[Column, bool], Result]) -> Result:
            return self._convert_column(name, convert, keep_rows(keys[name]), name in self._raw.untyped_names)

        slice_columns = [convert_keys(name, encode_slice_column) for name in self._roles.by]
        return batch._replace(
            values=[_to_array(keep_rows(column)) for column in values],
            weights=None if weights is None else to_number_array(keep_rows(weights)),
            groups=None if self._roles.group is None else convert_keys(self._roles.group, compute_group_keys),
            slices=combine_slice_columns(slice_columns) if slice_columns else None,
        )

    def _tidy_key(self, name: str) -> Column:
        column = self._columns[name]
        if not is_text(column):
            return column
        column = map_distinct(column, tidy_text)
        return map_distinct(column, replace_null_tokens) if name in self._roles.nullable_keys else column

    def _classify_key(self, name: str, column: Column) -> TextContent:
        if not is_text(column):
            return TextContent.NUMBERS if column.null_count < len(column) else TextContent(0)
        return classify_text(column) if name in self._raw.untyped_names else TextContent.OTHER

    def _convert_values(self, index: int) -> tuple[Column, ValueMetadata]:
        """Convert the label or a score to numbers if all its values in the batch are numeric, or else to classes."""
        name = self._roles.value_names[index]
        column = self._columns[name]
        if not is_text(column):
            return self._convert_typed(decode_dictionary(column), index in self._roles.text_indices)
        classes = None
        if index == 0 or self._roles.may_predict_classes:
            classes = self._encode_classes(name)
        spellings = None if classes is None else frozenset(classes.dictionary.drop_null().to_pylist())
        metadata = ValueMetadata(spellings)
        if classes is not None and index in self._roles.text_indices:
            return classes, metadata
        try:
            return parse_numbers(column if classes is None else classes), metadata
        except NotANumberError as error:
            if classes is None:
                raise
            return classes, metadata._replace(first_non_number=self._build_problem(name, error.problem, error.row))

    def _encode_classes(self, name: str) -> Column | None:
        """The text as a dictionary column, or None if it has too many distinct values to be classes."""
        column = self._columns[name]
        if not is_dictionary(column):
            if compute.count_distinct(column[: 2 * MAX_CLASSES]).as_py() > MAX_CLASSES:
                return None
            column = column.dictionary_encode()
        column = drop_unused_values(column)
        if len(column.dictionary) > MAX_CLASSES:
            return None
        column = map_distinct(column, tidy_text)
        return map_distinct(column, strip_zero_fractions) if name in self._raw.untyped_names else column

    def _convert_typed(self, column: Column, as_text: bool) -> tuple[Column, ValueMetadata]:
        metadata = ValueMetadata(has_typed_numbers=column.null_count < len(column))
        if pa.types.is_decimal(column.type):
            integers = try_cast(column, pa.int64())
            if integers is None and column.type.precision > EXACT_DIGITS:
                metadata = metadata._replace(wide_decimals=compute.unique(column).drop_null())
            column = convert_decimals(column, self._roles.decimal_overrides) if integers is None else integers
        check_is_numeric(column)
        if as_text:
            is_missing = compute.is_null(column, nan_is_null=pa.types.is_floating(column.type))
            if pa.types.is_boolean(column.type):
                column = column.cast(pa.int8())
            column = compute.if_else(is_missing, None, column.cast(pa.string())).dictionary_encode()
        return column, metadata

    @staticmethod
    def _convert_weights(column: Column) -> Column:
        if is_text(column):
            return parse_numbers(column)
        column = decode_dictionary(column)
        if pa.types.is_decimal(get_value_type(column)):
            column = convert_decimals(column)
        check_is_numeric(column)
        return column

    def _find_missing(self, named_columns: list[tuple[str, Column]]) -> tuple[RowMask, ValueProblem | None]:
        """The rows that have a missing value, and the first such value."""
        is_missing: RowMask = np.False_
        first_missing = None
        for name, column in named_columns:
            column_mask = find_missing_rows(column)
            if column_mask is None:
                continue
            is_missing = is_missing | column_mask
            first_row = int(column_mask.argmax())
            if first_missing is None or first_row < first_missing.location.row:
                first_missing = self._build_problem(name, "a missing value", first_row)
        return is_missing, first_missing

    def _find_zero_weights(self, column: Column, is_missing: RowMask) -> RowMask:
        """The rows of weight 0. Raises for an invalid weight in any row that has no missing value."""
        weights = np.asarray(column.cast(pa.float64(), safe=False)) if column.null_count else to_number_array(column)
        min_weight, max_weight = compute_value_range(weights)
        if 0 < min_weight <= max_weight <= _MAX_WEIGHT:
            return np.False_
        is_invalid = ((weights < 0) | (weights > np.float64(_MAX_WEIGHT))) & ~is_missing
        if is_invalid.any():
            row = int(is_invalid.argmax())
            problem = f"a negative, infinite or too large weight, {float(weights[row])},"
            raise ValueError(str(self._build_problem(str(self._roles.weight), problem, row)))
        return np.asarray(weights == 0)


def _to_array(column: Column) -> Array | Categories:
    """Numbers, or the classes that occur and each row's index among them."""
    if not is_text(column):
        return to_number_array(column)
    column = drop_unused_values(column)
    classes = as_categories(column.dictionary, "the classes")  # Two spellings may have become one.
    return Categories(classes.codes.take(column.indices.to_numpy()), classes.levels)
