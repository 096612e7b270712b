"""One face for every kind of table: a column is asked for as numbers or as a factor."""

import datetime as dt
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, unknown
from slopewise.sources.date_text import parse_times
from slopewise.sources.dates import days_of, time_series, time_text

# A "category" declares the order of its levels. A "time" is a date, time of day or duration. "other" is lists and such.
Kind = Literal["number", "text", "boolean", "category", "time", "other"]
Level = Any
_WHOLE = re.compile(r"(-?[1-9][0-9]{0,400}|0)(\.0*)?")


class Numeral(str):
    """A level whose spelling a number would lose, such as 007 or 1.10. It equals its text, and sorts as its number."""

    def __lt__(self, other: Any) -> bool:
        return (Decimal(self), str(self)) < (Decimal(str(other)), str(other))

    def __gt__(self, other: Any) -> bool:
        return (Decimal(self), str(self)) > (Decimal(str(other)), str(other))


def as_written(number: str) -> Level:
    """The level for the text of a number, such that different identifiers stay different."""
    if whole := _WHOLE.fullmatch(number):
        return int(whole[1])
    return float(number) if repr(float(number)) == number else Numeral(number)


def plain(level: Level) -> Level:
    """A level as a Python value, with 3.0 the same level as 3."""
    if isinstance(level, np.datetime64 | np.timedelta64):
        return time_series([level])[0]
    value = level.item() if isinstance(level, np.generic) else level
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def level_text(level: Level) -> str:
    value = plain(level)
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return time_text(value)
    if not isinstance(value, float):
        return str(value)
    is_single = 1e-30 < abs(value) < 1e30 and float(np.float32(value)) == value  # then 0.1 is stored as 0.10000000149
    return f"{float(str(np.float32(value))) if is_single else value:.12g}"


def code_type(levels: int) -> np.dtype[Any]:
    return np.min_scalar_type(-levels - 1)


@dataclass(frozen=True)
class Coded:
    """A factor: `codes` index `levels`, and -1 is missing."""

    codes: Array
    levels: tuple[Level, ...]

    def recoded(self, levels: Sequence[Level], missing: int = -1) -> Array:
        """The codes against other levels; -2 for a level that is not among them."""
        position = {level: code for code, level in enumerate(levels)}
        lookup = [position.get(level, -2) for level in self.levels]
        return np.array([*lookup, missing], dtype=code_type(len(levels) + 1)).take(self.codes)

    def renamed(self, levels: Sequence[Level]) -> "Coded":
        """With a new name for each level. Those that get the same name merge."""
        distinct = tuple(dict.fromkeys(levels))
        if len(distinct) == len(levels):
            return Coded(self.codes.astype(code_type(len(levels) + 1), copy=False), distinct)
        return Coded(Coded(self.codes, tuple(levels)).recoded(distinct), distinct)


def coded_numbers(values: Array) -> Coded:
    if values.dtype.kind == "i" and len(values) and int(values.max()) - (low := int(values.min())) < 2 * len(values):
        places = np.subtract(values, low, dtype=np.intp)  # as for IDs, which need no sorting
        is_used = np.bincount(places) > 0
        codes = places if is_used.all() else (np.cumsum(is_used) - 1).take(places)
        return Coded(codes, tuple((np.flatnonzero(is_used) + low).tolist()))
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) and np.isnan(distinct[-1]):
        distinct, codes = distinct[:-1], np.where(np.isnan(values), -1, codes)
    return Coded(codes, tuple(map(plain, distinct.tolist())))


class Source(ABC):
    """Named columns, in memory or not."""

    names: Sequence[str]
    labels: Mapping[str, str] = MappingProxyType({})
    value_codes: Mapping[str, Mapping[Level, float]] = MappingProxyType({})  # behind a labelled column's levels
    paths: tuple[Path, ...] = ()
    recipe = ""  # Python that opens it again

    @abstractmethod
    def kind(self, name: str) -> Kind: ...

    @abstractmethod
    def start(self) -> "Table":
        """A table that begins with the first rows, for display."""

    @abstractmethod
    def levels(self, name: str) -> tuple[Level, ...]:
        """Of a category column, in the order that it declares."""

    def expect(self, names: Collection[str]) -> None:  # noqa: B027
        """These columns will be asked for. A source that reads them on demand can read them together."""

    def __repr__(self) -> str:
        from slopewise.sources import preview

        return preview.text(self.start(), is_whole=isinstance(self, Table))

    def _repr_html_(self) -> str:
        from slopewise.sources import preview

        return preview.html(self.start(), is_whole=isinstance(self, Table))

    def require(self, name: object) -> str:
        if not isinstance(name, str) or name not in self.names:
            raise unknown("column", name, self.names)
        if self.names.count(name) > 1:
            raise SlopewiseError(f"Several columns are named {name!r}, so it is unclear which is meant. Rename them.")
        return name


class Table(Source):
    """Columns in memory that the user's later edits cannot reach."""

    height: int
    first_row = 0  # of this table within its stream
    batch = 0  # a number that rises through its stream, and is the same on every pass

    @abstractmethod
    def _numbers(self, name: str) -> Array: ...

    @abstractmethod
    def factor(self, name: str) -> Coded:
        """Levels in their declared order if the column is a category, else in any order."""

    def start(self) -> "Table":
        return self

    def levels(self, name: str) -> tuple[Level, ...]:
        return self.factor(name).levels

    def is_kept(self, kept: Array | None) -> Array:
        """(rows,): true at those positions, where None stands for all."""
        found = np.full(self.height, kept is None)
        if kept is not None:
            found[kept] = True
        return found

    def times(self, name: str) -> pl.Series:
        """A column of kind "time", with a temporal type."""
        coded = self.factor(name)
        levels = list(coded.levels)
        times = parse_times(pl.Series(levels), are_times=True) if isinstance(levels[0], str) else time_series(levels)
        assert times is not None
        return times.extend_constant(None, 1).gather(coded.codes.astype(np.int64))

    def cells(self, row: int) -> Sequence[object]:
        """At least the text in one row, in the order of `names`."""
        return [None] * len(self.names)

    def is_missing(self, name: str) -> Array:
        """(rows,)."""
        return np.isnan(self.numbers(name)) if self.kind(name) == "number" else self.factor(name).codes < 0

    def numbers(self, name: str) -> Array:
        """Float64, with NaN for missing. Times are days, and labelled values are their codes."""
        kind = self.kind(name)
        if kind in ("number", "boolean"):
            return self._numbers(name)
        if kind == "time":
            return days_of(self.times(name))
        codes = self.value_codes.get(name, {})
        coded = self.factor(name)
        values = np.full(len(coded.levels) + 1, np.nan)
        for code in np.unique(coded.codes[coded.codes >= 0]):
            try:
                values[code] = float(codes.get(coded.levels[code], coded.levels[code]))
            except (TypeError, ValueError):
                raise self.not_a_number(name, int(np.argmax(coded.codes == code)), coded.levels[code]) from None
        return values.take(coded.codes)

    def stored_numbers(self, name: str) -> Array | None:
        """A numeric column in the type that the table holds it in, if that needs no copy. NaN is missing."""
        return None

    def place(self, row: int) -> str:
        return f"row {self.first_row + row + 1:,}"

    def not_a_number(self, name: str, row: int, value: object) -> SlopewiseError:
        return SlopewiseError(
            f"Column {name!r} should hold numbers, but {self.place(row)} holds {value!r}. "
            "Correct that value, or name it as missing with --na (na=). "
            f"If the column is a factor, write C({name}) in the formula."
        )
