"""Ordered outcomes: P(y > k) = F(eta - cut_k) (McCullagh 1980).

The second equation has a linear predictor for each cut, whose intercept is minus the cut point. Variables in it have a
coefficient for each cut: partial proportional odds (Peterson and Harrell 1990).
"""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slopewise.arrays import Array
from slopewise.families import links
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.curves import Derivatives
from slopewise.families.equations import Boundary, Equation, Intercept, Outcomes, Quantity, Ratio
from slopewise.families.heteroskedastic import Heteroskedastic
from slopewise.families.latent import level_probabilities
from slopewise.families.multinomial import literal
from slopewise.families.responses import Differentiated, LinkScale
from slopewise.sources.table import level_text

_FAR = 1e6  # stands for an infinite cut point, and keeps products with its zero density at zero
_CROSSED = (
    "With these nonparallel terms the cuts cross, which gives some rows a negative probability, as when a level "
    "lacks one of the outcomes. Make fewer variables nonparallel, merge rare levels of the outcome, or use "
    "family='multinomial'."
)


@dataclass(frozen=True)
class Ordered(Family):
    outcome_kind = "ordered"
    link: ClassVar[links.Link]
    is_parallel: bool = True

    @property
    def is_in_parts(self) -> bool:  # type: ignore[override]
        return not self.is_parallel

    @property
    def equations(self) -> tuple[Equation, ...]:
        cuts = tuple(f"{level_text(low)}|{level_text(high)}" for low, high in itertools.pairwise(self.levels))
        return (
            Equation("index", intercept=Intercept.ABSORBED),
            Equation("cuts", None if self.is_parallel else "nonparallel", cuts, Intercept.CUT_POINT),
        )

    def with_option(self, argument: str) -> Family | None:
        if argument == "nonparallel":
            return dataclasses.replace(self, is_parallel=False)
        return Heteroskedastic(self.levels, base=self) if argument == "scale" else super().with_option(argument)

    def probabilities(self, index: Taylor, *cuts: Taylor) -> list[Taylor]:
        return level_probabilities(self.link, [index + cut for cut in cuts])

    @property
    def quantities(self) -> dict[str, Quantity]:
        above = tuple(f"above {level_text(level)}" for level in self.levels[:-1])
        is_logit = self.link is links.LOGIT
        cumulative = Quantity(LinkScale((0, 1)), "any", f"{self.link.units} of {{}}", above, is_logit)
        return {
            "response": Quantity(Differentiated(self.probabilities), "probability", outcomes=self.levels),
            "link": Quantity(LinkScale(), phrase="latent index of {}") if self.is_parallel else cumulative,
            "cumulative_link": cumulative,
        }

    @property
    def ratio(self) -> Ratio | None:
        if self.link is not links.LOGIT:
            return None
        return Ratio("odds", "odds of a higher level of {}" if self.is_parallel else "odds of {}")

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        """A row at level k has the probability F(t_below) - F(t_above), of passing cut k - 1 and not cut k."""
        level, rows, cuts = y.astype(np.intp), np.arange(len(y)), len(eta[1])
        far = np.full((1, eta[1].shape[1]), _FAR)
        padded = np.broadcast_to(np.concatenate([far, eta[1], -far]), (cuts + 2, len(y)))
        t_below, t_above = padded[level, rows] + eta[0][0], padded[level + 1, rows] + eta[0][0]
        # F is symmetric, so the difference can be taken in the tail where no digits cancel.
        sign = np.where(t_below + t_above > 0, -1.0, 1.0)
        at_below, at_above = Derivatives(self.link.cdf, sign * t_below), Derivatives(self.link.cdf, sign * t_above)
        p = sign * (at_below[0] - at_above[0])
        below, above = at_below[1] / p, -at_above[1] / p
        below_below, above_above = below**2 - sign * at_below[2] / p, above**2 + sign * at_above[2] / p
        below_above = below * above
        # Positions: the index, the cuts, and a spare that takes the two infinite cuts and is dropped.
        score, curvature = np.zeros((cuts + 2, len(y))), np.zeros((cuts + 2, cuts + 2, len(y)))
        lower, upper = np.where(level == 0, cuts + 1, level), level + 1
        score[0], score[lower, rows], score[upper, rows] = below + above, below, above
        curvature[0, 0] = below_below + above_above + 2 * below_above
        for one, other, entry in (
            (lower, lower, below_below),
            (upper, upper, above_above),
            (lower, upper, below_above),
            (0, lower, below_below + below_above),
            (0, upper, above_above + below_above),
        ):
            curvature[one, other, rows] = curvature[other, one, rows] = entry
        return Contributions(np.log(p), score[:-1], curvature[:-1, :-1])

    def starts(self, y: Array, weights: Array) -> list[Start]:
        totals = np.bincount(y.astype(np.intp), weights, len(self.levels)) + weights.mean() / 2 + 1e-300
        return [[0.0, -self.link.quantile(np.cumsum(totals)[:-1] / totals.sum())[:, None]]]

    def objection(self, eta: Sequence[Array]) -> tuple[Array, str] | None:
        if self.is_parallel:
            return None
        passing = Derivatives(self.link.cdf, eta[0] + eta[1])[0]
        return np.diff(passing, axis=0).max(axis=0) > 0, _CROSSED

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        top = len(self.levels) - 1
        certain = "every {{rows}} has {{outcome}} = {}, so its probability there is exactly 1"
        found = [
            Boundary(0, (-1,), Outcomes(0, 0), certain.format(literal(self.levels[0])), "index"),
            Boundary(0, (1,), Outcomes(top, top), certain.format(literal(self.levels[top])), "index"),
        ]
        never = "no {{rows}} has {{outcome}} {} {}, so the probability of that is exactly 0"
        for cut, unit in enumerate([] if self.is_parallel else np.eye(top)):
            lower, upper = literal(self.levels[cut]), literal(self.levels[cut + 1])
            found.append(Boundary(1, tuple(-unit), Outcomes(0, cut), never.format("above", lower), cut))
            found.append(Boundary(1, tuple(unit), Outcomes(cut + 1, top), never.format("below", upper), cut))
        return tuple(found)

    def bearing(self, y: Array, sides: Array) -> Array:
        """A row tells of the index plus each finite cut. Far cuts count too, or a level's range would look open."""
        is_finite = (sides[0] == 0) & (sides[1:] == 0)
        bearing = super().bearing(y, np.vstack([sides[:1], ~is_finite]))
        bearing[0, 1:] = bearing[1:, 0] = is_finite
        bearing[0, 0] = is_finite.sum(axis=0)
        return bearing


class OrderedLogit(Ordered):
    name, title, link = "ordered_logit", "Ordered logistic regression", links.LOGIT


class OrderedProbit(Ordered):
    name, title, link = "ordered_probit", "Ordered probit regression", links.PROBIT
