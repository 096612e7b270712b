"""Cells of text, from a delimited file or a workbook, as numbers, dates and levels."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.sources.cells import Cells
from slopewise.sources.date_text import parse_times
from slopewise.sources.dialect import QUOTED_NA, Dialect, parse_numbers, with_points
from slopewise.sources.frames import coded_series, polars_kind
from slopewise.sources.table import Coded, Kind, Table, as_written


class TextSource(Table):
    """A column is numeric if every cell that is not missing reads as a number. As a factor, it keeps its spelling."""

    def __init__(
        self,
        cells: Cells,
        names: Sequence[str],
        dialect: Dialect,
        first_row: int = 0,
        kinds: Mapping[str, Kind] | None = None,
        stored: Mapping[str, pl.Series] | None = None,
    ) -> None:
        self._cells = cells
        self.names = list(names)
        self.dialect = dialect
        self.first_row = first_row
        self.kinds = kinds or {}  # as the heads of a stream have settled them
        self.stored = stored or {}  # a workbook's numeric cells, which no dialect touches; null where a cell is text
        self.rows = cells.filled
        self.height = cells.height if self.rows is None else len(self.rows)
        self._columns: dict[str, pl.Series] = {}

    def place(self, row: int) -> str:
        line = self.dialect.first_line + self.first_row + (row if self.rows is None else self.rows[row])
        return f"{super().place(row)} (line {line:,} of {self.dialect.origin})"

    def cells(self, row: int) -> Sequence[object]:
        return self._cells.row(row if self.rows is None else self.rows[row])

    def expect(self, names: Collection[str]) -> None:
        wanted = set(names)
        self._cells.expect([index for index, name in enumerate(self.names) if name in wanted])

    def _filled(self, column: pl.Series) -> pl.Series:
        return column if self.rows is None else column.gather(self.rows)

    def _raw(self, name: str) -> pl.Series:
        return self._filled(self._cells.column(self.names.index(name))).alias("")

    def _text(self, name: str) -> pl.Series:
        text = self._raw(name).str.strip_chars()
        if text.str.starts_with('"').any():  # quotes after a space are not taken off by the reader
            text = text.str.replace(r'^"(.*)"$', "$1").str.strip_chars()
        return _without(text, text.is_in(self.dialect.missing))

    def _typed_in(self, name: str, text: pl.Series) -> pl.Series:
        """Without the cells that a workbook holds as numbers."""
        return _without(text, self._filled(self.stored[name]).is_not_null()) if name in self.stored else text

    def _column(self, name: str) -> pl.Series:
        if name not in self._columns:
            text = self._text(name)
            if not (is_quoted_na := text == QUOTED_NA).any():
                self._columns[name] = self._typed(name, text)
            else:  # among numbers or dates, even a quoted NA is missing
                typed = self._typed(name, _without(text, is_quoted_na))
                self._columns[name] = text.replace(QUOTED_NA, "NA") if typed.dtype == pl.String else typed
        return self._columns[name]

    def _typed(self, name: str, text: pl.Series) -> pl.Series:
        settled = self.kinds.get(name)
        if settled == "text":
            return text
        head = text.drop_nulls().head(20)
        if settled == "boolean" or (len(head) and head.str.to_lowercase().is_in(["true", "false"]).all()):
            truth = text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)
            return truth if truth.null_count() == text.null_count() else text
        if settled != "number" and (times := parse_times(text, are_times=settled == "time")) is not None:
            return times
        typed_in = self._typed_in(name, text)
        decimal = self.dialect.decimal_of(typed_in)
        if settled is None and parse_numbers(typed_in.drop_nulls().head(20), decimal).null_count():
            return text
        numbers = parse_numbers(typed_in, decimal)
        if name in self.stored:
            numbers = numbers.cast(pl.Float64).fill_null(_without(self._filled(self.stored[name]), text.is_null()))
        if numbers.null_count() == text.null_count():
            return numbers
        if settled == "number":
            row = int((numbers.is_null() & text.is_not_null()).arg_true()[0])
            raise self.not_a_number(name, row, text[row])
        return text

    def _refuse_doubt(self, name: str, marks: str) -> None:
        if not self.dialect.doubtful or not self._column(name).dtype.is_float():
            return
        text = self._typed_in(name, self._text(name))
        if doubt := self.dialect.doubtful_row(text, marks):
            row, mark = doubt
            raise SlopewiseError(
                f"Column {name!r}, {self.place(row)}, holds {text[row]!r}, where {mark!r} could mark decimals "
                "or thousands. Name the decimal mark with --decimal, or sw.read(path, decimal=...)."
            )

    def _refuse_ambiguous_na(self, name: str, coded: Coded) -> None:
        if self._column(name).null_count() and self.dialect.na_may_be_a_code(coded.levels):
            rows = (self._raw(name).str.strip_chars() == "NA").arg_true()
            if len(rows):
                raise SlopewiseError(
                    f"Column {name!r}, {self.place(rows[0])}, holds NA among codes such as {coded.levels[0]!r}, so it "
                    "could be a code too. Name the missing values with --na (na=): 'NA', or '' to keep it as a level."
                )

    def kind(self, name: str) -> Kind:
        return polars_kind(self._column(name).dtype)

    def times(self, name: str) -> pl.Series:
        return self._column(name)

    def is_missing(self, name: str) -> Array:
        column = self._column(name)
        return (column.fill_nan(None) if column.dtype.is_float() else column).is_null().to_numpy()

    def _numbers(self, name: str) -> Array:
        self._refuse_doubt(name, ".,")
        return self._column(name).cast(pl.Float64).to_numpy().astype(np.float64, copy=False)

    def factor(self, name: str) -> Coded:
        column = self._column(name)
        if not column.dtype.is_numeric():
            coded = coded_series(column)
            self._refuse_ambiguous_na(name, coded)
            return coded
        text = _without(self._text(name), pl.Series(self.is_missing(name)))
        if column.dtype.is_integer() and (column.cast(pl.String) == text).all():
            return coded_series(column)
        self._refuse_doubt(name, ",")  # 1.100 keeps its spelling, whatever it means
        typed_in = self._typed_in(name, text)
        coded = coded_series(with_points(typed_in, self.dialect.decimal_of(typed_in)).fill_null(text))
        return coded.renamed([as_written(level) for level in coded.levels])


def _without(column: pl.Series, is_missing: pl.Series) -> pl.Series:
    return column.set(is_missing.fill_null(False), None)
