"""Overdispersed counts (NB2): the variance is mean + alpha mean². The ancillary is log alpha."""

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family
from slopewise.families.poisson import Poisson

_LEAST_LOG_ALPHA = -13


def _gamma_ratios(y: Array, size: float) -> Array:
    """log Γ(y + size) / Γ(size) and its first two derivatives in size."""
    from scipy.special import digamma, gammaln, zeta

    if y.max() < 4 * len(y) and not (y % 1).any():
        # Sums over 0..y-1 are exact where differences of large gamma functions are not, and far quicker.
        steps = size + np.arange(y.max())
        sums = np.cumsum([np.log(steps), 1 / steps, -1 / steps**2], axis=1)
        return np.column_stack([np.zeros(3), sums]).take(y.astype(np.intp), axis=1)
    at = y + size
    return np.array([gammaln(at) - gammaln(size), digamma(at) - digamma(size), zeta(2, at) - zeta(2, size)])


class NegativeBinomial(Poisson):
    name, title = "negbin", "Negative binomial regression"
    assumes_variance = False
    largest_extra_step = 2.0

    @property
    def extra_names(self) -> tuple[str, ...]:
        return ("alpha",)

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        alpha, mean = np.exp(extra[0]), np.exp(eta[0])
        size, excess = 1 / alpha, alpha * mean
        log_spread, spread = np.log1p(excess), 1 + excess
        log_ratio, digammas, trigammas = _gamma_ratios(y, size)
        objective = log_ratio + y * (extra[0] + eta[0]) - (y + size) * log_spread
        by_eta = (y - mean) / spread
        gap = size * (log_spread - digammas)
        cross = by_eta * excess / spread
        by_alpha_twice = gap - mean / spread - size * size * trigammas + cross
        curvature = np.array([[mean * (1 + alpha * y) / spread**2, cross], [cross, by_alpha_twice]])
        return Contributions(objective, np.array([by_eta, gap + by_eta]), curvature)

    def first_extra(self, shares: Array) -> Array:
        return np.array([-1.0])

    def reported(self, extra: Array) -> tuple[Array, Array]:
        return np.exp(extra), np.exp(extra)

    def collapsed(self, extra: Array) -> Family | None:
        return Poisson() if extra[0] < _LEAST_LOG_ALPHA else None

    def expected_curvature(self, eta: Array, extra: Array) -> Array:
        return 1 / (np.exp(-eta[0]) + np.exp(extra[0]))
