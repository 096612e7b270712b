"""A regression with random effects as a predictor.

Its parameters are the regression's; the log of the residual standard deviation, in a linear model; each term's entries
of L; and, where it predicts for each row's own groups, their effects. It hands its work to a plain regression with one
or two more equations, whose parameters are functions of these.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, consecutive
from slopewise.data.groups import Segments
from slopewise.data.variables import Variable
from slopewise.design.design import Design
from slopewise.families.equations import Equation, Quantity
from slopewise.families.responses import LinkScale
from slopewise.mixed import responses
from slopewise.mixed.components import components
from slopewise.mixed.terms import RandomEffects, effects_design, variance_design
from slopewise.predictors.base import BlockPredictor, Jacobian, Target
from slopewise.predictors.chain_rule import RegressionOnBlock
from slopewise.predictors.estimability import Estimability
from slopewise.predictors.jacobian import RegressionJacobian
from slopewise.predictors.random import LINK_OF_AVERAGE, LOG_OF_AVERAGE, STEEPEST_LINE, Random, VarianceComponent
from slopewise.predictors.regression import Regression
from slopewise.predictors.scenarios import Scenarios
from slopewise.predictors.specification import Specification

_SHORTCUTS = (LINK_OF_AVERAGE, STEEPEST_LINE, LOG_OF_AVERAGE)


class _Widened(Specification):
    @functools.cached_property
    def equations(self) -> tuple[Equation, ...]:
        return (*self.family.equations, Equation("variance", None), Equation("effects", None))[: len(self.designs)]


def resized(estimability: Estimability | None, size: int) -> Estimability | None:
    """With further parameters, all of which the data settle."""
    if estimability is None:
        return None
    more = size - len(estimability.lengths)
    return dataclasses.replace(
        estimability,
        lengths=np.pad(estimability.lengths, (0, more), constant_values=1),
        dropped=np.pad(estimability.dropped, (0, more)),
        aliased=np.pad(estimability.aliased, [(0, more), (0, 0)]),
        unseen=np.pad(estimability.unseen, [(0, more), (0, 0)]),
        escapes=np.pad(estimability.escapes, [(0, more), (0, 0)]),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedRegression(Regression):
    """Its `estimability` is of the regression's own parameters."""

    terms: tuple[RandomEffects, ...]
    choice: Random = "average"

    @property
    def random(self) -> Random:
        return self.choice

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Each term's parameters."""
        first = self.specification.size + self.family.is_least_squares
        return consecutive((term.size for term in self.terms), first)

    @property
    def size(self) -> int:
        """How many parameters come before the effects."""
        return self.spans[-1].stop

    @property
    def groupings(self) -> Mapping[str, int]:
        return {term.groups.name: term.groups.count for term in self.terms}

    def is_new(self, block: Block, provided: Collection[str]) -> Mapping[str, Array]:
        if self.random != "fitted":
            return {}
        given = [term.groups for term in self.terms if not any(name in provided for name in term.groups.names)]
        return {own.name: own.codes(block.columns) == own.count for own in given}

    @functools.cached_property
    def components(self) -> Sequence[VarianceComponent]:
        residual = self.specification.size if self.family.is_least_squares else None
        return components(self.terms, self.spans, self.parameters[: self.size], residual)

    @functools.cached_property
    def _variance(self) -> tuple[Design, Array]:
        return variance_design(self.terms, of_new_groups=self.random == "fitted")

    @functools.cached_property
    def evaluated(self) -> Specification:
        own, more = self.specification, [] if self.random == "zero" else [self._variance[0]]
        if self.random == "fitted":
            more.append(effects_design(self.terms))
        return _Widened(own.family, (*own.designs, *more), own.links)

    @property
    def slopes(self) -> Mapping[str, Variable]:
        return {name: own for term in self.terms for name, own in term.design.variables.items()}

    @functools.cached_property
    def variables(self) -> Mapping[str, Variable]:
        return {**self.specification.variables, **self.slopes, **self.evaluated.variables}

    @property
    def explanatory(self) -> tuple[str, ...]:
        names = [*self.specification.explanatory, *(name for term in self.terms for name in term.design.predictors)]
        return tuple(name for name in dict.fromkeys(names) if name not in self.specification.links.unlisted)

    @functools.cached_property
    def of_coefficients(self) -> Regression:
        return Regression(self.specification, self.parameters[: self.specification.size], self.estimability)

    def coefficient_changes(self, changes: Any) -> Array:
        return np.asarray(changes[: self.specification.size])

    @functools.cached_property
    def _quantities(self) -> dict[Target, Quantity]:
        return {}

    def _named(self, target: Target) -> Quantity:
        if target.equation is not None:
            return Quantity(LinkScale((target.equation,)), outcomes=self.evaluated.equations[target.equation].labels)
        if target in _SHORTCUTS:
            found = responses.shortcut(self.family, target)
        else:
            found = self.of_coefficients.quantity(dataclasses.replace(target, form="value"))
            found = found if self.random == "zero" else responses.averaged(self.family, target, found)
        return (
            dataclasses.replace(found, response=responses.Shifted(found.response)) if self.random == "fitted" else found
        )

    def _evaluated_at(self, parameters: Array) -> Array:
        """(parameters, ...) to those of `evaluated`."""
        own = parameters[: self.specification.size]
        if self.random == "zero":
            return own
        pairs = zip(self.terms, self.spans, strict=True)
        entries = [term.covariance(parameters[span]).reshape(-1, *parameters.shape[1:]) for term, span in pairs]
        return np.concatenate([own, self._variance[1] @ np.concatenate(entries), parameters[self.size :]])

    @functools.cached_property
    def _derivatives(self) -> Array:
        """Of the evaluated parameters in these, both without the effects."""
        own = np.eye(self.specification.size, self.size)
        if self.random == "zero":
            return own
        entries = [
            term.covariance_derivatives(self.parameters[span]).reshape(-1, term.size) @ np.eye(self.size)[span]
            for term, span in zip(self.terms, self.spans, strict=True)
        ]
        return np.vstack([own, self._variance[1] @ np.vstack(entries)])

    def gradients(self, evaluated: Array) -> Array:
        """The chain rule: from (..., evaluated parameters) to (..., parameters)."""
        count = len(self._derivatives)
        return np.concatenate([evaluated[..., :count] @ self._derivatives, evaluated[..., count:]], axis=-1)

    def directions(self, changes: Array) -> list[Array]:
        """Without rows for the effects, `changes` hold those still, and the directions lack their equation."""
        moved = np.vstack([self._derivatives @ changes[: self.size], changes[self.size :]])
        if len(changes) == len(self.parameters):
            return self.evaluated.padded(moved, offset=0)
        return dataclasses.replace(self.evaluated, designs=self.evaluated.designs[:-1]).padded(moved, offset=0)

    def moved(self, changes: Array) -> Array:
        found = super().moved(changes)
        for term, span in zip(self.terms, self.spans, strict=True):
            if term.size > term.design.width and self.parameters[span].any():
                found[span] = term.moved(self.parameters[span], changes[span])
        return found

    @functools.cached_property
    def _estimability(self) -> Estimability | None:
        return resized(self.estimability, self.evaluated.size)

    def on(self, block: Block, draws: Array | None = None) -> BlockPredictor:
        parameters = self._evaluated_at(self.parameters if draws is None else draws)
        return _OnBlock(self, RegressionOnBlock(self.evaluated, parameters, self._estimability, self.quantity, block))

    def estimable(self, values: Array, gradients: Array, is_linear: bool) -> tuple[Array, Array]:
        return self.of_coefficients.estimable(values, gradients[..., : self.specification.size], is_linear)


