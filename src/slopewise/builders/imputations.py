"""A model of imputed data: one specification, settled on all the imputations together, and a fit to each."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.data.inventory import complete_rows
from slopewise.data.rows import MemoryRows
from slopewise.data.sample import Sample, read_sample
from slopewise.design.conditions import Condition
from slopewise.errors import SlopewiseError, listing
from slopewise.inference.covariance import default_sandwich
from slopewise.inference.pooling import each_imputation, pooled_notes
from slopewise.notes import Note, Topic
from slopewise.public.model import Model
from slopewise.sources import imputations
from slopewise.sources.files import as_source
from slopewise.sources.imputations import Imputations
from slopewise.sources.table import Source, Table

FitOne = Callable[[Sample, Model | None], Model]
"""Fits a sample, perhaps starting from the model of another."""


def open_data(data: Any, imputation: Any, where: str | None) -> tuple[Source, Imputations | None]:
    """The table to read, which is the stack of the imputations if there are any."""
    if imputation is not None and imputation is not False and not isinstance(imputation, str):
        raise SlopewiseError(f"imputation is {imputation!r}. Name the column that numbers the imputations.")
    if isinstance(data, list | tuple) and not _is_of_rows(data):
        if imputation is not None:
            raise SlopewiseError("A list of tables is one for each imputation already. Drop imputation=.")
        limits.IMPUTATIONS.check(len(data), "The list", "Give one table for each imputation.")
        found = imputations.of_list(data)
        return found.stack, found
    source = as_source(data)
    column = imputations.numbering_column(source) if imputation is None else imputation
    if column is None or column is False:
        return source, None
    table = imputations.long_table(source, column)
    rows = imputations.rows_by_number(table, column)
    limits.IMPUTATIONS.check(len(rows) - 1, f"Column {column!r}", "Name the one that numbers the imputations.")
    if where is not None and column in (condition := Condition.of(where, table)).names:
        is_met = condition(table) == 1
        rows = {number: own for number, own in rows.items() if is_met[own].any()}
    if imputation is None and len(rows) < 2:  # one table has been picked out of a long one
        return source, None
    found = imputations.of_long(table, column, rows)
    return found.stack, found


def _is_of_rows(data: Sequence[Any]) -> bool:
    """A list of numbers, of lists or of records is no list of tables."""
    first = data[0] if data else None
    if isinstance(first, dict):
        return all(np.ndim(value) == 0 for value in first.values())
    return first is None or isinstance(first, int | float | list | tuple)


def refuse_missing(stack: Sample) -> None:
    if not stack.incomplete:
        return
    assert isinstance(stack.rows, MemoryRows)
    table, roles = stack.rows.source, stack.roles
    weighted = complete_rows(table, dataclasses.replace(roles, numbers=(), factors=(), complete=()))
    if weighted.size == stack.rows.size and not weighted.missing:  # only rows without weight lack values
        return
    missing = complete_rows(table, roles).missing
    columns = listing(f"{name}: {count:,}" for name, count in missing.most_common())
    raise SlopewiseError(
        f"Values are still missing in the imputations ({columns}, over all of them). Impute those columns too, or "
        "leave those rows out of every imputation, as with where=. The original data must have the number 0."
    )


def _sample_of(stack: Sample, table: Table, number: int) -> Sample:
    """One imputation's rows, with the variables of all."""
    rows, start = stack.rows, number * table.height
    assert isinstance(rows, MemoryRows) and stack.outcome is not None
    span, kept = slice(start, start + table.height), None
    if rows.kept is not None:
        span = slice(*np.searchsorted(rows.kept, [span.start, span.stop]).tolist())
        kept = rows.kept[span] - start
    own = MemoryRows(rows.block.take(span), table, kept)
    # Reading it alone counts the rows that it has lost, and refuses it if none are left.
    notes = read_sample(table, stack.roles, stack.variables).notes if stack.notes or not own.size else ()
    sample = dataclasses.replace(stack, rows=own, nobs=round(own.block.counts().sum()), notes=notes, copies=1)
    return sample.with_outcome(stack.outcome)


def _with_one_kind_of_error(models: Sequence[Model]) -> list[Model]:
    """If any imputation's data reject the model's own errors, all get the sandwich, for the first reason found."""
    chosen = [own for model in models if (own := model.covariance) and own.is_default and not own.is_model_based]
    if not chosen:
        return list(models)
    found = []
    for model in models:
        own = model.covariance
        if own is not None and own.is_model_based:
            own = default_sandwich(model)
        assert own is not None
        own = dataclasses.replace(own, label=chosen[0].label, is_default=True)
        found.append(dataclasses.replace(model, covariance=own))
    return found


def pooled_model(models: Sequence[Model], stack: Sample | None, notes: Sequence[Note] = ()) -> Model:
    """It has no parameters of its own, so that nothing can answer from one imputation, or from their stack."""
    fullest = max(models, key=lambda model: (model.specification.size, model.predictor.is_estimable))
    return dataclasses.replace(
        fullest,
        predictor=dataclasses.replace(fullest.predictor, parameters=np.nan * fullest.predictor.parameters),
        sample=stack,
        fit=None,
        covariance=None,
        notes=(*notes, *pooled_notes([model.notes for model in models])),
        imputations=tuple(_with_one_kind_of_error(models)),
    )


def fit_imputations(fit_one: FitOne, stack: Sample, tables: Sequence[Table], notes: Sequence[Note] = ()) -> Model:
    refuse_missing(stack)
    models: list[Model] = []

    def add(number: int) -> None:
        models.append(fit_one(_sample_of(stack, tables[number], number), models[0] if models else None))

    each_imputation(add, range(len(tables)))
    return pooled_model(models, stack, notes)


def layout_notes(found: Imputations) -> list[Note]:
    if found.column is None:
        return []
    original = "; number 0, the original, is left out" if found.has_original else ""
    return [Note(Topic.IMPUTATIONS, f"Column {found.column} numbers {found.count:,} imputations{original}.")]
