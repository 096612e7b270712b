"""Rubin's (1987) rules: the mean of the imputations' estimates, with the variance within them and between them."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.numbers import Numbers
from slopewise.estimates.spread import DeltaMethod, Draws, Separate, Spread
from slopewise.estimates.variance import SumOfSquares, Variance


@dataclass(frozen=True)
class _Components:
    """Of the variance. All are (estimates,)."""

    within: Array
    between: Array  # with its factor 1 + 1 / m
    count: Array  # m
    complete_dof: Array  # had nothing been missing; infinite for the normal distribution

    @property
    def total(self) -> Array:
        return self.within + self.between

    @property
    def share(self) -> Array:
        """Of the variance that is due to the missing values."""
        return np.where(self.total == 0, 0, self.between / self.total)

    @property
    def dof(self) -> Array:
        """Barnard and Rubin (1999)."""
        observed = _shrinkage(self.complete_dof) * self.complete_dof * (1 - self.share)
        noise = self.share**2 / np.maximum(self.count - 1, 1) + np.where(self.within > 0, 1 / observed, 0)
        return np.where(noise < 1e-12, np.inf, 1 / noise)  # the imputations agree but for rounding

    @property
    def missing_information(self) -> Array:
        """As they define it, so that it is about 0 where nothing is missing, even with few clusters."""
        return np.maximum(1 - (1 - self.share) * _shrinkage(self.dof) / _shrinkage(self.complete_dof), 0)


def _shrinkage(dof: Array) -> Array:
    """(dof + 1) / (dof + 3): the information in a t distribution, as a share of the normal's."""
    return 1 - 2 / (dof + 3)


def _mean_dof(dofs: Array, variances: Array) -> Array:
    """(imputations, estimates) to (estimates,), over the imputations that bear on each."""
    bears = variances > 0
    return np.where(bears.any(axis=0), np.where(bears, dofs, 0).sum(axis=0) / bears.sum(axis=0), np.inf)


def _d1_dof(increase: float, rank: int, count: int, complete: float) -> float:
    """Li, Raghunathan and Rubin's (1991), or Reiter's (2007) where the complete data have finitely many."""
    t, inverse = rank * (count - 1), 1 / max(increase, 1e-12)
    large = 4 + (t - 4) * (1 + (1 - 2 / t) * inverse) ** 2 if t > 4 else t * (1 + 1 / rank) * (1 + inverse) ** 2 / 2
    if np.isinf(complete):
        return large
    adjusted = complete * (complete + 1) / (complete + 3)
    harmonic = 1 / (1 / large + (1 + increase) / adjusted)  # as Barnard and Rubin combine them for one estimate
    a = increase * t / max(t - 2, 1)
    c1, c2 = adjusted - 2 * (1 + a), adjusted - 4 * (1 + a)
    if t <= 4 or c2 <= 0:  # where Reiter's expansion fails
        return harmonic
    terms = c1 / ((1 + a) ** 2 * c2) + 8 * c1 / ((1 + a) * c2**2) + 4 / ((1 + a) * c2)
    terms += 4 / (c1 * c2) + 16 * c1 / c2**3 + 8 / c2**2
    return 4 + 1 / (1 / c2 + a**2 * terms / (t - 4))


