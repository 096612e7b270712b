"""The directions that one cluster settles alone, so that no sandwich can tell their variance.

They are of three kinds: the effect of a group that lies within one cluster; a combination of slopes that varies in one
cluster only; and the gap between two sets of groups that one cluster alone links, which makes it a bridge.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.absorbed.bridges import Edges, bridges
from slopewise.absorbed.clusters import Clusters
from slopewise.absorbed.effects import equal_runs, scaled_rows
from slopewise.absorbed.factors import sparse_table
from slopewise.absorbed.hat_blocks import HatBlocks
from slopewise.absorbed.information import Information, Weighted
from slopewise.absorbed.members import Members
from slopewise.absorbed.parts import Sums
from slopewise.arrays import Array
from slopewise.data.codes import by_row, indicators, renumbered
from slopewise.runtime.parallel import ordered_map

_SUSPECT = 0.25  # leverage in X, from which a cluster may settle some coefficient alone
_MOST_TOGETHER = 200  # of one cluster's gaps, that are put at right angles to each other
_MOST_PROBES = 32


def _beside_own_effects(clusters: Clusters, rows: Weighted, directions: Array) -> Array:
    """(parameters, ...), less the parts along the effects that the clusters of these rows have of their own."""
    effects, directions = clusters.information.effects, directions.copy()
    for span in effects.spans:
        if (is_own := clusters.owners[span] >= 0).any():
            means = rows.dummies.sums(rows.changes(directions), rows.weights)[span].T * effects.reciprocals[span]
            directions[clusters.information.slopes :][span] -= (means * is_own).T
    return directions


def _without(cluster: int, own: Members) -> Weighted:
    return Weighted(own.rows.dummies, own.rows.columns, own.rows.weights * (own.codes != cluster))


def _lone_slopes(clusters: Clusters) -> Iterator[tuple[Array, int]]:
    """Each is (parameters,), with a model-based variance of 1, and comes with its cluster."""
    information = clusters.information
    root = information.root[:, information.kept]
    for members in clusters.gathered((clusters.slope_leverages > _SUSPECT) & (clusters.copies == 1)):
        for cluster in members.clusters[0].tolist():
            inside = members.rows.take(np.flatnonzero(members.codes == cluster))
            scale = np.sqrt(inside.weights)[:, None]
            if np.linalg.norm(inside.less(information.explained) @ root * scale, 2) ** 2 < _SUSPECT:
                continue
            # What the other clusters know of each combination of the slopes, as a share.
            without = Information.of(clusters.members, functools.partial(_without, cluster), information.kept)
            shares, combinations = np.linalg.eigh(root.T @ without.gram @ root)
            if (lost := root @ combinations[:, np.abs(shares) < 1e-7]).size:
                lone = _beside_own_effects(clusters, inside, np.vstack([lost, -without.explained @ lost]))
                _, sizes, rotation = np.linalg.svd(inside.changes(lone) * scale, False)
                is_real = sizes > 1e-7 * sizes.max()
                yield from zip((lone @ (rotation[is_real].T / sizes[is_real])).T, itertools.repeat(cluster))


def _exactly_fitted(clusters: Clusters) -> Array:
    """(clusters,), where each is a row: those that the effects fit exactly, whatever the outcome."""
    effects, noise = clusters.information.effects, np.random.default_rng(0).standard_normal((clusters.count, 2))
    fitted = effects.solve(
        clusters.members.reduce(lambda own: own.rows.dummies.part_sums(noise[own.codes], own.root)).total()
    )

    def squares(own: Members) -> Any:
        return own.sums(np.square(noise[own.codes] - own.rows.dummies.times(fitted) * own.root[:, None]).sum(axis=1))

    return np.asarray(clusters.members.reduce(squares).total() < 1e-14)


def _meetings(one: int, other: int, is_wanted: Array, own: Members) -> Sums:
    """A sparse (effects, effects): in how many rows two factors' groups meet, in the clusters marked in (clusters,)."""
    places, size = own.rows.dummies.places[:, is_wanted.take(own.codes)], own.rows.dummies.size
    groups, index = renumbered(places[one])
    return Sums.of(size, groups, sparse_table(index, places[[other]], np.ones(len(index)), (len(groups), size)))


