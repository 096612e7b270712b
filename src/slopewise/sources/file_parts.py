"""Files as parts of a stream, read in batches."""

import functools
import gzip
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.sources.cells import HeldCells
from slopewise.sources.delimited import HEAD_CHARACTERS, find_layout, read_head
from slopewise.sources.frames import PolarsTable
from slopewise.sources.options import FileOptions
from slopewise.sources.parquet import category_columns, level_orders, row_spans
from slopewise.sources.readers import reading
from slopewise.sources.streams import BATCH_ROWS, Kinds, Partition, select
from slopewise.sources.table import Level, Table
from slopewise.sources.text_table import TextSource


class _FilePartition(Partition):
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.stamp = self._stamp()

    def _stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        with reading(self.path):
            if self._stamp() != self.stamp:
                raise SlopewiseError(f"{self.path} has changed since it was opened for the fit. Fit the model again.")
            yield from self._tables(names, kinds)

    @abstractmethod
    def _tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]: ...


class ParquetPartition(_FilePartition):
    def head(self) -> Table:
        with reading(self.path):
            first, categories = pl.scan_parquet(self.path, glob=False).head(1).collect(), category_columns(self.path)
        # Levels take a pass to find, so they wait until a column is used.
        unread = [pl.Series(name, [None] * first.height, pl.Enum([])) for name in categories]
        return PolarsTable(first.with_columns(unread))

    def level_orders(self, name: str) -> list[tuple[Level, ...]]:
        with reading(self.path):
            return (
                list(level_orders(self.path, name))
                if name in category_columns(self.path)
                else super().level_orders(name)
            )

    def _tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        # Slices, because the streaming engine reads ahead by as many row groups as it likes.
        wanted = select(pl.scan_parquet(self.path, glob=False), names)
        for start, size in row_spans(self.path, BATCH_ROWS):
            table = PolarsTable(wanted.slice(start, size).collect())
            table.first_row = start
            yield table


class DelimitedPartition(_FilePartition):
    _BATCH_BYTES = 1 << 24

    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path)
        self.options = options
        with reading(path, options.encoding), self._open() as file:
            head = read_head(file)
        self.layout = find_layout(head, options.separator, str(path))

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached first rows, which hold every column."""
        return {key: value for key, value in vars(self).items() if key != "_head"}

    def _open(self) -> Any:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding=self.options.encoding or "utf-8", newline="")

    def _pieces(self, size: int) -> Iterator[bytes]:
        with self._open() as file:
            yield from self.layout.pieces(read_head(file), file, size)

    @functools.cached_property
    def _head(self) -> TextSource:
        with reading(self.path, self.options.encoding):
            layout, piece = self.layout, next(self._pieces(HEAD_CHARACTERS))
            dialect = layout.dialect(piece, str(self.path), self.options)
            frame = layout.frame(piece, range(len(layout.names)), dialect, 0)
        return TextSource(HeldCells(frame), layout.names, dialect)

    def head(self) -> Table:
        return self._head

    def _tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        first_row, columns, dialect = 0, [*map(self.layout.names.index, names)], self._head.dialect
        with reading(self.path, self.options.encoding):
            for piece in self._pieces(self._BATCH_BYTES):
                frame = self.layout.frame(piece, columns, dialect, first_row)
                yield TextSource(HeldCells(frame), names, dialect, first_row, kinds)
                first_row += frame.height
