"""The one type of every answer."""

from pathlib import Path
from typing import TYPE_CHECKING

from slopewise.estimates.result import Result
from slopewise.public.documents import Exportable
from slopewise.runtime.forks import fork_guarded
from slopewise.sources.output import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from slopewise.present.layout import TextTable


class Estimates(Result, Exportable):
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

    def _layout(self, digits: int) -> "TextTable":
        from slopewise.present import layout

        return layout.grid(self, digits)

    @property
    def _inputs(self) -> tuple[Path, ...]:
        return self.meaning.inputs

    @fork_guarded
    def _rendered(self, style: str, path: PathLike | None) -> str:
        from slopewise.present import exports

        text = exports.render(self, style)
        if path is not None:
            write_text(path, text, self._inputs)
        return text

    def to_csv(self, path: PathLike | None = None) -> str:
        """Every column at full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        return self._rendered("csv", path)

    def __repr__(self) -> str:
        return self._rendered("text", None)

    def _repr_html_(self) -> str:
        return self._rendered("notebook", None)
