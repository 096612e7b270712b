"""Parquet files, with the order of levels that polars alone would drop."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from slopewise.sources.levels import merged_levels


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


def scan_parquet(path: Path) -> pl.LazyFrame:
    scan = pl.scan_parquet(path, glob=False)
    for name in category_columns(path):
        column = pl.nth(scan.collect_schema().names().index(name))  # polars reads some names as patterns
        scan = scan.with_columns(column.cast(pl.String).cast(pl.Enum(merged_levels(level_orders(path, name)))))
    return scan
