"""What zero-inflated and hurdle models share: a logit for a zero, beside a distribution for the rest.

The linear predictors come in the order: that distribution's log mean, the log-odds of the zero, and its ancillaries.
"""

import dataclasses
from abc import abstractmethod
from typing import ClassVar

from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import DifferentiatedFamily
from slopewise.families.equations import Equation, Quantity, Ratio
from slopewise.families.poisson import POSITIVE_PHRASE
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
