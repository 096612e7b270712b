"""Profile-likelihood limits: the values of a coefficient that a likelihood-ratio test would not reject."""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.data.rows import Rows
from slopewise.data.sample import Sample
from slopewise.errors import SlopewiseError
from slopewise.families.equations import Intercept
from slopewise.fitting import firth
from slopewise.fitting.likelihood import Evaluation
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.fitting.newton import Objective, maximise
from slopewise.fitting.problem import Problem, prepare
from slopewise.fitting.profile import Profile
from slopewise.inference.fitted_likelihood import FittedLikelihood
from slopewise.model import FittedModel
from slopewise.predictors.quoting import Coefficient, Quoted
from slopewise.predictors.separation import Separation

_DOUBLINGS = 12
_TOLERANCE = 1e-5  # of a step; the height that is left to gain goes with its square
_EARLY_STEPS = 3


class _DenseProfile(Profile):
    def __init__(self, problem: Problem, evaluate: Objective, gradient: Array, theta: Array, at: Evaluation) -> None:
        super().__init__(gradient, theta, problem.inverse(at.information) @ gradient)
        self.problem, self.evaluate, self.normal = problem, evaluate, np.zeros(len(theta))
        self.normal[problem.climbed] = gradient[problem.climbed] / np.linalg.norm(gradient[problem.climbed])

    def _held(self, theta: Array) -> Evaluation:
        """With no score along the gradient, and no curvature across it, so that Newton's steps keep the value."""
        at, normal = self.evaluate(theta), self.normal
        column = at.information @ normal
        across = np.outer(normal, column) + np.outer(column, normal)
        information = at.information - across + (normal @ column + at.information.trace()) * np.outer(normal, normal)
        return at._replace(score=at.score - normal * (normal @ at.score), information=information)

    def _climbed(self, theta: Array) -> tuple[Array, float]:
        climb = maximise(self.problem, self._held, theta, _TOLERANCE)
        return climb.theta, climb.height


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
    if model.predictor.groupings:
        raise SlopewiseError("A model with random effects has no profile limits. Drop limits=, or use sw.lr_test.")
    own = model.covariance
    likelihood = FittedLikelihood.of(model, "limits='profile'")
    sample = likelihood.sample
    if likelihood.is_corrected:
        raise SlopewiseError(
            "The coefficients are corrected for the bias of the likelihood, so profile limits would bring it back. "
            "Drop limits=, or use family='conditional_logit', whose likelihood has none."
        )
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


Profiles = Callable[[Coefficient, float], Profile]
"""For a coefficient, given its estimate."""


def _dense_profiles(fit: MaximumLikelihood, sample: Sample, estimates: Array) -> tuple[Profiles, float]:
    """With the height of the peak."""
    rows, problem = sample.compact, fit.problem
    evaluate: Objective = functools.partial(problem.likelihood.evaluate, rows)
    if fit.is_firth:
        evaluate = functools.partial(firth.evaluate, problem, rows)
    finite = problem, evaluate, fit.theta, evaluate(fit.theta)
    infinite = _unseparated(problem, rows) if np.isinf(estimates).any() else finite
    maps = {id(own[0]): own[0].to_original(np.eye(len(fit.theta))) for own in (finite, infinite)}

    def profile(each: Coefficient, estimate: float) -> Profile:
        own, objective, theta, at = infinite if np.isinf(estimate) else finite
        gradient = maps[id(own)][each.position] * (-1 if each.role is Intercept.CUT_POINT else 1)
        return _DenseProfile(own, objective, gradient, theta, at)

    return profile, finite[3].objective


def _profiles(likelihood: FittedLikelihood, estimates: Array) -> tuple[Profiles, float]:
    """With the height of the peak. `estimates` is (coefficients,)."""
    if isinstance(fit := likelihood.fit, MaximumLikelihood):
        return _dense_profiles(fit, likelihood.sample, estimates)
    from slopewise.absorbed import profile  # only then, for the sake of a cold start

    return lambda each, _: profile.profile_of(fit, each.position), likelihood.objective


def profile_columns(model: FittedModel, conf_level: float) -> dict[str, Array]:
    """For each listed coefficient, its limits and the signed root of the likelihood-ratio test of 0."""
    likelihood, quoted = FittedLikelihood.of(model, "limits='profile'"), Quoted(model.predictor.of_coefficients)
    estimates, critical = quoted.estimates(), -special.ndtri((1 - conf_level) / 2)
    profile_of, peak = _profiles(likelihood, estimates)
    dispersion = (model.covariance.dispersion if model.covariance else None) or likelihood.dispersion

    def root(profile: Profile, value: float) -> float:
        return min(math.sqrt(2 * max(peak - profile.height(value), 0) / dispersion), 1e3)

    def excess(profile: Profile, value: float) -> float:
        return float(root(profile, value) - critical)

    found = np.full((3, len(estimates)), np.nan)
    for index, (each, estimate) in enumerate(zip(quoted.coefficients, estimates, strict=True)):
        if np.isnan(estimate):
            continue
        profile = profile_of(each, estimate)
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
