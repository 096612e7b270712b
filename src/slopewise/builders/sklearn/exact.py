"""A linear or generalised linear estimator, rebuilt as a regression on the pipeline's original variables."""

import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders import foreign
from slopewise.builders.equations import with_links
from slopewise.builders.sklearn.clones import Clones
from slopewise.builders.sklearn.maximum import TrainingData, has_log_link, is_penalised, predicted
from slopewise.builders.sklearn.pipeline import Inexact, Monomial, Tracer
from slopewise.builders.sklearn.training import REMEDY, Training, classes_of, is_pipeline, last_step
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.sample import Sample
from slopewise.design.compiler import Compiler
from slopewise.design.design import Design
from slopewise.design.expressions import Column, Constant, Power
from slopewise.design.terms import Component, Numeric
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.families import FAMILIES
from slopewise.families.base import Family
from slopewise.families.glm import Glm
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference.covariance import suitable_covariance
from slopewise.model import Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.function import FailedRefit, Function
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.sources.native import NativeTable

_LIBRARY = "scikit-learn"
_FAMILIES = dict.fromkeys(("LogisticRegression", "LogisticRegressionCV"), "logit")
_FAMILIES |= dict.fromkeys(("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV"), "linear")
_FAMILIES |= dict.fromkeys(("ElasticNet", "ElasticNetCV"), "linear")
_FAMILIES |= {"PoissonRegressor": "poisson", "GammaRegressor": "gamma"}
_MUST_CONVERGE = ("LogisticRegression", "PoissonRegressor", "GammaRegressor", "TweedieRegressor")
_EXACT = 1e-4  # standard errors from the maximum


def _tweedie(final: Any) -> Family:
    power, is_log = float(final.power), has_log_link(final)
    if own := {(0.0, False): "linear", (1.0, True): "poisson", (2.0, True): "gamma"}.get((power, is_log)):
        return FAMILIES[own]()
    return Glm(link_name="log" if is_log else "power", variance_parameter=power)


def family_of(training: Training) -> Family | None:
    """None for an estimator that is none of our regressions."""
    final, name = training.final, type(training.final).__name__
    if not type(final).__module__.startswith("sklearn."):
        return None
    if name == "TweedieRegressor":
        return _tweedie(final)
    if name not in _FAMILIES:
        return None
    classes = training.classes or ()
    return FAMILIES["multinomial"](classes) if len(classes) > 2 else FAMILIES[_FAMILIES[name]]()


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=float)


def _design(sample: Sample, names: list[str], monomials: Iterable[Monomial]) -> Design:
    variables = sample.variables

    def powers(monomial: Monomial) -> tuple[tuple[int, int], ...]:
        """Each variable's position among the names, and its power. A power of a dummy is the dummy."""
        counts = Counter(monomial).items()
        return tuple(sorted((names.index(name), 1 if variables[name].is_discrete else n) for name, n in counts))

    @functools.cache  # products are coded against each other only if they share their parts
    def component(index: int, power: int) -> Component:
        name = names[index]
        if power == 1:
            return Compiler(variables).whole(name)
        return Numeric(f"I({name}**{power})", Power(Column(name), Constant(power)))

    terms = sorted(set(map(powers, monomials)), key=lambda term: (len(term), term))
    products = [tuple(component(*pair) for pair in term) for term in terms]
    return Design.of_products({name: variables[name] for name in names}, names, products)


def _outcome(training: Training, family: Family, y: Array | None) -> Outcome:
    if training.classes is not None and len(training.classes) == 2:
        return Outcome.at_level(training.outcome, training.classes[1])
    is_binary = y is not None and family.is_least_squares and np.isin(y, (0, 1)).all()
    return Outcome.at_level(training.outcome, 1) if is_binary else Outcome(training.outcome)


def _transformers(estimator: Any) -> list[Any]:
    """The steps before the last."""
    if not is_pipeline(estimator):
        return []
    steps = [step for _, step in estimator.steps[:-1] if step is not None and step != "passthrough"]
    return [*steps, *_transformers(estimator[-1])]


def _columns(estimator: Any, table: NativeTable) -> Any:
    """What its last step is given."""
    columns = table.rows(np.arange(table.height))
    for step in _transformers(estimator):
        columns = step.transform(columns)
    return columns


def _regression(specification: Specification, sample: Sample, final: Any, columns: Array) -> Regression:
    """With the last step's coefficients, which are of the (table's rows, its columns) given."""
    intercepts = np.full(len(columns), float(final.fit_intercept))
    matrix = np.column_stack([intercepts, columns])
    maps, estimability = foreign.column_maps(specification, sample, {0: matrix}, _LIBRARY)
    slopes = np.atleast_2d(_dense(final.coef_))
    theirs = np.column_stack([np.broadcast_to(final.intercept_, len(slopes)), slopes]).T
    parameters = maps[0] @ (theirs[:, 1:] - theirs[:, :1] if specification.family.levels else theirs)
    return Regression(specification, parameters.ravel(), estimability)


def _of_refit(model: Model, table: NativeTable, classes: object, estimator: Any) -> Regression:
    assert model.sample is not None
    try:
        if classes_of(estimator) != classes:
            raise SlopewiseError("its resample lacks a class")
        return _regression(model.specification, model.sample, last_step(estimator), _dense(_columns(estimator, table)))
    except ValueError as error:  # ours, or an encoder's for a level that was not drawn
        raise FailedRefit(f"A refit cannot predict every row ({str(error).splitlines()[0]}).") from error


