"""The probabilities of the stretches into which cut points divide a latent variable (McCullagh 1980)."""

import itertools
from collections.abc import Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.curves import Derivatives
from slopewise.families.links import Link


def level_probabilities(link: Link, cumulative: Sequence[Taylor]) -> list[Taylor]:
    """P(y = k) = P(y > k - 1) - P(y > k), where P(y > k) = F(`cumulative[k]`)."""
    passing = [autodiff.apply(link.cdf, t) for t in cumulative]
    return between_cuts(passing, [Derivatives(link.complement, t.value)[0] for t in cumulative])


def between_cuts(passing: Sequence[Taylor], failing: Sequence[Array]) -> list[Taylor]:
    """From each cut's P(y > k), and the value of its complement."""
    levels = [-passing[0], *(lower - upper for lower, upper in itertools.pairwise(passing)), passing[-1]]
    # Near 1, the same differences are taken of the complements, so that no digits cancel.
    levels[0].value = failing[0]
    for k in range(1, len(passing)):
        levels[k].value = np.where(failing[k] < 0.5, failing[k] - failing[k - 1], levels[k].value)
    return levels
