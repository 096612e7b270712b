"""Whether the predictors vary apart from each other enough to tell their effects: collinearity and overlap."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.refit import absorbed_names
from slopewise.checks.finding import Finding, title_of
from slopewise.checks.form import is_wide, main_terms, other_terms
from slopewise.data.block import OUTCOME, Block
from slopewise.design.design import Design
from slopewise.design.matrix import Matrix, block_rows
from slopewise.design.terms import Component
from slopewise.errors import SlopewiseError, listing
from slopewise.families.binary import Logit
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.predictors.base import Predictor
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model

_INFLATED = 10
_RARE = 0.1  # a level's probability in a row, relative to its share of all rows
_MANY = 0.1  # of the rows

Propensities = list[tuple[Predictor, float]]
"""For each level, a logit of it on the other predictors, and its share of the rows."""


def _additive(model: Model, parts: Sequence[Component]) -> Design:
    names = [name for part in parts for name in sorted(part.variables)]
    products = [(), *((part,) for part in parts)]
    return Design.of_products({name: model.variables[name] for name in names}, names, products)


def _gram(design: Design, block: Block) -> Array:
    return Matrix.of(design, block).gram(block.fit_weights_or_ones())


def collinearity(model: Model) -> Iterator[Finding]:
    """Fox and Monette's (1992) inflation, per column. Powers and products are left out: their overlap is harmless."""
    parts, absorbed = list(main_terms(model).values()), model.predictor.absorbed
    if not parts or len(parts) + len(absorbed) < 2:
        return
    design, sample = _additive(model, parts), model.estimated("This check")[1]
    gram = sample.compact.reduce(functools.partial(_gram, design), block_rows=block_rows([design]))
    covariance = gram - np.outer(gram[0], gram[0]) / gram[0, 0]
    spread = np.sqrt(np.maximum(covariance.diagonal(), 1e-14 * gram.diagonal()) + 1e-300)
    correlation = covariance / np.outer(spread, spread)
    correlation[0] = correlation[:, 0] = 0
    np.fill_diagonal(correlation, 1 + 1e-10)
    left = correlation
    if absorbed:
        from slopewise.absorbed.at_peak import within_gram

        left = within_gram(model.predictor, Specification.of(Logit(), design), sample) / np.outer(spread, spread)
        left[0] = left[:, 0] = 0
        left += 1e-10 * np.eye(len(left))
    inverse, inflation = np.linalg.inv(left), {}
    for group in design.groups[1:]:
        own = np.ix_(group.columns, group.columns)
        logs = np.linalg.slogdet(correlation[own])[1] + np.linalg.slogdet(inverse[own])[1]
        inflation[group.label] = float(np.exp(logs / len(group.columns)))
    worst = max(inflation, key=inflation.__getitem__)
    named = listing(title_of(model, label) for label, own in inflation.items() if own > _INFLATED)
    size = "without limit" if inflation[worst] > 1e6 else f"up to {inflation[worst]:,.0f} times"
    others = "The fixed effects and other predictors" if absorbed else "Other predictors"
    fault = f"{others} nearly determine {named}, which inflates variances {size}."
    remedy = "Drop or combine predictors that measure the same thing, or test them jointly."
    yield Finding.of("collinearity", inflation[worst] > _INFLATED, fault, remedy, worst, statistic=inflation[worst])


def _as_outcome(name: str, code: int, block: Block) -> Block:
    return block.with_columns({OUTCOME: (block.columns[name] == code) * 1.0})


def propensities(model: Model, focus: str) -> Propensities | None:
    """None where overlap has no meaning. Empty where the other predictors tell the levels apart without fail."""
    terms, variable = main_terms(model), model.variables[focus]
    others, own = other_terms(model, focus), terms.get(frozenset([focus]))
    if not variable.is_discrete or not (others or model.predictor.absorbed) or own is None or is_wide(own):
        return None
    specification, sample = Specification.of(Logit(), _additive(model, others)), model.estimated("This check")[1]

    def propensity(code: int) -> Predictor:
        of_level = functools.partial(_as_outcome, focus, code)
        own = dataclasses.replace(sample, rows=sample.rows.mapped(of_level), compact=sample.compact.mapped(of_level))
        if not model.predictor.absorbed:
            return MaximumLikelihood.of(specification, own.compact).predictor
        from slopewise.builders import absorbing  # only then, for the sake of a cold start

        return absorbing.fit(specification, absorbed_names(model), own, bias_correction=False).predictor

    try:
        return [(propensity(code), share) for code, share in enumerate(variable.shares)]
    except SlopewiseError:  # a logit has no maximum only then
        return []


def lacks_overlap(found: Propensities, block: Block) -> Array:
    """(rows,): whether some level is rare among rows like this one."""
    lacks = np.full(block.size, not found)
    for predictor, share in found:
        lacks |= predictor.values(block)[0] < _RARE * share
    return lacks


def _lacking(found: Propensities, block: Block) -> Array:
    return np.array([lacks_overlap(found, block), np.ones(block.size)]) @ block.fit_weights_or_ones()


def overlap(model: Model, focus: str) -> Iterator[Finding]:
    if (found := propensities(model, focus)) is None:
        return
    lacking, total = model.estimated("This check")[1].compact.reduce(functools.partial(_lacking, found))
    share = lacking / total
    fault = (
        f"For {share:.0%} of the rows, hardly any similar row has some level of {title_of(model, focus)}, "
        "so their part of its effect is extrapolated."
    )
    remedy = "Report the effect for the rows where all its levels occur."
    yield Finding.of("overlap", share > _MANY, fault, remedy, focus, statistic=share)
