"""Chooses one type for each column across all files, and repeats the scan if any batch was read as another type."""

from collections.abc import Callable

from fastml._tables.decimals import find_overrides
from fastml._tables.group_keys import are_comparable
from fastml._tables.numbers import TextContent
from fastml.evaluation._batches import MAX_CLASSES, Roles
from fastml.evaluation._class_codes import ClassUse, check_codes_match, choose_text_indices
from fastml.evaluation._scan import ColumnStatistics, Scan
from fastml.metrics._registry import MetricRequest
from fastml.metrics._statistics import PerGroup

type Requests = dict[str, MetricRequest] | None


def get_class_use(requests: Requests) -> ClassUse:
    """Whether the metrics compare classes. A class metric with a threshold takes scores instead."""
    if requests is None:
        return ClassUse.POSSIBLE
    is_requested = any(
        request.metric.prediction == "class" and request.threshold is None for request in requests.values()
    )
    return ClassUse.REQUESTED if is_requested else ClassUse.NO


def _needs_numeric_label(request: MetricRequest) -> bool:
    metric = request.metric
    if metric.statistic is PerGroup:
        return bool(metric.formula(**metric.fill_default(request.options)).uses_gains)
    return metric.prediction == "number"


def scan_with_one_schema(
    run_scan: Callable[[Roles], Scan], roles: Roles, requests: Requests, drops_missing: bool
) -> tuple[Scan, Roles]:
    """The scan, and the roles with which every later pass reads the same values."""
    scan = run_scan(roles)
    if not scan.source_row_count:
        raise ValueError("the data has no rows")
    statistics = scan.statistics
    needs_numeric_label = any(map(_needs_numeric_label, (requests or {}).values()))
    text_indices = choose_text_indices(statistics, get_class_use(requests), needs_numeric_label)
    _check_text_is_classes(statistics, text_indices)
    roles = roles._replace(text_indices=text_indices, decimal_overrides=find_overrides(scan.wide_decimals.arrays))
    roles = roles._replace(nullable_keys=_find_nullable_keys(scan, roles))
    check_codes_match(statistics, roles)
    was_read_as_numbers = any(statistics[index].dtypes or scan.dropped_count for index in text_indices)
    if was_read_as_numbers or roles.nullable_keys or roles.decimal_overrides is not None:
        scan = run_scan(roles)
        # Columns that are read as text do not record their first non-number, so keep those of the first scan.
        pairs = zip(scan.statistics, statistics, strict=True)
        scan.statistics = [column._replace(first_non_number=earlier.first_non_number) for column, earlier in pairs]
    _check_rows(scan, roles, drops_missing)
    return scan, roles


def _find_nullable_keys(scan: Scan, roles: Roles) -> frozenset[str]:
    pairs = zip(roles.key_names, scan.key_contents, strict=True)
    return frozenset(name for name, content in pairs if content == TextContent.NUMBERS | TextContent.NULL_TOKENS)


def _check_text_is_classes(statistics: list[ColumnStatistics], text_indices: frozenset[int]) -> None:
    for index, column in enumerate(statistics):
        if column.is_text and column.spellings is None:
            raise ValueError(
                f"{column.first_non_number}, and over {MAX_CLASSES:,} distinct values, too many for classes"
            )
        if column.is_text and index not in text_indices:
            raise ValueError(str(column.first_non_number))


def _check_rows(scan: Scan, roles: Roles, drops_missing: bool) -> None:
    if scan.first_missing is not None and not drops_missing:
        raise ValueError(f"{scan.first_missing}; set missing to 'drop' to leave such rows out")
    if not scan.row_count:
        cause = "those with missing values are dropped" if scan.dropped_count else "those of weight 0 are left out"
        raise ValueError(f"the data has no rows left once {cause}")
    if not are_comparable(scan.group_key_types):
        key_types = " and ".join(sorted(scan.group_key_types))
        raise ValueError(f"the column {roles.group!r} holds {key_types}, which cannot be matched; give it one type")
