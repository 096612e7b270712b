"""What the fitting code and the engine ask of a family."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.families.links import Link
from slopewise.families.response import Response
from slopewise.sources.table import Level


class Contributions(NamedTuple):
    """Each row's log likelihood, up to `Family.constant`, and its derivatives in the Z predictors and ancillaries."""

    objective: Array  # (rows,)
    score: Array  # (Z, rows)
    curvature: Array  # (Z, Z, rows): minus the derivative of the score


class Ratio(NamedTuple):
    """What exp(`factor` times a difference on the link scale) is a ratio of."""

    of: str
    factor: float = 1.0


@dataclass(frozen=True)
class Family(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    response: ClassVar[Response]
    outcome_kind: ClassVar[Literal["binary", "categories", "ordered", "number"]] = "number"
    support: ClassVar[Literal["probability", "positive", "any"]] = "any"  # of predictions
    units: ClassVar[str] = "linear predictor"  # of the link scale
    link: ClassVar[Link | None] = None
    ratio: ClassVar[Ratio | None] = None
    boundaries: ClassVar[tuple[float, ...]] = ()  # outcomes that only an infinite predictor fits exactly
    has_dispersion: ClassVar[bool] = False
    assumes_variance: ClassVar[bool] = False  # counts often vary more than it says, which deserves a note
    is_least_squares: ClassVar[bool] = False
    has_cut_points: ClassVar[bool] = False  # which take the place of the intercept
    largest_extra_step: ClassVar[float] = np.inf
    extra_follows_fit: ClassVar[bool] = False  # the ancillary is solved for afterwards, and is not in the likelihood
    requirement: ClassVar[str] = "numbers"

    levels: tuple[Level, ...] = ()  # of an outcome with three or more

    @property
    def equations(self) -> tuple[Level, ...]:
        """A label for each linear predictor."""
        return (None,)

    @property
    def extra_names(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        """`eta` is (E, rows)."""

    def admits(self, low: float, high: float) -> bool:
        """Whether an outcome with this range is as `requirement` says."""
        return True

    def rough_predictor(self, y: Array) -> Array:
        """Regressed on the design, this gives the coefficients to start from."""
        return np.zeros_like(y)

    def first_extra(self, shares: Array) -> Array:
        """Where the ancillaries start, given the shares of the outcome's levels if it has any."""
        return np.zeros(len(self.extra_names))

    def reported(self, extra: Array) -> tuple[Array, Array]:
        """The ancillaries as people quote them, and the derivatives of that."""
        return extra, np.ones(len(extra))

    def collapsed(self, extra: Array) -> "Family | None":
        """The simpler family that this one has become, once an ancillary has run to its boundary."""
        return None

    def expected_curvature(self, eta: Array, extra: Array) -> Array | None:
        """Fisher's weight of each row, from which leverages follow; None unless there is a single equation."""
        return None

    def as_response(self, y: Array) -> Array:
        """Observed outcomes on the scale of predictions: (outcomes, rows)."""
        return (y == np.arange(len(self.levels))[:, None]) * 1.0 if self.levels else y[None]

    def constant(self, y: Array) -> Array:
        """The part of each row's log likelihood that no parameter touches."""
        return np.zeros_like(y)

    def log_likelihood(self, objective: float, constant: float, nobs: float) -> float:
        """From the sums over rows, with any dispersion at its most likely value."""
        return objective + constant
