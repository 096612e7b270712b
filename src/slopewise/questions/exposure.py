"""One exposure as a paper reports it: crude beside adjusted, and within subgroups."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.arrays import Array
from slopewise.builders.any_model import as_model
from slopewise.builders.refit import Product, quoted, refit
from slopewise.data.block import GROUP, OUTCOME, Block
from slopewise.data.groups import Segments, sum_by
from slopewise.errors import SlopewiseError, checks_keywords
from slopewise.estimates.exposure import Row
from slopewise.estimates.numbers import STATISTICS
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.inference.vcov import Bootstrap, Drawn, NoErrors, Supplied, parse_vcov
from slopewise.notes import Note, Topic
from slopewise.predictors.base import RESPONSE
from slopewise.public.estimates import Estimates
from slopewise.public.exposure import Exposure
from slopewise.public.model import Model
from slopewise.questions import contrasts
from slopewise.questions.contrasts import Contrasts
from slopewise.questions.domain import find_domain
from slopewise.questions.effects import avg_comparisons
from slopewise.questions.grids import sample_of
from slopewise.questions.hypotheses import hypotheses
from slopewise.questions.impact import has_risks
from slopewise.questions.link_scale import moderators
from slopewise.questions.options import group_names
from slopewise.questions.predictions import avg_predictions
from slopewise.questions.question import Setting
from slopewise.questions.ratios import has_odds, odds_ratios
from slopewise.sources.table import level_text

_SUBGROUP_LEVELS = limits.Limit(30, "levels")
_LABELS = ("model", "subgroup", "level", "term", "contrast", "measure")
_COUNTS = ("events_exposed", "n_exposed", "events_unexposed", "n_unexposed")
_SCHEMA = {
    **dict.fromkeys(_LABELS, pl.String),
    **dict.fromkeys((*STATISTICS, "df", "missing_information", "p_interaction", "p_product"), pl.Float64),
    **dict.fromkeys(_COUNTS, pl.Int64),
}
_COMPARISONS = {"odds_ratio": "lnor"}


def _sum_events(block: Block, segments: Segments) -> Array:
    return segments.sum(np.array([block.columns[OUTCOME] * block.counts(), block.counts()]))


def _statistics(result: Estimates) -> list[Row]:
    """Of each row. A log odds ratio is exponentiated."""
    rows = result.to_polars().select(name for name in (*STATISTICS, "df", "missing_information") if name in result)
    if result.meaning.comparison == "lnor":
        error = pl.col("std_error") * pl.col("estimate").exp()
        rows = rows.with_columns(error, pl.col("estimate", "conf_low", "conf_high").exp())
    return rows.to_dicts()


@dataclass
class _Analysis:
    """The change of the exposure, settled once, and what has been found about it."""

    name: str
    how: Any
    pairs: Contrasts
    options: dict[str, Any]
    rows: list[Row] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    titles: dict[str, str] = dataclasses.field(default_factory=dict)  # of the subgroup variables
    levels: dict[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)  # the labels of their levels

    @property
    def values(self) -> Array:
        """(scenarios,): the exposure's codes or numbers."""
        return self.pairs.scenarios.fixed[self.name]

    def compare(self, model: Model, measure: str, **more: Any) -> Estimates:
        comparison = _COMPARISONS.get(measure, measure)
        return avg_comparisons(model, {self.name: self.how}, comparison=comparison, **self.options, **more)

    def counts(self, model: Model, subgroup: str | None = None) -> dict[tuple[Any, int], Row]:
        """By subgroup level and contrast: all the rows of the fit, without their sampling weights."""
        variable = model.variables[self.name]
        if not variable.is_discrete or model.specification.links.siblings([self.name]):  # whose 0 is several levels
            return {}
        options: Any = {**self.options, "by": [*filter(None, [subgroup]), self.name], "wts": None, "where": None}
        del options["random"]
        domain = find_domain(model, Setting.of(model, options, averaged=True).rows)
        rows = sample_of(model, "exposure").observations(domain.population.rows)
        found = sum_by(rows, GROUP, domain.population.groups or 1, _sum_events, 1 << 15)
        sums = np.zeros((domain.population.groups or 1, 2), dtype=int)
        sums[found.ids] = np.round(found.sums / len(model.fits))
        has_events = model.outcome.event is not None and not model.outcome.is_proportion
        levels, counts = domain.levels[subgroup] if subgroup else (None,), {}
        for level, own in zip(levels, sums.reshape(len(levels), -1, 2), strict=True):
            for index, pair in enumerate(self.values[self.pairs.inputs].astype(int)):
                row = dict(zip(_COUNTS, own[pair[::-1]].ravel().tolist(), strict=True))
                counts[None if level is None else level_text(level), index] = (
                    row if has_events else {key: row[key] for key in _COUNTS[1::2]}
                )
        return counts

    def add_overall(self, label: str, model: Model, measures: Sequence[str], *, with_conditional: bool) -> None:
        at = {self.name: model.variables[self.name].decode(self.values).to_list()}
        risks, counts = _statistics(avg_predictions(model, at=at, **self.options)), self.counts(model)
        found = {
            measure: [risks[index] | {"statistic": None, "p_value": None} for index in self.pairs.inputs[:, side]]
            for measure, side in (("exposed", 1), ("unexposed", 0))
        }
        for measure in measures:
            result = self.compare(model, measure)
            found[measure] = _statistics(result)
            if measure != "nnt":
                self.notes += result.notes
            if measure == "attributable":  # it has a row for each low value, which the last of its contrasts takes
                lows = self.pairs.inputs[:, 0].tolist()
                by_low = dict(zip(dict.fromkeys(lows), found[measure], strict=True))
                found[measure] = [{} if low in lows[i + 1 :] else by_low[low] for i, low in enumerate(lows)]
            if measure == "odds_ratio" and with_conditional:
                conditional = odds_ratios(model, {self.name: self.how}, **self.options)
                found["conditional_odds_ratio"] = _statistics(conditional)
        for index, contrast in enumerate(self.pairs.labels):
            shared = {"model": label, "contrast": contrast, **counts.get((None, index), {})}
            self.rows += [shared | {"measure": key} | own[index] for key, own in found.items() if own[index]]

    def _p_value(self, subgroup: str, tested: Any, hypothesis: Any) -> float | None:
        if isinstance(self.options["vcov"], NoErrors):
            return None
        try:
            return hypotheses(tested, hypothesis, joint=True)["p_value"][0]
        except SlopewiseError as error:
            self.notes.append(Note(Topic.NULLS, f"A test of interaction with {subgroup} is null. {error}"))
            return None

    def _same_in_all(self, subgroup: str, result: Estimates, rows: Array) -> float | None:
        """The p-value for one effect in the subgroups at `rows`, of those that have an error."""
        rows = rows[result["std_error"].gather(rows).is_not_null().to_numpy()]
        if len(rows) < 2:
            return None
        weights = np.eye(len(result))
        return self._p_value(subgroup, result, weights[rows[1:]] - weights[rows[0]])

    def add_subgroups(self, label: str, model: Model, subgroup: str, measures: Sequence[str]) -> None:
        model, products = _with_interaction(model, self.name, subgroup)
        terms = [":".join(part.label for part in product) for product in products]
        shared = {"model": label, "subgroup": subgroup, "p_product": self._p_value(subgroup, model, terms)}
        counts = self.counts(model, subgroup)
        for measure in measures:
            result = self.compare(model, measure, by=subgroup)
            tested = self.compare(model, "lnratio", by=subgroup) if measure == "ratio" else result
            (key,), found = result.meaning.by, _statistics(result)
            for index, rows in enumerate(np.arange(len(result)).reshape(len(self.pairs.labels), -1)):
                test = {"measure": measure, "p_interaction": self._same_in_all(subgroup, tested, rows)}
                for row in rows.tolist():
                    level = level_text(result[key][row])
                    labels = {"level": level, "contrast": self.pairs.labels[index]}
                    self.rows.append(shared | test | labels | found[row] | counts.get((level, index), {}))
        self.titles[subgroup] = result.meaning.titles.get(key, subgroup)
        self.levels[subgroup] = result.meaning.level_labels(key)
        if label == "adjusted":
            new = [note for note in result.notes if note not in self.notes]
            self.notes += [Note(getattr(n, "topic", Topic.FIT), f"By {self.titles[subgroup]}: {n}") for n in new]


