"""Averages of an estimand by group, with their Jacobian. Nothing here grows with the number of rows."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import GROUP, Block, runs, spans
from slopewise.data.groups import Segments, sum_by
from slopewise.data.rows import Rows
from slopewise.design.terms import refusing_undefined
from slopewise.engine.estimand import Effect, Estimand
from slopewise.engine.evaluate import evaluate
from slopewise.engine.plain import is_slope, plain_moves, plain_slopes_by_cell
from slopewise.estimates.combinations import ITSELF, Combination
from slopewise.estimates.gradients import Gradients
from slopewise.predictors.base import Predictor, Target
from slopewise.predictors.scenarios import Move, OneAtATime, Scenarios

_BATCH_NUMBERS = 1 << 19  # scenarios are taken in batches whose arrays stay in cache
_MANY_SCENARIOS, _MANY_ROWS = 50, 1000  # the second in each group


@dataclass(frozen=True)
class Averages:
    groups: Array  # (groups,): their ids
    weights: Array  # (groups,)
    values: Array  # (averages, groups, outcomes)
    jacobian: Array | None  # (averages, groups, outcomes, parameters)


def _batches(effect: Effect, most: int) -> Iterator[Effect]:
    """Effects whose values, side by side, are all that must be averaged for this one."""
    if effect.per_row:
        yield from map(effect.output, range(len(effect.inputs)))
        return
    count = effect.scenarios.count
    for target in effect.targets:
        one = dataclasses.replace(effect, target=target, with_complements=False) if effect.with_complements else effect
        if count <= most:
            yield one
            continue
        for index in np.array_split(np.arange(count), math.ceil(count / most)):
            yield dataclasses.replace(one, scenarios=effect.scenarios.take(index))


class Step(NamedTuple):
    """How an effect's outputs follow from the averages."""

    effect: Effect
    inputs: Array  # (outputs, k): the averages that each combines
    combination: Combination


def _step(effect: Effect, places: Array) -> Step:
    """`places` is (its averages,), in the order of `_batches`."""
    if effect.per_row:
        return Step(effect, places[:, None], ITSELF)
    inputs = effect.inputs
    if effect.with_complements:
        inputs = np.hstack([inputs, inputs + effect.scenarios.count])
    return Step(effect, places[inputs], effect.combination)


