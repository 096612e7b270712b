"""Tables of the user's own type, built column by column, for a function that expects what it was fitted to.

A column keeps its dtype while that can hold its values. Otherwise it widens: whole numbers to floats, dates to times.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from slopewise import limits
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.sources.files import as_source
from slopewise.sources.frames import PolarsTable, snapshot
from slopewise.sources.table import Table

Column = Any
_DENSE_CELLS = limits.Limit(500_000_000, "cells")


class TableType(ABC):
    """How to take one kind of table apart, and put it together. Positions and values are (rows,).

    `like` is a few cells of the user's own column: first one that is known, and last one that is missing, if any is.
    """

    @abstractmethod
    def table(self, columns: Mapping[str, Column]) -> Any: ...

    @abstractmethod
    def take(self, column: Column, positions: Array) -> Column:
        """A copy, so that a function which writes to its table harms nothing."""

    @abstractmethod
    def of_numbers(self, like: Column, values: Array, *, in_double: bool = False) -> Column:
        """NaN is missing. Single precision is kept, and rounds, unless `in_double`."""

    @abstractmethod
    def of_times(self, like: Column, times: pl.Series) -> Column: ...

    @abstractmethod
    def of_cells(self, like: Column, cells: Array) -> Column:
        """From Python objects."""

    @abstractmethod
    def cells(self, column: Column) -> Array: ...

    @abstractmethod
    def readable(self, column: Column) -> Any:
        """As a column of pandas."""


def as_objects(cells: Sequence[Any]) -> Array:
    """(rows,), even if the cells are lists."""
    return np.fromiter(cells, dtype=object, count=len(cells))


def _narrowed(values: Array, dtype: np.dtype[Any], in_double: bool) -> Array:
    if dtype.kind == "f":
        return values if in_double else values.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        whole = values.astype(dtype)
    return whole if (whole == values).all() else values


@dataclass(frozen=True)
class _Pandas(TableType):
    """Its columns are NumPy's arrays, or pandas' extension arrays."""

    labels: Any  # of the columns, which need not be text

    def table(self, columns: Mapping[str, Column]) -> Any:
        # Unless it is told, pandas would guess another dtype for objects.
        each = {name: self.readable(own) if own.dtype == object else own for name, own in columns.items()}
        frame = pd.DataFrame(each, copy=False)
        frame.columns = self.labels
        return frame

    def take(self, column: Column, positions: Array) -> Column:
        return column.take(positions)

    def of_numbers(self, like: Column, values: Array, *, in_double: bool = False) -> Column:
        if like.dtype == object:
            if type(like[0]) is Decimal:
                return as_objects([Decimal(repr(value)) for value in values.tolist()])
            return _narrowed(values, np.dtype(int if type(like[0]) is int else float), in_double).astype(object)
        if isinstance(like, np.ndarray):
            return _narrowed(values, like.dtype, in_double)
        if isinstance(like.dtype, pd.SparseDtype):
            return pd.arrays.SparseArray(_narrowed(values, like.dtype.subtype, in_double), None, like.fill_value)
        if isinstance(like.dtype, pd.ArrowDtype):
            numbers = _Arrow().of_numbers(pa.array(like), values, in_double=in_double)
            return pd.arrays.ArrowExtensionArray(numbers)
        is_missing = np.isnan(values)
        known = _narrowed(np.where(is_missing, 0, values), like.dtype.numpy_dtype, in_double)
        return (pd.arrays.FloatingArray if known.dtype.kind == "f" else pd.arrays.IntegerArray)(known, is_missing)

    def of_times(self, like: Column, times: pl.Series) -> Column:
        if like.dtype == object:
            is_stamp = times.dtype == pl.Date and hasattr(like[0], "hour")
            return as_objects((times.cast(pl.Datetime) if is_stamp else times).to_list())
        if isinstance(like.dtype, pd.ArrowDtype):
            return pd.arrays.ArrowExtensionArray(_Arrow().of_times(pa.array(like), times))
        return _column_of(times.to_pandas().astype(like.dtype))

    def of_cells(self, like: Column, cells: Array) -> Column:
        return cells.astype(like.dtype) if isinstance(like, np.ndarray) else pd.array(cells, dtype=like.dtype)

    def cells(self, column: Column) -> Array:
        return self.readable(column).astype(object).to_numpy()

    def readable(self, column: Column) -> Any:
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.to_dense()
        return pd.Series(column, dtype=object if column.dtype.kind in "US" else column.dtype, copy=False)


def _column_of(series: Any) -> Column:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


class _Dict(_Pandas):
    def table(self, columns: Mapping[str, Column]) -> Any:
        return dict(zip(self.labels, map(np.asarray, columns.values()), strict=True))


@dataclass(frozen=True)
class _Matrix(_Pandas):
    ndim: int = 2
    sparse: Any = None  # the class of a sparse matrix, whose zeros some models take as missing

    def table(self, columns: Mapping[str, Column]) -> Any:
        matrix = np.array(list(columns.values())).T
        if self.sparse:
            return self.sparse(matrix)
        return matrix if self.ndim == 2 else matrix[:, 0]


class _Series(_Pandas):
    def table(self, columns: Mapping[str, Column]) -> Any:
        return super().table(columns).iloc[:, 0].rename(self.labels[0])


@dataclass(frozen=True)
class _Polars(TableType):
    def table(self, columns: Mapping[str, Column]) -> Any:
        return pl.DataFrame([column.alias(name) for name, column in columns.items()])

    def take(self, column: Column, positions: Array) -> Column:
        return column.gather(positions)

    def of_numbers(self, like: Column, values: Array, *, in_double: bool = False) -> Column:
        has_nan = like.dtype.is_float() and like.is_nan().any()
        numbers = pl.Series(values, nan_to_null=not has_nan)
        if like.dtype.is_float():
            return numbers if in_double else numbers.cast(like.dtype)
        try:
            narrow = numbers.cast(like.dtype)
        except pl.exceptions.PolarsError:  # out of its range
            return numbers
        slack = 1e-14 if like.dtype.is_decimal() else 0  # for the rounding of a sum such as 0.1 + 0.2
        return narrow if np.allclose(narrow.cast(pl.Float64), values, slack, 0, equal_nan=True) else numbers

    def of_times(self, like: Column, times: pl.Series) -> Column:
        is_held = times.dtype == like.dtype or like.dtype not in (pl.Date, pl.Time)
        return times.cast(like.dtype) if is_held else times

    def of_cells(self, like: Column, cells: Array) -> Column:
        return pl.Series(cells.tolist(), dtype=like.dtype)

    def cells(self, column: Column) -> Array:
        return as_objects(column.to_list())

    def readable(self, column: Column) -> Any:
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Int128):
            return pd.Series(self.cells(column))
        return (column.cast(pl.String) if column.dtype == pl.Categorical else column).to_pandas()


@dataclass(frozen=True)
class _Arrow(TableType):
    def table(self, columns: Mapping[str, Column]) -> Any:
        return pa.table(dict(columns))

    def take(self, column: Column, positions: Array) -> Column:
        return column.take(positions)

    def of_numbers(self, like: Column, values: Array, *, in_double: bool = False) -> Column:
        return _Polars().of_numbers(pl.Series(like), values, in_double=in_double).to_arrow()

    def of_times(self, like: Column, times: pl.Series) -> Column:
        is_held = times.dtype == pl.Series(like).dtype or pl.Series(like).dtype not in (pl.Date, pl.Time)
        return times.to_arrow().cast(like.type, safe=False) if is_held else times.to_arrow()

    def of_cells(self, like: Column, cells: Array) -> Column:
        return pa.array(cells.tolist(), like.type, from_pandas=True)

    def cells(self, column: Column) -> Array:
        return as_objects(column.to_pylist())

    def readable(self, column: Column) -> Any:
        is_unordered = pa.types.is_dictionary(column.type) and not column.type.ordered
        return (column.cast(column.type.value_type) if is_unordered else column).to_pandas()


def _of_file(table: Table) -> pl.DataFrame:
    def column(name: str) -> pl.Series:
        kind = table.kind(name)
        if kind == "number":
            return pl.Series(name, table.numbers(name), nan_to_null=True)
        if kind == "time":
            return table.times(name).alias(name)
        coded = table.factor(name)
        dtype = pl.Enum(list(map(str, coded.levels))) if kind == "category" else None
        levels = pl.Series(name, list(map(str, coded.levels)) if dtype else coded.levels, dtype, strict=False)
        return levels.extend_constant(None, 1).gather(coded.codes.astype(np.int64))

    return pl.DataFrame([column(name) for name in table.names])


def _names(labels: Sequence[Any]) -> list[str]:
    """Columns with no names become x0, x1, ..., as in scikit-learn."""
    names = [label if isinstance(label, str) else f"x{label}" for label in labels]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SlopewiseError(f"Several columns are named {twice!r}, so it is unclear which is meant. Rename them.")
    return names


def _of_matrix(data: Any) -> tuple[TableType, list[str], list[Column]]:
    sparse = type(data) if hasattr(data, "toarray") else None
    if sparse:
        _DENSE_CELLS.check(data.shape[0] * data.shape[1], "The sparse matrix, made dense,", "Pass fewer rows.")
    try:
        matrix = data.toarray() if sparse else np.array(data)
    except ValueError:
        matrix = np.empty(())
    if matrix.dtype.kind == "U" and not isinstance(data, np.ndarray):  # a list, whose numbers would become text
        matrix = np.array(data, dtype=object)
    if matrix.ndim not in (1, 2) or matrix.dtype.names or not matrix.size:
        raise SlopewiseError(
            f"This {type(data).__name__} is not a table with rows and columns. Pass a pandas, polars or Arrow table, "
            "or a two-dimensional array."
        )
    columns = list(matrix.reshape(len(matrix), -1).T)
    return _Matrix(None, matrix.ndim, sparse), _names(range(len(columns))), columns


@dataclass(frozen=True, eq=False)
class NativeTable:
    """A private copy of the user's table."""

    type: TableType
    columns: Mapping[str, Column]

    @classmethod
    def of(cls, data: Any) -> "NativeTable":
        """A file becomes a polars table."""
        own: TableType
        if isinstance(data, pd.DataFrame | pd.Series | Mapping):
            frame = snapshot(data).frame if isinstance(data, Mapping) else pd.DataFrame(data).copy()  # type: ignore[attr-defined]
            labels = [data.name] if isinstance(data, pd.Series) else frame.columns
            own = (_Dict if isinstance(data, Mapping) else _Series if data.ndim == 1 else _Pandas)(labels)
            names, columns = _names(frame.columns), [_column_of(series) for _, series in frame.items()]
        elif isinstance(data, pa.Table):
            own, names = _Arrow(), _names(data.column_names)
            columns = [column.combine_chunks().take(np.arange(len(data))) for column in data.columns]
        elif isinstance(data, np.ndarray | list | tuple) or hasattr(data, "toarray"):
            own, names, columns = _of_matrix(data)
        else:
            source = as_source(data)
            if not isinstance(source, Table):
                raise SlopewiseError(
                    "A black box needs its rows in memory, but these data are streamed. Pass a sample of them, or "
                    "load them with sw.read(path, stream=False) or .collect()."
                )
            frame = source.frame if type(source) is PolarsTable else _of_file(source)
            own, names, columns = _Polars(), frame.columns, frame.get_columns()
        if not columns or not len(columns[0]):
            raise SlopewiseError("The data have no rows to use. The table is empty. Check the table.")
        return cls(own, dict(zip(names, columns, strict=True)))

    @property
    def height(self) -> int:
        return len(next(iter(self.columns.values())))

    def rows(self, positions: Array) -> Any:
        """A table of the user's type, of the rows at these (new rows,) positions."""
        return self.type.table({name: self.type.take(column, positions) for name, column in self.columns.items()})

    def only(self, names: Sequence[str]) -> "NativeTable":
        is_labelled = isinstance(self.type, _Pandas) and not isinstance(self.type, _Matrix)
        own = dataclasses.replace(self.type, labels=pd.Index(names)) if is_labelled else self.type  # type: ignore[type-var]
        return NativeTable(own, {name: self.columns[name] for name in names})

    def like(self, frame: Any) -> "NativeTable":
        """These columns of a pandas table, as a matrix if this is one, and else in pandas."""
        own = frame[list(self.columns)]
        if isinstance(self.type, _Matrix):
            return NativeTable.of(own.to_numpy())
        return NativeTable.of(own.set_axis(self.type.labels, axis=1) if isinstance(self.type, _Pandas) else own)

    def frame(self) -> Any:
        """In pandas, to read from."""
        return pd.DataFrame({name: self.type.readable(column) for name, column in self.columns.items()}, copy=False)
