"""Counts whose variance equals their mean."""

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family, Ratio
from slopewise.families.links import EXPONENTIAL


class Poisson(Family):
    name, title = "poisson", "Poisson regression"
    response, support, units = EXPONENTIAL, "positive", "log mean"
    ratio = Ratio("mean")
    assumes_variance = True
    boundaries = (0.0,)
    requirement = "counts from 0"

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        mean = np.exp(eta)
        return Contributions(y * eta[0] - mean[0], y - mean, mean[None])

    def admits(self, low: float, high: float) -> bool:
        return low >= 0

    def rough_predictor(self, y: Array) -> Array:
        return np.log((y + y.mean()) / 2 + 1e-3)

    def expected_curvature(self, eta: Array, extra: Array) -> Array:
        return np.exp(eta[0])

    def constant(self, y: Array) -> Array:
        from scipy.special import gammaln

        return -gammaln(y + 1)
