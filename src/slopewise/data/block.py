"""A run of rows held as plain arrays: floats for numbers, integer codes for factors."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.lazy_columns import LazyColumn, LazyColumns

_LEAST_SHARED = 10_000

# Columns with a role. The NUL keeps them apart from users' names.
OUTCOME = "\0outcome"
COUNT = "\0count"  # how many identical observations a row stands for
WEIGHT = "\0weight"  # each observation's sampling weight
SHARE = "\0share"  # each observation's averaging weight, where that is not its sampling weight
GROUP = "\0group"
CLUSTER = "\0cluster"
INSIDE = "\0inside"  # 1 in the rows that meet a question's where=
PLACE = "\0place"  # in a stream: the number of a row's batch, and in the lowest PLACE_BITS its position there
PLACE_BITS = 26


@dataclass(frozen=True)
class Shares:
    """A factor held at the shares of its levels instead of at one level."""

    values: Array  # (levels,); in the scope of some scenarios it may be (levels, scenarios|1, rows|1)


class Block:
    """Columns of equal length along their last axis. `memo` keeps what was built from them."""

    __slots__ = ("columns", "memo", "size")

    def __init__(self, columns: Mapping[str, Any], size: int) -> None:
        self.columns = columns
        self.size = size
        self.memo: dict[object, Any] = {}

    def take(self, rows: slice | Array) -> "Block":
        """A run of the rows, or those at the positions (new rows,)."""

        def part(column: Any) -> Any:
            if isinstance(column, np.ndarray):
                return column[..., rows] if isinstance(rows, slice) else column.take(rows, axis=-1)
            return column[rows] if isinstance(column, LazyColumn) else column  # `Shares` are alike in all rows

        stored = self.columns.stored if isinstance(self.columns, LazyColumns) else self.columns
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        return Block({name: part(column) for name, column in stored.items()}, size)

    def split(self, most: int) -> Iterator["Block"]:
        return map(self.take, spans(self.size, most))

    def with_columns(self, columns: Mapping[str, Any]) -> "Block":
        if isinstance(self.columns, LazyColumns):
            return Block(LazyColumns({**self.columns.stored, **columns}), self.size)
        return Block({**self.columns, **columns}, self.size)

    def counts(self) -> Array:
        return self.columns[COUNT] if COUNT in self.columns else np.ones(self.size)

    def fit_weights(self) -> Array | None:
        return product(self.columns.get(COUNT), self.columns.get(WEIGHT))

    def fit_weights_or_ones(self) -> Array:
        weights = self.fit_weights()
        return np.ones(self.size) if weights is None else weights

    def shares(self) -> Array | None:
        return self.columns.get(SHARE, self.columns.get(WEIGHT))

    def average_weights(self) -> Array | None:
        return product(self.columns.get(COUNT), self.shares())


ValuesOf = Callable[[Block], Array]
"""Gives (rows,) for a block."""
WeightsOf = Callable[[Block], Array | None]
"""The same, where None stands for ones."""


def spans(size: int, most: int) -> list[slice]:
    """Runs of about equal length, none above `most`. Long ones come in pairs, to keep two threads busy."""
    count = -(-size // most)
    count += count % 2 if count > 1 or size > max(most // 2, _LEAST_SHARED) else 0
    step = -(-size // max(count, 1))
    return [slice(start, min(start + step, size)) for start in range(0, size, max(step, 1))]


def runs(size: int, length: int) -> list[slice]:
    """Of that length, but for the last."""
    return [slice(start, min(start + length, size)) for start in range(0, size, length)]


def consecutive(sizes: Iterable[int], start: int = 0) -> list[slice]:
    """The places of parts with these sizes, one after another."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=start))]


def product(first: Array | None, second: Array | None) -> Array | None:
    """The product of two (..., rows) arrays, where None stands for ones."""
    if first is None:
        return second
    return first if second is None else first * second


def concatenate(blocks: list[Block]) -> Block:
    columns = {name: np.concatenate([block.columns[name] for block in blocks]) for name in blocks[0].columns}
    return Block(columns, sum(block.size for block in blocks))
