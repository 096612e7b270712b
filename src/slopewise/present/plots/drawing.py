"""The two basic pictures of a result: lines along a variable, and a forest of points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from slopewise import limits
from slopewise.arrays import Array
from slopewise.estimates.result import DATED, Result
from slopewise.present.numerals import label
from slopewise.present.plots import style
from slopewise.sources.dates import days_of

Key = tuple[Any, ...]
_FOREST_ROWS = limits.Limit(400, "rows")
_FEW_LEVELS = 12
_OWN = ("model", "equation", "outcome", "term", "contrast")


@dataclass(frozen=True)
class Panels:
    """Where each part of a result went, for whoever adds to the picture."""

    axes: dict[Key, Axes]
    colors: dict[Key, Any]
    panel_keys: Sequence[str]
    color_keys: Sequence[str]
    places: dict[Key, int] | None = None  # of a forest's rows


def groups(result: Result, keys: Sequence[str]) -> dict[Key, list[int]]:
    found: dict[Key, list[int]] = {}
    for row, key in enumerate(zip(*(result[name] for name in keys), strict=True) if keys else [()] * len(result)):
        found.setdefault(key, []).append(row)
    return found


def varying(result: Result, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in result and result[key].n_unique() > 1]


def title_of(result: Result, name: str) -> str:
    return result.meaning.titles.get(name, name)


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
    parts += [label(v) if bare else f"{title_of(result, k)} = {label(v)}" for k, v in found.items() if k not in _OWN]
    return ", ".join(filter(None, parts))


def _numbers(result: Result) -> tuple[Array, Array, Array]:
    estimate, low, high = (result[name].to_numpy().astype(float) for name in ("estimate", "conf_low", "conf_high"))
    if result.meaning.comparison == "nnt":  # the differences, which the axis labels with their inverses
        return 1 / estimate, 1 / high, 1 / low
    return estimate, low, high


def _finish(result: Result, drawn: Panels, handles: dict[str, Any], is_own: bool, used: Sequence[str]) -> Panels:
    axes, fixed = list(drawn.axes.values()), [key for key in result.meaning.at if key not in used]
    for key, ax in drawn.axes.items():
        if heading := describe(result, [*drawn.panel_keys, *fixed], (*key, *(result[name][0] for name in fixed))):
            ax.set_title(style.text(heading, 40, 3), fontsize=10)
    if len(handles) > 1:
        named = [title_of(result, key) for key in drawn.color_keys if key not in _OWN]
        style.legend(axes, handles, ", ".join(named) or None, is_own)
    return drawn


def _label_axes(axes: list[Axes], is_own: bool, x: str | tuple[str, ...], y: str | tuple[str, ...] = "") -> None:
    """Along the outer edges of our own grid, and on each of the user's axes."""
    columns = axes[0].get_gridspec().ncols if is_own else 1  # type: ignore[union-attr]
    for index, ax in enumerate(axes):
        if not is_own or index >= len(axes) - columns:
            ax.set_xlabel(style.text(x, 44 if len(axes) == 1 else 34), fontsize=10)
        if index % columns == 0:
            ax.set_ylabel(style.text(y, 36), fontsize=10)


def lines(result: Result, x: str, color_keys: Sequence[str], panel_keys: Sequence[str], ax: Any) -> Panels:
    by_panel, by_color = groups(result, panel_keys), groups(result, color_keys)
    limits.PANELS.check(len(by_color), "The figure", "Give fewer values for the second variable.")
    shares_units = "term" not in panel_keys or result["term"].n_unique() == 1
    axes = style.panels(len(by_panel), ax, sharex=True, sharey=shares_units)
    is_timed = result[x].dtype.is_temporal()
    along = days_of(result[x]) if is_timed else result[x].to_numpy().astype(float)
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
    unit = " (days)" if result[x].dtype == pl.Duration else ""
    _label_axes(axes, ax is None, x=title_of(result, x) + unit, y=style.value_label(result.meaning))
    return _finish(
        result,
        Panels(dict(zip(by_panel, axes, strict=True)), colors, panel_keys, color_keys),
        handles,
        ax is None,
        [x, *color_keys, *panel_keys],
    )


def nudge(index: int, count: int) -> float:
    """How far a group's points lie from the middle of their row."""
    return 0.7 * ((index + 0.5) / count - 0.5)


