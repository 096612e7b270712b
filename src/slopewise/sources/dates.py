"""Dates, times of day and durations as numbers of days, and back. Dates count from 1970-01-01, as in R."""

import datetime as dt
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.sources.date_text import parse_times

TIME_TYPES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)
_DAY = 86_400_000_000  # microseconds
_CALENDAR = (-719_000, 2_932_000)  # the years 1 to 9999, in days
_EXAMPLES = {"date": "a date such as '2024-03-01'", "time": "a time such as '09:30'", "duration": "a number of days"}


def time_series(values: list[Any]) -> pl.Series:
    """Python's, NumPy's or pandas' objects as a column. None is missing."""
    import pandas as pd

    first = next(value for value in values if value is not None)
    if isinstance(first, dt.time):
        return pl.Series(values, dtype=pl.Time)
    if isinstance(first, dt.timedelta | np.timedelta64):
        return pl.Series(pd.to_timedelta(values))
    if len({getattr(value, "tzinfo", None) is None for value in values if value is not None}) > 1:
        raise SlopewiseError("Some dates have a time zone and some have none. Give all of them one, or none.")
    if getattr(first, "tzinfo", None) is None:
        return pl.Series(np.array(values, dtype="datetime64[us]"))
    return from_pandas(pd.to_datetime(pd.Series(values, dtype=object), utc=True).dt.tz_convert(first.tzinfo))


def from_pandas(column: Any) -> pl.Series:
    if column.dtype == object:
        return time_series(column.where(column.notna(), None).tolist())
    try:
        return pl.Series(column.rename(""))
    except (pl.exceptions.PolarsError, ValueError):  # an offset such as +05:30, for which polars has no zone
        return pl.Series(column.dt.tz_convert("UTC").rename(""))


def days_of(times: pl.Series) -> Array:
    """(rows,), with NaN for missing. A date with a time zone counts in UTC."""
    times = times.alias("")
    if times.dtype == pl.Date:
        return times.to_physical().cast(pl.Float64).to_numpy()
    per_day = {"ms": _DAY // 1000, "us": _DAY, "ns": _DAY * 1000}[getattr(times.dtype, "time_unit", "ns")]
    ticks = times.to_physical()
    return (ticks // per_day).cast(pl.Float64).to_numpy() + (ticks % per_day).cast(pl.Float64).to_numpy() / per_day


def time_text(value: dt.date | dt.time | dt.timedelta) -> str:
    """As ISO has it, without a midnight or seconds that are 0."""
    if isinstance(value, dt.timedelta):
        days = value / dt.timedelta(days=1)
        if days.is_integer() or abs(days) >= 2:
            return f"{days:.10g} {'day' if abs(days) == 1 else 'days'}"
        hours, rest = divmod(abs(value), dt.timedelta(hours=1))
        return f"{'-' if days < 0 else ''}{hours}:{(dt.datetime.min + rest).time().isoformat()[3:]}"
    if not isinstance(value, dt.datetime | dt.time):
        return value.isoformat()
    precision = "milliseconds" if value.microsecond % 1000 == 0 else "microseconds"
    if not value.microsecond:
        precision = "seconds" if value.second else "minutes"
    if isinstance(value, dt.time):
        return value.isoformat(precision)
    return value.date().isoformat() if value.time() == dt.time() else value.isoformat(" ", precision)


@dataclass(frozen=True)
class Clock:
    """What a variable's days stand for."""

    kind: Literal["date", "time", "duration"]
    zone: str | None = None
    whole_days: bool = False  # no row has a time of day

    @classmethod
    def of(cls, times: pl.Series) -> "Clock":
        if times.dtype == pl.Time:
            return cls("time")
        zone = getattr(times.dtype, "time_zone", None)
        whole_days = zone is None and not (days_of(times) % 1 > 0).any()
        return cls("duration" if times.dtype == pl.Duration else "date", zone, whole_days)

    def merged(self, other: "Clock", name: str) -> "Clock":
        """Of two batches of one column. Text such as 23:00:00 is known as a duration once another has 25:00:00."""
        if (self.kind == "date", self.zone is None) != (other.kind == "date", other.zone is None):
            raise SlopewiseError(f"Column {name!r} mixes kinds of date or time. Write all of its cells alike.")
        kind = self.kind if self.kind == other.kind else "duration"
        return Clock(kind, self.zone, self.whole_days and other.whole_days)

    def _refusal(self, name: str, given: str) -> SlopewiseError:
        return SlopewiseError(f"{name} is a {self.kind}, so it cannot be {given}. Give {_EXAMPLES[self.kind]}.")

    def days(self, times: pl.Series, name: str) -> Array:
        """(rows,). A column on this clock; dates with no time zone are taken to be in ours."""
        zone = getattr(times.dtype, "time_zone", None)
        is_date = times.dtype in (pl.Date, pl.Datetime)
        if is_date != (self.kind == "date"):
            raise self._refusal(name, "a date" if is_date else "a time or duration")
        if zone and not self.zone:
            raise SlopewiseError(f"{name} has no time zone in the model, but is given in {zone}. Drop the zone.")
        if self.zone and not zone:
            try:
                times = times.alias("").cast(pl.Datetime("us")).dt.replace_time_zone(self.zone)
            except pl.exceptions.ComputeError:
                raise SlopewiseError(
                    f"A value of {name} falls where the clocks change in {self.zone}. Add its offset, such as +01:00."
                ) from None
        return days_of(times)

    def require_days(self, name: str) -> None:
        """Only a duration can be given as a plain number: the date 2024 would be a day in 1975."""
        if self.kind != "duration":
            raise self._refusal(name, "a plain number")

    def encode(self, value: object, name: str) -> float:
        """A date, time or duration, or its text."""
        times = None
        if isinstance(value, str):
            times = parse_times(pl.Series([value]), are_times=True)
        elif isinstance(value, TIME_TYPES) and value == value:  # NaT does not equal itself
            times = time_series([value])
        if times is None or times.null_count():
            raise self._refusal(name, repr(value))
        return float(self.days(times, name)[0])

    def decode(self, days: Array) -> pl.Series:
        """(rows,) to dates, times or durations, with null for what no calendar holds."""
        is_known = (days > _CALENDAR[0]) & (days < _CALENDAR[1])
        whole, part = np.divmod(np.where(is_known, days, 0), 1)
        ticks = whole.astype(np.int64) * _DAY + np.rint(part * _DAY).astype(np.int64)
        micros = pl.Series(ticks).set(pl.Series(~is_known), None)
        if self.kind == "time" and not whole.any() and ticks.max(initial=0) < _DAY:
            return (micros * 1000).cast(pl.Time)
        if self.kind != "date":
            return micros.cast(pl.Duration("us"))
        stamps = micros.cast(pl.Datetime("us"))
        if self.zone:
            return stamps.dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
        return stamps.dt.date() if self.whole_days and not part.any() else stamps

    def rounded(self, days: Array, spread: float) -> Array:
        """(rows,). To the day, minute or second, whichever is fine enough beside a `spread` in days."""
        per_day = 1 if spread >= 7 and not self.zone else 1440 if spread >= 0.01 else 86_400 * 10**3
        return np.round(days * per_day) / per_day

    def text(self, days: float, spread: float = 0) -> str:
        value = self.decode(self.rounded(np.array([days]), spread))[0]
        return f"{days:.6g} days" if value is None else time_text(value)
