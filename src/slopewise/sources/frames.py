"""Tables in memory: pandas, polars, Arrow and dicts."""

import datetime
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.sources.table import Coded, Kind, Table, coded_numbers, plain


def polars_kind(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric() or dtype == pl.Null:
        return "number"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype == pl.Enum:
        return "category"
    return "text" if dtype in (pl.String, pl.Categorical) else "other"


def coded_series(series: pl.Series) -> Coded:
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary):
        raise SlopewiseError(f"Column {series.name!r} holds {series.dtype}, not single values. Use numbers or text.")
    series = series.alias("")  # polars would read a name such as ^x$ as a pattern
    if series.dtype.is_integer() and not series.null_count():
        return coded_numbers(series.to_numpy())
    if series.dtype.is_float() or series.dtype.is_decimal():
        return coded_numbers(series.cast(pl.Float64).to_numpy())
    if isinstance(series.dtype, pl.Enum):
        levels, codes = series.dtype.categories, series.to_physical()
    elif polars_kind(series.dtype) == "text":
        text = series.cast(pl.String)
        levels = text.unique().drop_nulls().sort()
        codes = text.cast(pl.Enum(levels)).to_physical()
    else:
        levels, codes = series.drop_nulls().unique().sort(), series.rank("dense").cast(pl.Int64) - 1
    signed = pl.Int8 if len(levels) < 128 else pl.Int32
    return Coded(codes.cast(signed).fill_null(-1).to_numpy(), tuple(levels.to_list()))


class PolarsTable(Table):
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self.names = frame.columns
        self.height = frame.height

    def kind(self, name: str) -> Kind:
        return polars_kind(self.frame.get_column(name).dtype)

    def _numbers(self, name: str) -> Array:
        return self.frame.get_column(name).alias("").cast(pl.Float64).to_numpy()

    def factor(self, name: str) -> Coded:
        return coded_series(self.frame.get_column(name))


class PandasTable(Table):
    def __init__(self, frame: Any) -> None:
        self.names = [str(name) for name in frame.columns]
        self.frame = frame if self.names == list(frame.columns) else frame.set_axis(self.names, axis=1)
        self.height = len(frame)

    def kind(self, name: str) -> Kind:
        from pandas.api.types import infer_dtype

        kinds: dict[str, Kind] = {"categorical": "category", "boolean": "boolean", "string": "text"}
        kinds |= dict.fromkeys(("floating", "integer", "mixed-integer-float", "decimal", "empty"), "number")
        kinds |= dict.fromkeys(("mixed", "mixed-integer"), "text")
        column = self.frame[name]
        return "text" if str(column.dtype).startswith("dictionary") else kinds.get(infer_dtype(column), "other")

    def _numbers(self, name: str) -> Array:
        column = self.frame[name]
        if column.dtype == object:
            column = column.where(column.notna(), np.nan)
        return column.to_numpy(dtype=np.float64, na_value=np.nan)

    def factor(self, name: str) -> Coded:
        column, kind = self.frame[name], self.kind(name)
        if kind == "category":
            codes, levels = column.cat.codes.to_numpy(), column.cat.categories
        else:
            try:
                codes, levels = column.factorize()
            except TypeError:
                raise SlopewiseError(f"Column {name!r} holds lists or objects. Use numbers or text.") from None
        # Intervals from pd.cut, and other objects that no result column can hold, go by their text.
        is_plain = all(isinstance(level, numbers.Number | np.bool_ | datetime.date) for level in levels[:1])
        values = [str(level) if kind == "text" or not is_plain else plain(level) for level in levels.tolist()]
        coded = Coded(codes, tuple(values))
        distinct = tuple(dict.fromkeys(values))
        return Coded(coded.recoded(distinct), distinct)


def is_pandas(data: object, class_name: str = "DataFrame") -> bool:
    return "pandas" in sys.modules and isinstance(data, getattr(sys.modules["pandas"], class_name))


def _owned(frame: pl.DataFrame) -> pl.DataFrame:
    """Polars shares the memory of the NumPy arrays that it was made from, and their owner can still write to them."""
    return pl.DataFrame(
        [_copied(column.alias("")).alias(column.name) if column.dtype.is_numeric() else column for column in frame]
    )


def _copied(column: pl.Series) -> pl.Series:
    if column.null_count() or column.dtype not in (pl.Float64, pl.Int64):
        return column.reverse().reverse()
    return pl.Series(column.to_numpy(writable=True))


def dictionary_levels(column: Any) -> pl.Enum:
    """Of an Arrow dictionary column, in its own order."""
    chunks = getattr(column, "chunks", [column])
    return pl.Enum(list(dict.fromkeys(str(level) for chunk in chunks for level in chunk.dictionary.to_pylist())))


def _from_arrow(data: Any) -> pl.DataFrame:
    fields = getattr(data, "schema", ())
    ordered = [field.name for field in fields if getattr(getattr(field, "type", None), "ordered", False)]
    frame = pl.DataFrame(data).cast(dict.fromkeys(ordered, pl.String))
    return frame.cast({name: dictionary_levels(data[name]) for name in ordered})


def _from_mapping(data: Mapping[Any, Any]) -> Table:
    """Through pandas, whose columns take every mix of None, NaN, text and numbers that people write."""
    import pandas as pd

    def column(values: Any) -> Any:
        if isinstance(values, pl.Series):
            is_enum = isinstance(values.dtype, pl.Enum)
            coded = coded_series(values) if is_enum else None
            return pd.Categorical.from_codes(coded.codes, coded.levels) if coded else values.to_numpy()
        return values.array if isinstance(values, pd.Series) else values

    columns = {name: column(values) for name, values in data.items()}
    try:
        return PandasTable(pd.DataFrame(columns, index=[0] if all(map(np.isscalar, columns.values())) else None))
    except (TypeError, ValueError) as error:
        raise SlopewiseError(f"The dict is not a table ({error}). Give columns of one length.") from error


def snapshot(data: object) -> Table:
    """A private copy of an in-memory table."""
    if isinstance(data, pl.DataFrame):
        return PolarsTable(_owned(data))
    if is_pandas(data):
        return PandasTable(data.copy())  # type: ignore[attr-defined]
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pl.Series) and not is_pandas(data, "Series"):
        return PolarsTable(_owned(_from_arrow(data)))
    raise SlopewiseError(
        f"A {type(data).__name__} is not a table. Pass a pandas, polars or Arrow table, a dict of columns or a path."
    )
