"""Row-level results written to Parquet as they are made."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import polars as pl

from slopewise.data.block import INSIDE
from slopewise.data.inventory import complete_rows
from slopewise.data.rows import MemoryRows
from slopewise.design.conditions import Condition
from slopewise.errors import SlopewiseError, counted
from slopewise.inference.covariance import covariance
from slopewise.inference.vcov import Drawn, parse_vcov
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic, is_about
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.grids import roles_of, sample_of
from slopewise.questions.options import Options, asked_of, settings_of
from slopewise.questions.subsets import Subset
from slopewise.sources.output import PathLike, replacing
from slopewise.sources.streams import Stream
from slopewise.sources.table import Source, Table

_BATCH_ROWS = 1 << 15


def _settled(model: FittedModel, vcov: Any) -> tuple[FittedModel, Any]:
    """Every batch must use one covariance, or the same draws."""
    model.require_single("sink_rows", "Call the verb itself, and write its to_polars()")
    request = parse_vcov(vcov)
    if isinstance(request, Drawn):
        return model, request.seeded()
    return dataclasses.replace(model, covariance=covariance(model, request)), None


def _of_sample(model: FittedModel, where: str | None, notes: dict[str, None]) -> Iterator[tuple[MemoryRows, int]]:
    """Batches, each with the number of rows before it. It adds to the `notes`."""
    rows, start = sample_of(model, "sink_rows").rows, 0
    if where is not None:
        subset = Subset.of(rows, where)
        rows = subset.whole
        notes.update(dict.fromkeys(subset.notes))
    for batch in rows.in_order(_BATCH_ROWS):
        if where is None or (batch.block.columns[INSIDE] == 1).any():
            yield batch, start
        start += batch.size


def _of_new(
    model: FittedModel, source: Source, options: Mapping[str, Any], notes: dict[str, None]
) -> Iterator[tuple[Table, int]]:
    """The same, of the other data that a model was loaded with."""
    given, where = settings_of(cast(Options, options)), options.get("where")
    roles = roles_of(model.variables, [name for name in model.variables if name in source.names and name not in given])
    roles = dataclasses.replace(roles, where=None if where is None else Condition.of(where, source))
    start = used = lost = 0
    for table in (
        source.tables(roles.names or source.names[:1]) if isinstance(source, Stream) else [cast(Table, source)]
    ):
        if (found := complete_rows(table, roles)).size:
            yield table, start
        start, used, lost = start + table.height, used + found.size, lost + table.height - found.size - found.outside
    if not used:
        raise SlopewiseError("The new rows have none to use. Check them for missing values, and any where=.")
    if lost:
        notes[Note(Topic.DROPPED_ROWS, f"{counted(lost, 'new row')} with missing values cannot be predicted.")] = None


def sink_rows(
    path: PathLike, verb: Callable[..., Estimates], model: Model | Any, *arguments: Any, **options: Any
) -> tuple[str, ...]:
    """Write `verb(model, ...)` for every estimation row to a Parquet file, a batch at a time, in bounded memory.

    `verb` is `predictions`, `comparisons`, `slopes` or `interactions`. The file runs batch by batch; `rowid` counts
    the estimation rows. A model that was loaded with other data scores those instead. Returns the notes.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> notes = sw.sink_rows("slopes.parquet", sw.slopes, model, "body_mass_g")
    """
    if misplaced := [name for name in ("newdata", "by", "hypothesis") if options.get(name) is not None]:
        raise SlopewiseError(
            f"sink_rows writes each estimation row's own result, so {misplaced[0]}= does not apply. Drop it."
        )
    model, vcov = _settled(asked_of(model, cast(Options, options)), options.get("vcov"))
    new_rows, notes = model.saved.new_rows if model.saved else None, dict[str, None]()
    source = new_rows or sample_of(model, "sink_rows").rows.source
    batches = (
        _of_sample(model, options.get("where"), notes) if new_rows is None else _of_new(model, new_rows, options, notes)
    )
    with replacing(path, source.paths) as scratch:
        parts = list[Path]()
        for batch, first in batches:
            result = verb(model, *arguments, **options | {"newdata": batch, "vcov": vcov})
            if not result.meaning.per_row:
                raise SlopewiseError(f"{verb.__name__} gives averages, which need no sink. Call it directly.")
            # Each batch of new rows would count its own missing values, and name its own extremes.
            repeated = [Topic.DROPPED_ROWS] if new_rows else []
            if new_rows and any(is_about(note, Topic.EXTRAPOLATION) for note in notes):
                repeated.append(Topic.EXTRAPOLATION)
            notes.update(dict.fromkeys(note for note in result.notes if not is_about(note, *repeated)))
            parts.append(scratch.with_name(f"{scratch.name}.{len(parts)}"))
            result.to_polars().with_columns(pl.col("rowid") + first).write_parquet(parts[-1])
        pl.scan_parquet(parts, glob=False).sink_parquet(scratch)
    return tuple(notes)
