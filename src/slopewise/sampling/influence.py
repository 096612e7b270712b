"""The two ways in which an observation moves an estimate: through the parameters, and by being averaged over."""

import functools
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments


def traces(curvatures: Array, whitened: Array) -> Array:
    """(k, rows): tr(P), from (k, all predictors, all predictors, rows) and (all predictors, coordinates, rows)."""
    if len(whitened) == 1:
        return curvatures[:, 0, 0] * np.einsum("cn,cn->n", whitened[0], whitened[0])
    return np.einsum("kabn,abn->kn", curvatures, np.einsum("acn,bcn->abn", whitened, whitened))


class Scores(ABC):
    """An estimator's scores, X's, and their derivatives, X'WX. Each row's are those of one observation in it."""

    whitening: Array  # (parameters, coordinates): R', where R H R' = I for the information H
    root: Array  # (parameters, coordinates): from whitened scores to the change of the predictor's parameters

    @property
    @abstractmethod
    def block_rows(self) -> int: ...

    @abstractmethod
    def of_predictors(self, block: Block) -> Array:
        """s: (all predictors, rows), with the sampling weights."""

    @abstractmethod
    def curvatures(self, block: Block) -> Array:
        """W: (1, all predictors, all predictors, rows). Sampling weights add a second, in which they are squared."""

    @abstractmethod
    def design(self, block: Block, *, whitened: bool) -> Array:
        """X, spelt out: (all predictors, parameters or coordinates, rows)."""

    @abstractmethod
    def sum_scores(self, block: Block, scores: Array, segments: Segments) -> Array:
        """X's: (all predictors, rows) to (segments, parameters)."""

    @abstractmethod
    def sum_curvatures(self, block: Block, curvature: Array) -> Array:
        """X'WX: (all predictors, all predictors, rows) to (parameters, parameters)."""

    @abstractmethod
    def informs(self, block: Block) -> Array:
        """(rows,): false for those that take no part in the fit, as separated ones do not."""

    @property
    def is_sparse(self) -> bool:
        """Whether there is one predictor, and sums and `leverages` cost far less than spelling out the design."""
        return False

    def leverages(self, block: Block) -> Array:
        """(1 or 2, rows): of one observation in each, for each of the `curvatures`."""
        return traces(self.curvatures(block), self.design(block, whitened=True))


class WholeUnitScores(Scores):
    """Of a likelihood that is a sum over whole units. Its linear predictors are the parameters themselves."""

    @property
    def block_rows(self) -> int:
        return max(256, (1 << 20) // len(self.whitening) ** 2)

    def design(self, block: Block, *, whitened: bool) -> Array:
        own = self.whitening if whitened else np.eye(len(self.whitening))
        return np.broadcast_to(own[..., None], (*own.shape, block.size))

    def sum_scores(self, block: Block, scores: Array, segments: Segments) -> Array:
        return segments.sum(scores)

    def sum_curvatures(self, block: Block, curvature: Array) -> Array:
        return curvature.sum(axis=-1)


class OwnGroup(NamedTuple):
    """A row moves only the estimates of its own group. Each is of one observation in the row."""

    group: Array  # (rows,): positions among the groups
    shares: Array  # (rows,)
    influence: Array  # (estimates of a group, rows)


class Averaging(ABC):
    """The direct part that rows play in some averages."""

    block_rows: int  # for `influence` and `shares`, which are spelt out
    groups: int
    group_of_estimates: Array  # (estimates,): positions among the groups

    @abstractmethod
    def influence(self, block: Block) -> Array:
        """(estimates, rows), for one observation in each row."""

    def sum_influences(self, block: Block, segments: Segments) -> Array:
        """(segments, estimates), of all their observations."""
        return segments.sum(self.influence(block) * block.counts())

    @abstractmethod
    def shares(self, block: Block) -> Array:
        """(groups, rows): each observation's share in the weight of each group."""

    def sum_shares(self, block: Block, segments: Segments) -> Array:
        """(segments, groups), of all their observations."""
        return segments.sum(self.shares(block) * block.counts())

    def summed_rows(self, units: int) -> int:
        """The rows in a block, for sums over at most this many segments."""
        return self.block_rows


class GroupedAveraging(Averaging):
    """With many groups nearly every influence is 0, so sums are taken over the others alone."""

    @abstractmethod
    def own_group(self, block: Block) -> OwnGroup: ...

    @functools.cached_property
    def places(self) -> Array:
        """(groups, estimates of a group): their positions among all the estimates."""
        return np.argsort(self.group_of_estimates, kind="stable").reshape(self.groups, -1)

    def influence(self, block: Block) -> Array:
        group, _, own = self.own_group(block)
        if self.groups == 1:
            return own
        influence = np.zeros((len(self.group_of_estimates), block.size))
        influence[self.places[group].T, np.arange(block.size)] = own
        return influence

    def sum_by_group(self, group: Array, values: Array, segments: Segments) -> Array:
        """From (rows,) and (m, rows) to (segments, groups, m)."""
        cells = segments.of_rows() * self.groups + group
        sums = [np.bincount(cells, own, len(segments) * self.groups) for own in values]
        return np.stack(sums, axis=-1).reshape(len(segments), self.groups, -1)

    def sum_influences(self, block: Block, segments: Segments) -> Array:
        group, _, own = self.own_group(block)
        sums = np.empty((len(segments), len(self.group_of_estimates)))
        sums[:, self.places] = self.sum_by_group(group, own * block.counts(), segments)
        return sums
