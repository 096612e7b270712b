"""Where the cells of a text file wait until a column is asked for: in memory or, if they are many, on disk."""

import bisect
import itertools
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import IO, Any

import polars as pl

from slopewise.errors import SlopewiseError

MOST_HELD_COLUMNS = 20  # a large file with more is decoded only for the columns that are used
_MOST_SCANS = 12  # for a few columns each; then the rest are read at once


class Cells(ABC):
    """Text, in numbered columns."""

    height: int
    filled: pl.Series | None  # the positions of the rows that are not blank, if some are

    @abstractmethod
    def column(self, index: int) -> pl.Series: ...

    @abstractmethod
    def row(self, index: int) -> Sequence[object]: ...

    def expect(self, columns: Collection[int]) -> None:  # noqa: B027
        """These will be asked for."""


def is_blank(frame: pl.DataFrame) -> pl.Series:
    blank = frame.to_series(0).str.strip_chars().fill_null("") == ""
    if frame.width == 1 or not blank.any():
        return blank
    return frame.select(pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")).to_series()


def _filled(blank: pl.Series) -> pl.Series | None:
    return (~blank).arg_true() if blank.any() else None


class HeldCells(Cells):
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame, self.height, self.filled = frame, frame.height, _filled(is_blank(frame))

    def column(self, index: int) -> pl.Series:
        return self.frame.to_series(index)

    def row(self, index: int) -> Sequence[object]:
        return self.frame.row(index)


def private_file(owner: object) -> IO[bytes]:
    """It has no name, so later changes to the user's file cannot reach it, and it goes when its owner does."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


def no_room(error: OSError) -> SlopewiseError:
    return SlopewiseError(
        f"Cannot keep a private copy of the data in {tempfile.gettempdir()}: {error.strerror}. "
        "Make room there, name another folder in TMPDIR, or use sw.read(path, stream=True)."
    )


class StoredCells(Cells):
    """A private copy of the text, which is parsed for just the columns that are used."""

    def __init__(
        self, pieces: Iterable[tuple[bytes, pl.Series]], scan: Callable[[bytes], pl.LazyFrame], width: int
    ) -> None:
        """Each piece of text comes with whether its rows are blank."""
        self._scan, self._width = scan, width
        self._file, self._lock, self._scans = private_file(self), threading.Lock(), 0
        self._columns: dict[int, pl.Series] = {}
        self._offsets, blanks = [0], []
        for piece, blank in pieces:
            try:
                self._offsets.append(self._offsets[-1] + self._file.write(piece))
            except OSError as error:
                raise no_room(error) from error
            blanks.append(blank)
        self._first_rows = list(itertools.accumulate(map(len, blanks), initial=0))
        self.height, self.filled = self._first_rows[-1], _filled(pl.concat(blanks))

    def _piece(self, number: int) -> pl.LazyFrame:
        self._file.seek(self._offsets[number])
        return self._scan(self._file.read(self._offsets[number + 1] - self._offsets[number]))

    def _frames(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        for number in range(len(self._offsets) - 1):
            yield self._piece(number).select(pl.nth(columns)).collect()

    def expect(self, columns: Collection[int]) -> None:
        with self._lock:
            if self._columns.keys() >= set(columns):
                return
            self._scans += 1
            wanted = sorted(set(range(self._width) if self._scans > _MOST_SCANS else columns) - self._columns.keys())
            self._columns.update(zip(wanted, pl.concat(self._frames(wanted)), strict=True))

    def column(self, index: int) -> pl.Series:
        self.expect([index])
        return self._columns[index]

    def row(self, index: int) -> Sequence[object]:
        number = bisect.bisect_right(self._first_rows, index) - 1
        with self._lock:
            return self._piece(number).slice(index - self._first_rows[number], 1).collect().row(0)

    def __reduce__(self) -> tuple[Any, ...]:
        self.expect(range(self._width))
        return HeldCells, (pl.DataFrame([self._columns[index] for index in range(self._width)]),)
