"""A draft of the paragraph that says how the numbers were made."""

from collections.abc import Iterator

from slopewise import __version__
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.errors import listing
from slopewise.inference.vcov import Drawn, Vcov
from slopewise.notes import Topic, is_about
from slopewise.present import model_table, numerals, random
from slopewise.public.model import Model
from slopewise.views.overview import Overview

_WEIGHTS = {COUNT: "frequency weights", WEIGHT: "weights", TRIALS: "numbers of trials"}


def _model(model: Model) -> Iterator[str]:
    fit = model.fits[0].fit
    if fit is None or model.foreign is not None:
        method = "another library"
    elif fit.is_firth:
        method = "penalised maximum likelihood"
    elif model.family.is_least_squares:
        method = fit.description or "least squares"
    else:
        method = "maximum likelihood"
    predictors = numerals.joined_by_and([*map(model.codebook.title, model.predictor.explanatory)] or ["no predictors"])
    if model.predictor.is_black_box:
        yield f"A black-box model of {model.outcome.subject} on {predictors} was fitted elsewhere: {model.formula}."
        return
    yield (
        f"{model_table.kind(model)} of {model.outcome.subject} on {predictors} was fitted by {method}, with the "
        f"formula {model.formula}."
    )
    yield from (f"{line}." for line in model_table.further_equations(model))


def _sample(model: Model) -> Iterator[str]:
    sample = model.sample
    assert sample is not None
    where = f" where {sample.where}" if sample.where else ""
    weights = [f"{_WEIGHTS[role]} from {name}" for role, name in sample.roles.weights.items()]
    yield f"The sample was {model.nobs:,} observations{where}{f', with {listing(weights)}' if weights else ''}."
    if model.imputations:
        yield f"The results of {len(model.imputations):,} imputations were pooled by Rubin's rules."
    yield from (note for note in model.notes if is_about(note, Topic.DROPPED_ROWS))


def _estimand(model: Model, overview: Overview) -> Iterator[str]:
    meaning = overview.effects.meaning
    if not model.predictor.explanatory:
        yield f"We report the {meaning.noun}."
        return
    kinds = {model.variables[name].is_discrete for name in model.predictor.explanatory}
    changes = {False: "the derivative for a number", True: "the difference from the reference level for a factor"}
    if model.predictor.is_black_box:
        changes[False] = "the change per unit over a centred step for a number"
    held = f", with the other predictors held {meaning.held}" if meaning.held else ""
    yield (
        f"We report average marginal effects on the {meaning.noun}: "
        f"{' and '.join(changes[kind] for kind in sorted(kinds))}, {meaning.population}{held}."
    )
    if meaning.random:
        yield random.sentence(meaning)
    yield from (note for note in overview.effects.notes if is_about(note, Topic.STEPS))
    if overview.focus is not None:
        yield f"The effect of interest is that of {model.codebook.title(overview.focus)}."


def _errors(overview: Overview, vcov: Vcov, conf_level: float) -> str:
    errors, level = overview.effects.meaning.labelled_errors, numerals.percent(conf_level)
    if overview.effects["std_error"].null_count() == len(overview.effects):
        return "No standard errors were computed."
    if isinstance(vcov, Drawn):
        text = f"Standard errors and {level} confidence intervals are from {errors} (seed {vcov.seed})."
        return f"{text} The intervals are widened to Student's t." if "df" in overview.effects else text
    distribution = "Student's t" if "df" in overview.effects else "the normal distribution"
    return f"Standard errors: {errors}. The {level} confidence intervals use {distribution}."


def paragraph(model: Model, overview: Overview, vcov: Vcov, conf_level: float) -> str:
    parts = [*_model(model), *_sample(model), *_estimand(model, overview), _errors(overview, vcov, conf_level)]
    return " ".join([*parts, f"The analysis used slopewise {__version__}."])
