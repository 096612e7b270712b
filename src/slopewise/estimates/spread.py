"""The joint uncertainty of some values: first-order, or as draws."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.combinations import Combination

_HUGE = 1e300  # stands for infinity while draws are interpolated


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


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of a model's parameters. It is kept as a root, which loses half as many digits to badly scaled predictors."""

    root: Array
    signs: Array
    label: str
    dof: float | None = None  # of Student's t; None is the normal distribution
    clusters: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    scale: float | None = None  # the dispersion that another library's fit used
    unmatched: str = ""  # what that fit's errors allow for, and no sandwich or resample here does


class Spread(ABC):
    @property
    @abstractmethod
    def std_error(self) -> Array: ...

    @abstractmethod
    def covariance(self) -> Array: ...

    @abstractmethod
    def combined(self, values: Array, inputs: Array, combination: Combination) -> "Spread":
        """Of the combination of the values at each row of `inputs`."""


@dataclass(frozen=True, eq=False)
class Loadings(Spread):
    """The Jacobian times a root of the parameters' covariance. A row of NaN is null uncertainty."""

    matrix: Array
    signs: Array

    @functools.cached_property
    def std_error(self) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.sqrt((self.matrix * self.matrix) @ self.signs)

    def covariance(self) -> Array:
        return (self.matrix * self.signs) @ self.matrix.T

    def combined(self, values: Array, inputs: Array, combination: Combination) -> "Loadings":
        return Loadings(combination.chain(values[inputs.T], self.matrix[inputs.T]), self.signs)


@dataclass(frozen=True, eq=False)
class Draws(Spread):
    """Values by draws. NaN is a draw in which that value was undefined."""

    matrix: Array

    @functools.cached_property
    def _deviations(self) -> Array:
        finite = np.isfinite(self.matrix)
        count = finite.sum(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            mean = np.where(finite, self.matrix, 0).sum(axis=1, keepdims=True) / count
            return np.where(finite, self.matrix - mean, 0) / np.sqrt(np.where(count > 1, count - 1, np.nan))

    @functools.cached_property
    def std_error(self) -> Array:
        return np.linalg.norm(self._deviations, axis=1)

    def covariance(self) -> Array:
        return self._deviations @ self._deviations.T

    def combined(self, values: Array, inputs: Array, combination: Combination) -> "Draws":
        return Draws(combination.value(self.matrix[inputs.T]))

    @functools.cached_property
    def _defined(self) -> Array:
        return (~np.isnan(self.matrix)).sum(axis=1)

    def limits(self, conf_level: float) -> tuple[Array, Array]:
        ordered, rows = np.sort(np.clip(self.matrix, -_HUGE, _HUGE), axis=1), np.arange(len(self.matrix))
        ends = []
        for tail in ((1 - conf_level) / 2, (1 + conf_level) / 2):
            position = tail * np.maximum(self._defined - 1, 0)
            below, above = ordered[rows, np.floor(position).astype(int)], ordered[rows, np.ceil(position).astype(int)]
            end = below + (above - below) * (position % 1)
            ends.append(np.where(np.abs(end) > _HUGE * 1e-20, np.copysign(np.inf, end), end))
        return ends[0], ends[1]

    def tails(self, null: float) -> tuple[Array, Array]:
        """The shares of draws at or below, and at or above, a value; never 0, since draws are finite in number."""
        count = np.where(self._defined > 1, self._defined + 1, np.nan)
        return ((self.matrix <= null).sum(axis=1) + 1) / count, ((self.matrix >= null).sum(axis=1) + 1) / count


@dataclass(frozen=True, eq=False)
class Separate(Spread):
    """Each value's own uncertainty, for row-level results too large to keep the joint one."""

    errors: Array
    from_draws: tuple[Array, Array, Array] | None = None  # the limits and the p-value

    @property
    def std_error(self) -> Array:
        return self.errors

    def refusal(self) -> SlopewiseError:
        return SlopewiseError(
            f"This result has {len(self.errors):,} rows, too many to keep their joint uncertainty. "
            "Ask for averages, or for the rows that you need with newdata=."
        )

    def covariance(self) -> Array:
        raise self.refusal()

    def combined(self, values: Array, inputs: Array, combination: Combination) -> Spread:
        raise self.refusal()
