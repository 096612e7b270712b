"""Which of our families a statsmodels result is. Each function takes the result."""

from typing import Any

import numpy as np

from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.beta import Beta, OtherBeta
from slopewise.families.binary import Cauchit, Cloglog, Logit, Loglog, Probit
from slopewise.families.gamma import Gamma
from slopewise.families.glm import Glm
from slopewise.families.linear import Linear
from slopewise.families.links import LINKS
from slopewise.families.multinomial import Multinomial
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.ordered import OrderedLogit, OrderedProbit
from slopewise.families.other_counts import GeneralisedPoisson, Geometric, NegativeBinomialP, Truncated
from slopewise.families.other_parts import CensoredHurdle, zero_inflated
from slopewise.families.poisson import PlainCounts, Poisson

_BY_DISTRIBUTION = {"logistic": "logit", "norm": "probit", "cauchy": "cauchit", "gumbel_l": "cloglog"}
_BY_DISTRIBUTION |= {"gumbel_r": "loglog"}
_BY_LINK = {name: name for name in ("log", "logit", "probit", "cloglog", "loglog")}
_BY_LINK |= {"cauchy": "cauchit", "logc": "log complement", "negativebinomial": "negbin", "nbinom": "negbin"}
_BY_LINK |= dict.fromkeys(("identity", "inversepower", "inversesquared", "sqrt", "power"), "power")
_VARIANCE_POWERS = {"Gaussian": 0.0, "Poisson": 1.0, "Gamma": 2.0, "InverseGaussian": 3.0}
_BINARY = {family.name: family for family in (Logit(), Probit(), Cloglog(), Loglog(), Cauchit())}
_ORDERED = {"logit": OrderedLogit(), "probit": OrderedProbit()}


def _unsupported(result: Any, what: str, remedy: str) -> SlopewiseError:
    return SlopewiseError(f"A statsmodels {type(result.model).__name__} with {what} is not supported. Use {remedy}.")


def _link(link: Any) -> tuple[str | None, float]:
    """Its name and parameter, as `Glm` has them. By exact class, since most links are subclasses of the logit."""
    kind = type(link).__name__.lower().replace("_", "")
    if kind == "cdflink":
        return _BY_DISTRIBUTION.get(getattr(link.dbn, "name", "")), 1.0
    name = _BY_LINK.get(kind)
    return name, float(link.power if name == "power" else link.alpha if name == "negbin" else 1)


def _variance(result: Any) -> dict[str, Any]:
    family = result.model.family
    match name := type(family).__name__:
        case "Binomial":
            return {"variance_name": "binomial"}
        case "NegativeBinomial":
            return {"variance_name": "negbin", "variance_parameter": float(family.alpha)}
        case "Tweedie":
            return {"variance_parameter": float(family.var_power)}
    if name not in _VARIANCE_POWERS:
        raise _unsupported(result, f"the family {name}", "one of statsmodels' own families")
    return {"variance_parameter": _VARIANCE_POWERS[name], "is_poisson": name == "Poisson"}


def glm(result: Any) -> Family:
    family = result.model.family
    (link, parameter), name = _link(family.link), type(family).__name__
    if link is None:
        raise _unsupported(result, f"the link {type(family.link).__name__}", "one of statsmodels' own links")
    if name == "Binomial" and link in _BINARY:
        return _BINARY[link]
    own = {("Gaussian", "power", 1.0): Linear(), ("Poisson", "log", 1.0): Poisson(), ("Gamma", "log", 1.0): Gamma()}
    return own.get((name, link, parameter)) or Glm(link_name=link, link_parameter=parameter, **_variance(result))


def ordered(result: Any) -> Family:
    if (link := _BY_DISTRIBUTION.get(name := result.model.distr.name)) not in _ORDERED:
        raise _unsupported(result, f"distr={name!r}", "'logit' or 'probit'")
    return _ORDERED[link]


def ordinal_gee(result: Any) -> Family:
    link = result.model.family.link
    if (name := _link(link)[0]) not in _ORDERED:
        raise _unsupported(result, f"the link {type(link).__name__}", "the logit or probit")
    return _ORDERED[name]


def nominal_gee(result: Any) -> Family:
    if np.any(result.model.offset):  # which would go to every level but the base
        raise _unsupported(result, "an offset", "a term in its place")
    return Multinomial()


def _counts(model: Any) -> PlainCounts:
    match type(model).__name__:
        case "Poisson":
            return Poisson()
        case "GeneralizedPoisson":
            return GeneralisedPoisson(power=float(model.parameterization + 1))
        case "NegativeBinomialP":
            power = float(model.parameterization)
        case _ if model.loglike_method == "geometric":
            return Geometric()
        case _:
            power = {"nb1": 1.0, "nb2": 2.0}[model.loglike_method]
    return NegativeBinomial() if power == 2 else NegativeBinomialP(power=power)


def counts(result: Any) -> Family:
    return _counts(result.model)


def _above_zero(result: Any, model: Any) -> PlainCounts:
    """For the models that divide by the chance of more than zero, which statsmodels has right only for NB2."""
    if isinstance(own := _counts(model), NegativeBinomialP):
        raise _unsupported(result, f"p={own.power:g}, whose predictions are not those of its likelihood,", "p=2")
    return own


def truncated(result: Any) -> Family:
    model = result.model
    if not np.array_equal(getattr(model, "exposure", 0), getattr(model.model_main, "exposure", 0)):
        raise _unsupported(result, "exposure=, whose logarithm its likelihood takes twice,", "offset=np.log(exposure)")
    cutoff = int(model.truncation)
    own = _counts(model.model_main) if cutoff else _above_zero(result, model.model_main)
    return own if cutoff < 0 else Truncated(counts=own, cutoff=cutoff)


def inflated(result: Any) -> Family:
    return zero_inflated(_counts(result.model.model_main), result.model.inflation)


def hurdle(result: Any) -> Family:
    zeros, own = (_above_zero(result, part.model_main) for part in (result.model.model1, result.model.model2))
    return CensoredHurdle(counts=own, zeros=zeros)


def beta(result: Any) -> Family:
    model = result.model
    link, has_scale = _link(model.link)[0], np.shape(model.exog_precision)[1] > 1 or np.any(model.exog_precision != 1)
    if link not in LINKS:
        raise _unsupported(result, f"the link {type(model.link).__name__}", "Logit, Probit, CLogLog, LogLog or Cauchy")
    if has_scale and _link(model.link_precision)[0] != "log":
        what = f"predictors of the precision under the link {type(model.link_precision).__name__}"
        raise _unsupported(result, what, "link_precision=Log(), the default")
    return Beta(has_scale=bool(has_scale)) if link == "logit" else OtherBeta(has_scale=bool(has_scale), link_name=link)
