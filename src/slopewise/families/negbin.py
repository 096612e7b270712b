"""Overdispersed counts: NB2, with variance mean + alpha mean² (Cameron and Trivedi 2013, section 3.3)."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff, residuals
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Family, Start
from slopewise.families.curves import LinearPredictor
from slopewise.families.equations import NO_OUTCOMES, Boundary, Equation, positive_parameter
from slopewise.families.poisson import PlainCounts, Poisson
from slopewise.families.residuals import RowDistribution

NO_OVERDISPERSION = "The counts show no overdispersion: alpha is 0, so this is the {family} fit."


def _log_rising(y: Array, log_alpha: LinearPredictor) -> Iterator[Array]:
    """The sum of log(1 + j alpha) for j below y, which is log(alpha^y Γ(y + 1/alpha) / Γ(1/alpha)), in log alpha.

    `y` is (rows|1,).
    """
    from scipy.special import digamma, gammaln, zeta

    alpha, largest = np.exp(log_alpha.total), y.max()
    if (len(y) == 1 or largest < 4 * len(y)) and ((counts := y.astype(np.intp)) == y).all():
        # The sums are exact where differences of large gamma functions are not, and far quicker.
        steps = alpha * np.arange(largest)
        share = steps / (1 + steps)
        for terms in (np.log1p(steps), share, share * (1 - share), share * (1 - share) * (1 - 2 * share)):
            sums = np.cumsum(np.concatenate([np.zeros_like(alpha), terms], axis=-1), axis=-1)
            yield sums.take(counts, axis=-1)
        return
    size = 1 / alpha
    yield gammaln(y + size) - gammaln(size) + y * log_alpha.total
    first = size * (digamma(y + size) - digamma(size))
    yield y - first
    second = size**2 * (autodiff.trigamma(y + size) - autodiff.trigamma(size))
    yield first + second
    yield 2 * size**3 * (zeta(3, y + size) - zeta(3, size)) - first - 3 * second


class NegativeBinomial(PlainCounts):
    name, title = "negbin", "Negative binomial regression"

    @property
    def equations(self) -> tuple[Equation, ...]:
        return Equation("mean"), positive_parameter("alpha")

    def log_zero(self, eta: Taylor, *more: Taylor) -> Taylor:
        return autodiff.softplus(eta + more[0]) * -autodiff.exp(-more[0])

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        log_mean, log_alpha = eta
        rising = autodiff.apply(functools.partial(_log_rising, y), log_alpha)
        return rising + y * log_mean - (autodiff.exp(-log_alpha) + y) * autodiff.softplus(log_mean + log_alpha)

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        return residuals.negative_binomial(y, mean, np.exp(more[0]))

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[*start, -1.0] for start in Poisson().starts(y, weights)]

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        return 1 / (np.exp(-eta[0][0]) + np.exp(eta[1][0]))

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        return *super().boundaries, Boundary(1, (-1,), NO_OUTCOMES, "", reached_at=13, simpler=NO_OVERDISPERSION)

    def simpler(self, boundary: Boundary) -> Family:
        return Poisson()

    def bearing(self, y: Array, sides: Array) -> Array:
        return super().bearing(y, sides) * (sides[0] == 0)
