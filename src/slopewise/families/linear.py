"""Least squares."""

import math
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.equations import Quantity
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import LinkScale


class Linear(Family):
    name, title = "linear", "Linear regression"
    has_dispersion = is_least_squares = True

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {"response": Quantity(LinkScale()), "link": Quantity(LinkScale())}

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        residual = y - eta[0]
        return Contributions(-0.5 * residual[0] ** 2, residual, np.ones((1, 1, len(y))))

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[y]]

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        return np.ones(eta[0].shape[1])

    def distribution(self, fit: RowFit) -> RowDistribution:
        from scipy.special import ndtr

        z = (fit.y - fit.mean) / np.sqrt(fit.dispersion)
        return RowDistribution(1, (fit.y - fit.mean) ** 2, ndtr(z), ndtr(-z))

    def log_likelihood(self, objective: float, constant: float, nobs: float) -> float:
        return -nobs / 2 * (math.log(-4 * math.pi * objective / nobs) + 1) if objective else math.inf
