"""From a specification and rows to the highest peak of the likelihood, or to the boundary that is higher still."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.held import HeldRows
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.sample import thinned
from slopewise.design.matrix import block_rows
from slopewise.errors import SlopewiseError, listing
from slopewise.estimates.variance import signed_root
from slopewise.families.equations import Boundary
from slopewise.fitting import firth as penalty
from slopewise.fitting.likelihood import Evaluation, Likelihood
from slopewise.fitting.newton import Climb, maximise
from slopewise.fitting.problem import Problem, prepare
from slopewise.fitting.separation import find_separation
from slopewise.predictors.separation import Separation
from slopewise.predictors.specification import Specification

_PILOT_SHARE, _MOST_PILOT_ROWS, _PILOT_ROWS_PER_PARAMETER = 1 / 8, 1 << 15, 50
_MOST_HELD_NUMBERS = 1 << 22
ROUGH = 1e-3  # after a Newton step this small, about its square is left
_SHARP = 0.3  # a root mean square standard error of the linear predictors, below which a peak has no near rivals
_SCATTERED_STARTS, _FEW_SCATTERED_STARTS, _MANY_ROWS = 12, 4, 20_000
_SEARCH_STEPS = 100
_TIE = 1e-7  # of the log likelihood, for each unit of weight


@dataclass(frozen=True, eq=False)
class Peak:
    problem: Problem
    theta: Array  # (parameters,), of the conditioned columns
    at: Evaluation
    simplified: tuple[Boundary, ...] = ()  # the boundaries at which the family became a simpler one


def _held(specification: Specification, rows: Rows) -> Rows:
    width = sum(len(design.dense_columns) for design in set(specification.designs))
    if not isinstance(rows, MemoryRows) or isinstance(rows, HeldRows) or rows.size * width > _MOST_HELD_NUMBERS:
        return rows
    return HeldRows.of(rows, block_rows(specification.designs, 2 * specification.predictor_count**2))


def climb(problem: Problem, rows: Rows, start: Array, tolerance: float = 1e-9, steps: int = 500) -> Climb:
    return maximise(problem, functools.partial(problem.likelihood.evaluate, rows), start, tolerance, steps)


def _is_clear(problem: Problem, climbs: Sequence[Climb]) -> bool:
    """Whether every start led to one and the same sharp peak."""
    first = climbs[0]
    if not all(each.is_peak and problem.predictor_sizes(each.theta - first.theta).sum() < 0.01 for each in climbs):
        return False
    if len(climbs) == 1:
        return True
    covariance = problem.inverse(first.at.information)
    for space, own in zip(problem.spaces, problem.specification.by_equation(np.arange(len(covariance))), strict=True):
        if any(np.vdot(space.gram, covariance[np.ix_(column, column)]) > _SHARP**2 for column in own.T):
            return False
    return True


def _scattered(problem: Problem, starts: Sequence[Array], count: int) -> list[Array]:
    """The starts again, with the later equations moved at random. The seed is fixed, so the fit is repeatable."""
    rng, specification, found = np.random.default_rng(0), problem.specification, []
    is_moved = np.isin(np.arange(specification.size), problem.climbed)
    for number in range(count):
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


def _climbs(problem: Problem, rows: Rows) -> list[Climb]:
    starts = problem.starts(rows)
    if len(starts) == 1:
        return [climb(problem, rows, starts[0])]
    found = [climb(problem, rows, start, steps=_SEARCH_STEPS) for start in starts]
    if _is_clear(problem, found):
        return found
    count = _FEW_SCATTERED_STARTS if rows.size > _MANY_ROWS else _SCATTERED_STARTS
    return found + [climb(problem, rows, start, steps=_SEARCH_STEPS) for start in _scattered(problem, starts, count)]


def _reached(likelihood: Likelihood, theta: Array, block: Block) -> Array:
    """(boundaries, rows): where the climb has taken a linear predictor as far as a boundary."""
    eta, boundaries = likelihood.eta(block, theta), likelihood.separation.boundaries
    found = np.zeros((len(boundaries), block.size), dtype=bool)
    for index, boundary in enumerate(boundaries):
        if boundary.reached_at is not None:
            found[index] = np.array(boundary.direction) @ eta[boundary.equation] > boundary.reached_at
    return found


def _simplified(specification: Specification, boundary: Boundary, rows: Rows) -> Peak:
    found = highest_peak(specification.in_family(specification.family.simpler(boundary)), rows)
    return Peak(found.problem, found.theta, found.at, (boundary, *found.simplified))


def _infinite_cells(separation: Separation) -> int:
    return sum(int(np.count_nonzero(cells.speeds)) for cells in separation.crosses)


def _at_boundaries(problem: Problem, rows: Rows, runaway: Climb) -> list[Peak]:
    """The fit with the cells that `runaway` took to a boundary held there, and the simpler families' fits."""
    specification, separation, found = problem.specification, problem.likelihood.separation, []
    reachable = [boundary for boundary in separation.boundaries if boundary.reached_at is not None]
    if not reachable:
        return []
    wider = find_separation(specification, rows, functools.partial(_reached, problem.likelihood, runaway.theta))
    attempts = [functools.partial(_simplified, specification, boundary, rows) for boundary in reachable]
    if _infinite_cells(wider) > _infinite_cells(separation):
        attempts.insert(0, functools.partial(_search, wider, rows))
    for attempt in attempts:
        try:
            found.append(attempt())
        except SlopewiseError:
            continue
        if found[-1].at.objective >= runaway.height - _TIE * runaway.at.weight:
            break
    return found


