"""Levels, variables and notes."""

import datetime as dt
import decimal
import math
import zoneinfo
from collections.abc import Iterable, Mapping

import polars as pl

from slopewise.data.summaries import Moments
from slopewise.data.variables import Variable
from slopewise.notes import Note, Topic
from slopewise.saved import schema
from slopewise.saved.consistency import Inconsistent, require, unsaveable
from slopewise.sources.dates import Clock
from slopewise.sources.table import Level, Numeral

NO_GROUP_ERRORS = Note(
    Topic.NULLS,
    "The saved model holds no errors for some groups' effects, since those would reveal rows or fill the file. An "
    "estimate that rests on one has no standard error. For all errors, load the model with its data.",
)
_MICROSECOND = dt.timedelta(microseconds=1)


def write_number(value: float) -> schema.AnyNumber:
    if math.isfinite(value):
        return float(value)
    return "nan" if math.isnan(value) else "inf" if value > 0 else "-inf"


def write_level(level: Level) -> schema.Level:
    match level:
        case Numeral():
            return schema.TypedLevel("numeral", str(level))
        case float() if not math.isfinite(level):
            return schema.TypedLevel("number", str(level))
        case bool() | int():
            return level
        case float():
            return float(level)
        case str():
            return str(level)
        case decimal.Decimal():
            return schema.TypedLevel("decimal", str(level))
        case dt.datetime():
            zone = getattr(level.tzinfo, "key", None) or getattr(level.tzinfo, "zone", None)  # the second is pytz's
            return schema.TypedLevel("datetime", level.isoformat(), zone)
        case dt.date():
            return schema.TypedLevel("date", level.isoformat())
        case dt.time():
            return schema.TypedLevel("time", level.isoformat())
        case dt.timedelta():
            return schema.TypedLevel("microseconds", str(level // _MICROSECOND))
    raise unsaveable(f"the level {level!r} is a {type(level).__name__}", "Convert its column to text, and fit again")


def _typed(level: schema.TypedLevel) -> Level:
    match level.type:
        case "numeral":
            require(math.isfinite(float(level.text)), "a numeral")
            return Numeral(level.text)
        case "number":
            return float(level.text)
        case "decimal":
            require(math.isfinite(float(level.text)), "a decimal")
            return decimal.Decimal(level.text)
        case "datetime":
            moment = dt.datetime.fromisoformat(level.text)
            return moment.astimezone(zoneinfo.ZoneInfo(level.zone)) if level.zone else moment
        case "date":
            return dt.date.fromisoformat(level.text)
        case "time":
            return dt.time.fromisoformat(level.text)
        case "microseconds":
            return int(level.text) * _MICROSECOND


def read_level(level: schema.Level) -> Level:
    if not isinstance(level, schema.TypedLevel):
        return level
    try:
        return _typed(level)
    except (ValueError, ArithmeticError, KeyError, OSError):  # the last two are for an unknown time zone
        raise Inconsistent(f"the level {level.text[:80]!r} is no {level.type}") from None


def read_levels(levels: Iterable[schema.Level], whose: str) -> tuple[Level, ...]:
    found = tuple(map(read_level, levels))
    require(len(set(found)) == len(found), f"the levels of {whose}")
    return found


def write_variable(variable: Variable, quantiles: Mapping[float, float]) -> schema.Variable:
    own, clock, is_factor = variable.moments, variable.clock, variable.kind == "factor"
    return schema.Variable(
        variable.name,
        variable.kind,
        variable.label,
        schema.Summary(own.weight, own.mean, own.squares, own.low, own.high, bool(own.two_valued)) if own else None,
        list(quantiles.items()),
        schema.Clock(clock.kind, clock.zone, bool(clock.whole_days)) if clock else None,
        [write_level(level) for level in variable.levels if is_factor],
        [float(share) for share in variable.shares if is_factor],
        list(map(write_number, variable.values)),
        variable.declared,
        variable.of_numbers,
        list(map(write_level, variable.column_order)),
    )


def _clock(clock: schema.Clock) -> Clock:
    try:
        pl.Series([0]).cast(pl.Datetime("us")).dt.replace_time_zone(clock.zone)
    except pl.exceptions.PolarsError:
        raise Inconsistent(f"the time zone {str(clock.zone)[:80]!r} is unknown") from None
    return Clock(clock.type, clock.zone, clock.whole_days)


def read_variable(record: schema.Variable) -> Variable:
    name, own, what = record.name, record.summary, f"the variable {record.name[:80]!r}"
    if record.type == "factor":
        levels = read_levels(record.levels, what)
        require(levels and len(record.shares) == len(levels) and len(record.values) in (0, len(levels)), what)
        order = read_levels(record.column_order, what)
        require(not order or set(order) == set(levels), what)
        return Variable(
            name,
            "factor",
            levels,
            tuple(record.shares),
            declared=record.ordered,
            label=record.label,
            of_numbers=record.numeric,
            values=tuple(map(float, record.values)),
            column_order=order,
        )
    require(own is None or own.minimum <= own.maximum, what)
    moments = (
        Moments(own.weight, own.mean, own.sum_of_squares, own.minimum, own.maximum, own.two_valued) if own else None
    )
    if record.type == "number":
        clock = _clock(record.clock) if record.clock else None
        return Variable(name, "number", moments=moments, label=record.label, clock=clock)
    require(moments is not None and 0 <= moments.mean <= 1, what)
    assert moments is not None
    return Variable(name, "binary", (0, 1), (1 - moments.mean, moments.mean), moments, label=record.label)


def write_notes(notes: Iterable[str]) -> list[schema.Note]:
    return [
        schema.Note((note.topic if isinstance(note, Note) else Topic.FIT).name.lower(), str(note)) for note in notes
    ]


def read_notes(notes: Iterable[schema.Note]) -> tuple[Note, ...]:
    """A topic that another release had still leaves its text to show."""
    return tuple(Note(Topic.__members__.get(note.topic.upper(), Topic.FIT), note.text) for note in notes)
