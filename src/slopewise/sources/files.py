"""Opening a path: small files are read whole, large ones and globs become streams."""

import glob
import io
import os
import sys
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

import polars as pl

from slopewise.errors import SlopewiseError, checks_keywords, require_choice
from slopewise.sources.file_parts import DelimitedPartition, ParquetPartition
from slopewise.sources.frames import snapshot
from slopewise.sources.options import FileOptions
from slopewise.sources.readers import PARQUET, READ_WHOLE, check_format, read_text, read_whole, reading
from slopewise.sources.streams import DaskFramePartition, LazyPartition, Partition, Stream
from slopewise.sources.table import Source, level_text

STREAM_BYTES = 200_000_000
STREAM_TEXT_BYTES = 500_000_000  # higher, because each pass must parse text anew
STREAM_ROWS = 5_000_000
EXAMPLES = ("penguins", "nhanes")


def _is_large(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in READ_WHOLE:
        return False
    size = path.stat().st_size
    if suffix not in PARQUET:
        return size * (5 if suffix == ".gz" else 1) > STREAM_TEXT_BYTES
    return size > STREAM_BYTES or pl.scan_parquet(path, glob=False).select(pl.len()).collect().item() > STREAM_ROWS


def _stream(paths: list[Path], options: FileOptions, on_dask: bool) -> Stream:
    parts: list[Partition] = []
    for path in paths:
        suffix = path.suffix.lower()
        check_format(path, options)
        if suffix in READ_WHOLE:
            raise SlopewiseError(f"{path} cannot be streamed. Read it on its own, or convert it to Parquet or CSV.")
        parts.append(ParquetPartition(path) if suffix in PARQUET else DelimitedPartition(path, options))
    return Stream(parts, on_dask=on_dask, paths=tuple(path.resolve() for path in paths))


def _open(name: str, options: FileOptions, stream: bool | None, on_dask: bool) -> Source:
    if name == "-":
        with reading("Standard input", options.encoding):
            return read_text(io.BytesIO(sys.stdin.buffer.read()), "standard input", options)
    if name.startswith("example:"):
        example = require_choice("example", name.removeprefix("example:"), EXAMPLES)
        return read_text((resources.files(__package__) / "examples" / f"{example}.csv").open("rb"), name, options)
    path = Path(name).expanduser()
    with reading(name, options.encoding):
        if not path.exists() and any(mark in name for mark in "*?["):
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 - the pattern is absolute
            if not matches:
                raise SlopewiseError(f"No file matches {name}. Check the pattern and the folder.")
            return _stream(matches, options, on_dask)
        if not path.exists():
            raise SlopewiseError(f"There is no file {name}. Check the name and the folder.")
        check_format(path, options)
        if on_dask or (_is_large(path) if stream is None else stream):
            return _stream([path], options, on_dask)
        table = read_whole(path, options)
    table.paths = (path.resolve(),)
    return table


def open_source(name: str, options: FileOptions, stream: bool | None = None, on_dask: bool = False) -> Source:
    source = _open(name, options, stream, on_dask)
    settings = [f"{option}={value!r}" for option, value in vars(options).items() if value is not None]
    if name != "-":
        source.recipe = f"sw.read({', '.join([repr(name), *settings])})" if settings else repr(name)
    return source


@checks_keywords
def read(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    na: str | float | Iterable[str | float] | None = None,
    stream: bool | None = None,
) -> Source:
    """Open a data file with options; pass the result wherever `data` or `newdata` is taken.

    Args:
        path: A CSV, TSV, gzip, Zip, Parquet, Feather, Excel, Stata, SPSS or SAS file, a glob, `"-"` or
            `"example:penguins"` or `"example:nhanes"`.
        encoding: Of a text file that is not UTF-8.
        separator: Between cells. Found from the file by default.
        decimal: `"."` or `","`. Found from the file by default.
        sheet: The name, or number from 1, of a workbook's sheet.
        na: The codes for a missing value, such as `["-99", "?"]`, in place of the usual ones. An empty cell is always
            missing, so `na=""` keeps `NA` as text.
        stream: Whether to read a single file in passes. By default a large one is.

    Example:
        >>> data = sw.read("example:penguins", na=["NA", "-99"])
        >>> model = sw.fit("sex ~ body_mass_g", data)
    """
    codes = None
    if na is not None:
        codes = tuple(
            level_text(code) for code in ([na] if isinstance(na, str) or not isinstance(na, Iterable) else na)
        )
    return open_source(os.fspath(path), FileOptions(encoding, separator, decimal, sheet, codes), stream)


def as_source(data: object) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return read(data)
    if isinstance(data, pl.LazyFrame):
        return Stream([LazyPartition(data.clone())])
    if hasattr(data, "to_delayed") and hasattr(data, "npartitions"):
        return Stream([DaskFramePartition(data)], on_dask=True)
    return snapshot(data)
