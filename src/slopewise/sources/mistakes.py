"""Text columns that are probably not what their owner meant."""

import re
from collections.abc import Mapping

from slopewise.errors import SlopewiseError
from slopewise.sources.table import Level

_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_AMOUNT = re.compile(r"\(?[-+\u2212]?[$€£¥]?\s?-?\d[\d.,\s]*\s?[%$€£¥]?\)?")
_FEW_LEVELS = 5
_MANY_LEVELS = 20


def stray_word(counts: Mapping[Level, float]) -> Level | None:
    """The odd one out in a column of text that is numbers but for a few cells, or numbers with units."""
    words = {level: count for level, count in counts.items() if not _NUMBER.fullmatch(str(level).strip())}
    if not words:
        return None
    total, in_words = sum(counts.values()), sum(words.values())
    if in_words < total / 2 and (len(counts) - len(words) > _FEW_LEVELS or in_words <= max(2, total / 50)):
        return next(iter(words))
    amounts = [level for level in words if _AMOUNT.fullmatch(str(level).strip())]
    return amounts[0] if len(amounts) > max(_MANY_LEVELS, len(counts) / 2) else None


def refuse_lookalikes(name: str, levels: tuple[Level, ...]) -> None:
    seen: dict[str, Level] = {}
    for level in levels:
        twin = seen.setdefault(str(level).strip().casefold(), level)
        if twin != level:
            raise SlopewiseError(
                f"Column {name!r} has levels {twin!r} and {level!r}, which differ only in letter case or spaces. "
                f"Spell them alike, or write C({name}) in the formula if they really differ."
            )
