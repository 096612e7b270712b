"""A model as a record."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from slopewise.absorbed.conditional import ConditionalFit, ConditionalRegression
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.absorbed.predictor import AbsorbedRegression
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.data.sample import Sample
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.inference import mixed
from slopewise.inference.alpha_limits import alpha_bias
from slopewise.inference.coefficients import profiled_columns
from slopewise.mixed.fit import MixedFit
from slopewise.mixed.predictor import MixedRegression
from slopewise.mixed.variance import MixedVariance
from slopewise.model import FittedModel, ForeignTerms
from slopewise.predictors.regression import Regression
from slopewise.predictors.specification import Specification
from slopewise.release import __version__
from slopewise.runtime.parallel import numerics
from slopewise.sampling.schemes import Independent, Sampling
from slopewise.saved import files, random_effects, schema
from slopewise.saved.components import write_expression
from slopewise.saved.consistency import unsaveable
from slopewise.saved.covariances import write_covariance, write_sampling, write_variance
from slopewise.saved.effect_errors import write_effect_errors
from slopewise.saved.equations import write_equations, write_links
from slopewise.saved.estimability import write_estimability
from slopewise.saved.families import write_family
from slopewise.saved.fingerprint import fingerprint
from slopewise.saved.fixed_effects import write_effects, write_grouping
from slopewise.saved.reading import Contents
from slopewise.saved.variables import write_notes, write_number, write_variable
from slopewise.sources.output import PathLike, check_target
from slopewise.sources.table import level_text

_PROBABILITIES = (0.1, 0.25, 0.5, 0.75, 0.9)
_LEAST_FOR_QUANTILES = 50  # rows. Of fewer, five quantiles and the ends would be much of a column


def _asked(model: FittedModel) -> Specification:
    """Before the fit became a simpler family."""
    return getattr(model.fits[0].fit, "asked", None) or model.specification


def _parameter_names(specification: Specification) -> list[str]:
    return [
        f"{equation.name}{'' if label is None else f'[{level_text(label)}]'}: {column}"
        for equation, design in zip(specification.equations, specification.designs, strict=True)
        for column in design.names
        for label in equation.labels
    ]


def _statistic(value: Any) -> Any:
    if value is None:
        return None
    return int(value) if isinstance(value, int | np.integer) else write_number(value)


def _profile(model: FittedModel) -> Any:
    """Firth's logit has profile limits by default, and they need the rows."""
    columns = profiled_columns(model, None, 0.95)[0]
    return {name: list(map(write_number, own.tolist())) for name, own in columns.items()} or None


def _covariance(model: FittedModel) -> schema.Covariance | None:
    if (own := model.covariance) is None:
        return None
    if isinstance(model.fit, AbsorbedFit):
        return write_effect_errors(model.fit, own)
    if isinstance(own.variance, MixedVariance):
        return write_covariance(own, own.root, random_effects.write_freedom(own.variance))
    return write_covariance(own, *write_variance(own, model.predictor))


def _mixed_fit(model: FittedModel, fit: MixedFit) -> schema.MixedFit:
    log_sd = float(fit.regression.parameters[model.specification.size]) if model.family.is_least_squares else None
    own = mixed.given(model, "fitted").covariance
    errors = random_effects.write_effect_errors(fit, own) if own else None
    return schema.MixedFit(fit.description, random_effects.write_terms(fit), log_sd, errors)


def _mixed(fit: MixedFit, columns: Sequence[schema.Equation]) -> schema.Mixed:
    pairs = zip(fit.regression.terms, columns, strict=True)
    terms = [schema.RandomTerm(list(term.groups.names), own, term.is_correlated) for term, own in pairs]
    return schema.Mixed(terms, fit.method.quadrature, fit.is_restricted)


def _fit(
    model: FittedModel, asked: Specification, names: Sequence[str], sampling: Sampling, is_one: bool
) -> schema.Fit:
    """`is_one` of several imputations, which then has notes and a size of its own."""
    predictor, sample, specification = model.predictor, model.sample, model.specification
    family = write_family(specification.family)
    return schema.Fit(
        _parameter_names(specification),
        predictor.parameters[: specification.size].tolist(),
        None if family == write_family(asked.family) else family,
        write_estimability(predictor.estimability, sample) if predictor.estimability else None,
        write_effects(predictor, sample) if isinstance(predictor, AbsorbedRegression) else None,
        _covariance(model),
        None if model.fit is None else {name: _statistic(value) for name, value in model.statistics().items()},
        None if is_one else _profile(model),
        model.nobs if is_one else None,
        fingerprint(sample, names, sampling) if sample else None,
        write_notes(model.notes if is_one else ()),
        _mixed_fit(model, model.fit) if isinstance(model.fit, MixedFit) else None,
        (write_number(bias[0]), write_number(bias[1])) if (bias := alpha_bias(model)) else None,
    )


def _variables(model: FittedModel) -> dict[str, Variable]:
    """With those of the outcome, and the sets of another library's conditional logit."""
    found = dict(model.sample.variables if model.sample else model.variables)
    for own in model.predictor.sets.variables if isinstance(model.predictor, ConditionalRegression) else ():
        found.setdefault(own.name, dataclasses.replace(own, shares=(1 / len(own.levels),) * len(own.levels)))
    return found


