"""Notes on what a question's scenarios ask of the model."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from slopewise.data.block import Block, Shares
from slopewise.data.rows import MemoryRows, Rows
from slopewise.design.bases import is_spline
from slopewise.design.expressions import is_step
from slopewise.design.links.links import switched
from slopewise.engine.estimand import Effect, Population
from slopewise.errors import counted, listing
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.base import Predictor
from slopewise.predictors.black_box import BlackBox
from slopewise.predictors.scenarios import UNCHANGED, Scenarios


def _own_range(model: FittedModel, population: Population, name: str) -> np.ndarray:
    moments, rows = model.variables[name].moments, population.rows
    assert moments is not None
    if population.is_sample or not isinstance(rows, MemoryRows) or isinstance(rows.block.columns[name], Shares):
        return np.array([moments.low, moments.high])
    return np.array([np.fmin.reduce(rows.block.columns[name]), np.fmax.reduce(rows.block.columns[name])])


def extrapolation_note(model: FittedModel, name: str, values: np.ndarray) -> Iterator[Note]:
    variable = model.variables[name]
    moments, text = variable.moments, variable.text
    if moments is not None and (outside := values[(values < moments.low) | (values > moments.high)]).size:
        furthest = outside[np.abs(outside - moments.mean).argmax()]
        yield Note(
            Topic.EXTRAPOLATION,
            f"{model.codebook.title(name)} = {text(furthest)} lies outside the data, which run from "
            f"{text(moments.low)} to {text(moments.high)}, so the result there is an extrapolation.",
        )


def disagreement_notes(model: FittedModel, rows: Rows, absent: Collection[str]) -> Iterator[Note]:
    """On derived columns of newdata that are not what their roots would make them. `absent` ones were not read."""
    for name, link in model.specification.links.derived.items():
        if name in absent or not link.roots.isdisjoint(absent):
            continue
        if count := rows.reduce(link.disagreements):
            roots = listing(sorted(link.roots))
            yield Note(
                Topic.LINKED_COLUMNS,
                f"In {counted(count, 'row')} of newdata, {name} does not agree with {roots}. It is taken as given "
                f"until the question changes {roots}. Leave it out of newdata to have it worked out.",
            )


def _unseen_groupings(predictor: Predictor, provided: Collection[str], block: Block) -> list[str]:
    return [name for name, is_new in predictor.is_new(block, provided).items() if is_new.any()]


def new_group_notes(model: FittedModel, rows: Rows, provided: Collection[str]) -> Iterator[Note]:
    """A misspelt identifier would otherwise pass for a known group."""
    predictor = model.predictor
    if not (predictor.absorbed or predictor.random == "fitted"):
        return
    if names := dict.fromkeys(rows.reduce(functools.partial(_unseen_groupings, predictor, provided))):
        result = "Whatever depends on their effects is null" if predictor.absorbed else "They get the average"
        text = f"The new rows have groups of {listing(map(model.codebook.title, names))} that the fit did not see."
        yield Note(Topic.QUESTION, f"{text} {result}.")


def _clash_notes(model: FittedModel, effects: Sequence[Effect]) -> Iterator[Note]:
    for factor, effect in itertools.product(model.specification.links.factors, effects):
        fixed = effect.scenarios.fixed
        if np.max(sum(switched(own, fixed[own.name]) for own in factor.members if own.name in fixed)) > 1 + 1e-9:
            text = f"No row has more than one of {listing(factor.names)}, so setting several to 1 is an extrapolation."
            yield Note(Topic.EXTRAPOLATION, text)


def _count_notes(model: FittedModel, effects: Sequence[Effect]) -> Iterator[Note]:
    is_of_counts = any(effect.target.counts for effect in effects)
    if is_of_counts and model.predictor.absorbed and model.sample and FittedLikelihood.of(model, "counts=").is_crowded:
        text = (
            "With so few rows to a fixed effect, the probabilities of counts are biased, most of all those of rare "
            "counts, and their limits do not allow for it. Effects on the mean are not."
        )
        yield Note(Topic.FIT, text)


def _black_box_notes(model: FittedModel, population: Population, effects: Sequence[Effect]) -> Iterator[Note]:
    box, title = model.predictor, model.codebook.title
    if not isinstance(box, BlackBox):
        return
    sloped = dict.fromkeys(name for effect in effects for name in effect.wrt)

    def steps(names: Collection[str]) -> str:
        return listing((f"{title(name)}: {float(f'{box.steps[name]:.3g}'):,.12g}" for name in names), 20)

    if usual := [name for name in sloped if name not in box.widened]:
        text = "A black box's slope is the change per unit over a centred step of half a standard deviation"
        yield Note(Topic.STEPS, f"{text} ({steps(usual)}).")
    if widened := [name for name in sloped if name in box.widened]:
        text = "Where half a standard deviation would fall between a number's values, the centred step reaches the next"
        yield Note(Topic.STEPS, f"{text} on each side ({steps(widened)}).")
    moved = (name for e in effects for name in (*e.wrt, *e.scenarios.moves) if name not in e.scenarios.fixed)
    rows, gaps = population.rows, {}
    assert isinstance(rows, MemoryRows)
    for name in dict.fromkeys(moved):
        if not box.variables[name].is_discrete and (count := np.isnan(rows.block.columns[name]).sum()):
            gaps[title(name)] = counted(count, "row")
    if gaps:
        counts = listing(f"{name}: {count}" for name, count in gaps.items())
        yield Note(Topic.QUESTION, f"A missing value stays missing under a step, so its change is 0 ({counts}).")


def scenario_notes(model: FittedModel, population: Population, effects: Sequence[Effect]) -> Iterator[Note]:
    yield from dict.fromkeys(_clash_notes(model, effects))
    yield from _black_box_notes(model, population, effects)
    yield from _count_notes(model, effects)
    design, title = model.predictor.evaluated, model.codebook.title
    splined, stepped = design.within(is_spline), design.within(is_step)
    for name in stepped & {name for effect in effects for name in effect.wrt}:
        yield Note(
            Topic.QUESTION,
            f"The slope of {title(name)} leaves out the jump where its I(...) switches. Use comparisons to see it.",
        )
    every = dict.fromkeys(effect.scenarios for effect in effects)
    changed: dict[str, list[Scenarios]] = {}
    for scenarios in every:
        for name in scenarios.names:
            changed.setdefault(name, []).append(scenarios)
    for name, variable in design.variables.items():
        if name in model.predictor.unheeded:
            continue
        if variable.is_discrete or variable.moments is None or (population.is_sample and name not in changed):
            continue
        own = _own_range(model, population, name)
        reached = []
        changing = changed.get(name, [])
        for scenarios in changing if len(changing) == len(every) else [*changing, UNCHANGED]:
            start = scenarios.fixed[name][:, None] if name in scenarios.fixed else own[None]
            factor, step = scenarios.moves.get(name, (np.ones(1), np.zeros(1)))
            reached.append((start.ravel(), (start * factor[:, None] + step[:, None]).ravel()))
        starts, ends = (np.concatenate(side) for side in zip(*reached, strict=True))
        yield from extrapolation_note(model, name, starts)
        if name in splined and (ends.min() < variable.moments.low or ends.max() > variable.moments.high):
            yield Note(
                Topic.EXTRAPOLATION,
                f"Some values of {title(name)} lie past the boundary of its spline, which is extended linearly there.",
            )
