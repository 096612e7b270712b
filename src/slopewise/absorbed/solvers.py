"""Solutions of S x = b for a Schur complement S, which is singular wherever dummies are redundant."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.errors import SlopewiseError

MOST_DENSE = 2_000  # levels, up to which S is factorised in full
_REDUNDANT = 1e-11  # what is left of a level's information, as a share, once the others are known
_REDUNDANT_IN_BLOCKS = 1e-9  # the same where pivots are chosen within blocks, which leaves more rounding
_LEAST_BLOCK = 128  # levels that are eliminated together
_RANK_WORK = 2e10  # multiplications: about a second
_TOLERANCE = 1e-12
_PATIENCE = 80  # iterations of conjugate gradients


class Entries(NamedTuple):
    """Some or all of those of a symmetric (levels, levels). A level's row has the entries with later ones in slots."""

    table: Array  # (levels, slots)
    places: Array  # (levels,): their order
    slots: Array  # (levels,)

    @classmethod
    def of(cls, matrix: Array) -> "Entries":
        return cls(matrix, np.arange(len(matrix)), np.arange(len(matrix)))

    def among(self, levels: Array) -> Array:
        """(..., k) to (..., k, k)."""
        return self.at(levels[..., :, None], levels[..., None, :])

    def at(self, one: Array, other: Array) -> Array:
        """The levels broadcast together."""
        starts = self.places * self.table.shape[1]
        first, second = starts.take(one), starts.take(other)
        return self.table.take(np.where(first <= second, first + self.slots.take(other), second + self.slots.take(one)))


class Solver(ABC):
    original: Any  # S

    def times(self, vectors: Array) -> Array:
        """S times (levels, k)."""
        return self.original @ vectors

    @abstractmethod
    def solve(self, right: Array, gross: Array | None = None) -> Array:
        """One of the solutions: (levels, k) to (levels, k). If `right` is a difference, `gross` is one of its terms."""

    @property
    @abstractmethod
    def inverse(self) -> Array:
        """(levels, levels): a generalised one."""

    @property
    @abstractmethod
    def rank(self) -> int | None:
        """None where it would take too long to find."""


