"""The formatting of names and numbers in the text table, the HTML page and the command line."""

from collections.abc import Mapping
from typing import Any

# An entry of `Report.to_dicts`.
type Row = dict[str, Any]


def format_slice(slice_values: Mapping[str, object], overall_name: str = "all") -> str:
    """Such as "country=fr, year=2013", or `overall_name` if `slice_values` is empty."""
    texts = (f"{name} is missing" if value is None else f"{name}={value}" for name, value in slice_values.items())
    return ", ".join(texts) or overall_name


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters by escape sequences, so that a terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_number(value: float | None, sign: str = "") -> str:
    """Four decimals, or significant digits for a very small or large value. `sign` is the format's sign option."""
    if value is None:
        return ""
    if value == 0 or 1e-3 <= abs(value) < 100:
        return f"{value:{sign}.4f}"
    return f"{value:{sign}.2g}" if abs(value) < 1 else f"{value:{sign}.6g}"


def format_p_value(value: float | None) -> str:
    """Two significant digits, down to 0.0001."""
    if value is None:
        return ""
    return "<0.0001" if value < 1e-4 else f"{value:.2g}"


def format_interval(row: Row, prefix: str = "") -> str:
    """The value's interval, or with the prefix "delta_", the delta's."""
    sign = "+" if prefix else ""
    low = format_number(row[f"{prefix}low"], sign)
    high = format_number(row[f"{prefix}high"], sign)
    return f"{low} to {high}" if low else ""
