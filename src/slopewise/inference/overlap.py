"""Which rows several models have in common."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.sample import Sample
from slopewise.data.streamed import StreamedRows
from slopewise.errors import SlopewiseError
from slopewise.inference.one_stream import common_stream, streamed_rows
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.sources.table import Table

_WEIGHTS = (COUNT, WEIGHT, TRIALS)


def shared_keys(block: Block) -> list[str]:
    """The columns that all models share. Rows of trials are split into successes and failures, which they share too."""
    keys = (*_WEIGHTS, OUTCOME) if TRIALS in block.columns else _WEIGHTS
    return [key for key in keys if key in block.columns]


def _sample(model: FittedModel) -> Sample:
    """Another library's fit has its rows, even if it has no scores."""
    has_rows = model.foreign is not None or model.is_external
    return model.sample if has_rows and model.sample else model.estimated("compare_models")[1]


def any_rows_of(model: FittedModel) -> Rows:
    return _sample(model).rows


def rows_of(model: FittedModel) -> MemoryRows:
    rows = any_rows_of(model)
    assert isinstance(rows, MemoryRows)
    return rows


def _same_values(first: FittedModel, second: FittedModel, name: str) -> bool:
    one, other = (
        _sample(model).variables[name].decode(rows_of(model).block.columns[name]) for model in (first, second)
    )
    if one.dtype != other.dtype:
        one, other = one.cast(pl.Float64, strict=False), other.cast(pl.Float64, strict=False)
    return bool((one == other).all())


def _agree(first: FittedModel, second: FittedModel) -> bool:
    shared = _sample(first).variables.keys() & _sample(second).variables.keys()
    return all(_same_values(first, second, name) for name in shared)


def _common_columns(one: Table, other: Table) -> list[str]:
    return [name for name in one.names if other.names.count(name) == 1 == one.names.count(name)]


def _have_same_rows(first: FittedModel, second: FittedModel) -> bool:
    """In order, even if one was given a table that held only those."""
    one, other = rows_of(first), rows_of(second)
    if one.size != other.size:
        return False
    if one.kept is not None and other.kept is not None and not np.array_equal(one.kept, other.kept):
        return False
    # For models that share no variable, some column of numbers must agree.
    shared = _common_columns(one.source, other.source)[:20]
    numbers = [name for name in shared if one.source.kind(name) == other.source.kind(name) == "number"]
    columns = ([rows.aligned(rows.source.numbers(name)) for rows in (one, other)] for name in numbers)
    is_alike = not numbers or any(np.array_equal(own, others, equal_nan=True) for own, others in columns)
    return is_alike and _agree(first, second)


def _same_column(one: Table, other: Table, name: str) -> bool:
    if one.kind(name) == other.kind(name) == "number":
        return np.array_equal(one.numbers(name), other.numbers(name), equal_nan=True)
    own, others = one.factor(name), other.factor(name)
    return own.levels == others.levels and np.array_equal(own.codes, others.codes)


def _have_same_table(first: FittedModel, second: FittedModel) -> bool:
    """Whether the tables agree, row for row, in every column that both have and either model uses."""
    one, other = rows_of(first).source, rows_of(second).source
    used = {name for model in (first, second) for name in _sample(model).variables}
    names = [name for name in _common_columns(one, other) if name in used]
    return one.height == other.height and bool(names) and all(_same_column(one, other, name) for name in names)


def union_of(each: Sequence[MemoryRows]) -> tuple[MemoryRows, list[Array]]:
    """Of rows of one table: all of them, with the columns that they share; and for each, its (rows,) places there."""
    last = max(reversed(each), key=lambda rows: rows.size > 0)
    is_kept = np.zeros(last.source.height, dtype=bool)
    for rows in each:
        is_kept[rows.positions] = True
    kept, ranks = np.flatnonzero(is_kept), np.cumsum(is_kept) - 1
    places = [ranks[rows.positions] for rows in each]
    columns = {key: np.zeros(len(kept), last.block.columns[key].dtype) for key in shared_keys(last.block)}
    for key, (rows, own) in itertools.product(columns, zip(each, places, strict=True)):
        if rows.size:
            columns[key][own] = rows.block.columns[key]
    return MemoryRows(Block(columns, len(kept)), last.source, kept), places


def _union_rows(each: Sequence[MemoryRows]) -> MemoryRows:
    return union_of(each)[0]


