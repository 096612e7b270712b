"""The table of a model's coefficients."""

import dataclasses

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.variables import level_series
from slopewise.design.expressions import Function
from slopewise.design.terms import Categorical, Component
from slopewise.errors import SlopewiseError, require_choice
from slopewise.estimates.combinations import ITSELF, LO, Symbolic
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.meaning import Regressor
from slopewise.estimates.numbers import Numbers, check_conf_level, critical_value
from slopewise.estimates.result import Result
from slopewise.estimates.rubin import Matching, pool
from slopewise.estimates.scales import CORRELATION, PLAIN, RATIO
from slopewise.estimates.spread import DeltaMethod
from slopewise.families.equations import Intercept
from slopewise.fitting.saved_fit import SavedFit
from slopewise.inference.alpha_limits import alpha_limits
from slopewise.inference.pooling import own_label, partial_notes, pooled_notes, shortage_notes
from slopewise.inference.profile import profile_columns, refuse_profile
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import LINK
from slopewise.predictors.quoting import Quoted
from slopewise.runtime.parallel import numerics
from slopewise.sampling.covariance import explaining_nulls

# Each coefficient takes some fifty passes over the rows, and a pass grows with the square of their number.
_MOST_PROFILED = 1e8
_PROFILED = "Limits and p-values are from the profile {}likelihood."
_NO_ROWS = "These are Wald's limits. For those of the penalised likelihood, load the model with its data."
_TOO_LARGE = "These are Wald's limits, for speed. limits='profile' gives those of the penalised likelihood."


def _level(model: FittedModel, part: Component, column: int) -> str | None:
    if isinstance(part, Categorical):
        return part.levels[column]
    if part.width is None:  # a 0/1 variable is a factor to the reader, once its values have names
        variable = model.variables.get(part.label)
        return "1" if variable and variable.kind == "binary" and variable.name in model.labels.levels else None
    return part.suffixes[column] if part.suffixes else str(column + 1)


def regressors(model: FittedModel) -> dict[str, Regressor]:
    """By the name of the column."""
    found = {}
    for design in model.specification.designs:
        for group in design.groups:
            parts = tuple(part.label for part in group.parts)
            variables = frozenset(name for part in group.parts for name in part.variables)
            for column, pick in zip(group.columns, group.picks, strict=True):
                levels = tuple(_level(model, *pair) for pair in zip(group.parts, pick, strict=True))
                found[design.names[column]] = Regressor(parts, levels, variables, group.reference)
    return found


def profiled_columns(model: FittedModel, limits: str | None, conf_level: float) -> tuple[dict[str, Array], list[Note]]:
    """The columns that replace Wald's, if any, and the note that says so."""
    fit, sample, covariance = model.fit, model.sample, model.covariance
    is_firth = fit is not None and fit.is_firth
    note = Note(Topic.PROFILE_LIMITS, _PROFILED.format("penalised " if is_firth else ""))
    if isinstance(fit, SavedFit) and fit.profile and limits in (None, "profile") and conf_level == 0.95:
        return dict(fit.profile), [note]
    if limits is None:
        if not is_firth or covariance is None or not covariance.is_model_based:
            return {}, []
        if sample is None:
            return {}, [Note(Topic.PROFILE_LIMITS, _NO_ROWS)]
        if sample.compact.size * max(model.specification.size, 10) ** 3 > _MOST_PROFILED:
            return {}, [Note(Topic.PROFILE_LIMITS, _TOO_LARGE)]
    elif require_choice("limits", limits, ("wald", "profile")) == "wald":
        return {}, []
    refuse_profile(model)
    if model.family.is_least_squares:  # Student's limits are those of the profile
        return {}, []
    with numerics():
        columns = profile_columns(model, conf_level)
    return columns, [note]


