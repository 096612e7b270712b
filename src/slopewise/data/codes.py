"""Whole numbers that stand for groups: their order, their dummies as a sparse matrix, and the sets that they link."""

from typing import Any

import numpy as np

from slopewise.arrays import Array


def renumbered(codes: Array) -> tuple[Array, Array]:
    """The distinct values of (rows,), ascending, and each row's position among them."""
    if not len(codes) or (width := int(codes.max()) - (low := int(codes.min())) + 1) > 16 * len(codes):
        return np.unique(codes, return_inverse=True)
    places, is_used = np.subtract(codes, low, dtype=np.intp), np.zeros(width, dtype=bool)
    is_used[places] = True
    used = np.flatnonzero(is_used)
    if len(used) == width:
        return used + low, places
    numbers = np.empty(width, dtype=np.intp)
    numbers[used] = np.arange(len(used))
    return used + low, numbers.take(places)


def union(first: Array, second: Array) -> Array:
    """Of two ascending arrays."""
    both = np.sort(np.concatenate([first, second]), kind="stable")
    return both[np.diff(both, prepend=both[:1] - 1) != 0]


def places_among(known: Array, values: Array) -> Array:
    """Of each value among the ascending (known,), or one past their end."""
    places = np.searchsorted(known, values)
    return np.where(known.take(places, mode="clip") == values, places, len(known))


def is_within(finer: Array, coarser: Array) -> bool:
    """Whether the rows of each finer group share a coarser one. Both are (rows,), and `finer` counts from 0."""
    parents = np.empty(finer.max(initial=0) + 1, coarser.dtype)
    parents[finer] = coarser
    return bool((parents.take(finer) == coarser).all())


def is_ascending(codes: Array) -> bool:
    return bool((codes[1:] >= codes[:-1]).all())


def ascending_order(codes: Array) -> Array:
    """A stable argsort of (rows,). Sorting each code together with its position is several times as fast."""
    bits = len(codes).bit_length()
    keys = codes.astype(np.int64) << bits | np.arange(len(codes))
    keys.sort()
    return keys & ((1 << bits) - 1)


def sorting_order(codes: Array, count: int) -> Array:
    """The same for any (rows,) below `count`, however large. NumPy sorts small types several times faster."""
    return np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")


def by_row(values: Array, places: Array, width: int) -> Any:
    """A sparse (rows, width) with k entries in each row: both arguments broadcast to (rows, k), and are not copied."""
    from scipy.sparse import csr_array

    values, places = np.broadcast_arrays(values, places)
    kind: Any = np.int32 if max(values.size, width) < 2**31 else np.int64
    starts = np.arange(len(values) + 1, dtype=kind) * kind(values.shape[1])
    return csr_array((values.ravel(), np.ascontiguousarray(places, kind).ravel(), starts), (len(values), width))


def indicators(codes: Array, count: int) -> Any:
    """A sparse (rows, count), with a 1 at each row's code."""
    return by_row(np.ones(1), codes[:, None], count)


def components(one: Array, other: Array, nodes: int) -> Array:
    """(nodes,): a number for each set of them that the edges connect. Both ends are (edges,)."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(one)), (one, other)), (nodes, nodes)), directed=False)[1]