def _own_columns(model: Model, name: str) -> list[str]:
    """The variable, the other dummies of its factor, and the columns that are functions of those alone."""
    links = model.specification.links
    direct = [name, *links.siblings([name])]
    return direct + [own for own in links.following(direct, direct) if links.behind([own]) <= set(direct)]


def _own_terms(model: Model, name: str) -> list[Product]:
    """Those in this variable alone, such as a number and its square."""
    products, columns = model.specification.designs[0].products, set(_own_columns(model, name))
    return [own for own in products if own and all(part.variables <= columns for part in own)]


def _with_own_terms(model: Model, name: str) -> Model:
    if _own_terms(model, name):
        return model
    variable, source = model.variables.get(name), sample_of(model, "exposure").rows.source
    is_coded = variable.of_numbers if variable else source.kind(name) == "number"
    return refit(model, add=f"C({quoted(name)})" if is_coded else quoted(name))


def _with_interaction(model: Model, name: str, subgroup: str) -> tuple[Model, list[Product]]:
    model = functools.reduce(_with_own_terms, (name, subgroup), model)
    products = [own + other for own in _own_terms(model, name) for other in _own_terms(model, subgroup)]
    return refit(model, products=products), products


def _check_subgroup(model: Model, name: str, subgroup: str) -> None:
    rows, variable = sample_of(model, "exposure").rows, model.variables.get(subgroup)
    if subgroup in (*_own_columns(model, name), model.outcome.column):
        role = "outcome" if subgroup == model.outcome.column else "exposure"
        raise SlopewiseError(f"{subgroup} is the {role}, so it cannot also define subgroups. Choose another column.")
    remedy = "Add a column of a few groups to the table, and name that in subgroups"
    if variable and not variable.is_discrete:
        raise SlopewiseError(f"{subgroup} is a number in the model, so it has no subgroups. {remedy}.")
    count = sum(level is not None for level in rows.with_factor(GROUP, subgroup)[1])
    _SUBGROUP_LEVELS.check(count, f"The subgroup variable {subgroup}", f"{remedy}.")
    if count < 2:
        raise SlopewiseError(f"{subgroup} has fewer than two values in the model's rows. Leave it out of subgroups.")


