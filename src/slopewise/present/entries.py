"""Where each estimate of a result goes in a table of several: its panel, its row and its column."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from slopewise.data.codebook import Codebook
from slopewise.estimates.meaning import Change, Meaning, Regressor
from slopewise.estimates.result import Result
from slopewise.present import layout, order
from slopewise.present.numerals import capital, label
from slopewise.sources.table import level_text

_MOST_COLUMNS = 6  # for one result's outcomes or groups, which are otherwise panels
_NO_AND_YES = (("0", "1"), ("False", "True"))
_EQUATIONS = {"zero": "Zero equation", "scale": "Scale equation"}
_ANCILLARIES = {"alpha": "Dispersion (alpha)"}


@dataclass(frozen=True)
class Place:
    """A row. Estimates share it only if they are of the same variable, changed in the same way."""

    term: str  # as written
    title: str = dataclasses.field(compare=False)
    level: str | None = None  # its name under the title, where it has one
    reference: str | None = dataclasses.field(default=None, compare=False)
    variables: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    is_auxiliary: bool = False  # an intercept, a cut point or a dispersion
    beside: tuple[str | None, ...] = ()  # where an interaction's rows are periods: the other variable and its change
    levels: tuple[str, ...] = dataclasses.field(default=(), compare=False)  # all of them, if they have an order


@dataclass(frozen=True)
class Entry:
    panel: str
    place: Place
    column: tuple[str, ...]  # under the result's own name
    values: dict[str, Any]
    is_tested: bool


def _indicator(codebook: Codebook, name: str) -> Place:
    """A 0/1 variable has one row, unless its values have names."""
    title, variables = codebook.title(name), frozenset([name])
    if name not in codebook.levels:
        return Place(name, title, variables=variables)
    return Place(name, title, codebook.level(name, "1"), codebook.level(name, "0"), variables)


def _is_no_and_yes(meaning: Meaning, name: str, levels: tuple[str | None, ...]) -> bool:
    """Those of a factor with further levels, such as 0, 1 and 2+, are not."""
    return levels in _NO_AND_YES and (name not in meaning.variables or len(meaning.variables[name].levels) == 2)


def _of_coefficient(meaning: Meaning, regressor: Regressor) -> Place:
    # With every variable named, even as itself, a square is set as one.
    codebook = Codebook({name: name for name in regressor.variables}) | meaning.codebook
    term = ":".join(regressor.parts)
    if meaning.is_indicator(term) or _is_no_and_yes(meaning, term, (regressor.reference, *regressor.levels)):
        return _indicator(codebook, term)
    if len(regressor.parts) > 1:  # a:b and b:a are one term
        term = ":".join(sorted(regressor.parts))
    reference = regressor.reference and codebook.level(term, regressor.reference)
    title, level = regressor.title(codebook), regressor.level(codebook) or None
    return Place(term or "Intercept", title, level, reference, regressor.variables, not regressor.parts)


def _of_effect(meaning: Meaning, row: dict[str, Any], changes: tuple[Change, ...], lows: set[str]) -> Place:
    """`lows` are the levels that the contrasts of this row's term start from."""
    codebook, shown, term, change = meaning.codebook, meaning.labelled(row), row["term"], changes[0]
    variables = frozenset(change.variable for change in changes)
    if len(changes) == 1 and change.kind == "levels" and len(lows) == 1:
        if _is_no_and_yes(meaning, term, (change.low, change.high)):
            return _indicator(codebook, term)
        high, low = (codebook.level(term, level) for level in (change.high, change.low))
        return Place(term, shown["term"], high, low, variables)
    if all(change.kind == "slope" for change in changes):
        return Place(term, shown["term"], variables=variables)
    return Place(term, shown["term"], shown["contrast"], variables=variables)


def _ordered_levels(meaning: Meaning, name: str) -> tuple[str, ...]:
    places = order.places(meaning.variables[name]) if name in meaning.variables else None
    return tuple(meaning.codebook.level(name, text) for text in places or ())


def _of_period(meaning: Meaning, term: str, period: Change, other: Change) -> Place:
    """Of an interaction with ordered levels, as in an event study."""
    codebook, name = meaning.codebook, period.variable
    title = codebook.title(other.variable)
    if other.kind != "slope":
        high, low = (codebook.level(other.variable, level) for level in (other.high, other.low))
        title += f" ({f'{high} - {low}' if other.low else other.contrast})"
    high, low = (codebook.level(name, level) for level in (period.high, period.low))
    variables = frozenset([name, other.variable])
    return Place(
        term, f"{title} × {codebook.title(name)}", high, low, variables, beside=(other.variable, other.contrast)
    )


def _product_by_period(
    meaning: Meaning, regressor: Regressor, ordered_levels: Callable[[str], tuple[str, ...]], columns: Collection[Any]
) -> Place | None:
    """The same for a coefficient. `columns` are the parts and levels of every regressor."""
    codebook, parts = meaning.codebook, regressor.parts
    counts = [len(ordered_levels(part)) if level else 0 for part, level in zip(parts, regressor.levels, strict=True)]
    if len(parts) != 2 or max(counts) < 3 or ":".join(parts) in codebook.titles:
        return None
    at = counts.index(max(counts))
    name, level, other, beside = parts[at], regressor.levels[at], parts[1 - at], regressor.levels[1 - at]
    first = level_text(meaning.variables[name].levels[0])
    has_reference = (parts, (beside, first) if at else (first, beside)) not in columns
    title = codebook.term(other) + ("" if beside is None else f" ({codebook.level(other, beside)})")
    return Place(
        ":".join(sorted(parts)),
        f"{title} × {codebook.title(name)}",
        codebook.level(name, level),
        codebook.level(name, first) if has_reference else None,
        regressor.variables,
        beside=(other, beside),
        levels=ordered_levels(name),
    )


