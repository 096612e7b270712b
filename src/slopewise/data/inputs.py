"""The columns that a black box is handed: how they are read into blocks, and written back as the user's table."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.inventory import Roles
from slopewise.data.rows import MemoryRows, row_hashes
from slopewise.data.sample import encode
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError
from slopewise.sources.frames import PandasTable, PolarsTable
from slopewise.sources.table import Table, code_type

if TYPE_CHECKING:  # it imports pandas, which a cold start does without
    from slopewise.sources.native import Column, TableType


def _cells(table: Table, name: str) -> Array:
    """(rows,): a column as Python objects."""
    if isinstance(table, PandasTable):
        return table.frame[name].astype(object).to_numpy()
    if type(table) is PolarsTable:
        return np.fromiter(table.frame[name].to_list(), dtype=object)
    coded = table.factor(name)
    return np.fromiter([*coded.levels, None], dtype=object).take(coded.codes)


def read_with_gaps(variable: Variable, table: Table) -> Array:
    """(rows,), with missing values as `Variable.is_missing` finds them."""
    name, is_factor = variable.name, variable.kind == "factor"
    known = encode(Roles((), (name,)) if is_factor else Roles((name,), ()), {name: variable}, table)
    if known.kept is None:
        return known.block.columns[name]
    count = len(variable.levels)
    values = np.full(table.height, count, code_type(count + 1)) if is_factor else np.full(table.height, np.nan)
    values[known.kept] = known.block.columns[name]
    return values


def distinct_rows(block: Block, names: Collection[str]) -> tuple[Array, Array] | None:
    """The (distinct,) places of rows that differ in these columns, and which of those each of the (rows,) equals.

    None if merging would save little.
    """
    columns = [np.ascontiguousarray(block.columns[name]) for name in names]
    if any(column.dtype == object for column in columns):
        return None
    hashes = row_hashes(columns, np.ones(block.size, dtype=np.uint64))
    if np.count_nonzero(np.diff(np.sort(hashes))) >= 0.9 * block.size:
        return None
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    same = first[inverse]
    is_sound = all(np.array_equal(column[same], column, equal_nan=True) for column in columns)
    return (first, inverse) if is_sound else None  # two rows may share a hash


@dataclass(frozen=True, eq=False)
class Inputs:
    """A column is a variable, or else it is carried: blocks hold its cells as they are, and nothing changes them."""

    type: "TableType"
    likes: Mapping[str, "Column"]  # for every column: a cell of each level, or else one cell; then a missing one
    variables: Mapping[str, Variable]
    incomplete: Collection[str] = ()  # the variables whose missing values the function takes
    unread: frozenset[str] = frozenset()  # the columns that it is known not to read
    unheeded: frozenset[str] = frozenset()  # those, and others that were not seen to change a prediction

    @property
    def optional(self) -> list[str]:
        """The variables that `completed` reads, so that no row of newdata is lost for want of them."""
        return [name for name in self.variables if name in self.unheeded or name in self.incomplete]

    def stand_in(self, name: str, size: int) -> Array:
        """(size,): for a column that must be there, whatever it holds."""
        if variable := self.variables.get(name):
            return np.full(size, variable.typical(), np.intp if variable.kind == "factor" else float)
        return self.type.cells(self.likes[name])[:1].repeat(size)

    def _new_column(self, name: str, table: Table) -> Array:
        if name not in self.variables:
            return _cells(table, table.require(name))
        variable = self.variables[name]
        if name not in self.unheeded:
            return read_with_gaps(variable, table)
        try:
            values = read_with_gaps(variable, table)
        except SlopewiseError:  # such as new levels of an identifier
            return self.stand_in(name, table.height)
        return (
            values if name in self.incomplete else np.where(variable.is_missing(values), self.stand_in(name, 1), values)
        )

    def completed(self, rows: MemoryRows, provided: Collection[str]) -> MemoryRows:
        """New rows, with the optional variables and the carried columns. Those `provided` will be set later."""
        columns = {}
        for name in self.likes:
            if name in provided or name in rows.block.columns:
                continue
            if name in rows.source.names:
                columns[name] = rows.aligned(self._new_column(name, rows.source))
            elif name in self.unheeded:
                columns[name] = self.stand_in(name, rows.size)
            else:
                remedy = "Add it" if name in self.variables else "It has no typical value, so give whole rows"
                raise SlopewiseError(f"newdata has no column {name!r}, which the model needs. {remedy}.")
        return dataclasses.replace(rows, block=rows.block.with_columns(columns))

    def _column(self, name: str, values: Array, in_double: bool) -> "Column":
        like, variable = self.likes[name], self.variables.get(name)
        if variable is None:
            return self.type.of_cells(like, values)
        if variable.kind == "factor":
            return self.type.take(like, values.astype(np.intp, copy=False))
        if variable.clock:
            return self.type.of_times(like, variable.clock.decode(values))
        return self.type.of_numbers(like, values.astype(float, copy=False), in_double=in_double)

    def table(self, columns: Mapping[str, Array], in_double: Collection[str] = ()) -> Any:
        """Of the user's type, from (rows,) for each column as blocks hold it, which the table may then share."""
        return self.type.table({name: self._column(name, columns[name], name in in_double) for name in self.likes})
