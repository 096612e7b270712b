"""Several models or results side by side, as a journal prints them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from slopewise.errors import SlopewiseError, counted
from slopewise.estimates.result import Result
from slopewise.notes import Topic, is_about
from slopewise.present import impact, layout, numerals, random
from slopewise.present.entries import Entry, Place, entries
from slopewise.present.layout import Span, TextTable

T = TypeVar("T")
Column = tuple[int, tuple[str, ...]]
"""The position of a result, and the headers under its own."""
Block = tuple[str, tuple[str | None, ...], bool]
"""Tells the rows that stand under one title from all others."""

REFERENCE = "ref."
_UNDERNEATH = {
    "errors": "Standard errors in parentheses",
    "limits": "{level} confidence limits in brackets",
    "p_values": "P-values in {marks}",
}
_KINDS = {
    "predictions": "Predictions", "coefficients": "exp(b)", "odds_ratios": "Odds ratios", "hypotheses": "Hypotheses",
    "interactions": "Interactions", "dydx": "Effects", "difference": "Effects", "ratio": "Ratios",
    "lnratio": "Log ratios", "lnor": "Log odds ratios", "lift": "Relative changes", "percent": "Percent changes",
    "nnt": "Numbers needed", "eyex": "Elasticities", "eydx": "Semi-elasticities",
}  # fmt: skip
_AVERAGES = ("slopes", "comparisons", "predictions", "interactions")
UNCERTAINTIES = tuple(_UNDERNEATH)


@dataclass(frozen=True)
class Item:
    """One model's or result's part of the table."""

    names: tuple[str, ...]  # its headers, the widest first
    result: Result
    description: str  # what its numbers are
    kind: str  # the same in a word or two
    facts: Mapping[str, str] = field(default_factory=dict)  # the rows at the foot
    has_fixed_effects: bool = False  # so that its intercept is only that of their reference levels


@dataclass(frozen=True)
class RegressionTable:
    items: Sequence[Item]
    rank: Callable[[Place], int | None]  # where a row goes, or None to leave it out
    uncertainty: Sequence[str]
    stars: Sequence[float]  # falling
    title: str = ""
    notes: Sequence[str] = ()


def merged(orders: Iterable[Iterable[T]]) -> list[T]:
    """Each thing once. A new one goes before the next that is already known, so that every order is kept."""
    found: list[T] = []
    for order in orders:
        known, pending = set(found), list[T]()
        for thing in dict.fromkeys(order):
            if thing not in known:
                pending.append(thing)
            elif pending:
                position = found.index(thing)
                found[position:position], pending = pending, []
        found += pending
    return found


def _places(row: Iterable[Entry], digits: int) -> int:
    """The same for a whole row: `digits`, or more where an estimate or its error would otherwise be lost."""
    sizes, needed = [], []
    for entry in row:
        estimate, error = (numerals.magnitude(entry.values.get(key)) for key in ("estimate", "std_error"))
        if own := [size for size in (estimate, error) if size is not None]:
            sizes.append(max(own))
            is_error_real = error is not None and error >= max(own) - 8
            needed += [
                min(digits, digits + 1 - max(own)),
                -(error if error is not None and is_error_real else max(own)),
            ]
    return max([*needed, digits - 2 - max(sizes)]) if sizes else digits


def _estimate(entry: Entry, places: int, digits: int, stars: Sequence[float]) -> str:
    p_value = entry.values.get("p_value") if entry.is_tested else None
    count = 0 if p_value is None else sum(p_value < level for level in stars)
    return numerals.number(entry.values["estimate"], places, digits) + "*" * count


def _underneath(entry: Entry, kind: str, places: int, digits: int, marks: str) -> str:
    values = entry.values
    if kind == "limits":
        ends = [values.get(key) for key in ("conf_low", "conf_high")]
        joiner = f" {impact.THROUGH_INFINITY} " if impact.passes_infinity(*ends) else ", "
        return "" if ends == [None, None] else f"[{joiner.join(numerals.number(end, places, digits) for end in ends)}]"
    value = values.get("std_error" if kind == "errors" else "p_value")
    if value is None or (kind == "p_values" and not entry.is_tested):
        return ""
    if kind == "errors":
        return f"({numerals.number(value, places, digits)})"
    return marks[0] + numerals.p_value(value) + marks[1]


def _p_marks(uncertainty: Sequence[str]) -> tuple[str, str]:
    return ("[]", "brackets") if "errors" in uncertainty else ("()", "parentheses")


def _headers(paths: Sequence[tuple[str, ...]]) -> tuple[list[list[Span]], list[str]]:
    depth = max(map(len, paths))
    padded = [("",), *(("",) * (depth - len(path)) + path for path in paths)]
    padded[0] *= depth
    tiers = []
    for level in range(1, depth):
        tier, first = list[Span](), 0
        for names, run in itertools.groupby(path[:level] for path in padded):
            tier.append((names[-1], first, len(list(run))))
            first += tier[-1][2]
        tiers.append(tier)
    return tiers, [path[-1] for path in padded]


def _term_rows(
    table: RegressionTable, found: Mapping[Place, Mapping[Column, Entry]], columns: Sequence[Column], digits: int
) -> Iterator[tuple[bool, list[str]]]:
    """Of one variable or term: whether each row is indented, and its cells."""
    references = {column: entry.place.reference for row in found.values() for column, entry in row.items()}
    first = next(iter(found))
    if first.level is not None:
        yield False, [first.title, *[""] * len(columns)]
    rows = {place.level: row for place, row in found.items()}
    levels = list(dict.fromkeys([*filter(None, references.values()), *rows]))
    if {*levels} <= {*first.levels}:  # a reference period stands in its turn
        levels = [level for level in first.levels if level in rows or level in references.values()]
    for level in levels:
        row = rows.get(level, {})
        places, marks = _places(row.values(), digits), _p_marks(table.uncertainty)[0]
        cells = [REFERENCE if level is not None and references.get(column) == level else "" for column in columns]
        for index, column in enumerate(columns):
            if column in row:
                cells[index] = _estimate(row[column], places, digits, table.stars)
        yield level is not None, [first.title if level is None else level, *cells]
        for kind in table.uncertainty:
            cells = [_underneath(row[at], kind, places, digits, marks) if at in row else "" for at in columns]
            if any(cells):
                yield False, ["", *cells]


def _called(names: Sequence[tuple[str, ...]], everyone: Sequence[tuple[str, ...]]) -> str:
    """Some items, with a whole group under the group's name."""
    called = []
    for own in names:
        is_whole = all(other in names for other in everyone if other[0] == own[0])
        called.append(own[0] if is_whole else " ".join(own))
    return ", ".join(dict.fromkeys(called))


