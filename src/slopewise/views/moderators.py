"""Where the rows lie along a moderator, so that an effect is not read where there are no data."""

import numpy as np
from matplotlib.axes import Axes

from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.summaries import Distribution, distribution
from slopewise.data.variables import Variable
from slopewise.present.plots import style
from slopewise.present.plots.drawing import Panels
from slopewise.public.model import Model
from slopewise.views.observed import rows_where

_BINS = 40
_HEIGHT = 0.13  # of the panel
_COLOR = "#c4c4c4"


def _bars(ax: Axes, x: Array, shares: Array, width: float, title: str) -> None:
    """In a strip that is added below what the panel holds. `x` and `shares` are (bars,)."""
    (low, high), ticks = ax.get_ylim(), ax.get_yticks()
    ax.set_yticks(ticks[(low <= ticks) & (ticks <= high)])
    ax.set_ylim(low, high)
    strip = ax.inset_axes((0, 0, 1, _HEIGHT), sharex=ax, label="distribution")
    ends = ax.get_xlim()
    strip.bar(x, shares, width, color=_COLOR, linewidth=0)
    strip.set(xlim=ends, ylim=(0, shares.max()))
    strip.set_axis_off()
    words = style.text(f"Distribution of {title}", 50, 1)
    strip.text(0.01, 1.04, words, fontsize=7.5, color=style.GREY, transform=strip.transAxes, va="bottom")


def _make_room(ax: Axes, low: float, high: float) -> None:
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(np.array([low, high]))
    ax.set_ylim(scale.inverted().transform(np.array([bottom - 1.75 * _HEIGHT * (top - bottom)]))[0], high)


def _histogram(x: Array, weights: Array, ends: tuple[float, float]) -> tuple[Array, Array, float]:
    """Middles, heights and their width. Whole numbers get bins of whole widths, or some would hold more values."""
    inside = x[(ends[0] <= x) & (x <= ends[1])]
    if len(inside) < 2:
        return x, weights, (ends[1] - ends[0]) / _BINS
    gap, width = np.diff(inside).min(), np.ptp(inside) / _BINS
    width = gap * np.ceil(width / gap)
    edges = np.arange(inside[0] - gap / 2, inside[-1] + width, width)
    return edges[:-1] + width / 2, np.histogram(x, edges, weights=weights)[0], min(0.9 * width, np.ptp(inside) / 12)


def _at_levels(variable: Variable, found: Distribution, drawn: Panels) -> Array:
    """Each drawn level's share of the rows."""
    shares = dict(zip(found.values.tolist(), found.weights / found.weights.sum(), strict=True))
    return np.array([shares.get(variable.encode(level), 0.0) for (level,) in drawn.places or ()])


def add_distribution(model: Model, name: str, drawn: Panels, where: str | None) -> None:
    """Of the estimation rows, weighted: bars under the x axis's values, or shares beside a forest's levels."""
    if model.sample is None:
        return
    variable, title, axes = model.variables[name], model.codebook.title(name), list(drawn.axes.values())
    rows = model.sample.known(name, rows_where(model.sample.rows, where))
    found = distribution(rows, lambda block: block.columns[name], Block.fit_weights)
    if drawn.places is None:
        x = np.take(variable.values, found.values.astype(int)) if variable.kind == "factor" else found.values
        bars = _histogram(np.sort(x), found.weights[np.argsort(x)], axes[0].get_xlim())
    elif not variable.is_discrete:  # a few chosen values of a number, on an axis that has no place for the rest
        return
    elif drawn.is_upright:
        bars = np.array(list(drawn.places.values())), _at_levels(variable, found, drawn), 0.5
    else:
        names, shares = axes[0].get_yticklabels(), _at_levels(variable, found, drawn)
        said = [f"{own.get_text()} ({share:.0%} of rows)" for own, share in zip(names, shares, strict=True)]
        axes[0].set_yticks(range(len(said)), said)
        return
    if not bars[1].any():
        return
    limits = [ax.get_ylim() for ax in axes]  # before any changes, since panels may share them
    for ax in axes:
        _bars(ax, *bars, title)
    for ax, (low, high) in zip(axes, limits, strict=True):
        _make_room(ax, low, high)
