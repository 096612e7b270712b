"""Spreadsheets, in which any cell of a column may be a number, a date or text."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError, require_choice
from slopewise.sources.cells import HeldCells
from slopewise.sources.delimited import header_index
from slopewise.sources.dialect import Dialect
from slopewise.sources.options import FileOptions
from slopewise.sources.text_table import TextSource

_LARGEST_DATE = 1e6  # in Excel's days; far past it, the reader panics
_AS_THE_READER_WRITES = r"^-?(0|[1-9]\d{0,14})(\.\d*[1-9])?$"
_EXCEL_EPOCH = r"^(1899|1900)-\d\d-\d\d "  # a time or a duration comes as a date that long after Excel's day 0


def _chosen_sheet(book: Any, path: Path, sheet: str | int | None) -> Any:
    """The first rows of the sheet, as text."""
    names = book.sheet_names
    if sheet is not None:
        numbered = {str(number): name for number, name in enumerate(names, 1)}
        name = str(sheet)
        names = [require_choice("sheet", name if name in names else numbered.get(name, name), names)]
    heads = [book.load_sheet(name, header_row=None, skip_rows=0, n_rows=200, dtypes="string") for name in names]
    filled = [head for head in heads if head.height > 1]
    if len(filled) != 1:
        problem = f"data on sheets {', '.join(repr(head.name) for head in filled)}" if filled else "no rows of data"
        raise SlopewiseError(f"{path} has {problem}. Choose a sheet with --sheet, or sw.read(path, sheet=...).")
    return filled[0]


def _hours(spans: pl.Series) -> pl.Series:
    """Durations as text such as 36:00:00.000."""
    millis = spans.dt.total_milliseconds()
    rest = (millis % 3_600_000 * 1_000_000).cast(pl.Time).dt.strftime(":%M:%S%.3f")
    return (millis // 3_600_000).cast(pl.String) + rest


def _numeric_cells(text: pl.Series, read_as: Callable[[str], pl.Series]) -> pl.Series | None:
    """Of a mixed column, which the reader gives as text rounded to 9 decimals."""
    shown = text.cast(pl.Float64, strict=False)
    if shown.null_count() == len(text):
        return None
    # Text such as 1.125 converts to a number too, but only a numeric cell converts to a date.
    is_number = read_as("datetime").is_not_null() if _fits_dates(text) else text.str.contains(_AS_THE_READER_WRITES)
    return read_as("float").set(~(is_number & shown.is_not_null()).fill_null(False), None)


def _fits_dates(column: pl.Series) -> bool:
    return column.dtype == pl.String and not (column.cast(pl.Float64, strict=False).abs() > _LARGEST_DATE).any()


def _cells(column: pl.Series, read_as: Callable[[str], pl.Series]) -> tuple[pl.Series, pl.Series | None]:
    """The column as text, and the exact values of its numeric cells."""
    if column.dtype.is_numeric():
        return column.cast(pl.String).str.strip_suffix(".0"), column.cast(pl.Float64)
    if column.dtype == pl.Duration:
        return _hours(column), None
    text = column.cast(pl.String)
    is_span = text.str.contains(_EXCEL_EPOCH).fill_null(False)
    if is_span.any() and is_span.sum() == text.str.contains(r"^\d{4}-").sum():
        spans = read_as("duration")
        return _hours(spans).zip_with(is_span & spans.is_not_null(), text), None
    numbers = _numeric_cells(text, read_as)
    if numbers is None:
        return text, None
    return numbers.cast(pl.String).str.strip_suffix(".0").fill_null(text), numbers


def read_workbook(path: Path, options: FileOptions) -> TextSource:
    import fastexcel

    @functools.cache
    def body(dtype: Any) -> pl.DataFrame:
        if dtype == "datetime":
            dtype = {column.name: dtype if _fits_dates(column) else "string" for column in frame}
        return pl.DataFrame(
            book.load_sheet(sheet.name, header_row=None, skip_rows=header + 1, schema_sample_rows=None, dtypes=dtype)
        )

    def read_as(index: int, dtype: str) -> pl.Series:
        return body(dtype).to_series(index)

    try:
        book = fastexcel.read_excel(path)
        sheet = _chosen_sheet(book, path, options.sheet)
        head = pl.DataFrame(sheet).rows()
        header = header_index(head)
        try:
            frame = body(None)
        except fastexcel.UnsupportedColumnTypeCombinationError:
            frame = body("string")
        columns = [_cells(column, functools.partial(read_as, index)) for index, column in enumerate(frame)]
    except fastexcel.FastExcelError as error:
        raise SlopewiseError(
            f"Cannot read {path} as a workbook: {str(error).splitlines()[0]}. Save it anew."
        ) from error
    names = [str(name or "").strip() for name in head[header]]
    text = pl.DataFrame([cells.alias(str(index)) for index, (cells, _) in enumerate(columns)])
    stored = {name: numbers for name, (_, numbers) in zip(names, columns, strict=True) if numbers is not None}
    dialect = Dialect(str(path), header + 2, options.decimal or ".", "" if options.decimal else ".,", options.na)
    return TextSource(HeldCells(text), names, dialect, stored=stored)
