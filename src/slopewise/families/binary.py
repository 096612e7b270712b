"""Two outcomes, or a proportion."""

from typing import ClassVar

import numpy as np

from slopewise.arrays import Array
from slopewise.families import links
from slopewise.families.base import Contributions, Family, Ratio
from slopewise.families.response import Derivatives, Predictor


class Binary(Family):
    outcome_kind = "binary"
    support = "probability"
    boundaries = (0.0, 1.0)
    requirement = "two values, or proportions from 0 to 1"
    link: ClassVar[links.Link]

    def _log_probability(self, eta: Array) -> Derivatives:
        assert self.link.curve.log_jet is not None
        return Derivatives(self.link.curve.log_jet(Predictor(eta)))

    def _log_complement(self, eta: Array) -> list[Array]:
        if self.link.log_complement:
            direct = Derivatives(self.link.log_complement(Predictor(eta)))
            return [direct[0], direct[1], direct[2]]
        mirrored = self._log_probability(-eta)
        return [mirrored[0], -mirrored[1], mirrored[2]]

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        sign = 2 * y - 1
        if self.link.log_complement is None and sign @ sign == len(y):  # only 0 and 1: one curve serves both
            own = self._log_probability(sign * eta)
            return Contributions(own[0][0], sign * own[1], -own[2][None])
        success, failure = self._log_probability(eta), self._log_complement(eta)
        value, slope, bend = (y * success[order] + (1 - y) * failure[order] for order in range(3))
        return Contributions(value[0], slope, -bend[None])

    def admits(self, low: float, high: float) -> bool:
        return low >= 0 and high <= 1

    def rough_predictor(self, y: Array) -> Array:
        low, high = self.link.quantile(np.array([0.15, 0.85]))
        return low + (high - low) * y

    def expected_curvature(self, eta: Array, extra: Array) -> Array:
        return -(self._log_probability(eta)[1] * self._log_complement(eta)[1])[0]


class Logit(Binary):
    name, title = "logit", "Logistic regression"
    link, response, units = links.LOGIT, links.LOGIT.curve, links.LOGIT.units
    ratio = Ratio("odds")


class Probit(Binary):
    name, title = "probit", "Probit regression"
    link, response, units = links.PROBIT, links.PROBIT.curve, links.PROBIT.units


class Cloglog(Binary):
    name, title = "cloglog", "Complementary log-log regression"
    link, response, units = links.CLOGLOG, links.CLOGLOG.curve, links.CLOGLOG.units
