"""The standard deviations and correlations of the random effects, as a table quotes them."""

import itertools
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.mixed.terms import RandomEffects
from slopewise.predictors.random import VarianceComponent

_PERFECT = 1 - 1e-12


def _of_term(term: RandomEffects, parameters: Array, units: Array) -> list[VarianceComponent]:
    """`units` is (its parameters, all parameters). What lies on a boundary has a gradient of NaN."""
    covariance, derivatives = term.covariance(parameters), term.covariance_derivatives(parameters) @ units
    sd, names, group = np.sqrt(covariance.diagonal()), term.design.names, term.groups.name
    with np.errstate(all="ignore"):
        relative = [derivatives[i, i] / (2 * covariance[i, i]) for i in range(len(sd))]  # of the logarithm of sd
        found = [VarianceComponent("sd", (name,), group, sd[i], sd[i] * relative[i]) for i, name in enumerate(names)]
        for i, j in itertools.combinations(range(len(sd)), 2) if term.is_correlated else ():
            value = covariance[i, j] / (sd[i] * sd[j])
            gradient = derivatives[i, j] / (sd[i] * sd[j]) - value * (relative[i] + relative[j])
            if abs(value) > _PERFECT:
                value, gradient = np.sign(value), np.nan * gradient
            found.append(VarianceComponent("cor", (names[i], names[j]), group, value, gradient))
    return found


def components(
    terms: Sequence[RandomEffects], spans: Sequence[slice], parameters: Array, residual: int | None
) -> list[VarianceComponent]:
    """`spans` are the terms' places among the (parameters,), and `residual` that of the log of the residual's."""
    units = np.eye(len(parameters))
    found = [
        own for term, span in zip(terms, spans, strict=True) for own in _of_term(term, parameters[span], units[span])
    ]
    if residual is not None:
        sd = np.exp(parameters[residual])
        found.append(VarianceComponent("sd", ("Residual",), None, sd, sd * units[residual]))
    return found
