"""The predictors as the search sees them: plain columns of numbers, in some of the rows."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, concatenate
from slopewise.data.sample import Sample
from slopewise.data.variables import Variable
from slopewise.design.expressions import ByLevel, Column, Expression, Scope
from slopewise.runtime.chance import apart_from_data
from slopewise.sources.table import level_text

_MOST_LEVELS = 20  # of a factor whose levels may be parts of products
_SEARCHED_ROWS = 500
_FEW = 8  # rows in which a column differs from its usual value
_SINGLE = 5e-7  # the relative error of a few operations in single precision


@dataclass(frozen=True)
class Rounding:
    """How a file may have rounded a column: to decimals, to significant digits, or to single precision."""

    decimals: int | None = None
    digits: int | None = None

    @classmethod
    def of(cls, values: Array) -> "Rounding":
        values = np.abs(values[values != 0])

        def is_whole(scaled: Array) -> bool:
            return bool((np.abs(scaled - np.rint(scaled)) <= np.minimum(1.2e-7 * scaled, 0.1)).all())

        leading = values / 10.0 ** np.floor(np.log10(values))
        return cls(
            next((places for places in range(9) if is_whole(values * 10.0**places)), None),
            next((digits for digits in range(3, 7) if is_whole(leading * 10.0 ** (digits - 1))), None),
        )

    def error(self, values: Array) -> Array:
        """The most by which each of the (rows,) may be off."""
        size, half = np.abs(values), 0.0 if self.decimals is None else 0.5 * 10.0**-self.decimals
        if self.digits is None:
            return half + _SINGLE * size
        return np.maximum(half, 5 * 10.0 ** (np.floor(np.log10(size + 1e-300)) - self.digits)) + _SINGLE * size


@dataclass(frozen=True, eq=False)
class Feature:
    """A number, a 0/1 column, or whether a factor is at one level."""

    variable: Variable
    label: str
    expression: Expression
    position: int  # of its variable in the formula
    values: Array  # (rows,), in those that are searched

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def is_indicator(self) -> bool:
        return self.variable.is_discrete

    @property
    def is_dummy(self) -> bool:
        return _is_dummy(self.variable)

    @property
    def is_whole(self) -> bool:
        """As counts and ages are. A large enough number is whole whatever it measures."""
        return self.rounding.decimals == 0 and np.abs(self.values).max() < 1e6

    @functools.cached_property
    def rounding(self) -> Rounding:
        return Rounding.of(self.values)

    def on(self, scope: Scope) -> Array:
        """(rows,)."""
        return np.ravel(self.expression.value(scope))


def _is_dummy(variable: Variable) -> bool:
    return len(variable.levels) == 2 and set(variable.levels) == {0, 1}


def _expressions(variable: Variable) -> dict[str, Expression]:
    name, levels = variable.name, variable.levels
    if variable.kind != "factor":
        return {name: Column(name)} if variable.moments and variable.moments.low < variable.moments.high else {}
    if _is_dummy(variable):
        return {name: ByLevel(name, np.array(levels, dtype=float))}
    codes = range(1 if len(levels) == 2 else 0, len(levels)) if len(levels) <= _MOST_LEVELS else ()
    return {f"({name} = {level_text(levels[code])})": ByLevel(name, np.eye(len(levels))[code]) for code in codes}


def _unusual_rows(usual: Mapping[str, float], names: Sequence[str], block: Block) -> list[Block]:
    found = [np.flatnonzero(block.columns[name] != value) for name, value in usual.items()]
    rows = np.unique(np.concatenate([own[:: 1 + len(own) // (2 * _FEW)] for own in found]))
    return [Block({name: block.columns[name][rows] for name in names}, len(rows))]


def searched_rows(sample: Sample, names: Sequence[str]) -> Block:
    """Some hundreds, with more for any column that hardly varies in them, such as a rare dummy."""
    glimpse = Block({name: sample.glimpse[name] for name in names}, len(sample.glimpse[names[0]]))
    wanted = max(_SEARCHED_ROWS, len(names) * 3 // 2)
    if glimpse.size > 2 * wanted:
        glimpse = glimpse.take(apart_from_data().choice(glimpse.size, wanted, replace=False))
    if glimpse.size == sample.rows.size:
        return glimpse
    values = np.array(list(glimpse.columns.values()))
    middle = np.partition(values, glimpse.size // 2, axis=1)[:, glimpse.size // 2]
    is_rare = (values != middle[:, None]).sum(axis=1) < _FEW
    if not (usual := {names[index]: middle[index] for index in np.flatnonzero(is_rare).tolist()}):
        return glimpse
    more = concatenate(sample.rows.reduce(functools.partial(_unusual_rows, usual, names), block_rows=1 << 18))
    return concatenate([glimpse, more.take(slice(None, None, 1 + more.size // (4 * wanted)))])


def features_of(sample: Sample, names: Sequence[str]) -> tuple[list[Feature], Scope]:
    """With the rows that are searched."""
    each = {name: own for name in names if (own := _expressions(sample.variables[name]))}
    if len(each) < 2:
        return [], {}
    columns = searched_rows(sample, list(each)).columns
    return [
        Feature(sample.variables[name], label, expression, position, np.ravel(expression.value(columns)))
        for position, (name, own) in enumerate(each.items())
        for label, expression in own.items()
    ], columns
