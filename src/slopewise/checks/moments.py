"""Conditional moment tests (Newey 1985): is something 0 on average, as the model says that it is?

They need no refit, and their variance comes from the sampling units, so they hold with clusters and weights.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.checks.deletion import copies, unit_weights
from slopewise.data.block import WEIGHT, Block
from slopewise.fitting.at_peak import AtPeak
from slopewise.inference.fitted_likelihood import MANY_PARAMETERS, FittedLikelihood
from slopewise.public.model import Model
from slopewise.sampling.designs import Replicated
from slopewise.sampling.schemes import Way

Moment = Callable[[Block, list[Array]], Array]
"""From a block and its linear predictors to (moments, rows), for one unit in each row."""

_STEP = 1e-5
_MOST_CELLS = 1_000_000


class Tested(NamedTuple):
    z: Array  # (moments,): NaN for one that the fit forces to be 0
    p_value: Array


def cluster_sums(way: Way, values: Array, block: Block) -> list[tuple[Array, Array]]:
    """The block's clusters, with the sums (clusters, m) of (m, rows); as a list, so that blocks merge by adding."""
    codes, index = np.unique(block.columns[way.key], return_inverse=True)
    return [(codes, np.column_stack([np.bincount(index, own) for own in values]))]


def merged_sums(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    codes, index = np.unique(np.concatenate([own for own, _ in parts]), return_inverse=True)
    return codes, np.column_stack([np.bincount(index, own) for own in np.vstack([sums for _, sums in parts]).T])


@dataclass(frozen=True, eq=False)
class _Moments:
    moment: Moment
    at: AtPeak

    def _weighted(self, block: Block, eta: list[Array]) -> Array:
        return np.nan_to_num(self.moment(block, eta), posinf=0, neginf=0) * block.columns.get(WEIGHT, 1)

    def slopes(self, block: Block) -> Array:
        """(moments, parameters): the derivatives of their sums."""
        eta, by_predictor = self.at.eta(block), []
        for equation, own in enumerate(eta):
            for step in _STEP * np.eye(len(own))[..., None]:
                up, down = ([*eta[:equation], own + move, *eta[equation + 1 :]] for move in (step, -step))
                by_predictor.append((self._weighted(block, up) - self._weighted(block, down)) / (2 * _STEP))
        return np.array([self.at.sums(block, own) for own in np.stack(by_predictor, axis=1) * copies(block)])

    def _influences(self, directions: Array, block: Block) -> tuple[Array, Array]:
        """Both (moments, rows): a unit's own moments; and those with what it does to them through the parameters."""
        own = self._weighted(block, self.at.eta(block))
        scores = self.at.scores(block) * unit_weights(block)
        return own, own + self.at.along(block, scores, directions)

    def powers(self, directions: Array, block: Block) -> Array:
        own, whole = self._influences(directions, block)
        return np.array([whole, whole**2, whole**3, own**2]) @ copies(block)

    def of_rows(self, directions: Array, block: Block) -> Array:
        """(moments, rows): the influence of all the units in each."""
        return self._influences(directions, block)[1] * copies(block)

    def by_cluster(self, directions: Array, way: Way, block: Block) -> list[tuple[Array, Array]]:
        values = np.vstack([self.of_rows(directions, block), block.fit_weights_or_ones()])
        return cluster_sums(way, values, block)


def _unskewed(total: Array, squares: Array, cubes: Array, units: float) -> Array:
    """A t statistic with Hall's (1992) correction, without which a skewed moment errs on one side."""
    mean = total / units
    spread = np.sqrt((squares - total * mean) * units / (units - 1))
    t, skew = total / spread, (cubes - 3 * mean * squares + 2 * total * mean**2) / spread**3
    return t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6


def _count_units(block: Block) -> float:
    return float(copies(block).sum())


def moment_test(model: Model, moment: Moment, count: int = 1) -> Tested:
    """Each of the `count` moments on its own, two-sided. With two ways of clustering, by the more cautious."""
    likelihood = FittedLikelihood.of(model, "This check")
    own, rows = _Moments(moment, likelihood.at), likelihood.sample.rows
    size = min(own.at.block_rows, max(_MOST_CELLS // count, 100))
    directions = own.at.solve(rows.reduce(own.slopes, block_rows=size))
    total, squares, cubes, unadjusted = rows.reduce(functools.partial(own.powers, directions), block_rows=size)
    sampling, units = model.covariance.sampling if model.covariance else None, rows.reduce(_count_units)
    # The rows that share a parameter have correlated moments, which vary as if there were fewer rows.
    fitted = likelihood.fit.mean_parameters
    left = max(1 - fitted / units, 0.1) if fitted >= MANY_PARAMETERS else 1
    found = [(_unskewed(total, squares, cubes, units) * np.sqrt(left), units - 1)]
    if isinstance(sampling, Replicated):
        held = sampling.held(rows)
        each = np.hstack([own.of_rows(directions, block) for block in held.block.split(size)])
        deviations = np.array([each @ sampling.multipliers(held, r) - total for r in range(len(sampling.names))])
        found = [(total / np.sqrt(sampling.scales @ deviations**2), sampling.dof)]
    elif sampling is not None and sampling.clusters is not None:
        (rows, ways), found = sampling.clusters.coded(rows), []
        for way in ways[:2]:
            sums = merged_sums(rows.reduce(functools.partial(own.by_cluster, directions, way), block_rows=size))[1]
            sums, weights = sums[:, :-1], sums[:, -1]
            z = _unskewed(total, (sums**2).sum(axis=0), (sums**3).sum(axis=0), len(sums))
            found.append((z, max(weights.sum() ** 2 / (weights @ weights) - 1, 1)))
    is_free = np.where(squares > 1e-8 * unadjusted, 1, np.nan)
    p_values = np.array([2 * special.stdtr(dof, -np.abs(z)) for z, dof in found])
    cautious = p_values.argmax(axis=0), np.arange(len(total))
    return Tested(np.array([z for z, _ in found])[cautious] * is_free, p_values[cautious] * is_free)
