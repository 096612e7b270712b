"""The linear mixed model, by maximum likelihood or REML (Patterson and Thompson 1971).

Laplace's method is exact here, and the best coefficients have a closed form. So the search is only over the residual's
log standard deviation and the roots.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from slopewise.arrays import Array
from slopewise.families.curves import LOG_ROOT_TWO_PI
from slopewise.mixed.climb import Point
from slopewise.mixed.curvature import Curvature
from slopewise.mixed.laplace import average_information, bending_of_roots, variance_columns
from slopewise.mixed.modes import Modes, RowGradients
from slopewise.mixed.standardised import Standardised


@dataclass(frozen=True, eq=False)
class LinearMixed(Point):
    modes: Modes
    coefficient_information: Array  # (coefficients, coefficients)
    is_restricted: bool

    @classmethod
    def at(cls, model: Standardised, variances: Array, *, is_restricted: bool) -> Self | None:
        """`variances` is (parameters after the coefficients,)."""
        theta = np.concatenate([np.zeros(len(model.columns)), variances])
        loadings, weights = model.loadings(theta), model.conditional(model.outcome, theta).curvature
        curvature = Curvature(model.structure, loadings, weights)
        both = np.vstack([model.columns, model.outcome])
        absorbed = curvature.solve(loadings.sums(both * weights))
        left = both - loadings.times(absorbed)
        products = left * weights @ left.T + absorbed @ absorbed.T  # two sums of squares, in which nothing cancels
        if not np.isfinite(products).all():
            return None
        theta[model.coefficients] = coefficients = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
        rows = model.conditional(model.outcome - (left[-1] - coefficients @ left[:-1]), theta)
        modes = Modes(model, theta, absorbed[-1] - coefficients @ absorbed[:-1], rows, curvature)
        return cls(modes, products[:-1, :-1], is_restricted)

    @property
    def theta(self) -> Array:  # type: ignore[override]
        return self.modes.theta[self.modes.model.ancillaries.start :]

    @cached_property
    def value(self) -> float:
        if not self.is_restricted:
            return self.modes.laplace_value
        model = self.modes.model
        # The criterion depends on the units of the coefficients, and is quoted in the problem's own.
        units = np.log(model.transform.diagonal()[model.coefficients]).sum() + len(model.columns) * LOG_ROOT_TWO_PI
        return self.modes.laplace_value - np.linalg.slogdet(self.coefficient_information)[1] / 2 + units

    @cached_property
    def information_changes(self) -> Array:
        """(variances, coefficients, coefficients): the derivatives of `coefficient_information`."""
        in_roots = self.modes.information_changes()
        # Scaling every standard deviation by c scales the information by 1 / c², which settles the residual's part.
        in_residual = -2 * self.coefficient_information - np.tensordot(self.theta[1:], in_roots, 1)
        return np.concatenate([in_residual[None], in_roots])

    def row_gradients(self) -> RowGradients:
        """Of the likelihood itself: what REML adds belongs to no one group."""
        return self.modes.row_gradients(self.modes.laplace_posterior())

    @cached_property
    def gradient(self) -> Array:
        found = self.modes.gradient(self.row_gradients())[self.modes.model.ancillaries.start :]
        if not self.is_restricted:
            return found
        return found - np.tensordot(self.information_changes, np.linalg.inv(self.coefficient_information), 2) / 2

    def rough_information(self) -> Array:
        modes = self.modes
        columns = np.vstack([2 * (modes.model.outcome - modes.rows.eta), variance_columns(modes)])
        found, with_coefficients = average_information(modes, columns)
        found -= with_coefficients.T @ np.linalg.solve(self.coefficient_information, with_coefficients) / 2
        found[1:, 1:] += bending_of_roots(modes, self.gradient[1:])
        return found

    def moved(self, step: Array, *, is_nudge: bool = False) -> Self | None:
        found = self.at(self.modes.model, self.theta + step, is_restricted=self.is_restricted)
        return found if found is not None and math.isfinite(found.value) else None
