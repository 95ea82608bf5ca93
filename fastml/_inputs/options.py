"""Validate scalar options."""

import math
from collections.abc import Collection
from numbers import Integral, Real

# `isinstance` is slow for an abstract class, so the common concrete types come first.
_REAL_TYPES = float, int, Real


def check_choice(value: object, name: str, choices: Collection[object]) -> None:
    """Raise unless `value` is in `choices`, which are strings or None."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_count(value: object, name: str, lowest: int = 1, highest: float = math.inf) -> int:
    """An integer from `lowest` to `highest`, inclusive. Booleans are rejected."""
    if type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool)):
        count = int(value)
        if lowest <= count <= highest:
            return count
    bounds = f"of at least {lowest}" if math.isinf(highest) else f"from {lowest} to {highest}"
    raise ValueError(f"{name} must be an integer {bounds}, not {value!r}")


def as_non_negative(value: object, name: str) -> float:
    """A finite float of at least 0."""
    if not isinstance(value, _REAL_TYPES) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}")
    return float(value)


def as_positive(value: object, name: str, highest: float = math.inf) -> float:
    """A finite float above 0 and at most `highest`."""
    if not isinstance(value, _REAL_TYPES) or not 0 < float(value) <= highest or math.isinf(value):
        bounds = "a finite number above 0" if math.isinf(highest) else f"in (0, {highest}]"
        raise ValueError(f"{name} must be {bounds}, not {value!r}")
    return float(value)
