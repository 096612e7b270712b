"""The leverage of clusters, and from it Bell and McCaffrey's (2002) correction and degrees of freedom.

Coordinates here are whitened, so that the information is the identity. Cluster g holds the part P_g of it, and the
clusters' parts sum to I. The fit shrinks a cluster's score z_g towards zero by about sqrt(I - P_g), which CR2 undoes:

    the variance of an estimate with gradient r  =  sum over g of (a_g' z_g)²,    a_g = (I - P_g)^(-1/2) r

Under the model, the terms a_g' z_g have a covariance M. Satterthwaite's degrees of freedom are tr(M)² / sum(M²). With
O_g the variance of z_g (which is P_g, but for sampling weights), O their sum, b_g = P_g a_g, and
e_g = O_g a_g - O b_g / 2:

    M_gh  =  (g is h) a_g' O_g a_g  -  e_g' b_h  -  b_g' e_h

Where an eigenvalue of P_g is 1, that direction is known from cluster g alone. No sandwich can tell its variance.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import runs

_ROUNDING = 1e-6  # of an eigenvalue that is 1
_CHUNK_NUMBERS = 1 << 19
_WIDE = 200  # estimates and coordinates, from which it pays to look for zeros
_ENOUGH_DOF = 200  # beyond this, t's limits are within 1% of the normal ones
_FEW_DOF = 18  # beyond this, the one or so that the diagonal of M loses widens the limits by under 0.5%
_CHEAP, _BEARABLE = 3e4, 2e6  # multiplications for each of many estimates
_MOST_WORK = 5e9  # multiplications for all of a few


def inflation(leverages: Array) -> Array:
    """(1 - p)^(-1/2), or 0 where p is 1. The shape is any."""
    room = np.where(leverages < 1, 1 - leverages, np.minimum(leverages - 1, 1))
    return np.where(room <= _ROUNDING, 0, 1 / np.sqrt(np.maximum(room, _ROUNDING)))


@dataclass(frozen=True, eq=False)
class Spectra:
    """P_g and O_g for some clusters of one rank."""

    ids: Array  # (clusters,)
    copies: Array  # (clusters,): how many identical clusters each stands for
    vectors: Array  # (clusters, rank, coordinates): orthonormal eigenvectors of P_g
    values: Array  # (clusters, rank)
    working: Array | None  # (clusters, rank, rank): O_g among those vectors; None where it is P_g

    @classmethod
    def of(cls, ids: Array, copies: Array, basis: Array, inner: Array) -> "Spectra":
        """From Z S Z', with Z (clusters, coordinates, m). S is (clusters, 1 or 2, m, m): for P_g, and for O_g."""
        orthonormal, triangle = np.linalg.qr(basis)
        small = triangle[:, None] @ inner @ triangle.mT[:, None]
        values, rotation = np.linalg.eigh(small[:, 0])
        working = rotation.mT @ small[:, 1] @ rotation if inner.shape[1] > 1 else None
        return cls(ids, copies, (orthonormal @ rotation).mT, values, working)

    @property
    def is_alone(self) -> Array:
        """(clusters, rank). An eigenvalue passes 1 only because other clusters' likelihoods are not concave."""
        return np.abs(1 - self.values) <= _ROUNDING

    @functools.cached_property
    def inflation(self) -> Array:
        """(clusters, rank): the eigenvalues of (I - P_g)^(-1/2), by the pseudo-inverse."""
        return inflation(self.values)

    def corrected(self, scores: Array) -> Array:
        """(I - P_g)^(-1/2) z_g, for (clusters, coordinates)."""
        along = np.einsum("grc,gc->gr", self.vectors, scores)
        return scores + np.einsum("gr,grc->gc", along * (self.inflation - 1), self.vectors)

    def adjustments(self, gradients: Array) -> tuple[Array, Array]:
        """For (estimates, coordinates): a_g and O_g a_g among the vectors, each (clusters, estimates, rank)."""
        clusters, rank, width = self.vectors.shape
        along = (self.vectors.reshape(-1, width) @ gradients.T).reshape(clusters, rank, -1).mT
        a = along * self.inflation[:, None]
        return a, a * self.values[:, None] if self.working is None else a @ self.working

    @functools.cached_property
    def _diagonal_roots(self) -> Array:
        """(clusters, rank, coordinates): F with a_g' O_g a_g = |F r|², taking any negative part as positive."""
        values, rotation = np.linalg.eigh(self.working_matrices * self.inflation[..., None] * self.inflation[:, None])
        return (rotation * np.sqrt(np.abs(values))[:, None]).mT @ self.vectors

    def diagonal(self, gradients: Array) -> Array:
        """a_g' O_g a_g: (estimates, coordinates) to (clusters, estimates)."""
        along = (self._diagonal_roots.reshape(-1, gradients.shape[1]) @ gradients.T).reshape(*self.values.shape, -1)
        return np.einsum("gre,gre->ge", along, along)

    @property
    def largest_diagonal(self) -> Array:
        """(coordinates, coordinates): the sum of each cluster's F'F times its largest eigenvalue."""
        roots = self._diagonal_roots
        weights = np.square(roots).sum(axis=-1).max(axis=-1) * self.copies
        rooted = (roots * np.sqrt(weights)[:, None, None]).reshape(-1, roots.shape[-1])
        return rooted.T @ rooted

    def total(self, inner: Array) -> Array:
        """The sum of V' S V over clusters and their copies: (clusters, rank, rank) to (coordinates, coordinates)."""
        width = self.vectors.shape[-1]
        weighted = (inner * self.copies[:, None, None]) @ self.vectors
        return self.vectors.reshape(-1, width).T @ weighted.reshape(-1, width)

    @property
    def working_matrices(self) -> Array:
        return self.values[..., None] * np.eye(self.values.shape[1]) if self.working is None else self.working


