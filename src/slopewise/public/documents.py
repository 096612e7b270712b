"""The ways into a document, which results, models and tables share."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from slopewise.errors import SlopewiseError
from slopewise.runtime.forks import fork_guarded
from slopewise.sources.output import PathLike, write_text

if TYPE_CHECKING:
    from slopewise.present.layout import TextTable


class Exportable:
    """Every format draws the one layout that `_layout` gives."""

    def _layout(self, digits: int) -> "TextTable":
        raise NotImplementedError

    @property
    def _inputs(self) -> tuple[Path, ...]:
        """The data files, which no output may overwrite."""
        raise NotImplementedError

    @fork_guarded
    def _captioned(self, digits: int, title: str | None) -> "TextTable":
        if not isinstance(digits, int) or not 1 <= digits <= 15:
            raise SlopewiseError(f"digits is {digits!r}. Give a whole number of significant digits from 1 to 15.")
        grid = self._layout(digits)
        return grid if title is None else dataclasses.replace(grid, caption=str(title))

    def _written(self, style: str, path: PathLike | None, digits: int, title: str | None) -> str:
        from slopewise.present import exports

        text = exports.STYLES[style](self._captioned(digits, title))
        if path is not None:
            write_text(path, text, self._inputs)
        return text

    def to_markdown(self, path: PathLike | None = None, *, digits: int = 3, title: str | None = None) -> str:
        """A Markdown table with its title and notes, also written to `path` if one is given."""
        return self._written("markdown", path, digits, title)

    def to_latex(self, path: PathLike | None = None, *, digits: int = 3, title: str | None = None) -> str:
        """A LaTeX table, which needs booktabs; also written to `path` if one is given. With `title`, it is a float."""
        return self._written("latex", path, digits, title)

    def to_html(self, path: PathLike | None = None, *, digits: int = 3, title: str | None = None) -> str:
        """An HTML table, also written to `path` if one is given."""
        return self._written("html", path, digits, title)

    def to_docx(self, path: PathLike, *, digits: int = 3, title: str | None = None) -> Path:
        """Write a Word file that holds the table, its title and its notes."""
        from slopewise.present import word

        return word.write(self._captioned(digits, title), path, self._inputs)
