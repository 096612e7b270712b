"""Three or more outcomes with no order. Each but the first has a linear predictor: its log-odds against the first."""

import functools

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Contributions, Family, Ratio
from slopewise.families.response import Local, Predictor, Response
from slopewise.sources.table import Level


def _with_base(values: Array, base: float = 0) -> Array:
    return np.concatenate([np.full_like(values[:1], base), values])


class _SoftmaxAt(Local):
    def __init__(self, eta: Predictor) -> None:
        if (odds := eta.moderate_exp(1)) is None:
            every = _with_base(eta.total)
            odds = np.exp(every - every.max(axis=0))
        else:
            odds = _with_base(odds, 1)
        odds /= odds.sum(axis=0)
        self.value = odds

    def _own_less_share(self, weights: Array, shares: Array) -> Array:
        """weights[k] * (k is e) - value[k] * shares[e], for outcomes k and equations e."""
        gradient = self.value[:, None] * -shares[None, 1:]
        for equation in range(len(weights) - 1):
            gradient[equation + 1, equation] += weights[equation + 1]
        return gradient

    @functools.cached_property
    def _first(self) -> Array:
        return self._own_less_share(self.value, self.value)

    def _centered(self, direction: Array) -> Array:
        return _with_base(direction) - (self.value[1:] * direction).sum(axis=0)

    def gradient(self, *directions: Array) -> Array:
        if not directions:
            return self._first
        p, centered = self.value, [self._centered(direction) for direction in directions]
        if len(centered) == 1:
            change = p * centered[0]
            return self._own_less_share(change, change) - change[:, None] * p[None, 1:]
        a, b = centered
        second = p * (a * b - (p * a * b).sum(axis=0))
        mixed = (p * a)[:, None] * (p * b)[None, 1:] + (p * b)[:, None] * (p * a)[None, 1:]
        return self._own_less_share(second, second) - second[:, None] * p[None, 1:] - mixed


class Softmax(Response):
    def at(self, eta: Predictor, extra: Array) -> Local:
        return _SoftmaxAt(eta)


class Multinomial(Family):
    name, title = "multinomial", "Multinomial logistic regression"
    response, outcome_kind, support, units = Softmax(), "categories", "probability", "log-odds"
    ratio = Ratio("odds")

    @property
    def equations(self) -> tuple[Level, ...]:
        return self.levels[1:]

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        local = _SoftmaxAt(Predictor(eta))
        own = local.value[y.astype(np.intp), np.arange(len(y))]
        chosen = y == np.arange(1, len(self.levels))[:, None]
        return Contributions(np.log(own), chosen - local.value[1:], local.gradient()[1:])
