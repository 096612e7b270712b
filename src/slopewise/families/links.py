"""Inverse links and their logarithms as jets, stable in both tails."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families.response import Curve, Jet, Predictor

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _probabilities(eta: Predictor) -> tuple[Array, Array]:
    """The logistic function and its complement, each to full relative precision."""
    against = eta.moderate_exp(-1)
    if against is None:
        return 1 / (1 + np.exp(-eta.total)), 1 / (1 + np.exp(eta.total))
    p = against + 1
    np.reciprocal(p, out=p)
    against *= p
    return p, against


def logistic(eta: Predictor) -> Iterator[Array]:
    p, q = _probabilities(eta)
    yield p
    density = p * q
    yield density
    yield density * (q - p)
    yield density * (1 - 6 * density)


def log_logistic(eta: Predictor) -> Iterator[Array]:
    p, q = _probabilities(eta)
    yield np.log(p) if p.min() > 1e-300 else -np.logaddexp(0, -eta.total)
    yield q
    yield -p * q


def normal(eta: Predictor) -> Iterator[Array]:
    from scipy.special import ndtr

    z = eta.total
    yield ndtr(z)
    density = np.exp(-0.5 * z * z - _LOG_ROOT_TWO_PI)
    yield density
    yield -z * density
    yield (z * z - 1) * density


def log_normal(eta: Predictor) -> Iterator[Array]:
    from scipy.special import log_ndtr

    z = eta.total
    value = log_ndtr(z)
    yield value
    mills = np.exp(-0.5 * z * z - _LOG_ROOT_TWO_PI - value)
    yield mills
    yield -mills * (mills + z)


def _hazard(eta: Predictor) -> Array:
    """Capped where the probability has long been 1, so that products with its density stay 0."""
    quick = eta.moderate_exp(1)
    return np.exp(np.minimum(eta.total, 300)) if quick is None else quick


def gompertz(eta: Predictor) -> Iterator[Array]:
    hazard = _hazard(eta)
    yield -np.expm1(-hazard)
    density = hazard * np.exp(-hazard)
    yield density
    yield density * (1 - hazard)
    yield density * (1 - hazard * (3 - hazard))


def log_gompertz(eta: Predictor) -> Iterator[Array]:
    hazard = np.maximum(_hazard(eta), 1e-300)
    p = -np.expm1(-hazard)
    yield np.where(eta.total < -600, eta.total, np.log(p))
    slope = hazard * np.exp(-hazard) / p
    yield slope
    yield slope * (1 - hazard - slope)


def log_gompertz_complement(eta: Predictor) -> Iterator[Array]:
    value = -_hazard(eta)
    while True:
        yield value


def exponential(eta: Predictor) -> Iterator[Array]:
    quick = eta.moderate_exp(1)
    mean = np.exp(eta.total) if quick is None else quick
    while True:
        yield mean


def identity(eta: Predictor) -> Iterator[Array]:
    yield eta.total
    yield np.ones((1,) * eta.total.ndim)
    while True:
        yield np.zeros((1,) * eta.total.ndim)


EXPONENTIAL = Curve(exponential, identity)


def logit(p: Array) -> Array:
    return np.log(p) - np.log1p(-p)


def _probit(p: Array) -> Array:
    from scipy.special import ndtri

    return ndtri(p)


def _cloglog(p: Array) -> Array:
    return np.log(-np.log1p(-p))


@dataclass(frozen=True)
class Link:
    """A distribution function, which turns a linear predictor into a probability."""

    units: str
    curve: Curve
    quantile: Callable[[Array], Array]
    steepest: float  # its greatest density
    variance: float
    log_complement: Jet | None = None  # None where it is symmetric


LOGIT = Link("log-odds", Curve(logistic, log_logistic), logit, 0.25, math.pi**2 / 3)
PROBIT = Link("probit index", Curve(normal, log_normal), _probit, math.exp(-_LOG_ROOT_TWO_PI), 1.0)
CLOGLOG = Link(
    "log cumulative hazard",
    Curve(gompertz, log_gompertz),
    _cloglog,
    1 / math.e,
    math.pi**2 / 6,
    log_gompertz_complement,
)
