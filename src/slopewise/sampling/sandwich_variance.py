"""The variance of a sandwich, in coordinates where the model's own covariance is the identity."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, counted
from slopewise.estimates.variance import OnResidualDof, dof_of_sum
from slopewise.sampling.leverage import Leverage, quadratic
from slopewise.sampling.survey_variance import DesignDof, too_many

NEGLIGIBLE = 1e-3  # the share of an estimate's information that may come from directions which one cluster settles
# With which the meats count, by their number: one way; PSUs and their strata; two ways and their intersections.
SIGNS = {1: (1,), 2: (1, -1), 3: (1, 1, -1)}

FindDof = Callable[[Leverage, Array], Array]


@dataclass(frozen=True, eq=False)
class ModelPart:
    """The coordinates of one model."""

    span: slice
    leverages: Sequence[Leverage]  # for each way of clustering


@dataclass(frozen=True, eq=False)
class AveragedPart:
    """Coordinates that follow those of the models: for each average, the sampling of its rows."""

    span: slice
    dof: Array  # (ways, averages)
    is_of_one_unit: Array  # (averages,): it is taken within a single cluster, or row

    def dof_of(self, way: int, gradients: Array) -> Array:
        """(estimates, coordinates) to (estimates,): those of the averages that each combines."""
        squares = np.square(gradients[:, self.span])
        return squares.sum(axis=1) / (squares @ (1 / self.dof[way]))


def positive_part(matrix: Array) -> Array:
    """Of a symmetric matrix: with its negative eigenvalues set to 0."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def whitening(matrix: Array) -> Array:
    """W, (rank, estimates), with W V W' = I for the covariance V of some estimates."""
    scale = np.divide(1, np.sqrt(matrix.diagonal()), out=np.zeros(len(matrix)), where=matrix.diagonal() > 0)
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    kept = values > 1e-10 * values.max(initial=0)
    return (vectors[:, kept] / np.sqrt(values[kept])).T * scale


def _two_way(first: Array, second: Array, both: Array) -> Array:
    """Cameron, Gelbach and Miller's covariance, with neither way's own part below zero. It is so in any basis."""
    total = first + second + both
    white = whitening(total)
    own = positive_part(white @ (first - both) @ white.T) + positive_part(white @ (second - both) @ white.T)
    back = total @ white.T
    return both + back @ own @ back.T


