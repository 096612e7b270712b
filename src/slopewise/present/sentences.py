"""Results in plain sentences, which describe the model's predictions and claim nothing about why."""

import functools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.estimates.meaning import Change, Meaning
from slopewise.estimates.result import DATED, Result
from slopewise.present import impact, layout, numerals, random
from slopewise.present.numerals import capital, label, printable

MOST_SENTENCES = 24
_ASSOCIATIONS = "These are associations in the fitted model."
POINTS = " percentage points"
_EXPONENTIATED = {"lnratio": "ratio", "eydx": "ratio", "lnor": "odds ratio"}
_OTHER_MEASURES = {"eydx": "log ratio", "lnratio": "log ratio", "lnor": "log odds ratio", "function": "comparison"}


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

    @functools.cached_property
    def shown(self) -> dict[str, Any]:
        """Its values, with labels for names and levels."""
        return self.meaning.labelled(self.values)

    def ends(self, change: Change) -> tuple[str, str]:
        level = self.meaning.codebook.level
        return level(change.variable, change.low), level(change.variable, change.high)

    @property
    def quantity(self) -> str:
        outcome = self.shown.get("outcome")
        if outcome is None:
            return self.meaning.quantity
        return f"{self.meaning.quantity}{' ' if self.meaning.is_cumulative else ' = '}{label(outcome)}"

    @property
    def be(self) -> str:
        return "are" if self.meaning.is_plural else "is"

    def settings(self, names: tuple[str, ...]) -> str:
        return " and ".join(
            f"{self.meaning.title(name)} = {label(self.shown[name])}" for name in names if name in self.values
        )

    @property
    def context(self) -> str:
        by, at = self.settings(self.meaning.by), self.settings(self.meaning.at)
        parts = [f"in the {self.values['model']} model"] if "model" in self.values else []
        if "rowid" in self.values and self.result["rowid"].n_unique() > 1:
            parts.append(f"for row {self.values['rowid']}")
        if by:
            parts.append(f"among rows with {by}")
        if at:
            parts.append(f"at {at}")
        return "".join(f"{part}, " for part in parts)

    def change(self, change: Change) -> str:
        name, is_days = self.meaning.title(change.variable), self.meaning.is_in_days(change.variable)
        if change.kind == "slope":
            unit = "day" if is_days else "unit"
            return f"per 1% more {name}" if self.meaning.comparison in ("eyex", "dyex") else f"per {unit} of {name}"
        if change.kind in ("step", "percent"):
            size = f"{change.high}%" if change.kind == "percent" else change.high
            if is_days and change.kind == "step":
                size += " day" if abs(change.size) == 1 else " days"
            return f"with {name} {'lower' if change.size < 0 else 'higher'} by {size}"
        low, high = self.ends(change)
        return f"with {name} = {high} rather than {low}"

    def number(self, value: float, factor: float = 1) -> str:
        error = self.values.get("std_error")
        return numerals.number(value * factor, numerals.decimals(self.estimate * factor, error and error * factor))

    @property
    def limits(self) -> tuple[float | None, float | None]:
        return self.values.get("conf_low"), self.values.get("conf_high")

    def bracket(self, inside: str) -> str:
        assert self.result.numbers is not None
        return f" ({numerals.percent(self.result.numbers.conf_level)} CI {inside})"

    def interval(self, low: str | None, high: str | None) -> str:
        if low is None and high is None:
            return ""
        if low is None:
            return self.bracket(f"up to {high}, with its lower limit unknown")
        return self.bracket(f"from {low}, with its upper limit unknown" if high is None else f"{low} to {high}")

    def value(self, factor: float = 1, unit: str = "", after: str = "") -> str:
        low, high = (None if end is None else self.number(end, factor) + unit for end in self.limits)
        return f"{self.number(self.estimate, factor)}{unit}{after}{self.interval(low, high)}"

    def difference(self, factor: float, unit: str, words: tuple[str, str] = ("lower", "higher")) -> str:
        """Such as "1.4 percentage points lower (95% CI 3.1 lower to 0.4 higher)"."""
        short = "%" if unit == "%" else ""
        text = f"{self.number(abs(self.estimate), factor)}{unit} {words[self.estimate >= 0]}"
        low, high = self.limits
        if low is None or high is None:
            ends = (
                None if end is None else f"{self.number(abs(end), factor)}{short} {words[end >= 0]}"
                for end in self.limits
            )
            return text + self.interval(*ends)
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
    relative = {"lift": 100.0, "attributable": 100.0, "percent": 1.0, "eyex": 1.0, "eydx": 100.0}
    if meaning.comparison in relative:
        return relative[meaning.comparison], "%"
    is_points = meaning.is_probability and meaning.comparison in ("difference", "dydx", "dyex")
    factor = 0.01 if meaning.comparison == "dyex" else 1.0
    return (100 * factor, POINTS) if is_points else (factor, "")


