"""A report's notes, which state how the data was interpreted and how the intervals were computed."""

import unicodedata
from collections.abc import Iterable, Iterator

from fastml._inference.estimates import IntervalMethod
from fastml.evaluation._batches import Roles
from fastml.evaluation._binding import BoundMetric
from fastml.evaluation._schema import Schema


def iterate_data_notes(schema: Schema, dropped_count: int) -> Iterator[str]:
    """Notes on near-duplicate slices, dropped rows and the positive class."""
    for column_index, name in enumerate(schema.roles.by):
        near_duplicates = _find_near_duplicates(values[column_index] for values in schema.slices)
        if near_duplicates is not None:
            first, second = near_duplicates
            yield f"{name} has values that look alike but are kept apart, such as {first!r} and {second!r}."
    if dropped_count:
        noun = "row" if dropped_count == 1 else "rows"
        yield f"Dropped {dropped_count:,} {noun} with missing values, for all the scores alike."
    if "positive" in schema.required_columns:
        assert schema.positive is not None
        positive = schema.positive if isinstance(schema.positive, str) else int(schema.positive)
        yield f"A row is positive where {schema.roles.label} is {positive!r}."
        negatives = [label for label in schema.classes if label != schema.positive]
        if len(negatives) > 1:
            yield f"All {len(negatives):,} other classes are negative, among them {negatives[:6]}."


def _find_near_duplicates(values: Iterable[object]) -> tuple[str, str] | None:
    """The first two strings that differ only in case or punctuation, and so may be two spellings of one value."""
    first_spellings: dict[str, str] = {}
    for value in values:
        if isinstance(value, str):
            normalized = unicodedata.normalize("NFKC", value).casefold().strip(" .,;")
            first_spelling = first_spellings.setdefault(normalized, value)
            if first_spelling != value:
                return first_spelling, value
    return None


def iterate_interval_notes(roles: Roles, metrics: list[BoundMetric], method: IntervalMethod) -> Iterator[str]:
    """Notes on the interval methods, the weights and the deltas. There are none without intervals."""
    if method.confidence is None:
        return
    percentage = f"{100 * method.confidence:g}%"
    sampling_units = "rows" if roles.group is None else f"groups of {roles.group}"
    analytic_names = [metric.definition.name for metric in metrics if method.is_analytic(metric.reducer)]
    if analytic_names:
        delong_note = " (DeLong's for auc)" if "auc" in analytic_names and not method.is_adjusted else ""
        yield f"{percentage} intervals are analytic{delong_note}, and take the {sampling_units} as independent."
    resampled_names = [metric.name for metric in metrics if method.uses_bootstrap(metric.reducer)]
    if resampled_names:
        resamples = f"{method.n_resamples:,} Poisson resamples of the {sampling_units}"
        yield f"{percentage} intervals for {', '.join(resampled_names)} come from {resamples}."
    if roles.weight is not None:
        yield "In an interval, a weight is a row's importance, not a number of observations."
    if method.baseline_index is not None:
        holm_note = " Holm's adjustment is over the scores and slices of each metric."
        if not (roles.by or len(roles.scores) > 2):
            holm_note = ""
        yield (
            f"A delta is a score's value less that of {roles.scores[method.baseline_index]}, on the same rows."
            f" P-values are two-sided.{holm_note}"
        )
