"""The distributions of counts that only another library's fit brings (Cameron and Trivedi 2013, chapter 4)."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff, residuals
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Family, Start
from slopewise.families.counts import Counts
from slopewise.families.equations import Boundary, Equation, Intercept, Outcomes, Quantity, Ratio
from slopewise.families.gamma import LOG_LINK
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import LEAST_LOG_MEAN, PlainCounts, Poisson
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import Differentiated, LinkScale


class Geometric(PlainCounts):
    """The negative binomial with an alpha of 1."""

    name, title = "geometric", "Geometric regression"

    def log_zero(self, eta: Taylor, *more: Taylor) -> Taylor:
        return -autodiff.softplus(eta)

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        return y * eta[0] - (1 + y) * autodiff.softplus(eta[0]) - self.constant(y)

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        return residuals.negative_binomial(y, mean, 1.0)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return Poisson().starts(y, weights)

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        return 1 / (np.exp(-eta[0][0]) + 1)


@dataclass(frozen=True)
class NegativeBinomialP(NegativeBinomial):
    """The variance is mean + alpha mean^power (Greene 2008): NB2 with an alpha of alpha mean^(power - 2)."""

    power: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"NB{self.power:g}")
        object.__setattr__(self, "title", f"Negative binomial ({self.name}) regression")

    def log_zero(self, eta: Taylor, *more: Taylor) -> Taylor:
        log_mean = autodiff.where(eta.value < LEAST_LOG_MEAN, LEAST_LOG_MEAN, eta)
        return super().log_zero(log_mean, more[0] + (self.power - 2) * log_mean)

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        def density(log_mean: Taylor) -> Taylor:
            log_alpha = eta[1] + (self.power - 2) * log_mean
            size, log_odds = autodiff.exp(-log_alpha), log_mean + log_alpha
            rising = autodiff.where(y == 0, 0.0, autodiff.log_gamma(size + y) - autodiff.log_gamma(size))
            return rising + y * log_odds - (size + y) * autodiff.softplus(log_odds)

        return autodiff.level_below(LEAST_LOG_MEAN, density, eta[0])

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        """Its alpha moves with the mean, so NB2's deviance is not its own."""
        alpha = np.exp(more[0]) * mean ** (self.power - 2)
        return residuals.negative_binomial(y, mean, alpha)._replace(deviance=np.nan)

    def fisher_weights(self, eta: Sequence[Array]) -> None:  # type: ignore[override]
        """The mean and alpha are not orthogonal."""
        return None


@dataclass(frozen=True)
class GeneralisedPoisson(PlainCounts):
    """The variance is mean (1 + alpha mean^(power - 1))², and alpha may be negative (Zamani and Ismail 2012)."""

    power: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"GP{self.power:g}")
        object.__setattr__(self, "title", f"Generalised Poisson ({self.name}) regression")

    @property
    def equations(self) -> tuple[Equation, ...]:
        return Equation("mean"), Equation("alpha", None, intercept=Intercept.PARAMETER)

    def _excess(self, eta: Taylor, alpha: Taylor) -> Taylor:
        return alpha * autodiff.exp((self.power - 1) * eta)

    def log_zero(self, eta: Taylor, *more: Taylor) -> Taylor:
        return -autodiff.exp(eta) / (1 + self._excess(eta, *more))

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        def density(log_mean: Taylor) -> Taylor:
            excess = self._excess(log_mean, eta[1])
            rate, spread = autodiff.exp(log_mean) + excess * y, 1 + excess
            found = log_mean + (y - 1) * autodiff.log(rate) - y * autodiff.log(spread) - rate / spread
            return autodiff.where(rate.value <= 0, -np.inf, found)  # a negative alpha puts an end to the counts

        return autodiff.level_below(LEAST_LOG_MEAN, density, eta[0])

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        return RowDistribution(mean * (1 + more[0] * mean ** (self.power - 1)) ** 2)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[*start, 0.0] for start in Poisson().starts(y, weights)]


@dataclass(frozen=True)
class Truncated(Counts):
    """Counts that are seen only if they exceed `cutoff`."""

    counts: PlainCounts = field(kw_only=True)
    cutoff: int = 0
    needs_whole_numbers = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"{self.counts.name} (above {self.cutoff})")
        object.__setattr__(self, "title", f"{self.counts.title}, truncated at {self.cutoff}")

    @property
    def equations(self) -> tuple[Equation, ...]:
        return self.counts.equations

    def _seen(self, *eta: Taylor) -> Taylor:
        return self.counts.at_least(self.cutoff + 1, *eta) if self.cutoff else self.counts.above_zero(*eta)

    def _mean(self, *eta: Taylor) -> Taylor:
        if not self.cutoff:
            return self.counts.positive_mean(*eta)
        unseen = sum(count * self.counts.probability(count, *eta) for count in range(1, self.cutoff + 1))
        return (autodiff.exp(eta[0]) - unseen) / self._seen(*eta)

    @property
    def quantities(self) -> dict[str, Quantity]:
        phrase = f"expected {{}}, given more than {self.cutoff or 'zero'},"
        return {
            "response": Quantity(Differentiated(self._mean), "positive", phrase),
            "link": Quantity(LinkScale(), phrase="log mean, before truncation, of {}"),
            "count": dataclasses.replace(LOG_LINK["response"], phrase="expected {}, before truncation,"),
        }

    @property
    def ratio(self) -> Ratio:
        return Ratio("mean", "mean {} before truncation")

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        def density(log_mean: Taylor) -> Taylor:
            return self.counts.log_density(y, log_mean, *eta[1:]) - autodiff.log(self._seen(log_mean, *eta[1:]))

        return autodiff.where(y <= self.cutoff, -np.inf, autodiff.level_below(LEAST_LOG_MEAN, density, eta[0]))

    def distribution(self, fit: RowFit) -> RowDistribution:
        rate, more = np.exp(fit.eta[0]), fit.eta[1:]
        plain = self.counts.distribution_at(fit.y, rate, *more)
        tails = [self.counts.distribution_at(np.full(len(fit.y), n), rate, *more).above for n in range(self.cutoff + 1)]
        seen, unseen_squares = tails[-1], sum(n * n * (tails[n - 1] - tails[n]) for n in range(1, len(tails)))
        variance = (plain.variance + rate**2 - unseen_squares) / seen - fit.mean**2
        return RowDistribution(variance, np.nan, np.maximum(plain.below - (1 - seen), 0) / seen, plain.above / seen)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return self.counts.starts(y, weights)

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        only_ones = "no {rows} has {outcome} above 1, so those rows predict exactly 1"
        of_alpha = self.counts.boundaries[1:]
        return of_alpha if self.cutoff else (Boundary(0, (-1,), Outcomes(1, 1), only_ones), *of_alpha)

    def simpler(self, boundary: Boundary) -> Family:
        return dataclasses.replace(self, counts=Poisson())

    def bearing(self, y: Array, sides: Array) -> Array:
        return self.counts.bearing(y, sides)
