"""A forest of an exposure's effects, with the counts to its left and the numbers to its right."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextToPath
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from slopewise import limits
from slopewise.errors import require_choice
from slopewise.estimates.exposure import ExposureResult, Row
from slopewise.present import exposure, numerals
from slopewise.present.plots import style

_LINES = limits.Limit(150, "rows")
# All lengths are in points.
_FONT, _LINE, _GAP, _INDENT, _FOREST, _MARGIN = 9, 16, 14, 9, 170, 8
_WIDEST_RATIO = 50  # limits further than this from 1 end in an arrow


@dataclass(frozen=True)
class _Line:
    cells: dict[str, str]  # by column
    row: Row | None = None  # a heading has none
    is_overall: bool = False


def _minus(text: str) -> str:
    return text.replace("-", "\u2212")


def _line(result: ExposureResult, name: str, row: Row, *, is_overall: bool = False) -> _Line:
    counts = {side: exposure.tally(row, side) for side in ("exposed", "unexposed")}
    value = "Not estimable" if row["estimate"] is None else _minus(exposure.with_limits(result, row))
    return _Line({"name": name, **counts, "value": value}, row, is_overall)


def _lines(result: ExposureResult, measure: str) -> list[_Line]:
    lines, contrasts = [], result.distinct("contrast")
    for contrast in contrasts:
        versus = " versus ".join(exposure.sides(result, contrast))
        lines.append(_Line({"name": f"{versus}: overall" if len(contrasts) > 1 else "Overall"}))
        for row in result.rows(subgroup=None, contrast=contrast, measure=measure):
            lines.append(_line(result, numerals.capital(row["model"]), row, is_overall=True))
        for subgroup in result.distinct("subgroup"):
            rows = result.rows(model="adjusted", subgroup=subgroup, contrast=contrast, measure=measure)
            test = numerals.p_value(rows[0]["p_interaction"]) if "p_interaction" in result else ""
            lines.append(_Line({"name": result.meaning.title(subgroup), "p": test}))
            lines += [_line(result, exposure.level_of(result, row), row) for row in rows]
    _LINES.check(len(lines), "The figure", "Plot fewer subgroups or levels at a time.")
    return lines


def _headers(result: ExposureResult, measure: str) -> dict[str, tuple[str, ...]]:
    contrasts = result.distinct("contrast")
    exposed, unexposed = exposure.sides(result, contrasts[0]) if len(contrasts) == 1 else ("Exposed", "Unexposed")
    unit = "events/N" if "events_exposed" in result else "N"
    return {
        "name": ("Subgroup",) if result.distinct("subgroup") else ("Model",),
        "exposed": (exposed, unit),
        "unexposed": (unexposed, unit),
        "value": (exposure.measure_name(result, measure), f"({numerals.percent(result.conf_level)} CI)"),
        "p": ("P for", "interaction"),
    }


def _width(text: str, weight: Any) -> float:
    font = FontProperties(size=_FONT, weight=weight)
    lines = filter(None, text.split("\n"))
    return max((TextToPath().get_text_width_height_descent(line, font, False)[0] for line in lines), default=0)


def _write(ax: Axes, lines: list[_Line], headers: dict[str, tuple[str, ...]]) -> tuple[float, float, float]:
    """Writes the columns that have anything in them. Returns the room taken to the left, to the right and above."""
    cells = {key: [style.text(line.cells.get(key, ""), 44, 1) for line in lines] for key in headers}
    heads = {key: style.text(header, 24, 2) for key, header in headers.items() if any(cells[key])}
    weights = ["bold" if line.row is None else "normal" for line in lines]
    widths = {key: max(_width(head, "bold"), *map(_width, cells[key], weights)) for key, head in heads.items()}
    widths["name"] += _INDENT
    left = sum(width + _GAP for key, width in widths.items() if key not in ("value", "p"))
    starts = {0: -left, 1: _GAP}  # of the next column, from the forest's left edge and from its right
    for key, head in heads.items():
        edge, is_name = int(key in ("value", "p")), key == "name"
        x = starts[edge] + (0 if is_name else widths[key] / 2)
        starts[edge] += widths[key] + _GAP
        look: dict[str, Any] = {"textcoords": "offset points", "fontsize": _FONT, "ha": "left" if is_name else "center"}
        ax.annotate(head, (edge, 1), (x, 5), xycoords="axes fraction", va="bottom", weight="bold", **look)
        look |= {"xycoords": ("axes fraction", "data"), "va": "center"}
        for y, (line, cell) in enumerate(zip(lines, cells[key], strict=True)):
            indent = _INDENT if is_name and line.row else 0
            if cell:
                ax.annotate(cell, (edge, y), (x + indent, 0), weight=weights[y] if is_name else "normal", **look)
    return left, starts[1] - _GAP, 8 + 11 * max(head.count("\n") + 1 for head in heads.values())


def _scale(ax: Axes, values: Any, *, is_ratio: bool) -> None:
    """`values` are the estimates and limits, of which those that no axis can hold are left out."""
    values = values[np.isfinite(values)]
    if not is_ratio:
        low, high = values.min(initial=0), values.max(initial=0)
        room = 0.06 * (high - low) or 1
        ax.set_xlim(low - room, high + room)
        ax.xaxis.set_major_locator(MaxNLocator(5))
        return
    values = np.clip(values[values > 0], 1 / _WIDEST_RATIO, _WIDEST_RATIO)
    logs = np.log([values.min(initial=1), values.max(initial=1)])
    span = np.ptp(logs) or 1
    ax.set_xscale("log")
    ax.set_xlim(*np.exp(logs + np.array([-0.08, 0.08]) * span))
    ax.xaxis.set_major_locator(
        MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]) if span < 1.5 else LogLocator(subs=(1, 2, 5) if span < 5 else (1,))
    )
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _draw(ax: Axes, lines: list[_Line], factor: int, *, is_ratio: bool) -> None:
    rows = {y: line.row for y, line in enumerate(lines) if line.row}
    numbers = np.array([[row[k] for k in ("estimate", "conf_low", "conf_high")] for row in rows.values()], dtype=float)
    numbers *= factor
    _scale(ax, numbers, is_ratio=is_ratio)
    left, right = ax.get_xlim()
    ink: dict[str, Any] = {"color": "black", "clip_on": False}
    sizes = {y: (row.get("n_exposed") or 0) + (row.get("n_unexposed") or 0) or 1 for y, row in rows.items()}
    for (y, row), own in zip(rows.items(), numbers, strict=True):
        estimate, low, high = np.clip(own, left, right)
        if lines[y].is_overall and np.isfinite(own).all():
            face = "white" if row["model"] == "crude" else "black"
            ax.fill([low, estimate, high, estimate], [y, y - 0.3, y, y + 0.3], facecolor=face, edgecolor="black")
            continue
        ax.plot([low, high], [y, y], linewidth=1, **ink)
        if left <= own[0] <= right:  # a square's area grows with its subgroup's rows
            ax.plot(estimate, y, marker="s", markersize=max(2.5, 8 * np.sqrt(sizes[y] / max(sizes.values()))), **ink)
        if (own < left).any():
            ax.plot(left, y, marker="<", markersize=4, **ink)
        if (own > right).any():
            ax.plot(right, y, marker=">", markersize=4, **ink)
    ax.axvline(float(is_ratio), color=style.GREY, linewidth=0.8, zorder=0)
    ax.set_ylim(len(lines) - 0.3, -0.7)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def forest(result: ExposureResult, ax: Any, measure: str | None) -> Figure:
    known = [each for each in ("ratio", "difference", "odds_ratio") if each in result.distinct("measure")]
    measure = known[0] if measure is None else require_choice("measure to plot", measure, known)
    lines, (axes,) = _lines(result, measure), style.panels(1, ax)
    _draw(axes, lines, exposure.factor(result, measure), is_ratio=measure != "difference")
    subject = result.meaning.event if result.meaning.is_probability else result.meaning.outcome
    aside = ("Subgroups are adjusted",) if result.adjusted_for and result.distinct("subgroup") else ()
    axes.set_xlabel(style.text((f"{exposure.measure_name(result, measure)}: {subject}", *aside), 60, 1), fontsize=_FONT)
    left, right, above = _write(axes, lines, _headers(result, measure))
    if ax is None:
        figure, below, tall = style.figure_of(axes), 50, _LINE * (len(lines) + 0.4)
        width, height = left + _FOREST + right + 2 * _MARGIN, below + tall + above + _MARGIN
        figure.set_layout_engine("none")
        figure.set_size_inches(width / 72, height / 72)
        axes.set_position(((left + _MARGIN) / width, below / height, _FOREST / width, tall / height))
        across: dict[str, Any] = {"transform": axes.transAxes, "clip_on": False, "color": "black", "linewidth": 0.8}
        axes.plot([-left / _FOREST, 1 + right / _FOREST], [1, 1], scalex=False, scaley=False, **across)
    return style.showing(axes, result)
