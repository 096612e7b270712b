"""Solutions of S x = b for a Schur complement S, which is singular wherever dummies are redundant."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError

MOST_DENSE = 2_000  # levels, up to which S is factorised in full
_REDUNDANT = 1e-11  # what is left of a level's information, as a share, once the others are known
_TOLERANCE = 1e-12
_PATIENCE = 80  # iterations of conjugate gradients


class Solver(ABC):
    @abstractmethod
    def solve(self, right: Array) -> Array:
        """One of the solutions: (levels, k) to (levels, k)."""

    @property
    @abstractmethod
    def inverse(self) -> Array:
        """(levels, levels): a generalised one."""


class DenseSolver(Solver):
    """Cholesky's factorisation with pivots, which finds the rank."""

    def __init__(self, matrix: Array, totals: Array) -> None:
        """`totals` is (levels,): each one's information before any was eliminated."""
        from scipy.linalg.lapack import dpstrf

        self.scale = np.where(totals > 0, 1 / np.sqrt(np.where(totals > 0, totals, 1)), 0)
        scaled = matrix * self.scale * self.scale[:, None]
        self.kept, self.triangle = np.empty(0, dtype=np.intp), np.empty((0, 0))
        if scaled.diagonal().max(initial=0) > _REDUNDANT:
            triangle, pivots, rank, _ = dpstrf(scaled.T, tol=_REDUNDANT, overwrite_a=True)
            self.kept, self.triangle = pivots[:rank] - 1, np.asfortranarray(triangle[:rank, :rank])

    def solve(self, right: Array) -> Array:
        from scipy.linalg import cho_solve

        found, scale = np.zeros(right.shape), self.scale[self.kept, None]
        if len(self.kept):
            found[self.kept] = scale * cho_solve((self.triangle, False), scale * right[self.kept], check_finite=False)
        return found

    @functools.cached_property
    def inverse(self) -> Array:
        from scipy.linalg.lapack import dpotri

        found = np.zeros((len(self.scale),) * 2)
        if len(self.kept):
            upper = np.triu(dpotri(self.triangle)[0])
            found[np.ix_(self.kept, self.kept)] = upper + np.triu(upper, 1).T
        found *= self.scale
        found *= self.scale[:, None]
        return found


class SparseSolver(Solver):
    """Conjugate gradients. They are slow only where groups are thinly connected, and there a factor stays sparse."""

    def __init__(self, matrix: Any, totals: Array) -> None:
        from scipy.sparse import diags_array

        self.original, self.totals = matrix, totals
        is_kept = matrix.diagonal() > _REDUNDANT * totals
        self.scale = np.where(is_kept, 1 / np.sqrt(np.where(is_kept, matrix.diagonal(), 1)), 0)
        self.matrix = (diags_array(self.scale) @ matrix @ diags_array(self.scale)).tocsr()

    @functools.cached_property
    def _preconditioner(self) -> Callable[[Array], Array]:
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import splu

        trial = self.matrix @ np.random.default_rng(0).standard_normal((len(self.scale), 1))
        if self._iterated(trial, np.copy, np.linalg.norm(trial, axis=0))[1]:
            return np.copy
        ridged = (self.matrix + 1e-9 * eye_array(len(self.scale))).tocsc()
        return splu(ridged, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve

    def _iterated(self, right: Array, precondition: Callable[[Array], Array], sizes: Array) -> tuple[Array, bool]:
        """The best solution met, and whether every residual is negligible beside its entry of `sizes`, (k,)."""
        found, residual, direction = np.zeros(right.shape), right.copy(), np.zeros(right.shape)
        best, least, previous = found.copy(), np.linalg.norm(right, axis=0), np.ones(right.shape[1])
        for _ in range(_PATIENCE):
            if not (is_open := least > _TOLERANCE * sizes).any():
                return best, True
            eased = precondition(residual)
            product = np.einsum("lk,lk->k", residual, eased)
            direction = eased + direction * np.where(is_open, product / previous, 0)
            change = self.matrix @ direction
            step = np.where(is_open, np.nan_to_num(product / np.einsum("lk,lk->k", direction, change)), 0)
            found, residual, previous = found + step * direction, residual - step * change, product
            lengths = np.linalg.norm(residual, axis=0)
            best[:, lengths < least] = found[:, lengths < least]
            # What rounding leaves outside the range of S cannot be removed, and trying makes the residual grow.
            least = np.where((lengths > 10 * least) & (least < 1e-7 * sizes), 0, np.fmin(least, lengths))
        return best, bool((least <= _TOLERANCE * sizes).all())

    def solve(self, right: Array) -> Array:
        scaled = right * self.scale[:, None]
        with np.errstate(all="ignore"):
            found = self._iterated(scaled, self._preconditioner, np.linalg.norm(scaled, axis=0))[0]
        if not np.isfinite(found).all():
            raise SlopewiseError("The fixed effects could not be told apart. Absorb fewer factors.")
        return found * self.scale[:, None]

    @functools.cached_property
    def inverse(self) -> Array:
        return DenseSolver(self.original.toarray(), self.totals).inverse
