"""Measures of fit."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block
from slopewise.data.rows import Rows, from_blocks
from slopewise.data.sample import Sample
from slopewise.data.summaries import Distribution
from slopewise.errors import SlopewiseError
from slopewise.families.curves import LinearPredictor
from slopewise.fitting.fit import Statistics, information_criteria
from slopewise.fitting.likelihood import Likelihood
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.predictors.specification import Specification

_LIKELIHOODS = ("log_likelihood", "null_log_likelihood")
_FROM_LIKELIHOOD = ("lr_chi2", "lr_df", "lr_p_value", "aic", "bic")
_OF_CLASSES = ("tjur", "efron", "mckelvey_zavoina", "auc", "correctly_classified", "pre")
_MOST_EXACT_ROWS = 1 << 21  # past this, the area under the ROC curve is from rounded odds, so that memory stays bounded
_EXACT_DIGITS, _ROUNDED_DIGITS = 11, 4
_MOST_PARTS = 32
_CHUNK_ROWS = 1 << 18


def _constant_and_fractions(likelihood: Likelihood, block: Block) -> tuple[float, int]:
    y = block.columns[OUTCOME]
    fractions = int(np.count_nonzero(y != np.floor(y)))
    return float(likelihood.family.constant(y) @ block.fit_weights_or_ones()), fractions


def _outcomes(block: Block) -> Distribution:
    return Distribution.of(block.columns[OUTCOME], block.fit_weights())


def _tallied(rows: Rows) -> Rows:
    """One for each whole-number outcome, which is all that a model without variables sees of them."""
    found = rows.reduce(_outcomes, Distribution.with_all_of, _CHUNK_ROWS)
    return from_blocks([Block({OUTCOME: found.values, COUNT: found.weights}, len(found.values))])


def _log_likelihood(fit: MaximumLikelihood, constant: float, nobs: int) -> float:
    scale = nobs / fit.at.weight  # sampling weights count as if they averaged 1
    return float(fit.problem.likelihood.family.log_likelihood(fit.at.objective * scale, constant * scale, nobs))


class _Classes(NamedTuple):
    sums: Array  # in the order that `_binary` unpacks
    odds: list[tuple[Distribution, Distribution]]  # the fitted ones, of non-events and of events, in parts

    def __add__(self, other: Any) -> "_Classes":
        both = _Classes(self.sums + other.sums, self.odds + other.odds)
        return both if len(both.odds) < _MOST_PARTS else _Classes(both.sums, [both.all_odds()])

    def all_odds(self) -> tuple[Distribution, Distribution]:
        zeros, ones = (Distribution.with_all_of(*parts) for parts in zip(*self.odds, strict=True))
        return zeros, ones


def _classes(likelihood: Likelihood, theta: Array, digits: int, block: Block) -> _Classes:
    """Of outcomes that are 0 or 1."""
    eta, y, weights = likelihood.eta(block, theta), block.columns[OUTCOME], block.fit_weights()
    p = likelihood.family.quantities["response"].response.at([LinearPredictor(own) for own in eta], 0).value[0]
    parts = (1 - y, y, (1 - y) * p, y * p, (y - p) ** 2, np.where(p > 0.5, y, 1 - y), eta[0][0], eta[0][0] ** 2)
    # Rounding even the exact ones keeps equal rows tied, whatever their place in a block did to their last digit.
    fraction, exponent = np.frexp(p / (1 - p))
    odds = np.ldexp(fraction.round(digits), exponent)
    zeros, ones = (Distribution.of(odds[own], None if weights is None else weights[own]) for own in (y == 0, y == 1))
    return _Classes(np.array([part.sum() if weights is None else part @ weights for part in parts]), [(zeros, ones)])


def _area_under_curve(zeros: Distribution, ones: Distribution) -> float:
    """The share of pairs in which the event has the higher odds, with ties counted as half."""
    below = np.append(0, np.cumsum(zeros.weights))
    lower, not_higher = (below[np.searchsorted(zeros.values, ones.values, side)] for side in ("left", "right"))
    beaten = (lower + not_higher) / 2
    return float(ones.weights @ beaten / (ones.weights.sum() * below[-1]))


def _binary(fit: MaximumLikelihood, rows: Rows) -> Statistics:
    likelihood, digits = fit.problem.likelihood, _EXACT_DIGITS if rows.size <= _MOST_EXACT_ROWS else _ROUNDED_DIGITS
    classes = rows.reduce(functools.partial(_classes, likelihood, fit.theta, digits), operator.add, fit.block_rows)
    link = likelihood.family.link
    assert link is not None
    zeros, ones, p_zeros, p_ones, squares, correct, eta, eta_squared = classes.sums
    total = zeros + ones
    latent = eta_squared / total - (eta / total) ** 2
    found = {
        "tjur": p_ones / ones - p_zeros / zeros,
        "efron": 1 - squares / (ones * zeros / total),
        "mckelvey_zavoina": None
        if fit.predictor.is_separated or fit.predictor.family.is_in_parts
        else latent / (latent + link.variance),
        "auc": _area_under_curve(*classes.all_odds()),
        "correctly_classified": correct / total,
        "pre": (correct - max(ones, zeros)) / min(ones, zeros),
    }
    return {name: None if value is None else float(value) for name, value in found.items()}


def over_imputations(each: Sequence[Statistics]) -> Statistics:
    """Means. A likelihood is of values that were never observed, so it would mislead a comparison of models."""
    found: Statistics = dict.fromkeys(each[0])
    for name in found.keys() - {*_LIKELIHOODS, *_FROM_LIKELIHOOD}:
        values = [value for own in each if (value := own.get(name)) is not None]
        found[name] = sum(values) / len(values) if len(values) == len(each) else None
    return found


def _null_count(specification: Specification) -> int:
    pairs = zip(specification.equations, specification.designs, strict=True)
    return sum(len(each.labels) for each, design in pairs if each.has_intercept and design.spans_intercept)


def statistics(fit: MaximumLikelihood, sample: Sample, *, brief: bool = False) -> Statistics:
    likelihood, rows, nobs = fit.problem.likelihood, sample.compact, sample.nobs
    family, null_specification = likelihood.family, likelihood.specification.null()
    constant, fractions = rows.reduce(functools.partial(_constant_and_fractions, likelihood))
    is_discrete = not (fractions or family.has_density or family.is_least_squares)
    has_offsets = any(design.offsets for design in null_specification.designs)
    try:
        null = MaximumLikelihood.of(null_specification, _tallied(rows) if is_discrete and not has_offsets else rows)
    except SlopewiseError:  # as for an identity link with no intercept
        null = None
    own, base = _log_likelihood(fit, constant, nobs), _log_likelihood(null, constant, nobs) if null else math.nan
    count = sum(fit.problem.counts) + family.has_dispersion - (not likelihood.specification.is_likelihood)
    null_count = _null_count(likelihood.specification)
    criteria = information_criteria(own, count, nobs)
    is_proportion = False
    if family.is_least_squares:
        assert null is not None
        unexplained, left = float(fit.at.objective / null.at.objective), fit.residual_dof(nobs)
        found: Statistics = {
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1 - unexplained * null.residual_dof(nobs) / left,
            "rmse": math.sqrt(-2 * fit.at.objective / fit.at.weight * nobs / left),
            "log_likelihood": own,
        } | criteria
    else:
        chi2, dof = abs(2 * (own - base)), sum(fit.problem.counts) - null_count
        cox_snell = -math.expm1(-chi2 / nobs)
        found = {
            "log_likelihood": own,
            "null_log_likelihood": base,
            "lr_chi2": chi2,
            "lr_df": dof,
            "lr_p_value": float(special.chdtrc(dof, chi2)) if dof else None,
            **criteria,
            "mcfadden": 1 - own / base,
            "cox_snell": cox_snell,
            "nagelkerke": cox_snell / -math.expm1(2 * base / nobs),
        }
        if family.has_density:  # whose logarithm may have either sign, and depends on the units
            found |= {"mcfadden": None, "nagelkerke": None}
        if family.outcome_kind == "binary":
            is_proportion = bool(fractions)
            found |= dict.fromkeys(_OF_CLASSES) if is_proportion or brief else _binary(fit, rows)
    if sample.has_sampling_weights or is_proportion:
        found |= {name: None for name in _FROM_LIKELIHOOD if name in found}
    if sample.weights_are_precisions and WEIGHT in sample.roles.weights:  # their likelihood depends on their scale
        found |= {name: None for name in found if name in (*_LIKELIHOODS, *_FROM_LIKELIHOOD, "cox_snell", "nagelkerke")}
    return {name: None if value is None or math.isnan(value) else value for name, value in found.items()}
