"""All that the engine knows of a model: what it predicts on a block, and products with the Jacobian of that."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments
from slopewise.data.rows import Rows
from slopewise.data.variables import Variable
from slopewise.families.equations import Quantity
from slopewise.predictors.scenarios import UNCHANGED, Scenarios


@dataclass(frozen=True)
class Target:
    """The name of a quantity. It holds no formula, so a refit in a simpler family can be asked for the same one."""

    name: str = "response"  # as `type=` has it
    counts: tuple[int | str, ...] = ()
    form: Literal["value", "logarithm", "complement"] = "value"
    equation: int | None = None  # in place of the name: the linear predictors of this equation


RESPONSE, LINK = Target(), Target("link")


class Jacobian(ABC):
    """The derivatives of a block's predictions in the parameters. It is never spelt out row by row."""

    @abstractmethod
    def scaled(self, factor: Array) -> "Jacobian":
        """Of the predictions times `factor`, which is (outcomes|1, scenarios|1, rows|1)."""

    @abstractmethod
    def add_sums(self, weights: Array | None, segments: Segments, into: Array) -> None:
        """Adds its sums over rows, weighted by (rows,), into (segments, scenarios|1, outcomes, parameters).

        Where that has one place for several scenarios, they are summed too.
        """

    @abstractmethod
    def along(self, directions: Any) -> Array:
        """(outcomes, directions, rows|1), summed over scenarios. `directions` come from `Predictor.directions`."""


class BlockPredictor(ABC):
    """A predictor on one block. Calls that follow each other share what they can."""

    @abstractmethod
    def predict(
        self, scenarios: Scenarios, target: Target, wrt: Sequence[str], *, with_jacobian: bool
    ) -> tuple[Array, Jacobian | None]:
        """The target, or its derivative in the one or two variables `wrt`: (outcomes, ..., scenarios|1, rows|1)."""

    def sum_plain_slopes(
        self, scenario: Scenarios, target: Target, names: Sequence[str], weights: Array | None, segments: Segments
    ) -> Array:
        """(segments, names, outcomes, 1 + parameters): for `Predictor.plain_slopes`, each sum and its gradient."""
        raise NotImplementedError

    def sum_shifts(
        self, scenarios: Scenarios, target: Target, weights: Array | None, segments: Segments
    ) -> tuple[Array, Array] | None:
        """If the sums under many of the scenarios can be had from a few: their positions, (many,), and each sum with
        its gradient, (segments, many, outcomes, 1 + parameters)."""
        return None


class Predictor(ABC):
    parameters: Array  # (parameters,)
    is_black_box = False  # it can only be called: it has no parameters, and no derivatives

    @property
    @abstractmethod
    def variables(self) -> Mapping[str, Variable]: ...

    @property
    @abstractmethod
    def explanatory(self) -> tuple[str, ...]:
        """The variables whose effects are reported by default: all but those of offsets."""

    @abstractmethod
    def quantity(self, target: Target) -> Quantity:
        """Refuses a target that the model does not have."""

    @abstractmethod
    def on(self, block: Block, draws: Array | None = None) -> BlockPredictor:
        """At its own parameters, or at each of the (parameters, draws), which adds that axis to predictions."""

    def values(self, block: Block, target: Target = RESPONSE) -> Array:
        """(outcomes, rows|1): for the rows as they are, with no Jacobian."""
        return self.on(block).predict(UNCHANGED, target, (), with_jacobian=False)[0][:, 0]

    @abstractmethod
    def directions(self, changes: Array) -> Any:
        """(parameters, directions) in the form that `Jacobian.along` takes."""

    def moved(self, changes: Array) -> Array:
        """(parameters, draws): its own after normal `changes` of that shape, to first order."""
        return self.parameters[:, None] + changes

    @abstractmethod
    def block_rows(self, depth: int) -> int:
        """How many rows to take at once, if `depth` arrays of that length are held for each linear predictor."""

    def answering(self) -> AbstractContextManager[None]:
        """Holds for as long as a question is being answered."""
        return nullcontext()

    @property
    def unheeded(self) -> Collection[str]:
        """The variables that change no prediction. They may be asked about, but are not shown unasked."""
        return ()

    @property
    def optional(self) -> Sequence[str]:
        """The variables that may be missing in new rows, and that `completed` reads."""
        return ()

    def is_new(self, block: Block, provided: Collection[str]) -> Mapping[str, Array]:
        """For each grouping whose effects it uses, (rows,): whether the fit lacked a row's group.

        It leaves out groupings by the variables `provided`, which will be set later.
        """
        return {}

    def completed(self, rows: Rows, provided: Collection[str]) -> Rows:
        """New rows, with whatever else it needs of their source. The variables `provided` will be set later."""
        return rows

    def plain_slopes(self, names: Sequence[str]) -> Sequence[str]:
        """Those of the variables whose average slopes, or changes `OneAtATime`, are cheaper to sum together."""
        return ()

    @property
    def is_estimable(self) -> bool:
        """Whether the data settle everything that it can predict."""
        return True

    def estimable(self, values: Array, gradients: Array, is_linear: bool) -> tuple[Array, Array]:
        """The values (...) as far as the data settle them, and which have no error. `gradients`: (..., parameters)."""
        return values, np.zeros(values.shape, dtype=bool)
