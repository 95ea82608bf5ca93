"""A report's values, which each output format reads."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fastml._inference.estimates import FIELDS
from fastml._runtime.arrays import Array
from fastml._tables.slice_keys import SliceValue
from fastml.evaluation._formats import Row

# The x and y coordinates, by the curve's name and then by the score's name.
type Curves = dict[str, dict[str, tuple[Array, Array]]]


class MetricInfo(NamedTuple):
    """A report's description of a metric."""

    name: str
    is_loss: bool  # Whether lower is better.
    undefined: str  # Why a slice may have no value.
    no_interval: str  # Why a slice with a value and several observations may have no interval.


class Check(NamedTuple):
    """The verdict of one requirement for one score."""

    description: str
    is_met: bool
    requirement: str
    score: str


@dataclass(frozen=True, eq=False, repr=False)
class ReportData:
    """See `Report`."""

    scores: list[str]
    baseline: str | None
    metrics: list[MetricInfo]
    slices: list[dict[str, SliceValue]]
    confidence: float | None
    dropped: int
    skipped_groups: dict[str, int]
    notes: list[str]
    curves: Curves
    _numbers: Array  # (slices, scores, metrics, fields). The values of `FIELDS`.
    _rows: Array  # (slices,). The row counts.
    _units: Array  # (slices, metrics). The counts of sampling units.
    checks: list[Check] = field(default_factory=list)

    def iterate_rows(self) -> Iterator[Row]:
        """The rows of `to_dicts`, one at a time."""
        for slice_index, slice_values in enumerate(self.slices):
            row_count = int(self._rows[slice_index])
            unit_counts = self._units[slice_index]
            for score, fields_by_metric in zip(self.scores, self._numbers[slice_index].tolist(), strict=True):
                for metric, field_values, unit_count in zip(self.metrics, fields_by_metric, unit_counts, strict=True):
                    fields = {
                        name: value if math.isfinite(value) else None
                        for name, value in zip(FIELDS, field_values, strict=True)
                    }
                    yield {
                        "slice": dict(slice_values),
                        "score": score,
                        "metric": metric.name,
                        **fields,
                        "rows": row_count,
                        "note": self._build_note(fields, metric, unit_count),
                    }

    def _build_note(self, fields: Row, metric: MetricInfo, unit_count: float) -> str | None:
        if fields["value"] is None:
            return f"undefined: {metric.undefined or 'it overflows'}"
        if self.confidence is None:
            return None
        if fields["low"] is not None:
            lacks_test = fields["delta"] is not None and fields["delta_low"] is None
            return "no interval for the delta: the few observations show no variance" if lacks_test else None
        if unit_count < 2:
            return "too few observations for an interval"
        return f"no interval: {metric.no_interval}"

    def to_dicts(self) -> list[Row]:
        """A dict for each slice, score and metric, overall first. What does not apply is None.

        The keys are `slice`, `score`, `metric`, `value`, `low`, `high`, `delta`, `delta_low`, `delta_high`,
        `p_value`, `p_holm`, `rows`, and a `note` that says why a value is undefined or has no interval.
        """
        return list(self.iterate_rows())

    def overall(self) -> list[Row]:
        """The entries of `to_dicts` for all rows together."""
        return list(itertools.islice(self.iterate_rows(), len(self.scores) * len(self.metrics)))