def _objections(likelihood: Likelihood, theta: Array, block: Block) -> set[str]:
    found = likelihood.family.objection(likelihood.eta(block, theta))
    return {found[1]} if found is not None and (found[0] & (block.counts() > 0)).any() else set()


def refuse_improper(problem: Problem, rows: Rows, theta: Array) -> None:
    likelihood, specification = problem.likelihood, problem.specification
    if likelihood.family.objection([np.zeros((len(each.labels), 1)) for each in specification.equations]) is None:
        return
    if found := rows.reduce(functools.partial(_objections, likelihood, theta), operator.or_, likelihood.block_rows):
        raise SlopewiseError(found.pop())


def _search(separation: Separation, rows: Rows) -> Peak:
    specification = separation.specification
    for cells in separation.crosses:
        for boundary, speeds in zip(separation.boundaries, cells.speeds, strict=True):
            if boundary.simpler and not cells.variables and speeds.any():
                return _simplified(specification, boundary, rows)
    problem = prepare(separation, rows)
    climbs = _climbs(problem, rows)
    highest = max(climbs, key=lambda each: each.height)
    peaks = [Peak(problem, each.theta, each.at) for each in climbs if each.is_peak]
    tie = _TIE * highest.at.weight
    if not any(peak.at.objective >= highest.height - tie for peak in peaks):
        peaks += _at_boundaries(problem, rows, highest)
    # The last of equals, which is the simplest.
    top = max((peak.at.objective for peak in peaks), default=-np.inf)
    best = next((peak for peak in reversed(peaks) if peak.at.objective >= top - tie), None)
    # The likelihood can always creep higher by singling out a few extreme rows with infinite coefficients. That is no
    # estimate, and is ignored unless a likelihood-ratio test at the 1% level would prefer it.
    freedom = sum(problem.counts[1:]) or 1
    observations = rows.reduce(_observations) if highest.height > top + tie else 1
    if best is None or 2 * (highest.height - top) * observations / highest.at.weight > chdtri(freedom, 0.01):
        refuse_improper(problem, rows, highest.theta)
        raise no_peak(problem, highest)
    return best


def _observations(block: Block) -> float:
    return float(block.counts().sum())


def _from_pilot(specification: Specification, rows: Rows) -> Peak | None:
    """If a sample of the rows settles every coefficient, so do all of them, and its fit is a good start."""
    size = min(int(rows.size * _PILOT_SHARE), _MOST_PILOT_ROWS)
    if size < max(2000, _PILOT_ROWS_PER_PARAMETER * specification.size):
        return None
    pilot = _held(specification, thinned(rows, size))
    try:
        problem = prepare(find_separation(specification, pilot), pilot)
    except SlopewiseError:
        return None
    if problem.estimability is not None:
        return None
    climbs = [climb(problem, pilot, start, ROUGH, 25) for start in problem.starts(pilot)]
    if not _is_clear(problem, climbs):
        return None
    found = climb(problem, rows, climbs[0].theta)
    return Peak(problem, found.theta, found.at) if found.is_peak else None


def highest_peak(specification: Specification, rows: Rows) -> Peak:
    rows = _held(specification, rows)
    peak = _from_pilot(specification, rows) or _search(find_separation(specification, rows), rows)
    refuse_improper(peak.problem, rows, peak.theta)
    return peak


def highest_firth_peak(specification: Specification, rows: Rows) -> Peak:
    rows = _held(specification, rows)
    problem = prepare(Separation(specification), rows)
    climbs = penalty.climbs(problem, rows, problem.starts(rows)[0])
    best = max(climbs, key=lambda each: each.height + (1e-6 if each.is_peak else 0))
    if not best.is_peak:
        raise no_peak(problem, best._replace(runs_off=None))
    return Peak(problem, best.theta, best.at)


def no_peak(problem: Problem, ended: Climb) -> SlopewiseError:
    specification, family = problem.specification, problem.likelihood.family
    shares: dict[str, float] = {}
    if ended.runs_off is not None:
        direction = specification.by_equation(np.abs(problem.to_original(ended.runs_off)))
        for equation, space, own in zip(specification.equations, problem.spaces, direction, strict=True):
            place = f" in the {equation.name} equation" if family.is_in_parts else ""
            sizes = own.max(axis=1) * space.lengths
            shares |= {g.label + place: sizes[g.columns].max() for g in space.design.groups if g.label != "Intercept"}
    if not any(shares.values()):
        return SlopewiseError(
            f"The {family.name} fit did not converge, so there are no estimates. "
            "Look for extreme values in the data, or simplify the formula."
        )
    terms = [label for label, share in shares.items() if share > 1e-3 * max(shares.values())]
    is_binary = family.outcome_kind == "binary" and not family.is_in_parts
    remedy = "Pass firth=True, or drop or coarsen" if is_binary else "Merge rare levels, or drop"
    return SlopewiseError(
        f"Separation: {listing(terms)} {'predicts' if len(terms) == 1 else 'together predict'} the outcome perfectly "
        f"in some or all rows, so the coefficients are infinite. {remedy} those terms."
    )
