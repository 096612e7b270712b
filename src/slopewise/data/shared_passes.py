"""Several jobs that each need passes over the same stream, served by one pass for all.

A job is an ordinary function of rows. When it asks for a pass that has not been made, it is stopped; once the pass is
made it runs again from its start, and is given the sums so far. So between passes it must do little, and repeatably.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from slopewise.data.block import Block
from slopewise.data.rows import BLOCK_ROWS, Rows, add
from slopewise.data.streamed import StreamedRows
from slopewise.sources.streams import Merge

T = TypeVar("T")


class _Pass(NamedTuple):
    changes: Sequence[Callable[[Block], Block]]
    visit: Callable[[Block], Any]
    merge: Merge[Any]
    block_rows: int


class _Waiting(Exception):
    """Its argument is the `_Pass` that a job needs next."""


@dataclass(frozen=True)
class _Replayed(StreamedRows):
    sums: Iterator[Any] = dataclasses.field(kw_only=True)  # of the passes so far, in order
    changes: tuple[Callable[[Block], Block], ...] = ()  # that the job has made

    def mapped(self, change: Callable[[Block], Block]) -> "_Replayed":
        return dataclasses.replace(self, changes=(*self.changes, change))

    def reduce(self, visit: Callable[[Block], T], merge: Merge[T] = add, block_rows: int = BLOCK_ROWS) -> T:
        try:
            return copy.deepcopy(next(self.sums))
        except StopIteration:
            raise _Waiting(_Pass(self.changes, visit, merge, block_rows)) from None


def _visit_each(passes: Sequence[_Pass], block: Block) -> list[Any]:
    return [own.visit(functools.reduce(lambda so_far, change: change(so_far), own.changes, block)) for own in passes]


def _merge_each(passes: Sequence[_Pass], first: list[Any], second: list[Any]) -> list[Any]:
    return [own.merge(one, other) for own, one, other in zip(passes, first, second, strict=True)]


def in_shared_passes(rows: StreamedRows, jobs: Sequence[Callable[[Rows], T]]) -> list[T]:
    """What each job returns. It may map and reduce the rows, but add no column of the source."""
    sums: list[list[Any]] = [[] for _ in jobs]
    results: dict[int, T] = {}
    while True:
        waiting: dict[int, _Pass] = {}
        for number, job in enumerate(jobs):
            if number not in results:
                try:
                    results[number] = job(_Replayed(**vars(rows), sums=iter(sums[number])))
                except _Waiting as stop:
                    waiting[number] = stop.args[0]
        if not (passes := list(waiting.values())):
            return [results[number] for number in range(len(jobs))]
        visit, merge = functools.partial(_visit_each, passes), functools.partial(_merge_each, passes)
        for number, own in zip(waiting, rows.reduce(visit, merge, min(p.block_rows for p in passes)), strict=True):
            sums[number].append(own)
