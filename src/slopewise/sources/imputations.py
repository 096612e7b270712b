"""Multiply imputed data: a list of tables, or one long table with a column that numbers them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, listing
from slopewise.sources.files import as_source
from slopewise.sources.table import Coded, Kind, Level, Source, Table, level_text

# The column that numbers the imputations and the one that identifies a row, from mice, Stata, SPSS and SAS.
_LAYOUTS = {".imp": ".id", "_mi_m": "_mi_id", "Imputation_": None, "_Imputation_": None}
_BOOKKEEPING = (".id", "_mi_id", "_mi_miss")
_ORIGINAL = ("0", "Original data")  # the second is SPSS's label for the first


class SomeRows(Table):
    """Some rows of a table. It keeps the columns that it has read, so that parts of it are cheap."""

    def __init__(self, table: Table, rows: Array | slice) -> None:
        self.table, self.rows = table, rows
        self.names, self.labels, self.value_codes = table.names, table.labels, table.value_codes
        self.paths, self.recipe = table.paths, table.recipe
        self._positions = range(table.height)[rows] if isinstance(rows, slice) else rows
        self.height = len(self._positions)
        self._values: dict[str, Array] = {}
        self._factors: dict[str, Coded] = {}

    def require(self, name: object) -> str:
        return self.table.require(name)

    def kind(self, name: str) -> Kind:
        return self.table.kind(name)

    def numbers(self, name: str) -> Array:
        return self._numbers(name)

    def _numbers(self, name: str) -> Array:
        if name not in self._values:
            self._values[name] = self.table.numbers(name)[self.rows]
        return self._values[name]

    def factor(self, name: str) -> Coded:
        if name not in self._factors:
            coded = self.table.factor(name)
            self._factors[name] = Coded(coded.codes[self.rows], coded.levels)
        return self._factors[name]

    def times(self, name: str) -> pl.Series:
        return self.table.times(name)[self.rows]

    def cells(self, row: int) -> Sequence[object]:
        return self.table.cells(int(self._positions[row]))

    def place(self, row: int) -> str:
        return self.table.place(int(self._positions[row]))


class Stacked(Table):
    """Tables of one height, one after another, in the columns that all of them have."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables, first = tables, tables[0]
        self.names = [name for name in first.names if all(name in table.names for table in tables)]
        self.labels, self.height = first.labels, first.height * len(tables)
        self.value_codes = {
            name: {level: code for table in tables for level, code in table.value_codes.get(name, {}).items()}
            for name in first.value_codes
        }
        self.paths = tuple(path for table in tables for path in table.paths)
        recipes = [table.recipe for table in tables]
        self.recipe = f"[{', '.join(recipes)}]" if all(recipes) else ""

    def require(self, name: object) -> str:
        lacking = [number for number, table in enumerate(self.tables, 1) if name not in table.names]
        if 0 < len(lacking) < len(self.tables):
            raise SlopewiseError(f"Imputation {lacking[0]} has no column {name!r}. Give every table the same columns.")
        return super().require(name)

    def kind(self, name: str) -> Kind:
        kinds = [table.kind(name) for table in self.tables]
        if other := next((number for number, kind in enumerate(kinds) if kind != kinds[0]), 0):
            raise SlopewiseError(
                f"Column {name!r} is of type {kinds[0]} in the first imputation, and {kinds[other]} in number "
                f"{other + 1}. Give it one type."
            )
        return kinds[0]

    def numbers(self, name: str) -> Array:
        return self._numbers(name)

    def _numbers(self, name: str) -> Array:
        return np.concatenate([table.numbers(name) for table in self.tables])

    def factor(self, name: str) -> Coded:
        each = [table.factor(name) for table in self.tables]
        fullest_first = sorted(each, key=lambda coded: -len(coded.levels))  # one that lacks a level cannot place it
        levels = tuple(dict.fromkeys(level for coded in fullest_first for level in coded.levels))
        return Coded(np.concatenate([coded.recoded(levels) for coded in each]), levels)

    def times(self, name: str) -> pl.Series:
        return pl.concat([table.times(name).to_frame("t") for table in self.tables], how="vertical_relaxed")["t"]

    def cells(self, row: int) -> Sequence[object]:
        number, own = divmod(row, self.tables[0].height)
        cells = dict(zip(self.tables[number].names, self.tables[number].cells(own), strict=True))
        return [cells[name] for name in self.names]

    def place(self, row: int) -> str:
        number, own = divmod(row, self.tables[0].height)
        return f"{self.tables[number].place(own)} of imputation {number + 1}"


