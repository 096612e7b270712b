"""Variances of gradients in all the parameters, effects included. Each takes one solve with the information."""

import functools
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.climb import Point
from slopewise.absorbed.effects import CHUNK_NUMBERS, dense, scaled_rows
from slopewise.absorbed.information import Information
from slopewise.absorbed.jacobian import RowGradients
from slopewise.absorbed.leverage import Units
from slopewise.absorbed.parts import Parts
from slopewise.arrays import Array
from slopewise.data.block import runs
from slopewise.estimates.variance import OnResidualDof, Variance, signed_root
from slopewise.sampling.leverage import quadratic
from slopewise.sampling.sandwich_variance import (
    NEGLIGIBLE,
    FindDof,
)
from slopewise.sampling.totals_variance import SandwichOfTotals, unknown_mark

_EXACT_WORK = 3e8  # estimates times rows and pairs of clusters, up to which degrees of freedom are exact


def _concentrated(information: Information, rows: RowGradients) -> Array:
    return rows.slopes - rows.effects_times(information.explained)


def _of_effects(information: Information, rows: RowGradients) -> Array:
    """(rows,): the model-based variance that they would have if the slopes were known."""
    if not rows.in_effects.any():
        return np.zeros(len(rows.in_effects))
    return rows.in_effects**2 * information.effects.variances(rows.places)


class OfRows(Variance):
    @abstractmethod
    def of_rows(self, rows: RowGradients) -> tuple[Array, Array]:
        """Both (rows,): the variances, and degrees of freedom that are not too many."""


@dataclass(frozen=True, eq=False)
class AbsorbedModelVariance(OfRows, OnResidualDof):
    information: Information
    of_slopes: Array  # (slopes, slopes): their covariance
    dispersion: float
    residual_dof: float | None = None
    smearing: Array | None = None  # (parameters,): the smearing factor's regression on the others. It is the last slope
    points: Parts[Point] | None = None  # for draws

    def _sums(self, gradients: Array) -> Array:
        if self.smearing is not None:
            gradients = gradients + gradients[:, [self.information.slopes - 1]] * self.smearing
        return self.information.as_sums(gradients)

    def _solved(self, sums: Array) -> Array:
        count = self.information.slopes
        return np.concatenate(
            [self.of_slopes @ sums[:count], self.dispersion * self.information.effects.solve(sums[count:])]
        )

    def of(self, gradients: Array) -> Array:
        sums = self._sums(gradients)
        return np.maximum(np.einsum("pe,pe->e", sums, self._solved(sums)), 0) + unknown_mark(gradients)

    def matrix(self, gradients: Array) -> Array:
        sums, unknown = self._sums(gradients), unknown_mark(gradients)
        return sums.T @ self._solved(sums) + unknown + unknown[:, None]

    def of_rows(self, rows: RowGradients) -> tuple[Array, Array]:
        information, count = self.information, self.information.slopes
        found = quadratic(_concentrated(information, rows), self.of_slopes)
        found += self.dispersion * _of_effects(information, rows)
        if self.smearing is not None:
            own, covariances = (
                rows.slopes[:, count - 1],
                information.original(self._solved(information.as_sums(self.smearing[None]))),
            )
            found += 2 * own * rows.times(covariances)[:, 0] + own**2 * (self.smearing @ covariances)
        return found, np.full(len(found), self.residual_dof or np.inf)

    def draws(self, rng: np.random.Generator, count: int) -> Array:
        information, effects = self.information, self.information.effects
        assert self.points is not None
        root, sums = signed_root(self.of_slopes)[0], np.zeros((count, effects.size))
        for dummies, weights in self.points.reduce(lambda at: [(at.dummies, at.weights)]):
            matrix = dummies.own_matrix(np.sqrt(weights * self.dispersion)).T
            for own in sums:
                own[dummies.ids] += matrix @ rng.standard_normal(len(weights))
        slopes = root @ rng.standard_normal((root.shape[1], count))
        found = information.original(np.concatenate([slopes, effects.solve(sums.T)]))
        if self.smearing is not None:
            found[information.slopes - 1] += self.smearing @ found
        return found