def _gaps_of_pair(clusters: Clusters, members: Members, is_suspect: Array, one: int, other: int) -> Any:
    """A sparse (rows, sets). Raising one factor's effects in a set and lowering the other's moves only these rows."""
    is_other, others = ~is_suspect & (clusters.sizes > 0), np.empty((2, 0), dtype=np.intp)
    if is_other.any():
        others = np.array(clusters.members.reduce(functools.partial(_meetings, one, other, is_other)).total().nonzero())
    ends = members.rows.dummies.places[[one, other]]
    rows = np.flatnonzero(clusters.information.effects.totals[ends[0]] > 0)  # merged rows may be in no group
    found = bridges(Edges(rows, ends[:, rows], members.codes[rows]), others, clusters.owners >= 0)
    sets, ends = renumbered(found.ends.ravel())
    signs = np.repeat([1.0, -1.0], len(found.rows))
    return sparse_table(np.tile(found.rows, 2), ends[None], signs, (len(members), len(sets)))


def _gaps_of_many(clusters: Clusters, each: list[Members]) -> Array:
    """(rows,): in each cluster, a random change that three or more factors can make there and nowhere else."""
    information = clusters.information
    trial = np.pad(np.random.default_rng(0).standard_normal(information.effects.size), (information.slopes, 0))

    def gaps(own: Members) -> Array:
        vector = own.rows.changes(_beside_own_effects(clusters, own.rows, trial)) * own.root
        found = HatBlocks(information, own, clusters.owners >= 0).corrected(vector, 1e-8)[1]
        places, owned = own.clusters[1], clusters.owners[own.rows.dummies.places] >= 0
        # Two factors' own effects have directions in common, which the trial keeps.
        own_factors = sum(np.bincount(places, is_own) > 0 for is_own in owned)
        is_real = (np.bincount(places, found**2) > 1e-9 * np.bincount(places, own.rows.weights)) & (own_factors < 2)
        return found / own.root * is_real[places]

    return np.concatenate(list(ordered_map(gaps, each)))


def _orthonormal(clusters: Clusters, members: Members, changes: Any) -> tuple[Any, Array]:
    """From a sparse (rows, k), each column within one cluster, to `Lone.gaps` and their clusters."""
    from scipy.sparse import csc_array, diags_array, hstack

    effects, weights, changes = clusters.information.effects, members.rows.weights, csc_array(changes)
    changes.eliminate_zeros()
    changes = changes[:, np.diff(changes.indptr) > 0]
    owners = members.codes[changes.indices[changes.indptr[:-1]]]
    changes, owners = changes[:, np.argsort(owners, kind="stable")], np.sort(owners)
    changes = changes @ diags_array(1 / np.sqrt(weights @ changes.power(2)), shape=(len(owners),) * 2)
    for places in members.rows.dummies.places:
        own = by_row((clusters.owners[places] >= 0)[:, None] * 1.0, places[:, None], effects.size)
        changes = changes - own @ scaled_rows(own.T @ scaled_rows(changes, weights), effects.reciprocals)
    gram = (changes.T @ scaled_rows(changes, weights)).tocsr()
    starts = np.flatnonzero((np.arange(len(owners)) - np.searchsorted(owners, owners)) % _MOST_TOGETHER == 0)
    roots, found = [csc_array((len(owners), 0))], [owners[:0]]
    for places in equal_runs(np.append(starts, len(owners))):
        rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
        values, vectors = np.linalg.eigh(np.reshape(gram[rows.ravel(), columns.ravel()], rows.shape))
        runs, kept = np.nonzero(values > 1e-9)
        roots.append(by_row(vectors[runs, :, kept] / np.sqrt(values[runs, kept, None]), places[runs], len(owners)).T)
        found.append(owners[places[runs, 0]])
    sums = members.rows.dummies.matrix.T @ scaled_rows(changes, weights)
    return (sums @ hstack(roots, "csc")).T.tocsr(), np.concatenate(found)


