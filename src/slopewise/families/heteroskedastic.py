"""A binary or ordered model whose latent error has the standard deviation exp(z'g) (Harvey 1976; Williams 2009)."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from slopewise.arrays import Array
from slopewise.families import autodiff
from slopewise.families.autodiff import Taylor
from slopewise.families.base import Contributions, Family, Start
from slopewise.families.curves import Curve
from slopewise.families.equations import Boundary, Equation, Intercept, Quantity, Ratio
from slopewise.families.latent import level_probabilities
from slopewise.families.residuals import RowDistribution, RowFit
from slopewise.families.responses import Differentiated


def _cumulative(index: Taylor, *others: Taylor) -> list[Taylor]:
    """The link of the probability of passing each cut. A binary model has one cut, at zero."""
    *cuts, log_scale = others
    shrink = autodiff.exp(-log_scale)
    return [(index + cut) * shrink for cut in cuts] or [index * shrink]


def _through(curve: Curve, *eta: Taylor) -> Taylor:
    return autodiff.apply(curve, _cumulative(*eta)[0])


@dataclass(frozen=True)
class Heteroskedastic(Family):
    """The equations of `base`, each divided by the scale, and last the equation of the log scale."""

    base: Family = field(kw_only=True)
    is_in_parts = True

    def __post_init__(self) -> None:
        for setting in ("name", "outcome_kind", "requirement", "link"):
            object.__setattr__(self, setting, getattr(self.base, setting))
        object.__setattr__(self, "title", f"{self.base.title}, heteroskedastic")

    @property
    def equations(self) -> tuple[Equation, ...]:
        return *self.base.equations, Equation("scale", "scale", intercept=Intercept.UNIT, largest_step=0.5)

    def _levels(self, *eta: Taylor) -> list[Taylor]:
        assert self.link is not None
        return level_probabilities(self.link, _cumulative(*eta))

    @property
    def quantities(self) -> dict[str, Quantity]:
        """The link is that of the probability, so the scale has divided it."""
        assert self.link is not None
        own = self.base.quantities
        link = dataclasses.replace(own.get("cumulative_link", own["link"]), response=Differentiated(_cumulative))
        if self.levels:
            response = Differentiated(self._levels)
        else:
            response = Differentiated(*(functools.partial(_through, c) for c in (self.link.cdf, self.link.complement)))
        return {"response": dataclasses.replace(own["response"], response=response), "link": link}

    @property
    def ratio(self) -> Ratio | None:
        return self.base.ratio and dataclasses.replace(self.base.ratio, phrase="odds of {}")

    def contributions(self, eta: Sequence[Array], y: Array) -> Contributions:
        """The chain rule through u = eta exp(-s), for which du/d eta = exp(-s) and du/ds = -u."""
        shrink = np.exp(-eta[-1][0])
        scaled = [own * shrink for own in eta[:-1]]
        objective, score, curvature = self.base.contributions(scaled, y)
        u = np.concatenate([np.broadcast_to(own, (len(own), len(y))) for own in scaled])
        cross = score - np.einsum("abn,bn->an", curvature, u)
        full = np.empty((len(u) + 1, len(u) + 1, len(y)))
        full[:-1, :-1] = curvature * shrink**2
        full[:-1, -1] = full[-1, :-1] = cross * shrink
        full[-1, -1] = -(cross * u).sum(axis=0)
        return Contributions(objective, np.vstack([score * shrink, -(score * u).sum(axis=0)]), full)

    def starts(self, y: Array, weights: Array) -> list[Start]:
        (start,) = self.base.starts(y, weights)
        return [[*start, 0.0], [*start, y / (y.max() or 1)]]

    def admits(self, low: float, high: float) -> bool:
        return self.base.admits(low, high)

    def distribution(self, fit: RowFit) -> RowDistribution:
        return self.base.distribution(fit)

    def objection(self, eta: Sequence[Array]) -> tuple[Array, str] | None:
        return self.base.objection(eta[:-1])

    @property
    def boundaries(self) -> tuple[Boundary, ...]:
        return self.base.boundaries

    def bearing(self, y: Array, sides: Array) -> Array:
        bearing = np.zeros((len(sides), len(sides), len(y)))
        bearing[:-1, :-1] = self.base.bearing(y, sides[:-1])
        bearing[-1, -1] = bearing[0, 0] > 0
        return bearing
