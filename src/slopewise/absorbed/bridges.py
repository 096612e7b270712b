"""The clusters that alone link some groups to others. For two factors, a group is a node and a row an edge."""

from typing import NamedTuple

import numpy as np

from slopewise.arrays import Array
from slopewise.data.codes import components, renumbered


class Edges(NamedTuple):
    rows: Array  # (edges,)
    ends: Array  # (2, edges)
    clusters: Array  # (edges,)

    def contracted(self, links: Array, is_kept: Array | bool = True) -> "Edges":
        """Those that are kept and still join different nodes, once the ends of each of the (2, k) `links` are one."""
        nodes = int(max(self.ends.max(initial=0), links.max(initial=0))) + 1
        ends = components(links[0], links[1], nodes).take(self.ends)
        kept = np.flatnonzero((ends[0] != ends[1]) & is_kept)
        return Edges(self.rows[kept], ends.take(kept, axis=1), self.clusters[kept])


def _own_links(ends: Array, is_own: Array) -> Array:
    """(2, k): just enough edges to tie to a shared node each connected set of nodes that `is_own`, (nodes,)."""
    is_end_own = is_own.take(ends)
    inner, outer = ends[:, is_end_own.all(axis=0)], ends[:, is_end_own[0] != is_end_own[1]]
    sets = components(inner[0], inner[1], len(is_own)).take(np.where(is_own.take(outer[0]), outer[0], outer[1]))
    some = np.full(len(is_own), -1)
    some[sets] = np.arange(len(sets))
    return np.hstack([inner, outer[:, some[some >= 0]]])


def bridges(edges: Edges, others: Array, is_own: Array) -> Edges:
    """The edges whose ends fall apart without their cluster. Each end is then one of that cluster's sets of groups.

    `others` is (2, k): links of clusters that need no search. A group that `is_own`, (nodes,), has all its rows in one
    cluster, and is no set by itself. The clusters are halved again and again, and each half is searched with the other
    half's edges contracted, so the time grows as the edges times the logarithm of the clusters.
    """
    edges = edges._replace(clusters=renumbered(edges.clusters)[1])
    edges = edges.contracted(np.hstack([others, _own_links(edges.ends, is_own)]))
    for bit in range(int(edges.clusters.max(initial=0)).bit_length()):
        edges = edges._replace(ends=renumbered(edges.ends.ravel())[1].reshape(2, -1))
        is_odd = (edges.clusters >> bit) % 2 == 1
        even, odd = (edges.contracted(edges.ends[:, ~is_kept], is_kept) for is_kept in (~is_odd, is_odd))
        odd = odd._replace(ends=odd.ends + even.ends.max(initial=0) + 1)
        edges = Edges(*(np.concatenate(pair, axis=-1) for pair in zip(even, odd, strict=True)))
    return edges
