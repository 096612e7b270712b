"""What a question asks for, as a value: scenarios, what is done with them, and over which rows."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import Rows
from slopewise.errors import listing
from slopewise.estimates.combinations import Combination
from slopewise.families.response import Response


@dataclass(frozen=True, eq=False)
class Scenarios:
    """Overlays on the rows. Scenario s sets each `fixed[name][s]`, and then moves x to x * factor[s] + step[s]."""

    count: int = 1
    fixed: Mapping[str, Array] = field(default_factory=dict)
    moves: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list({**self.fixed, **self.moves})

    def __call__(self, block: Block) -> Mapping[str, Any]:
        scope = {**block.columns, **{name: values[:, None] for name, values in self.fixed.items()}}
        for name, (factor, step) in self.moves.items():
            scope[name] = scope[name] * factor[:, None] + step[:, None]
        return scope

    def __str__(self) -> str:
        return listing(self.names)

    def take(self, index: Array) -> "Scenarios":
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
class Effect:
    """The response, or its derivative in `wrt`, under scenarios; each row of `inputs` combines some into an output."""

    scenarios: Scenarios
    response: Response
    inputs: Array
    combination: Combination
    wrt: tuple[str, ...] = ()
    times: str | None = None  # a variable that multiplies each row's result, as it stands in the last scenario
    per_row: bool = False  # combine before averaging, not after

    def output(self, index: int) -> "Effect":
        """One output alone, combined row by row."""
        own = self.inputs[index]
        return dataclasses.replace(
            self, scenarios=self.scenarios.take(own), inputs=np.arange(len(own))[None], per_row=True
        )


@dataclass(frozen=True, eq=False)
class Population:
    rows: Rows  # one for each data row, with any GROUP and SHARE columns
    merged: Rows  # rows with the same weighted sums, and perhaps far fewer
    groups: int | None = None  # how many values GROUP can take
    is_sample: bool = False


@dataclass(frozen=True, eq=False)
class Estimand:
    effects: tuple[Effect, ...]
    population: Population
    outcomes: int

    @property
    def outputs(self) -> int:
        return sum(len(effect.inputs) for effect in self.effects)
