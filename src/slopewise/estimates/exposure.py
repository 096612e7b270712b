"""The record of an exposure's effects, which come from several fits and so have no joint uncertainty."""

import functools
from dataclasses import dataclass
from typing import Any

from slopewise.estimates.result import Result

Row = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class ExposureResult(Result):
    conf_level: float = 0.95
    adjusted_for: tuple[str, ...] = ()

    @functools.cached_property
    def _rows(self) -> list[Row]:
        return self._table.to_dicts()

    def rows(self, **labels: Any) -> list[Row]:
        """Those with these values. The rows for the whole sample have `subgroup=None`."""
        return [dict(row) for row in self._rows if all(row[key] == value for key, value in labels.items())]

    def distinct(self, column: str) -> list[str]:
        return self[column].drop_nulls().unique(maintain_order=True).to_list()
