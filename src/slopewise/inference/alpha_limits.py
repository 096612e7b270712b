"""Limits for a negative binomial's alpha beside many parameters, each of which takes some dispersion out of the rows.

They are set about the peak of Cox and Reid's (1987) adjusted likelihood, which is less log|X'WX| / 2. That adds
sum(h r) / 2 to the score in log alpha, with the leverages h and r = alpha mean / (1 + alpha mean).
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.errors import SlopewiseError
from slopewise.estimates.numbers import Numbers
from slopewise.families.negbin import NegativeBinomial
from slopewise.fitting.at_peak import AtPeak, Hat
from slopewise.fitting.saved_fit import SavedFit
from slopewise.inference.fitted_likelihood import MANY_PARAMETERS, FittedLikelihood
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.runtime.parallel import numerics

_NOTICED = 0.1  # standard errors of bias, from which the limits are moved
_BIASED = "The many parameters bias alpha downward"


def _sums(at: AtPeak, hat: Callable[[Block], Hat], block: Block) -> Array:
    """Of h r, of h r², and of r²: the last is about twice the information."""
    (eta, log_alpha), own, weights = at.eta(block), hat(block), block.fit_weights_or_ones()
    share, leverages = special.expit(eta[0] + log_alpha[0]), own.curvature[0, 0] * own.variance[0, 0] * weights
    return np.array([leverages @ share, leverages @ share**2, weights @ share**2])


def _bias(model: FittedModel) -> tuple[float, float]:
    """The factor that undoes it, and the share of the rows' dispersion that the fit leaves."""
    likelihood = FittedLikelihood.of(model, "The limits of alpha")
    at, sample, position = likelihood.at, likelihood.sample, model.specification.size - 1
    gradient = np.eye(1, len(model.predictor.parameters), position)
    variance = at.directions(gradient)[position, 0] * likelihood.fit.total_weight / sample.nobs
    visit = functools.partial(_sums, at, at.hat(sample, gradient[:0])[0])
    score, taken, squares = sample.compact.reduce(visit, block_rows=min(at.block_rows, 1 << 12))
    left = max(1 - taken / squares * likelihood.fit.total_weight / sample.nobs, 0.25)
    return float(1 + variance * score / 2 / left), float(left)


def alpha_bias(model: FittedModel) -> tuple[float, float] | None:
    """As `_bias`, of one fit; NaN if that cannot be found, and None where there is no alpha with many parameters."""
    if isinstance(model.fit, SavedFit):
        return model.fit.alpha_bias
    is_own = model.foreign is None and model.sample is not None and not model.predictor.components
    if model.fit is None or not is_own or type(model.family) is not NegativeBinomial:
        return None
    if model.fit.mean_parameters < MANY_PARAMETERS:
        return None
    try:
        with numerics():
            return _bias(model)
    except SlopewiseError:  # there are too many levels for leverages
        return np.nan, np.nan


def alpha_limits(model: FittedModel, numbers: Numbers) -> tuple[Array | None, list[Note]]:
    """(2,), for the last of the coefficients `numbers`; None where the usual ones serve. They hold its estimate."""
    if numbers.spread is None or not (known := [bias for own in model.fits if (bias := alpha_bias(own))]):
        return None, []
    factor, left = np.mean(known, axis=0)
    if np.isnan(factor):
        return np.full(2, np.nan), [Note(Topic.NULLS, f"{_BIASED}, by an unknown amount, so it has no limits.")]
    alpha, columns = numbers.estimate[-1], numbers.columns()
    error, reach = columns["std_error"][-1] / alpha, (columns["conf_high"][-1] - alpha) / alpha
    if not np.log(factor) > _NOTICED * error:
        return None, []
    low, high = alpha * factor * np.exp(np.array([-1, 1]) * reach / left**1.5 / factor)
    high += alpha * (factor - 1) * (1 - left)  # about the size of the bias that is left, which is of second order
    text = f"{_BIASED}. Its limits are those of a corrected value, {alpha * factor:.3g}, and reach down to its own."
    return np.array([min(low, alpha), high]), [Note(Topic.FIT, text)]
