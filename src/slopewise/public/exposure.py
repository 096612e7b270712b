"""The answer of `exposure`."""

from typing import TYPE_CHECKING

from slopewise.estimates.exposure import ExposureResult
from slopewise.public.estimates import Estimates
from slopewise.runtime.forks import fork_guarded

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from slopewise.present.layout import TextTable


class Exposure(ExposureResult, Estimates):
    """An exposure's effects. Its data frame has a row for each `model` (crude or adjusted), `level` and `measure`.

    `subgroup` is null for the whole sample. `p_interaction` tests whether the row's measure is the same in all levels
    of its subgroup variable, and `p_product` tests the product terms.
    """

    @fork_guarded
    def explain(self) -> str:
        """What the estimates mean, in sentences."""
        from slopewise.present import exposure

        return exposure.explain(self)

    @fork_guarded
    def plot(self, ax: "Axes | None" = None, *, measure: str | None = None) -> "Figure":
        """A forest with the numbers beside it, of the `"ratio"` (the default), `"difference"` or `"odds_ratio"`."""
        from slopewise.present.plots import exposure

        return exposure.forest(self, ax, measure)

    def _layout(self, digits: int) -> "TextTable":
        from slopewise.present import exposure

        return exposure.grid(self, digits)

    def __repr__(self) -> str:
        from slopewise.present import exports

        return exports.text(self._captioned(3, None))

    def _repr_html_(self) -> str:
        return self.to_html()
