"""Streamed models are matched batch by batch, so they must all be read from one stream."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from slopewise.data.streamed import StreamedRows
from slopewise.errors import SlopewiseError, listing
from slopewise.model import FittedModel
from slopewise.sources.streams import Stream

M = TypeVar("M", bound=FittedModel)


def streamed_rows(models: Sequence[FittedModel]) -> list[StreamedRows]:
    """Of those that are streamed."""
    return [m.sample.rows for m in models if m.sample and isinstance(m.sample.rows, StreamedRows)]


def common_stream(each: Sequence[StreamedRows]) -> Stream | None:
    """One of theirs from which every model's rows can be read, just as it was fitted to them."""
    sources = dict.fromkeys(rows.source for rows in each)
    return next((source for source in sources if all(rows.are_in(source) for rows in each)), None)


def _read_from(source: Stream, model: M) -> M:
    sample = model.estimated("compare_models")[1]
    assert isinstance(sample.rows, StreamedRows) and isinstance(sample.compact, StreamedRows)
    rows, compact = sample.rows.read_from(source), sample.compact.read_from(source)
    return dataclasses.replace(model, sample=dataclasses.replace(sample, rows=rows, compact=compact))


def on_one_stream(models: Mapping[str, M]) -> Mapping[str, M]:
    """Models in memory stay as they are."""
    if not (each := streamed_rows(list(models.values()))):
        return models
    remedy = "with where= for their rows, or pass independent=True if they share no rows or clusters"
    if held := [name for name, model in models.items() if not streamed_rows([model])]:
        models[held[0]].estimated("compare_models")
        raise SlopewiseError(
            f"{held[0]!r} was fitted in memory and others to a stream, so it is not known which rows they share. "
            f"Fit all to one table or one stream, {remedy}."
        )
    if (source := common_stream(each)) is None:
        raise SlopewiseError(
            f"{listing(map(repr, models))} were fitted to different streams, so it is not known which rows they "
            f"share. Fit all to one stream, {remedy}."
        )
    return {name: _read_from(source, model) for name, model in models.items()}