@dataclass(frozen=True)
class Imputations:
    stack: Table  # all of them, one after another
    count: int
    column: str | None = None  # that numbers them, in a long table
    has_original: bool = False  # which is left out

    @property
    def tables(self) -> list[Table]:
        ends = range(0, self.stack.height + 1, self.stack.height // self.count)
        return [SomeRows(self.stack, slice(*span)) for span in itertools.pairwise(ends)]

    @property
    def bookkeeping(self) -> list[str]:
        """The columns that are no variables."""
        return [name for name in (self.column, *_LAYOUTS, *_BOOKKEEPING) if name in self.stack.names and name]


def _in_memory(source: Source, remedy: str = "") -> Table:
    if not isinstance(source, Table):
        raise SlopewiseError(
            "Imputations must be in memory, but these data are streamed. Load them with sw.read(path, stream=False) "
            f"or .collect().{remedy}"
        )
    return source


def _check_sizes(sizes: dict[Level, int]) -> None:
    if len(sizes) < 2:
        raise SlopewiseError(
            f"Pooling needs two or more imputations, and there {'is one' if sizes else 'are none'}. "
            "Give them all, or fit a single table with imputation=False."
        )
    if len(set(sizes.values())) > 1:
        shown = listing(f"{level_text(number)}: {size:,}" for number, size in sizes.items())
        raise SlopewiseError(
            f"The imputations are of unequal size ({shown} rows), and each must be the whole table. "
            "To analyse some rows, give all of them, with a condition in where=."
        )
    if not any(sizes.values()):
        raise SlopewiseError("The imputations have no rows. Check the tables.")


def of_list(data: Sequence[Any]) -> Imputations:
    tables = [_in_memory(as_source(each)) for each in data]
    _check_sizes({number: table.height for number, table in enumerate(tables, 1)})
    return Imputations(SomeRows(Stacked(tables), slice(None)), len(tables))


def numbering_column(source: Source) -> str | None:
    return next((name for name in _LAYOUTS if name in source.names), None)


def long_table(source: Source, column: str) -> Table:
    source.require(column)
    return _in_memory(source, f" If {column!r} does not number imputations, pass imputation=False.")


def rows_by_number(table: Table, column: str) -> dict[Level, Array]:
    """The positions of each imputation's rows, the original's too, in one order of the rows."""
    coded = table.factor(column)
    if (coded.codes < 0).any():
        raise SlopewiseError(
            f"{column!r} numbers the imputations, but is missing in {table.place(int(coded.codes.argmin()))}. "
            "Fill it in, with 0 for the original data."
        )
    identifier = _LAYOUTS.get(column)
    if identifier is not None and identifier in table.names:
        order = np.lexsort([table.factor(identifier).codes, coded.codes])
    else:
        order = np.argsort(coded.codes, kind="stable")
    parts = np.split(order, np.cumsum(np.bincount(coded.codes, minlength=len(coded.levels)))[:-1])
    codes = table.value_codes.get(column, {})
    found = {codes.get(level, level): rows for level, rows in zip(coded.levels, parts, strict=True) if len(rows)}
    return dict(sorted(found.items())) if table.kind(column) == "number" else found


def of_long(table: Table, column: str, rows: dict[Level, Array]) -> Imputations:
    imputed = {number: own for number, own in rows.items() if level_text(number) not in _ORIGINAL}
    _check_sizes({number: len(own) for number, own in imputed.items()})
    size = len(next(iter(imputed.values())))
    if (original := max(map(len, rows.values()))) > size:
        raise SlopewiseError(
            f"The original data have {original:,} rows and each imputation only {size:,}, as in Stata's mlong style. "
            "Each must be the whole table: in Stata, run mi convert flong."
        )
    order = np.concatenate(list(imputed.values()))
    stack = SomeRows(
        table, slice(order[0], order[-1] + 1) if (np.diff(order) == 1).all() else order
    )  # which copies nothing
    return Imputations(stack, len(imputed), column, len(imputed) < len(rows))
