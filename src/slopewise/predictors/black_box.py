"""A predictor of unknown form, which can only be called. `base.Predictor` states the shapes.

It is a regression with variables and links, but no columns and no parameters. Its slopes are centred changes.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, Shares, runs
from slopewise.data.inputs import Inputs, distinct_rows
from slopewise.data.rows import MemoryRows, Rows, in_memory
from slopewise.design.terms import Undefined
from slopewise.errors import SlopewiseError, listing
from slopewise.predictors.base import BlockPredictor, Target
from slopewise.predictors.function import Function, are_alike, rows_per_call
from slopewise.predictors.regression import Regression
from slopewise.predictors.scenarios import UNCHANGED, Scenarios
from slopewise.runtime.parallel import on_this_thread

_BLOCK_ROWS = 1 << 16  # identical rows merge within a block
_FINEST_SINGLE = 1e-4  # of a number's size: a smaller step would lose its digits in single precision


@dataclass(frozen=True, eq=False, kw_only=True)
class BlackBox(Regression):
    function: Function
    inputs: Inputs
    steps: Mapping[str, float]  # over which each number's slope is taken
    widened: frozenset[str] = frozenset()  # the numbers whose step is not half a standard deviation, but longer
    witness: tuple[Block, Array] | None = None  # some rows, with the (columns, rows) that it first gave for them

    is_black_box = True

    def on(self, block: Block, draws: Array | None = None) -> "BlackBoxOnBlock":
        return BlackBoxOnBlock(self, block, has_draws=draws is not None)

    def block_rows(self, depth: int) -> int:
        return _BLOCK_ROWS

    def plain_slopes(self, names: Sequence[str]) -> Sequence[str]:
        return ()

    @property
    def unheeded(self) -> Collection[str]:
        return self.inputs.unheeded

    @property
    def optional(self) -> Sequence[str]:
        return self.inputs.optional

    def completed(self, rows: Rows, provided: Collection[str]) -> MemoryRows:
        return self.inputs.completed(in_memory(rows, "A black box", "Pass a sample of them"), provided)

    def is_unchanged(self) -> bool:
        return self.witness is None or are_alike(self.witness[1], self.on(self.witness[0]).called(UNCHANGED)[:, 0])

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        with on_this_thread():
            if not self.is_unchanged():
                raise SlopewiseError(
                    f"{self.function.name} no longer gives the predictions that it gave when this model was made, as "
                    "happens when its estimator is fitted again. Make the model anew with sw.from_function."
                )
            yield

    def step(self, name: str) -> float:
        if not self.steps[name]:
            raise SlopewiseError(f"{name} is the same in every row, so it has no spread to step by. Give eps=.")
        return self.steps[name]


def _stepped(scenarios: Scenarios, steps: Mapping[str, float]) -> tuple[Scenarios, Array]:
    """Each scenario at every corner of the centred steps, which vary fastest; and the (corners,) weights of a slope."""
    signs = np.array(list(itertools.product((-1.0, 1.0), repeat=len(steps))))
    each = scenarios.take(np.arange(scenarios.count).repeat(len(signs)))
    moves = dict(each.moves)
    for (name, step), sign in zip(steps.items(), signs.T, strict=True):
        factor, shift = moves.get(name, (np.ones(each.count), 0))
        moves[name] = factor, shift + np.tile(sign * step / 2, scenarios.count)
    return Scenarios(each.count, each.fixed, moves), signs.prod(axis=1) / np.prod(list(steps.values()))


def _flat(values: Array, scenarios: slice, rows: slice) -> Array:
    """Part of (scenarios|1, rows|1) or (rows,), as a new column.

    A row's scenarios are neighbours, and so take much the same path down a tree, which makes that faster.
    """
    values, shape = np.atleast_2d(values), (scenarios.stop - scenarios.start, rows.stop - rows.start)
    if len(values) == 1 and values.shape[1] > 1:
        return values[0, rows].repeat(shape[0])
    part = values[scenarios if len(values) > 1 else slice(None), rows if values.shape[1] > 1 else slice(None)]
    return np.broadcast_to(part, shape).flatten(order="F")


class BlackBoxOnBlock(BlockPredictor):
    def __init__(self, box: BlackBox, block: Block, *, has_draws: bool) -> None:
        self.box, self.has_draws = box, has_draws
        columns = {name: block.columns[name] for name in box.inputs.likes}
        for name in box.inputs.unheeded:
            if isinstance(columns[name], Shares):
                columns[name] = box.inputs.stand_in(name, block.size)
        self.block = Block(columns, block.size)
        self.merged: dict[frozenset[str], tuple[Block, Array | None]] = {}  # for the last variables that were set
        self.last: dict[Scenarios, Array] = {}

    def _distinct(self, fixed: frozenset[str]) -> tuple[Block, Array | None]:
        """The rows that still differ once these variables are set, and which of them each of the (rows,) equals."""
        if fixed not in self.merged:
            names = [name for name in self.block.columns if name not in fixed and name not in self.box.inputs.unread]
            found = distinct_rows(self.block, names) if self.block.size > 1 else None
            self.merged = {fixed: (self.block.take(found[0]), found[1]) if found else (self.block, None)}
        return self.merged[fixed]

    def _scope(self, scenarios: Scenarios, block: Block) -> Mapping[str, Any]:
        try:
            scope = dict(scenarios(block, self.box.specification.links))
        except Undefined as error:
            raise SlopewiseError(
                f"{error.args[0].label} moves with {scenarios}, and is undefined in some rows once that is changed, as "
                "a logarithm is at zero or below. Take a smaller step, as with eps= for a slope, or pass linked=False."
            ) from None
        for name, (factor, step) in scenarios.moves.items():
            if not factor.all():  # that sets the variable, even where it is missing
                scope[name] = np.where(factor[:, None] == 0, step[:, None], scope[name])
        if shared := [name for name, values in scope.items() if isinstance(values, Shares)]:
            raise SlopewiseError(
                f"A black box takes one level of {listing(shared)} in each row, and not the levels' shares. "
                "Use newdata='mean', or set it with at=."
            )
        return scope

    def _finely_stepped(self, scenarios: Scenarios) -> list[str]:
        found = []
        for name, (_, step) in scenarios.moves.items():
            moments, gaps = self.box.variables[name].moments, np.diff(np.unique(step))
            if moments and (gaps < _FINEST_SINGLE * max(abs(moments.low), abs(moments.high))).any():
                found.append(name)
        return found

    def _undefined(self, scenarios: Scenarios, columns: Mapping[str, Array], row: int) -> SlopewiseError:
        names = scenarios.names or [name for name in self.box.explanatory if name in columns]
        values = (self.box.variables[name].decode(columns[name][row : row + 1])[0] for name in names)
        texts = (f"{value:.6g}" if isinstance(value, float) else value for value in values)
        remedy = "Take a smaller step, as with eps= for a slope" if scenarios.moves else "Ask where it is defined"
        return SlopewiseError(
            f"{self.box.function.name} returned a missing or infinite prediction for a row with "
            f"{listing(f'{name} = {text}' for name, text in zip(names, texts, strict=True))}. {remedy}."
        )

    def called(self, scenarios: Scenarios) -> Array:
        """(columns, scenarios, rows): what the function returns."""
        if scenarios in self.last:
            return self.last[scenarios]
        inputs, function = self.box.inputs, self.box.function
        block, inverse = self._distinct(frozenset(scenarios.fixed))
        scope, in_double = self._scope(scenarios, block), self._finely_stepped(scenarios)
        most, values = rows_per_call(len(inputs.likes)), np.empty((function.width or 1, scenarios.count, block.size))
        for some in runs(scenarios.count, most):
            count = some.stop - some.start
            for rows in runs(block.size, most // count):
                columns = {name: _flat(scope[name], some, rows) for name in inputs.likes}
                found = function(inputs.table(columns, in_double), count * (rows.stop - rows.start))
                if not np.isfinite(found).all():
                    columns = {name: _flat(scope[name], some, rows) for name in inputs.variables}
                    raise self._undefined(scenarios, columns, int(np.isfinite(found).all(axis=0).argmin()))
                values[:, some, rows] = found.reshape(len(found), -1, count).swapaxes(1, 2)
        self.last = {scenarios: values if inverse is None else values.take(inverse, axis=2)}
        return self.last[scenarios]

    def _response(self, scenarios: Scenarios, *, is_complement: bool) -> Array:
        """(outcomes, scenarios, rows). Of two classes, the second is the event."""
        values = self.called(scenarios)
        if len(values) == 2:
            return values[:1] if is_complement else values[1:]
        if not is_complement:
            return values
        return 1 - values if len(values) == 1 else np.tensordot(1 - np.eye(len(values)), values, 1)

    def predict(
        self, scenarios: Scenarios, target: Target, wrt: Sequence[str], *, with_jacobian: bool
    ) -> tuple[Array, None]:
        is_complement = target.form == "complement"
        if wrt:
            corners, weights = _stepped(scenarios, {name: self.box.step(name) for name in wrt})
            around = self._response(corners, is_complement=is_complement)
            # Not as a matrix product, whose rounding would leave a flat function a slope other than 0.
            values = (around.reshape(len(around), scenarios.count, len(weights), -1) * weights[:, None]).sum(axis=2)
            if target.form == "logarithm":
                values = values / self._response(scenarios, is_complement=False)
        else:
            values = self._response(scenarios, is_complement=is_complement)
            values = np.log(values) if target.form == "logarithm" else values
        return values[:, None] if self.has_draws else values, None