@dataclass(frozen=True)
class PooledVariance(Variance):
    """Each imputation has its own coordinates, over root m. Then each has one more, for its deviation from the mean.

    Two of these are equal if their parts are, so results that are correlated within each imputation stay so.
    """

    parts: tuple[Variance, ...]
    widths: tuple[int, ...]

    def _split(self, gradients: Array) -> tuple[list[tuple[Variance, Array]], Array]:
        *own, deviations = np.split(gradients, list(itertools.accumulate(self.widths)), axis=1)
        return list(zip(self.parts, own, strict=True)), deviations

    def _components(self, gradients: Array, *, are_many: bool = False) -> _Components:
        parts, deviations = self._split(gradients)
        variances = np.array([part.of(own) for part, own in parts])
        dofs = np.full(variances.shape, np.inf)
        for number, (part, own) in enumerate(parts):
            if part.uses_t:
                dofs[number] = part.dof_of_many(own) if are_many else part.dof(own)
        count = ((variances != 0) | (deviations.T != 0)).sum(axis=0)
        return _Components(variances.sum(axis=0), np.square(deviations).sum(axis=1), count, _mean_dof(dofs, variances))

    def of(self, gradients: Array) -> Array:
        parts, deviations = self._split(gradients)
        return sum((part.of(own) for part, own in parts), np.square(deviations).sum(axis=1))

    def matrix(self, gradients: Array) -> Array:
        parts, deviations = self._split(gradients)
        return sum((part.matrix(own) for part, own in parts), deviations @ deviations.T)

    @property
    def uses_t(self) -> bool:
        return True

    def dof(self, gradients: Array) -> Array:
        return self._components(gradients).dof

    def dof_of_many(self, gradients: Array) -> Array:
        return self._components(gradients, are_many=True).dof

    def missing_information(self, gradients: Array, *, are_many: bool) -> Array:
        return self._components(gradients, are_many=are_many).missing_information

    def _bearing(self, gradients: Array) -> list[tuple[Variance, Array]]:
        return [(part, own) for part, own in self._split(gradients)[0] if own.any()]

    def check_restrictions(self, gradients: Array) -> None:
        for part, own in self._bearing(gradients):
            part.check_restrictions(own)

    def tested_matrix(self, gradients: Array) -> Array:
        """D1 takes the covariance within, since that between is too noisy to invert.

        Estimates that are redundant in each imputation stay so, though the mean of those matrices has a higher rank.
        """
        errors = np.sqrt(self.of(gradients))
        scales = np.outer(*[np.where(errors > 0, errors, 1)] * 2)
        each = [part.matrix(own) / scales for part, own in self._split(gradients)[0]]
        rank = max(int((own > 1e-10 * own.max()).sum()) for own in map(np.linalg.eigvalsh, each))
        values, vectors = np.linalg.eigh(np.sum(each, axis=0))
        values[: len(values) - rank] = 0
        return (vectors * values) @ vectors.T * scales

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float | None]:
        errors = np.sqrt(self.of(gradients))
        standardised = gradients / np.where(errors > 0, errors, 1)[:, None]
        deviations = self._split(standardised)[1]
        inverse = np.linalg.pinv(self.tested_matrix(standardised), 1e-10, hermitian=True)
        increase = float(np.vdot(inverse, deviations @ deviations.T)) / rank
        tests = [part.joint_test(own, rank) if part.uses_t else (1.0, None) for part, own in self._bearing(gradients)]
        factor, complete = np.mean([(factor, dof or np.inf) for factor, dof in tests], axis=0).tolist()
        return factor / (1 + increase), _d1_dof(increase, rank, len(tests), complete)


@dataclass(frozen=True)
class _OfDraws(SumOfSquares):
    """The draws are the coordinates, which results share if they were drawn together."""

    signs: Array = dataclasses.field(compare=False)
    residual_dof: float | None = dataclasses.field(default=None, compare=False)
    source: object = None


def _first_order(spread: Spread) -> DeltaMethod:
    if isinstance(spread, DeltaMethod):
        return spread
    assert isinstance(spread, Draws)
    dof = None if spread.dof is None else float(np.nanmin(spread.dof, initial=np.inf))
    return DeltaMethod(Gradients(spread.deviations), _OfDraws(np.ones(spread.matrix.shape[1]), dof, spread.source))


def separated(numbers: Numbers, most: int) -> Numbers:
    """Without their joint uncertainty, if that takes more than `most` numbers."""
    spread = numbers.spread
    if spread is None or isinstance(spread, Separate):
        return numbers
    width = spread.matrix.shape[1] if isinstance(spread, Draws) else _first_order(spread).gradients.base.shape[1]
    if len(numbers.estimate) * width <= most:
        return numbers
    return dataclasses.replace(numbers, spread=Separate(numbers.std_error, numbers.dof))


