"""Least squares on log(y + shift), read as a model of y by Duan's (1983) smearing: E(y) = s exp(eta) - shift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Contributions, Start
from slopewise.families.equations import Equation, Intercept, Quantity, Ratio
from slopewise.families.linear import Linear
from slopewise.families.responses import Differentiated, LinkScale


@dataclass(frozen=True)
class LogLinear(Linear):
    """The smearing factor s is the mean of the unlogged residuals. Its estimating equation joins the scores."""

    rate: float = 1.0  # the natural logarithm of the base
    shift: float = 0.0  # what was added to the outcome before the logarithm

    @property
    def equations(self) -> tuple[Equation, ...]:
        return Equation("mean"), Equation("smearing", None, intercept=Intercept.MOMENT)

    def mean(self, eta: Taylor, smearing: Taylor) -> Taylor:
        return smearing * autodiff.exp(eta * self.rate) - self.shift

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {
            "response": Quantity(Differentiated(self.mean), "any" if self.shift else "positive"),
            "link": Quantity(LinkScale(), phrase="log scale of {}"),
        }

    @property
    def ratio(self) -> Ratio:
        return Ratio("mean", f"mean of {self.shift:g} plus {{}}" if self.shift else "mean {}", factor=self.rate)

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        residual, smearing = y - eta[0][0], eta[1][0]
        unlogged, ones = np.exp(np.minimum(self.rate * residual, 300)), np.ones(len(y))
        curvature = np.array([[ones, 0 * ones], [self.rate * unlogged, ones]])
        return Contributions(-0.5 * residual**2, np.array([residual, unlogged - smearing]), curvature)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[y, 1.0]]

    def observed(self, y: Array) -> Array:
        return np.exp(self.rate * y)[None] - self.shift


def smearing_error(squares: Array, sums: Array, weight: float, nobs: int) -> tuple[Array, float]:
    """The smearing factor's regression on the other parameters, and the variance that this leaves.

    The residuals are taken as alike in every row. `squares` is (2, 2), the weighted products of the two scores, and
    `sums` is (2, parameters): the weighted sums of the columns, plain and times the second score's curvature in eta.
    """
    slope = squares[0, 1] / squares[0, 0]
    return (slope * sums[0] - sums[1]) / weight, max(squares[1, 1] - slope * squares[0, 1], 0) / weight / nobs
