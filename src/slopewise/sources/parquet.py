"""Parquet files."""

from pathlib import Path

import polars as pl

from slopewise.sources.frames import dictionary_levels


def scan_parquet(path: Path) -> pl.LazyFrame:
    """With the order of the levels that pandas stored, which polars alone would drop."""
    scan = pl.scan_parquet(path, glob=False)
    names = [name for name, dtype in scan.collect_schema().items() if dtype == pl.Categorical]
    if not names or "pandas" not in pl.read_parquet_metadata(path):
        return scan
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path)
    first = file.read_row_group(0, columns=names) if file.num_row_groups else file.read(columns=names)
    return scan.cast(dict.fromkeys(names, pl.String)).cast({name: dictionary_levels(first[name]) for name in names})
