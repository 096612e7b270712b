"""The rows, scores and averages of several models in one block, so that one pass serves them all."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.groups import Segments
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.streamed import StreamedRows
from slopewise.inference.overlap import Overlap, shared_keys, union_of
from slopewise.sampling.influence import Averaging, Scores

_IS_OWN = "\0own"  # false in the rows that only other models have


def own_block(number: int, block: Block) -> Block:
    """Each model's columns are in the block under keys that start with its number."""
    if number not in block.memo:
        prefix, columns = f"\0{number}:", block.columns
        own = {key.removeprefix(prefix): values for key, values in columns.items() if key.startswith(prefix)}
        block.memo[number] = Block(own | {key: columns[key] for key in shared_keys(block)}, block.size)
    return block.memo[number]


def _of_own_rows(values: Array, block: Block) -> Array:
    """(..., rows), with 0 for the rows that the model does not have."""
    return np.where(block.columns[_IS_OWN], values, 0) if _IS_OWN in block.columns else values


def _spread_out(block: Block, places: Array, size: int) -> Block:
    """A model's rows at their (rows,) `places` among `size`. Its first row stands in for those that it lacks."""
    sources, is_own = np.zeros(size, dtype=np.intp), np.zeros(size, dtype=bool)
    sources[places], is_own[places] = np.arange(len(places)), True
    return block.take(sources).with_columns({_IS_OWN: is_own})


def _with_own_columns(every: MemoryRows, blocks: Sequence[Block], places: Sequence[Array | None]) -> MemoryRows:
    """`places` are None for a model that has every row."""
    columns = dict[str, Array]()
    for number, (block, own) in enumerate(zip(blocks, places, strict=True)):
        spread = block if own is None else _spread_out(block, own, every.size)
        columns |= {f"\0{number}:{key}": values for key, values in spread.columns.items()}
    return every.mapped(functools.partial(Block.with_columns, columns=columns))


def _batch_together(stand_ins: Sequence[Block | None], each: Sequence[MemoryRows]) -> MemoryRows:
    """`stand_ins` has a row of each model that lacks some, since in one batch it may have none."""
    every, places = union_of(each)
    blocks = [rows.block if rows.size or row is None else row for rows, row in zip(each, stand_ins, strict=True)]
    lacking = [None if row is None else own for row, own in zip(stand_ins, places, strict=True)]
    return _with_own_columns(every, blocks, lacking)


def _any_row(rows: Rows) -> Block:
    return rows.reduce(lambda block: block.take(np.zeros(1, dtype=np.intp)), lambda first, _: first)


def together(overlap: Overlap, each: Sequence[Rows]) -> Rows:
    """The rows of any model, with the columns of each."""
    size = overlap.rows.size
    if isinstance(overlap.rows, MemoryRows):
        places = [None if rows.size == size else own for rows, own in zip(each, overlap.places, strict=True)]
        return _with_own_columns(overlap.rows, [cast(MemoryRows, rows).block for rows in each], places)
    stand_ins = [None if rows.size == size else _any_row(rows) for rows in each]
    return StreamedRows.joined(cast(list[StreamedRows], each), functools.partial(_batch_together, stand_ins), size)


@dataclasses.dataclass(frozen=True, eq=False)
class OfOwnRows(Scores):
    """Rows that a model was not fitted to have no score and no information in it."""

    scores: Scores
    whitening: Array
    root: Array

    @property
    def block_rows(self) -> int:
        return self.scores.block_rows

    def of_predictors(self, block: Block) -> Array:
        return _of_own_rows(self.scores.of_predictors(block), block)

    def curvatures(self, block: Block) -> Array:
        return _of_own_rows(self.scores.curvatures(block), block)

    def design(self, block: Block, *, whitened: bool) -> Array:
        return self.scores.design(block, whitened=whitened)

    def sum_scores(self, block: Block, scores: Array, segments: Segments) -> Array:
        return self.scores.sum_scores(block, scores, segments)

    def sum_curvatures(self, block: Block, curvature: Array) -> Array:
        return self.scores.sum_curvatures(block, curvature)

    def informs(self, block: Block) -> Array:
        return _of_own_rows(self.scores.informs(block), block) > 0


@dataclasses.dataclass(frozen=True, eq=False)
class SideBySide(Averaging):
    """Each model's averages in turn."""

    parts: Sequence[Averaging]
    block_rows: int
    groups: int
    group_of_estimates: Array

    @classmethod
    def of(cls, parts: Sequence[Averaging]) -> "SideBySide":
        *starts, groups = itertools.accumulate((part.groups for part in parts), initial=0)
        positions = [start + part.group_of_estimates for start, part in zip(starts, parts, strict=True)]
        return cls(parts, min(part.block_rows for part in parts), groups, np.concatenate(positions))

    def _of_each(self, finds: Sequence[Callable[[Block], Array]], block: Block) -> Array:
        blocks = (own_block(number, block) for number in range(len(finds)))
        return np.concatenate([_of_own_rows(find(own), own) for find, own in zip(finds, blocks, strict=True)])

    def influence(self, block: Block) -> Array:
        return self._of_each([part.influence for part in self.parts], block)

    def shares(self, block: Block) -> Array:
        return self._of_each([part.shares for part in self.parts], block)