@dataclass(frozen=True, eq=False)
class MixedJacobian(Jacobian):
    predictor: MixedRegression
    evaluated: RegressionJacobian

    def scaled(self, factor: Array) -> "MixedJacobian":
        return MixedJacobian(self.predictor, self.evaluated.scaled(factor))

    def add_sums(self, weights: Array | None, segments: Segments, into: Array) -> None:
        sums = np.zeros((*into.shape[:-1], self.evaluated.specification.size))
        self.evaluated.add_sums(weights, segments, sums)
        into += self.predictor.gradients(sums)

    def along(self, directions: Sequence[Array]) -> Array:
        parts = [part for part in self.evaluated.parts if part.equation < len(directions)]
        return dataclasses.replace(self.evaluated, parts=parts).along(directions)

    def in_effects(self, rows: int) -> list[tuple[Array, Array]]:
        """A row depends on few effects. Each pair is their places, (rows,), and the derivatives, (outcomes, rows).

        The place after the last effect is that of a group which has none.
        """
        found, shape = list[tuple[Array, Array]](), (self.evaluated.scenarios, rows)
        for equation, matrix, derivative in self.evaluated.parts:
            for term in matrix.coded_terms() if equation == len(self.predictor.evaluated.designs) - 1 else ():
                for column, slots in enumerate(term.slots.T):
                    own = derivative[:, 0] if term.values is None else derivative[:, 0] * term.values[column]
                    own = np.broadcast_to(own, (self.evaluated.outcomes, *shape)).swapaxes(0, 1)
                    found += zip(np.broadcast_to(slots.take(term.cell), shape), own, strict=True)
        return found


@dataclass(frozen=True, eq=False)
class _OnBlock(BlockPredictor):
    predictor: MixedRegression
    evaluated: RegressionOnBlock

    def predict(
        self, scenarios: Scenarios, target: Target, wrt: Sequence[str], *, with_jacobian: bool
    ) -> tuple[Array, Jacobian | None]:
        value, jacobian = self.evaluated.predict(scenarios, target, wrt, with_jacobian=with_jacobian)
        return value, MixedJacobian(self.predictor, jacobian) if isinstance(jacobian, RegressionJacobian) else None

    def sum_plain_slopes(
        self, scenario: Scenarios, target: Target, names: Sequence[str], weights: Array | None, segments: Segments
    ) -> Array:
        sums = self.evaluated.sum_plain_slopes(scenario, target, names, weights, segments)
        return np.concatenate([sums[..., :1], self.predictor.gradients(sums[..., 1:])], axis=-1)
