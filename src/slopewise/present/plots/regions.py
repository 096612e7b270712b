"""Shading where an effect's interval excludes zero: the Johnson-Neyman regions."""

import numpy as np

from slopewise.arrays import Array
from slopewise.estimates.result import Result, floats, rows_by
from slopewise.present.plots import drawing, style


def _positive_spans(x: Array, y: Array) -> list[Array]:
    """The (from, to) over which a line through these points is above 0. Both are (points,), in order of `x`."""
    is_above = y > 0
    (steps,) = np.nonzero(is_above[1:] != is_above[:-1])
    shares = np.nan_to_num(y[steps] / (y[steps] - y[steps + 1]), nan=0.5)
    crossings = x[steps] + shares * np.diff(x)[steps]
    return list(np.concatenate([x[:1][is_above[:1]], crossings, x[-1:][is_above[-1:]]]).reshape(-1, 2))


def shade_regions(result: Result, drawn: drawing.Panels) -> None:
    """In each panel that holds a single line along a number, and whose interval meets 0 somewhere."""
    meaning = result.meaning
    if not meaning.at or meaning.verb == "hypotheses" or meaning.is_transformed:
        return
    column = result[meaning.at[0]]
    if not (column.dtype.is_float() or column.dtype.is_temporal()) or not drawing.is_continuous(result, column.name):
        return
    x = drawing.along_axis(column)
    low, high = floats(result, "conf_low", "conf_high")
    for key, rows in rows_by(result, drawn.panel_keys).items():
        if len(np.unique(x[rows])) < len(rows):
            continue
        own, ax = np.array(rows)[np.argsort(x[rows])], drawn.axes[key]
        if (low[own] > 0).all() or (high[own] < 0).all():
            continue
        spans = [*_positive_spans(x[own], low[own]), *_positive_spans(x[own], -high[own])]
        for start, stop in spans:
            ax.axvspan(start, stop, color=style.COLORS[4], alpha=0.12, linewidth=0, zorder=0)
        if spans:  # in the upper corner that the band leaves free
            x_at, side = (0.01, "left") if high[own[0]] < high[own[-1]] else (0.99, "right")
            words = "Shaded: interval excludes 0"
            ax.text(x_at, 0.99, words, fontsize=8, color=style.GREY, transform=ax.transAxes, ha=side, va="top")
