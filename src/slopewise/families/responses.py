"""Response functions: from a row's linear predictors to what is predicted, with derivatives to third order."""

import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.curves import Curve, Derivatives, LinearPredictor

ByEquation = Sequence[Array | None]
"""An array for each equation. None, or leaving equations off the end, stands for zeros."""


def added(first: ByEquation, second: ByEquation) -> ByEquation:
    pairs = itertools.zip_longest(first, second)
    return [b if a is None else a if b is None else a + b for a, b in pairs]


class Expansion(ABC):
    """A response function around given linear predictors.

    A direction is a change of the linear predictors: (predictors, ..., rows|1) for each equation.
    """

    value: Array  # (outcomes, ..., rows|1)
    # (outcomes, predictors, m), if the gradient in the only equation is this times fewer `products` than its entries
    mixture: Array | None = None

    @abstractmethod
    def gradient(self, *directions: ByEquation) -> ByEquation:
        """Of the value, or of its derivative along one or two directions: (outcomes, predictors, ..., rows|1) each."""

    def products(self) -> Array:
        """(m, ..., rows|1): see `mixture`."""
        raise NotImplementedError

    def along(self, *directions: ByEquation) -> Array:
        """The derivative along the directions: (outcomes, ..., rows|1)."""
        *first, last = directions
        parts = [
            gradient[:, 0] * change[0] if len(change) == 1 else (gradient * change).sum(axis=1)
            for gradient, change in zip(self.gradient(*first), last, strict=False)
            if gradient is not None and change is not None
        ]
        return functools.reduce(np.add, parts) if parts else 0 * self.value


class Response(ABC):
    is_linear = False  # in the parameters

    @abstractmethod
    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        """`eta` has an entry for each equation. `order` is the highest derivative that will be asked for."""

    def logged(self) -> "Response":
        return _Logged(self)

    def complement(self) -> "Response":
        """One less each probability, to full precision. Unless it is overridden, the sum of the other outcomes."""
        return _OtherOutcomes(self)


class _CurveExpansion(Expansion):
    def __init__(self, curve: Curve, eta: LinearPredictor) -> None:
        self.derivatives = Derivatives(curve, eta)
        self.value = self.derivatives[0]

    def gradient(self, *directions: ByEquation) -> ByEquation:
        gradient = self.derivatives[len(directions) + 1]
        for direction in directions:
            if direction[0] is None:
                return []
            gradient = gradient * direction[0]
        return [gradient[None]]


@dataclass(frozen=True)
class InverseLink(Response):
    """One outcome, from the first equation alone."""

    curve: Curve
    log_curve: Curve | None = None  # its logarithm, where that is more exact than the quotient rule
    complement_curve: Curve | None = None

    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        return _CurveExpansion(self.curve, eta[0])

    def logged(self) -> Response:
        return InverseLink(self.log_curve) if self.log_curve else super().logged()

    def complement(self) -> Response:
        assert self.complement_curve is not None
        return InverseLink(self.complement_curve)


class _SumExpansion(Expansion):
    def __init__(self, eta: Sequence[LinearPredictor], equations: Sequence[int]) -> None:
        self.value = functools.reduce(np.add, [eta[equation].total for equation in equations])
        self._gradient: list[Array | None] = [None] * len(eta)
        outcomes, trailing = len(self.value), (1,) * (self.value.ndim - 1)
        for equation in equations:
            weights = np.eye(outcomes) if len(eta[equation].base) == outcomes else np.ones((outcomes, 1))
            self._gradient[equation] = weights.reshape(*weights.shape, *trailing)

    def gradient(self, *directions: ByEquation) -> ByEquation:
        return [] if directions else self._gradient


@dataclass(frozen=True)
class LinkScale(Response):
    """The linear predictors of one equation, or their sum over several."""

    equations: tuple[int, ...] = (0,)
    is_linear = True

    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        return _SumExpansion(eta, self.equations)


@functools.cache
def _orderings(monomial: autodiff.Monomial) -> list[tuple[int, ...]]:
    return sorted(set(itertools.permutations(monomial)))


