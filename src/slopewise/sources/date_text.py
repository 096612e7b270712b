"""Dates, times and durations out of text, where it can be read in only one way."""

import re

import polars as pl

_CLOCK = r"(?<h>\d{1,2}):(?<m>[0-5]\d)(?::(?<s>[0-5]\d(?:\.\d+)?))?(?: ?(?<half>[AaPp])[Mm])?"
_ZONE = r"(?<zone>Z|UTC|(?<sign>[-+])(?<zh>\d\d):?(?<zm>\d\d)?)"
_STAMP = rf"^(?<day>.+?)(?:(?:T|,? +){_CLOCK} ?{_ZONE}?)?$"
_SPAN = r"^(?:(?<d>-?\d+(?:\.\d+)?) days?,? ?)?\+?(?:(?<h>\d+):(?<m>[0-5]\d):(?<s>[0-5]\d(?:\.\d+)?))?$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Each shape of a day, once its marks are dashes, with the readings that it allows.
_READINGS = {
    r"^[12]\d{3}-\d\d?-\d\d?$|^\d{4}-\d\d-\d\d$": ("%Y-%m-%d",),
    r"^\d\d?-\d\d?-[12]\d{3}$": ("%d-%m-%Y", "%m-%d-%Y"),
    r"^\d\d?-[A-Za-z]+-\d{4}$": ("%d-%B-%Y",),
    r"^\d\d[A-Za-z]{3}\d{4}$": ("%d%B%Y",),
    r"^[A-Za-z]+-\d\d?-\d{4}$": ("%B-%d-%Y",),
}
LIKE_A_DATE = re.compile(
    r"(?:[12]\d{3}([-/.])[01]?\d\1[0-3]?\d|[0-3]?\d([-/.])[0-3]?\d\2[12]\d{3}|[0-3]?\d/[0-3]?\d/\d\d"
    rf"|[0-3]\d([-.])[0-3]\d\3\d\d|\d\d?[-/ ]?{_MONTH}[-/ ,]*\d\d(?:\d\d)?|{_MONTH}\.? \d\d?,? \d{{4}})(?:[T, ].*)?",
    re.IGNORECASE,
)
LIKE_A_TIME = re.compile(r"-?\d+:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?|-?[\d.]+ days?(?:,? \+?[\d:.]+)?", re.IGNORECASE)


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64).fill_null(0)


def _microseconds(hours: pl.Expr) -> pl.Expr:
    return ((hours * 3600 + _number("m") * 60 + _number("s")) * 1e6).round().cast(pl.Int64, strict=False)


def _time_of_day() -> pl.Expr:
    is_late = pl.col("half").str.to_lowercase() == "p"
    hours = pl.when(pl.col("half").is_null()).then(_number("h")).otherwise(_number("h") % 12 + 12 * is_late)
    return pl.when(_number("h") < 24).then(_microseconds(hours))


def _days(text: pl.Series) -> pl.Series | None:
    """None unless exactly one reading fits every cell: 01/02/2024 is settled only by a cell such as 13/02/2024."""
    text = text.str.replace_all(r"[-/., ]+", "-")
    formats = next((formats for shape, formats in _READINGS.items() if text.str.contains(shape).all()), ())
    readings = [text.str.to_date(form, strict=False) for form in formats]
    fitting = [days for days in readings if not days.null_count()]
    return fitting[0] if fitting and fitting[0].equals(fitting[-1]) else None


def _dates(text: pl.Series) -> pl.Series | None:
    parts = text.str.extract_groups(_STAMP).struct.unnest()
    days, without_zone = _days(parts["day"].fill_null("")), parts["zone"].null_count()
    if days is None or 0 < without_zone < len(text):
        return None
    if parts["h"].null_count() == len(text):
        return days
    offset = (_number("zh") * 60 + _number("zm")) * pl.when(pl.col("sign") == "-").then(-60e6).otherwise(60e6)
    since_midnight = parts.select(_time_of_day() - offset.cast(pl.Int64)).to_series()
    stamps = days.cast(pl.Datetime("us")) + since_midnight.cast(pl.Duration("us"))
    return stamps if without_zone else stamps.dt.replace_time_zone("UTC")


def _times(text: pl.Series, are_times: bool) -> pl.Series | None:
    parts = text.str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    micros = parts.select(_time_of_day()).to_series()
    if not parts["h"].null_count() and not micros.null_count():
        are_ratios = text.str.contains(r"^\d:\d\d$").all()  # such as the dilutions 1:10 and 1:20
        return None if are_ratios and not are_times else (micros * 1000).cast(pl.Time)
    if not (text.str.contains(_SPAN) & text.str.contains(r"\d")).all():
        return None
    parts = text.str.extract_groups(_SPAN).struct.unnest()
    return parts.select(_microseconds(_number("d") * 24 + _number("h"))).to_series().cast(pl.Duration("us"))


def resembles_time(cell: object) -> bool:
    return isinstance(cell, str) and bool(LIKE_A_DATE.fullmatch(cell.strip()) or LIKE_A_TIME.fullmatch(cell.strip()))


def parse_times(text: pl.Series, *, are_times: bool = False) -> pl.Series | None:
    """The column as dates, times or durations, or None unless every cell is one. `are_times` says that it should be."""
    text = text.alias("")
    first = 0 if len(text) and not text.null_count() else text.is_not_null().arg_max()
    if first is None or not resembles_time(text[first]):
        return None
    distinct = text.drop_nulls().unique()
    cells = distinct.str.strip_chars()
    times = _dates(cells) if LIKE_A_DATE.fullmatch(text[first].strip()) else _times(cells, are_times)
    if times is None or times.null_count():
        return None
    return times.gather(text.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32)).alias("")
