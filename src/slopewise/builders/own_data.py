"""A loaded model with the data that it was given: recognised as its own, or else taken as new rows."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slopewise.builders.imputations import fit_imputations, open_data
from slopewise.builders.outcomes import OutcomeColumn
from slopewise.data.block import COUNT, WEIGHT, Block
from slopewise.data.inventory import TRIALS, Roles
from slopewise.data.rows import in_memory
from slopewise.data.sample import Sample, read_sample
from slopewise.data.variables import Variable
from slopewise.design.conditions import Condition
from slopewise.design.terms import Numeric, refusing_undefined
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.fitting.fit import Estimator
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.fitting.saved_fit import SavedFit
from slopewise.inference.covariance import covariance, model_based
from slopewise.inference.vcov import Sandwich
from slopewise.notes import Note, Topic
from slopewise.public.model import Model
from slopewise.runtime.parallel import numerics
from slopewise.sampling.designs import Replicated
from slopewise.sampling.sandwich_variance import SandwichVariance
from slopewise.saved import schema
from slopewise.saved.components import read_expression
from slopewise.saved.fingerprint import matches
from slopewise.saved.reading import Contents
from slopewise.sources.files import as_source
from slopewise.sources.imputations import Imputations
from slopewise.sources.table import Source


class _OtherData(Exception):
    """The argument says how they differ."""


def _opened(contents: Contents, data: Any) -> tuple[Source, Imputations | None]:
    own = contents.record.sample
    if own is None or len(contents.record.fits) == 1:
        return as_source(data), None
    if isinstance(data, list | tuple):
        return open_data(data, None, own.where)
    source = as_source(data)
    return open_data(source, own.imputation if own.imputation in source.names else None, own.where)


def _lost_single_precision(saved: Variable, found: Variable) -> bool:
    """Text holds a 32-bit float to 8 digits, and those are read back as a slightly different 64-bit one."""
    if saved.moments is None or found.moments is None:
        return False
    ends = np.array([saved.moments.low, saved.moments.high])
    with np.errstate(over="ignore"):
        is_single = (np.array([found.moments.low, found.moments.high], dtype=np.float32) == ends).all()
    return bool(is_single and abs(found.moments.mean - saved.moments.mean) > 1e-14 * np.abs(ends).max())


def _in_single_precision(names: Sequence[str], block: Block) -> Block:
    return block.with_columns({name: block.columns[name].astype(np.float32).astype(float) for name in names})


def _read(source: Source, roles: Roles, variables: Mapping[str, Variable]) -> Sample:
    singles = []

    def as_saved(found: Variable) -> Variable:
        if _lost_single_precision(variables[found.name], found):
            singles.append(found.name)
        return variables[found.name]

    sample = read_sample(source, roles, variables, as_saved)
    if not singles:
        return sample
    rows = sample.rows.mapped(functools.partial(_in_single_precision, singles))
    return dataclasses.replace(sample, rows=rows, compact=rows)


def _sample(contents: Contents, source: Source, copies: int) -> Sample:
    """With the variables as they were saved, whatever order and spelling this table gives their levels."""
    record, variables = contents.record, contents.variables
    if (own := record.sample) is None:
        raise _OtherData("it had none")
    given = {COUNT: own.freq_weights, WEIGHT: own.sample_weights, TRIALS: own.trials}
    weights = {role: name for role, name in given.items() if name is not None}
    needed = [
        *variables,
        *weights.values(),
        *own.complete,
        *contents.sampling.columns,
        *contents.sampling.weight_columns,
    ]
    if absent := [name for name in dict.fromkeys(needed) if name not in source.names]:
        raise _OtherData(f"they have no column {listing(absent, 3)}")
    if copies != len(record.fits):
        raise _OtherData(f"it was fitted to {counted(len(record.fits), 'imputation')}")
    factors = tuple(name for name, variable in variables.items() if variable.kind == "factor")
    numbers = tuple(name for name in variables if name not in factors)
    absorbed = tuple(name for grouping in record.absorbed for name in grouping.variables)
    absorbed += tuple(name for term in (record.mixed.terms if record.mixed else ()) for name in term.groups)
    try:
        where = None if own.where is None else Condition.of(own.where, source)
        roles = Roles(numbers, factors, weights, tuple(own.complete), where, absorbed)
        sample = _read(source, roles, variables)
    except SlopewiseError:  # as for a new level, which a question will name if it matters
        if texts := [name for name in numbers if source.kind(name) == "text"]:  # as a classifier's outcome may be
            raise _OtherData(f"they have text in {listing(texts, 3)}, where the fit had numbers") from None
        raise _OtherData("their values differ") from None
    if (nobs := round(sample.nobs / copies)) != own.observations:
        raise _OtherData(f"they have {counted(nobs, 'observation')} to use, not {own.observations:,}")
    return dataclasses.replace(
        sample, weights_are_precisions=own.weights_are_precisions, copies=copies, numbering=own.imputation
    )


def _with_outcome(contents: Contents, sample: Sample) -> Sample:
    if (coding := contents.record.outcome.coding) is None:
        return sample
    column = OutcomeColumn(Numeric(contents.record.outcome.name, read_expression(coding, contents.variables)))
    try:
        with refusing_undefined(sample.rows):
            return sample.with_outcome(column)
    except SlopewiseError:
        raise _OtherData("their values differ") from None


def _check_rows(contents: Contents, fit: schema.Fit, sample: Sample) -> None:
    try:
        is_same = fit.fingerprint and matches(fit.fingerprint, sample, list(contents.variables), contents.sampling)
    except SlopewiseError:  # as for a cluster in two spellings
        is_same = False
    if not is_same:
        raise _OtherData("their values differ")


def _mixed_fit(contents: Contents, record: schema.Mixed, saved: schema.Fit, sample: Sample) -> Estimator:
    from slopewise.mixed.fit import Method, MixedFit  # only then, for the sake of a cold start
    from slopewise.mixed.predictor import MixedRegression

    predictor, rows = contents.parts(saved)[0], in_memory(sample.compact, "A model with random effects", "Drop data=")
    assert isinstance(predictor, MixedRegression)
    with numerics():
        found = MixedFit.of(contents.asked, predictor.terms, rows, Method(record.quadrature, record.reml))
    if contents.record.library is None or len(found.regression.parameters) != len(predictor.parameters):
        return found
    return dataclasses.replace(found, regression=dataclasses.replace(found.regression, parameters=predictor.parameters))


def _refit(contents: Contents, saved: schema.Fit, sample: Sample, near: Model | None = None) -> Estimator:
    """It must come out as it was saved, or errors from it would be those of another model."""
    record = contents.record
    found: Estimator
    with refusing_undefined(sample.rows):
        if record.absorbed:
            from slopewise.builders import absorbing

            groupings = [own.variables for own in record.absorbed]
            is_corrected = bool(saved.fixed_effects and saved.fixed_effects.bias_correction)
            found = absorbing.fit(contents.asked, groupings, sample, bias_correction=is_corrected)
        elif record.mixed:
            found = _mixed_fit(contents, record.mixed, saved, sample)
        else:
            start = near.fitted("A refit")[0] if near else None
            found = MaximumLikelihood.of(contents.asked, sample.compact, is_firth=record.method == "firth", near=start)
    own, before = found.predictor.parameters[: found.predictor.specification.size], np.array(saved.parameters)
    is_exact = record.method != "near_maximum_likelihood"
    if len(own) != len(before) or (is_exact and not np.allclose(own, before, 1e-4, 1e-6 * (1 + np.abs(before).max()))):
        raise SlopewiseError(
            f"These are the model's own data, but they now give another fit than slopewise {record.release} saved. "
            "Fit the model again, or load it without its data."
        )
    return found


def _needs_rows(model: Model, saved: schema.Fit) -> bool:
    """Whether its errors are more than the file holds."""
    own = model.covariance
    if saved.fixed_effects:
        return True
    if own is None or own.correction is None:
        return False
    variance = own.variance
    is_of_units = isinstance(variance, SandwichVariance) and (variance.is_corrected or variance.has_lone_directions)
    return is_of_units or isinstance(own.sampling, Replicated)


def _with_own_errors(model: Model, fit: Estimator) -> Model:
    own, parameters = model.covariance, model.predictor.parameters
    model = dataclasses.replace(model, fit=fit, predictor=dataclasses.replace(fit.predictor, parameters=parameters))
    if own is None:
        return model
    with numerics():
        found = (
            model_based(model) if own.correction is None else covariance(model, Sandwich(own.sampling, own.correction))
        )
    assert found is not None
    if model.foreign is not None and isinstance(found.variance, SandwichVariance):  # with its own small-sample factor
        variance = dataclasses.replace(found.variance, residual_dof=own.variance.common_dof)
        return dataclasses.replace(model, covariance=dataclasses.replace(own, variance=variance))
    found = dataclasses.replace(found, label=own.label, notes=own.notes, is_default=own.is_default)
    return dataclasses.replace(model, covariance=found)


def _with_rows(contents: Contents, model: Model, saved: schema.Fit, sample: Sample, near: Model | None = None) -> Model:
    """It is fitted again at once only if its errors need that, and otherwise when a question first does."""
    _check_rows(contents, saved, sample)
    model = dataclasses.replace(model, sample=sample)
    if contents.record.method is None:
        return model
    assert isinstance(model.fit, SavedFit)
    if len(contents.record.fits) == 1 and not _needs_rows(model, saved):
        repeat = functools.partial(_refit, contents, saved)
        return dataclasses.replace(model, fit=dataclasses.replace(model.fit, repeat=repeat))
    fit = _refit(contents, saved, sample, near)
    return _with_own_errors(model, fit) if _needs_rows(model, saved) else dataclasses.replace(model, fit=fit)


def _with_imputations(contents: Contents, model: Model, stack: Sample, tables: Sequence[Any]) -> Model:
    each = zip(model.fits, contents.record.fits, strict=True)

    def fit_one(sample: Sample, near: Model | None) -> Model:
        own, saved = next(each)
        return _with_rows(contents, own, saved, sample, near)

    found = fit_imputations(fit_one, stack, tables)
    return dataclasses.replace(found, notes=model.notes, saved=model.saved)


def with_data(contents: Contents, model: Model, data: Any) -> Model:
    source, imputed = _opened(contents, data)
    try:
        sample = _with_outcome(contents, _sample(contents, source, imputed.count if imputed else 1))
        if imputed:
            return _with_imputations(contents, model, sample, imputed.tables)
        return _with_rows(contents, model, contents.record.fits[0], sample)
    except _OtherData as difference:
        assert model.saved is not None
        text = f"These data are not those that the model was fitted to: {difference}. They are taken as new rows."
        saved = dataclasses.replace(model.saved, new_rows=source)
        return dataclasses.replace(model, saved=saved, notes=(Note(Topic.QUESTION, text), *model.notes))
