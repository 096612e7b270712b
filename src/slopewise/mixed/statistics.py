"""How much of the outcome's variation lies between groups."""

import functools
import math

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import Rows
from slopewise.families import links
from slopewise.families.negbin import NegativeBinomial
from slopewise.fitting.fit import Statistics
from slopewise.mixed.predictor import MixedRegression
from slopewise.predictors.base import RESPONSE, Target

_UPPER_QUARTILE = 0.6744897501960817  # of the standard normal distribution


def _variances(predictor: MixedRegression, block: Block) -> Array:
    """(2,): sums over rows of the outcome's variance between groups and within them."""
    family = predictor.family

    def predicted(target: Target) -> Array:
        return np.broadcast_to(predictor.values(block, target)[0], block.size)

    between, within = predicted(Target(equation=len(family.equations))), np.ones(block.size)
    if family.is_least_squares:
        within *= predictor.components[-1].value ** 2
    elif family.link is not None:
        within *= family.link.variance
    else:  # on the scale of the counts (Leckie et al. 2020)
        alpha = math.exp(predictor.of_coefficients.parameters[-1]) if isinstance(family, NegativeBinomial) else 0
        mean = predicted(RESPONSE)
        between, within = mean**2 * np.expm1(between), mean + alpha * mean**2 * np.exp(between)
    return np.array([between, within]) @ block.counts()


def of_variances(predictor: MixedRegression, rows: Rows) -> Statistics:
    """Of all the random terms together. With random slopes, the variances are means over the rows (Johnson 2014)."""
    between, within = rows.reduce(functools.partial(_variances, predictor))
    median_odds_ratio = None
    if predictor.family.link is links.LOGIT:  # Larsen et al. (2000)
        median_odds_ratio = float(np.exp(_UPPER_QUARTILE * np.sqrt(2 * links.LOGIT.variance * between / within)))
    return {"icc": float(between / (between + within)), "median_odds_ratio": median_odds_ratio}
