"""Profile-likelihood limits: the values of a coefficient that a likelihood-ratio test would not reject."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.data.rows import Rows
from slopewise.errors import SlopewiseError
from slopewise.families.equations import Intercept
from slopewise.fitting import firth
from slopewise.fitting.likelihood import Evaluation
from slopewise.fitting.newton import Objective, maximise
from slopewise.fitting.problem import Problem, prepare
from slopewise.model import FittedModel
from slopewise.predictors.quoting import Quoted
from slopewise.predictors.separation import Separation

_DOUBLINGS = 12
_TOLERANCE = 1e-5  # of a step; the height that is left to gain goes with its square
_EARLY_STEPS = 3


class _Profile:
    """The highest likelihood at each value of `gradient @ theta`. It climbs from the nearest value that it has met."""

    def __init__(self, problem: Problem, evaluate: Objective, gradient: Array, theta: Array, at: Evaluation) -> None:
        self.problem, self.evaluate, self.gradient = problem, evaluate, gradient
        self.normal = np.zeros(len(theta))
        self.normal[problem.climbed] = gradient[problem.climbed] / np.linalg.norm(gradient[problem.climbed])
        covariances = problem.inverse(at.information) @ gradient
        self.start, self.error = float(gradient @ theta), math.sqrt(abs(gradient @ covariances))
        self.trace = covariances / (gradient @ covariances)  # how the other parameters follow, to first order
        self.met: dict[float, tuple[Array, float]] = {}
        self.theta = theta

    def _held(self, theta: Array) -> Evaluation:
        """With no score along the gradient, and no curvature across it, so that Newton's steps keep the value."""
        at, normal = self.evaluate(theta), self.normal
        column = at.information @ normal
        across = np.outer(normal, column) + np.outer(column, normal)
        information = at.information - across + (normal @ column + at.information.trace()) * np.outer(normal, normal)
        return at._replace(score=at.score - normal * (normal @ at.score), information=information)

    def height(self, value: float) -> float:
        if value not in self.met:
            near = self.met[min(self.met, key=lambda met: abs(met - value))][0] if self.met else self.theta
            climb = maximise(self.problem, self._held, near + self.trace * (value - self.gradient @ near), _TOLERANCE)
            if not math.isfinite(climb.height):
                return -math.inf
            self.met[value] = climb.theta, climb.height
        return self.met[value][1]


def _crossing(excess: Callable[[float], float], start: float, step: float) -> float:
    """Where `excess` changes sign, going from `start` in the direction of `step`; infinite if it never does."""
    from scipy.optimize import brentq

    is_positive, near = excess(start) > 0, start
    for doubling in range(_DOUBLINGS):
        far = start + step * 2**doubling
        if (excess(far) > 0) != is_positive:
            return float(brentq(excess, near, far, xtol=1e-7 * abs(step)))
        near = far
    return math.copysign(math.inf, step)


def _unseparated(problem: Problem, rows: Rows) -> tuple[Problem, Objective, Array, Evaluation]:
    """The likelihood with no row at infinity, and a point on the way there."""
    plain = prepare(Separation(problem.specification), rows)
    evaluate = functools.partial(plain.likelihood.evaluate, rows)
    theta = maximise(plain, evaluate, plain.starts(rows)[0], steps=_EARLY_STEPS).theta
    return plain, evaluate, theta, evaluate(theta)


def refuse_profile(model: FittedModel) -> None:
    own = model.covariance
    sample = model.fitted("limits='profile'")[1]
    lacks_likelihood = sample.has_sampling_weights or (model.outcome.is_proportion and not model.family.has_density)
    if lacks_likelihood or (own is not None and not own.is_model_based):
        raise SlopewiseError(
            "Profile limits take the likelihood as true, and this model's errors do not"
            f"{f': they are {own.label}' if own else ''}. Drop limits=, or fit with vcov='model' if that is right."
        )
    if any(each.intercept is Intercept.UNIT for each in model.specification.equations):
        raise SlopewiseError(
            "A binary or ordered model with scale= has no profile limits. Drop limits=, or use sw.lr_test."
        )


def profile_columns(model: FittedModel, conf_level: float) -> dict[str, Array]:
    """For each listed coefficient, its limits and the signed root of the likelihood-ratio test of 0."""
    (fit, sample), quoted = model.fitted("limits='profile'"), Quoted(model.predictor)
    rows, problem, estimates = sample.compact, fit.problem, quoted.estimates()
    evaluate: Objective = functools.partial(problem.likelihood.evaluate, rows)
    if fit.is_firth:
        evaluate = functools.partial(firth.evaluate, problem, rows)
    peak, critical = evaluate(fit.theta), -special.ndtri((1 - conf_level) / 2)
    given = model.covariance.dispersion if model.covariance else None
    dispersion = given or (fit.dispersion(sample) if model.family.has_dispersion else 1)
    finite = problem, evaluate, fit.theta, peak
    infinite = _unseparated(problem, rows) if np.isinf(estimates).any() else finite
    identity = np.eye(len(fit.theta))
    maps = {id(own[0]): own[0].to_original(identity) for own in (finite, infinite)}

    def root(profile: _Profile, value: float) -> float:
        return min(math.sqrt(2 * max(peak.objective - profile.height(value), 0) / dispersion), 1e3)

    def excess(profile: _Profile, value: float) -> float:
        return float(root(profile, value) - critical)

    found = np.full((3, len(estimates)), np.nan)
    for index, (each, estimate) in enumerate(zip(quoted.coefficients, estimates, strict=True)):
        if np.isnan(estimate):
            continue
        own, objective, theta, at = infinite if np.isinf(estimate) else finite
        gradient = maps[id(own)][each.position] * (-1 if each.role is Intercept.CUT_POINT else 1)
        profile = _Profile(own, objective, gradient, theta, at)
        gap, step = functools.partial(excess, profile), critical * profile.error * math.sqrt(dispersion)
        if np.isinf(estimate):
            outward = math.copysign(step / 4, estimate)
            ends = sorted([estimate, _crossing(gap, profile.start, outward if gap(profile.start) > 0 else -outward)])
        else:
            ends = [_crossing(gap, profile.start, side * step) for side in (-1, 1)]
        if each.role is Intercept.LOGARITHM:
            found[:2, index] = np.exp(ends)
        else:
            found[:, index] = *ends, math.copysign(root(profile, 0.0), estimate)
    low, high, statistic = found
    return {"conf_low": low, "conf_high": high, "statistic": statistic, "p_value": 2 * special.ndtr(-np.abs(statistic))}
