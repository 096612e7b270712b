"""Results in plain sentences, which describe the model's predictions and claim nothing about why."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise.estimates.meaning import Change, Meaning
from slopewise.estimates.result import DATED, Result
from slopewise.present import numerals
from slopewise.present.numerals import label, printable

MOST_SENTENCES = 24
_ASSOCIATIONS = "These are associations in the fitted model."
_OTHER_MEASURES = {"lnratio": "log ratio", "lnor": "log odds ratio", "function": "comparison"}


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class _Row:
    """One row of a result, and the phrases that sentences about it are made of."""

    result: Result
    values: dict[str, Any]
    position: int = 0

    @property
    def meaning(self) -> Meaning:
        return self.result.meaning

    @property
    def estimate(self) -> float:
        return self.values["estimate"]

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.meaning.changes.get((self.values.get("term", ""), self.values.get("contrast", "")), ())

    def title(self, name: str) -> str:
        return self.meaning.titles.get(name, name)

    @property
    def quantity(self) -> str:
        outcome = self.values.get("outcome")
        joiner = " " if self.meaning.verb == "midpoint" else " = "
        return self.meaning.quantity + ("" if outcome is None else f"{joiner}{label(outcome)}")

    def settings(self, names: tuple[str, ...]) -> str:
        return " and ".join(f"{self.title(name)} = {label(self.values[name])}" for name in names if name in self.values)

    @property
    def context(self) -> str:
        by, at = self.settings(self.meaning.by), self.settings(self.meaning.at)
        parts = [f"in the {self.values['model']} model"] if "model" in self.values else []
        if "rowid" in self.values and self.result["rowid"].n_unique() > 1:
            parts.append(f"for row {self.values['rowid']}")
        parts += [f"among rows with {by}"] * bool(by) + [f"at {at}"] * bool(at)
        return "".join(f"{part}, " for part in parts)

    def change(self, change: Change) -> str:
        name, is_days = self.title(change.variable), change.variable in self.meaning.in_days
        if change.kind == "slope":
            unit = "day" if is_days else "unit"
            return f"per 1% more {name}" if self.meaning.comparison in ("eyex", "dyex") else f"per {unit} of {name}"
        if change.kind in ("step", "percent"):
            size = change.high.removeprefix("-") + "%" * (change.kind == "percent")
            if is_days and change.kind == "step":
                size += " day" if size == "1" else " days"
            return f"with {name} {'lower' if change.high.startswith('-') else 'higher'} by {size}"
        return f"with {name} = {change.high} rather than {change.low}"

    def number(self, value: float, factor: float = 1) -> str:
        error = self.values.get("std_error")
        return numerals.number(value * factor, numerals.decimals(self.estimate * factor, error and error * factor))

    @property
    def limits(self) -> tuple[float, float] | None:
        return None if self.values.get("conf_low") is None else (self.values["conf_low"], self.values["conf_high"])

    def bracket(self, inside: str) -> str:
        assert self.result.numbers is not None
        return f" ({numerals.percent(self.result.numbers.conf_level)} CI {inside})"

    def value(self, factor: float = 1, unit: str = "", after: str = "") -> str:
        interval = (
            self.bracket(" to ".join(self.number(end, factor) + unit for end in self.limits)) if self.limits else ""
        )
        return f"{self.number(self.estimate, factor)}{unit}{after}{interval}"

    def difference(self, factor: float, unit: str, words: tuple[str, str] = ("lower", "higher")) -> str:
        """Such as "1.4 percentage points lower (95% CI 3.1 lower to 0.4 higher)"."""
        short = "%" * (unit == "%")
        text = f"{self.number(abs(self.estimate), factor)}{unit} {words[self.estimate >= 0]}"
        if not self.limits:
            return text
        low, high = self.limits
        if low < 0 < high:
            return text + self.bracket(
                f"{self.number(-low, factor)}{short} {words[0]} to {self.number(high, factor)}{short} {words[1]}"
            )
        near, far = (self.number(end, factor) + short for end in sorted((abs(low), abs(high))))
        return text + self.bracket(
            f"{near} to {far}{'' if (high > 0) == (self.estimate >= 0) else ' ' + words[high > 0]}"
        )


def units(meaning: Meaning) -> tuple[float, str]:
    """What a difference is multiplied by, and the unit that it then has."""
    if meaning.is_transformed:
        return 1, ""
    relative = {"lift": 100.0, "percent": 1.0, "eyex": 1.0, "eydx": 100.0}
    if meaning.comparison in relative:
        return relative[meaning.comparison], "%"
    is_points = meaning.is_probability and meaning.comparison in ("difference", "dydx", "dyex")
    return (100 if is_points else 1) / (100 if meaning.comparison == "dyex" else 1), " percentage points" * is_points


def _prediction(row: _Row) -> str:
    is_percent = row.meaning.is_probability and not row.meaning.is_transformed
    adjective = "" if row.quantity.startswith("expected") else "predicted "
    value = row.value(100, "%") if is_percent else row.value()
    return f"the {'transformed ' * row.meaning.is_transformed}{adjective}{row.quantity} is {value}"


def _reverse(row: _Row) -> str:
    """A percent change between two levels is not the same both ways."""
    if row.meaning.comparison != "percent" or row.changes[0].kind != "levels" or not -100 < row.estimate < math.inf:
        return ""
    back = 100 * (100 / (100 + row.estimate) - 1)
    return f"; the other way round, it is {row.number(abs(back))}% {'higher' if back > 0 else 'lower'}"


def _effect(row: _Row) -> str:
    meaning, how = row.meaning, " and ".join(map(row.change, row.changes))
    verb = "are" if row.quantity.startswith(("odds", "log-odds")) else "is"
    if (
        meaning.is_transformed
        or meaning.comparison in _OTHER_MEASURES
        or (meaning.comparison == "eydx" and row.changes[0].kind != "slope")
    ):
        measure = _OTHER_MEASURES.get(meaning.comparison, "log ratio" if meaning.comparison == "eydx" else "effect")
        if measure.startswith("log ") and row.result.numbers and row.result.numbers.transform is np.exp:
            return f"{how}, the {measure.removeprefix('log ')} for the {row.quantity} is {row.value()}"
        return f"{how}, the {'transformed ' * meaning.is_transformed}{measure} for the {row.quantity} is {row.value()}"
    if meaning.comparison == "lift" and (row.values.get("predicted_lo") or 0) < 0:
        return f"{how}, the relative change in the {row.quantity}, which is negative, is {row.value(100, '%')}"
    if row.estimate == 0 and not row.values.get("std_error"):
        return f"{how}, the {row.quantity} {verb} the same"
    if meaning.comparison == "ratio":
        return f"{how}, the {row.quantity} {verb} {row.value(after=' times as high')}"
    return f"{how}, the {row.quantity} {verb} {row.difference(*units(meaning))}{_reverse(row)}"


def _first_differences(row: _Row) -> str:
    if not row.meaning.first_differences or row.meaning.is_transformed:
        return ""
    values, second, (factor, unit) = row.meaning.first_differences[row.position], row.changes[1], units(row.meaning)
    if np.isnan(values).any():
        return ""
    low, high = (row.number(value, factor) for value in values)
    return f": it is {low}{unit} at {row.title(second.variable)} = {second.low}, and {high} at {second.high}"


def _interaction(row: _Row) -> str:
    first, second = row.changes
    size = row.value() if row.meaning.is_transformed else row.difference(*units(row.meaning))
    return (
        f"the change in the {row.quantity} {row.change(first)} is {size} {row.change(second)}{_first_differences(row)}"
    )


def _steepest(row: _Row) -> str:
    factor, unit = units(row.meaning)
    size = row.value(factor, after=f"{unit} {row.change(row.changes[0])}")
    return f"at its steepest, the {row.quantity} changes by {size}"


def _midpoint(row: _Row) -> str:
    share = numerals.percent(float(row.meaning.comparison))
    value = row.value()
    if row.values.get(DATED["estimate"]) is not None:
        estimate, low, high = (
            "no limit" if row.values[key] is None else label(row.values[key]) for key in DATED.values()
        )
        value = estimate + (row.bracket(f"{low} to {high}") if row.limits else "")
    return f"the {row.quantity} reaches {share} at {row.title(row.values['term'])} = {value}"


def _named(row: _Row) -> str:
    meaning, term, (factor, unit) = row.meaning, row.values["term"], units(row.meaning)
    subject = f"the estimate of {term}"
    if meaning.verb == "coefficients":
        outcome = "" if row.values.get("outcome") is None else f" for the outcome {label(row.values['outcome'])}"
        subject = f"the {'exponentiated ' * (meaning.comparison == 'ratio')}coefficient of {term}{outcome}"
    elif meaning.comparison == "equation" and "=" in re.sub(r"\([^()]*\)", "", term):
        subject = f"in {term}, the left side minus the right"
    p_value = row.values.get("p_value")
    tested = "" if p_value is None or meaning.verb != "hypotheses" else f", p {_relation(p_value)}"
    return f"{subject} is {row.value(factor, after=unit)}{tested}"


def _relation(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"= {p_value:.3f}"


_CLAUSES = {"predictions": _prediction, "interactions": _interaction, "max_slopes": _steepest, "midpoint": _midpoint}
_CLAUSES |= dict.fromkeys(("coefficients", "hypotheses", "curve"), _named)


def _sentence(row: _Row) -> str:
    if row.estimate is None:
        name = " ".join(label(row.values[key]) for key in ("term", "contrast") if key in row.values)
        return capital(f"{row.context}there is no estimate{' for ' * bool(name)}{name}; see the notes.")
    return capital(f"{row.context}{_CLAUSES.get(row.meaning.verb, _effect)(row)}.")


def _summary(row: _Row) -> str:
    """Of many rows. `row` holds their counts, with their mean as its estimate."""
    values, (factor, unit), is_prediction = row.values, units(row.meaning), row.meaning.verb == "predictions"
    sign, unit = ("%" * bool(unit), "") if is_prediction else ("", unit)
    low, high, mean = (numerals.number(values[key] * factor) + sign for key in ("min", "max", "mean"))
    how = "".join(f"{row.change(change)}, " for change in row.changes)
    noun = {"predictions": "prediction of", "interactions": "interaction effect on"}.get(
        row.meaning.verb, "estimate for"
    )
    text = (
        f"{row.context}{how}the {noun} the {row.quantity} runs from {low} to {high}{unit} "
        f"over {values['rows']:,} rows, with a mean of {mean}."
    )
    if not is_prediction and row.result["std_error"].null_count() < len(row.result):
        text += (
            f" It is significantly positive in {values['positive']:,} rows, negative in {values['negative']:,}, "
            f"and neither in {values['neither']:,}."
        )
    return capital(text)


def _summaries(result: Result) -> Iterator[str]:
    for values in result.summary().head(MOST_SENTENCES).iter_rows(named=True):
        row = _Row(result, values | {"estimate": values["mean"]})
        yield _sentence(row) if row.estimate is None else _summary(row)


def findings(result: Result, most: int = MOST_SENTENCES, *, strongest: bool = False) -> list[str]:
    """A sentence for each row. With `strongest`, the rows kept are those with the largest test statistics."""
    meaning, table = result.meaning, result.to_polars()
    if meaning.verb == "joint":
        statistic, dof, p_value = table.row(0)
        return [
            f"The joint test gives {statistic:.2f} on {dof} degrees of freedom ({meaning.comparison}), p "
            f"{_relation(p_value)}."
        ]
    if meaning.per_row and len(result) > most and not meaning.is_transformed:
        return list(_summaries(result))
    positions = pl.int_range(len(result), eager=True)
    if strongest:
        positions = positions.filter(table["statistic"].abs().fill_null(0).rank("ordinal", descending=True) <= most)
    lines = [_sentence(_Row(result, table.row(position, named=True), position)) for position in positions.head(most)]
    return lines + [f"The table has {len(result) - most:,} more."] * (len(result) > most)


def scope(result: Result) -> str:
    """The population, what is held fixed, and what kind of statement all this is."""
    meaning = result.meaning
    population = "" if meaning.per_row and meaning.population.startswith("averaged") else meaning.population
    if meaning.by:
        population = population.replace("averaged over", "averaged within its group, out of")
    held = f"with the other predictors held {meaning.held}" if meaning.held else ""
    parts = ", ".join(filter(None, (population, held)))
    sentence = (
        f"{'Each figure is' if len(result) > 1 else 'This is'} {'computed ' * (not population)}{parts}."
        if parts
        else ""
    )
    is_effect = meaning.verb not in ("predictions", "midpoint", "joint", "curve")
    return " ".join(filter(None, (sentence, _ASSOCIATIONS * is_effect)))


def explain(result: Result) -> str:
    lines = [*findings(result), scope(result), *(f"Note: {note}" for note in result.notes)]
    return "\n".join(printable(line) for line in lines if line)