def _numbers(model: FittedModel, conf_level: float) -> Numbers:
    quoted, covariance, spread = Quoted(model.predictor.of_coefficients), model.covariance, None
    components = model.predictor.components
    values = np.append(quoted.estimates(), [own.value for own in components])
    if covariance is not None:
        gradients = quoted.changes(model.predictor.coefficient_changes(covariance.root))
        gradients = np.vstack([gradients, *(own.gradient @ covariance.root for own in components)])
        gradients = gradients * np.where(np.isfinite(values), 1, np.nan)[:, None]
        spread = DeltaMethod(Gradients(gradients), covariance.variance)
    return Numbers(values, spread, conf_level)


def _cautions(model: FittedModel, numbers: Numbers) -> list[str]:
    own = model.covariance
    return [] if own is None else [*own.notes, *explaining_nulls(own.null_notes, numbers)]


def _names(model: FittedModel) -> list[tuple[object, ...]]:
    """Of its coefficients. The first equation is the same one, under another name, where a family became simpler."""
    equations = model.specification.equations
    listed = Quoted(model.predictor).coefficients
    names = [(equations[each.equation].name if each.equation else None, each.outcome, each.term) for each in listed]
    return [*names, *((own.term,) for own in model.predictor.components)]


def _pooled(model: FittedModel, conf_level: float) -> tuple[Numbers, list[str]]:
    listed, places = Quoted(model.predictor).coefficients, {name: place for place, name in enumerate(_names(model))}
    fewest_dropped = min(Quoted(each.predictor.of_coefficients).is_dropped.sum() for each in model.imputations)
    parts, matched = [], []
    for each in model.imputations:
        quoted, numbers, names = Quoted(each.predictor.of_coefficients), _numbers(each, conf_level), _names(each)
        if quoted.is_dropped.sum() > fewest_dropped:
            # Without a reference level, say, the other levels' coefficients would be against another one.
            jacobian = quoted.changes(np.eye(each.specification.size))
            settled = quoted.regression.estimable(quoted.values, jacobian, True)[0]
            numbers = dataclasses.replace(numbers, estimate=np.append(settled, numbers.estimate[len(settled) :]))
        rows = np.flatnonzero([name in places for name in names])
        parts.append(numbers.combined(rows[:, None], ITSELF, RATIO))
        matched.append(np.array([places[names[row]] for row in rows]))
    matching, is_ratio = Matching(matched, len(places)), [each.role is Intercept.LOGARITHM for each in listed]
    for own in zip(*(each.predictor.components for each in model.imputations), strict=True):
        is_ratio.append(all(each.kind == "sd" and each.value > 0 for each in own))
    numbers = pool(parts, matching, is_ratio=np.array(is_ratio))
    notes = pooled_notes([_cautions(each, own) for each, own in zip(model.imputations, parts, strict=True)])
    notes += [*partial_notes(parts, matching), *shortage_notes(numbers, len(parts))]
    return dataclasses.replace(numbers, scale=PLAIN), notes


