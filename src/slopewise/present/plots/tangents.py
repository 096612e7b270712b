"""Tangents and midpoints on an S-shaped curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slopewise.arrays import Array
from slopewise.present import numerals
from slopewise.present.plots import style

ACCENT = style.COLORS[1]


def tangent(ax: Axes, x: float, y: float, slope: float, reach: float, color: Any) -> None:
    ends = np.clip([-reach, reach], *(np.array(ax.dataLim.intervalx) - x))  # never wider than the curve
    ax.plot(x + ends, y + slope * ends, color=color, linestyle="--", linewidth=1.2)
    ax.plot([x], [y], marker="o", color=color, markersize=5, zorder=5)


def mark_midpoint(ax: Axes, x: float, y: float, slope: float, span: float, slope_text: str, x_text: str = "") -> None:
    tangent(ax, x, y, slope, min(span / 3, 0.8 * abs(y / (slope or 1e-300))), ACCENT)
    left, right = ax.get_xlim()
    # The text goes above the curve, since steps are marked below it, unless there is no room on that side.
    room = (x - left) / (right - left)
    to_right = room < 0.3 or (slope < 0 and room < 0.7)
    is_below = to_right == (slope > 0)
    ax.annotate(
        f"midpoint {x_text or numerals.number(x, numerals.decimals(x, span / 30))}\nslope {slope_text}", (x, y),
        (14 if to_right else -14, -8 if is_below else 8), textcoords="offset points", fontsize=9, color=ACCENT,
        ha="left" if to_right else "right", va="top" if is_below else "bottom",
        bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1},
    )  # fmt: skip


def plot_logistic(x: Array, y: Array, derivative: Array, ax: Any) -> Figure:
    """Each array is (points,), with the curve's midpoint in the middle."""
    axes, middle = style.panels(1 if isinstance(ax, Axes) else 2, ax, sharex=True), len(x) // 2
    for own, values, name in zip(axes, (y, derivative), ("y", "dy/dx"), strict=False):
        own.plot(x, values, color=style.COLORS[0], linewidth=1.8)
        own.set(xlabel="x", ylabel=name)
    mark_midpoint(axes[0], x[middle], y[middle], derivative[middle], np.ptp(x), numerals.number(derivative[middle]))
    return style.figure_of(axes[0])
