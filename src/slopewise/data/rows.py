"""Rows that can be reduced block by block. Statistics are written against this, wherever the rows are."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import INSIDE, Block, concatenate, spans
from slopewise.data.selection import Selection
from slopewise.errors import SlopewiseError
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sources.frames import PolarsTable
from slopewise.sources.mistakes import refuse_lookalikes
from slopewise.sources.streams import Merge
from slopewise.sources.table import Coded, Level, Source, Table

T = TypeVar("T")
BLOCK_ROWS = 1 << 15
ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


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


def group_levels(levels: Iterable[Level], source: Source, name: str) -> tuple[Level, ...]:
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
        """(the source's rows, ...) to (rows, ...)."""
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
        levels = group_levels(used_levels(coded), self.source, name)
        rows = self.with_values(key, coded.recoded(levels, missing=len(levels)))
        return rows, (*levels, None) if coded.codes.min() < 0 else levels


def row_hashes(columns: Iterable[Array], start: Array) -> Array:
    """Mixes each column's bits into `start`, (rows,), so that a hash depends on which values share a row."""
    hashes = start.copy()
    for column in columns:
        hashes ^= column.view(np.uint64) if column.dtype == np.float64 else column.astype(np.uint64)
        hashes ^= hashes >> np.uint64(32)  # a round float differs only in its high bits, and products carry upward
        hashes *= ODD_MULTIPLIER
    return hashes


def count_rows(block: Block) -> int:
    return block.size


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
