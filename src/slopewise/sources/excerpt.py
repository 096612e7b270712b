"""The columns of a table that a fit used, and nothing else of it."""

from collections.abc import Collection

import numpy as np

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, listing
from slopewise.sources.table import Coded, Kind, Source, Table, code_type, coded_numbers


class UsedColumns(Source):
    """What is left of a source in a pickled model."""

    def __init__(self, source: Source, names: Collection[str]) -> None:
        self.names = list(names)
        self.labels = {name: label for name, label in source.labels.items() if name in names}
        self.value_codes = {name: codes for name, codes in source.value_codes.items() if name in names}
        self.paths, self.recipe = source.paths, source.recipe
        self._column_kinds = {name: source.kind(name) for name in names}

    def kind(self, name: str) -> Kind:
        return self._column_kinds[name]

    def require(self, name: object) -> str:
        if not isinstance(name, str) or name not in self.names:
            raise SlopewiseError(
                f"This model has no column {name!r}: a pickled model keeps only those that its fit used "
                f"({listing(self.names)}). Pass the table as newdata=, or fit the model again."
            )
        return name


class Excerpt(UsedColumns, Table):
    """Rows that are not `kept` stay in place, but as missing. `factors` are kept as levels even if they are numbers."""

    def __init__(self, table: Table, names: Collection[str], factors: Collection[str], kept: Array | None) -> None:
        super().__init__(table, names)
        self.height = table.height
        is_kept = table.is_kept(kept)
        self._values: dict[str, Array] = {}
        self._factors: dict[str, Coded] = {}
        for name in names:
            if name not in factors or self.kind(name) in ("number", "boolean"):
                self._values[name] = np.where(is_kept, table.numbers(name), np.nan)
            if name in factors or self.kind(name) != "number":
                self._factors[name] = _only(table.factor(name), is_kept)

    def _numbers(self, name: str) -> Array:
        return self._values[name]

    def numbers(self, name: str) -> Array:
        return self._values[name] if name in self._values else super().numbers(name)

    def factor(self, name: str) -> Coded:
        return self._factors[name] if name in self._factors else coded_numbers(self._values[name])


def _only(coded: Coded, is_kept: Array) -> Coded:
    """Without the other rows, or the levels that they alone have."""
    codes = np.where(is_kept, coded.codes.astype(code_type(len(coded.levels))), -1)
    levels = tuple(coded.levels[code] for code in np.unique(codes) if code >= 0)
    return Coded(Coded(codes, coded.levels).recoded(levels), levels)