class Plan:
    """How an estimand is averaged: `batches` are summed over rows, and then `steps` combine the averages."""

    def __init__(self, predictor: Predictor, estimand: Estimand, draws: int = 1) -> None:
        self.predictor, self.outcomes = predictor, estimand.outcomes
        self.block_rows = predictor.block_rows(8 * self.outcomes * draws)
        numbers = min(self.block_rows, estimand.population.merged.size) * self.outcomes**2 * draws
        self.batches: list[tuple[int, Effect]] = []  # each with the place of its first average
        self.steps: list[Step] = []
        self.many: list[tuple[int, Effect]] = []  # likewise, effects of so many scenarios that a few may give the rest
        self.averages = 0
        self.most_scenarios = most = max(1, _BATCH_NUMBERS // numbers)
        plain = plain_moves(predictor, estimand.effects)
        shared = self._add_moves(dict.fromkeys(each for own in plain.values() for each in own), most)
        by_cell = plain_slopes_by_cell(predictor, estimand.effects)
        for effect in estimand.effects:
            if effect in plain:
                places = [shared[each] for each in plain[effect]]
            else:
                batches = by_cell.get(effect) or _batches(effect, most)
                places = [place for batch in batches for place in self._add(batch)]
            self.steps.append(_step(effect, np.array(places)))
            if effect.width >= _MANY_SCENARIOS and effect not in plain and not (effect.wrt or effect.times):
                self.many += zip(places[:: effect.width], _batches(effect, effect.width), strict=True)

    def _add(self, batch: Effect) -> range:
        """Gives the places of its averages."""
        self.batches.append((self.averages, batch))
        self.averages += batch.width
        return range(self.averages - batch.width, self.averages)

    def _add_moves(self, wanted: Iterable[tuple[Target, Move]], most: int) -> dict[tuple[Target, Move], int]:
        """Many variables share a batch, and so one product with the design. Steps, alike in all rows, go together."""
        kinds: dict[tuple[Target, bool], list[Move]] = {}
        for target, move in wanted:
            kinds.setdefault((target, move.factor == 1), []).append(move)
        places: dict[tuple[Target, Move], int] = {}
        for (target, _), moves in kinds.items():
            for some in runs(len(moves), most):
                own = moves[some]
                batch = Effect(OneAtATime.of(own), target, np.arange(len(own))[:, None], ITSELF)
                places.update(zip(((target, move) for move in own), self._add(batch), strict=True))
        return places

    @functools.cached_property
    def _plain_slopes(self) -> dict[tuple[Scenarios, Target], dict[int, str]]:
        """The slopes that the predictor can sum together: at each point, the variables by their places."""
        candidates: dict[tuple[Scenarios, Target], dict[int, str]] = {}
        for place, effect in self.batches:
            if is_slope(effect) and effect.scenarios.count == 1:
                candidates.setdefault((effect.scenarios, effect.target), {})[place] = effect.wrt[0]
        found = {}
        for point, names in candidates.items():
            if plain := set(self.predictor.plain_slopes(list(names.values()))):
                found[point] = {place: name for place, name in names.items() if name in plain}
        return found

    def sum_with_jacobian(self, block: Block, segments: Segments) -> Array:
        """(segments, averages + 1, outcomes, 1 + parameters): each sum, then its gradient. The last is the weight."""
        predictor, weights = self.predictor.on(block), block.average_weights()
        sums = np.zeros((len(segments), self.averages + 1, self.outcomes, 1 + len(self.predictor.parameters)))
        done: set[int] = set()
        for (scenario, target), names in self._plain_slopes.items():
            sums[:, list(names)] = predictor.sum_plain_slopes(scenario, target, list(names.values()), weights, segments)
            done.update(names)

        def sum_batch(effect: Effect, into: Array) -> Array:
            found = evaluate(predictor, block, effect, with_jacobian=True)
            into[..., 0] = segments.weighted_sum(found.value, weights).swapaxes(1, 2)
            for jacobian in found.jacobians:
                jacobian.add_sums(weights, segments, into[..., 1:])
            return into

        for start, effect in self.many if block.size >= _MANY_ROWS * len(segments) else ():
            if (shifted := predictor.sum_shifts(effect.scenarios, effect.target, weights, segments)) is not None:
                sums[:, start + shifted[0]] = shifted[1]
                others = np.delete(np.arange(effect.width), shifted[0])
                for own in (others[span] for span in spans(len(others), self.most_scenarios)):
                    batch = dataclasses.replace(effect, scenarios=effect.scenarios.take(own))
                    sums[:, start + own] = sum_batch(batch, sums[:, start + own])
                done.update(range(start, start + effect.width))
        for place, effect in self.batches:
            if place not in done:
                sum_batch(effect, sums[:, place : place + effect.width])
        sums[:, -1, 0, 0] = segments.sum(np.ones(1) if weights is None else weights)
        return sums

    def row_values(self, block: Block, draws: Array | None = None) -> Iterator[Array]:
        """For each batch, (outcomes, ..., its averages, rows). Given (parameters, draws), `...` is the draws."""
        predictor, between = self.predictor.on(block, draws), () if draws is None else draws.shape[1:]
        for _, effect in self.batches:
            value = evaluate(predictor, block, effect, with_jacobian=False).value
            yield np.broadcast_to(value, (self.outcomes, *between, effect.width, block.size))

    def sum_values(self, draws: Array, block: Block, segments: Segments) -> Array:
        """(segments, averages + 1, outcomes, draws), at (parameters, draws). Weights may be (draws, 1, rows)."""
        weights, sums = block.average_weights(), []
        for value in self.row_values(block, draws):
            if weights is not None and not self.predictor.is_estimable:  # a row of no weight may have no value
                value = np.where(weights != 0, value, 0)
            sums.append(segments.weighted_sum(value, weights))
        total = segments.sum(np.ones((1, 1, 1, 1)) if weights is None else weights.reshape(1, -1, 1, block.size))
        sums.append(np.broadcast_to(total, (*sums[0].shape[:3], 1)))
        return np.concatenate(sums, axis=-1).transpose(0, 3, 1, 2)

    def combined(self, values: Array) -> Array:
        """(averages, ...) to (outputs, ...)."""
        return np.concatenate([step.combination.value(values[step.inputs.T]) for step in self.steps])

    def partials(self, values: Array) -> tuple[Array, Array]:
        """At (averages, ...): the k averages behind each output, (outputs, k), and its slopes, (outputs, ..., k).

        An output with fewer than k repeats its first, with a slope of 0.
        """
        most, count = max(step.inputs.shape[1] for step in self.steps), sum(len(step.inputs) for step in self.steps)
        inputs, slopes, start = np.empty((count, most), np.intp), np.zeros((count, *values.shape[1:], most)), 0
        for step in self.steps:
            own, k = slice(start, start + len(step.inputs)), step.inputs.shape[1]
            inputs[own, :k], inputs[own, k:] = step.inputs, step.inputs[:, :1]
            slopes[own, ..., :k] = step.combination.slopes(values[step.inputs.T])
            start = own.stop
        return inputs, slopes

    def compared(self, values: Array) -> Array:
        """(2, outputs, ...): the low and high predictions behind each output, or NaN where it compares no two."""
        sides = [
            values[step.inputs.T[:2]]
            if step.inputs.shape[1] == 2 * len(step.effect.targets) and not step.effect.wrt
            else np.full((2, len(step.inputs), *values.shape[1:]), np.nan)
            for step in self.steps
        ]
        return np.concatenate(sides, axis=1)


def _sums(plan: Plan, estimand: Estimand, rows: Rows, visit: Callable[[Block, Segments], Array]) -> tuple[Array, Array]:
    """The ids of the groups, and (averages + 1, groups, ...)."""
    groups = estimand.population.groups
    with refusing_undefined(estimand.population.rows):
        found = sum_by(rows, GROUP if groups else None, groups or 1, visit, plan.block_rows)
    return found.ids, found.sums.swapaxes(0, 1)


def average(plan: Plan, estimand: Estimand, *, with_jacobian: bool) -> Averages:
    population, parameters = estimand.population, plan.predictor.parameters
    cells = min(population.groups or 1, population.merged.size) * plan.outcomes
    remedy = "Ask for fewer groups, values or variables."
    limits.JACOBIAN.check(plan.averages * cells * (2 * len(parameters) if with_jacobian else 1), "The question", remedy)
    limits.RESULT_ROWS.check(estimand.outputs * cells, "The question", remedy)
    visit = plan.sum_with_jacobian if with_jacobian else functools.partial(plan.sum_values, parameters[:, None])
    groups, sums = _sums(plan, estimand, population.merged, visit)
    weights = sums[-1, :, 0, 0]
    jacobian = np.divide(sums[:-1, ..., 1:], weights[:, None, None], order="C") if with_jacobian else None
    return Averages(groups, weights, sums[:-1, ..., 0] / weights[:, None], jacobian)


@dataclass(frozen=True)
class Outputs:
    """Flat over (outputs, groups, outcomes), which makes the estimates."""

    values: Array  # (estimates,)
    gradients: Gradients | None  # (estimates, parameters)
    has_no_error: Array  # (estimates,)


def outputs(plan: Plan, averages: Averages) -> Outputs:
    """The combinations of the averages, null wherever the data do not settle them."""
    predictor, values = plan.predictor, plan.combined(averages.values).ravel()
    has_no_error = ~np.isfinite(values)
    if averages.jacobian is None:
        return Outputs(values, None, has_no_error)
    (inputs, slopes), cells = plan.partials(averages.values), averages.values[0].size
    flat_inputs = (inputs[:, None] * cells + np.arange(cells)[:, None]).reshape(len(values), -1)
    gradients = Gradients(averages.jacobian.reshape(-1, len(predictor.parameters)))
    gradients = gradients.combined(flat_inputs, slopes.reshape(flat_inputs.shape))
    if predictor.is_estimable:
        return Outputs(values, gradients, has_no_error)
    is_linear = all(predictor.quantity(step.effect.target).response.is_linear for step in plan.steps)
    for rows, chunk in gradients.chunks():
        values[rows], has_no_error[rows] = predictor.estimable(values[rows], chunk, is_linear)
        has_no_error[rows] |= np.isnan(chunk).any(axis=1)
    return Outputs(values, gradients.scaled(np.where(has_no_error, np.nan, 1)), has_no_error)


def replay(plan: Plan, estimand: Estimand, rows: Rows, draws: Array, groups: Array) -> Array:
    """The outputs at each of the (parameters, draws), for the ids (groups,): (outputs, groups, outcomes, draws)."""
    found, sums = _sums(plan, estimand, rows, functools.partial(plan.sum_values, draws))
    return plan.combined(sums[:-1] / sums[-1])[:, np.searchsorted(found, groups)]
