"""A likelihood at its peak, as diagnostics see it: block by block, with the information as an operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.groups import Segments
from slopewise.data.sample import Sample
from slopewise.families.base import Contributions, Family
from slopewise.fitting.likelihood import Likelihood
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.fitting.problem import Problem
from slopewise.fitting.scores import fisher_weights


class Hat(NamedTuple):
    """What makes a row's part of the hat matrix, for one observation of weight 1."""

    score: Array  # (predictors, rows)
    curvature: Array  # (predictors, predictors, rows)
    variance: Array  # (predictors, predictors, rows): of its linear predictors, by the inverse information
    covariance: Array  # (predictors, estimates, rows): of those with some estimates


class AtPeak(ABC):
    """It holds no rows. `parameters` is an axis in whatever basis suits the fit."""

    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    @abstractmethod
    def block_rows(self) -> int: ...

    @abstractmethod
    def eta(self, block: Block) -> list[Array]:
        """For each equation, (predictors, rows|1). Those of separated rows are at infinity."""

    @abstractmethod
    def is_separated(self, block: Block) -> Array:
        """(predictors, rows), in the first equation."""

    def scores(self, block: Block) -> Array:
        """(all predictors, rows), of one observation in each. With any penalty, they sum to zero."""
        return self.contributions(block).score

    def contributions(self, block: Block) -> Contributions:
        return self.family.contributions(self.eta(block), block.columns[OUTCOME])

    @abstractmethod
    def sums(self, block: Block, scores: Array) -> Array:
        """X's: (all predictors, rows) to (parameters,)."""

    @abstractmethod
    def solve(self, sums: Array) -> Array:
        """The directions along which scores move some sums: (k, parameters) to (parameters, k)."""

    @abstractmethod
    def directions(self, jacobian: Array) -> Array:
        """As `solve`, for gradients in the predictor's own parameters."""

    @abstractmethod
    def along(self, block: Block, scores: Array, directions: Array) -> Array:
        """Each row's score (all predictors, rows) along (parameters, k): (k, rows)."""

    @abstractmethod
    def hat(self, sample: Sample, jacobian: Array) -> tuple[Callable[[Block], Hat], int]:
        """For (estimates, parameters); with how many parameters the leverages sum to.

        Where the family allows it, they are the textbook's: by the expected information, with ancillaries held fixed.
        """


@dataclass(frozen=True, eq=False)
class _DenseHat:
    at: "DenseAtPeak"
    root: Array  # (parameters, directions): of the inverse information
    gradients: Array  # (estimates, directions)
    is_expected: bool

    def __call__(self, block: Block) -> Hat:
        likelihood, score = self.at.likelihood, self.at.scores(block)
        changes = likelihood.times(block, self.root, offset=0)
        design = np.concatenate([np.broadcast_to(own, (*own.shape[:2], block.size)) for own in changes])
        if self.is_expected:
            design, score = design[:1], score[:1]
            curvature = fisher_weights(likelihood, self.at.fit.theta, block)[None, None]
        else:
            curvature = self.at.contributions(block).curvature
        return Hat(score, curvature, np.einsum("adn,bdn->abn", design, design), self.gradients @ design)


@dataclass(frozen=True, eq=False)
class DenseAtPeak(AtPeak):
    fit: MaximumLikelihood

    @property
    def problem(self) -> Problem:
        return self.fit.problem

    @property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood

    @property
    def family(self) -> Family:
        return self.likelihood.family

    @property
    def block_rows(self) -> int:
        return self.likelihood.block_rows

    def eta(self, block: Block) -> list[Array]:
        return self.likelihood.eta(block, self.fit.theta)

    def is_separated(self, block: Block) -> Array:
        return self.likelihood.separation.row_sides(block)[self.problem.specification.predictor_spans[0]] != 0

    def scores(self, block: Block) -> Array:
        return self.fit.likelihood.contributions(block, self.fit.theta).score

    def sums(self, block: Block, scores: Array) -> Array:
        return self.likelihood.sum_scores(block, scores, Segments.whole(block.size))[0]

    def solve(self, sums: Array) -> Array:
        return (sums @ self.fit.bread).T

    def directions(self, jacobian: Array) -> Array:
        return (jacobian @ self.problem.to_original(self.fit.bread)).T

    def along(self, block: Block, scores: Array, directions: Array) -> Array:
        return self.likelihood.along(block, scores, directions)

    def hat(self, sample: Sample, jacobian: Array) -> tuple[Callable[[Block], Hat], int]:
        scores, counts = self.fit.scores(sample, 1 if self.fit.has_leverages else 0), self.problem.counts
        root = scores.whitening if scores.leverage_root is None else scores.leverage_root
        found = _DenseHat(self, root, jacobian @ self.problem.to_original(root), self.fit.has_leverages)
        return found, counts[0] if self.fit.has_leverages else sum(counts)
