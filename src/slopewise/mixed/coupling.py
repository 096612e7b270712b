"""Where the nested effects meet the crossed ones.

A matrix of (nested effects, crossed effects) is kept as its `cells`. A nested effect has a cell for each crossed effect
that any row of its top group has, because eliminating the nested effects fills just those.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import runs
from slopewise.mixed.layers import Layer

_DENSE = 0.1  # the share of cells from which whole matrices and BLAS are quicker
_PAIRS_AT_ONCE = 200_000


class Coupling:
    def __init__(self, nested: Sequence[Layer], crossed: Sequence[Layer], ancestors: Array) -> None:
        """`ancestors` is (nested layers, nested effects), as in `Structure`."""
        first, top = crossed[0].span.start, nested[-1]
        self.width = width = crossed[-1].span.stop - first
        self.row_columns = [layer.row_effects - first for layer in crossed]
        keys = np.array([top.grouping.codes * width + columns for columns in self.row_columns])
        met, places = np.unique(keys, return_inverse=True)
        tops = ancestors[-1] - top.span.start
        counts = np.bincount(met // width)
        self.is_dense = counts[tops].sum() > _DENSE * len(tops) * width
        self.degrees = np.full(len(tops), width) if self.is_dense else counts[tops]
        remedy = "Leave out a crossed grouping, or merge its groups."
        limits.CROSSED_CELLS.check(int(self.degrees.sum()), "Crossing these groupings", remedy)
        self.starts = np.cumsum(self.degrees) - self.degrees
        self.owners = np.repeat(np.arange(len(tops)), self.degrees)  # (cells,): the nested effect
        position = np.arange(len(self.owners)) - self.starts[self.owners]
        if self.is_dense:
            self.columns, row_positions = position, self.row_columns
        else:
            firsts = np.cumsum(counts) - counts
            self.columns = met[firsts[tops][self.owners] + position] % width  # (cells,): the crossed effect
            row_positions = list(places.reshape(keys.shape) - firsts[top.grouping.codes])
        self.ancestors = self.starts[ancestors[:, self.owners]] + position  # (nested layers, cells)
        self.row_cells = [[self.starts[layer.row_effects] + own for own in row_positions] for layer in nested]

    @property
    def size(self) -> int:
        return len(self.owners)

    def _whole(self, cells: Array) -> Array:
        """(cells,) to (nested effects, crossed effects), where they are dense."""
        return cells.reshape(-1, self.width)

    def _batches(self) -> Iterator[tuple[Array, Array]]:
        """Nested effects with equally many cells: those (effects, degree), and the flat places of their pairs."""
        for degree in np.unique(self.degrees):
            starts, step = self.starts[self.degrees == degree], max(1, _PAIRS_AT_ONCE // degree**2)
            for some in runs(len(starts), step):
                cells = starts[some, None] + np.arange(degree)
                columns = self.columns[cells]
                yield cells, (columns * self.width)[:, :, None] + columns[:, None, :]

    def gram(self, left: Array, right: Array) -> Array:
        """left' right, of (crossed effects, crossed effects), from two (cells,)."""
        if self.is_dense:
            return self._whole(left).T @ self._whole(right)
        found = np.zeros(self.width**2)
        for cells, pairs in self._batches():
            np.add.at(found, pairs.ravel(), np.einsum("ej,ek->ejk", left[cells], right[cells]).ravel())
        return found.reshape(self.width, self.width)

    def times_square(self, values: Array, square: Array) -> Array:
        """The (cells,) of their product with a symmetric (crossed effects, crossed effects)."""
        if self.is_dense:
            return (self._whole(values) @ square).ravel()
        found = np.empty(self.size)
        for cells, pairs in self._batches():
            found[cells] = (square.take(pairs) @ values[cells][:, :, None])[:, :, 0]
        return found

    def times(self, values: Array, crossed: Array) -> Array:
        """(cells,) and (vectors, crossed effects) to (vectors, nested effects)."""
        if self.is_dense:
            return crossed @ self._whole(values).T
        return np.array([np.add.reduceat(values * each[self.columns], self.starts) for each in crossed])

    def transposed_times(self, values: Array, nested: Array) -> Array:
        """(cells,) and (vectors, nested effects) to (vectors, crossed effects)."""
        if self.is_dense:
            return nested @ self._whole(values)
        return np.array([np.bincount(self.columns, values * each[self.owners], self.width) for each in nested])
