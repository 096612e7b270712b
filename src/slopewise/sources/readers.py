"""Reading one file whole."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from slopewise.errors import SlopewiseError, require_choice
from slopewise.sources import labelled
from slopewise.sources.delimited import HEAD_CHARACTERS, Dialect, TextTable, find_layout, header_index, text_table
from slopewise.sources.frames import PolarsTable
from slopewise.sources.parquet import scan_parquet
from slopewise.sources.table import Table

PARQUET = (".parquet", ".pq")
EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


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


def read_text(raw: bytes, origin: str, options: FileOptions) -> Table:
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


def read_whole(path: Path, options: FileOptions) -> Table:
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return PolarsTable(scan_parquet(path).collect())
    if suffix in EXCEL:
        return _read_excel(path, options)
    if suffix in labelled.READERS:
        return labelled.read_labelled(path, options.encoding)
    raw = path.read_bytes()
    return read_text(gzip.decompress(raw) if suffix == ".gz" else raw, str(path), options)
