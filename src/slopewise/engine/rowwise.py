"""An estimand row by row. Gradients are carried forward a block at a time, so no n-by-p Jacobian is ever whole."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, spans
from slopewise.data.rows import MemoryRows
from slopewise.design.terms import refusing_undefined
from slopewise.engine.estimand import Effect, Estimand
from slopewise.engine.evaluate import evaluate
from slopewise.notes import Note
from slopewise.predictors.base import Predictor
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sampling.covariance import Covariance

_BLOCK_NUMBERS = 1 << 19  # in the gradients of a block, so that they stay in cache

Visitor = Callable[[Block, slice], None]


def for_each_block(rows: MemoryRows, size: int, visit: Visitor) -> Iterator[int]:
    """Calls `visit` with each block and its place among the rows, and yields the sizes as they finish."""

    def run(place: slice) -> int:
        visit(rows.block.take(place), place)
        return place.stop - place.start

    with numerics(), refusing_undefined(rows):
        yield from ordered_map(run, spans(rows.size, size))


class RowOutput(NamedTuple):
    values: Array  # (outcomes, rows|1)
    gradients: Array | None  # (outcomes, rows|1, coordinates)
    inputs: Array  # (k, outcomes, rows|1): the values that were combined


class RowEvaluator:
    """Gives single outputs on blocks, with their gradients times `root`, which is (parameters, coordinates)."""

    def __init__(self, predictor: Predictor, effects: Sequence[Effect], root: Array | None) -> None:
        self.predictor, self.effects, self.root = predictor, effects, root
        # Where the data leave parameters open, the whole gradient is needed to see whether a value depends on them.
        changes = root if predictor.is_estimable else np.eye(len(predictor.parameters))
        self.width = 0 if changes is None else changes.shape[1]
        self.directions = None if changes is None else predictor.directions(changes)

    def on(self, block: Block) -> Iterator[RowOutput]:
        predictor = self.predictor.on(block)
        for effect in self.effects:
            found = evaluate(predictor, block, effect, with_jacobian=self.directions is not None)
            assert found.inputs is not None
            values, gradients = found.value[:, 0], None
            if found.jacobians:
                along = [jacobian.along(self.directions) for jacobian in found.jacobians]
                gradients = functools.reduce(np.add, along).swapaxes(1, 2)
            if gradients is not None and not self.predictor.is_estimable:
                is_linear = self.predictor.quantity(effect.target).response.is_linear
                values, has_no_error = self.predictor.estimable(values, gradients, is_linear)
                gradients = (
                    None if self.root is None else np.where(has_no_error[..., None], np.nan, gradients) @ self.root
                )
            yield RowOutput(values, gradients, found.inputs)


class RowArrays(ABC):
    """Arrays that start with (outputs, outcomes, rows), filled in block by block."""

    notes: tuple[Note, ...] = ()
    gradients: Array | None = None  # (outputs, outcomes, rows, coordinates)

    def __init__(self, estimand: Estimand, covariance: Covariance | None, *, with_errors: bool) -> None:
        """`with_errors` keeps each row's own error and degrees of freedom, given a covariance."""
        self.effects, self.variance = estimand.single_outputs(), covariance.variance if covariance else None
        shape = (estimand.outputs, estimand.outcomes, estimand.population.rows.size)
        self.values = np.empty(shape)
        self.std_errors = np.empty(shape) if covariance and with_errors else None
        self.dof = np.empty(shape) if covariance and with_errors and covariance.variance.uses_t else None
        self.compared = np.empty((2, *shape)) if any(effect.compares_two for effect in estimand.effects) else None

    @property
    @abstractmethod
    def _block_rows(self) -> int: ...

    @abstractmethod
    def _fill(self, block: Block, place: slice) -> None: ...

    def _fill_compared(self, index: int, place: slice, inputs: Array | None) -> None:
        """`inputs` is (k, outcomes, rows|1): the values that an output combined."""
        if self.compared is not None and inputs is not None:
            self.compared[:, index, :, place] = inputs[:2] if self.effects[index].compares_two else np.nan

    def run(self, rows: MemoryRows) -> Self:
        for _ in for_each_block(rows, self._block_rows, self._fill):
            pass
        return self


class RowResults(RowArrays):
    """Of a predictor without the effects of groups among its parameters."""

    def __init__(self, predictor: Predictor, estimand: Estimand, covariance: Covariance | None, is_joint: bool) -> None:
        """With `is_joint` the gradients are kept, and otherwise only each row's own error."""
        super().__init__(estimand, covariance, with_errors=not is_joint)
        self.evaluator = RowEvaluator(predictor, self.effects, covariance.root if covariance else None)
        if covariance and is_joint:  # rows are contiguous, as in each block's gradients, which are then quick to copy
            self.gradients = np.moveaxis(np.empty((covariance.root.shape[1], *self.values.shape)), 0, -1)

    @property
    def _block_rows(self) -> int:
        depth = self.values.shape[1] * (2 + self.evaluator.width)
        return min(self.evaluator.predictor.block_rows(2), max(64, _BLOCK_NUMBERS // depth))

    def _fill(self, block: Block, place: slice) -> None:
        for index, found in enumerate(self.evaluator.on(block)):
            self.values[index, :, place] = found.values
            self._fill_compared(index, place, found.inputs)
            if found.gradients is None or self.variance is None:
                continue
            if self.gradients is not None:
                self.gradients[index, :, place] = found.gradients
            for outcome, gradients in enumerate(found.gradients):
                if self.std_errors is not None:
                    self.std_errors[index, outcome, place] = np.sqrt(self.variance.of(gradients))
                if self.dof is not None:
                    self.dof[index, outcome, place] = self.variance.dof_of_many(gradients)
