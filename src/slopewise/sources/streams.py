"""Data that is read in passes: here one batch at a time, or on a Dask cluster one part to a task."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.runtime.forks import fork_guarded
from slopewise.runtime.progress import progress
from slopewise.sources.excerpt import UsedColumns
from slopewise.sources.frames import PandasTable, PolarsTable
from slopewise.sources.levels import merged_levels
from slopewise.sources.table import Kind, Level, Source, Table

T = TypeVar("T")
Merge = Callable[[T, T], T]
Kinds = Mapping[str, Kind]

BATCH_ROWS = 1 << 18
_FAN_IN = 8
_MOST_BATCHES = 1 << 18  # in one part


def fold(merge: Merge[T], results: Iterable[T | None]) -> T | None:
    """Merges in order. None is the result of no rows."""
    total = None
    for result in results:
        if result is not None:
            total = result if total is None else merge(total, result)
    return total


def _numbered(part: int, tables: Iterable[Table]) -> Iterator[Table]:
    for batch, table in enumerate(tables, part * _MOST_BATCHES):
        table.batch = batch
        yield table


def _visit_part(part: "Partition", number: int, names: Sequence[str], kinds: Kinds, visit: Any, merge: Any) -> Any:
    return fold(merge, map(visit, _numbered(number, part.tables(names, kinds))))


def _visit_partition(frame: Any, number: int, visit: Any, merge: Any) -> Any:
    return fold(merge, map(visit, _numbered(number, _pandas_batches(frame))))


def _pandas_batches(frame: Any) -> Iterator[Table]:
    return (PandasTable(frame.iloc[start : start + BATCH_ROWS]) for start in range(0, len(frame), BATCH_ROWS))


def _partition_levels(name: str, frame: Any) -> tuple[Level, ...]:
    return PandasTable(frame).factor(name).levels


def select(frame: pl.LazyFrame, names: Sequence[str]) -> pl.LazyFrame:
    """By position, since polars reads some names as patterns."""
    known = frame.collect_schema().names()
    return frame.select(pl.nth([known.index(name) for name in names]))


class Partition(ABC):
    """A file or frame that can be read again and again in batches."""

    @abstractmethod
    def head(self) -> Table:
        """A few rows, which settle the names and kinds of the columns."""

    @abstractmethod
    def tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]: ...

    def level_orders(self, name: str) -> list[tuple[Level, ...]]:
        """Of a category column, as each chunk declares them."""
        return [self.head().factor(name).levels]

    def narrowed(self, names: Sequence[str]) -> "Partition":
        """A part that holds no values of other columns."""
        return self

    def tasks(self, first: int, names: Sequence[str], kinds: Kinds, visit: Any, merge: Any) -> list[Any]:
        """`first` is how many tasks come before them."""
        from dask import delayed

        return [delayed(functools.partial(_visit_part, self, first, names, kinds, visit, merge))()]


class LazyPartition(Partition):
    def __init__(self, frame: pl.LazyFrame) -> None:
        self.frame = frame

    def head(self) -> Table:
        return PolarsTable(pl.DataFrame(schema=self.frame.collect_schema()))

    def tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        yield from map(PolarsTable, select(self.frame, names).collect_batches(chunk_size=BATCH_ROWS // 2))

    def narrowed(self, names: Sequence[str]) -> Partition:
        # A query carries the whole of any table in memory that it starts from, which its plan shows as DF.
        holds_data = "DF [" in self.frame.explain(optimized=False)
        return LazyPartition(select(self.frame, names).collect().lazy()) if holds_data else self


class DaskFramePartition(Partition):
    def __init__(self, frame: Any) -> None:
        self.frame = frame.copy()

    def head(self) -> Table:
        return PandasTable(self.frame._meta_nonempty)

    def level_orders(self, name: str) -> list[tuple[Level, ...]]:
        from dask import compute, delayed

        if self.frame[name].cat.known:
            return super().level_orders(name)
        task = delayed(functools.partial(_partition_levels, name))
        return list(compute(*map(task, self.frame[[name]].to_delayed())))

    def narrowed(self, names: Sequence[str]) -> Partition:
        from dask.dataframe import from_delayed

        # An expression carries the whole of a table in memory; its optimised tasks, only the columns that they read.
        wanted = self.frame[list(names)]
        return DaskFramePartition(from_delayed(wanted.to_delayed(), wanted._meta, verify_meta=False))

    def tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        for partition in self.frame[list(names)].partitions:
            yield from _pandas_batches(partition.compute())

    def tasks(self, first: int, names: Sequence[str], kinds: Kinds, visit: Any, merge: Any) -> list[Any]:
        from dask import delayed

        task = delayed(functools.partial(_visit_partition, visit=visit, merge=merge))
        return [task(own, number) for number, own in enumerate(self.frame[list(names)].to_delayed(), first)]


class Stream(Source):
    def __init__(self, parts: Sequence[Partition], *, on_dask: bool = False, paths: tuple[Path, ...] = ()) -> None:
        self.parts = parts
        self.on_dask = on_dask
        self.paths = paths
        try:
            heads = [part.head() for part in parts]
        except pl.exceptions.PolarsError as error:
            raise SlopewiseError(f"Cannot read the LazyFrame: {error}. Check its query and its files.") from error
        self._heads = heads
        self.names = next((head for head in heads if head.height), heads[0]).names
        self._levels: dict[str, tuple[Level, ...]] = {}
        self._passes = 0

    def kind(self, name: str) -> Kind:
        """Text in any file is text: in another, the column may be empty, or hold only levels such as 1 and 2."""
        found = [head.kind(name) for head in self._heads if name in head.names]
        return next((kind for kind in found if kind != "number"), "number")

    def levels(self, name: str) -> tuple[Level, ...]:
        """Of a category column, in the order that its parts declare."""
        if name not in self._levels:
            parts = [part for part, head in zip(self.parts, self._heads, strict=True) if head.kind(name) == "category"]
            self._levels[name] = merged_levels(order for part in parts for order in part.level_orders(name))
        return self._levels[name]

    def start(self) -> Table:
        return self.parts[0].head()

    def _kinds(self, names: Sequence[str]) -> Kinds:
        return {name: self.kind(name) for name in names}

    def require(self, name: object) -> str:
        for path, head in zip(self.paths, self._heads, strict=False):
            if name in self.names and name not in head.names:
                raise SlopewiseError(f"{path} has no column {name!r}, as the other files do. Add it, or leave it out.")
        return super().require(name)

    def tables(self, names: Sequence[str], rows: int | None = None) -> Iterator[Table]:
        """One pass, in order. `rows` is the expected total, for the progress bar."""
        self._passes += 1
        kinds = self._kinds(names)
        with progress(f"Pass {self._passes} over the data", rows) as advance:
            try:
                for number, part in enumerate(self.parts):
                    for table in _numbered(number, part.tables(names, kinds)):
                        yield table
                        advance(table.height)
            except (OSError, pl.exceptions.PolarsError) as error:
                raise SlopewiseError(f"Cannot read the data: {error}. Check the query and its files.") from error

    @fork_guarded
    def reduce(
        self, names: Sequence[str], visit: Callable[[Table], T | None], merge: Merge[T], rows: int | None = None
    ) -> T | None:
        if not self.on_dask:
            return fold(merge, map(visit, self.tables(names, rows)))
        from dask import delayed

        tasks: list[Any] = []
        for part in self.parts:
            tasks += part.tasks(len(tasks), names, self._kinds(names), visit, merge)
        combine = delayed(functools.partial(fold, merge))
        while len(tasks) > 1:
            tasks = [combine(tasks[start : start + _FAN_IN]) for start in range(0, len(tasks), _FAN_IN)]
        return tasks[0].compute()


class StreamExcerpt(UsedColumns, Stream):
    def __init__(self, stream: Stream, names: Sequence[str]) -> None:
        super().__init__(stream, names)
        self.parts = [part.narrowed(names) for part in stream.parts]
        self.on_dask = stream.on_dask
        self._levels = {name: stream.levels(name) for name in names if stream.kind(name) == "category"}
        self._passes = 0
