"""Each row's log likelihood given its random effects, with the derivatives that integrating over them needs.

Laplace's method holds the second derivative in eta, so its gradient needs the third, which an ordinary fit does not.
`eta` is (..., rows), and so is every derivative. Those in the ancillary parameters have that axis before it.
"""

import itertools
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import DifferentiatedFamily, Family
from slopewise.families.curves import LOG_ROOT_TWO_PI, Derivatives
from slopewise.families.links import Link

_FAR = 1e6  # stands for an infinite cut point


class Bend(NamedTuple):
    """A part of the second derivative in two ancillaries. A row of an ordered model touches only its own two cuts."""

    first: Array | int  # (rows,)
    second: Array | int
    derivative: Array


class Conditional(ABC):
    def __init__(self, family: Family, y: Array, weights: Array | None, eta: Array, ancillaries: Array) -> None:
        """`y` and `weights` are (rows,), `eta` is (..., rows), and `ancillaries` (ancillaries,)."""
        self.family, self.y, self.weights, self.eta, self.ancillaries = family, y, weights, eta, ancillaries

    @abstractmethod
    def _in_eta(self, order: int) -> Array:
        """The derivative of that order, from 0 to 3."""

    def _in_ancillaries(self, order: int) -> Array:
        """The derivative of that, for an order from 0 to 2, in each ancillary."""
        return np.empty((0, *self.eta.shape))

    def _bends(self) -> list[Bend]:
        return []

    def _weighted(self, derivative: Array) -> Array:
        return derivative if self.weights is None else derivative * self.weights

    @cached_property
    def value(self) -> Array:
        return self._weighted(self._in_eta(0))

    @cached_property
    def score(self) -> Array:
        return self._weighted(self._in_eta(1))

    @cached_property
    def curvature(self) -> Array:
        """Minus the derivative of the score. Every family here is log-concave, so it is never negative."""
        return self._weighted(-self._in_eta(2))

    def third_derivative(self) -> Array:
        return self._weighted(self._in_eta(3))

    def in_ancillaries(self, order: int) -> Array:
        """(ancillaries, ..., rows): of the log likelihood's derivative of that order in eta."""
        return self._weighted(self._in_ancillaries(order))

    def bends(self) -> list[Bend]:
        return [bend._replace(derivative=self._weighted(bend.derivative)) for bend in self._bends()]

    def ancillary_information(self, shares: Array | float = 1.0) -> Array:
        """(ancillaries, ancillaries): minus the second derivative, times `shares` and summed."""
        found = np.zeros((len(self.ancillaries),) * 2)
        for first, second, derivative in self.bends():
            by_row = (derivative * shares).reshape(-1, len(self.y)).sum(axis=0)
            np.subtract.at(found.ravel(), np.broadcast_to(first * len(found) + second, by_row.shape), by_row)
        return found

    def information(self, columns: Array) -> Array:
        """Of the coefficients of `columns` (columns, rows), and then the ancillaries, if the effects are known."""
        among, between = columns * self.curvature @ columns.T, -self.in_ancillaries(1) @ columns.T
        return np.block([[among, between.T], [between, self.ancillary_information()]]) if len(between) else among


class _ZeroOrOne(Conditional):
    """With a symmetric link and the outcome as a sign, log F(sign * eta) serves both outcomes."""

    @cached_property
    def _own(self) -> Derivatives:
        return Derivatives(cast(Link, self.family.link).log_cdf, self.y * self.eta)

    def _in_eta(self, order: int) -> Array:
        return self._own[order] * self.y if order % 2 else self._own[order]


class _Proportion(Conditional):
    @cached_property
    def _both(self) -> tuple[Derivatives, Derivatives]:
        link = cast(Link, self.family.link)
        return Derivatives(link.log_cdf, self.eta), Derivatives(link.log_complement, self.eta)

    def _in_eta(self, order: int) -> Array:
        success, failure = self._both
        return self.y * success[order] + (1 - self.y) * failure[order]


class _Count(Conditional):
    """From the family's own formula. Eta is its first variable, and alpha, if it has one, the second."""

    def _series(self, order: int, *, with_ancillaries: bool) -> Taylor:
        eta, *others = autodiff.variables([self.eta[None], self.ancillaries[:, None]], order)
        if not with_ancillaries:
            others = [Taylor(other.value, {}, order) for other in others]
        return cast(DifferentiatedFamily, self.family).log_density(self.y, eta, *others)

    @cached_property
    def _second(self) -> Taylor:
        return self._series(2, with_ancillaries=False)

    @cached_property
    def _second_in_all(self) -> Taylor:
        return self._series(2, with_ancillaries=True)

    @cached_property
    def _third_in_all(self) -> Taylor:
        return self._series(3, with_ancillaries=True)

    def _in_eta(self, order: int) -> Array:
        if order == 0:
            return self._second.value
        return (self._second if order < 3 else self._third_in_all).derivative(*[0] * order)

    def _in_ancillaries(self, order: int) -> Array:
        if not len(self.ancillaries):
            return super()._in_ancillaries(order)
        return (self._second_in_all if order < 2 else self._third_in_all).derivative(*[0] * order, 1)[None]

    def _bends(self) -> list[Bend]:
        return [Bend(0, 0, self._second_in_all.derivative(1, 1))] if len(self.ancillaries) else []


