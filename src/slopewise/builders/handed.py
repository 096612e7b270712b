"""What a black box is handed: the sample of its rows, which may have missing values, and the variables in them."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from pandas.api.types import infer_dtype

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.inputs import Inputs, read_with_gaps
from slopewise.data.inventory import Roles
from slopewise.data.rows import MemoryRows
from slopewise.data.sample import Sample, read_sample
from slopewise.data.variables import Variable
from slopewise.sources.frames import PandasTable
from slopewise.sources.native import NativeTable

_FEW_LEVELS = 50
_GLIMPSE_ROWS = 4_000


def _roles(table: PandasTable, name: str, weights: Mapping[str, str]) -> Roles | None:
    """How to read a column as a variable. None for one that is carried: lists, free text or long identifiers."""
    column, kind = table.frame[name], table.kind(name)
    if kind == "other" or column.isna().all():
        return None
    if kind == "number":
        values = table.numbers(name)
        largest = np.nanmax(np.abs(values))
        is_exact = largest < 2**53 or (np.isfinite(largest) and infer_dtype(column) == "floating")
        return Roles((name,), (), weights) if is_exact else None
    if kind == "time" and infer_dtype(column) != "string":  # a date that was text must be handed on as that text
        return Roles((name,), (), weights)
    try:
        levels = column.nunique()
    except TypeError:
        return None
    is_free_text = kind != "category" and levels > max(_FEW_LEVELS, len(column) / 2)
    is_mixed = kind == "text" and levels != column.dropna().astype(str).nunique()  # 1 and "1" would merge
    return None if is_free_text or is_mixed or levels > limits.LEVELS.most else Roles((), (name,), weights)


def _examples(variable: Variable | None, values: Array, is_missing: Array) -> Array:
    """The places of the cells that `Inputs.likes` keeps. Both arrays are (rows,)."""
    if variable and variable.kind == "factor":
        return np.unique(values, return_index=True)[1]
    return np.append(is_missing.argmin(), np.flatnonzero(is_missing)[:1])


def read_inputs(
    native: NativeTable, frame: Any, kept: Array, weights: Mapping[str, str], unread: Collection[str]
) -> tuple[Sample, Inputs]:
    """Of the rows at the positions `kept`, (rows,). `frame` has the table's columns, and any others, in pandas."""
    is_whole = len(kept) == len(frame)
    table = PandasTable(frame if is_whole else frame.iloc[kept])
    sample = read_sample(table, Roles((), (), weights))
    variables, columns, likes, missing = {}, {}, {}, dict[str, int]()
    for name, column in native.columns.items():
        is_missing = table.frame[name].isna().to_numpy()
        if roles := _roles(table, name, weights):
            variable = read_sample(table, roles, [name]).variables[name]
            # Arithmetic on a factor's levels has no value for the code of a missing one.
            variables[name] = dataclasses.replace(variable, values=()) if is_missing.any() else variable
            columns[name] = read_with_gaps(variable, table)
            missing |= {name: int(is_missing.sum())} if is_missing.any() else {}
        else:
            columns[name] = native.type.cells(column)[kept]
        likes[name] = native.type.take(column, kept[_examples(variables.get(name), columns[name], is_missing)])
    assert isinstance(sample.rows, MemoryRows)
    rows = MemoryRows(sample.rows.block.with_columns(columns), PandasTable(frame), None if is_whole else kept)
    factors = tuple(name for name, variable in variables.items() if variable.kind == "factor")
    sample = dataclasses.replace(
        sample,
        rows=rows,
        compact=rows,
        variables=variables,
        roles=Roles(tuple(name for name in variables if name not in factors), factors, weights),
        glimpse={name: columns[name][:: 1 + len(kept) // _GLIMPSE_ROWS] for name in variables},
        missing=missing,
    )
    return sample, Inputs(native.type, likes, variables, frozenset(missing), frozenset(unread), frozenset(unread))
