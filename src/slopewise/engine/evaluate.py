"""One effect on one block: its values, and how they depend on the parameters."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments
from slopewise.design.design import PADDING
from slopewise.design.expressions import Scope
from slopewise.design.matrix import Matrix
from slopewise.design.terms import Term, Undefined
from slopewise.engine.estimand import Effect, Scenarios
from slopewise.families.response import Local, Predictor, Response
from slopewise.model import Model

_SATURATED = 1e4  # a linear predictor at which every curve is exactly at its bound
_DRIFT = 1e-5


class Forms:
    """Design rows under scenarios: the block's own matrix less the touched terms, plus those terms anew.

    Without a matrix they are derivatives of design rows.
    """

    def __init__(self, terms: Sequence[Term], scope: Scope, shared: "Shared | None" = None) -> None:
        self.pieces = [term.piece(scope) for term in terms]
        self.shared = shared

    def times(self, coefficients: Array) -> Predictor:
        own = [piece.times(coefficients) for piece in self.pieces]
        shift = functools.reduce(np.add, own) if own else None
        if self.shared is not None:
            return Predictor(self.shared.times(coefficients), shift)
        return Predictor(np.zeros((*coefficients.shape[:-1], 1, 1)) if shift is None else shift)

    def pull(self, weights: Array, segments: Segments, slots: int) -> Array:
        """(m, scenarios, rows) to (segments, m, scenarios, slots)."""
        if self.shared is None:
            sums = np.zeros((len(segments), *weights.shape[:2], slots))
        else:
            sums = self.shared.matrix.pull(weights, segments, self.shared.touched)
            sums[..., self.shared.replaced] = 0
        for piece in self.pieces:
            piece.pull(weights, segments, sums)
        return sums


class Shared:
    """The terms of a block that some scenarios leave alone."""

    def __init__(self, matrix: Matrix, touched: tuple[int, ...], replaced: Array) -> None:
        self.matrix, self.touched, self.replaced = matrix, touched, replaced
        self._products: dict[int, tuple[Array, Array]] = {}

    def times(self, coefficients: Array) -> Array:
        if id(coefficients) not in self._products:
            others = coefficients.copy()
            others[..., self.replaced] = 0
            self._products[id(coefficients)] = coefficients, self.matrix.times(others, self.touched)
        return self._products[id(coefficients)][1]


class Position(NamedTuple):
    scope: Scope
    forms: Forms
    local: Local
    forced: Array | None  # where a scenario puts a row in a separated cell


class Link(NamedTuple):
    forms: Forms
    gradient: Array  # (K, E, scenarios, rows): of the value, in the linear predictors that `forms` give


@dataclass
class Values:
    """With `combined`, there is one value for all scenarios, whose gradient is the sum over them."""

    value: Array  # (K, ..., scenarios or 1, rows or 1)
    links: list[Link]
    extra: Array | None = None  # (K, A, scenarios, rows): the gradient in the first A ancillaries
    inputs: Array | None = None  # the values that were combined

    def scale(self, factor: Array) -> None:
        """Multiplies the gradients by (K or 1, scenarios or 1, rows or 1)."""
        self.links = [Link(forms, gradient * factor[:, None]) for forms, gradient in self.links]
        self.extra = None if self.extra is None else self.extra * factor[:, None]


class Sweep:
    """An effect with its terms looked up, ready for any block."""

    def __init__(self, model: Model, effect: Effect) -> None:
        design, wrt = model.design, effect.wrt
        self.effect = effect
        self.touched = design.touching(effect.scenarios.names)
        self.replaced = design.columns_of(self.touched)
        orders = [wrt] if len(wrt) == 1 else [wrt[:1], wrt[1:], wrt] if wrt else []
        self.slopes = [design.derivative(names) for names in orders]

    @property
    def width(self) -> int:
        """How many results it has in each row."""
        return 1 if self.effect.per_row else self.effect.scenarios.count


class Site:
    """A model at given parameters on one block. Sweeps that follow each other share what they can."""

    def __init__(self, model: Model, block: Block, parameters: Array) -> None:
        self.model, self.block = model, block
        self.coefficients, extra = model.layout.unpack(parameters)
        self.extra = extra[..., None, None]
        self.slots = model.design.width + PADDING
        self._shared: Shared | None = None
        self._positions: dict[tuple[Scenarios, int], Position] = {}

    def _pinned(self, eta: Predictor, forms: Forms, scope: Scope, response: Response) -> Predictor:
        """NaN for rows that the data say nothing about, and the bound for those in a separated cell."""
        gaps, total = self.model.gaps, eta.total
        assert gaps is not None
        if gaps.unseen.size:
            drift = forms.times(np.pad(gaps.unseen.T, [(0, 0), (0, PADDING)])).total
            total = np.where((np.abs(drift) > _DRIFT).any(axis=0), np.nan, total)
        if gaps.separated:
            side = gaps.separated.side(scope)
            if response != self.model.family.response:  # the logarithm of a zero prediction
                side = np.where(side < 0, np.nan, side)
            total = np.where(side == 0, total, side * _SATURATED)
        return Predictor(total)

    def position(self, sweep: Sweep) -> Position:
        scenarios, response, design = sweep.effect.scenarios, sweep.effect.response, self.model.design
        key = scenarios, id(response)
        if key in self._positions:
            return self._positions[key]
        if self._shared is None or self._shared.touched != sweep.touched:
            self._shared = Shared(Matrix.of(design, self.block), sweep.touched, sweep.replaced)
        scope = scenarios(self.block)
        forms = Forms([design.terms[index] for index in sweep.touched], scope, self._shared)
        eta, forced, gaps = forms.times(self.coefficients), None, self.model.gaps
        if gaps is not None and not response.is_linear:
            eta = self._pinned(eta, forms, scope, response)
            forced = gaps.separated.set_by(scope, scenarios.fixed) if gaps.separated else None
        position = Position(scope, forms, response.at(eta, self.extra), forced)
        if sweep.effect.wrt and scenarios.count == 1:  # every slope is taken at the same place
            self._positions[key] = position
        return position

    def _derivative(self, sweep: Sweep, position: Position, gradients: bool) -> tuple[Array, list[Link]]:
        local, equations = position.local, len(self.coefficients)
        forms = [Forms(terms, position.scope) for terms in sweep.slopes]
        directions = [form.times(self.coefficients).total for form in forms]
        if len(directions) < 2:
            value = local.along(*directions) if directions else local.value
        else:
            value = local.along(*directions[:2]) + local.along(directions[2])
        if not gradients:
            return value, []
        if len(directions) < 2:
            own, by_direction = local.gradient(*directions), [local.gradient()] if directions else []
        else:
            first, second, cross = directions
            own = local.gradient(first, second) + local.gradient(cross)
            by_direction = [local.gradient(second), local.gradient(first), local.gradient()]
        links = [Link(form, gradient[:, :equations]) for form, gradient in zip(forms, by_direction, strict=True)]
        return value, [Link(position.forms, own), *(link for link in links if link.forms.pieces)]

    def evaluate(self, sweep: Sweep, gradients: bool = True) -> Values:
        effect, equations = sweep.effect, len(self.coefficients)
        try:
            position = self.position(sweep)
            values = Values(*self._derivative(sweep, position, gradients))
        except Undefined as error:
            raise Undefined(error.args[0], effect.scenarios if effect.scenarios.names else None) from None
        if gradients:
            forms, own = values.links[0]
            values.links[0], values.extra = (
                Link(forms, own[:, :equations]),
                own[:, equations:] if own.shape[1] > equations else None,
            )
            if position.forced is not None:
                values.scale(np.atleast_2d(np.where(position.forced, np.nan, 1.0))[None])
        if effect.per_row:
            _combine(values, effect, gradients)
        if effect.times is not None:
            factor = np.atleast_2d(position.scope[effect.times])[-1 if effect.per_row else 0 :]
            values.value = values.value * factor
            values.scale(factor[None])
        return values


def _combine(values: Values, effect: Effect, gradients: bool) -> None:
    shape = (*values.value.shape[:-2], effect.scenarios.count, values.value.shape[-1])
    values.inputs = np.moveaxis(np.broadcast_to(values.value, shape), -2, 0)
    values.value = effect.combination.value(values.inputs)[..., None, :]
    if gradients:
        partials = np.array(np.broadcast_arrays(*effect.combination.partials(values.inputs)))
        values.scale(partials[None, :, None] if partials.ndim == 1 else partials.swapaxes(0, 1))
