"""The covariance of a model with random effects, and the model as `random=` asks for it."""

import dataclasses
import functools
from typing import Any, TypeVar

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.inventory import TRIALS
from slopewise.families.poisson import Poisson
from slopewise.fitting.saved_fit import SavedFit
from slopewise.inference import defaults, mixed_units
from slopewise.inference.mixed_units import fit_of
from slopewise.inference.sandwich import Observations, member_of, over_groups, sandwiches
from slopewise.inference.vcov import Sandwich
from slopewise.mixed.fit import MixedFit
from slopewise.mixed.predictor import MixedRegression
from slopewise.mixed.variance import MixedVariance, WithEffects
from slopewise.model import FittedModel
from slopewise.predictors.base import RESPONSE
from slopewise.predictors.random import Random
from slopewise.predictors.scenarios import UNCHANGED
from slopewise.sampling.covariance import Covariance

M = TypeVar("M", bound=FittedModel)
_OVERDISPERSED = 3.09  # a z statistic. It is only approximate here, so it must be large


def _for_predictor(fit: MixedFit, own: Covariance) -> Covariance:
    """From that of the parameters. Any effects are fitted given those, and so move with them."""
    if fit.random != "fitted":
        return own
    from scipy.sparse import block_array, csr_array, eye_array

    scale = np.abs(fit.jacobian).max(axis=1, keepdims=True) + 1e-300
    of_peak = np.linalg.lstsq(fit.jacobian / scale, own.root / scale, rcond=1e-15)[0]
    moves = fit.peak.effect_derivatives[fit.order] @ of_peak
    root = block_array([[csr_array(own.root), None], [csr_array(moves), eye_array(len(moves))]], format="csr")
    return dataclasses.replace(own, root=root, variance=WithEffects(own.variance, moves.shape[1], fit.peak, fit.order))


def _of_parameters(fit: MixedFit, own: Covariance) -> Covariance:
    if not isinstance(variance := own.variance, WithEffects):
        return own
    root: Any = own.root[: fit.regression.size, : variance.width]
    return dataclasses.replace(own, root=root.toarray(), variance=variance.of_parameters)


def given(model: M, random: Random) -> M:
    """The same model, predicting for the population, for the median group, or for each row's own groups."""
    predictor = model.predictor
    assert isinstance(predictor, MixedRegression)
    if random == predictor.random:
        return model
    if model.imputations:
        each = tuple(given(own, random) for own in model.imputations)
        fullest = next(own.predictor for own in each if own.specification is model.specification)
        blank = dataclasses.replace(fullest, parameters=np.nan * fullest.parameters)
        return dataclasses.replace(model, predictor=blank, imputations=each)
    if isinstance(model.fit, SavedFit) and model.fit.by_random and model.sample is None:
        saved, covariance = model.fit.by_random[random]
        return dataclasses.replace(model, predictor=saved, covariance=covariance)
    if not isinstance(model.fit, MixedFit) and random != "fitted":
        return dataclasses.replace(model, predictor=dataclasses.replace(predictor, choice=random))
    fit = fit_of(model, "random='fitted'")[0].given(random)
    own = model.covariance and _for_predictor(fit, _of_parameters(fit, model.covariance))
    return dataclasses.replace(model, predictor=fit.predictor, fit=fit, covariance=own)


def model_based(model: FittedModel) -> Covariance:
    fit = fit_of(model)[0]
    own = Covariance(
        fit.jacobian @ fit.peak.root, MixedVariance.at(fit.peak, fit.peak.root), "model-based", is_model_based=True
    )
    return _for_predictor(fit, own)


def sandwich(model: FittedModel, vcov: Sandwich) -> Covariance:
    plain, vcov = given(dataclasses.replace(model, covariance=None), "average"), over_groups(model, vcov)
    observations = Observations(model.estimated("This vcov")[1], mixed_units.one_row_each(plain))
    return _for_predictor(fit_of(model)[0], sandwiches([plain], [member_of(plain, vcov)], vcov, observations)[0])


def reason_for_sandwich(model: FittedModel) -> defaults.Reason | None:
    """As without random effects, but given them. Only too much variance counts, since fitted effects hide some."""
    fit, sample = fit_of(model)[0], model.estimated("A default vcov")[1]
    if not isinstance(model.family, Poisson) and TRIALS not in sample.roles.weights:
        return defaults.reason_for_sandwich(model) if model.family.is_least_squares else None
    within = given(model, "fitted")
    used = fit.mean_parameters + fit.peak.effective_effects
    return defaults.reason_for_sandwich(within, defaults.Dispersion(used, -np.inf, _OVERDISPERSED))


def _excess_information(within: MixedRegression, directions: Array, inflation: float, block: Block) -> Array:
    """(directions, directions): by how much the rows' squared scores exceed what the model expects of them."""
    values, jacobian = within.on(block).predict(UNCHANGED, RESPONSE, (), with_jacobian=True)
    assert jacobian is not None
    mean, trials = np.broadcast_to(values[0, 0], block.size), block.columns.get(TRIALS, 1)
    if within.family.is_least_squares:
        variance = np.full(block.size, within.components[-1].value ** 2)
    else:
        variance = mean * (1 - mean) / trials if within.family.link else mean
    with np.errstate(all="ignore"):  # rows that are predicted perfectly have no variance, and add nothing
        excess = (inflation * (block.columns[OUTCOME] - mean) ** 2 / variance - 1) / variance
    changes = np.nan_to_num(jacobian.along(within.directions(directions))[0])
    return changes * np.where(np.isfinite(excess), excess * block.counts() / trials, 0) @ changes.T


def _robust_within(model: FittedModel) -> Covariance:
    """Crossed groups have no independent units, but given their effects the rows are independent.

    So the variance of the coefficients' scores is the model's, with its part for each row's own noise replaced by that
    row's squared score. A row's mean moves with the coefficients directly, and through the fitted effects.
    """
    fit, sample = fit_of(model)[0], model.estimated("A default vcov")[1]
    peak, width = fit.peak, fit.peak.coefficient_count
    directions = np.vstack([fit.jacobian, peak.effect_derivatives[fit.order]])[:, :width]
    rows = sample.rows.reduce(lambda block: float((block.counts() / block.columns.get(TRIALS, 1)).sum()))
    inflation = rows / max(rows - width - peak.effective_effects, 1)
    excess = sample.rows.reduce(
        functools.partial(_excess_information, fit.given("fitted").predictor, directions, inflation)
    )
    values, vectors = np.linalg.eigh(peak.root[:width].T @ excess @ peak.root[:width])
    root = peak.root @ vectors * np.sqrt(np.maximum(1 + values, 1e-6))
    own = Covariance(fit.jacobian @ root, MixedVariance.at(peak, root), "model-based between groups, robust within")
    return _for_predictor(fit, own)


def default_sandwich(model: FittedModel) -> Covariance:
    return _robust_within(model) if fit_of(model)[0].units.top is None else sandwich(model, Sandwich())
