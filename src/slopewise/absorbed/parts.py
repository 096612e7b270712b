"""Rows that are visited part by part, in memory or on a stream, and sums by level that merge across the parts."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.codes import indicators
from slopewise.data.rows import MemoryRows, Rows, add, in_one_block
from slopewise.data.streamed import StreamedRows
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sources.streams import Merge, fold

P = TypeVar("P")
Q = TypeVar("Q")
T = TypeVar("T")

PART_ROWS = 1 << 16


def _then(build: Callable[[Block], P | None], change: Callable[[P], Q], block: Block) -> Q | None:
    return None if (part := build(block)) is None else change(part)


def _with_block(build: Callable[[Block], P | None], change: Callable[[Block, P], Q], block: Block) -> Q | None:
    return None if (part := build(block)) is None else change(block, part)


def _merge_any(merge: Merge[T], first: T | None, second: T | None) -> T | None:
    return fold(merge, (first, second))


@dataclass(frozen=True, eq=False)
class Parts(Generic[P]):
    """Those of a table in memory are built once and held. Those of a stream, or a huge table, are built on each pass.

    A change is kept, so it must be a function that can be pickled. It gives None for a part with no rows left. A
    visit may travel to Dask's workers.
    """

    rows: Rows
    build: Callable[[Block], P | None]
    held: Sequence[P] = ()
    runs: Sequence[slice | Array] = ()  # the rows of each, in a table whose parts are not held

    def __getstate__(self) -> dict[str, Any]:
        """A pickle takes along no other column of the stream."""
        return vars(self) | {"rows": self.rows.narrowed() if isinstance(self.rows, StreamedRows) else self.rows}

    def reduce(self, visit: Callable[[P], T], merge: Merge[T] = add) -> T:
        """Visits every part, and merges the results in a fixed order."""
        of_block, rows = functools.partial(_then, self.build, visit), self.rows
        if not isinstance(rows, MemoryRows):
            return cast(T, rows.reduce(of_block, functools.partial(_merge_any, merge), PART_ROWS))
        with numerics():
            if self.held:
                return functools.reduce(merge, ordered_map(visit, self.held))
            return cast(T, fold(merge, ordered_map(lambda run: of_block(rows.block.take(run)), self.runs)))

    @property
    def is_streamed(self) -> bool:
        return not isinstance(self.rows, MemoryRows)

    def mapped(self, change: Callable[[P], Q | None]) -> "Parts[Q]":
        with numerics():
            held = [part for part in ordered_map(change, self.held) if part is not None]
        return Parts(self.rows, functools.partial(_then, self.build, change), held, self.runs)

    def beside(self, rows: Rows, change: Callable[[Block, P], Q]) -> "Parts[Q]":
        """As `mapped`, given the same rows with more columns. A part knows its positions in the block."""
        build = functools.partial(_with_block, self.build, change)
        if not self.held:
            return Parts(in_one_block(rows.block) if isinstance(rows, MemoryRows) else rows, build, runs=self.runs)
        assert isinstance(rows, MemoryRows)
        with numerics():
            return Parts(self.rows, build, list(ordered_map(functools.partial(change, rows.block), self.held)))


@dataclass(frozen=True, eq=False)
class Sums:
    """A table with a row for each level. A part meets only some levels, so it costs no more than those."""

    levels: int
    pieces: tuple[tuple[Array, Any], ...]  # distinct levels, and their rows of the table, dense or sparse

    @classmethod
    def of(cls, levels: int, ids: Array, values: Any) -> "Sums":
        """`ids` is (some levels,), ascending, and `values` (some levels, ...)."""
        return cls(levels, ((ids, values),))

    def __add__(self, other: "Sums") -> "Sums":
        both = type(self)(self.levels, self.pieces + other.pieces)
        if sum(len(ids) for ids, _ in both.pieces) <= 3 * self.levels:
            return both
        return self.of(self.levels, np.arange(self.levels), both.total())

    def total(self) -> Any:
        """(levels, ...). It is sparse if any piece is."""
        from scipy.sparse import csr_array, vstack

        if all(isinstance(values, np.ndarray) for _, values in self.pieces):
            found = np.zeros((self.levels, *self.pieces[0][1].shape[1:]))
            for ids, values in self.pieces:
                is_run = len(ids) and ids[-1] - ids[0] == len(ids) - 1
                found[slice(ids[0], ids[-1] + 1) if is_run else ids] += values
            return found
        ids = np.concatenate([ids for ids, _ in self.pieces])
        stacked = csr_array(vstack([csr_array(values) for _, values in self.pieces], "csr"))
        if not (ids[1:] > ids[:-1]).all():
            return indicators(ids, self.levels).T.tocsr() @ stacked
        starts = stacked.indptr[np.searchsorted(ids, np.arange(self.levels + 1))]
        return csr_array((stacked.data, stacked.indices, starts), (self.levels, stacked.shape[1]))


_ABSENT = -2


class Owners(Sums):
    """For each level, the one label that all its rows have; -1 if they differ, and below that if it has no rows."""

    def total(self) -> Array:
        found = np.full(self.levels, _ABSENT)
        for ids, labels in self.pieces:
            known = found[ids]
            found[ids] = np.where(
                labels == _ABSENT, known, np.where((known == _ABSENT) | (known == labels), labels, -1)
            )
        return found

    @classmethod
    def among(cls, levels: int, ids: Array, places: Array, labels: Array) -> "Sums":
        """`places` is (factors, rows), among the `ids`; and `labels` is (rows,)."""
        owners = np.full(len(ids), _ABSENT)
        for own in places.astype(np.intp):
            owners[own] = labels
            owners[own[owners.take(own) != labels]] = -1
        return cls.of(levels, ids, owners)
