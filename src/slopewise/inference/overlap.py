"""Which rows several models have in common."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from slopewise.arrays import Array
from slopewise.data.block import COUNT, OUTCOME, WEIGHT, Block
from slopewise.data.inventory import TRIALS
from slopewise.data.rows import MemoryRows, in_memory
from slopewise.errors import SlopewiseError
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.sources.table import Table

_WEIGHTS = (COUNT, WEIGHT, TRIALS)


def shared_keys(block: Block) -> list[str]:
    """The columns that all models share. Rows of trials are split into successes and failures, which they share too."""
    keys = (*_WEIGHTS, OUTCOME) if TRIALS in block.columns else _WEIGHTS
    return [key for key in keys if key in block.columns]


def rows_of(model: FittedModel) -> MemoryRows:
    remedy = "Ask each model on its own, or pass independent=True if they share no rows or clusters"
    return in_memory(model.estimated("compare_models")[1].rows, "compare_models", remedy)


def _positions(rows: MemoryRows) -> Array:
    return np.arange(rows.size) if rows.kept is None else rows.kept


def _same_values(first: FittedModel, second: FittedModel, name: str) -> bool:
    one, other = (
        model.estimated("compare_models")[1].variables[name].decode(rows_of(model).block.columns[name])
        for model in (first, second)
    )
    if one.dtype != other.dtype:
        one, other = one.cast(pl.Float64, strict=False), other.cast(pl.Float64, strict=False)
    return bool((one == other).all())


def _agree(first: FittedModel, second: FittedModel) -> bool:
    shared = (
        first.estimated("compare_models")[1].variables.keys() & second.estimated("compare_models")[1].variables.keys()
    )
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
    used = {name for model in (first, second) for name in model.estimated("compare_models")[1].variables}
    names = [name for name in _common_columns(one, other) if name in used]
    return one.height == other.height and bool(names) and all(_same_column(one, other, name) for name in names)


@dataclass(frozen=True)
class Overlap:
    """The rows that any of the models has, and where each model's own lie among them."""

    rows: MemoryRows  # with the columns that the models share
    places: Sequence[Array]  # for each model, (its rows,)

    @property
    def is_complete(self) -> bool:
        return all(len(own) == self.rows.size for own in self.places)

    @classmethod
    def of(cls, models: Sequence[FittedModel]) -> "Overlap":
        """Of models that `check_one_table` has passed."""
        each = [rows_of(model) for model in models]
        last, keys = each[-1], shared_keys(each[-1].block)
        if all(_have_same_rows(models[0], model) for model in models[1:]):
            block = Block({key: last.block.columns[key] for key in keys}, last.size)
            return cls(dataclasses.replace(last, block=block), [np.arange(last.size)] * len(models))
        kept = np.unique(np.concatenate([_positions(rows) for rows in each]))
        places = [np.searchsorted(kept, _positions(rows)) for rows in each]
        columns = {key: np.zeros(len(kept), last.block.columns[key].dtype) for key in keys}
        for key, (rows, own) in itertools.product(keys, zip(each, places, strict=True)):
            columns[key][own] = rows.block.columns[key]
        return cls(MemoryRows(Block(columns, len(kept)), last.source, kept), places)


def _common_rows(first: FittedModel, second: FittedModel) -> tuple[Array, Array]:
    """Of models of one table: the places of those rows in each."""
    _, own, others = np.intersect1d(_positions(rows_of(first)), _positions(rows_of(second)), return_indices=True)
    return own, others


def _have_same_weights(first: FittedModel, second: FittedModel, own: Array, others: Array) -> bool:
    one, other = rows_of(first).block.columns, rows_of(second).block.columns
    if any((key in one) != (key in other) for key in _WEIGHTS):
        return False
    return all(np.array_equal(one[key][own], other[key][others]) for key in _WEIGHTS if key in one)


def check_one_table(models: Mapping[str, FittedModel]) -> list[Note]:
    """Refuses models whose rows cannot be matched. The note says how far they differ."""
    first, *rest = models.values()
    is_complete, shared = all(_have_same_rows(first, model) for model in rest), []
    for (name, one), (other_name, other) in itertools.combinations(models.items(), 2):
        if not is_complete and not _have_same_table(one, other):
            raise SlopewiseError(
                f"{name!r} ({rows_of(one).size:,} rows) and {other_name!r} ({rows_of(other).size:,} rows) were fitted "
                "to different rows of different tables, so it is not known which they share. Fit both to one table, "
                "with where= for their rows, or pass independent=True if they share no rows or clusters."
            )
        own, others = (np.arange(rows_of(one).size),) * 2 if is_complete else _common_rows(one, other)
        if not _have_same_weights(one, other, own, others):
            raise SlopewiseError(
                f"{name!r} and {other_name!r} were fitted with different rows or weights, so their effects cannot be "
                "compared. Give both the same weights."
            )
        columns, other_columns = rows_of(one).block.columns, rows_of(other).block.columns
        if TRIALS in columns and not np.array_equal(columns[OUTCOME][own], other_columns[OUTCOME][others]):
            raise SlopewiseError(
                "The models count different successes out of their trials. Compare models of one outcome."
            )
        if 0 < len(own) < max(rows_of(one).size, rows_of(other).size):
            shared.append(f"{name} and {other_name} share {len(own):,}")
    if not shared:
        return []
    text = f"The models' rows differ ({'; '.join(shared)}). The errors allow for it, but it may move the effects."
    return [Note(Topic.QUESTION, text)]


def check_apart(models: Mapping[str, FittedModel]) -> None:
    """Refuses `independent=True` where it is plainly untrue."""
    held = {name: m for name, m in models.items() if m.fit and m.sample and isinstance(m.sample.rows, MemoryRows)}
    for (name, one), (other_name, other) in itertools.combinations(held.items(), 2):
        # Tables that agree only in their predictors, as two runs of one experiment do, are different tables.
        has_outcome = one.outcome.column in rows_of(other).source.names
        if has_outcome and _have_same_table(one, other) and len(_common_rows(one, other)[0]):
            raise SlopewiseError(
                f"{name!r} and {other_name!r} share rows of one table, so they are not independent. "
                "Drop independent=True, and their overlap is allowed for."
            )