def _transformed(meaning: Meaning, noun: str) -> str:
    return f"transformed {noun}" if meaning.is_transformed else noun


def _prediction(row: _Row) -> str:
    is_percent = row.meaning.is_probability and not row.meaning.is_transformed
    subject = row.quantity if row.meaning.is_expectation else f"predicted {row.quantity}"
    return f"the {_transformed(row.meaning, subject)} {row.be} {row.value(100, '%') if is_percent else row.value()}"


def _reverse(row: _Row) -> str:
    """A percent change between two levels is not the same both ways."""
    if row.meaning.comparison != "percent" or row.changes[0].kind != "levels" or not -100 < row.estimate < math.inf:
        return ""
    back = 100 * (100 / (100 + row.estimate) - 1)
    return f"; the other way round, it is {row.number(abs(back))}% {'higher' if back > 0 else 'lower'}"


def _number_needed(row: _Row) -> str:
    how = " and ".join(map(row.change, row.changes))
    if math.isinf(row.estimate):
        return f"{how}, the {row.quantity} {row.be} the same, so the number needed to treat is infinite"
    low, high = (None if end is None else numerals.number(end, 1) for end in row.limits)
    limits = row.interval(low, high)
    if impact.passes_infinity(*row.limits):
        limits = row.bracket(f"from {low} {impact.THROUGH_INFINITY} {high}")
    needed, size = (numerals.number(value, 1) for value in (row.estimate, abs(row.estimate)))
    return (
        f"{how}, the number needed to treat for the {row.quantity} is {needed}{limits}: one "
        f"{'more' if row.estimate > 0 else 'fewer'} event in every {size}"
    )


def _attributable(row: _Row) -> str:
    names = " and ".join(row.meaning.title(change.variable) for change in row.changes)
    lows = " and ".join(f"{row.meaning.title(change.variable)} = {row.ends(change)[0]}" for change in row.changes)
    return (
        f"the fraction of the {row.quantity} attributable to {names} is {row.value(100, '%')}: "
        f"the share by which it would be lower with {lows} in every row"
    )


def _effect(row: _Row) -> str:
    if row.meaning.comparison == "nnt":
        return _number_needed(row)
    if row.meaning.comparison == "attributable" and not row.meaning.is_transformed:
        return _attributable(row)
    meaning, how = row.meaning, " and ".join(map(row.change, row.changes))
    is_relative_slope = meaning.comparison == "eydx" and row.changes[0].kind == "slope"
    if meaning.is_transformed or (meaning.comparison in _OTHER_MEASURES and not is_relative_slope):
        measure = _transformed(meaning, _OTHER_MEASURES.get(meaning.comparison, "effect"))
        if row.result.numbers and row.result.numbers.transform is np.exp:
            measure = _EXPONENTIATED.get(meaning.comparison, measure)
        return f"{how}, the {measure} for the {row.quantity} is {row.value()}"
    if meaning.comparison == "lift" and (row.values.get("predicted_lo") or 0) < 0:
        return (
            f"{how}, the relative change in the {row.quantity.rstrip(',')}, which is negative, is {row.value(100, '%')}"
        )
    if row.estimate == (1 if meaning.comparison == "ratio" else 0) and not row.values.get("std_error"):
        return f"{how}, the {row.quantity} {row.be} the same"
    if meaning.comparison == "ratio":
        return f"{how}, the {row.quantity} {row.be} {row.value(after=' times as high')}"
    return f"{how}, the {row.quantity} {row.be} {row.difference(*units(meaning))}{_reverse(row)}"


def _first_differences(row: _Row) -> str:
    if not row.meaning.first_differences or row.meaning.is_transformed:
        return ""
    values, second, (factor, unit) = row.meaning.first_differences[row.position], row.changes[1], units(row.meaning)
    if np.isnan(values).any():
        return ""
    low, high = (row.number(value, factor) for value in values)
    start, end = row.ends(second)
    return f": it is {low}{unit} at {row.meaning.title(second.variable)} = {start}, and {high} at {end}"


