"""How a variable is changed: the `variables` argument."""

import dataclasses
import functools
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError, require_choice
from slopewise.estimates.contrasts import SCHEMES, pairs
from slopewise.estimates.meaning import Change
from slopewise.model import FittedModel
from slopewise.predictors.scenarios import UNCHANGED, Scenarios
from slopewise.questions.grids import moments_of, quantiles_of, variable_of
from slopewise.sources.date_text import resembles_time
from slopewise.sources.dates import TIME_TYPES, Clock
from slopewise.sources.table import level_text

SPREADS = ("sd", "2sd", "iqr", "minmax")
_PERCENT = re.compile(r"([-+]?[0-9]+\.?[0-9]*)%")
_TWO = np.array([[0, 1]])


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Each row of `inputs` names the scenarios of one contrast, whose weighted sum is a difference or a slope."""

    term: str
    labels: list[str]
    changes: list[tuple[Change, ...]]
    scenarios: Scenarios
    inputs: Array
    weights: tuple[float, ...] = (-1.0, 1.0)
    wrt: tuple[str, ...] = ()


def chosen(model: FittedModel, variables: Any) -> dict[str, Any]:
    """Names, each with its `how` or None."""
    if variables is None:
        found = dict.fromkeys(model.predictor.explanatory)
    elif isinstance(variables, Mapping):
        found = dict(variables)
    else:
        names = variables if isinstance(variables, Iterable) and not isinstance(variables, str) else [variables]
        found = {variable_of(model, name).name: None for name in names}
    if not found:
        raise SlopewiseError(
            "There is no variable to change. Name one in variables=, or add a predictor to the formula."
        )
    return {variable_of(model, name).name: how for name, how in found.items()}


def _rounded(value: float, scale: float) -> str:
    """A computed value, to five digits of the distance that it spans."""
    return level_text(round(value, max(0, 4 - int(np.floor(np.log10(scale))))) if scale else value)


def _between(variable: Variable, low: float, high: float, texts: tuple[str, str]) -> Contrasts:
    change = Change(variable.name, "levels" if variable.is_discrete else "values", *texts)
    scenarios = Scenarios(2, {variable.name: np.array([low, high])})
    return Contrasts(variable.name, [f"{texts[1]} - {texts[0]}"], [(change,)], scenarios, _TWO)


def _given_pair(variable: Variable, how: Any) -> Contrasts:
    values = list(how) if isinstance(how, Iterable) and not isinstance(how, Mapping | set) else []
    if len(values) != 2:
        options = f"one of {', '.join(SCHEMES)}" if variable.is_discrete else f"a step, one of {', '.join(SPREADS)}"
        raise SlopewiseError(f"The change for {variable.name} is {how!r}. Give {options}, or two values [from, to].")
    low, high = map(variable.encode, values)
    if variable.clock:
        return _between(variable, low, high, (variable.clock.text(low), variable.clock.text(high)))
    shown = [variable.levels[int(value)] if variable.kind == "factor" else value for value in (low, high)]
    return _between(variable, low, high, (level_text(shown[0]), level_text(shown[1])))


def _levels(variable: Variable, scheme: str) -> Contrasts:
    inputs = pairs(require_choice(f"comparison of {variable.name}", scheme, SCHEMES), len(variable.levels))
    texts = [level_text(level) for level in variable.levels]
    changes = [Change(variable.name, "levels", texts[low], texts[high]) for low, high in inputs.tolist()]
    codes = np.arange(len(texts), dtype=np.intp if variable.kind == "factor" else float)
    labels = [f"{change.high} - {change.low}" for change in changes]
    return Contrasts(
        variable.name, labels, [(c,) for c in changes], Scenarios(len(texts), {variable.name: codes}), inputs
    )


def standard_deviation(model: FittedModel, variable: Variable) -> float:
    return moments_of(model, variable.name, f"The spread of {variable.name}")[1]


def _spread(model: FittedModel, variable: Variable, how: str) -> Contrasts:
    moments, sd = moments_of(model, variable.name, job := f"The spread of {variable.name}")
    if require_choice(f"change of {variable.name}", how, SPREADS) == "iqr":
        low, high = quantiles_of(model, variable.name, [0.25, 0.75], job)
    elif how == "minmax":
        low, high = moments.low, moments.high
    else:
        half = sd if how == "2sd" else sd / 2
        low, high = moments.mean - half, moments.mean + half
    if variable.clock:
        return _between(variable, low, high, (variable.clock.text(low, sd), variable.clock.text(high, sd)))
    return _between(variable, low, high, (_rounded(low, sd), _rounded(high, sd)))


def step(name: str, size: float, centered: bool, label: str | None = None) -> Contrasts:
    if not np.isfinite(size) or size == 0:
        raise SlopewiseError(f"The step for {name} is {size!r}. Give a finite number other than 0.")
    steps = np.array([-size / 2, size / 2] if centered else [0.0, size])
    text = level_text(abs(size)) if label is None else _rounded(abs(size), abs(size))
    label = label or f"{'+' if size > 0 else '-'}{text}"
    return Contrasts(
        name,
        [label],
        [(Change(name, "step", high=text, size=size),)],
        Scenarios(2, moves={name: (np.ones(2), steps)}),
        _TWO,
    )


def _percent(name: str, percent: float, centered: bool) -> Contrasts:
    if percent <= -100 or percent == 0:
        raise SlopewiseError(f"The change for {name} is {percent:g}%. Give one above -100%, other than 0.")
    factors = (1 + percent / 100) ** np.array([-0.5, 0.5] if centered else [0, 1])
    change = Change(name, "percent", high=level_text(abs(percent)), size=percent)
    return Contrasts(name, [f"{percent:+g}%"], [(change,)], Scenarios(2, moves={name: (factors, np.zeros(2))}), _TWO)


def _step_in_days(name: str, how: Any, centered: bool) -> Contrasts:
    duration = Clock("duration")
    days = duration.encode(how, f"The step for {name}") if isinstance(how, (str, *TIME_TYPES)) else float(how)
    contrasts, text = step(name, days, centered), duration.text(days)
    return dataclasses.replace(contrasts, labels=[f"+{text}" if days > 0 else text])


def discrete(model: FittedModel, name: str, how: Any = None, centered: bool = False) -> Contrasts:
    variable = variable_of(model, name)
    if variable.is_discrete:
        is_unit_step = variable.kind == "binary" and isinstance(how, numbers.Real) and how == 1
        how = "reference" if how is None or is_unit_step else how
        found = _levels(variable, how) if isinstance(how, str) else _given_pair(variable, how)
        # A dummy's siblings are set here, so that `at` yields for the whole factor.
        fixed = model.specification.links.cleared(found.scenarios.fixed)
        return dataclasses.replace(found, scenarios=Scenarios(found.scenarios.count, fixed))
    if variable.clock and (how is None or isinstance(how, (numbers.Real, *TIME_TYPES)) or resembles_time(how)):
        return _step_in_days(name, 1 if how is None else how, centered)
    if how is None or isinstance(how, numbers.Real):
        return step(name, 1.0 if how is None else float(how), centered)
    if not isinstance(how, str):
        return _given_pair(variable, how)
    percent = _PERCENT.fullmatch(how)
    if percent and variable.clock and variable.clock.kind != "duration":
        raise SlopewiseError(f"{name} is a {variable.clock.kind}, so it cannot change by {how}. Give a step in days.")
    return _percent(name, float(percent[1]), centered) if percent else _spread(model, variable, how)


def derivative(name: str, label: str = "dY/dX") -> Contrasts:
    return Contrasts(name, [label], [(Change(name, "slope"),)], UNCHANGED, np.zeros((1, 1), dtype=int), (1.0,), (name,))


def finite_slope(name: str, eps: float, label: str) -> Contrasts:
    """The third scenario is the row itself, by whose prediction and value an elasticity is scaled."""
    scenarios = Scenarios(3, moves={name: (np.ones(3), np.array([-eps / 2, eps / 2, 0]))})
    return Contrasts(
        name, [label], [(Change(name, "slope"),)], scenarios, np.array([[0, 1, 2]]), (-1 / eps, 1 / eps, 0.0)
    )


def _cross(first: Contrasts, second: Contrasts, joiner: str) -> Contrasts:
    """Crosses the contrasts of the two, and their scenarios."""
    term = f"{first.term}{joiner}{second.term}"
    if second.term in first.scenarios.fixed:
        raise SlopewiseError(
            f"{first.term} and {second.term} code levels of one factor, so no row can change in both. Ask for each."
        )
    size = max(len(first.labels) * len(second.labels), first.scenarios.count * second.scenarios.count)
    limits.GRID_CELLS.check(size, f"Crossing {term}", "Compare fewer levels or variables.")
    inputs = first.inputs[:, None, :, None] * second.scenarios.count + second.inputs[None, :, None, :]
    return Contrasts(
        term,
        [f"{one}, {other}" for one in first.labels for other in second.labels],
        [one + other for one in first.changes for other in second.changes],
        first.scenarios.crossed(second.scenarios),
        inputs.reshape(len(first.labels) * len(second.labels), -1),
        tuple(np.outer(first.weights, second.weights).ravel()),
        first.wrt + second.wrt,
    )


def interaction(first: Contrasts, second: Contrasts) -> Contrasts:
    return _cross(first, second, ":")


def _both(first: Contrasts, second: Contrasts) -> Contrasts:
    crossed = _cross(first, second, ", ")
    used, inputs = np.unique(crossed.inputs[:, [0, -1]], return_inverse=True)
    return Contrasts(crossed.term, crossed.labels, crossed.changes, crossed.scenarios.take(used), inputs.reshape(-1, 2))


def all_at_once(each: Iterable[Contrasts]) -> Contrasts:
    return functools.reduce(_both, each)
