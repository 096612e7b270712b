"""Ordered outcomes: P(y <= k) = F(cut k - eta). The cut points are the ancillaries."""

import functools
import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slopewise.arrays import Array
from slopewise.families import links
from slopewise.families.base import Contributions, Family, Ratio
from slopewise.families.response import Derivatives, Jet, Local, Predictor, Response
from slopewise.sources.table import level_text

_FAR = 1e3  # stands for an infinite cut point, and keeps products with its zero density at zero


def _between(jet: Jet, lower: Array, upper: Array) -> Array:
    """F(upper) - F(lower) for a symmetric F, taken in the tail where no digits cancel."""
    sign = np.where(lower + upper > 0, -1.0, 1.0)
    return sign * (next(jet(Predictor(sign * upper))) - next(jet(Predictor(sign * lower))))


class _IntervalsAt(Local):
    def __init__(self, jet: Jet, eta: Predictor, cuts: Array) -> None:
        gaps = cuts - eta.total
        self.derivatives = Derivatives(jet(Predictor(gaps)))
        below, above = self.derivatives[0], next(jet(Predictor(-gaps)))
        middle = np.where(below[:-1] > 0.5, above[:-1] - above[1:], below[1:] - below[:-1])
        self.value = np.concatenate([below[:1], middle, above[-1:]])

    def gradient(self, *directions: Array) -> Array:
        at_cuts = functools.reduce(np.multiply, [-d for d in directions], self.derivatives[len(directions) + 1])
        count = len(at_cuts)
        gradient = np.zeros((count + 1, count + 1, *at_cuts.shape[1:]))
        gradient[1:, 0] = at_cuts
        gradient[:-1, 0] -= at_cuts
        for cut in range(count):
            gradient[cut, cut + 1], gradient[cut + 1, cut + 1] = at_cuts[cut], -at_cuts[cut]
        return gradient


@dataclass(frozen=True)
class Intervals(Response):
    jet: Jet

    def at(self, eta: Predictor, extra: Array) -> Local:
        return _IntervalsAt(self.jet, eta, extra)


class Ordered(Family):
    outcome_kind, support = "ordered", "probability"
    has_cut_points = True
    link: ClassVar[links.Link]

    @property
    def extra_names(self) -> tuple[str, ...]:
        return tuple(f"{level_text(low)}|{level_text(high)}" for low, high in itertools.pairwise(self.levels))

    def contributions(self, eta: Array, extra: Array, y: Array) -> Contributions:
        jet, level, rows = self.link.curve.jet, y.astype(np.intp), np.arange(len(y))
        cuts = np.concatenate([[np.nan], extra, [np.nan]])
        lower, upper = np.nan_to_num(cuts[level] - eta[0], nan=-_FAR), np.nan_to_num(cuts[level + 1] - eta[0], nan=_FAR)
        p = _between(jet, lower, upper)
        at_lower, at_upper = Derivatives(jet(Predictor(lower))), Derivatives(jet(Predictor(upper)))
        low, high = -at_lower[1] / p, at_upper[1] / p
        low_low, high_high, low_high = low * low + at_lower[2] / p, high * high - at_upper[2] / p, low * high
        # Positions: the predictor, the cuts, and a spare that takes the two infinite cuts and is dropped.
        count = len(extra) + 2
        score, curvature = np.zeros((count, len(y))), np.zeros((count, count, len(y)))
        below, above = np.where(level == 0, count - 1, level), level + 1
        score[0], score[below, rows], score[above, rows] = -low - high, low, high
        curvature[0, 0] = low_low + high_high + 2 * low_high
        for one, other, entry in (
            (below, below, low_low),
            (above, above, high_high),
            (below, above, low_high),
            (0, below, -low_low - low_high),
            (0, above, -high_high - low_high),
        ):
            curvature[one, other, rows] = curvature[other, one, rows] = entry
        return Contributions(np.log(p), score[:-1], curvature[:-1, :-1])

    def first_extra(self, shares: Array) -> Array:
        return self.link.quantile(np.cumsum(shares)[:-1])


class OrderedLogit(Ordered):
    name, title = "ordered_logit", "Ordered logistic regression"
    link, response, units = links.LOGIT, Intervals(links.logistic), "latent index"
    ratio = Ratio("odds")


class OrderedProbit(Ordered):
    name, title = "ordered_probit", "Ordered probit regression"
    link, response, units = links.PROBIT, Intervals(links.normal), "latent index"
