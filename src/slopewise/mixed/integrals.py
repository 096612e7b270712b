"""A link's curve averaged over a normal effect: F(t, v) = E f(t + u), where u has the variance v.

F solves the heat equation, dF/dv = F''/2, so its derivatives in t give those in v too. With no closed form, the
integrals are by the trapezoid rule, whose error falls exponentially for an analytic integrand (Trefethen and Weideman
2014). They are good to about 1e-10, and relatively so in the tails.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from slopewise.arrays import Array
from slopewise.data.block import runs
from slopewise.families import links
from slopewise.families.curves import LOG_ROOT_TWO_PI

_CHUNK_NUMBERS = 1 << 15  # nodes times points, so that they stay in cache
_LEAST_TABULATED = 2_000  # points
_WIDE = 4.0  # a standard deviation past which it is cheaper to integrate over the latent error than over the effect
_PER_UNIT, _PANEL, _DEGREE = 128, 4, 3  # of a table: its points, the multiple that its ends are, and its Taylor series


def normal_rule(frequency: float, below: float, above: float) -> tuple[Array, Array]:
    """Nodes and weights, each (nodes,), for a standard normal times a function with no higher `frequency` in it."""
    step = 2 * math.pi / math.hypot(7.5, frequency)
    nodes = step * np.arange(-math.ceil(below / step), math.ceil(above / step) + 1)
    weights = np.exp(-0.5 * nodes * nodes)
    return nodes, weights / weights.sum()


def _normal_derivatives(t: Array, sd: Array, top: int, sign: int) -> list[Array]:
    """Of Φ(sign t / sd) in t, from order 0 to `top`, by the recurrence of Hermite's polynomials."""
    from scipy.special import ndtr

    z = t / sd
    found = [ndtr(sign * z)]
    if top:
        found.append(sign * np.exp(-0.5 * z * z - LOG_ROOT_TWO_PI) / sd)
    for order in range(1, top):
        found.append(-(z * found[-1] + (order - 1) * found[-2] / sd) / sd)
    return found


def _logistic_parts(t: Array, sign: int) -> tuple[Array, Array, Array]:
    against = np.exp(-np.maximum(t, -700))
    p = 1 / (1 + against)
    q = np.multiply(against, p, out=against)
    if t.min() < -700:  # a separated row's probability is exactly 0
        p[t < -700] = 0
    return p if sign > 0 else q, p * q, p


def _gompertz_parts(t: Array, sign: int) -> tuple[Array, Array, Array]:
    hazard = np.exp(np.minimum(t, 10))
    survival = np.exp(-hazard)
    return -np.expm1(-hazard) if sign > 0 else survival, hazard * survival, hazard


@dataclass(frozen=True, eq=False)
class _Latent:
    """A distribution each of whose derivatives is its density times a polynomial in some function w of t."""

    parts: Callable[[Array, int], tuple[Array, Array, Array]]  # the probability or its complement, the density, and w
    log_slope: Polynomial  # the derivative of the density's logarithm, in w
    slope: Polynomial  # that of w
    frequency: float  # past which its Fourier transform is negligible
    reach: float  # in standard deviations: how far below its mean an effect can matter to the complement

    @functools.cache  # noqa: B019 (there are only two)
    def polynomials(self, top: int) -> Array:
        """(orders from 1, powers of w)."""
        found, own = np.zeros((top, top)), Polynomial([1.0])
        for row in found:
            row[: len(own.coef)] = own.coef
            own = self.log_slope * own + self.slope * own.deriv()
        return found


_LATENTS = {
    links.LOGIT: _Latent(_logistic_parts, Polynomial([1, -2]), Polynomial([0, 1, -1]), 9.5, 7.0),
    links.CLOGLOG: _Latent(_gompertz_parts, Polynomial([1, -1]), Polynomial([0, 1]), 21.0, 12.0),
}


