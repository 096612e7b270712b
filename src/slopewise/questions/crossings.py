"""Where a link-scale curve eta(x) meets a target t, and the uncertainty of that place.

At the crossing, a change d of eta moves it by -d / eta'(x), which gives its standard error. Its limits are Fieller's
(1954): the stretch of x around it where a Wald test does not tell eta(x) from t.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import MemoryRows
from slopewise.design.expressions import Constant, Quotient, minus
from slopewise.engine.estimand import Effect, Estimand, Population
from slopewise.estimates.combinations import HI, ITSELF, LO, Symbolic
from slopewise.estimates.numbers import Numbers, critical_value
from slopewise.estimates.scales import PLAIN
from slopewise.estimates.spread import DeltaMethod, Draws
from slopewise.inference.measure import Measured, beside_draws, measure_rows
from slopewise.inference.vcov import DEFAULT, NO_ERRORS, Drawn, Vcov
from slopewise.predictors.base import LINK, Target
from slopewise.predictors.random import LINK_OF_AVERAGE
from slopewise.predictors.scenarios import UNCHANGED
from slopewise.public.model import Model

_GRID_POINTS = 401
_DOUBLINGS = 2.0 ** np.arange(-6, 20, 0.5)
_MOST_CROSSINGS = 20
_CUMULATIVE = Target("cumulative_link")


@dataclass(frozen=True)
class LinkCurves:
    """The curves along the variable `name`: one for each profile of the other variables, and each cut point."""

    model: Model
    name: str
    profiles: MemoryRows
    level: float  # t
    conf_level: float

    @property
    def is_averaged(self) -> bool:
        """Whether random effects move the crossing. Where a symmetric curve meets one half, they do not."""
        link = self.model.family.link
        is_centre = link is not None and link.is_symmetric and self.level == 0
        return self.model.predictor.random in ("average", "fitted") and not is_centre

    @property
    def target(self) -> Target:
        if self.is_averaged:
            return LINK_OF_AVERAGE
        return _CUMULATIVE if _CUMULATIVE.name in self.model.family.quantities else LINK

    @property
    def cuts(self) -> int:
        return len(self.model.predictor.quantity(self.target).outcomes)

    def _rows(self, profiles: Array, x: Array) -> MemoryRows:
        links, block = self.model.specification.links, self._block(profiles, x)
        return MemoryRows(links.filled(links.following([self.name]), block), self.profiles.source)

    def _block(self, profiles: Array, x: Array) -> Block:
        return self.profiles.block.take(profiles).with_columns({self.name: x})

    def measure(self, profiles: Array, x: Array, vcov: Vcov, *, with_slopes: bool = False) -> Measured:
        """At (points,) of both. The estimates are flat over (eta and perhaps its slope, cuts, points)."""
        rows, only = self._rows(profiles, x), np.zeros((1, 1), dtype=int)
        orders = [(), (self.name,)] if with_slopes else [()]
        effects = tuple(Effect(UNCHANGED, self.target, only, ITSELF, wrt) for wrt in orders)
        estimand = Estimand(effects, Population(rows, rows), self.cuts)
        return measure_rows(self.model, estimand, vcov, self.conf_level, PLAIN, keep_joint=True)

    def gap(self, profile: int, cut: int, x: Array) -> Array:
        """eta(x) - t, at (points,)."""
        return (
            self.measure(np.full(len(x), profile), x, NO_ERRORS).numbers.estimate.reshape(self.cuts, -1)[cut]
            - self.level
        )

    def excess(self, profile: int, cut: int, x: Array, critical: float) -> Array:
        """|eta(x) - t| less `critical` standard errors, at (points,). It is above 0 where they are told apart."""
        found = self.measure(np.full(len(x), profile), x, DEFAULT).numbers
        return (np.abs(found.estimate - self.level) - critical * found.std_error).reshape(self.cuts, -1)[cut]

    def grid(self, profile: int) -> Array:
        """Close points over the data, and ever wider ones beyond, wherever the formula is defined."""
        moments = self.model.variables[self.name].moments
        low, high = (moments.low, moments.high) if moments else (-10.0, 10.0)
        near_zero = np.outer([low, high], 1 / (1 + _DOUBLINGS)).ravel()
        beyond = [low - (high - low) * _DOUBLINGS, high + (high - low) * _DOUBLINGS, near_zero]
        x = np.unique(np.concatenate([np.linspace(low, high, _GRID_POINTS), *beyond]))
        specification, links = self.model.predictor.evaluated, self.model.specification.links
        for name in links.following([self.name]):
            scope = self._block(np.full(len(x), profile), x).columns
            x = x[np.isfinite(np.ravel(links.derived[name].expression.value(scope)))]
        scope = self._rows(np.full(len(x), profile), x).block.columns
        numerics = (part for term in specification.terms for part in term.numerics)
        parts = [part for part in numerics if specification.reaches(self.name, part.variables)]
        return x[np.logical_and.reduce([np.isfinite(part.unchecked(scope)).all(axis=(0, 1)) for part in parts])]


def _root(function: Callable[[Array], Array], low: float, high: float) -> float:
    """Between two points of opposite sign."""
    from scipy.optimize import brentq

    return brentq(lambda x: function(np.array([x]))[0], low, high, xtol=1e-13 * (abs(low) + abs(high)))


def find_crossings(curves: LinkCurves, profile: int, cut: int) -> list[float]:
    """Those within the data if there are any, else those beyond."""
    x, moments = curves.grid(profile), curves.model.variables[curves.name].moments
    gap = curves.gap(profile, cut, x)
    steps = np.flatnonzero((gap[:-1] * gap[1:] < 0) | (gap[:-1] == 0))[:_MOST_CROSSINGS]
    roots = [_root(lambda at: curves.gap(profile, cut, at), x[step], x[step + 1]) for step in steps]
    return [root for root in roots if moments and moments.low <= root <= moments.high] or roots


class _Tangents(NamedTuple):
    measured: Measured  # eta and its slope, at each place's starting point
    pairs: Array  # (places, 2): the positions of those two among the estimates
    steps: Numbers  # (t - eta) / slope: Newton's step to the crossing


def _tangents(curves: LinkCurves, places: Array, starts: Array, vcov: Vcov) -> _Tangents:
    count = len(places)
    at = np.where(np.isfinite(starts), starts, curves.profiles.block.columns[curves.name][0])
    measured = curves.measure(places[:, 0], at, vcov, with_slopes=True)
    pairs = np.column_stack([(order * curves.cuts + places[:, 1]) * count + np.arange(count) for order in (0, 1)])
    newton = Symbolic(Quotient(minus(Constant(curves.level), LO), HI))
    return _Tangents(measured, pairs, measured.numbers.combined(pairs, newton))


def _with_limits(numbers: Numbers, limits: Sequence[Array] | Array) -> Numbers:
    low, high = np.where(np.isnan(numbers.std_error), np.nan, limits)
    return numbers.with_columns(conf_low=low, conf_high=high)


def _fieller(curves: LinkCurves, tangents: _Tangents, spread: DeltaMethod) -> tuple[Array, Array]:
    """The steps s at which (gap + slope s)² equals critical² times its variance: the roots of a s² + 2 b s + c."""
    critical = critical_value(curves.conf_level, tangents.steps.dof)
    eta, slope = tangents.measured.numbers.estimate[tangents.pairs.T]
    of_eta, of_slope = (spread.gradients.take(positions) for positions in tangents.pairs.T)
    gap, eta_variance, slope_variance = eta - curves.level, spread.variance.of(of_eta), spread.variance.of(of_slope)
    # The covariance of the two, from the variance of their sum once they are of one size.
    ratio = np.sqrt(eta_variance / slope_variance)
    covariance = np.nan_to_num((spread.variance.of(of_eta + ratio[:, None] * of_slope) / 2 - eta_variance) / ratio)
    a = slope**2 - critical**2 * slope_variance
    b = gap * slope - critical**2 * covariance
    c = gap**2 - critical**2 * eta_variance
    half = np.sqrt(b * b - a * c)
    return np.where(a <= 0, -np.inf, (-b - half) / a), np.where(a <= 0, np.inf, (-b + half) / a)


def on_lines(curves: LinkCurves, places: Array, start: float, vcov: Vcov) -> Measured:
    """The crossings at (places, 2), a profile and a cut, where eta is linear in x. One Newton step is then exact."""
    tangents = _tangents(curves, places, np.full(len(places), start), vcov)
    steps, spread = tangents.steps, tangents.measured.numbers.spread
    numbers = dataclasses.replace(steps, estimate=np.where(np.isfinite(steps.estimate), start + steps.estimate, np.nan))
    if isinstance(steps.spread, Draws):
        drawn = dataclasses.replace(steps.spread, matrix=start + steps.spread.matrix)
        numbers = dataclasses.replace(numbers, spread=drawn)
    elif isinstance(spread, DeltaMethod):
        numbers = _with_limits(numbers, start + np.array(_fieller(curves, tangents, spread)))
    return dataclasses.replace(tangents.measured, numbers=numbers)


def _searched_limits(curves: LinkCurves, profile: int, cut: int, root: float, critical: float) -> tuple[float, float]:
    x = np.unique(np.append(curves.grid(profile), root))
    told_apart, here = np.flatnonzero(curves.excess(profile, cut, x, critical) > 0), np.searchsorted(x, root)

    def edge(inner: int, outer: int) -> float:
        return _root(lambda at: curves.excess(profile, cut, at, critical), x[inner], x[outer])

    below, above = told_apart[told_apart < here].tolist(), told_apart[told_apart > here].tolist()
    low = edge(below[-1] + 1, below[-1]) if below else -np.inf
    high = edge(above[0] - 1, above[0]) if above else np.inf
    return low, high


def _drawn_crossings(curves: LinkCurves, places: Array, roots: Array, vcov: Drawn) -> Measured:
    """In each draw, the crossing nearest to the estimate, by interpolation between the points of the grid."""
    grids = [curves.grid(profile) for profile, _ in places]
    sizes = [len(grid) for grid in grids]
    measured = curves.measure(np.repeat(places[:, 0], sizes), np.concatenate(grids), vcov)
    spread = measured.numbers.spread
    assert isinstance(spread, Draws)
    gaps = np.split(spread.matrix.reshape(curves.cuts, sum(sizes), -1) - curves.level, np.cumsum(sizes)[:-1], axis=1)
    found = []
    for (_, cut), root, x, gap in zip(places, roots, grids, gaps, strict=True):
        left, right = gap[cut, :-1], gap[cut, 1:]  # (stretches of the grid, draws)
        crossing = np.where(left * right <= 0, x[:-1, None] + np.diff(x)[:, None] * left / (left - right), np.nan)
        nearest = np.nan_to_num(np.abs(crossing - root), nan=np.inf).argmin(axis=0)
        found.append(crossing[nearest, np.arange(crossing.shape[1])])
    tangent = None
    if spread.uses_t and (own := beside_draws(curves.model, vcov)):
        with_sandwich = dataclasses.replace(curves, model=dataclasses.replace(curves.model, covariance=own))
        tangent = _tangents(with_sandwich, places, roots, DEFAULT).steps.spread
    first_order = tangent if isinstance(tangent, DeltaMethod) else None
    spread = dataclasses.replace(spread, matrix=np.array(found), first_order=first_order)
    numbers = Numbers(roots, spread, curves.conf_level)
    return dataclasses.replace(measured, numbers=numbers)


def on_curves(curves: LinkCurves, places: Array, roots: Array, vcov: Vcov) -> Measured:
    """As `on_lines`, for the (places,) `roots` that a search has found. NaN is a place with none."""
    if isinstance(vcov, Drawn):
        return _drawn_crossings(curves, places, roots, vcov)
    tangents = _tangents(curves, places, roots, vcov)
    numbers = dataclasses.replace(tangents.steps, estimate=roots)
    if numbers.spread is not None:
        limits = np.full((2, len(roots)), np.nan)
        critical = np.broadcast_to(critical_value(curves.conf_level, numbers.dof), len(roots))
        for index in np.flatnonzero(np.isfinite(numbers.std_error)):
            profile, cut = places[index]
            limits[:, index] = _searched_limits(curves, profile, cut, roots[index], critical[index])
        numbers = _with_limits(numbers, limits)
    return dataclasses.replace(tangents.measured, numbers=numbers)
