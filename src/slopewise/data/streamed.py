"""The rows of a stream, which are read anew on each pass and checked against the first."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import PLACE, PLACE_BITS, Block
from slopewise.data.rows import (
    BLOCK_ROWS,
    ODD_MULTIPLIER,
    MemoryRows,
    Rows,
    add,
    count_rows,
    group_levels,
    row_hashes,
    union,
)
from slopewise.data.selection import Selection, inside
from slopewise.errors import SlopewiseError
from slopewise.sources.streams import Merge, Stream, StreamExcerpt, fold
from slopewise.sources.table import Level, Table

T = TypeVar("T")

Encoder = Callable[[Table], MemoryRows]


def _fingerprint(block: Block, extras: Collection[str] = ()) -> Array:
    """The row count, then sums of row hashes, alone and with each extra column. Order and batching do not matter."""
    own = [column for key, column in block.columns.items() if key not in extras]
    hashes = row_hashes(own, np.full(block.size, ODD_MULTIPLIER))
    each = [hashes, *(row_hashes([block.columns[key]], hashes) for key in extras)]
    # One more round, so that the last column is mixed as well as the others.
    return np.array([block.size, *(row_hashes([np.zeros(1)], one).sum() for one in each)], dtype=np.uint64)


@dataclass(frozen=True)
class _Batches:
    """How a batch of a stream becomes a block. It travels to workers, so it holds no data."""

    encode: Encoder
    extras: Mapping[str, tuple[str, Sequence[Level] | None]] = field(default_factory=dict)
    changes: tuple[Callable[[Block], Block], ...] = ()
    selection: Selection | None = None

    def _read(self, table: Table) -> MemoryRows:
        rows = self.encode(table)
        for key, (name, levels) in self.extras.items() if rows.size else ():
            if key == PLACE:
                rows = rows.with_values(key, (table.batch << PLACE_BITS) + rows.positions)
            elif levels is None:
                rows = rows.with_numbers(key, name)
            else:
                rows = rows.with_values(key, rows.aligned(table.factor(name).recoded(levels, missing=len(levels))))
                if rows.block.columns[key].min() < 0:
                    raise changed_data()
        return rows

    def _changed(self, rows: MemoryRows) -> MemoryRows:
        return functools.reduce(MemoryRows.mapped, self.changes, self.selected(rows)) if rows.size else rows

    def rows(self, table: Table) -> MemoryRows:
        """If there are none, they lack the columns that extras and changes add."""
        return self._changed(self._read(table))

    def reduce(self, visit: Any, merge: Any, block_rows: int, table: Table) -> Any:
        if not (read := self._read(table)).size:
            return None
        rows = self._changed(read)
        return _fingerprint(read.block, self.extras), rows.reduce(visit, merge, block_rows) if rows.size else None

    def selected(self, rows: MemoryRows) -> MemoryRows:
        return rows.with_selection(self.selection) if self.selection else rows

    def levels(self, name: str, table: Table) -> dict[Level, None] | None:
        rows = self.encode(table)
        return dict.fromkeys(rows.with_factor("", name)[1]) if rows.size else None


def _alongside(each: Sequence[_Batches], visit: Callable[[list[MemoryRows]], T], table: Table) -> T:
    return visit([batches.rows(table) for batches in each])


def _merge_marked(merge: Any, first: tuple[Array, Any], second: tuple[Array, Any]) -> tuple[Array, Any]:
    return first[0] + second[0], fold(merge, (first[1], second[1]))


def changed_data() -> SlopewiseError:
    return SlopewiseError("The streamed data have changed since the model first read them. Fit the model again.")


@dataclass(frozen=True)
class StreamedRows(Rows):
    source: Stream
    names: tuple[str, ...]
    batches: _Batches
    size: int
    hashes: dict[object, int] = field(default_factory=dict)  # as first seen, shared by derived rows
    outside: int = 0  # rows that are read, and then left out by a selection

    @classmethod
    def of(cls, source: Stream, names: Iterable[str], encode: Encoder, size: int) -> "StreamedRows":
        return cls(source, tuple(names), _Batches(encode), size)

    @classmethod
    def joined(
        cls, each: Sequence["StreamedRows"], join: Callable[[list[MemoryRows]], MemoryRows], size: int
    ) -> "StreamedRows":
        """Of rows of one stream: what `join` makes of the rows that each has in a batch."""
        names = dict.fromkeys(name for rows in each for name in rows._read())
        return cls.of(each[0].source, names, functools.partial(_alongside, [rows.batches for rows in each], join), size)

    @classmethod
    def sum_alongside(cls, each: Sequence["StreamedRows"], visit: Callable[[list[MemoryRows]], Any]) -> Any:
        """Likewise, the sum of `visit` over the batches."""
        joined = cls.joined(each, visit, 0)
        return joined.source.reduce(joined.names, joined.batches.encode, add)

    def read_from(self, source: Stream) -> "StreamedRows":
        """The same rows, from another stream that holds them."""
        return dataclasses.replace(self, source=source, hashes=dict(self.hashes))

    def narrowed(self) -> "StreamedRows":
        """From a stream that holds no other columns."""
        return self.read_from(StreamExcerpt(self.source, self._read()))

    def are_in(self, source: Stream) -> bool:
        try:
            for name in self._read():
                source.require(name)
            self.read_from(source).reduce(count_rows)
        except SlopewiseError:
            return False
        return True

    def _read(self, *more: str) -> list[str]:
        selecting = self.batches.selection.names if self.batches.selection else ()
        extras = (name for name, _ in self.batches.extras.values() if name != PLACE)
        return list(dict.fromkeys([*self.names, *extras, *selecting, *more]))

    @property
    def _rows_read(self) -> int:
        return self.size + self.outside

    def reduce(self, visit: Callable[[Block], T], merge: Merge[T] = add, block_rows: int = BLOCK_ROWS) -> T:
        per_batch = functools.partial(self.batches.reduce, visit, merge, block_rows)
        total = self.source.reduce(self._read(), per_batch, functools.partial(_merge_marked, merge), self._rows_read)
        if total is None or (self.outside and total[1] is None):
            raise changed_data()
        self._verify(total[0], [(name, levels is None) for name, levels in self.batches.extras.values()])
        return total[1]

    def in_order(self, most: int) -> Iterator[MemoryRows]:
        fingerprint = np.zeros(2, dtype=np.uint64)
        for rows in map(self.batches.encode, self.source.tables(self._read(), self._rows_read)):
            fingerprint = fingerprint + _fingerprint(rows.block)
            yield from self.batches.selected(rows).in_order(most)
        self._verify(fingerprint)

    def _verify(self, fingerprint: Array, extras: Sequence[object] = ()) -> None:
        """`fingerprint` is the sum of `_fingerprint` over a pass."""
        size, *hashes = fingerprint.tolist()
        found = zip([None, *extras], hashes, strict=True)
        changed = [key for key, value in found if self.hashes.setdefault(key, value) != value]
        if changed == [(PLACE, True)]:
            raise SlopewiseError(
                "The stream gives its rows in another order on each pass, so a resample cannot be drawn again. "
                "Sort it, or write it to Parquet."
            )
        if changed or size != self._rows_read:
            raise changed_data()

    def _with(self, **changes: Any) -> "StreamedRows":
        return dataclasses.replace(self, batches=dataclasses.replace(self.batches, **changes))

    def mapped(self, change: Callable[[Block], Block]) -> "StreamedRows":
        return self._with(changes=(*self.batches.changes, change))

    def with_numbers(self, key: str, name: str) -> "StreamedRows":
        return self._with(extras={**self.batches.extras, key: (self.source.require(name), None)})

    def with_places(self) -> "StreamedRows":
        """Adds PLACE. One pass notes the order of the rows, which from then on must not change."""
        rows = self.read_from(self.source)._with(extras={**self.batches.extras, PLACE: (PLACE, None)})
        rows.reduce(count_rows)
        return rows

    def with_selection(self, selection: Selection) -> "StreamedRows":
        return self._with(selection=selection)

    def inside(self, size: int) -> "StreamedRows":
        return dataclasses.replace(self.mapped(inside), size=size, outside=self._rows_read - size)

    def with_factor(self, key: str, name: str) -> tuple["StreamedRows", tuple[Level, ...]]:
        names = self._read(self.source.require(name))
        found = self.source.reduce(names, functools.partial(self.batches.levels, name), union, self.size) or {}
        levels = group_levels((level for level in found if level is not None), self.source, name)
        rows = self._with(extras={**self.batches.extras, key: (name, levels)})
        return rows, (*levels, None) if None in found else levels
