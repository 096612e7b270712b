"""The two basic pictures of a result: lines along a variable, and a forest of points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from slopewise import limits
from slopewise.arrays import Array
from slopewise.estimates.result import DATED, Result, floats, rows_by
from slopewise.present.numerals import label
from slopewise.present.plots import style
from slopewise.sources.dates import days_of

Key = tuple[Any, ...]
FOREST_ROWS = limits.Limit(400, "rows")
FEW_LEVELS = 12
_OWN = ("model", "equation", "outcome", "term", "contrast")


@dataclass(frozen=True)
class Panels:
    """Where each part of a result went, for whoever adds to the picture."""

    axes: dict[Key, Axes]
    colors: dict[Key, Any]
    panel_keys: Sequence[str]
    color_keys: Sequence[str]
    places: dict[Key, float] | None = None  # of a forest's rows, or of the levels along the x axis
    is_upright: bool = False  # the levels run along the x axis

    def nudge(self, index: int, count: int) -> float:
        """How far a group's points lie from the middle of their level."""
        return (0.35 if self.is_upright else 0.7) * ((index + 0.5) / count - 0.5)


def varying(result: Result, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in result and result[key].n_unique() > 1]


def along_axis(column: pl.Series) -> Array:
    """(estimates,): its numbers, or its days."""
    return days_of(column) if column.dtype.is_temporal() else column.to_numpy().astype(float)


def describe(result: Result, keys: Sequence[str], values: Key, *, bare: bool = False) -> str:
    """Such as "race: white - black, city = Boston"."""
    found = result.meaning.labelled(dict(zip(keys, values, strict=True)))
    term, contrast = found.get("term"), found.get("contrast")
    effect = [term] if term is not None else []
    effect += [contrast] if contrast is not None and (contrast != "dY/dX" or term is None) else []
    parts = [found["model"]] if "model" in found else []
    if "equation" in found and found["equation"] != term:
        parts.append(found["equation"])
    if found.get("outcome") is not None and "equation" in found:
        parts.append(label(found["outcome"]))
    elif found.get("outcome") is not None:
        joiner = " " if result.meaning.is_cumulative else " = "
        parts.append(f"{result.meaning.outcome}{joiner}{label(found['outcome'])}")
    parts.append(": ".join(effect))
    parts += [
        label(v) if bare else f"{result.meaning.title(k)} = {label(v)}" for k, v in found.items() if k not in _OWN
    ]
    return ", ".join(filter(None, parts))


def _numbers(result: Result) -> tuple[Array, Array, Array]:
    estimate, low, high = floats(result, "estimate", "conf_low", "conf_high")
    if result.meaning.comparison == "nnt":  # the differences, which the axis labels with their inverses
        return 1 / estimate, 1 / high, 1 / low
    return estimate, low, high


def finish(result: Result, drawn: Panels, handles: dict[str, Any], is_own: bool, used: Sequence[str]) -> Panels:
    axes, fixed = list(drawn.axes.values()), [key for key in result.meaning.at if key not in used]
    for key, ax in drawn.axes.items():
        if heading := describe(result, [*drawn.panel_keys, *fixed], (*key, *(result[name][0] for name in fixed))):
            ax.set_title(style.text(heading, 40, 3), fontsize=10)
    if len(handles) > 1:
        named = [result.meaning.title(key) for key in drawn.color_keys if key not in _OWN]
        style.legend(axes, handles, ", ".join(named) or None, is_own)
    return drawn


def label_axes(axes: list[Axes], is_own: bool, x: str | tuple[str, ...], y: str | tuple[str, ...] = "") -> None:
    """Along the outer edges of our own grid, and on each of the user's axes."""
    columns = axes[0].get_gridspec().ncols if is_own else 1  # type: ignore[union-attr]
    for index, ax in enumerate(axes):
        if not is_own or index >= len(axes) - columns:
            ax.set_xlabel(style.text(x, 44 if len(axes) == 1 else 34), fontsize=10)
        if index % columns == 0:
            ax.set_ylabel(style.text(y, 36), fontsize=10)


def lines(result: Result, x: str, color_keys: Sequence[str], panel_keys: Sequence[str], ax: Any) -> Panels:
    by_panel, by_color = rows_by(result, panel_keys), rows_by(result, color_keys)
    limits.PANELS.check(len(by_color), "The figure", "Give fewer values for the second variable.")
    shares_units = "term" not in panel_keys or result["term"].n_unique() == 1
    axes = style.panels(len(by_panel), ax, sharex=True, sharey=shares_units)
    is_timed, along = result[x].dtype.is_temporal(), along_axis(result[x])
    (estimate, low, high), handles, colors = _numbers(result), {}, {}
    for index, (key, members) in enumerate(by_color.items()):
        look: dict[str, Any] = style.series_style(index, len(by_color)) | {
            "marker": "o" if result[x].n_unique() <= 12 else ""
        }
        colors[key] = look["color"]
        for own, inside in zip(axes, by_panel.values(), strict=True):
            rows = np.intersect1d(members, inside)
            rows = rows[np.argsort(along[rows], kind="stable")]
            own.fill_between(
                along[rows],
                low[rows],
                high[rows],
                color=look["color"],
                alpha=0.18 if len(by_color) < 8 else 0.07,
                linewidth=0,
            )
            (handles[describe(result, color_keys, key, bare=True)],) = own.plot(
                along[rows], estimate[rows], linewidth=1.8, markersize=4, **look
            )
    for own in axes:
        style.value_axis(own.yaxis, result.meaning, result.no_effect)
        if is_timed:
            style.time_axis(own.xaxis, result[x])
        elif np.ptp(along) >= 2 and along.min() % 1 == along.max() % 1 == 0:  # as years are
            own.locator_params(axis="x", integer=True, nbins=7)
    unit = " (days)" if result[x].dtype == pl.Duration else ""
    label_axes(axes, ax is None, x=result.meaning.title(x) + unit, y=style.value_label(result.meaning))
    return finish(
        result,
        Panels(dict(zip(by_panel, axes, strict=True)), colors, panel_keys, color_keys),
        handles,
        ax is None,
        [x, *color_keys, *panel_keys],
    )


