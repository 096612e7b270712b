"""The picture that suits a result."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slopewise.errors import SlopewiseError
from slopewise.estimates.result import RESERVED, Result
from slopewise.present.plots import drawing, rowwise, style

_FEW_ROWS = 12
_GRID_ROWS = 5_000


def _grid_variables(result: Result) -> list[str]:
    """The variables that vary, most values first, if the rows are a full grid of them."""
    rows = result["rowid"].n_unique()
    names = [name for name in result.columns if name not in (*RESERVED, *result.keys)]
    if rows > _GRID_ROWS or not names:
        return []
    counts = {name: result[name].n_unique() for name in drawing.varying(result, names)}
    return (
        sorted(counts, key=lambda name: -counts[name])
        if math.prod(counts.values()) == rows and len(counts) <= 3
        else []
    )


def _axes(result: Result, ax: Any) -> list[Axes]:
    meaning = result.meaning
    dimensions = drawing.varying(result, [*meaning.at, *meaning.by]) if meaning.verb != "hypotheses" else []
    if meaning.per_row and result["rowid"].n_unique() > 1:
        if grid := _grid_variables(result):
            dimensions = grid + dimensions
        elif result["rowid"].n_unique() <= _FEW_ROWS:
            dimensions = ["rowid", *dimensions]
        else:
            return (rowwise.interactions if meaning.verb == "interactions" else rowwise.histograms)(result, ax)
    dimensions.sort(key=lambda name: not drawing.is_continuous(result, name))
    if dimensions and (
        meaning.verb == "predictions" or meaning.per_row or drawing.is_continuous(result, dimensions[0])
    ):
        return list(drawing.along(result, dimensions[0], dimensions[1:], ax).axes.values())
    return list(drawing.effects_forest(result, ax).axes.values())


def plot(result: Result, ax: Any) -> Figure:
    if result.numbers is None:
        raise SlopewiseError(
            "A joint test is a single statistic, so there is nothing to plot. Plot the result that was tested."
        )
    return style.figure_of(_axes(result, ax)[0])
