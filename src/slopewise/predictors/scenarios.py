"""Settings of the variables, laid over the rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.design.links.links import UNLINKED, Links
from slopewise.errors import listing


class Move(NamedTuple):
    """One scenario, which takes a variable from x to x * factor + step."""

    variable: str
    factor: float
    step: float
    beside: tuple[tuple[str, float], ...]  # the other variables that it sets, with their values


@dataclass(frozen=True, eq=False)
class Scenarios:
    """Scenario s sets each variable to `fixed[name][s]`, and then moves it from x to x * factor[s] + step[s]."""

    count: int = 1
    fixed: Mapping[str, Array] = field(default_factory=dict)  # each (scenarios,)
    moves: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)  # the factors and the steps

    @property
    def names(self) -> list[str]:
        return list({**self.fixed, **self.moves})

    def __call__(self, block: Block, links: Links = UNLINKED) -> Mapping[str, Any]:
        """The block's columns, with those that change as (scenarios, rows|1).

        Derived columns follow their roots, unless they are set themselves. A move of one starts from there.
        """
        scope = {**block.columns, **{name: values[:, None] for name, values in links.cleared(self.fixed).items()}}

        def move(names: Iterable[str]) -> None:
            for name in names:
                factor, step = self.moves[name]
                scope[name] = scope[name] * factor[:, None] + step[:, None]

        move(name for name in self.moves if name not in links.derived)
        for name, (factor, step) in self.moves.items():  # a factor of 0 sets a dummy, which clears the rest
            for other, values in links.cleared({name: step}).items():
                if other not in self.moves:
                    scope[other] = np.where(factor[:, None] == 0, values[:, None], scope[other])
        for name in links.following([*self.names, *links.siblings(self.names)], self.fixed):
            scope[name] = links.derived[name].value(scope)
        move(name for name in self.moves if name in links.derived)
        return scope

    def __str__(self) -> str:
        return listing(self.names)

    def as_moves(self, name: str) -> list[Move]:
        """Of scenarios that either set or move this variable, and move no other."""
        factors, steps = self.moves.get(name) or (np.zeros(self.count), self.fixed[name])
        others = {other: values.tolist() for other, values in self.fixed.items() if other != name}
        return [
            Move(name, factor, step, tuple((other, values[index]) for other, values in others.items()))
            for index, (factor, step) in enumerate(zip(factors.tolist(), steps.tolist(), strict=True))
        ]

    def take(self, index: Array) -> "Scenarios":
        """Those at the positions `index`, which is (new scenarios,)."""
        if self.count == len(index) == 1:
            return self
        moves = {name: (factor[index], step[index]) for name, (factor, step) in self.moves.items()}
        return Scenarios(len(index), {name: values[index] for name, values in self.fixed.items()}, moves)

    def crossed(self, inner: "Scenarios") -> "Scenarios":
        """Each of these with each of `inner`, which varies fastest, and yields where both set a variable."""
        if not self.names:
            return inner
        if not inner.names:
            return self
        first, second = np.divmod(np.arange(self.count * inner.count), inner.count)
        outer, inner = self.take(first), inner.take(second)
        return Scenarios(len(first), {**inner.fixed, **outer.fixed}, {**inner.moves, **outer.moves})


@dataclass(frozen=True, eq=False)
class OneAtATime(Scenarios):
    """Scenario s sets what is `fixed`, and moves `variables[s]` from x to x * factors[s] + steps[s].

    They are among `Predictor.plain_slopes`, so a predictor adds each move to its sum without building a column.
    """

    variables: tuple[str, ...] = field(kw_only=True)
    factors: Array = field(kw_only=True)  # (scenarios,)
    steps: Array = field(kw_only=True)  # (scenarios,)

    @classmethod
    def of(cls, moves: Sequence[Move]) -> "OneAtATime":
        variables, factors, steps, beside = zip(*moves, strict=True)
        fixed = {name: np.array([dict(own)[name] for own in beside]) for name, _ in beside[0]}
        return cls(len(moves), fixed, variables=variables, factors=np.array(factors), steps=np.array(steps))

    def changes(self, block: Block) -> Array:
        """(scenarios, rows|1): of each one's variable."""
        if (self.factors == 1).all():
            return self.steps[:, None]
        changes = np.array([block.columns[name] for name in self.variables], dtype=float)
        changes *= self.factors[:, None] - 1
        changes += self.steps[:, None]
        return changes


UNCHANGED = Scenarios()
