"""A function in a foreign formula that we do not have: called as it is, and differentiated numerically."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.builders.statsmodels.specs import Factor
from slopewise.data.block import Shares
from slopewise.data.variables import Variable
from slopewise.design.expressions import Column, Expression, Scope
from slopewise.errors import SlopewiseError


def as_numbers(factor: Factor, table: Any) -> Array:
    """(columns, rows); for a categorical factor, one column of positions among its categories."""
    values = factor.evaluate(table)
    if factor.categories is not None:
        position = {category: code for code, category in enumerate(factor.categories)}
        values = [position.get(value, np.nan) for value in values]
    return np.asarray(values, dtype=float).reshape(len(table), -1).T


@dataclass(frozen=True, eq=False)
class Opaque(Expression):
    factor: Factor
    inputs: Mapping[str, Variable]

    def __getstate__(self) -> dict[str, Any]:
        if not self.factor.pickles:
            raise SlopewiseError(f"patsy cannot pickle the term {self.factor.code}. Add it to the table as a column.")
        return vars(self)

    def parts(self) -> tuple[Expression, ...]:
        return tuple(map(Column, self.inputs))

    def value(self, scope: Scope) -> Any:
        import pandas as pd

        if any(isinstance(scope[name], Shares) for name in self.inputs):
            raise SlopewiseError(f"{self.factor.code} cannot take a factor at its shares. Use newdata='mean'.")
        columns = np.broadcast_arrays(*(np.atleast_2d(scope[name]) for name in self.inputs))
        table = pd.DataFrame(
            {v.name: v.decode(c.flatten()).to_numpy() for v, c in zip(self.inputs.values(), columns, strict=True)}
        )
        try:
            return as_numbers(self.factor, table).reshape(-1, *columns[0].shape)
        except Exception as error:  # the user's own code, which may raise anything
            raise SlopewiseError(
                f"{self.factor.code} failed on the values asked about ({error}). Choose others."
            ) from error

    def _derivative(self, name: str) -> Expression:
        return _Difference(self, name, self.inputs)


@dataclass(frozen=True, eq=False)
class _Difference(Expression):
    inner: Expression
    name: str
    inputs: Mapping[str, Variable]

    def parts(self) -> tuple[Expression, ...]:
        return (self.inner,)

    def value(self, scope: Scope) -> Any:
        moments, x = self.inputs[self.name].moments, scope[self.name]
        assert moments is not None
        spread = moments.sd(2, ddof=0)
        step = 1e-4 * np.clip(np.abs(x), 1e-3 * spread, spread)
        below, near_below, here, near_above, above = (
            self.inner.value({**scope, self.name: x + share * step}) for share in (-1, -0.5, 0, 0.5, 1)
        )
        wide, narrow = (above - below) / (2 * step), (near_above - near_below) / step
        # Across a jump the quotient doubles as the step halves. There, and at the edge of the domain, use one side.
        forward, backward = (above - here) / step, (here - below) / step
        one_sided = np.where(np.isnan(backward) | (np.abs(forward) < np.abs(backward)), forward, backward)
        return np.where(np.abs(narrow - wide) <= 0.1 * np.abs(narrow), (4 * narrow - wide) / 3, one_sided)

    def _derivative(self, name: str) -> Expression:
        return _Difference(self, name, self.inputs)