@dataclass(frozen=True, eq=False)
class Matching:
    """Where each imputation's estimates lie among those of all."""

    places: Sequence[Array]  # for each imputation, (its estimates,)
    size: int

    @classmethod
    def in_order(cls, imputations: int, size: int) -> "Matching":
        return cls([np.arange(size)] * imputations, size)

    def side_by_side(self, columns: Sequence[Array]) -> Array:
        """(imputations, estimates), with NaN where one has no such estimate."""
        found = np.full((len(columns), self.size), np.nan)
        for row, places, column in zip(found, self.places, columns, strict=True):
            row[places] = column
        return found

    def mean(self, columns: Sequence[Array]) -> Array:
        return pool([Numbers(column, None) for column in columns], self).estimate


@dataclass(frozen=True, eq=False)
class _Pool:
    """Arrays are (imputations, estimates), on the scale of pooling, unless they say otherwise."""

    values: Array
    slopes: Array  # of that scale

    @functools.cached_property
    def is_known(self) -> Array:
        return ~np.isnan(self.values)

    @functools.cached_property
    def count(self) -> Array:
        """(estimates,). One imputation alone cannot tell the variance between them."""
        count = self.is_known.sum(axis=0)
        return np.where(count > 1, count, np.nan)

    @functools.cached_property
    def mean(self) -> Array:
        return np.where(self.is_known, self.values, 0).sum(axis=0) / self.count

    @property
    def deviations(self) -> Array:
        """Their squares sum to the variance between, with its factor."""
        return np.where(self.is_known, self.values - self.mean, 0) * np.sqrt((1 + 1 / self.count) / (self.count - 1))

    def joint(self, spreads: Sequence[Spread], matching: Matching) -> DeltaMethod:
        linear, blocks = [_first_order(spread) for spread in spreads], []
        for spread, places, is_known, slopes in zip(linear, matching.places, self.is_known, self.slopes, strict=True):
            own = spread.gradients.take()
            block = np.zeros((matching.size, own.shape[1]))
            block[places] = own
            blocks.append(np.where(is_known[:, None], block * (slopes / np.sqrt(self.count))[:, None], 0))
        variance = PooledVariance(tuple(own.variance for own in linear), tuple(own.shape[1] for own in blocks))
        return DeltaMethod(Gradients(np.hstack([*blocks, self.deviations.T])), variance)

    def separate(self, parts: Sequence[Numbers], matching: Matching) -> Separate:
        errors = matching.side_by_side([part.std_error for part in parts])
        variances = np.where(self.is_known, np.square(errors * self.slopes), 0)
        dofs = matching.side_by_side([np.array(np.inf) if part.dof is None else part.dof for part in parts])
        between = np.square(self.deviations).sum(axis=0)
        found = _Components(variances.sum(axis=0) / self.count, between, self.count, _mean_dof(dofs, variances))
        return Separate(np.sqrt(found.total), found.dof, missing=found.missing_information)


def pool(parts: Sequence[Numbers], matching: Matching, is_ratio: Array | bool = True) -> Numbers:
    """An estimate that some imputations lack is pooled over the others.

    Ratios are pooled as logarithms: those of the (estimates,) that `is_ratio` allows, if their scale is that of ratios.
    """
    first, scale = parts[0], parts[0].scale
    with np.errstate(all="ignore"):
        values = matching.side_by_side([part.estimate for part in parts])
        logs = scale.forward(values)
        is_logged = scale.is_tested & is_ratio & (np.isfinite(logs) | np.isnan(values)).all(axis=0)
        found = _Pool(np.where(is_logged, logs, values), np.where(is_logged, scale.slope(values), 1))
        estimate = np.where(is_logged, scale.inverse(found.mean), found.mean)
        back, spreads = np.where(is_logged, 1 / scale.slope(estimate), 1), [p.spread for p in parts if p.spread]
        spread: Spread | None = None
        if any(isinstance(own, Separate) for own in spreads):
            separate = found.separate(parts, matching)
            spread = dataclasses.replace(separate, errors=separate.errors * np.abs(back))
        elif spreads:
            joint = found.joint(spreads, matching)
            spread = DeltaMethod(joint.gradients.scaled(back), joint.variance)
    return Numbers(estimate, spread, first.conf_level, scale)
