"""The number needed to treat: 1 over a difference, with the limits of Altman (1998, BMJ 317:1309)."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.combinations import Combination, Inputs
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.scales import PLAIN, Scale
from slopewise.estimates.spread import DeltaMethod, Draws


class _Inverse(Combination):
    def value(self, inputs: Inputs) -> Array:
        return 1 / inputs[0]

    def partials(self, inputs: Inputs) -> list[Array]:
        return [-1 / inputs[0] ** 2]


@dataclass(frozen=True, eq=False)
class NumbersNeeded(Numbers):
    """It holds and tests the differences, and inverts them only when they are shown or combined.

    Where a difference's limits span 0, `conf_low` is positive and `conf_high` negative: the interval runs from the
    one up through infinity to the other.
    """

    @classmethod
    def of(cls, differences: Numbers) -> "NumbersNeeded":
        return cls(differences.estimate, differences.spread, differences.conf_level)

    @property
    def tested_value(self) -> float | Array:
        if self.null is None:
            return 0.0
        if np.any(self.null == 0):
            raise SlopewiseError("A number needed cannot be 0. Drop hypothesis=: the usual test is of no effect.")
        return 1 / self.null

    def tails(self, null: float | Array) -> tuple[Array, Array]:
        raise SlopewiseError(
            "With no effect the number needed is infinite, so equivalence= cannot bound it. Test the difference."
        )

    def covariance(self) -> Array:
        return super().covariance() / np.outer(self.estimate, self.estimate) ** 2

    def combined(self, inputs: Array, combination: Combination, scale: Scale = PLAIN) -> Numbers:
        """What is made from a number that may be infinite has no error."""
        differences = Numbers(self.estimate, self.spread, self.conf_level)
        columns, inverses = differences.columns(), differences.mapped(_Inverse(), PLAIN)
        known, spread = np.where(columns["conf_low"] * columns["conf_high"] > 0, 1, np.nan), inverses.spread
        if isinstance(spread, Draws):
            spread = dataclasses.replace(spread, matrix=spread.matrix * known[:, None])
        elif isinstance(spread, DeltaMethod):
            spread = DeltaMethod(spread.gradients.scaled(known), spread.variance)
        return dataclasses.replace(inverses, spread=spread).combined(inputs, combination, scale)

    def columns(self) -> dict[str, Array]:
        if self.transform is not None:
            raise SlopewiseError("A number needed has limits that may pass through infinity. Drop transform=.")
        found = super().columns()
        with np.errstate(all="ignore"):
            return found | {
                "estimate": 1 / found["estimate"],
                "std_error": found["std_error"] / found["estimate"] ** 2,
                "conf_low": 1 / found["conf_high"],
                "conf_high": 1 / found["conf_low"],
            }
