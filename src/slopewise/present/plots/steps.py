"""Comparable steps for effects that share an axis: a year of age and a dollar of income are not alike in size."""

import dataclasses
from collections.abc import Mapping

import polars as pl

from slopewise.data.variables import Variable
from slopewise.estimates.meaning import Change, Meaning
from slopewise.estimates.result import Result
from slopewise.present.numerals import label

_ALIKE = 4  # a step within this factor of a standard deviation may share the axis


def rounded_sd(variable: Variable | None, nobs: int | None) -> float | None:
    """Of a number, to two digits, so that the step in a label is exactly the step taken."""
    if variable is None or variable.is_discrete or variable.moments is None or not nobs:
        return None
    return float(f"{variable.moments.sd(nobs):.2g}") or None


def _sd_of(meaning: Meaning, name: str) -> float | None:
    return rounded_sd(meaning.variables.get(name), meaning.nobs)


def _said(meaning: Meaning, name: str, step: float) -> str:
    unit = " days" if meaning.is_in_days(name) else ""
    return f"{f'{step:,.0f}' if step >= 1000 else label(step)}{unit} (1 SD)"


def _with_contrasts(result: Result, contrasts: Mapping[str, str]) -> Result:
    """`contrasts` are by term."""
    changes = {(term, contrasts.get(term, old)): own for (term, old), own in result.meaning.changes.items()}
    column = pl.col("term").replace_strict(dict(contrasts), default=pl.col("contrast")).alias("contrast")
    meaning = dataclasses.replace(result.meaning, changes=changes)
    return dataclasses.replace(result, _table=result.to_polars().with_columns(column), meaning=meaning)


def _lone_changes(result: Result) -> dict[str, Change]:
    """Where several terms share an axis, those that change one number in one way."""
    meaning = result.meaning
    if meaning.verb in ("hypotheses", "interactions") or "contrast" not in result or result["term"].n_unique() < 2:
        return {}
    by_term: dict[str, list[Change]] = {}
    for (term, _), changes in meaning.changes.items():
        by_term.setdefault(term, []).extend(changes)
    return {term: own[0] for term, own in by_term.items() if len(own) == 1 and _sd_of(meaning, own[0].variable)}


def per_sd(result: Result) -> Result:
    """For drawing only: slopes per standard deviation, and steps of that size named as such."""
    meaning, factors, contrasts = result.meaning, {}, {}
    for term, change in _lone_changes(result).items():
        sd = _sd_of(meaning, change.variable) or 1.0
        if change.kind == "slope" and meaning.comparison in ("dydx", "eydx") and not meaning.is_transformed:
            factors[term], contrasts[term] = sd, f"slope per {_said(meaning, term, sd)}"
        elif change.kind == "step" and change.size == sd:
            contrasts[term] = f"+{_said(meaning, term, sd)}"
    if factors:
        factor = pl.col("term").replace_strict(factors, default=1.0, return_dtype=pl.Float64)
        table = result.to_polars().with_columns(pl.col("estimate", "conf_low", "conf_high") * factor)
        result = dataclasses.replace(result, _table=table)
    return _with_contrasts(result, contrasts) if contrasts else result


def unlike_terms(result: Result) -> list[str]:
    """Numbers that rise by 1 where that is far from their spread. Such a change cannot be rescaled, as a slope can."""
    return [
        term
        for term, change in _lone_changes(result).items()
        if change.kind == "step"
        and change.size == 1
        and not 1 / _ALIKE <= (_sd_of(result.meaning, change.variable) or 1) <= _ALIKE
    ]
