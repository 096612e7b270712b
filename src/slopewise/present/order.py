"""Whether a variable's levels follow one another, as periods and grades do, and where each then stands."""

import re
from collections.abc import Sequence

from slopewise.data.variables import Variable
from slopewise.estimates.meaning import Change, Meaning
from slopewise.sources.table import level_text

_MOST_CATEGORIES = 12  # past this, a category in alphabetical order is a list of names
_QUARTER_FIRST = re.compile(r"(Q[1-4])\W?(\d{4})", re.IGNORECASE)
_DIGITS = re.compile(r"((?<![\w.])-?\d+(?:\.\d+)?|\d+)")
_FROM_A_NUMBER = re.compile(r"([<>≤≥]?)=? ?(-?\d+(?:\.\d+)?)(?: ?(?:-|–|to) ?\d+(?:\.\d+)?|\+)?")


def _by_their_numbers(texts: Sequence[str]) -> list[str] | None:
    """Ranges such as "18-29" and "65+", or one pattern with a number or a year first: "wave 10", "2011Q1", "Q42010"."""
    ranges = {text: match for text in texts if (match := _FROM_A_NUMBER.fullmatch(text))}
    if len(ranges) == len(texts):
        return sorted(texts, key=lambda text: (float(ranges[text][2]), not text.startswith(("<", "≤")), text))
    pieces = {text: _DIGITS.split(_QUARTER_FIRST.sub(r"\2\1", text)) for text in texts}
    if len({tuple(own[::2]) for own in pieces.values()}) > 1:
        return None
    if not all(len(own) == 3 or (len(own) > 3 and len(own[1]) == 4) for own in pieces.values()):
        return None
    return sorted(texts, key=lambda text: [float(number) for number in pieces[text][1::2]])


def places(variable: Variable) -> dict[str, float] | None:
    """By each level's text, in order: its number or day, or else its rank. None for levels that are only names."""
    texts = [level_text(level) for level in variable.column_order or variable.levels]
    if variable.values and (variable.of_numbers or len(texts) <= _MOST_CATEGORIES):
        pairs = zip(map(level_text, variable.levels), variable.values, strict=True)
        return dict(sorted(pairs, key=lambda pair: pair[1]))
    # The first level may be there only as the reference.
    is_arranged = texts[1:] != sorted(texts[1:])
    ordered = None if is_arranged else _by_their_numbers(texts)
    if ordered is None and (is_arranged or (variable.declared and len(texts) <= _MOST_CATEGORIES)):
        ordered = texts
    return None if ordered is None else {text: float(rank) for rank, text in enumerate(ordered)}


def periods(meaning: Meaning, rows: Sequence[tuple[Change, ...]]) -> tuple[int, dict[str, float]] | None:
    """Which of one term's changes takes an ordered variable from one reference to several levels, and their places."""
    found = []
    if not rows or not rows[0] or (len(rows[0]) > 1 and meaning.verb != "interactions"):
        return None
    for position, changes in enumerate(zip(*rows, strict=True)):
        variable, highs = meaning.variables.get(changes[0].variable), {change.high for change in changes}
        is_against_one = all(change.kind == "levels" and change.low == changes[0].low for change in changes)
        if variable and is_against_one and len(highs) > 1 and (own := places(variable)):
            found.append((len(highs), position, own))
    return max(found)[1:] if found else None
