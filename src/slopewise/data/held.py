"""Rows whose blocks, and the design matrices built on them, outlive a pass."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from slopewise.arrays import Array
from slopewise.data.block import COUNT, Block, consecutive
from slopewise.data.rows import BLOCK_ROWS, MemoryRows, add
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sources.streams import Merge

T = TypeVar("T")


@dataclass(frozen=True)
class HeldRows(MemoryRows):
    """For many passes over rows that are few enough: the steps of a fit, or the refits of a bootstrap."""

    parts: tuple[Block, ...] = ()

    @classmethod
    def of(cls, rows: MemoryRows, block_rows: int) -> "HeldRows":
        return cls(rows.block, rows.source, rows.kept, tuple(rows.block.split(block_rows)))

    def with_counts(self, counts: Array) -> "HeldRows":
        """`counts` is (..., rows)."""
        parts = []
        for part, span in zip(self.parts, consecutive(part.size for part in self.parts), strict=True):
            parts.append(part.with_columns({COUNT: counts[..., span]}))
            parts[-1].memo = part.memo
        return HeldRows(self.block.with_columns({COUNT: counts}), self.source, self.kept, tuple(parts))

    def mapped(self, change: Callable[[Block], Block]) -> MemoryRows:
        return MemoryRows(self.block, self.source, self.kept).mapped(change)

    def reduce(self, visit: Callable[[Block], T], merge: Merge[T] = add, block_rows: int = BLOCK_ROWS) -> T:
        if self.parts[0].size > 2 * block_rows:
            return super().reduce(visit, merge, block_rows)
        with numerics():
            return functools.reduce(merge, ordered_map(visit, self.parts))
