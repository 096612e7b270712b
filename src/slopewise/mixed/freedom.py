"""Degrees of freedom for a mixed model's estimates, whose variances rest on estimated variances."""

import functools
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.fitting.rank import inverse_root
from slopewise.mixed.laplace import average_information, variance_columns
from slopewise.mixed.linear import LinearMixed
from slopewise.mixed.modes import Modes

_MOST = 1e7
_GREATEST_SHORTFALL = 0.6
_MANY_GROUPS = 1_000  # Kenward and Roger's correction is of the order of one over their number


@functools.cache
def _critical_values() -> tuple[Array, Array]:
    """One over the degrees of freedom, and the 97.5% point of Student's t there. Both rise."""
    from scipy.special import stdtrit

    inverses = np.concatenate([[1 / _MOST], np.geomspace(1e-4, 1, 200)])
    return inverses, stdtrit(1 / inverses, 0.975)


@dataclass(frozen=True, eq=False)
class Freedom:
    """Locations are the parameters that move the linear predictors: the coefficients, and any cut points."""

    root: Array  # (locations, locations): of their covariance if the variances were known
    changes: Array  # (directions, locations, locations): of their covariance, by a standard error of the variances
    shortfall: Array | None  # (locations, locations): what maximum likelihood takes from it; None for a linear model

    def dof(self, gradients: Array, further_variance: Array | float = 0) -> Array:
        """(estimates,), from (estimates, parameters), by Satterthwaite's method as in Giesbrecht and Burns (1985).

        Maximum likelihood understates variances, as dividing by n does. Outside the linear model there is no REML to
        mend that, so the degrees of freedom are lowered until a 95% interval is as wide as it would be with REML.
        """
        locations = gradients[:, : self.changes.shape[1]]
        variance = np.square(locations @ self.root).sum(axis=1) + further_variance + 1e-300

        def share(matrix: Array) -> Array:
            return (locations @ matrix * locations).sum(axis=1) / variance

        inverse = sum((share(change) ** 2 / 2 for change in self.changes), np.zeros(len(gradients)))
        if self.shortfall is not None:
            kept = 1 - np.clip(share(self.shortfall), 0, _GREATEST_SHORTFALL)
            inverses, critical = _critical_values()
            inverse = np.interp(np.interp(inverse / kept, inverses, critical) / np.sqrt(kept), critical, inverses)
        return 1 / np.clip(inverse, 1 / _MOST, 1)


def _of(information: Array, changes: Array, units: Array) -> tuple[Array, Array]:
    """`Freedom`'s root and changes, from the locations' information and its (directions, locations, locations).

    `units` takes the locations to the model's own.
    """
    standard = inverse_root(information)
    root = units @ standard
    return root, -root @ standard.T @ changes @ standard @ root.T


def linear_freedom(point: LinearMixed, spread: Array) -> Freedom:
    """`spread` (variances, any) is a root of the variances' covariance."""
    model = point.modes.model
    changes = np.tensordot(spread.T, point.information_changes, 1)
    return Freedom(
        *_of(point.coefficient_information, changes, model.transform[model.locations, model.locations]), None
    )


def nonlinear_freedom(modes: Modes) -> Freedom:
    """All is taken in the linear model that approximates this one at the modes.

    Small groups settle a variance far less than that model says, but the rest of its error moves an estimate and its
    standard error together, and so does not widen their ratio.
    """
    model = modes.model
    values, vectors = np.linalg.eigh(average_information(modes, variance_columns(modes))[0])
    are_settled = values > 1e-10 * values.max()
    spread = vectors[:, are_settled] / np.sqrt(values[are_settled])  # (entries, directions)
    information, units = (own[model.locations, model.locations] for own in (modes.fixed_information, model.transform))
    covariance, changes = np.linalg.inv(information), np.tensordot(spread.T, modes.information_changes(), 1)
    root, of_covariance = _of(information, changes, units)
    # REML's criterion adds -log|information| / 2. One Newton step on that is what it would add to the variances.
    shortfall = np.tensordot(-np.tensordot(changes, covariance, 2) / 2, of_covariance, 1)
    if model.layers[-1].grouping.count >= _MANY_GROUPS:
        return Freedom(root, of_covariance, shortfall)
    # Errors in the variances also move the locations. The observed information holds that once, and Kenward and Roger
    # (1997) show that it counts twice.
    for direction, change in zip(spread.T, changes, strict=True):
        moved = 2 * average_information(modes, modes.variance_change_on_locations(direction))[0]
        shortfall += units @ covariance @ (moved - change @ covariance @ change) @ covariance @ units.T
    return Freedom(root, of_covariance, shortfall)