def _gaps(clusters: Clusters, with_slopes: Array) -> tuple[Any, Array]:
    """`Lone.gaps` and their clusters. `with_slopes` are the clusters that settle some slope alone."""
    from scipy.sparse import csr_array, hstack

    effects = clusters.information.effects
    # A bridge has an eigenvalue of 1 in H_gg, so its leverage is at least that.
    is_suspect = (clusters.effect_leverages > 0.99) & (clusters.copies == 1) & (effects.rest > 0)
    if clusters.is_by_row and is_suspect.any():
        is_suspect &= _exactly_fitted(clusters)
    if not (each := clusters.gathered(is_suspect)):
        return csr_array((0, effects.size)), np.empty(0, dtype=np.intp)
    members = Members.joined(each)
    if clusters.is_by_row:
        return _orthonormal(clusters, members, indicators(np.arange(len(members)), len(members)))
    pairs = itertools.combinations(effects.distinct_factors, 2)
    changes = [csr_array((len(members), 0)), *(_gaps_of_pair(clusters, members, is_suspect, *pair) for pair in pairs)]
    has_many = len(effects.distinct_factors) > 2 and clusters.has_leverages
    if has_many and clusters.leverage_numbers(each) <= limits.ABSORBED_LEVERAGES.most:
        # Where a cluster settles slopes alone, that change may move them too.
        gaps = _gaps_of_many(clusters, each) * ~np.isin(members.codes, with_slopes)
        changes.append(by_row(gaps[:, None], members.codes[:, None], clusters.count))
    return _orthonormal(clusters, members, hstack(changes, "csr"))


@dataclass(frozen=True, eq=False)
class Lone:
    """Each direction has a model-based variance of 1."""

    information: Information
    owners: Array  # (effects,): the cluster that holds all of a group, or a negative number
    directions: Array  # (parameters, directions): those that move slopes
    of_directions: Array  # (directions,): their clusters
    gaps: Any  # a sparse (gaps, effects): each one's direction times D'WD, which touches only its cluster's groups
    of_gaps: Array  # (gaps,): their clusters

    @classmethod
    def of(cls, clusters: Clusters) -> "Lone":
        found, information = list(_lone_slopes(clusters)), clusters.information
        directions = np.reshape([direction for direction, _ in found], (len(found), information.size)).T
        owners = np.array([cluster for _, cluster in found], dtype=np.intp)
        return cls(information, clusters.owners, directions, owners, *_gaps(clusters, owners))

    @functools.cached_property
    def clusters(self) -> Array:
        return renumbered(np.concatenate([self.owners[self.owners >= 0], self.of_directions, self.of_gaps]))[0]

    @property
    def is_beyond_own_groups(self) -> bool:
        return bool(len(self.of_directions) or len(self.of_gaps))

    def variances(self, gradients: Array, is_counted: Array | None = None) -> Array:
        """(estimates,): the model-based variance that single clusters settle, among those counted, (clusters,)."""

        def counted(owners: Array) -> Array:
            return owners >= 0 if is_counted is None else (owners >= 0) & is_counted.take(owners, mode="clip")

        effects, in_effects = self.information.effects, gradients[:, self.information.slopes :]
        reciprocals = effects.reciprocals * counted(self.owners)
        found = np.max([np.square(in_effects[:, span]) @ reciprocals[span] for span in effects.spans], axis=0)
        if len(self.of_gaps):
            found += counted(self.of_gaps) @ np.square(self.gaps @ effects.solve(np.nan_to_num(in_effects.T)))
        return found + np.square(gradients @ self.directions) @ counted(self.of_directions)

    @functools.cached_property
    def probes(self) -> Array:
        """(parameters, k): the directions and the gaps. Many gaps are added up with random signs, to make fewer."""
        count, information = len(self.of_gaps), self.information
        if not count:
            return self.directions
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, 1))
        folded = by_row(signs, np.arange(count)[:, None] % _MOST_PROBES, min(count, _MOST_PROBES))
        gaps = information.effects.solve((self.gaps.T @ folded).toarray())
        return np.hstack([self.directions, np.pad(gaps, [(information.slopes, 0), (0, 0)])])