def coefficient_table(
    model: FittedModel, exponentiate: bool = False, conf_level: float = 0.95, limits: str | None = None
) -> Result:
    if model.predictor.is_black_box:
        raise SlopewiseError("A black box has no coefficients. Ask for its effects, as with sw.avg_slopes(model).")
    listed, meaning = Quoted(model.predictor).coefficients, model.meaning("coefficients", LINK)
    if model.imputations:
        numbers, cautions = _pooled(model, check_conf_level(conf_level))
        meaning = dataclasses.replace(meaning, errors=own_label(model))
    else:
        numbers = _numbers(model, check_conf_level(conf_level))
        cautions = _cautions(model, numbers)
    components = model.predictor.components
    roles = np.array([*(each.role for each in listed), *(own.kind for own in components)], dtype=object)
    plain = numbers
    of_alpha, about_alpha = alpha_limits(model, numbers)
    if (is_positive := roles == Intercept.LOGARITHM).any():
        # Its limits are built on the log scale, and it has no test of 0, which is the edge of its range.
        numbers = _either(is_positive, dataclasses.replace(numbers, scale=RATIO, null=np.nan), numbers)
    if components:
        numbers = _either(roles == "cor", dataclasses.replace(plain, scale=CORRELATION, null=np.nan), numbers)
        correlated = {(own.groups, name) for own in components if own.kind == "cor" for name in own.columns}
        are_correlated = [False] * len(listed) + [(own.groups, own.columns[0]) in correlated for own in components]
        numbers = _either(roles == "sd", _as_deviations(plain, np.array(are_correlated)), numbers)
        titles = {own.term: own.title(model.codebook) for own in components}
        meaning = dataclasses.replace(meaning, titles={**meaning.titles, **titles}, components=len(components))
    profiled, notes = profiled_columns(model, limits, conf_level)
    if of_alpha is not None:
        ends = {end: profiled.get(end, numbers.columns()[end]) for end in ("conf_low", "conf_high")}
        profiled |= {end: np.append(own[:-1], last) for (end, own), last in zip(ends.items(), of_alpha, strict=True)}
    if exponentiate:
        with np.errstate(over="ignore"):
            for end in profiled.keys() & {"conf_low", "conf_high"}:
                profiled[end] = np.where(roles == Intercept.ORDINARY, np.exp(profiled[end]), profiled[end])
        ratios = numbers.mapped(Symbolic(Function("exp", LO)), RATIO)
        numbers = _either(roles != Intercept.ORDINARY, numbers, ratios)
        meaning = dataclasses.replace(meaning, comparison="ratio", random="within" if components else "")
    ancillary_rows = frozenset(np.flatnonzero(roles != Intercept.ORDINARY).tolist())
    meaning = dataclasses.replace(meaning, ancillary_rows=ancillary_rows, regressors=regressors(model))
    keys = [pl.Series("term", [*(each.term for each in listed), *(own.term for own in components)], dtype=pl.String)]
    if any(each.outcome is not None for each in listed):
        keys.insert(0, level_series("outcome", tuple(each.outcome for each in listed)))
    if model.family.is_in_parts:
        keys.insert(0, pl.Series("equation", [model.specification.equations[each.equation].name for each in listed]))
        meaning = dataclasses.replace(meaning, quantity=f"model of {model.outcome.subject}")
    numbers = dataclasses.replace(numbers, adjusted=profiled)
    return Result.of(keys, numbers, meaning, (*model.notes, *cautions, *notes, *about_alpha))


def _as_deviations(numbers: Numbers, are_correlated: Array) -> Numbers:
    """Limits for standard deviations, on the log scale while the plain ones stay above 0.

    Past that they run from 0, and the upper one grows as the root of the variance's error, since that stays finite.
    That error can vanish where a correlation nears 1, so for those that `are_correlated` (estimates,) the upper limit
    is at least the plain one.
    """
    with np.errstate(all="ignore"):
        reach = critical_value(numbers.conf_level, numbers.dof) * numbers.std_error / numbers.estimate
        low = numbers.estimate * np.where(reach > 1, 0, np.exp(-reach))
        high = numbers.estimate * np.where(reach > 1, np.e * np.sqrt(reach), np.exp(reach))
        high = np.where(are_correlated, np.maximum(high, numbers.estimate * (1 + reach)), high)
    return Numbers(numbers.estimate, numbers.spread, numbers.conf_level, null=np.nan).with_columns(
        conf_low=low, conf_high=high
    )


def _either(is_first: Array, first: Numbers, second: Numbers) -> Numbers:
    """The rows of `first` where the (estimates,) say so, and else those of `second`, each as it is on its own scale."""
    if not is_first.any():
        return second
    spread = second.spread
    if isinstance(spread, DeltaMethod) and isinstance(first.spread, DeltaMethod):
        gradients = np.where(is_first[:, None], first.spread.gradients.take(), spread.gradients.take())
        spread = DeltaMethod(Gradients(gradients), spread.variance)
    own, others = first.columns(), second.columns()
    columns = {name: np.where(is_first, own[name], others[name]) for name in own}
    settled = {name: columns[name] for name in ("statistic", "p_value", "conf_low", "conf_high")}
    return dataclasses.replace(second, estimate=columns["estimate"], spread=spread, settled=settled)
