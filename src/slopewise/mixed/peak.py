"""The fit of a mixed model, in the problem's own units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.families.base import Family
from slopewise.mixed.freedom import Freedom, linear_freedom, nonlinear_freedom
from slopewise.mixed.laplace import Laplace, variance_columns
from slopewise.mixed.layers import Grouping
from slopewise.mixed.linear import LinearMixed
from slopewise.mixed.quadrature import Quadrature
from slopewise.mixed.standardised import Standardised
from slopewise.runtime.parallel import numerics


@dataclass(frozen=True, eq=False)
class Peak:
    """Parameters are the coefficients, the ancillaries, and the lower triangle of each term's Cholesky root.

    Here `effects` are in the units of z, and run by term, then by group, then by column.
    """

    point: Laplace | LinearMixed
    standard_root: Array  # (parameters, coordinates): of the covariance of theta
    log_likelihood: float
    quadrature_error: float = 0.0  # how far the last added points moved the estimates, in standard errors

    @property
    def _model(self) -> Standardised:
        return self.point.modes.model

    @property
    def family(self) -> Family:
        return self._model.family

    @property
    def points(self) -> int:
        """Of quadrature, for each effect of a group. Laplace's method has one."""
        return self.point.points if isinstance(self.point, Quadrature) else 1

    @property
    def coefficient_count(self) -> int:
        return self._model.coefficients.stop

    @cached_property
    def _transform(self) -> Array:
        """(parameters, parameters). It also turns each column of a root so that its diagonal is not negative."""
        model, signs = self._model, np.ones(self._model.size)
        roots = model.roots(self.point.modes.theta)
        for place, entry in enumerate(model.entries, model.variances.start):
            signs[place] = -1 if roots[entry.term].diagonal()[model.layers[entry.layer].column] < 0 else 1
        return model.transform * signs

    @cached_property
    def parameters(self) -> Array:
        return self._model.shift + self._transform @ self.point.modes.theta

    @cached_property
    def root(self) -> Array:
        """(parameters, coordinates)."""
        return self._transform @ self.standard_root

    @property
    def roots(self) -> list[Array]:
        """(columns, columns) for each term."""
        return self._model.roots(self.parameters)

    @property
    def ranks(self) -> list[int]:
        return [int(root.any(axis=0).sum()) for root in self.roots]

    @cached_property
    def freedom(self) -> Freedom:
        with numerics():
            if isinstance(self.point, LinearMixed):
                width = self._model.coefficients.stop
                return linear_freedom(self.point, self.standard_root[width:, width:])
            return nonlinear_freedom(self.point.modes)

    def _in_units(self, theta: Array) -> list[Array]:
        """(columns, columns) for each term: from its standard effects to its own."""
        model = self._model
        return [model.unit * basis @ root for basis, root in zip(model.bases, model.roots(theta), strict=True)]

    @cached_property
    def _places(self) -> list[Array]:
        """(groups, columns) for each term: among the standard effects."""
        layers, every = self._model.layers, np.arange(self._model.structure.size)
        terms = range(len(self._model.bases))
        return [np.column_stack([every[layer.span] for layer in layers if layer.term == term]) for term in terms]

    def _from_standard(self, effects: Array, theta: Array) -> Array:
        """(..., effects), from the same."""
        pairs = zip(self._places, self._in_units(theta), strict=True)
        return np.concatenate(
            [(effects[..., places] @ root.T).reshape(*effects.shape[:-1], -1) for places, root in pairs], axis=-1
        )

    @cached_property
    def effects(self) -> Array:
        """(effects,): the conditional modes."""
        return self._from_standard(self.point.modes.effects, self.point.modes.theta)

    @cached_property
    def effect_derivatives(self) -> Array:
        """(effects, parameters)."""
        modes = self.point.modes
        with numerics():
            found = self._from_standard(modes.derivatives, modes.theta)
            for place in range(self._model.variances.start, self._model.size):
                found[place] += self._from_standard(modes.effects, np.eye(self._model.size)[place])
            return found.T @ np.linalg.inv(self._transform)

    def times_effect_covariance(self, vectors: Array) -> Array:
        """(effects, any): the effects' covariance, given the outcomes and the parameters, times the same shape."""
        modes, standard, start = self.point.modes, np.empty(vectors.shape[::-1]), 0
        with numerics():
            for places, root in zip(self._places, self._in_units(modes.theta), strict=True):
                standard[:, places] = vectors[start : start + places.size].T.reshape(-1, *places.shape) @ root
                start += places.size
            return self._from_standard(modes.curvature.solve(standard), modes.theta).T

    @property
    def effective_effects(self) -> float:
        """How many parameters the shrunken effects amount to: the sum of the rows' leverages in them."""
        modes = self.point.modes
        with numerics():
            return float(np.sum(modes.rows.curvature * modes.loadings.dot(modes.curvature.inverse_times_loadings())))

    def effect_errors(self, rng: np.random.Generator, count: int) -> Array:
        """(effects, draws): normal, with that covariance. Each is H⁻¹ times a draw whose covariance is H."""
        modes, found = self.point.modes, np.empty((len(self.effects), count))
        weights = np.sqrt(np.maximum(modes.rows.curvature, 0))
        with numerics():
            for span in spans(count, 1 + (1 << 20) // len(self._model.outcome)):
                size = span.stop - span.start
                noise = modes.loadings.sums(weights * rng.standard_normal((size, len(self._model.outcome))))
                noise += rng.standard_normal(noise.shape)
                found[:, span] = self._from_standard(modes.curvature.solve(noise), modes.theta).T
        return found

    def effect_covariance_at(self, first: Array, second: Array) -> Array:
        """Entries of that covariance. All three are (pairs,)."""
        widest = max(places.shape[1] for places in self._places)
        sources, factors = [], []  # (effects, widest): each effect is a sum of factors times standard effects
        for places, root in zip(self._places, self._in_units(self.point.modes.theta), strict=True):
            padding = (0, 0), (0, widest - len(root))
            sources.append(np.pad(places, padding, mode="edge").repeat(len(root), axis=0))
            factors.append(np.tile(np.pad(root, padding), (len(places), 1)))
        source, factor = np.vstack(sources), np.vstack(factors)
        left, right = np.broadcast_arrays(source[first][:, :, None], source[second][:, None, :])
        with numerics():
            entries = self.point.modes.curvature.inverse_at(left.ravel(), right.ravel()).reshape(left.shape)
        return np.einsum("pi,pij,pj->p", factor[first], entries, factor[second])

    def by_cluster(self, clusters: Array, count: int) -> tuple[Array, Array]:
        """The scores (clusters, parameters), and for leverages a rough information (clusters, parameters, parameters).

        `clusters` is (rows,), and each holds whole groups of every term.
        """
        model, modes = self._model, self.point.modes
        grouping = Grouping(clusters[model.order].astype(np.intp), count)
        with numerics():
            parts = self.point.row_gradients()
            in_roots = [entry.column * parts.in_loadings[entry.layer] for entry in model.entries]
            scores = _sums(grouping, np.vstack([model.columns * parts.in_eta, parts.in_ancillaries, *in_roots])).T
            information = np.zeros((count, model.size, model.size))
            # The rows and the effects are pseudo-observations, whose squares add up to the information.
            effect_clusters = Grouping(
                np.concatenate([each.grouping.parents(grouping) for each in model.layers]), count
            )
            is_ordered = model.locations.stop > model.coefficients.stop
            # How far each cut point acts on a row as a change of its linear predictor would.
            as_columns = -modes.rows.in_ancillaries(1) / (modes.rows.curvature + 1e-300)
            for span, columns in (
                (model.locations, np.vstack([model.columns, as_columns])[model.locations]),
                (model.variances, variance_columns(modes) / np.sqrt(2)),
            ):
                absorbed = modes.curvature.solve(modes.loadings.sums(columns * modes.rows.curvature))
                left = (columns - modes.loadings.times(absorbed)) * np.sqrt(modes.rows.curvature)
                information[:, span, span] = _grams(grouping, left) + _grams(effect_clusters, absorbed)
            own_scores = modes.rows.in_ancillaries(0) - (as_columns * modes.rows.score if is_ordered else 0)
            per_observation = own_scores if model.weights is None else own_scores / np.sqrt(model.weights)
            information[:, model.ancillaries, model.ancillaries] += _grams(grouping, per_observation)
            inverse = np.linalg.inv(self._transform)
            return scores @ inverse, inverse.T @ information @ inverse


def _sums(clusters: Grouping, values: Array) -> Array:
    """(any, rows) to (any, clusters). A cluster may have no rows."""
    return np.array([np.bincount(clusters.codes, own, clusters.count) for own in values]).reshape(-1, clusters.count)


def _grams(clusters: Grouping, columns: Array) -> Array:
    """(any, rows) to (clusters, any, any)."""
    found = np.empty((clusters.count, len(columns), len(columns)))
    for place, column in enumerate(columns):
        found[:, place, place:] = found[:, place:, place] = _sums(clusters, columns[place:] * column).T
    return found
