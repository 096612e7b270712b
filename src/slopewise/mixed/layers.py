"""Random effects as layers: one column of one term, with an effect for each group.

The axis `effects` runs over the layers in turn. Effects are standard normal, and a term's Cholesky root turns them into
the group's own. A row's `loading` on a layer is how far a unit of its group's effect moves its linear predictor.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import iadd

import numpy as np

from slopewise.arrays import Array
from slopewise.data.codes import is_ascending, is_within


@dataclass(frozen=True, eq=False)
class Grouping:
    codes: Array  # (rows,), each of which occurs
    count: int

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes, minlength=self.count)

    @cached_property
    def starts(self) -> Array:
        """(groups,): the first row of each, once they are sorted."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def is_sorted(self) -> bool:
        return is_ascending(self.codes)

    def sums(self, values: Array) -> Array:
        """(..., rows) to (..., groups)."""
        if self.is_sorted:
            return np.add.reduceat(values, self.starts, axis=-1)
        if values.ndim == 1:
            return np.bincount(self.codes, values, self.count)
        return np.array([self.sums(each) for each in values]).reshape(*values.shape[:-1], self.count)

    def by_row(self, values: Array) -> Array:
        """(..., groups) to (..., rows)."""
        return values.take(self.codes, axis=-1)

    def parents(self, coarser: "Grouping") -> Array:
        """(groups,): the coarser group of one row of each."""
        found = np.empty(self.count, np.intp)
        found[self.codes] = coarser.codes
        return found

    def is_within(self, coarser: "Grouping") -> bool:
        return coarser is self or is_within(self.codes, coarser.codes)


@dataclass(frozen=True, eq=False)
class Layer:
    term: int
    column: int
    grouping: Grouping
    span: slice  # among the effects

    @property
    def row_effects(self) -> Array:
        """(rows,): each row's place among the effects."""
        return self.grouping.codes + self.span.start


@dataclass(frozen=True, eq=False)
class Loadings:
    """The matrix A, of (rows, effects), by which standard effects u add A u to the linear predictors."""

    layers: Sequence[Layer]
    values: Sequence[Array]  # (rows|1,) for each layer

    def by_layer(self, effects: Array) -> list[Array]:
        """(..., effects) to (..., rows) for each layer: the effect of each row's group."""
        return [layer.grouping.by_row(effects[..., layer.span]) for layer in self.layers]

    def dot(self, by_layer: Sequence[Array]) -> Array:
        """(..., rows): each row's loadings times its own entries, which are (..., rows) for each layer."""
        total = self.values[0] * by_layer[0]
        for loading, own in zip(self.values[1:], by_layer[1:], strict=True):
            total += loading * own
        return total

    def times(self, effects: Array) -> Array:
        """A u: (effects,) to (rows,), or (vectors, effects) to (vectors, rows)."""
        if effects.ndim > 1:  # one at a time stays in the cache
            found = np.empty((len(effects), len(self.layers[0].grouping.codes)))
            for row, each in zip(found, effects, strict=True):
                row[:] = self.times(each)
            return found
        pairs = zip(self.layers, self.values, strict=True)
        return functools.reduce(
            iadd, (_scaled_by_row(layer.grouping, own, effects[layer.span]) for layer, own in pairs)
        )

    def sums(self, values: Array) -> Array:
        """A' v: (..., rows) to (..., effects)."""
        pairs = zip(self.layers, self.values, strict=True)
        return np.concatenate([weighted_sums(layer.grouping, own, values) for layer, own in pairs], axis=-1)


def _scaled_by_row(grouping: Grouping, weights: Array, values: Array) -> Array:
    """(rows,), of (rows|1,) times each row's own of (groups,)."""
    return grouping.by_row(values * weights) if len(weights) == 1 else grouping.by_row(values) * weights


def weighted_sums(grouping: Grouping, weights: Array, values: Array) -> Array:
    """(..., groups), of (rows|1,) times (..., rows). An intercept's weight is one number, and is applied last."""
    return grouping.sums(values) * weights if len(weights) == 1 else grouping.sums(values * weights)