def _settings(result: Result, shown: dict[str, Any], keys: list[str]) -> str:
    """Levels that are words speak for themselves, and numbers need their variable."""
    parts = []
    for key in keys:
        if key == "outcome" and shown[key] is None:
            continue
        is_word = isinstance(shown[key], str) and len(keys) == 1 and shown[key].lower() not in ("yes", "no")
        name = result.meaning.outcome if key == "outcome" else layout.header(result, key)
        parts.append(shown[key] if is_word else f"{name} = {label(shown[key])}")
    return ", ".join(parts)


def _in_equation(result: Result, row: dict[str, Any], shown: dict[str, Any], is_ancillary: bool) -> str:
    """The panel of a coefficient. The first equation has none, so that it shares rows with simpler models."""
    if row.get("outcome") is not None:
        return f"At the cut {shown['outcome']}"
    if is_ancillary or (row["equation"] == result["equation"][0] and row["equation"] not in _EQUATIONS):
        return ""
    return _EQUATIONS.get(row["equation"], capital(row["equation"]))


def _beside_effects(result: Result) -> Result:
    """Tests within each term and contrast take those effects' rows, and head columns as models do."""
    contrast = "contrast_" if "contrast_" in result.keys else "contrast"
    if result.meaning.verb != "hypotheses" or not {"term_", contrast} <= {*result.keys} or "model" in result.keys:
        return result
    names = {"term": "model", "term_": "term", contrast: "contrast"}
    tests = [result.meaning.title(test) for test in result["term"]]
    table = result.to_polars().with_columns(pl.Series("term", tests)).rename(names)
    return dataclasses.replace(result, _table=table, keys=tuple(names.get(key, key) for key in result.keys))


def entries(result: Result) -> Iterator[Entry]:
    result = _beside_effects(result)
    meaning, rows = result.meaning, result.to_polars().to_dicts()
    others = [key for key in result.keys if key not in ("model", "equation", "term", "contrast")]
    if "equation" in result.keys:
        others = []
    lows: dict[str, set[str]] = {}
    for (term, _), (change, *_) in meaning.changes.items():
        lows.setdefault(term, set()).add(change.low)
    periods = order.periods(meaning, list(meaning.changes.values())) if meaning.verb == "interactions" else None
    ordered_levels = functools.cache(functools.partial(_ordered_levels, meaning))
    columns = {(own.parts, own.levels) for own in meaning.regressors.values()}
    is_wide = len({tuple(row[key] for key in others) for row in rows}) > _MOST_COLUMNS
    for position, row in enumerate(rows):
        shown, is_ancillary = meaning.labelled(row), position in meaning.ancillary_rows
        is_ancillary &= meaning.verb == "coefficients"
        panel, across, factor = "", others, None
        if "term" not in row:
            across = [key for key in others if key == "outcome" and len(others) > 1]
            down = [key for key in others if key not in across]
            title = ", ".join(meaning.outcome if key == "outcome" else layout.header(result, key) for key in down)
            level = ", ".join(label(shown[key]) for key in down) or None
            place = Place(", ".join(down), title or "All", level, variables=frozenset(down))
        elif is_ancillary and position >= len(rows) - meaning.components:
            place = Place("random effects", "Random effects", shown["term"], is_auxiliary=True)
        elif is_ancillary and meaning.outcome_kind == "ordered":
            place = Place("cut points", "Cut points", shown["term"], is_auxiliary=True)
        elif is_ancillary:
            place = Place(row["term"], _ANCILLARIES.get(row["term"], capital(row["term"])), is_auxiliary=True)
        elif meaning.verb == "coefficients":
            regressor = meaning.regressors[row["term"]]
            place = _product_by_period(meaning, regressor, ordered_levels, columns) or _of_coefficient(
                meaning, regressor
            )
        elif changes := meaning.changes.get((row["term"], row.get("contrast", ""))):
            if periods is None:
                place = _of_effect(meaning, row, changes, lows[row["term"]])
            else:
                period, other = changes[periods[0]], changes[1 - periods[0]]
                place, factor = _of_period(meaning, row["term"], period, other), period.variable
        else:
            place = Place(row["term"], shown["term"], variables=frozenset([row["term"]]))
        if place.level is not None and not place.levels:
            place = dataclasses.replace(place, levels=ordered_levels(factor or place.term))
        heading = _settings(result, shown, across)
        if "equation" in row:
            panel = _in_equation(result, row, shown, is_ancillary)
        elif is_wide and "term" in row:
            panel, heading = heading, ""
        column = tuple(filter(None, (row.get("model"), heading)))
        is_tested = not is_ancillary and meaning.verb not in ("predictions", "midpoint", "curve")
        yield Entry(panel, place, column, row, is_tested)