class _Level(Conditional):
    """A row at level k has the probability p = F(eta + a[k - 1]) - F(eta + a[k]), where `a` is minus the cuts."""

    @cached_property
    def _terms(self) -> tuple[Array, list[Array], list[Array]]:
        """p, and the derivatives 0 to 3 of each of its two terms, over p."""
        padded = np.concatenate([[_FAR], self.ancillaries, [-_FAR]])
        t_below, t_above = self.eta + padded[self.y], self.eta + padded[self.y + 1]
        # F is symmetric, so the difference can be taken in the tail where no digits cancel.
        sign = np.where(t_below + t_above > 0, -1.0, 1.0)
        cdf = cast(Link, self.family.link).cdf
        below, above = Derivatives(cdf, sign * t_below), Derivatives(cdf, sign * t_above)
        p = np.maximum(sign * (below[0] - above[0]), 1e-300)
        odd = 1 / p
        factors = [odd * sign, odd] * 2
        return p, [below[n] * factors[n] for n in range(4)], [-above[n] * factors[n] for n in range(4)]

    @cached_property
    def _ratios(self) -> list[Array]:
        """The derivatives of p in eta, over p."""
        return [below + above for below, above in zip(*self._terms[1:], strict=True)]

    def _in_eta(self, order: int) -> Array:
        if order == 0:
            return np.log(self._terms[0]) if (np.diff(self.ancillaries) < 0).all() else np.full(self.eta.shape, -np.inf)
        _, first, second, third = self._ratios
        if order == 3:
            return third - first * (3 * second - 2 * first**2)
        return first if order == 1 else np.minimum(second - first**2, 0)

    def _in_own_cut(self, own: list[Array], order: int) -> Array:
        if order == 0:
            return own[1]
        _, first, second, _ = self._ratios
        of_score = own[2] - first * own[1]
        return of_score if order == 1 else own[3] - second * own[1] - 2 * first * of_score

    def _in_ancillaries(self, order: int) -> Array:
        below, above = (self._in_own_cut(own, order) for own in self._terms[1:])
        return np.array([below * (self.y == cut + 1) + above * (self.y == cut) for cut in range(len(self.ancillaries))])

    def _bends(self) -> list[Bend]:
        # The derivatives in an infinite cut are 0, so they may be put in any place.
        places = np.maximum(self.y - 1, 0), np.minimum(self.y, len(self.ancillaries) - 1)
        cuts = list(zip(places, self._terms[1:], strict=True))
        products = [Bend(i, j, -one[1] * other[1]) for (i, one), (j, other) in itertools.product(cuts, repeat=2)]
        return products + [Bend(place, place, own[2]) for place, own in cuts]


class _Normal(Conditional):
    """The ancillary is the logarithm of the residual's standard deviation."""

    def _in_eta(self, order: int) -> Array:
        precision = np.exp(-2 * self.ancillaries[0])
        if order == 0:
            return -0.5 * precision * (self.y - self.eta) ** 2 - (self.ancillaries[0] + LOG_ROOT_TWO_PI)
        if order == 1:
            return precision * (self.y - self.eta)
        return np.full(self.eta.shape, -precision if order == 2 else 0.0)

    def _in_ancillaries(self, order: int) -> Array:
        if order == 0:
            return (self._in_eta(1) * (self.y - self.eta) - 1)[None]
        return -2 * self._in_eta(order)[None]

    def _bends(self) -> list[Bend]:
        return [Bend(0, 0, -2 * self._in_eta(1) * (self.y - self.eta))]


def conditional_of(family: Family, y: Array) -> tuple[type[Conditional], Array]:
    """The kind for a family, and the outcome (rows,) as that kind takes it."""
    if family.is_least_squares:
        return _Normal, y
    if family.outcome_kind == "ordered":
        return _Level, y.astype(np.intp)
    if family.link is None:
        return _Count, y
    if family.link.is_symmetric and ((y == 0) | (y == 1)).all():
        return _ZeroOrOne, 2.0 * y - 1
    return _Proportion, y
