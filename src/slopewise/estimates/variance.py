"""How gradients become variances and degrees of freedom.

Gradients here are (estimates, coordinates): a Jacobian times `Covariance.root`. A row of NaN is null uncertainty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError


def signed_root(matrix: Array) -> tuple[Array, Array]:
    """R and signs s with R diag(s) R' = matrix. A two-way clustered covariance can need negative signs."""
    live = np.flatnonzero(np.diag(matrix))
    if not len(live):  # one column all the same, so that a NaN gradient still shows
        return np.zeros((len(matrix), 1)), np.ones(1)
    scale = np.sqrt(np.abs(np.diag(matrix)[live]))
    scaled = matrix[np.ix_(live, live)] / np.outer(scale, scale)
    try:
        inner, signs = np.linalg.cholesky(scaled), np.ones(len(live))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        kept = np.abs(values) > 1e-14 * np.abs(values).max()
        inner, signs = vectors[:, kept] * np.sqrt(np.abs(values[kept])), np.sign(values[kept])
    root = np.zeros((len(matrix), len(signs)))
    root[live] = inner * scale[:, None]
    return root, signs


def dof_of_sum(variances: Array, dofs: Sequence[Array]) -> Array:
    """The harmonic mean of (parts, estimates) by variance, which is right if the parts rise and fall together."""
    return variances.sum(axis=0) / np.where(variances > 0, variances / dofs, 0).sum(axis=0)


class Variance(ABC):
    """Results that hold the same one of these are correlated through it, and all others are independent."""

    @abstractmethod
    def of(self, gradients: Array) -> Array:
        """(estimates,): their variances."""

    @abstractmethod
    def matrix(self, gradients: Array) -> Array:
        """(estimates, estimates): their covariances."""

    @property
    @abstractmethod
    def uses_t(self) -> bool: ...

    @abstractmethod
    def dof(self, gradients: Array) -> Array:
        """(estimates,): the degrees of freedom of each, where `uses_t`."""

    def dof_of_many(self, gradients: Array) -> Array:
        """As `dof`, or somewhat fewer where that is much quicker."""
        return self.dof(gradients)

    @property
    def common_dof(self) -> float | None:
        """The degrees of freedom, if they are the same for every estimate."""
        return None

    @property
    def draws_use_t(self) -> bool:
        """Whether limits from a simulation are widened to its degrees of freedom."""
        return False

    def root(self) -> Array:
        """(coordinates, any number): times independent normal noise, draws with this covariance."""
        raise NotImplementedError

    def missing_information(self, gradients: Array, *, are_many: bool) -> Array | None:
        """(estimates,), where they are pooled over imputations."""
        return None

    def tested_matrix(self, gradients: Array) -> Array:
        """(estimates, estimates): the covariances that a joint test inverts."""
        return self.matrix(gradients)

    def draws(self, rng: np.random.Generator, count: int) -> Array:
        """(coordinates, draws): normal, with this covariance."""
        root = self.root()
        return root @ rng.standard_normal((count, root.shape[1])).T

    def draws_for(self, rng: np.random.Generator, count: int, gradients: Callable[[], Array]) -> Array:
        """As `draws`, where they need be right only for the estimates with these gradients."""
        return self.draws(rng, count)

    def check_restrictions(self, gradients: Array) -> None:  # noqa: B027
        """Refuses a joint test if it would count as redundant some restrictions that are not."""

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float | None]:
        """The factor on Wald's statistic over its `rank`, and F's denominator degrees of freedom, or None for χ²."""
        return 1.0, float(np.nanmin(self.dof(gradients))) if self.uses_t else None


class OnResidualDof(Variance):
    """Every estimate has the same degrees of freedom."""

    residual_dof: float | None  # None is the normal distribution

    @property
    def uses_t(self) -> bool:
        return self.residual_dof is not None

    def dof(self, gradients: Array) -> Array:
        return np.full(len(gradients), self.residual_dof or np.inf, dtype=float)

    @property
    def common_dof(self) -> float | None:
        return self.residual_dof


@dataclass(frozen=True, eq=False)
class SumOfSquares(OnResidualDof):
    """The coordinates are uncorrelated, with variance 1, or count against the sum where their sign is negative."""

    signs: Array  # (coordinates,)
    residual_dof: float | None = None

    def of(self, gradients: Array) -> Array:
        return np.square(gradients) @ self.signs

    def matrix(self, gradients: Array) -> Array:
        return (gradients * self.signs) @ gradients.T

    def root(self) -> Array:
        return np.eye(len(self.signs))[:, self.signs > 0]

    def check_restrictions(self, gradients: Array) -> None:
        """Coordinates whose sign is 0 stand for what a sandwich of too few clusters cannot tell."""
        if self.signs.all():
            return
        units = gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-300)
        if (asked := np.linalg.matrix_rank(units, 1e-6)) > np.linalg.matrix_rank(units * self.signs, 1e-6):
            raise SlopewiseError(f"The fit has too few clusters to test {asked} restrictions at once. Test fewer.")


@dataclass(frozen=True, eq=False)
class IndependentParts(Variance):
    """Of results from separate fits, each with coordinates of its own."""

    parts: Sequence[tuple[slice, Variance]]

    def _each(self, gradients: Array) -> list[Array]:
        return [variance.of(gradients[:, span]) for span, variance in self.parts]

    def of(self, gradients: Array) -> Array:
        return np.sum(self._each(gradients), axis=0)

    def matrix(self, gradients: Array) -> Array:
        return np.sum([variance.matrix(gradients[:, span]) for span, variance in self.parts], axis=0)

    def check_restrictions(self, gradients: Array) -> None:
        for span, variance in self.parts:
            variance.check_restrictions(gradients[:, span])

    @property
    def uses_t(self) -> bool:
        return any(variance.uses_t for _, variance in self.parts)

    def missing_information(self, gradients: Array, *, are_many: bool) -> Array | None:
        """The mean of theirs, by variance."""
        shares = [variance.missing_information(gradients[:, span], are_many=are_many) for span, variance in self.parts]
        if all(own is None for own in shares):
            return None
        each = self._each(gradients)
        missing = [own * share for own, share in zip(each, shares, strict=True) if share is not None]
        return np.sum(missing, axis=0) / np.sum(each, axis=0)

    def dof(self, gradients: Array) -> Array:
        """By Welch (1947)."""
        each = self._each(gradients)
        spreads = [
            np.where(own > 0, own**2 / variance.dof(gradients[:, span]), 0)
            for own, (span, variance) in zip(each, self.parts, strict=True)
        ]
        return np.sum(each, axis=0) ** 2 / np.sum(spreads, axis=0)


class OfSameUnits(IndependentParts):
    """For the degrees of freedom of fits to the same resamples, whose own do not add up."""

    def dof(self, gradients: Array) -> Array:
        dofs = [variance.dof(gradients[:, span]) for span, variance in self.parts]
        return dof_of_sum(np.array(self._each(gradients)), dofs)