def intervals(result: Result, drawn: Panels, place: Array, *, is_joined: bool = False) -> dict[str, Any]:
    """Draws points with their limits at `place`, (estimates,), and fills in the colours. Returns the legend's keys."""
    by_panel, by_color = rows_by(result, drawn.panel_keys), rows_by(result, drawn.color_keys)
    limits.PANELS.check(len(by_color), "The figure", "Give fewer groups.")
    (estimate, low, high), handles = _numbers(result), {}
    bars = Axes.vlines if drawn.is_upright else Axes.hlines
    # A limit that is infinite, or null beside one that is known, becomes a dotted line to the edge of the panel.
    is_open, open_ended = ~np.isfinite(np.array([low, high])) & ~(np.isnan(low) & np.isnan(high)), []
    near_low, near_high = np.where(is_open, estimate, [low, high])
    for index, (key, members) in enumerate(by_color.items()):
        look: dict[str, Any] = style.series_style(index, len(by_color)) | ({} if is_joined else {"linestyle": ""})
        drawn.colors[key], shifted = look["color"], place + drawn.nudge(index, len(by_color))
        for panel, inside in by_panel.items():
            own, rows = drawn.axes[panel], np.intersect1d(members, inside)
            rows = rows[np.argsort(place[rows], kind="stable")]
            bars(own, shifted[rows], near_low[rows], near_high[rows], color=look["color"], linewidth=1.5)
            open_ended.append((own, rows[is_open[:, rows].any(axis=0)], shifted, look["color"]))
            x, y = (shifted, estimate) if drawn.is_upright else (estimate, shifted)
            (handles[describe(result, drawn.color_keys, key, bare=True)],) = own.plot(
                x[rows], y[rows], markersize=4.5, linewidth=1.2, **look
            )
    for own in drawn.axes.values():
        axis = own.yaxis if drawn.is_upright else own.xaxis
        if result.meaning.comparison == "ratio":
            style.log_axis_if_wide(axis, np.concatenate([estimate, low, high]))
        style.value_axis(axis, result.meaning, result.no_effect)
        if DATED["estimate"] in result:
            style.time_axis(axis, result[DATED["estimate"]])
    for own, rows, shifted, color in open_ended:
        if len(rows):
            edges = own.set_ylim(own.get_ylim()) if drawn.is_upright else own.set_xlim(own.get_xlim())
            start, end = np.where(is_open[:, rows], np.array(edges)[:, None], estimate[rows])
            bars(own, shifted[rows], start, end, color=color, linewidth=1.2, linestyle=":")
    return handles


def forest(
    result: Result, row_keys: Sequence[str], color_keys: Sequence[str], panel_keys: Sequence[str], ax: Any
) -> Panels:
    by_row, by_panel, by_color = (rows_by(result, keys) for keys in (row_keys, panel_keys, color_keys))
    FOREST_ROWS.check(len(by_row), "The figure", "Plot fewer variables or levels at a time.")
    is_one_variable = len(row_keys) == 1 and row_keys[0] not in _OWN
    names = [style.text(describe(result, row_keys, key, bare=is_one_variable), 44, 3) for key in by_row]
    tallest = max(name.count("\n") + 1 for name in names)
    height = max(0.26, 0.15 * tallest + 0.06, 0.11 * min(len(by_color), 8)) * len(names) + 1.1
    axes = style.panels(
        len(by_panel),
        ax,
        (3.7, max(height, 1.9)),
        sharex=True,
        sharey=True,
    )
    if ax is None:
        figure = style.figure_of(axes[0])
        figure.set_figwidth(
            figure.get_figwidth() + 0.07 * max(len(line) for name in names for line in name.split("\n")) + 0.4
        )
    place = np.empty(len(result))
    for position, members in enumerate(by_row.values()):
        place[members] = position
    places = {key: float(position) for position, key in enumerate(by_row)}
    drawn = Panels(dict(zip(by_panel, axes, strict=True)), {}, panel_keys, color_keys, places)
    handles = intervals(result, drawn, place)
    for own, inside in zip(axes, by_panel.values(), strict=True):
        own.set_yticks(range(len(names)), names)
        own.set_ylim(len(names) - 0.4, -0.6)
        own.tick_params(axis="y", length=0)
        if np.ptp(result.no_effect) > 0 and not result.meaning.is_transformed:
            marks, middle = np.take(result.no_effect, inside), place[inside]
            own.vlines(marks, middle - 0.5, middle + 0.5, color=style.GREY, linewidth=0.8, zorder=1)
    label_axes(
        axes,
        ax is None,
        x=style.value_label(result.meaning),
        y=result.meaning.title(row_keys[0]) if is_one_variable else "",
    )
    return finish(result, drawn, handles, ax is None, [*row_keys, *color_keys, *panel_keys])


def is_continuous(result: Result, name: str) -> bool:
    dtype = result[name].dtype
    if dtype.is_temporal():
        return result[name].n_unique() > 2
    return dtype.is_numeric() and name != "rowid" and result[name].n_unique() > (2 if dtype.is_float() else FEW_LEVELS)
