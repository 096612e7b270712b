"""Sums by group that merge across blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.codes import sorting_order
from slopewise.data.rows import Rows

_MOST_CHUNK_ROWS = 1 << 18
_ROWS_PER_GROUP = 32


@dataclass(frozen=True)
class Segments:
    """The runs of a block that is sorted by group."""

    starts: Array  # (segments,)
    size: int

    @classmethod
    def whole(cls, size: int) -> "Segments":
        return cls(np.zeros(1, dtype=np.intp), size)

    @classmethod
    def of(cls, sorted_ids: Array) -> "Segments":
        """From (rows,)."""
        return cls(_starts(sorted_ids), len(sorted_ids))

    def __len__(self) -> int:
        return len(self.starts)

    def lengths(self) -> Array:
        """(segments,)."""
        return np.concatenate([self.starts[1:], [self.size]]) - self.starts

    def of_rows(self) -> Array:
        """(rows,): the segment that each is in."""
        return np.repeat(np.arange(len(self)), self.lengths())

    def sum(self, values: Array) -> Array:
        """(..., rows|1) to (segments, ...)."""
        if values.shape[-1] != self.size:
            return np.multiply.outer(self.lengths(), values[..., 0])
        if len(self) == 1:
            return values.sum(axis=-1)[None]
        return np.moveaxis(np.add.reduceat(values, self.starts, axis=-1), -1, 0)

    def weighted_sum(self, values: Array, weights: Array | None) -> Array:
        """(..., rows|1) to (segments, ...), with weights that broadcast to it."""
        if weights is None:
            return self.sum(values)
        if weights.shape[-1] == 1 < self.size:  # alike in every row, so it can wait until they are summed
            return np.moveaxis(np.moveaxis(self.sum(values), 0, -1) * weights, -1, 0)
        if len(self) == 1 and values.shape[-1] == weights.shape[-1] == weights.size:
            sums = np.dot(values.reshape(-1, self.size), weights.ravel())
            return sums.reshape(1, *np.broadcast(values, weights).shape[:-1])
        return self.sum(values * weights)

    def dot(self, left: Array, right: Array) -> Array:
        """(m, rows) and (d, rows) to (segments, m, d)."""
        if len(self) == 1:
            return np.dot(left, right.T)[None]  # unlike @, it lets other threads run even when the result is small
        if len(left) * right.size < 2000 * len(self):  # too little work in a segment to pay for a call
            return np.stack([self.sum(right * row) for row in left], axis=1)
        runs = map(slice, self.starts, [*self.starts[1:], self.size])
        return np.stack([left[:, run] @ right[:, run].T for run in runs])


@dataclass(frozen=True)
class Grouped:
    """Sums for the groups met so far, by ascending id."""

    ids: Array  # (groups,)
    sums: Array  # (groups, ...)

    def __add__(self, other: "Grouped") -> "Grouped":
        if np.array_equal(self.ids, other.ids):
            return Grouped(self.ids, self.sums + other.sums)
        ids = np.union1d(self.ids, other.ids)
        sums = np.zeros((len(ids), *self.sums.shape[1:]))
        sums[np.searchsorted(ids, self.ids)] = self.sums
        sums[np.searchsorted(ids, other.ids)] += other.sums
        return Grouped(ids, sums)


def _starts(sorted_ids: Array) -> Array:
    """(rows,) to (segments,)."""
    return np.flatnonzero(np.concatenate([[True], sorted_ids[1:] != sorted_ids[:-1]]))


def sum_by(
    rows: Rows, key: str | None, groups: int, visit: Callable[[Block, Segments], Array], block_rows: int
) -> Grouped:
    """Adds up `visit`, which gives a sum for each segment of a block, over the groups in column `key`.

    With many groups, rows are sorted in chunks of many blocks, so that a block holds few groups with many rows each.
    """
    if key is None:
        return Grouped(np.zeros(1, int), rows.reduce(lambda b: visit(b, Segments.whole(b.size)), block_rows=block_rows))

    def visit_chunk(chunk: Block) -> Grouped:
        chunk = chunk.take(sorting_order(chunk.columns[key], groups))
        ids = chunk.columns[key][_starts(chunk.columns[key])]
        sums = None
        for block in chunk.split(block_rows):
            part = visit(block, Segments.of(block.columns[key]))
            sums = np.zeros((len(ids), *part.shape[1:])) if sums is None else sums
            first = np.searchsorted(ids, block.columns[key][0])
            sums[first : first + len(part)] += part
        assert sums is not None
        return Grouped(ids, sums)

    return rows.reduce(visit_chunk, block_rows=max(block_rows, min(_ROWS_PER_GROUP * groups, _MOST_CHUNK_ROWS)))
