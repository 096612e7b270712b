"""Which effects can share their sums, being of variables that are only ever a column by themselves."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from slopewise.engine.estimand import Effect
from slopewise.predictors.base import Predictor, Target
from slopewise.predictors.scenarios import Move

_LEAST_PLAIN = 3  # variables, from which it pays to take them together
_MOST_CELLS = 32  # past this, a batch of cells pays as well


def plain_moves(predictor: Predictor, effects: Sequence[Effect]) -> dict[Effect, list[tuple[Target, Move]]]:
    """The effects that change one plain variable, beside what `at` sets in all. Each has what is averaged for it."""
    changes = [effect for effect in effects if not (effect.wrt or effect.per_row or effect.times)]
    if len(changes) < _LEAST_PLAIN:
        return {}
    in_all = set.intersection(*(set(effect.scenarios.fixed) for effect in changes))
    alone = {}
    for effect in changes:
        own = [*effect.scenarios.moves, *(effect.scenarios.fixed.keys() - in_all)]
        if len(own) == 1 and own[0] not in in_all:
            alone[effect] = own[0]
    plain = dict.fromkeys(predictor.plain_slopes(list(dict.fromkeys(alone.values()))))
    if len(plain) < _LEAST_PLAIN:
        return {}

    def shared(move: Move) -> Move:
        """Every step starts from the same unmoved rows."""
        return move._replace(variable=next(iter(plain))) if (move.factor, move.step) == (1, 0) else move

    return {
        effect: [(target, shared(move)) for target in effect.targets for move in effect.scenarios.as_moves(name)]
        for effect, name in alone.items()
        if name in plain
    }


def plain_slopes_by_cell(predictor: Predictor, effects: Sequence[Effect]) -> dict[Effect, list[Effect]]:
    """Plain slopes at several cells of `at`, each as one for every cell, so that a cell's are summed together."""
    slopes = [effect for effect in effects if is_slope(effect) and 1 < effect.scenarios.count <= _MOST_CELLS]
    plain = set(predictor.plain_slopes([effect.wrt[0] for effect in slopes])) if slopes else set()
    if len(plain) < _LEAST_PLAIN:
        return {}
    cells = {own: list(map(own.take, np.arange(own.count)[:, None])) for own in {each.scenarios for each in slopes}}
    return {
        effect: [dataclasses.replace(effect, scenarios=cell) for cell in cells[effect.scenarios]]
        for effect in slopes
        if effect.wrt[0] in plain
    }


def is_slope(effect: Effect) -> bool:
    return len(effect.wrt) == 1 and not effect.per_row and effect.times is None
