"""From a formula with random effects to its fit, and what a reader should know about that."""

import itertools
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.builders.equations import checked_grouping
from slopewise.builders.notes import fit_notes
from slopewise.data.block import OUTCOME, WEIGHT
from slopewise.data.rows import in_memory
from slopewise.data.sample import Sample
from slopewise.design.compiler import Compiler
from slopewise.design.design import Design
from slopewise.design.formula import Formula, names_in
from slopewise.design.terms import Categorical
from slopewise.errors import SlopewiseError, listing
from slopewise.families.base import Family
from slopewise.families.binary import Cloglog, Logit, Probit
from slopewise.families.linear import Linear
from slopewise.families.negbin import NO_OVERDISPERSION, NegativeBinomial
from slopewise.families.ordered import OrderedLogit, OrderedProbit
from slopewise.families.poisson import Poisson
from slopewise.inference.mixed_units import fit_of
from slopewise.mixed.fit import Method, MixedFit
from slopewise.mixed.numbering import numbered_within
from slopewise.mixed.overstatement import overstated
from slopewise.mixed.search import QUADRATURE_ERROR
from slopewise.mixed.terms import Groups, RandomEffects
from slopewise.model import FittedModel, Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.specification import Specification
from slopewise.runtime.parallel import numerics
from slopewise.sources.streams import Stream
from slopewise.sources.table import Source

_FAMILIES = (Logit, Probit, Cloglog, Poisson, NegativeBinomial, OrderedLogit, OrderedProbit, Linear)
_FEW_EVENTS, _NOTABLE_SD = 5, 0.5  # in a typical group; with fewer, and a greater spread, Laplace's method is biased


def _check_family(kind: type[Family], remedy: str) -> None:
    if not issubclass(kind, _FAMILIES):
        able = listing((own.name for own in _FAMILIES), len(_FAMILIES))
        raise SlopewiseError(f"A {kind.name} model takes no random effects. Use one of {able}; or {remedy}.")


def check(
    formula: Formula, kind: type[Family], source: Source, weights: Mapping[str, str], options: Mapping[str, Any]
) -> Method:
    """Refuses what has no fit with random effects, before any row is read. `options` are those of `fit`."""
    name, quadrature = ":".join(formula.random[0].groups), options["quadrature"]
    remedy = f"leave out the random effects and pass vcov='~{name}'"
    _check_family(kind, remedy)
    for argument in ("zero", "scale", "nonparallel", "firth", "survey"):
        if options[argument] is not None and options[argument] is not False:
            raise SlopewiseError(f"{argument}= does not work with random effects. Drop it, or {remedy}.")
    if WEIGHT in weights:
        raise SlopewiseError(
            f"Random effects take no sample_weights, which would be needed for the groups too. Drop them, or {remedy}."
        )
    if formula.absorbed:
        raise SlopewiseError(
            f"Effects cannot be absorbed beside random ones. Write C({formula.absorbed[0][0]}) as a term, or "
            f"(1 | {formula.absorbed[0][0]})."
        )
    if isinstance(source, Stream):
        raise SlopewiseError(
            "Random effects need the rows in memory, but these data are streamed. Load them with "
            f"sw.read(path, stream=False) or .collect(), or {remedy}."
        )
    if both := set(names_in(formula.outcome)) & {name for term in formula.random for name in term.groups}:
        raise SlopewiseError(f"{both.pop()} is the outcome, and a grouping too. Remove it from the random terms.")
    is_count = isinstance(quadrature, numbers.Integral) and not isinstance(quadrature, bool) and int(quadrature) > 0
    if quadrature is not None and not is_count:
        raise SlopewiseError(f"quadrature is {quadrature!r}. Give a number of points, or 1 for Laplace's method.")
    if not isinstance(options["reml"], bool | np.bool_):
        raise SlopewiseError(f"reml is {options['reml']!r}. Give True, or False for maximum likelihood.")
    return Method(quadrature and int(quadrature), bool(options["reml"]))


