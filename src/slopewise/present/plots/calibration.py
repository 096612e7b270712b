"""Observed against predicted outcomes, in groups of rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from slopewise.arrays import Array
from slopewise.model import FittedModel
from slopewise.present.numerals import label
from slopewise.present.plots import style

_BINS = 10


def binned(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted means of both within tenths of x, or at each x if there are few. All are (rows,)."""
    edges = np.unique(x)
    edges = edges if len(edges) <= 2 * _BINS else np.unique(np.quantile(x, np.arange(_BINS) / _BINS))
    index = np.searchsorted(edges, x, side="right") - 1
    totals = np.bincount(index, weights)
    mean_x, mean_y = (np.bincount(index, weights * own)[totals > 0] / totals[totals > 0] for own in (x, y))
    return mean_x, mean_y


def diagonal(ax: Axes) -> None:
    ends = np.array([ax.get_xlim(), ax.get_ylim()])
    ax.plot(*[[ends.min(), ends.max()]] * 2, color=style.GREY, linewidth=0.8, zorder=1)


def draw(ax: Axes, model: FittedModel, predicted: Array, observed: Array, weights: Array) -> dict[str, Any]:
    """Both are (outcomes, rows). Returns the legend's keys."""
    handles, levels = {}, model.family.levels or (None,)
    for index, (level, x, y) in enumerate(zip(levels, predicted, observed, strict=True)):
        look = style.series_style(index, len(levels))
        (line,) = ax.plot(*binned(x, y, weights), markersize=4.5, linewidth=0.8, **look)
        handles[label(model.labels.level(model.outcome.key, level))] = line
    diagonal(ax)
    if model.is_probability():
        style.as_percent(ax.xaxis)
        style.as_percent(ax.yaxis)
    return handles
