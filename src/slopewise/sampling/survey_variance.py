"""Variances whose degrees of freedom are a survey design's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, counted
from slopewise.estimates.variance import Variance

_MOST_UNSETTLED = 0.05  # of an estimate's variance, so that an average may hold a few rows of a level that is lost


def adjusted_wald(dof: float, rank: int, estimates: int) -> tuple[float, float]:
    """Korn and Graubard's (1990) F. The covariance has no rank above `dof`, so that rank may hide restrictions."""
    if rank > dof or rank == dof < estimates:
        raise too_many(estimates, dof)
    return (dof - rank + 1) / dof, dof - rank + 1


def too_many(restrictions: int, dof: float) -> SlopewiseError:
    return SlopewiseError(
        f"The joint test has {counted(restrictions, 'restriction')}, and the design, with "
        f"{counted(int(dof), 'degree')} of freedom, cannot tell their covariance. Test fewer at once."
    )


@dataclass(frozen=True, eq=False)
class DesignDof:
    """An estimate has the PSUs less the strata of its own subpopulation or, if it is no average, of its fit."""

    stratum_dof: Array  # (strata,)
    spans: Sequence[slice]  # each model's coordinates. Those of any averages follow
    in_fits: Array  # (models, strata): whether it has rows there
    in_averages: Array  # (averages, strata): the same

    def _strata(self, gradients: Array) -> Array:
        """(estimates, strata): those that count."""
        of_fits = np.column_stack([gradients[:, span].any(axis=1) for span in self.spans])
        found = (of_fits | ~of_fits.any(axis=1, keepdims=True)) @ self.in_fits
        of_averages = gradients[:, self.spans[-1].stop :] != 0
        return np.where(of_averages.any(axis=1, keepdims=True), of_averages * 1.0 @ self.in_averages > 0, found)

    def of(self, gradients: Array) -> Array:
        if self.in_fits.all() and self.in_averages.all():
            return np.full(len(gradients), self.stratum_dof.sum())
        if not len(self.in_averages) and len(self.spans) == 1:
            return np.full(len(gradients), self.in_fits[0] @ self.stratum_dof)
        return self._strata(gradients) @ self.stratum_dof

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float]:
        dof = self._strata(np.nan_to_num(gradients)).any(axis=0) @ self.stratum_dof
        return adjusted_wald(float(dof), rank, len(gradients))


@dataclass(frozen=True, eq=False)
class ReplicateVariance(Variance):
    """The first coordinates are the replicates' scaled deviations from the full estimate.

    Any others are directions that some replicate leaves open, as when it drops the only PSU that has a level. An
    estimate that moves along one has no error.
    """

    replicates: int
    rank: int | None = None  # of the first coordinates, where they are fewer, with the same covariance

    def of(self, gradients: Array) -> Array:
        squares = np.square(gradients)
        variances, unsettled = (own.sum(axis=1) for own in np.split(squares, [self.rank or self.replicates], axis=1))
        return np.where(unsettled > _MOST_UNSETTLED * variances, np.nan, variances)

    def matrix(self, gradients: Array) -> Array:
        deviations = gradients[:, : self.rank or self.replicates]
        return deviations @ deviations.T

    @property
    def uses_t(self) -> bool:
        return True

    @property
    def common_dof(self) -> float:
        return self.replicates - 1

    def dof(self, gradients: Array) -> Array:
        return np.full(len(gradients), float(self.common_dof))

    def root(self) -> Array:
        raise SlopewiseError("Replicate weights give their own draws, so there is no simulation. Leave vcov out.")

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float | None]:
        return adjusted_wald(self.common_dof, rank, len(gradients))
