"""Tables in memory: pandas, polars, Arrow and dicts."""

import datetime
import functools
import numbers
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.runtime.parallel import ordered_map
from slopewise.sources.date_text import parse_times, resembles_time
from slopewise.sources.dates import from_pandas
from slopewise.sources.table import Coded, Kind, Level, Table, as_written, coded_numbers, plain

_PROBED_ROWS = 8_000
_THREADED_ROWS = 200_000
_MANY_CELLS = 1 << 21
_NUMPY_TYPES = (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8)


def polars_kind(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric() or dtype == pl.Null:
        return "number"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_temporal():
        return "time"
    if dtype == pl.Enum:
        return "category"
    return "text" if dtype in (pl.String, pl.Categorical) else "other"


def _coded_text(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The sorted levels, and the codes. Some rows usually show every level, which saves a search of them all."""
    some = text if len(text) < _PROBED_ROWS else text.gather_every(1 + len(text) // _PROBED_ROWS)
    levels = some.unique().drop_nulls().sort()
    if len(some) == len(text) or len(levels) < len(some) // 20:
        codes = text.cast(pl.Enum(levels), strict=False).to_physical()
        if codes.null_count() == text.null_count():
            return levels, codes
    levels = text.unique().drop_nulls().sort()
    return levels, text.cast(pl.Enum(levels)).to_physical()


def coded_series(series: pl.Series) -> Coded:
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary):
        raise SlopewiseError(f"Column {series.name!r} holds {series.dtype}, not single values. Use numbers or text.")
    series = series.alias("")  # polars would read a name such as ^x$ as a pattern
    if series.dtype.is_decimal() or str(series.dtype).endswith("Int128"):  # more digits than NumPy holds
        coded = coded_series(series.cast(pl.String))
        return coded.renamed([as_written(level) for level in coded.levels])
    if series.dtype.is_integer() and not series.null_count():
        return coded_numbers(series.to_numpy())
    if series.dtype.is_float():
        return coded_numbers(series.cast(pl.Float64).to_numpy())
    if isinstance(series.dtype, pl.Enum):
        levels, codes = series.dtype.categories, series.to_physical()
    elif polars_kind(series.dtype) == "text":
        levels, codes = _coded_text(series.cast(pl.String))
    else:
        levels, codes = series.drop_nulls().unique().sort(), series.rank("dense").cast(pl.Int64) - 1
    signed = pl.Int8 if len(levels) < 128 else pl.Int32
    return Coded(codes.cast(signed).fill_null(-1).to_numpy(), tuple(levels.to_list()))


class PolarsTable(Table):
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self.names = frame.columns
        self.height = frame.height
        self._stored_kinds = dict(zip(self.names, map(polars_kind, frame.dtypes), strict=True))
        self._parsed: dict[str, pl.Series | None] = {}

    def _column(self, name: str) -> pl.Series:
        return self.frame.get_column(name)

    def kind(self, name: str) -> Kind:
        kind = self._stored_kinds[name]
        if kind == "text" and name not in self._parsed:
            column = self._column(name)
            self._parsed[name] = parse_times(column) if column.dtype == pl.String else None
        return kind if self._parsed.get(name) is None else "time"

    def times(self, name: str) -> pl.Series:
        parsed = self._parsed.get(name)
        return self._column(name) if parsed is None else parsed

    def cells(self, row: int) -> Sequence[object]:
        kinds = self._stored_kinds.items()
        return [self.frame[name][row] if kind in ("text", "category") else None for name, kind in kinds]

    def _numbers(self, name: str) -> Array:
        if (stored := self.stored_numbers(name)) is not None:
            return stored.astype(np.float64, copy=False)
        return self._column(name).alias("").cast(pl.Float64).to_numpy()

    def stored_numbers(self, name: str) -> Array | None:
        column = self._column(name)
        is_plain = column.dtype in _NUMPY_TYPES and not column.null_count() and column.n_chunks() == 1
        return column.to_numpy() if is_plain else None

    def factor(self, name: str) -> Coded:
        return coded_series(self._column(name))


class PandasTable(Table):
    def __init__(self, frame: Any) -> None:
        self.names = [str(name) for name in frame.columns]
        self.frame = frame if self.names == list(frame.columns) else frame.set_axis(self.names, axis=1)
        self.height = len(frame)
        self._stored_kinds: dict[str, Kind] = {}
        self._categories: dict[str, Coded] = {}
        self._parsed: dict[str, pl.Series | None] = {}

    def kind(self, name: str) -> Kind:
        kind = self._stored_kind(name)
        if kind == "text" and name not in self._parsed:
            self._parsed[name] = _times_in_text(self.frame[name])
        return kind if self._parsed.get(name) is None else "time"

    def times(self, name: str) -> pl.Series:
        parsed = self._parsed.get(name)
        return from_pandas(self.frame[name]) if parsed is None else parsed

    def cells(self, row: int) -> Sequence[object]:
        return [None if own is None else own[row] for own in self._texts]

    @functools.cached_property
    def _texts(self) -> list[Any]:
        """The columns that may hold words, and None for the others."""
        kinds = (dtype.kind for dtype in self.frame.dtypes)
        return [None if kind in "biufmM" else self.frame.iloc[:, index].array for index, kind in enumerate(kinds)]

    def _stored_kind(self, name: str) -> Kind:
        if name not in self._stored_kinds:
            self._stored_kinds[name] = self._inferred_kind(name)
        return self._stored_kinds[name]

    def _inferred_kind(self, name: str) -> Kind:
        from pandas.api.types import infer_dtype

        kinds: dict[str, Kind] = {"categorical": "category", "boolean": "boolean", "string": "text"}
        kinds |= dict.fromkeys(("floating", "integer", "mixed-integer-float", "decimal", "empty"), "number")
        kinds |= dict.fromkeys(("mixed", "mixed-integer"), "text")
        kinds |= dict.fromkeys(("datetime64", "datetime", "date", "timedelta64", "timedelta", "time"), "time")
        column = self.frame[name]
        if column.dtype.kind in "mM":
            return "time"
        return "text" if str(column.dtype).startswith("dictionary") else kinds.get(infer_dtype(column), "other")

    def _numbers(self, name: str) -> Array:
        if (stored := self.stored_numbers(name)) is not None:
            return stored.astype(np.float64, copy=False)
        column = self.frame[name]
        if column.dtype == object:
            column = column.where(column.notna(), np.nan)
        return column.to_numpy(dtype=np.float64, na_value=np.nan)

    def stored_numbers(self, name: str) -> Array | None:
        column = self.frame[name]
        return column.to_numpy() if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf" else None

    def factor(self, name: str) -> Coded:
        if name in self._categories:
            return self._categories[name]
        coded = self._coded(name)
        if self._stored_kind(name) == "category":  # whose codes are small, and whose levels are asked for again
            self._categories[name] = coded
        return coded

    def _coded(self, name: str) -> Coded:
        column, kind = self.frame[name], self._stored_kind(name)
        if kind == "time":
            return coded_series(self.times(name))
        if kind == "number" and column.dtype == object:  # Decimal 1.1 equals Decimal 1.10
            column = column.map(_exact, na_action="ignore") if isinstance(_first(column), Decimal) else column
            codes, levels = column.factorize()
            return Coded(codes, ()).renamed([as_written(v) if isinstance(v, str) else _level(v) for v in levels])
        if kind == "category":
            codes, levels = column.cat.codes.to_numpy(), column.cat.categories
        else:
            try:
                codes, levels = column.factorize()
            except TypeError:
                raise SlopewiseError(f"Column {name!r} holds lists or objects. Use numbers or text.") from None
        # Intervals from pd.cut, and other objects that no result column can hold, go by their text.
        levels = levels.tolist()
        is_plain = all(isinstance(level, numbers.Number | np.bool_ | datetime.date) for level in levels[:1])
        values = [str(level) if kind == "text" or not is_plain else _level(level) for level in levels]
        return Coded(codes, ()).renamed(values)


def _exact(number: object) -> str:
    return format(number, "f") if isinstance(number, Decimal) else str(number)


def _level(value: object) -> Level:
    return as_written(_exact(value)) if isinstance(value, Decimal) else plain(value)


def _first(column: Any) -> object:
    import pandas as pd

    return next((cell for cell in column.array if pd.isna(cell) is not True), None)


def _times_in_text(column: Any) -> pl.Series | None:
    return parse_times(pl.Series(column.astype("string").rename(""))) if resembles_time(_first(column)) else None


def is_pandas(data: object, class_name: str = "DataFrame") -> bool:
    return "pandas" in sys.modules and isinstance(data, getattr(sys.modules["pandas"], class_name))


def _owned(frame: pl.DataFrame) -> pl.DataFrame:
    """Polars shares the memory of the NumPy arrays that it was made from, and their owner can still write to them."""
    return pl.DataFrame(list(ordered_map(_copied, frame.get_columns(), threaded=frame.height > _THREADED_ROWS)))


def _copied(column: pl.Series) -> pl.Series:
    if not column.dtype.is_numeric():
        return column
    if column.dtype in _NUMPY_TYPES and (column.dtype.is_float() or not column.null_count()):
        return pl.Series(column.name, column.to_numpy(writable=True))  # with NaN for a missing float
    return column.alias("").reverse().reverse().alias(column.name)


def _pandas_copy(frame: Any) -> Any:
    """A large one column by column: `frame.copy()` would copy them twice, or leave each one's values far apart."""
    import pandas as pd

    if frame.size < _MANY_CELLS:
        return frame.copy()

    def copied(column: Any) -> Any:
        return pd.Series(column.array.copy(), dtype=column.dtype, copy=False)

    columns = [column for _, column in frame.items()]
    copy = pd.DataFrame(dict(enumerate(ordered_map(copied, columns, threaded=len(frame) > _THREADED_ROWS))), copy=False)
    copy.columns, copy.index = frame.columns, frame.index
    return copy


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
            if isinstance(values.dtype, pl.Enum):
                coded = coded_series(values)
                return pd.Categorical.from_codes(coded.codes, coded.levels)
            is_exact = values.dtype.is_float() or (values.dtype == pl.Int64 and not values.null_count())
            values = values.to_numpy() if is_exact else values.to_list()
        if isinstance(values, list) and any(type(value) is int and abs(value) > 2**53 for value in values[:100]):
            return np.array(values, dtype=object)  # beside a None, pandas would round long identifiers to floats
        return values.array if isinstance(values, pd.Series) else values

    columns = {name: column(values) for name, values in data.items()}
    try:
        is_one_row = all(map(pd.api.types.is_scalar, columns.values()))
        return PandasTable(pd.DataFrame(columns, index=[0] if is_one_row else None))
    except (TypeError, ValueError) as error:
        raise SlopewiseError(f"The dict is not a table ({error}). Give columns of one length.") from error


def snapshot(data: object) -> Table:
    """A private copy of an in-memory table."""
    if isinstance(data, pl.DataFrame):
        return PolarsTable(_owned(data))
    if is_pandas(data):
        return PandasTable(_pandas_copy(data))
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pl.Series) and not is_pandas(data, "Series"):
        return PolarsTable(_owned(_from_arrow(data)))
    raise SlopewiseError(
        f"A {type(data).__name__} is not a table. Pass a pandas, polars or Arrow table, a dict of columns or a path."
    )
