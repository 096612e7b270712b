"""The zero-inflated and hurdle models that only another library's fit brings: other counts, and other links."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Family, Start
from slopewise.families.equations import Boundary, Equation, positive_parameter
from slopewise.families.hurdle import TruncatedHurdle
from slopewise.families.links import LINKS
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import LEAST_LOG_MEAN, PlainCounts, Poisson
from slopewise.families.zero_inflated import ZeroInflated, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

_USUAL: dict[PlainCounts, ZeroInflated] = {
    Poisson(): ZeroInflatedPoisson(),
    NegativeBinomial(): ZeroInflatedNegativeBinomial(),
}
_GREATEST_LOG_MEAN = 5e3  # of negative binomial zeros, whose probability falls only as a power of the mean
_NO_ZERO_ALPHA = "The zeros show no overdispersion: zero_alpha is 0, so the zero equation is a Poisson one."


def zero_inflated(counts: PlainCounts, zero_link: str) -> ZeroInflated:
    if zero_link == "logit" and counts in _USUAL:
        return _USUAL[counts]
    return OtherZeroInflated(counts=counts, zero_link=zero_link)


def _lower_first(title: str) -> str:
    return title if title.startswith("Poisson") else title[0].lower() + title[1:]


@dataclass(frozen=True, kw_only=True)
class OtherZeroInflated(ZeroInflated):
    counts: PlainCounts
    zero_link: str = "logit"

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"{self.zero_link}-inflated {self.counts.name}")
        object.__setattr__(self, "title", f"Zero-inflated {_lower_first(self.counts.title)}")

    def zero_log_odds(self, zero: Taylor, *more: Taylor) -> Taylor:
        link = LINKS[self.zero_link]
        return autodiff.apply(link.log_cdf, zero) - autodiff.apply(link.log_complement, zero)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        quantile = LINKS[self.zero_link].quantile
        return [
            [eta, quantile(np.asarray(1 / (1 + np.exp(-zero)))), *more]
            for eta, zero, *more in super().starts(y, weights)
        ]

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        all_zero, no_excess, *others = super().boundaries
        assert no_excess.reached_at is not None
        as_far = -LINKS[self.zero_link].quantile(np.asarray(np.exp(-no_excess.reached_at)))
        return all_zero, dataclasses.replace(no_excess, reached_at=float(as_far)), *others

    def simpler(self, boundary: Boundary) -> Family:
        if boundary.equation != 1:
            return zero_inflated(Poisson(), self.zero_link)
        return _USUAL[self.counts].simpler(boundary) if self.counts in _USUAL else self.counts


@dataclass(frozen=True, kw_only=True)
class CensoredHurdle(TruncatedHurdle):
    """Mullahy's (1986) own: a zero is as likely as in the counts `zeros`, whose log mean is minus the zero equation.

    With that sign, a higher zero equation means more zeros, as in every other model of two parts.
    """

    counts: PlainCounts
    zeros: PlainCounts = field(default_factory=Poisson)

    def __post_init__(self) -> None:
        link = "loglog" if self.zeros == Poisson() else f"censored {self.zeros.name}"
        object.__setattr__(self, "zero_link", link)
        object.__setattr__(self, "name", f"{link} hurdle {self.counts.name}")
        object.__setattr__(self, "title", f"Hurdle {_lower_first(self.counts.title)}")

    @property
    def other_equations(self) -> tuple[Equation, ...]:
        return *self.counts.equations, *(positive_parameter(f"zero_{own.name}") for own in self.zeros.equations[1:])

    def _split(self, more: tuple[Taylor, ...]) -> tuple[tuple[Taylor, ...], tuple[Taylor, ...]]:
        """The ancillaries of the counts, and those of the zeros."""
        count = len(self.counts.equations) - 1
        return more[:count], more[count:]

    def zero_log_odds(self, zero: Taylor, *more: Taylor) -> Taylor:
        own = self._split(more)[1]

        def log_odds(log_mean: Taylor) -> Taylor:
            return self.zeros.log_zero(log_mean, *own) - autodiff.log(self.zeros.above_zero(log_mean, *own))

        # Farther out the probability is 0 or 1 to every digit, and the mean would overflow or vanish.
        is_far = (zero.value > -LEAST_LOG_MEAN) | (zero.value < (-_GREATEST_LOG_MEAN if own else LEAST_LOG_MEAN))
        return autodiff.where(is_far, zero, log_odds(-autodiff.where(is_far, 0.0, zero)))

    def positive_mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return super().positive_mean(eta, zero, *self._split(more)[0])

    def positive_log_density(self, y: Array, eta: Taylor, *more: Taylor) -> Taylor:
        return super().positive_log_density(y, eta, *self._split(more)[0])

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        last = len(self.equations) - 1
        return (
            *super().boundaries,
            *(dataclasses.replace(own, equation=2) for own in self.counts.boundaries[1:]),
            *(dataclasses.replace(own, equation=last, simpler=_NO_ZERO_ALPHA) for own in self.zeros.boundaries[1:]),
        )

    def simpler(self, boundary: Boundary) -> Family:
        if self.equations[boundary.equation].name == "alpha":
            return dataclasses.replace(self, counts=Poisson())
        return dataclasses.replace(self, zeros=Poisson())
