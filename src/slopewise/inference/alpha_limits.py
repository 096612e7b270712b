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
    return 1 + variance * score / 2 / left, left


def alpha_limits(model: FittedModel, numbers: Numbers) -> tuple[Array | None, list[Note]]:
    """(2,), for the last of the coefficients `numbers`; None where the usual ones serve. They hold its estimate."""
    fits = [own for own in model.fits if type(own.family) is NegativeBinomial and own.fit and own.sample]
    if len(fits) < len(model.fits) or numbers.spread is None or model.foreign is not None or model.predictor.components:
        return None, []
    if fits[0].estimated("The limits of alpha")[0].mean_parameters < MANY_PARAMETERS:
        return None, []
    try:
        with numerics():
            factor, left = np.mean([_bias(own) for own in fits], axis=0)
    except SlopewiseError:  # there are too many levels for leverages
        return np.full(2, np.nan), [
            Note(Topic.NULLS, f"{_BIASED}, by an amount that is not known, so it has no limits.")
        ]
    alpha, columns = numbers.estimate[-1], numbers.columns()
    error, reach = columns["std_error"][-1] / alpha, (columns["conf_high"][-1] - alpha) / alpha
    if not np.log(factor) > _NOTICED * error:
        return None, []
    low, high = alpha * factor * np.exp(np.array([-1, 1]) * reach / left**1.5 / factor)
    high += alpha * (factor - 1) * (1 - left)  # about the size of the bias that is left, which is of second order
    text = f"{_BIASED}. Its limits are those of a corrected value, {alpha * factor:.3g}, and reach down to its own."
    return np.array([min(low, alpha), high]), [Note(Topic.FIT, text)]
