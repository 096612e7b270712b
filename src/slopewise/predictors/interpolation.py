"""Polynomial interpolation at Chebyshev points, which for a smooth function is exact to rounding (Trefethen 2013)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from slopewise.arrays import Array

_TOLERANCE = 1e-11  # of the last coefficients, relative to the least value
_LAST = 3


@dataclass(frozen=True, eq=False)
class Interpolation:
    """From a function of a linear predictor at a few `nodes`, to that function at many points."""

    nodes: Array  # (nodes,)
    to_coefficients: Array  # (nodes, nodes)
    to_points: Array  # (points, nodes): from the coefficients

    @classmethod
    def at(cls, points: Array) -> "Interpolation | None":
        """None unless the (points,) are at least twice as many as the nodes that they need."""
        middle, half = (points.max() + points.min()) / 2, np.ptp(points) / 2
        if not 0 < half < len(points):
            return None
        count = math.ceil(18 + 12 * half)  # ample for the logistic curve, whose poles lie at a distance of pi
        if 2 * count > len(points):
            return None
        nodes = chebpts1(count)
        to_coefficients = np.linalg.inv(chebvander(nodes, count - 1))
        return cls(middle + half * nodes, to_coefficients, chebvander((points - middle) / half, count - 1))

    def is_exact(self, values: Array) -> bool:
        """Whether the series of each function has died away. `values` is (..., nodes)."""
        rest = np.abs(values @ self.to_coefficients[-_LAST:].T).max(axis=-1)
        return bool((rest <= _TOLERANCE * np.abs(values).min(axis=-1)).all())

    def __call__(self, values: Array) -> Array:
        """(m, nodes, ...) to (m, points, ...)."""
        flat = values.reshape(*values.shape[:2], -1)
        return (self.to_points @ self.to_coefficients @ flat).reshape(len(values), -1, *values.shape[2:])
