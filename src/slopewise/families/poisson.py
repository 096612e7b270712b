"""Counts whose variance equals their mean, exp(eta) (Cameron and Trivedi 2013, section 3.2)."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff, residuals
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Start
from slopewise.families.counts import Counts
from slopewise.families.equations import MEAN, ZEROS, Boundary, Quantity, Ratio
from slopewise.families.gamma import LOG_LINK
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import Differentiated

LEAST_LOG_MEAN = -100.0  # given more than zero, a count is surely 1 long before this, and nothing underflows yet
POSITIVE_PHRASE = "expected {}, given more than zero,"


class PlainCounts(Counts):
    """One distribution with mean exp(eta). `more` are its further linear predictors."""

    @abstractmethod
    def log_zero(self, eta: Taylor, *more: Taylor) -> Taylor:
        """The logarithm of the probability of a zero."""

    @abstractmethod
    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        """All are (rows|1,)."""

    def distribution(self, fit: RowFit) -> RowDistribution:
        return self.distribution_at(fit.y, fit.mean, *fit.eta[1:])

    def above_zero(self, eta: Taylor, *more: Taylor) -> Taylor:
        return -autodiff.expm1(self.log_zero(eta, *more))

    def positive_mean(self, eta: Taylor, *more: Taylor) -> Taylor:
        return autodiff.level_below(LEAST_LOG_MEAN, lambda x: autodiff.exp(x) / self.above_zero(x, *more), eta)

    @property
    def quantities(self) -> dict[str, Quantity]:
        positive = Quantity(Differentiated(self.positive_mean), "positive", POSITIVE_PHRASE)
        return LOG_LINK | {"count": LOG_LINK["response"], "positive": positive}

    @property
    def ratio(self) -> Ratio:
        return MEAN

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        return (Boundary(0, (-1,), ZEROS, "no {rows} has {outcome} above 0, so those rows predict exactly 0"),)


class Poisson(PlainCounts):
    name, title = "poisson", "Poisson regression"

    def log_zero(self, eta: Taylor, *more: Taylor) -> Taylor:
        return -autodiff.exp(eta)

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        return eta[0] * y - autodiff.exp(eta[0])

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        return residuals.poisson(y, mean)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[np.log((y + y.mean()) / 2 + 1e-3)]]

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        return np.exp(eta[0][0])
