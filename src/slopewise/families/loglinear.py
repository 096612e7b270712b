"""Least squares on the logarithm of the outcome, read as a model of the outcome by Duan's smearing."""

import math
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Ratio
from slopewise.families.linear import Linear
from slopewise.families.response import Local, Predictor, Response


class _SmearedAt(Local):
    def __init__(self, eta: Predictor, smearing: Array, rate: float, shift: float) -> None:
        self.rate = rate
        self.unsmeared = np.exp(rate * eta.total)
        self.smeared = self.unsmeared * smearing
        self.value = self.smeared - shift

    def gradient(self, *directions: Array) -> Array:
        along = math.prod(self.rate * direction for direction in directions)
        return np.stack([self.smeared * (self.rate * along), self.unsmeared * along], axis=1)


@dataclass(frozen=True)
class Smeared(Response):
    rate: float
    shift: float

    def at(self, eta: Predictor, extra: Array) -> Local:
        return _SmearedAt(eta, extra, self.rate, self.shift)


@dataclass(frozen=True)
class LogLinear(Linear):
    """The smearing factor is the mean of the unlogged residuals. Its estimating equation joins the scores."""

    rate: float = 1.0  # the natural logarithm of the base
    shift: float = 0.0  # what was added to the outcome before the logarithm
    extra_follows_fit = True
    units = "log scale"

    @property
    def response(self) -> Response:  # type: ignore[override]
        return Smeared(self.rate, self.shift)

    @property
    def support(self) -> str:  # type: ignore[override]
        return "any" if self.shift else "positive"

    @property
    def ratio(self) -> Ratio:  # type: ignore[override]
        return Ratio(f"mean of {self.shift:g} plus" if self.shift else "mean", self.rate)

    @property
    def extra_names(self) -> tuple[str, ...]:
        return ("smearing",)

    def as_response(self, y: Array) -> Array:
        return np.exp(self.rate * y)[None] - self.shift

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        rate, residual = self.rate, y - eta[0]
        unlogged, ones = np.exp(np.minimum(rate * residual, 300)), np.ones(len(y))
        curvature = np.array([[ones, 0 * ones], [rate * unlogged, ones]])
        return Contributions(-0.5 * residual**2, np.array([residual, unlogged - extra[0]]), curvature)
