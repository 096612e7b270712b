"""The scores of a likelihood, as influences."""

from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import WEIGHT, Block
from slopewise.data.groups import Segments
from slopewise.errors import SlopewiseError
from slopewise.fitting.likelihood import Likelihood
from slopewise.sampling.influence import Influence


def fisher_weights(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    """(rows,): the expected curvature of one observation, which is 0 in a separated row."""
    weights = likelihood.family.fisher_weights(likelihood.eta(block, theta))
    assert weights is not None
    return np.where(likelihood.separation.row_sides(block)[0] == 0, weights, 0) if likelihood.separation else weights


@dataclass(frozen=True, eq=False)
class Scores(Influence):
    """Of the parameters. The design sums them without spelling them out."""

    likelihood: Likelihood
    theta: Array
    leverage_root: Array | None = None  # (parameters, directions): of the inverse expected information
    leverage_power: float = 0.0

    @property
    def block_rows(self) -> int:
        return self.likelihood.block_rows

    def of_predictors(self, block: Block) -> Array:
        """(all predictors, rows), and for HC2 and HC3 with MacKinnon and White's (1985) correction."""
        likelihood, weights = self.likelihood, block.columns.get(WEIGHT, 1.0)
        scores = likelihood.contributions(block, self.theta).score * weights
        if self.leverage_root is None:
            return scores
        lengths = likelihood.squared_lengths(block, self.leverage_root)
        room = 1 - weights * fisher_weights(likelihood, self.theta, block) * lengths
        if room.min() < 1e-9:
            raise SlopewiseError(
                "HC2 and HC3 are undefined here: a row has leverage 1, as the only row of a level does. "
                "Merge that level with another, or use vcov='HC1'."
            )
        return scores * room**-self.leverage_power

    def each(self, block: Block) -> Array:
        return ScoresAlong(self, np.eye(len(self.theta))).each(block)

    def square(self, block: Block) -> Array:
        scores = self.of_predictors(block)
        return self.likelihood.sum_curvatures(block, scores[:, None] * scores * block.counts())

    def sums(self, block: Block, segments: Segments) -> Array:
        return self.likelihood.sum_scores(block, self.of_predictors(block) * block.counts(), segments)


@dataclass(frozen=True, eq=False)
class ScoresAlong(Influence):
    scores: Scores
    directions: Array  # (parameters, estimates)

    @property
    def block_rows(self) -> int:
        depth = self.directions.shape[1] * self.scores.likelihood.specification.predictor_count
        return min(self.scores.block_rows, max(256, (1 << 20) // depth))

    def each(self, block: Block) -> Array:
        return self.scores.likelihood.along(block, self.scores.of_predictors(block), self.directions)
