"""The curvature of the log posterior in the standard effects, H = I + A'WA, and what is needed of its inverse.

The grouping with the most groups, and those that it is nested in, form trees. Their block of H is factored with no
fill, in time proportional to the groups. The effects of any other grouping are `crossed`: their Schur complement is
dense. This is the blocked Cholesky factor of MixedModels.jl (Bates, Alday and Kokandakar 2025); the entries of the
inverse follow as in Takahashi, Fagan and Chin (1973).
"""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import runs
from slopewise.mixed.coupling import Coupling
from slopewise.mixed.layers import Layer, Loadings, weighted_sums

_NUMBERS_AT_ONCE = 4_000_000


class Structure:
    """Which entries of H can be other than 0. The layers come with the most groups first."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        depth = 1
        while depth < len(layers) and layers[depth - 1].grouping.is_within(layers[depth].grouping):
            depth += 1
        self.nested, self.crossed = layers[:depth], layers[depth:]
        self.nested_size, self.size = self.nested[-1].span.stop, layers[-1].span.stop
        remedy = "Absorb a grouping as fixed effects, as in y ~ x | g, or merge its groups."
        limits.CROSSED_EFFECTS.check(self.size - self.nested_size, "This model", remedy)
        # For each nested effect, the effect of each later layer that its rows have; for earlier layers, itself.
        self.ancestors = np.tile(np.arange(self.nested_size), (depth, 1))
        for (_, layer), (place, later) in itertools.combinations(enumerate(self.nested), 2):
            self.ancestors[place, layer.span] = layer.grouping.parents(later.grouping) + later.span.start
        self.coupling = Coupling(self.nested, self.crossed, self.ancestors) if self.crossed else None


def _through_trees(factor: Array, ancestors: Array, values: Array) -> Array:
    """T'T times `values` (entries,). T has `factor` in the rows `ancestors`, which are (nested layers, entries)."""
    if len(factor) == 1:
        return factor[0] ** 2 * values
    return (factor * np.bincount(ancestors.ravel(), (factor * values).ravel(), len(values))[ancestors]).sum(axis=0)


