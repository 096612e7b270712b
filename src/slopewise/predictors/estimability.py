"""What the data leave open. A quantity is estimable if no change that the data cannot see moves it (Searle 1971)."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from slopewise.arrays import Array
from slopewise.predictors.separation import Separation
from slopewise.predictors.specification import Specification

DRIFT = 1e-5  # of a linear predictor, along a change that the data cannot see, beyond which it is not estimable
_TOLERANCE = 1e-6


def probe_weights(rng: np.random.Generator, directions: int) -> Array:
    """(directions, 2): of either sign, and none near 0."""
    return rng.uniform(1, 2, (directions, 2)) * rng.choice([-1, 1], (directions, 2))


def _probes(null_space: Array) -> Array:
    """(parameters, directions) to two random ones in it. What is orthogonal to both is, almost surely, so to all."""
    if not null_space.shape[1]:
        return null_space
    return null_space @ probe_weights(np.random.default_rng(0), null_space.shape[1])


@dataclass(frozen=True, eq=False)
class Estimability:
    """The columns of the null spaces are scaled so that a real dependence on one is well above the tolerance."""

    lengths: Array  # (parameters,): root mean squares of the design's columns, which free the tolerance of units
    dropped: Array  # (parameters,): true for the columns that are collinear with earlier ones, and held at 0
    aliased: Array  # (parameters, directions): the changes that move no linear predictor
    unseen: Array  # (parameters, directions): the changes that move no row's likelihood, which includes those
    separation: Separation
    escapes: Array  # (parameters, directions): for each boundary that is reached, how the coefficients run to it

    @classmethod
    def of_collinear(cls, specification: Specification, lengths: Array, dropped: Array, aliased: Array) -> Self:
        """Where nothing is separated."""
        return cls(lengths, dropped, aliased, aliased, Separation(specification), np.empty((len(lengths), 0)))

    @functools.cached_property
    def aliased_probes(self) -> Array:
        return _probes(self.aliased)

    @functools.cached_property
    def unseen_probes(self) -> Array:
        return _probes(self.unseen)

    def _signs(self, gradients: Array, directions: Array) -> Array:
        """The sign of the change along each direction, or 0: (..., parameters) to (..., directions)."""
        size = np.linalg.norm(gradients / self.lengths, axis=-1, keepdims=True)
        change = gradients @ directions
        return np.where(np.abs(change) > _TOLERANCE * size, np.sign(change), 0)

    def depends_on_aliased(self, gradients: Array) -> Array:
        """(..., parameters) to (...)."""
        return np.count_nonzero(self._signs(gradients, self.aliased_probes), axis=-1) > 0

    def estimable(self, values: Array, gradients: Array, is_linear: bool) -> tuple[Array, Array]:
        """NaN for values that the data leave open, and infinity for those that run off; and which have no error.

        `values` and both results are (...), and `gradients` is (..., parameters).
        """
        settled = np.where(self._signs(gradients, self.unseen_probes).any(axis=-1), np.nan, values)
        if self.separation and is_linear:
            # Nothing says which boundary is reached faster, so a value that they push opposite ways stays open.
            pushes = self._signs(gradients, self.escapes)
            push = pushes.max(axis=-1, initial=0) + pushes.min(axis=-1, initial=0)
            settled = np.where((push != 0) & ~self.depends_on_aliased(gradients), np.copysign(np.inf, push), settled)
        # A value made only of separated rows has a gradient of zero, which is not the same as being certain.
        is_flat = bool(self.separation) & ~gradients.any(axis=-1)
        return settled, ~np.isfinite(settled) | is_flat
