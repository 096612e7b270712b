"""The leverage of clusters in a model with fixed effects. `sampling/leverage.py` has the definitions.

They are taken here in the space of each cluster's rows, which holds no matrix as wide as the effects.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slopewise import limits
from slopewise.absorbed.clusters import Clusters
from slopewise.absorbed.effects import CHUNK_NUMBERS, dense
from slopewise.absorbed.hat_blocks import USE_CR1, HatBlocks
from slopewise.absorbed.information import Information, joined, weighted_gram
from slopewise.absorbed.lone import Lone
from slopewise.absorbed.members import Members
from slopewise.absorbed.parts import PART_ROWS, Sums
from slopewise.arrays import Array
from slopewise.data.block import runs
from slopewise.data.rows import add
from slopewise.runtime.parallel import ordered_map
from slopewise.sampling.leverage import MeatMoments, inflation
from slopewise.sampling.members import EXACT_UNITS, LITTLE_LEVERAGE

_AMPLE_DOF = 500  # even half of this would widen the limits by under 0.25%


def _weights_on_residuals(own: Members, directions: Array) -> Array:
    """(parameters, restrictions) to (rows, restrictions), scaled by the root of the curvature."""
    root = own.root if own.copies is None else own.root / np.sqrt(own.copies)
    return own.rows.changes(directions) * root[:, None]


def _products(own: Members, vectors: Array) -> Sums:
    """(rows, restrictions) to (clusters, restrictions, restrictions): their working products in each."""
    weighted = vectors if own.working is None else vectors * own.working[:, None]
    found = [own.sums(weighted * other[:, None]).pieces[0] for other in vectors.T]
    return Sums.of(own.count, found[0][0], np.stack([values for _, values in found], axis=-1))


def _squares(directions: Array, own: Members) -> Sums:
    """The diagonals of those: (parameters, estimates) to (clusters, estimates)."""
    weights = own.rows.weights if own.copies is None else own.rows.weights / own.copies
    changes = own.rows.changes(directions)
    return own.sums(np.square(changes, out=changes), weights * (1 if own.working is None else own.working))


class Corrector(NamedTuple):
    """Some whole clusters, and (I - H_gg)^(-1/2) times a vector over their rows.

    The vector has no part along the first factor's groups that are within a cluster.
    """

    members: Members
    times: Callable[[Array], Array] | None = None  # None where their leverage is too little to matter


def _of_rows(information: Information, own: Members) -> Corrector:
    """Where each is a unit."""
    leverages = own.rows.leverages(information) / (1 if own.copies is None else own.copies)
    return Corrector(own, functools.partial(np.multiply, inflation(leverages)))


def _corrected_scores(each: Corrector) -> tuple[Sums, Sums]:
    own = each.members
    return own.totals(own.scores if each.times is None else each.times(own.scores / own.root) * own.root)


def _corrected_weights(each: Corrector, directions: Array) -> Array:
    """As `_weights_on_residuals`."""
    found = _weights_on_residuals(each.members, directions)
    if each.times is None:
        return found
    signs = 1 if each.members.signs is None else each.members.signs
    return np.column_stack([each.times(vector * signs) * signs for vector in found.T])


def _by_lanczos(blocks: HatBlocks, tolerance: float, is_heavy: Array, vector: Array) -> Array:
    """It corrects the rows that are heavy, and leaves the others. All are (rows,)."""
    return np.where(is_heavy, blocks.corrected(vector * is_heavy, tolerance)[0], vector)


@dataclass(frozen=True, eq=False)
class Units(Clusters):
    @functools.cached_property
    def lone(self) -> Lone:
        return Lone.of(self)

    # Bell and McCaffrey's correction.

    @functools.cached_property
    def _is_heavy(self) -> Array:
        """(clusters,): those whose leverage matters."""
        if self.present <= EXACT_UNITS:
            return self.sizes > 0
        return self.slope_leverages + self.effect_leverages > LITTLE_LEVERAGE

    def _corrector(self, own: Members) -> Corrector:
        if self.is_by_row:
            return _of_rows(self.information, own)
        if not (is_heavy := self._is_heavy[own.codes]).any():
            return Corrector(own)
        blocks, tolerance = (
            HatBlocks(self.information, own, self.owners >= 0),
            1e-10 if self.present <= EXACT_UNITS else 1e-4,
        )
        return Corrector(own, functools.partial(_by_lanczos, blocks, tolerance, is_heavy))

    def _gathered(self, is_wanted: Array) -> list[Members]:
        """Of the clusters marked in (clusters,)."""
        each = self.gathered(is_wanted)
        if not self.is_by_row:
            limits.ABSORBED_LEVERAGES.check(self.leverage_numbers(each), "The clusters' leverage", USE_CR1)
        return each

    @functools.cached_property
    def _all_correctors(self) -> list[Corrector]:
        """Where there are few clusters, so that every estimate needs them all."""
        return list(ordered_map(self._corrector, self._gathered(self.sizes > 0)))

    def _over(self, is_wanted: Array, visit: Callable[[Corrector], Any]) -> Any:
        """Its sum, over parts that hold at least the clusters marked in (clusters,)."""
        if self.present <= EXACT_UNITS:
            return functools.reduce(add, ordered_map(visit, self._all_correctors))
        return functools.reduce(add, ordered_map(lambda own: visit(self._corrector(own)), self._gathered(is_wanted)))

    def _over_all(self, visit: Callable[[Corrector], Any]) -> Any:
        """Its sum over every cluster. Only those with leverage need their rows together."""
        information = self.information
        if not self.is_corrected or not (self.is_by_row or self._is_heavy.any()):
            return self.members.reduce(lambda own: visit(Corrector(own)))
        if self.is_by_row:
            return self.members.reduce(lambda own: visit(_of_rows(information, own)))
        found, is_light = self._over(self._is_heavy, visit), (self.sizes > 0) & ~self._is_heavy
        if not is_light.any():
            return found
        return add(found, self.members.reduce(lambda own: visit(Corrector(own.among(is_light)))))

    def score_totals(self) -> tuple[Array, Any]:
        """[within D]'s in each cluster, with any correction: (clusters, slopes) and a sparse (clusters, effects)."""
        slopes, effects = (own.total() for own in self._over_all(_corrected_scores))
        return slopes - effects @ self.information.explained, effects

    # Degrees of freedom.

    def _crossed(self, left: tuple[Array, Any], right: tuple[Array, Any]) -> Array:
        """A H⁻ B', for two of what `_stacked` gives."""
        information, effects = self.information, self.information.effects
        first = (
            left[1][:, : effects.first].multiply(effects.reciprocals[: effects.first]) @ right[1][:, : effects.first].T
        )
        one, other = (
            dense(own[:, effects.first :]) - dense(own[:, : effects.first] @ effects.means) for _, own in (left, right)
        )
        solved = effects.solver.solve(other.T, dense(right[1][:, effects.first :]).T)
        return left[0] @ information.inverse @ right[0].T + dense(first) + one @ solved

    def _stacked(self, totals: Sequence[tuple[Sums, Sums]], chosen: Array) -> tuple[Array, Any]:
        """From Z'v in each cluster to [within D]'v, for the `chosen` clusters of each v in turn."""
        from scipy.sparse import vstack

        effects = vstack([own.total()[chosen] for _, own in totals], "csr")
        return np.vstack([own.total()[chosen] for own, _ in totals]) - effects @ self.information.explained, effects

    def _working_times(self, directions: Array) -> Array:
        """The variance of the scores' sum, under sampling weights, times (parameters, k)."""

        def working(own: Members) -> tuple[Array, Sums]:
            return own.rows.sums(own.rows.changes(directions) * (own.rows.weights * own.sampling_weights)[:, None])

        return joined(self.members.reduce(working))

    def _shrinkage(self, plain: tuple[Array, Any], weighted: tuple[Array, Any] | None) -> Array:
        """What the fit takes off the covariance of some terms, from their totals, also with any sampling weights."""
        if weighted is None:
            return self._crossed(plain, plain)
        information, mixed = self.information, self._crossed(plain, weighted)
        found = mixed + mixed.T

        for some in self._runs_of_estimates(len(found)):
            fitted = information.original(information.solve(np.hstack([plain[0][some], dense(plain[1][some])]).T))
            again = information.solve(information.as_sums(self._working_times(fitted).T))
            found[:, some] -= plain[0] @ again[: information.slopes] + plain[1] @ again[information.slopes :]
        return found

    def _runs_of_estimates(self, count: int) -> list[slice]:
        """As many as one pass takes."""
        longest = max(min(self.sizes.sum(), PART_ROWS), self.count // 8, self.information.size // 8)
        return runs(count, max(1, int(CHUNK_NUMBERS // longest)))

    def _beside_own_groups(self, directions: Array) -> Array:
        """(parameters, ...) for [within D], to the same for Z with no part along the first factor's nested groups."""
        information, first = self.information, self.information.effects.first
        # The first factor's own directions are at right angles to the others', once those are within its groups.
        slopes, own, rest = np.split(directions, [information.slopes, information.slopes + first])
        own = np.where(self.owners[:first, None] >= 0, -information.effects.group_means(rest), own)
        return information.original(np.concatenate([slopes, own, rest]))

    def _covarying(self, directions: Array, squares: Array) -> tuple[Array, Array]:
        """The clusters that are taken to covary, and what the fit takes off the covariance of their terms.

        That is (restrictions, chosen, restrictions, chosen). Their `squares` are corrected in place. Past some size,
        they are only those that bear most on the restrictions.
        """
        sizes, count = np.einsum("gss->gs", squares), directions.shape[1]
        order = np.argsort(
            np.where(self.sizes > 0, -(sizes / (sizes.sum(axis=0) + 1e-300)).sum(axis=1), 1), kind="stable"
        )
        chosen = order[: min(self.present, EXACT_UNITS, max(50, 3 * EXACT_UNITS // count))]

        def sums(each: Corrector) -> tuple[Any, ...]:
            own = each.members
            corrected = _corrected_weights(each, directions).T
            root = own.root if own.signs is None else own.root * own.signs
            factors = [root] if own.sampling_weights is None else [root, root * own.sampling_weights]
            totals = (tuple(own.totals(vector * factor) for vector in corrected) for factor in factors)
            return _products(own, corrected.T), *totals

        products, plain, *weighted = self._over(np.isin(np.arange(self.count), chosen), sums)
        squares[chosen] = products.total()[chosen]
        found = self._shrinkage(self._stacked(plain, chosen), self._stacked(weighted[0], chosen) if weighted else None)
        return chosen, found.reshape((count, len(chosen)) * 2)

    def _dof(self, directions: Array, squares: Array) -> float:
        """From (parameters, restrictions), and their `_all_products`."""
        if not squares.any():
            return np.inf
        if self.present > EXACT_UNITS and (rough := _wishart(squares, self.copies)) > _AMPLE_DOF:
            return rough
        return _wishart(squares, self.copies, *self._covarying(directions, squares))

    def _all_products(self, directions: Array) -> Array:
        """(parameters, restrictions) to (clusters, restrictions, restrictions)."""
        return self._sum(lambda own: _products(own, _weights_on_residuals(own, directions)))

    def _sum(self, visit: Callable[[Members], Sums]) -> Array:
        """Over all the clusters, of what is the same for any rows that stand for them. That may spare a pass."""
        if self.present <= EXACT_UNITS:
            return self._over(self.sizes > 0, lambda each: visit(each.members)).total()
        return self.members.reduce(visit).total()

    def dof(self, directions: Array) -> float:
        """Of the Wishart distribution for the restrictions with these (parameters, restrictions)."""
        directions = self._beside_own_groups(directions)
        return self._dof(directions, self._all_products(directions))

    def dof_of_each(self, directions: Array) -> Array:
        """Of t: (parameters, estimates) to (estimates,)."""
        found = []
        for some in self._runs_of_estimates(directions.shape[1]):
            own = self._beside_own_groups(directions[:, some])
            squares = self._sum(functools.partial(_squares, own)).T.copy()
            found += [self._dof(own[:, [index]], each[:, None, None]) for index, each in enumerate(squares)]
        return np.array(found)

    def meat_moments(self, directions: Array) -> MeatMoments | None:
        """Of the estimates with these (parameters, coordinates). None if not every cluster can be taken to covary."""
        width = directions.shape[1]
        if self.present > min(EXACT_UNITS, 3 * EXACT_UNITS // width) or self.sizes.sum() * width**2 > 2e8:
            return None
        directions = self._beside_own_groups(directions)
        chosen, shrinkage = self._covarying(directions, squares := self._all_products(directions))
        crossed = np.einsum("igkh,jglh->ikjl", shrinkage, shrinkage, optimize=True)
        return MeatMoments.of(squares[chosen], self.copies[chosen], np.einsum("sgtg->gst", shrinkage), crossed)

    def meat_bound(self, directions: Array) -> tuple[Array, Array]:
        """For the same: the meat's expectation and `Leverage.bound`. Traces bound the eigenvalues of many clusters."""
        directions, copies = self._beside_own_groups(directions), self.copies
        is_small = self.count * directions.shape[1] ** 2 <= 1e7 and self.sizes.sum() * directions.shape[1] ** 2 <= 1e9

        def products(each: Corrector) -> Sums:
            return _products(each.members, _corrected_weights(each, directions))

        def traces(each: Corrector) -> Sums:
            squares = np.square(_corrected_weights(each, directions)).sum(axis=1)
            return each.members.sums(squares, each.members.sampling_weights)

        def grams(factors: Array, each: Corrector) -> tuple[Array, Array]:
            own = each.members
            weights = copies[own.codes] * (1 if own.sampling_weights is None else own.sampling_weights)
            plain, corrected = _weights_on_residuals(own, directions), _corrected_weights(each, directions)
            return weighted_gram(plain, weights), weighted_gram(corrected, weights * factors[own.codes])

        found = self._over_all(products if is_small else traces).total()
        return self._over_all(functools.partial(grams, np.linalg.eigvalsh(found)[:, -1] if is_small else found))

    @functools.cached_property
    def dof_of_slopes(self) -> Array:
        """(slopes,)."""
        information, found = self.information, np.full(self.information.slopes, np.inf)
        directions = np.pad(information.inverse[:, information.kept], [(0, information.effects.size), (0, 0)])
        found[information.kept] = self.dof_of_each(directions)
        return found

    @functools.cached_property
    def dof_of_effects(self) -> Array:
        """(effects,): one less than the number of equal clusters that would tell as much of each."""

        def sums(own: Members) -> tuple[Sums, Sums]:
            weights = own.rows.weights * (1 if own.sampling_weights is None else own.sampling_weights)
            cells = own.totals(weights if own.copies is None else weights / np.sqrt(own.copies))[1]
            return own.rows.dummies.part_sums(weights), cells

        totals, cells = (own.total() for own in self.members.reduce(sums))
        squares = np.bincount(cells.indices, cells.data**2, len(totals))
        return np.maximum(totals**2 / (squares + 1e-300) - 1, 1)


def _wishart(squares: Array, copies: Array, chosen: Array | None = None, shrinkage: Array | None = None) -> float:
    """Pustejovsky and Tipton's (2018) equation 13, where M_gh is `squares[g]` if g is h, less `shrinkage`."""
    expected = np.einsum("g,gst->st", copies, squares)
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
