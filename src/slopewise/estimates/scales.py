"""The scales on which limits are built, so that they respect the range of the estimate.

Each method is elementwise: `values` is (estimates,), or any other shape.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from slopewise.arrays import Array
from slopewise.families.links import logit


@dataclass(frozen=True)
class Scale:
    """The estimate itself."""

    null: float = 0.0
    is_tested: bool = False  # tests too are made on this scale

    def forward(self, values: Array) -> Array:
        return values

    def slope(self, values: Array) -> Array:
        return np.ones_like(values)

    def inverse(self, values: Array) -> Array:
        return values


class _Logit(Scale):
    def forward(self, values: Array) -> Array:
        return logit(values)

    def slope(self, values: Array) -> Array:
        return 1 / (values * (1 - values))

    def inverse(self, values: Array) -> Array:
        return expit(values)


@dataclass(frozen=True)
class _Log(Scale):
    """The logarithm of the distance above `floor`."""

    floor: float = 0.0

    def forward(self, values: Array) -> Array:
        return np.log(values - self.floor)

    def slope(self, values: Array) -> Array:
        return 1 / (values - self.floor)

    def inverse(self, values: Array) -> Array:
        return np.exp(values) + self.floor


@dataclass(frozen=True)
class _Change(_Log):
    """The same for a change from 0, whose digits would be lost if the floor were subtracted."""

    def forward(self, values: Array) -> Array:
        return np.log1p(values / -self.floor)

    def inverse(self, values: Array) -> Array:
        return np.expm1(values) * -self.floor


class _Fisher(Scale):
    def forward(self, values: Array) -> Array:
        return np.arctanh(values)

    def slope(self, values: Array) -> Array:
        return 1 / (1 - values * values)

    def inverse(self, values: Array) -> Array:
        return np.tanh(values)


PLAIN = Scale()
CORRELATION = _Fisher()
RATIO = _Log(null=1, is_tested=True)
LIFT = _Change(is_tested=True, floor=-1)
PERCENT = _Change(is_tested=True, floor=-100)
FRACTION = _Change(is_tested=True, floor=1)  # log(1 - fraction), as in Greenland and Drescher (1993)
OF_SUPPORT = {"probability": _Logit(), "positive": _Log(), "any": PLAIN}

Transform = Callable[[Array], Array]
