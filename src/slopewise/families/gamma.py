"""Positive amounts whose standard deviation grows with their mean, exp(eta) (McCullagh and Nelder 1989, chapter 8)."""

import math
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.families import curves, residuals
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.equations import MEAN, Quantity, Ratio
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import InverseLink, LinkScale

LOG_LINK = {
    "response": Quantity(InverseLink(curves.exponential, curves.identity), "positive"),
    "link": Quantity(LinkScale(), phrase="log mean of {}"),
}


class Gamma(Family):
    name, title = "gamma", "Gamma regression"
    has_dispersion = True
    requirement = "numbers above 0"

    @property
    def quantities(self) -> dict[str, Quantity]:
        return LOG_LINK

    @property
    def ratio(self) -> Ratio:
        return MEAN

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        relative = y * np.exp(-eta[0])
        return Contributions((-relative - eta[0])[0], relative - 1, relative[None])

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[np.log(y)]]

    def admits(self, low: float, high: float) -> bool:
        return low > 0

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        return np.ones(eta[0].shape[1])

    def distribution(self, fit: RowFit) -> RowDistribution:
        relative, tails = fit.y / fit.mean, residuals.gamma_tails(fit.y, fit.mean, 1 / fit.dispersion)
        return RowDistribution(fit.mean**2, 2 * (relative - 1 - np.log(relative)), *tails)

    def constant(self, y: Array) -> Array:
        return np.log(y)

    def log_likelihood(self, objective: float, constant: float, nobs: float) -> float:
        from scipy.special import digamma, zeta

        half_deviance = -(objective + constant) / nobs - 1
        if half_deviance < 1e-14:
            return math.inf
        shape = 0.5 / half_deviance  # below the root, from where Newton's method climbs straight to it
        for _ in range(30):
            shape -= (math.log(shape) - digamma(shape) - half_deviance) / (1 / shape - zeta(2, shape))
        return float(nobs * (shape * math.log(shape) - math.lgamma(shape)) + shape * (objective + constant) - constant)
