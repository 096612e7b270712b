"""Text columns that are probably not what their owner meant."""

import re
import unicodedata
from collections.abc import Collection, Mapping

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.sources.date_text import LIKE_A_DATE, LIKE_A_TIME, parse_times
from slopewise.sources.table import Level

_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_AMOUNT = re.compile(
    r"\(?[-+\u2212]?(?P<before>(?:[A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF)?)\s?-?\d(?:[\d.,\s]*\d)?"
    r"(?P<after>\s?[%$€£¥₹°\"][CF]?|[kmc]?[gm]|m[lL]|lbs?|min|\s[^\W\d][\w/²]*\.?|)\)?"
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3}){1,2}([.,]\d\d?)?")
_TRAILING_MINUS = re.compile(r"\d[\d.,]*[.,]\d+-")  # as ledgers write it; a whole "15-" may be a band of ages
_FRACTION = re.compile(r"[-+]?\d*,\d+")
_PLACEHOLDER = re.compile(r"[-\u2013\u2014\u2212]+|\?+|\.\.+|#(DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?)")
_FEW_LEVELS = 5
_MANY_LEVELS = 20


def _matching(pattern: re.Pattern[str], levels: Collection[Level]) -> list[Level]:
    return [level for level in levels if pattern.fullmatch(str(level).strip())]


def stray_word(counts: Mapping[Level, float]) -> Level | None:
    """The odd one out in a column of text that is numbers but for a few cells, or numbers with units."""
    words = {level: count for level, count in counts.items() if not _NUMBER.fullmatch(str(level).strip())}
    if not words:
        return None
    total, in_words = sum(counts.values()), sum(words.values())
    if in_words < total / 2 and (len(counts) - len(words) > _FEW_LEVELS or in_words <= max(2, total / 50)):
        return next(iter(words))
    if negatives := _matching(_TRAILING_MINUS, words):
        return negatives[0]
    amounts = {level: match for level in words if (match := _AMOUNT.fullmatch(str(level).strip()))}
    units = {(match["before"], match["after"].strip().removesuffix("s")) for match in amounts.values()}
    # Two amounts are as good a factor as a number, and "placebo" beside "10 mg" can only be a level.
    has_one_unit = len(units) == 1 and len(amounts) == len(words) and len(counts) > 2
    return next(iter(amounts)) if has_one_unit or len(amounts) > max(_MANY_LEVELS, len(counts) / 2) else None


def unread_dates(name: str, levels: Collection[Level]) -> SlopewiseError | None:
    """The refusal of text that is mostly dates or times, but could not be read as such."""
    dates, times = _matching(LIKE_A_DATE, levels), _matching(LIKE_A_TIME, levels)
    found = dates if len(times) <= _MANY_LEVELS else times
    if len(found) <= len(levels) / 2:
        return None
    known = set(found)
    if (odd := next((level for level in levels if level not in known), None)) is not None:
        problem = f"and also {odd!r}. Correct that cell, or name it as missing with --na (na=)"
    elif parse_times(pl.Series(found)) is not None:  # in a lazy or categorical column, which is not read ahead
        problem = "but as text. Convert the column to dates or times"
    else:
        problem = (
            "but its cells do not settle one way to read them: day and month could change places, the century is "
            "missing, forms are mixed, or a date does not exist. Write them as 2024-03-01 or 09:30:00, or convert "
            "the column to dates"
        )
    return SlopewiseError(
        f"Column {name!r} holds dates or times such as {found[0]!r}, {problem}. For a factor, write C({name})."
    )


def unread_numbers(name: str, levels: Collection[Level]) -> SlopewiseError | None:
    """The refusal of a sign that stands for no value, or of numbers that their marks have left as text."""
    has_signs = any(str(level).strip().startswith("+") for level in levels)
    if not has_signs and (placeholders := _matching(_PLACEHOLDER, levels)):
        return SlopewiseError(
            f"Column {name!r} holds {placeholders[0]!r}, which may stand for a missing value or for zero. Replace it, "
            f"or name it as missing with --na (na=). If it is a level, write C({name}) in the formula."
        )
    if len(_matching(_NUMBER, levels)) < len(levels):
        return None
    marked = _matching(_THOUSANDS, levels) or (_matching(_FRACTION, levels) if len(levels) > _MANY_LEVELS else [])
    if not marked:
        return None
    return SlopewiseError(
        f"Column {name!r} holds numbers as text, such as {marked[0]!r}, whose marks could be for decimals or "
        "thousands. Convert it to numbers; in a text file or a workbook, name the decimal mark with --decimal "
        f"(decimal=). For a factor, write C({name})."
    )


def refuse_lookalikes(name: str, levels: tuple[Level, ...], remedy: str) -> None:
    seen: dict[str, Level] = {}
    for level in levels:
        twin = seen.setdefault(
            " ".join(unicodedata.normalize("NFKC", str(level)).casefold().split()).removesuffix("."), level
        )
        if twin != level:
            raise SlopewiseError(
                f"Column {name!r} has levels {twin!r} and {level!r}, which differ only in letter case, spaces, a "
                f"last point or the encoding of a letter. Spell them alike, or {remedy} if they really differ."
            )