@dataclass(frozen=True)
class Overlap:
    """The rows that any of the models has, and where each model's own lie among them."""

    rows: Rows  # with the columns that the models share
    places: Sequence[Array | None]  # for each model, (its rows,). In a stream they are found batch by batch
    is_complete: bool

    @classmethod
    def of(cls, models: Sequence[FittedModel]) -> "Overlap":
        """Of models that `check_one_table` has passed."""
        if streams := streamed_rows(models):
            size = StreamedRows.sum_alongside(streams, lambda each: _union_rows(each).size)
            every = StreamedRows.joined(streams, _union_rows, size)
            return cls(every, [None] * len(models), all(rows.size == size for rows in streams))
        last = rows_of(models[-1])
        if all(_have_same_rows(models[0], model) for model in models[1:]):
            block = Block({key: last.block.columns[key] for key in shared_keys(last.block)}, last.size)
            return cls(dataclasses.replace(last, block=block), [np.arange(last.size)] * len(models), True)
        rows, places = union_of([rows_of(model) for model in models])
        return cls(rows, places, all(len(own) == rows.size for own in places))


def _tally_pair(is_complete: bool, pair: Sequence[MemoryRows]) -> Array:
    """(3,): how many rows two models of one table share, and whether their weights and their successes differ."""
    one, other = (rows.block.columns for rows in pair)
    own = others = np.arange(pair[0].size)
    if not is_complete:
        _, own, others = np.intersect1d(pair[0].positions, pair[1].positions, assume_unique=True, return_indices=True)

    def differs(key: str) -> bool:
        if key in one and key in other:
            return not np.array_equal(one[key][own], other[key][others])
        return key in one or key in other

    return np.array([len(own), any(map(differs, _WEIGHTS)), TRIALS in one and len(own) > 0 and differs(OUTCOME)])


def _tally_streams(pair: Sequence[StreamedRows]) -> Array:
    return StreamedRows.sum_alongside(pair, functools.partial(_tally_pair, False))


def check_one_table(models: Mapping[str, FittedModel]) -> list[Note]:
    """Refuses models whose rows cannot be matched. The note says how far they differ.

    Streamed models have been put `on_one_stream`.
    """
    first, *rest = models.values()
    is_complete, shared = not streamed_rows([first]) and all(_have_same_rows(first, model) for model in rest), []
    for (name, one), (other_name, other) in itertools.combinations(models.items(), 2):
        sizes = any_rows_of(one).size, any_rows_of(other).size
        if streams := streamed_rows([one, other]):
            common, other_weights, other_successes = _tally_streams(streams)
        elif is_complete or _have_same_table(one, other):
            common, other_weights, other_successes = _tally_pair(is_complete, [rows_of(one), rows_of(other)])
        else:
            raise SlopewiseError(
                f"{name!r} ({sizes[0]:,} rows) and {other_name!r} ({sizes[1]:,} rows) were fitted "
                "to different rows of different tables, so it is not known which they share. Fit both to one table, "
                "with where= for their rows, or pass independent=True if they share no rows or clusters."
            )
        if other_weights:
            raise SlopewiseError(
                f"{name!r} and {other_name!r} were fitted with different rows or weights, so their effects cannot be "
                "compared. Give both the same weights."
            )
        if other_successes:
            raise SlopewiseError(
                "The models count different successes out of their trials. Compare models of one outcome."
            )
        if 0 < common < max(sizes):
            shared.append(f"{name} and {other_name} share {common:,}")
    if not shared:
        return []
    text = f"The models' rows differ ({'; '.join(shared)}). The errors allow for it, but it may move the effects."
    return [Note(Topic.QUESTION, text)]


def _share_rows(one: FittedModel, other: FittedModel) -> bool:
    if streams := streamed_rows([one, other]):
        source = common_stream(streams) if len(streams) == 2 else None
        return source is not None and bool(_tally_streams([rows.read_from(source) for rows in streams])[0])
    # Tables that agree only in their predictors, as two runs of one experiment do, are different tables.
    is_one_table = one.outcome.column in rows_of(other).source.names and _have_same_table(one, other)
    return is_one_table and bool(_tally_pair(False, [rows_of(one), rows_of(other)])[0])


def check_apart(models: Mapping[str, FittedModel]) -> None:
    """Refuses `independent=True` where it is plainly untrue."""
    fitted = {name: model for name, model in models.items() if (model.fit or model.foreign) and model.sample}
    for (name, one), (other_name, other) in itertools.combinations(fitted.items(), 2):
        if _share_rows(one, other):
            raise SlopewiseError(
                f"{name!r} and {other_name!r} share rows of one table, so they are not independent. "
                "Drop independent=True, and their overlap is allowed for."
            )
