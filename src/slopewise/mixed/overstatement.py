"""Whether Laplace's method has landed on a variance that the likelihood itself does not support.

Where most groups are small and have no event, it overrates a large variance so much that it peaks there: pairs with a
standard deviation of 2 can give one of 7, and coefficients twice too large. One grouping at a time can be integrated.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.mixed.peak import Peak
from slopewise.mixed.problem import MixedProblem
from slopewise.mixed.search import find_peak

_LARGE_SD = 2.5  # on the link scale. Below it, Laplace's method errs towards too small a variance
_MOST_RATIO = 1.3


class Overstated(NamedTuple):
    name: str  # of the grouping
    by_laplace: float  # standard deviations
    by_quadrature: float


def _deviation(problem: MixedProblem, peak: Peak, name: str) -> float:
    """Of a grouping's part of the linear predictor, in root mean square over the rows."""
    pairs = zip(problem.terms, peak.roots, strict=True)
    variances = sum(np.square(root.T @ term.columns).sum(axis=0) for term, root in pairs if term.name == name)
    return float(np.sqrt(np.average(variances, weights=problem.weights)))


def _are_mostly_silent(problem: MixedProblem, name: str) -> bool:
    """Whether over half of the groups have only the lowest outcome, or only the highest."""
    groups = next(term.groups for term in problem.terms if term.name == name)
    above, below = (np.bincount(groups, problem.y != end) for end in (problem.y.min(), problem.y.max()))
    return bool(np.mean(above * below == 0) > 0.5)


def _fitted_parts(problem: MixedProblem, peak: Peak) -> Iterator[Array]:
    """(rows,) for each term: its z'u."""
    ends = np.cumsum([term.count * len(term.columns) for term in problem.terms])
    for term, effects in zip(problem.terms, np.split(peak.effects, ends[:-1]), strict=True):
        yield (effects.reshape(term.count, -1)[term.groups].T * term.columns).sum(axis=0)


def _alone(problem: MixedProblem, peak: Peak, name: str) -> MixedProblem:
    """With the other groupings' fitted effects as an offset."""
    pairs = zip(problem.terms, _fitted_parts(problem, peak), strict=True)
    offset = np.sum([part for term, part in pairs if term.name != name], axis=0)
    offset = offset if problem.offset is None else offset + problem.offset
    return dataclasses.replace(problem, offset=offset, terms=tuple(own for own in problem.terms if own.name == name))


def overstated(peak: Peak) -> Overstated | None:
    """For a fit of several groupings."""
    problem = peak.point.modes.model.problem
    for name in dict.fromkeys(term.name for term in problem.terms):
        if (by_laplace := _deviation(problem, peak, name)) < _LARGE_SD or not _are_mostly_silent(problem, name):
            continue
        alone = _alone(problem, peak, name)
        try:
            by_quadrature = _deviation(alone, find_peak(alone), name)
        except SlopewiseError:  # quadrature cannot be afforded, so there is nothing to go by
            continue
        if by_laplace > _MOST_RATIO * by_quadrature:
            return Overstated(name, by_laplace, by_quadrature)
    return None