def _chunks(points: int, nodes: int) -> list[slice]:
    return runs(points, max(1, _CHUNK_NUMBERS // nodes))


def _over_effect(latent: _Latent, t: Array, sd: Array, top: int, sign: int) -> Array:
    """(orders, points), from (points,). Far in a tail, the integrand peaks `sd` standard deviations out."""
    widest, found = float(sd.max(initial=0)), np.empty((top + 1, len(t)))
    nodes, weights = np.zeros(1), np.ones(1)
    if widest:
        nodes, weights = normal_rule(latent.frequency * widest, latent.reach + widest, 7 + widest)
    for chunk in _chunks(len(t), len(nodes)):
        probability, term, w = latent.parts(t[chunk] + nodes[:, None] * sd[chunk], sign)
        ends = (probability[0], probability[-1])[::sign]  # so that rounding takes nothing from an exact 1
        found[0, chunk] = np.clip(weights @ probability, *ends)
        for power in range(top):
            if power:
                term *= w
            found[1 + power, chunk] = weights @ term
    found[1:] = sign * latent.polynomials(top) @ found[1:]
    return found


def _over_latent_error(latent: _Latent, t: Array, sd: Array, top: int, sign: int) -> Array:
    """The same, as P(error < t + u). Its nodes do not grow in number with `sd`."""
    errors = np.arange(-70, 70, 2 * math.pi / (latent.frequency + 3))
    weights = latent.parts(errors, 1)[1]
    errors, weights = errors[weights > 1e-30], weights[weights > 1e-30] / weights.sum()
    found = np.empty((top + 1, len(t)))
    for chunk in _chunks(len(t), len(errors)):
        found[:, chunk] = [
            weights @ own for own in _normal_derivatives(t[chunk] - errors[:, None], sd[chunk], top, sign)
        ]
    found[0] = np.minimum(found[0], 1)
    return found


def _integrated(latent: _Latent, t: Array, sd: Array, top: int, sign: int) -> Array:
    """(orders, points), from (points,)."""
    is_narrow = sd <= _WIDE
    if is_narrow.all():
        return _over_effect(latent, t, sd, top, sign)
    found = np.empty((top + 1, len(t)))
    found[:, is_narrow] = _over_effect(latent, t[is_narrow], sd[is_narrow], top, sign)
    found[:, ~is_narrow] = _over_latent_error(latent, t[~is_narrow], sd[~is_narrow], top, sign)
    return found


@functools.lru_cache(maxsize=64)
def _table(latent: _Latent, sd: float, low: int, high: int, top: int, sign: int) -> Array:
    """(orders, points): the derivatives at evenly spaced points from `low` to `high`."""
    t = low + np.arange((high - low) * _PER_UNIT + 1) / _PER_UNIT
    return _integrated(latent, t, np.full(len(t), sd), top, sign)


def _looked_up(table: Array, low: int, t: Array, top: int) -> list[Array]:
    """By Taylor's series about the nearest of the table's points."""
    nearest = np.rint(t * _PER_UNIT)
    gap = t - nearest / _PER_UNIT
    places = nearest.astype(np.intp) - low * _PER_UNIT
    at, steps = [own.take(places) for own in table[: top + _DEGREE + 1]], [gap / n for n in range(2, _DEGREE + 1)]
    found = []
    for order in range(top + 1):
        total = at[order + _DEGREE] * steps[-1]
        for degree, step in zip(range(_DEGREE - 1, 0, -1), [gap, *steps][-2::-1], strict=True):
            total += at[order + degree]
            total *= step
        found.append(np.add(total, at[order], out=total))
    return found


def averaged_curve(link: links.Link, t: Array, variance: Array, top: int, sign: int = 1) -> list[Array]:
    """F and its derivatives in t up to the order `top`; with a `sign` of -1, those of 1 - F. The arrays broadcast."""
    variance = np.maximum(variance, 0)  # which a sum of products may miss by rounding
    if link is links.PROBIT:
        return _normal_derivatives(t, np.sqrt(1 + variance), top, sign)
    latent, sd = _LATENTS[link], np.sqrt(variance)
    if sd.size > 1 and sd.shape[0] == sd.size == len(t) and t[0].size > _LEAST_TABULATED:  # one variance for each draw
        each = [
            averaged_curve(link, own, own_variance, top, sign) for own, own_variance in zip(t, variance, strict=True)
        ]
        return [np.array(order) for order in zip(*each, strict=True)]
    if sd.size == 1 and np.isfinite(extent := np.array([t.min(), t.max()]) / _PANEL).all():
        low, high = _PANEL * math.floor(extent[0]), _PANEL * math.ceil(extent[1])
        if (high - low) * _PER_UNIT < t.size:
            return _looked_up(_table(latent, sd.item(), low, high, (top and max(top, 4)) + _DEGREE, sign), low, t, top)
    t, sd = np.broadcast_arrays(t, sd)
    return list(_integrated(latent, t.ravel(), sd.ravel(), top, sign).reshape(top + 1, *t.shape))


def steepest_point(link: links.Link, variance: Array) -> Array:
    """The t at which F is steepest, in the shape of `variance`."""
    t = np.zeros(np.shape(variance))
    for _ in range(0 if link.is_symmetric else 8):  # Newton's method on log F', which is concave
        _, first, second, third = averaged_curve(link, t, variance, 3)
        t = t - second / (third - second * second / first)
    return t
