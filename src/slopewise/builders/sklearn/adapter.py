"""A scikit-learn estimator or pipeline as a `Model` of the original variables."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.equations import with_links
from slopewise.builders.labelling import labelled
from slopewise.builders.sklearn.maximum import TrainingData, is_penalised, predicted
from slopewise.builders.sklearn.pipeline import Monomial, Tracer
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.codebook import Labels
from slopewise.data.sample import Sample
from slopewise.design.compiler import Compiler
from slopewise.design.design import Design, full_rank
from slopewise.design.expressions import Column, Constant, Power
from slopewise.design.terms import Component, Numeric
from slopewise.errors import SlopewiseError, checks_keywords, listing
from slopewise.families import FAMILIES
from slopewise.families.base import Family
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference.covariance import suitable_covariance
from slopewise.model import Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.sources.table import plain

_LIBRARY = "scikit-learn"
_FAMILIES = {"LogisticRegression": "logit", "LinearRegression": "linear", "PoissonRegressor": "poisson"}
_EXACT = 1e-4  # standard errors from the maximum


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=float)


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
        try:
            values = None if values is None else values.astype(float)
        except (TypeError, ValueError) as error:
            raise SlopewiseError("y must be numbers. Pass the y that was fitted.") from error
        is_binary = values is not None and family.is_least_squares and np.isin(values, (0, 1)).all()
        return family, Outcome.at_level(name, 1) if is_binary else Outcome(name), values
    if values is not None and not np.isin(values, final.classes_).all():
        raise SlopewiseError(
            f"y has values other than the classes {listing(final.classes_)}. Pass the y that was fitted."
        )
    levels, codes = (
        tuple(map(plain, final.classes_)),
        None if values is None else np.searchsorted(final.classes_, values),
    )
    if len(levels) == 2:
        return family, Outcome.at_level(name, levels[1]), codes
    return FAMILIES["multinomial"](levels), Outcome(name), codes


def _weights(frame: Any, name: str, given: Any) -> Array:
    try:
        values = np.asarray(frame[given] if isinstance(given, str) else given, dtype=float)
    except (KeyError, TypeError, ValueError):
        values = np.empty(0)
    if values.shape != (len(frame),) or not np.isfinite(values).all():
        raise SlopewiseError(
            f"{name} must be a number for each of the {len(frame):,} rows of X, or the name of such a column. "
            "Pass the sample_weight that was fitted."
        )
    return values


def _without_errors(model: Model, why: str, remedy: str) -> Model:
    return dataclasses.replace(
        model,
        why_no_fit=why,
        notes=(Note(Topic.NULLS, f"There are no standard errors, because {why}. {remedy}."), *model.notes),
    )


def _with_errors(model: Model, final: Any, problem: TrainingData) -> Model:
    assert model.sample is not None
    if not model.family.is_least_squares and is_penalised(final):
        return _without_errors(
            model, "the fit is penalised, as scikit-learn's are by default, or has class weights", "Refit without"
        )
    fit = MaximumLikelihood.of(model.specification, model.sample.compact)
    apart = foreign.distance(model, fit)
    if apart > foreign.AT_MAXIMUM or (apart > _EXACT and not problem.is_solved_by(final)):
        why = "the fit does not maximise the likelihood of X and y: it was weighted, penalised or inexact"
        remedy = "Pass the rows that were fitted, and their freq_weights= or sample_weights=, or lower tol"
        return _without_errors(model, why, remedy)
    model = foreign.with_fit(model, fit)
    return dataclasses.replace(model, covariance=suitable_covariance(model))


@checks_keywords
def from_sklearn(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    freq_weights: Any = None,
    sample_weights: Any = None,
    labels: Labels | None = None,
    linked: bool = True,
) -> Model:
    """A model from a fitted LogisticRegression, LinearRegression or PoissonRegressor, in the original variables.

    Args:
        estimator: Alone, or at the end of a Pipeline of scalers, one-hot encoders and polynomial features.
        X: The rows that were fitted.
        y: Their outcomes. With them, an unpenalised fit gets standard errors.
        freq_weights: The `sample_weight` that was fitted, if it says how many observations each row stands for.
        sample_weights: The `sample_weight` that was fitted, if it holds survey weights. Implies robust errors.
        labels: Names for variables and levels, as in `fit`.
        linked: Move together the columns that were made from one another, such as `age` and `age_squared`, or the
            dummies of one factor. A note states each link that is found.

    Example:
        >>> import pandas as pd
        >>> from sklearn.linear_model import LogisticRegression
        >>> X, y = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6]}), [0, 1, 0, 0, 1, 1]
        >>> model = sw.from_sklearn(LogisticRegression().fit(X, y), X, y)
    """
    is_pipeline = type(estimator).__name__ == "Pipeline"
    final, before = (
        (estimator[-1], estimator[:-1] if len(estimator) > 1 else None) if is_pipeline else (estimator, None)
    )
    if type(final).__name__ not in _FAMILIES:
        raise SlopewiseError(f"A {type(final).__name__} is not supported. Use one of: {listing(_FAMILIES)}.")
    if not hasattr(final, "coef_") or (
        np.ndim(final.coef_) > 1 and final.coef_.shape[0] > 1 and not hasattr(final, "classes_")
    ):
        raise SlopewiseError(f"The {type(final).__name__} must be fitted, to a single outcome. Call .fit(X, y) first.")
    if np.max(getattr(final, "n_iter_", 0)) >= getattr(final, "max_iter", np.inf):
        raise SlopewiseError(
            "The scikit-learn fit did not converge, so its numbers mean nothing. Raise max_iter, or scale X."
        )
    try:
        predictions, columns = predicted(estimator, X), X if before is None else before.transform(X)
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
    given = {COUNT: ("freq_weights", freq_weights), WEIGHT: ("sample_weights", sample_weights)}
    weights = {
        role: foreign.add_column(frame, name, _weights(frame, name, values))
        for role, (name, values) in given.items()
        if values is not None
    }
    column = None if coded is None else foreign.add_column(frame, outcome.name, coded)
    sample = foreign.foreign_sample(frame, names, tracer.levels, column, weights)
    design = _design(sample, names, monomials)
    dense = _dense(columns)
    specification = with_links(Specification.of(family, design), sample, linked)
    mapped, estimability = foreign.column_map(
        specification, sample, np.column_stack([np.full(len(dense), float(final.fit_intercept)), dense]), _LIBRARY
    )
    slopes = np.atleast_2d(_dense(final.coef_))
    theirs = np.column_stack([np.broadcast_to(final.intercept_, len(slopes)), slopes]).T
    parameters = (mapped @ (theirs[:, 1:] - theirs[:, :1] if family.levels else theirs)).ravel()
    formula = f"{outcome.name} ~ {' + '.join(group.label for group in design.groups if group.label != 'Intercept')}"
    keywords = "".join(f", {given[role][0]}={given[role][0]}" for role in weights)
    keywords += "" if linked else ", linked=False"
    model = Model(
        formula,
        Regression(specification, parameters, estimability),
        outcome,
        sample,
        notes=(*sample.notes, *specification.links.notes),
        recipe=f"sw.from_sklearn(estimator, X, y{keywords})",
    )
    model = labelled(model, labels)
    foreign.prove(model, predictions, _LIBRARY, max(1e-6, 1e3 * np.finfo(predictions.dtype).eps))
    if coded is None:
        return _without_errors(model, "y was not given, so a penalty cannot be ruled out", "Pass y")
    fitted_weights = frame[list(weights.values())].to_numpy(dtype=float).prod(axis=1)
    return _with_errors(model, final, TrainingData(columns, dense, coded, fitted_weights))
