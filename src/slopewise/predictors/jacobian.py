"""The Jacobian of a regression's predictions: a sum of design matrices, each with its rows scaled.

The shapes of its methods' arguments are those of `base.Jacobian`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.groups import Segments
from slopewise.families.responses import Expansion
from slopewise.predictors.base import Jacobian
from slopewise.predictors.scenario_matrix import ScenarioMatrix
from slopewise.predictors.specification import Specification


class ScaledMatrix(NamedTuple):
    """One part of the chain rule: the prediction depends on Xb for this equation's b, with this derivative."""

    equation: int
    matrix: ScenarioMatrix
    derivative: Array  # (outcomes, predictors, scenarios|1, rows|1)


def _add_products(total: Array | None, derivative: Array, change: Array) -> Array:
    """Adds (outcomes, predictors, scenarios|1, rows|1) times (predictors, directions, scenarios|1, rows|1), summed
    over predictors and scenarios, to (outcomes, directions, rows|1). In place, since these are the largest arrays."""
    if change.shape[2] == 1 < derivative.shape[2]:
        derivative = derivative.sum(axis=2, keepdims=True)
    if change.shape[-1] == 1 and (terms := math.prod(derivative.shape[1:3])) > 1:  # then it is a product of matrices
        by_direction = change[..., 0].swapaxes(0, 1).reshape(-1, terms)
        part = by_direction @ derivative.reshape(len(derivative), terms, -1)
        return part if total is None else np.add(total, part, out=total if total.shape == part.shape else None)
    for predictor, scenario in np.ndindex(derivative.shape[1:3]):
        part = derivative[:, predictor, None, scenario] * change[predictor, :, scenario]
        if total is None or total.shape[-1] < part.shape[-1]:
            total = part if total is None else total + part
        else:
            total += part
    assert total is not None
    return total


@dataclass(frozen=True, eq=False)
class RegressionJacobian(Jacobian):
    specification: Specification
    parts: Sequence[ScaledMatrix]
    outcomes: int
    scenarios: int

    def scaled(self, factor: Array) -> "RegressionJacobian":
        parts = [part._replace(derivative=part.derivative * factor[:, None]) for part in self.parts]
        return RegressionJacobian(self.specification, parts, self.outcomes, self.scenarios)

    def is_zero(self) -> Array:
        """(outcomes|1, scenarios|1, rows|1)."""
        found = np.ones((1, 1, 1), dtype=bool)
        for part in self.parts:
            found = found & ~part.derivative.any(axis=1)
        return found

    def add_sums(self, weights: Array | None, segments: Segments, into: Array) -> None:
        for equation, matrix, derivative in self.parts:
            weighted = derivative if weights is None else derivative * weights
            shape = (self.outcomes, *weighted.shape[1:3], segments.size)
            if weighted.shape != shape:
                weighted = np.broadcast_to(weighted, shape)
            sums = matrix.segment_sums(weighted.reshape(-1, *shape[2:]), segments, self.scenarios)
            # To (segments, scenarios, outcomes, columns, predictors), whose last two are the equation's parameters.
            sums = sums.reshape(len(segments), *shape[:2], self.scenarios, -1).transpose(0, 3, 1, 4, 2)
            if into.shape[1] < self.scenarios:
                sums = sums.sum(axis=1, keepdims=True)
            into[..., self.specification.parameter_spans[equation]] += sums.reshape(*into.shape[:3], -1)

    def along(self, directions: Sequence[Array]) -> Array:
        total = None
        for equation, matrix, derivative in self.parts:
            if derivative.shape[2] != self.scenarios:
                derivative = np.broadcast_to(derivative, (*derivative.shape[:2], self.scenarios, derivative.shape[3]))
            change = matrix.times(directions[equation])
            total = _add_products(total, derivative, change.base)
            if change.shift is not None:
                total = _add_products(total, derivative, change.shift)
        return np.zeros((self.outcomes, directions[0].shape[1], 1)) if total is None else total


@dataclass(frozen=True, eq=False)
class MixtureJacobian(Jacobian):
    """Of predictions whose expansion has a `mixture`. Its products are summed over the rows, and only then mixed."""

    expansion: Expansion
    matrix: ScenarioMatrix
    scenarios: int
    spelt_out: Callable[[], Jacobian]

    def scaled(self, factor: Array) -> Jacobian:
        return self.spelt_out().scaled(factor)

    def along(self, directions: Sequence[Array]) -> Array:
        return self.spelt_out().along(directions)

    def add_sums(self, weights: Array | None, segments: Segments, into: Array) -> None:
        products, mixture = self.expansion.products(), self.expansion.mixture
        assert mixture is not None
        weighted = products if weights is None else products * weights
        sums = self.matrix.segment_sums(
            np.broadcast_to(weighted, (*weighted.shape[:2], segments.size)), segments, self.scenarios
        )
        # From (segments, scenarios, columns, outcomes, predictors), so that the last two are the parameters.
        into += np.tensordot(sums, mixture, (1, 2)).swapaxes(2, 3).reshape(into.shape)
