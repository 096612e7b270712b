"""What is learnt about a variable from the estimation rows, and how later values are matched to it."""

import numbers
import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.summaries import Moments
from slopewise.errors import SlopewiseError, unknown
from slopewise.sources.dates import TIME_TYPES, Clock
from slopewise.sources.table import Coded, Level, Numeral, code_type, level_text, plain


def _as_numbers(levels: tuple[Level, ...]) -> tuple[Level, ...]:
    """With numerals such as 0.50 as their numbers, unless that would merge some."""
    values = tuple(plain(float(level)) if isinstance(level, Numeral) else level for level in levels)
    return values if len(set(values)) == len(set(levels)) else levels


def level_series(name: str, levels: tuple[Level, ...]) -> pl.Series:
    types = {type(level) for level in levels if level is not None}
    if Numeral in types and not any(isinstance(level, Numeral) and re.match(r"0\d", level) for level in levels):
        levels = _as_numbers(levels)
        types = {type(level) for level in levels if level is not None}
    if Numeral in types or (int in types and any(type(level) is int and abs(level) >= 2**63 for level in levels)):
        return pl.Series(name, [None if level is None else level_text(level) for level in levels])
    if types == {int, float}:
        return pl.Series(name, levels, dtype=pl.Float64)
    return pl.Series(name, levels if len(types) < 2 else [None if v is None else level_text(v) for v in levels])


@dataclass(frozen=True)
class Variable:
    """A factor is held as codes. A binary is held as the numbers 0 and 1, and is asked about like a factor."""

    name: str
    kind: Literal["number", "binary", "factor"]
    levels: tuple[Level, ...] = ()
    shares: tuple[float, ...] = ()
    moments: Moments | None = None
    declared: bool = False  # the levels' order is the user's own
    label: str | None = None
    of_numbers: bool = False  # a factor by C() alone, so that a bare mention of it is still a number
    values: tuple[float, ...] = ()  # of a factor's levels in arithmetic: their numbers, days or labelled codes
    clock: Clock | None = None  # of a number that counts days
    column_order: tuple[Level, ...] = ()  # a category's levels, before one was put first as the reference
    takes_new_levels: bool = False  # as an absorbed factor does. They all get the code after the last

    @property
    def is_discrete(self) -> bool:
        return self.kind != "number"

    @property
    def title(self) -> str:
        return self.label or self.name

    @cached_property
    def _codes(self) -> dict[Level, int]:
        by_text = {level_text(level): code for code, level in enumerate(self.levels)}
        if all(isinstance(level, int) and level in (0, 1) for level in self.levels):
            for code, level in enumerate(self.levels):
                by_text |= dict.fromkeys((str(int(level)), str(bool(level)), str(bool(level)).lower()), code)
        by_text = {str(level): code for code, level in enumerate(self.levels)} | by_text
        by_number = {number: code for code, number in enumerate(_as_numbers(self.levels))}
        return by_text | by_number | self._positions

    @cached_property
    def _positions(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _has_two_spellings(self) -> bool:
        """Of one number, as with the identifiers 1.1 and 1.10. Then 1.20 is not 1.2 either."""
        numbers = [float(own) if isinstance(own, Numeral) else own for own in self.levels]
        return len(set(numbers)) < len(set(self.levels))

    def _find(self, level: Level) -> int | None:
        spellings = [plain(level), level_text(level)] if isinstance(level, Hashable) else []
        is_short_text = isinstance(level, str) and len(level) <= 15 and not self._has_two_spellings
        if is_short_text and str(level).replace(".", "", 1).removeprefix("-").isdecimal():
            spellings.append(plain(float(level)))
        return next((self._codes[spelling] for spelling in spellings if spelling in self._codes), None)

    def has(self, level: Level) -> bool:
        return self._find(level) is not None

    def code(self, level: Level) -> int:
        """The position of a level, given as itself, as its text or as an equal number."""
        if (code := self._find(level)) is None:
            raise unknown(f"level of {self.name}", plain(level), map(level_text, self.levels))
        return code

    def recode(self, coded: Coded) -> Array:
        """Codes of this factor, for a column with no missing values."""
        if coded.levels == self.levels:
            return coded.codes
        known = [self._positions.get(level, -1) for level in coded.levels]  # the others may be spelt differently
        lookup = np.array(known, dtype=code_type(len(self.levels) + 1))
        for code in np.flatnonzero((lookup < 0) & (np.bincount(coded.codes, minlength=len(lookup)) > 0)).tolist():
            is_new = self.takes_new_levels and not self.has(coded.levels[code])
            lookup[code] = len(self.levels) if is_new else self.code(coded.levels[code])
        return coded.codes if np.array_equal(lookup, np.arange(len(lookup))) else lookup.take(coded.codes)

    def encode(self, value: Level) -> float:
        """A user's value as blocks hold it."""
        if self.kind == "factor" or (self.kind == "binary" and isinstance(value, str)):
            return self.code(value)
        if self.clock:
            if isinstance(value, TIME_TYPES) or not isinstance(value, numbers.Real):
                return self.clock.encode(value, self.name)
            self.clock.require_days(self.name)
        if not isinstance(value, numbers.Real | np.bool_) or not np.isfinite(float(value)):
            raise SlopewiseError(f"{self.name} is numeric, so it cannot be set to {value!r}. Give a finite number.")
        if self.kind == "binary" and not 0 <= float(value) <= 1:
            raise SlopewiseError(f"{self.name} holds only 0 and 1, so it cannot be {value!r}. Give 0, 1 or a share.")
        return float(value)

    def decode(self, values: Array) -> pl.Series:
        if self.kind == "factor":
            return level_series(self.name, (*self.levels, None))[values.astype(np.uint32)]  # None is a new level
        if self.clock:
            return self.clock.decode(values).alias(self.name)
        is_whole = self.kind == "binary" and ((values == 0) | (values == 1)).all()
        return pl.Series(self.name, values.astype(np.int64) if is_whole else values, nan_to_null=True)

    def is_missing(self, values: Array) -> Array:
        """Of (rows,). A missing number is NaN, and a missing level has the code after the last."""
        return values == len(self.levels) if self.kind == "factor" else np.isnan(values)

    def settings(self, values: Array) -> Any:
        """A number's values, (points,), as `at` takes them."""
        return self.decode(values).to_list() if self.clock else values

    def text(self, value: float, digits: int = 6) -> str:
        """A number's value in a note or a title."""
        if self.clock is None:
            return f"{value:.{digits}g}"
        return self.clock.text(value, self.moments.high - self.moments.low if self.moments else 0)

    def typical(self) -> float:
        """The mean of a number, or the mode of a factor or binary."""
        if self.is_discrete:
            return int(np.argmax(np.round(self.shares, 12)))
        assert self.moments is not None
        return self.moments.mean
