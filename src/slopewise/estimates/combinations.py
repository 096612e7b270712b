"""Functions of a few values, with their partial derivatives. They serve single rows, averages and draws alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.design.expressions import Column, Constant, Expression, Function, Quotient, times, total

Inputs = Sequence[Array] | Array


class Combination(ABC):
    @abstractmethod
    def value(self, inputs: Inputs) -> Array: ...

    @abstractmethod
    def partials(self, inputs: Inputs) -> Sequence[Any]: ...

    def chain(self, inputs: Inputs, gradients: Inputs) -> Array:
        """The gradient of the value, from the inputs' gradients along a further last axis."""
        parts = [
            np.asarray(slope)[..., None] * row for slope, row in zip(self.partials(inputs), gradients, strict=True)
        ]
        return sum(parts[1:], parts[0])


@dataclass(frozen=True)
class Weighted(Combination):
    weights: tuple[float, ...]

    def value(self, inputs: Inputs) -> Array:
        parts = [weight * values for weight, values in zip(self.weights, inputs, strict=True)]
        return sum(parts[1:], parts[0])

    def partials(self, inputs: Inputs) -> Sequence[Any]:
        return self.weights


@dataclass(frozen=True)
class Symbolic(Combination):
    """An expression in the columns "0", "1", ..."""

    expression: Expression

    def value(self, inputs: Inputs) -> Array:
        return self.expression.value({str(index): values for index, values in enumerate(inputs)})

    def partials(self, inputs: Inputs) -> Sequence[Any]:
        return [Symbolic(self.expression.derivative(str(index))).value(inputs) for index in range(len(inputs))]


@dataclass(frozen=True)
class Numerical(Combination):
    """A user's function of (hi, lo), differentiated by central differences."""

    function: Callable[[Array, Array], Any]

    def value(self, inputs: Inputs) -> Array:
        lo, hi = np.broadcast_arrays(*inputs)
        return np.asarray(self.function(hi.flatten(), lo.flatten()), dtype=float).reshape(hi.shape)

    def partials(self, inputs: Inputs) -> Sequence[Any]:
        partials = []
        for index, values in enumerate(inputs):
            room = np.minimum(np.abs(values), np.abs(1 - values))  # so that a probability stays one
            step = 1e-5 * np.where(room > 1e-9 * np.abs(values), room, 1e-3)
            up, down = list(inputs), list(inputs)
            up[index], down[index] = values + step, values - step
            partials.append((self.value(up) - self.value(down)) / (up[index] - down[index]))
        return partials


def minus(left: Expression, right: Expression) -> Expression:
    return total(left, times(Constant(-1), right))


def _log_odds(p: Expression) -> Expression:
    return minus(Function("log", p), Function("log1p", times(Constant(-1), p)))


LO, HI, THIRD = Column("0"), Column("1"), Column("2")
ITSELF = Weighted((1.0,))
DIFFERENCE = Weighted((-1.0, 1.0))
COMPARISONS: dict[str, Combination] = {
    "difference": DIFFERENCE,
    "ratio": Symbolic(Quotient(HI, LO)),
    "lnratio": Symbolic(Function("log", Quotient(HI, LO))),
    "lift": Symbolic(Quotient(minus(HI, LO), LO)),
    "lnor": Symbolic(minus(_log_odds(HI), _log_odds(LO))),
}
