"""A likelihood with fixed effects at its peak, for diagnostics. It is the plain fit's, whatever is corrected."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.absorbed.clusters import require_leverages
from slopewise.absorbed.conditional import ConditionalRegression
from slopewise.absorbed.covariance import expected_information
from slopewise.absorbed.effects import EffectInformation, effect_sums
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.absorbed.information import Information
from slopewise.absorbed.panel import all_panels, observations, spelt_out
from slopewise.absorbed.predictor import AbsorbedRegression
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.sample import Sample
from slopewise.families.base import Family
from slopewise.fitting.at_peak import AtPeak, Hat
from slopewise.predictors.estimability import DRIFT
from slopewise.predictors.regression import Regression
from slopewise.predictors.separation import saturated
from slopewise.predictors.specification import Specification
from slopewise.sampling.leverage import quadratic


@dataclass(frozen=True, eq=False)
class AbsorbedAtPeak(AtPeak):
    predictor: AbsorbedRegression
    information: Information
    rank: int  # infinite coefficients count
    expected: Callable[[], Information]  # without any ancillary

    @classmethod
    def of(cls, fit: AbsorbedFit) -> "AbsorbedAtPeak":
        plain = dataclasses.replace(fit.predictor, parameters=fit.peak.parameters)
        return cls(plain, fit.information, fit.rank, functools.partial(expected_information, fit))

    @property
    def family(self) -> Family:
        return self.predictor.family

    @property
    def block_rows(self) -> int:
        return 1 << 16

    def _design(self, block: Block) -> tuple[Array, Array, Array]:
        """X, (rows, columns); the offset, (rows,); and the places of the effects, (factors, rows)."""
        if self not in block.memo:
            places = self.predictor.factors.dummies(block).places
            block.memo[self] = *spelt_out(self.predictor.specification, block), places
        return block.memo[self]

    def _changes(self, block: Block, directions: Array) -> Array:
        """Of the first linear predictor: (parameters, ...) to (rows, ...)."""
        (columns, _, places), effects = self._design(block), directions[-self.predictor.factors.size :]
        return columns @ directions[: columns.shape[1]] + sum(effects[own] for own in places)

    def _ancillaries(self, block: Block) -> slice:
        return slice(self._design(block)[0].shape[1], self.predictor.specification.size)

    def _sides(self, block: Block) -> Array:
        """(rows,): the sign of an infinite linear predictor, and else 0. The first way to be found prevails."""
        unsettled, places = self.predictor.unsettled, self._design(block)[2]
        sides = np.sign(unsettled.pushes[places].sum(axis=0))
        for escape in unsettled.escapes:
            push = self._changes(block, escape)
            sides = np.where((sides == 0) & (np.abs(push) > DRIFT), np.sign(push), sides)
        return sides

    def eta(self, block: Block) -> list[Array]:
        parameters = self.predictor.parameters
        first = saturated(self._design(block)[1] + self._changes(block, parameters), self._sides(block))
        return [first[None], *parameters[self._ancillaries(block)].reshape(-1, 1, 1)]

    def is_separated(self, block: Block) -> Array:
        return self._sides(block)[None] != 0

    def sums(self, block: Block, scores: Array) -> Array:
        columns, _, places = self._design(block)
        of_effects = sum(np.bincount(own, scores[0], self.predictor.factors.size) for own in places)
        return np.concatenate([scores[0] @ columns, scores[1:].sum(axis=1), of_effects])

    def solve(self, sums: Array) -> Array:
        return _solved(self.information, sums)

    def directions(self, jacobian: Array) -> Array:
        return self.solve(jacobian)

    def along(self, block: Block, scores: Array, directions: Array) -> Array:
        return self._changes(block, directions).T * scores[0] + directions[self._ancillaries(block)].T @ scores[1:]

    def _hat(self, expected: Information, directions: Array, block: Block) -> Hat:
        """`directions` is (parameters without any ancillary, estimates)."""
        (columns, _, places), weights = self._design(block), self.family.fisher_weights(self.eta(block))
        assert weights is not None
        within = columns - sum(expected.explained[own] for own in places)
        variance = quadratic(within, expected.inverse) + expected.effects.variances(places)
        curvature = np.where(self._sides(block) == 0, weights, 0)
        covariance = self._changes(block, directions).T
        return Hat(self.scores(block)[:1], curvature[None, None], variance[None, None], covariance[None])

    def hat(self, sample: Sample, jacobian: Array) -> tuple[Callable[[Block], Hat], int]:
        remedy = "Absorb fewer factors, or check a part of the data."
        require_leverages(self.information, "For the leverages of rows, the model", remedy)
        expected = self.expected()
        directions = _solved(expected, np.delete(jacobian, np.s_[expected.slopes : self.information.slopes], axis=1))
        return functools.partial(self._hat, expected, directions), self.rank


def _solved(information: Information, gradients: Array) -> Array:
    """(k, parameters) to (parameters, k)."""
    return information.original(information.solve(information.as_sums(gradients)))


def within_gram(predictor: Regression, specification: Specification, sample: Sample) -> Array:
    """(columns, columns): the weighted products of what the effects leave of another design's columns."""
    assert isinstance(predictor, AbsorbedRegression | ConditionalRegression)
    panels = all_panels(specification, predictor.factors, observations(sample.rows))
    return Information.of(panels, lambda panel: panel, np.arange(specification.designs[0].width)).gram


def beyond_effects(predictor: Regression, block: Block, values: Array) -> Array:
    """(columns, rows), less their regression on the dummies. Rounding error becomes 0."""
    assert isinstance(predictor, AbsorbedRegression | ConditionalRegression)
    dummies, centred = predictor.factors.dummies(block), (values - values.mean(axis=1, keepdims=True)).T
    effects = EffectInformation(effect_sums(dummies, np.ones(block.size)))
    left = centred - dummies.times(effects.solve(dummies.sums(centred)))
    is_real = np.abs(left).max(axis=0) > 1e-6 * centred.std(axis=0) + 1e-12 * np.abs(values).max(axis=1)
    return np.where(is_real, left, 0).T
