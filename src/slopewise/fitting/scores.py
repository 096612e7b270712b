"""The scores of a likelihood, as sandwiches need them."""

import functools
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, WEIGHT, Block
from slopewise.data.groups import Segments
from slopewise.fitting.likelihood import Likelihood
from slopewise.sampling.influence import Scores


def fisher_weights(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    """(rows,): the expected curvature of one observation, which is 0 in a separated row."""
    weights = likelihood.family.fisher_weights(likelihood.eta(block, theta))
    assert weights is not None
    return np.where(likelihood.separation.row_sides(block)[0] == 0, weights, 0) if likelihood.separation else weights


@dataclass(frozen=True, eq=False)
class LikelihoodScores(Scores):
    likelihood: Likelihood
    penalised: Likelihood  # whose scores sum to zero; the same, unless there is a penalty
    theta: Array
    whitening: Array
    root: Array
    leverage_root: Array | None = None  # (parameters, directions): of the inverse expected information
    leverage_power: float = 0.0

    @property
    def block_rows(self) -> int:
        return self.likelihood.block_rows

    @property
    def is_sparse(self) -> bool:
        return self.likelihood.is_sparse

    @functools.cached_property
    def _inverse(self) -> Array:
        return self.whitening @ self.whitening.T

    @functools.cached_property
    def _expected_inverse(self) -> Array:
        assert self.leverage_root is not None
        return self.leverage_root @ self.leverage_root.T

    def leverages(self, block: Block) -> Array:
        if not self.is_sparse:
            return super().leverages(block)
        return self.curvatures(block)[:, 0, 0] * self.likelihood.matrices(block)[0].quadratic(self._inverse)

    def _contributions(self, block: Block) -> tuple[Array, Array]:
        if self not in block.memo:
            plain = self.likelihood.contributions(block, self.theta)
            own = plain if self.penalised is self.likelihood else self.penalised.contributions(block, self.theta)
            block.memo[self] = own.score, plain.curvature
        return block.memo[self]

    def of_predictors(self, block: Block) -> Array:
        """For HC2 and HC3, with MacKinnon and White's (1985) correction. A row of leverage 1 has no residual."""
        likelihood, weights = self.likelihood, block.columns.get(WEIGHT, 1.0)
        scores = self._contributions(block)[0] * weights
        if self.leverage_root is None:
            return scores
        curvature = weights * fisher_weights(likelihood, self.theta, block)
        if not self.is_sparse:
            room = 1 - curvature * likelihood.squared_lengths(block, self.leverage_root)
        else:
            room = 1 - curvature * likelihood.matrices(block)[0].quadratic(self._expected_inverse)
            if len(tight := np.flatnonzero(room < 0.01)):  # a sum of squares keeps more digits of a leverage of 1
                room[tight] = 1 - curvature[tight] * likelihood.squared_lengths(block.take(tight), self.leverage_root)
        return np.where(room > 1e-9, scores * room**-self.leverage_power, 0)

    def curvatures(self, block: Block) -> Array:
        curvature = self._contributions(block)[1]
        if not self.likelihood.specification.is_likelihood:  # a mean that is taken afterwards has no part in the fit
            curvature = curvature * np.eye(len(curvature))[..., None]
        if (weights := block.columns.get(WEIGHT)) is None:
            return curvature[None]
        return np.array([curvature * weights, curvature * weights**2])

    def design(self, block: Block, *, whitened: bool) -> Array:
        changes = self.likelihood.times(block, self.whitening if whitened else np.eye(len(self.theta)), offset=0)
        parts = [np.broadcast_to(change, (*change.shape[:2], block.size)) for change in changes]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def sum_scores(self, block: Block, scores: Array, segments: Segments) -> Array:
        return self.likelihood.sum_scores(block, scores, segments)

    def sum_curvatures(self, block: Block, curvature: Array) -> Array:
        return self.likelihood.sum_curvatures(block, curvature)

    def informs(self, block: Block) -> Array:
        if not (separation := self.likelihood.separation):
            return np.ones(block.size, dtype=bool)
        bearing = self.likelihood.family.bearing(block.columns[OUTCOME], separation.row_sides(block))
        return np.trace(bearing) > 0
