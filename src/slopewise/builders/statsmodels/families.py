"""Which of our families a statsmodels model is."""

from typing import Any

from slopewise.errors import SlopewiseError, listing
from slopewise.families import FAMILIES
from slopewise.families.base import Family
from slopewise.families.glm import Glm

_BY_CLASS = {"OLS": "linear", "WLS": "linear", "Logit": "logit", "Probit": "probit", "Poisson": "poisson"}
_BY_CLASS |= {"NegativeBinomial": "negbin", "MNLogit": "multinomial"}
_BY_DISTRIBUTION = {"logistic": "ordered_logit", "norm": "ordered_probit"}
_BY_FAMILY_AND_LINK = {("Binomial", link): link for link in ("logit", "probit", "cloglog")}
_BY_FAMILY_AND_LINK |= {("Gaussian", "identity"): "linear", ("Poisson", "log"): "poisson", ("Gamma", "log"): "gamma"}
_POWER_LINKS = ("identity", "inversepower", "inversesquared", "sqrt", "power")
_GLM_FAMILIES = ("Binomial", "Gaussian", "Poisson", "Gamma", "InverseGaussian", "NegativeBinomial", "Tweedie")


def _of_glm(family: Any) -> Family:
    # By exact class, since the probit and cloglog links are subclasses of the logit link.
    name, link = type(family).__name__, type(family.link).__name__.lower().replace("_", "")
    if own := _BY_FAMILY_AND_LINK.get((name, link)):
        return FAMILIES[own]()
    if name in _GLM_FAMILIES and link in ("log", *_POWER_LINKS):
        powers = {"Gaussian": 0, "Poisson": 1, "Gamma": 2, "InverseGaussian": 3}
        parameter = powers.get(name, getattr(family, "var_power", getattr(family, "alpha", 1)))
        variance: Any = {"Binomial": "binomial", "NegativeBinomial": "negbin"}.get(name, "power")
        power = float(getattr(family.link, "power", 1))
        return Glm(
            link_name="log" if link == "log" else "power",
            link_parameter=power,
            variance_name=variance,
            variance_parameter=float(parameter),
            is_poisson=name == "Poisson",
        )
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