class DenseSolver(Solver):
    """Cholesky's factorisation with pivots, which finds the rank."""

    def __init__(self, matrix: Array, totals: Array, redundant: float = _REDUNDANT) -> None:
        """`totals` is (levels,): each one's information before any was eliminated."""
        from scipy.linalg.lapack import dpstrf

        self.original = matrix
        self.scale = np.where(totals > 0, 1 / np.sqrt(np.where(totals > 0, totals, 1)), 0)
        scaled = matrix * self.scale * self.scale[:, None]
        self.kept, self.triangle = np.empty(0, dtype=np.intp), np.empty((0, 0))
        if scaled.diagonal().max(initial=0) > redundant:
            triangle, pivots, rank, _ = dpstrf(scaled.T, tol=redundant, overwrite_a=True)
            self.kept, self.triangle = pivots[:rank] - 1, np.asfortranarray(triangle[:rank, :rank])

    @property
    def rank(self) -> int:
        return len(self.kept)

    def solve(self, right: Array, gross: Array | None = None) -> Array:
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

    def __init__(self, matrix: Any, totals: Array, like: Solver | None = None) -> None:
        """One that it is `like`, for the same rows with other weights, has found out whether to factorise."""
        from scipy.sparse import diags_array

        self.original, self.totals = matrix, totals
        self.is_thin: bool | None = like.is_thin if isinstance(like, SparseSolver) else None
        is_kept = matrix.diagonal() > _REDUNDANT * totals
        self.scale = np.where(is_kept, 1 / np.sqrt(np.where(is_kept, matrix.diagonal(), 1)), 0)
        self.matrix = (diags_array(self.scale) @ matrix @ diags_array(self.scale)).tocsr()

    def __getstate__(self) -> dict[str, Any]:
        """SciPy's factorisation cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_preconditioner"}

    @functools.cached_property
    def _preconditioner(self) -> Callable[[Array], Array]:
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import splu

        if not self.is_thin:
            trial = self.matrix @ np.random.default_rng(0).standard_normal((len(self.scale), 1))
            self.is_thin = not self._iterated(trial, np.copy, np.linalg.norm(trial, axis=0))[1]
        if not self.is_thin:
            return np.copy
        ridged = (self.matrix + 1e-9 * eye_array(len(self.scale))).tocsc()
        return splu(
            ridged, "MMD_AT_PLUS_A", diag_pivot_thresh=0, relax=1, panel_size=4, options={"SymmetricMode": True}
        ).solve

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
            step = product / np.einsum("lk,lk->k", direction, change)
            step = np.where(is_open & np.isfinite(step), step, 0)
            found, residual, previous = found + step * direction, residual - step * change, product
            lengths = np.linalg.norm(residual, axis=0)
            best[:, lengths < least] = found[:, lengths < least]
            # What rounding leaves outside the range of S cannot be removed, and trying makes the residual grow.
            least = np.where((lengths > 10 * least) & (least < 1e-7 * sizes), 0, np.fmin(least, lengths))
        return best, bool((least <= _TOLERANCE * sizes).all())

    def solve(self, right: Array, gross: Array | None = None) -> Array:
        scaled = right * self.scale[:, None]
        sizes = np.linalg.norm(scaled, axis=0)
        if gross is not None:  # where the terms cancel, what is left is rounding, which no solution can match
            sizes = np.maximum(sizes, np.linalg.norm(gross * self.scale[:, None], axis=0) / 10)
        with np.errstate(all="ignore"):
            found = self._iterated(scaled, self._preconditioner, sizes)[0]
        if not np.isfinite(found).all():
            raise SlopewiseError("The fixed effects could not be told apart. Absorb fewer factors.")
        return found * self.scale[:, None]

    @functools.cached_property
    def inverse(self) -> Array:
        """By Takahashi's recursion, from the last levels to be eliminated back to the first."""
        found = np.zeros(self.original.shape)
        steps = list(self._eliminated())
        for levels, front, solver, regression in reversed(steps):
            found[levels] = own = -regression @ found[front]
            found[np.ix_(front, levels)] = own[:, front].T
            found[np.ix_(levels, levels)] = solver.inverse - own[:, front] @ regression.T
        # Each row now has its entries with the later levels, and zeros or mirror images with the earlier ones.
        for one, other in itertools.combinations_with_replacement(spans(len(found), _LEAST_BLOCK), 2):
            mirror = found[other, one].T
            found[one, other] = own = np.where(mirror == 0, found[one, other], mirror)
            found[other, one] = own.T
        return found

    @functools.cached_property
    def near_inverse(self) -> Entries:
        """The same, but only where S has entries. Where fronts are narrow, this is far smaller."""
        size, steps = len(self.totals), list(self._eliminated())
        places = np.argsort(np.concatenate([levels for levels, _ in self._blocks]))
        # The hubs come last, and have a slot each. The others' slots come round again, beyond the reach of any front.
        others = size - int(self._is_hub.sum())
        reaches = (
            places[front[~self._is_hub[front]]].max(initial=places[levels[-1]]) - places[levels[0]]
            for levels, front in self._blocks
        )
        width = min(int(max(reaches)) + 1, others)
        slots = np.where(self._is_hub, places - others, size - others + places % width)
        found = Entries(np.zeros((size, size - others + width)), places, slots)
        for levels, front, solver, regression in reversed(steps):
            with_front = -regression @ found.among(front)
            found.table[np.ix_(places[levels], slots[front])] = with_front
            found.table[np.ix_(places[levels], slots[levels])] = solver.inverse - with_front @ regression.T
        return found

    @functools.cached_property
    def _is_hub(self) -> Array:
        """(levels,): those that meet very many others, as years do."""
        degrees = np.diff(self.original.indptr)
        return degrees > max(10 * np.median(degrees), _LEAST_BLOCK)

    @functools.cached_property
    def _blocks(self) -> list[tuple[Array, Array]]:
        """The levels in blocks, each with its front: the later levels that it or an earlier block meets.

        Cuthill and McKee's order keeps the fronts narrow, once the hubs are put last.
        """
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        matrix, is_hub = self.original, self._is_hub
        others = np.flatnonzero(~is_hub)
        order = np.append(others[reverse_cuthill_mckee(matrix[others][:, others], True)], np.flatnonzero(is_hub))
        found, front, is_later = [], order[:0], np.ones(len(order), dtype=bool)
        while len(order):
            levels, order = np.split(order, [max(len(front), _LEAST_BLOCK)])
            is_later[levels] = False
            front = np.union1d(front, matrix[levels].indices)
            front = front[is_later[front]]
            found.append((levels, front))
        return found

    def _eliminated(self) -> Iterator[tuple[Array, Array, DenseSolver, Array]]:
        """The frontal method: each block and its front, with its solver and its (levels, front) regression."""
        before, taken, places = np.empty(0, dtype=np.intp), np.empty((0, 0)), np.empty(len(self.totals), dtype=np.intp)
        for levels, front in self._blocks:
            both, count = np.concatenate([levels, front]), len(levels)
            places[both], matrix = np.arange(len(both)), np.zeros((len(both),) * 2)
            matrix[:count] = self.original[levels][:, both].toarray()
            matrix[np.ix_(places[before], places[before])] -= taken
            solver = DenseSolver(matrix[:count, :count], self.totals[levels], _REDUNDANT_IN_BLOCKS)
            regression = solver.solve(matrix[:count, count:])
            before, taken = front, matrix[:count, count:].T @ regression - matrix[count:, count:]
            yield levels, front, solver, regression

    @property
    def rank(self) -> int | None:
        if sum(len(levels) * (len(levels) + len(front)) ** 2 for levels, front in self._blocks) > _RANK_WORK:
            return None
        return sum(solver.rank for _, _, solver, _ in self._eliminated())
