"""Rows that can be reduced block by block. Statistics are written against this, wherever the rows are."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import INSIDE, PLACE, PLACE_BITS, Block, concatenate, spans
from slopewise.data.selection import Selection, inside
from slopewise.errors import SlopewiseError
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sources.frames import PolarsTable
from slopewise.sources.mistakes import refuse_lookalikes
from slopewise.sources.streams import Merge, Stream, StreamExcerpt, fold
from slopewise.sources.table import Coded, Level, Source, Table

T = TypeVar("T")
BLOCK_ROWS = 1 << 15
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


def add(first: Any, second: Any) -> Any:
    """Merges sums, or tuples of sums."""
    return tuple(map(add, first, second)) if isinstance(first, tuple) else first + second


def used_levels(coded: Coded) -> tuple[Level, ...]:
    present = np.zeros(len(coded.levels) + 1, dtype=bool)
    present[coded.codes] = True
    return tuple(level for level, used in zip(coded.levels, present, strict=False) if used)


def level_order(levels: Iterable[Level], source: Source, name: str) -> tuple[Level, ...]:
    """Levels in the order that their column declares, else sorted."""
    used = dict.fromkeys(levels)
    if source.kind(name) == "category":
        declared = source.levels(name)
        return tuple(level for level in dict.fromkeys([*declared, *used]) if level in used)
    try:
        return tuple(sorted(used))
    except TypeError:
        raise SlopewiseError(f"Column {name!r} mixes values of different types. Give it one type.") from None


def _group_levels(levels: Iterable[Level], source: Source, name: str) -> tuple[Level, ...]:
    """Of clusters or groups, where a second spelling would silently split one in two."""
    ordered = level_order(levels, source, name)
    if source.kind(name) == "text":
        refuse_lookalikes(name, ordered, "number them or make the column categorical")
    return ordered


class Rows(ABC):
    size: int
    source: Source

    @abstractmethod
    def reduce(self, visit: Callable[[Block], T], merge: Merge[T] = add, block_rows: int = BLOCK_ROWS) -> T:
        """Visits every block and merges the results in a fixed order."""

    @abstractmethod
    def in_order(self, most: int) -> Iterator["MemoryRows"]:
        """The variables in batches of at most this many rows, brought to this process."""

    @abstractmethod
    def mapped(self, change: Callable[[Block], Block]) -> "Rows": ...

    @abstractmethod
    def with_numbers(self, key: str, name: str) -> "Rows":
        """Adds a column of the source under `key`. Call it before any mapping that changes the number of rows."""

    @abstractmethod
    def with_factor(self, key: str, name: str) -> tuple["Rows", tuple[Level, ...]]:
        """Likewise as codes, with their levels. Missing values are a last level, None."""

    @abstractmethod
    def with_selection(self, selection: Selection) -> "Rows":
        """Likewise whether each row meets a condition, under INSIDE."""

    @abstractmethod
    def inside(self, size: int) -> "Rows":
        """The rows that are INSIDE, of which there are `size`."""


@dataclass(frozen=True)
class MemoryRows(Rows):
    block: Block
    source: Table
    kept: Array | None = None  # positions in the source, if rows were dropped

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.block.size

    def reduce(self, visit: Callable[[Block], T], merge: Merge[T] = add, block_rows: int = BLOCK_ROWS) -> T:
        with numerics():
            # Each block is cut only when its turn comes, so that what is built on it goes when it is done.
            results = ordered_map(lambda span: visit(self.block.take(span)), spans(self.size, block_rows))
            return functools.reduce(merge, results)

    def mapped(self, change: Callable[[Block], Block]) -> "MemoryRows":
        with numerics():
            return dataclasses.replace(self, block=change(self.block))

    def in_order(self, most: int) -> Iterator["MemoryRows"]:
        return (MemoryRows(block, self.source) for block in self.block.split(most))

    @property
    def positions(self) -> Array:
        """(rows,), in the source."""
        return np.arange(self.size) if self.kept is None else self.kept

    def aligned(self, values: Array) -> Array:
        return values if self.kept is None else values[self.kept]

    def with_values(self, key: str, values: Array) -> "MemoryRows":
        return dataclasses.replace(self, block=self.block.with_columns({key: values}))

    def with_numbers(self, key: str, name: str) -> "MemoryRows":
        return self.with_values(key, self.aligned(self.source.numbers(self.source.require(name))))

    def with_selection(self, selection: Selection) -> "MemoryRows":
        return self.with_values(INSIDE, self.aligned(selection(self.source)))

    def inside(self, size: int) -> "MemoryRows":
        chosen = np.flatnonzero(self.block.columns[INSIDE])
        return MemoryRows(self.block.take(chosen), self.source, chosen if self.kept is None else self.kept[chosen])

    def with_factor(self, key: str, name: str) -> tuple["MemoryRows", tuple[Level, ...]]:
        coded = self.source.factor(self.source.require(name))
        coded = Coded(self.aligned(coded.codes), coded.levels)
        levels = _group_levels(used_levels(coded), self.source, name)
        rows = self.with_values(key, coded.recoded(levels, missing=len(levels)))
        return rows, (*levels, None) if coded.codes.min() < 0 else levels


Encoder = Callable[[Table], MemoryRows]


def row_hashes(columns: Iterable[Array], start: Array) -> Array:
    """Mixes each column's bits into `start`, (rows,), so that a hash depends on which values share a row."""
    hashes = start.copy()
    for column in columns:
        hashes ^= column.view(np.uint64) if column.dtype == np.float64 else column.astype(np.uint64)
        hashes ^= hashes >> np.uint64(32)  # a round float differs only in its high bits, and products carry upward
        hashes *= _ODD_MULTIPLIER
    return hashes


def _fingerprint(block: Block, extras: Collection[str] = ()) -> Array:
    """The row count, then sums of row hashes, alone and with each extra column. Order and batching do not matter."""
    own = [column for key, column in block.columns.items() if key not in extras]
    hashes = row_hashes(own, np.full(block.size, _ODD_MULTIPLIER))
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


def count_rows(block: Block) -> int:
    return block.size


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
        levels = _group_levels((level for level in found if level is not None), self.source, name)
        rows = self._with(extras={**self.batches.extras, key: (name, levels)})
        return rows, (*levels, None) if None in found else levels


def union(first: dict[Level, None], second: dict[Level, None]) -> dict[Level, None]:
    first.update(second)
    return first


def in_one_block(block: Block) -> MemoryRows:
    """With no table behind it: none to add columns from, and none that a pickle would take along."""
    return MemoryRows(block, PolarsTable(pl.DataFrame()))


def from_blocks(blocks: list[Block]) -> MemoryRows:
    return in_one_block(blocks[0] if len(blocks) == 1 else concatenate(blocks))


def collected(rows: Rows) -> MemoryRows:
    """All of them, brought to this process."""
    return rows if isinstance(rows, MemoryRows) else from_blocks(rows.reduce(lambda block: [block]))


def in_memory(rows: Rows, job: str, remedy: str) -> MemoryRows:
    if not isinstance(rows, MemoryRows):
        raise SlopewiseError(
            f"{job} needs the rows in memory, but these data are streamed. {remedy}, "
            "or load the data with sw.read(path, stream=False) or .collect()."
        )
    return rows
