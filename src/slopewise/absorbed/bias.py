"""The incidental-parameter bias of a binary model's coefficients (Fernández-Val and Weidner 2016).

With w = f² / (F (1 - F)), z = w f' / f, and q the variance of a row's effects, the coefficients fall short by

    b = (X'WX)⁻¹ X'(z q) / 2,        where X is within the groups.
"""

import numpy as np

from slopewise.absorbed.climb import Panel, Point
from slopewise.absorbed.information import Information, weighted_gram
from slopewise.absorbed.predictor import Correction
from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.families.curves import Derivatives
from slopewise.families.links import LOGIT, Link

_STEP = 1e-6


def _weights(link: Link, eta: Array) -> Array:
    """w and z: (rows,) to (2, rows)."""
    success, failure = Derivatives(link.log_cdf, eta), Derivatives(link.log_complement, eta)
    # Both of these are f' / f, and each keeps its digits where its own outcome is the rarer.
    bend = np.where(eta < 0, success[1] + success[2] / success[1], failure[1] + failure[2] / failure[1])
    w = -success[1] * failure[1]
    return np.nan_to_num([w, w * bend], posinf=0, neginf=0)


def distinct_factors(panel: Panel) -> list[int]:
    """Those that are not merely unions of a larger one's groups."""
    dummies, found = panel.dummies, [0]
    for index in range(1, len(dummies.places)):
        owners = dummies.owners(dummies.places[index])
        if not any((owners[dummies.places[larger]] >= 0).all() for larger in found):
            found.append(index)
    return found


def correction(panel: Panel, link: Link, at: Point, sampling_weights: Array | None) -> Correction:
    """With its derivative in the coefficients, which is about -1 / periods, and narrows their errors by as much."""
    w, z, w_slope, z_slope = every = np.empty((4, len(at.eta)))
    for span in spans(len(at.eta), 1 << 15):
        own = _weights(link, at.eta[span])
        every[:, span] = np.vstack([own, (_weights(link, at.eta[span] + _STEP) - own) / _STEP]) * panel.weights[span]
    dummies, expected = panel.dummies, at.information
    if link is not LOGIT:  # whose observed information is the expected
        expected = Information.of(dummies, np.maximum(w, 1e-300), panel.columns, expected.kept)
    within, effects = expected.within, expected.effects
    reciprocals = np.zeros(dummies.size)
    for index in distinct_factors(panel):
        reciprocals[dummies.spans[index]] = effects.reciprocals[dummies.spans[index]]
    variances = reciprocals if sampling_weights is None else dummies.sums(w * sampling_weights) * reciprocals**2
    q = dummies.times(variances)
    shift = expected.inverse @ ((z * q) @ within) / 2
    # The product rule, through z, through X, through X'WX, and lastly through q.
    z_slope *= q / 2
    z_slope -= w_slope * expected.changes(np.concatenate([shift, effects.solve(dummies.sums(z * q)) / 2]))
    derivative = weighted_gram(within, z_slope)
    derivative -= (dummies.sums(within, z).T * (variances * reciprocals)) @ dummies.sums(within, w_slope) / 2
    return Correction(shift, expected.inverse @ derivative, at.information.explained)