def _filled(training: Training, fills: Mapping[str, Any]) -> Any:
    """Our copy of the table, with what the imputers put in for missing values."""
    frame = training.frame.copy(deep=False)
    for name, fill in fills.items():
        column = frame[name]
        frame[name] = column.astype(object if isinstance(fill, str) or column.dtype.kind == "O" else float)
        frame[name] = frame[name].where(column.notna(), fill).infer_objects()
    return frame


def _imputed_notes(frame: Any, fills: Mapping[str, Any]) -> list[Note]:
    counts = listing(f"{name}: {counted(frame[name].isna().sum(), 'row')}" for name in fills)
    text = f"The imputer filled in missing values ({counts}). Effects and errors take those as if they were observed."
    return [Note(Topic.FIT, text)] if fills else []


def _without_errors(model: Model, why: str, remedy: str) -> Model:
    note = Note(Topic.NO_ERRORS, f"There are no standard errors, because {why}. {remedy}.")
    return dataclasses.replace(model, why_no_fit=why, notes=(note, *model.notes))


def _with_errors(model: Model, final: Any, problem: TrainingData) -> Model:
    assert model.sample is not None
    fit = MaximumLikelihood.of(model.specification, model.sample.compact)
    apart = foreign.distance(model, fit)
    if apart > foreign.AT_MAXIMUM or (apart > _EXACT and not problem.is_solved_by(final)):
        why = "the fit does not maximise the likelihood of X and y: it was weighted, penalised or inexact"
        remedy = "Pass the rows that were fitted, and their freq_weights= or sample_weights=, or lower tol"
        return _without_errors(model, why, remedy)
    model = foreign.with_fit(model, fit)
    return dataclasses.replace(model, covariance=suitable_covariance(model))


def _require_sound(final: Any) -> None:
    name = type(final).__name__
    if np.ndim(final.coef_) > 1 and final.coef_.shape[0] > 1 and not hasattr(final, "classes_"):
        raise SlopewiseError(f"The {name} must be fitted to a single outcome. Fit one for each.")
    if name in _MUST_CONVERGE and np.max(final.n_iter_) >= final.max_iter:
        raise SlopewiseError(
            "The scikit-learn fit did not converge, so its numbers mean nothing. Raise max_iter, or scale X."
        )


def rebuilt(training: Training, linked: bool) -> Model:
    """Raises `Inexact` unless it reproduces the estimator's predictions."""
    estimator, table, family, y = training.estimator, training.table, family_of(training), training.coded()
    assert family is not None
    final = training.final
    _require_sound(final)
    function = Function(functools.partial(predicted, estimator), f"The {type(final).__name__}", remedy=REMEDY)
    predictions = np.asarray(function.raw(table.rows(np.arange(table.height))))
    inputs = training.inputs
    tracer = Tracer(frozenset(name for name in table.columns if training.frame[name].isna().any()))
    traced: list[frozenset[Monomial]] = [frozenset({(name,)}) for name in inputs]
    for step in _transformers(estimator):
        traced = tracer.through(step, traced)
    monomials = frozenset({()} if final.fit_intercept else ()).union(*traced)
    names = [name for name in inputs if any(name in monomial for monomial in monomials)]
    frame, outcome = _filled(training, tracer.fills), _outcome(training, family, y)
    if gaps := [name for name in names if name in tracer.incomplete and name not in tracer.fills]:
        raise Inexact(f"it takes the missing values of {listing(gaps)} as they are")
    column = None if y is None else foreign.add_column(frame, outcome.name, y)
    sample = foreign.foreign_sample(frame, names, tracer.levels, column, training.weights)
    design = _design(sample, names, monomials)
    specification = with_links(Specification.of(family, design), sample, linked)
    formula = f"{outcome.name} ~ {' + '.join(group.label for group in design.groups if group.label != 'Intercept')}"
    notes = (*sample.notes, *_imputed_notes(training.frame, tracer.fills), *specification.links.notes)
    columns = _columns(estimator, table)
    dense = _dense(columns)
    try:
        model = Model(formula, _regression(specification, sample, final, dense), outcome, sample, notes=notes)
        foreign.prove(model, predictions, _LIBRARY, max(1e-6, 1e3 * np.finfo(predictions.dtype).eps))
    except SlopewiseError as error:
        raise Inexact("no regression on its variables gives its predictions") from error
    if y is None:
        return _without_errors(model, "y was not given, so a penalty cannot be ruled out", "Pass y")
    if not is_penalised(final):
        weights = training.weights_of(COUNT, WEIGHT)
        return _with_errors(
            model, final, TrainingData(columns, dense, y, np.ones(len(y)) if weights is None else weights)
        )
    complete = table.like(frame) if tracer.fills else table
    as_predictor = functools.partial(_of_refit, model, complete, training.classes)
    learner = Clones.of(training, copy.deepcopy(estimator), model, predicted, as_predictor)
    why = "the fit is penalised, as scikit-learn's are by default, or has class weights"
    return _without_errors(dataclasses.replace(model, learner=learner), why, "Refit without, or use vcov='bootstrap'")
