"""A proportion inside (0, 1) with mean logistic(eta) and precision phi (Ferrari and Cribari-Neto 2004)."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff, links
from slopewise.families.autodiff import Taylor
from slopewise.families.base import DifferentiatedFamily, Family, Start
from slopewise.families.binary import probability_and_link, rough_link
from slopewise.families.curves import Derivatives
from slopewise.families.equations import GREATEST_LOG_SHAPE, ODDS, Equation, Quantity, Ratio, positive_parameter
from slopewise.families.residuals import RowDistribution, RowFit

_NO_SPREAD = (
    "The formula gives the outcome exactly, or within 0.05%, in some or all rows, so the precision is infinite or "
    "lost in rounding. Look for a level with one row or one value, and merge it or take it out of scale=."
)


@dataclass(frozen=True)
class Beta(DifferentiatedFamily):
    name, title = "beta", "Beta regression"
    link: ClassVar[links.Link] = links.LOGIT
    requirement = "proportions strictly between 0 and 1 (family='logit' also takes 0 and 1)"
    is_in_parts = has_density = True
    has_scale: bool = False

    @property
    def equations(self) -> tuple[Equation, ...]:
        precision = Equation("scale", "scale", largest_step=2.0) if self.has_scale else positive_parameter("precision")
        return Equation("mean", largest_step=2.0), precision

    def with_option(self, argument: str) -> Family | None:
        return dataclasses.replace(self, has_scale=True) if argument == "scale" else super().with_option(argument)

    @property
    def quantities(self) -> dict[str, Quantity]:
        return probability_and_link(self.link)

    @property
    def ratio(self) -> Ratio | None:
        return ODDS if self.link is links.LOGIT else None

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        index, log_precision = eta
        precision = autodiff.exp(log_precision)
        a, b = (autodiff.apply(share, index) * precision for share in (self.link.cdf, self.link.complement))
        log_beta = autodiff.log_gamma(a) + autodiff.log_gamma(b) - autodiff.log_gamma(precision)
        return a * np.log(y) + b * np.log1p(-y) - log_beta

    def constant(self, y: Array) -> Array:
        return -np.log(y) - np.log1p(-y)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[rough_link(self.link, y), 1.0], [self.link.quantile(y), 3.0]]

    def distribution(self, fit: RowFit) -> RowDistribution:
        from scipy.special import betainc, betaln

        y, mean, precision = fit.y, fit.mean, np.exp(fit.eta[1])

        def height(center: Array) -> Array:
            a, b = center * precision, (1 - center) * precision
            return a * np.log(y) + b * np.log1p(-y) - betaln(a, b)

        a, b, deviance = mean * precision, (1 - mean) * precision, 2 * np.abs(height(y) - height(mean))
        return RowDistribution(mean * (1 - mean) / (1 + precision), deviance, betainc(a, b, y), betainc(b, a, 1 - y))

    def objection(self, eta: Sequence[Array]) -> tuple[Array, str]:
        log_shares = (Derivatives(share, eta[0][0])[0] for share in (self.link.log_cdf, self.link.log_complement))
        log_lesser_shape = eta[1][0] + np.minimum(*log_shares)
        return log_lesser_shape > GREATEST_LOG_SHAPE, _NO_SPREAD

    def admits(self, low: float, high: float) -> bool:
        return low > 0 and high < 1


@dataclass(frozen=True)
class OtherBeta(Beta):
    """With another of `LINKS` than the logit."""

    link_name: str = "probit"

    def __post_init__(self) -> None:
        object.__setattr__(self, "link", links.LINKS[self.link_name])
        object.__setattr__(self, "name", f"{self.link_name} beta")
        object.__setattr__(self, "title", f"Beta regression, {self.link_name} link")
