"""Levels and cells whose rows all have one outcome. Their coefficients are infinite; the rest is an ordinary fit."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block, Shares
from slopewise.data.rows import Rows
from slopewise.data.variables import Variable
from slopewise.design.design import Design
from slopewise.design.expressions import Column, Scope
from slopewise.design.terms import Categorical, Component
from slopewise.sources.table import level_text

# A cell that is pure only once an earlier one is set aside has a coefficient that grows more slowly than that one's.
_SLOWER = 1 / 8


@dataclass(frozen=True, eq=False)
class Cells:
    """The cross of some factors and binaries. `pull` is 0 for an ordinary cell, and signed for a separated one."""

    variables: tuple[Variable, ...]
    pull: Array

    def index(self, scope: Scope) -> Array:
        """The cell of each row, or -1, which is ordinary, for a row held between levels."""
        cell, between = 0, False
        for variable in self.variables:
            values = scope[variable.name]
            if isinstance(values, Shares):
                return np.array([-1])
            cell, between = cell * len(variable.levels) + values.astype(np.intp), between | (values % 1 != 0)
        return np.where(between, -1, cell)

    def at(self, scope: Scope) -> Array:
        return np.append(self.pull, 0).take(self.index(scope))

    def described(self, pull: float) -> Iterator[str]:
        for cell in np.flatnonzero(self.pull == pull):
            codes = np.unravel_index(cell, [len(variable.levels) for variable in self.variables])
            pairs = zip(self.variables, codes, strict=True)
            yield " and ".join(f"{variable.name} = {level_text(variable.levels[code])}" for variable, code in pairs)


@dataclass(frozen=True, eq=False)
class Separated:
    cells: tuple[Cells, ...] = ()
    contests: Array | None = None  # the sets of opposed cells that rows of the data lie in; None takes all as seen

    def __bool__(self) -> bool:
        return bool(self.cells)

    def _extremes(self, scope: Scope) -> tuple[Array, Array]:
        pulls = [np.zeros(1), *(cells.at(scope) for cells in self.cells)]
        return functools.reduce(np.maximum, pulls), functools.reduce(np.minimum, pulls)

    def _signatures(self, scope: Scope) -> Array:
        """A hash of the set of separated cells that each row lies in."""
        rng, signature = np.random.default_rng(0), np.zeros(1, dtype=np.int64)
        for cells in self.cells:
            marks = rng.integers(1, 2**50, len(cells.pull)) * (cells.pull != 0)
            signature = signature + np.append(marks, 0).take(cells.index(scope))
        return signature

    def contests_in(self, block: Block) -> Array:
        up, down = self._extremes(block.columns)
        return np.unique(self._signatures(block.columns)[(up > 0) & (down < 0) & (block.counts() > 0)])

    def side(self, scope: Scope) -> Array:
        """+1 or -1 where the predictor is infinite, and else 0.

        Between a cell that pulls up and one that pulls down, only the data can decide; if they do not, it is NaN.
        """
        up, down = self._extremes(scope)
        side, is_contested = np.sign(up + down), (up > 0) & (down < 0)
        if self.contests is None or not is_contested.any():
            return side
        return np.where(is_contested & ~np.isin(self._signatures(scope), self.contests), np.nan, side)

    def set_by(self, scope: Scope, names: Collection[str]) -> Array:
        """Where a row lies in a separated cell of one of these variables."""
        own = [cells.at(scope) != 0 for cells in self.cells if any(v.name in names for v in cells.variables)]
        return functools.reduce(np.logical_or, own, np.zeros(1, dtype=bool))

    def total_pull(self, block: Block) -> Array:
        return sum((cells.at(block.columns) for cells in self.cells), np.zeros(block.size))


def _discrete(part: Component, variables: Mapping[str, Variable]) -> Variable | None:
    if isinstance(part, Categorical):
        return variables[part.name]
    is_binary = isinstance(part.expression, Column) and variables[part.expression.name].kind == "binary"
    return variables[next(iter(part.variables))] if is_binary else None


def _candidates(design: Design) -> Iterator[tuple[tuple[Variable, ...], Array]]:
    """The crosses in the formula, each with the cells that have a coefficient to themselves."""
    crosses = [[_discrete(part, design.variables) for part in product] for product in design.products]
    discrete = [tuple(v for v in cross if v is not None) for cross in crosses if None not in cross]
    spans = [({v.name for v in c if v.kind == "binary"}, {v.name for v in c if v.kind == "factor"}) for c in discrete]
    for cross in filter(None, discrete):
        binaries, factors = [v.name for v in cross if v.kind == "binary"], {v.name for v in cross if v.kind == "factor"}
        free = np.zeros([len(variable.levels) for variable in cross], dtype=bool)
        for values in itertools.product((0, 1), repeat=len(binaries)):
            # A binary at 0 is one minus itself, which needs the term without it as well.
            needed = itertools.product(
                *([{name}] if on else [{name}, set()] for name, on in zip(binaries, values, strict=True))
            )
            if all(any(set().union(*own) == b and factors <= f for b, f in spans) for own in needed):
                chosen = dict(zip(binaries, values, strict=True))
                free[tuple(chosen.get(variable.name, slice(None)) for variable in cross)] = True
        yield cross, free.ravel()


def _tally(crosses: list[Cells], found: Separated, boundaries: tuple[float, ...], block: Block) -> tuple[Array, ...]:
    """For each cross and cell, the rows still in the fit, and those among them at each boundary."""
    live = found.side(block.columns) == 0 if found else np.ones(block.size, dtype=bool)
    marks = [live & (block.counts() > 0)]
    marks += [marks[0] & (block.columns[OUTCOME] == boundary) for boundary in boundaries]
    indices = [cells.index(block.columns) for cells in crosses]
    return tuple(
        np.array([np.bincount(i, m, len(c.pull)) for m in marks]) for c, i in zip(crosses, indices, strict=True)
    )


def find_separated(design: Design, boundaries: tuple[float, ...], rows: Rows) -> Separated:
    candidates = list(_candidates(design)) if boundaries else []
    crosses = [Cells(cross, np.zeros(math.prod(len(v.levels) for v in cross))) for cross, _ in candidates]
    found, strength = Separated(), 1.0
    while crosses:
        tallies = rows.reduce(functools.partial(_tally, crosses, found, boundaries))
        pure = [(t[1:] == t[0]) & (t[0] > 0) & free for t, (_, free) in zip(tallies, candidates, strict=True)]
        # Lower orders first: the cells within a pure level are pure too, and add nothing.
        order = min((len(cells.variables) for cells, own in zip(crosses, pure, strict=True) if own.any()), default=0)
        if not order:
            break
        for index, (cells, own) in enumerate(zip(crosses, pure, strict=True)):
            if len(cells.variables) == order:
                crosses[index] = Cells(cells.variables, cells.pull + strength * (np.array([-1, 1])[: len(own)] @ own))
        found, strength = Separated(tuple(cells for cells in crosses if cells.pull.any())), strength * _SLOWER
    return Separated(found.cells, rows.reduce(found.contests_in, np.union1d)) if len(found.cells) > 1 else found
