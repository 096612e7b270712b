"""Where a link-scale curve meets a target, and the limits of that place."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.rows import MemoryRows
from slopewise.design.expressions import Constant, Quotient
from slopewise.engine.estimand import Effect, Estimand, Population
from slopewise.estimates.combinations import HI, ITSELF, LO, Symbolic, minus
from slopewise.estimates.numbers import critical_value
from slopewise.estimates.scales import PLAIN
from slopewise.estimates.spread import Draws, Loadings
from slopewise.families.response import Identity
from slopewise.inference.measure import Measured, drawing, measure_rows
from slopewise.model import Model
from slopewise.questions.contrasts import UNCHANGED

_GRID_POINTS = 401
_DOUBLINGS = 2.0 ** np.arange(-6, 20, 0.5)


@dataclass(frozen=True)
class Curves:
    """The link-scale curves along one variable: one for each profile and cut point."""

    model: Model
    name: str
    profiles: MemoryRows
    target: float
    conf_level: float

    def _rows(self, profile: Array, x: Array) -> MemoryRows:
        return MemoryRows(self.profiles.block.take(profile).with_columns({self.name: x}), self.profiles.source)

    def measure(self, profile: Array, x: Array, vcov: Any, *, slopes: bool = False) -> Measured:
        """Flat over (level and perhaps slope, cut, point)."""
        family, rows = self.model.family, self._rows(profile, x)
        response, only = Identity(family.has_cut_points), np.zeros((1, 1), dtype=int)
        effects = tuple(Effect(UNCHANGED, response, only, ITSELF, wrt) for wrt in [(), (self.name,)][: 1 + slopes])
        estimand = Estimand(effects, Population(rows, rows), self.cuts)
        return measure_rows(self.model, estimand, vcov, self.conf_level, PLAIN, keep_joint=True)

    @property
    def cuts(self) -> int:
        return self.model.layout.extras if self.model.family.has_cut_points else 1

    def gap(self, profile: int, cut: int, x: Array, margin: float = 0.0) -> Array:
        """How far the curve is from the target; with `margin`, how far beyond that many standard errors."""
        found = self.measure(np.full(len(x), profile), x, bool(margin)).numbers
        gap = found.estimate.reshape(self.cuts, -1)[cut] - self.target
        return np.abs(gap) - margin * found.std_error.reshape(self.cuts, -1)[cut] if margin else gap

    def grid(self, profile: int) -> Array:
        """Close points over the data, and ever wider ones beyond, wherever the formula is defined."""
        moments = self.model.design.variables[self.name].moments
        low, high = (moments.low, moments.high) if moments else (-10.0, 10.0)
        near_zero = np.outer([low, high], 1 / (1 + _DOUBLINGS)).ravel()
        beyond = [low - (high - low) * _DOUBLINGS, high + (high - low) * _DOUBLINGS, near_zero]
        x = np.unique(np.concatenate([np.linspace(low, high, _GRID_POINTS), *beyond]))
        scope = self._rows(np.full(len(x), profile), x).block.columns
        parts = [part for term in self.model.design.terms for part in term.numerics if self.name in part.variables]
        return x[np.logical_and.reduce([np.isfinite(part.unchecked(scope)).all(axis=(0, 1)) for part in parts])]


def _refined(function: Callable[[Array], Array], low: float, high: float) -> float:
    """The root between two points of opposite sign."""
    from scipy.optimize import brentq

    return brentq(lambda x: function(np.array([x]))[0], low, high, xtol=1e-13 * (abs(low) + abs(high)))


def crossings(curves: Curves, profile: int, cut: int) -> list[float]:
    """Those within the data if there are any, else those beyond."""
    x, moments = curves.grid(profile), curves.model.design.variables[curves.name].moments
    gap = curves.gap(profile, cut, x)
    steps = np.flatnonzero((gap[:-1] * gap[1:] < 0) | (gap[:-1] == 0))
    roots = [_refined(lambda at: curves.gap(profile, cut, at), x[step], x[step + 1]) for step in steps[:20]]
    return [root for root in roots if moments and moments.low <= root <= moments.high] or roots


def _inverted(curves: Curves, place: Array, root: float, margin: float) -> tuple[float, float]:
    """The stretch around the root where the curve is not told from the target: Fieller's idea, for any curve."""
    profile, cut = place
    x = np.unique(np.append(curves.grid(profile), root))
    told, here = np.flatnonzero(curves.gap(profile, cut, x, margin) > 0), np.searchsorted(x, root)

    def edge(inner: int, outer: int) -> float:
        return _refined(lambda at: curves.gap(profile, cut, at, margin), x[inner], x[outer])

    below, above = told[told < here].tolist(), told[told > here].tolist()
    return edge(below[-1] + 1, below[-1]) if len(below) else -np.inf, edge(above[0] - 1, above[0]) if len(
        above
    ) else np.inf


