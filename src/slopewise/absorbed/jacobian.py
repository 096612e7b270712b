"""How predictions depend on the fixed effects, and on the correction for their bias."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slopewise.absorbed.factors import Factors, group_shares
from slopewise.arrays import Array
from slopewise.data.groups import Segments
from slopewise.design.expressions import Scope
from slopewise.errors import SlopewiseError
from slopewise.predictors.base import Jacobian
from slopewise.predictors.jacobian import RegressionJacobian


@dataclass(frozen=True, eq=False)
class Correction:
    """For incidental-parameter bias. It is of the link scale alone: the plain fit's probabilities need none."""

    shift: Array  # (slopes,)
    derivative: Array  # (slopes, slopes): of the shift, in the plain fit's slopes
    explained: Array  # (effects, slopes): how the effects follow the slopes, with the sign reversed

    def applied(self, parameters: Array, plain: Array) -> Array:
        """To (parameters, ...), which are near the estimate `plain`, (parameters,)."""
        count = len(self.shift)
        shift = ((parameters[:count].T - plain[:count]) @ self.derivative.T + self.shift).T
        return parameters + np.concatenate([shift, -self.explained @ shift])

    def pull(self, slopes: Array, explained: Array) -> Array:
        """What it adds to the (..., slopes) of a gradient, given its effects' part times `explained`."""
        return (slopes - explained) @ self.derivative

    def add_pull(self, gradients: Array) -> None:
        """To (..., parameters), in place."""
        count = len(self.shift)
        gradients[..., :count] += self.pull(gradients[..., :count], gradients[..., count:] @ self.explained)


class RowGradients(NamedTuple):
    """Of one value for each row, which depends on the effects of that row's own groups alone."""

    slopes: Array  # (rows, slopes)
    in_effects: Array  # (rows,): the derivative in each of them
    places: Array  # (factors, rows)

    def __add__(self, other: Any) -> "RowGradients":
        return RowGradients(self.slopes + other.slopes, self.in_effects + other.in_effects, self.places)

    def times(self, matrix: Array) -> Array:
        """(parameters, k) to (rows, k)."""
        count = self.slopes.shape[1]
        return self.slopes @ matrix[:count] + self.effects_times(matrix[count:])

    def effects_times(self, matrix: Array) -> Array:
        """(effects, k) to (rows, k)."""
        return self.in_effects[:, None] * sum(matrix[places] for places in self.places)

    def magnitudes(self) -> "RowGradients":
        return RowGradients(np.abs(self.slopes), np.abs(self.in_effects), self.places)


class Membership(NamedTuple):
    """Of rows in groups: in one of each factor, or in all of them by shares."""

    places: Sequence[Array]  # for some factors, (scenarios|1, rows|1)
    shares: Sequence[tuple[slice, Array]] = ()  # for the others, their span and (scenarios|1, rows|1, groups + 1)

    @classmethod
    def of(cls, factors: Factors, scope: Scope) -> "Membership":
        places, shares = [], []
        for factor, span in zip(factors.ordered, factors.spans, strict=True):
            if (own := group_shares(factor, scope)) is None:
                places.append(np.atleast_2d(factor.codes(scope) + span.start))
            else:
                shares.append((span, own))
        return cls(places, shares)

    def times(self, effects: Array) -> Array:
        """(effects, ...) to (..., scenarios|1, rows|1)."""
        parts = [np.moveaxis(effects.take(own, axis=0), (0, 1), (-2, -1)) for own in self.places]
        parts += [np.tensordot(effects[span], own, (0, -1)) for span, own in self.shares]
        return functools.reduce(np.add, parts)

    def add_sums(self, values: Array, scenarios: int, segments: Segments, into: Array) -> None:
        """Adds (scenarios|1, rows|1) by group, into (segments, scenarios|1, effects)."""
        shape, size = (scenarios, segments.size), into.shape[-1]
        values = np.broadcast_to(values, shape)
        for places in self.places:
            if len(segments) > 1:
                places = places + segments.of_rows() * size
            for scenario, own in enumerate(np.broadcast_to(places, shape)):
                found = np.bincount(own, values[scenario], len(segments) * size).reshape(-1, size)
                into[:, scenario if into.shape[1] > 1 else 0] += found
        for span, shares in self.shares:
            for scenario, own in enumerate(values[..., None] * shares):
                into[:, scenario if into.shape[1] > 1 else 0, span] += segments.sum(own.T)


@dataclass(frozen=True, eq=False)
class AbsorbedJacobian(Jacobian):
    own: RegressionJacobian
    in_effects: Array | None  # (outcomes, scenarios|1, rows|1): the derivative in each of a row's effects
    members: Membership
    correction: Correction | None

    def scaled(self, factor: Array) -> "AbsorbedJacobian":
        in_effects = None if self.in_effects is None else self.in_effects * factor
        return AbsorbedJacobian(self.own.scaled(factor), in_effects, self.members, self.correction)

    def add_sums(self, weights: Array | None, segments: Segments, into: Array) -> None:
        count, sums = self.own.specification.size, into if self.correction is None else np.zeros(into.shape)
        self.own.add_sums(weights, segments, sums)
        if self.in_effects is not None and self.in_effects.any():
            for outcome, values in enumerate(self.in_effects if weights is None else self.in_effects * weights):
                self.members.add_sums(values, self.own.scenarios, segments, sums[:, :, outcome, count:])
        if self.correction is not None:
            self.correction.add_pull(sums)
            into += sums

    def along(self, directions: Any) -> Array:
        raise NotImplementedError("A direction would be as long as the effects; see `by_row`.")

    def by_row(self, rows: int) -> list[RowGradients]:
        """For each outcome, summed over scenarios."""
        specification = self.own.specification
        if any((places != places[:1]).any() for places in self.members.places):
            raise SlopewiseError("A change of an absorbed variable has no result for each row. Use the avg_ verb.")
        slopes = self.own.along(specification.padded(np.eye(specification.size), offset=0))
        shape = (self.own.outcomes, self.own.scenarios, rows)
        in_effects = np.broadcast_to(0.0 if self.in_effects is None else self.in_effects, shape).sum(axis=1)
        places = np.array([np.broadcast_to(own[0], rows) for own in self.members.places])
        return [
            self._corrected(RowGradients(np.broadcast_to(own.T, (rows, specification.size)), effects, places))
            for own, effects in zip(slopes, in_effects, strict=True)
        ]

    def _corrected(self, found: RowGradients) -> RowGradients:
        if self.correction is None:
            return found
        pull = self.correction.pull(found.slopes, found.effects_times(self.correction.explained))
        return found._replace(slopes=found.slopes + pull)
