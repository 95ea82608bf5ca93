"""Groups as sampling units. Within a slice, a unit is those rows of one group that lie in the slice."""

from typing import NamedTuple

import numpy as np

from fastml._ranking.segments import encode_groups
from fastml._runtime.arrays import Array
from fastml._tables.shuffle.chunks import Chunk
from fastml.evaluation._grouping_sets import GroupingSet

# If some unit has several values, this many rows usually show it.
_PROBE_ROWS = 2048


class SamplingUnits(NamedTuple):
    """The units of one chunk in one grouping set."""

    codes: Array  # (rows,). Each row's unit.
    group_keys: Array  # (units,)
    slice_indices: Array  # (units,)
    row_counts: Array  # (units,)

    @property
    def unit_count(self) -> int:
        """The number of units."""
        return self.group_keys.size


def find_sampling_units(chunk: Chunk, grouping_sets: list[GroupingSet]) -> dict[GroupingSet, SamplingUnits]:
    """The units in each grouping set, for a chunk that contains all the rows of its groups."""
    codes, group_keys, row_counts = _encode_keys(chunk["group"])
    groups = SamplingUnits(codes, group_keys, np.zeros(group_keys.size, np.intp), row_counts)
    if "check" in chunk:  # Separate the groups whose hashed keys collide.
        groups = _split_units(groups, chunk["check"])
        groups = groups._replace(slice_indices=np.zeros(groups.unit_count, np.intp))
    return {
        grouping_set: groups if grouping_set.column is None else _split_units(groups, chunk[grouping_set.column])
        for grouping_set in grouping_sets
    }


def _encode_keys(keys: Array) -> tuple[Array, Array, Array]:
    """Each row's code, and each code's key and row count, copied out of the scratch buffers."""
    codes, distinct_keys, row_counts = encode_groups(keys)
    return codes.copy(), distinct_keys.copy(), row_counts.copy()


def _split_units(units: SamplingUnits, values: Array) -> SamplingUnits:
    """Split each unit by its rows' `values`, which become the new units' slice indices."""
    unit_values = np.empty(units.unit_count, values.dtype)
    may_be_constant = _is_constant_per_unit(units.codes[:_PROBE_ROWS], values[:_PROBE_ROWS], unit_values)
    if may_be_constant and _is_constant_per_unit(units.codes, values, unit_values):
        return units._replace(slice_indices=unit_values.astype(np.intp))
    value_count = int(values.max()) + 1
    if value_count * units.unit_count <= values.size:
        return _split_by_dense_table(units, values, value_count)
    codes, pairs, row_counts = _encode_keys(units.codes.astype(np.int64) << 32 | values)
    return SamplingUnits(codes, units.group_keys[pairs >> 32], pairs & 0xFFFFFFFF, row_counts)


def _split_by_dense_table(units: SamplingUnits, values: Array, value_count: int) -> SamplingUnits:
    """Count every pair of a unit and a value, which is faster than hashing if there are few possible pairs."""
    row_pairs = units.codes * np.uint32(value_count) + values.astype(np.uint32)
    pair_sizes = np.bincount(row_pairs)
    (pairs,) = pair_sizes.nonzero()
    pair_codes = np.cumsum(pair_sizes > 0, dtype=np.uint32) - np.uint32(1)
    return SamplingUnits(
        codes=pair_codes.take(row_pairs),
        group_keys=units.group_keys[pairs // value_count],
        slice_indices=pairs % value_count,
        row_counts=pair_sizes[pairs].astype(np.uint32),
    )


def _is_constant_per_unit(codes: Array, values: Array, unit_values: Array) -> bool:
    """Whether all rows with the same code have the same value. Those values are written to `unit_values`."""
    unit_values[codes] = values
    return bool((unit_values.take(codes) == values).all())
