"""Which of our families a statsmodels model is."""

import copy
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, listing
from slopewise.families import FAMILIES, curves
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.curves import Curve, Derivatives, LinearPredictor
from slopewise.families.equations import MEAN, Quantity, Ratio
from slopewise.families.responses import InverseLink, LinkScale

_BY_CLASS = {"OLS": "linear", "WLS": "linear", "Logit": "logit", "Probit": "probit", "Poisson": "poisson"}
_BY_CLASS |= {"NegativeBinomial": "negbin", "MNLogit": "multinomial"}
_BY_DISTRIBUTION = {"logistic": "ordered_logit", "norm": "ordered_probit"}
_BY_FAMILY_AND_LINK = {("Binomial", link): link for link in ("logit", "probit", "cloglog")}
_BY_FAMILY_AND_LINK |= {("Gaussian", "identity"): "linear", ("Poisson", "log"): "poisson", ("Gamma", "log"): "gamma"}
_POWER_LINKS = ("identity", "inversepower", "inversesquared", "sqrt", "power")
_GLM_FAMILIES = ("Binomial", "Gaussian", "Poisson", "Gamma", "InverseGaussian", "NegativeBinomial", "Tweedie")


def _powers(exponent: float, eta: LinearPredictor) -> Iterator[Array]:
    factor = 1.0
    while True:
        yield factor * eta.total**exponent if factor else np.zeros_like(eta.total)
        factor, exponent = factor * exponent, exponent - 1


@dataclass(frozen=True)
class OtherGlm(Family):
    """A log or power link with the variance function of a statsmodels family."""

    name, title = "GLM", "Generalised linear model"
    theirs: Any = None
    power: float = 0.0  # of the link; 0 is the logarithm

    @property
    def curve(self) -> Curve:
        return functools.partial(_powers, 1 / self.power) if self.power else curves.exponential

    @property
    def quantities(self) -> dict[str, Quantity]:
        response = InverseLink(self.curve, None if self.power else curves.identity)
        return {"response": Quantity(response, "any" if self.power == 1 else "positive"), "link": Quantity(LinkScale())}

    @property
    def ratio(self) -> Ratio | None:
        return None if self.power else MEAN

    @property
    def has_dispersion(self) -> bool:  # type: ignore[override]
        return type(self.theirs).__name__ not in ("Binomial", "Poisson", "NegativeBinomial")

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        mean = Derivatives(self.curve, eta[0][0])
        variance, residual = self.theirs.variance(mean[0]), y - mean[0]
        bend = mean[2] - mean[1] ** 2 * self.theirs.variance.deriv(mean[0]) / variance
        curvature = (mean[1] ** 2 - residual * bend) / variance
        return Contributions(
            -self.theirs._resid_dev(y, mean[0]) / 2, (residual * mean[1] / variance)[None], curvature[None, None]
        )

    def starts(self, y: Array, weights: Array) -> list[Start]:
        return [[self.theirs.link((y + 3 * y.mean()) / 4)]]

    def fisher_weights(self, eta: Sequence[Array]) -> Array:
        mean = Derivatives(self.curve, eta[0][0])
        return mean[1] ** 2 / self.theirs.variance(mean[0])

    def log_likelihood(self, objective: float, constant: float, nobs: float) -> float:
        return math.nan


def _of_glm(family: Any) -> Family:
    # By exact class, since the probit and cloglog links are subclasses of the logit link.
    name, link = type(family).__name__, type(family.link).__name__.lower().replace("_", "")
    if own := _BY_FAMILY_AND_LINK.get((name, link)):
        return FAMILIES[own]()
    if name in _GLM_FAMILIES and link in ("log", *_POWER_LINKS):
        family = copy.copy(family)
        family.n = 1  # a Binomial keeps the trials of each row, which are weights here
        return OtherGlm((), family, 0.0 if link == "log" else float(family.link.power))
    raise SlopewiseError(
        f"A statsmodels GLM with family {name} and link {type(family.link).__name__} is not supported. "
        "Use a log, identity or power link, or the logit, probit or cloglog with Binomial."
    )


def family_of(model: Any) -> Family:
    """Still without the outcome's levels."""
    name = type(model).__name__
    if name == "GLM":
        return _of_glm(model.family)
    if name == "OrderedModel":
        name, own = f"OrderedModel with distr={model.distr.name!r}", _BY_DISTRIBUTION.get(model.distr.name)
    elif getattr(model, "loglike_method", "nb2") != "nb2":
        name, own = f"{name} with loglike_method={model.loglike_method!r}", None
    else:
        own = _BY_CLASS.get(name)
    if own is None:
        raise SlopewiseError(
            f"A statsmodels {name} is not supported. Use one of: {listing([*_BY_CLASS, 'GLM', 'OrderedModel'], 9)}."
        )
    return FAMILIES[own]()