def _sum_of_products(x: Array, y: Array, other_x: Array, other_y: Array) -> Array:
    """The sum over g and h of (x_g' y_h)(X_g' Y_h). All are (..., clusters, k), and the cheaper order is taken."""
    if x.shape[-2] <= x.shape[-1]:
        first = x @ y.mT
        second = first if other_x is x and other_y is y else other_x @ other_y.mT
    else:
        first = x.mT @ other_x
        second = first if y is x and other_y is other_x else y.mT @ other_y
    return np.einsum("...ij,...ij->...", first, second)


class _Covariance(NamedTuple):
    """M_gh = (g is h) a_g' O_g a_g - x_g' y_h, with each cluster's x and y times the root of its copies."""

    a: list[Array]  # for each `Spectra`, (clusters, estimates, rank)
    working_a: list[Array]  # O_g a_g, likewise
    x: Array  # (estimates, clusters, k)
    y: Array


class MeatMoments(NamedTuple):
    """With M_gh a matrix over coordinates. The meat's entries ij and kl have the covariance T_ikjl + T_iljk."""

    expectation: Array  # (coordinates, coordinates): the sum of M_gg
    products: Array  # T, on four axes of coordinates: the sum over g and h of M_gh times M_gh

    @classmethod
    def of(cls, diagonal: Array, copies: Array, own: Array, crossed: Array) -> "MeatMoments":
        """For M_gh = (g is h) `diagonal` - S_gh. `own` holds the S_gg, with their copies, and `crossed` is S's own T.

        `diagonal` and `own` are (clusters, coordinates, coordinates).
        """
        copied = diagonal * copies[:, None, None]
        products = np.tensordot(diagonal, copied - own, (0, 0)) - np.tensordot(own, diagonal, (0, 0)) + crossed
        return cls(copied.sum(axis=0) - own.sum(axis=0), products)


@dataclass(frozen=True)
class Pooled:
    """The clusters with little leverage, of which only tr(O_g) is known."""

    total: float = 0.0
    squares: float = 0.0
    most: float = 0.0

    @classmethod
    def of(cls, traces: Array, copies: Array) -> "Pooled":
        """Both are (clusters,)."""
        return cls(float(traces @ copies), float(traces**2 @ copies), traces[copies > 0].max(initial=0))

    def __add__(self, other: "Pooled") -> "Pooled":
        return Pooled(self.total + other.total, self.squares + other.squares, max(self.most, other.most))

    @property
    def concentration(self) -> float:
        """The sum of their squared shares."""
        return self.squares / self.total**2 if self.total else 0.0


NONE_POOLED = Pooled()


