"""Two outcomes, or a proportion (Papke and Wooldridge 1996): P(y = 1) = F(eta)."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from slopewise.arrays import Array
from slopewise.families import links, residuals
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.curves import Derivatives
from slopewise.families.equations import ODDS, ZEROS, Boundary, Outcomes, Quantity, Ratio
from slopewise.families.heteroskedastic import Heteroskedastic
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import InverseLink, LinkScale


def probability_and_link(link: links.Link) -> dict[str, Quantity]:
    return {
        "response": Quantity(InverseLink(link.cdf, link.log_cdf, link.complement), "probability"),
        "link": Quantity(LinkScale(), phrase=f"{link.units} of {{}}", is_plural=link is links.LOGIT),
    }


def rough_link(link: links.Link, y: Array) -> Array:
    """A straight line through the link, which stays finite at 0 and 1."""
    low, high = link.quantile(np.array([0.15, 0.85]))
    return low + (high - low) * y


class Binary(Family):
    outcome_kind = "binary"
    requirement = "two values, or proportions from 0 to 1"
    link: ClassVar[links.Link]

    @property
    def quantities(self) -> dict[str, Quantity]:
        return probability_and_link(self.link)

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        sign = 2 * y - 1
        if self.link.is_symmetric and sign @ sign == len(y):  # only 0 and 1, so log F(sign * eta) serves both
            own = Derivatives(self.link.log_cdf, sign * eta[0])
            return Contributions(own[0][0], sign * own[1], -own[2][None])
        success, failure = Derivatives(self.link.log_cdf, eta[0]), Derivatives(self.link.log_complement, eta[0])
        value, slope, bend = (y * success[order] + (1 - y) * failure[order] for order in range(3))
        return Contributions(value[0], slope, -bend[None])

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[rough_link(self.link, y)]]

    def admits(self, low: float, high: float) -> bool:
        return low >= 0 and high <= 1

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        """f² / (F (1 - F))."""
        return -(Derivatives(self.link.log_cdf, eta[0])[1] * Derivatives(self.link.log_complement, eta[0])[1])[0]

    def distribution(self, fit: RowFit) -> RowDistribution:
        return residuals.binomial(fit)

    def with_option(self, argument: str) -> Family | None:
        return Heteroskedastic(base=self) if argument == "scale" else super().with_option(argument)

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        return (
            Boundary(0, (-1,), ZEROS, "no {rows} has {event}, so those rows predict exactly 0", "event"),
            Boundary(0, (1,), Outcomes(1, 1), "every {rows} has {event}, so those rows predict exactly 1", "event"),
        )


class Logit(Binary):
    name, title, link = "logit", "Logistic regression", links.LOGIT

    @property
    def ratio(self) -> Ratio:
        return ODDS


class Probit(Binary):
    name, title, link = "probit", "Probit regression", links.PROBIT


class Cloglog(Binary):
    name, title, link = "cloglog", "Complementary log-log regression", links.CLOGLOG


class Loglog(Binary):
    name, title, link = "loglog", "Log-log regression", links.LOGLOG


class Cauchit(Binary):
    name, title, link = "cauchit", "Cauchit regression", links.CAUCHIT

    def sides(self, push: Array) -> Array:
        """Its tails are so heavy that it is at its bounds only much farther out than other curves."""
        return np.sign(push) * 1e196