def forest(
    result: Result, row_keys: Sequence[str], color_keys: Sequence[str], panel_keys: Sequence[str], ax: Any
) -> Panels:
    by_row, by_panel, by_color = (groups(result, keys) for keys in (row_keys, panel_keys, color_keys))
    _FOREST_ROWS.check(len(by_row), "The figure", "Plot fewer variables or levels at a time.")
    limits.PANELS.check(len(by_color), "The figure", "Give fewer groups.")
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
    (estimate, low, high), handles, colors = _numbers(result), {}, {}
    # A limit that is infinite, or null beside one that is known, becomes a dotted line to the edge of the panel.
    is_open, open_ended = ~np.isfinite([low, high]) & ~(np.isnan(low) & np.isnan(high)), []
    near_low, near_high = np.where(is_open, estimate, [low, high])
    for index, (key, members) in enumerate(by_color.items()):
        look: dict[str, Any] = style.series_style(index, len(by_color)) | {"linestyle": ""}
        colors[key], shift = look["color"], nudge(index, len(by_color))
        for own, inside in zip(axes, by_panel.values(), strict=True):
            rows = np.intersect1d(members, inside)
            own.hlines(place[rows] + shift, near_low[rows], near_high[rows], color=look["color"], linewidth=1.5)
            open_ended.append((own, rows[is_open[:, rows].any(axis=0)], shift, look["color"]))
            (handles[describe(result, color_keys, key, bare=True)],) = own.plot(
                estimate[rows], place[rows] + shift, markersize=4.5, **look
            )
    for own, inside in zip(axes, by_panel.values(), strict=True):
        own.set_yticks(range(len(names)), names)
        own.set_ylim(len(names) - 0.4, -0.6)
        own.tick_params(axis="y", length=0)
        if result.meaning.comparison == "ratio":
            style.log_axis_if_wide(own.xaxis, np.concatenate([estimate, low, high]))
        style.value_axis(own.xaxis, result.meaning, result.no_effect)
        if np.ptp(result.no_effect) > 0 and not result.meaning.is_transformed:
            marks, middle = np.take(result.no_effect, inside), place[inside]
            own.vlines(marks, middle - 0.5, middle + 0.5, color=style.GREY, linewidth=0.8, zorder=1)
        if DATED["estimate"] in result:
            style.time_axis(own.xaxis, result[DATED["estimate"]])
    for own, rows, shift, color in open_ended:
        if len(rows):
            edges = own.set_xlim(own.get_xlim())
            left, right = np.where(is_open[:, rows], np.array(edges)[:, None], estimate[rows])
            own.hlines(place[rows] + shift, left, right, color=color, linewidth=1.2, linestyle=":")
    _label_axes(
        axes,
        ax is None,
        x=style.value_label(result.meaning),
        y=title_of(result, row_keys[0]) if is_one_variable else "",
    )
    drawn = Panels(
        dict(zip(by_panel, axes, strict=True)), colors, panel_keys, color_keys, {key: i for i, key in enumerate(by_row)}
    )
    return _finish(result, drawn, handles, ax is None, [*row_keys, *color_keys, *panel_keys])


def is_continuous(result: Result, name: str) -> bool:
    dtype = result[name].dtype
    if dtype.is_temporal():
        return result[name].n_unique() > 2
    return dtype.is_numeric() and name != "rowid" and result[name].n_unique() > (2 if dtype.is_float() else _FEW_LEVELS)


def along(result: Result, x: str, others: Sequence[str], ax: Any) -> Panels:
    """Along `x`, with a colour for the first of `others` that varies and a panel for each combination of the rest."""
    rest = varying(result, [*others, "model", "outcome"])
    lone = ["outcome"] if "outcome" in result.keys and "outcome" not in rest else []  # named in the heading
    effect = [key for key in ("term", "contrast") if key in result and result.meaning.verb != "hypotheses"]
    if not rest and effect and result["term"].n_unique() == 1 and varying(result, ["contrast"]):
        rest, effect = ["contrast"], ["term"]
    if is_continuous(result, x):
        return lines(result, x, rest[:1], [*lone, *effect, *rest[1:]], ax)
    return forest(result, [x], rest[:1], [*lone, *effect, *rest[1:]], ax)


def effects_forest(result: Result, ax: Any) -> Panels:
    if "equation" in result.keys:
        return forest(result, result.keys, [], [], ax)
    rows = [key for key in ("term", "contrast") if key in result.keys]
    colors = varying(result, [key for key in result.keys if key not in (*rows, "outcome")])
    outcome = ["outcome"] if "outcome" in result.keys else []
    return forest(result, rows, colors, outcome, ax) if rows else forest(result, outcome, colors, [], ax)
