"""Row-level results written to Parquet as they are made."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, cast

import polars as pl

from slopewise.data.block import INSIDE
from slopewise.errors import SlopewiseError
from slopewise.inference.covariance import covariance
from slopewise.inference.vcov import Drawn, parse_vcov
from slopewise.model import FittedModel
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.questions.grids import sample_of
from slopewise.questions.options import Options, asked_of
from slopewise.questions.subsets import Subset
from slopewise.sources.output import PathLike, replacing

_BATCH_ROWS = 1 << 15


def _settled(model: FittedModel, vcov: Any) -> tuple[FittedModel, Any]:
    """Every batch must use one covariance, or the same draws."""
    model.require_single("sink_rows", "Call the verb itself, and write its to_polars()")
    request = parse_vcov(vcov)
    if isinstance(request, Drawn):
        return model, request.seeded()
    return dataclasses.replace(model, covariance=covariance(model, request)), None


def sink_rows(
    path: PathLike, verb: Callable[..., Estimates], model: Model | Any, *arguments: Any, **options: Any
) -> tuple[str, ...]:
    """Write `verb(model, ...)` for every estimation row to a Parquet file, a batch at a time, in bounded memory.

    `verb` is `predictions`, `comparisons`, `slopes` or `interactions`. The file runs batch by batch; `rowid` counts
    the estimation rows. Returns the notes.

    Example:
        >>> model = sw.fit("sex ~ body_mass_g + species", "example:penguins")
        >>> notes = sw.sink_rows("slopes.parquet", sw.slopes, model, "body_mass_g")
    """
    if misplaced := [name for name in ("newdata", "by", "hypothesis") if options.get(name) is not None]:
        raise SlopewiseError(
            f"sink_rows writes each estimation row's own result, so {misplaced[0]}= does not apply. Drop it."
        )
    model, vcov = _settled(asked_of(model, cast(Options, options)), options.get("vcov"))
    rows = sample_of(model, "sink_rows").rows

    notes: dict[str, None] = {}
    if (where := options.get("where")) is not None:
        subset = Subset.of(rows, where)
        rows, notes = subset.whole, dict.fromkeys(subset.notes)

    def frames() -> Iterator[pl.DataFrame]:
        start = 0
        for batch in rows.in_order(_BATCH_ROWS):
            first, start = start, start + batch.size
            if where is not None and not (batch.block.columns[INSIDE] == 1).any():
                continue
            result = verb(model, *arguments, **options | {"newdata": batch, "vcov": vcov})
            if not result.meaning.per_row:
                raise SlopewiseError(f"{verb.__name__} gives averages, which need no sink. Call it directly.")
            notes.update(dict.fromkeys(result.notes))
            yield result.to_polars().with_columns(pl.col("rowid") + first)

    with replacing(path, rows.source.paths) as scratch:
        parts = []
        for number, frame in enumerate(frames()):
            parts.append(scratch.with_name(f"{scratch.name}.{number}"))
            frame.write_parquet(parts[-1])
        pl.scan_parquet(parts, glob=False).sink_parquet(scratch)
    return tuple(notes)
