"""Numbers and users' text, as they are shown."""

import datetime as dt
import math
import re
from collections.abc import Iterable
from typing import Any

from slopewise.sources.table import level_text

NULL = "."
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MOST_DECIMALS = 6
_DECIMAL = re.compile(r"([(<\[]?-?[\d,]+)((?:\.\d+)?(?:e[-+]\d+)?[)\]]?\**)")
_NEGATIVE = re.compile(r"(?<![^\s(\[])-(?=\d|inf)")


class Text(str):
    """A string that a notebook or a prompt shows as it would print, without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def printable(text: object) -> str:
    """Control characters spelt out, so that a level's name cannot move the cursor or break a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def magnitude(value: float | None) -> int | None:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else None


def decimals(estimate: float | None, error: float | None = None, digits: int = 3) -> int:
    """Enough for `digits` of the estimate and one fewer of its error, but no digits that the error swamps."""
    own, other = magnitude(estimate), magnitude(error)
    if other is None or (own is not None and other < own - 8):
        return digits - 1 - (own or 0)
    if own is None or other >= own:
        return digits - 1 - other
    return max(digits - 1 - own, digits - 2 - other)


def number(value: float | None, places: int | None = None, digits: int = 3) -> str:
    if value is None or math.isnan(value):
        return NULL
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    places = decimals(value, None, digits) if places is None else places
    if value and (places > _MOST_DECIMALS + digits - 3 or abs(value) >= 1e12):
        shown = min(max(places + (magnitude(value) or 0), digits - 1), digits + 3)
        return f"{value:.{shown}e}"
    return f"{value:z,.{max(0, min(places, 15))}f}" if abs(value) >= 1e4 else f"{value:z.{max(0, min(places, 15))}f}"


def about_the_point(cell: str) -> tuple[str, str] | None:
    """A number, with any brackets and stars, as what comes before its decimal point and the rest."""
    match = _DECIMAL.fullmatch(cell)
    return (match[1], match[2]) if match else None


def with_minus(cell: str) -> str:
    return _NEGATIVE.sub("\N{MINUS SIGN}", cell)


def p_value(value: float | None) -> str:
    return NULL if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def p_clause(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def label(value: Any) -> str:
    """A level, or a value that a variable was set to."""
    if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        return f"{value:.{max(6, (magnitude(value) or 0) + 2)}g}"
    if isinstance(value, dt.datetime | dt.time) and value.microsecond % 1000:  # computed, as a mean is
        value = value.replace(microsecond=0)
    return "missing" if value is None else level_text(value)


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def joined_by_and(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
