"""Smooth functions of a linear predictor with their derivatives, exact in both tails."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from slopewise.arrays import Array

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class LinearPredictor:
    """Eta, as a `base` that all scenarios share plus a `shift` that differs between them.

    Both are (predictors, ..., scenarios|1, rows|1).
    """

    def __init__(self, base: Array, shift: Array | None = None) -> None:
        self.base, self.shift = base, shift

    @functools.cached_property
    def total(self) -> Array:
        return self.base if self.shift is None else self.base + self.shift

    def moderate_exp(self, sign: int) -> Array | None:
        """exp(sign * total), or None if that could overflow."""
        # With a shift that is the same in every row, exp(a + d) = exp(a) exp(d) saves an exp for each level.
        parts = [self.base, self.shift] if self.shift is not None and self.shift.shape[-1] == 1 else [self.total]
        if not sum(max(part.max(), -part.min()) for part in parts) < 300:
            return None
        return functools.reduce(np.multiply, [np.exp(part if sign > 0 else -part) for part in parts])


Curve = Callable[[LinearPredictor], Iterator[Array]]
"""Yields a function's value and then its first, second and third derivatives, each only when it is asked for."""


class Derivatives:
    """A curve at values of any shape: `[0]` is its height, `[1]` its slope, and so on."""

    def __init__(self, curve: Curve, at: LinearPredictor | Array) -> None:
        self._made_of = curve, at
        self._pending = curve(at if isinstance(at, LinearPredictor) else LinearPredictor(at))
        self._known: list[Array] = []

    def __reduce__(self) -> tuple[type["Derivatives"], tuple[Curve, LinearPredictor | Array]]:
        return Derivatives, self._made_of  # a generator does not pickle

    def __getitem__(self, order: int) -> Array:
        while len(self._known) <= order:
            self._known.append(next(self._pending))
        return self._known[order]


def _reflection(curve: Curve, eta: LinearPredictor) -> Iterator[Array]:
    opposite = LinearPredictor(-eta.base, None if eta.shift is None else -eta.shift)
    for order, derivative in enumerate(curve(opposite)):
        yield -derivative if order % 2 else derivative


def reflected(curve: Curve) -> Curve:
    """f(-eta). Of a symmetric distribution function, that is its complement."""
    return functools.partial(_reflection, curve)


def _probabilities(eta: LinearPredictor) -> tuple[Array, Array]:
    """The logistic function and its complement, each to full relative precision."""
    against = eta.moderate_exp(-1)
    if against is None:
        return 1 / (1 + np.exp(-eta.total)), 1 / (1 + np.exp(eta.total))
    p = 1 / (against + 1)
    against *= p
    return p, against


def logistic(eta: LinearPredictor) -> Iterator[Array]:
    p, q = _probabilities(eta)
    yield p
    density = p * q
    yield density
    yield density * (q - p)
    yield density * (1 - 6 * density)


def log_logistic(eta: LinearPredictor) -> Iterator[Array]:
    p, q = _probabilities(eta)
    yield np.log(p) if p.min() > 1e-300 else -np.logaddexp(0, -eta.total)
    yield q
    bend = -p * q
    yield bend
    yield bend * (q - p)


def softplus(eta: LinearPredictor) -> Iterator[Array]:
    """log(1 + exp(eta))."""
    odds = eta.moderate_exp(1)
    if odds is None:
        yield np.logaddexp(0, eta.total)
        p, q = _probabilities(eta)
    else:
        yield np.log1p(odds)
        q = 1 / (1 + odds)
        p = odds * q
    yield p
    density = p * q
    yield density
    yield density * (q - p)


def normal(eta: LinearPredictor) -> Iterator[Array]:
    from scipy.special import ndtr

    z = eta.total
    yield ndtr(z)
    density = np.exp(-0.5 * z * z - LOG_ROOT_TWO_PI)
    yield density
    yield -z * density
    yield (z * z - 1) * density


def log_normal(eta: LinearPredictor) -> Iterator[Array]:
    from scipy.special import log_ndtr

    z = eta.total
    value = log_ndtr(z)
    yield value
    mills = np.exp(-0.5 * z * z - LOG_ROOT_TWO_PI - value)
    yield mills
    bend = -mills * (mills + z)
    yield bend
    yield -bend * (2 * mills + z) - mills


def cauchy(eta: LinearPredictor) -> Iterator[Array]:
    z = eta.total
    yield np.arctan2(1, -z) / math.pi
    shrink = 1 / (1 + z * z)
    yield shrink / math.pi
    yield -2 * z * shrink**2 / math.pi
    yield (6 - 8 * shrink) * shrink**2 / math.pi


def log_cauchy(eta: LinearPredictor) -> Iterator[Array]:
    p = Derivatives(cauchy, eta)
    yield np.log(p[0])
    slope = p[1] / p[0]
    yield slope
    bend = p[2] / p[0] - slope**2
    yield bend
    yield p[3] / p[0] - slope * (3 * bend + slope**2)


def _hazard(eta: LinearPredictor) -> Array:
    """Capped where the probability has long been 1, so that products with its density stay 0."""
    quick = eta.moderate_exp(1)
    return np.exp(np.minimum(eta.total, 100)) if quick is None else np.minimum(quick, 1e43)


def gompertz(eta: LinearPredictor) -> Iterator[Array]:
    """1 - exp(-exp(eta))."""
    hazard = _hazard(eta)
    yield -np.expm1(-hazard)
    density = hazard * np.exp(-hazard)
    yield density
    yield density * (1 - hazard)
    yield density * (1 - hazard * (3 - hazard))


def gompertz_complement(eta: LinearPredictor) -> Iterator[Array]:
    yield np.exp(-_hazard(eta))
    derivatives = gompertz(eta)
    next(derivatives)
    yield from (-derivative for derivative in derivatives)


def log_gompertz(eta: LinearPredictor) -> Iterator[Array]:
    hazard = np.maximum(_hazard(eta), 1e-300)
    p = -np.expm1(-hazard)
    yield np.where(eta.total < -600, eta.total, np.log(p))
    slope = hazard * np.exp(-hazard) / p
    yield slope
    bend = slope * (1 - hazard - slope)
    yield bend
    yield bend * (1 - hazard - 2 * slope) - slope * hazard


def log_gompertz_complement(eta: LinearPredictor) -> Iterator[Array]:
    value = -_hazard(eta)
    while True:
        yield value


def exponential(eta: LinearPredictor) -> Iterator[Array]:
    quick = eta.moderate_exp(1)
    mean = np.exp(eta.total) if quick is None else quick
    while True:
        yield mean


def identity(eta: LinearPredictor) -> Iterator[Array]:
    yield eta.total
    yield np.ones((1,) * eta.total.ndim)
    while True:
        yield np.zeros((1,) * eta.total.ndim)


RISING: tuple[Curve, ...] = (logistic, normal, cauchy, gompertz, exponential)
"""Limits pass through these with no search for a turn or a pole between them."""
