"""The words that say what has been done with random effects."""

from slopewise.estimates.meaning import Meaning
from slopewise.present.numerals import joined_by_and

_WHERE = {
    "average": "in the population",
    "zero": "in the median group",
    "fitted": "in each row's own group",
    "within": "within a group",
}
_DONE = {
    "average": "averaged out",
    "zero": "set to zero",
    "fitted": "as fitted, with their uncertainty",
    "within": "held fixed",
}
_SENTENCES = {
    "average": "The random effects of {} are averaged out, so this describes the population, and not one group.",
    "zero": "The random effects of {} are set to zero, so this describes the median group, and not the population.",
    "fitted": "Each row has the fitted random effects of its own {}.",
    "within": "This holds within a group: it compares rows with the same random effects of {}.",
}


def _names(meaning: Meaning) -> str:
    return joined_by_and(":".join(map(meaning.title, name.split(":"))) for name in meaning.groupings)


def placed(subject: str, meaning: Meaning) -> str:
    """Such as "Odds ratios for y = 1 within a group"."""
    return f"{subject} {_WHERE[meaning.random]}" if meaning.random else subject


def footer(meaning: Meaning) -> str:
    return f"Random effects of {_names(meaning)}: {_DONE[meaning.random]}." if meaning.random else ""


def sentence(meaning: Meaning) -> str:
    return _SENTENCES[meaning.random].format(_names(meaning)) if meaning.random else ""
