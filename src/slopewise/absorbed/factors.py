"""The absorbed factors, and their dummies D, which are only ever held as codes.

Here `effects` is an axis over the groups of every factor in turn, and `factors` one over the factors.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.parts import PART_ROWS, Owners, Sums
from slopewise.arrays import Array
from slopewise.data.block import Block, Shares, consecutive
from slopewise.data.codes import by_row, places_among, renumbered, union
from slopewise.data.rows import Rows
from slopewise.data.variables import Variable
from slopewise.design.expressions import Scope
from slopewise.errors import SlopewiseError


def _crossed(variables: Sequence[Variable], scope: Scope) -> Array:
    cells = np.zeros((), dtype=np.int64)
    for variable in variables:  # each has a code to spare, for a level that is new
        cells = cells * (len(variable.levels) + 1) + scope[variable.name]
    return cells


@dataclass(frozen=True, eq=False)
class Factor:
    """A column, or the combinations of several that occur. A last group stands for any that the fit never saw."""

    variables: tuple[Variable, ...]
    cells: Array | None = None  # (groups,): the combinations, ascending

    @classmethod
    def of(cls, variables: Sequence[Variable], rows: Rows | Block) -> "Factor":
        found = cls(tuple(variables))
        if len(variables) == 1:
            return found
        if math.prod(found.radices) >= 2**62:
            raise SlopewiseError(f"{found.name} has too many combinations to number. Make one column of them.")

        def cells(block: Block) -> Array:
            return renumbered(_crossed(variables, block.columns))[0]

        return cls(
            found.variables, cells(rows) if isinstance(rows, Block) else rows.reduce(cells, union, 16 * PART_ROWS)
        )

    @property
    def name(self) -> str:
        return "^".join(variable.name for variable in self.variables)

    @property
    def radices(self) -> list[int]:
        """For each variable, how many codes it has, with one to spare for a level that is new."""
        return [len(variable.levels) + 1 for variable in self.variables]

    @property
    def groups(self) -> int:
        return len(self.variables[0].levels if self.cells is None else self.cells)

    def codes(self, scope: Scope) -> Array:
        """(..., rows|1), as the columns of `scope` are."""
        if self.cells is None:
            return scope[self.variables[0].name].astype(np.intp, copy=False)
        return places_among(self.cells, _crossed(self.variables, scope))


def group_shares(factor: Factor, scope: Scope) -> Array | None:
    """(scenarios|1, rows|1, groups + 1), if some of its columns are held at their shares. Those are independent."""
    if not any(isinstance(scope[variable.name], Shares) for variable in factor.variables):
        return None
    levels = np.unravel_index(np.arange(factor.groups) if factor.cells is None else factor.cells, factor.radices)
    found = np.ones((1, 1, factor.groups))
    for variable, own in zip(factor.variables, levels, strict=True):
        held = scope[variable.name]
        found = found * (held.values[own] if isinstance(held, Shares) else np.atleast_2d(held)[..., None] == own)
    unseen = 1 - found.sum(axis=-1, keepdims=True)
    return np.concatenate([found, unseen > 1e-9], axis=-1)


@dataclass(frozen=True, eq=False)
class Factors:
    written: tuple[Factor, ...]

    @functools.cached_property
    def ordered(self) -> list[Factor]:
        """As their effects run: the largest first, since that one is eliminated exactly."""
        return sorted(self.written, key=lambda factor: -factor.groups)

    @functools.cached_property
    def spans(self) -> list[slice]:
        return consecutive(factor.groups + 1 for factor in self.ordered)

    @property
    def size(self) -> int:
        return self.spans[-1].stop

    @functools.cached_property
    def variables(self) -> dict[str, Variable]:
        return {variable.name: variable for factor in self.written for variable in factor.variables}

    def places(self, scope: Scope) -> list[Array]:
        """For each factor, (..., rows|1): the position of each row's group among the effects."""
        return [factor.codes(scope) + span.start for factor, span in zip(self.ordered, self.spans, strict=True)]

    def dummies(self, block: Block) -> "Dummies":
        return Dummies(np.array(self.places(block.columns), np.int32 if self.size < 2**31 else np.int64), self.spans)


