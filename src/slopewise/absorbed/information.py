"""The information Z'WZ of the model with dummies, Z = [X D], as an operator.

The largest factor's block is diagonal, and is eliminated exactly. The other factors, called the `rest`, are solved for
through their Schur complement. What they all leave of X, its `within` part, settles the coefficients (Frisch and Waugh
1933). `slopes` is an axis over the parameters that are not effects.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.factors import Dummies
from slopewise.absorbed.solvers import MOST_DENSE, DenseSolver, Solver, SparseSolver
from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.fitting.rank import dependence_in

CHUNK_NUMBERS = 1 << 22


def dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def cross_table(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Any:
    """The sums of `values` by cell; the three broadcast together. It is sparse, unless most cells are used."""
    from scipy.sparse import csr_array

    rows, columns, values = np.broadcast_arrays(rows, columns, values)
    if shape[0] * shape[1] <= 3 * values.size:
        return np.bincount((rows * np.intp(shape[1]) + columns).ravel(), values.ravel(), shape[0] * shape[1]).reshape(
            shape
        )
    return csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape)


def scaled_rows(matrix: Any, factors: Array) -> Any:
    from scipy.sparse import diags_array

    return matrix * factors[:, None] if isinstance(matrix, np.ndarray) else diags_array(factors) @ matrix


class EffectInformation:
    """D'WD."""

    def __init__(self, dummies: Dummies, weights: Array) -> None:
        """`weights` is (rows,)."""
        self.dummies, self.weights, self.first = dummies, weights, dummies.spans[0].stop
        self.rest = dummies.size - self.first
        self.totals = dummies.sums(weights)  # (effects,)
        self.reciprocals = np.divide(1, self.totals, out=np.zeros(dummies.size), where=self.totals > 1e-300)
        others = dummies.places[1:] - self.first
        cross = cross_table(dummies.places[0], others, weights, (self.first, self.rest))
        self.means = scaled_rows(cross, self.reciprocals[: self.first])  # (first, rest): the rest's dummies, by group
        self.solver = self._solver(others, cross.T @ self.means)

    def _solver(self, others: Array, explained: Any) -> Solver:
        from scipy.sparse import csr_array, diags_array

        totals = self.totals[self.first :]
        complement = (
            diags_array(totals, shape=(self.rest, self.rest)) - csr_array(explained) if self.rest else explained
        )
        for one, other in itertools.combinations(others, 2):
            cross = csr_array(cross_table(one, other, self.weights, (self.rest, self.rest)))
            complement = complement + cross + cross.T
        return DenseSolver(dense(complement), totals) if self.rest <= MOST_DENSE else SparseSolver(complement, totals)

    def solve(self, right: Array) -> Array:
        """One of the solutions, for (effects,) or (effects, k)."""
        if right.ndim == 1:
            return self.solve(right[:, None])[:, 0]
        own = right[: self.first]
        rest = self.solver.solve(right[self.first :] - self.means.T @ own)
        return np.concatenate([own * self.reciprocals[: self.first, None] - self.means @ rest, rest])

    def regress(self, values: Array) -> Array:
        """The effects that come nearest to them: (rows, ...) to (effects, ...)."""
        return self.solve(self.dummies.sums(values, self.weights))

    def null_vectors(self, changes: Array) -> Array:
        """The part of (effects, ...) that moves no row."""
        return changes - self.regress(self.dummies.times(changes))

    @functools.cached_property
    def rank(self) -> int:
        """Exact for a dense complement, or two factors. Otherwise it counts the redundancies of pairs of factors."""
        is_used, count = self.totals > 0, len(self.dummies.spans)
        if isinstance(self.solver, DenseSolver):
            return int(is_used[: self.first].sum()) + len(self.solver.kept)
        redundant = [max(self.connected_sets(one, other) for one in range(other)) for other in range(1, count)]
        return int(is_used.sum()) - sum(redundant)

    def connected_sets(self, one: int, other: int) -> int:
        """Into how many sets the groups of two factors fall, with no row to link one set to another."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        places, size = self.dummies.places[[one, other]], self.dummies.size
        labels = connected_components(coo_array((np.ones(places.shape[1]), places), (size, size)), directed=False)[1]
        span = self.dummies.spans[one]
        return len(np.unique(labels[span][self.totals[span] > 0]))

    def forms(self, places: Array, matrix: Array, linear: Any = None) -> Array:
        """(rows,): d'Vd + k'S⁻d, for rows with `places`. Here d is their dummies of the rest, less their group's means.

        V is `matrix`, (rest, rest), and k their group's row of `linear`, (first, rest).
        """
        others, found = places[1:] - self.first, np.zeros(places.shape[1])
        if not self.rest:
            return found
        for one, other in itertools.product(others, repeat=2):
            found += matrix[one, other]
        order = np.argsort(places[0], kind="stable")
        groups, starts = np.unique(places[0, order], return_index=True)
        starts, step = np.append(starts, len(order)), max(1, CHUNK_NUMBERS // self.rest)
        for start in range(0, len(groups), step):
            own, rows = groups[start : start + step], order[starts[start] : starts[min(start + step, len(groups))]]
            means, index = self.means[own], np.searchsorted(own, places[0, rows])
            product = means @ matrix
            slopes = -product if linear is None else linear[own] @ self.solver.inverse - product
            found[rows] += (slopes - product)[index, others[:, rows]].sum(axis=0) - (means * slopes).sum(axis=1)[index]
        return found

    def variances(self, places: Array) -> Array:
        """(rows,): of the sum of the effects at `places`, (factors, rows), if the coefficients were known."""
        return self.reciprocals[places[0]] + self.forms(places, self.solver.inverse)


@dataclass(frozen=True, eq=False)
class Information:
    effects: EffectInformation
    explained: Array  # (effects, slopes): the regression of X on the dummies
    within: Array  # (rows, slopes): its residuals
    gram: Array  # (slopes, slopes): the information of the slopes, with the effects profiled out
    kept: Array  # the positions of the slopes that the data settle
    null_space: Array  # (slopes, directions): the changes that the effects can undo

    @classmethod
    def of(cls, dummies: Dummies, weights: Array, columns: Array, kept: Array | None = None) -> "Information":
        """`columns` is X, (rows, slopes). Its rank is found, unless `kept` says which columns count."""
        effects = EffectInformation(dummies, weights)
        explained = effects.regress(columns)
        within = dummies.times(explained)
        np.subtract(columns, within, out=within)
        gram = weighted_gram(within, weights)
        if kept is not None:
            return cls(effects, explained, within, gram, kept, np.empty((len(gram), 0)))
        squares = np.einsum("n,ns,ns->s", weights, columns, columns)
        spread = np.maximum(squares - (weights @ columns) ** 2 / weights.sum(), 0)
        is_absorbed = gram.diagonal() <= 1e-13 * spread + 1e-22 * squares
        gram[is_absorbed], gram[:, is_absorbed] = 0, 0
        found = dependence_in(gram)
        return cls(effects, explained, within, gram, found.kept, found.null_space)

    @property
    def slopes(self) -> int:
        return len(self.gram)

    @functools.cached_property
    def root(self) -> Array:
        """(slopes, slopes): of `inverse`. A negative eigenvalue changes sign, so that Newton's step goes uphill."""
        block, found = np.ix_(self.kept, self.kept), np.zeros(self.gram.shape)
        scale = 1 / np.sqrt(np.abs(self.gram.diagonal()[self.kept]) + 1e-300)
        values, vectors = np.linalg.eigh(self.gram[block] * scale * scale[:, None])
        found[block] = scale[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-15))
        return found

    @functools.cached_property
    def inverse(self) -> Array:
        return self.root @ self.root.T

    def concentrated(self, gradients: Array) -> Array:
        """(estimates, parameters) to (estimates, slopes): the gradients, if the effects follow the slopes."""
        return gradients[:, : self.slopes] - gradients[:, self.slopes :] @ self.explained

    def as_sums(self, gradients: Array) -> Array:
        """(estimates, parameters) for [X D], to (parameters, estimates) for [within D]. NaN becomes 0."""
        known = np.where(np.isfinite(gradients).all(axis=1, keepdims=True), gradients, 0)
        return np.concatenate([self.concentrated(known).T, known[:, self.slopes :].T])

    def original(self, directions: Array) -> Array:
        """(parameters, ...) for [within D], to the same for [X D]."""
        slopes = directions[: self.slopes]
        return np.concatenate([slopes, directions[self.slopes :] - self.explained @ slopes])

    def changes(self, directions: Array) -> Array:
        """[within D] times (parameters, ...): (rows, ...)."""
        return self.within @ directions[: self.slopes] + self.effects.dummies.times(directions[self.slopes :])

    def sums(self, values: Array) -> Array:
        """[within D]' times (rows, ...): (parameters, ...)."""
        return np.concatenate([self.within.T @ values, self.effects.dummies.sums(values)])

    def solve(self, sums: Array) -> Array:
        """For [within D], whose information is block-diagonal: (parameters, ...) to the same."""
        return np.concatenate([self.inverse @ sums[: self.slopes], self.effects.solve(sums[self.slopes :])])

    @functools.cached_property
    def slope_leverages(self) -> Array:
        """(rows,): the part of each row's leverage that it owes to X."""
        parts = (self.within[span] @ self.root for span in spans(len(self.within), 1 << 14))
        return self.effects.weights * np.concatenate([np.einsum("ns,ns->n", own, own) for own in parts])

    @functools.cached_property
    def leverages(self) -> Array:
        """(rows,), of all the observations in a row together."""
        places, found = self.effects.dummies.places, self.slope_leverages.copy()
        for span in spans(len(found), 1 << 20):
            found[span] += self.effects.weights[span] * self.effects.variances(places[:, span])
        return found


def weighted_gram(columns: Array, weights: Array) -> Array:
    """X' diag(w) X, from (rows, slopes) and (rows,), in runs that stay in cache."""
    step, total = max(1024, (1 << 16) // max(columns.shape[1], 1)), np.zeros((columns.shape[1],) * 2)
    for start in range(0, len(columns), step):
        own = columns[start : start + step]
        total += (own.T * weights[start : start + step]) @ own
    return total
