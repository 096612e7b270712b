"""The first look at a table: which rows are complete, and what each variable holds."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import COUNT, WEIGHT, Block, product
from slopewise.data.lazy_columns import LazyColumn, LazyColumns, spelt_out
from slopewise.data.rows import MemoryRows, level_order
from slopewise.data.selection import Selection
from slopewise.data.summaries import Moments
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError, counted
from slopewise.runtime.parallel import numerics, ordered_map
from slopewise.sources import mistakes
from slopewise.sources.dates import TIME_TYPES, Clock, days_of, time_series
from slopewise.sources.table import Coded, Level, Numeral, Source, Table

TRIALS = "\0trials"
_THREADED_ROWS = 90_000
_GLIMPSE_ROWS = 4_000
_MOST_COPIED = 1 << 25  # numbers. Past that they are converted, and rid of dropped rows, a block at a time

Column = Array | Coded | LazyColumn


@dataclass(frozen=True)
class Roles:
    """The columns that a fit reads, and as what."""

    numbers: tuple[str, ...]
    factors: tuple[str, ...]
    weights: Mapping[str, str] = field(default_factory=dict)  # COUNT, WEIGHT or TRIALS to a column
    complete: tuple[str, ...] = ()  # read only to drop the rows where they are missing
    where: Selection | None = None
    absorbed: tuple[str, ...] = ()  # the factors that may have any number of levels

    @property
    def names(self) -> list[str]:
        selecting = self.where.names if self.where else ()
        return list(dict.fromkeys([*self.numbers, *self.factors, *self.weights.values(), *self.complete, *selecting]))


@dataclass(frozen=True)
class Complete:
    """The complete rows of one table, with factors still coded by that table's own levels."""

    table: Table
    columns: dict[str, Column]
    kept: Array | None
    missing: Counter[str]
    weightless: int
    outside: int = 0  # rows that do not meet `where`
    undecided: int = 0  # those of them for which it is missing

    @property
    def size(self) -> int:
        return self.table.height if self.kept is None else len(self.kept)

    def encoded(self, variables: Mapping[str, Variable]) -> MemoryRows:
        columns: dict[str, Any]
        columns = {k: variables[k].recode(v) if isinstance(v, Coded) else v for k, v in self.columns.items()}
        for name, column in self.columns.items():
            if name in variables and isinstance(column, np.ndarray):
                columns[name] = self._on_clock(variables[name], column)
        if TRIALS in columns:
            columns[COUNT] = columns.get(COUNT, 1) * columns[TRIALS]
        is_lazy = any(isinstance(column, LazyColumn) for column in columns.values())
        return MemoryRows(Block(LazyColumns(columns) if is_lazy else columns, self.size), self.table, self.kept)

    def _on_clock(self, variable: Variable, values: Array) -> Array:
        """A numeric column, (rows,), of a table that may not be the one that the variable was learnt from."""
        name, clock = variable.name, variable.clock
        if self.table.kind(name) != "time":
            if clock and self.size:
                clock.require_days(name)
            return values
        if clock is None:
            raise SlopewiseError(f"{name} is a plain number in the model, but dates or times here. Give numbers.")
        times = self.table.times(name)
        return clock.days(times if self.kept is None else times.gather(self.kept), name)


def _read(table: Table, name: str, as_factor: bool, is_lazy: bool = False) -> tuple[Column, Array | None]:
    """A column, and where it is missing if it is anywhere."""
    if as_factor:
        coded = table.factor(name)
        return coded, coded.codes < 0 if table.height and coded.codes.min() < 0 else None
    try:
        values = table.numbers(name)
    except SlopewiseError as error:
        raise (table.kind(name) == "text" and mistakes.unread_dates(name, table.factor(name).levels)) or error from None
    gap = None if np.isfinite(values).all() else np.isnan(values)
    stored = table.stored_numbers(name) if is_lazy and table.kind(name) == "number" else None
    return values if stored is None else LazyColumn(stored), gap


def _of_rows(column: Column, kept: Array | None) -> Column:
    if isinstance(column, LazyColumn):
        return column.stored if kept is None and column.stored.dtype == np.float64 else LazyColumn(column.stored, kept)
    if kept is None:
        return column
    return Coded(column.codes[kept], column.levels) if isinstance(column, Coded) else column[kept]


def _check_weights(table: Table, key: str, name: str, values: Array) -> None:
    must_be_whole = key != WEIGHT
    wrong = (values < 0) | (must_be_whole & (values % 1 > 0))
    if wrong.any():
        row = int(wrong.argmax())
        remedy = "Use whole numbers from 0; survey weights go in sample_weights" if must_be_whole else "Use 0 or more"
        raise SlopewiseError(f"Column {name!r} cannot weight rows: {table.place(row)} holds {values[row]:g}. {remedy}.")


