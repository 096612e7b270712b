"""What zero-inflated and hurdle models share: a logit for a zero, beside a distribution for the rest.

The linear predictors come in the order: that distribution's log mean, the log-odds of the zero, and its ancillaries.
"""

import dataclasses
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import DifferentiatedFamily
from slopewise.families.equations import Equation, Quantity, Ratio
from slopewise.families.poisson import POSITIVE_PHRASE
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import Differentiated, LinkScale

ZERO = Equation("zero", "zero", largest_step=3.0)


def _count(eta: Taylor, *others: Taylor) -> Taylor:
    return autodiff.exp(eta)


class TwoParts(DifferentiatedFamily):
    is_in_parts = True
    zero_phrase: ClassVar[str]
    count_phrase: ClassVar[str]
    zero_link: str = "logit"  # a family with another overrides `zero_log_odds`

    @property
    @abstractmethod
    def other_equations(self) -> tuple[Equation, ...]:
        """Those of the distribution for the rest."""

    @abstractmethod
    def mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor: ...

    @abstractmethod
    def positive_mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor: ...

    def zero_log_odds(self, zero: Taylor, *more: Taylor) -> Taylor:
        return zero

    def zero(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return autodiff.logistic(self.zero_log_odds(zero, *more))

    def not_zero(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return autodiff.logistic(-self.zero_log_odds(zero, *more))

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        """Of the distribution for the rest, as it would be alone."""
        return RowDistribution()

    def distribution(self, fit: RowFit) -> RowDistribution:
        """Outcomes above zero follow that distribution, scaled to what the zeros leave."""
        rate, zeros = np.exp(fit.eta[0]), np.zeros(len(fit.y))
        plain, at_zero = (self.distribution_at(y, rate, *fit.eta[2:]) for y in (fit.y, zeros))
        zero = np.exp(self.contributions([own[None] for own in fit.eta], zeros).objective)
        scale = (1 - zero) / at_zero.above
        below = np.where(fit.y > 0, zero + scale * (plain.below - (1 - at_zero.above)), 0)
        return RowDistribution(scale * (plain.variance + rate**2) - fit.mean**2, np.nan, below, scale * plain.above)

    @property
    def equations(self) -> tuple[Equation, ...]:
        first, *ancillaries = self.other_equations
        return dataclasses.replace(first, name="count", largest_step=3.0), ZERO, *ancillaries

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {
            "response": Quantity(Differentiated(self.mean), "positive"),
            "link": Quantity(LinkScale(), phrase="log mean, outside the zero equation, of {}"),
            "zero": Quantity(Differentiated(self.zero, self.not_zero), "probability", self.zero_phrase),
            "count": Quantity(Differentiated(_count), "positive", self.count_phrase),
            "positive": Quantity(Differentiated(self.positive_mean), "positive", POSITIVE_PHRASE),
        }

    @property
    def ratio(self) -> Ratio:
        return Ratio("mean", "mean {}", log_of="response")
