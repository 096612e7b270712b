"""Linear predictors to outcomes. A family is one file, and one entry here."""

from slopewise.families.base import Family
from slopewise.families.beta import Beta
from slopewise.families.binary import Cloglog, Logit, Probit
from slopewise.families.conditional_logit import ConditionalLogit
from slopewise.families.gamma import Gamma
from slopewise.families.hurdle import HurdleGamma, HurdleNegativeBinomial, HurdlePoisson
from slopewise.families.linear import Linear
from slopewise.families.multinomial import Multinomial
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.ordered import OrderedLogit, OrderedProbit
from slopewise.families.poisson import Poisson
from slopewise.families.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

_ALL: list[type[Family]] = [
    Logit,
    Probit,
    Cloglog,
    Linear,
    Poisson,
    NegativeBinomial,
    Gamma,
    Multinomial,
    OrderedLogit,
    OrderedProbit,
    Beta,
    ZeroInflatedPoisson,
    ZeroInflatedNegativeBinomial,
    HurdlePoisson,
    HurdleNegativeBinomial,
    HurdleGamma,
]
FAMILIES = {family.name: family for family in _ALL}  # whose likelihood is a sum over rows


def fitted_families() -> dict[str, type[Family]]:
    """All that `fit` takes."""
    return FAMILIES | {ConditionalLogit.name: ConditionalLogit}
