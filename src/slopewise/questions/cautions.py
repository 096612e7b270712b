"""Notes on what a question's scenarios ask of the model."""

from collections.abc import Iterator, Sequence

import numpy as np

from slopewise.data.block import Shares
from slopewise.data.rows import MemoryRows
from slopewise.design.bases import is_spline
from slopewise.design.expressions import is_step
from slopewise.engine.estimand import Effect, Population
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic


def _own_range(model: FittedModel, population: Population, name: str) -> np.ndarray:
    moments, rows = model.variables[name].moments, population.rows
    assert moments is not None
    if population.is_sample or not isinstance(rows, MemoryRows) or isinstance(rows.block.columns[name], Shares):
        return np.array([moments.low, moments.high])
    return np.array([rows.block.columns[name].min(), rows.block.columns[name].max()])


def extrapolation_note(model: FittedModel, name: str, values: np.ndarray) -> Iterator[Note]:
    variable = model.variables[name]
    moments, text = variable.moments, variable.text
    if moments is not None and (outside := values[(values < moments.low) | (values > moments.high)]).size:
        furthest = outside[np.abs(outside - moments.mean).argmax()]
        yield Note(
            Topic.EXTRAPOLATION,
            f"{name} = {text(furthest)} lies outside the data, which run from {text(moments.low)} to "
            f"{text(moments.high)}, so the result there is an extrapolation.",
        )


def scenario_notes(model: FittedModel, population: Population, effects: Sequence[Effect]) -> Iterator[Note]:
    design = model.specification
    splined, stepped = design.within(is_spline), design.within(is_step)
    for name in stepped & {name for effect in effects for name in effect.wrt}:
        yield Note(
            Topic.QUESTION,
            f"The slope of {name} leaves out the jump where its I(...) switches. Use comparisons to see it.",
        )
    changed = {name for effect in effects for name in effect.scenarios.names}
    for name, variable in design.variables.items():
        if variable.is_discrete or variable.moments is None or (population.is_sample and name not in changed):
            continue
        own = _own_range(model, population, name)
        reached = []
        for scenarios in {effect.scenarios for effect in effects}:
            start = scenarios.fixed[name][:, None] if name in scenarios.fixed else own[None]
            factor, step = scenarios.moves.get(name, (np.ones(1), np.zeros(1)))
            reached.append((start.ravel(), (start * factor[:, None] + step[:, None]).ravel()))
        starts, ends = (np.concatenate(side) for side in zip(*reached, strict=True))
        yield from extrapolation_note(model, name, starts)
        if name in splined and (ends.min() < variable.moments.low or ends.max() > variable.moments.high):
            yield Note(
                Topic.EXTRAPOLATION,
                f"Some values of {name} lie past the boundary of its spline, which is extended linearly there.",
            )