def _by_source(table: RegressionTable, texts: Sequence[Iterable[str]]) -> list[str]:
    """Each text once, after the names of the items that it holds for unless that is all of them."""
    holders: dict[str, list[tuple[str, ...]]] = {}
    everyone = [item.names for item in table.items]
    for names, own in zip(everyone, texts, strict=True):
        for text in dict.fromkeys(own):
            holders.setdefault(text, []).append(names)
    return [text if own == everyone else f"{_called(own, everyone)}: {text}" for text, own in holders.items()]


def _footer(table: RegressionTable, shown: Sequence[Entry]) -> str:
    levels = {numerals.percent(item.result.numbers.conf_level) for item in table.items if item.result.numbers}
    if len(levels) > 1 and "limits" in table.uncertainty:
        raise SlopewiseError(f"The results have limits of {' and '.join(sorted(levels))}. Give all one conf_level.")
    described = [f"{item.description}." for item in table.items if item.description]
    parts = (
        described[:1]
        if len(set(described)) == 1
        else _by_source(table, [[f"{item.description}."] if item.description else [] for item in table.items])
    )
    parts += _by_source(table, [filter(None, [random.footer(item.result.meaning)]) for item in table.items])
    if any(entry.values.get("std_error") is not None or entry.values.get("conf_low") is not None for entry in shown):
        words = {"level": min(levels), "marks": _p_marks(table.uncertainty)[1]}
        parts += [_UNDERNEATH[kind].format(**words) + "." for kind in table.uncertainty]
    # The row at the foot has only the kind of error, and the details are here.
    errors = [(item.result.meaning.labelled_errors, item.facts.get("Standard errors", "")) for item in table.items]
    parts += _by_source(
        table, [[f"Errors are {full}."] if full.lower() != short.lower() and full else [] for full, short in errors]
    )
    has_ratios = any(item.result.meaning.comparison == "ratio" for item in table.items)
    if has_ratios and any(entry.place.is_auxiliary and not entry.is_tested for entry in shown):
        others = (
            "Variances, cut points" if any(item.result.meaning.components for item in table.items) else "Cut points"
        )
        parts.append(f"{others} and dispersions are not exponentiated.")
    if any(entry.place.reference is not None for entry in shown):
        parts.append(f"{REFERENCE} = reference level.")
    return " ".join([*parts, *table.notes])


def _key(stars: Sequence[float], shown: Sequence[Entry]) -> str:
    if not stars or not any(entry.is_tested and entry.values.get("p_value") is not None for entry in shown):
        return ""
    return ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(stars, 1)) + "."


def _is_shown(table: RegressionTable, item: Item, place: Place) -> bool:
    return table.rank(place) is not None and not (item.has_fixed_effects and place.term == "Intercept")


def _block(place: Place) -> Block:
    return place.term, place.beside, place.level is None


