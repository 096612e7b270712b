"""From a formula with fixed effects to its fit, and what a reader should know about that."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from slopewise.absorbed.climb import magnitudes
from slopewise.absorbed.conditional import ConditionalFit, ConditionalRegression
from slopewise.absorbed.factors import Factor, Factors
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.absorbed.panel import observations
from slopewise.absorbed.predictor import AbsorbedRegression
from slopewise.builders.equations import checked_grouping
from slopewise.data.rows import in_memory
from slopewise.data.sample import Sample
from slopewise.design.compiler import Compiler
from slopewise.design.design import Design
from slopewise.design.formula import Formula, names_in
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.families.base import Family
from slopewise.families.binary import Binary
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.families.gamma import Gamma
from slopewise.families.links import CLOGLOG
from slopewise.families.negbin import NO_OVERDISPERSION, NegativeBinomial
from slopewise.families.poisson import Poisson
from slopewise.fitting.separation import find_separation
from slopewise.model import Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.quoting import Quoted
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.runtime.parallel import numerics
from slopewise.sampling.survey import Survey

AnyFit = AbsorbedFit | ConditionalFit
_LEAST_ROWS = 4  # in a typical group, for the correction to work


def check_family(family: Family, remedy: str) -> None:
    if not (isinstance(family, Binary | Poisson | NegativeBinomial | Gamma) or family.is_least_squares):
        raise SlopewiseError(
            f"Effects after | need a model with one equation, and this {family.name} model has several. {remedy}"
        )


def check(formula: Formula, family: Family, *, is_firth: bool, survey: Survey | None) -> None:
    """Refuses what has no fit with absorbed effects."""
    if isinstance(family, ConditionalLogit) and len(formula.absorbed) != 1:
        raise SlopewiseError(
            "A conditional logit needs one kind of set after a bar, as in 'case ~ x | set'. Write any other factor "
            "as a term, such as C(year)."
        )
    if isinstance(family, ConditionalLogit) and survey is not None:
        raise SlopewiseError("A conditional logit takes no survey=. Pass sample_weights, and cluster by the PSUs.")
    remedy = f"Write C({formula.absorbed[0][0]}) as a term."
    check_family(family, remedy)
    if is_firth:
        raise SlopewiseError(f"firth=True does not absorb effects. Drop it, for the usual correction of bias. {remedy}")
    if both := set(names_in(formula.outcome)) & {name for names in formula.absorbed for name in names}:
        raise SlopewiseError(f"{both.pop()} is the outcome, and is absorbed too. Remove it from after the bar.")


def specify(family: Family, formula: Formula, compiler: Compiler) -> Specification:
    design = Design.of(formula, compiler, force_intercept=True).without_intercept()
    if not design.width:
        raise SlopewiseError("The formula has nothing but fixed effects. Add a predictor before the bar.")
    return Specification.of(family, design)


def names_of(predictor: Regression) -> list[list[str]]:
    assert isinstance(predictor, AbsorbedRegression | ConditionalRegression)
    return [[variable.name for variable in factor.variables] for factor in predictor.factors.written]


def _refuse_short_groups(fit: AbsorbedFit) -> None:
    factors, sizes = fit.predictor.factors, fit.informative.sizes
    for index in fit.information.effects.distinct_factors:
        own = sizes[factors.spans[index]]
        if (typical := np.median(own[own > 0])) < _LEAST_ROWS:
            name = factors.ordered[index].name
            raise SlopewiseError(
                f"A typical group of {name} has {typical:g} rows. With under {_LEAST_ROWS}, a binary model with an "
                "effect for each is badly biased, and no correction mends it. Use family='conditional_logit' with "
                f"'| {name}', family='linear', or random effects, with (1 | {name.replace('^', ':')}). "
                "bias_correction=False fits it as it is."
            )


def fit(
    specification: Specification, absorbed: Sequence[Sequence[str]], sample: Sample, *, bias_correction: bool
) -> AnyFit:
    groupings = [checked_grouping(names, sample, specification.variables) for names in absorbed]
    with numerics():
        if isinstance(specification.family, ConditionalLogit):
            rows = in_memory(sample.rows, "A conditional logit", "Use family='logit'")
            return ConditionalFit.of(specification, groupings[0], rows.block)
        factors = Factors(tuple(Factor.of(own, sample.rows) for own in groupings))
        found = AbsorbedFit.of(specification, factors, observations(sample.rows))
        if specification.family.has_dispersion and found.residual_dof(sample.nobs) < 1:
            raise SlopewiseError("The effects and coefficients are as many as the rows. Absorb fewer factors.")
        if found.predictor.unsettled.escapes:
            cells = find_separation(found.predictor.specification, sample.compact)
            found = dataclasses.replace(found, regression=dataclasses.replace(found.regression, pure_cells=cells))
        if not bias_correction or specification.family.link is None or found.has_fractions:
            return found
        _refuse_short_groups(found)
        return found.bias_corrected()


def _by_factor(counts: Mapping[str, int]) -> str:
    return listing(f"{counted(count, 'group')} of {name}" for name, count in counts.items() if count)


def _group_notes(fit: AbsorbedFit, outcome: Outcome) -> Iterator[Note]:
    factors, unsettled, sizes = fit.predictor.factors, fit.predictor.unsettled, fit.of_all.sizes
    spans = {factor.name: span for factor, span in zip(factors.ordered, factors.spans, strict=True)}
    if unsettled.has_pushes:
        groups = _by_factor({name: int(np.count_nonzero(unsettled.pushes[span])) for name, span in spans.items()})
        finding = "never varies" if fit.predictor.family.link else "is always 0"
        rows = counted(round(fit.of_all.nobs - fit.unpushed.nobs), "row")
        yield Note(
            Topic.SEPARATION,
            f"{outcome.name} {finding} in {groups} ({rows}). They are "
            "predicted perfectly, and stay in the averages with no effect.",
        )
    if unsettled.escapes:
        design = fit.predictor.specification.designs[0]
        runs = np.any(unsettled.escapes, axis=0)
        causes = [group.label for group in design.groups if runs[group.columns].any()]
        rows = counted(round(fit.unpushed.nobs - fit.informative.nobs), "row")
        yield Note(
            Topic.SEPARATION,
            f"Separation: {' and '.join([*causes, 'the fixed effects'])} predict {rows} perfectly. Those stay in "
            "the averages with no effect, and whatever depends on an infinite coefficient is null.",
        )
    if singletons := _by_factor({name: int(np.sum(sizes[span] == 1)) for name, span in spans.items()}):
        yield Note(Topic.FIT, f"Singletons, whose one row says nothing of the coefficients: {singletons}.")
    effects = fit.information.effects
    rank = unsettled.rank - np.count_nonzero(~unsettled.dropped[: fit.asked.designs[0].width])  # of the effects
    if len(spans) > 1 and rank < np.count_nonzero(effects.totals) - len(spans) + 1:
        first, second, *_ = factors.ordered
        is_crossed = 1 in effects.distinct_factors and {own.name for own in first.variables}.isdisjoint(
            own.name for own in second.variables
        )
        if is_crossed and (sets := effects.connected_sets(0, 1)) > 1:
            yield Note(
                Topic.COLLINEARITY,
                f"The groups of {first.name} and {second.name} fall into {sets:,} unconnected sets. Slopes are not "
                "touched by that, but a prediction for groups of different sets is null.",
            )


def _dropped_notes(fit: AnyFit) -> Iterator[Note]:
    predictor = fit.predictor
    is_dropped, design = Quoted(predictor.of_coefficients).is_dropped, predictor.specification.designs[0]
    is_dropped = is_dropped[: design.width]
    if isinstance(fit, AbsorbedFit) and is_dropped.any():
        is_empty = is_dropped & (magnitudes(fit.with_perfect_rows()) == 0)
        is_infinite = np.any([own[: design.width] for own in fit.predictor.unsettled.escapes], axis=0)
        is_dropped = is_dropped & ~is_empty & ~is_infinite
        if terms := [group.label for group in design.groups if is_empty[group.columns].any()]:
            text = f"Dropped {counted(int(is_empty.sum()), 'empty cell')} of {listing(terms)}."
            yield Note(Topic.COLLINEARITY, f"{text} Whatever depends on one is null.")
    if dropped := [name for name, gone in zip(design.names, is_dropped, strict=True) if gone]:
        yield Note(
            Topic.COLLINEARITY,
            f"Dropped {listing(dropped)}: constant within the groups of {' or '.join(predictor.absorbed)} that inform "
            "the fit, or collinear with their effects and earlier terms. Whatever depends on it is null.",
        )


def notes(fit: AnyFit, outcome: Outcome, sample: Sample, moved: Collection[str]) -> tuple[str, ...]:
    """`moved` are the factors that were written as terms."""
    found, specification = [*sample.notes], fit.predictor.specification
    if moved:
        text = f"{listing(moved)} has many levels of few rows, so it is absorbed as a fixed effect."
        found.append(Note(Topic.FIT, f"{text} bias_correction=False keeps its dummies, and their bias."))
    if isinstance(fit, AbsorbedFit):
        with numerics():
            found += _group_notes(fit, outcome)
        if type(specification.family) is not type(fit.asked.family):
            found.append(Note(Topic.FIT, NO_OVERDISPERSION.format(family=specification.family.name)))
        if fit.predictor.correction is not None:
            text = (
                "Coefficients and odds ratios are corrected for incidental-parameter bias. Probabilities and their "
                "effects are the plain fit's, whose averages are nearly unbiased."
            )
            if specification.family.link is CLOGLOG:
                text = "Coefficients and average effects are each corrected for incidental-parameter bias."
            found.append(Note(Topic.FIT, text))
    elif idle := fit.predictor.sets.groups - len(fit.first_rows):
        text = f"{outcome.name} never varies in {counted(idle, 'set')} of {fit.predictor.sets.name}"
        found.append(Note(Topic.FIT, f"{text}, which say nothing of the coefficients."))
    found += [*_dropped_notes(fit), *specification.links.notes]
    return tuple(dict.fromkeys(found))