class Curvature:
    """With the nested block N, the coupling B and the crossed block C: `_tree` is a root of the inverse of N,
    `_through` is that inverse times B, and `_schur` is the Cholesky factor of C - B' `_through`."""

    def __init__(self, structure: Structure, loadings: Loadings, weights: Array) -> None:
        """`weights` is (rows,): the curvature of each row's log likelihood."""
        self.structure, self.loadings = structure, loadings
        self._tree, self.log_determinant = self._factor_trees(weights)
        if structure.coupling is not None:
            self._through, self._schur = self._factor_crossed(structure.coupling, weights)
            self.log_determinant += 2 * float(np.log(self._schur.diagonal()).sum())

    def _factor_trees(self, weights: Array) -> tuple[Array, float]:
        """From (rows,) to `_tree`, (nested layers, nested effects), and the log determinant of N."""
        layers, ancestors, a = self.structure.nested, self.structure.ancestors, self.loadings.values
        entries = np.zeros(ancestors.shape)  # of H, between each effect and its ancestors
        for (i, layer), (j, _) in itertools.combinations_with_replacement(enumerate(layers), 2):
            entries[j, layer.span] = weighted_sums(layer.grouping, a[i] * a[j], weights) + (i == j)
        pivots, multipliers = np.empty(self.structure.nested_size), np.zeros(ancestors.shape)
        for i, layer in enumerate(layers):
            own = layer.span
            pivots[own] = entries[i, own]
            multipliers[i + 1 :, own] = entries[i + 1 :, own] / pivots[own]
            for j, k in itertools.combinations_with_replacement(range(i + 1, len(layers)), 2):
                entries[k] -= np.bincount(ancestors[j, own], multipliers[j, own] * entries[k, own], len(pivots))
        inverse = np.zeros(ancestors.shape)  # of the unit triangular factor
        for i, layer in enumerate(layers):
            inverse[i, layer.span] = 1
        for j, k in itertools.combinations(range(len(layers)), 2):
            inverse[k] -= inverse[j] * multipliers[k, ancestors[j]]
        return inverse / np.sqrt(pivots)[ancestors], float(np.log(pivots).sum())

    def _factor_crossed(self, coupling: Coupling, weights: Array) -> tuple[Array, Array]:
        """From (rows,) to `_through`, (cells,), and `_schur`, (crossed effects, crossed effects)."""
        from scipy.linalg.lapack import dpotrf

        depth = len(self.structure.nested)
        nested, crossed = self.loadings.values[:depth], self.loadings.values[depth:]
        meeting = np.zeros(coupling.size)
        for one, row_cells in zip(nested, coupling.row_cells, strict=True):
            for other, cells in zip(crossed, row_cells, strict=True):
                np.add.at(meeting, cells, one * other * weights)
        through = _through_trees(self._tree[:, coupling.owners], coupling.ancestors, meeting)
        schur = coupling.gram(meeting, -through)
        flat = schur.reshape(-1)
        flat[:: coupling.width + 1] += 1
        with_columns = zip(crossed, coupling.row_columns, strict=True)
        for (one, rows), (other, columns) in itertools.combinations_with_replacement(with_columns, 2):
            np.add.at(flat, rows * coupling.width + columns, one * other * weights)  # the upper triangle is enough
        factor, failure = dpotrf(schur.T, lower=True, overwrite_a=True)
        return through, factor * np.nan if failure else factor

    def solve(self, values: Array) -> Array:
        """The inverse of H times each of (..., effects)."""
        structure, vectors = self.structure, values.reshape(-1, values.shape[-1])
        if not len(vectors):
            return values
        nested, crossed = vectors[:, : structure.nested_size], vectors[:, structure.nested_size :]
        found = np.array([_through_trees(self._tree, structure.ancestors, each) for each in nested])
        if (coupling := structure.coupling) is not None:
            from scipy.linalg.lapack import dpotrs

            crossed = dpotrs(self._schur, (crossed - coupling.transposed_times(self._through, nested)).T, lower=True)[0]
            found = np.hstack([found - coupling.times(self._through, crossed.T), crossed.T])
        return found.reshape(values.shape)

    @cached_property
    def _crossed_inverse(self) -> Array:
        from scipy.linalg.lapack import dpotri

        triangle = dpotri(self._schur, lower=True)[0]
        whole = triangle.T + triangle
        np.fill_diagonal(whole, triangle.diagonal())
        return whole

    def _tree_inverse(self, first: Array, second: Array) -> Array:
        """Entries of the inverse of the nested block. All three are (pairs,)."""
        ancestors = self.structure.ancestors
        return (self._tree[:, first] * self._tree[:, second] * (ancestors[:, first] == ancestors[:, second])).sum(
            axis=0
        )

    def inverse_times_loadings(self) -> list[Array]:
        """(rows,) for each layer: among a row's own effects, the inverse of H times its loadings."""
        structure, coupling, a = self.structure, self.structure.coupling, self.loadings.values
        depth, every = len(structure.nested), np.arange(structure.nested_size)
        among_nested = np.array([self._tree_inverse(every, later) for later in structure.ancestors])
        entries = {}
        if coupling is not None:
            between = -coupling.times_square(self._through, self._crossed_inverse)
            among_nested -= np.add.reduceat(between * self._through[coupling.ancestors], coupling.starts, axis=1)
            for i, row_cells in enumerate(coupling.row_cells):
                for j, cells in enumerate(row_cells, depth):
                    entries[i, j] = between[cells]
            with_columns = enumerate(coupling.row_columns, depth)
            for (i, rows), (j, columns) in itertools.combinations_with_replacement(with_columns, 2):
                entries[i, j] = self._crossed_inverse.take(rows * coupling.width + columns)
        for (i, layer), (j, _) in itertools.combinations_with_replacement(enumerate(structure.nested), 2):
            entries[i, j] = layer.grouping.by_row(among_nested[j, layer.span])
        return [self.loadings.dot([entries[min(i, j), max(i, j)] for j in range(len(a))]) for i in range(len(a))]

    def inverse_at(self, first: Array, second: Array) -> Array:
        """Any entries of the inverse of H. All three are (pairs,)."""
        structure, coupling = self.structure, self.structure.coupling
        distinct, places = np.unique(
            np.minimum(first, second) * structure.size + np.maximum(first, second), return_inverse=True
        )
        first, second = np.divmod(distinct, structure.size)
        found, are_nested = np.zeros(len(distinct)), second < structure.nested_size
        found[are_nested] = self._tree_inverse(first[are_nested], second[are_nested])
        if coupling is not None:
            from scipy import sparse

            # The rest of the inverse is E S E', where S is the crossed part of it and E stacks `_through` on -I.
            through = sparse.csr_array((self._through, (coupling.owners, coupling.columns)))
            stacked = sparse.vstack([through, -sparse.eye_array(coupling.width)], format="csr")
            for own in runs(len(distinct), max(1, _NUMBERS_AT_ONCE // coupling.width)):
                effects, repeats = np.unique(first[own], return_inverse=True)
                left, right = stacked[effects] @ self._crossed_inverse, stacked[second[own]].tocoo()
                found[own] += np.bincount(right.row, right.data * left[repeats[right.row], right.col], len(repeats))
        return found[places]
