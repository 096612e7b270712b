"""What leaving out one observation would do, by one Newton step (Pregibon 1981). A row of trials goes whole."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.fitting.scores import LikelihoodScores, fisher_weights
from slopewise.public.model import Model

_MOST_CELLS = 2_000_000


def copies(block: Block) -> Array:
    """(rows,): how many independent units each row stands for."""
    return block.counts() / block.columns.get(TRIALS, 1)


def unit_weights(block: Block) -> Array:
    """(rows,): the weight of one such unit in the fit."""
    return block.fit_weights_or_ones() / copies(block)


class Deleted(NamedTuple):
    leverage: Array  # (rows,)
    cooks_distance: Array  # (rows,)
    shifts: Array  # (estimates, rows): each estimate less what it would be without the row


@dataclass(frozen=True, eq=False)
class Deletion:
    scores: LikelihoodScores
    root: Array  # (parameters, directions): of the inverse information
    gradients: Array  # (estimates, directions)
    cook_scale: float

    @classmethod
    def of(cls, model: Model, jacobian: Array | None = None) -> "Deletion":
        """`jacobian` is (estimates, parameters), for the estimates whose shifts are wanted."""
        fit, sample = model.fitted("The influence of rows")
        scores = fit.scores(sample, 1 if fit.has_leverages else 0)
        root = scores.whitening if scores.leverage_root is None else scores.leverage_root
        count = fit.problem.counts[0] if fit.has_leverages else sum(fit.problem.counts)
        dispersion = model.covariance.dispersion if model.covariance else None
        if model.family.has_dispersion:
            dispersion = fit.dispersion(sample)
        elif WEIGHT in sample.roles.weights and sample.has_sampling_weights:  # whose scale is arbitrary
            dispersion = fit.at.weight / sample.nobs
        jacobian = np.empty((0, len(root))) if jacobian is None else jacobian
        return cls(scores, root, jacobian @ fit.problem.to_original(root), count * (dispersion or 1))

    @property
    def block_rows(self) -> int:
        return max(_MOST_CELLS // (len(self.root) * self.scores.likelihood.specification.predictor_count), 100)

    def on(self, block: Block) -> Deleted:
        likelihood, theta, weights = self.scores.likelihood, self.scores.theta, unit_weights(block)
        changes = likelihood.times(block, self.root, offset=0)
        design = np.concatenate([np.broadcast_to(own, (*own.shape[:2], block.size)) for own in changes])
        score = self.scores.penalised.contributions(block, theta).score * weights
        if self.scores.leverage_root is not None:  # the textbook's: expected information, and ancillaries held fixed
            design, score = design[:1], score[:1]
            curvature = fisher_weights(likelihood, theta, block)[None, None] * weights
        else:
            curvature = likelihood.contributions(block, theta).curvature * weights
        hat = np.einsum("abn,bcn->nac", curvature, np.einsum("bdn,cdn->bcn", design, design))
        room = np.eye(len(score)) - hat
        is_alone = ~(np.abs(np.linalg.det(room)) > 1e-9)  # it settles something by itself, and has no residual there
        room[is_alone] = np.eye(len(score))
        step = np.einsum("adn,na->dn", design, np.linalg.solve(room, score.T[..., None])[..., 0])
        distance = np.where(is_alone, np.nan, np.square(step).sum(axis=0) / self.cook_scale)
        return Deleted(np.trace(hat, axis1=1, axis2=2), distance, np.where(is_alone, 0, self.gradients @ step))
