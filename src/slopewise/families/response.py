"""Response maps: from linear predictors to what is reported, with derivatives to third order.

Arrays carry their own axes first (outcomes K, equations E, or Z = E + ancillary parameters), and then any
trailing axes, which broadcast.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array


class Predictor:
    """Linear predictors as a part that all scenarios share plus a part that differs between them."""

    def __init__(self, base: Array, shift: Array | None = None) -> None:
        self.base, self.shift = base, shift

    @functools.cached_property
    def total(self) -> Array:
        return self.base if self.shift is None else self.base + self.shift

    def _parts(self) -> list[Array]:
        """With a shift that is the same in every row, exp(a + d) = exp(a) exp(d) saves an exp for each level."""
        return [self.base, self.shift] if self.shift is not None and self.shift.shape[-1] == 1 else [self.total]

    def moderate_exp(self, sign: int) -> Array | None:
        """exp(sign * total), or None if that could overflow."""
        parts = self._parts()
        if not sum(max(part.max(), -part.min()) for part in parts) < 300:
            return None
        return functools.reduce(np.multiply, [np.exp(part if sign > 0 else -part) for part in parts])


class Local(ABC):
    """A response map at given linear predictors."""

    value: Array  # (K, ...)

    @abstractmethod
    def gradient(self, *directions: Array) -> Array:
        """(K, Z, ...): the gradient of the value, or of its derivative along one or two directions of (E, ...).

        Ancillary parameters that do not enter may be left off the end.
        """

    def along(self, *directions: Array) -> Array:
        """(K, ...): the derivative along the directions."""
        *first, last = directions
        gradient = self.gradient(*first)
        return gradient[:, 0] * last[0] if len(last) == 1 else (gradient[:, : len(last)] * last).sum(axis=1)


class Response(ABC):
    is_linear = False

    @abstractmethod
    def at(self, eta: Predictor, extra: Array) -> Local: ...

    def logged(self) -> "Response":
        return _Logged(self)


Jet = Callable[[Predictor], Iterator[Array]]
"""Yields a function's value and then its derivatives, each only when it is asked for."""


class Derivatives:
    def __init__(self, jet: Iterator[Array]) -> None:
        self._jet = jet
        self._known: list[Array] = []

    def __getitem__(self, order: int) -> Array:
        while len(self._known) <= order:
            self._known.append(next(self._jet))
        return self._known[order]


class _CurveAt(Local):
    def __init__(self, jet: Iterator[Array]) -> None:
        self.derivatives = Derivatives(jet)
        self.value = self.derivatives[0]

    def gradient(self, *directions: Array) -> Array:
        return functools.reduce(np.multiply, directions, self.derivatives[len(directions) + 1])[None]


@dataclass(frozen=True)
class Curve(Response):
    """One outcome from one linear predictor."""

    jet: Jet
    log_jet: Jet | None = None  # of its logarithm, where that is more exact than the quotient rule

    def at(self, eta: Predictor, extra: Array) -> Local:
        return _CurveAt(self.jet(eta))

    def logged(self) -> Response:
        return Curve(self.log_jet) if self.log_jet else super().logged()


class _AffineAt(Local):
    def __init__(self, matrix: Array, eta: Array, extra: Array) -> None:
        self.matrix = matrix.reshape(*matrix.shape, *[1] * (eta.ndim - 1))
        self.value = eta if matrix.shape[1] == len(eta) else eta - extra

    def gradient(self, *directions: Array) -> Array:
        return self.matrix * 0 if directions else self.matrix


@dataclass(frozen=True)
class Identity(Response):
    """The linear predictors themselves or, with `cuts`, the one predictor less each cut point."""

    cuts: bool = False
    is_linear = True

    def at(self, eta: Predictor, extra: Array) -> Local:
        matrix = np.column_stack([np.ones(len(extra)), -np.eye(len(extra))]) if self.cuts else np.eye(len(eta.base))
        return _AffineAt(matrix, eta.total, extra)


class _LoggedAt(Local):
    def __init__(self, inner: Local) -> None:
        self.inner = inner
        self.value = np.log(inner.value)

    def gradient(self, *directions: Array) -> Array:
        level = self.inner.value[:, None]
        first = self.inner.gradient() / level
        if not directions:
            return first
        (direction,) = directions
        return self.inner.gradient(direction) / level - first * (self.inner.along(direction)[:, None] / level)


@dataclass(frozen=True)
class _Logged(Response):
    inner: Response

    def at(self, eta: Predictor, extra: Array) -> Local:
        return _LoggedAt(self.inner.at(eta, extra))
