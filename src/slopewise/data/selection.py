"""Picking rows by a condition: what `where=` does to rows, whatever the condition says."""

from abc import ABC, abstractmethod

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import INSIDE, Block
from slopewise.errors import counted
from slopewise.notes import Note, Topic
from slopewise.sources.table import Table


class Selection(ABC):
    text: str
    names: tuple[str, ...]  # the columns that it reads

    @abstractmethod
    def __call__(self, table: Table) -> Array:
        """(rows,): 1 where it holds, 0 where it does not, and NaN where missing values leave that open."""

    def undecided_notes(self, count: int) -> tuple[Note, ...]:
        text = f"Left out {counted(count, 'row')} in which missing values leave it open whether {self.text}."
        return (Note(Topic.DROPPED_ROWS, text),) if count else ()


def inside(block: Block) -> Block:
    """The rows that meet the condition, if there is one."""
    return block.take(np.flatnonzero(block.columns[INSIDE])) if INSIDE in block.columns else block
