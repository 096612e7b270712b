"""Where the search for a mixed model's peak begins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from slopewise.arrays import Array
from slopewise.mixed.climb import Point, climb
from slopewise.mixed.layers import weighted_sums
from slopewise.mixed.outcomes import Conditional
from slopewise.mixed.standardised import Standardised

_LEAST_SD, _GREATEST_SD = 0.05, 1.5


@dataclass(frozen=True, eq=False)
class _Ordinary(Point):
    """The likelihood without random effects, in the coefficients and ancillaries."""

    model: Standardised
    theta: Array

    @cached_property
    def rows(self) -> Conditional:
        return self.model.conditional(self.model.fixed_part(self.theta), self.theta)

    @cached_property
    def value(self) -> float:
        return float(self.rows.value.sum())

    @cached_property
    def gradient(self) -> Array:
        return np.concatenate([self.model.columns @ self.rows.score, self.rows.in_ancillaries(0).sum(axis=1)])

    def rough_information(self) -> Array:
        return self.rows.information(self.model.columns)

    information = rough_information

    def moved(self, step: Array, *, is_nudge: bool = False) -> Self:
        return type(self)(self.model, self.theta + step)


def _ordinary_fit(model: Standardised) -> _Ordinary:
    if model.family.is_least_squares:
        return _Ordinary(model, np.zeros(model.variances.start))
    weights = np.ones(len(model.outcome)) if model.weights is None else model.weights
    eta, *others = model.family.starts(model.outcome, weights)[0]
    coefficients = model.regression(eta - (np.zeros(len(weights)) if model.offset is None else model.offset))
    start = _Ordinary(model, np.concatenate([coefficients, *map(np.ravel, others)]))
    found = climb(start, 0.01 * model.total_weight**0.5, 3, is_rough=False, has_run_off=lambda theta: False)
    assert isinstance(found.point, _Ordinary)
    return found.point


def with_deviations(model: Standardised, theta: Array, deviations: Array) -> Array:
    """(parameters,): `theta` with uncorrelated effects of these standard deviations, which are (layers,)."""
    in_roots = [deviations[entry.layer] if entry.is_diagonal else 0 for entry in model.entries]
    return np.concatenate([theta[: model.variances.start], in_roots])


def first_start(model: Standardised) -> Array:
    """(parameters,): near the ordinary fit, with each variance from how far its groups' scores are overdispersed."""
    fit = _ordinary_fit(model)
    variances = np.empty(len(model.layers))
    for place, layer in enumerate(model.layers):
        z = model.term_columns[layer.term][layer.column]
        scores = weighted_sums(layer.grouping, z, fit.rows.score)
        informations = weighted_sums(layer.grouping, z * z, fit.rows.curvature)
        variances[place] = (scores @ scores - informations.sum()) / (informations @ informations)
    variances = np.clip(np.nan_to_num(variances), _LEAST_SD**2, _GREATEST_SD**2)
    theta = with_deviations(model, fit.theta, np.sqrt(variances))
    if model.family.is_least_squares:
        theta[model.ancillaries] = np.log(max(1 - variances.sum(), 0.1)) / 2
    elif (link := model.family.link) is not None:  # within a group, the curve is steeper than over all of them
        theta *= np.sqrt(1 + variances.sum() / link.variance)
    return theta
