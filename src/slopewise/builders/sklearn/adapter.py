"""A scikit-learn estimator or pipeline as a `Model` of the original variables."""

import dataclasses
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.sklearn.pipeline import Monomial, Tracer
from slopewise.data.sample import Sample
from slopewise.design.compiler import Compiler
from slopewise.design.design import Design, full_rank
from slopewise.design.expressions import Column, Constant, Power
from slopewise.design.terms import Component, Numeric
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.families import FAMILIES
from slopewise.families.base import Family
from slopewise.fitting.solve import solve
from slopewise.inference.covariance import covariance
from slopewise.model import Model, Outcome
from slopewise.sources.table import level_text, plain

_LIBRARY = "scikit-learn"
_FAMILIES = {"LogisticRegression": "logit", "LinearRegression": "linear", "PoissonRegressor": "poisson"}
_AT_MAXIMUM = 0.5  # standard errors; the default tolerance of the solvers leaves up to about that much


def _design(sample: Sample, names: list[str], monomials: Iterable[Monomial]) -> Design:
    variables, parts = sample.variables, {}

    def powers(monomial: Monomial) -> tuple[tuple[int, int], ...]:
        return tuple(
            sorted(
                (names.index(name), 1 if variables[name].is_discrete else power)
                for name, power in Counter(monomial).items()
            )
        )

    def component(index: int, power: int) -> Component:
        name = names[index]
        if (index, power) not in parts:
            is_plain = power == 1
            parts[index, power] = (
                Compiler(variables).whole(name)
                if is_plain
                else Numeric(f"I({name}**{power})", Power(Column(name), Constant(power)))
            )
        return parts[index, power]

    terms = sorted(set(map(powers, monomials)), key=lambda term: (len(term), term))
    products = [tuple(component(*pair) for pair in term) for term in terms]
    return Design.assemble({name: variables[name] for name in names}, names, full_rank(products), (), products)


def _outcome(final: Any, y: Any) -> tuple[Family, Outcome, Array | None]:
    name, values = str(getattr(y, "name", None) or "y"), None if y is None else np.asarray(y).ravel()
    family = FAMILIES[_FAMILIES[type(final).__name__]]()
    if not hasattr(final, "classes_"):
        is_binary = values is not None and family.is_least_squares and np.isin(values, (0, 1)).all()
        return family, Outcome(name, f"{name} = 1" if is_binary else None), values
    if values is not None and not np.isin(values, final.classes_).all():
        raise SlopewiseError(
            f"y has values other than the classes {listing(final.classes_)}. Pass the y that was fitted."
        )
    levels, codes = (
        tuple(map(plain, final.classes_)),
        None if values is None else np.searchsorted(final.classes_, values),
    )
    if len(levels) == 2:
        return family, Outcome(name, f"{name} = {level_text(levels[1])}"), codes
    return FAMILIES["multinomial"](levels), Outcome(name), codes


def _predicted(estimator: Any, X: Any) -> Array:
    return estimator.predict_proba(X) if hasattr(estimator, "classes_") else estimator.predict(X)


