"""The search for the peak of a mixed model's likelihood. It converges, or refuses."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, listing
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import Poisson
from slopewise.fitting.rank import inverse_root
from slopewise.mixed.climb import Climb, Point, climb
from slopewise.mixed.identification import check_identified, check_variation
from slopewise.mixed.laplace import Laplace
from slopewise.mixed.linear import LinearMixed
from slopewise.mixed.modes import find_modes
from slopewise.mixed.peak import Peak
from slopewise.mixed.problem import MixedProblem
from slopewise.mixed.quadrature import Quadrature, rule_of
from slopewise.mixed.standardised import Standardised
from slopewise.mixed.starts import first_start, with_deviations
from slopewise.runtime.parallel import numerics

QUADRATURE_ERROR = 1e-3  # in standard errors: enough points are those that more would move no estimate by this
_WORST_QUADRATURE_ERROR = 0.1
_POINTS = (3, 5, 7, 9, 13, 17, 25, 35, 49, 69, 97, 137, 193, 271, 381)
_GREATEST_SD = 200.0  # on the scale of the link
_FEW_NUMBERS = 10_000  # nodes times rows, below which more points cost no time
_FEW_ROWS = 20_000  # up to which a weakly settled variance is worth climbing to again from elsewhere


class _Summit(NamedTuple):
    climb: Climb
    quadrature_error: float = 0.0


def _costs(model: Standardised, points: int) -> Iterator[tuple[limits.Limit, int]]:
    dimensions = len(model.layers)
    yield limits.QUADRATURE_NODES, points**dimensions // 20  # before the rule is built; most of it is left out
    nodes = len(rule_of(points, dimensions).nodes)
    yield limits.QUADRATURE_NODES, nodes
    yield limits.QUADRATURE_IN_GROUP, nodes * int(model.grouping.sizes.max())
    yield limits.QUADRATURE_WORK, nodes * len(model.outcome)


class _Search:
    def __init__(self, model: Standardised, quadrature: int | None, reml: bool) -> None:
        self.model, self.quadrature, self.reml = model, quadrature, reml
        # The information is taken one step before the peak, and so is off by about 1e-5.
        self.tolerance = 1e-5 * math.sqrt(model.grouping.count)
        self.is_linear = model.family.is_least_squares

    def has_lost_alpha(self, theta: Array) -> bool:
        """Whether a negative binomial's extra variance has vanished beside the Poisson's."""
        model = self.model
        if not isinstance(model.family, NegativeBinomial):
            return False
        log_alpha, farthest = theta[model.ancillaries.start], model.family.boundaries[-1].reached_at or math.inf
        return bool(log_alpha < -farthest or log_alpha + math.log(model.outcome.max()) < -9)

    def has_run_off(self, theta: Array) -> bool:
        if self.is_linear:
            return bool(theta[0] < -16)
        return self.has_lost_alpha(theta) or bool(np.abs(theta[self.model.variances]).max() > _GREATEST_SD)

    def _climb(self, point: Point, tolerance: float, steps: int, *, is_rough: bool = False) -> Climb:
        return climb(point, tolerance, steps, is_rough=is_rough, has_run_off=self.has_run_off)

    def _to_peak(self, point: Point) -> Climb:
        near = self._climb(point, self.tolerance / 2, 10 + len(point.theta), is_rough=True)
        return self._climb(near.point, self.tolerance, 100)

    def from_start(self, theta: Array) -> _Summit | None:
        model = self.model
        if self.is_linear:
            point = LinearMixed.at(model, theta[model.ancillaries.start :], is_restricted=self.reml)
            return None if point is None else _Summit(self._to_peak(point))
        modes = find_modes(model, theta, np.zeros(model.structure.size), 1e-4)
        if modes is None:
            return None
        if self.quadrature == 1 or not model.has_one_grouping:
            return _Summit(self._to_peak(Laplace(modes)))
        if self.quadrature is not None:
            return _Summit(self._to_peak(Quadrature(modes, self.quadrature, is_converged=False)))
        return self._with_enough_points(Laplace(modes))

    def _work(self, points: int) -> int:
        return len(rule_of(points, len(self.model.layers)).nodes) * len(self.model.outcome)

    def _ladder(self) -> Iterator[int]:
        """Numbers of points that can be afforded, from the most that cost no time."""
        cheap = None
        for points in _POINTS[len(self.model.layers) == 1 :]:  # in one dimension 3 points save too little
            if points <= 17 and points ** len(self.model.layers) * len(self.model.outcome) <= _FEW_NUMBERS:
                cheap = points
                continue
            if cheap is not None:
                yield cheap
            cheap = None
            if any(cost > limit.most for limit, cost in _costs(self.model, points)):
                return
            yield points

    def _with_enough_points(self, start: Laplace) -> _Summit:
        """Each rule climbs to near its own peak, and the first step of the next one shows how far off that was."""
        if self._work(3) > _FEW_NUMBERS:
            near = self._climb(start, 2, 4, is_rough=True).point
            assert isinstance(near, Laplace)
            start = near
        modes, found, error = start.modes, None, math.inf
        for points in self._ladder():
            point = Quadrature(modes, points, is_converged=True)
            is_from_peak = found is not None and found.is_peak
            found = self._climb(point, 0.02 if self._work(points) < 30 * _FEW_NUMBERS else 0.2, 8)
            error = found.first_length if is_from_peak else math.inf
            if error < QUADRATURE_ERROR or self.has_run_off(found.point.theta):
                break
            last = (found.point.moved(found.step) if found.is_peak else None) or found.point
            assert isinstance(last, Laplace)
            modes = last.modes
        assert found is not None
        if error < _WORST_QUADRATURE_ERROR:
            return _Summit(
                self._climb(found.point, max(self.tolerance, min(error * 1.01, QUADRATURE_ERROR)), 30), error
            )
        return _Summit(found._replace(is_peak=False), error)

    def other_starts(self, first: Array, found: _Summit | None) -> Iterator[Array]:
        """With few groups the likelihood can peak both at a variance of 0 and away from it."""
        model = self.model
        if found is not None and found.climb.is_peak:
            spans = slice(len(found.climb.step) - len(model.entries), None)
            errors = np.sqrt(np.abs(np.linalg.pinv(found.climb.information).diagonal()[spans]))
            are_diagonal = [entry.is_diagonal for entry in model.entries]
            is_weak = (np.abs(found.climb.point.theta[spans]) < 3 * errors)[are_diagonal].any()
            if not is_weak or len(model.outcome) > _FEW_ROWS:
                return
        for deviation in (0.02, 2.0):
            start = with_deviations(model, first, np.full(len(model.layers), deviation))
            if self.is_linear:
                start[model.ancillaries] = -deviation / 2
            yield start

    def peak(self, summit: _Summit) -> Peak:
        """After the last step, with what lies on the boundary made exactly 0."""
        model, (point, step, information, _, _) = self.model, summit.climb
        first = len(step) - len(model.entries)
        is_negligible = np.abs(point.theta + step) * np.sqrt(np.abs(information.diagonal())) < 1e-3
        is_zero = np.zeros(len(step), dtype=bool)
        for layer in range(len(model.layers)):
            column = [place for place, entry in enumerate(model.entries, first) if entry.layer == layer]
            is_zero[column] = is_negligible[column].all()
        last = point.moved(np.where(is_zero, -point.theta, step))
        assert isinstance(last, Laplace | LinearMixed)
        root = np.zeros((len(step), (~is_zero).sum()))
        root[~is_zero] = inverse_root(information[np.ix_(~is_zero, ~is_zero)])
        if isinstance(last, LinearMixed):
            width, of_variances = len(model.columns), root
            root = np.zeros((model.size, width + root.shape[1]))
            root[:width, :width], root[width:, width:] = inverse_root(last.coefficient_information), of_variances
        if not np.isfinite(root).all():  # a diagonal entry of the information is not positive
            raise self.refusal(summit)
        return Peak(last, root, summit.climb.height + model.constant, summit.quadrature_error)

    def refusal(self, summit: _Summit | None) -> SlopewiseError:
        model = self.model
        names = listing(dict.fromkeys(term.name for term in model.problem.terms))
        theta = np.zeros(model.size) if summit is None else summit.climb.point.theta
        if self.is_linear and theta[0] < -10:
            return SlopewiseError(
                f"The effects of {names} fit the outcome exactly, so the residual variance is 0. If the outcome is the "
                "same in all of a group's rows, fit one row for each group."
            )
        if not self.is_linear and np.abs(theta[model.variances]).max() > 8:
            return SlopewiseError(
                f"The variance by {names} runs to infinity: within groups, the outcome is all but perfectly predicted. "
                "Leave out a random term or a predictor, or fit without random effects and cluster the errors."
            )
        if summit is not None and summit.quadrature_error > _WORST_QUADRATURE_ERROR:
            return SlopewiseError(
                f"The integral over the effects of {names} does not settle with as many points as can be afforded. "
                "Use fewer random slopes, or quadrature=1 for Laplace's approximation."
            )
        return SlopewiseError(
            f"The likelihood with random effects by {names} has no peak that could be found. Leave out a random slope, "
            "or fit without random effects and cluster the errors."
        )


def _height(summit: _Summit | None) -> float:
    return -math.inf if summit is None or not math.isfinite(summit.climb.height) else summit.climb.height


def _check_quadrature(model: Standardised, quadrature: int | None) -> None:
    if quadrature == 1 or model.family.is_least_squares:
        return
    if not model.has_one_grouping:
        if quadrature is not None:
            raise SlopewiseError(
                f"quadrature={quadrature} needs a single grouping. With several, leave it out for Laplace's method."
            )
        return
    dimensions, points = len(model.layers), quadrature or _POINTS[1]
    culprit = f"Quadrature over {dimensions} effects to a group with {points} points"
    remedy = "Use fewer random slopes or points; quadrature=1 is Laplace's approximation."
    limits.QUADRATURE_POINTS.check(points, "quadrature=", remedy)
    for limit, cost in _costs(model, points):
        limit.check(cost, culprit, remedy)


def _is_interior(start: Peak, model: Standardised) -> bool:
    """Whether it has the model's parameters, and no variance of 0, from which a climb could not move."""
    return len(start.parameters) == model.size and all(root.diagonal().all() for root in start.roots)


def find_peak(
    problem: MixedProblem, quadrature: int | None = None, reml: bool = True, start: Peak | None = None
) -> Peak:
    """`quadrature` is the number of points for each effect of a group; by default, as many as make a difference."""
    with numerics():
        model = Standardised(problem)
        _check_quadrature(model, quadrature)
        check_identified(model)
        check_variation(model)
        search = _Search(model, quadrature, reml)
        if start is not None and _is_interior(start, model):
            first = np.linalg.solve(model.transform, start.parameters - model.shift)
        else:
            first = first_start(model)
        summits = [search.from_start(first)]
        summits += [search.from_start(other) for other in search.other_starts(first, summits[0])]
        best = max(summits, key=lambda own: _height(own) + (1e-6 if own is not None and own.climb.is_peak else 0))
        if best is not None and search.has_lost_alpha(best.climb.point.theta):
            return find_peak(dataclasses.replace(problem, family=Poisson()), quadrature)
        if best is None or not best.climb.is_peak:
            raise search.refusal(best)
        try:
            return search.peak(best)
        except np.linalg.LinAlgError:
            raise search.refusal(best) from None
