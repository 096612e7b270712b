"""Adaptive Gauss-Hermite quadrature, for one grouping (Pinheiro and Bates 1995).

A group's points are its mode plus R z, where R R' is the inverse of its block of H and z are the nodes of the rule.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.mixed.laplace import Laplace
from slopewise.mixed.layers import weighted_sums
from slopewise.mixed.modes import Posterior
from slopewise.mixed.outcomes import Conditional
from slopewise.runtime.parallel import ordered_map

_NUMBERS_AT_ONCE = 120_000  # nodes times rows
_SHARPEST = 1e4  # a group's curvature, past which Louis's difference of two large numbers loses too many digits


class Rule(NamedTuple):
    nodes: Array  # (nodes, layers)
    log_weights: Array  # (nodes,): over the standard normal density there


@functools.cache
def rule_of(points: int, dimensions: int) -> Rule:
    """The product rule. With several dimensions most of it lies in corners that weigh nothing, and is left out."""
    from scipy.special import roots_hermitenorm

    line, weights = roots_hermitenorm(points)
    logs = np.log(np.maximum(weights / weights.sum(), 1e-300))
    # The reach grows with the points, so that a finer rule also tests what a coarser one left out.
    least = -600.0 if dimensions == 1 else dimensions * logs.max() - 10 - 1.2 * points
    nodes, totals = np.empty((1, 0)), np.zeros(1)
    for left in reversed(range(dimensions)):
        old, new = np.nonzero(totals[:, None] + logs + left * logs.max() > least)
        nodes, totals = np.column_stack([nodes[old], line[new]]), totals[old] + logs[new]
    return Rule(nodes, totals - math.log(np.exp(totals).sum()) + (nodes**2).sum(axis=1) / 2)


class _Run(NamedTuple):
    """Whole groups that are integrated at once."""

    groups: slice
    rows: slice


class _Integrals(NamedTuple):
    """Of a run. Apart from `value` and `information`, they are posterior means."""

    value: float
    information: Array | float  # (parameters, parameters), or 0 if it was not asked for
    score: Array  # (rows,)
    ancillary_score: Array  # (ancillaries, rows)
    score_by_node: Array  # (layers, rows)
    node: Array  # (layers, groups)
    node_by_node: Array  # (layers, layers, groups)


@dataclass(frozen=True, eq=False)
class Quadrature(Laplace):
    points: int
    is_converged: bool  # there are so many points that their moving with the parameters makes no difference

    @cached_property
    def _loadings(self) -> Array:
        """(layers, rows)."""
        return np.array([np.broadcast_to(own, self.modes.rows.eta.shape) for own in self.modes.loadings.values])

    @cached_property
    def _roots(self) -> Array:
        """(layers, layers, groups): R."""
        grouping, a, weights = self.modes.model.grouping, self.modes.loadings.values, self.modes.rows.curvature
        blocks = np.array([[weighted_sums(grouping, one * other, weights) for other in a] for one in a])
        if len(a) == 1:
            return 1 / np.sqrt(1 + blocks)
        return np.linalg.inv(np.linalg.cholesky(blocks.T + np.eye(len(a)))).T

    @property
    def _takes_louis(self) -> bool:
        return self.is_converged and self._roots.diagonal().min() ** -2 < _SHARPEST

    def _runs(self, nodes: int) -> Iterator[_Run]:
        grouping = self.modes.model.grouping
        bounds = np.append(grouping.starts, len(grouping.codes))
        firsts = np.unique(grouping.starts * nodes // _NUMBERS_AT_ONCE, return_index=True)[1].tolist()
        for first, stop in zip(firsts, [*firsts[1:], grouping.count], strict=True):
            yield _Run(slice(first, stop), slice(bounds[first], bounds[stop]))

    def _integrate(self, run: _Run) -> _Integrals:
        modes, grouping = self.modes, self.modes.model.grouping
        nodes, log_weights = rule_of(self.points, len(self._loadings))
        sizes, starts = grouping.sizes[run.groups], grouping.starts[run.groups] - run.rows.start
        roots = self._roots[..., run.groups]
        effects = modes.effects.reshape(len(roots), 1, -1)[..., run.groups] + nodes @ roots  # (layers, nodes, groups)
        reach = np.einsum("ir,ijr->jr", self._loadings[:, run.rows], roots.repeat(sizes, axis=-1))
        rows = modes.model.conditional(modes.rows.eta[run.rows] + np.dot(nodes, reach), self.theta, run.rows)
        heights = np.add.reduceat(rows.value, starts, axis=-1) - (effects**2).sum(axis=0) / 2 + log_weights[:, None]
        tops = heights.max(axis=0)
        shares = np.exp(heights - tops)  # (nodes, groups)
        totals = shares.sum(axis=0)
        shares /= totals
        row_shares = shares.repeat(sizes, axis=-1)
        scores = row_shares * rows.score
        return _Integrals(
            float((tops + np.log(totals)).sum()),
            self._louis(run, rows, effects, shares, row_shares) if self._takes_louis else 0.0,
            scores.sum(axis=0),
            (rows.in_ancillaries(0) * row_shares).sum(axis=1),
            nodes.T @ scores,
            nodes.T @ shares,
            (nodes.T[:, None] * nodes.T) @ shares,
        )

    def _louis(self, run: _Run, rows: Conditional, effects: Array, shares: Array, row_shares: Array) -> Array:
        """The information if the effects were known, less the variance of the score then (Louis 1982)."""
        model, grouping = self.modes.model, self.modes.model.grouping
        sizes, starts = grouping.sizes[run.groups], grouping.starts[run.groups] - run.rows.start
        coefficients, ancillaries, variances = model.coefficients, model.ancillaries, model.variances
        x, row_effects = model.columns[:, run.rows], effects.repeat(sizes, axis=-1)
        moving = np.array([  # (entries, nodes, rows): the derivatives of eta in the roots
            row_effects[entry.layer] * (entry.column if len(entry.column) == 1 else entry.column[run.rows])
            for entry in model.entries
        ])  # fmt: skip
        weights, crosses = row_shares * rows.curvature, -rows.in_ancillaries(1) * row_shares
        weighted = moving * weights
        known = np.zeros((model.size, model.size))
        known[coefficients, coefficients] = x * weights.sum(axis=0) @ x.T
        known[ancillaries, coefficients] = crosses.sum(axis=1) @ x.T
        known[ancillaries, ancillaries] = rows.ancillary_information(row_shares)
        known[variances, coefficients] = weighted.sum(axis=1) @ x.T
        known[variances, ancillaries] = np.tensordot(moving, crosses, ((1, 2), (1, 2)))
        known[variances, variances] = np.tensordot(moving, weighted, ((1, 2), (1, 2)))

        def by_group(values: Array) -> Array:
            return np.add.reduceat(values, starts, axis=-1)

        scores = np.array(  # (parameters, nodes, groups)
            [by_group(rows.score * column) for column in x]
            + list(by_group(rows.in_ancillaries(0)))
            + list(by_group(rows.score * moving))
        )
        deviations = ((scores - (scores * shares).sum(axis=1, keepdims=True)) * np.sqrt(shares)).reshape(model.size, -1)
        return np.tril(known) + np.tril(known, -1).T - deviations @ deviations.T

    @cached_property
    def _integrals(self) -> _Integrals:
        runs = list(self._runs(len(rule_of(self.points, len(self._roots)).nodes)))
        values, informations, *means = zip(*ordered_map(self._integrate, runs), strict=True)
        return _Integrals(sum(values), sum(informations), *(np.concatenate(own, axis=-1) for own in means))

    @cached_property
    def value(self) -> float:
        return self._integrals.value - self.modes.curvature.log_determinant / 2

    def posterior(self) -> Posterior:
        found, roots, a = self._integrals, self._roots, self._loadings
        grouping, modes = self.modes.model.grouping, self.modes.effects.reshape(len(a), -1)
        slope = grouping.sums(a * found.score) - modes - np.einsum("ijg,jg->ig", roots, found.node)
        slope_by_node = grouping.sums(a[:, None] * found.score_by_node) - modes[:, None] * found.node
        slope_by_node -= np.einsum("ijg,jkg->ikg", roots, found.node_by_node)
        # Back through the Cholesky factor (Murray 2016). By Stein's lemma, `inner` is 0 for an exact integral.
        inner = np.tril(np.einsum("kig,kjg->gij", slope_by_node, roots) + np.eye(len(a)))
        inner += np.tril(inner, -1).transpose(0, 2, 1)
        spread = np.einsum("ijg,gjk,lkg->ilg", roots, inner, roots)

        def times_own(matrices: Array, vectors: Array) -> list[Array]:
            return list(np.einsum("ijr,jr->ir", grouping.by_row(matrices), vectors))

        by_offset = times_own(roots, found.score_by_node)
        return Posterior(found.score, found.ancillary_score, by_offset, slope.ravel(), times_own(spread, a))

    def rough_information(self) -> Array:
        return np.asarray(self._integrals.information) if self._takes_louis else super().rough_information()

    def information(self) -> Array:
        return self.rough_information() if self._takes_louis else super().information()