@dataclass(frozen=True, eq=False)
class Leverage:
    """Of one division into clusters. Those with little leverage may be left out of `spectra`, and are pooled."""

    spectra: Sequence[Spectra]
    working: Array  # (coordinates, coordinates): O
    pooled: Pooled = NONE_POOLED

    @functools.cached_property
    def alone(self) -> tuple[Array, Array]:
        """The directions that are known from one cluster, (directions, coordinates), and the ids of those clusters."""
        found = [(own, own.is_alone & (own.copies[:, None] == 1)) for own in self.spectra]
        directions = [np.empty((0, len(self.working))), *(own.vectors[is_alone] for own, is_alone in found)]
        ids = [np.empty(0, dtype=np.int64), *(own.ids[np.nonzero(is_alone)[0]] for own, is_alone in found)]
        return np.concatenate(directions), np.concatenate(ids)

    @functools.cached_property
    def _pooled(self) -> Array:
        """(coordinates, coordinates): the part of O that belongs to the clusters left out."""
        if not self.pooled.total:
            return np.zeros_like(self.working)
        return self.working - sum(own.total(own.working_matrices) for own in self.spectra)

    @functools.cached_property
    def _copies(self) -> Array:
        return np.concatenate([np.empty(0), *(own.copies for own in self.spectra)])

    @functools.cached_property
    def _worked_vectors(self) -> list[Array]:
        """Each spectrum's, times O."""
        return [np.tensordot(own.vectors, self.working, 1) for own in self.spectra]

    def _covariance(self, gradients: Array) -> _Covariance:
        a, working_a = zip(*(own.adjustments(gradients) for own in self.spectra), strict=True)

        def spelt_out(parts: Sequence[Array], vectors: Sequence[Array]) -> Array:
            found = np.concatenate([part @ own for part, own in zip(parts, vectors, strict=True)])
            return np.ascontiguousarray((found * np.sqrt(self._copies)[:, None, None]).swapaxes(0, 1))

        vectors = [own.vectors for own in self.spectra]
        if self.spectra[0].working is None:
            b = spelt_out(working_a, vectors)
            return _Covariance(list(a), list(working_a), b, b)
        shrunk = [part * own.values[:, None] for part, own in zip(a, self.spectra, strict=True)]
        b, e = spelt_out(shrunk, vectors), spelt_out(working_a, vectors) - spelt_out(shrunk, self._worked_vectors) / 2
        return _Covariance(list(a), list(working_a), np.concatenate([e, b], -1), np.concatenate([b, e], -1))

    def _moments(self, gradients: Array) -> tuple[Array, Array]:
        """tr(M) and sum(M²) over the clusters in `spectra`, each (estimates,)."""
        a, working_a, x, y = self._covariance(gradients)
        diagonal = np.concatenate([(one * other).sum(axis=-1) for one, other in zip(a, working_a, strict=True)]).T
        own = (x * y).sum(axis=-1)
        squares = diagonal**2 @ self._copies - 2 * (diagonal * own).sum(axis=1) + _sum_of_products(x, y, x, y)
        return diagonal @ self._copies - own.sum(axis=1), squares

    def _diagonal_moments(self, gradients: Array) -> tuple[Array, Array]:
        """As `_moments`, with the first term of M alone in sum(M²). That is larger, so the limits are wider."""
        squares = sum(own.copies @ own.diagonal(gradients) ** 2 for own in self.spectra)
        return quadratic(gradients, self.working - self._pooled), np.asarray(squares)

    def _satterthwaite(
        self, gradients: Array, moments: Callable[[Array], tuple[Array, Array]], numbers_each: int, *, is_bound: bool
    ) -> Array:
        pooled = np.maximum(quadratic(gradients, self._pooled), 0)
        # They are taken to share in each estimate as they do in the information, or else as unequally as they can.
        largest = (
            self.pooled.most * np.square(gradients).sum(axis=1) if is_bound else self.pooled.concentration * pooled
        )
        trace, squares = pooled.copy(), largest * pooled
        step = max(1, _CHUNK_NUMBERS // max(numbers_each, 1))
        for some in runs(len(gradients), step) if self.spectra else ():
            more_trace, more_squares = moments(gradients[some])
            trace[some] += more_trace
            squares[some] += more_squares
        return np.where(squares > 0, np.maximum(trace**2 / squares, 1), np.inf)

    def dof(self, gradients: Array) -> Array:
        """(estimates, coordinates) to (estimates,). If that is much work, a lower bound where it is ample."""
        if len(gradients) * self._exact_cost > _MOST_WORK:
            return self._staged(gradients, np.inf, np.inf)
        return self._satterthwaite(gradients, self._moments, len(self._copies) * len(self.working), is_bound=False)

    @property
    def _ranks(self) -> int:
        return sum(own.values.size for own in self.spectra)

    @property
    def _exact_cost(self) -> int:
        """Multiplications for each estimate."""
        clusters, width = len(self._copies), len(self.working)
        return (self._ranks + clusters * min(clusters, width)) * width

    @functools.cached_property
    def bound(self) -> Array:
        """B with sum(M²) at most r'r times r'Br, since each a_g' O_g a_g is at most r'r times its largest value."""
        return sum((own.largest_diagonal for own in self.spectra), self.pooled.most * self._pooled)

    def dof_of_many(self, gradients: Array) -> Array:
        """A lower bound that costs little where it is ample, and elsewhere the closest that is affordable."""
        return self._staged(gradients, _BEARABLE, _CHEAP)

    def _staged(self, gradients: Array, most_for_diagonal: float, most_for_exact: float) -> Array:
        """Ever closer bounds for those that are still low, if they take at most so many multiplications each."""
        squares, width = np.square(gradients).sum(axis=1) * quadratic(gradients, self.bound), len(self.working)
        dof = np.maximum(quadratic(gradients, self.working) ** 2 / squares, 1)
        if self._ranks * width <= most_for_diagonal:
            is_low = dof < _ENOUGH_DOF
            dof[is_low] = self._satterthwaite(gradients[is_low], self._diagonal_moments, self._ranks, is_bound=True)
        if self._exact_cost <= most_for_exact:
            is_low = dof < _FEW_DOF
            numbers = len(self._copies) * width
            dof[is_low] = self._satterthwaite(gradients[is_low], self._moments, numbers, is_bound=True)
        return dof

    def joint_dof(self, gradients: Array) -> float:
        """Of the Wishart distribution that matches the estimated covariance of independent restrictions.

        It is Pustejovsky and Tipton's (2018) equation 13: q (q + 1) over the summed variances of its entries, once the
        restrictions are standardised so that its expectation is the identity.
        """
        count, expected = len(gradients), gradients @ self._pooled @ gradients.T
        if self.spectra:
            a, working_a, x, y = self._covariance(gradients)
            diagonal = np.concatenate([one @ other.mT for one, other in zip(a, working_a, strict=True)])
            expected = expected + np.tensordot(self._copies, diagonal, 1) - np.einsum("sgk,tgk->st", x, y)
        values, vectors = np.linalg.eigh((expected + expected.T) / 2)
        if values.min() <= 0:
            return 0.0
        gradients = (vectors / np.sqrt(values)).T @ gradients
        pooled = gradients @ self._pooled @ gradients.T
        total = self.pooled.concentration * (np.vdot(pooled, pooled) + np.trace(pooled) ** 2)
        if self.spectra:
            a, working_a, x, y = self._covariance(gradients)
            diagonal = np.concatenate([one @ other.mT for one, other in zip(a, working_a, strict=True)])
            own, copied = np.einsum("sgk,tgk->gst", x, y, optimize=True), diagonal * self._copies[:, None, None]
            # With M_gh now a matrix over restrictions, the sum over g and h of tr(M_gh M_gh) + tr(M_gh)².
            total += np.einsum("gst,gts->", diagonal, copied - 2 * own)
            total += np.einsum("gss,gtt->", diagonal, copied - 2 * own)
            for s, t in itertools.product(range(count), repeat=2):
                total += _sum_of_products(x[s], y[t], x[t], y[s]) + _sum_of_products(x[s], y[s], x[t], y[t])
        return float(count * (count + 1) / total)

    def meat_moments(self) -> MeatMoments:
        """From which all degrees of freedom follow. It is for few coordinates, having their fourth power."""
        pooled = self._pooled
        found = MeatMoments(pooled, self.pooled.concentration * np.multiply.outer(pooled, pooled))
        if not self.spectra:
            return found
        a, working_a, x, y = self._covariance(np.eye(len(pooled)))
        diagonal = np.concatenate([one @ other.mT for one, other in zip(a, working_a, strict=True)])
        crossed = np.einsum("icjd,kcld->ikjl", np.tensordot(x, x, (1, 1)), np.tensordot(y, y, (1, 1)), optimize=True)
        own = MeatMoments.of(diagonal, self._copies, np.einsum("sgk,tgk->gst", x, y, optimize=True), crossed)
        return MeatMoments(found.expectation + own.expectation, found.products + own.products)


def _sparse_quadratic(gradients: Array, matrix: Array) -> Array:
    """An unconditional average has a coordinate of its own, and 0 in those of all the others."""
    is_used = gradients != 0
    is_shared = is_used.sum(axis=0) > 1
    (estimates, own), shared = np.nonzero(is_used & ~is_shared), np.flatnonzero(is_shared)
    if len(np.unique(estimates)) < len(estimates):  # some have several of their own
        estimates, own, shared = estimates[:0], own[:0], np.flatnonzero(is_used.any(axis=0))
    common, values = gradients[:, shared], gradients[estimates, own]
    found = np.einsum("ec,ec->e", common @ matrix[np.ix_(shared, shared)], common)
    between = np.einsum("ec,ec->e", common[estimates], matrix[np.ix_(own, shared)] + matrix[np.ix_(shared, own)].T)
    found[estimates] += values * (between + values * matrix[own, own])
    return found


def quadratic(gradients: Array, matrix: Array) -> Array:
    """r'Ar for each row of (estimates, coordinates)."""
    if min(gradients.shape) > _WIDE and np.count_nonzero(gradients[0]) < gradients.shape[1] / 4:
        return _sparse_quadratic(gradients, matrix)
    return np.einsum("ec,ec->e", gradients @ matrix, gradients)
