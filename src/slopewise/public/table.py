"""The table that `table` gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slopewise.present import exports, regression_table
from slopewise.present.layout import TextTable
from slopewise.present.regression_table import RegressionTable
from slopewise.public.documents import Exportable


@dataclass(frozen=True, eq=False, repr=False)
class Table(Exportable):
    """Models or results side by side. It prints, displays in a notebook, and writes Word, LaTeX, HTML and Markdown."""

    _content: RegressionTable

    def _layout(self, digits: int) -> TextTable:
        return regression_table.grid(self._content, digits)

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return tuple(path for item in self._content.items for path in item.result.meaning.inputs)

    @property
    def notes(self) -> Sequence[str]:
        """What a reader should know about these numbers."""
        return self._layout(3).notes

    def __repr__(self) -> str:
        return exports.text(self._layout(3))

    def _repr_html_(self) -> str:
        return self.to_html()
