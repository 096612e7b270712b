"""What leaving out one observation would do, by one Newton step (Pregibon 1981). A row of trials goes whole."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.fitting.at_peak import Hat
from slopewise.inference.fitted_likelihood import MANY_PARAMETERS, FittedLikelihood
from slopewise.public.model import Model

LEVERAGE = "\0leverage"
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
    hat: Callable[[Block], Hat]
    cook_scale: float
    block_rows: int

    @classmethod
    def of(cls, model: Model, jacobian: Array | None = None) -> "Deletion":
        """`jacobian` is (estimates, parameters), for the estimates whose shifts are wanted."""
        likelihood, specification = FittedLikelihood.of(model, "The influence of rows"), model.specification
        sample, dispersion = likelihood.sample, model.covariance.dispersion if model.covariance else None
        jacobian = np.empty((0, len(model.predictor.parameters))) if jacobian is None else jacobian
        hat, count = likelihood.at.hat(sample, jacobian)
        if model.family.has_dispersion:
            dispersion = likelihood.dispersion
        elif WEIGHT in sample.roles.weights and sample.has_sampling_weights:  # whose scale is arbitrary
            dispersion = likelihood.fit.total_weight / sample.nobs
        rows = max(_MOST_CELLS // (specification.size * specification.predictor_count), 100)
        return cls(hat, count * (dispersion or 1), rows)

    def on(self, block: Block) -> Deleted:
        (score, curvature, variance, covariance), weights = self.hat(block), unit_weights(block)
        hat = np.einsum("abn,bcn->nac", curvature * weights, variance)
        room = np.eye(len(score)) - hat
        is_alone = ~(np.abs(np.linalg.det(room)) > 1e-9)  # it settles something by itself, and has no residual there
        room[is_alone] = np.eye(len(score))
        pull = np.linalg.solve(room, (score * weights).T[..., None])[..., 0].T
        distance = np.where(is_alone, np.nan, np.einsum("an,abn,bn->n", pull, variance, pull) / self.cook_scale)
        shifts = np.where(is_alone, 0, np.einsum("aen,an->en", covariance, pull))
        return Deleted(np.trace(hat, axis1=1, axis2=2), distance, shifts)


def _add_leverages(deletion: Deletion, block: Block) -> Block:
    found = [deletion.on(part).leverage for part in block.split(deletion.block_rows)]
    return block.with_columns({LEVERAGE: np.clip(np.concatenate([np.empty(0), *found]), 0, 1)})


def with_leverages(model: Model) -> Model:
    """Its rows have the column LEVERAGE if it has many parameters, each of which takes some noise out of them."""
    fit, sample = model.estimated("This check")
    if fit.mean_parameters < MANY_PARAMETERS:
        return model
    rows = sample.rows.mapped(functools.partial(_add_leverages, Deletion.of(model)))
    return dataclasses.replace(model, sample=dataclasses.replace(sample, rows=rows))
