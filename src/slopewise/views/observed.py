"""The observed outcomes, to set beside a model's predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from slopewise.arrays import Array
from slopewise.data.block import OUTCOME
from slopewise.data.rows import MemoryRows, Rows
from slopewise.data.sample import thinned
from slopewise.data.variables import Variable
from slopewise.errors import SlopewiseError
from slopewise.families.counts import Counts
from slopewise.families.location import Location
from slopewise.families.poisson import PlainCounts
from slopewise.predictors.base import RESPONSE, Target
from slopewise.present.plots import style
from slopewise.present.plots.calibration import binned
from slopewise.present.plots.drawing import Panels
from slopewise.public.model import Model
from slopewise.questions.subsets import Subset
from slopewise.sources.table import Level

_MOST_ROWS = 50_000


def rows_where(rows: Rows, where: str | None) -> Rows:
    if where is None:
        return rows
    subset = Subset.of(rows, where)
    return subset.whole.inside(subset.size)


@dataclass(frozen=True)
class Observed:
    rows: MemoryRows
    outcomes: Array  # (outcomes, rows), on the scale of predictions
    weights: Array  # (rows,)
    levels: tuple[Level, ...]  # of the outcomes

    @classmethod
    def of(cls, model: Model, target: Target = RESPONSE, where: str | None = None) -> "Observed":
        """What the target is the expectation of, in the rows where that is seen."""
        rows = None if model.sample is None else thinned(rows_where(model.sample.rows, where), _MOST_ROWS)
        if rows is None or OUTCOME not in rows.block.columns:
            raise SlopewiseError("This model has no observed outcomes to show. Leave points out, or use sw.fit.")
        y, is_of_counts = rows.block.columns[OUTCOME], isinstance(model.family, Counts)
        if isinstance(model.family, Location):
            raise SlopewiseError(f"Observed points are means, and this is the {model.quantity()}. Drop points.")
        if target.counts:
            outcomes = np.array([y == n if isinstance(n, int) else y >= int(n[:-1]) for n in target.counts], float)
        elif target.name == "response" or (target.name == "count" and isinstance(model.family, PlainCounts)):
            outcomes = model.family.observed(y)
        elif target.name == "zero" and model.has_hurdle:
            outcomes = (y[None] == 0).astype(float)
        elif target.name == "positive" or (target.name == "count" and not is_of_counts):
            rows, outcomes = MemoryRows(rows.block.take(np.flatnonzero(y > 0)), rows.source), y[None, y > 0]
        else:
            raise SlopewiseError(
                f"Observed points belong on the scale of the outcome, and the {model.quantity(target)} is never "
                f"observed. Drop points, or type={target.name!r}."
            )
        return cls(rows, outcomes, rows.block.fit_weights_or_ones(), model.predictor.quantity(target).outcomes)


def scatter(ax: Axes, x: Array, y: Array, color: Any, lane: int = 0) -> None:
    """Outcomes of 0 and 1 become rugs, each group in a lane of its own so that none hides another."""
    look: dict[str, Any] = {"marker": "o", "markersize": 2.5, "markeredgewidth": 0}
    if np.isin(y, (0, 1)).all():
        y, look = y + (2 * y - 1) * 0.03 * lane, {"marker": "|", "markersize": 5}
    ax.plot(x, y, linestyle="", color=color, alpha=0.35, zorder=0.8, rasterized=len(x) > 5000, **look)


def add_points(model: Model, seen: Observed, drawn: Panels, x: str, name_of: Callable[[str], str]) -> None:
    """Raw points for a single outcome along a number, and otherwise observed means. `name_of` undoes result names."""
    variables, columns = model.variables, seen.rows.block.columns
    along = np.take(variables[x].values, columns[x]) if variables[x].values else columns[x]  # a factor holds codes
    for panel, ax in drawn.axes.items():
        for lane, (series, color) in enumerate(drawn.colors.items()):
            keys = dict(zip([*drawn.panel_keys, *drawn.color_keys], (*panel, *series), strict=True))
            chosen, y = np.ones(seen.rows.size, dtype=bool), seen.outcomes[0]
            for key, value in keys.items():
                if key == "outcome":
                    y = seen.outcomes[Variable(key, "factor", seen.levels).code(value)]
                elif (variable := variables.get(name_of(key))) and variable.is_discrete:
                    chosen &= columns[variable.name] == variable.encode(value)
                elif key in drawn.color_keys:
                    color = style.GREY
            if drawn.places is not None:
                masks = {
                    place: chosen & (columns[x] == variables[x].encode(level))
                    for (level,), place in drawn.places.items()
                }
                means = {
                    place: np.average(y[mask], weights=seen.weights[mask])
                    for place, mask in masks.items()
                    if mask.any()
                }
                places, values = np.array(list(means)) + drawn.nudge(lane, len(drawn.colors)), list(means.values())
                ax.plot(*((places, values) if drawn.is_upright else (values, places)), "x", color=color, markersize=4)
            elif seen.levels == (None,):
                scatter(ax, along[chosen], y[chosen], color if len(drawn.colors) > 1 else style.GREY, lane)
            elif chosen.any():
                means_at = binned(along[chosen], y[chosen], seen.weights[chosen])
                ax.plot(*means_at, linestyle="", marker="o", markersize=4, fillstyle="none", color=color)