@dataclass(frozen=True, eq=False)
class Totals:
    """The influences of some clusters: on the slopes; on the effects, before a solve; and directly on any averages."""

    slopes: Array  # (clusters, slopes)
    effects: Any  # a sparse (clusters, effects)
    direct: Array  # (clusters, averages)
    information: Information

    def scaled(self, factors: Array) -> "Totals":
        """Each cluster's, by (clusters,)."""
        parts = (scaled_rows(part, factors) for part in (self.slopes, self.effects, self.direct))
        return Totals(next(parts), next(parts), next(parts), self.information)

    def terms(self, directions: Array) -> Iterator[Array]:
        """(coordinates, estimates) to (clusters, estimates), some clusters at a time."""
        slopes, effects, direct = np.split(directions, np.cumsum([self.slopes.shape[1], self.effects.shape[1]]))
        step = max(1, CHUNK_NUMBERS // max(directions.shape[1], 1))
        for own in runs(len(self.slopes), step):
            of_effects = self.effects if step >= len(self.slopes) else self.effects[own]
            yield self.slopes[own] @ slopes + of_effects @ effects + self.direct[own] @ direct

    @functools.cached_property
    def _for_rows(self) -> tuple[Array, Array, Array, Any, Array]:
        """The parts of their covariance that a single row's effects can meet."""
        effects = self.information.effects
        first, rest = self.effects[:, : effects.first], self.effects[:, effects.first :]
        gram, cross, step = np.zeros((effects.rest,) * 2), 0, len(self.slopes)
        if isinstance(effects.means, np.ndarray):
            step = max(1, 4 * CHUNK_NUMBERS // max(effects.rest, 1))
        for some in runs(len(self.slopes), step):
            own = first[some]
            within = rest[some] - own @ effects.means
            gram, cross = gram + dense(within.T @ within), cross + own.T @ within
        reciprocals, inverse = effects.reciprocals[: effects.first], effects.solver.inverse
        own_squares = np.asarray(first.multiply(first).sum(axis=0)).ravel() * reciprocals**2
        mixed = effects.solve(self.effects.T @ self.slopes)
        return (
            self.slopes.T @ self.slopes,
            mixed,
            own_squares,
            scaled_rows(cross, 2 * reciprocals),
            inverse @ gram @ inverse,
        )

    def of_rows(self, rows: RowGradients, concentrated: Array) -> Array:
        """(rows,): the sums of their squared terms."""
        if not rows.in_effects.any():
            return quadratic(concentrated, self.slopes.T @ self.slopes)
        of_slopes, mixed, own_squares, linear, of_rest = self._for_rows
        of_effects = own_squares[rows.places[0]] + self.information.effects.forms(rows.places, of_rest, linear)
        both = np.einsum("ns,ns->n", concentrated, rows.effects_times(mixed))
        return quadratic(concentrated, of_slopes) + 2 * both + rows.in_effects**2 * of_effects

    def moves(self, noise: Array) -> Array:
        """The sums of the clusters' influences, each times its noise: (clusters, k) to (coordinates, k)."""
        found = np.concatenate([self.slopes.T @ noise, self.effects.T @ noise, self.direct.T @ noise])
        own = slice(self.slopes.shape[1], self.slopes.shape[1] + self.effects.shape[1])
        found[own] = self.information.effects.solve(found[own])
        found[: own.stop] = self.information.original(found[: own.stop])
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedSandwich(SandwichOfTotals, OfRows):
    """Its coordinates are the parameters, and then any averages'."""

    information: Information
    totals: Sequence[Totals]  # of one way; of two and their intersections; or of PSUs and strata
    units: Sequence[Units]  # for each way
    absorbed: Collection[str]  # the variables
    ids: Sequence[Array]  # for each way and any intersections, (clusters,): their codes in the rows

    @property
    def _size(self) -> int:
        return self.information.size

    @property
    def spans(self) -> list[slice]:
        return [slice(0, self._size)]

    @property
    def unit_counts(self) -> list[int]:
        return [len(own.slopes) for own in self.totals]

    def _directions(self, gradients: Array) -> Array:
        """(estimates, coordinates) to (coordinates, estimates), as `Totals.terms` takes them."""
        sums, count = self.information.as_sums(gradients[:, : self._size]), self.information.slopes
        direct = np.nan_to_num(gradients[:, self._size :].T)
        return np.concatenate([sums[:count], self.information.effects.solve(sums[count:]), direct])

    def terms(self, way: int, gradients: Array) -> Array:
        return np.concatenate(list(self.totals[way].terms(self._directions(gradients))))

    def moves(self, way: int, noise: Array) -> Array:
        return self.totals[way].moves(noise)

    def _by_way(self, gradients: Array) -> Array:
        directions = self._directions(gradients)
        found = [sum(np.einsum("ge,ge->e", t, t) for t in own.terms(directions)) for own in self.totals]
        return np.array(found) + unknown_mark(gradients)

    def _meat_products(self, gradients: Array) -> Sequence[Array]:
        directions, unknown = self._directions(gradients), unknown_mark(gradients)
        return [sum(t.T @ t for t in own.terms(directions)) + unknown + unknown[:, None] for own in self.totals]

    def model_matrix(self, gradients: Array) -> Array:
        model = AbsorbedModelVariance(self.information, self.information.inverse, 1.0)
        return np.nan_to_num(model.matrix(gradients[:, : self._size]))

    def _model_based(self, gradients: Array) -> Array:
        return AbsorbedModelVariance(self.information, self.information.inverse, 1.0).of(gradients[:, : self._size])

    @functools.cached_property
    def has_lone_directions(self) -> bool:
        return any(len(units.lone.clusters) for units in self.units)

    def lone_shares(self, gradients: Array) -> Array:
        if not self.has_lone_directions:
            return np.zeros(len(gradients))
        lone = np.max([units.lone.variances(gradients[:, : self._size]) for units in self.units], axis=0)
        return np.nan_to_num(lone / self._model_based(gradients)) if lone.any() else lone

    def lone_clusters(self, root: Any) -> list[Array]:
        return [ids[units.lone.clusters] for units, ids in zip(self.units, self.ids, strict=False)]

    def may_lend_effects(self, changed: Collection[str]) -> bool:
        return any(name in self.absorbed for name in changed) or any(
            own.lone.is_beyond_own_groups for own in self.units
        )

    def shares_of_half(self, gradients: Array, root: Any, way: int, half: int) -> Array:
        return self.units[way].lone.variances(gradients, self.ids[way] % 2 == half) / self._model_based(gradients)

    def _rough_dof(self, units: Units, concentrated: Array, in_effects: Array, noise: Array, total: Array) -> Array:
        """Half the harmonic mean of the parameters' own, by their shares of the model-based variance `total`.

        `in_effects` is the sum of the effects' own variances, and `noise` that of each over its degrees of freedom.
        The half allows for unequal leverage, which the effects' own degrees of freedom leave out.
        """
        share = np.minimum(in_effects / total, 1)
        squares = concentrated**2 * self.information.inverse.diagonal()
        of_slopes = np.nan_to_num(squares @ (1 / np.maximum(units.dof_of_slopes, 1)) / squares.sum(axis=1))
        found = 1 / (np.nan_to_num(noise / in_effects) * share + of_slopes * (1 - share))
        return np.maximum(found / 2, 1)

    def _model_dof(self, units: Units, gradients: Array) -> Array:
        information = self.information
        work = len(gradients) * (50 * units.sizes.sum() + min(units.present, 1000) ** 2)
        if len(gradients) > 100 and work > _EXACT_WORK:
            own = gradients[:, information.slopes :] ** 2 * information.effects.reciprocals
            parts = own.sum(axis=1), own @ (1 / units.dof_of_effects), self._model_based(gradients)
            return self._rough_dof(units, information.concentrated(gradients), *parts)
        directions = information.solve(information.as_sums(gradients))
        return np.maximum(units.dof_of_each(directions), 1)

    def dof_by_model(self, way: int, gradients: Array, find: FindDof) -> list[Array]:
        """`find` has no part, since the leverages are held by `Units`."""
        return [self._model_dof(self.units[way], gradients[:, : self._size])]

    def dof_of_many(self, gradients: Array) -> Array:
        return self.dof(gradients)

    def of_rows(self, rows: RowGradients) -> tuple[Array, Array]:
        information, concentrated = self.information, _concentrated(self.information, rows)
        found = self._combined(np.array([own.of_rows(rows, concentrated) for own in self.totals]))
        dof = np.full(len(found), self.residual_dof or np.inf)
        if not (self.has_lone_directions or self.is_corrected):
            return found, dof
        total = quadratic(concentrated, information.inverse) + _of_effects(information, rows)
        own = rows.in_effects**2 * information.effects.reciprocals[rows.places]
        for units in self.units:
            lone = (own * (units.owners[rows.places] >= 0)).max(axis=0)
            found[lone + np.square(rows.times(units.lone.probes)).sum(axis=1) > NEGLIGIBLE * total] = np.nan
            if self.is_corrected and not np.isnan(found).all():
                noise = (own / units.dof_of_effects[rows.places]).sum(axis=0)
                dof = np.fmin(dof, self._rough_dof(units, concentrated, own.sum(axis=0), noise, total))
        return found, np.where(np.isnan(found) & self.is_corrected, np.nan, dof)

    def restricts_lone(self, gradients: Array) -> bool:
        return bool((self.lone_shares(self.restricted(gradients)) > NEGLIGIBLE).any())

    def wishart_dof(self, gradients: Array) -> Array:
        directions = self.information.solve(self.information.as_sums(self.restricted(gradients)[:, : self._size]))
        return np.array([units.dof(directions) for units in self.units])
