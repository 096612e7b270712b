"""The most likely random effects at given parameters, and how the likelihood around them moves with those.

With h(u) the log likelihood of the rows less u'u / 2, Laplace's approximation is h - log|H| / 2 at the mode of h.
Quadrature refines it at points that are placed by the mode and by H. Both therefore depend on the parameters directly,
through the mode and through H, and `row_gradients` follows all three ways back in one pass (Kristensen et al. 2016).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.mixed.curvature import Curvature
from slopewise.mixed.layers import Loadings, weighted_sums
from slopewise.mixed.outcomes import Conditional
from slopewise.mixed.standardised import Standardised

_MOST_STEPS = 200


class Posterior(NamedTuple):
    """Means over the effects, given the outcomes. Laplace's method puts all of the weight on the mode."""

    score: Array  # (rows,)
    ancillary_score: Array  # (ancillaries, rows)
    score_by_offset: Sequence[Array] | None  # (rows,) for each layer: of the score times the effect less its mode
    slope: Array  # (effects,): of the gradient of h
    spread: Sequence[Array]  # (rows,) for each layer: B a, where a change dH of H changes the value by -trace(B dH) / 2


class RowGradients(NamedTuple):
    """Each row's part of the gradient. Summed over whole groups, the parts are those groups' scores."""

    in_eta: Array  # (rows,)
    in_ancillaries: Array  # (ancillaries, rows)
    in_loadings: Sequence[Array]  # (rows,) for each layer


@dataclass(frozen=True, eq=False)
class Modes:
    model: Standardised
    theta: Array  # (parameters,)
    effects: Array  # (effects,)
    rows: Conditional
    curvature: Curvature

    @property
    def loadings(self) -> Loadings:
        return self.curvature.loadings

    @cached_property
    def slope(self) -> Array:
        """(effects,): the gradient of h, which is 0 but for the search's tolerance."""
        return self.loadings.sums(self.rows.score) - self.effects

    @cached_property
    def by_layer(self) -> list[Array]:
        return self.loadings.by_layer(self.effects)

    @property
    def laplace_value(self) -> float:
        return _height(self.rows, self.effects) - self.curvature.log_determinant / 2

    def laplace_posterior(self) -> Posterior:
        spread = self.curvature.inverse_times_loadings()
        return Posterior(self.rows.score, self.rows.in_ancillaries(0), None, self.slope, spread)

    def row_gradients(self, posterior: Posterior) -> RowGradients:
        rows, loadings = self.rows, self.loadings
        half_leverage = 0.5 * loadings.dot(posterior.spread)
        through_curvature = rows.third_derivative() * half_leverage
        # The mode solves slope = 0, so what the value gains from a move of the mode passes back through H.
        pulls = loadings.by_layer(self.curvature.solve(posterior.slope + loadings.sums(through_curvature)))
        pull = loadings.dot(pulls)
        in_eta = posterior.score + through_curvature - rows.curvature * pull
        in_loadings = [
            in_eta * effect + rows.score * own_pull - rows.curvature * spread
            for effect, own_pull, spread in zip(self.by_layer, pulls, posterior.spread, strict=True)
        ]
        if posterior.score_by_offset is not None:
            in_loadings = [own + more for own, more in zip(in_loadings, posterior.score_by_offset, strict=True)]
        in_ancillaries = posterior.ancillary_score
        if len(in_ancillaries):
            in_ancillaries = in_ancillaries + rows.in_ancillaries(1) * pull + rows.in_ancillaries(2) * half_leverage
        return RowGradients(in_eta, in_ancillaries, in_loadings)

    def gradient(self, parts: RowGradients) -> Array:
        """(parameters,)."""
        in_roots = [_dot(entry.column, parts.in_loadings[entry.layer]) for entry in self.model.entries]
        return np.concatenate([self.model.columns @ parts.in_eta, parts.in_ancillaries.sum(axis=1), in_roots])

    @cached_property
    def entry_columns(self) -> Array:
        """(entries, rows): the derivative of eta in each entry of the roots, with the effects held."""
        return np.array([entry.column * self.by_layer[entry.layer] for entry in self.model.entries])

    @cached_property
    def entry_scores(self) -> Array:
        """(entries, effects): the derivative of the gradient of h in each, with eta held."""
        found = np.zeros((len(self.model.entries), len(self.effects)))
        for own, entry in zip(found, self.model.entries, strict=True):
            layer = self.model.layers[entry.layer]
            own[layer.span] = weighted_sums(layer.grouping, entry.column, self.rows.score)
        return found

    def crosses(self) -> Array:
        """(coefficients and ancillaries, rows): minus the derivative of each row's score."""
        weighted = self.model.columns * self.rows.curvature
        return np.vstack([weighted, -self.rows.in_ancillaries(1)]) if len(self.rows.ancillaries) else weighted

    @cached_property
    def _with_effects(self) -> Array:
        return self.loadings.sums(self.crosses())

    @cached_property
    def absorbed(self) -> Array:
        """(coefficients and ancillaries, effects): how far the modes move against a change of each."""
        return self.curvature.solve(self._with_effects)

    @cached_property
    def fixed_information(self) -> Array:
        """Of the coefficients and ancillaries, with the modes following them: X' inverse(V) X in a linear model."""
        return self.rows.information(self.model.columns) - self._with_effects @ self.absorbed.T

    @cached_property
    def derivatives(self) -> Array:
        """(parameters, effects): of the modes."""
        in_roots = self.entry_scores - self.loadings.sums(self.entry_columns * self.rows.curvature)
        return np.vstack([-self.absorbed, self.curvature.solve(in_roots)])

    @cached_property
    def _location_scores(self) -> list[Array]:
        """(locations, groups) for each entry: its column of z times inverse(V) X, summed by group."""
        model = self.model
        left = self.crosses()[model.locations]
        left -= self.rows.curvature * self.loadings.times(self.absorbed[model.locations])
        return [weighted_sums(model.layers[entry.layer].grouping, entry.column, left) for entry in model.entries]

    def information_changes(self) -> Array:
        """(entries, locations, locations): the derivative of `fixed_information` in each, with curvatures held."""
        model, found = self.model, []
        for entry, scores in zip(model.entries, self._location_scores, strict=True):
            half = scores @ self.absorbed[model.locations, model.layers[entry.layer].span].T
            found.append(-half - half.T)
        return np.array(found)

    def variance_change_on_locations(self, direction: Array) -> Array:
        """(locations, rows): dV inverse(V) X, for a change (entries,) of the roots."""
        model, absorbed = self.model, self.absorbed[self.model.locations]
        scores = np.zeros(absorbed.shape)
        for entry, size, own in zip(model.entries, direction, self._location_scores, strict=True):
            scores[:, model.layers[entry.layer].span] += size * own
        changed = model.loadings(np.concatenate([np.zeros(model.variances.start), direction]))
        return changed.times(absorbed) + self.loadings.times(scores)


