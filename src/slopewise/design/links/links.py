"""The links among a model's predictors, and what else changes when one of them is set."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block, Shares
from slopewise.data.variables import Variable
from slopewise.design.expressions import ZERO, Expression, Scope
from slopewise.design.terms import Numeric, Term
from slopewise.errors import SlopewiseError
from slopewise.notes import Note


@dataclass(frozen=True, eq=False)
class Derived:
    """A column that is a function of others. Those, its roots, are not derived themselves."""

    variable: Variable
    expression: Expression

    @property
    def roots(self) -> frozenset[str]:
        return self.expression.variables

    def value(self, scope: Scope) -> Any:
        """(scenarios|1, rows|1), as blocks hold the variable. Raises `Undefined` as a term of the formula would."""
        values = Numeric(self.variable.name, self.expression).values(scope)[0]
        if self.variable.kind != "factor":
            return values
        second = values if self.variable.levels[1] else 1 - values  # the share of the second of its two levels
        return Shares(np.array([1 - second, second])) if (second % 1).any() else second.astype(np.intp)

    def disagreements(self, block: Block) -> int:
        """The rows whose own value is further from the function's than any rounding would put it."""
        variable, own = self.variable, block.columns[self.variable.name]
        own = switched(variable, own) if variable.is_discrete else own
        spread = variable.moments.high - variable.moments.low if variable.moments else 1
        return int((~(np.abs(own - self.expression.value(block.columns)) <= 0.01 * spread)).sum())


@dataclass(frozen=True, eq=False)
class Dummies:
    """Columns of 0 and 1, or false and true, that code one factor."""

    members: tuple[Variable, ...]
    is_complete: bool  # every row has one of them, so the first serves as the reference

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(member.name for member in self.members)

    def rest(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """The other members, once any is set. They are cleared, except that a complete set always sums to 1."""
        own = [switched(member, given[member.name]) for member in self.members if member.name in given]
        others = [member for member in self.members if member.name not in given]
        if not own or not others:
            return {}
        total = functools.reduce(np.add, own)
        values = [np.zeros_like(total)] * len(others)
        if self.is_complete:
            values[0] = np.maximum(1 - total, 0)
        return {member.name: switched(member, value) for member, value in zip(others, values, strict=True)}

    def levels(self) -> dict[str, Array]:
        """Each member's (levels,) values, at every level of the factor in turn."""
        table = np.eye(len(self.members) + 1)[1:, int(self.is_complete) :]
        return {member.name: switched(member, row) for member, row in zip(self.members, table, strict=True)}


def switched(dummy: Variable, values: Array) -> Array:
    """From a dummy's codes to 0 and 1, or back: they differ only where true is the first level."""
    return values if dummy.levels[1] else 1 - values


@dataclass(frozen=True, eq=False)
class Links:
    derived: Mapping[str, Derived] = field(default_factory=dict)
    factors: tuple[Dummies, ...] = ()
    notes: tuple[Note, ...] = ()
    were_sought: bool = False

    @functools.cached_property
    def unlisted(self) -> frozenset[str]:
        """The predictors that have no row in default results."""
        return frozenset([*self.derived, *(each.names[0] for each in self.factors if each.is_complete)])

    @functools.cached_property
    def roots(self) -> frozenset[str]:
        return frozenset().union(*(link.roots for link in self.derived.values()))

    def behind(self, names: Iterable[str]) -> set[str]:
        """With each derived column replaced by its roots."""
        return {root for name in names for root in (self.derived[name].roots if name in self.derived else [name])}

    def siblings(self, names: Collection[str]) -> list[str]:
        """The other dummies of the factors that these belong to."""
        touched = (each.names for each in self.factors if any(name in names for name in each.names))
        return [name for members in touched for name in members if name not in names]

    def following(self, names: Collection[str], held: Collection[str] = ()) -> list[str]:
        """The derived columns that change with these, unless they are `held`."""
        return [name for name, link in self.derived.items() if name not in held and not link.roots.isdisjoint(names)]

    def moved_by(self, names: Collection[str]) -> list[str]:
        """These, and all that change with them."""
        direct = [*names, *self.siblings(names)]
        return direct + self.following(direct, direct)

    def cleared(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """The values given, with the other dummies of any factor among them."""
        return {**given, **{name: values for each in self.factors for name, values in each.rest(given).items()}}

    def filled(self, names: Collection[str], block: Block) -> Block:
        """With these derived columns worked out from their roots."""
        columns: dict[str, Array | Shares] = {}
        for name in names:
            values = self.derived[name].value(block.columns)
            if not isinstance(values, Shares):
                columns[name] = np.broadcast_to(values[0], block.size)
            elif np.ptp(values.values, axis=-1).any():  # a block holds one set of shares for all its rows
                raise SlopewiseError(
                    f"{name} is true or false, and would be a different share in each row. Make it a column of 0 and 1."
                )
            else:
                columns[name] = Shares(values.values[:, 0, 0])
        return block.with_columns(columns)

    def derivatives(self, term: Term, name: str, held: Collection[str] = ()) -> Iterator[Term]:
        """The terms of a term's total derivative: its own, and by the chain rule those through derived columns."""
        yield from term.derivatives(name)
        for through in self.following([name], held) if name in self.roots else ():
            if through in term.variables and (inner := self.derived[through].expression.derivative(name)) != ZERO:
                slope = Numeric(f"The slope of {through}", inner)
                yield from (Term(own.factors, (*own.numerics, slope), own.slots) for own in term.derivatives(through))


UNLINKED = Links()
