"""A pickle may be sent to anyone, so a model takes along only the columns that its fit used."""

import copyreg
import dataclasses
from collections.abc import Sequence
from typing import Any

from slopewise.data.rows import MemoryRows, StreamedRows
from slopewise.data.sample import Sample
from slopewise.model import Model
from slopewise.runtime.forks import fork_guarded
from slopewise.sources.excerpt import Excerpt
from slopewise.sources.streams import StreamExcerpt


@fork_guarded
def _used_only(sample: Sample, clusters: Sequence[str]) -> Sample:
    rows, roles = sample.rows, sample.roles
    names = list(dict.fromkeys([*roles.names, *clusters]))
    source: Any
    if isinstance(rows, MemoryRows):
        source = Excerpt(rows.source, names, [*roles.factors, *roles.complete, *clusters], rows.kept)
    else:
        assert isinstance(rows, StreamedRows)
        source = StreamExcerpt(rows.source, names)
    compact: Any = sample.compact
    return dataclasses.replace(
        sample, rows=dataclasses.replace(rows, source=source), compact=dataclasses.replace(compact, source=source)
    )


class _Fields(dict[str, Any]):
    """A model's fields. The copy module shares pickle's protocol, but a copy keeps every column."""

    def __deepcopy__(self, memo: object) -> dict[str, Any]:
        return dict(self)  # they are immutable

    def __reduce__(self) -> tuple[Any, ...]:
        fields, covariance = dict(self), self["covariance"]
        if self["sample"] is not None:
            fields["sample"] = _used_only(self["sample"], covariance.clusters if covariance else ())
        return dict, (fields,)


def _reduce(model: Model) -> tuple[Any, ...]:
    return object.__new__, (Model,), _Fields(vars(model))


copyreg.pickle(Model, _reduce)
