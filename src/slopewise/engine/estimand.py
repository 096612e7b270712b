"""What a question asks for, as a value: scenarios, what is done with them, and over which rows."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.rows import Rows
from slopewise.estimates.combinations import Combination
from slopewise.predictors.base import Target
from slopewise.predictors.scenarios import Scenarios


@dataclass(frozen=True, eq=False)
class Effect:
    """A target, or its derivative in `wrt`, under scenarios. Each output combines some of the scenarios."""

    scenarios: Scenarios
    target: Target
    inputs: Array  # (outputs, k): the scenarios that each combines
    combination: Combination
    wrt: tuple[str, ...] = ()
    times: str | None = None  # a variable that multiplies each row's result, as it stands in the last scenario
    per_row: bool = False  # combine before averaging, not after
    with_complements: bool = False  # the combination takes the k probabilities, and then one less each

    @property
    def targets(self) -> list[Target]:
        if not self.with_complements:
            return [self.target]
        return [self.target, dataclasses.replace(self.target, form="complement")]

    @property
    def compares_two(self) -> bool:
        return self.inputs.shape[1] == 2 and not self.wrt

    @property
    def width(self) -> int:
        """How many values it has for each row and outcome, before anything is averaged."""
        return 1 if self.per_row else self.scenarios.count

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
    with_outside: Rows | None = None  # under `where`: all the rows, with those that are averaged marked INSIDE

    @property
    def whole(self) -> Rows:
        """The rows that were sampled. Those outside `where` still move an average, through the parameters."""
        return self.with_outside or self.rows


@dataclass(frozen=True, eq=False)
class Estimand:
    effects: tuple[Effect, ...]
    population: Population
    outcomes: int

    @property
    def outputs(self) -> int:
        return sum(len(effect.inputs) for effect in self.effects)

    def single_outputs(self) -> list[Effect]:
        return [effect.output(index) for effect in self.effects for index in range(len(effect.inputs))]
