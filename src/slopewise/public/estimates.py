"""The one type of every answer."""

from typing import TYPE_CHECKING

from slopewise.errors import SlopewiseError
from slopewise.estimates.result import Result
from slopewise.runtime.forks import fork_guarded
from slopewise.sources.output import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Estimates(Result):
    """A table of estimates with their uncertainty, which can say what it means.

    Attributes:
        notes: What a reader should know about these numbers.
    """

    # Each method imports its part of `present` on first use, since matplotlib and rich are slow to load.

    @fork_guarded
    def explain(self) -> str:
        """What the estimates mean, in sentences."""
        from slopewise.present import sentences

        return sentences.explain(self)

    @fork_guarded
    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The picture that suits this result."""
        from slopewise.present.plots import automatic

        return automatic.plot(self, ax)

    @fork_guarded
    def _rendered(self, style: str, path: PathLike | None, digits: int = 3) -> str:
        from slopewise.present import exports

        if not isinstance(digits, int) or not 1 <= digits <= 15:
            raise SlopewiseError(f"digits is {digits!r}. Give a whole number of significant digits from 1 to 15.")
        text = exports.render(self, style, digits)
        if path is not None:
            write_text(path, text, self.meaning.inputs)
        return text

    def to_markdown(self, path: PathLike | None = None, *, digits: int = 3) -> str:
        """A Markdown table with its title and notes, also written to `path` if one is given."""
        return self._rendered("markdown", path, digits)

    def to_latex(self, path: PathLike | None = None, *, digits: int = 3) -> str:
        """A LaTeX table with its title and notes, which needs booktabs; also written to `path` if one is given."""
        return self._rendered("latex", path, digits)

    def to_html(self, path: PathLike | None = None, *, digits: int = 3) -> str:
        """An HTML table, also written to `path` if one is given."""
        return self._rendered("html", path, digits)

    def to_csv(self, path: PathLike | None = None) -> str:
        """Every column at full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        return self._rendered("csv", path)

    def __repr__(self) -> str:
        return self._rendered("text", None)

    def _repr_html_(self) -> str:
        return self._rendered("notebook", None)
