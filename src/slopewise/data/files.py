"""Opening a path: small files are read whole, large ones and globs become streams."""

import functools
import glob
import gzip
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.data import labelled
from slopewise.data.delimited import HEAD_CHARACTERS, Dialect, TextTable, find_layout, header_index, text_table
from slopewise.data.streams import BATCH_ROWS, DaskFramePart, Kinds, LazyPart, Part, Stream, select
from slopewise.data.table import PolarsTable, Source, Table, dictionary_levels, snapshot
from slopewise.errors import SlopewiseError, checks_keywords, require_choice

STREAM_BYTES = 200_000_000
STREAM_ROWS = 5_000_000
EXAMPLES = ("penguins",)
_PARQUET = (".parquet", ".pq")
_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class FileOptions:
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise SlopewiseError(f"The separator {self.separator!r} must be one character, such as ',', ';' or a tab.")
        if self.decimal is not None:
            require_choice("decimal mark", self.decimal, (".", ","))
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError:
            raise SlopewiseError(f"There is no --encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16.") from None


@contextmanager
def reading(origin: object, encoding: str | None = None) -> Iterator[None]:
    """Turns what the readers raise into a message that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise SlopewiseError(
            f"{origin} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding (often cp1252 or utf-16), "
            "or sw.read(path, encoding=...)."
        ) from error
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().splitlines()[0]
        remedy = "Save it as UTF-8, or read it whole with --encoding" if "utf-8" in cause.lower() else "Check the file"
        raise SlopewiseError(f"Cannot read {origin}: {cause}. {remedy}.") from error


def _read_text(raw: bytes, origin: str, options: FileOptions) -> Table:
    text = raw.decode(options.encoding or "utf-8").removeprefix("\ufeff")
    if "\n" not in text[:HEAD_CHARACTERS]:
        text = text.replace("\r", "\n")
    layout = find_layout(text[:HEAD_CHARACTERS], options.separator, origin)
    frame = layout.scan("".join(text.split("\n", layout.header_lines)[layout.header_lines :])).collect()
    dialect = Dialect.of(frame, origin, layout.header_lines + 1, layout.separator, options.decimal)
    return text_table(frame, layout, dialect)


def _read_excel(path: Path, options: FileOptions) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        names = book.sheet_names
        if options.sheet is not None:
            numbered = {str(number): name for number, name in enumerate(names, 1)}
            sheet = str(options.sheet)
            names = [require_choice("sheet", sheet if sheet in names else numbered.get(sheet, sheet), names)]
        sheets = [book.load_sheet(name, header_row=None, skip_rows=0, n_rows=200) for name in names]
        filled = [sheet for sheet in sheets if sheet.height > 1]
        if len(filled) != 1:
            problem = f"data on sheets {', '.join(repr(s.name) for s in filled)}" if filled else "no rows of data"
            raise SlopewiseError(f"{path} has {problem}. Choose a sheet with --sheet, or sw.read(path, sheet=...).")
        head = pl.DataFrame(filled[0]).rows()
        header = header_index(head)
        # Read again below the header, so that numbers come as numbers and keep every digit.
        body = book.load_sheet(filled[0].name, header_row=None, skip_rows=header + 1, schema_sample_rows=None)
        frame = pl.DataFrame(body).cast(pl.String)
    except fastexcel.FastExcelError as error:
        raise SlopewiseError(
            f"Cannot read {path} as a workbook: {str(error).splitlines()[0]}. Save it anew."
        ) from error
    dialect = Dialect(str(path), header + 2, options.decimal or ".", "")
    return TextTable(frame, [str(name or "").strip() for name in head[header]], dialect)


def _scan_parquet(path: Path) -> pl.LazyFrame:
    """With the order of the levels that pandas stored, which polars alone would drop."""
    scan = pl.scan_parquet(path, glob=False)
    names = [name for name, dtype in scan.collect_schema().items() if dtype == pl.Categorical]
    if not names or "pandas" not in pl.read_parquet_metadata(path):
        return scan
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path)
    first = file.read_row_group(0, columns=names) if file.num_row_groups else file.read(columns=names)
    return scan.cast(dict.fromkeys(names, pl.String)).cast({name: dictionary_levels(first[name]) for name in names})


def _read_whole(path: Path, options: FileOptions) -> Table:
    suffix = path.suffix.lower()
    if suffix in _PARQUET:
        return PolarsTable(_scan_parquet(path).collect())
    if suffix in _EXCEL:
        return _read_excel(path, options)
    if suffix in labelled.READERS:
        import pyreadstat

        try:
            return labelled.read_labelled(path, options.encoding)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise SlopewiseError(f"Cannot read {path}: {error}. Check the file, or name its --encoding.") from error
    raw = path.read_bytes()
    return _read_text(gzip.decompress(raw) if suffix == ".gz" else raw, str(path), options)


class _FilePart(Part):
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

    def _tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        raise NotImplementedError


class ParquetPart(_FilePart):
    def head(self) -> Table:
        with reading(self.path):
            return PolarsTable(_scan_parquet(self.path).head(1).collect())

    def _tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        # Slices, because the streaming engine reads ahead by as many row groups as it likes.
        scan = _scan_parquet(self.path)
        wanted = select(scan, names)
        for start in range(0, scan.select(pl.len()).collect().item(), BATCH_ROWS):
            table = PolarsTable(wanted.slice(start, BATCH_ROWS).collect())
            table.first_row = start
            yield table


class DelimitedPart(_FilePart):
    _BATCH_BYTES = 1 << 24

    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path)
        self.options = options
        with reading(path, options.encoding), self._open() as file:
            head = file.read(HEAD_CHARACTERS).removeprefix("\ufeff")
        self.layout = find_layout(head, options.separator, str(path))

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
    def _head(self) -> TextTable:
        frame = next(self._frames(None, HEAD_CHARACTERS), self.layout.scan("").collect())
        first_line = self.layout.header_lines + 1
        dialect = Dialect.of(frame, str(self.path), first_line, self.layout.separator, self.options.decimal)
        return text_table(frame, self.layout, dialect)

    def head(self) -> Table:
        return self._head

    def _tables(self, names: Sequence[str], kinds: Kinds) -> Iterator[Table]:
        first_row, columns = 0, [*map(self.layout.names.index, names), len(self.layout.names)]
        for frame in self._frames(columns, self._BATCH_BYTES):
            yield text_table(frame, self.layout, self._head.dialect, first_row, kinds)
            first_row += frame.height


def _is_large(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in _EXCEL or suffix in labelled.READERS:
        return False
    if path.stat().st_size * (5 if suffix == ".gz" else 1) > STREAM_BYTES:
        return True
    return suffix in _PARQUET and pl.scan_parquet(path, glob=False).select(pl.len()).collect().item() > STREAM_ROWS


def _stream(paths: list[Path], options: FileOptions, on_dask: bool) -> Stream:
    parts: list[Part] = []
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in _EXCEL or suffix in labelled.READERS:
            raise SlopewiseError(f"{path} cannot be streamed. Read it on its own, or convert it to Parquet or CSV.")
        parts.append(ParquetPart(path) if suffix in _PARQUET else DelimitedPart(path, options))
    return Stream(parts, on_dask=on_dask, paths=tuple(path.resolve() for path in paths))


def _open(name: str, options: FileOptions, stream: bool | None, on_dask: bool) -> Source:
    if name == "-":
        with reading("Standard input", options.encoding):
            return _read_text(sys.stdin.buffer.read(), "standard input", options)
    if name.startswith("example:"):
        example = require_choice("example", name.removeprefix("example:"), EXAMPLES)
        return _read_text((resources.files(__package__) / "examples" / f"{example}.csv").read_bytes(), name, options)
    path = Path(name).expanduser()
    with reading(name, options.encoding):
        if not path.exists() and any(mark in name for mark in "*?["):
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 - the pattern is absolute
            if not matches:
                raise SlopewiseError(f"No file matches {name}. Check the pattern and the folder.")
            return _stream(matches, options, on_dask)
        if not path.exists():
            raise SlopewiseError(f"There is no file {name}. Check the name and the folder.")
        if on_dask or (_is_large(path) if stream is None else stream):
            return _stream([path], options, on_dask)
        table = _read_whole(path, options)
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
    stream: bool | None = None,
) -> Source:
    """Open a data file with options; pass the result wherever `data` or `newdata` is taken.

    Args:
        path: A CSV, TSV, gzip, Parquet, Excel, Stata, SPSS or SAS file, a glob, `"-"` or `"example:penguins"`.
        encoding: Of a text file that is not UTF-8.
        separator: Between cells. Found from the file by default.
        decimal: `"."` or `","`. Found from the file by default.
        sheet: The name, or number from 1, of a workbook's sheet.
        stream: Whether to read a single file in passes. By default a large one is.
    """
    return open_source(os.fspath(path), FileOptions(encoding, separator, decimal, sheet), stream)


def as_source(data: object) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return read(data)
    if isinstance(data, pl.LazyFrame):
        return Stream([LazyPart(data.clone())])
    if hasattr(data, "to_delayed") and hasattr(data, "npartitions"):
        return Stream([DaskFramePart(data)], on_dask=True)
    return snapshot(data)
