"""Pictures of results that have a row for each row of data."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from slopewise.arrays import Array
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.result import Result
from slopewise.present.plots import drawing, style

_BINS = 40
_DISTINCT_DOTS = 20_000
_PIXELS = 700


def parts(result: Result, keys: list[str]) -> dict[str, pl.DataFrame]:
    """The numeric columns for each combination of the keys, under its description."""
    table = result.to_polars()
    pieces = table.partition_by(keys, as_dict=True) if keys else {(): table}
    return {drawing.describe(result, keys, key): piece for key, piece in pieces.items()}


def _of_predictions(meaning: Meaning) -> Meaning:
    return dataclasses.replace(meaning, verb="predictions", comparison="difference", is_transformed=False)


def _edges(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    pad = 0 if high - low > 1e-9 * abs(high) else abs(high) / 10 or 0.5
    return np.linspace(low - pad, high + pad, _BINS + 1)


def _histogram(ax: Axes, values: dict[str, Array], meaning: Meaning, no_effect: float | Array = 0.0) -> dict[str, Any]:
    edges, handles = _edges(np.concatenate(list(values.values()))), {}
    for index, (name, own) in enumerate(values.items()):
        look = style.series_style(index, len(values))
        counts = np.histogram(own[np.isfinite(own)], _BINS, (edges[0], edges[-1]))[0]
        handles[name] = ax.stairs(
            counts,
            edges,
            fill=len(values) == 1,
            color=look["color"],
            linestyle=look["linestyle"],
            linewidth=1.4 if len(values) > 1 else 0,
        )
    style.value_axis(ax.xaxis, meaning, no_effect)
    ax.set_xlabel(style.text(style.value_label(meaning), 40), fontsize=10)
    ax.set_ylabel("Rows", fontsize=10)
    return handles


def histograms(result: Result, ax: Any) -> list[Axes]:
    """A panel for each effect, and one for the predictions beside them. Outcomes and `at` values are lines."""
    effects, meaning = parts(result, [key for key in ("term", "contrast") if key in result.keys]), result.meaning
    series = drawing.varying(result, ["outcome", *meaning.at])
    beside = next((name for name in ("predicted", "predicted_lo") if name in result), None)
    beside = beside if ax is None or np.size(ax) > len(effects) else None
    axes = style.panels(len(effects) + bool(beside), ax, (4.4, 3.1))

    def split(table: pl.DataFrame, column: str) -> dict[str, Array]:
        pieces = table.partition_by(series, as_dict=True) if series else {(): table}
        return {drawing.describe(result, series, key): piece[column].to_numpy() for key, piece in pieces.items()}

    for own, (name, table) in zip(axes, effects.items(), strict=False):
        handles = _histogram(own, split(table, "estimate"), meaning, result.no_effect)
        own.set_title(style.text(name, 40, 3), fontsize=10)
    if beside:
        _histogram(axes[-1], split(table, beside), _of_predictions(meaning))
        axes[-1].set_title("Predictions", fontsize=10)
    if len(handles) > 1:
        style.legend(axes, handles, None, ax is None)
    return axes


def _distinct(x: Array, y: Array) -> Array:
    """Of very many dots, one for each pixel that any of them covers."""
    if len(x) <= _DISTINCT_DOTS:
        return np.arange(len(x))
    column, row = (((v - v.min()) / (np.ptp(v) or 1) * (_PIXELS - 1)).astype(np.intp) for v in (x, y))
    owner = np.full(_PIXELS**2, -1)
    owner[column * _PIXELS + row] = np.arange(len(x))
    return owner[owner >= 0]


def interaction_panels(table: pl.DataFrame, meaning: Meaning, dots: Axes, bars: Axes | None) -> dict[str, Any]:
    table = table.filter(pl.col("estimate").is_finite() & pl.col("predicted").is_finite())
    x, y, low, high = (table[name].to_numpy() for name in ("predicted", "estimate", "conf_low", "conf_high"))
    kinds = {
        "No standard error" if np.isnan(low).all() else "Not significant": (~(low > 0) & ~(high < 0), "#A0A0A0", "o"),
        "Significantly positive": (low > 0, style.COLORS[0], "^"),
        "Significantly negative": (high < 0, style.COLORS[1], "v"),
    }
    edges, below, handles = _edges(y), np.zeros(_BINS), {}
    for name, (chosen, color, marker) in kinds.items():
        shown = _distinct(x[chosen], y[chosen])
        look: dict[str, Any] = {"linestyle": "", "marker": marker, "color": color, "markeredgewidth": 0}
        dots.plot(
            x[chosen][shown],
            y[chosen][shown],
            markersize=4 if len(x) < 5000 else 2,
            alpha=0.7,
            rasterized=len(x) > 5000,
            **look,
        )
        (handles[name],) = dots.plot([], [], markersize=6, **look)
        if bars is not None:
            above = below + np.histogram(y[chosen], _BINS, (edges[0], edges[-1]))[0]
            bars.stairs(above, edges, baseline=below, orientation="horizontal", fill=True, color=color)
            below = above
    style.value_axis(dots.yaxis, meaning, 0.0)
    if meaning.is_probability:
        style.as_percent(dots.xaxis)
    dots.set_xlabel(style.text(style.value_label(_of_predictions(meaning)), 40), fontsize=10)
    dots.set_ylabel(style.text(style.value_label(meaning), 36), fontsize=10)
    if bars is not None:
        bars.sharey(dots)
        bars.tick_params(labelleft=False)
        bars.set_xlabel("Rows", fontsize=10)
    return handles


def interactions(result: Result, ax: Any, extra: int = 0) -> list[Axes]:
    """For each contrast and outcome a row of panels: the dots, their histogram, and `extra` left for the caller."""
    pieces = parts(result, ["term", "contrast", *drawing.varying(result, ["outcome", *result.meaning.at])])
    width = 2 + extra if ax is None else max(1, min(2 + extra, np.size(ax) // len(pieces)))
    ratios = [3, 1, 3][:width]
    axes = style.panels(
        width * len(pieces), ax, (1.45 * sum(ratios) / (0.25 + 0.75 * width), 3.5), width, width_ratios=ratios
    )
    for row, (name, table) in enumerate(pieces.items()):
        dots, *beside = axes[row * width : (row + 1) * width]
        handles = interaction_panels(table, result.meaning, dots, beside[0] if beside else None)
        dots.set_title(style.text(name, 40, 3), fontsize=10)
    if ax is None:
        style.figure_of(axes[0]).legend(
            handles.values(), handles, loc="outside lower center", ncols=3, frameon=False, fontsize=9
        )
    else:
        style.legend(axes, handles, None, is_own=False)
    return axes