def _basis(gradients: Array) -> Array:
    """An orthonormal basis of the restrictions that (estimates, coordinates) put on the parameters."""
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    _, sizes, basis = np.linalg.svd(gradients / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return basis[sizes > 1e-5 * sizes.max(initial=0)]


def two_way_dof(variances: Array, total: Array, first_dof: Array, second_dof: Array) -> Array:
    """Welch's, from the (3, ...) variances of each way and their intersections. A way that adds none adds no noise."""
    first, second, both = variances
    noise = np.where((first > both) | (first >= second), first**2 / first_dof, 0)
    noise += np.where((second > both) | (second >= first), second**2 / second_dof, 0)
    return np.maximum(total**2 / noise, np.minimum(first_dof, second_dof))


@dataclass(frozen=True, eq=False)
class SandwichVariance(OnResidualDof):
    meats: Sequence[Array]  # (coordinates, coordinates): of one way; or of two, and of their intersections
    models: Sequence[ModelPart]
    clusters: int | None  # the smaller count, of those that inform the fit
    is_corrected: bool = False  # CR2, with degrees of freedom for each estimate
    residual_dof: float | None = None  # otherwise those of every estimate; None is the normal distribution
    averaged: AveragedPart | None = None
    is_vetted: bool = False  # the estimates that rest on one cluster have been made null already
    design: DesignDof | None = None  # of a survey

    @functools.cached_property
    def for_averages(self) -> "SandwichVariance":
        return dataclasses.replace(self, is_vetted=True)

    @functools.cached_property
    def has_lone_directions(self) -> bool:
        return any(len(leverage.alone[0]) for part in self.models for leverage in part.leverages)

    def lone_shares(self, gradients: Array) -> Array:
        """(estimates,): how much of each one's model-based variance lies where a single cluster settles it."""
        shares = np.zeros(len(gradients))
        for part in self.models if self.has_lone_directions else ():
            own = gradients[:, part.span]
            for leverage in part.leverages:
                lone = np.square(own @ leverage.alone[0].T).sum(axis=1)
                shares = np.fmax(shares, lone / np.square(own).sum(axis=1))
        return shares

    def _part(self, root: Array) -> ModelPart:
        """That of the model with this root, among those that share the variance."""
        return next((part for part in self.models if root[:, part.span].any()), self.models[0])

    def lone_clusters(self, root: Array) -> list[Array]:
        """For each way, a number for each cluster that settles something alone. It is odd if the cluster's id is."""
        return [np.unique(leverage.alone[1]) for leverage in self._part(root).leverages]

    def may_lend_effects(self, changed: Collection[str]) -> bool:
        """Whether changes of these variables could give a row what another cluster settles alone."""
        return True

    def shares_of_half(self, gradients: Array, root: Array, way: int, half: int) -> Array:
        """As `lone_shares`, for (estimates, parameters), and among the clusters whose ids are even (0) or odd (1)."""
        part = self._part(root)
        (directions, owners), own = part.leverages[way].alone, gradients @ root[:, part.span]
        return np.square(own @ directions[owners % 2 == half].T).sum(axis=1) / np.square(own).sum(axis=1)

    @functools.cached_property
    def meat(self) -> Array:
        """Cameron, Gelbach and Miller's for two ways; corrected, it counts no way's own part as below zero."""
        if len(self.meats) == 1:
            return self.meats[0]
        first, second, both = self.meats
        return _two_way(first, second, both) if self.is_corrected else first + second - both

    def _combined(self, by_way: Array) -> Array:
        """(meats, estimates) to (estimates,)."""
        found = by_way[0] if len(by_way) == 1 else np.asarray(SIGNS[len(by_way)]) @ by_way
        if not self._has_two_ways:
            return np.maximum(found, 0)
        if self.is_corrected:  # never less than one way alone gives (MacKinnon, Nielsen and Webb 2024)
            return np.maximum(np.maximum(found, 0), by_way[:2].max(axis=0))
        return found

    def of(self, gradients: Array) -> Array:
        variances = self._combined(self._by_way(gradients))
        return variances if self.is_vetted else np.where(self.lone_shares(gradients) > NEGLIGIBLE, np.nan, variances)

    def _two_way_matrix(self, gradients: Array) -> Array:
        """It is taken among these estimates alone, so that the noise of other parameters does not inflate it."""
        if len(gradients) <= gradients.shape[1]:
            return _two_way(*self._meat_products(gradients))
        basis = _basis(gradients)
        weights = gradients @ basis.T
        return weights @ _two_way(*self._meat_products(basis)) @ weights.T

    def matrix(self, gradients: Array) -> Array:
        if not (self._has_two_ways and self.is_corrected):
            products = self._meat_products(gradients)
            return np.tensordot(SIGNS[len(products)], products, 1) if len(products) > 1 else products[0]
        is_known = np.isfinite(gradients.sum(axis=1))
        matrix = self._two_way_matrix(np.where(is_known[:, None], gradients, 0))
        scale = np.where(is_known, np.sqrt(np.nan_to_num(self.of(gradients) / matrix.diagonal())), np.nan)
        return matrix * np.outer(scale, scale)

    def root(self) -> Array:
        values, vectors = np.linalg.eigh(self.meat)
        return vectors * np.sqrt(np.maximum(values, 0))

    @property
    def uses_t(self) -> bool:
        return self.is_corrected or self.residual_dof is not None

    @property
    def draws_use_t(self) -> bool:
        return self.is_corrected or self.design is not None

    @property
    def _has_two_ways(self) -> bool:
        return len(self.meats) > 1

    def _by_way(self, gradients: Array) -> Array:
        """(meats, estimates): their variances under each."""
        return np.array([quadratic(gradients, meat) for meat in self.meats])

    @property
    def spans(self) -> list[slice]:
        """Each model's coordinates."""
        return [part.span for part in self.models]

    def _of_span(self, way: int, gradients: Array, span: slice) -> Array:
        """(estimates,): one way's variance of the part of each that lies in these coordinates."""
        return quadratic(gradients[:, span], self.meats[way][span, span])

    def dof_by_model(self, way: int, gradients: Array, find: FindDof) -> list[Array]:
        """For each model, (estimates,): the degrees of freedom of its part in them."""
        return [find(part.leverages[way], gradients[:, part.span]) for part in self.models]

    def _one_way_dof(self, way: int, gradients: Array, find: FindDof) -> Array:
        spans, dofs = self.spans, self.dof_by_model(way, gradients, find)
        if self.averaged is not None:
            spans.append(self.averaged.span)
            dofs.append(self.averaged.dof_of(way, gradients))
        if len(dofs) == 1:
            return dofs[0]
        return dof_of_sum(np.maximum([self._of_span(way, gradients, span) for span in spans], 0), dofs)

    def _dof(self, gradients: Array, find: FindDof) -> Array:
        if self.design is not None:
            return self.design.of(gradients)
        if not self.is_corrected:
            return super().dof(gradients)
        dof, is_known = np.full(len(gradients), np.nan), ~np.isnan(self.of(gradients))
        if not len(gradients := gradients[is_known]):
            return dof
        found = self._one_way_dof(0, gradients, find)
        if self._has_two_ways:
            second = self._one_way_dof(1, gradients, find)
            found = two_way_dof(self._by_way(gradients), self.of(gradients), found, second)
        dof[is_known] = np.where(np.isnan(found), np.inf, found)
        return dof

    def dof(self, gradients: Array) -> Array:
        return self._dof(gradients, Leverage.dof)

    def dof_of_many(self, gradients: Array) -> Array:
        return self._dof(gradients, Leverage.dof_of_many)

    def _restrictions(self, gradients: Array) -> list[tuple[ModelPart, Array]]:
        """The models on which the gradients bear, each with a basis of the restrictions on it."""
        bases = [(part, _basis(gradients[:, part.span])) for part in self.models]
        return [(part, basis) for part, basis in bases if len(basis)]

    def model_matrix(self, gradients: Array) -> Array:
        """(estimates, estimates): their model-based covariance, with a dispersion of 1."""
        own = gradients[:, : self.spans[-1].stop]
        return own @ own.T

    def restricts_lone(self, gradients: Array) -> bool:
        """Whether some combination of them rests on a single cluster."""
        return any(
            np.linalg.norm(basis @ leverage.alone[0].T, 2) ** 2 > NEGLIGIBLE
            for part, basis in self._restrictions(gradients)
            for leverage in part.leverages
            if len(leverage.alone[0])
        )

    def check_restrictions(self, gradients: Array) -> None:
        wanted, basis = len(_basis(gradients[:, : self.spans[-1].stop])), _basis(gradients)
        is_lone = not self.is_vetted and self.restricts_lone(gradients)
        self._require_rank(self.for_averages.matrix(basis), wanted, is_lone=is_lone)

    def _require_rank(self, matrix: Array, wanted: int, *, is_lone: bool) -> None:
        """`matrix` is the covariance of a basis of the restrictions."""
        variances = np.linalg.eigvalsh(matrix)
        rank = int(np.sum(variances > 1e-10 * variances.max(initial=0)))
        if self.clusters is not None and not self._has_two_ways:  # their scores sum to zero, which CR2 hides
            rank = min(rank, self.clusters - 1)
        if is_lone or (rank < wanted and self.clusters is not None):
            raise self._too_few(wanted)

    def wishart_dof(self, gradients: Array) -> Array:
        """(ways,): of the covariance of the restrictions."""
        each = [[own.joint_dof(basis) for own in part.leverages] for part, basis in self._restrictions(gradients)]
        return np.min(each, axis=0)

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float | None]:
        if self.design is not None:
            return self.design.joint_test(gradients, rank)
        if not self.is_corrected:
            return 1.0, self.residual_dof
        return self._hotelling(self.wishart_dof(gradients), gradients, rank)

    def _meat_products(self, gradients: Array) -> Sequence[Array]:
        return [gradients @ meat @ gradients.T for meat in self.meats]

    def _hotelling(self, by_way: Array, gradients: Array, rank: int) -> tuple[float, float]:
        """From the degrees of freedom of each way's Wishart distribution."""
        wishart = float(by_way[0])
        if len(by_way) > 1:  # each way's variance, on average over the restrictions, as a share of the whole
            inverse = np.linalg.pinv(self.matrix(gradients), 1e-10, hermitian=True)
            shares = np.array([np.vdot(inverse, own) / rank for own in self._meat_products(gradients)])
            wishart = float(two_way_dof(shares, np.ones(()), *by_way))
        if wishart - rank + 1 <= 0:
            raise self._too_few(rank)
        return (wishart - rank + 1) / wishart, wishart - rank + 1  # Hotelling's T² as F

    def _too_few(self, restrictions: int) -> SlopewiseError:
        if self.design is not None:
            return too_many(restrictions, self.residual_dof or 0)
        units = "rows" if self.clusters is None else "clusters"
        count = "" if self.clusters is None else f" ({self.clusters:,} in all)"
        return SlopewiseError(
            f"The joint test has {counted(restrictions, 'restriction')}, and too few {units}{count} bear on them to "
            "tell their covariance. Test fewer at once."
        )
