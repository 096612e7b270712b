"""A term of the design, and its values on a block. Factors stay integer codes throughout."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, Shares
from slopewise.data.groups import Segments
from slopewise.data.rows import Rows
from slopewise.design.expressions import ONE, ZERO, Column, Expression, Scope
from slopewise.errors import SlopewiseError, counted


class Undefined(Exception):
    """A component is not finite in some row. Arguments: the component, and what makes its scope from a block."""


@dataclass(frozen=True)
class Categorical:
    name: str
    levels: tuple[str, ...]
    sums_to_one = True

    @property
    def label(self) -> str:
        return self.name

    @property
    def variables(self) -> frozenset[str]:
        return frozenset([self.name])

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels]

    def codes(self, scope: Scope) -> Array | Shares:
        return scope[self.name]


@dataclass(frozen=True, eq=False)
class Numeric:
    label: str
    expression: Expression
    width: int | None = None  # of a basis
    sums_to_one: bool = False  # so that it holds the intercept, as a factor's dummies do
    suffixes: tuple[str, ...] | None = None

    @property
    def variables(self) -> frozenset[str]:
        return self.expression.variables

    @property
    def column_names(self) -> list[str]:
        if self.width is None:
            return [self.label]
        return [f"{self.label}[{suffix}]" for suffix in self.suffixes or range(1, self.width + 1)]

    def unchecked(self, scope: Scope) -> Array:
        """(columns, scenarios|1, rows|1)."""
        values = np.asarray(self.expression.value(scope))
        return values.reshape((1,) * (3 - values.ndim) + values.shape)

    def values(self, scope: Scope) -> Array:
        """The same, but refuses any that is not finite."""
        values = self.unchecked(scope)
        if not isinstance(self.expression, Column) and not np.isfinite(values).all():
            raise Undefined(self, None)
        return values

    def column(self, block: Block) -> Array:
        """(rows,), of a numeric that is one column."""
        return np.broadcast_to(self.values(block.columns)[0, 0], block.size)

    def derivative(self, name: str) -> "Numeric":
        return dataclasses.replace(
            self, label=f"The slope of {self.label}", expression=self.expression.derivative(name)
        )


Component = Categorical | Numeric


def _count_undefined(numeric: Numeric, scope_of: Callable[[Block], Scope] | None, block: Block) -> int:
    finite = np.isfinite(numeric.unchecked(scope_of(block) if scope_of else block.columns)).all(axis=(0, 1))
    return int(np.broadcast_to(~finite, block.size).sum())


@contextmanager
def refusing_undefined(rows: Rows) -> Iterator[None]:
    """Turns `Undefined` into a refusal that counts the rows."""
    try:
        yield
    except Undefined as error:
        numeric, scope_of = error.args
        count = rows.reduce(functools.partial(_count_undefined, numeric, scope_of))
        where, remedy = (
            (f"once {scope_of} is changed as asked", "Choose values, or a change, for which it is defined")
            if scope_of
            else ("of the data", "Correct or remove those rows, or use another transformation")
        )
        raise SlopewiseError(
            f"{numeric.label} is undefined or infinite in {counted(count, 'row')} {where}, "
            f"as a logarithm is at zero or below. {remedy}."
        ) from None


@dataclass(slots=True)
class TermValues:
    """A term on a block: row r adds `values[j, s, r]` to column `slots[cell[s, r], j]`, under scenario s."""

    values: Array | None  # (the term's numeric columns, scenarios|1, rows|1); None is 1
    cell: Array  # (scenarios|1, rows|1): the combination of its factors' levels
    slots: Array  # (cells, numeric columns)

    def times(self, coefficients: Array) -> Array:
        """(..., slots) to (..., scenarios|1, rows|1)."""
        result: Any = 0
        for j in range(self.slots.shape[1]):
            part = coefficients.take(self.slots[:, j].take(self.cell), axis=-1)
            part = part if self.values is None else part * self.values[j]
            result = result + part if j else part
        return result

    def add_sums(self, weights: Array, segments: Segments, into: Array) -> None:
        """Adds the weighted sums of the columns: (m, scenarios|1, rows) into (segments, m, scenarios, slots)."""
        count, _, scenarios, width = into.shape
        for j in range(self.slots.shape[1]):
            values, columns = None if self.values is None else self.values[j], self.slots[:, j].take(self.cell)
            if self.cell.shape[1] == 1:
                into[:, :, np.arange(scenarios), columns[:, 0]] += segments.weighted_sum(weights, values)
                continue
            weighted = weights if values is None else weights * values
            bins = columns + np.arange(scenarios)[:, None] * width
            bins = (bins if count == 1 else bins + segments.of_rows() * (scenarios * width)).ravel()
            for row, part in enumerate(np.broadcast_to(weighted, (len(weights), scenarios, segments.size))):
                into[:, row] += np.bincount(bins, part.ravel(), count * scenarios * width).reshape(count, -1, width)


_ONLY_CELL = np.zeros((1, 1), dtype=np.intp)


def _outer(first: Array | None, second: Array) -> Array:
    """Every product of a column of each. All are (columns, scenarios|1, rows|1)."""
    if first is None:
        return second
    crossed = first[:, None] * second[None]
    return crossed.reshape(-1, *crossed.shape[2:])


@dataclass(frozen=True, eq=False)
class Term:
    """`slots` has an axis for each factor and a last one for the numeric columns, and holds coefficient positions."""

    factors: tuple[Categorical, ...]
    numerics: tuple[Numeric, ...]
    slots: Array

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(part.variables for part in self.factors), *(own.variables for own in self.numerics))

    @functools.cached_property
    def bare_variable(self) -> str | None:
        """Its name, if the term is one factor or one number as it stands."""
        if len(self.factors) + len(self.numerics) != 1:
            return None
        if self.factors:
            return self.factors[0].name
        expression = self.numerics[0].expression
        return expression.name if type(expression) is Column else None

    def on(self, scope: Scope) -> TermValues:
        values, cell, slots = None, _ONLY_CELL, self.slots
        for numeric in self.numerics:
            values = _outer(values, numeric.values(scope))
        axis = 0
        for factor in self.factors:
            codes = factor.codes(scope)
            if isinstance(codes, Shares):
                moved = np.moveaxis(slots, axis, -1)
                shares = codes.values[:, None, None] if codes.values.ndim == 1 else codes.values
                slots, values = moved.reshape(*moved.shape[:-2], -1), _outer(values, shares)
            else:
                codes = np.atleast_2d(codes).astype(np.intp)
                cell, axis = cell * len(factor.levels) + codes if axis else codes, axis + 1
        return TermValues(values, cell, slots.reshape(-1, slots.shape[-1]))

    def derivatives(self, name: str) -> Iterator["Term"]:
        """The terms of the product rule. They feed the same coefficients."""
        for index, numeric in enumerate(self.numerics):
            if name in numeric.variables and (slope := numeric.derivative(name)).expression != ZERO:
                middle = () if slope.expression == ONE else (slope,)
                yield Term(self.factors, (*self.numerics[:index], *middle, *self.numerics[index + 1 :]), self.slots)
