"""An estimand row by row for each row's own groups, where a row's gradient meets only those groups' effects."""

import functools
import itertools
from collections.abc import Iterable
from typing import cast

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.engine.estimand import Estimand
from slopewise.engine.evaluate import evaluate
from slopewise.engine.rowwise import RowArrays
from slopewise.mixed.predictor import MixedJacobian, MixedRegression
from slopewise.mixed.variance import WithEffects
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance

Entry = tuple[Array, Array]
"""The places of an effect for each row, (rows,), and the derivatives in it, (outcomes, rows)."""


def _merged(entries: Iterable[Entry], effects: int) -> list[Entry]:
    """Those with the same places added up, and with no derivative where a row has no effect."""
    found: dict[bytes, Entry] = {}
    for places, derivatives in entries:
        own = np.where(places < effects, derivatives, 0)
        known = found.get(key := places.tobytes())
        found[key] = np.minimum(places, effects - 1), own if known is None else known[1] + own
    return list(found.values())


class FittedRowResults(RowArrays):
    """Gradients as long as the effects are spelt out only if they are kept, with `is_joint`."""

    def __init__(
        self, predictor: Regression, estimand: Estimand, covariance: Covariance | None, is_joint: bool
    ) -> None:
        assert isinstance(predictor, MixedRegression)
        super().__init__(estimand, covariance, with_errors=True)
        self.predictor, self.directions = predictor, predictor.directions(np.eye(predictor.size))
        if covariance and isinstance(self.variance, WithEffects):
            self.root = covariance.root[:, : self.variance.width].toarray()  # type: ignore[attr-defined]
        if covariance and is_joint:
            self.gradients = np.zeros((*self.values.shape, covariance.root.shape[1]))

    @property
    def _block_rows(self) -> int:
        return self.predictor.block_rows(self.values.shape[1] * (2 + self.predictor.size))

    def _fill_errors(self, index: int, place: slice, gradients: Array, entries: list[Entry]) -> None:
        """`gradients` is (outcomes, rows, parameters), with the effects held still."""
        variance, size = self.variance, self.predictor.size
        assert isinstance(variance, WithEffects) and self.std_errors is not None
        coordinates, of_effects = gradients @ self.root[:size], np.zeros(gradients.shape[:2])
        for places, derivatives in entries:
            coordinates += derivatives[..., None] * self.root[size + places]
        for one, other in itertools.combinations_with_replacement(entries, 2):
            both = (1 if one is other else 2) * one[1] * other[1]
            of_effects += np.where(both == 0, 0, both * variance.covariances(one[0], other[0]))  # which may be unknown
        for outcome, (own, added) in enumerate(zip(coordinates, of_effects, strict=True)):
            self.std_errors[index, outcome, place] = np.sqrt(variance.of_parameters.of(own) + np.maximum(added, 0))
            if self.dof is not None:
                self.dof[index, outcome, place] = variance.dof_beside(own, added)
        if self.gradients is not None:
            kept = self.gradients[index, :, place]
            kept[..., : variance.width] = coordinates
            for places, derivatives in entries:
                kept[:, np.arange(len(places)), variance.width + places] += derivatives

    def _fill(self, block: Block, place: slice) -> None:
        predictor, on_block = self.predictor, self.predictor.on(block)
        shape = (self.values.shape[1], block.size, predictor.size)
        for index, effect in enumerate(self.effects):
            with_jacobian = self.variance is not None or not predictor.is_estimable
            found = evaluate(on_block, block, effect, with_jacobian=with_jacobian)
            self.values[index, :, place] = found.value[:, 0]
            self._fill_compared(index, place, found.inputs)
            if not with_jacobian:
                continue
            jacobians = cast(list[MixedJacobian], found.jacobians)
            along = functools.reduce(np.add, (own.along(self.directions) for own in jacobians))
            gradients = np.broadcast_to(along.swapaxes(1, 2), shape)
            if not predictor.is_estimable:
                is_linear = predictor.quantity(effect.target).response.is_linear
                values, has_no_error = predictor.estimable(self.values[index, :, place], gradients, is_linear)
                self.values[index, :, place], gradients = values, np.where(has_no_error[..., None], np.nan, gradients)
            if self.variance is not None:
                entries = (entry for own in jacobians for entry in own.in_effects(block.size))
                self._fill_errors(index, place, gradients, _merged(entries, len(predictor.parameters) - predictor.size))