class _TaylorExpansion(Expansion):
    def __init__(self, outcomes: Sequence[Taylor], widths: Sequence[int], ndim: int) -> None:
        self.outcomes = outcomes
        self.places = [(equation, index) for equation, width in enumerate(widths) for index in range(width)]
        self.widths, self.ones = widths, (1,) * ndim
        self.value = np.stack(np.broadcast_arrays(*(outcome.value for outcome in outcomes)))

    @functools.cached_property
    def _first(self) -> ByEquation:
        return self._contracted(())

    def gradient(self, *directions: ByEquation) -> ByEquation:
        return self._contracted(directions) if directions else self._first

    def _contracted(self, directions: Sequence[ByEquation]) -> ByEquation:
        """The sum over j and k of d³f / (d eta_i d eta_j d eta_k) a_j b_k, for each i; likewise with fewer."""
        entries: list[dict[tuple[int, int], Array]] = [{} for _ in self.widths]
        for outcome, series in enumerate(self.outcomes):
            monomials = (monomial for monomial in series.terms if len(monomial) == len(directions) + 1)
            for first, *others in (order for m in monomials for order in _orderings(m)):
                changes = [self._change(d, position) for d, position in zip(directions, others, strict=True)]
                if any(change is None for change in changes):
                    continue
                part = functools.reduce(operator.mul, changes, series.derivative(first, *others))
                equation, index = self.places[first]
                own = entries[equation]
                own[outcome, index] = own[outcome, index] + part if (outcome, index) in own else part
        return [self._dense(own, width) for own, width in zip(entries, self.widths, strict=True)]

    def _change(self, direction: ByEquation, position: int) -> Array | None:
        equation, index = self.places[position]
        changes = direction[equation] if equation < len(direction) else None
        return None if changes is None else changes[index]

    def _dense(self, entries: dict[tuple[int, int], Array], width: int) -> Array | None:
        """(outcomes, predictors, ..., rows|1), from the (..., rows|1) that are not 0."""
        if not entries:
            return None
        shapes = {np.shape(entry) for entry in entries.values()}
        blank = np.empty if len(entries) == len(self.outcomes) * width else np.zeros
        dense = blank((len(self.outcomes), width, *np.broadcast_shapes(self.ones, *shapes)))
        for place, entry in entries.items():
            dense[place] = entry
        return dense


Formulas = Callable[..., Taylor | Sequence[Taylor]]
"""Takes a `Taylor` for each linear predictor, and gives the outcome, or a list of them."""


@dataclass(frozen=True)
class Differentiated(Response):
    """A response that is written as a formula, and differentiated automatically."""

    formula: Formulas
    complement_formula: Formulas | None = None  # needed for a single probability

    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        totals = [equation.total for equation in eta]
        found = self.formula(*autodiff.variables(totals, order))
        outcomes = [found] if isinstance(found, Taylor) else found
        return _TaylorExpansion(outcomes, [len(total) for total in totals], totals[0].ndim - 1)

    def complement(self) -> Response:
        return Differentiated(self.complement_formula) if self.complement_formula else super().complement()


class _LoggedExpansion(Expansion):
    def __init__(self, inner: Expansion) -> None:
        self.inner = inner
        self.value = np.log(inner.value)

    def _relative(self, gradient: ByEquation) -> ByEquation:
        return [None if part is None else part / self.inner.value[:, None] for part in gradient]

    def gradient(self, *directions: ByEquation) -> ByEquation:
        """(log f)' = f' / f, and (log f)'' = f'' / f - f' f' / f²."""
        first = self._relative(self.inner.gradient())
        if not directions:
            return first
        (direction,) = directions
        slope = (self.inner.along(direction) / self.inner.value)[:, None]
        return added(self._relative(self.inner.gradient(direction)), [None if f is None else -f * slope for f in first])


@dataclass(frozen=True)
class _Logged(Response):
    inner: Response

    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        return _LoggedExpansion(self.inner.at(eta, order))


def _sum_of_others(values: Array) -> Array:
    """Of (outcomes, ...). Subtracting each from the total would lose the digits that this is for."""
    return np.tensordot(1 - np.eye(len(values)), values, 1)


class _OtherOutcomesExpansion(Expansion):
    def __init__(self, inner: Expansion) -> None:
        self.inner = inner
        self.value = _sum_of_others(inner.value)

    def gradient(self, *directions: ByEquation) -> ByEquation:
        return [None if part is None else _sum_of_others(part) for part in self.inner.gradient(*directions)]


@dataclass(frozen=True)
class _OtherOutcomes(Response):
    inner: Response

    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        return _OtherOutcomesExpansion(self.inner.at(eta, order))
