"""The absorbed factors, and their dummies D, which are only ever held as codes.

Here `effects` is an axis over the groups of every factor in turn, and `factors` one over the factors.
"""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, Shares, concatenate
from slopewise.data.rows import MemoryRows, Rows, row_hashes
from slopewise.data.variables import Variable
from slopewise.design.expressions import Scope
from slopewise.errors import SlopewiseError


def gathered(rows: Rows, keys: Collection[str] = ()) -> Block:
    """All the rows in one block. A stream may come in any order, so it is sorted by the columns `keys`."""
    if isinstance(rows, MemoryRows):
        return rows.block
    block = concatenate(rows.reduce(lambda own: [own]))
    columns = (block.columns[key] for key in sorted(block.columns) if not keys or key in keys)
    return block.take(np.argsort(row_hashes(columns, np.ones(block.size, dtype=np.uint64)), kind="stable"))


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
    def of(cls, variables: Sequence[Variable], block: Block) -> "Factor":
        found = cls(tuple(variables))
        if len(variables) == 1:
            return found
        if math.prod(len(variable.levels) + 1 for variable in variables) >= 2**62:
            raise SlopewiseError(f"{found.name} has too many combinations to number. Make one column of them.")
        return cls(found.variables, np.unique(_crossed(variables, block.columns)))

    @property
    def name(self) -> str:
        return "^".join(variable.name for variable in self.variables)

    @property
    def groups(self) -> int:
        return len(self.variables[0].levels if self.cells is None else self.cells)

    def codes(self, scope: Scope) -> Array:
        """(..., rows|1), as the columns of `scope` are."""
        if self.cells is None:
            return scope[self.variables[0].name].astype(np.intp, copy=False)
        cells = _crossed(self.variables, scope)
        places = np.searchsorted(self.cells, cells)
        return np.where(self.cells.take(places, mode="clip") == cells, places, self.groups)


def group_shares(factor: Factor, scope: Scope) -> Array | None:
    """(scenarios|1, rows|1, groups + 1), if some of its columns are held at their shares. Those are independent."""
    if not any(isinstance(scope[variable.name], Shares) for variable in factor.variables):
        return None
    sizes = [len(variable.levels) + 1 for variable in factor.variables]
    levels = np.unravel_index(np.arange(factor.groups) if factor.cells is None else factor.cells, sizes)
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
        ends = itertools.accumulate((factor.groups + 1 for factor in self.ordered), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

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
        return Dummies(self.places[:, rows], self.spans)

    @functools.cached_property
    def matrix(self) -> Any:
        """A sparse (rows, effects)."""
        from scipy.sparse import csr_array

        kind = np.int32 if self.places.size < 2**31 else np.int64
        starts = np.arange(0, self.places.size + 1, len(self.places), dtype=kind)
        indices = np.ascontiguousarray(self.places.T, dtype=kind).ravel()
        return csr_array((np.ones(self.places.size), indices, starts), (self.rows, self.size))

    def times(self, effects: Array) -> Array:
        """D a: (effects, ...) to (rows, ...)."""
        return self.matrix @ effects

    def sums(self, values: Array, weights: Array | None = None) -> Array:
        """D' diag(w) v: (rows, ...) and (rows,) to (effects, ...)."""
        matrix = self.matrix
        if weights is not None:
            matrix = type(matrix)((weights.repeat(len(self.places)), matrix.indices, matrix.indptr), matrix.shape)
        return matrix.T @ values

    def owners(self, labels: Array) -> Array:
        """(effects,): the one label, of (rows,), that all of a group's rows have; -1 if they differ, or it has none."""
        owners = np.full(self.size, -1)
        for places in self.places:
            owners[places] = labels
            owners[places[owners[places] != labels]] = -1
        return owners
