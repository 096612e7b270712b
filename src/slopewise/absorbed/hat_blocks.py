"""The clusters' own blocks H_gg of the hat matrix, and (I - H_gg)^(-1/2) times a vector, by Lanczos's method.

Vectors over rows are scaled by the root of the curvature, which makes the blocks symmetric. None is ever spelt out.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from slopewise.absorbed.effects import Submatrices, are_few
from slopewise.absorbed.information import Information
from slopewise.absorbed.members import Members
from slopewise.absorbed.solvers import Entries
from slopewise.arrays import Array
from slopewise.data.codes import by_row, renumbered
from slopewise.sampling.leverage import inflation

USE_CR1 = "Use Stata's formula, as in vcov='CR1~firm', or vcov='HC1'."
_CHECKS = (2, 4, 6, 9, 13, 19, 28, 42, 63, 95)  # numbers of steps after which to look for convergence

Functions = Callable[[Array], Array]
"""From eigenvalues, (clusters, steps), to (functions, clusters, steps)."""


class HatBlocks:
    def __init__(self, information: Information, members: Members, is_nested: Array) -> None:
        """For some whole clusters. The first factor's groups that `is_nested`, (effects,), are left out."""
        effects, slopes, rows = information.effects, information.slopes, members.rows
        self.clusters, self.count = members.clusters[1].astype(np.intp), len(members.clusters[0])
        root, places = members.root[:, None], rows.dummies.places
        whitened = rows.less(information.explained) @ information.root * root
        self.of_slopes = by_row(whitened, self.clusters[:, None] * slopes + np.arange(slopes), self.count * slopes)
        # A cell is a group of the first factor within one cluster.
        cells, index = renumbered(self.clusters * effects.first + places[0])
        owners, groups = np.divmod(cells, effects.first)
        self.of_cells = by_row(root, index[:, None], len(cells))
        self.reciprocals = np.where(is_nested[groups], 0, effects.reciprocals[groups])
        self.effects = effects
        if effects.rest:
            self._lay_out_rest(effects.means[groups], owners, places[1:].T - effects.first, root)

    def _lay_out_rest(self, means: Any, owners: Array, others: Array, root: Array) -> None:
        """A slot is a level of the other factors within one cluster. `means` and `owners` are those of the cells."""
        from scipy.sparse import csr_array

        means, rest, self.among_slots = csr_array(means), self.effects.rest, None
        of_means = (owners * rest).repeat(np.diff(means.indptr)) + means.indices
        of_rows, width = self.clusters[:, None] * rest + others, self.count * rest
        if width > 4 * len(of_means) or rest > 100:
            slots, index = renumbered(np.concatenate([of_means, of_rows.ravel()]))
            starts = np.searchsorted(slots, np.arange(self.count + 1) * rest)
            if are_few(starts, width * rest):
                is_one_group_each = len(owners) == self.count
                inverse = self.effects.near_inverse if is_one_group_each else Entries.of(self.effects.solver.inverse)
                self.among_slots, width = Submatrices(inverse, slots % rest, starts), len(slots)
                of_means, of_rows = index[: len(of_means)], index[len(of_means) :].reshape(others.shape)
        self.of_means = csr_array((means.data, of_means, means.indptr), (len(owners), width))
        self.of_rest = by_row(root, of_rows, width)

    def times(self, vector: Array) -> Array:
        """(rows,) to (rows,)."""
        found, sums = self.of_slopes @ (self.of_slopes.T @ vector), self.of_cells.T @ vector
        in_cells = self.reciprocals * sums
        if self.effects.rest:
            slots = self.of_rest.T @ vector - self.of_means.T @ sums
            if self.among_slots is None:
                slots = (slots.reshape(self.count, -1) @ self.effects.solver.inverse).ravel()
            else:
                slots = self.among_slots.times(slots)
            found, in_cells = found + self.of_rest @ slots, in_cells - self.of_means @ slots
        return found + self.of_cells @ in_cells

    def _inner(self, first: Array, second: Array) -> Array:
        """Two of (rows,) to their inner products in each of the (clusters,)."""
        return np.bincount(self.clusters, first * second, self.count)

    def corrected(self, vector: Array, tolerance: float) -> tuple[Array, Array]:
        """(I - H_gg)^(-1/2) v, by the pseudo-inverse; and the part of v that this leaves out. All three are (rows,)."""
        found = self._applied(_inflated_and_lost, vector, tolerance)
        return found[0], found[1]

    def with_signs(self, signs: Array, vector: Array) -> Array:
        """(I - S H_gg)^(-1/2) v, where S has the `signs` on its diagonal. All are (rows,)."""
        return vector + signs * self.times(self._applied(_excess, vector, 1e-10, signs)[0])

    def _applied(self, functions: Functions, vector: Array, tolerance: float, signs: Array | None = None) -> Array:
        """(functions, rows): those of H_gg, times v. The clusters take their steps together.

        With `signs` they are of S H_gg, which is symmetric in the inner product u'H_gg v. They are then right only up
        to vectors that H_gg takes to zero.
        """
        basis, duals, diagonal, beside = list[Array](), list[Array](), [], []

        def extend(new: Array, least: float) -> Array:
            """Adds it to the basis, and gives its (clusters,) lengths."""
            dual = new if signs is None else self.times(new)
            lengths = np.sqrt(np.maximum(self._inner(new, dual), 0))
            scale = np.where(lengths > least, lengths, np.inf)[self.clusters]
            basis.append(new / scale)
            duals.append(basis[-1] if signs is None else dual / scale)
            return np.where(lengths > least, lengths, 0)

        lengths = extend(vector, 0)
        weights, is_open = functions(np.zeros((self.count, 0))), lengths > 0
        for steps in range(1, _CHECKS[-1] + 1):
            product = self.times(basis[-1]) if signs is None else signs * duals[-1]
            diagonal.append(self._inner(duals[-1], product))
            for earlier, dual in zip(reversed(basis), reversed(duals), strict=True):
                product -= self._inner(dual, product)[self.clusters] * earlier
            beside.append(extend(product, 1e-9 if signs is None else 1e-6))
            if steps in _CHECKS:
                weights = np.pad(weights, [(0, 0), (0, 0), (0, steps - weights.shape[-1])])
                own = np.array(diagonal).T[is_open], np.array(beside).T[is_open]
                weights[:, is_open] = _first_column(functions, *own)
                is_open &= np.abs(weights[0, :, -1]) * beside[-1] > tolerance
                if not is_open.any():
                    break
        scaled = np.moveaxis(weights * lengths[:, None], -1, 0)
        return np.asarray(sum(own[:, self.clusters] * part for own, part in zip(scaled, basis, strict=False)))


def _inflated_and_lost(values: Array) -> Array:
    """One of the `Functions`: each eigenvalue's inflation, and whether it is 1."""
    inflated = inflation(values)
    return np.array([inflated, inflated == 0])


def _excess(values: Array) -> Array:
    """The inflation less 1, over the eigenvalue."""
    is_zero = np.abs(values) < 1e-8
    return np.where(is_zero, 0.5, (inflation(values) - 1) / np.where(is_zero, 1, values))[None]


def _first_column(functions: Functions, diagonal: Array, beside: Array) -> Array:
    """Of those of tridiagonal matrices: (functions, clusters, steps)."""
    steps = np.arange(diagonal.shape[1])
    matrices = np.zeros((*diagonal.shape, len(steps)))
    matrices[:, steps, steps], matrices[:, steps[1:], steps[:-1]] = diagonal, beside[:, :-1]
    values, vectors = np.linalg.eigh(matrices)
    return np.einsum("gsk,fgk->fgs", vectors, vectors[:, 0] * functions(values))
