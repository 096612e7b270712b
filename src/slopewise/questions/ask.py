"""From a question and a model to a result: find the rows, measure the effects, and label the numbers."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from slopewise import limits
from slopewise.engine.estimand import Effect, Estimand
from slopewise.errors import counted, listing
from slopewise.estimates import hypotheses
from slopewise.estimates.numbers import Numbers, joined, unrelated
from slopewise.estimates.result import number_series
from slopewise.estimates.rubin import separated
from slopewise.estimates.scales import PLAIN, Scale
from slopewise.inference.measure import Measured, Request, measure_averages, measure_rows
from slopewise.inference.pooling import each_imputation
from slopewise.inference.vcov import NO_ERRORS, Bootstrap
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.public.estimates import Estimates
from slopewise.questions.answers import Answer, pooled
from slopewise.questions.assumptions import assumption_notes
from slopewise.questions.cautions import scenario_notes
from slopewise.questions.domain import Domain, find_domain
from slopewise.questions.impact import unbounded_notes
from slopewise.questions.labels import Labels, repeated
from slopewise.questions.question import Question, Setting

_MOST_EXPLAINED = 24  # estimates, past which no sentence quotes first differences
_POOLED_NUMBERS = 16_000_000  # a pooled row-level result keeps its joint uncertainty up to this size


def _estimand(model: FittedModel, domain: Domain, effects: Sequence[Effect]) -> Estimand:
    return Estimand(tuple(effects), domain.population, len(model.predictor.quantity(effects[0].target).outcomes))


def measure(
    model: FittedModel, setting: Setting, domain: Domain, effects: Sequence[Effect], scale: Scale = PLAIN
) -> Measured:
    estimand = _estimand(model, domain, effects)
    if setting.averaged:
        return measure_averages([Request(model, estimand, scale)], setting.vcov, setting.conf_level)[0]
    size = estimand.outputs * estimand.outcomes * domain.held_rows.size
    limits.RESULT_ROWS.check(size, "The question", "Use the avg_ verb, ask for fewer variables, or use sw.sink_rows.")
    return measure_rows(model, estimand, setting.vcov, setting.conf_level, scale)


def _answers(questions: Sequence[Question], models: Sequence[FittedModel], domains: Sequence[Domain]) -> list[Answer]:
    """For each model. The questions have one kind of error, and averages are measured together so as to share it."""
    setting, asked = questions[0].setting, list(zip(questions, models, domains, strict=True))
    if setting.averaged and not isinstance(setting.vcov, Bootstrap):  # which has the draws for each model
        requests = [Request(model, _estimand(model, domain, q.effects), q.scale) for q, model, domain in asked]
        measured = measure_averages(requests, setting.vcov, setting.conf_level)
    else:
        measured = [measure(model, q.setting, domain, q.effects, q.scale) for q, model, domain in asked]
    return [_labelled(*each, own) for each, own in zip(asked, measured, strict=True)]


def _labelled(question: Question, model: FittedModel, domain: Domain, measured: Measured) -> Answer:
    setting = question.setting
    size, labels = len(measured.numbers.estimate), Labels(model, setting, domain)

    evaluate = functools.partial(measure, model, dataclasses.replace(setting, vcov=NO_ERRORS), domain)
    beside = [number_series(*column) for more in question.beside for column in more(measured, evaluate).items()]
    if not setting.averaged:
        beside += [repeated(series, 1, size // len(series)) for series in labels.row_variables()]
    sides = []
    if question.first_differences and size <= _MOST_EXPLAINED:
        both = evaluate(question.first_differences).numbers.estimate.reshape(2, -1)
        sides = [Numbers(side, None, scale=question.scale) for side in both]

    notes = [*domain.notes, *question.notes]
    if domain.population.rows.size > 1:
        notes += question.averaging_notes
    notes += [*measured.notes, *scenario_notes(model, domain.population, question.effects)]
    if model.saved and model.sample is None and measured.errors:
        notes += model.saved.cautions
    notes += assumption_notes(model, question, [name for name, own in domain.levels.items() if len(own) > 1])
    meaning = labels.meaning(question.meaning, question.contrasts, measured.errors)
    keys = labels.keys(question.contrasts, measured.groups)
    return Answer(keys, measured.numbers, beside, meaning, notes, domain, measured.groups, sides)


def _reported(question: Question, model: FittedModel, answer: Answer) -> Estimates:
    with np.errstate(over="ignore"):  # a separated row's linear predictor is huge, and its probability 0 or 1
        numbers = question.reported_as(answer.numbers) if question.reported_as else answer.numbers
    sides = tuple(zip(*(side.estimate.tolist() for side in answer.first_differences), strict=True))
    meaning, notes = dataclasses.replace(answer.meaning, first_differences=sides), [*model.notes, *answer.notes]
    if meaning.comparison == "nnt":
        notes += unbounded_notes(numbers)
    if nulls := int(np.isnan(numbers.estimate).sum()):
        notes.append(
            Note(Topic.NULLS, f"Null in {counted(nulls, 'row')}: the data cannot identify them, or they are undefined.")
        )
    return Estimates.of(answer.keys, numbers, meaning, notes, answer.beside)


def _domains(question: Question, model: FittedModel) -> list[Domain]:
    """For each of its fits. New rows and typical ones are found once, so that all are asked about the same."""
    rows = question.setting.rows
    if rows.newdata is not None:
        return [find_domain(model, rows)] * len(model.fits)
    return each_imputation(functools.partial(find_domain, choice=rows), model.fits)


def _untested(asked: Sequence[Sequence[Question]], models: Sequence[FittedModel]) -> list[Estimates]:
    """For each model, which has its question once for each of its fits."""
    questions, count = [own[0] for own in asked], len(models[0].fits)
    if any(len(model.fits) != count for model in models):
        return [_untested([own], [model])[0] for own, model in zip(asked, models, strict=True)]
    domains = list(map(_domains, questions, models))

    def answer(number: int) -> list[Answer]:
        fits = [model.fits[number] for model in models]
        found = _answers([own[number] for own in asked], fits, [own[number] for own in domains])
        if count == 1 or questions[0].setting.averaged:
            return found
        return [dataclasses.replace(own, numbers=separated(own.numbers, _POOLED_NUMBERS // count)) for own in found]

    with contextlib.ExitStack() as stack:
        for model in models:
            stack.enter_context(model.predictor.answering())
        by_model = zip(*each_imputation(answer, range(count)), strict=True)
    return [
        _reported(question, model, pooled(question, model, answers) if model.imputations else answers[0])
        for question, model, answers in zip(questions, models, by_model, strict=True)
    ]


def tested(result: Estimates, setting: Setting) -> Estimates:
    """Applies `hypothesis` and then `transform`."""
    if setting.hypothesis is None and setting.transform is None:
        return result
    return hypotheses.test(result, setting.hypothesis, transform=setting.transform)


def ask(question: Question, model: FittedModel) -> Estimates:
    return tested(_untested([[question] * len(model.fits)], [model])[0], question.setting)


def _for_each(phrases: Mapping[str, str], *, says_none: bool = False) -> str:
    """Such as "780 rows (women) and 641 rows (men)", unless the models have the same."""
    if len(set(phrases.values())) == 1:
        return next(iter(phrases.values()))
    return " and ".join(f"{phrase or 'none'} ({name})" for name, phrase in phrases.items() if phrase or says_none)


def ask_each(questions: Mapping[str, Sequence[Question]], models: Mapping[str, FittedModel]) -> Estimates:
    """One table with a column `model`. Its rows covary only as far as the models share a covariance or draws.

    Each model has its question once for each of its fits.
    """
    results = dict(zip(models, _untested([questions[name] for name in models], list(models.values())), strict=True))
    parts = [result.numbers for result in results.values() if result.numbers]
    setting = next(iter(questions.values()))[0].setting
    are_tied = isinstance(setting.vcov, Bootstrap) or not any(model.is_external for model in models.values())
    return tested(side_by_side(results, joined(parts) if are_tied else unrelated(parts)), setting)


def side_by_side(results: Mapping[str, Estimates], numbers: Numbers) -> Estimates:
    """Several models' answers to one question, with a column `model`. `numbers` are theirs, one after another."""
    keys = [
        pl.DataFrame([pl.Series("model", [name] * len(result)), *(result[key] for key in result.keys)])
        for name, result in results.items()
    ]
    notes = [note for result in results.values() for note in result.notes]
    meanings = [result.meaning for result in results.values()]
    meaning = dataclasses.replace(
        max(meanings, key=lambda each: bool(each.held)),
        changes={key: change for each in meanings for key, change in each.changes.items()},
        variables={name: own for each in reversed(meanings) for name, own in each.variables.items()},
        random=max(each.random for each in meanings),
        groupings=tuple(dict.fromkeys(name for each in meanings for name in each.groupings)),
        nobs_by_model={name: result.meaning.nobs for name, result in results.items()},
    )
    meaning = dataclasses.replace(
        meaning,
        errors=_for_each({name: result.meaning.errors for name, result in results.items()}, says_none=True),
        averaged_over=_for_each({name: result.meaning.averaged_over for name, result in results.items()}),
    )
    if len(quantities := dict.fromkeys(each.noun for each in meanings)) > 1:
        notes.append(Note(Topic.QUESTION, f"The models predict different things: {listing(quantities)}."))
        meaning = dataclasses.replace(
            meaning, quantity="prediction for the outcome", is_probability=False, is_plural=False
        )
    compared = [
        pl.concat([result[name] for result in results.values()])
        for name in ("predicted_lo", "predicted_hi")
        if meaning.verb == "comparisons"
    ]
    return Estimates.of(pl.concat(keys, how="diagonal_relaxed").get_columns(), numbers, meaning, notes, compared)
