"""Functions of a few values, with their partial derivatives. They serve single rows, averages and draws alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.design.expressions import Column, Constant, Expression, Function, Quotient, minus, times

Inputs = Sequence[Array] | Array
"""(k, ...): the values that are combined."""


class Combination(ABC):
    @abstractmethod
    def value(self, inputs: Inputs) -> Array: ...

    @abstractmethod
    def partials(self, inputs: Inputs) -> Sequence[Any]: ...

    def slopes(self, inputs: Array) -> Array:
        """The partial derivatives at (k, ...), as (..., k)."""
        slopes = np.empty((*inputs.shape[1:], len(inputs)))
        for index, partial in enumerate(self.partials(inputs)):
            slopes[..., index] = partial
        return slopes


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


@dataclass(frozen=True)
class OfProbabilities(Combination):
    """A comparison of (lo, hi, 1 - lo, 1 - hi). Near 1 the complements hold the digits that the others have lost."""

    name: str  # "lnratio", "lift" or "lnor"

    def value(self, inputs: Inputs) -> Array:
        lo, hi, not_lo, not_hi = inputs
        if self.name == "lnor":
            return np.log(hi / lo) - np.log(not_hi / not_lo)
        lift = np.where(np.minimum(lo, hi) > 0.5, not_lo - not_hi, hi - lo) / lo
        return lift if self.name == "lift" else np.where(lift > -0.5, np.log1p(lift), np.log(hi / lo))

    def partials(self, inputs: Inputs) -> Sequence[Any]:
        lo, hi, not_lo, not_hi = inputs
        if self.name == "lnor":
            return -1 / lo, 1 / hi, 1 / not_lo, -1 / not_hi
        by_lo, by_hi = (-hi / lo / lo, 1 / lo) if self.name == "lift" else (-1 / lo, 1 / hi)
        is_high = np.minimum(lo, hi) > 0.5
        slopes = np.array(np.broadcast_arrays(by_lo, by_hi))
        return *np.where(is_high, 0, slopes), *np.where(is_high, -slopes, 0)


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
