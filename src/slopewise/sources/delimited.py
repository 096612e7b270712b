"""CSV and its relatives as spreadsheets export them: the layout of the file, and numbers out of its text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.sources.date_text import parse_times
from slopewise.sources.frames import coded_series, polars_kind
from slopewise.sources.table import Coded, Kind, Table

HEAD_CHARACTERS = 1 << 18
MISSING = ["", "NA", "N/A", "n/a", "#N/A", ".", "NaN", "nan", "NULL", "null", "<NA>"]
_SEPARATORS = ",;\t|"
_HEAD_ROWS = 200
_GROUPED = {
    ".": r"^[-+]?[1-9]\d{0,2}([, \x{a0}\x{202f}']\d{3})+(\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}([. \x{a0}\x{202f}']\d{3})+(,\d*)?$",
}
_THOUSANDS_OR_DECIMAL = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]
    header_lines: int  # through the header itself

    def scan(self, body: str) -> pl.LazyFrame:
        """Cells as text, in columns "0", "1", ... A spare column catches rows with too many, which would shift."""
        header = self.separator.join(map(str, range(len(self.names) + 1)))
        return pl.scan_csv(f"{header}\n{body}".encode(), separator=self.separator, infer_schema=False)


def _filled(row: Sequence[Any]) -> list[str]:
    return [text for cell in row if cell is not None and (text := str(cell).strip())]


def _has_number(row: Sequence[Any]) -> bool:
    return any(re.fullmatch(r"[-+]?[\d.,]*\d", cell) for cell in _filled(row))


def header_index(rows: Sequence[Sequence[Any]]) -> int:
    """The first row that is mostly full and looks like no title."""
    counts = [len(_filled(row)) for row in rows]
    least = max(min(2, max(counts)), max(counts) // 2)
    first, *later = [index for index, count in enumerate(counts) if count >= least]
    if len(later) > 1 and (counts[first] < counts[later[0]] or _has_number(rows[first])):
        below, data = rows[later[0]], rows[later[1]]
        if not _has_number(below) and not set(MISSING) & set(_filled(below)) and _has_number(data):
            return later[0]
    return first


def _head_rows(head: str, separator: str) -> list[tuple[list[str], int]]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [(row, reader.line_num) for row in itertools.islice(reader, _HEAD_ROWS)]
    except csv.Error:
        return []


def _regularity(rows: list[tuple[list[str], int]]) -> tuple[int, int]:
    """How many rows share one width above 1, then that width."""
    widths = Counter(len(row) for row, _ in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def find_layout(head: str, separator: str | None, origin: str) -> Layout:
    if "\0" in head:
        raise SlopewiseError(f"{origin} is not UTF-8 text. If it is UTF-16, pass --encoding utf-16 (encoding=).")
    if hint := re.match(r"sep=(.)\r?\n", head):
        separator, head = separator or hint[1], "\n" + head[hint.end() :]
    candidates = {mark: _head_rows(head, mark) for mark in separator or _SEPARATORS}
    separator = max(candidates, key=lambda mark: _regularity(candidates[mark]))
    rows = candidates[separator]
    if not any(cell.strip() for row, _ in rows for cell in row):
        raise SlopewiseError(f"{origin} is empty or has an unclosed quote. It needs a header row and rows of data.")
    header, line = rows[header_index([row for row, _ in rows])]
    return Layout(separator, tuple(name.strip() for name in header), line)


def _cells(series: pl.Series) -> pl.Series:
    text = series.str.strip_chars()
    if text.str.starts_with('"').any():  # quotes after a space are not taken off by the reader
        text = text.str.replace(r'^"(.*)"$', "$1").str.strip_chars()
    return text.set(text.is_in(MISSING).fill_null(False), None)


def _parsed(text: pl.Series, decimal: str) -> pl.Series:
    """Numbers, with null for what is not one."""
    if decimal == ".":
        for dtype in (pl.Int64, pl.Float64):
            quick = text.cast(dtype, strict=False)
            if quick.null_count() == text.null_count():
                return quick
    other = "," if decimal == "." else "."
    text = text.str.replace("\u2212", "-", literal=True)
    ungrouped = text.str.replace_all(rf"[{other} \x{{a0}}\x{{202f}}']", "")
    text = ungrouped.zip_with(text.str.contains(_GROUPED[decimal]).fill_null(False), text)
    if decimal == ",":
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)


def find_decimal(frame: pl.DataFrame) -> dict[str, bool]:
    """For each mark, whether some cell shows beyond doubt that it is the decimal mark."""
    cells = pl.concat([column.head(1000).alias("") for column in frame]).str.strip_chars().drop_nulls()
    sure = cells.filter(~cells.str.contains(_THOUSANDS_OR_DECIMAL))
    patterns = {".": r"^[-+]?[\d,]*\.\d+([eE][-+]?\d+)?$", ",": r"^[-+]?(\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$"}
    return {mark: bool(sure.str.contains(pattern).any()) for mark, pattern in patterns.items()}


@dataclass(frozen=True)
class Dialect:
    """How the text of one file reads as numbers."""

    origin: str
    first_line: int
    decimal: str
    doubtful: str  # the marks for which 1,234 or 1.234 could be read two ways

    @classmethod
    def of(cls, frame: pl.DataFrame, origin: str, first_line: int, separator: str, decimal: str | None) -> "Dialect":
        if decimal:
            return cls(origin, first_line, decimal, "")
        seen = find_decimal(frame)
        # Between commas, a quoted "1,2" is as likely a list, and says nothing about other columns.
        if seen["."] != seen[","] and (seen["."] or separator != ","):
            return cls(origin, first_line, "." if seen["."] else ",", "")
        return cls(origin, first_line, ".", ".," if separator == ";" else ",")

    def decimal_of(self, column: pl.Series) -> str:
        """Where the file leaves the mark in doubt, a column's own cells may settle it."""
        return "," if self.doubtful and find_decimal(column.to_frame()) == {".": False, ",": True} else self.decimal


