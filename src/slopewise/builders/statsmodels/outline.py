"""The designs and the sample of a statsmodels model."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from slopewise.builders import foreign
from slopewise.builders.equations import grouping_variables
from slopewise.builders.foreign import add_column
from slopewise.builders.statsmodels.fitted import LIBRARY, Fitted, RandomTerm
from slopewise.builders.statsmodels.kinds import Kind
from slopewise.builders.statsmodels.matching import matched_terms
from slopewise.builders.statsmodels.maximum import maximum_likelihood
from slopewise.builders.statsmodels.outcomes import outcome_of
from slopewise.builders.statsmodels.parameters import Coefficients
from slopewise.builders.statsmodels.rows import offset_term, weight_columns
from slopewise.builders.statsmodels.specs import Factor, Term, gives_again, terms_of
from slopewise.builders.statsmodels.translate import Translator, categories_in, columns_behind
from slopewise.data.inventory import TRIALS
from slopewise.design.design import Design
from slopewise.design.terms import Numeric
from slopewise.errors import SlopewiseError
from slopewise.mixed.predictor import MixedRegression
from slopewise.mixed.terms import Groups, RandomEffects
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model

_CHECKED_ROWS = 200


def _main_terms(fitted: Fitted, frame: Any) -> list[Term]:
    if fitted.spec is not None:
        return terms_of(fitted.spec)
    terms: list[Term] = []
    for name, column in zip(fitted.names, fitted.exog.T, strict=True):
        if name in frame.columns and frame[name].dtype.kind in "biuf" and not np.allclose(frame[name], column):
            raise SlopewiseError(
                f"Column {name!r} of data is not the one that was fitted. Pass the same rows, in order."
            )
        frame[name] = column
        terms.append((Factor(f"`{name}`", np.asarray),) if np.ptp(column) else ())
    return terms


def _check_unedited(fitted: Fitted, frame: Any, factors: Iterable[str]) -> None:
    """A rescaled column or two swapped levels would pass for another coding of the design, but show in any few rows."""
    if fitted.spec is None:
        return
    firsts = [np.flatnonzero(~frame[name].duplicated()) for name in factors]
    rows = np.unique(np.concatenate([np.arange(0, len(frame), 1 + len(frame) // _CHECKED_ROWS), *firsts]))
    if not gives_again(fitted.spec, frame.iloc[rows], fitted.names, fitted.exog[rows], 1e-9):
        raise foreign.mismatch(LIBRARY, "design matrix")


def _as_written(terms: list[Term], formula: str) -> tuple[list[Factor], list[Term]]:
    """The factors in the order written, and the terms in that order with products last. Patsy has its own order."""
    right = re.sub(r"[\s`]", "", formula.partition("~")[2])

    def place(factor: Factor) -> int:
        code = re.escape(re.sub(r"[\s`]", "", factor.code))
        found = re.search(rf"(?<![\w.]){code}(?![\w.(])", right)
        return found.start() if found else len(right)

    factors = sorted(dict.fromkeys(factor for term in terms for factor in term), key=place)
    return factors, sorted(terms, key=lambda term: (len(term), [factors.index(factor) for factor in term]))


def _design(translator: Translator, terms: list[Term], formula: str, offsets: Sequence[Numeric] = ()) -> Design:
    factors, terms = _as_written(terms, formula)
    with np.errstate(all="ignore"):
        components = {factor: translator.component(factor) for factor in factors}
    products = [tuple(dict.fromkeys(components[factor] for factor in term)) for term in terms]
    predictors = columns_behind(factors, translator.frame.columns)
    names = [*predictors, *(name for offset in offsets for name in offset.variables)]
    variables = {name: translator.sample.variables[name] for name in names}
    return Design.of_products(variables, predictors, products, offsets)


def _random_effects(own: RandomTerm, translator: Translator, in_terms: Collection[str]) -> RandomEffects:
    sample = translator.sample
    groups = Groups.of(grouping_variables(own.groups, sample, in_terms), foreign.memory_rows(sample).block.columns)
    return RandomEffects(groups, _design(translator, own.terms, ""), own.is_correlated)


def _equations(fitted: Fitted, kind: Kind, main: list[Term], frame: Any) -> dict[str, list[Term]]:
    """The terms of each, by its argument."""
    found = {"formula": [(), *main] if fitted.implies_intercept else main}
    for part in kind.parameters:
        if isinstance(part, Coefficients) and part.place(fitted.family.equations) not in (None, 0):
            terms = matched_terms(part.matrix(fitted), part.keyword, fitted, main, frame) if part.keyword else main
            found[part.argument] = terms
    return found


def outline(fitted: Fitted, kind: Kind, frame: Any) -> Model:
    """The model, still without parameters."""
    formula, main = str(getattr(fitted.model, "formula", None) or ""), _main_terms(fitted, frame)
    equations = _equations(fitted, kind, main, frame)
    random = kind.random(fitted, main, frame) if kind.random else ()
    every = [*equations.values(), *(own.terms for own in random)]
    factors = [factor for terms in every for factor in _as_written(terms, formula)[0]]
    weights, predictors = weight_columns(fitted, frame), columns_behind(factors, frame.columns)
    family, outcome = outcome_of(fitted, has_trials=TRIALS in weights, can_smear=kind.estimator is maximum_likelihood)
    offsets = [offset_term(frame, keyword, values, predictors) for keyword, values in fitted.offsets.items()]
    grouping = fitted.clusters if fitted.are_sets else [name for own in random for name in own.groups]
    groups = [name for name in grouping if name not in predictors]
    names = list(dict.fromkeys([*predictors, *(name for offset in offsets for name in offset.variables), *groups]))
    levels = categories_in(factors, frame.columns)
    y = np.rint(fitted.y * frame[weights[TRIALS]]) if TRIALS in weights else fitted.y
    coded = add_column(frame, outcome.column or "outcome", y)
    sample = foreign.foreign_sample(frame, names, dict.fromkeys(groups, ()) | levels, coded, weights)
    sample = dataclasses.replace(sample, weights_are_precisions=True)
    kept = foreign.memory_rows(sample).kept
    translator = Translator(sample, frame if kept is None else frame.iloc[kept])
    design = _design(translator, equations.pop("formula"), formula, offsets)
    _check_unedited(fitted, frame, levels)
    others = {argument: _design(translator, terms, formula) for argument, terms in equations.items()}
    predictor = Regression(Specification.of(family, design, **others), np.zeros(0))
    if random:
        terms = tuple(_random_effects(own, translator, predictors) for own in random)
        predictor = MixedRegression(predictor.specification, predictor.parameters, terms=terms)
    formula = formula or f"{outcome.name} ~ {' + '.join(design.predictors)}"
    return Model(" + ".join([formula, *(offset.label for offset in offsets)]), predictor, outcome, sample)
