"""Parquet files: the order of levels that polars alone would drop, and no more columns than are used."""

import shutil
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.sources.cells import MOST_HELD_COLUMNS, no_room, private_file
from slopewise.sources.frames import PolarsTable
from slopewise.sources.levels import merged_levels

_MOST_HELD_BYTES = 1 << 22


def category_columns(path: Path) -> list[str]:
    """Those whose dictionaries give an order of levels: pandas' categories, and Arrow's if they are marked ordered."""
    names = [
        name for name, dtype in pl.scan_parquet(path, glob=False).collect_schema().items() if dtype == pl.Categorical
    ]
    if not names or "pandas" in pl.read_parquet_metadata(path):
        return names
    from pyarrow.parquet import read_schema

    schema = read_schema(path)
    return [name for name in names if getattr(schema.field(name).type, "ordered", False)]


def level_orders(path: Path, name: str) -> Iterator[tuple[str, ...]]:
    """Of a category column. Each row group has its own."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, read_dictionary=[name]) as file:
        previous = None
        for group in range(file.num_row_groups):
            for chunk in file.read_row_group(group, columns=[name])[name].chunks:
                if previous is None or not chunk.dictionary.equals(previous):
                    previous = chunk.dictionary
                    yield tuple(map(str, previous.to_pylist()))


def row_spans(path: Path, most: int) -> Iterator[tuple[int, int]]:
    """The starts and lengths of batches. They end with row groups where they can, so that none is decoded twice."""
    from pyarrow.parquet import read_metadata

    metadata, start, end = read_metadata(path), 0, 0
    for group in range(metadata.num_row_groups):
        size = metadata.row_group(group).num_rows
        if start < end and end + size - start > most:
            yield start, end - start
            start = end
        end += size
        while end - start > most:
            yield start, most
            start += most
    if start < end:
        yield start, end - start


class _StoredTable(PolarsTable):
    """A private copy of a wide file, whose columns are decoded when they are first used."""

    def __init__(self, path: Path, categories: dict[str, pl.Enum]) -> None:
        self._file, self._lock, self._categories = private_file(self), threading.Lock(), categories
        with path.open("rb") as file:
            try:
                shutil.copyfileobj(file, self._file)
                self._file.flush()
            except OSError as error:
                raise no_room(error) from error
        super().__init__(_with_categories(pl.DataFrame(schema=self._scan().collect_schema()), categories))
        self.height = self._scan().select(pl.len()).collect().item()
        self._columns: dict[str, pl.Series] = {}

    def _scan(self) -> pl.LazyFrame:
        self._file.seek(0)
        return pl.scan_parquet(self._file)

    def _select(self, names: Collection[str]) -> pl.LazyFrame:
        return self._scan().select(pl.nth([index for index, name in enumerate(self.names) if name in names]))

    def expect(self, names: Collection[str]) -> None:
        with self._lock:
            if wanted := (self._stored_kinds.keys() & names) - self._columns.keys():
                self._columns |= _with_categories(self._select(wanted).collect(), self._categories).to_dict()

    def _column(self, name: str) -> pl.Series:
        self.expect([name])
        return self._columns[name]

    def cells(self, row: int) -> Sequence[object]:
        texts = {name for name, kind in self._stored_kinds.items() if kind in ("text", "category")}
        with self._lock:
            found = self._select(texts).slice(row, 1).collect().row(0, named=True) if texts else {}
        return [found.get(name) for name in self.names]

    def __reduce__(self) -> tuple[Any, ...]:
        self.expect(self.names)
        return PolarsTable, (pl.DataFrame([self._columns[name] for name in self.names]),)


def _with_categories(frame: pl.DataFrame, categories: dict[str, pl.Enum]) -> pl.DataFrame:
    # By position, since polars reads some names as patterns.
    found = [(index, categories[name]) for index, name in enumerate(frame.columns) if name in categories]
    return frame.with_columns(pl.nth(index).cast(pl.String).cast(levels) for index, levels in found)


def read_parquet(path: Path) -> PolarsTable:
    scan = pl.scan_parquet(path, glob=False)
    categories = {name: pl.Enum(merged_levels(level_orders(path, name))) for name in category_columns(path)}
    if path.stat().st_size > _MOST_HELD_BYTES and len(scan.collect_schema()) > MOST_HELD_COLUMNS:
        return _StoredTable(path, categories)
    return PolarsTable(_with_categories(scan.collect(), categories))
