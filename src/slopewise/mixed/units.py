"""The independent units of a mixed model: the smallest sets of rows that split no group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.codes import components
from slopewise.mixed.terms import Groups
from slopewise.sampling.influence import WholeUnitScores


def linked_sets(groupings: Sequence[Groups], block: Block) -> tuple[Array, Array]:
    """For the groups of each grouping in turn: the set that rows connect each one to, and its number of rows."""
    counts = np.array([own.count for own in groupings])
    codes = np.array([own.codes(block.columns) for own in groupings])
    nodes = codes[:, (codes < counts[:, None]).all(axis=0)] + (np.cumsum(counts) - counts)[:, None]
    first, total = np.broadcast_to(nodes[0], nodes[1:].shape), int(counts.sum())
    return components(first.ravel(), nodes[1:].ravel(), total), np.bincount(nodes.ravel(), minlength=total)


def _connected(groupings: Sequence[Groups], block: Block) -> Array:
    """(groups,): the unit of each of the first grouping's."""
    first = groupings[0]
    if all(own.names == first.names for own in groupings):
        return np.arange(first.count)
    return np.unique(linked_sets(groupings, block)[0][: first.count], return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Units:
    groups: Groups
    by_group: Array  # (groups + 1,). A group that the fit left out gets the code after the last unit
    sizes: Array  # (units,): their observations
    top: Groups | None  # the grouping whose groups they are, if it holds all the others

    @classmethod
    def among(cls, groupings: Sequence[Groups], block: Block) -> "Units":
        found = _connected(groupings, block)
        count = int(found.max()) + 1
        by_group = np.append(found, count)
        sizes = np.bincount(by_group[groupings[0].codes(block.columns)], block.counts(), count + 1)[:-1]
        return cls(groupings[0], by_group, sizes, next((own for own in groupings if own.count == count), None))

    @property
    def count(self) -> int:
        return len(self.sizes)

    def of(self, block: Block) -> Array:
        """(rows,)."""
        return self.by_group[self.groups.codes(block.columns)]


@dataclass(frozen=True, eq=False)
class UnitScores(WholeUnitScores):
    """A unit's likelihood cannot be split, so each observation gets an equal share of its score and information.

    The parameters here are the whitened coordinates.
    """

    units: Units
    scores: Array  # (units + 1, coordinates), for one observation
    information: Array  # (units + 1, coordinates, coordinates), likewise
    whitening: Array
    root: Array

    @classmethod
    def of(cls, units: Units, scores: Array, information: Array, root: Array, jacobian: Array) -> "UnitScores":
        """From what `Peak.by_cluster` gives, the peak's `root`, and the predictor's parameters' `jacobian` in its."""
        shares = root.T @ information @ root
        values, vectors = np.linalg.eigh(shares.sum(axis=0))
        to_one = (vectors / np.sqrt(np.maximum(values, 1e-12))) @ vectors.T  # so that the leverages add up to I
        own = np.pad(scores @ root / units.sizes[:, None], [(0, 1), (0, 0)])
        shares = np.pad(to_one @ shares @ to_one / units.sizes[:, None, None], [(0, 1), (0, 0), (0, 0)])
        return cls(units, own, shares, np.eye(root.shape[1]), jacobian @ root)

    def of_predictors(self, block: Block) -> Array:
        return self.scores[self.units.of(block)].T

    def curvatures(self, block: Block) -> Array:
        return np.moveaxis(self.information[self.units.of(block)], 0, -1)[None]

    def informs(self, block: Block) -> Array:
        return self.units.of(block) < self.units.count
