"""The look that all figures share."""

import io
import math
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from slopewise import limits
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.result import Result
from slopewise.present import impact, numerals, random, sentences
from slopewise.present.numerals import printable
from slopewise.sources.output import PathLike, replacing

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^vPX"
GREY = "#767676"
FORMATS = (".png", ".svg", ".pdf")
PANEL = (4.8, 3.4)
_NOUNS = {
    "ratio": "Ratio of", "lnratio": "Log ratio of", "lift": "Relative change in", "lnor": "Log odds ratio of",
    "percent": "Percent change in", "eyex": "Elasticity of", "eydx": "Semi-elasticity of", "function": "Comparison of",
    **impact.NOUNS,
}  # fmt: skip


class ResultFigure(Figure):
    """A figure of our own. From the `plot_` functions, it keeps the `estimates` that it shows."""

    estimates: Result | None = None

    def _repr_png_(self) -> bytes:
        """So that a notebook shows it, although pyplot does not know it."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


def text(words: str | tuple[str, ...], width: int = 48, lines: int = 4) -> str:
    """Wrapped, and never read as mathematics or, for a leading underscore, left out of a legend.

    Each string of a tuple starts a line.
    """
    pieces = map(printable, words if isinstance(words, tuple) else [words])
    options: dict[str, Any] = {"max_lines": lines, "placeholder": "…", "break_on_hyphens": False}
    wrapped = "\n".join(line for piece in pieces for line in textwrap.wrap(piece, width, **options))
    return (f" {wrapped}" if wrapped.startswith("_") else wrapped).replace("$", r"\$")


def series_style(index: int, count: int) -> dict[str, Any]:
    color = COLORS[index] if count <= len(COLORS) else colormaps["viridis"](0.92 * index / (count - 1))
    return {"color": color, "linestyle": DASHES[index % len(DASHES)], "marker": MARKERS[index % len(MARKERS)]}


def panels(
    count: int, ax: Any, size: tuple[float, float] = PANEL, columns: int | None = None, **options: Any
) -> list[Axes]:
    """The user's axes, or new ones in a figure of their own."""
    limits.PANELS.check(count, "The figure", "Plot fewer variables or levels at a time.")
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) < count or not all(isinstance(one, Axes) for one in axes):
            raise SlopewiseError(f"This plot needs {count} matplotlib Axes in ax=. Pass that many, or leave ax out.")
        axes = axes[:count]
    else:
        columns = columns or (count if count <= 3 else 2 if count == 4 else 3)
        rows = math.ceil(count / columns)
        figure = ResultFigure(
            figsize=(size[0] * (0.25 + 0.75 * columns), size[1] * (0.15 + 0.85 * rows)), layout="constrained"
        )
        axes = list(figure.subplots(rows, columns, squeeze=False, **options).ravel())
        for spare in range(count, len(axes)):
            axes[spare].remove()
            axes[spare - columns].tick_params(labelbottom=True)
        axes = axes[:count]
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
        one.tick_params(labelsize=9, color=GREY)
        one.set_axisbelow(True)
    return axes


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure


def showing(ax: Axes, result: Result) -> Figure:
    """The figure that holds these axes. A user's own figure is not written on."""
    figure = figure_of(ax)
    if isinstance(figure, ResultFigure):
        figure.estimates = result
    return figure


def legend(axes: list[Axes], handles: dict[str, Any], title: str | None, is_own: bool) -> None:
    """Beside the panels in a figure of our own, where it can hide nothing."""
    settings: dict[str, Any] = {
        "title": title and text(title, 20),
        "frameon": False,
        "fontsize": 9,
        "title_fontsize": 9,
    }
    labels = [text(label, 22, 3) for label in handles]
    if not is_own:
        axes[0].legend(list(handles.values()), labels, **settings)
        return
    figure, columns = figure_of(axes[0]), math.ceil(sum(label.count("\n") + 1 for label in labels) / 16)
    figure.legend(
        list(handles.values()), labels, loc="outside right center", ncols=columns, alignment="left", **settings
    )
    widest = max(len(line) for label in (*labels, settings["title"] or "") for line in label.split("\n"))
    figure.set_figwidth(figure.get_figwidth() + columns * (0.55 + 0.07 * widest))


