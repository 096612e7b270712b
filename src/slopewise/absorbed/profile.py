"""The highest likelihood of a model with fixed effects, with one coefficient held at a value."""

import dataclasses
import math

import numpy as np

from slopewise.absorbed.climb import Peak, climb
from slopewise.absorbed.conditional import ConditionalFit
from slopewise.absorbed.covariance import expected_information
from slopewise.absorbed.fit import AbsorbedFit
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.fitting.fit import Estimator
from slopewise.fitting.profile import Profile


class AbsorbedProfile(Profile):
    def __init__(self, fit: AbsorbedFit, position: int) -> None:
        information, parameters = fit.information, fit.peak.parameters
        covariances = information.original(np.pad(information.inverse[:, position], (0, information.effects.size)))
        super().__init__(np.eye(1, len(parameters), position)[0], parameters, covariances)
        if position < fit.predictor.specification.designs[0].width < information.slopes:
            information = expected_information(fit)  # to which a climb adds the ancillary
        self.fit, self.near = fit, dataclasses.replace(information, kept=np.setdiff1d(information.kept, position))

    def _climbed(self, theta: Array) -> tuple[Array, float]:
        try:
            found = climb(self.fit.panels, self.fit.peak.family, theta, self.near, self.fit.informative.weight)
        except SlopewiseError:
            return theta, -math.inf
        return (found.parameters, found.objective) if isinstance(found, Peak) else (theta, -math.inf)


class ConditionalProfile(Profile):
    def __init__(self, fit: ConditionalFit, position: int) -> None:
        parameters = fit.predictor.parameters
        super().__init__(np.eye(len(parameters))[position], parameters, fit.root @ fit.root[position])
        self.fit, self.free = fit, np.setdiff1d(fit.kept, position)

    def _climbed(self, theta: Array) -> tuple[Array, float]:
        try:
            return self.fit.climbed(theta, self.free)
        except SlopewiseError:
            return theta, -math.inf


def profile_of(fit: Estimator, position: int) -> Profile:
    """Of the parameter at this position."""
    if isinstance(fit, ConditionalFit):
        return ConditionalProfile(fit, position)
    assert isinstance(fit, AbsorbedFit)
    return AbsorbedProfile(fit, position)
