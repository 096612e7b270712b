"""One effect on one block."""

from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.engine.estimand import Effect
from slopewise.predictors.base import BlockPredictor, Jacobian


class RowValues(NamedTuple):
    value: Array  # (outcomes, ..., scenarios|1, rows|1); with one place for all scenarios once they are combined
    jacobians: list[Jacobian]  # their sum is the value's
    inputs: Array | None = None  # (k, outcomes, ..., rows|1): the values that were combined


def _combined(effect: Effect, values: list[Array], jacobians: list[Jacobian]) -> RowValues:
    """`values` has (outcomes, ..., scenarios|1, rows|1) for each target."""
    count = effect.scenarios.count
    each = [np.moveaxis(np.broadcast_to(own, (*own.shape[:-2], count, own.shape[-1])), -2, 0) for own in values]
    inputs = each[0] if len(each) == 1 else np.concatenate(np.broadcast_arrays(*each))
    if jacobians:
        partials = np.array(np.broadcast_arrays(*effect.combination.partials(inputs)))
        factors = partials[None, :, None] if partials.ndim == 1 else partials.swapaxes(0, 1)
        jacobians = [own.scaled(factors[:, i * count : (i + 1) * count]) for i, own in enumerate(jacobians)]
    return RowValues(effect.combination.value(inputs)[..., None, :], jacobians, inputs)


def evaluate(predictor: BlockPredictor, block: Block, effect: Effect, *, with_jacobian: bool) -> RowValues:
    predictions = [
        predictor.predict(effect.scenarios, t, effect.wrt, with_jacobian=with_jacobian) for t in effect.targets
    ]
    values, jacobians = [value for value, _ in predictions], [own for _, own in predictions if own is not None]
    found = _combined(effect, values, jacobians) if effect.per_row else RowValues(values[0], jacobians)
    if effect.times is None:
        return found
    factor = np.atleast_2d(effect.scenarios(block)[effect.times])[-1 if effect.per_row else 0 :]
    return RowValues(found.value * factor, [own.scaled(factor[None]) for own in found.jacobians], found.inputs)
