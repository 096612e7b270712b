"""Levels and cells in which a linear predictor is infinite, as when all their rows have one outcome."""

import functools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, Shares
from slopewise.data.variables import Variable
from slopewise.design.expressions import Scope
from slopewise.families.equations import Boundary
from slopewise.predictors.specification import Specification
from slopewise.sources.table import level_text

_SATURATED = 1e4  # a linear predictor at which every curve is exactly at its bound


def saturated(eta: Array, sides: Array) -> Array:
    """(predictors, ...), pushed to infinity where `sides`, of that shape, are not 0. On one side, gaps are kept."""
    return np.where(sides == 0, eta, np.clip(eta, -_SATURATED / 10, _SATURATED / 10) + sides * _SATURATED)


@dataclass(frozen=True, eq=False)
class Cells:
    """The cross of some factors and binaries. With no variables it is one cell, of all the rows."""

    variables: tuple[Variable, ...]
    speeds: Array  # (boundaries, cells): how fast each cell's coefficient runs to each boundary; 0 if it does not

    def index(self, scope: Scope) -> Array:
        """(scenarios|1, rows|1): the cell of each row, or -1, which is ordinary, for a row held between levels."""
        cell, between = np.zeros((1, 1), dtype=np.intp), []
        for variable in self.variables:
            values = scope[variable.name]
            if isinstance(values, Shares):
                return np.array([[-1]])
            cell = cell * len(variable.levels) + values.astype(np.intp)
            if variable.kind != "factor":
                between.append(np.floor(values) != values)
        return np.where(functools.reduce(np.logical_or, between), -1, cell) if between else cell

    def speeds_at(self, scope: Scope) -> Array:
        """(boundaries, scenarios|1, rows|1)."""
        return np.pad(self.speeds, [(0, 0), (0, 1)]).take(self.index(scope), axis=1)

    def described(self, boundary: int, speed: float) -> Iterator[str]:
        for cell in np.flatnonzero(self.speeds[boundary] == speed):
            codes = np.unravel_index(cell, [len(variable.levels) for variable in self.variables] or [1])
            pairs = zip(self.variables, codes, strict=False)
            yield " and ".join(f"{variable.name} = {level_text(variable.levels[code])}" for variable, code in pairs)


@dataclass(frozen=True, eq=False)
class Separation:
    specification: Specification
    crosses: tuple[Cells, ...] = ()
    contests: Array | None = None  # the sets of opposed cells that rows of the data lie in; None takes all as seen

    def __bool__(self) -> bool:
        return bool(self.crosses)

    @functools.cached_property
    def boundaries(self) -> tuple[Boundary, ...]:
        return self.specification.family.boundaries

    @functools.cached_property
    def directions(self) -> Array:
        """(all predictors, boundaries)."""
        directions = np.zeros((self.specification.predictor_count, len(self.boundaries)))
        for index, boundary in enumerate(self.boundaries):
            directions[self.specification.predictor_spans[boundary.equation], index] = boundary.direction
        return directions

    @functools.cached_property
    def reached(self) -> list[int]:
        """The boundaries that some cell runs to."""
        return sorted({int(index) for cells in self.crosses for index in np.flatnonzero(cells.speeds.any(axis=1))})

    @functools.cached_property
    def equations(self) -> set[int]:
        """Those that are infinite somewhere."""
        return {self.boundaries[index].equation for index in self.reached}

    def _fastest(self, scope: Scope) -> Array:
        """(boundaries, scenarios|1, rows|1)."""
        none = np.zeros((len(self.boundaries), 1, 1))
        return functools.reduce(np.maximum, (cells.speeds_at(scope) for cells in self.crosses), none)

    def _is_contested(self, fastest: Array) -> Array:
        """Where a row's cells pull it to boundaries that cannot all hold, such as both 0 and 1.

        (boundaries, scenarios|1, rows|1) to (scenarios|1, rows|1).
        """
        contested = np.zeros(fastest.shape[1:], dtype=bool)
        for label in {boundary.rivals for boundary in self.boundaries} - {None}:
            contested |= (fastest[[boundary.rivals == label for boundary in self.boundaries]] > 0).all(axis=0)
        return contested

    def signatures(self, indices: Iterable[Array]) -> Array:
        """A hash of the set of separated cells that each row lies in, from its cell in each cross. Shapes broadcast."""
        rng, signature = np.random.default_rng(0), np.zeros((), dtype=np.int64)
        for cells, index in zip(self.crosses, indices, strict=True):
            marks = rng.integers(1, 2**50, cells.speeds.shape[1]) * cells.speeds.any(axis=0)
            signature = signature + np.append(marks, 0).take(index)
        return signature

    def contested_cells(self, block: Block) -> Array:
        """(crosses, contested rows): the separated cells that they lie in, or -1."""
        is_seen = self._is_contested(self._fastest(block.columns)) & (block.counts() > 0)
        found = np.empty((len(self.crosses), np.count_nonzero(is_seen)), dtype=np.intp)
        for own, cells in zip(found, self.crosses, strict=True):
            index = np.broadcast_to(cells.index(block.columns), is_seen.shape)[is_seen]
            own[:] = np.where(cells.speeds[:, index].any(axis=0), index, -1)
        return found

    def contests_in(self, block: Block) -> Array:
        """The distinct signatures of the block's contested rows."""
        return np.unique(self.signatures(self.contested_cells(block)))

    def sides(self, scope: Scope) -> Array:
        """(all predictors, scenarios|1, rows|1): +1 or -1 where a linear predictor is infinite, and else 0.

        Between cells that pull opposite ways, only the data can decide; if they do not, it is NaN.
        """
        fastest = self._fastest(scope)
        sides = self.specification.family.sides(np.tensordot(self.directions, fastest, 1))
        if self.contests is None or not (is_contested := self._is_contested(fastest)).any():
            return sides
        signatures = self.signatures(cells.index(scope) for cells in self.crosses)
        return np.where(is_contested & ~np.isin(signatures, self.contests), np.nan, sides)

    def row_sides(self, block: Block) -> Array:
        """(all predictors, rows), as the rows were observed."""
        return np.broadcast_to(self.sides(block.columns)[:, 0], (len(self.directions), block.size))

    def set_by(self, scope: Scope, names: Collection[str]) -> Array:
        """(scenarios|1, rows|1): where a row lies in a separated cell of one of these variables."""
        own = [c.speeds_at(scope).any(axis=0) for c in self.crosses if any(v.name in names for v in c.variables)]
        return functools.reduce(np.logical_or, own, np.zeros((1, 1), dtype=bool))

    def velocities(self, block: Block) -> list[Array]:
        """(all predictors, rows) for each boundary that is reached: how the linear predictors run to it."""
        total = sum((cells.speeds_at(block.columns)[:, 0] for cells in self.crosses), np.zeros((1, block.size)))
        return [np.outer(self.directions[:, index], total[index]) for index in self.reached]
