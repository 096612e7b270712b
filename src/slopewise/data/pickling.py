"""A pickle may be sent to anyone, so a model takes along only the columns that its fit used."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from slopewise.data.rows import MemoryRows
from slopewise.data.sample import Sample
from slopewise.data.streamed import StreamedRows
from slopewise.runtime.forks import fork_guarded
from slopewise.sources.excerpt import Excerpt
from slopewise.sources.streams import Stream, StreamExcerpt
from slopewise.sources.table import Source, Table


@fork_guarded
def _used_only(sample: Sample, clusters: Sequence[str], weights: Sequence[str]) -> Sample:
    rows, roles = sample.rows, sample.roles
    names = list(dict.fromkeys([*roles.names, *clusters, *weights]))
    source: Any
    if isinstance(rows, MemoryRows):
        selecting = [name for name in roles.where.names if name not in roles.numbers] if roles.where else []
        selecting = [name for name in selecting if rows.source.kind(name) != "number"]
        source = Excerpt(rows.source, names, [*roles.factors, *roles.complete, *clusters, *selecting], rows.kept)
    else:
        assert isinstance(rows, StreamedRows)
        source = StreamExcerpt(rows.source, names)
    compact: Any = sample.compact
    return dataclasses.replace(
        sample, rows=dataclasses.replace(rows, source=source), compact=dataclasses.replace(compact, source=source)
    )


@fork_guarded
def only_columns(source: Source, names: Iterable[str]) -> Source:
    """Those of the names that it has."""
    kept = [name for name in names if name in source.names]
    if isinstance(source, Table):
        return Excerpt(source, kept, [name for name in kept if source.kind(name) != "number"], None)
    assert isinstance(source, Stream)
    return StreamExcerpt(source, kept)


class UsedOnly(dict[str, Any]):
    """A model's fields. The copy module shares pickle's protocol, but a copy keeps every column."""

    def __init__(self, fields: Mapping[str, Any], clusters: Sequence[str], weights: Sequence[str]) -> None:
        super().__init__(fields)
        self.clusters, self.weights = clusters, weights

    def __deepcopy__(self, memo: object) -> dict[str, Any]:
        return dict(self)  # they are immutable

    def __reduce__(self) -> tuple[Any, ...]:
        sample = self["sample"] and _used_only(self["sample"], self.clusters, self.weights)
        return dict, ({**self, "sample": sample},)
