"""Degrees of freedom for a mixed model's estimates, whose variances rest on estimated variances."""

import functools
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array

_MOST = 1e7
_GREATEST_SHORTFALL = 0.6


@functools.cache
def _critical_values() -> tuple[Array, Array]:
    """One over the degrees of freedom, and the 97.5% point of Student's t there. Both rise."""
    from scipy.special import stdtrit

    inverses = np.concatenate([[1 / _MOST], np.geomspace(1e-4, 1, 200)])
    return inverses, stdtrit(1 / inverses, 0.975)


@dataclass(frozen=True, eq=False)
class Freedom:
    """Locations are the parameters that move the linear predictors: the coefficients, and any cut points."""

    root: Array  # (parameters, coordinates): of the covariance
    changes: Array  # (directions, locations, locations): of their covariance, by a standard error of the variances
    shortfall: Array | None  # (locations, locations): what maximum likelihood takes from it; None for a linear model

    def dof(self, gradients: Array, further_variance: Array | float = 0) -> Array:
        """(estimates,), from (estimates, parameters), by Satterthwaite's method as in Giesbrecht and Burns (1985).

        Maximum likelihood understates variances, as dividing by n does. Outside the linear model there is no REML to
        mend that, so the degrees of freedom are lowered until a 95% interval is as wide as it would be with REML.
        """
        locations = gradients[:, : self.changes.shape[1]]
        variance = np.square(gradients @ self.root).sum(axis=1) + further_variance + 1e-300

        def share(matrix: Array) -> Array:
            return (locations @ matrix * locations).sum(axis=1) / variance

        inverse = sum((share(change) ** 2 / 2 for change in self.changes), np.zeros(len(gradients)))
        if self.shortfall is not None:
            kept = 1 - np.clip(share(self.shortfall), 0, _GREATEST_SHORTFALL)
            inverses, critical = _critical_values()
            inverse = np.interp(np.interp(inverse / kept, inverses, critical) / np.sqrt(kept), critical, inverses)
        return 1 / np.clip(inverse, 1 / _MOST, 1)


def freedom_of(
    root: Array, locations: Array, information: Array, changes: Array, spread: Array, is_linear: bool
) -> Freedom:
    """`information` (locations, locations) has the derivatives `changes` (variances, locations, locations), and
    `spread` (variances, any) is a root of the variances' covariance. `locations` takes all three to the model's units.
    """
    covariance = np.linalg.inv(information)
    by_error = np.tensordot(spread.T, changes, 1)
    of_covariance = -(locations @ covariance) @ by_error @ (locations @ covariance).T
    if is_linear:
        return Freedom(root, of_covariance, None)
    # REML's criterion adds -log|information| / 2. One Newton step on that is what it would add to the variances.
    steps = -np.tensordot(by_error, covariance, 2) / 2
    return Freedom(root, of_covariance, np.tensordot(steps, of_covariance, 1))
