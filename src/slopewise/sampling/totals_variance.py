"""A sandwich that keeps its units' totals in place of meats, which would be too wide to hold."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.sampling.sandwich_variance import SIGNS, SandwichVariance, whitening

CHUNK_NUMBERS = 1 << 22


def unknown_mark(gradients: Array) -> Array:
    """(estimates,): NaN where the gradient is, and else 0. Adding it makes a variance null."""
    return np.where(np.isfinite(gradients).all(axis=1), 0, np.nan)


@dataclass(frozen=True, eq=False)
class SandwichOfTotals(SandwichVariance):
    """A `way` here is any of those that `SIGNS` counts."""

    @property
    @abstractmethod
    def unit_counts(self) -> list[int]:
        """For each way."""

    @abstractmethod
    def terms(self, way: int, gradients: Array) -> Array:
        """Each unit's influence on the estimates: (estimates, coordinates) to (units, estimates). NaN counts as 0."""

    @abstractmethod
    def moves(self, way: int, noise: Array) -> Array:
        """The transpose of `terms`: (units, k) to (coordinates, k)."""

    @property
    def _has_two_ways(self) -> bool:
        return len(self.unit_counts) == 3

    def _chunks(self, count: int) -> list[slice]:
        """Of estimates or draws, whose terms can be held at once."""
        return list(spans(count, max(1, CHUNK_NUMBERS // max(self.unit_counts))))

    def _of_span(self, way: int, gradients: Array, span: slice) -> Array:
        own = np.zeros(gradients.shape)
        own[:, span] = gradients[:, span]
        return np.concatenate([np.square(self.terms(way, own[part])).sum(axis=0) for part in self._chunks(len(own))])

    def restricted(self, gradients: Array) -> Array:
        """Combinations of (estimates, coordinates) that span the restrictions, with model-based covariance I."""
        return whitening(self.model_matrix(gradients)) @ gradients

    def check_restrictions(self, gradients: Array) -> None:
        basis, is_lone = self.restricted(gradients), not self.is_vetted and self.restricts_lone(gradients)
        self._require_rank(np.nan_to_num(self.for_averages.matrix(basis)), len(basis), is_lone=is_lone)

    @property
    def _added_ways(self) -> list[int]:
        return [way for way, sign in enumerate(SIGNS[len(self.unit_counts)]) if sign > 0]

    def _added_draws(self, rng: np.random.Generator, count: int) -> Array:
        """With the covariance of the ways that are added, which is too large if another is subtracted."""

        def of_way(way: int) -> Array:
            shapes = ((part.stop - part.start, self.unit_counts[way]) for part in self._chunks(count))
            return np.hstack([self.moves(way, rng.standard_normal(shape).T) for shape in shapes])

        return np.sum([of_way(way) for way in self._added_ways], axis=0)

    def draws_for(self, rng: np.random.Generator, count: int, gradients: Callable[[], Array]) -> Array:
        """No noise has a negative variance. So the draws are shrunk, along their regression on the estimates."""
        draws = self._added_draws(rng, count)
        if len(self.unit_counts) == 1 or not len(asked := gradients()):
            return draws
        covariances = np.hstack(
            [
                np.sum([self.moves(way, self.terms(way, asked[part])) for way in self._added_ways], axis=0)
                for part in self._chunks(len(asked))
            ]
        )
        white = whitening(asked @ covariances)
        values, vectors = np.linalg.eigh(white @ self.for_averages.matrix(asked) @ white.T)
        shrinking = (vectors * (np.sqrt(np.maximum(values, 0)) - 1)) @ vectors.T
        return draws + covariances @ (white.T @ shrinking @ white @ asked @ draws)