def designs(formula: Formula, compiler: Compiler) -> list[Design]:
    """Each random term's z. They are settled once, over all imputations."""
    found, seen = [], set[tuple[frozenset[str], str]]()
    for term in formula.random:
        design = Design.of(term.formula, compiler)
        limits.RANDOM_COLUMNS.check(design.width, term.text, "Use fewer random slopes, or merge levels.")
        for column in design.names:
            if (key := (frozenset(term.groups), column)) in seen:
                raise SlopewiseError(
                    f"Two random terms give {':'.join(term.groups)} an effect for {column}. Keep one; a slope with no "
                    f"intercept is written (0 + x | {':'.join(term.groups)})."
                )
            seen.add(key)
        found.append(design)
    return found


def _check_groups(term: RandomEffects, specification: Specification, nobs: int) -> None:
    groups, family = term.groups, specification.family
    if groups.count < 2:
        raise SlopewiseError(
            f"{groups.name} has only one level in the rows used, so it has no variance to estimate. Remove its "
            "random term."
        )
    if groups.count == nobs and (family.is_least_squares or family.link is not None):
        noise = "the residual's" if family.is_least_squares else "that of the outcome itself"
        raise SlopewiseError(
            f"{groups.name} has a level for each of the {nobs:,} rows, so its variance cannot be told from {noise}. "
            "Remove its random term, or group by a column whose values repeat."
        )
    for product in specification.designs[0].products if term.design.spans_intercept else ():
        if all(isinstance(part, Categorical) for part in product) and {own.label for own in product} == {*groups.names}:
            raise SlopewiseError(
                f"{groups.name} is a term of the formula, which gives each group a coefficient and leaves nothing for "
                "a random intercept. Keep one or the other."
            )


def _check_approximation(fit: MixedFit) -> None:
    """Laplace's method, unless it was asked for by name."""
    if fit.is_laplace and fit.method.quadrature is None and (found := overstated(fit.peak)):
        raise SlopewiseError(
            f"Several groupings need Laplace's approximation, and it fails for {found.name}, whose groups tell too "
            f"little: it gives a standard deviation of {found.by_laplace:.1f} where quadrature gives about "
            f"{found.by_quadrature:.1f}, and inflates the coefficients too. Keep {found.name} as the only grouping, "
            "with the others as terms or as clusters in vcov=. quadrature=1 gives Laplace's fit all the same."
        )


def fit(
    specification: Specification,
    formula: Formula,
    slopes: Sequence[Design],
    sample: Sample,
    outcome: Outcome,
    method: Method,
) -> MixedFit:
    rows = in_memory(sample.compact, "A model with random effects", "Leave them out")
    if outcome.is_proportion and specification.family.link is not None:
        raise SlopewiseError(
            f"{outcome.name} is a proportion, and random effects need its likelihood. Give the successes as the "
            "outcome, with trials=; or use family='linear'."
        )
    in_terms = {*specification.variables, *(name for design in slopes for name in design.variables)}
    with numerics():
        terms = []
        for written, design in zip(formula.random, slopes, strict=True):
            groups = Groups.of(checked_grouping(written.groups, sample, in_terms), rows.block.columns)
            terms.append(RandomEffects(groups, design, written.is_correlated))
        for term in terms:
            _check_groups(term, specification, sample.nobs)
        found = MixedFit.of(specification, terms, rows, method)
        _check_approximation(found)
    return found


def refit(model: FittedModel, specification: Specification, sample: Sample, only: Collection[str] | None) -> MixedFit:
    """With the model's random terms, less any slopes of variables that are not among `only`."""
    own, rows = fit_of(model.fits[0], "A refit")[0], in_memory(sample.compact, "A refit", "Load the data")
    _check_family(type(specification.family), "leave them out")
    if specification.family.is_in_parts:
        raise SlopewiseError("nonparallel= does not work with random effects.")
    terms = []
    for term in own.regression.terms:
        design, groups = term.design, Groups.of(term.groups.variables, rows.block.columns)
        if only is not None:
            kept = [product for product in design.products if all(part.variables <= set(only) for part in product)]
            variables = {name: each for name, each in design.variables.items() if name in only}
            design = Design.of_products(variables, list(variables), kept)
        if design.width:
            terms.append(RandomEffects(groups, design, term.is_correlated))
    terms = terms or [RandomEffects(groups, Design.constant())]
    with numerics():
        return MixedFit.of(specification, terms, rows, own.method)