def _fieller(gap: Array, slope: Array, spread: Loadings, inputs: Array, margin: float) -> tuple[Array, Array]:
    """The t for which (gap + slope t)² is within `margin`² times its variance."""
    level_row, slope_row = spread.matrix[inputs.T]
    a = slope**2 - margin**2 * (slope_row * slope_row) @ spread.signs
    b = gap * slope - margin**2 * (level_row * slope_row) @ spread.signs
    c = gap**2 - margin**2 * (level_row * level_row) @ spread.signs
    half = np.sqrt(b * b - a * c)
    return np.where(a <= 0, -np.inf, (-b - half) / a), np.where(a <= 0, np.inf, (-b + half) / a)


def _drawn_roots(curves: Curves, places: Array, roots: Array, vcov: Any) -> tuple[Measured, Array]:
    """In each draw, the crossing nearest to the estimate, between the points of the grid."""
    grids = [curves.grid(profile) for profile, _ in places]
    measured = curves.measure(np.repeat(places[:, 0], list(map(len, grids))), np.concatenate(grids), vcov)
    assert isinstance(measured.numbers.spread, Draws)
    every = measured.numbers.spread.matrix.reshape(curves.cuts, sum(map(len, grids)), -1) - curves.target
    found = []
    for (_, cut), root, x, gaps in zip(
        places, roots, grids, np.split(every, np.cumsum(list(map(len, grids)))[:-1], axis=1), strict=True
    ):
        left, right = gaps[cut, :-1], gaps[cut, 1:]
        crossing = np.where(left * right <= 0, x[:-1, None] + np.diff(x)[:, None] * left / (left - right), np.nan)
        nearest = np.nan_to_num(np.abs(crossing - root), nan=np.inf).argmin(axis=0)
        found.append(crossing[nearest, np.arange(crossing.shape[1])] + 0 * root)
    return measured, np.array(found)


def solve(curves: Curves, places: Array, starts: Array, vcov: Any, is_linear: bool) -> Measured:
    """`places` are (profile, cut). From `starts`, one Newton step is exact: on a line, or from the root itself."""
    count, is_found = len(places), np.isfinite(starts)
    at = np.where(is_found, starts, curves.profiles.block.columns[curves.name][0])
    tangent = curves.measure(places[:, 0], at, vcov if is_linear or not drawing(vcov) else False, slopes=True)
    inputs = np.column_stack([(kind * curves.cuts + places[:, 1]) * count + np.arange(count) for kind in (0, 1)])
    moves = tangent.numbers.combined(inputs, Symbolic(Quotient(minus(Constant(curves.target), LO), HI)))
    roots = np.where(np.isfinite(moves.estimate), starts + moves.estimate, np.nan) if is_linear else starts
    numbers, spread = dataclasses.replace(moves, estimate=roots), tangent.numbers.spread
    if drawing(vcov) and not is_linear:
        tangent, draws = _drawn_roots(curves, places, roots, vcov)
        numbers = dataclasses.replace(numbers, spread=Draws(draws))
    elif isinstance(moves.spread, Draws):
        numbers = dataclasses.replace(numbers, spread=Draws(moves.spread.matrix + starts[:, None]))
    elif isinstance(spread, Loadings):
        margin = critical_value(curves.conf_level, moves.dof)
        if is_linear:
            level, slope = tangent.numbers.estimate[inputs.T]
            ends = np.array(_fieller(level - curves.target, slope, spread, inputs, margin)) + starts
        else:
            pairs = zip(places, roots, numbers.std_error, strict=True)
            ends = np.array(
                [_inverted(curves, place, r, margin) if np.isfinite(se) else (se, se) for place, r, se in pairs]
            ).T
        ends = np.where(np.isnan(numbers.std_error), np.nan, ends)
        numbers = numbers.with_columns(conf_low=ends[0], conf_high=ends[1])
    return dataclasses.replace(tangent, numbers=numbers)
