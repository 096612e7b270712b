"""Measures of fit."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, WEIGHT, Block
from slopewise.data.groups import Grouped
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.sample import Sample
from slopewise.data.summaries import moments
from slopewise.errors import SlopewiseError
from slopewise.families.curves import LinearPredictor
from slopewise.fitting.fit import Statistics
from slopewise.fitting.likelihood import Likelihood
from slopewise.fitting.maximum_likelihood import MaximumLikelihood
from slopewise.predictors.specification import Specification

_FROM_LIKELIHOOD = ("lr_chi2", "lr_df", "lr_p_value", "aic", "bic")
_STREAM_DECIMALS = 5


def _constant(likelihood: Likelihood, block: Block) -> float:
    return float(likelihood.family.constant(block.columns[OUTCOME]) @ block.fit_weights_or_ones())


def _log_likelihood(fit: MaximumLikelihood, constant: float, nobs: int) -> float:
    scale = nobs / fit.at.weight  # sampling weights count as if they averaged 1
    return float(fit.problem.likelihood.family.log_likelihood(fit.at.objective * scale, constant * scale, nobs))


def _outcomes_by_probability(likelihood: Likelihood, theta: Array, exact: bool, block: Block) -> Grouped:
    eta, y, weights = likelihood.eta(block, theta), block.columns[OUTCOME], block.fit_weights_or_ones()
    p = likelihood.family.quantities["response"].response.at([LinearPredictor(own) for own in eta], 0).value[0]
    # Rounding even the exact ones keeps equal rows tied, whatever their place in a block did to their last digit.
    distinct, index = np.unique(p.round(13 if exact else _STREAM_DECIMALS), return_inverse=True)
    parts = (1 - y, y, (1 - y) * p, y * p, (y - p) ** 2, np.where(p > 0.5, y, 1 - y), eta[0][0], eta[0][0] ** 2)
    return Grouped(distinct, np.column_stack([np.bincount(index, weights * part) for part in parts]))


def by_probability(fit: MaximumLikelihood, rows: Rows) -> Grouped:
    """For each fitted probability of a binary model, sums that start with the weights of non-events and events."""
    exact, likelihood = isinstance(rows, MemoryRows), fit.problem.likelihood
    visit = functools.partial(_outcomes_by_probability, likelihood, fit.theta, exact)
    if not exact:
        return rows.reduce(visit, block_rows=likelihood.block_rows)
    parts = rows.reduce(lambda block: [visit(block)], block_rows=likelihood.block_rows)
    distinct, index = np.unique(np.concatenate([part.ids for part in parts]), return_inverse=True)
    return Grouped(
        distinct, np.column_stack([np.bincount(index, c) for c in np.concatenate([p.sums for p in parts]).T])
    )


def _binary(fit: MaximumLikelihood, rows: Rows, is_proportion: bool) -> Statistics:
    sums, link = by_probability(fit, rows).sums, fit.problem.likelihood.family.link
    assert link is not None
    zeros, ones, p_zeros, p_ones, squares, correct, eta, eta_squared = sums.sum(axis=0)
    total = zeros + ones
    latent = eta_squared / total - (eta / total) ** 2
    found = {
        "tjur": p_ones / ones - p_zeros / zeros,
        "efron": 1 - squares / (ones * zeros / total),
        "mckelvey_zavoina": None
        if fit.predictor.is_separated or fit.predictor.family.is_in_parts
        else latent / (latent + link.variance),
        "auc": sums[:, 1] @ (np.cumsum(sums[:, 0]) - sums[:, 0] / 2) / (ones * zeros),
        "correctly_classified": correct / total,
        "pre": (correct - max(ones, zeros)) / min(ones, zeros),
    }
    return {name: None if is_proportion or value is None else float(value) for name, value in found.items()}


def _outcome(block: Block) -> Array:
    return block.columns[OUTCOME]


def over_imputations(each: Sequence[Statistics]) -> Statistics:
    """Means. A likelihood is of values that were never observed, so it would mislead a comparison of models."""
    found: Statistics = dict.fromkeys(each[0])
    for name in found.keys() - {"log_likelihood", "null_log_likelihood", *_FROM_LIKELIHOOD}:
        values = [value for own in each if (value := own.get(name)) is not None]
        found[name] = sum(values) / len(values) if len(values) == len(each) else None
    return found


def _null_count(specification: Specification) -> int:
    pairs = zip(specification.equations, specification.designs, strict=True)
    return sum(len(each.labels) for each, design in pairs if each.has_intercept and design.spans_intercept)


def statistics(fit: MaximumLikelihood, sample: Sample) -> Statistics:
    likelihood, rows, nobs = fit.problem.likelihood, sample.compact, sample.nobs
    family, constant = likelihood.family, rows.reduce(functools.partial(_constant, likelihood))
    try:
        null = MaximumLikelihood.of(likelihood.specification.null(), rows)
    except SlopewiseError:  # as for an identity link with no intercept
        null = None
    own, base = _log_likelihood(fit, constant, nobs), _log_likelihood(null, constant, nobs) if null else math.nan
    count = sum(fit.problem.counts) + family.has_dispersion - (not likelihood.specification.is_likelihood)
    null_count = _null_count(likelihood.specification)
    criteria: Statistics = {"aic": 2 * count - 2 * own, "bic": math.log(nobs) * count - 2 * own}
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
            spread = moments(rows, _outcome, Block.fit_weights)
            is_proportion = not (spread.two_valued and spread.high - spread.low == 1)
            found |= _binary(fit, rows, is_proportion)
    if sample.has_sampling_weights or is_proportion:
        found |= {name: None for name in _FROM_LIKELIHOOD if name in found}
    if sample.weights_are_precisions and WEIGHT in sample.roles.weights:  # their likelihood depends on their scale
        found |= {
            name: None
            for name in found
            if "likelihood" in name or name in (*_FROM_LIKELIHOOD, "cox_snell", "nagelkerke")
        }
    return {name: None if value is None or math.isnan(value) else value for name, value in found.items()}
