"""Newton's method, which judges steps by how far they move the linear predictors, and so is free of units."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families.base import Family
from slopewise.fitting.likelihood import Evaluation
from slopewise.fitting.parameters import Layout

_FLAT = 1e-11  # curvature along a step, relative to that at the start, below which the likelihood has no peak
_FLAT_STEPS = 3


class NoOptimum(Exception):
    """The argument is the direction in which the likelihood keeps rising, or None if there is no clear one."""


class Collapsed(Exception):
    """The argument is the simpler family that the fit has turned into."""


@dataclass(frozen=True, eq=False)
class Problem:
    family: Family
    layout: Layout
    free: Array
    gram: Array  # of the design, for each unit of weight

    def predictor_size(self, parameters: Array) -> float:
        """The root mean square of the linear predictors that these parameters give."""
        coefficients = parameters[: self.layout.linear].reshape(-1, self.layout.equations)
        return math.sqrt(abs(np.vdot(coefficients, self.gram @ coefficients)))

    def movement(self, step: Array, theta: Array, at: Evaluation) -> float:
        moved, linear = self.predictor_size(step), self.layout.linear
        if self.family.is_least_squares:
            return moved / (self.predictor_size(theta) + math.sqrt(-2 * at.objective / at.weight) + 1e-300)
        extra = step[linear:]
        return moved + (
            math.sqrt(abs(extra @ at.information[linear:, linear:] @ extra) / at.weight) if len(extra) else 0
        )


def _newton_step(information: Array, score: Array) -> tuple[Array, bool]:
    """The step, and whether the information is positive definite. If it is not, the step still goes uphill."""
    scale = 1 / np.sqrt(np.abs(information.diagonal()) + 1e-300)
    scaled = information * scale * scale[:, None]
    try:
        if np.linalg.cholesky(scaled).diagonal().min(initial=1) > 1e-7:
            return np.linalg.solve(scaled, score * scale) * scale, True
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(scaled)
    return vectors @ ((score * scale) @ vectors / np.maximum(np.abs(values), 1e-14)) * scale, False


def _is_finite(at: Evaluation) -> bool:
    return math.isfinite(at.objective + at.information.sum())


def _climb(
    evaluate: Callable[[Array], Evaluation], theta: Array, step: Array, at: Evaluation
) -> tuple[Array, Evaluation] | None:
    for _ in range(40):
        trial = evaluate(theta + step)
        if _is_finite(trial) and trial.objective >= at.objective - 1e-10 * (abs(at.objective) + at.weight):
            return theta + step, trial
        step = step / 2
    return None


def maximise(
    problem: Problem, evaluate: Callable[[Array], Evaluation], theta: Array, tolerance: float = 1e-9, steps: int = 300
) -> tuple[Array, Evaluation]:
    """The optimum, and the evaluation one step of under `tolerance` before it."""
    free, linear, family = problem.free, problem.layout.linear, problem.family
    block = np.ix_(free, free) if len(free) < len(theta) else ...
    at, previous, flat_steps, flattest = evaluate(theta), math.inf, 0, None
    if not _is_finite(at):
        raise NoOptimum(None)
    typical = np.trace(at.information[:linear, :linear]) / (np.trace(problem.gram) * problem.layout.equations + 1e-300)
    for _ in range(steps):
        step = np.zeros(len(theta))
        step[free], is_peak = _newton_step(at.information[block], at.score[free])
        moved = problem.movement(step, theta, at)
        if moved < tolerance or previous * 0.95 < moved < 1e-6:  # the second is rounding error, which steps cannot cure
            if is_peak:
                return theta + step, at
            break
        flatness = abs(step @ at.score) / (typical * problem.predictor_size(step) ** 2 + 1e-300)
        flattest = step if flatness < math.sqrt(_FLAT) and (is_peak or flattest is None) else flattest
        flat_steps = flat_steps + 1 if flatness < _FLAT and moved > previous / 2 else 0
        if flat_steps == _FLAT_STEPS:
            break
        step /= max(1, np.abs(step[linear:]).max(initial=0) / family.largest_extra_step)
        if (climbed := _climb(evaluate, theta, step, at)) is None:
            break
        (theta, at), previous = climbed, moved
        if (simpler := family.collapsed(theta[linear:])) is not None:
            raise Collapsed(simpler)
    raise NoOptimum(flattest)