def value_label(meaning: Meaning) -> tuple[str, ...]:
    """What an axis shows and, for a line of its own, any unit."""
    if meaning.verb == "predictions":
        label = numerals.capital(meaning.noun)
    elif meaning.verb == "coefficients":
        label = f"{'exp(coefficient)' if meaning.comparison == 'ratio' else 'Coefficient'}, {meaning.noun}"
    elif meaning.verb in ("hypotheses", "curve", "midpoint"):
        label = "Estimate"
    elif meaning.verb == "interactions":
        label = f"{impact.INTERACTIONS.get(meaning.comparison, 'Interaction effect on')} {meaning.noun}"
    else:
        label = f"{_NOUNS.get(meaning.comparison, 'Change in')} {meaning.noun}"
    label = random.placed(label, meaning)
    if meaning.is_transformed:
        return (f"{label} (transformed)",)
    return (label, "(percentage points)") if _is_points(meaning) else (label,)


def _is_points(meaning: Meaning) -> bool:
    return meaning.verb != "predictions" and sentences.units(meaning) == (100, sentences.POINTS)


def time_axis(axis: Axis, times: pl.Series) -> None:
    """Ticks for days that stand for this column's dates or times of day."""
    if times.dtype == pl.Duration:
        return
    zone, epoch = getattr(times.dtype, "time_zone", None), dates.date2num(np.datetime64("1970-01-01"))
    if epoch:  # the user has moved matplotlib's day 0 away from ours
        axis.set_major_formatter(lambda days, _: dates.num2date(days + epoch, zone).strftime("%Y-%m-%d"))
        return
    locator = dates.AutoDateLocator(zone, minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    is_time = times.dtype == pl.Time
    axis.set_major_formatter(dates.DateFormatter("%H:%M") if is_time else dates.ConciseDateFormatter(locator, zone))


class _Percents(PercentFormatter):
    def format_pct(self, x: float, display_range: float) -> str:
        """With no idle decimals, for which neighbouring ticks have no room."""
        return self.fix_minus(f"{round(100 * x, 12):z.10g}%")


def as_percent(axis: Axis) -> None:
    axis.set_major_formatter(_Percents(1))


def _inverse_tick(value: float, _: int) -> str:
    return "\u221e" if abs(value) < 1e-12 else f"{float(f'{1 / value:.3g}'):,.10g}".replace("-", "\u2212")


def value_axis(axis: Axis, meaning: Meaning, no_effect: float | Array) -> None:
    """Ticks that show the raw numbers as percents, points or ratios, and the line of no effect if rows share one."""
    axes, is_x = axis.axes, axis.axis_name == "x"  # type: ignore[attr-defined]
    axis.grid(True, color="#e6e6e6", linewidth=0.7)
    if meaning.is_transformed:
        return
    if meaning.comparison == "nnt":  # drawn as the difference, with infinity in the middle (Altman 1998)
        axis.set_major_formatter(FuncFormatter(_inverse_tick))
    elif meaning.comparison in ("lift", "attributable") or (meaning.verb == "predictions" and meaning.is_probability):
        as_percent(axis)
    elif _is_points(meaning):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:z.10g}".replace("-", "\u2212")))
    if meaning.verb in ("predictions", "midpoint", "curve") or np.ptp(no_effect) > 0:
        return
    (axes.axvline if is_x else axes.axhline)(float(np.max(no_effect)), color=GREY, linewidth=0.8, zorder=1)


def log_axis_if_wide(axis: Axis, values: Any) -> None:
    """For ratios that span more than a factor of five."""
    finite = values[np.isfinite(values)]
    if len(finite) and finite.min() > 0 and (span := finite.max() / finite.min()) > 5:
        getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 300 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


def check_figure_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise SlopewiseError(f"Cannot tell the figure's format from {path}. End the name in {', '.join(FORMATS)}.")


def save(figure: Figure, path: PathLike, inputs: Iterable[Path]) -> None:
    with replacing(path, inputs) as scratch:
        figure.savefig(scratch, dpi=200)