def complete_rows(table: Table, roles: Roles, *, may_be_lazy: bool = False) -> Complete:
    is_large = may_be_lazy and table.height * len(roles.numbers) > _MOST_COPIED
    wanted = {name: (name, False, is_large) for name in roles.numbers}
    wanted |= {name: (name, True, False) for name in roles.factors}
    wanted |= {key: (name, False, False) for key, name in roles.weights.items()}
    with numerics():
        found = ordered_map(lambda job: _read(table, *job), wanted.values(), threaded=table.height > _THREADED_ROWS)
        read = dict(zip(wanted, found, strict=True))
        gaps = {wanted[key][0]: gap for key, (_, gap) in read.items() if gap is not None}
        gaps |= {name: table.is_missing(name) for name in roles.complete if name not in wanted}
        columns = {key: column for key, (column, _) in read.items()}
        is_outside, undecided = np.zeros(table.height, dtype=bool), 0
        if roles.where is not None:
            truth = roles.where(table)
            is_outside, undecided = truth != 1, int(np.isnan(truth).sum())
            gaps = {name: gap & ~is_outside for name, gap in gaps.items()}
        keep = ~functools.reduce(np.logical_or, gaps.values(), is_outside)
        for key, values in columns.items():
            name = wanted[key][0]
            if name in gaps and not isinstance(values, Coded) and (infinite := np.isinf(values[:]) & keep).any():
                raise SlopewiseError(
                    f"Column {name!r} is infinite in {counted(int(infinite.sum()), 'row')}, first in "
                    f"{table.place(int(infinite.argmax()))}. Correct those values, or make them missing."
                )
        complete = int(keep.sum())
        for key, name in roles.weights.items():
            weights = np.where(keep, np.asarray(columns[key]), 0)
            _check_weights(table, key, name, weights)
            keep &= weights > 0
    kept = None if keep.all() else np.flatnonzero(keep)
    columns = {key: _of_rows(column, kept) for key, column in columns.items()}
    missing = Counter({name: int(gap.sum()) for name, gap in gaps.items() if gap.any()})
    return Complete(table, columns, kept, missing, complete - int(keep.sum()), int(is_outside.sum()), undecided)


@dataclass(frozen=True)
class Tally:
    """The weights of a factor's levels; for text, also their rows, and the refusal of a stray word among numbers."""

    weights: Counter[Level]
    rows: Counter[Level]
    stray: SlopewiseError | None
    is_absorbed: bool = False

    @classmethod
    def of(cls, complete: Complete, name: str, weights: Array | None, is_absorbed: bool) -> "Tally":
        coded, table = complete.columns[name], complete.table
        assert isinstance(coded, Coded)
        counts = np.bincount(coded.codes, minlength=len(coded.levels))
        totals = counts if weights is None else np.bincount(coded.codes, weights, len(coded.levels))
        used = np.flatnonzero(counts).tolist()
        if is_absorbed:
            levels = coded.levels if len(used) == len(coded.levels) else [coded.levels[code] for code in used]
            return cls(Counter(dict(zip(levels, totals[used].tolist(), strict=True))), Counter(), None, True)
        rows: Counter[Level] = Counter()
        stray = None
        if table.kind(name) == "text":
            # A word in a row that is dropped has still made text of the whole column.
            rows = Counter(dict(zip(coded.levels, np.maximum(counts, 1).tolist(), strict=True)))
            if len(used) > limits.LEVELS.most:
                some = coded.levels[: limits.LEVELS.most]
                stray = mistakes.unread_dates(name, some) or mistakes.unread_numbers(name, some)
            if stray is None and (word := mistakes.stray_word(rows)) is not None:
                stray = table.not_a_number(
                    name, int(np.argmax(table.factor(name).codes == coded.levels.index(word))), word
                )
        if len(used) > limits.LEVELS.most:
            raise stray or _too_many_levels(name, len(used))
        return cls(Counter({coded.levels[code]: float(totals[code]) for code in used}), rows, stray)

    def merged(self, other: "Tally", name: str) -> "Tally":
        if self.is_absorbed:
            self.weights.update(other.weights)  # in place, since a copy for each batch would cost all the levels
            return self
        weights = self.weights + other.weights
        if len(weights) > limits.LEVELS.most:
            raise _too_many_levels(name, len(weights))
        return Tally(weights, self.rows + other.rows, self.stray or other.stray)


def _too_many_levels(name: str, count: int) -> SlopewiseError:
    return SlopewiseError(
        f"As a factor, column {name!r} has at least {count:,} levels; the limit is {limits.LEVELS.most:,}. "
        f"If it is an ID, absorb its effects with 'y ~ x | {name}', or leave it out and cluster with vcov='~{name}'."
    )