def _notes(item: Item, shown: Sequence[Entry]) -> list[str]:
    """Without those that explain missing numbers, if none of the numbers shown is missing."""
    is_whole = all(
        entry.values["estimate"] is not None and entry.values.get("std_error") is not None for entry in shown
    )
    return [note for note in item.result.notes if not (is_whole and is_about(note, Topic.NULLS))]


def grid(table: RegressionTable, digits: int = 3) -> TextTable:
    listed = [[entry for entry in entries(item.result) if _is_shown(table, item, entry.place)] for item in table.items]
    columns: list[Column] = [
        (index, column) for index, own in enumerate(listed) for column in dict.fromkeys(e.column for e in own) or [()]
    ]
    found: dict[str, dict[Block, dict[Place, dict[Column, Entry]]]] = {}
    for index, own in enumerate(listed):
        for entry in own:
            place = entry.place
            row = found.setdefault(entry.panel, {}).setdefault(_block(place), {}).setdefault(place, {})
            if (index, entry.column) in row:
                raise SlopewiseError(
                    f"{' '.join(table.items[index].names)} has two estimates for {place.title}. Ask for each once."
                )
            row[index, entry.column] = entry

    def position(term: Mapping[Place, Any]) -> tuple[int | None, bool]:
        place = next(iter(term))
        return table.rank(place), place.is_auxiliary

    is_lone = len(table.items) == 1 and table.items[0].names == ("(1)",)
    paths = [(own or ("Estimate",)) if is_lone else (*table.items[index].names, *own) for index, own in columns]
    spans, headers = _headers(paths)
    shown = TextTable(headers, [], [False, *[True] * len(columns)], spans=spans, is_centred=True)
    for panel, terms in found.items():
        if panel:
            shown.headings.add(len(shown.rows))
            shown.ruled |= {len(shown.rows)} - {0}
            shown.rows.append([panel, *[""] * len(columns)])
        blocks = merged([_block(e.place) for e in own if e.panel == panel] for own in listed)
        for term in sorted((terms[block] for block in blocks), key=position):
            order = merged([e.place for e in own if e.panel == panel and e.place in term] for own in listed)
            for is_indented, cells in _term_rows(table, {place: term[place] for place in order}, columns, digits):
                if is_indented:
                    shown.indented.add(len(shown.rows))
                shown.rows.append(cells)
    facts = [dict(item.facts) for item in table.items]
    if len({item.kind for item in table.items if item.kind}) > 1:
        facts = [{"Estimates": item.kind, **own} for item, own in zip(table.items, facts, strict=True)]
    firsts = dict(reversed(columns))
    feet = [dict(facts[at]) if own == firsts[at] else {} for at, own in columns]
    for foot, (at, path) in zip(feet, columns, strict=True):
        if path and (nobs := table.items[at].result.meaning.nobs_by_model.get(path[0])):
            foot["N"] = f"{nobs:,}"
    if names := [name for name in merged(facts) if any(foot.get(name) for foot in feet)]:
        shown.foot = len(shown.rows)
        shown.ruled.add(shown.foot)
    shown.rows += [[name, *(foot.get(name, "") for foot in feet)] for name in names]
    every = list(itertools.chain(*listed))
    shown.caption, shown.footer, shown.key = table.title, _footer(table, every), _key(table.stars, every)
    shown.notes = tuple(_by_source(table, list(map(_notes, table.items, listed))))
    return shown


def described(result: Result, *, is_of_sample: bool = False) -> tuple[str, str]:
    """What a result's numbers are: in full, and in a word or two."""
    meaning = result.meaning
    if meaning.verb == "coefficients" and meaning.comparison != "ratio":
        return "Coefficients", "Coefficients"
    if "outcome" in result.keys and meaning.is_probability and meaning.outcome_kind in ("categories", "ordered"):
        each = meaning.quantity if meaning.is_cumulative else f"probability of each level of {meaning.outcome}"
        meaning = dataclasses.replace(meaning, quantity=each)
    is_difference = meaning.verb == "hypotheses" and "term_" in result.keys and np.all(result.no_effect == 0)
    text = f"Differences between estimates for the {meaning.noun}" if is_difference else layout.subject(meaning)
    is_of_sample |= meaning.averaged_over == counted(meaning.nobs or 0, "row")
    if is_of_sample and meaning.verb in _AVERAGES and meaning.comparison in ("difference", "dydx"):
        text = f"Average {numerals.lower_first(text)}"
    elif meaning.population:
        text = f"{text}, {meaning.population}"
    kind = "Differences" if is_difference else _KINDS.get(meaning.verb) or _KINDS.get(meaning.comparison, "Estimates")
    return (f"{text} (transformed)", "Transformed") if meaning.is_transformed else (text, kind)
