"""Rows with their clusters, and fewer rows that stand for them exactly."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.absorbed.factors import Dummies
from slopewise.absorbed.information import Weighted
from slopewise.absorbed.parts import PART_ROWS, Sums
from slopewise.arrays import Array
from slopewise.data.codes import ascending_order, by_row, renumbered

_LEAST_ROWS_EACH = 50  # in a cluster, for merging its rows to pay


@dataclass(frozen=True, eq=False)
class Members:
    """All but `rows` and `count` are (rows,)."""

    rows: Weighted
    count: int  # of the values that the codes can take
    codes: Array  # each one's cluster
    scores: Array  # in eta
    sampling_weights: Array | None = None
    copies: Array | None = None  # where each is a unit, how many identical ones it stands for
    signs: Array | None = None  # of the weights, if some are negative. Such rows are not taken, joined or merged

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def _by_row(self) -> tuple[Any, ...]:
        return self.codes, self.scores, self.sampling_weights, self.copies

    def take(self, rows: Array) -> "Members":
        others: Any = (None if own is None else own[rows] for own in self._by_row)
        return Members(self.rows.take(rows), self.count, *others)

    def among(self, is_wanted: Array) -> "Members":
        """Those of some clusters, marked in (clusters,)."""
        return self if (is_own := is_wanted.take(self.codes)).all() else self.take(np.flatnonzero(is_own))

    @staticmethod
    def joined(each: Sequence["Members"]) -> "Members":
        first, rows = each[0], [own.rows for own in each]
        if len(each) == 1:
            return first
        dummies = Dummies(np.hstack([own.dummies.places for own in rows]), first.rows.dummies.spans)
        whole = Weighted(dummies, np.vstack([own.columns for own in rows]), np.hstack([own.weights for own in rows]))
        columns = zip(*(own._by_row for own in each), strict=True)
        others: Any = (None if own[0] is None else np.hstack(own) for own in columns)
        return Members(whole, first.count, *others)

    @functools.cached_property
    def clusters(self) -> tuple[Array, Array]:
        """The codes that occur, and (rows,): each row's position among them."""
        ids, places = renumbered(self.codes)
        return ids, places.astype(np.int32)

    @property
    def root(self) -> Array:
        """(rows,): of the weights."""
        return np.sqrt(self.rows.weights)

    @property
    def working(self) -> Array | None:
        """(rows,): the factors on the weights in the variance of the scores, unless all are 1."""
        if self.signs is None or self.sampling_weights is None:
            return self.sampling_weights if self.signs is None else self.signs
        return self.signs * self.sampling_weights

    def sums(self, values: Array, weights: Array | None = None) -> Sums:
        """(rows,) or (rows, k), to (clusters, ...). Any `weights` are (rows,)."""
        ids, places = self.clusters
        membership = by_row(np.ones(1) if weights is None else weights[:, None], places[:, None], len(ids))
        return Sums.of(self.count, ids, membership.T @ values)

    def totals(self, values: Array) -> tuple[Sums, Sums]:
        """Z'v in each cluster: (rows,) to (clusters, slopes) and a sparse (clusters, effects)."""
        from scipy.sparse import csr_array

        (ids, places), dummies = self.clusters, self.rows.dummies
        membership = by_row(values[:, None], places[:, None], len(ids)).T
        own = membership.tocsr() @ dummies.own_matrix()
        effects = csr_array(
            (own.data, dummies.ids.astype(own.indices.dtype)[own.indices], own.indptr), (len(ids), dummies.size)
        )
        return Sums.of(self.count, ids, membership @ self.rows.columns), Sums.of(self.count, ids, effects)

    def merged(self) -> "Members":
        """With the same Z'WZ and Z's in every cluster, in fewer rows if that saves enough.

        A cell is the rows of one cluster that share all their groups. It becomes one row, with its mean of X. What
        that leaves of X has a triangular root in each cluster, whose rows are put in the groups that no row has.
        """
        rows, (ids, cells) = self.rows, self.clusters
        if self.sampling_weights is not None or self.copies is not None or len(self) <= _LEAST_ROWS_EACH * len(ids):
            return self
        for places in rows.dummies.places:
            distinct, cells = renumbered(cells * np.int64(rows.dummies.size) + places)
            if 2 * (len(distinct) + len(ids) * rows.columns.shape[1]) > len(self):
                return self
        unused = np.array([span.stop - 1 for span in rows.dummies.spans], dtype=rows.dummies.places.dtype)
        in_cells = by_row((rows.dummies.places[0] != unused[0])[:, None] * 1.0, cells[:, None], len(distinct)).T
        weights, scores = in_cells @ rows.weights, in_cells @ self.scores
        means = in_cells @ (rows.columns * rows.weights[:, None]) / np.where(weights > 0, weights, 1)[:, None]
        left = np.column_stack([(rows.columns - means[cells]) * self.root[:, None], self.scores / self.root])
        runs = np.split(left[ascending_order(self.codes)], np.bincount(self.clusters[1]).cumsum()[:-1])
        triangles = [np.linalg.qr(own, "r")[: rows.columns.shape[1]] for own in runs]
        roots, codes = np.vstack(triangles), ids.repeat([len(own) for own in triangles])
        some, used = np.empty(len(distinct), dtype=np.intp), np.flatnonzero(weights)
        some[cells] = np.arange(len(self))
        of_cells = Weighted(rows.dummies.take(some[used]), means[used], weights[used])
        of_roots = Weighted(
            Dummies(unused[:, None].repeat(len(roots), 1), rows.dummies.spans), roots[:, :-1], np.ones(len(roots))
        )
        return self.joined(
            [
                Members(of_cells, self.count, self.codes[some[used]], scores[used]),
                Members(of_roots, self.count, codes, roots[:, -1]),
            ]
        )


def appended(first: list[Members], second: list[Members]) -> list[Members]:
    """Merges a stream's, whenever they have doubled: a cell may have rows in any batch."""
    both = first + second
    if sum(map(len, both)) < 2 * len(both[0]) + PART_ROWS // 4:
        return both
    return [Members.joined(both).merged()]


def in_whole_clusters(each: Sequence[Members]) -> list[Members]:
    """The same rows, in parts that split no cluster."""
    if not (each := [own for own in each if len(own)]):
        return []
    if all(one.codes.max() < other.codes.min() for one, other in itertools.pairwise(each)):
        return list(each)
    whole = Members.joined(each).merged()
    order = ascending_order(whole.codes)
    starts = np.unique(np.searchsorted(whole.codes, whole.codes[order[::PART_ROWS]], sorter=order))
    return [whole.take(own) for own in np.split(order, starts[1:])]
