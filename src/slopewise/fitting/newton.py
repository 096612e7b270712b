"""Newton's method, which judges steps by how far they move the linear predictors, and so is free of units."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.fitting.likelihood import Evaluation
from slopewise.fitting.problem import Problem
from slopewise.fitting.rank import square_of

_FLAT = 1e-11  # curvature along a step, relative to that at the start, below which the likelihood has no peak
_FLAT_STEPS = 3
_NEAR = 1.0  # a step that moves the linear predictors less than this is taken on trust
_STALLS = 10  # steps that gain nothing, after which the likelihood is taken to be lost in rounding

Objective = Callable[[Array], Evaluation]


class Climb(NamedTuple):
    """Where a climb ended. At a peak, `at` is the evaluation one negligible step before it."""

    theta: Array  # (parameters,)
    at: Evaluation
    is_peak: bool
    runs_off: Array | None = None  # (parameters,): a direction in which the likelihood keeps rising

    @property
    def height(self) -> float:
        return self.at.objective if math.isfinite(self.at.objective) else -math.inf


def _newton_step(information: Array, score: Array) -> tuple[Array, bool]:
    """The step from (parameters, parameters) and (parameters,), and whether the information is positive definite.

    If it is not, negative eigenvalues change sign, so that the step still goes uphill (Nocedal and Wright 2006, 3.4).
    """
    scale = 1 / np.sqrt(np.abs(information.diagonal()) + 1e-300)
    scaled = information * scale * scale[:, None]
    try:
        if np.linalg.cholesky(scaled).diagonal().min(initial=1) > 1e-7:
            return np.linalg.solve(scaled, score * scale) * scale, True
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(np.nan_to_num(scaled))
    return vectors @ ((score * scale) @ vectors / np.maximum(np.abs(values), 1e-14)) * scale, False


def bent_step(problem: Problem, evaluate: Objective, of_sample: Objective, theta: Array) -> Array:
    """Newton's step from (parameters,), and a second one against the score that the first is expected to leave.

    That score comes from the change of the information along the step, which a sample of the rows shows well enough
    to save a pass over all of them. The step is 0 unless the peak is near.
    """
    free, at, step = problem.climbed, evaluate(theta), np.zeros(len(theta))
    information = at.information[square_of(free, len(theta))]
    step[free], is_peak = _newton_step(information, at.score[free])
    if not (is_peak and problem.predictor_sizes(step).sum() < _NEAR):
        return np.zeros(len(theta))
    before, after = of_sample(theta), of_sample(theta + step)
    left = (after.score - before.score + before.information @ step) * (at.weight / before.weight)
    bend = np.zeros(len(theta))
    bend[free] = _newton_step(information, left[free])[0]
    return step + bend if problem.predictor_sizes(bend).sum() < problem.predictor_sizes(step).sum() / 4 else step


def _is_finite(at: Evaluation) -> bool:
    return math.isfinite(at.objective + at.information.sum())


def _halve(evaluate: Objective, theta: Array, step: Array, at: Evaluation) -> tuple[Array, Evaluation] | None:
    """The step from `theta`, halved until it is no longer downhill. Both are (parameters,)."""
    for _ in range(40):
        trial = evaluate(theta + step)
        if _is_finite(trial) and trial.objective >= at.objective - 1e-10 * (abs(at.objective) + at.weight):
            return theta + step, trial
        step = step / 2
    return None


def _movement(problem: Problem, sizes: Array, theta: Array, at: Evaluation) -> float:
    """How large a step is, given the `sizes` (equations,) of its changes of the linear predictors."""
    if problem.likelihood.family.is_least_squares:  # whose predictor has the outcome's units
        return sizes[0] / (problem.predictor_sizes(theta)[0] + math.sqrt(-2 * at.objective / at.weight) + 1e-300)
    return float(sizes.sum())


def _is_past_boundary(problem: Problem, theta: Array) -> bool:
    """Whether an ancillary has run so far that it is better to stop, since its derivatives there are only rounding."""
    specification = problem.specification
    return any(
        theta[specification.parameter_spans[boundary.equation].start] * boundary.direction[0] > boundary.reached_at
        for boundary in problem.likelihood.separation.boundaries
        if boundary.reached_at is not None and specification.designs[boundary.equation].is_constant
    )


def maximise(problem: Problem, evaluate: Objective, theta: Array, tolerance: float = 1e-9, steps: int = 500) -> Climb:
    """Climbs from `theta`, which is (parameters,), until a step would be smaller than `tolerance`."""
    free, specification = problem.climbed, problem.specification
    block = square_of(free, len(theta))
    largest_steps = np.array([equation.largest_step for equation in specification.equations])
    at, previous, flat_steps, stalls, flattest = evaluate(theta), math.inf, 0, 0, None
    if not _is_finite(at):
        return Climb(theta, at._replace(objective=-math.inf), False)
    first = specification.parameter_spans[0]
    lengths = np.trace(problem.spaces[0].gram) * len(specification.equations[0].labels)
    typical_curvature = abs(np.trace(at.information[first, first])) / (lengths + 1e-300)
    for _ in range(steps):
        step = np.zeros(len(theta))
        step[free], is_peak = _newton_step(at.information[block], at.score[free])
        sizes = problem.predictor_sizes(step)
        moved = _movement(problem, sizes, theta, at)
        if moved < tolerance or previous * 0.95 < moved < 1e-6:  # the second is rounding error, which steps cannot cure
            if is_peak:
                return Climb(theta + step, at, True)
            break
        flatness = abs(step @ at.score) / (typical_curvature * (sizes @ sizes) + 1e-300)
        if flatness < math.sqrt(_FLAT) and (is_peak or flattest is None):
            flattest = step
        flat_steps = flat_steps + 1 if flatness < _FLAT and moved > previous / 2 else 0
        if flat_steps == _FLAT_STEPS:
            break
        if (climbed := _halve(evaluate, theta, step / max(1, (sizes / largest_steps).max()), at)) is None:
            break
        stalls += climbed[1].objective <= at.objective and moved > 1e-6
        (theta, at), previous = climbed, moved
        if stalls == _STALLS or _is_past_boundary(problem, theta):
            break
    return Climb(theta, at, False, flattest)
