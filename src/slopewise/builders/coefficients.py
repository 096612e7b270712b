"""A model from the table of coefficients in a paper."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from slopewise.builders.recipes import recipe
from slopewise.data.inventory import Roles
from slopewise.data.sample import read_sample
from slopewise.data.variables import Variable
from slopewise.design.compiler import Compiler, refuse_unknown_functions
from slopewise.design.design import Design
from slopewise.design.formula import Product, names_in, single_term
from slopewise.design.terms import Categorical
from slopewise.errors import SlopewiseError, checks_keywords, require_choice
from slopewise.families import FAMILIES
from slopewise.inference.covariance import covariance
from slopewise.inference.vcov import parse_vcov
from slopewise.model import Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.sources.files import as_source
from slopewise.translations import FAMILY_WORDS

_INTERCEPTS = ("intercept", "(intercept)", "const", "constant", "_cons", "1")
_FAMILIES = [
    name for name, family in FAMILIES.items() if family.outcome_kind in ("binary", "number") and not family.is_in_parts
]


def _terms(coefficients: Mapping[str, Any]) -> dict[Product, float]:
    terms: dict[frozenset[Any], tuple[Product, float]] = {}
    for key, value in coefficients.items():
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise SlopewiseError(f"The coefficient of {key} is {value!r}. Give a finite number.")
        term = () if str(key).lower() in _INTERCEPTS else single_term(str(key))
        if frozenset(term) in terms:
            raise SlopewiseError(f"The term {key} is given twice. Keep one.")
        terms[frozenset(term)] = term, float(value)
    return dict(terms.values())


@checks_keywords
def from_coefficients(
    coefficients: Mapping[str, float], family: str = "logit", *, vcov: Any = None, data: Any = None
) -> Model:
    """A model from published coefficients, such as `{"Intercept": -2.67, "white": 0.44}`.

    Args:
        coefficients: Numeric terms (`"x"`, `"I(x**2)"`, `"x:z"`) with their coefficients.
        family: Any family with a single equation.
        vcov: Their covariance matrix, in the same order or with names. Without it, results have no uncertainty.
        data: Rows to average over. Without them, questions need `newdata`, or `at` for every variable.

    Example:
        >>> model = sw.from_coefficients({"Intercept": -2.67, "white": 0.44})
        >>> result = sw.avg_predictions(model, at={"white": [0, 1]})
    """
    if not hasattr(coefficients, "items") or not len(coefficients):
        raise SlopewiseError("coefficients must be a dict of terms and numbers, such as {'Intercept': -1, 'x': 0.5}.")
    # The dispersion of a negative binomial changes no prediction, so its mean is that of a Poisson model.
    kind = FAMILIES[
        "poisson" if family == "negbin" else require_choice("family for coefficients", family, _FAMILIES, FAMILY_WORDS)
    ]
    terms = _terms(coefficients)
    atoms = [atom for term in terms for atom in term]
    refuse_unknown_functions(atoms)
    names = list(dict.fromkeys(name for atom in atoms for name in names_in(atom)))
    sample, variables = None, {name: Variable(name, "number") for name in names}
    if data is not None:
        source = as_source(data)
        sample = read_sample(source, Roles(tuple(map(source.require, names)), ()))
        variables = dict(sample.variables)
    codings = [tuple((Compiler(variables).component(atom), None) for atom in term) for term in terms]
    if wide := [part for coding in codings for part, _ in coding if isinstance(part, Categorical) or part.width]:
        raise SlopewiseError(
            f"{wide[0].label} stands for several columns. Give each its own numeric term and coefficient."
        )
    design = Design.assemble(variables, names, codings)
    outcome = Outcome("the outcome", "the event" if kind.outcome_kind == "binary" else None)
    code = recipe(from_coefficients, repr(dict(coefficients)), repr(family), vcov=vcov, data=data)
    notes = list(sample.notes) if sample else []
    if () not in terms:
        notes.append(Note(Topic.FIT, "No intercept was given, so it is taken as 0."))
    predictor = Regression(Specification.of(kind(), design), np.array(list(terms.values())))
    model = Model(
        f"outcome ~ {' + '.join(design.names)}", predictor, outcome, sample,
        notes=tuple(notes), why_no_fit="it was made from coefficients", recipe=code,
    )  # fmt: skip
    return dataclasses.replace(model, covariance=covariance(model, parse_vcov(vcov)))
