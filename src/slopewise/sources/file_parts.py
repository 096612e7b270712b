"""Files as parts of a stream, read in batches."""

import functools
import gzip
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.sources.delimited import HEAD_CHARACTERS, find_layout, text_table
from slopewise.sources.frames import PolarsTable
from slopewise.sources.parquet import category_columns, level_orders
from slopewise.sources.readers import FileOptions, reading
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
        scan = pl.scan_parquet(self.path, glob=False)
        wanted = select(scan, names)
        for start in range(0, scan.select(pl.len()).collect().item(), BATCH_ROWS):
            table = PolarsTable(wanted.slice(start, BATCH_ROWS).collect())
            table.first_row = start
            yield table


class DelimitedPartition(_FilePartition):
    _BATCH_BYTES = 1 << 24

    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path)
        self.options = options
        with reading(path, options.encoding), self._open() as file:
            head = file.read(HEAD_CHARACTERS).removeprefix("\ufeff")
        self.layout = find_layout(head, options.separator, str(path))

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached first rows, which hold every column."""
        return {key: value for key, value in vars(self).items() if key != "_head"}

    def _open(self) -> Any:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding=self.options.encoding or "utf-8")

    def _frames(self, columns: list[int] | None, size: int) -> Iterator[pl.DataFrame]:
        with reading(self.path, self.options.encoding), self._open() as file:
            for _ in range(self.layout.header_lines):
                file.readline()
            while text := file.read(size) + file.readline():
                quotes = text.count('"')
                while quotes % 2 and (line := file.readline()):  # a quoted cell runs over the end of the line
                    text, quotes = text + line, quotes + line.count('"')
                scan = self.layout.scan(text)
                yield (scan if columns is None else scan.select([str(column) for column in columns])).collect()

    @functools.cached_property
    def _head(self) -> TextSource:
        frame = next(self._frames(None, HEAD_CHARACTERS), self.layout.scan("").collect())
        dialect = self.layout.dialect(frame, str(self.path), self.options)
        return text_table(frame, self.layout, dialect)

    def head(self) -> Table:
        return self._head

    def _tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        first_row, columns = 0, [*map(self.layout.names.index, names), len(self.layout.names)]
        for frame in self._frames(columns, self._BATCH_BYTES):
            yield text_table(frame, self.layout, self._head.dialect, first_row, kinds)
            first_row += frame.height
