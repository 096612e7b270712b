"""Each statsmodels model that we take, as one entry of a table."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from slopewise.builders.statsmodels import estimators, families, fitted, mixed
from slopewise.builders.statsmodels.conditional import conditional_likelihood
from slopewise.builders.statsmodels.fitted import Fitted, RandomTerm
from slopewise.builders.statsmodels.maximum import inflated_poisson, maximum_likelihood
from slopewise.builders.statsmodels.parameters import Ancillary, Coefficients, Cuts, Part, Precision
from slopewise.builders.statsmodels.specs import Term
from slopewise.data.block import COUNT, WEIGHT
from slopewise.data.inventory import TRIALS
from slopewise.errors import SlopewiseError
from slopewise.families.base import Family
from slopewise.families.binary import Logit, Probit
from slopewise.families.linear import Linear
from slopewise.families.location import Quantile, RobustLocation
from slopewise.families.multinomial import Multinomial
from slopewise.public.model import Model


@dataclass(frozen=True)
class Kind:
    family: Family | Callable[[Any], Family]  # or how to tell it from the result; still without the outcome's levels
    parameters: tuple[Part, ...] = (Coefficients(),)  # in their order. Those that the family lacks are passed over
    estimator: Callable[[Model, Fitted], Model] = maximum_likelihood  # adds the covariance, and any fit of ours
    # The keywords that it uses. Every model stores all that it is given, and ignores the rest.
    offsets: tuple[str, ...] = ()
    weights: Mapping[str, str] = field(default_factory=dict)
    rows: Callable[[Any], Fitted] = fitted.as_stored
    random: Callable[[Fitted, list[Term], Any], tuple[RandomTerm, ...]] | None = None

    def read(self, result: Any) -> Fitted:
        family = self.family if isinstance(self.family, Family) else self.family(result)
        return dataclasses.replace(self.rows(result).with_keywords(self.offsets, self.weights), family=family)


_MEAN, _ALPHA = Coefficients(), Ancillary("alpha")
_OFFSET, _EXPOSURE = ("offset",), ("offset", "exposure")
_GLM_WEIGHTS = {COUNT: "freq_weights", WEIGHT: "var_weights", TRIALS: "n_trials"}
_INFLATION = Coefficients("zero", "exog_infl")
_HURDLE = Coefficients("zero", sign=-1), Ancillary("zero_alpha")  # theirs is for passing it, and ours for a zero

_COUNTS = Kind(families.counts, (_MEAN, _ALPHA), offsets=_EXPOSURE)
_TRUNCATED = Kind(families.truncated, (_MEAN, _ALPHA), offsets=_EXPOSURE, rows=fitted.truncated)
_ZERO_INFLATED = Kind(families.inflated, (_INFLATION, _MEAN, _ALPHA), offsets=_EXPOSURE)

KINDS = {
    "OLS": Kind(Linear()),
    "WLS": Kind(Linear(), weights={WEIGHT: "weights"}),
    "GLM": Kind(families.glm, offsets=_EXPOSURE, weights=_GLM_WEIGHTS),
    "Logit": Kind(Logit(), offsets=_OFFSET),
    "Probit": Kind(Probit(), offsets=_OFFSET),
    "MNLogit": Kind(Multinomial(), rows=fitted.multinomial),
    "OrderedModel": Kind(families.ordered, (_MEAN, Cuts(as_log_gaps=True)), offsets=_OFFSET, rows=fitted.ordered),
    "Poisson": _COUNTS,
    "NegativeBinomial": _COUNTS,
    "NegativeBinomialP": _COUNTS,
    "GeneralizedPoisson": _COUNTS,
    "TruncatedLFPoisson": _TRUNCATED,
    "TruncatedLFNegativeBinomialP": _TRUNCATED,
    "TruncatedLFGeneralizedPoisson": _TRUNCATED,
    "ZeroInflatedPoisson": dataclasses.replace(_ZERO_INFLATED, estimator=inflated_poisson),
    "ZeroInflatedNegativeBinomialP": _ZERO_INFLATED,
    "ZeroInflatedGeneralizedPoisson": _ZERO_INFLATED,
    "HurdleCountModel": Kind(families.hurdle, (*_HURDLE, _MEAN, _ALPHA), rows=fitted.hurdle),
    "BetaModel": Kind(families.beta, (_MEAN, Coefficients("scale", "exog_precision"), Precision())),
    "ConditionalLogit": Kind(Logit(), estimator=conditional_likelihood, offsets=_OFFSET, rows=fitted.in_sets),
    "GEE": Kind(families.glm, (_MEAN,), estimators.gee, _EXPOSURE, {WEIGHT: "weights"}, fitted.grouped),
    "OrdinalGEE": Kind(families.ordinal_gee, (Cuts(), _MEAN), estimators.ordinal_gee, rows=fitted.ordinal_gee),
    "NominalGEE": Kind(families.nominal_gee, estimator=estimators.nominal_gee, rows=fitted.nominal_gee),
    "MixedLM": Kind(Linear(), estimator=mixed.mixed, rows=fitted.grouped, random=mixed.random_terms),
    "QuantReg": Kind(lambda result: Quantile(quantile=float(result.q)), estimator=estimators.quantile),
    "RLM": Kind(RobustLocation(), estimator=estimators.robust),
}


def kind_of(model: Any) -> Kind:
    """By exact class, since a subclass may be another estimator."""
    if (name := type(model).__name__) not in KINDS:
        raise SlopewiseError(f"A statsmodels {name} is not supported. Use one of: {', '.join(KINDS)}.")
    return KINDS[name]
