"""What a family predicts, averaged over random effects.

For any structure, a row's z'u is normal with the variance v = z'Σz, so the average is an integral in one dimension.
Here v is one more linear predictor, which follows the family's own.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff, links
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Family
from slopewise.families.curves import LinearPredictor
from slopewise.families.equations import Quantity
from slopewise.families.latent import between_cuts
from slopewise.families.loglinear import LogLinear
from slopewise.families.responses import ByEquation, Differentiated, Expansion, Response, added
from slopewise.mixed.integrals import averaged_curve, normal_rule, steepest_point
from slopewise.predictors.base import Target
from slopewise.predictors.random import LOG_OF_AVERAGE, STEEPEST_LINE

_LEAST_VARIANCE = 1e-12  # which gives a square root derivatives
_WIDEST = 30.0  # a standard deviation of a log mean, past which the probabilities of counts are left null


def _smoothed(derivatives: Sequence[Array], t: Taylor, variance: Taylor) -> Taylor:
    """F(t + a, v + b) is the sum of F^(i + 2j) a^i (b / 2)^j / (i! j!), by the heat equation."""
    a, b = Taylor(0.0, t.terms, t.order), Taylor(0.0, variance.terms, t.order)
    terms: autodiff.Terms = {}
    of_a = Taylor(1.0, {}, t.order)
    for i in range(t.order + 1):
        power = of_a
        for j in range(t.order + 1 - i):
            factor = 1 / (math.factorial(i) * math.factorial(j) * 2**j)
            for monomial, coefficient in power.terms.items():
                if len(monomial) >= i + j:
                    part = derivatives[i + 2 * j] * (coefficient * factor)
                    terms[monomial] = terms[monomial] + part if monomial in terms else part
            power = power * b
        of_a = of_a * a
    return Taylor(derivatives[0], terms, t.order)


def _link(family: Family) -> links.Link:
    assert family.link is not None
    return family.link


def _probability(family: Family, sign: int, t: Taylor, variance: Taylor) -> Taylor:
    """With a `sign` of -1, its complement."""
    return _smoothed(averaged_curve(_link(family), t.value, variance.value, 2 * t.order, sign), t, variance)


def _cumulative(eta: Sequence[Taylor]) -> list[Taylor]:
    """Of a binary or an ordered family's linear predictors."""
    return [eta[0] + cut for cut in eta[1:]] or [eta[0]]


def _levels(family: Family, *predictors: Taylor) -> list[Taylor]:
    *eta, variance = predictors
    cumulative = _cumulative(eta)
    failing = [averaged_curve(_link(family), t.value, variance.value, 0, -1)[0] for t in cumulative]
    return between_cuts([_probability(family, 1, t, variance) for t in cumulative], failing)


def _links_of_average(family: Family, *predictors: Taylor) -> list[Taylor]:
    """The link function of each averaged probability of passing a cut."""
    *eta, variance = predictors
    if family.link is links.PROBIT:
        return [t * autodiff.exp(-0.5 * autodiff.log(1 + variance)) for t in _cumulative(eta)]
    found = []
    for t in _cumulative(eta):
        p, q = (_probability(family, sign, t, variance) for sign in (1, -1))
        if family.link is links.LOGIT:
            found.append(autodiff.log(p) - autodiff.log(q))
        else:
            found.append(autodiff.log(autodiff.softplus(autodiff.log(p) - autodiff.log(q))))
    return found


def _steepest_line(family: Family, *predictors: Taylor) -> Taylor:
    """The index times the averaged curve's greatest slope, which moves with the variance as at a fixed point."""
    index, *_, variance = predictors
    at = averaged_curve(
        _link(family), steepest_point(_link(family), variance.value), variance.value, 2 * index.order + 1
    )
    return index * _smoothed(at[1:], Taylor(0.0, {}, index.order), variance)


def _log_mean(rate: float, *predictors: Taylor) -> Taylor:
    """In the units of the link, and up to a constant: E exp(rate u) is exp(rate² v / 2)."""
    return predictors[0] + predictors[-1] * (rate / 2)


