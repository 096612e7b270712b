"""The parts that a family is described with: its equations, what it predicts, and its boundaries."""

import enum
from dataclasses import dataclass
from typing import Literal

import numpy as np

from slopewise.arrays import Array
from slopewise.families.responses import Response
from slopewise.sources.table import Level

Support = Literal["probability", "positive", "any"]
GREATEST_LOG_SHAPE = 15.0  # of a gamma or a beta, whose spread is then 0.05% of its mean; rounding soon hides a peak


class Intercept(enum.Enum):
    """What an equation's intercept is, and so how the table of coefficients quotes it."""

    ORDINARY = enum.auto()
    LOGARITHM = enum.auto()  # of a positive parameter, which is quoted itself, under the equation's name
    PARAMETER = enum.auto()  # an ancillary of either sign, which is quoted under the equation's name
    CUT_POINT = enum.auto()  # minus a cut point, which is quoted under its label
    ABSORBED = enum.auto()  # none: the cut points take its place
    UNIT = enum.auto()  # none: in a log scale it only sets the unit of the other equations' coefficients
    MOMENT = enum.auto()  # a mean that is taken after the fit. It is not in the likelihood, and is not quoted


ANCILLARY = (Intercept.LOGARITHM, Intercept.PARAMETER)


@dataclass(frozen=True)
class Equation:
    """Linear predictors that share a design. An ancillary parameter is an equation with only an intercept."""

    name: str
    argument: str | None = "formula"  # of `fit`, which gives its terms; None for an intercept alone
    labels: tuple[Level, ...] = (None,)  # one for each linear predictor
    intercept: Intercept = Intercept.ORDINARY
    largest_step: float = np.inf  # of Newton's method, where a long one can leave the region that it describes

    @property
    def has_intercept(self) -> bool:
        return self.intercept not in (Intercept.ABSORBED, Intercept.UNIT)

    @property
    def key(self) -> str:
        """What it is known by in a simpler family too, where "count" may have become "mean"."""
        return self.argument or self.name


def positive_parameter(name: str) -> Equation:
    return Equation(name, None, intercept=Intercept.LOGARITHM, largest_step=2.0)


@dataclass(frozen=True)
class Quantity:
    """Something that a model predicts."""

    response: Response
    support: Support = "any"
    phrase: str | None = None  # such as "log-odds of {}"; by default the outcome's probability or expected value
    outcomes: tuple[Level, ...] = (None,)
    is_plural: bool = False  # the phrase takes "are"


@dataclass(frozen=True)
class Ratio:
    """What exp(`factor` times a difference in the quantity `log_of`) is a ratio of."""

    kind: Literal["odds", "mean"]
    phrase: str
    log_of: str = "link"
    factor: float = 1.0


ODDS, MEAN = Ratio("odds", "odds of {}"), Ratio("mean", "mean {}")


@dataclass(frozen=True)
class Outcomes:
    """The outcomes from `low` to `high` or, with `outside`, all the others."""

    low: float
    high: float
    outside: bool = False

    def hold(self, y: Array) -> Array:
        return ((y >= self.low) & (y <= self.high)) != self.outside


ZEROS, NONZEROS, NO_OUTCOMES = Outcomes(0, 0), Outcomes(0, 0, outside=True), Outcomes(1, 0)


@dataclass(frozen=True)
class Boundary:
    """A way for an equation to run to infinity, in some rows or in all, with the likelihood rising all the way."""

    equation: int
    direction: tuple[float, ...]  # one entry for each of its linear predictors
    suits: Outcomes  # those whose likelihood rises that way, whatever the other parameters are
    finding: str  # for the note, with {rows}, {outcome} and {event}
    rivals: object = None  # boundaries that share this label cannot all hold in one row
    reached_at: float | None = None  # for one that a fit can reach with other outcomes too: how far out that is
    simpler: str | None = None  # if it holds in every row, the note on the family that `Family.simpler` gives
