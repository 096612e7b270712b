"""Averages in a model where some parameters are known from one cluster alone, such as its own intercept.

No sandwich can tell the variance of such a parameter, so in general an estimate that depends on one has no error. But
an average over the sample may depend on each only through that cluster's own rows. Its noise then shows as variation
among the clusters' averages, which the unconditional variance counts.
"""

import dataclasses
import functools

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import SHARE, Block
from slopewise.data.selection import inside
from slopewise.engine.averages import average, outputs
from slopewise.estimates.spread import DeltaMethod
from slopewise.inference.covariance import sandwich
from slopewise.inference.unconditional import Averaged
from slopewise.inference.vcov import Sandwich
from slopewise.predictors.base import Predictor
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.sandwich_variance import NEGLIGIBLE, SandwichVariance

_RESTS_ON = 0.25  # of an average's model-based variance. Beyond this, what a sandwich leaves out is too much


def _lone_variance(covariance: Covariance | None) -> SandwichVariance | None:
    variance = covariance.variance if covariance else None
    return variance if isinstance(variance, SandwichVariance) and variance.has_lone_directions else None


def have_own_effects(covariance: Covariance) -> bool:
    """Whether at least half of the clusters do, in either way of clustering."""
    variance = _lone_variance(covariance)
    if variance is None or variance.clusters is None:
        return False
    return any(2 * len(own) >= variance.clusters for own in variance.lone_clusters(covariance.root))


def _in_half(key: str, half: int, block: Block) -> Block:
    block = inside(block)
    shares = block.shares()
    return block.with_columns({SHARE: (block.columns[key] % 2 == half) * (1.0 if shares is None else shares)})


def _without_moments(predictor: Predictor, gradients: Array) -> Array:
    """(estimates, parameters). A smearing factor moves with every cluster's effect, but lends none to another."""
    if not isinstance(predictor, Regression) or predictor.specification.is_likelihood:
        return gradients
    return np.where(np.isin(np.arange(gradients.shape[1]), predictor.specification.moments), 0, gradients)


def _lends_effects(covariance: Covariance, asked: Averaged) -> Array:
    """(estimates,): whether a scenario gives rows the effect of a cluster other than their own.

    The clusters are dealt into two halves, and the average over each is checked against the other's directions.
    """
    plan, estimand, clusters, lends = asked.plan, asked.estimand, covariance.sampling.clusters, np.zeros((), dtype=bool)
    variance = _lone_variance(covariance)
    assert variance is not None and clusters is not None
    if len(variance.spans) > 1:  # a sandwich of several models numbers the clusters of them all
        covariance = sandwich(asked.model, Sandwich(covariance.sampling))
        variance = _lone_variance(covariance)
    changed = {name for effect in estimand.effects for name in effect.scenarios.names}
    if variance is None or not variance.may_lend_effects(changed):
        return lends
    rows, ways = clusters.coded(estimand.population.whole)
    for number, (way, owners) in enumerate(zip(ways, variance.lone_clusters(covariance.root), strict=False)):
        for half in set((1 - owners % 2).tolist()):
            own_rows = rows.mapped(functools.partial(_in_half, way.key, half))
            in_half = dataclasses.replace(
                estimand, population=dataclasses.replace(estimand.population, merged=own_rows)
            )
            gradients = outputs(plan, average(plan, in_half, with_jacobian=True)).gradients
            assert gradients is not None
            chunks = (_without_moments(plan.predictor, own) for _, own in gradients.chunks())
            shares = [variance.shares_of_half(own, covariance.root, number, 1 - half) for own in chunks]
            lends = lends | (np.concatenate(shares) > NEGLIGIBLE)
    return lends


def lone_shares(spread: DeltaMethod) -> Array:
    """(estimates,): how much of each one's model-based variance lies where a single cluster settles it."""
    variance = spread.variance
    assert isinstance(variance, SandwichVariance)
    return np.concatenate([variance.lone_shares(chunk) for _, chunk in spread.gradients.chunks()])


def _has_no_error(spread: DeltaMethod, covariance: Covariance, asked: Averaged) -> Array:
    """(estimates,), for averages over the sample."""
    variance, shares = spread.variance, lone_shares(spread)
    assert isinstance(variance, SandwichVariance)
    if not (depends := shares > NEGLIGIBLE).any():
        return depends
    if variance.averaged is not None and have_own_effects(covariance):
        is_own = spread.gradients.take()[:, variance.averaged.span] != 0  # (estimates, every model's averages)
        found = depends & (is_own & variance.averaged.is_of_one_unit).any(axis=1)
    else:
        found = shares > _RESTS_ON
    if covariance.sampling.clusters is not None and (depends & ~found).any():
        found |= depends & _lends_effects(covariance, asked)
    return found


def settled(spread: DeltaMethod, covariance: Covariance, asked: Averaged) -> DeltaMethod:
    """With no error for the averages over the sample that rest on one cluster, and one for each of the others."""
    variance = _lone_variance(covariance)
    if variance is None or not asked.estimand.population.is_sample:
        return spread
    is_null = _has_no_error(spread, covariance, asked)
    return DeltaMethod(spread.gradients.scaled(np.where(is_null, np.nan, 1)), variance.for_averages)
