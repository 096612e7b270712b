"""Averages of an estimand by group, with their Jacobian. Nothing here grows with the number of rows."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import GROUP, Block
from slopewise.data.groups import Segments, sum_by
from slopewise.data.rows import Rows
from slopewise.design.matrix import block_rows
from slopewise.design.terms import refusing_undefined
from slopewise.engine.estimand import Effect, Estimand
from slopewise.engine.evaluate import Link, Site, Sweep, Values
from slopewise.estimates.combinations import ITSELF
from slopewise.model import Model

_BATCH_NUMBERS = 1 << 19  # scenarios are taken in batches whose arrays stay in cache


@dataclass(frozen=True)
class Averages:
    """Arrays start with the axes (quantities, groups, outcomes)."""

    groups: Array
    weights: Array  # of the groups
    values: Array
    jacobian: Array | None


def _full(array: Array, scenarios: int, segments: Segments, weights: Array | None) -> Array:
    weighted = array if weights is None else array * weights
    shape = (*weighted.shape[:-2], scenarios, segments.size)
    return weighted if weighted.shape == shape else np.broadcast_to(weighted, shape)


def _sum_jacobian(
    site: Site, values: Values, scenarios: int, segments: Segments, weights: Array | None, into: Array
) -> None:
    """`into` is (segments, scenarios or 1, K, parameters)."""
    layout, outcomes = site.model.layout, into.shape[2]
    fold = (lambda sums: sums.sum(axis=1, keepdims=True)) if into.shape[1] < scenarios else (lambda sums: sums)
    for forms, gradient in values.links:
        weighted = _full(gradient, scenarios, segments, weights)
        sums = forms.pull(weighted.reshape(-1, scenarios, segments.size), segments, site.slots)[..., : layout.width]
        sums = sums.reshape(len(segments), outcomes, layout.equations, scenarios, -1).transpose(0, 3, 1, 4, 2)
        into[..., : layout.linear] += fold(sums).reshape(*into.shape[:3], -1)
    if values.extra is not None:
        sums = segments.sum(_full(values.extra, scenarios, segments, weights)).transpose(0, 3, 1, 2)
        into[..., layout.linear : layout.linear + sums.shape[-1]] += fold(sums)


def _has_constant_slope(sweep: Sweep) -> bool:
    effect = sweep.effect
    is_plain = len(effect.wrt) == 1 and effect.scenarios.count == 1 and not effect.per_row and effect.times is None
    return is_plain and not any(term.factors or term.numerics for term in sweep.slopes[0])


class Plan:
    """An estimand's effects as sweeps. Their results lie side by side as quantities, which `finish` combines."""

    def __init__(self, model: Model, estimand: Estimand, draws: int = 1) -> None:
        self.model, self.outcomes = model.detached(), estimand.outcomes
        depth = self.outcomes * (model.layout.equations + model.layout.extras) * draws
        self.block_rows = block_rows(model.design, 8 * depth)
        batch = max(1, _BATCH_NUMBERS // (min(self.block_rows, estimand.population.merged.size) * depth))
        self.sweeps: list[tuple[int, Sweep]] = []
        self.steps: list[Effect] = []  # the effects, with `inputs` that point at quantities
        self.quantities = 0
        for effect in estimand.effects:
            first = self.quantities
            for part in self._parts(effect, batch):
                self.sweeps.append((self.quantities, sweep := Sweep(self.model, part)))
                self.quantities += sweep.width
            if effect.per_row:
                effect = dataclasses.replace(effect, inputs=np.arange(len(effect.inputs))[:, None], combination=ITSELF)
            self.steps.append(dataclasses.replace(effect, inputs=effect.inputs + first))

    @staticmethod
    def _parts(effect: Effect, batch: int) -> Iterator[Effect]:
        count = effect.scenarios.count
        if effect.per_row:
            yield from map(effect.output, range(len(effect.inputs)))
        elif count <= batch:
            yield effect
        else:
            for index in np.array_split(np.arange(count), math.ceil(count / batch)):
                yield dataclasses.replace(effect, scenarios=effect.scenarios.take(index))

    @functools.cached_property
    def _routes(self) -> tuple[list[tuple[int, Sweep]], list[tuple[list[int], Sweep, Array]]]:
        """Variables that enter as plain columns have slopes that are one set of sums times their coefficients."""
        general = []
        alike: dict[object, list[tuple[int, Sweep]]] = {}
        for start, sweep in self.sweeps:
            if _has_constant_slope(sweep) and self.model.gaps is None:
                alike.setdefault((sweep.effect.scenarios, id(sweep.effect.response)), []).append((start, sweep))
            else:
                general.append((start, sweep))
        shared = []
        for members in alike.values():
            if len(members) <= self.model.layout.equations:
                general += members
                continue
            columns = np.zeros((len(members), self.model.design.width))
            for row, (_, sweep) in zip(columns, members, strict=True):
                for term in sweep.slopes[0]:
                    row[term.slots[0]] += 1
            shared.append(([start for start, _ in members], members[0][1], columns))
        return general, shared

    def _sum_constant_slopes(
        self, site: Site, sweep: Sweep, columns: Array, segments: Segments, weights: Array | None
    ) -> Array:
        layout, position = self.model.layout, site.position(sweep)
        equations = layout.equations
        units = np.zeros((len(segments), equations, self.outcomes, 1 + layout.size))
        for equation, direction in enumerate(np.eye(equations)[..., None, None]):
            gradient = position.local.gradient(direction)
            extra = gradient[:, equations:] if gradient.shape[1] > equations else None
            values = Values(position.local.along(direction), [Link(position.forms, gradient[:, :equations])], extra)
            units[:, equation, :, 0] = segments.sum(_full(values.value, 1, segments, weights))[..., 0]
            _sum_jacobian(site, values, 1, segments, weights, units[:, equation : equation + 1, :, 1:])
        sums = np.einsum("ve,gekp->gvkp", columns @ site.coefficients[:, : layout.width].T, units)
        direct = np.einsum("vj,gek->gvkje", columns, units[..., 0])
        sums[..., 1 : 1 + layout.linear] += direct.reshape(*sums.shape[:3], -1)
        return sums

    def sum_with_jacobian(self, block: Block, segments: Segments) -> Array:
        """(segments, quantities + 1, K, 1 + parameters). The last quantity is the weight."""
        site, weights = Site(self.model, block, self.model.parameters), block.average_weights()
        sums = np.zeros((len(segments), self.quantities + 1, self.outcomes, 1 + self.model.layout.size))
        general, shared = self._routes
        for starts, sweep, columns in shared:
            sums[:, starts] = self._sum_constant_slopes(site, sweep, columns, segments, weights)
        for start, sweep in general:
            values, into = site.evaluate(sweep), sums[:, start : start + sweep.width]
            into[..., 0] = segments.sum(_full(values.value, sweep.width, segments, weights)).swapaxes(1, 2)
            _sum_jacobian(site, values, sweep.effect.scenarios.count, segments, weights, into[..., 1:])
        sums[:, -1, 0, 0] = segments.sum(np.ones(1) if weights is None else weights)
        return sums

    def row_values(self, block: Block, parameters: Array) -> Iterator[Array]:
        """For each sweep, (K, ..., its quantities, rows)."""
        site = Site(self.model, block, parameters)
        for _, sweep in self.sweeps:
            value = site.evaluate(sweep, gradients=False).value
            yield np.broadcast_to(value, (self.outcomes, *parameters.shape[1:], sweep.width, block.size))

    def sum_values(self, parameters: Array, block: Block, segments: Segments) -> Array:
        """(segments, quantities + 1, K, draws), for parameters of (size, draws). Weights may differ by draw."""
        weights = block.average_weights()
        sums = []
        for value in self.row_values(block, parameters):
            weighted = value if weights is None else value * weights
            if weights is not None and self.model.gaps is not None:  # a row of no weight may have no value
                weighted = np.where(weights > 0, weighted, 0)
            sums.append(segments.sum(weighted))
        total = segments.sum(
            (np.ones(1) if weights is None else weights).reshape(1, -1, 1, 1 if weights is None else block.size)
        )
        sums.append(np.broadcast_to(total, (*sums[0].shape[:3], 1)))
        return np.concatenate(sums, axis=-1).transpose(0, 3, 1, 2)

    def finish(self, values: Array) -> Array:
        return np.concatenate([step.combination.value(values[step.inputs.T]) for step in self.steps])

    def finish_gradients(self, values: Array, gradients: Array) -> Array:
        return np.concatenate([s.combination.chain(values[s.inputs.T], gradients[s.inputs.T]) for s in self.steps])

    def compared(self, values: Array) -> Array:
        """The low and high predictions behind each output, or NaN where it is no comparison of two."""
        sides = [
            values[step.inputs.T]
            if step.inputs.shape[1] == 2 and not step.wrt
            else values[step.inputs.T[[0, 0]]] * np.nan
            for step in self.steps
        ]
        return np.concatenate(sides, axis=1)


def _sums(plan: Plan, estimand: Estimand, rows: Rows, visit: Callable[[Block, Segments], Array]) -> tuple[Array, Array]:
    groups = estimand.population.groups
    with refusing_undefined(estimand.population.rows):
        found = sum_by(rows, GROUP if groups else None, groups or 1, visit, plan.block_rows)
    return found.ids, found.sums.swapaxes(0, 1)


def average(plan: Plan, estimand: Estimand, *, jacobian: bool) -> Averages:
    """The averaged quantities, before `plan.finish`."""
    population, model = estimand.population, plan.model
    cells = (plan.quantities + estimand.outputs) * min(population.groups or 1, population.merged.size) * plan.outcomes
    limits.JACOBIAN.check(
        cells * (model.layout.size if jacobian else 1), "The question", "Ask for fewer groups, values or variables."
    )
    visit = plan.sum_with_jacobian if jacobian else functools.partial(plan.sum_values, model.parameters[:, None])
    groups, sums = _sums(plan, estimand, population.merged, visit)
    weights = sums[-1, :, 0, 0]
    means = sums[:-1] / weights[:, None, None]
    return Averages(groups, weights, means[..., 0], means[..., 1:] if jacobian else None)


def outputs(model: Model, plan: Plan, averages: Averages) -> tuple[Array, Array | None]:
    """The finished outputs and their Jacobian, null wherever the data do not identify them."""
    values = plan.finish(averages.values)
    if averages.jacobian is None:
        return values, None
    jacobian = plan.finish_gradients(averages.values, averages.jacobian)
    if model.gaps is not None:
        is_linear = all(step.response.is_linear for step in plan.steps)
        return model.gaps.identify(values, jacobian, model.layout, is_linear)
    return values, jacobian


def replay(plan: Plan, estimand: Estimand, rows: Rows, parameters: Array, groups: Array) -> Array:
    """The finished outputs at each column of `parameters`: (outputs, groups, outcomes, draws)."""
    found, sums = _sums(plan, estimand, rows, functools.partial(plan.sum_values, parameters))
    return plan.finish(sums[:-1] / sums[-1])[:, np.searchsorted(found, groups)]
