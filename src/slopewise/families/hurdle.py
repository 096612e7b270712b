"""A zero has probability logistic(zero); the rest are truncated counts (Mullahy 1986) or amounts (Duan et al. 1983)."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff, links, residuals
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Family, Start, diagonal
from slopewise.families.binary import rough_link
from slopewise.families.counts import Counts
from slopewise.families.equations import (
    GREATEST_LOG_SHAPE,
    NO_OUTCOMES,
    NONZEROS,
    ZEROS,
    Boundary,
    Equation,
    Outcomes,
    Quantity,
    positive_parameter,
)
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import LEAST_LOG_MEAN, POSITIVE_PHRASE, PlainCounts, Poisson
from slopewise.families.residuals import RowDistribution
from slopewise.families.two_parts import TwoParts

_ENDLESS_DISPERSION = (
    "The counts above zero are so dispersed that alpha is infinite, so they follow its limit, the logarithmic series. "
    "Its intercept is that of alpha times the mean, and type='count' does not apply."
)
_NO_SPREAD = (
    "The formula gives the amounts above zero exactly, or within 0.05%, so the gamma's shape is infinite or "
    "lost in rounding. If they are all the same, model whether the outcome is zero with a logit; if they are few, "
    "drop terms."
)


class Hurdle(TwoParts):
    zero_phrase, count_phrase = "probability that {} is zero", "expected {}, before truncation,"

    @abstractmethod
    def positive_log_density(self, y: Array, eta: Taylor, *more: Taylor) -> Taylor:
        """Of an outcome, given that it is above zero."""

    def mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return self.not_zero(eta, zero, *more) * self.positive_mean(eta, zero, *more)

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        log_mean, zero, *more = eta
        is_zero = y == 0
        amount = autodiff.where(is_zero, 0.0, self.positive_log_density(np.where(is_zero, 1, y), log_mean, *more))
        return amount - autodiff.softplus(self.zero_log_odds(zero, *more) * np.where(is_zero, -1.0, 1.0))

    def starts(self, y: Array, weights: Array) -> list[Start]:
        typical = y.sum() / np.count_nonzero(y) if y.any() else 1.0
        rough = np.log(np.where(y == 0, typical, (y + typical) / 2))
        return [[rough, rough_link(links.LOGIT, y == 0), *[0.0] * (len(self.equations) - 2)]]

    def admits(self, low: float, high: float) -> bool:
        return low >= 0

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        return (
            Boundary(1, (-1,), NONZEROS, "no {rows} is zero, so the zero equation gives exactly 0 there", "zero"),
            Boundary(1, (1,), ZEROS, "no {rows} has {outcome} above 0, so those rows predict exactly 0", "zero"),
        )

    def bearing(self, y: Array, sides: Array) -> Array:
        tells = (y > 0) & (sides[0] == 0) & (sides == 0)
        tells[1] = sides[1] == 0
        return diagonal(tells)


class HurdleGamma(Hurdle):
    name, title = "hurdle_gamma", "Two-part gamma regression"
    has_density = True
    requirement, count_phrase = "amounts from 0", POSITIVE_PHRASE

    @property
    def other_equations(self) -> tuple[Equation, ...]:
        return Equation("mean"), positive_parameter("shape")

    def positive_mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return autodiff.exp(eta)

    def positive_log_density(self, y: Array, eta: Taylor, *more: Taylor) -> Taylor:
        (log_shape,), log_relative = more, -eta + np.log(y)
        shape = autodiff.exp(log_shape)
        return shape * (log_shape + log_relative - autodiff.exp(log_relative)) - autodiff.log_gamma(shape)

    def constant(self, y: Array) -> Array:
        return -np.log(np.where(y == 0, 1, y))

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        shape = np.exp(more[0])
        return RowDistribution(mean**2 / shape, np.nan, *residuals.gamma_tails(y, mean, shape))

    def objection(self, eta: Sequence[Array]) -> tuple[Array, str]:
        return np.broadcast_to(eta[2][0] > GREATEST_LOG_SHAPE, eta[0].shape[1:]), _NO_SPREAD


class _CountHurdle(Hurdle, Counts):
    needs_whole_numbers = True

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        only_ones = "no {rows} has {outcome} above 1, so a count above zero is exactly 1 there"
        return *super().boundaries, Boundary(0, (-1,), Outcomes(0, 1), only_ones)


class TruncatedHurdle(_CountHurdle):
    counts: PlainCounts

    @property
    def other_equations(self) -> tuple[Equation, ...]:
        return self.counts.equations

    def positive_mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return self.counts.positive_mean(eta, *more)

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        return self.counts.distribution_at(y, mean, *more)

    def positive_log_density(self, y: Array, eta: Taylor, *more: Taylor) -> Taylor:
        def truncated(x: Taylor) -> Taylor:
            return self.counts.log_density(y, x, *more) - autodiff.log(self.counts.above_zero(x, *more))

        return autodiff.level_below(LEAST_LOG_MEAN, truncated, eta)


class HurdlePoisson(TruncatedHurdle):
    name, title, counts = "hurdle_poisson", "Hurdle Poisson regression", Poisson()


class HurdleNegativeBinomial(TruncatedHurdle):
    name, title, counts = "hurdle_negbin", "Hurdle negative binomial regression", NegativeBinomial()

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        no_overdispersion = dataclasses.replace(self.counts.boundaries[-1], equation=2)
        endless = Boundary(2, (1,), NO_OUTCOMES, "", reached_at=12, simpler=_ENDLESS_DISPERSION)
        return *super().boundaries, no_overdispersion, endless

    def simpler(self, boundary: Boundary) -> Family:
        return HurdlePoisson() if boundary.direction[0] < 0 else _HurdleLogSeries()


class _HurdleLogSeries(_CountHurdle):
    """P(y) = -p^y / (y log(1 - p)) with p = logistic(eta) (Fisher, Corbet and Williams 1943)."""

    name, title = "hurdle_negbin", "Hurdle logarithmic-series regression"

    @property
    def other_equations(self) -> tuple[Equation, ...]:
        return (Equation("mean"),)

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {name: quantity for name, quantity in super().quantities.items() if name != "count"}

    def positive_mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return autodiff.level_below(LEAST_LOG_MEAN, lambda x: autodiff.exp(x) / autodiff.softplus(x), eta)

    def positive_log_density(self, y: Array, eta: Taylor, *more: Taylor) -> Taylor:
        from scipy.special import gammaln

        def log_series(x: Taylor) -> Taylor:
            return gammaln(y) - y * autodiff.softplus(-x) - autodiff.log(autodiff.softplus(x))

        return autodiff.level_below(LEAST_LOG_MEAN, log_series, eta)
