"""The incidental-parameter bias of a binary model's coefficients (Fernández-Val and Weidner 2016).

With w = f² / (F (1 - F)), z = w f' / f, and q the variance of a row's effects, the coefficients fall short by

    b = (X'WX)⁻¹ X'(z q) / 2,        where X is within the groups.

Under a symmetric link the plain fit's average effects are nearly unbiased, because the noise of the effects lowers the
mean density by as much as it raises the coefficients. Under the cloglog link they are 5% too large at 4 periods.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from slopewise.absorbed.climb import Point
from slopewise.absorbed.information import Information, Weighted, weighted_gram
from slopewise.absorbed.parts import Parts
from slopewise.arrays import Array
from slopewise.families.curves import Derivatives
from slopewise.families.links import CLOGLOG, LOGIT, Link

_STEP = 1e-6


def _weights(link: Link, eta: Array) -> Array:
    """w and z: (rows,) to (2, rows)."""
    success, failure = Derivatives(link.log_cdf, eta), Derivatives(link.log_complement, eta)
    # Both of these are f' / f, and each keeps its digits where its own outcome is the rarer.
    bend = np.where(eta < 0, success[1] + success[2] / success[1], failure[1] + failure[2] / failure[1])
    w = -success[1] * failure[1]
    return np.nan_to_num([w, w * bend], posinf=0, neginf=0)


class _Curved(NamedTuple):
    """Some rows, with w and z and their derivatives in eta, all (rows,). The rows' weights are w."""

    rows: Weighted
    z: Array
    w_slope: Array
    z_slope: Array
    working: Array  # w times any sampling weights

    @classmethod
    def of(cls, link: Link, at: Point) -> "_Curved":
        own = _weights(link, at.eta)
        (w, z), slopes = own * at.panel.weights, (_weights(link, at.eta + _STEP) - own) * (at.panel.weights / _STEP)
        w = np.maximum(w, 1e-300)
        working = w if at.panel.sampling_weights is None else w * at.panel.sampling_weights
        return cls(Weighted(at.dummies, at.columns, w), z, slopes[0], slopes[1], working)


class Shift(NamedTuple):
    """From the plain coefficients to others."""

    value: Array  # (slopes,)
    derivative: Array  # (slopes, slopes): in the plain ones

    @property
    def jacobian(self) -> Array:
        """Of the shifted coefficients."""
        return np.eye(len(self.value)) + self.derivative

    def after(self, change: Array) -> "Shift":
        """To first order, once the plain coefficients have changed by (slopes,)."""
        return Shift(self.value + self.derivative @ change, self.derivative)


class Shifts(NamedTuple):
    of_link: Shift
    of_response: Shift  # which takes the bias out of the average slopes


def _density_sums(link: Link, variances: Array, directions: Array, at: Point) -> Array:
    """Of f + f' X b, for the coefficients b; and of the bias that the effects' own bias and variance give to f.

    `variances` is (effects,). `directions` is (parameters, 2): b with the effects following, and the effects' bias.
    """
    own, success = _Curved.of(link, at), Derivatives(link.log_cdf, at.eta)
    density, bend = np.exp(success[0]) * success[1], own.z / own.rows.weights
    second = density * (bend**2 + (own.z_slope - bend * own.w_slope) / own.rows.weights)
    index, bias = at.changes(directions).T
    each = [density * (1 + bend * index), density * bend * bias + second * at.dummies.times(variances) / 2]
    return np.nan_to_num(each) @ at.panel.weights


def correction(points: Parts[Point], link: Link, information: Information, plain: Array) -> Shifts:
    """`plain` is (slopes,). The link's derivative is about -1 / periods, and narrows the errors by as much."""
    parts, expected = points.mapped(functools.partial(_Curved.of, link)), information
    if link is not LOGIT:  # whose observed information is the expected
        expected = information.reweighted(parts, lambda own: own.rows)
    effects, explained, reciprocals = expected.effects, expected.explained, np.zeros(expected.effects.size)
    for index in effects.distinct_factors:
        reciprocals[effects.spans[index]] = effects.reciprocals[effects.spans[index]]
    variances = parts.reduce(lambda own: own.rows.dummies.part_sums(own.working)).total() * reciprocals**2

    def sums(own: _Curved) -> tuple[Any, ...]:
        dummies, within = own.rows.dummies, own.rows.less(explained)
        zq = own.z * dummies.times(variances)
        return (
            zq @ within,
            dummies.part_sums(zq),
            dummies.part_sums(within, own.z),
            dummies.part_sums(within, own.w_slope),
        )

    of_slopes, *by_group = parts.reduce(sums)
    of_effects, with_z, with_w_slope = (own.total() for own in by_group)
    shift = expected.inverse @ of_slopes / 2
    moves = expected.original(np.concatenate([shift, effects.solve(of_effects) / 2]))

    # The product rule, through z, through X, through X'WX, and lastly through q.
    def gram(own: _Curved) -> Array:
        weights = own.z_slope * own.rows.dummies.times(variances) / 2 - own.w_slope * own.rows.changes(moves)
        return weighted_gram(own.rows.less(explained), weights)

    derivative = parts.reduce(gram) - (with_z.T * (variances * reciprocals)) @ with_w_slope / 2
    found = Shift(shift, expected.inverse @ derivative)
    if link is not CLOGLOG:
        return Shifts(found, Shift(0 * shift, 0 * derivative))
    following = information.original(np.pad(plain, (0, effects.size)))
    directions = np.column_stack([following, np.pad(-effects.solve(of_effects) / 2, (len(plain), 0))])
    growth, bias = points.reduce(functools.partial(_density_sums, link, variances, directions))
    return Shifts(found, Shift(shift - plain * bias / growth, found.derivative - np.eye(len(shift)) * bias / growth))