def _is_penalised(final: Any) -> bool:
    """By the score of a copy fitted to a few rows. In many rows, the solver's tolerance can hide a penalty."""
    from sklearn.base import clone

    classes = getattr(final, "classes_", np.arange(2))
    codes = np.concatenate([np.arange(len(classes))] * 2 + [np.zeros(3, dtype=int)])
    x = np.concatenate([-np.ones(len(classes)), np.ones(len(classes) + 3)])[:, None] / 2
    copy = clone(final).set_params(
        **{key: value for key, value in {"tol": 1e-9, "max_iter": 10_000}.items() if key in final.get_params()}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = _predicted(copy.fit(x, classes[codes]), x)
    observed = np.eye(len(classes))[codes] if fitted.ndim > 1 else codes
    return bool(np.abs(x.T @ (observed - fitted)).max() > 1e-3)


def _without_errors(model: Model, why: str, remedy: str) -> Model:
    return dataclasses.replace(
        model, why_no_fit=why, notes=(f"There are no standard errors, because {why}. {remedy}.",)
    )


def _with_errors(model: Model, final: Any) -> Model:
    assert model.sample is not None
    if not model.family.is_least_squares and _is_penalised(final):
        return _without_errors(
            model, "the fit is penalised, as scikit-learn's are by default, or has class weights", "Refit without"
        )
    fit = solve(model.design, model.family, model.sample.compact)
    if foreign.distance(model, fit) > _AT_MAXIMUM:
        why = "the fit does not maximise the likelihood of X and y: it was weighted, penalised or inexact"
        return _without_errors(model, why, "Pass the rows that were fitted, or lower tol")
    model = foreign.with_fit(model, fit)
    return dataclasses.replace(model, covariance=covariance(model, "model"))


@checks_keywords
def from_sklearn(estimator: Any, X: Any, y: Any = None) -> Model:
    """A model from a fitted LogisticRegression, LinearRegression or PoissonRegressor, in the original variables.

    Args:
        estimator: Alone, or at the end of a Pipeline of scalers, one-hot encoders and polynomial features.
        X: The rows that were fitted.
        y: Their outcomes. With them, an unpenalised fit gets standard errors.
    """
    is_pipeline = type(estimator).__name__ == "Pipeline"
    final, before = (
        (estimator[-1], estimator[:-1] if len(estimator) > 1 else None) if is_pipeline else (estimator, None)
    )
    if type(final).__name__ not in _FAMILIES:
        raise SlopewiseError(f"A {type(final).__name__} is not supported. Use one of: {listing(_FAMILIES)}.")
    if not hasattr(final, "coef_") or (
        np.ndim(final.coef_) > 1 and len(final.coef_) > 1 and not hasattr(final, "classes_")
    ):
        raise SlopewiseError(f"The {type(final).__name__} must be fitted, to a single outcome. Call .fit(X, y) first.")
    if np.max(getattr(final, "n_iter_", 0)) >= getattr(final, "max_iter", np.inf):
        raise SlopewiseError(
            "The scikit-learn fit did not converge, so its numbers mean nothing. Raise max_iter, or scale X."
        )
    try:
        predictions, columns = _predicted(estimator, X), X if before is None else before.transform(X)
    except (KeyError, TypeError, ValueError) as error:
        raise SlopewiseError(
            f"The estimator cannot predict from X ({str(error).splitlines()[0]}). Pass the X that was fitted."
        ) from error
    frame = foreign.as_pandas(X).reset_index(drop=True).copy()
    tracer, (family, outcome, coded) = Tracer(), _outcome(final, y)
    if coded is not None and len(coded) != len(frame):
        raise SlopewiseError(f"X has {len(frame):,} rows and y has {len(coded):,}. Pass the X and y that were fitted.")
    inputs = list(getattr(estimator, "feature_names_in_", frame.columns))
    monomials = frozenset({()} if final.fit_intercept else ()).union(
        *tracer.through(before, [frozenset({(name,)}) for name in inputs])
    )
    names = [name for name in inputs if any(name in monomial for monomial in monomials)]
    sample = foreign.foreign_sample(
        frame, names, tracer.levels, None if coded is None else foreign.add_column(frame, outcome.name, coded), {}
    )
    design = _design(sample, names, monomials)
    dense = np.asarray(columns.toarray() if hasattr(columns, "toarray") else columns, dtype=float)
    mapped, gaps = foreign.column_map(
        design, sample, np.column_stack([np.full(len(dense), float(final.fit_intercept)), dense]), _LIBRARY
    )
    theirs = np.column_stack(
        [np.broadcast_to(final.intercept_, len(np.atleast_2d(final.coef_))), np.atleast_2d(final.coef_)]
    ).T
    parameters = (mapped @ (theirs[:, 1:] - theirs[:, :1] if family.levels else theirs)).ravel()
    formula = f"{outcome.name} ~ {' + '.join(group.label for group in design.groups if group.label != 'Intercept')}"
    model = Model(
        formula, design, family, outcome, parameters, None, gaps, sample, recipe="sw.from_sklearn(estimator, X, y)"
    )
    foreign.prove(model, predictions, _LIBRARY, max(1e-6, 1e3 * np.finfo(predictions.dtype).eps))
    if coded is None:
        return _without_errors(model, "y was not given, so a penalty cannot be ruled out", "Pass y")
    return _with_errors(model, final)