def _interaction(row: _Row) -> str:
    first, second = row.changes
    if row.meaning.comparison == "reri":
        return (
            f"{row.change(first)} and {row.change(second)}, the relative excess risk due to interaction (RERI) in the "
            f"{row.quantity} is {row.value()}, where 0 means that the two effects add"
        )
    if row.meaning.comparison == "ratio":
        size = row.value(after=" (transformed)" if row.meaning.is_transformed else " times as high")
        subject = f"the ratio of the {row.quantity} {row.change(first)}"
        return f"{subject} is {size} {row.change(second)}{_first_differences(row)}"
    size = row.value() if row.meaning.is_transformed else row.difference(*units(row.meaning))
    return (
        f"the change in the {row.quantity} {row.change(first)} is {size} {row.change(second)}{_first_differences(row)}"
    )


def _steepest(row: _Row) -> str:
    factor, unit = units(row.meaning)
    size = row.value(factor, after=f"{unit} {row.change(row.changes[0])}")
    return f"at its steepest, the {row.quantity} changes by {size}"


def _midpoint(row: _Row) -> str:
    share = numerals.percent(row.meaning.probability)
    value = row.value()
    if row.values.get(DATED["estimate"]) is not None:
        estimate, low, high = (
            "no limit" if row.values[key] is None else label(row.values[key]) for key in DATED.values()
        )
        value = estimate + (row.bracket(f"{low} to {high}") if row.limits != (None, None) else "")
    return f"the {row.quantity} reaches {share} at {row.meaning.title(row.values['term'])} = {value}"


def _named(row: _Row) -> str:
    meaning, term, (factor, unit) = row.meaning, row.shown["term"], units(row.meaning)
    subject = f"the estimate of {term}"
    if meaning.verb == "coefficients" and row.position not in meaning.ancillary_rows:
        outcome = "" if row.values.get("outcome") is None else f" for the outcome {label(row.shown['outcome'])}"
        equation = f" in the {row.values['equation']} equation" if "equation" in row.values else ""
        noun = "exponentiated coefficient" if meaning.comparison == "ratio" else "coefficient"
        subject = f"the {noun} of {term}{outcome}{equation}"
    elif meaning.comparison == "equation" and "=" in re.sub(r"\([^()]*\)", "", term):
        subject = f"in {term}, the left side minus the right"
    p_value = row.values.get("p_value")
    tested = "" if p_value is None or meaning.verb != "hypotheses" else f", {numerals.p_clause(p_value)}"
    return f"{subject} is {row.value(factor, after=unit)}{tested}"


_CLAUSES = {"predictions": _prediction, "interactions": _interaction, "max_slopes": _steepest, "midpoint": _midpoint}
_CLAUSES |= dict.fromkeys(("coefficients", "hypotheses", "curve"), _named)


def _as_real_change(row: _Row) -> str | None:
    """Where a slope per unit would mislead."""
    known = row.result.real_changes
    if known is None or (real := known.get(row.values["term"])) is None:
        return None
    position = row.position - (row.result["term"] == row.values["term"]).arg_true()[0]
    change, (factor, unit) = _row(real.result, position), units(row.meaning)
    if change.estimate is None:
        return None
    size = f"{change.change(change.changes[0])} ({real.ends}), the {row.quantity} {row.be} "
    slope = f"{row.number(row.estimate, factor)}{unit} {row.change(row.changes[0])}"
    return capital(f"{row.context}{size}{change.difference(factor, unit)}. The slope varies, and averages {slope}.")


def _row(result: Result, position: int) -> _Row:
    return _Row(result, result.to_polars().row(position, named=True), position)


def _sentence(row: _Row) -> str:
    if row.estimate is None:
        name = " ".join(label(row.shown[key]) for key in ("term", "contrast") if key in row.values)
        return capital(f"{row.context}there is no estimate{f' for {name}' if name else ''}; see the notes.")
    return _as_real_change(row) or capital(f"{row.context}{_CLAUSES.get(row.meaning.verb, _effect)(row)}.")


def _summary(row: _Row) -> str:
    """Of many rows. `row` holds their counts, with their mean as its estimate."""
    values, (factor, unit), is_prediction = row.values, units(row.meaning), row.meaning.verb == "predictions"
    sign = ""
    if is_prediction and unit:
        sign, unit = "%", ""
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


