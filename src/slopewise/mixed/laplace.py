"""Laplace's approximation to the likelihood, for any number of groupings."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from slopewise.arrays import Array
from slopewise.mixed.climb import Point
from slopewise.mixed.modes import Modes, Posterior, RowGradients, find_modes

MODE_TOLERANCE = 1e-8


def variance_columns(modes: Modes) -> Array:
    """(entries, rows): dV inverse(V) y for each entry of the roots, where V is the variance of the working outcome."""
    return modes.entry_columns + modes.loadings.times(modes.entry_scores)


def average_information(modes: Modes, columns: Array) -> tuple[Array, Array]:
    """Half of C' inverse(V) C for `columns` (any, rows), which is the mean of the observed and expected information
    in a variance (Gilmour, Thompson and Cullis 1995); and X' inverse(V) C, of (coefficients, any)."""
    weighted = columns * modes.rows.curvature
    with_effects = modes.loadings.sums(weighted)
    among = weighted @ columns.T - with_effects @ modes.curvature.solve(with_effects).T
    return among / 2, modes.model.columns @ weighted.T - modes.absorbed[modes.model.coefficients] @ with_effects.T


def bending_of_roots(modes: Modes, gradient: Array) -> Array:
    """(entries, entries): the information that comes of a variance being a square. Near 0 it is all that there is.

    Only its diagonal is taken, and only where the gradient (entries,) points toward 0.
    """
    model = modes.model
    found = np.zeros(len(gradient))
    for place, (entry, value) in enumerate(zip(model.entries, modes.theta[model.variances], strict=True)):
        if entry.is_diagonal and value:
            found[place] = max(0, -gradient[place] / value)
    return np.diag(found)


@dataclass(frozen=True, eq=False)
class Laplace(Point):
    modes: Modes

    @property
    def theta(self) -> Array:  # type: ignore[override]
        return self.modes.theta

    @cached_property
    def value(self) -> float:
        return self.modes.laplace_value

    def posterior(self) -> Posterior:
        return self.modes.laplace_posterior()

    def row_gradients(self) -> RowGradients:
        return self.modes.row_gradients(self.posterior())

    @cached_property
    def gradient(self) -> Array:
        return self.modes.gradient(self.row_gradients())

    def rough_information(self) -> Array:
        modes, variances = self.modes, self.modes.model.variances
        found = np.zeros((len(self.theta),) * 2)
        found[: variances.start, : variances.start] = modes.fixed_information
        found[variances, variances] = average_information(modes, variance_columns(modes))[0]
        found[variances, variances] += bending_of_roots(modes, self.gradient[variances])
        return found

    def moved(self, step: Array, *, is_nudge: bool = False) -> Self | None:
        """After a nudge, the modes' first-order change is exact to rounding."""
        modes = self.modes
        tolerance = math.inf if is_nudge else max(MODE_TOLERANCE, min(1e-4, 1e-2 * np.abs(step).max() ** 2))
        found = find_modes(modes.model, self.theta + step, modes.effects + step @ modes.derivatives, tolerance)
        return None if found is None else dataclasses.replace(self, modes=found)
