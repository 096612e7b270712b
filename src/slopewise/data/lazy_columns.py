"""Numeric columns that stay in the table as it stores them, so that a large fit makes no second copy of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array


@dataclass(frozen=True, eq=False)
class LazyColumn:
    """Indexing gives floats, of the rows that are `kept`."""

    stored: Array  # (the table's rows,), of any numeric type
    kept: Array | None = None  # (rows,)

    def __getitem__(self, rows: slice | Array) -> Array:
        values = self.stored[rows] if self.kept is None else self.stored.take(self.kept[rows])
        return values.astype(np.float64, copy=False)


def spelt_out(column: Any) -> Any:
    return column[:] if isinstance(column, LazyColumn) else column


class LazyColumns(Mapping[str, Any]):
    """A block's columns. One that is lazy is spelt out each time that it is asked for, and is not kept."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored = stored

    def __getitem__(self, name: str) -> Any:
        return spelt_out(self.stored[name])

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # a pickle holds nothing of the rows that were dropped