def _boundary_notes(fit: MixedFit) -> Iterator[Note]:
    components = fit.regression.components
    if zeros := [own.term for own in components if own.kind == "sd" and own.value == 0]:
        text = f"The groups differ no more than chance would make them, so {listing(zeros)} is estimated as 0"
        yield Note(Topic.FIT, f"{text}. It has no standard error, and the other errors take it as known.")
    ranks = iter(fit.peak.ranks)
    for term, span in zip(fit.regression.terms, fit.regression.spans, strict=True):
        rank = sum(next(ranks) for _ in term.blocks)
        if rank < np.count_nonzero(term.root(fit.regression.parameters[span]).any(axis=1)):
            own = [c for c in components if c.kind == "cor" and c.groups == term.groups.name and abs(c.value) == 1]
            finding = listing(f"{c.term} is estimated as {c.value:g}" for c in own)
            finding = finding or f"Some effects by {term.groups.name} are exact combinations of the others"
            text = "The data cannot tell those effects apart, and the errors take that as known"
            yield Note(Topic.FIT, f"{finding}, on the edge of what is possible. {text}.")


def _typical_events(fit: MixedFit, groups: Groups) -> float:
    """How much a group has to tell: its observations or, in a model of counts, its events."""
    block = fit.rows.block
    events: Array = block.counts() * (1 if fit.regression.family.link else block.columns[OUTCOME])
    return float(np.median(np.bincount(groups.codes(block.columns), events)[: groups.count]))


def _approximation_notes(fit: MixedFit) -> Iterator[Note]:
    if fit.peak.quadrature_error > QUADRATURE_ERROR:
        text = f"More than {fit.peak.points} points of quadrature cannot be afforded, and might move an estimate by"
        yield Note(Topic.FIT, f"{text} {fit.peak.quadrature_error:.1%} of its standard error.")
    if not fit.is_laplace:
        return
    spread = {own.groups for own in fit.regression.components if own.kind == "sd" and own.value > _NOTABLE_SD}
    every = {term.groups.name: term.groups for term in fit.regression.terms}
    if small := [name for name, own in every.items() if name in spread and _typical_events(fit, own) < _FEW_EVENTS]:
        remedy = "Drop quadrature=1" if len(every) == 1 else f"With {small[0]} as the only grouping, the fit is exact"
        yield Note(
            Topic.FIT,
            f"A typical group of {listing(small)} has under {_FEW_EVENTS} "
            f"{'observations' if fit.regression.family.link else 'events'}, where Laplace's approximation biases the "
            f"variance and the coefficients. {remedy}.",
        )


def _numbering_notes(fit: MixedFit) -> Iterator[Note]:
    every = {term.groups.name: term.groups for term in fit.regression.terms}
    combined = [set(own.names) for own in every.values()]
    for first, second in itertools.combinations(every.values(), 2):
        if {*first.names, *second.names} in combined:
            continue
        if (found := numbered_within(first, second, fit.rows.block)) is not None:
            outer, inner = (own.name for own in found)
            yield Note(
                Topic.FIT,
                f"{inner} seems to be numbered afresh within each {outer}, but the formula crosses them, so that all "
                f"with one number share an effect. If they are different groups, write (1 | {outer}/{inner}).",
            )


def notes(fit: MixedFit, outcome: Outcome, sample: Sample) -> tuple[str, ...]:
    found, family = list(fit_notes(fit.ordinary, outcome, sample, is_plain=False)), fit.regression.family
    if type(family) is not type(fit.asked.family):
        found.append(Note(Topic.FIT, NO_OVERDISPERSION.format(family=family.name)))
    with numerics():
        return (*found, *_boundary_notes(fit), *_approximation_notes(fit), *_numbering_notes(fit))
