"""CSV and its relatives as spreadsheets export them: the separator, the header and the quotes."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.sources.dialect import MISSING, QUOTED_NA, Dialect
from slopewise.sources.options import FileOptions
from slopewise.sources.table import Kind
from slopewise.sources.text_table import TextSource

HEAD_CHARACTERS = 1 << 18
_SEPARATORS = ",;\t|"
_HEAD_ROWS = 200


def _with_sound_quotes(body: str, separator: str) -> str:
    """A quote inside a bare cell, as in 12" pipe, is text; polars would take it to open a quoted cell."""
    mark = f"\\x{ord(separator):02x}"
    quoted, bare = r' *"[^"]*(?:""[^"]*)*" *\r?', f'[^"{mark}\\n]*'
    cell = f"(?:{quoted}|{bare})"
    if pl.Series([body]).str.contains(rf"\A(?:{cell}[{mark}\n])*{cell}\z")[0]:
        return body

    def mended(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else '"' + match[1].replace('"', '""') + '"'

    return re.sub(rf'(?<![^{mark}\n])(?:{quoted}|( *[^" {mark}\n]{bare}"[^{mark}\r\n]*))', mended, body)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]
    header_lines: int  # through the header itself
    quotes_codes: bool  # such as "EU"
    quotes_missing: bool  # so that quotes do not tell the text NA from a missing value

    def scan(self, body: str) -> pl.LazyFrame:
        """Cells as text, in columns "0", "1", ... A spare column catches rows with too many, which would shift."""
        header = self.separator.join(map(str, range(len(self.names) + 1)))
        if '"' in body:
            body = _with_sound_quotes(body, self.separator)
        if '"' in body and not self.quotes_missing:
            body = re.sub(r'"NA"(?<!""NA")(?!")', QUOTED_NA, body)
        return pl.scan_csv(f"{header}\n{body}".encode(), separator=self.separator, infer_schema=False)

    def dialect(self, frame: pl.DataFrame, origin: str, options: FileOptions) -> Dialect:
        """`frame` is from `scan`, of the first rows at least."""
        decimal, doubtful = Dialect.marks(frame, self.separator, options.decimal)
        return Dialect(origin, self.header_lines + 1, decimal, doubtful, options.na, self.quotes_codes)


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


def _quotes_missing(head: str, rows: Sequence[Sequence[str]]) -> bool:
    """Whether every NA is in quotes, even in a column of numbers."""
    if '"NA"' not in head or re.search(r'(?<![\w"])NA(?![\w"])', head):
        return False
    columns = [set(_filled(column)) for column in itertools.zip_longest(*rows)]
    return any("NA" in own and len(own) > 1 and all(_has_number([cell]) for cell in own - {"NA"}) for own in columns)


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
    first = header_index([row for row, _ in rows])
    (header, line), quotes_missing = rows[first], _quotes_missing(head, [row for row, _ in rows[first + 1 :]])
    quotes_codes = not quotes_missing and bool(re.search(r'"[A-Z]{2,5}"', head.partition("\n")[2]))
    return Layout(separator, tuple(name.strip() for name in header), line, quotes_codes, quotes_missing)


def text_table(
    frame: pl.DataFrame, layout: Layout, dialect: Dialect, first_row: int = 0, kinds: Mapping[str, Kind] | None = None
) -> TextSource:
    """A table from `layout.scan`, or from some of those columns and the spare."""
    spare = frame.get_column(str(len(layout.names)))
    if (overfull := spare.str.strip_chars().fill_null("") != "").any():
        line = dialect.first_line + first_row + int(overfull.arg_true()[0])
        raise SlopewiseError(
            f"Line {line:,} of {dialect.origin} has more cells than the {len(layout.names)} of its header. "
            f"Put quotes around cells that hold {layout.separator!r}, or name the right --separator."
        )
    cells = frame.drop(spare.name)
    return TextSource(cells, [layout.names[int(index)] for index in cells.columns], dialect, first_row, kinds)
