"""From a specification and rows to the highest peak of the likelihood, or to the boundary that is higher still.

Throughout, `theta` and `start` are (parameters,), of the conditioned columns.
"""

import contextlib
import dataclasses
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
from slopewise.data.stored import stored
from slopewise.data.streamed import StreamedRows
from slopewise.errors import SlopewiseError
from slopewise.families.equations import Boundary
from slopewise.fitting import firth
from slopewise.fitting.diagnosis import no_peak, refuse_unidentified_scale
from slopewise.fitting.likelihood import Evaluation, Likelihood, evaluation_rows
from slopewise.fitting.newton import Climb, bent_step, maximise
from slopewise.fitting.problem import Problem, prepare
from slopewise.fitting.rivals import is_clear, scattered
from slopewise.fitting.separation import find_separation
from slopewise.predictors.separation import Separation
from slopewise.predictors.specification import Specification

_PILOT_SHARE, _MOST_PILOT_ROWS, _PILOT_ROWS_PER_PARAMETER = 1 / 8, 1 << 15, 50
_MOST_HELD_NUMBERS = 1 << 22
ROUGH = 1e-3  # after a Newton step this small, about its square is left
_SEARCH_STEPS = 100
_NEAR_STEPS, _NEAR_TOLERANCE = 8, 1e-7  # the last step is still taken, which leaves about its square
_PILOTED_TOLERANCE = 5e-9  # which the third pass over many rows meets; the information is off by no more
_TIE = 1e-7  # of the log likelihood, for each unit of weight


@dataclass(frozen=True, eq=False)
class Peak:
    problem: Problem
    theta: Array  # (parameters,), of the conditioned columns
    at: Evaluation
    simplified: tuple[Boundary, ...] = ()  # the boundaries at which the family became a simpler one
    runaway_gain: float = 0.0  # how much higher the objective rose on a climb that had no end, and was set aside


def _held(specification: Specification, rows: Rows) -> Rows:
    """For many passes."""
    size = evaluation_rows(specification)
    if isinstance(rows, StreamedRows):
        return stored(rows, size)
    width = sum(len(design.dense_columns) for design in set(specification.designs))
    if not isinstance(rows, MemoryRows) or isinstance(rows, HeldRows) or rows.size * width > _MOST_HELD_NUMBERS:
        return rows
    return HeldRows.of(rows, size)


def climb(problem: Problem, rows: Rows, start: Array, tolerance: float = 1e-9, steps: int = 500) -> Climb:
    return maximise(problem, functools.partial(problem.likelihood.evaluate, rows), start, tolerance, steps)


def _climbs(problem: Problem, rows: Rows) -> list[Climb]:
    starts = problem.starts(rows)
    if len(starts) == 1:
        return [climb(problem, rows, starts[0])]
    refuse_unidentified_scale(problem, rows, starts[-1])
    found = [climb(problem, rows, start, steps=_SEARCH_STEPS) for start in starts]
    if is_clear(problem, found):
        return found
    refuse_improper(problem, rows, max(found, key=lambda each: each.height).theta)
    return found + [climb(problem, rows, start, steps=_SEARCH_STEPS) for start in scattered(problem, starts, rows.size)]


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
    return dataclasses.replace(found, simplified=(boundary, *found.simplified))


def _infinite_cells(separation: Separation) -> int:
    return sum(int(np.count_nonzero(cells.speeds)) for cells in separation.crosses)


def _in_every_row(separation: Separation) -> Boundary | None:
    """A boundary that holds throughout, and so leaves a simpler family."""
    for cells in separation.crosses:
        for boundary, speeds in zip(separation.boundaries, cells.speeds, strict=True):
            if boundary.simpler and not cells.variables and speeds.any():
                return boundary
    return None


def _held_at_boundaries(problem: Problem, rows: Rows, ended: Climb) -> Peak | None:
    """Goes on with a climb, holding at a boundary each cell that it has taken there."""
    while not ended.is_peak:
        reached = functools.partial(_reached, problem.likelihood, ended.theta)
        wider = find_separation(problem.specification, rows, reached)
        if _in_every_row(wider) or _infinite_cells(wider) <= _infinite_cells(problem.likelihood.separation):
            return None
        problem = prepare(wider, rows)
        ended = climb(problem, rows, ended.theta, steps=_SEARCH_STEPS)
    return Peak(problem, ended.theta, ended.at)


def _top(peaks: Sequence[Peak]) -> float:
    return max((peak.at.objective for peak in peaks), default=-np.inf)