@dataclass(frozen=True, eq=False)
class Dummies:
    places: Array  # (factors, rows)
    spans: Sequence[slice]

    @property
    def size(self) -> int:
        return self.spans[-1].stop

    @property
    def rows(self) -> int:
        return self.places.shape[1]

    def take(self, rows: Array) -> "Dummies":
        return Dummies(self.places.take(rows, axis=1), self.spans)

    @functools.cached_property
    def _own_numbers(self) -> tuple[Array, Array]:
        """The effects that the rows may meet, and (rows, factors): their places among those.

        Only the first factor's groups are renumbered, since the others are fewer.
        """
        (groups, places), first = renumbered(self.places[0]), self.spans[0].stop
        own = np.empty(self.places.shape[::-1], self.places.dtype)
        own[:, 0], own[:, 1:] = places, self.places[1:].T - (first - len(groups))
        return np.concatenate([groups, np.arange(first, self.size)]), own

    @property
    def ids(self) -> Array:
        return self._own_numbers[0]

    def own_matrix(self, weights: Array | None = None) -> Any:
        """diag(w) D: a sparse (rows, ids)."""
        ids, places = self._own_numbers
        values = np.ones(places.shape) if weights is None else weights.repeat(places.shape[1]).reshape(places.shape)
        return by_row(values, places, len(ids))

    @property
    def matrix(self) -> Any:
        """A sparse (rows, effects)."""
        return by_row(np.ones(1), self.places.T, self.size)

    def times(self, effects: Array) -> Array:
        """D a: (effects, ...) to (rows, ...)."""
        if effects.ndim == 1:
            return functools.reduce(np.add, map(effects.take, self.places))
        return self.own_matrix() @ effects.take(self.ids, axis=0)

    def part_sums(self, values: Array, weights: Array | None = None) -> Sums:
        """D' diag(w) v: (rows, ...) and (rows,) to (effects, ...)."""
        return Sums.of(self.size, self.ids, self.own_matrix(weights).T @ values)

    def sums(self, values: Array, weights: Array | None = None) -> Array:
        """As `part_sums`, for rows that are all in one part."""
        return self.part_sums(values, weights).total()

    def crossed(self, weights: Array) -> tuple[Sums, ...]:
        """D'WD off its diagonal: for each two factors, the earlier first, (its groups, the other's)."""
        (ids, own), widths = self._own_numbers, [span.stop - span.start for span in self.spans]
        groups = [ids[: len(ids) - sum(widths[1:])], *map(np.arange, widths[1:])]
        codes = [
            own[:, 0],
            *(places - span.start for places, span in zip(self.places[1:], self.spans[1:], strict=True)),
        ]
        found = []
        for one, other in itertools.combinations(range(len(codes)), 2):
            table = cross_table(codes[one], codes[other], weights, (len(groups[one]), widths[other]))
            found.append(Sums.of(widths[one], groups[one], table))
        return tuple(found)

    def part_owners(self, labels: Array) -> Sums:
        """The `Owners` of the effects, from (rows,)."""
        return Owners.among(self.size, self.ids, self._own_numbers[1].T, labels)


def sparse_table(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Any:
    """The sums of `values` by cell. `rows` and `values` are (rows,), and `columns` is (k, rows): each is in k cells."""
    return by_row(values[:, None], rows[:, None], shape[0]).T.tocsr() @ by_row(np.ones(1), columns.T, shape[1])


def cross_table(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Any:
    """The sums of `values` by cell, all three (rows,). It is sparse, unless most cells may be used."""
    size = shape[0] * shape[1]
    if size > 3 * len(values):
        return sparse_table(rows, columns[None], values, shape)
    return np.bincount(rows * np.intp(shape[1]) + columns, values, size).reshape(shape)
