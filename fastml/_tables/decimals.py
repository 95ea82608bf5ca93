"""Decimals as float64 values that keep their order and stay distinct.

Past 15 digits, two decimals can round to one float, which would turn a ranking into a tie. Such a run of k decimals
gets k consecutive floats, so ranks stay exact and a value moves by less than k units in the last place.
"""

import decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fastml._runtime.arrays import Array
from fastml._tables.batches import Column

EXACT_DIGITS = 15
_SIGN_BIT = np.int64(-(2**63))


class DecimalOverrides(NamedTuple):
    """The decimals that do not get their nearest float, as `format_decimals` writes them, and the floats they get."""

    texts: Column
    floats: Column


def format_decimals(decimals: Column) -> Column:
    """Text without the zeros that only the scale adds."""
    text = compute.replace_substring_regex(decimals.cast(pa.string()), r"\.0*(E.*)?$|(\.\d*[1-9])0+(E.*)?$", r"\1\2\3")
    return compute.if_else(compute.starts_with(text, "0E"), "0", text)


def convert_decimals(decimals: Column, overrides: DecimalOverrides | None = None) -> Column:
    """To float64, by way of text, because Arrow's own cast turns 0.3 into 0.30000000000000004."""
    floats = decimals.cast(pa.string()).cast(pa.float64())
    if overrides is None:
        return floats
    indices = compute.index_in(format_decimals(decimals), overrides.texts)
    return compute.coalesce(overrides.floats.take(indices), floats)


def find_overrides(columns: list[Column]) -> DecimalOverrides | None:
    """For all the decimals of a table, without nulls. None if their nearest floats are distinct already."""
    texts = compute.unique(pa.chunked_array([format_decimals(column) for column in columns], pa.string()))
    floats = texts.cast(pa.float64())
    if compute.count_distinct(floats).as_py() == len(texts):
        return None
    texts = pa.array(sorted(texts.to_pylist(), key=decimal.Decimal))
    ordinals = _convert_ordinals(texts.cast(pa.float64()).to_numpy().view(np.int64))
    ranks = np.arange(ordinals.size)
    distinct_ordinals = np.maximum.accumulate(ordinals - ranks) + ranks
    is_moved = distinct_ordinals != ordinals
    moved_floats = _convert_ordinals(distinct_ordinals[is_moved]).view(np.float64)
    return DecimalOverrides(texts.filter(is_moved), pa.array(moved_floats))


def _convert_ordinals(integers: Array) -> Array:
    """Convert between the bit patterns of floats and their ordinals, which sort like them. It is its own inverse."""
    return np.where(integers < 0, _SIGN_BIT - integers, integers)