def _peaks(problem: Problem, rows: Rows, climbs: Sequence[Climb], tie: float) -> list[Peak]:
    """Those that `climbs`, highest first, ended at; and the boundaries to which any higher climb was heading."""
    peaks = [Peak(problem, each.theta, each.at) for each in climbs if each.is_peak]
    reachable = [each for each in problem.likelihood.separation.boundaries if each.reached_at is not None]
    if not reachable:
        return peaks
    tried = np.inf
    for each in climbs:
        if _top(peaks) + tie < each.height < tried - tie:
            tried = each.height
            if (held := _held_at_boundaries(problem, rows, each)) is not None:
                peaks.append(held)
    for boundary in reachable:
        if _top(peaks) < climbs[0].height - tie:
            with contextlib.suppress(SlopewiseError):  # the simpler family has no peak either
                peaks.append(_simplified(problem.specification, boundary, rows))
    return peaks


def _objections(likelihood: Likelihood, theta: Array, block: Block) -> set[str]:
    found = likelihood.family.objection(likelihood.eta(block, theta))
    return {found[1]} if found is not None and (found[0] & (block.counts() > 0)).any() else set()


def refuse_improper(problem: Problem, rows: Rows, theta: Array) -> None:
    likelihood, specification = problem.likelihood, problem.specification
    if likelihood.family.objection([np.zeros((len(each.labels), 1)) for each in specification.equations]) is None:
        return
    if found := rows.reduce(functools.partial(_objections, likelihood, theta), operator.or_, likelihood.block_rows):
        raise SlopewiseError(found.pop())


def _search(specification: Specification, rows: Rows) -> Peak:
    separation = find_separation(specification, rows)
    if (boundary := _in_every_row(separation)) is not None:
        return _simplified(specification, boundary, rows)
    problem = prepare(separation, rows)
    climbs = sorted(_climbs(problem, rows), key=lambda each: -each.height)
    highest, tie = climbs[0], _TIE * climbs[0].at.weight
    peaks = _peaks(problem, rows, climbs, tie)
    top = _top(peaks)
    if not peaks or (highest.height > top + tie and _is_far_higher(problem, rows, highest, top)):
        refuse_improper(problem, rows, highest.theta)
        raise no_peak(problem, highest)
    chosen = [peak for peak in peaks if peak.at.objective >= top - tie][-1]  # the last of equals is the simplest
    if highest.height <= top + tie:
        return chosen
    return dataclasses.replace(chosen, runaway_gain=max(chosen.runaway_gain, highest.height - top))


def _is_far_higher(problem: Problem, rows: Rows, runaway: Climb, top: float) -> bool:
    """The likelihood can often creep above its peaks by singling out a few extreme rows with infinite coefficients.

    That is no estimate, and is ignored unless a likelihood-ratio test at the 1% level would prefer it.
    """
    chi2 = 2 * (runaway.height - top) * rows.reduce(_observations) / runaway.at.weight
    return bool(chi2 > chdtri(sum(problem.counts[1:]) or 1, 0.01))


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
    if not is_clear(problem, climbs):
        return None
    start = climbs[0].theta
    if not problem.likelihood.family.is_least_squares:  # which one plain step solves
        of_rows, of_pilot = (functools.partial(problem.likelihood.evaluate, own) for own in (rows, pilot))
        start = start + bent_step(problem, of_rows, of_pilot, start)
    found = climb(problem, rows, start, _PILOTED_TOLERANCE)
    return Peak(problem, found.theta, found.at) if found.is_peak else None


def peak_from(near: Peak, rows: Rows) -> Peak | None:
    """From the peak of similar rows, if it is a few steps away. It is not if a level has separated or is gone."""
    problem = near.problem
    found = climb(problem, _held(problem.specification, rows), near.theta, _NEAR_TOLERANCE, _NEAR_STEPS)
    if not found.is_peak:
        return None
    refuse_improper(problem, rows, found.theta)
    return Peak(problem, found.theta, found.at)


def highest_peak(specification: Specification, rows: Rows) -> Peak:
    rows = _held(specification, rows)
    peak = _from_pilot(specification, rows) or _search(specification, rows)
    refuse_improper(peak.problem, rows, peak.theta)
    return peak


def highest_firth_peak(specification: Specification, rows: Rows) -> Peak:
    rows = _held(specification, rows)
    problem = prepare(Separation(specification), rows)
    climbs = firth.climbs(problem, rows, problem.starts(rows)[0])
    best = max(climbs, key=lambda each: each.height + (1e-6 if each.is_peak else 0))
    if not best.is_peak:
        raise no_peak(problem, best._replace(runs_off=None))
    return Peak(problem, best.theta, best.at)
