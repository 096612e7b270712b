"""What the data cannot identify, and how that shows in a result."""

from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.fitting.parameters import Layout
from slopewise.fitting.separation import Separated

_TOLERANCE = 1e-6


def probes(null: Array, lengths: Array) -> Array:
    """Two random directions in a null space. What is orthogonal to both is, almost surely, orthogonal to all of it."""
    if not null.shape[1]:
        return null
    unit = null / np.linalg.norm(null * lengths[:, None], axis=0)
    rng = np.random.default_rng(0)
    return unit @ (rng.uniform(1, 2, (null.shape[1], 2)) * rng.choice([-1, 1], (null.shape[1], 2)))


@dataclass(frozen=True, eq=False)
class Gaps:
    """Directions are changes of one equation's coefficients."""

    lengths: Array  # of the design's columns, which make the tolerance free of units
    aliased: Array  # probes of the directions that change no fitted value
    unseen: Array  # the same, once the separated rows are set aside
    separated: Separated
    escape: Array  # the direction in which the coefficients are infinite

    def along(self, jacobian: Array, layout: Layout, directions: Array) -> Array:
        """The sign of the change along each direction, or 0: (..., size) to (..., equations, directions)."""
        by_equation = jacobian[..., : layout.linear].reshape(*jacobian.shape[:-1], layout.width, -1).swapaxes(-1, -2)
        size = np.linalg.norm(by_equation / self.lengths, axis=(-1, -2))[..., None, None]
        change = by_equation @ directions
        return np.where(np.abs(change) > _TOLERANCE * size, np.sign(change), 0)

    def identify(self, values: Array, jacobian: Array, layout: Layout, is_linear: bool) -> tuple[Array, Array]:
        """NaN for values that the data leave open, infinity for those that run off, and NaN gradients for both."""
        settled = np.where(self.along(jacobian, layout, self.unseen).any(axis=(-1, -2)), np.nan, values)
        if self.separated and is_linear:
            push = self.along(jacobian, layout, self.escape[:, None])[..., 0, 0]
            runs_off = (push != 0) & ~self.along(jacobian, layout, self.aliased).any(axis=(-1, -2))
            settled = np.where(runs_off, np.copysign(np.inf, push), settled)
        # A value made only of separated rows has a gradient of zero, which is not the same as being certain.
        unknown = ~np.isfinite(settled) | (bool(self.separated) & ~jacobian.any(axis=-1))
        return settled, np.where(unknown[..., None], np.nan, jacobian)