def _variable(model: FittedModel, variable: Variable) -> schema.Variable:
    sample, name = model.sample, variable.name
    is_wanted = name in model.variables and not variable.is_discrete
    if sample is None or not is_wanted or sample.rows.size < _LEAST_FOR_QUANTILES * sample.copies:
        return write_variable(variable, {})
    return write_variable(variable, dict(zip(_PROBABILITIES, sample.quantiles(name, _PROBABILITIES), strict=True)))


def _outcome(model: FittedModel) -> schema.Outcome:
    own, numeric = model.outcome, getattr(model.sample and model.sample.outcome, "numeric", None)
    coding = numeric and write_expression(numeric.expression, numeric.label)
    return schema.Outcome(own.name, own.event, own.level, own.column, own.written, bool(own.is_proportion), coding)


def _sample(sample: Sample) -> schema.Sample:
    weights = sample.roles.weights
    return schema.Sample(
        round(sample.nobs / sample.copies),
        sample.where or None,
        weights.get(COUNT),
        weights.get(WEIGHT),
        sample.weights_are_precisions,
        weights.get(TRIALS),
        list(sample.roles.complete),
        sample.numbering,
    )


def _method(model: FittedModel) -> tuple[Any, tuple[str, str] | None]:
    """How the fit is repeated; or why it cannot be, and the remedy."""
    own, fit = model.fits[0], model.fits[0].fit
    if not isinstance(fit, MaximumLikelihood | AbsorbedFit | ConditionalFit | MixedFit):
        remedy = "Use the estimator itself, since no file holds it" if own.learner else own.remedy_for_no_fit
        return None, (own.why_no_fit, remedy)
    if own.foreign is not None or not np.array_equal(own.predictor.parameters, fit.predictor.parameters):
        return "near_maximum_likelihood", None
    return "firth" if fit.is_firth else "maximum_likelihood", None


def _absorbed(predictor: Regression) -> list[schema.Grouping]:
    if isinstance(predictor, ConditionalRegression):
        return [write_grouping(predictor.sets)]
    return list(map(write_grouping, predictor.factors.written)) if isinstance(predictor, AbsorbedRegression) else []


def _library(foreign: ForeignTerms) -> schema.Library:
    dof = None if foreign.dof is None else float(foreign.dof)
    return schema.Library(list(map(str, foreign.names)), foreign.jacobian.tolist(), dof, foreign.method)


def record_of(model: FittedModel) -> schema.Model:
    if type(model.predictor) not in (Regression, AbsorbedRegression, ConditionalRegression, MixedRegression):
        raise unsaveable(
            "it predicts by running code, as one from from_function or a black-box estimator does, and a file never "
            "holds code",
            "Save the estimator with its own library, and wrap it again",
        )
    asked, sample, own = _asked(model), model.sample, model.fits[0].covariance
    variables, sampling = _variables(model), own.sampling if own else Independent()
    first, count = model.fits[0].fit, len(asked.designs)
    designs = [(equation.name, design) for equation, design in zip(asked.equations, asked.designs, strict=True)]
    designs += (
        [(term.groups.name, term.design) for term in first.regression.terms] if isinstance(first, MixedFit) else []
    )
    components, equations = write_equations(designs)
    fit = functools.partial(_fit, asked=asked, names=list(variables), sampling=sampling, is_one=bool(model.imputations))
    return schema.Model(
        schema.FORMAT,
        schema.VERSION,
        __version__,
        model.formula,
        write_family(asked.family),
        _outcome(model),
        [_variable(model, variable) for variable in variables.values()],
        components,
        equations[:count],
        list(map(fit, model.fits)),
        *_method(model),
        absorbed=_absorbed(model.predictor),
        mixed=_mixed(first, equations[count:]) if isinstance(first, MixedFit) else None,
        links=write_links(model.specification.links),
        sample=_sample(sample) if sample else None,
        sampling=write_sampling(sampling),
        library=_library(model.foreign) if model.foreign else None,
        labels=dict(model.labels.titles),
        level_labels={name: dict(levels) for name, levels in model.labels.levels.items()},
        notes=write_notes(model.notes),
    )


def _readable(record: schema.Model) -> schema.Model:
    """So that no file is written which would not open."""
    try:
        contents = Contents.of(record)
        for fit in record.fits:
            contents.parts(fit)
    except SlopewiseError as error:
        raise unsaveable(f"its file would be refused: {error}", "Pickle it instead") from error
    return record


def save(model: FittedModel, path: PathLike) -> None:
    if not isinstance(path, str | os.PathLike):
        raise SlopewiseError(
            f"save takes the name of a file, not a {type(path).__name__}. Give one such as 'model.json'."
        )
    source = model.sample.rows.source if model.sample else model.saved and model.saved.new_rows
    check_target(path, inputs := source.paths if source else ())
    with numerics():
        record = model.saved.record if model.saved else _readable(record_of(model))
    files.write(record, path, inputs)
