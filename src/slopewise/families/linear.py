"""Least squares."""

import math
from typing import ClassVar

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family
from slopewise.families.response import Identity, Response


class Linear(Family):
    name, title = "linear", "Linear regression"
    response: ClassVar[Response] = Identity()
    has_dispersion = is_least_squares = True

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        residual = y - eta
        return Contributions(-0.5 * residual[0] ** 2, residual, np.ones((1, 1, len(y))))

    def rough_predictor(self, y: Array) -> Array:
        return y

    def expected_curvature(self, eta: Array, extra: Array) -> Array:
        return np.ones(eta.shape[1])

    def log_likelihood(self, objective: float, constant: float, nobs: float) -> float:
        return -nobs / 2 * (math.log(-4 * math.pi * objective / nobs) + 1) if objective else math.inf
