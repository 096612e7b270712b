"""The information D'WD of the effects alone.

The largest factor's block is diagonal, and is eliminated exactly. The other factors, called the `rest`, are solved for
through their Schur complement S.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.factors import Dummies, sparse_table
from slopewise.absorbed.solvers import MOST_DENSE, DenseSolver, Entries, Solver, SparseSolver
from slopewise.arrays import Array
from slopewise.data.codes import components, renumbered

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

    def __init__(self, matrix: Entries, levels: Array, starts: Array) -> None:
        """`levels` is (entries,), and `starts` (runs + 1,)."""
        self.blocks = []
        for places in equal_runs(starts):
            own = levels[places]
            self.blocks.append((places, matrix.among(own)))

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


def effect_sums(dummies: Dummies, weights: Array) -> tuple[Any, ...]:
    """Of some rows with (rows,) weights, for `EffectInformation`."""
    return _Spans(dummies.spans), dummies.crossed(weights) or (dummies.part_sums(weights),)


def _compact(table: Any) -> Any:
    """Dense, if most of its cells are used."""
    return table.toarray() if not isinstance(table, np.ndarray) and np.prod(table.shape) <= 3 * table.nnz else table


def _sums_along(table: Any, axis: int) -> Array:
    return np.ones(table.shape[0]) @ table if axis == 0 else table @ np.ones(table.shape[1])


def _has_two_in_a_row(table: Any) -> bool:
    """Of a dense or sparse table, above zero."""
    return bool((table > 0).sum() > np.count_nonzero(_sums_along(table, 1)))


class EffectInformation:
    def __init__(self, sums: tuple[Any, ...], like: "EffectInformation | None" = None) -> None:
        """From the `effect_sums` of all the rows. One that it is `like` has the same rows, with other weights."""
        self.spans: Sequence[slice] = sums[0].spans
        self.size, self.first = self.spans[-1].stop, self.spans[0].stop
        self.rest, totals = self.size - self.first, [_compact(own.total()) for own in sums[1]]
        # For each two factors, the earlier first: the weight that each two groups share, dense or sparse.
        self._tables = dict(zip(itertools.combinations(range(len(self.spans)), 2), totals, strict=False))
        with_first = [self._tables[0, other] for other in range(1, len(self.spans))]
        if with_first:
            totals = [_sums_along(with_first[0], 1), *(_sums_along(own, 0) for own in with_first)]
        self.totals = np.concatenate(totals)  # (effects,)
        self.reciprocals = np.divide(1, self.totals, out=np.zeros(self.size), where=self.totals > 1e-300)
        self._means = [scaled_rows(own, self.reciprocals[: self.first]) for own in with_first]
        self.solver: Solver = self._solver(like.solver if like else None)
        # The means have the same entries as the first factor's tables, which are large, so they take their place.
        self._tables |= {(0, other): means for other, means in enumerate(self._means, 1)}

    def _block(self, one: int, other: int) -> Any:
        """Of S, for two of the later factors, without the diagonal of D'WD."""
        explained = self._tables[0, one].T @ self._means[other - 1]
        if one == other:
            return -explained
        # Levels that meet a group keep an entry even where it cancels, since `near_inverse` follows the entries.
        return self._tables[one, other] - explained - (explained > 0) * 1e-100 * explained.max()

    def _solver(self, like: Solver | None) -> Solver:
        from scipy.sparse import block_array, csr_array, diags_array

        totals, later = self.totals[self.first :], range(1, len(self.spans))
        blocks = {pair: self._block(*pair) for pair in itertools.combinations_with_replacement(later, 2)}
        grid = [[blocks[one, other] if one <= other else blocks[other, one].T for other in later] for one in later]
        if self.rest <= MOST_DENSE:
            matrix = np.block([[dense(own) for own in row] for row in grid]) if grid else 0
            return DenseSolver(np.diag(totals) + matrix, totals)
        matrix = block_array([[csr_array(own) for own in row] for row in grid], format="csr")
        return SparseSolver(csr_array(matrix + diags_array(totals)), totals, like)

    @functools.cached_property
    def means(self) -> Any:
        """(first, rest), dense or sparse: the means of the rest's dummies in each of the first factor's groups."""
        from scipy.sparse import csr_array, hstack

        if len(self._means) < 2:
            return self._means[0] if self._means else np.empty((self.first, 0))
        if all(isinstance(own, np.ndarray) for own in self._means):
            return np.hstack(self._means)
        return csr_array(hstack([csr_array(own) for own in self._means], "csr"))

    def group_means(self, rest: Array) -> Array:
        """`means` times (rest, k)."""
        found = np.zeros((self.first, rest.shape[1]))
        for means, span in zip(self._means, self.spans[1:], strict=True):
            found += means @ rest[span.start - self.first : span.stop - self.first]
        return found

    def solve(self, right: Array) -> Array:
        """One of the solutions, for (effects,) or (effects, k)."""
        if right.ndim == 1:
            return self.solve(right[:, None])[:, 0]
        if not right.any():
            return np.zeros(right.shape)
        found = right * self.reciprocals[:, None]
        if self.rest:
            own, given = found[: self.first], right[self.first :]
            explained = np.vstack([means.T @ right[: self.first] for means in self._means])
            found[self.first :] = rest = self.solver.solve(given - explained, given)
            own -= self.group_means(rest)
        return found

    def null_vectors(self, changes: Array) -> Array:
        """The part of (effects, k) that moves no row."""
        rest = changes[self.first :] - self.solver.solve(self.solver.times(changes[self.first :]))
        is_unused = self.reciprocals[: self.first, None] == 0
        return np.concatenate([changes[: self.first] * is_unused - self.group_means(rest), rest])

    # How the factors meet.

    @functools.cached_property
    def distinct_factors(self) -> list[int]:
        """Those that are not merely unions of a larger one's groups."""
        found = [0]
        for index in range(1, len(self.spans)):
            if all(_has_two_in_a_row(self._tables[larger, index]) for larger in found):
                found.append(index)
        return found

    def connected_sets(self, one: int, other: int) -> int:
        """Into how many sets the groups of two factors fall, with no row to link one set to another."""
        table = self._tables[one, other]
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
        groups, index = renumbered(places[0])
        is_run = groups[-1] - groups[0] == len(groups) - 1
        means = self.means[slice(groups[0], groups[-1] + 1) if is_run else groups]
        step = max(1, CHUNK_NUMBERS // self.rest)
        if linear is None and self._has_few_means:
            return _sparse_forms(means, index, others, Entries.of(matrix))
        for number, one in enumerate(others):
            found += matrix.diagonal().take(one)
            for other in others[:number]:
                found += 2 * matrix.take(one * self.rest + other)
        for start in range(0, len(groups), step):
            own = slice(start, start + step)
            rows = slice(None) if step >= len(groups) else np.flatnonzero(index // step == start // step)
            product, place = means[own] @ matrix, index[rows] - start
            slopes = -product if linear is None else linear[groups[own]] @ self.solver.inverse - product
            change = slopes - product
            found[rows] += sum(change.take(place * self.rest + levels[rows]) for levels in others)
            found[rows] -= _sums_along(means[own] * slopes, 1).take(place)
        return found

    @functools.cached_property
    def _has_few_means(self) -> bool:
        """Whether each of the first factor's groups meets few of the rest."""
        means = self.means
        return not isinstance(means, np.ndarray) and are_few(means.indptr, means.nnz * self.rest)

    @functools.cached_property
    def near_inverse(self) -> Entries:
        """Of S: at least among the levels that meet one of the first factor's groups."""
        if isinstance(self.solver, SparseSolver) and self._has_few_means:
            return self.solver.near_inverse
        return Entries.of(self.solver.inverse)

    def prepare_variances(self) -> None:
        """Before a pass that needs them, so that its threads or workers do not each invert S."""
        _ = self.near_inverse, self._has_few_means

    def own_variances(self, places: Array) -> Array:
        """As `variances`, for rows of the fit. Their levels meet their group, so they need less of the inverse."""
        if not self._has_few_means or not places.size:
            return self.variances(places)
        groups, index = renumbered(places[0])
        forms = _sparse_forms(self.means[groups], index, places[1:] - self.first, self.near_inverse)
        return self.reciprocals.take(places[0]) + forms

    def variances(self, places: Array) -> Array:
        """(rows,): of the sum of the effects at `places`, (factors, rows), if the coefficients were known."""
        return self.reciprocals.take(places[0]) + self.forms(places, self.solver.inverse)


def _sparse_forms(means: Any, index: Array, others: Array, matrix: Entries) -> Array:
    """(rows,): the form in e - m, where m is row `index` of the sparse `means`, and e is 1 at `others`, (k, rows)."""
    # V m is needed only at the levels that m or e has. The imaginary part marks the latter.
    both = means + 1j * sparse_table(index, others, np.ones(len(index)), means.shape)
    values = both.data.real
    product = Submatrices(matrix, both.indices, both.indptr).times(values)
    squares = np.add.reduceat(values * product, both.indptr[:-1])
    table = type(both)((product, both.indices, both.indptr), both.shape)
    of_rows = matrix.at(others[:, None], others[None]).sum(axis=(0, 1))
    return of_rows + squares.take(index) - 2 * sum(np.ravel(table[index, own]) for own in others)