class TextTable(Table):
    """Cells of text. A column is numeric if every cell that is not missing reads as a number."""

    def __init__(
        self,
        frame: pl.DataFrame,
        names: Sequence[str],
        dialect: Dialect,
        first_row: int = 0,
        kinds: Mapping[str, Kind] | None = None,
    ) -> None:
        self.frame = frame
        self.names = list(names)
        self.dialect = dialect
        self.first_row = first_row
        self.kinds = kinds or {}  # as the heads of a stream have settled them
        blank = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
        maybe_blank = frame.to_series(0).str.strip_chars().fill_null("").eq("").any()
        self.rows = frame.select(~blank).to_series().arg_true() if maybe_blank else None
        self.height = frame.height if self.rows is None else len(self.rows)
        self._columns: dict[str, pl.Series] = {}

    def place(self, row: int) -> str:
        line = self.dialect.first_line + self.first_row + (row if self.rows is None else self.rows[row])
        return f"{super().place(row)} (line {line:,} of {self.dialect.origin})"

    def _column(self, name: str) -> pl.Series:
        if name not in self._columns:
            raw = self.frame.to_series(self.names.index(name)).alias(name)
            self._columns[name] = self._typed(_cells(raw if self.rows is None else raw.gather(self.rows)))
        return self._columns[name]

    def _typed(self, text: pl.Series) -> pl.Series:
        settled = self.kinds.get(text.name)
        if settled == "text":
            return text
        head = text.drop_nulls().head(20)
        if settled == "boolean" or (len(head) and head.str.to_lowercase().is_in(["true", "false"]).all()):
            truth = text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
            return truth if truth.null_count() == text.null_count() else text
        if settled != "number" and (times := parse_times(text, are_times=settled == "time")) is not None:
            return times
        decimal = self.dialect.decimal_of(text)
        if settled is None and _parsed(head, decimal).null_count():
            return text
        numbers = _parsed(text, decimal)
        if numbers.null_count() == text.null_count():
            self._refuse_doubt(text, numbers)
            return numbers
        if settled == "number":
            row = int((numbers.is_null() & text.is_not_null()).arg_true()[0])
            raise self.not_a_number(text.name, row, text[row])
        return text

    def _refuse_doubt(self, text: pl.Series, numbers: pl.Series) -> None:
        for mark in "" if numbers.dtype.is_integer() else self.dialect.doubtful:
            marked = text.str.contains(mark, literal=True).fill_null(False)
            if marked.any() and text.filter(marked).str.contains(_THOUSANDS_OR_DECIMAL).all():
                row = int(marked.arg_true()[0])
                raise SlopewiseError(
                    f"Column {text.name!r}, {self.place(row)}, holds {text[row]!r}, where {mark!r} could mark decimals "
                    "or thousands. Name the decimal mark with --decimal, or sw.read(path, decimal=...)."
                )

    def kind(self, name: str) -> Kind:
        dtype = self._column(name).dtype
        return polars_kind(dtype)

    def times(self, name: str) -> pl.Series:
        return self._column(name)

    def cells(self, row: int) -> Sequence[object]:
        return self.frame.row(row if self.rows is None else self.rows[row])

    def _numbers(self, name: str) -> Array:
        return self._column(name).cast(pl.Float64).to_numpy().astype(np.float64, copy=False)

    def factor(self, name: str) -> Coded:
        return coded_series(self._column(name))


def text_table(
    frame: pl.DataFrame, layout: Layout, dialect: Dialect, first_row: int = 0, kinds: Mapping[str, Kind] | None = None
) -> TextTable:
    """A table from `layout.scan`, or from some of those columns and the spare."""
    spare = frame.get_column(str(len(layout.names)))
    if (overfull := spare.str.strip_chars().fill_null("") != "").any():
        line = dialect.first_line + first_row + int(overfull.arg_true()[0])
        raise SlopewiseError(
            f"Line {line:,} of {dialect.origin} has more cells than the {len(layout.names)} of its header. "
            f"Put quotes around cells that hold {layout.separator!r}, or name the right --separator."
        )
    cells = frame.drop(spare.name)
    return TextTable(cells, [layout.names[int(index)] for index in cells.columns], dialect, first_row, kinds)
