"""Some rows are always zero, with probability logistic(zero); the others are counts (Lambert 1992)."""

import dataclasses

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Family, Start, diagonal
from slopewise.families.counts import Counts
from slopewise.families.equations import NONZEROS, ZEROS, Boundary, Equation, Quantity
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import PlainCounts, Poisson
from slopewise.families.residuals import RowDistribution
from slopewise.families.responses import Differentiated
from slopewise.families.two_parts import TwoParts

_ALWAYS_ZERO = "probability that {} is always zero"
_NO_EXCESS = "The data show no excess zeros, so this is the {family} fit, with no zero equation."


def _never(eta: Taylor, *more: Taylor) -> Taylor:
    return 0 * eta


def _always(eta: Taylor, *more: Taylor) -> Taylor:
    return 0 * eta + 1


class _Uninflated(PlainCounts):
    """A zero-inflated model that came out with no excess zeros. It still answers `type="zero"`."""

    @property
    def quantities(self) -> dict[str, Quantity]:
        return super().quantities | {"zero": Quantity(Differentiated(_never, _always), "probability", _ALWAYS_ZERO)}


class _UninflatedPoisson(_Uninflated, Poisson):
    pass


class _UninflatedNegativeBinomial(_Uninflated, NegativeBinomial):
    def simpler(self, boundary: Boundary) -> Family:
        return _UninflatedPoisson()


class ZeroInflated(TwoParts, Counts):
    counts: PlainCounts
    needs_whole_numbers = True
    zero_phrase, count_phrase = _ALWAYS_ZERO, "expected {}, if it is not always zero,"

    @property
    def other_equations(self) -> tuple[Equation, ...]:
        return self.counts.equations

    def mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return self.not_zero(eta, zero, *more) * autodiff.exp(eta)

    def positive_mean(self, eta: Taylor, zero: Taylor, *more: Taylor) -> Taylor:
        return self.counts.positive_mean(eta, *more)

    def distribution_at(self, y: Array, mean: Array, *more: Array) -> RowDistribution:
        return self.counts.distribution_at(y, mean, *more)

    def log_density(self, y: Array, *eta: Taylor) -> Taylor:
        """log((1 - pi) f(y)), and for a zero log(pi + (1 - pi) f(0)), which is more by log(1 + odds / f(0))."""
        log_mean, zero, *more = eta
        own, log_odds = self.counts.log_density(y, log_mean, *more), self.zero_log_odds(zero, *more)
        return own + autodiff.where(y > 0, 0.0, autodiff.softplus(log_odds - own)) - autodiff.softplus(log_odds)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        """One puts the zeros down to inflation, and the other to low counts."""
        ((rough, *more),) = self.counts.starts(y, weights)
        typical = np.log(y.sum() / max(np.count_nonzero(y), 1) + 0.1)
        inflated = np.where(y == 0, typical, np.log(np.maximum(y, 1)))
        return [[inflated, 3.0 * (y == 0) - 2, *more], [rough, -2.5, *more]]

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        all_zero, *others = self.counts.boundaries
        no_excess = "no {rows} is an excess zero, so the zero equation gives exactly 0 there"
        return (
            all_zero,
            Boundary(1, (-1,), NONZEROS, no_excess, "zero", reached_at=12, simpler=_NO_EXCESS),
            Boundary(1, (1,), ZEROS, "every {rows} is zero, so the zero equation gives exactly 1 there", "zero"),
            *(dataclasses.replace(boundary, equation=boundary.equation + 1) for boundary in others),
        )

    def bearing(self, y: Array, sides: Array) -> Array:
        return diagonal((sides == 0) & (sides[0] == 0) & (sides[1] <= 0))


class ZeroInflatedPoisson(ZeroInflated):
    name, title, counts = "zero_inflated_poisson", "Zero-inflated Poisson regression", Poisson()

    def simpler(self, boundary: Boundary) -> Family:
        return _UninflatedPoisson()


class ZeroInflatedNegativeBinomial(ZeroInflated):
    name, title, counts = "zero_inflated_negbin", "Zero-inflated negative binomial regression", NegativeBinomial()

    def simpler(self, boundary: Boundary) -> Family:
        return _UninflatedNegativeBinomial() if boundary.equation == 1 else ZeroInflatedPoisson()
