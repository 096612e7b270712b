"""Finding the levels and cells whose coefficients are infinite. The rest is then an ordinary fit."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.rows import Rows
from slopewise.data.variables import Variable
from slopewise.design.design import Design
from slopewise.design.expressions import Column
from slopewise.design.terms import Categorical, Component
from slopewise.predictors.separation import Cells, Separation
from slopewise.predictors.specification import Specification

# A cell that is pure only once an earlier one is set aside has a coefficient that grows more slowly than that one's.
_SLOWER = 1 / 8

Cross = tuple[Variable, ...]
Reached = Callable[[Block], Array]
"""(boundaries, rows): where a climb has already taken each row to each boundary."""


def _discrete(part: Component, variables: Mapping[str, Variable]) -> Variable | None:
    if isinstance(part, Categorical):
        return variables[part.name]
    is_binary = isinstance(part.expression, Column) and variables[part.expression.name].kind == "binary"
    return variables[next(iter(part.variables))] if is_binary else None


def _own_coefficients(design: Design) -> Iterator[tuple[Cross, Array]]:
    """The crosses in the formula, each with (cells,): whether a cell can move while no other row does."""
    crosses = [[_discrete(part, design.variables) for part in product] for product in design.products]
    discrete = [tuple(v for v in cross if v is not None) for cross in crosses if None not in cross]
    spans = [({v.name for v in c if v.kind == "binary"}, {v.name for v in c if v.kind == "factor"}) for c in discrete]
    for cross in discrete:
        binaries, factors = [v.name for v in cross if v.kind == "binary"], {v.name for v in cross if v.kind == "factor"}
        is_free = np.zeros([len(variable.levels) for variable in cross], dtype=bool)
        for values in itertools.product((0, 1), repeat=len(binaries)):
            # A binary at 0 is one minus itself, which needs the term without it as well.
            needed = itertools.product(
                *([{name}] if on else [{name}, set()] for name, on in zip(binaries, values, strict=True))
            )
            if all(any(set().union(*own) == b and factors <= f for b, f in spans) for own in needed):
                chosen = dict(zip(binaries, values, strict=True))
                is_free[tuple(chosen.get(variable.name, slice(None)) for variable in cross)] = True
        yield cross, is_free.ravel()


def _candidates(specification: Specification) -> list[tuple[Cells, Array]]:
    """Each cross, with (boundaries, cells): whether the cell has a coefficient in that boundary's equation."""
    boundaries = specification.family.boundaries
    found: dict[tuple[str, ...], tuple[Cells, Array]] = {}
    for equation in sorted({boundary.equation for boundary in boundaries}):
        for cross, is_free in _own_coefficients(specification.designs[equation]):
            shape = (len(boundaries), math.prod(len(variable.levels) for variable in cross))
            fresh = Cells(cross, np.zeros(shape)), np.zeros(shape, dtype=bool)
            _, allowed = found.setdefault(tuple(variable.name for variable in cross), fresh)
            allowed[[boundary.equation == equation for boundary in boundaries]] |= is_free
    return list(found.values())


def _tally(crosses: Sequence[Cells], found: Separation, reached: Reached | None, block: Block) -> tuple[Array, ...]:
    """For each cross, (2, boundaries, cells): the rows that would gain at each boundary, and that would lose."""
    y, directions = block.columns[OUTCOME], found.directions
    bearing = found.specification.family.bearing(y, found.row_sides(block))
    along = np.dot((directions[:, None] * directions).reshape(-1, len(found.boundaries)).T, bearing.reshape(-1, len(y)))
    cares = (along > 1e-9) & (block.counts() > 0)
    gains = np.array([boundary.suits.hold(y) for boundary in found.boundaries])
    if reached is not None:
        gains |= reached(block)
    tallies, marks = [], np.vstack([cares & gains, cares & ~gains]).astype(float)
    for cells in crosses:
        if cells.variables:
            index, size = cells.index(block.columns)[0], cells.speeds.shape[1]
            counts = np.array([np.bincount(index, own, size) for own in marks])
        else:
            counts = marks.sum(axis=1)
        tallies.append(counts.reshape(2, *cells.speeds.shape))
    return tuple(tallies)


def find_separation(specification: Specification, rows: Rows, reached: Reached | None = None) -> Separation:
    candidates = _candidates(specification)
    crosses, found, speed = [cells for cells, _ in candidates], Separation(specification), 1.0
    while crosses:
        tallies = rows.reduce(functools.partial(_tally, crosses, found, reached))
        pure = [
            (gain > 0) & (lose == 0) & allowed & (cells.speeds == 0)
            for (gain, lose), (_, allowed), cells in zip(tallies, candidates, crosses, strict=True)
        ]
        orders = [len(cells.variables) for cells, own in zip(crosses, pure, strict=True) if own.any()]
        if not orders:
            break
        # Lower orders first: the cells within a pure level are pure too, and add nothing.
        crosses = [
            Cells(cells.variables, cells.speeds + speed * own) if len(cells.variables) == min(orders) else cells
            for cells, own in zip(crosses, pure, strict=True)
        ]
        found, speed = Separation(specification, tuple(c for c in crosses if c.speeds.any())), speed * _SLOWER
    if len(found.crosses) < 2:
        return found
    return Separation(specification, found.crosses, rows.reduce(found.contests_in, np.union1d))
