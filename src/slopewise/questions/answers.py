"""What one fit answers to a question, and how the answers of several imputations become one."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.result import number_series
from slopewise.estimates.rubin import Matching, pool
from slopewise.inference.pooling import partial_notes, pooled_label, pooled_notes, shortage_notes
from slopewise.model import FittedModel
from slopewise.questions.domain import Domain, find_domain
from slopewise.questions.question import Question


@dataclass(frozen=True, eq=False)
class Answer:
    """A result, before its numbers are put as they are reported."""

    keys: Sequence[pl.Series]
    numbers: Numbers
    beside: Sequence[pl.Series]
    meaning: Meaning
    notes: Sequence[str]
    domain: Domain
    groups: Array | None  # (groups,): their ids in that domain
    first_differences: Sequence[Numbers] = ()


def _group_ids(answer: Answer, whole: Domain) -> Array:
    """(groups,): their ids among the groups of all the imputations."""
    own, every = answer.domain.levels, whole.levels
    assert answer.groups is not None
    codes = np.unravel_index(answer.groups, [len(levels) for levels in own.values()])
    places = ({level: place for place, level in enumerate(levels)} for levels in every.values())
    lookups = [np.array([place[level] for level in levels]) for levels, place in zip(own.values(), places, strict=True)]
    renumbered = [lookup[code] for lookup, code in zip(lookups, codes, strict=True)]
    return np.asarray(np.ravel_multi_index(renumbered, [len(levels) for levels in every.values()]))


def _units(question: Question, model: FittedModel, answers: Sequence[Answer]) -> list[Array]:
    """For each imputation: its groups or its rows, by numbers that mean the same in all."""
    if not question.setting.averaged:
        return [answer.domain.held_rows.positions for answer in answers]
    if all(answer.domain.levels == answers[0].domain.levels for answer in answers):
        return [np.asarray(answer.groups) for answer in answers]
    whole = find_domain(model, dataclasses.replace(question.setting.rows, wts=None))
    return [_group_ids(answer, whole) for answer in answers]


def _matching(units: Sequence[Array], size: int, inner: int) -> Matching:
    """The first imputation has `size` estimates, which run over (anything, units, `inner`)."""
    if all(np.array_equal(own, units[0]) for own in units):
        return Matching.in_order(len(units), size)
    every = np.unique(np.concatenate(units))
    shape = (size // (len(units[0]) * inner), len(every), inner)
    places = np.arange(math.prod(shape)).reshape(shape)
    return Matching([places[:, np.searchsorted(every, own)].ravel() for own in units], places.size)


def _merged(each: Sequence[pl.Series], matching: Matching) -> pl.Series:
    """The value on which the imputations agree. Where they differ, a number is their mean, and a level is null."""
    if all(len(own) == matching.size and own.equals(each[0]) for own in each):
        return each[0]
    stacked = pl.concat([own.to_frame("value") for own in each], how="vertical_relaxed")["value"]
    places, sources = np.concatenate(matching.places), np.zeros(matching.size, dtype=np.intp)
    sources[places] = np.arange(len(places))
    merged = stacked.gather(sources)
    differs = np.bincount(places, stacked.ne_missing(merged.gather(places)).to_numpy(), matching.size) > 0
    if not stacked.dtype.is_float():
        return merged.scatter(np.flatnonzero(differs), None).alias(each[0].name)
    means = matching.mean([own.to_numpy() for own in each])
    return number_series(each[0].name, np.where(differs, means, merged.to_numpy()))


def _row_ids(model: FittedModel, positions: Array, size: int) -> pl.Series:
    """Of the (rows,) at these positions in the table: their places among those that any imputation's fit used."""
    kept = [getattr(each.sample and each.sample.rows, "kept", None) for each in model.imputations]
    if all(own is not None for own in kept):
        positions = np.searchsorted(np.unique(np.concatenate(kept)), positions)  # type: ignore[arg-type]
    return pl.Series("rowid", np.tile(positions, size // len(positions)))


def _pooled_meaning(answers: Sequence[Answer]) -> Meaning:
    """A condition on an imputed column picks other rows in each imputation."""
    by_size = sorted(answers, key=lambda answer: answer.domain.population.rows.size)
    meaning = by_size[len(answers) // 2].meaning
    if any(answer.meaning.averaged_over != meaning.averaged_over for answer in answers):
        meaning = dataclasses.replace(meaning, averaged_over=f"about {meaning.averaged_over}")
    return dataclasses.replace(meaning, errors=pooled_label([answer.meaning.errors for answer in answers]))


def pooled(question: Question, model: FittedModel, answers: Sequence[Answer]) -> Answer:
    setting, first, parts = question.setting, answers[0], [answer.numbers for answer in answers]
    units, outcomes = _units(question, model, answers), len(model.predictor.quantity(setting.target).outcomes)
    matching = _matching(units, len(first.numbers.estimate), outcomes if setting.averaged else 1)
    numbers = pool(parts, matching)
    keys = [_merged(each, matching) for each in zip(*(answer.keys for answer in answers), strict=True)]
    beside = [_merged(each, matching) for each in zip(*(answer.beside for answer in answers), strict=True)]
    notes = [*pooled_notes([answer.notes for answer in answers]), *partial_notes(parts, matching)]
    if not setting.averaged and setting.rows.newdata is None:
        keys[0] = _row_ids(model, np.unique(np.concatenate(units)), matching.size)
    else:  # a row whose own values were imputed will always lack much of its information
        notes += shortage_notes(numbers, len(answers))
    sides = [pool(each, matching) for each in zip(*(answer.first_differences for answer in answers), strict=False)]
    return Answer(keys, numbers, beside, _pooled_meaning(answers), notes, first.domain, None, sides)
