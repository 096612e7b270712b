"""The leverage of clusters in a family with an ancillary parameter, such as a negative binomial's alpha.

A cluster's information is Z'WZ, where the ancillary has a column in Z, plus some more on the ancillary alone. That is
carried as one further row, in no group. It may be negative, so the row has a sign.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.factors import Dummies
from slopewise.absorbed.hat_blocks import HatBlocks
from slopewise.absorbed.information import Weighted
from slopewise.absorbed.leverage import Corrector, Units
from slopewise.absorbed.lone import Lone
from slopewise.absorbed.members import Members
from slopewise.arrays import Array


@dataclass(frozen=True, eq=False)
class AncillaryUnits(Units):
    """Few enough for each one's leverage to be worked out in full. `information` includes the ancillary."""

    of_mean: Units  # the same without it, which find what one cluster settles alone
    beyond: Array  # (3, clusters): the further rows' scores, information, and that with any sampling weights

    @functools.cached_property
    def lone(self) -> Lone:
        return self.of_mean.lone

    def _with_further_rows(self, own: Members) -> Members:
        ids, spans = own.clusters[0], own.rows.dummies.spans
        (scores, information, working), slopes = self.beyond[:, ids], self.information.slopes
        unused = np.array([span.stop - 1 for span in spans], dtype=own.rows.dummies.places.dtype)
        weights, signs = np.maximum(np.abs(information), 1e-12), np.where(information < 0, -1.0, 1.0)
        columns = np.eye(slopes)[np.full(len(ids), -1)]
        rows = Weighted(Dummies(unused[:, None].repeat(len(ids), 1), spans), columns, weights)
        sampling_weights = None if own.sampling_weights is None else working / weights * signs
        further = Members(
            rows, self.count, ids, scores, sampling_weights, None if own.copies is None else self.copies[ids]
        )
        return dataclasses.replace(Members.joined([own, further]), signs=np.append(np.ones(len(own)), signs))

    def _gathered(self, is_wanted: Array) -> list[Members]:
        return [self._with_further_rows(own) for own in super()._gathered(is_wanted)]

    def _corrector(self, own: Members) -> Corrector:
        assert own.signs is not None
        scales = own.signs if own.copies is None else own.signs / own.copies
        return Corrector(own, functools.partial(HatBlocks(self.information, own, self.owners >= 0).with_signs, scales))

    def _over_all(self, visit: Callable[[Corrector], Any]) -> Any:
        return self._over(self.sizes > 0, visit)

    def _working_times(self, directions: Array) -> Array:
        found, last = super()._working_times(directions), self.information.slopes - 1
        found[last] += self.beyond[2].sum() * directions[last]
        return found
