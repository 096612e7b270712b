"""CSV and its relatives as spreadsheets export them: the separator, the header and the quotes."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.sources import quotes
from slopewise.sources.cells import MOST_HELD_COLUMNS, HeldCells, StoredCells, is_blank
from slopewise.sources.dialect import MISSING, QUOTED_NA, Dialect
from slopewise.sources.options import FileOptions
from slopewise.sources.text_table import TextSource

HEAD_CHARACTERS = 1 << 18
_SEPARATORS = ",;\t|"
_HEAD_ROWS, _LEAST_HEAD_LINES, _HEAD_COLUMNS = 200, 4, 200
_PIECE_CHARACTERS = 1 << 21


def read_head(file: IO[str]) -> str:
    """Of a file that was opened with `newline=""`. It ends with a line, and has a few however long they are."""
    head = file.read(HEAD_CHARACTERS) + file.readline()
    if head.count("\n") < _LEAST_HEAD_LINES:
        head += "".join(file.readline() for _ in range(_LEAST_HEAD_LINES))
    return head.removeprefix("\ufeff")


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]
    header_lines: int  # through the header itself
    quotes_codes: bool  # such as "EU"
    quotes_missing: bool  # so that quotes do not tell the text NA from a missing value
    ends_lines_in_cr: bool

    @property
    def _spares(self) -> range:
        """Columns that catch a row with too many cells, which would shift. Among many, the next may well be empty."""
        return range(len(self.names), len(self.names) + (8 if len(self.names) > MOST_HELD_COLUMNS else 1))

    def pieces(self, head: str, file: IO[str], size: int) -> Iterator[bytes]:
        """Whole rows, about `size` characters at a time, as `scan` takes them. `head` came from `read_head(file)`."""
        header = self.separator.join(map(str, range(self._spares.stop))) + "\n"
        lines = io.StringIO(head, newline="").readlines()[self.header_lines :]
        yield self._piece("".join([header, *lines, file.read(max(size - len(head), 0)), file.readline()]), file)
        while (text := "".join([header, file.read(size), file.readline()])) != header:
            yield self._piece(text, file)

    def _piece(self, text: str, file: IO[str]) -> bytes:
        """If a quoted cell runs over the end of the text, it reads on."""
        mark = self.separator
        while True:
            text = text.replace("\r", "\n") if self.ends_lines_in_cr else text
            is_sound = quotes.are_sound(text, mark)
            if is_sound or not quotes.end_open(text, mark) or not (rest := "".join(quotes.lines_to_close(file))):
                break
            text += rest
        text = text if is_sound else quotes.made_sound(text, mark)
        if '"' in text and not self.quotes_missing and "N" in text:
            text = re.sub(r'"NA"(?<!""NA")(?!")', QUOTED_NA, text)
        return text.encode()

    def scan(self, piece: bytes) -> pl.LazyFrame:
        """Cells as text, in columns "0", "1", ..., with the spare ones last."""
        return pl.scan_csv(piece, separator=self.separator, infer_schema=False)

    def dialect(self, first_piece: bytes, origin: str, options: FileOptions) -> Dialect:
        some = range(0, len(self.names), 1 + len(self.names) // _HEAD_COLUMNS)
        frame = self.scan(first_piece).select(pl.nth(some)).head(1000).collect()
        decimal, doubtful = Dialect.marks(frame, self.separator, options.decimal)
        return Dialect(origin, self.header_lines + 1, decimal, doubtful, options.na, self.quotes_codes)

    def frame(self, piece: bytes, columns: Sequence[int], dialect: Dialect, first_row: int) -> pl.DataFrame:
        """Those columns of a piece. A row with too many cells is refused."""
        frame = self.scan(piece).select(pl.nth([*columns, *self._spares])).collect()
        spares = [str(index) for index in self._spares]
        if (overfull := ~is_blank(frame[spares])).any():
            line = dialect.first_line + first_row + int(overfull.arg_true()[0])
            raise SlopewiseError(
                f"Line {line:,} of {dialect.origin} has more cells than the {len(self.names)} of its header. "
                f"Put quotes around cells that hold {self.separator!r}, or name the right --separator."
            )
        return frame.drop(spares)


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
    if ends_lines_in_cr := "\n" not in head:
        head = head.replace("\r", "\n")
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
    names = tuple(name.strip() for name in header)
    return Layout(separator, names, line, quotes_codes, quotes_missing, ends_lines_in_cr)


def _with_blanks(pieces: Iterable[bytes], layout: Layout, dialect: Dialect) -> Iterator[tuple[bytes, pl.Series]]:
    """Each piece, checked, with whether its rows are blank. Only one that may have such rows is parsed in full."""
    nothing, first_row = rf'(?:[^\S\n]|["{quotes.escaped(layout.separator)}])', 0
    for piece in pieces:
        blank = is_blank(layout.frame(piece, [0], dialect, first_row))
        if blank.any() and quotes.matches(piece.decode(), rf"\n(?:{nothing}*\n|{nothing}+\z)"):
            yield piece, is_blank(layout.scan(piece).collect())
        else:
            yield piece, blank & False
        first_row += len(blank)


def read_delimited(file: IO[str], origin: str, options: FileOptions) -> TextSource:
    """All of a file that was opened with `newline=""`."""
    head = read_head(file)
    layout = find_layout(head, options.separator, origin)
    pieces = layout.pieces(head, file, _PIECE_CHARACTERS)
    first = list(itertools.islice(pieces, 2))
    dialect, width = layout.dialect(first[0], origin, options), len(layout.names)
    pieces = itertools.chain(first, pieces)
    if len(first) > 1 and width > MOST_HELD_COLUMNS:
        return TextSource(StoredCells(_with_blanks(pieces, layout, dialect), layout.scan, width), layout.names, dialect)
    frames: list[pl.DataFrame] = []
    for piece in pieces:
        frames.append(layout.frame(piece, range(width), dialect, sum(map(len, frames))))
    return TextSource(HeldCells(pl.concat(frames)), layout.names, dialect)
