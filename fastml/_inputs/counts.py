"""Convert and validate arrays of probabilities or counts, with any number of axes."""

import numpy as np

from fastml._inputs.containers import Container, as_array, as_contiguous, raise_for_first_invalid
from fastml._inputs.numbers import MAX_FLOAT, as_floats, check_within
from fastml._runtime.arrays import Array


def as_counts(value: Container, name: str) -> Array:
    """A numeric array, in its original layout. `check_counts` validates its values."""
    array = as_array(value, name, max_ndim=32)
    return array if array.dtype.char in "fdlqi" else as_floats(array, name)


def check_counts(counts: Array, name: str, axis: int | None = None) -> None:
    """Raise unless the counts along `axis`, or all of them if it is None, can be normalised to sum to 1."""
    lowest, highest = check_within(as_contiguous(counts), name, 0, MAX_FLOAT, "a negative or infinite value, {},")
    is_one_distribution = axis is None or counts.ndim == 1
    are_totals_positive = lowest > 0 or (highest > 0 and is_one_distribution)
    if are_totals_positive and highest * counts.size < MAX_FLOAT / 2:
        return
    with np.errstate(over="ignore"):
        totals = np.asarray(counts.sum(axis, np.float64))
    _reject_totals(totals, totals == 0, name, "only zeros")
    _reject_totals(totals, totals > MAX_FLOAT / 2, name, "too large a sum")


def _reject_totals(totals: Array, is_invalid: Array, name: str, problem: str) -> None:
    """Raise for the first distribution whose total is flagged in `is_invalid`, if there is one."""
    if not is_invalid.any():
        return
    if totals.ndim == 0:
        raise ValueError(f"{name} has {problem}")
    raise_for_first_invalid(name, totals, lambda _: is_invalid, f"a distribution with {problem}")