def _settled(model: Model, variable: Any) -> tuple[str, Any, Contrasts]:
    """The exposure's name, its change in a form that no refit can move, and the contrasts."""
    wanted = {} if variable is None else contrasts.chosen(model, variable)
    if len(wanted) != 1:
        raise SlopewiseError(f"exposure is about one variable, but got {variable!r}. Give a name, or {{name: change}}.")
    ((name, how),) = wanted.items()
    if name not in model.specification.variables:
        raise SlopewiseError(f"The effects of {name} are absorbed, so it is no exposure. Write C({name}) as a term.")
    own = model.variables[name]
    pairs = contrasts.discrete(model, name, "iqr" if how is None and not own.is_discrete else how)
    values = pairs.scenarios.fixed.get(name)
    if values is None or len(np.unique(values)) < 2:
        raise SlopewiseError(
            f"exposure compares two different values of {name}. Give them, as in {{{name!r}: [low, high]}}."
        )
    return name, how if own.is_discrete else own.decode(values).to_list(), pairs


def _measures(model: Model) -> tuple[str, ...]:
    if model.is_probability():
        return "difference", "ratio", "odds_ratio", "nnt", "attributable"
    return ("difference", "ratio", "attributable") if has_risks(model, RESPONSE) else ("difference",)


@checks_keywords
def exposure(
    model: Model | Any,
    variable: Any,
    subgroups: str | Sequence[str] | None = None,
    *,
    where: str | None = None,
    wts: Any = None,
    random: str | None = None,
    vcov: Any = None,
    conf_level: float = 0.95,
) -> Exposure:
    """An exposure's effects, crude beside adjusted, and within subgroups.

    It gives both risks, their difference, ratio and odds ratio, the number needed to treat and the attributable
    fraction. The crude model is refitted to the same rows with the exposure alone. `plot()` draws a forest.

    Args:
        model: A `Model` or a statsmodels result.
        variable: The exposure. Each level is compared with the first, and a number's upper quartile with its lower;
            or give `{name: [unexposed, exposed]}`.
        subgroups: Columns, in the model or not. For each, the model is refitted with its interaction with the exposure.
        where: The rows to average over: `"treated == 1"` gives the effects on the treated.
        wts: As in `Options`.
        random: As in `Options`. The crude model keeps the random intercepts, and the exposure's random slopes.
        vcov: As in `Options`.
        conf_level: As in `Options`.

    Example:
        >>> model = sw.fit("body_mass_g ~ sex + flipper_length_mm", "example:penguins", "gamma")
        >>> result = sw.exposure(model, "sex", subgroups=["species", "island"])
        >>> figure = result.plot()
    """
    model = as_model(model)
    source = FittedLikelihood.of(model.fits[0], "exposure").sample.rows.source
    if model.predictor.quantity(RESPONSE).outcomes != (None,):
        raise SlopewiseError(
            f"exposure needs one risk or mean, and {model.outcome.name} has several levels. "
            "Model one event, or use avg_comparisons."
        )
    name, how, pairs = _settled(model, variable)
    subgroups, errors = group_names(subgroups), parse_vcov(vcov, source.names)
    for subgroup in subgroups:
        _check_subgroup(model, name, subgroup)
    if isinstance(errors, Supplied):
        raise SlopewiseError("exposure refits the model, so a matrix cannot be its vcov. Name a kind, as 'robust'.")
    # The tests of product terms take the refitted models' own errors.
    if isinstance(errors, Bootstrap) and errors.cluster:
        model = refit(model, vcov=f"~{errors.cluster}")
    elif vcov is not None and not errors.belongs_to_question:
        model, errors = refit(model, vcov=errors), parse_vcov(None)
    if model.fits[0].covariance is None and not errors.belongs_to_question:
        errors = NoErrors()
    errors = errors.seeded() if isinstance(errors, Drawn) else errors  # so that all measures share their draws
    options = {"where": where, "wts": wts, "random": random, "vcov": errors, "conf_level": conf_level}
    analysis = _Analysis(name, how, pairs, options)
    measures, is_constant = _measures(model), has_odds(model) and moderators(model, name) == set()
    crude = refit(model, only=_own_columns(model, name))
    analysis.add_overall("crude", crude, measures, with_conditional=False)
    analysis.add_overall("adjusted", model, measures, with_conditional=is_constant)
    meaning = analysis.compare(model, "difference").meaning
    if where is not None or wts is not None:
        text = "The counts and the crude risks are of all the model's rows, whichever are averaged over."
        analysis.notes.append(Note(Topic.QUESTION, text))
    if model.imputations:
        analysis.notes.append(Note(Topic.IMPUTATIONS, "The counts are means over the imputations."))
    if (crude_errors := analysis.compare(crude, "difference").meaning.errors) != meaning.errors:
        analysis.notes.append(Note(Topic.ERRORS, f"The crude model's standard errors: {crude_errors}."))
    within = [each for each in measures if each in ("difference", "ratio", "odds_ratio")]
    for subgroup in subgroups:
        analysis.add_subgroups("crude", crude, subgroup, within)
        analysis.add_subgroups("adjusted", model, subgroup, within)
    table = pl.DataFrame([row | {"term": name} for row in analysis.rows], schema=_SCHEMA)
    optional = ("df", "missing_information", "p_interaction", "p_product", *_COUNTS)
    table = table.drop(key for key in optional if table[key].null_count() == table.height)
    changes = {(name, label): change for label, change in zip(pairs.labels, pairs.changes, strict=True)}
    titles, levels = {**meaning.titles, **analysis.titles}, {**meaning.levels, **analysis.levels}
    meaning = dataclasses.replace(meaning, verb="exposure", titles=titles, levels=levels, changes=changes)
    others = tuple(other for other in model.predictor.explanatory if other not in _own_columns(model, name))
    others += tuple(model.predictor.absorbed)
    return Exposure(table, _LABELS, None, meaning, tuple(dict.fromkeys(analysis.notes)), conf_level, others)
