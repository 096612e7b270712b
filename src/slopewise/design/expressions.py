"""Small immutable expressions that know their value and their exact derivative.

Values broadcast: a variable is (rows,), (scenarios, 1) or (scenarios, rows), and a basis adds a leading axis.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Shares

Scope = Mapping[str, Any]


class Expression(ABC):
    @abstractmethod
    def value(self, scope: Scope) -> Any: ...

    def parts(self) -> tuple["Expression", ...]:
        return ()

    def _derivative(self, name: str) -> "Expression":
        return ZERO

    def derivative(self, name: str) -> "Expression":
        return self._derivative(name) if name in self.variables else ZERO

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(part.variables for part in self.parts()))

    def within(self, kind: Callable[["Expression"], bool]) -> frozenset[str]:
        """The variables inside any part of this kind."""
        return self.variables if kind(self) else frozenset().union(*(part.within(kind) for part in self.parts()))

    def outside(self, kind: Callable[["Expression"], bool]) -> frozenset[str]:
        """The variables that appear outside every part of this kind."""
        if kind(self):
            return frozenset()
        return frozenset().union(*(part.outside(kind) for part in self.parts())) if self.parts() else self.variables


@dataclass(frozen=True)
class Constant(Expression):
    number: float

    def value(self, scope: Scope) -> Any:
        return np.float64(self.number)


ZERO, ONE = Constant(0.0), Constant(1.0)


@dataclass(frozen=True)
class Column(Expression):
    name: str

    def value(self, scope: Scope) -> Any:
        return scope[self.name]

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        return frozenset([self.name])

    def _derivative(self, name: str) -> Expression:
        return ONE


@dataclass(frozen=True, eq=False)
class ByLevel(Expression):
    """A number, or a column of numbers, for each level of a factor."""

    name: str
    table: Array  # (levels,)

    def value(self, scope: Scope) -> Any:
        codes = scope[self.name]
        if isinstance(codes, Shares):
            return np.tensordot(self.table, codes.values[:, None, None] if codes.values.ndim == 1 else codes.values, 1)
        return self.table[..., np.atleast_2d(codes).astype(np.intp)]

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        return frozenset([self.name])


@dataclass(frozen=True)
class Positions(Expression):
    """0, 1, ... along a leading axis. Codes that are compared with it become a column for each category."""

    count: int

    def value(self, scope: Scope) -> Any:
        return np.arange(self.count, dtype=float)[:, None, None]


@dataclass(frozen=True)
class Sum(Expression):
    terms: tuple[Expression, ...]

    def value(self, scope: Scope) -> Any:
        return functools.reduce(np.add, (term.value(scope) for term in self.terms))

    def parts(self) -> tuple[Expression, ...]:
        return self.terms

    def _derivative(self, name: str) -> Expression:
        return total(*(term.derivative(name) for term in self.terms))


@dataclass(frozen=True)
class Product(Expression):
    factors: tuple[Expression, ...]

    def value(self, scope: Scope) -> Any:
        return functools.reduce(np.multiply, (factor.value(scope) for factor in self.factors))

    def parts(self) -> tuple[Expression, ...]:
        return self.factors

    def _derivative(self, name: str) -> Expression:
        factors = self.factors
        return total(*(times(*factors[:i], f.derivative(name), *factors[i + 1 :]) for i, f in enumerate(factors)))


@dataclass(frozen=True)
class Quotient(Expression):
    """Kept apart from a product with a reciprocal, so that `x / 10 >= 0.3` rounds as it does everywhere else."""

    above: Expression
    below: Expression

    def value(self, scope: Scope) -> Any:
        return self.above.value(scope) / self.below.value(scope)

    def parts(self) -> tuple[Expression, ...]:
        return self.above, self.below

    def _derivative(self, name: str) -> Expression:
        change = total(self.above.derivative(name), times(Constant(-1), self, self.below.derivative(name)))
        return ZERO if change == ZERO else Quotient(change, self.below)


@dataclass(frozen=True)
class Power(Expression):
    base: Expression
    exponent: Expression

    def value(self, scope: Scope) -> Any:
        exponent = self.exponent.number if isinstance(self.exponent, Constant) else self.exponent.value(scope)
        base = self.base.value(scope)
        return base * base * base if np.ndim(exponent) == 0 and exponent == 3 else base**exponent

    def parts(self) -> tuple[Expression, ...]:
        return self.base, self.exponent

    def _derivative(self, name: str) -> Expression:
        lowered = power(self.base, total(self.exponent, Constant(-1)))
        by_base = times(self.exponent, lowered, self.base.derivative(name))
        return total(by_base, times(self, Function("log", self.base), self.exponent.derivative(name)))


LOG_BASES = {"log": 1.0, "log2": math.log(2), "log10": math.log(10), "log1p": 1.0}
FUNCTIONS = (*LOG_BASES, "exp", "sqrt", "abs")


@dataclass(frozen=True)
class Function(Expression):
    name: str
    argument: Expression

    def value(self, scope: Scope) -> Any:
        return getattr(np, self.name)(self.argument.value(scope))

    def parts(self) -> tuple[Expression, ...]:
        return (self.argument,)

    def _derivative(self, name: str) -> Expression:
        return times(self._outer_derivative(), self.argument.derivative(name))

    def _outer_derivative(self) -> Expression:
        x = self.argument
        match self.name:
            case "exp" | "expm1":
                return Function("exp", x)
            case "sqrt":
                return Quotient(Constant(0.5), self)
            case "abs":
                return Function("sign", x)
            case "sign":
                return ZERO
        return Quotient(Constant(1 / LOG_BASES[self.name]), total(x, ONE) if self.name == "log1p" else x)


COMPARISONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}


@dataclass(frozen=True)
class Comparison(Expression):
    """1 where it holds, else 0. It is undefined wherever either side is."""

    operator: str
    left: Expression
    right: Expression

    def value(self, scope: Scope) -> Any:
        left, right = self.left.value(scope), self.right.value(scope)
        return np.where(np.isfinite(left + right), COMPARISONS[self.operator](left, right), np.nan)

    def parts(self) -> tuple[Expression, ...]:
        return self.left, self.right


def is_logarithm(expression: Expression) -> bool:
    return isinstance(expression, Function) and expression.name in LOG_BASES


def is_step(expression: Expression) -> bool:
    return isinstance(expression, Comparison)


def total(*terms: Expression) -> Expression:
    constant = sum(term.number for term in terms if isinstance(term, Constant))
    kept = [term for term in terms if not isinstance(term, Constant)]
    kept += [Constant(constant)] if constant or not kept else []
    return kept[0] if len(kept) == 1 else Sum(tuple(kept))


def times(*factors: Expression) -> Expression:
    constant = math.prod(factor.number for factor in factors if isinstance(factor, Constant))
    kept = [factor for factor in factors if not isinstance(factor, Constant)] if constant else []
    kept += [Constant(constant)] if constant != 1 or not kept else []
    return kept[0] if len(kept) == 1 else Product(tuple(kept))


def power(base: Expression, exponent: Expression) -> Expression:
    return base if exponent == ONE else ONE if exponent == ZERO else Power(base, exponent)


def minus(left: Expression, right: Expression) -> Expression:
    return total(left, times(Constant(-1), right))