def _dot(column: Array, values: Array) -> float:
    """Of (rows|1,) and (rows,)."""
    return float(column[0] * values.sum() if len(column) == 1 else column @ values)


def _height(rows: Conditional, effects: Array) -> float:
    """h, at the (effects,) that gave those rows."""
    return float(rows.value.sum() - effects @ effects / 2)


def find_modes(model: Standardised, theta: Array, effects: Array, tolerance: float) -> Modes | None:
    """By Newton's method from `effects`, until no step would be longer than `tolerance`. None if that fails.

    h is concave, so halving a step that overshoots is all the care that is needed.
    """
    loadings, fixed = model.loadings(theta), model.fixed_part(theta)
    rows, previous = model.conditional(fixed + loadings.times(effects), theta), math.inf
    for _ in range(_MOST_STEPS):
        modes = Modes(model, theta, effects, rows, Curvature(model.structure, loadings, rows.curvature))
        if tolerance == math.inf:
            return modes
        step = modes.curvature.solve(modes.slope)
        change, height = loadings.times(step), _height(rows, effects)
        moved = max(change.max(), -change.min(), np.abs(step).max())
        if not math.isfinite(moved + height):
            return None
        if moved < tolerance or previous * 0.9 < moved < 1e-6:  # the second is rounding error
            return modes
        previous = moved
        for halving in range(40):
            share = 0.5**halving
            trial = model.conditional(rows.eta + share * change, theta)
            if _height(trial, effects + share * step) >= height - 1e-12 * abs(height):
                break
        else:
            return None
        rows, effects = trial, effects + share * step
    return None
