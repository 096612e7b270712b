"""Any link with any variance function, by quasi-likelihood (McCullagh and Nelder 1989, chapter 9)."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from slopewise.arrays import Array
from slopewise.families import curves, residuals
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.binary import probability_and_link
from slopewise.families.curves import Curve, Derivatives, LinearPredictor
from slopewise.families.equations import MEAN, ODDS, Boundary, Quantity, Ratio
from slopewise.families.gamma import LOG_LINK
from slopewise.families.linear import Linear
from slopewise.families.links import LINKS
from slopewise.families.poisson import Poisson
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import InverseLink, LinkScale

_POWER_LINKS = {1.0: "identity", -1.0: "inverse", -2.0: "inverse square", 0.5: "square root"}
_POWER_VARIANCES = {0.0: "Gaussian", 1.0: "Poisson", 2.0: "Gamma", 3.0: "Inverse Gaussian"}


def _powers(exponent: float, eta: LinearPredictor) -> Iterator[Array]:
    factor = 1.0
    while True:
        yield factor * eta.total**exponent if factor else np.zeros_like(eta.total)
        factor, exponent = factor * exponent, exponent - 1


def _one_less_exponential(eta: LinearPredictor) -> Iterator[Array]:
    yield -np.expm1(eta.total)
    yield from (-derivative for derivative in curves.exponential(eta))


def _negbin_mean(alpha: float, eta: LinearPredictor) -> Iterator[Array]:
    mean = 1 / (alpha * np.expm1(-eta.total))
    slope, rise = mean * (1 + alpha * mean), 1 + 2 * alpha * mean
    yield from (mean, slope, slope * rise, slope * (rise**2 + 2 * alpha * slope))


@dataclass(frozen=True, kw_only=True)
class Glm(Family):
    """By default a log link, with a variance in proportion to the mean.

    The link is "log", "power" (mean ** `link_parameter`), "log complement", "negbin" (the canonical one, for an alpha
    of `link_parameter`) or a key of `LINKS`. The variance is "power" (mean ** `variance_parameter`: Tweedie's),
    "binomial" or "negbin" (for an alpha of `variance_parameter`).
    """

    name = "GLM"
    link_name: str = "log"
    link_parameter: float = 1.0
    variance_name: Literal["power", "binomial", "negbin"] = "power"
    variance_parameter: float = 1.0
    is_poisson: bool = False  # and not Tweedie's of power 1, whose dispersion is free

    @property
    def has_dispersion(self) -> bool:  # type: ignore[override]
        return self.variance_name == "power" and not self.is_poisson

    @property
    def title(self) -> str:  # type: ignore[override]
        link, own = self.link_name, self.variance_parameter
        if link == "power":
            link = _POWER_LINKS.get(self.link_parameter, f"power {self.link_parameter:g}")
        distribution = {
            "power": _POWER_VARIANCES.get(own, f"Tweedie (power {own:g})"),
            "binomial": "Binomial",
            "negbin": f"Negative binomial (alpha {own:g})",
        }[self.variance_name]
        return f"{distribution} regression, {link} link"

    @property
    def _mean(self) -> Curve:
        """The inverse of the link."""
        match self.link_name:
            case "log":
                return curves.exponential
            case "power":
                return functools.partial(_powers, 1 / self.link_parameter)
            case "log complement":
                return _one_less_exponential
            case "negbin":
                return functools.partial(_negbin_mean, self.link_parameter)
        return LINKS[self.link_name].cdf

    def _linked(self, mean: Array) -> Array:
        match self.link_name:
            case "log":
                return np.log(mean)
            case "power":
                return mean**self.link_parameter
            case "log complement":
                return np.log1p(-mean)
            case "negbin":
                return -np.log1p(1 / (self.link_parameter * mean))
        return LINKS[self.link_name].quantile(mean)

    @property
    def quantities(self) -> dict[str, Quantity]:
        if self.link_name == "log":
            return LOG_LINK
        if self.link_name in LINKS:
            return probability_and_link(LINKS[self.link_name])
        if self.link_name == "power" and self.link_parameter == 1:
            return Linear().quantities
        link = Quantity(LinkScale(), phrase="linear predictor of {}")
        return {"response": Quantity(InverseLink(self._mean), "positive"), "link": link}

    @property
    def ratio(self) -> Ratio | None:
        of_means = Ratio("mean", "probability of {}") if self.variance_name == "binomial" else MEAN
        return {"log": of_means, "logit": ODDS}.get(self.link_name)

    def variance(self, mean: Array) -> tuple[Array, Array]:
        """Up to the dispersion, and its derivative in the mean."""
        own = self.variance_parameter
        if self.variance_name == "power":
            return mean**own, own * mean ** (own - 1) if own else np.zeros_like(mean)
        quadratic = -1.0 if self.variance_name == "binomial" else own
        return mean * (1 + quadratic * mean), 1 + 2 * quadratic * mean

    def deviance(self, y: Array, mean: Array) -> Array:
        from scipy.special import kl_div, rel_entr

        own = self.variance_parameter
        if self.variance_name == "binomial":
            return 2 * (kl_div(y, mean) + kl_div(1 - y, 1 - mean))
        if self.variance_name == "negbin":
            return 2 * (rel_entr(y, mean) - rel_entr(y + 1 / own, mean + 1 / own))
        if own == 0:
            return (y - mean) ** 2
        if own == 1:
            return 2 * kl_div(y, mean)
        mean = np.where(mean > 0, mean, np.nan)
        if own == 2:
            return 2 * (y / mean - 1 - np.log(y / mean))
        saturated = np.maximum(y, 0) ** (2 - own) / ((1 - own) * (2 - own))
        return 2 * (saturated - y * mean ** (1 - own) / (1 - own) + mean ** (2 - own) / (2 - own))

    def distribution(self, fit: RowFit) -> RowDistribution:
        if self.variance_name == "binomial":
            return residuals.binomial(fit)
        return RowDistribution(self.variance(fit.mean)[0], self.deviance(fit.y, fit.mean))

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        mean = Derivatives(self._mean, eta[0][0])
        (variance, rise), residual = self.variance(mean[0]), y - mean[0]
        curvature = (mean[1] ** 2 - residual * (mean[2] - mean[1] ** 2 * rise / variance)) / variance
        score = residual * mean[1] / variance
        found = -self.deviance(y, mean[0]) / 2, score, curvature
        if self.boundaries:  # a separated row is fitted exactly
            found = tuple(np.where((y == 0) & (mean[0] == 0), 0, own) for own in found)  # type: ignore[assignment]
        return Contributions(found[0], found[1][None], found[2][None, None])

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        """Least squares may have outcomes below 0, and a power of 2 or more has none at 0."""
        has_zeros = self.variance_name != "power" or 1 <= self.variance_parameter < 2
        return Poisson().boundaries if self.link_name == "log" and has_zeros else ()

    def starts(self, y: Array, weights: Array) -> list[Start]:
        rough = self._linked((y + 3 * y.mean()) / 4)
        return [[np.where(np.isfinite(rough), rough, self._linked(y.mean()))]]

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        mean = Derivatives(self._mean, eta[0][0])
        with np.errstate(all="ignore"):  # it is also asked at 0, where a power link has no mean
            return mean[1] ** 2 / self.variance(mean[0])[0]

    def log_likelihood(self, objective: float, constant: float, nobs: float) -> float:
        return math.nan
