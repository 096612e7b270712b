"""The variances of a mixed model's estimates: of its parameters alone, and with the groups' effects beside them."""

from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.estimates.variance import Variance
from slopewise.mixed.freedom import Freedom
from slopewise.mixed.peak import Peak


@dataclass(frozen=True, eq=False)
class MixedVariance(Variance):
    """Its coordinates are those of a root: uncorrelated, with variance 1."""

    freedom: Freedom
    inverse_root: Array  # (coordinates, the peak's parameters)

    @classmethod
    def at(cls, peak: Peak, root: Array) -> "MixedVariance":
        """`root` is (the peak's parameters, coordinates)."""
        lengths = np.linalg.norm(root, axis=1)
        lengths[lengths == 0] = 1
        return cls(peak.freedom, np.linalg.pinv(root / lengths[:, None]) / lengths)

    def of(self, gradients: Array) -> Array:
        return np.square(gradients).sum(axis=1)

    def matrix(self, gradients: Array) -> Array:
        return gradients @ gradients.T

    def root(self) -> Array:
        return np.eye(len(self.inverse_root))

    @property
    def uses_t(self) -> bool:
        return True

    @property
    def draws_use_t(self) -> bool:
        return True

    def dof(self, gradients: Array, further_variance: Array | float = 0) -> Array:
        # The trace keeps rounding from setting those of an estimate that depends on the variances alone.
        return self.freedom.dof(gradients @ self.inverse_root, further_variance + 1e-12 * self.of(gradients))


@dataclass(frozen=True, eq=False)
class WithEffects(Variance):
    """After the coordinates of the parameters come the effects' own errors, given those (Booth and Hobert 1998)."""

    of_parameters: Variance
    width: int  # its coordinates
    peak: Peak
    order: Array  # (effects,): their places among the peak's

    def _in_peak_order(self, gradients: Array) -> Array:
        """(effects, estimates)."""
        found = np.empty((len(self.order), len(gradients)))
        found[self.order] = np.nan_to_num(gradients[:, self.width :].T)
        return found

    def _of_effects(self, gradients: Array) -> Array:
        own = self._in_peak_order(gradients)
        return np.einsum("me,me->e", own, self.peak.times_effect_covariance(own))

    def of(self, gradients: Array) -> Array:
        return self.of_parameters.of(gradients[:, : self.width]) + self._of_effects(gradients)

    def matrix(self, gradients: Array) -> Array:
        own = self._in_peak_order(gradients)
        return self.of_parameters.matrix(gradients[:, : self.width]) + own.T @ self.peak.times_effect_covariance(own)

    def covariances(self, first: Array, second: Array) -> Array:
        """Of the effects at these places. All three are (pairs,)."""
        return self.peak.effect_covariance_at(self.order[first], self.order[second])

    def draws(self, rng: np.random.Generator, count: int) -> Array:
        return np.vstack([self.of_parameters.draws(rng, count), self.peak.effect_errors(rng, count)[self.order]])

    @property
    def uses_t(self) -> bool:
        return self.of_parameters.uses_t

    @property
    def draws_use_t(self) -> bool:
        return self.of_parameters.draws_use_t

    def dof_beside(self, gradients: Array, of_effects: Array) -> Array:
        """From (estimates, the parameters' coordinates), and the (estimates,) variances that the effects add."""
        own = self.of_parameters
        if isinstance(own, MixedVariance):
            return own.dof(gradients, of_effects)
        return own.dof_of_many(gradients) * np.square(1 + of_effects / (own.of(gradients) + 1e-300))

    def dof(self, gradients: Array) -> Array:
        return self.dof_beside(gradients[:, : self.width], self._of_effects(gradients))
