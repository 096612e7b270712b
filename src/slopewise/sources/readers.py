"""Reading one file whole."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError, listing
from slopewise.sources import labelled
from slopewise.sources.delimited import read_delimited
from slopewise.sources.frames import snapshot
from slopewise.sources.options import FileOptions
from slopewise.sources.parquet import read_parquet
from slopewise.sources.table import Table
from slopewise.sources.workbooks import read_workbook

PARQUET = (".parquet", ".pq")
_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FEATHER = (".feather", ".arrow", ".ipc")
_TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat")
READ_WHOLE = (*_EXCEL, *_FEATHER, *labelled.READERS, ".zip")  # these cannot be streamed
_ARCHIVES = (".7z", ".bz2", ".rar", ".tar", ".tgz", ".xz", ".zst")
_FOREIGN = (".rds", ".rda", ".rdata", ".pkl", ".pickle", ".json", ".jsonl", ".h5", ".mat", ".numbers", ".pdf", ".docx")


def check_format(path: Path, options: FileOptions) -> None:
    suffix, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    if suffix in _ARCHIVES or (suffix == ".gz" and inner in (*_ARCHIVES, *_FOREIGN, *READ_WHOLE, *PARQUET)):
        raise SlopewiseError(f"{path} is compressed, and only text in .gz or .zip is read directly. Unpack it first.")
    if suffix in _FOREIGN:
        raise SlopewiseError(f"{path} is a {suffix} file, which slopewise does not read. Save it as CSV or Parquet.")
    if options.na is not None and suffix in (*PARQUET, *_FEATHER):
        raise SlopewiseError(f"{path} marks its own missing values, so --na (na=) does not apply. Recode the column.")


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
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().splitlines()[0]
        remedy = "Save it as UTF-8, or read it whole with --encoding" if "utf-8" in cause.lower() else "Check the file"
        raise SlopewiseError(f"Cannot read {origin}: {cause}. {remedy}.") from error


def read_text(raw: Any, origin: str, options: FileOptions) -> Table:
    """Of a binary file, which it closes."""
    with io.TextIOWrapper(raw, options.encoding or "utf-8", newline="") as file:
        return read_delimited(file, origin, options)


def _read_zip(path: Path, options: FileOptions) -> Table:
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(files) != 1 or not files[0].lower().endswith(_TEXT):
            raise SlopewiseError(
                f"{path} is a Zip archive of {listing(files) or 'nothing'}, not of one text file. Unpack it first."
            )
        try:
            raw = archive.open(files[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise SlopewiseError(f"Cannot open the Zip archive {path}: {error}. Unpack it first.") from error
        return read_text(raw, str(path), options)


def _read_feather(path: Path) -> Table:
    from pyarrow import ArrowException, feather

    try:
        return snapshot(feather.read_table(path))
    except ArrowException as error:
        raise SlopewiseError(f"Cannot read {path} as Feather: {error}. Save it anew.") from error


def read_whole(path: Path, options: FileOptions) -> Table:
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return read_parquet(path)
    if suffix in _EXCEL:
        return read_workbook(path, options)
    if suffix in _FEATHER:
        return _read_feather(path)
    if suffix == ".zip":
        return _read_zip(path, options)
    if suffix in labelled.READERS:
        return labelled.read_labelled(path, options)
    return read_text(gzip.open(path) if suffix == ".gz" else path.open("rb"), str(path), options)
