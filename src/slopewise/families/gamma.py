"""Positive amounts whose standard deviation grows with their mean."""

import math

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family, Ratio
from slopewise.families.links import EXPONENTIAL


class Gamma(Family):
    name, title = "gamma", "Gamma regression"
    response, support, units = EXPONENTIAL, "positive", "log mean"
    ratio = Ratio("mean")
    has_dispersion = True
    requirement = "numbers above 0"

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        relative = y * np.exp(-eta)
        return Contributions(-relative[0] - eta[0], relative - 1, relative[None])

    def admits(self, low: float, high: float) -> bool:
        return low > 0

    def rough_predictor(self, y: Array) -> Array:
        return np.log(y)

    def expected_curvature(self, eta: Array, extra: Array) -> Array:
        return np.ones(eta.shape[1])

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