def _is_summarised(result: Result, most: int) -> bool:
    return result.meaning.per_row and len(result) > most and not result.meaning.is_transformed


def _test_values(joint: Result) -> str:
    statistic, dof, p_value = joint.to_polars().row(0)
    return (
        f"{statistic:.2f} on {dof} degrees of freedom ({layout.joint_distribution(joint.meaning)}), "
        f"{numerals.p_clause(p_value)}"
    )


def about_rows(result: Result, positions: Iterable[int]) -> list[str]:
    return [_sentence(_row(result, position)) for position in positions]


def about_range(result: Result, positions: list[int], joint: Result | None) -> str:
    """One sentence for the many rows of one term, with their joint test."""
    estimates, first = result["estimate"].gather(positions), _row(result, positions[0])
    term, (factor, unit) = first.shown["term"], units(result.meaning)
    tested = "They have no joint test." if joint is None else f"Their joint test gives {_test_values(joint)}."
    if estimates.null_count() == len(estimates):
        return f"There are no estimates for {term}; see the notes."

    def end(index: int | None, unit: str) -> str:
        row = _row(result, positions[index or 0])
        where = [label(row.shown[key]) for key in ("contrast", "outcome") if key in row.values]
        where += filter(None, [row.settings((*row.meaning.by, *row.meaning.at))])
        return f"{row.number(row.estimate, factor)}{unit} ({'; '.join(where)})"

    count = result["contrast"].gather(positions).n_unique()
    noun = "interaction effects" if result.meaning.verb == "interactions" else "contrasts"
    return (
        f"The {count:,} {noun} of {term} in the {result.meaning.noun} run from {end(estimates.arg_min(), '')} to "
        f"{end(estimates.arg_max(), unit)}. {tested}"
    )


def _about_groups(result: Result) -> Iterator[str]:
    for _, rows in result.to_polars().with_row_index().group_by("group", "term", maintain_order=True):
        ranked = rows.sort("estimate")["index"]
        low, high = _row(result, ranked[0]), _row(result, ranked[-1])
        ends = [f"{own.number(own.estimate)} ({own.shown['level']})" for own in (low, high)]
        text = (
            f"Over the {len(rows):,} groups of {low.shown['group']}, the effects for {low.shown['term']} on the "
            f"{result.meaning.noun} run from {ends[0]} to {ends[1]}."
        )
        if rows["conf_low"].null_count() < len(rows):
            above, below = (rows["conf_low"] > 0).sum(), (rows["conf_high"] < 0).sum()
            text += f" The intervals of {above:,} lie above 0, and those of {below:,} below."
        yield text


def findings(result: Result, most: int = MOST_SENTENCES) -> list[str]:
    """A sentence for each of the first rows."""
    if result.meaning.verb == "joint":
        return [f"The joint test gives {_test_values(result)}."]
    if result.meaning.verb == "group_effects":
        return list(_about_groups(result))
    if _is_summarised(result, most):
        return list(_summaries(result))
    return about_rows(result, range(min(len(result), most)))


def remainder(result: Result, most: int = MOST_SENTENCES) -> list[str]:
    """The sentence, if one is needed, that counts the rows which `findings` left out."""
    if len(result) <= most or _is_summarised(result, most) or result.meaning.verb == "group_effects":
        return []
    return [f"The table has {len(result) - most:,} more."]


def scope(result: Result) -> str:
    """The population, what is held fixed, and what kind of statement all this is."""
    meaning, population, lines = result.meaning, result.meaning.population, []
    if meaning.averaged_over and meaning.per_row:
        population = ""
    elif meaning.averaged_over and meaning.by:
        population = f"averaged within its group, out of {meaning.averaged_over}"
    subject = "Each figure is" if len(result) > 1 else "This is"
    if meaning.held:
        start = f"{population}," if population else "computed"
        lines.append(f"{subject} {start} with the other predictors held {meaning.held}.")
    elif population:
        lines.append(f"{subject} {population}.")
    if meaning.random:
        lines.append(random.sentence(meaning))
    if meaning.verb not in ("predictions", "midpoint", "joint", "curve"):
        lines.append(_ASSOCIATIONS)
    return " ".join(lines)


def explain(result: Result) -> str:
    lines = [*findings(result), *remainder(result), scope(result), *(f"Note: {note}" for note in result.notes)]
    return numerals.Text("\n".join(printable(line) for line in lines if line))
