"""The picture that suits a result."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slopewise import limits
from slopewise.errors import SlopewiseError
from slopewise.estimates.result import RESERVED, Result
from slopewise.present.plots import drawing, levels, ranks, rowwise, steps, style

_FEW_ROWS = 12
_GRID_ROWS = 5_000


def along(
    result: Result, x: str, others: Sequence[str], ax: Any, scale: levels.LevelAxis | None = None
) -> drawing.Panels:
    """Along `x`, with a colour for the first of `others` that varies and a panel for each combination of the rest."""
    rest = drawing.varying(result, list(dict.fromkeys([*others, "model", "outcome"])))
    lone = ["outcome"] if "outcome" in result.keys and "outcome" not in rest else []  # named in the heading
    effect = [key for key in ("term", "contrast") if key in result and result.meaning.verb != "hypotheses"]
    if not rest and effect and result["term"].n_unique() == 1 and drawing.varying(result, ["contrast"]):
        rest, effect = ["contrast"], ["term"]
    colors, panels = rest[:1], [*lone, *effect, *rest[1:]]
    if scale is None and drawing.is_continuous(result, x):
        return drawing.lines(result, x, colors, panels, ax)
    if scale := scale or levels.scale_of(result, x):
        return levels.upright(result, x, scale, colors, panels, ax)
    return drawing.forest(result, [x], colors, panels, ax)


def _forest(result: Result, ax: Any) -> drawing.Panels:
    if "equation" in result.keys:
        return drawing.forest(result, result.keys, [], [], ax)
    rows = [key for key in ("term", "contrast") if key in result.keys]
    colors = drawing.varying(result, [key for key in result.keys if key not in (*rows, "outcome")])
    outcome = ["outcome"] if "outcome" in result.keys else []
    return drawing.forest(result, rows or outcome, colors, outcome if rows else [], ax)


def _stacked(result: Result, apart: Sequence[str]) -> drawing.Panels:
    """A forest in which each of these terms has an axis of its own, under the rest."""
    term, table = pl.col("term"), result.to_polars()
    parts = [table.filter(chosen) for chosen in (~term.is_in(apart), *(term == name for name in apart))]
    parts = [part for part in parts if part.height]
    columns = result["outcome"].n_unique() if "outcome" in result.keys else 1
    heights = [0.1 + 0.24 * part.height / columns for part in parts]
    axes = style.panels(len(parts) * columns, None, columns=columns, sharex="row", sharey="row", height_ratios=heights)
    figure = style.figure_of(axes[0])
    figure.set_size_inches(2.6 + 3.4 * columns, sum(heights) + 0.35 * len(parts) + 0.8)
    rows = [axes[first : first + columns] for first in range(0, len(axes), columns)]
    drawn = [_forest(dataclasses.replace(result, _table=part), row) for part, row in zip(parts, rows, strict=True)]
    for index, own in enumerate(axes):
        if own.get_xscale() == "linear":
            own.locator_params(axis="x", nbins=4)
        if index >= columns:
            own.set_title("")
        if index < len(axes) - columns:
            own.set_xlabel("")
        if legend := own.get_legend():
            legend.set(loc="upper left", bbox_to_anchor=(columns + 0.1 * (columns - 1), 1), visible=not index)
    return drawn[0]


def effects(result: Result, ax: Any) -> drawing.Panels:
    """An event study if the effects are of ordered levels against a reference, and else a forest."""
    if found := levels.against_reference(result):
        result, x, scale = found
        return along(result, x, [*result.meaning.at, *result.meaning.by], ax, scale)
    result = steps.per_sd(result)
    apart = steps.unlike_terms(result)
    cells = (len(apart) + 1) * (result["outcome"].n_unique() if "outcome" in result.keys else 1)
    return _stacked(result, apart) if apart and ax is None and cells <= limits.PANELS.most else _forest(result, ax)


def _rank(result: Result, name: str) -> int:
    """Its claim to the x axis: a number first, then three or more levels in order, then the rest."""
    if drawing.is_continuous(result, name):
        return 0
    is_one_effect = "term" not in result or result["term"].n_unique() == 1
    return 1 if is_one_effect and result[name].n_unique() > 2 and levels.scale_of(result, name) else 2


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
    if meaning.verb == "group_effects":
        return ranks.caterpillars(result, ax)
    dimensions = drawing.varying(result, [*meaning.at, *meaning.by]) if meaning.verb != "hypotheses" else []
    if meaning.per_row and result["rowid"].n_unique() > 1:
        if grid := _grid_variables(result):
            dimensions = grid + dimensions
        elif result["rowid"].n_unique() <= _FEW_ROWS:
            dimensions = ["rowid", *dimensions]
        else:
            return (rowwise.interactions if meaning.verb == "interactions" else rowwise.histograms)(result, ax)
    dimensions.sort(key=lambda name: _rank(result, name))
    if dimensions and (meaning.verb == "predictions" or meaning.per_row or _rank(result, dimensions[0]) < 2):
        return list(along(result, dimensions[0], dimensions[1:], ax).axes.values())
    return list(effects(result, ax).axes.values())


def plot(result: Result, ax: Any) -> Figure:
    if result.numbers is None:
        raise SlopewiseError(
            "A joint test is a single statistic, so there is nothing to plot. Plot the result that was tested."
        )
    return style.figure_of(_axes(result, ax)[0])
