"""Whether a peak may have higher rivals, and where to start looking for them."""

from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.estimates.variance import signed_root
from slopewise.fitting.newton import Climb
from slopewise.fitting.problem import Problem

_SHARP = 0.3  # a root mean square standard error of the linear predictors, below which a peak has no near rivals
_SAME = 0.01  # a root mean square gap between linear predictors
_SCATTERED_STARTS, _FEW_SCATTERED_STARTS, _MANY_ROWS = 12, 4, 20_000


def are_one_peak(problem: Problem, first: Climb, second: Climb) -> bool:
    return first.is_peak and second.is_peak and problem.predictor_sizes(second.theta - first.theta).sum() < _SAME


def is_clear(problem: Problem, climbs: Sequence[Climb]) -> bool:
    """Whether every start led to one and the same sharp peak."""
    first = climbs[0]
    if not all(are_one_peak(problem, first, each) for each in climbs):
        return False
    return len(climbs) == 1 or is_sharp(problem, first)


def is_sharp(problem: Problem, peak: Climb) -> bool:
    covariance = problem.inverse(peak.at.information)
    for space, own in zip(problem.spaces, problem.specification.by_equation(np.arange(len(covariance))), strict=True):
        if any(np.vdot(space.gram, covariance[np.ix_(column, column)]) > _SHARP**2 for column in own.T):
            return False
    return True


def scattered(problem: Problem, starts: Sequence[Array], rows: int) -> list[Array]:
    """The starts, each (parameters,), with the later equations moved at random. A fixed seed keeps fits repeatable."""
    rng, specification, found = np.random.default_rng(0), problem.specification, []
    is_moved = np.isin(np.arange(specification.size), problem.climbed)
    for number in range(_FEW_SCATTERED_STARTS if rows > _MANY_ROWS else _SCATTERED_STARTS):
        change = np.zeros(specification.size)
        parts = zip(specification.equations, problem.spaces, specification.by_equation(change), strict=True)
        for equation, space, own in list(parts)[1:]:
            if np.isfinite(equation.largest_step):
                root = signed_root(space.gram)[0]
                # With this covariance, the inverse of X'X, no column's units matter.
                noise = space.least_squares(root @ rng.normal(size=(root.shape[1], own.shape[1])))
                own[:] = noise * equation.largest_step * rng.uniform(0.3, 1.5) / np.sqrt(len(space.kept))
        found.append(starts[number % len(starts)] + change * is_moved)
    return found
