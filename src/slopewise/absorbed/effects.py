"""The information D'WD of the effects alone.

The largest factor's block is diagonal, and is eliminated exactly. The other factors, called the `rest`, are solved for
through their Schur complement S.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.factors import Dummies, sparse_table
from slopewise.absorbed.parts import Sums, renumbered
from slopewise.absorbed.solvers import MOST_DENSE, DenseSolver, Solver, SparseSolver
from slopewise.arrays import Array

CHUNK_NUMBERS = 1 << 22
_GATHER_COST = 16  # multiplications in a dense product that take as long as fetching one scattered number


def dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def scaled_rows(matrix: Any, factors: Array) -> Any:
    """A dense or sparse (rows, columns), times (rows,)."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    matrix = matrix.tocsr()
    data = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return type(matrix)((data, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def equal_runs(starts: Array) -> Iterator[Array]:
    """From (runs + 1,) starts: for each length that occurs, the positions in such runs, (runs, length)."""
    lengths = np.diff(starts)
    for length in np.unique(lengths[lengths > 0]):
        yield starts[:-1][lengths == length, None] + np.arange(length)


def are_few(starts: Array, multiplications: int) -> bool:
    """Whether the `Submatrices` of runs with these (runs + 1,) starts cost less than a dense product."""
    return bool(_GATHER_COST * np.sum(np.diff(starts).astype(float) ** 2) < multiplications)


class Submatrices:
    """A block-diagonal matrix. For each run of `levels`, its block is `matrix` among those levels."""

    def __init__(self, matrix: Array, levels: Array, starts: Array) -> None:
        self.blocks = []
        for places in equal_runs(starts):
            own = levels[places].astype(np.intp)
            self.blocks.append((places, matrix.take(own[:, :, None] * len(matrix) + own[:, None, :])))

    def times(self, vector: Array) -> Array:
        """(levels,) to (levels,)."""
        found = np.empty(len(vector))
        for places, blocks in self.blocks:
            found[places] = np.einsum("gij,gj->gi", blocks, vector[places])
        return found


@dataclass(frozen=True)
class _Spans:
    """They are the same in every part."""

    spans: Sequence[slice]

    def __add__(self, other: "_Spans") -> "_Spans":
        return self


def effect_sums(dummies: Dummies, weights: Array) -> tuple[_Spans, Sums, Sums, Any]:
    """Of some rows with (rows,) weights, for `EffectInformation`."""
    return _Spans(dummies.spans), dummies.part_sums(weights), *dummies.crossed(weights)


class EffectInformation:
    def __init__(self, sums: tuple[_Spans, Sums, Sums, Any], like: "EffectInformation | None" = None) -> None:
        """From the `effect_sums` of all the rows. One that it is `like` has the same rows, with other weights."""
        self.spans, self.totals, cross, self.pairs = sums[0].spans, sums[1].total(), sums[2].total(), sums[3]
        self.size, self.first = len(self.totals), self.spans[0].stop
        self.rest = self.size - self.first
        if not isinstance(cross, np.ndarray) and self.first * self.rest <= 3 * cross.nnz:
            cross = cross.toarray()
        self.reciprocals = np.divide(1, self.totals, out=np.zeros(self.size), where=self.totals > 1e-300)
        self.means = scaled_rows(cross, self.reciprocals[: self.first])  # (first, rest): the rest's dummies, by group
        self.solver: Solver = self._solver(cross.T @ self.means, like.solver if like else None)

    def _solver(self, explained: Any, like: Solver | None) -> Solver:
        from scipy.sparse import csr_array, diags_array

        totals = self.totals[self.first :]
        if len(self.spans) > 2:
            explained = explained - (self.pairs + self.pairs.T)
        if self.rest <= MOST_DENSE:
            return DenseSolver(np.diag(totals) - dense(explained), totals)
        return SparseSolver(csr_array(diags_array(totals) - csr_array(explained)), totals, like)

    def solve(self, right: Array) -> Array:
        """One of the solutions, for (effects,) or (effects, k)."""
        if right.ndim == 1:
            return self.solve(right[:, None])[:, 0]
        own = right[: self.first]
        rest = self.solver.solve(right[self.first :] - self.means.T @ own)
        return np.concatenate([own * self.reciprocals[: self.first, None] - self.means @ rest, rest])

    def null_vectors(self, changes: Array) -> Array:
        """The part of (effects, k) that moves no row."""
        rest = changes[self.first :] - self.solver.solve(self.solver.times(changes[self.first :]))
        is_unused = self.reciprocals[: self.first, None] == 0
        return np.concatenate([changes[: self.first] * is_unused - self.means @ rest, rest])

    # How the factors meet.

    def _table(self, one: int, other: int) -> Any:
        """Of two factors, the earlier first: (its groups, the other's), above zero where they share a row."""
        in_rest = [slice(span.start - self.first, span.stop - self.first) for span in self.spans]
        return self.pairs[in_rest[one], in_rest[other]] if one else self.means[:, in_rest[other]]

    @functools.cached_property
    def distinct_factors(self) -> list[int]:
        """Those that are not merely unions of a larger one's groups."""
        found = [0]
        for index in range(1, len(self.spans)):
            if all((self._table(larger, index) > 0).sum(axis=1).max() > 1 for larger in found):
                found.append(index)
        return found

    def connected_sets(self, one: int, other: int) -> int:
        """Into how many sets the groups of two factors fall, with no row to link one set to another."""
        table = self._table(one, other)
        rows, columns = table.nonzero()
        labels = components(rows, columns + table.shape[0], sum(table.shape))[: table.shape[0]]
        return len(np.unique(labels[self.totals[self.spans[one]] > 0]))

    @functools.cached_property
    def rank(self) -> int:
        """Exact, but for three or more factors with very many levels. Then it counts the redundancies of pairs."""
        is_used, count = self.totals > 0, len(self.spans)
        if (count > 2 or isinstance(self.solver, DenseSolver)) and (of_rest := self.solver.rank) is not None:
            return int(is_used[: self.first].sum()) + of_rest
        redundant = [max(self.connected_sets(one, other) for one in range(other)) for other in range(1, count)]
        return int(is_used.sum()) - sum(redundant)

    # The variances of single rows.

    def forms(self, places: Array, matrix: Array, linear: Any = None) -> Array:
        """(rows,): d'Vd + k'S⁻d, for rows with `places`. Here d is their dummies of the rest, less their group's means.

        V is `matrix`, (rest, rest), and k their group's row of `linear`, (first, rest).
        """
        others, found = np.subtract(places[1:], self.first, dtype=np.intp), np.zeros(places.shape[1])
        if not self.rest or not len(found):
            return found
        for number, one in enumerate(others):
            found += matrix.diagonal().take(one)
            for other in others[:number]:
                found += 2 * matrix.take(one * self.rest + other)
        groups, index = renumbered(places[0])
        means, step = self.means[groups], max(1, CHUNK_NUMBERS // self.rest)
        if linear is None and not isinstance(means, np.ndarray) and are_few(means.indptr, means.nnz * self.rest):
            return found + _sparse_forms(means, index, others, matrix)
        for start in range(0, len(groups), step):
            own = slice(start, start + step)
            rows = slice(None) if step >= len(groups) else np.flatnonzero(index // step == start // step)
            product, place = means[own] @ matrix, index[rows] - start
            slopes = -product if linear is None else linear[groups[own]] @ self.solver.inverse - product
            found[rows] += (slopes - product).take(place * self.rest + others[:, rows]).sum(axis=0)
            found[rows] -= (means[own] * slopes).sum(axis=1).take(place)
        return found

    def prepare_variances(self) -> None:
        """Before a pass that needs them, so that its threads or workers do not each invert S."""
        _ = self.solver.inverse

    def variances(self, places: Array) -> Array:
        """(rows,): of the sum of the effects at `places`, (factors, rows), if the coefficients were known."""
        return self.reciprocals.take(places[0]) + self.forms(places, self.solver.inverse)


def _sparse_forms(means: Any, index: Array, others: Array, matrix: Array) -> Array:
    """(rows,): m'Vm - 2 m'Ve, where m is row `index` of the sparse `means`, and e has ones at `others`, (k, rows)."""
    # V m is needed only at the levels that m or e has. The imaginary part marks the latter.
    both = means + 1j * sparse_table(index, others, np.ones(len(index)), means.shape)
    values = both.data.real
    product = Submatrices(matrix, both.indices, both.indptr).times(values)
    squares = np.add.reduceat(values * product, both.indptr[:-1])
    table = type(both)((product, both.indices, both.indptr), both.shape)
    return squares.take(index) - 2 * sum(np.ravel(table[index, own]) for own in others)


def components(one: Array, other: Array, nodes: int) -> Array:
    """(nodes,): a number for each set of them that the edges connect. Both ends are (edges,)."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(one)), (one, other)), (nodes, nodes)), directed=False)[1]