def _every(step: int, column: Column) -> Array | Coded:
    return Coded(column.codes[::step].copy(), column.levels) if isinstance(column, Coded) else column[::step].copy()


@dataclass(frozen=True)
class Inventory:
    size: int
    nobs: float
    height: int  # the rows that meet `where`
    missing: Counter[str]
    weightless: int
    moments: dict[str, Moments]
    tallies: dict[str, Tally]
    glimpse: dict[str, Array | Coded]  # the variables in some rows
    clocks: dict[str, Clock]
    undecided: int = 0

    @classmethod
    def of(cls, complete: Complete, roles: Roles) -> "Inventory":
        counts = {key: np.asarray(complete.columns[key]) for key in roles.weights}
        count = product(counts.get(COUNT), counts.get(TRIALS))
        weights = product(count, counts.get(WEIGHT))
        nobs = complete.size if count is None else float(count.sum())
        numbers, factors = (roles.numbers, roles.factors) if complete.size else ((), ())

        def summarise(name: str) -> Moments | Tally:
            column = complete.columns[name]
            if isinstance(column, Coded):
                return Tally.of(complete, name, weights, name in roles.absorbed)
            return Moments.of(spelt_out(column), weights)

        with numerics():
            found = list(ordered_map(summarise, [*numbers, *factors], threaded=complete.size > _THREADED_ROWS))
        named = list(zip([*numbers, *factors], found, strict=True))
        moments = {name: summary for name, summary in named if isinstance(summary, Moments)}
        glimpse = {name: _every(1 + complete.size // _GLIMPSE_ROWS, complete.columns[name]) for name, _ in named}
        tallies = {name: summary for name, summary in named if isinstance(summary, Tally)}
        table = complete.table
        clocks = {name: Clock.of(table.times(name)) for name in numbers if table.kind(name) == "time"}
        sizes, dropped = (complete.size, nobs, table.height - complete.outside), (complete.missing, complete.weightless)
        return cls(*sizes, *dropped, moments, tallies, glimpse, clocks, complete.undecided)

    def __add__(self, other: "Inventory") -> "Inventory":
        moments, tallies = self.moments or other.moments, self.tallies or other.tallies
        if self.size and other.size:
            moments = {name: summary + other.moments[name] for name, summary in moments.items()}
            tallies = {name: tally.merged(other.tallies[name], name) for name, tally in tallies.items()}
        glimpse = self.glimpse if self.size >= min(other.size, _GLIMPSE_ROWS) else other.glimpse
        sizes = self.size + other.size, self.nobs + other.nobs, self.height + other.height
        clocks = other.clocks | {k: clock.merged(other.clocks.get(k, clock), k) for k, clock in self.clocks.items()}
        dropped = self.missing + other.missing, self.weightless + other.weightless
        return Inventory(*sizes, *dropped, moments, tallies, glimpse, clocks, self.undecided + other.undecided)

    @property
    def incomplete(self) -> int:
        return self.height - self.size - self.weightless

    def variable(self, name: str, source: Source, *, as_written: bool) -> Variable:
        """`as_written` is for a factor that the user has vouched for with C()."""
        label = source.labels.get(name)
        if name in self.moments:
            summary = self.moments[name]
            if name not in self.clocks and summary.two_valued and (summary.low, summary.high) == (0, 1):
                return Variable(name, "binary", (0, 1), (1 - summary.mean, summary.mean), summary, label=label)
            return Variable(name, "number", moments=summary, label=label, clock=self.clocks.get(name))
        tally = self.tallies[name]
        levels = level_order(tally.weights, source, name)
        if source.kind(name) == "text" and not as_written:
            cells = dict.fromkeys([*tally.rows, *levels])
            if unread := mistakes.unread_dates(name, cells) or mistakes.unread_numbers(name, cells):
                raise unread
            if tally.stray and mistakes.stray_word(tally.rows) is not None:
                raise tally.stray
            mistakes.refuse_lookalikes(name, levels, f"write C({name}) in the formula")
        values = _level_values(levels, source.value_codes.get(name))
        total = tally.weights.total()
        shares = tuple(tally.weights[level] / total for level in levels)
        return Variable(
            name,
            "factor",
            levels,
            shares,
            declared=source.kind(name) != "text",
            label=label,
            of_numbers=source.kind(name) in ("number", "time") and bool(values),
            values=values,
        )


def _level_values(levels: tuple[Level, ...], codes: Mapping[Level, float] | None) -> tuple[float, ...]:
    """What the levels are in arithmetic; nothing if they are words."""
    if codes:
        return tuple(codes[level] for level in levels)
    if all(issubclass(kind, int | float | Numeral) for kind in set(map(type, levels))):
        return tuple(map(float, levels))
    if all(isinstance(level, TIME_TYPES) for level in levels):
        return tuple(days_of(time_series(list(levels))).tolist())
    return ()
