"""The kind of error that suits the data, when none is named: the model's own, unless they show that it fails."""

import functools
import math
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME, Block
from slopewise.data.inventory import TRIALS
from slopewise.families.gamma import Gamma
from slopewise.families.negbin import NegativeBinomial
from slopewise.families.poisson import Poisson
from slopewise.inference.fitted_likelihood import MANY_PARAMETERS
from slopewise.model import FittedModel
from slopewise.predictors.base import RESPONSE, Predictor, Target

_LEAST, _MOST = -2.576, 1.96  # of a z statistic. Too much variance is the greater danger, and the more common
# With an effect for every 2 rows, a negative binomial's own intervals cover 84% of the time; with 10 rows, 93%.
_ENOUGH_ROWS_EACH = 8


def _predicted(predictor: Predictor, target: Target, block: Block) -> Array:
    return np.broadcast_to(predictor.values(block, target)[0], block.size)


def _score_sums(excess: Array, variance: Array, pearson: Array, copies: Array) -> Array:
    """Each argument is (rows,). `excess` is a score for extra variance: 0 on average, with this `variance`."""
    is_used = (variance > 0) & np.isfinite(excess + variance + pearson)
    excess, variance, pearson, copies = (column[is_used] for column in (excess, variance, pearson, copies))
    spread = np.sqrt(variance)
    return np.array([np.ones(len(excess)), excess / spread, excess, variance, spread, pearson]) @ copies


def _poisson_sums(predictor: Predictor, block: Block) -> Array:
    """Dean and Lawless's (1989) score."""
    y, mean = block.columns[OUTCOME], _predicted(predictor, RESPONSE, block)
    squares = (y - mean) ** 2
    return _score_sums(squares - y, 2 * mean**2, squares / mean, block.counts())


def _binomial_sums(predictor: Predictor, block: Block) -> Array:
    """Tarone's (1979) score."""
    trials, p = block.columns[TRIALS], _predicted(predictor, RESPONSE, block)
    residual, variance = trials * (block.columns[OUTCOME] - p), p * (1 - p)
    excess = (residual**2 - (1 - 2 * p) * residual) / variance - trials
    return _score_sums(excess, 2 * trials * (trials - 1), residual**2 / (trials * variance), block.counts() / trials)


def _truncated_sums(predictor: Predictor, block: Block) -> Array:
    """The same for the counts above zero of a model in two parts: y (y - 1), less its regression on y."""
    y, rate = block.columns[OUTCOME], _predicted(predictor, Target("count"), block)
    mean = _predicted(predictor, Target("positive"), block)
    variance = mean * (1 + rate - mean)
    # The factorial moments of the truncated counts are mean * rate^(k - 1).
    covariance = mean * rate * (rate + 2 - mean)
    excess = y * (y - 1) - mean * rate - covariance / variance * (y - mean)
    own = mean * rate * (rate**2 + 4 * rate + 2 - mean * rate) - covariance**2 / variance
    return _score_sums(excess, np.where(y > 0, own, 0), (y - mean) ** 2 / variance, block.counts())


class Dispersion(NamedTuple):
    """How a variance is tested."""

    parameters: float  # that the means have used up
    least: float = _LEAST
    most: float = _MOST


class Reason(NamedTuple):
    """Why the model-based errors would be wrong."""

    text: str
    dispersion: float | None = None  # Pearson's, where that is the reason


def _rejected_dispersion(sums: Array, test: Dispersion) -> float | None:
    """Pearson's dispersion, if either the scores' sum or that of their standardised values rejects 1."""
    (count, standardised, excess, variance, spread, pearson), (parameters, least, most) = sums, test
    if count <= parameters:
        return None
    # Fitting each parameter takes about one row's variance out of the squared residuals.
    shortfall = parameters / math.sqrt(2)
    statistics = (
        (standardised + shortfall) / math.sqrt(count),
        (excess + shortfall * spread / count) / math.sqrt(variance),
    )
    return pearson / (count - parameters) if min(statistics) < least or max(statistics) > most else None


def _outcome_kinds(block: Block) -> Array:
    """How many outcomes are fractions, and how many are other than 0 and 1."""
    y = block.columns[OUTCOME]
    return np.array([np.count_nonzero(y % 1), np.count_nonzero((y != 0) & (y != 1))])


def reason_for_sandwich(model: FittedModel, test: Dispersion | None = None) -> Reason | None:
    (fit, sample), family, predictor = model.estimated("A default vcov"), model.family, model.predictor
    test = test or Dispersion(fit.mean_parameters)
    if sample.has_sampling_weights:
        return Reason("the rows have sampling weights")
    if model.outcome.is_proportion and not family.has_density:
        return Reason("the outcome is a proportion")
    if TRIALS in sample.roles.weights:
        found = _rejected_dispersion(sample.rows.reduce(functools.partial(_binomial_sums, predictor)), test)
        if found is None:
            return None
        return Reason(f"the successes vary {found:,.1f} times as much as independent trials would", found)
    if family.is_least_squares and model.outcome.event is not None:
        return Reason("a linear model of a 0/1 outcome has no constant variance")
    is_crowded = fit.mean_parameters >= max(MANY_PARAMETERS, sample.nobs / _ENOUGH_ROWS_EACH)
    if is_crowded and isinstance(family, NegativeBinomial | Gamma):
        return Reason("so few rows for each parameter understate the dispersion")
    if not isinstance(getattr(family, "counts", family), Poisson):
        return None
    fractions, others = sample.compact.reduce(_outcome_kinds)
    if not others:
        return Reason("a 0/1 outcome does not vary as Poisson counts do")
    if fractions:
        return Reason("the outcome is not a count")
    visit = functools.partial(_truncated_sums if family.is_in_parts else _poisson_sums, predictor)
    found = _rejected_dispersion(sample.compact.reduce(visit), test)
    if found is None:
        return None
    return Reason(f"the counts vary {found:,.1f} times as much as a Poisson model assumes", found)
