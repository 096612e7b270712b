"""One sandwich for several fits, some with fixed effects. Each has its own, and their units' terms are added up."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.estimates.variance import IndependentParts, Variance
from slopewise.sampling.joint_variance import JointVariance, fewest_dof
from slopewise.sampling.sandwich_variance import FindDof, SandwichVariance
from slopewise.sampling.totals_variance import SandwichOfTotals, unknown_mark


class Influences(Protocol):
    """Of one fit's units, as `SandwichOfTotals` has them."""

    def terms(self, way: int, gradients: Array) -> Array: ...

    def moves(self, way: int, noise: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class HeldInfluences:
    by_way: Sequence[Array]  # each (units, coordinates)

    def terms(self, way: int, gradients: Array) -> Array:
        return self.by_way[way] @ np.nan_to_num(gradients).T

    def moves(self, way: int, noise: Array) -> Array:
        return self.by_way[way].T @ noise


@dataclass(frozen=True, eq=False)
class TiedPart:
    alone: SandwichVariance
    influences: Influences
    span: slice  # of its parameters, among the shared coordinates
    coordinates: Array  # those, and then its averages'
    sums: Sequence[tuple[int, Any]]  # for each shared way: its own way, and a sparse (shared units, its own units)


@dataclass(frozen=True, eq=False, kw_only=True)
class TiedVariance(SandwichOfTotals, JointVariance):
    parts: Sequence[TiedPart]

    @property
    def spans(self) -> list[slice]:
        return [part.span for part in self.parts]

    @property
    def unit_counts(self) -> list[int]:
        return [matrix.shape[0] for _, matrix in self.parts[0].sums]

    def _borne(self, gradients: Array) -> list[tuple[TiedPart, Array]]:
        """The parts on which the gradients bear, each with the gradients in its own coordinates."""
        return [(part, own) for part in self.parts if (own := gradients[:, part.coordinates]).any()]

    def terms(self, way: int, gradients: Array) -> Array:
        found = np.zeros((self.unit_counts[way], len(gradients)))
        for part, own in self._borne(gradients):
            own_way, sums = part.sums[way]
            found += sums @ part.influences.terms(own_way, own)
        return found

    def moves(self, way: int, noise: Array) -> Array:
        found = np.zeros((sum(len(part.coordinates) for part in self.parts), noise.shape[1]))
        for part in self.parts:
            own_way, sums = part.sums[way]
            found[part.coordinates] = part.influences.moves(own_way, sums.T @ noise)
        return found

    def _by_way(self, gradients: Array) -> Array:
        found = [self._of_span(way, gradients, slice(None)) for way in range(len(self.unit_counts))]
        return np.array(found) + unknown_mark(gradients)

    def _meat_products(self, gradients: Array) -> Sequence[Array]:
        limits.JACOBIAN.check(len(gradients) * max(self.unit_counts), "Their joint covariance", "Ask for fewer rows.")
        each, unknown = (self.terms(way, gradients) for way in range(len(self.unit_counts))), unknown_mark(gradients)
        return [terms.T @ terms + unknown + unknown[:, None] for terms in each]

    def model_matrix(self, gradients: Array) -> Array:
        each = (part.alone.model_matrix(own) for part, own in self._borne(gradients))
        return sum(each, np.zeros((len(gradients),) * 2))

    def dof_by_model(self, way: int, gradients: Array, find: FindDof) -> list[Array]:
        return [part.alone.dof_by_model(way, gradients[:, part.coordinates], find)[0] for part in self.parts]

    def wishart_dof(self, gradients: Array) -> Array:
        return np.min([part.alone.wishart_dof(own) for part, own in self._borne(gradients)], axis=0)

    def restricts_lone(self, gradients: Array) -> bool:
        return any(part.alone.restricts_lone(own) for part, own in self._borne(gradients))

    @functools.cached_property
    def has_lone_directions(self) -> bool:
        return any(part.alone.has_lone_directions for part in self.parts)

    def lone_shares(self, gradients: Array) -> Array:
        each = (part.alone.lone_shares(own) for part, own in self._borne(gradients))
        return functools.reduce(np.fmax, each, np.zeros(len(gradients)))

    def lone_clusters(self, root: Array) -> list[Array]:
        part = next(part for part in self.parts if abs(root[:, part.span]).sum())
        return part.alone.lone_clusters(root[:, part.coordinates])


@dataclass(frozen=True, eq=False)
class TiedModelVariance(Variance):
    """Each model's part of an estimate has its model-based variance, and the correlations that the sandwich gives it.

    The coordinates are the sandwich's, and then each model's own.
    """

    sandwich: TiedVariance
    alone: IndependentParts

    def _rescaled(self, gradients: Array) -> list[Array]:
        """For each model, its part of them in the sandwich's coordinates, with the variance that it has alone."""
        found, width = [], self.sandwich.spans[-1].stop
        for span, (own_span, variance) in zip(self.sandwich.spans, self.alone.parts, strict=True):
            own = np.zeros((len(gradients), width))
            own[:, span] = gradients[:, span]
            robust = self.sandwich.for_averages.of(own)
            found.append(
                own * np.sqrt(variance.of(gradients[:, own_span]) / np.where(robust > 0, robust, np.inf))[:, None]
            )
        return found

    def of(self, gradients: Array) -> Array:
        each, of = self._rescaled(gradients), self.sandwich.for_averages.of
        return np.maximum(self.alone.of(gradients) + of(np.sum(each, axis=0)) - sum(map(of, each)), 0)

    def matrix(self, gradients: Array) -> Array:
        each, matrix = self._rescaled(gradients), self.sandwich.for_averages.matrix
        return self.alone.matrix(gradients) + matrix(np.sum(each, axis=0)) - sum(map(matrix, each))

    @property
    def uses_t(self) -> bool:
        return self.alone.uses_t

    def dof(self, gradients: Array) -> Array:
        return fewest_dof(gradients, self.sandwich.spans, [own.common_dof for _, own in self.alone.parts])
