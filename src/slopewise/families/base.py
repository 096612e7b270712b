"""What the fitting code and the predictor ask of a family.

Throughout, `y` and `weights` are (rows,), and `eta` has (predictors, rows|1) for each equation.
The other files of this folder follow the shapes that are stated here.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.equations import Boundary, Equation, Quantity, Ratio
from slopewise.families.links import Link
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.sources.table import Level

Start = Sequence[Array | float]
"""For each equation, rough linear predictors: (predictors|1, rows), (rows,) or a number."""


class Contributions(NamedTuple):
    """Each row's log likelihood, up to `Family.constant`, and its derivatives in the linear predictors."""

    objective: Array  # (rows,)
    score: Array  # (all predictors, rows)
    curvature: Array  # (all predictors, all predictors, rows): minus the derivative of the score


def diagonal(entries: Array) -> Array:
    """(all predictors, rows) to (all predictors, all predictors, rows)."""
    return np.eye(len(entries))[..., None] * entries


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood for one row, in terms of linear predictors, and the quantities that it predicts."""

    name: ClassVar[str]
    title: ClassVar[str]
    outcome_kind: ClassVar[Literal["binary", "categories", "ordered", "number"]] = "number"
    requirement: ClassVar[str] = "numbers"  # of the outcome, in words; `admits` checks it
    needs_whole_numbers: ClassVar[bool] = False
    link: ClassVar[Link | None] = None  # of a model with an S-shaped curve
    has_dispersion: ClassVar[bool] = False  # which is not among the parameters, but follows from the residuals
    is_least_squares: ClassVar[bool] = False
    has_density: ClassVar[bool] = False  # and not a probability, for some outcomes, so most pseudo R² mean nothing
    is_in_parts: ClassVar[bool] = False  # its coefficients are listed by equation

    levels: tuple[Level, ...] = ()  # of an outcome with three or more

    # Every family defines these three.

    @property
    @abstractmethod
    def quantities(self) -> dict[str, Quantity]:
        """By the names that `type=` takes: "response", "link" and any others."""

    @abstractmethod
    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions: ...

    @abstractmethod
    def starts(self, y: Array, weights: Array) -> list[Start]:
        """Regressed on the designs, each gives coefficients to climb from. Several say that there may be several
        peaks."""

    # These have defaults.

    @property
    def equations(self) -> tuple[Equation, ...]:
        return (Equation("mean"),)

    @property
    def ratio(self) -> Ratio | None:
        """For `odds_ratios` and `percent_changes`."""
        return None

    def admits(self, low: float, high: float) -> bool:
        """Whether an outcome with this range is as `requirement` says."""
        return True

    def constant(self, y: Array) -> Array:
        """The part of each row's log likelihood that no parameter touches."""
        return np.zeros_like(y)

    def log_likelihood(self, objective: float, constant: float, nobs: float) -> float:
        """From the sums over rows, with any dispersion at its most likely value."""
        return objective + constant

    def observed(self, y: Array) -> Array:
        """The outcomes on the scale of the response: (outcomes, rows)."""
        return (y == np.arange(len(self.levels))[:, None]) * 1.0 if self.levels else y[None]

    def distribution(self, fit: RowFit) -> RowDistribution:
        """For the residuals of a single outcome. By default they are null."""
        return RowDistribution()

    def fisher_weights(self, eta: Sequence[Array]) -> Array | None:
        """(rows,): the expected curvature in the first equation, if leverages can be had from that alone."""
        return None

    def with_option(self, argument: str) -> "Family | None":
        """This family with an equation for that argument of `fit`, such as "scale"; None if it can have none."""
        return self if any(equation.argument == argument for equation in self.equations) else None

    def count_probabilities(self, counts: Sequence[int | str]) -> Quantity | None:
        return None

    def objection(self, eta: Sequence[Array]) -> tuple[Array, str] | None:
        """The rows, as (rows,) truth values, for which a fit is no proper model; and the refusal."""
        return None

    # These describe where the likelihood has no peak.

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        return ()

    def simpler(self, boundary: Boundary) -> "Family":
        """What this family becomes when the boundary holds in every row. Equations keep their keys."""
        raise NotImplementedError

    def sides(self, push: Array) -> Array:
        """Which predictors are at minus or plus infinity, given how fast each runs. Both are (all predictors, ...)."""
        return np.sign(push)

    def bearing(self, y: Array, sides: Array) -> Array:
        """A stand-in for the curvature with the same null space: the changes of eta that a row cannot tell of.

        `sides` is (all predictors, rows), and the result (all predictors, all predictors, rows).
        """
        return diagonal(sides == 0)


class DifferentiatedFamily(Family):
    """A family that writes its log density as a formula, and leaves the derivatives to `autodiff`."""

    @abstractmethod
    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        """Up to `constant`. There is one `eta` for each linear predictor."""

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        predictors = autodiff.variables(eta, order=2)
        found, count = self.log_density(y, *predictors), len(predictors)
        score, curvature = np.zeros((count, len(y))), np.zeros((count, count, len(y)))
        for first in range(count):
            if (slope := found.derivative(first)) is not None:
                score[first] = slope
        for first, second in itertools.combinations_with_replacement(range(count), 2):
            if (bend := found.derivative(first, second)) is not None:
                curvature[first, second] = curvature[second, first] = -bend
        return Contributions(found.value, score, curvature)


class WithoutLikelihood(Family):
    """It only says what is predicted. Another library, or the user's own code, fits it."""

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        raise NotImplementedError

    def starts(self, y: Array, weights: Array) -> list[Start]:
        raise NotImplementedError
