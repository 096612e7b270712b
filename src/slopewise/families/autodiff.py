"""Automatic differentiation, so that a family need only write its formulas.

A `Taylor` is a number that carries its own Taylor series in the linear predictors. Arithmetic and the functions below
keep the series exact up to its order (Griewank and Walther 2008, Evaluating Derivatives, chapter 13).
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.families import curves
from slopewise.families.curves import Curve, Derivatives, LinearPredictor

Monomial = tuple[int, ...]
"""Positions among all predictors, in order: (0, 0, 2) is the first predictor squared times the third."""
Terms = dict[Monomial, Any]


def _times(first: Any, second: Any) -> Any:
    """Most coefficients of a fresh variable are exactly 1, and multiplying a column by that is wasted work."""
    if isinstance(first, float) and first == 1:
        return second
    if isinstance(second, float) and second == 1:
        return first
    return first * second


@functools.cache
def _factorials(positions: tuple[int, ...]) -> float:
    """What turns a coefficient of the series into a derivative."""
    return float(math.prod(math.factorial(positions.count(p)) for p in set(positions)))


def _add(terms: Terms, monomial: Monomial, coefficient: Any) -> None:
    terms[monomial] = terms[monomial] + coefficient if monomial in terms else coefficient


def _product(first: Terms, second: Terms, order: int) -> Terms:
    terms: Terms = {}
    for one, a in first.items():
        for other, b in second.items():
            if len(one) + len(other) <= order:
                _add(terms, tuple(sorted(one + other)), _times(a, b))
    return terms


class Taylor:
    """`value` and each coefficient in `terms` are (..., rows|1). A monomial that is absent has coefficient 0."""

    __slots__ = ("order", "terms", "value")
    __array_ufunc__ = None  # so that `array * taylor` comes here

    def __init__(self, value: Any, terms: Terms, order: int) -> None:
        self.value, self.terms, self.order = value, terms, order

    def derivative(self, *positions: int) -> Any:
        """The partial derivative in these predictors, or None where it is 0 throughout."""
        coefficient = self.terms.get(tuple(sorted(positions)))
        if coefficient is None:
            return None
        return _times(_factorials(positions), coefficient)

    def __add__(self, other: Any) -> "Taylor":
        if not isinstance(other, Taylor):
            return Taylor(self.value + other, self.terms, self.order)
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            _add(terms, monomial, coefficient)
        return Taylor(self.value + other.value, terms, self.order)

    def __neg__(self) -> "Taylor":
        return Taylor(-self.value, {monomial: -c for monomial, c in self.terms.items()}, self.order)

    def __sub__(self, other: Any) -> "Taylor":
        if not isinstance(other, Taylor):
            return Taylor(self.value - other, self.terms, self.order)
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            terms[monomial] = terms[monomial] - coefficient if monomial in terms else -coefficient
        return Taylor(self.value - other.value, terms, self.order)

    def __rsub__(self, other: Any) -> "Taylor":
        return -self + other

    def __mul__(self, other: Any) -> "Taylor":
        if not isinstance(other, Taylor):
            return Taylor(self.value * other, {m: _times(c, other) for m, c in self.terms.items()}, self.order)
        terms = _product({(): self.value, **self.terms}, {(): other.value, **other.terms}, self.order)
        return Taylor(terms.pop(()), terms, self.order)

    def __truediv__(self, other: Any) -> "Taylor":
        return self * (reciprocal(other) if isinstance(other, Taylor) else 1 / other)

    def __rtruediv__(self, other: Any) -> "Taylor":
        return reciprocal(self) * other

    __radd__, __rmul__ = __add__, __mul__


def variables(eta: Sequence[Array], order: int) -> list[Taylor]:
    """One for each linear predictor. `eta` has (predictors, ..., rows|1) for each equation."""
    flat = [predictor for equation in eta for predictor in equation]
    return [Taylor(value, {(position,): 1.0} if order else {}, order) for position, value in enumerate(flat)]


def apply(curve: Curve, x: Taylor) -> Taylor:
    """The chain rule: f(x + d) = f(x) + f'(x) d + f''(x) d² / 2 + ..."""
    f = Derivatives(curve, np.asarray(x.value))
    terms: Terms = {}
    power = x.terms
    for degree in range(1, x.order + 1):
        if degree > 1:
            power = _product(power, x.terms, x.order)
        factor = _times(1 / math.factorial(degree), f[degree])
        for monomial, coefficient in power.items():
            _add(terms, monomial, _times(factor, coefficient))
    return Taylor(f[0], terms, x.order)


def where(condition: Array, if_true: Taylor | float, if_false: Taylor) -> Taylor:
    """As in NumPy. `condition` is (..., rows)."""
    chosen = if_true if isinstance(if_true, Taylor) else Taylor(if_true, {}, if_false.order)
    terms = {
        monomial: np.where(condition, chosen.terms.get(monomial, 0.0), if_false.terms.get(monomial, 0.0))
        for monomial in chosen.terms | if_false.terms
    }
    return Taylor(np.where(condition, chosen.value, if_false.value), terms, if_false.order)


def level_below(floor: float, formula: Callable[[Taylor], Taylor], x: Taylor) -> Taylor:
    """A formula that has reached its limit by `floor`. Below that its derivatives are 0, and not merely rounding."""
    is_below = x.value < floor
    if not is_below.any():
        return formula(x)
    found = formula(where(is_below, floor, x))
    return where(is_below, Taylor(found.value, {}, found.order), found)


def _reciprocal(x: LinearPredictor) -> Iterator[Array]:
    inverse = derivative = 1 / x.total
    for order in range(1, 5):
        yield derivative
        derivative = -order * derivative * inverse


def _log(x: LinearPredictor) -> Iterator[Array]:
    yield np.log(x.total)
    yield from _reciprocal(x)


def _expm1(x: LinearPredictor) -> Iterator[Array]:
    yield np.expm1(x.total)
    yield from curves.exponential(x)


def _log_gamma(x: LinearPredictor) -> Iterator[Array]:
    from scipy.special import digamma, gammaln, zeta

    yield gammaln(x.total)
    yield digamma(x.total)
    yield trigamma(x.total)
    yield -2 * zeta(3, x.total)


def trigamma(x: Array) -> Array:
    """Elementwise, by Abramowitz and Stegun's 6.4.6 and 6.4.12, to 12 digits. SciPy's is ten times slower."""
    shifted = sum(1 / (x + step) ** 2 for step in range(8))
    inverse = 1 / (x + 8)
    bernoulli = np.polynomial.polynomial.polyval(inverse**2, [1, 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730])
    return shifted + inverse * (bernoulli + inverse / 2)


Function = Callable[[Taylor], Taylor]
exp: Function = functools.partial(apply, curves.exponential)
expm1: Function = functools.partial(apply, _expm1)
log: Function = functools.partial(apply, _log)
log_gamma: Function = functools.partial(apply, _log_gamma)
logistic: Function = functools.partial(apply, curves.logistic)
reciprocal: Function = functools.partial(apply, _reciprocal)
softplus: Function = functools.partial(apply, curves.softplus)
