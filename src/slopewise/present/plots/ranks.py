"""Group effects in rank order: the caterpillar plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from slopewise.estimates.result import Result, floats, rows_by
from slopewise.present.plots import style

_MOST_NAMED = 60  # groups, past which the axis gives only their ranks
_MOST_DRAWN = 2_000  # past which evenly spaced ranks stand for the rest


def panel(result: Result, rows: list[int], ax: Axes, most_named: int = _MOST_NAMED) -> None:
    """Of the result's `rows`, which have one grouping and term. A short panel has room to name fewer."""
    estimate, low, high = floats(result, "estimate", "conf_low", "conf_high")
    ranked = np.array(rows)[np.argsort(estimate[rows], kind="stable")]
    ranks = np.unique(np.linspace(1, len(rows), min(len(rows), _MOST_DRAWN)).round().astype(int))
    ranked, is_named = ranked[ranks - 1], len(rows) <= most_named
    look: dict[str, Any] = {"linewidth": 1.2} if is_named else {"linewidth": 0.6, "alpha": 0.35}
    ax.hlines(ranks, low[ranked], high[ranked], color=style.COLORS[0], **look)
    ax.plot(estimate[ranked], ranks, "o", color=style.COLORS[0], markersize=3.5 if is_named else 1.2)
    if is_named:
        levels = [result.meaning.labelled({"level": own})["level"] for own in result["level"].gather(ranked)]
        ax.set_yticks(ranks, [style.text(own, 24, 1) for own in levels], fontsize=9 if len(rows) <= 25 else 7)
        ax.tick_params(axis="y", length=0)
    margin = 0.7 if is_named else 0.02 * len(rows)
    ax.set_ylim(1 - margin, len(rows) + margin)
    style.value_axis(ax.xaxis, result.meaning, 0)
    shown = result.meaning.labelled({key: result[key][rows[0]] for key in ("group", "term")})
    ax.set_title(style.text(f"{shown['term']} by {shown['group']}", 40, 3), fontsize=10)
    ax.set_ylabel(style.text(shown["group"] if is_named else f"Rank of {shown['group']}", 36), fontsize=10)
    ax.set_xlabel(style.text(f"Effect on the {result.meaning.noun}", 34), fontsize=10)


def caterpillars(result: Result, ax: Any) -> list[Axes]:
    """A panel for each grouping and term."""
    by_panel = rows_by(result, ["group", "term"])
    named = max((len(rows) for rows in by_panel.values() if len(rows) <= _MOST_NAMED), default=0)
    axes = style.panels(len(by_panel), ax, (4.4, max(3.4, 1.1 + min(0.2 * named, 2.5 + 0.08 * named))))
    for own, rows in zip(axes, by_panel.values(), strict=True):
        panel(result, rows, own)
    return axes
