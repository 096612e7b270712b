"""An estimand row by row. Gradients are carried forward a block at a time, so no n-by-p Jacobian is ever whole."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, spans
from slopewise.data.rows import MemoryRows
from slopewise.design.matrix import block_rows
from slopewise.design.terms import refusing_undefined
from slopewise.engine.estimand import Estimand
from slopewise.engine.evaluate import Site, Sweep, Values
from slopewise.model import Model
from slopewise.runtime.parallel import numerics, ordered_map

Visitor = Callable[[Block, slice], None]


def single_sweeps(model: Model, estimand: Estimand) -> list[Sweep]:
    return [Sweep(model, effect.output(index)) for effect in estimand.effects for index in range(len(effect.inputs))]


def for_each_block(rows: MemoryRows, size: int, visit: Visitor) -> Iterator[int]:
    """Calls `visit` with each block and its place among the rows, and yields the sizes as they finish."""

    def run(place: slice) -> int:
        visit(rows.block.take(place), place)
        return place.stop - place.start

    with numerics(), refusing_undefined(rows):
        yield from ordered_map(run, spans(rows.size, size))


def _accumulate(total: Array | None, gradient: Array, directions: Array) -> Array:
    """Adds (K, E, scenarios, rows) times (E, r, scenarios, rows), summed over equations and scenarios."""
    if directions.shape[2] == 1 < gradient.shape[2]:
        gradient = gradient.sum(axis=2, keepdims=True)
    for equation in range(len(directions)):
        for scenario in range(gradient.shape[2]):
            part = gradient[:, equation, None, scenario] * directions[equation, :, scenario]
            if total is None or total.shape[-1] < part.shape[-1]:
                total = part if total is None else total + part
            else:
                total += part
    assert total is not None
    return total


def project(values: Values, directions: tuple[Array, Array]) -> Array:
    """The derivative of each row's value along r directions in parameter space: (K, r, rows or 1)."""
    coefficients, extra = directions
    total = None
    for forms, gradient in values.links:
        change = forms.times(coefficients)
        for part in (change.base, change.shift):
            if part is not None:
                total = _accumulate(total, gradient, part)
    if values.extra is not None:
        total = _accumulate(total, values.extra, extra[: values.extra.shape[1], :, None, None])
    assert total is not None
    return total


class RowResults:
    """Arrays of (outputs, outcomes, rows), filled in block by block."""

    def __init__(self, model: Model, estimand: Estimand, root: Array | None, signs: Array, keep_loadings: bool) -> None:
        self.model, self.root, self.signs = model, root, signs
        self.sweeps = single_sweeps(model, estimand)
        shape = (len(self.sweeps), estimand.outcomes, estimand.population.rows.size)
        self.values = np.empty(shape)
        self.std_errors = np.empty(shape) if root is not None else None
        self.loadings = np.empty((*shape, len(signs))) if root is not None and keep_loadings else None
        is_compared = any(effect.inputs.shape[1] == 2 and not effect.wrt for effect in estimand.effects)
        self.compared = np.empty((2, *shape)) if is_compared else None

    @functools.cached_property
    def _directions(self) -> tuple[Array, Array] | None:
        """With gaps, the whole gradient is needed, to see whether the data identify the value."""
        basis = np.eye(self.model.layout.size) if self.model.gaps else self.root
        return None if basis is None else self.model.layout.unpack(basis, offset=0)

    def _fill(self, block: Block, place: slice) -> None:
        model, directions = self.model, self._directions
        site = Site(model, block, model.parameters)
        for index, sweep in enumerate(self.sweeps):
            found = site.evaluate(sweep, gradients=directions is not None)
            self.values[index, :, place] = found.value[:, 0]
            if self.compared is not None:
                assert found.inputs is not None
                self.compared[:, index, :, place] = (
                    found.inputs if len(found.inputs) == 2 and not sweep.slopes else np.nan
                )
            if directions is None:
                continue
            loadings = project(found, directions)
            if model.gaps is not None:
                values, is_linear = self.values[index, :, place], sweep.effect.response.is_linear
                values[:], jacobian = model.gaps.identify(values, loadings.swapaxes(1, 2), model.layout, is_linear)
                loadings = jacobian if self.root is None else (jacobian @ self.root).swapaxes(1, 2)
            if self.loadings is not None:
                self.loadings[index, :, place] = loadings.swapaxes(1, 2)
            if self.std_errors is not None:
                self.std_errors[index, :, place] = np.sqrt(self.signs @ np.square(loadings, out=loadings))

    def run(self, rows: MemoryRows) -> "RowResults":
        depth = self.values.shape[1] * (2 + (0 if self._directions is None else self.model.layout.size))
        size = min(block_rows(self.model.design, 2 * depth), max(64, (1 << 20) // depth))
        for _ in for_each_block(rows, size, self._fill):
            pass
        return self
