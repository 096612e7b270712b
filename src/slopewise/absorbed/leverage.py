"""The leverage of clusters in a model with fixed effects. `sampling/leverage.py` has the definitions.

They are taken here in the space of each cluster's rows, which holds no matrix as wide as the effects.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.absorbed.hat_blocks import USE_CR1, HatBlocks, by_row
from slopewise.absorbed.information import CHUNK_NUMBERS, Information, dense
from slopewise.arrays import Array
from slopewise.sampling.leverage import MeatMoments, inflation
from slopewise.sampling.members import EXACT_UNITS, LITTLE_LEVERAGE

_AMPLE_DOF = 500  # even half of this would widen the limits by under 0.25%
_BRIDGE_SEARCH, _MOST_BRIDGES = 5e6, 200  # rows times levels after the largest factor; and clusters
_SUSPECT = 0.25  # leverage in X, from which a cluster may settle some coefficient alone


def require_leverages(
    information: Information, job: str = "For CR2, HC2 or HC3, the model", remedy: str = USE_CR1
) -> None:
    levels = information.effects.rest - len(information.effects.dummies.spans[1:])  # each has one to spare
    limits.LEVERAGED_LEVELS.check(levels, job, remedy)


@dataclass(frozen=True, eq=False)
class Units:
    """One division into clusters of the rows that inform a fit."""

    information: Information
    codes: Array  # (rows,): each one's cluster
    count: int  # of the values that the codes can take
    sampling_weights: Array | None = None  # (rows,)
    copies: Array | None = None  # (rows,): where each is a unit, how many identical ones it stands for

    @functools.cached_property
    def present(self) -> int:
        return int(np.count_nonzero(np.bincount(self.codes)))

    @functools.cached_property
    def _root(self) -> Array:
        return np.sqrt(self.information.effects.weights)

    def _sum(self, values: Array) -> Array:
        return np.bincount(self.codes, values, self.count)

    def totals(self, values: Array) -> tuple[Array, Any]:
        """[within D]'v in each cluster: (rows,) to (clusters, slopes) and a sparse (clusters, effects)."""
        membership = by_row(values[:, None], self.codes[:, None], self.count).T
        return membership @ self.information.within, membership.tocsr() @ self.information.effects.dummies.matrix

    # The directions that one cluster settles alone.

    @functools.cached_property
    def owners(self) -> Array:
        """(effects,): the cluster that holds all of a group, or -1."""
        labels = self.codes if self.copies is None else np.where(self.copies == 1, self.codes, -1)
        return self.information.effects.dummies.owners(labels)

    def _beside_own_effects(self, directions: Array) -> Array:
        """(parameters,), less the parts along the effects that clusters have of their own."""
        information, effects, directions = self.information, self.information.effects, directions.copy()
        for span in effects.dummies.spans:
            if (is_own := self.owners[span] >= 0).any():
                means = effects.dummies.sums(information.changes(directions) * effects.weights) * effects.reciprocals
                directions[information.slopes :][span] -= means[span] * is_own
        return directions

    @functools.cached_property
    def lone_directions(self) -> tuple[Array, Array]:
        """The other such directions, (parameters, directions); and their clusters."""
        information, effects = self.information, self.information.effects
        found, owners = [np.empty((information.slopes + effects.dummies.size, 0))], list[int]()
        for cluster in np.flatnonzero(self._sum(information.slope_leverages) > _SUSPECT):
            is_inside = self.codes == cluster
            inside = information.within[is_inside] @ information.root * self._root[is_inside, None]
            largest = np.linalg.norm(inside, 2) ** 2
            if largest < _SUSPECT or (self.copies is not None and self.copies[is_inside][0] > 1):
                continue
            without = Information.of(
                effects.dummies, effects.weights * ~is_inside, information.within, information.kept
            )
            # What the other clusters know of each combination of the slopes, as a share.
            root = information.root[:, information.kept]
            shares, combinations = np.linalg.eigh(root.T @ without.gram @ root)
            lost = root @ combinations[:, np.abs(shares) < 1e-7]
            if not lost.size:
                continue
            lone = np.column_stack(
                [self._beside_own_effects(own) for own in np.vstack([lost, -without.explained @ lost]).T]
            )
            _, sizes, rotation = np.linalg.svd((information.changes(lone) * self._root[:, None])[is_inside], False)
            is_real = sizes > 1e-7 * sizes.max()
            found.append(information.original(lone @ (rotation[is_real].T / sizes[is_real])))
            owners += [int(cluster)] * int(is_real.sum())
        bridges, parts = self._bridges(owners)
        for cluster in bridges[:_MOST_BRIDGES]:
            own = np.where(self.codes == cluster, parts, 0)
            direction = information.solve(information.sums(own * self._root / np.linalg.norm(own)))
            found.append(information.original(direction)[:, None])
            owners.append(cluster)
        return np.hstack(found), np.array(owners, dtype=np.intp)

    def _bridges(self, known: list[int]) -> tuple[Array, Array]:
        """The clusters, beyond those `known`, that alone connect some groups to the others.

        With them comes (rows,): in each, a change that the effects can make there and nowhere else.
        """
        information, effects, size = self.information, self.information.effects, len(self.codes)
        is_by_row, rng = self.present == size, np.random.default_rng(0)
        if not effects.rest or (not is_by_row and size * effects.rest > _BRIDGE_SEARCH):
            return np.empty(0, dtype=np.intp), np.empty(0)
        own_factors = np.sum([self._sum(self.owners[places] >= 0) > 0 for places in effects.dummies.places], axis=0)
        if is_by_row:  # such a row fits any outcome exactly
            noise = rng.standard_normal(size) / self._root
            residuals = (noise - effects.dummies.times(effects.regress(noise))) * self._root
            parts = (np.abs(residuals) < 1e-10) * (1.0 if self.copies is None else self.copies == 1)
            is_bridge = (self._sum(parts) > 0) & (own_factors == 0)
        else:
            trial = np.pad(rng.standard_normal(effects.dummies.size), (information.slopes, 0))
            vector, parts = information.changes(self._beside_own_effects(trial)) * self._root, np.zeros(size)
            rows, blocks = self._blocks
            if blocks is not None:
                parts[rows] = blocks.corrected(vector[rows], 1e-8)[1]
            is_bridge = (self._sum(parts**2) > 1e-9 * self._sum(effects.weights)) & (own_factors < 2)
        return np.setdiff1d(np.flatnonzero(is_bridge), known).astype(np.intp), parts

    @functools.cached_property
    def lone_clusters(self) -> Array:
        return np.union1d(self.owners[self.owners >= 0], self.lone_directions[1])

    def lone_variances(self, gradients: Array, is_counted: Array | None = None) -> Array:
        """(estimates,): the model-based variance that single clusters settle, among those counted, (clusters,)."""
        effects, (directions, owners) = self.information.effects, self.lone_directions
        reciprocals = np.where(self.owners >= 0, effects.reciprocals, 0)
        if is_counted is not None:
            reciprocals, directions = reciprocals * is_counted[self.owners], directions[:, is_counted[owners]]
        squares = gradients[:, self.information.slopes :] ** 2 * reciprocals
        in_effects = np.max([squares[:, span].sum(axis=1) for span in effects.dummies.spans], axis=0)
        return in_effects + np.square(gradients @ directions).sum(axis=1)

    # Bell and McCaffrey's correction.

    @functools.cached_property
    def _blocks(self) -> tuple[Array, HatBlocks | None]:
        """The rows of the clusters whose leverage matters, and their blocks."""
        information, effects = self.information, self.information.effects
        require_leverages(information)
        rows = np.arange(len(self.codes))
        if self.present > EXACT_UNITS:
            own = np.where(self.owners >= 0, effects.reciprocals, 0)[effects.dummies.places[0]] * effects.weights
            rows = np.flatnonzero((self._sum(information.leverages - own) > LITTLE_LEVERAGE)[self.codes])
        return rows, HatBlocks(information, rows, self.codes[rows], self.owners >= 0) if len(rows) else None

    def _corrected(self, vector: Array) -> Array:
        """(I - H_gg)^(-1/2) v, for (rows,) with no part along the first factor's groups that are within a cluster."""
        if self.present == len(self.codes):
            require_leverages(self.information)
            return vector * inflation(self.information.leverages / (1 if self.copies is None else self.copies))
        (rows, blocks), found = self._blocks, vector.copy()
        if blocks is not None:
            found[rows] = blocks.corrected(vector[rows], 1e-10 if self.present <= EXACT_UNITS else 1e-4)[0]
        return found

    def corrected_scores(self, scores: Array) -> Array:
        """(rows,) to (rows,)."""
        return self._corrected(scores / self._root) * self._root

    # Degrees of freedom.

    def _crossed(self, left: tuple[Array, Any], right: tuple[Array, Any]) -> Array:
        """A H⁻ B', for two of what `totals` gives."""
        information, effects = self.information, self.information.effects
        first = (
            left[1][:, : effects.first].multiply(effects.reciprocals[: effects.first]) @ right[1][:, : effects.first].T
        )
        one, other = (
            dense(own[:, effects.first :]) - dense(own[:, : effects.first] @ effects.means) for _, own in (left, right)
        )
        return left[0] @ information.inverse @ right[0].T + dense(first) + one @ effects.solver.solve(other.T)

    def _shrinkage(self, corrected: Array, chosen: Array) -> Array:
        """What the fit takes off the covariance of the terms of the `chosen` clusters.

        `corrected` is (restrictions, rows), and the result (restrictions, chosen, restrictions, chosen).
        """
        from scipy.sparse import vstack

        def totals(factor: Array) -> tuple[Array, Any]:
            each = [self.totals(own * factor) for own in corrected]
            return np.vstack([own[chosen] for own, _ in each]), vstack([own[chosen] for _, own in each], "csr")

        plain, shape, information = totals(self._root), (len(corrected), len(chosen)) * 2, self.information
        if self.sampling_weights is None:
            return self._crossed(plain, plain).reshape(shape)
        mixed = self._crossed(plain, totals(self._root * self.sampling_weights))
        found, working = mixed + mixed.T, (information.effects.weights * self.sampling_weights)[:, None]
        step = max(1, CHUNK_NUMBERS // len(self.codes))
        for start in range(0, len(found), step):
            own = slice(start, start + step)
            fitted = information.changes(information.solve(np.hstack([plain[0][own], dense(plain[1][own])]).T))
            again = information.solve(information.sums(fitted * working))
            found[:, own] -= plain[0] @ again[: information.slopes] + plain[1] @ again[information.slopes :]
        return found.reshape(shape)

    def _squares(self, vectors: Array) -> Array:
        """(restrictions, rows) to (clusters, restrictions, restrictions): their working products in each."""
        weighted = vectors if self.sampling_weights is None else vectors * self.sampling_weights
        return np.moveaxis(np.array([[self._sum(one * other) for other in vectors] for one in weighted]), -1, 0)

    def _terms(self, directions: Array) -> tuple[Array, Array]:
        """For (parameters, restrictions): the (restrictions, rows) weights on residuals, and the (clusters,) copies."""
        information, first = self.information, self.information.effects.first
        # The first factor's own directions are at right angles to the others', once those are within its groups.
        directions, within = directions.copy(), information.effects.means @ directions[information.slopes + first :]
        is_own = self.owners[:first] >= 0
        directions[information.slopes :][:first][is_own] = -within[is_own]
        own = information.changes(directions).T
        copies = np.ones(self.count)
        if self.copies is not None:
            copies[self.codes] = self.copies
        return own * (self._root if self.copies is None else self._root / np.sqrt(self.copies)), copies

    def _covarying(self, vectors: Array, squares: Array) -> tuple[Array, Array]:
        """The clusters that are taken to covary, and their `_shrinkage`. It corrects their `squares` in place.

        Past some size, they are only those that bear most on the restrictions.
        """
        sizes = np.einsum("gss->gs", squares)
        order = np.argsort(-(sizes / (sizes.sum(axis=0) + 1e-300)).sum(axis=1), kind="stable")
        chosen = order[: min(self.present, EXACT_UNITS, max(50, 3 * EXACT_UNITS // len(vectors)))]
        corrected = np.array([self._corrected(vector) for vector in vectors])
        squares[chosen] = self._squares(corrected)[chosen]
        return chosen, self._shrinkage(corrected, chosen)

    def dof(self, directions: Array) -> float:
        """Of the Wishart distribution for the restrictions with these (parameters, restrictions); of t, for one."""
        vectors, copies = self._terms(directions)
        if not (squares := self._squares(vectors)).any():
            return np.inf
        if self.present > EXACT_UNITS and (rough := _wishart(squares, copies)) > _AMPLE_DOF:
            return rough
        return _wishart(squares, copies, *self._covarying(vectors, squares))

    def meat_moments(self, directions: Array) -> MeatMoments | None:
        """Of the estimates with these (parameters, coordinates). None if not every cluster can be taken to covary."""
        width = directions.shape[1]
        if self.present > min(EXACT_UNITS, 3 * EXACT_UNITS // width) or len(self.codes) * width**2 > 2e8:
            return None
        vectors, copies = self._terms(directions)
        chosen, shrinkage = self._covarying(vectors, squares := self._squares(vectors))
        crossed = np.einsum("igkh,jglh->ikjl", shrinkage, shrinkage, optimize=True)
        return MeatMoments.of(squares[chosen], copies[chosen], np.einsum("sgtg->gst", shrinkage), crossed)

    def meat_bound(self, directions: Array) -> tuple[Array, Array]:
        """For the same: the meat's expectation, and `Leverage.bound` with traces for the largest eigenvalues."""
        vectors, copies = self._terms(directions)
        root = 1 if self.sampling_weights is None else np.sqrt(self.sampling_weights)
        plain, corrected = vectors * root, np.array([self._corrected(vector) for vector in vectors]) * root
        traces = self._sum(np.square(corrected).sum(axis=0))
        return (plain * copies[self.codes]) @ plain.T, (corrected * (traces * copies)[self.codes]) @ corrected.T

    @functools.cached_property
    def dof_of_slopes(self) -> Array:
        """(slopes,)."""
        information, found = self.information, np.full(self.information.slopes, np.inf)
        for slope in information.kept:
            found[slope] = self.dof(
                np.pad(information.inverse[:, [slope]], [(0, information.effects.dummies.size), (0, 0)])
            )
        return found

    @functools.cached_property
    def dof_of_effects(self) -> Array:
        """(effects,): one less than the number of equal clusters that would tell as much of each."""
        effects = self.information.effects
        weights = effects.weights * (1 if self.sampling_weights is None else self.sampling_weights)
        cells = self.totals(weights if self.copies is None else weights / np.sqrt(self.copies))[1]
        squares = np.bincount(cells.indices, cells.data**2, effects.dummies.size)
        return np.maximum(effects.dummies.sums(weights) ** 2 / (squares + 1e-300) - 1, 1)


def _wishart(squares: Array, copies: Array, chosen: Array | None = None, shrinkage: Array | None = None) -> float:
    """Pustejovsky and Tipton's (2018) equation 13, where M_gh is `squares[g]` if g is h, less `shrinkage`."""
    expected = np.tensordot(copies, squares, 1)
    if shrinkage is not None:
        expected = expected - np.einsum("sgtg->st", shrinkage)
    values, vectors = np.linalg.eigh((expected + expected.T) / 2)
    if values.min() <= 0:
        return 0.0
    root = vectors / np.sqrt(values)
    squares = root.T @ squares @ root
    total = copies @ (np.einsum("gst,gts->g", squares, squares) + np.einsum("gss->g", squares) ** 2)
    if shrinkage is not None:
        shrinkage = np.einsum("sa,sgth,tb->ghab", root, shrinkage, root, optimize=True)
        own, squares = np.einsum("ggab->gab", shrinkage), squares[chosen]
        total -= 2 * (np.einsum("gab,gba->", squares, own) + np.einsum("gaa,gbb->", squares, own))
        total += np.einsum("ghab,ghba->", shrinkage, shrinkage) + np.square(np.einsum("ghaa->gh", shrinkage)).sum()
    return float(len(root) * (len(root) + 1) / total)