def _mean(family: Family, *predictors: Taylor) -> Taylor:
    if isinstance(family, LogLinear):
        return family.mean(_log_mean(family.rate, *predictors), predictors[1])
    return autodiff.exp(_log_mean(1.0, *predictors))


def _summed(formula: Callable[..., Sequence[Taylor]], largest: int, *predictors: Taylor) -> list[Taylor]:
    """Probabilities of counts up to the `largest`, by the trapezoid rule. A large count's is narrow in eta."""
    eta, *others, variance = predictors
    own = np.where(variance.value > _WIDEST**2, np.nan, np.maximum(variance.value, _LEAST_VARIANCE))
    sd = autodiff.exp(0.5 * autodiff.log(Taylor(own, variance.terms, variance.order)))
    widest = float(np.nanmax(sd.value, initial=0))
    reach = 8 + min(widest * (largest + 1), 4)
    totals: list[Taylor] = []
    for node, weight in zip(*normal_rule((19 + 7 * math.sqrt(largest)) * widest, reach, reach), strict=True):
        log_mean = eta + sd * node
        log_mean.value = np.minimum(log_mean.value, 200)  # no count is that large, and nothing overflows yet
        parts = [part * weight for part in formula(log_mean, *others)]
        totals = [total + part for total, part in zip(totals, parts, strict=True)] if totals else parts
    return [Taylor(np.minimum(own.value, 1), own.terms, own.order) for own in totals]


def _positive_mean(family: Family, *predictors: Taylor) -> Taylor:
    """Among all the population's counts above zero."""
    above_zero = family.count_probabilities(["1+"])
    assert above_zero is not None and isinstance(above_zero.response, Differentiated)
    return _mean(family, *predictors) / _summed(above_zero.response.formula, 0, *predictors)[0]  # type: ignore[arg-type]


def averaged(family: Family, target: Target, own: Quantity) -> Quantity:
    """`own` is the family's quantity of that name. One that is linear is its own average."""
    partial = functools.partial
    if own.response.is_linear:
        return own
    if target.counts:
        assert isinstance(own.response, Differentiated)
        largest = max(int(str(count).removesuffix("+")) for count in target.counts)
        formulas = (own.response.formula, own.response.complement_formula)
        response = Differentiated(*(partial(_summed, each, largest) for each in formulas))  # type: ignore[arg-type]
    elif family.link is None:
        response = Differentiated(partial(_positive_mean if target.name == "positive" else _mean, family))
    elif family.levels:
        response = Differentiated(partial(_levels, family))
    else:
        response = Differentiated(partial(_probability, family, 1), partial(_probability, family, -1))
    return dataclasses.replace(own, response=response)


def shortcut(family: Family, target: Target) -> Quantity:
    if target == LOG_OF_AVERAGE:
        rate = family.rate if isinstance(family, LogLinear) else 1.0
        return Quantity(Differentiated(functools.partial(_log_mean, rate)))
    if target == STEEPEST_LINE:
        return Quantity(Differentiated(functools.partial(_steepest_line, family)))
    cuts = family.quantities.get("cumulative_link", family.quantities["link"]).outcomes
    return Quantity(Differentiated(functools.partial(_links_of_average, family)), outcomes=cuts)


class _ShiftedExpansion(Expansion):
    def __init__(self, inner: Expansion, last: int) -> None:
        self.inner, self.last, self.value = inner, last, inner.value

    def gradient(self, *directions: ByEquation) -> ByEquation:
        found = self.inner.gradient(*(added(own[: self.last], own[self.last :]) for own in directions))
        return [*found, *[None] * (self.last - len(found)), found[0]] if found else []


@dataclass(frozen=True)
class Shifted(Response):
    """A response whose first linear predictor has the last equation's added to it: z'u, for the row's own groups."""

    inner: Response

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.inner.is_linear

    def at(self, eta: Sequence[LinearPredictor], order: int) -> Expansion:
        first, *others, effects = eta
        return _ShiftedExpansion(
            self.inner.at([LinearPredictor(first.total + effects.total), *others], order), len(eta) - 1
        )

    def logged(self) -> Response:
        return Shifted(self.inner.logged())

    def complement(self) -> Response:
        return Shifted(self.inner.complement())
