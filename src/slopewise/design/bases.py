"""Polynomial and spline bases: learnt once from the estimation rows, then replayed."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from slopewise.arrays import Array
from slopewise.data.summaries import Distribution
from slopewise.design.expressions import Expression, Scope, times
from slopewise.errors import SlopewiseError


class Curves(Protocol):
    def __call__(self, x: Array, order: int) -> Array:
        """The derivatives of this order: (...) to (curves, ...)."""


@dataclass(frozen=True, eq=False)
class Basis(Expression):
    curves: Curves
    argument: Expression
    order: int = 0

    def value(self, scope: Scope) -> Any:
        return self.curves(np.atleast_2d(self.argument.value(scope)), self.order)

    def parts(self) -> tuple[Expression, ...]:
        return (self.argument,)

    def _derivative(self, name: str) -> Expression:
        return times(dataclasses.replace(self, order=self.order + 1), self.argument.derivative(name))


@dataclass(frozen=True, eq=False)
class Polynomials:
    center: float
    scale: float
    coefficients: Array  # (powers, curves)

    def __call__(self, x: Array, order: int) -> Array:
        derived = np.polynomial.polynomial.polyder(self.coefficients, order, 1 / self.scale)
        return np.polynomial.polynomial.polyval((x - self.center) / self.scale, derived)


@dataclass(frozen=True, eq=False)
class Splines:
    """A SciPy spline with several curves, continued as straight lines past its boundary."""

    spline: Any
    low: float
    high: float

    def __call__(self, x: Array, order: int) -> Array:
        inside = np.clip(x, self.low, self.high)
        values = self.spline(inside, order)
        if order != 1 and (beyond := x != inside).any():
            lines = self.spline(inside[beyond], 1) * (x - inside)[beyond][:, None]
            values[beyond] = values[beyond] + lines if order == 0 else 0
        return np.ascontiguousarray(np.moveaxis(values, -1, 0))


def is_spline(expression: Expression) -> bool:
    return isinstance(expression, Basis) and isinstance(expression.curves, Splines)


def _require_values(found: Distribution, least: int, label: str) -> None:
    if len(found.values) < least:
        raise SlopewiseError(
            f"{label} needs at least {least} distinct values, but the data have {len(found.values)}. "
            "Ask for fewer columns, or use the variable as a factor."
        )


def orthogonal_polynomials(found: Distribution, degree: int, label: str) -> Polynomials:
    """Orthonormal over the estimation rows, as R's poly() is."""
    _require_values(found, degree + 1, label)
    center = float(np.average(found.values, weights=found.weights))
    scale = float(np.abs(found.values - center).max())
    powers = np.polynomial.polynomial.polyvander((found.values - center) / scale, degree)
    triangle = np.linalg.qr(powers * np.sqrt(found.weights)[:, None], mode="r")
    return Polynomials(center, scale, (np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 1:])


def b_splines(inner: Array, low: float, high: float, degree: int, mix: Array | None = None) -> Splines:
    """All the B-splines on the `inner` (knots,), or their combinations by `mix`, which is (splines, curves)."""
    from scipy.interpolate import BSpline

    # An inner knot on the boundary adds a curve that is zero everywhere, and would leave no piece to extend.
    below, above = int(np.sum(inner <= low)), int(np.sum(inner >= high))
    knots = np.concatenate([[low] * (degree + 1), inner[below : len(inner) - above], [high] * (degree + 1)])
    mix = np.eye(len(inner) + degree + 1) if mix is None else mix
    return Splines(BSpline(knots, mix[below : len(mix) - above], degree), low, high)


def quantile_knots(found: Distribution, count: int, label: str) -> Array:
    """(count,): inner knots with equal shares of the rows between them."""
    _require_values(found, 2, label)
    return np.array([found.quantile((k + 1) / (count + 1), found.weights.sum()) for k in range(count)])


def natural_splines(knots: Array, mix: Array | None = None) -> Splines:
    """The natural cubic splines that are 1 at one of the (knots,) and 0 at the others, times `mix`: (knots, curves)."""
    from scipy.interpolate import CubicSpline

    mix = np.eye(len(knots)) if mix is None else mix
    return Splines(CubicSpline(knots, mix, bc_type="natural"), float(knots[0]), float(knots[-1]))


def distinct_knots(found: Distribution, count: int, label: str) -> Array:
    """(count,): knots, ends included, with equal shares of the distinct values between them."""
    _require_values(found, count, label)
    return np.quantile(found.values, np.linspace(0, 1, count))
